/* The windows of signal processing. Each is a function of a phase that goes from 0 to 1. */
#include "ops/family.h"

static const double two_pi = 6.283185307179586;

static ct_tensor *phase_of(const cti_arg *args) {
    int64_t length = args[0].integer;
    return ct_div(ct_to(cti_iota(length), CT_FLOAT64),
                  ct_scalar((double)length - !args[1].integer));
}

static ct_tensor *cosine_term(ct_tensor *phase, int harmonic, double weight) {
    return ct_mul(ct_cos(ct_mul(phase, ct_scalar(two_pi * harmonic))), ct_scalar(weight));
}

/* A window of one element is 1, whatever its shape. */
static ct_tensor *finished(ct_tensor *window, const cti_arg *dtype) {
    window = window && window->numel == 1 ? ct_ones_like(window) : window;
    window = ct_to(window, cti_dtype_or(dtype, ct_get_default_dtype()));
    return window && cti_require_float("a window", window) == CT_OK ? window : NULL;
}

static ct_tensor *hann_window(const cti_arg *args) {
    return finished(ct_sub(ct_scalar(0.5), cosine_term(phase_of(args), 1, 0.5)), &args[2]);
}

static ct_tensor *hamming_window(const cti_arg *args) {
    return finished(ct_sub(ct_scalar(args[2].real), cosine_term(phase_of(args), 1, args[3].real)),
                    &args[4]);
}

static ct_tensor *blackman_window(const cti_arg *args) {
    ct_tensor *phase = phase_of(args);
    ct_tensor *ripple = ct_sub(cosine_term(phase, 2, 0.08), cosine_term(phase, 1, 0.5));
    return finished(ct_add(ripple, ct_scalar(0.42)), &args[2]);
}

static ct_tensor *bartlett_window(const cti_arg *args) {
    ct_tensor *distance = ct_abs(ct_sub(ct_mul(phase_of(args), ct_scalar(2)), ct_scalar(1)));
    return finished(ct_sub(ct_scalar(1), distance), &args[2]);
}

static ct_tensor *kaiser_window(const cti_arg *args) {
    ct_tensor *phase = phase_of(args), *beta = ct_full(CT_FLOAT64, 0, NULL, fabs(args[2].real));
    ct_tensor *arch = ct_sqrt(ct_mul(phase, ct_sub(ct_scalar(1), phase)));
    ct_tensor *point = ct_mul(arch, ct_add(beta, beta));
    /* Scaled, since i0 itself overflows for a large beta. */
    ct_tensor *ratio = ct_div(ct_i0e(point), ct_i0e(beta));
    return finished(ct_mul(ratio, ct_exp(ct_sub(point, beta))), &args[3]);
}

#define WINDOW(id, parameters, formula)                                                            \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = "int window_length, bool periodic=True, " parameters "*, dtype? dtype=None",  \
        .doc = formula " as t goes from 0 to 1. A periodic window stops one step before 1.",       \
        .flags = CTI_FUNCTION | CTI_FACTORY | CTI_NO_GRADIENT,                                     \
        .decompose = (id),                                                                         \
    };

WINDOW(hann_window, "", "0.5 - 0.5 cos(2 pi t)")
WINDOW(hamming_window, "float alpha=0.54, float beta=0.46, ", "alpha - beta cos(2 pi t)")
WINDOW(blackman_window, "", "0.42 - 0.5 cos(2 pi t) + 0.08 cos(4 pi t)")
WINDOW(bartlett_window, "", "1 - |2 t - 1|")
WINDOW(kaiser_window, "float beta=12.0, ", "i0(2 beta sqrt(t (1 - t))) / i0(beta)")

cti_op *const cti_window_ops[] = {
    &op_hann_window,     &op_hamming_window, &op_blackman_window,
    &op_bartlett_window, &op_kaiser_window,  NULL,
};
