/* Philox4x32-10 of the counter (block, draw) under the key `seed`, low words first. */
FUNCTION void philox(u32 *words, u64 seed, u64 draw, u64 block) {
    u32 a = (u32)block, b = (u32)(block >> 32), c = (u32)draw, d = (u32)(draw >> 32);
    u32 low_key = (u32)seed, high_key = (u32)(seed >> 32);
    UNROLL for (int i = 0; i < 10; i++) {
        u64 first = (u64)a * 0xD2511F53u, second = (u64)c * 0xCD9E8D57u;
        a = (u32)(second >> 32) ^ b ^ low_key;
        b = (u32)second;
        c = (u32)(first >> 32) ^ d ^ high_key;
        d = (u32)first;
        low_key += 0x9E3779B9u;
        high_key += 0xBB67AE85u;
    }
    words[0] = a;
    words[1] = b;
    words[2] = c;
    words[3] = d;
}

FUNCTION u64 joined(const u32 *words) {
    return words[0] | (u64)words[1] << 32;
}
