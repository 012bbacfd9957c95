/* Elementwise ops. Operands broadcast, and dtypes promote as in PyTorch. For a plain number, pass
 * ct_scalar(value). */
#ifndef COTAN_ELEMENTWISE_H
#define COTAN_ELEMENTWISE_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Arithmetic. Integers wrap, and dividing them by zero is an error. ---- */

CT_API ct_tensor *ct_add(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_sub(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_mul(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_div(ct_tensor *a, ct_tensor *b); /* integers give floats */
CT_API ct_tensor *ct_floor_divide(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_trunc_divide(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_remainder(ct_tensor *a, ct_tensor *b); /* has the sign of b */
CT_API ct_tensor *ct_fmod(ct_tensor *a, ct_tensor *b);      /* has the sign of a */
CT_API ct_tensor *ct_pow(ct_tensor *base, ct_tensor *exponent);
CT_API ct_tensor *ct_maximum(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_minimum(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_atan2(ct_tensor *y, ct_tensor *x);
CT_API ct_tensor *ct_neg(ct_tensor *x);
CT_API ct_tensor *ct_abs(ct_tensor *x);
CT_API ct_tensor *ct_sign(ct_tensor *x);
CT_API ct_tensor *ct_square(ct_tensor *x);
CT_API ct_tensor *ct_reciprocal(ct_tensor *x);
CT_API ct_tensor *ct_floor(ct_tensor *x);
CT_API ct_tensor *ct_ceil(ct_tensor *x);
CT_API ct_tensor *ct_trunc(ct_tensor *x);
CT_API ct_tensor *ct_round(ct_tensor *x); /* ties to even */

/* x + a * b */
CT_API ct_tensor *ct_addcmul(ct_tensor *x, ct_tensor *a, ct_tensor *b);

/* start + weight * (end - start) */
CT_API ct_tensor *ct_lerp(ct_tensor *start, ct_tensor *end, ct_tensor *weight);

/* Either bound may be ct_none(). */
CT_API ct_tensor *ct_clamp(ct_tensor *x, ct_tensor *min, ct_tensor *max);

/* The sum of `count` tensors, in one pass. */
CT_API ct_tensor *ct_add_n(ct_tensor *const *tensors, int count);

CT_API ct_status ct_add_(ct_tensor *x, ct_tensor *other);
CT_API ct_status ct_sub_(ct_tensor *x, ct_tensor *other);
CT_API ct_status ct_mul_(ct_tensor *x, ct_tensor *other);
CT_API ct_status ct_div_(ct_tensor *x, ct_tensor *other);
CT_API ct_status ct_clamp_(ct_tensor *x, ct_tensor *min, ct_tensor *max);

/* ---- Functions. Integers give the default float dtype. ---- */

CT_API ct_tensor *ct_sqrt(ct_tensor *x);
CT_API ct_tensor *ct_rsqrt(ct_tensor *x);
CT_API ct_tensor *ct_exp(ct_tensor *x);
CT_API ct_tensor *ct_exp2(ct_tensor *x);
CT_API ct_tensor *ct_expm1(ct_tensor *x);
CT_API ct_tensor *ct_log(ct_tensor *x);
CT_API ct_tensor *ct_log2(ct_tensor *x);
CT_API ct_tensor *ct_log10(ct_tensor *x);
CT_API ct_tensor *ct_log1p(ct_tensor *x);
CT_API ct_tensor *ct_sin(ct_tensor *x);
CT_API ct_tensor *ct_cos(ct_tensor *x);
CT_API ct_tensor *ct_tan(ct_tensor *x);
CT_API ct_tensor *ct_asin(ct_tensor *x);
CT_API ct_tensor *ct_acos(ct_tensor *x);
CT_API ct_tensor *ct_atan(ct_tensor *x);
CT_API ct_tensor *ct_sinh(ct_tensor *x);
CT_API ct_tensor *ct_cosh(ct_tensor *x);
CT_API ct_tensor *ct_tanh(ct_tensor *x);
CT_API ct_tensor *ct_erf(ct_tensor *x);
CT_API ct_tensor *ct_erfc(ct_tensor *x);

/* ---- Special functions, with the meanings that they have in torch.special ---- */

CT_API ct_tensor *ct_asinh(ct_tensor *x);
CT_API ct_tensor *ct_acosh(ct_tensor *x);
CT_API ct_tensor *ct_atanh(ct_tensor *x);
CT_API ct_tensor *ct_sinc(ct_tensor *x);  /* sin(pi * x) / (pi * x) */
CT_API ct_tensor *ct_logit(ct_tensor *x); /* log(x / (1 - x)) */
CT_API ct_tensor *ct_entr(ct_tensor *x);  /* -x * log(x) */
CT_API ct_tensor *ct_erfinv(ct_tensor *x);
CT_API ct_tensor *ct_erfcx(ct_tensor *x); /* exp(x * x) * erfc(x) */
CT_API ct_tensor *ct_ndtr(ct_tensor *x);  /* the standard normal distribution function */
CT_API ct_tensor *ct_ndtri(ct_tensor *x); /* its inverse */
CT_API ct_tensor *ct_log_ndtr(ct_tensor *x);
CT_API ct_tensor *ct_lgamma(ct_tensor *x);
CT_API ct_tensor *ct_digamma(ct_tensor *x);
CT_API ct_tensor *ct_polygamma(int64_t n, ct_tensor *x);
CT_API ct_tensor *ct_mvlgamma(ct_tensor *x, int64_t p);

/* Modified Bessel functions of the first kind. The last two are scaled by exp(-|x|). */
CT_API ct_tensor *ct_i0(ct_tensor *x);
CT_API ct_tensor *ct_i1(ct_tensor *x);
CT_API ct_tensor *ct_i0e(ct_tensor *x);
CT_API ct_tensor *ct_i1e(ct_tensor *x);

/* Hurwitz's zeta function, and the regularized incomplete gamma functions. Only `b` has a
 * derivative. */
CT_API ct_tensor *ct_zeta(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_igamma(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_igammac(ct_tensor *a, ct_tensor *b);

/* a * log(b) and a * log1p(b), which are 0 where `a` is. */
CT_API ct_tensor *ct_xlogy(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_xlog1py(ct_tensor *a, ct_tensor *b);

/* log(exp(a) + exp(b)), and the same to base 2. */
CT_API ct_tensor *ct_logaddexp(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_logaddexp2(ct_tensor *a, ct_tensor *b);

/* ---- The parts of numbers. The first six are as in the C library. ---- */

CT_API ct_tensor *ct_nextafter(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_hypot(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_copysign(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_ldexp(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_fmax(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_fmin(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_float_power(ct_tensor *a, ct_tensor *b); /* ct_pow in float64 */
CT_API ct_tensor *ct_heaviside(ct_tensor *a, ct_tensor *b);   /* a == 0 ? b : a > 0 */
CT_API ct_tensor *ct_gcd(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_lcm(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_frac(ct_tensor *x);
CT_API ct_tensor *ct_angle(ct_tensor *x); /* pi where x is negative, else 0 */
CT_API ct_tensor *ct_deg2rad(ct_tensor *x);
CT_API ct_tensor *ct_rad2deg(ct_tensor *x);

/* Returns the mantissa, whose magnitude is in [0.5, 1). Unless `exponent` is NULL it gets that. */
CT_API ct_tensor *ct_frexp(ct_tensor *x, ct_tensor **exponent);

/* `x`, with these numbers in place of NaN and the infinities. */
CT_API ct_tensor *ct_nan_to_num(ct_tensor *x, double nan, double posinf, double neginf);

/* ---- Activations ---- */

CT_API ct_tensor *ct_relu(ct_tensor *x);
CT_API ct_tensor *ct_sigmoid(ct_tensor *x);
CT_API ct_tensor *ct_silu(ct_tensor *x);
CT_API ct_tensor *ct_gelu(ct_tensor *x);
CT_API ct_tensor *ct_gelu_tanh(ct_tensor *x); /* the tanh approximation */
CT_API ct_tensor *ct_leaky_relu(ct_tensor *x, double negative_slope);
CT_API ct_tensor *ct_elu(ct_tensor *x, double alpha);
CT_API ct_tensor *ct_softplus(ct_tensor *x, double beta, double threshold);
CT_API ct_status ct_relu_(ct_tensor *x);

/* ---- Comparisons and logic, which give bool ---- */

CT_API ct_tensor *ct_eq(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_ne(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_lt(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_le(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_gt(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_ge(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_logical_and(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_logical_or(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_logical_xor(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_logical_not(ct_tensor *x);
CT_API ct_tensor *ct_isnan(ct_tensor *x);
CT_API ct_tensor *ct_isinf(ct_tensor *x);
CT_API ct_tensor *ct_isfinite(ct_tensor *x);
CT_API ct_tensor *ct_isposinf(ct_tensor *x);
CT_API ct_tensor *ct_isneginf(ct_tensor *x);
CT_API ct_tensor *ct_signbit(ct_tensor *x);

/* |a - b| <= atol + rtol * |b| */
CT_API ct_tensor *ct_isclose(ct_tensor *a, ct_tensor *b, double rtol, double atol, bool equal_nan);

/* ---- Bits, of integers and bools ---- */

CT_API ct_tensor *ct_bitwise_and(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_bitwise_or(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_bitwise_xor(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_bitwise_left_shift(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_bitwise_right_shift(ct_tensor *a, ct_tensor *b);
CT_API ct_tensor *ct_bitwise_not(ct_tensor *x);

/* ---- Selection. Conditions and masks are bool. ---- */

CT_API ct_tensor *ct_where(ct_tensor *condition, ct_tensor *if_true, ct_tensor *if_false);
CT_API ct_tensor *ct_masked_fill(ct_tensor *x, ct_tensor *mask, ct_tensor *value);

#ifdef __cplusplus
}
#endif
#endif
