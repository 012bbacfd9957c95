#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define GREATEST(a, b) ((a) > (b) ? (a) : (b))
#define LAST_KEY (~(u64)0)

/* A kernel whose positions all fit 32 bits may say so. */
#ifndef POSITION
#define POSITION i64
#endif

/* For a >= 0. */
FUNCTION POSITION quotient(POSITION a, cti_divisor b) {
    if (sizeof a == 8 && (a | b.size) >> 31)
        return (POSITION)(a / b.size);
    return (MUL_HIGH_U32((u32)a, b.multiplier) + (u32)a) >> b.shift;
}

/* Gives `*rest` modulo the divisor, and leaves the quotient there. */
FUNCTION POSITION split_off(POSITION *rest, cti_divisor divisor) {
    POSITION whole = *rest;
    *rest = quotient(whole, divisor);
    return whole - *rest * (POSITION)divisor.size;
}

/* Declares `at`, the cursors at an item of a walk. A function would copy the walk. */
#define LOCATE(at, walk, item)                                                                     \
    i64 at[CTI_WALK_CURSORS] = {0, 0, 0}, at##_rest = (item);                                      \
    for (int axis_ = 0; axis_ < (walk).rank; axis_++) {                                            \
        i64 along_ = axis_ + 1 < (walk).rank ? split_off(&at##_rest, (walk).axes[axis_].length)    \
                                             : at##_rest;                                          \
        at[0] += along_ * (walk).axes[axis_].steps[0];                                             \
        at[1] += along_ * (walk).axes[axis_].steps[1];                                             \
        at[2] += along_ * (walk).axes[axis_].steps[2];                                             \
    }

FUNCTION u64 load_bits(GLOBAL const char *data, i64 at, int bytes) {
    if (bytes == 4)
        return ((GLOBAL const u32 *)data)[at];
    if (bytes == 8)
        return ((GLOBAL const u64 *)data)[at];
    return bytes == 2 ? ((GLOBAL const u16 *)data)[at] : ((GLOBAL const u8 *)data)[at];
}

FUNCTION int is_nan_bits(u64 bits, cti_ordering order) {
    return order.infinity && (bits & ~order.sign) > order.infinity;
}

/* The two zeros are equal, and NaN is the greatest. */
FUNCTION u64 key_of(u64 bits, cti_ordering order) {
    u64 magnitude = bits & ~order.sign;
    u64 key = !order.infinity              ? bits ^ order.sign
              : magnitude > order.infinity ? LAST_KEY
              : bits & order.sign          ? order.sign - magnitude
                                           : order.sign + magnitude;
    return key ^ order.flip;
}

/* For a search, which NaN wins in either direction. */
FUNCTION u64 rank_of(u64 bits, cti_ordering order) {
    return is_nan_bits(bits, order) ? LAST_KEY : key_of(bits, order);
}
