/* The longer opcodes and the reductions on floats. It is printed once for each type R. */

#define OF(name) JOIN(name##_, R)
#define BY_PRECISION(narrow, wide) (sizeof(R) == 4 ? (R)(narrow) : (R)(wide))
#define sum_of_none_f32 0.0f
#define sum_of_none_f64 0.0
#define product_of_none_f32 1.0f
#define product_of_none_f64 1.0
#define maximum_of_none_f32 (-INFINITY)
#define maximum_of_none_f64 (-INFINITY)
#define minimum_of_none_f32 INFINITY
#define minimum_of_none_f64 INFINITY

FUNCTION R OF(sum)(R a, R b) {
    return a + b;
}

FUNCTION R OF(product)(R a, R b) {
    return a * b;
}

FUNCTION R OF(maximum)(R a, R b) {
    return a != a || a > b ? a : b;
}

FUNCTION R OF(minimum)(R a, R b) {
    return a != a || a < b ? a : b;
}

/* Kahan's. The error of an infinite total would turn it into NaN, so that is dropped. */
FUNCTION R OF(compensated_sum)(R total, R term, R *error) {
    R part = term + *error, after = total + part, lost = part - (after - total);
    *error = fabs(lost) < (R)INFINITY ? lost : 0;
    return after;
}

FUNCTION i64 OF(truncated)(R a) {
    return fabs(a) < (R)9223372036854775808.0f ? (i64)a : (i64)((u64)1 << 63);
}

FUNCTION R OF(floored_remainder)(R a, R b) {
    R rest = fmod(a, b);
    return copysign(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest, b);
}

/* floor(a / b) can be one too large, where the quotient rounds up to a whole number. */
FUNCTION R OF(floored_quotient)(R a, R b) {
    R rest = fmod(a, b), quotient = (a - rest) / b;
    if (rest != 0 && (rest < 0) != (b < 0))
        quotient -= 1;
    R below = floor(quotient);
    quotient = quotient - below > (R)0.5f ? below + 1 : below;
    return b == 0 ? a / b : copysign(quotient, copysign((R)1, a) * copysign((R)1, b));
}

/* Unlike a square root, pow takes -0 and -inf as if they were positive. */
FUNCTION R OF(power)(R a, R b) {
    if (b == 2)
        return a * a;
    if (b == 1)
        return a;
    if (b == 3)
        return a * a * a;
    if (b == -1)
        return 1 / a;
    if (b == -2)
        return 1 / a / a;
    if (fabs(b) != (R)0.5f)
        return pow(a, b);
    R root = sqrt(a == -(R)INFINITY || a == 0 ? fabs(a) : a);
    return b > 0 ? root : 1 / root;
}

FUNCTION R OF(sigmoid)(R x) {
    R power = exp(-fabs(x));
    return (x < 0 ? power : 1) / (1 + power);
}

/* SiLU and both GELUs are x F(x), for a symmetric distribution function F. So each is worked out on
 * its negative side, where nothing cancels, up to a size past which it has vanished. */
FUNCTION R OF(size_up_to)(R x, R limit) {
    return fabs(x) > limit ? limit : fabs(x);
}

FUNCTION R OF(unfolded_value)(R x, R dip) {
    return (x < 0 ? -(R)0 : x) - dip;
}

FUNCTION R OF(unfolded_slope)(R x, R slope) {
    return x > 0 ? 1 - slope : slope;
}

/* Of -a / (1 + e^z), where `power` is e^-z and `growth` is a times the slope of z. */
FUNCTION R OF(logistic_slope)(R growth, R power) {
    R share = 1 / (1 + power);
    return share * fma(-growth, share, (R)1) * power;
}

FUNCTION R OF(silu)(R x) {
    R a = OF(size_up_to)(x, 760), power = exp(-a);
    return OF(unfolded_value)(x, a / (1 + power) * power);
}

FUNCTION R OF(silu_slope)(R x) {
    R a = OF(size_up_to)(x, 760);
    return OF(unfolded_slope)(x, OF(logistic_slope)(a, exp(-a)));
}

/* GELU's tanh form is x sigmoid(z), with z = sqrt(8 / pi) (x + 0.044715 x^3). An error in z is that
 * much relative error in e^-z, so z is held in two parts. */
#define GELU_LINEAR_HIGH BY_PRECISION(0x1.9884p+0f, 0x1.9884533d44p+0)
#define GELU_LINEAR_LOW BY_PRECISION(0x1.4cf50ep-18f, -0x1.35ee5e069876p-41)
#define GELU_CUBIC_HIGH BY_PRECISION(0x1.2444f2p-4f, 0x1.2444f2a4d8b4bp-4)
#define GELU_CUBIC_LOW BY_PRECISION(0x1.49b16ap-29f, -0x1.6c843a29d1c7p-61)

/* e^-(a b + small), as if the product were exact. */
FUNCTION R OF(decay)(R a, R b, R small) {
    R z = fma(a, b, small), power = exp(-z);
    return fma(-power, fma(a, b, -z) + small, power);
}

FUNCTION R OF(gelu_tanh_power)(R a) {
    R square = a * a, high = fma(square, GELU_CUBIC_HIGH, GELU_LINEAR_HIGH);
    R low = fma(fma(a, a, -square), GELU_CUBIC_HIGH, fma(square, GELU_CUBIC_LOW, GELU_LINEAR_LOW));
    return OF(decay)(a, high, a * (low + fma(square, GELU_CUBIC_HIGH, GELU_LINEAR_HIGH - high)));
}

FUNCTION R OF(gelu_tanh)(R x) {
    R a = OF(size_up_to)(x, 22), power = OF(gelu_tanh_power)(a);
    return OF(unfolded_value)(x, a / (1 + power) * power);
}

FUNCTION R OF(gelu_tanh_slope)(R x) {
    R a = OF(size_up_to)(x, 22);
    R growth = a * fma(a * a, 3 * GELU_CUBIC_HIGH, GELU_LINEAR_HIGH + GELU_LINEAR_LOW);
    return OF(unfolded_slope)(x, OF(logistic_slope)(growth, OF(gelu_tanh_power)(a)));
}

/* The upper tail of the normal distribution, corrected for the rounding of a / sqrt(2). */
FUNCTION R OF(normal_tail)(R a) {
    R high = (R)0.70710678118654757, t = a * high;
    R lost = fma(a, BY_PRECISION(1.21016175e-8f, -4.8336466567264567e-17), fma(a, high, -t));
    return erfc(t) * fma(-t, lost, (R)0.5f);
}

FUNCTION R OF(gelu)(R x) {
    R a = OF(size_up_to)(x, 40);
    return OF(unfolded_value)(x, a * OF(normal_tail)(a));
}

FUNCTION R OF(gelu_slope)(R x) {
    R a = OF(size_up_to)(x, 40), bell = OF(decay)(a, a * (R)0.5f, 0);
    return OF(unfolded_slope)(x, fma(a * (R)-0.3989422804014327, bell, OF(normal_tail)(a)));
}
