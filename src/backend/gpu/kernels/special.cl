enum { F16_INFINITY = 0x7c00 };

FUNCTION i64 integer_from(u64 bits, cti_ordering format) {
    return (i64)((bits ^ format.sign) - format.sign);
}

FUNCTION WIDEST real_from(u64 bits, cti_ordering format) {
    if (!format.infinity)
        return (WIDEST)integer_from(bits, format);
#if HAS_F64
    if (format.bytes == 8)
        return F64_FROM_BITS(bits);
#endif
    return format.bytes == 4                 ? F32_FROM_BITS((u32)bits)
           : format.infinity == F16_INFINITY ? WIDEN(f16, (f16)bits)
                                             : WIDEN(bf16, (bf16)bits);
}

FUNCTION u64 bits_of(WIDEST x, cti_ordering format) {
#if HAS_F64
    if (format.bytes == 8)
        return F64_BITS(x);
#endif
    return format.bytes == 4                 ? F32_BITS((float)x)
           : format.infinity == F16_INFINITY ? NARROW(f16, (float)x)
                                             : NARROW(bf16, (float)x);
}

/* The bits of a float, less the sign, count up with its magnitude. */
FUNCTION u64 next_bits(WIDEST from, WIDEST toward, cti_ordering format) {
    if (from != from || toward != toward || from == toward)
        return bits_of(from != from ? from : toward, format);
    if (from == 0)
        return toward < 0 ? format.sign + 1 : 1;
    return bits_of(from, format) + ((from < toward) == (from > 0) ? 1 : -1);
}

FUNCTION u64 common_divisor(i64 first, i64 second) {
    u64 a = first < 0 ? 0 - (u64)first : (u64)first, b = second < 0 ? 0 - (u64)second : (u64)second;
    while (b != 0) {
        u64 rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

KERNEL(map_special, special_parameters, BUFFER(first), BUFFER(second), BUFFER(output)) {
    BEGIN;
    FOR_EACH(i, p.walk.count) {
        LOCATE(at, p.walk, i)
        u64 x = load_bits(POINTER(const char, first), at[0], p.formats[0].bytes);
        u64 y = p.is_second_a_tensor
                    ? load_bits(POINTER(const char, second), at[1], p.formats[1].bytes)
                    : 0;
        int bytes = p.formats[2].bytes;
#if defined(ON_INTEGERS)
        u64 result = ON_INTEGERS(integer_from(x, p.formats[0]), integer_from(y, p.formats[1]));
#else
        WIDEST a = real_from(x, p.formats[0]);
        WIDEST b = p.is_second_a_tensor ? real_from(y, p.formats[1]) : (WIDEST)p.order;
        a = bytes == 8 ? a : (WIDEST)(float)a;
        b = bytes == 8 ? b : (WIDEST)(float)b;
#if defined(ON_BITS)
        u64 result = ON_BITS(a, b, p.formats[2]);
#elif defined(TAKES_SIGN) /* from the bits, since a conversion may drop the sign of a NaN */
        u64 sign = p.formats[2].sign;
        u64 result = (bits_of(a, p.formats[2]) & ~sign) | (y & p.formats[1].sign ? sign : 0);
#elif defined(UNARY)
        u64 result = bits_of(UNARY(a), p.formats[2]);
#else
        u64 result = bits_of(BINARY(a, b), p.formats[2]);
#endif
#endif
        if (bytes == 8)
            POINTER(u64, output)[i] = result;
        else if (bytes == 4)
            POINTER(u32, output)[i] = (u32)result;
        else if (bytes == 2)
            POINTER(u16, output)[i] = (u16)result;
        else
            POINTER(u8, output)[i] = (u8)result;
    }
}
