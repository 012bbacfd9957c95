#include "card.h"
#include <math.h>

double widen(uint16_t bits, bool is_brain) {
    int digits = is_brain ? 7 : 10, bias = is_brain ? 127 : 15;
    int exponent = (bits & 0x7fff) >> digits, fraction = bits & ((1 << digits) - 1);
    double size = exponent == 2 * bias + 1 ? (fraction ? NAN : INFINITY)
                  : exponent ? ldexp(fraction + (1 << digits), exponent - bias - digits)
                             : ldexp(fraction, 1 - bias - digits);
    return bits >> 15 ? -size : size;
}

uint16_t narrow(double value, bool is_brain) {
    int digits = is_brain ? 7 : 10, bias = is_brain ? 127 : 15;
    int sign = signbit(value) ? 0x8000 : 0, infinity = (2 * bias + 1) << digits;
    if (isnan(value))
        return 0x7fff;
    if (fabs(value) >= ldexp(1, bias + 1))
        return (uint16_t)(sign | infinity);
    int exponent = fabs(value) < ldexp(1, 1 - bias) ? 1 - bias : ilogb(value);
    int units = (int)nearbyint(ldexp(fabs(value), digits - exponent));
    return (uint16_t)(sign | (((exponent + bias - 1) << digits) + units));
}
