/* The instructions of PTX that only compute. The approximate ones are exact here. */
#include "ptx.h"
#include <fenv.h>
#include <math.h>
#include <string.h>

static bool is_float(type of) {
    return of.kind == 'f' || of.kind == 'B';
}

static double flushed(const instruction *in, double x, type of) {
    return HAS(in, ftz) && of.bits == 32 && fabs(x) < 0x1p-126 ? copysign(0, x) : x;
}

static double value_of(const instruction *in, uint64_t bits, type of) {
    union {
        uint64_t bits;
        float single;
        double wide;
    } x = {bits};
    return of.bits == 16 ? widen((uint16_t)bits, of.kind == 'B')
                         : flushed(in, of.bits == 32 ? x.single : x.wide, of);
}

static uint64_t bits_of(const instruction *in, double value) {
    union {
        uint64_t bits;
        float single;
        double wide;
    } x = {0};
    value = HAS(in, sat) ? fmin(fmax(value, 0), 1) : flushed(in, value, in->type);
    if (in->type.bits == 16)
        return narrow(value, in->type.kind == 'B');
    if (in->type.bits == 64)
        x.wide = value;
    else if (isnan(value))
        return 0x7fffffff;
    else
        x.single = (float)value;
    return x.bits;
}

/* A double has enough bits that rounding twice does no harm to any of these but fma. */
static uint64_t compute_float(const instruction *in, const uint64_t *x) {
    uint64_t sign = 1ull << (in->type.bits - 1);
    double a = value_of(in, x[0], in->type), b = value_of(in, x[1], in->type);
    double c = value_of(in, x[2], in->type);
    /* clang-format off */
    switch (in->opcode) {
    case OP_add: return bits_of(in, a + b);
    case OP_sub: return bits_of(in, a - b);
    case OP_mul: return bits_of(in, a * b);
    case OP_div: return bits_of(in, a / b);
    case OP_mad:
    case OP_fma: return bits_of(in, in->type.bits == 32 ? fmaf(a, b, c) : fma(a, b, c));
    case OP_min: return bits_of(in, a == b ? (signbit(a) ? a : b) : fmin(a, b));
    case OP_max: return bits_of(in, a == b ? (signbit(a) ? b : a) : fmax(a, b));
    case OP_rcp: return bits_of(in, 1 / a);
    case OP_sqrt: return bits_of(in, sqrt(a));
    case OP_rsqrt: return bits_of(in, 1 / sqrt(a));
    case OP_ex2: return bits_of(in, exp2(a));
    case OP_lg2: return bits_of(in, log2(a));
    case OP_sin: return bits_of(in, sin(a));
    case OP_cos: return bits_of(in, cos(a));
    case OP_abs: return x[0] & (sign - 1);
    case OP_neg: return x[0] ^ sign;
    case OP_copysign: return (x[0] & sign) | (x[1] & (sign - 1));
    default: broken("opcode %d is not for floats", in->opcode);
    }
    /* clang-format on */
}

/* From a float to an integer it saturates. */
static uint64_t convert(const instruction *in, uint64_t x) {
    type to = in->type, from = in->source_type;
    if (!is_float(from)) {
        REQUIRE(!HAS(in, sat), "the stand-in lacks cvt.sat for integers");
        x = extended(x, from);
        if (!is_float(to))
            return extended(x, to);
        if (to.bits == 32)
            return bits_of(in, from.kind == 's' ? (float)(int64_t)x : (float)x);
        return bits_of(in, from.kind == 's' ? (double)(int64_t)x : (double)x);
    }
    double value = value_of(in, x, from);
    value = HAS(in, rni)   ? nearbyint(value)
            : HAS(in, rzi) ? trunc(value)
            : HAS(in, rmi) ? floor(value)
            : HAS(in, rpi) ? ceil(value)
                           : value;
    if (is_float(to))
        return bits_of(in, value);
    if (isnan(value))
        return from.bits == 64 || to.bits == 64 ? extended(1ull << (to.bits - 1), to) : 0;
    int digits = to.bits - (to.kind == 's');
    if (value >= ldexp(1, digits))
        return ~0ull >> (64 - digits);
    return to.kind == 's' ? (uint64_t)(int64_t)fmax(value, -ldexp(1, digits))
                          : (uint64_t)fmax(value, 0);
}

static bool compare(const instruction *in, const uint64_t *x) {
    uint64_t a = extended(x[0], in->type), b = extended(x[1], in->type);
    bool less = in->type.kind == 's' ? (int64_t)a < (int64_t)b : a < b, equal = a == b;
    REQUIRE(in->count == 3, "the stand-in lacks setp with more predicates");
    if (is_float(in->type)) {
        double left = value_of(in, a, in->type), right = value_of(in, b, in->type);
        if (isunordered(left, right))
            return HAS(in, equ) || HAS(in, neu) || HAS(in, ltu) || HAS(in, leu) || HAS(in, gtu) ||
                   HAS(in, geu) || HAS(in, nan);
        less = left < right, equal = left == right;
    }
    bool allows_less = HAS(in, lt) || HAS(in, le) || HAS(in, ltu) || HAS(in, leu) || HAS(in, lo);
    bool allows_more = HAS(in, gt) || HAS(in, ge) || HAS(in, gtu) || HAS(in, geu) || HAS(in, hi);
    if (equal)
        return HAS(in, eq) || HAS(in, le) || HAS(in, ge) || HAS(in, equ) || HAS(in, leu) ||
               HAS(in, geu) || HAS(in, num);
    return HAS(in, ne) || HAS(in, neu) || HAS(in, num) || (less ? allows_less : allows_more);
}

static uint64_t low_bits(uint64_t count) {
    return count >= 64 ? ~0ull : (1ull << count) - 1;
}

static uint64_t product(const instruction *in, uint64_t a, uint64_t b) {
    if (!HAS(in, hi))
        return a * b;
    return in->type.kind == 's' ? (uint64_t)((__int128)(int64_t)a * (int64_t)b >> in->type.bits)
                                : (uint64_t)((unsigned __int128)a * b >> in->type.bits);
}

static uint64_t sum(const instruction *in, uint64_t a, uint64_t b, bool *carry) {
    uint64_t mask = low_bits(HAS(in, wide) ? 2 * in->type.bits : in->type.bits);
    int carried =
        (in->opcode == OP_addc || in->opcode == OP_subc || in->opcode == OP_madc) && *carry;
    __int128 left = a & mask, right = (__int128)(b & mask) + carried;
    __int128 total = in->opcode == OP_sub || in->opcode == OP_subc ? left - right : left + right;
    if (HAS(in, cc))
        *carry = total < 0 || total > mask;
    return (uint64_t)total;
}

/* Dividing by zero gives an unspecified value, and does not trap. */
static uint64_t divide(const instruction *in, uint64_t a, uint64_t b) {
    __int128 left = in->type.kind == 's' ? (__int128)(int64_t)a : a;
    __int128 right = in->type.kind == 's' ? (__int128)(int64_t)b : b;
    return !b ? ~0ull : (uint64_t)(in->opcode == OP_div ? left / right : left % right);
}

static uint64_t extract(const instruction *in, uint64_t a, unsigned start, unsigned length) {
    unsigned last = (unsigned)in->type.bits - 1;
    uint64_t field = 0;
    for (unsigned i = 0; length && i <= last; i++) {
        unsigned from = start + (i < length ? i : length - 1);
        if (in->type.kind == 's' || (i < length && from <= last))
            field |= (a >> (from < last ? from : last) & 1) << i;
    }
    return field;
}

static uint64_t permute(uint64_t bytes, uint64_t selectors) {
    uint64_t result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        uint8_t byte = (uint8_t)(bytes >> 8 * (selectors & 7));
        result |= (uint64_t)(selectors & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
}

static uint64_t compute_integer(const instruction *in, const uint64_t *x, bool *carry) {
    uint64_t a = extended(x[0], in->type), b = extended(x[1], in->type), reversed = 0;
    bool is_signed = in->type.kind == 's', less = is_signed ? (int64_t)a < (int64_t)b : a < b;
    uint32_t shift = (uint32_t)x[1], bits = (uint32_t)in->type.bits;
    REQUIRE(!HAS(in, sat), "the stand-in lacks .sat for integers");
    /* clang-format off */
    switch (in->opcode) {
    case OP_add: case OP_addc: case OP_sub: case OP_subc: return sum(in, a, b, carry);
    case OP_mul: return product(in, a, b);
    case OP_mad: case OP_madc: return sum(in, product(in, a, b), x[2], carry);
    case OP_div: case OP_rem: return divide(in, a, b);
    case OP_abs: return (int64_t)a < 0 ? -a : a;
    case OP_neg: return -a;
    case OP_min: return less ? a : b;
    case OP_max: return less ? b : a;
    case OP_and: return a & b;
    case OP_or: return a | b;
    case OP_xor: return a ^ b;
    case OP_not: return ~a;
    case OP_shl: return shift >= bits ? 0 : a << shift;
    case OP_shr: return is_signed ? (uint64_t)((int64_t)a >> (shift < 63 ? shift : 63))
                                  : shift >= bits ? 0 : a >> shift;
    case OP_shf:
        shift = HAS(in, wrap) ? x[2] & 31 : (uint32_t)x[2] < 32 ? (uint32_t)x[2] : 32;
        return HAS(in, l) ? (b << 32 | a) << shift >> 32 : (b << 32 | a) >> shift;
    case OP_bfe: return extract(in, a, x[1] & 255, x[2] & 255);
    case OP_bfi:
        shift = x[2] & 255;
        return shift >= bits ? b : b ^ ((b ^ a << shift) & low_bits(x[3] & 255) << shift);
    case OP_prmt: return permute(b << 32 | a, x[2]);
    case OP_clz: return a ? __builtin_clzll(a) - (64 - bits) : bits;
    case OP_popc: return __builtin_popcountll(a);
    case OP_brev:
        for (uint32_t i = 0; i < bits; i++)
            reversed = reversed << 1 | (a >> i & 1);
        return reversed;
    case OP_bfind:
        a = is_signed && (int64_t)a < 0 ? ~a : a;
        return !a ? ~0u : HAS(in, shiftamt) ? __builtin_clzll(a) - (64 - bits)
                                            : 63u - __builtin_clzll(a);
    default: broken("opcode %d is not for integers", in->opcode);
    }
    /* clang-format on */
}

uint64_t compute(const instruction *in, const uint64_t *x, bool *carry) {
    if (in->opcode == OP_setp)
        return compare(in, x);
    if (in->opcode == OP_selp)
        return x[2] & 1 ? x[0] : x[1];
    if (in->opcode != OP_cvt && !is_float(in->type))
        return compute_integer(in, x, carry);
    int rounding = HAS(in, rz)   ? FE_TOWARDZERO
                   : HAS(in, rm) ? FE_DOWNWARD
                   : HAS(in, rp) ? FE_UPWARD
                                 : FE_TONEAREST;
    if (rounding != FE_TONEAREST)
        fesetround(rounding);
    volatile uint64_t result = in->opcode == OP_cvt ? convert(in, x[0]) : compute_float(in, x);
    if (rounding != FE_TONEAREST)
        fesetround(FE_TONEAREST);
    return result;
}
