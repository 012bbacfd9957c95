KERNEL(copy_bytes, copy_parameters, BUFFER(from), BUFFER(to)) {
    BEGIN;
    typedef PACK(u32, COPY_PACK_BYTES / 4) pack;
    FOR_EACH(i, p.packs)
        POINTER(pack, to)[i] = POINTER(const pack, from)[i];
    i64 done = p.packs * COPY_PACK_BYTES;
    FOR_EACH(i, p.bytes - done)
        POINTER(u8, to)[done + i] = POINTER(const u8, from)[done + i];
}
