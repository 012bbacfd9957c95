/* The longer opcodes and the reductions on integers, which wrap, and on bools. */

#define sum_of_none_i64 0
#define product_of_none_i64 1
#define maximum_of_none_i64 ((i64)((u64)1 << 63))
#define minimum_of_none_i64 ((i64)(~(u64)0 >> 1))
#define maximum_of_none_b8 0
#define minimum_of_none_b8 1

#define sum_i64(a, b) ((i64)((u64)(a) + (u64)(b)))
#define difference_i64(a, b) ((i64)((u64)(a) - (u64)(b)))
#define product_i64(a, b) ((i64)((u64)(a) * (u64)(b)))
#define compensated_sum_i64(total, term, error) sum_i64(total, term)
#define maximum_b8(a, b) ((a) | (b))
#define minimum_b8(a, b) ((a) & (b))

FUNCTION i64 maximum_i64(i64 a, i64 b) {
    return a > b ? a : b;
}

FUNCTION i64 minimum_i64(i64 a, i64 b) {
    return a < b ? a : b;
}

/* Dividing the least integer by -1 traps on some devices. */
FUNCTION i64 truncated_quotient_i64(i64 a, i64 b) {
    return b == 0 ? 0 : b == -1 ? difference_i64(0, a) : a / b;
}

FUNCTION i64 truncated_remainder_i64(i64 a, i64 b) {
    return difference_i64(a, product_i64(truncated_quotient_i64(a, b), b));
}

FUNCTION int truncation_rounds_up(i64 a, i64 b) {
    i64 rest = truncated_remainder_i64(a, b);
    return rest != 0 && (rest < 0) != (b < 0);
}

FUNCTION i64 floored_quotient_i64(i64 a, i64 b) {
    return truncated_quotient_i64(a, b) - truncation_rounds_up(a, b);
}

FUNCTION i64 floored_remainder_i64(i64 a, i64 b) {
    return truncated_remainder_i64(a, b) + (truncation_rounds_up(a, b) ? b : 0);
}

FUNCTION i64 power_i64(i64 base, i64 exponent) {
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    u64 result = 1, square = (u64)base;
    for (exponent = exponent < 0 ? exponent & 1 : exponent; exponent > 0; exponent >>= 1) {
        result *= exponent & 1 ? square : 1;
        square *= square;
    }
    return (i64)result;
}
