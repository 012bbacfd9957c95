/* Uniform, normal and integer draws, and dropout. */
#include "ops/random.h"

#include "dispatch/write.h"
#include "ops/family.h"
#include "ops/lowered/lowered.h"
#include <float.h>

enum { FACTORY = CTI_FUNCTION | CTI_FACTORY | CTI_NO_GRADIENT };

static ct_status infer_draw(const cti_arg *args, ct_dtype dtype, cti_layout *output) {
    CTI_TRY(cti_check_key(args[0].tensor));
    return cti_layout_init(output, dtype, args[1].count, args[1].ints);
}

static ct_status infer_floats(const cti_arg *args, cti_layout *output) {
    if (args[2].integer != CT_FLOAT32 && args[2].integer != CT_FLOAT64)
        return cti_fail(CT_ERROR_DTYPE, "the dtype must be float32 or float64");
    return infer_draw(args, (ct_dtype)args[2].integer, output);
}

static cti_op op_random_uniform = {
    .name = "random_uniform",
    .signature = "Tensor key, int[] size, dtype dtype",
    .doc = "The key's uniform numbers in [0, 1).",
    .infer = infer_floats,
    .lower = cti_lower_random_uniform,
};

static cti_op op_random_normal = {
    .name = "random_normal",
    .signature = "Tensor key, int[] size, dtype dtype",
    .doc = "The key's standard normal numbers.",
    .infer = infer_floats,
    .lower = cti_lower_random_normal,
};

static ct_status infer_integers(const cti_arg *args, cti_layout *output) {
    if (args[2].integer >= args[3].integer)
        return cti_fail(CT_ERROR_VALUE,
                        "low must be less than high, but they are %" PRId64 " and %" PRId64,
                        args[2].integer, args[3].integer);
    return infer_draw(args, CT_INT64, output);
}

static cti_op op_random_integers = {
    .name = "random_integers",
    .signature = "Tensor key, int[] size, int low, int high",
    .doc = "The key's integers in [low, high).",
    .infer = infer_integers,
    .lower = cti_lower_random_integers,
};

static ct_status check_probability(double p) {
    return p >= 0 && p <= 1 ? CT_OK
                            : cti_fail(CT_ERROR_VALUE,
                                       "the probability has to be between 0 and 1, but got %g", p);
}

static ct_status infer_mask(const cti_arg *args, cti_layout *output) {
    CTI_TRY(check_probability(args[2].real));
    return infer_draw(args, CT_BOOL, output);
}

static cti_op op_random_mask = {
    .name = "random_mask",
    .signature = "Tensor key, int[] size, float p",
    .doc = "The key's bools, each true with probability `p`.",
    .infer = infer_mask,
    .lower = cti_lower_random_mask,
};

ct_tensor *cti_random_mask(ct_tensor *key, int rank, const int64_t *shape, double p) {
    return CTI_CALL(op_random_mask, CTI_TENSOR(key), CTI_INTS(shape, rank), CTI_FLOAT(p));
}

/* Numbers for a tensor of `dtype`, in its computing type. */
static ct_tensor *draw_floats(cti_op *op, cti_arg size, ct_dtype dtype, const cti_arg *generator) {
    cti_layout layout;
    if (cti_layout_init(&layout, dtype, size.count, size.ints) != CT_OK)
        return NULL;
    if (!cti_is_float(dtype))
        return cti_fail_null(CT_ERROR_DTYPE, "the dtype must be a floating point one, not %s",
                             ct_dtype_name(dtype));
    ct_tensor *numbers =
        CTI_CALL(*op, cti_next_key(generator), size, CTI_INT(cti_compute_dtype(dtype)));
    if (op != &op_random_uniform || !cti_is_half(dtype))
        return numbers;
    /* Rounding to nearest would give 1 now and then. */
    ct_tensor *levels = ct_scalar(dtype == CT_FLOAT16 ? 1 << 11 : 1 << 8);
    return ct_div(ct_floor(ct_mul(numbers, levels)), levels);
}

ct_tensor *cti_draw_uniform(cti_arg size, ct_dtype dtype, const cti_arg *generator) {
    return draw_floats(&op_random_uniform, size, cti_is_half(dtype) ? CT_FLOAT32 : dtype,
                       generator);
}

ct_tensor *cti_draw_normal(cti_arg size, ct_dtype dtype, const cti_arg *generator) {
    return draw_floats(&op_random_normal, size, dtype, generator);
}

/* Defines `name` and `name_like`. */
#define FLOAT_FACTORY(id, source, what)                                                            \
    static ct_tensor *draw_##id(const cti_arg *args) {                                             \
        ct_dtype dtype = cti_dtype_or(&args[2], ct_get_default_dtype());                           \
        return ct_to(draw_floats(&(source), args[0], dtype, &args[1]), dtype);                     \
    }                                                                                              \
    static ct_tensor *draw_##id##_like(const cti_arg *args) {                                      \
        ct_dtype dtype = cti_dtype_or(&args[2], args[0].tensor->layout.dtype);                     \
        return ct_to(draw_floats(&(source), cti_shape_arg(args[0].tensor), dtype, &args[1]),       \
                     dtype);                                                                       \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = "int... size, *, Generator? generator=None, dtype? dtype=None",               \
        .doc = what ".",                                                                           \
        .flags = FACTORY,                                                                          \
        .decompose = draw_##id,                                                                    \
    };                                                                                             \
    static cti_op op_##id##_like = {                                                               \
        .name = #id "_like",                                                                       \
        .signature = "Tensor input, *, Generator? generator=None, dtype? dtype=None",              \
        .doc = what ", in the shape of `input`.",                                                  \
        .flags = FACTORY,                                                                          \
        .decompose = draw_##id##_like,                                                             \
    };                                                                                             \
    ct_tensor *ct_##id(ct_dtype dtype, int rank, const int64_t *shape, ct_generator *generator) {  \
        return CTI_CALL(op_##id, CTI_INTS(shape, rank), cti_generator_arg(generator),              \
                        CTI_INT(dtype));                                                           \
    }

FLOAT_FACTORY(rand, op_random_uniform, "Uniform random numbers in [0, 1)")
FLOAT_FACTORY(randn, op_random_normal, "Standard normal random numbers")

static ct_status check_integers_fit(int64_t low, int64_t last, ct_dtype dtype) {
    int64_t least = INT64_MIN, greatest = INT64_MAX;
    if (!cti_is_float(dtype))
        cti_integer_range(dtype, &least, &greatest);
    if (low >= least && last <= greatest)
        return CT_OK;
    return cti_fail(CT_ERROR_VALUE, "%s cannot hold the values from %" PRId64 " to %" PRId64,
                    ct_dtype_name(dtype), low, last);
}

static ct_tensor *randint(const cti_arg *args) {
    ct_dtype dtype = cti_dtype_or(&args[4], CT_INT64);
    if (args[0].integer < args[1].integer &&
        check_integers_fit(args[0].integer, args[1].integer - 1, dtype) != CT_OK)
        return NULL;
    return ct_to(CTI_CALL(op_random_integers, cti_next_key(&args[3]), args[2], args[0], args[1]),
                 dtype);
}

static cti_op op_randint = {
    .name = "randint",
    .signature = "int low, int high, int[] size, *, Generator? generator=None, dtype? dtype=None",
    .doc = "Uniform random integers in [low, high).",
    .flags = FACTORY,
    .decompose = randint,
};

ct_tensor *ct_randint(int64_t low, int64_t high, int rank, const int64_t *shape,
                      ct_generator *generator) {
    return CTI_CALL(op_randint, CTI_INT(low), CTI_INT(high), CTI_INTS(shape, rank),
                    cti_generator_arg(generator), CTI_ABSENT);
}

/* Sorting random keys gives the same order on any device, which a sequential shuffle would not. */
static ct_tensor *randperm(const cti_arg *args) {
    ct_dtype dtype = cti_dtype_or(&args[2], CT_INT64);
    if (args[0].integer > 0 && check_integers_fit(0, args[0].integer - 1, dtype) != CT_OK)
        return NULL;
    ct_tensor *keys =
        CTI_CALL(op_random_integers, cti_next_key(&args[1]), CTI_INTS(&args[0].integer, 1),
                 CTI_INT(0), CTI_INT((int64_t)1 << 62));
    return ct_to(ct_argsort(keys, 0, false), dtype);
}

static cti_op op_randperm = {
    .name = "randperm",
    .signature = "int n, *, Generator? generator=None, dtype? dtype=None",
    .doc = "The integers from 0 to n - 1 in a random order.",
    .flags = FACTORY,
    .decompose = randperm,
};

ct_tensor *ct_randperm(int64_t count, ct_generator *generator) {
    return CTI_CALL(op_randperm, CTI_INT(count), cti_generator_arg(generator), CTI_ABSENT);
}

/* Numbers for all of `x`, in its computing type. */
static ct_tensor *draw_for(ct_tensor *x, cti_op *source, ct_generator *generator) {
    if (cti_check_target(x, false) != CT_OK)
        return NULL;
    cti_arg state = cti_generator_arg(generator);
    ct_dtype dtype = x->layout.dtype;
    int outer = cti_enter_device(x->device);
    ct_tensor *numbers =
        draw_floats(source, cti_shape_arg(x), cti_is_half(dtype) ? CT_FLOAT32 : dtype, &state);
    cti_enter_device(outer);
    return numbers;
}

static ct_status fill_uniformly(ct_tensor *x, double low, double high, ct_generator *generator) {
    ct_dtype dtype = x->layout.dtype;
    double greatest = dtype == CT_FLOAT64 ? DBL_MAX : dtype == CT_FLOAT16 ? 65504 : FLT_MAX;
    double widest = dtype == CT_FLOAT64 ? DBL_MAX : FLT_MAX;
    if (!(low <= high && -greatest <= low && high <= greatest && high - low <= widest))
        return cti_fail(CT_ERROR_VALUE, "[%g, %g) is not a finite range of %s", low, high,
                        CTI_DTYPE(x));
    ct_tensor *numbers = draw_for(x, &op_random_uniform, generator);
    CTI_TRY(ct_mul_(numbers, ct_scalar(high - low)));
    CTI_TRY(ct_add_(numbers, ct_scalar(low)));
    numbers = ct_to(numbers, dtype);
    /* What rounds up to `high` goes to `low`, which rounding gave only half of its share. */
    return ct_copy_(x, ct_where(ct_lt(numbers, ct_scalar(high)), numbers, ct_scalar(low)));
}

ct_status ct_uniform_(ct_tensor *x, double low, double high, ct_generator *generator) {
    CTI_TRY(cti_check_tensor("uniform_", x));
    cti_scope_enter();
    return cti_return_status("uniform_", fill_uniformly(x, low, high, generator));
}

static ct_status fill_normally(ct_tensor *x, double mean, double std, ct_generator *generator) {
    if (!(std >= 0))
        return cti_fail(CT_ERROR_VALUE, "std must be at least 0, not %g", std);
    ct_tensor *numbers = draw_for(x, &op_random_normal, generator);
    CTI_TRY(ct_mul_(numbers, ct_scalar(std)));
    CTI_TRY(ct_add_(numbers, ct_scalar(mean)));
    return ct_copy_(x, numbers);
}

ct_status ct_normal_(ct_tensor *x, double mean, double std, ct_generator *generator) {
    CTI_TRY(cti_check_tensor("normal_", x));
    cti_scope_enter();
    return cti_return_status("normal_", fill_normally(x, mean, std, generator));
}

static cti_op op_masked_scale;

static ct_status infer_masked_scale(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    CTI_TRY(cti_require_float("the input", x));
    CTI_TRY(cti_require_dtype("the mask", args[1].tensor, CT_BOOL));
    CTI_TRY(cti_require_shape("the mask", args[1].tensor, CTI_SHAPE_OF(x)));
    cti_layout_like(output, x->layout.dtype, &x->layout);
    return CT_OK;
}

static ct_tensor *masked_scale(const cti_arg *args) {
    return ct_where(args[1].tensor, ct_mul(args[0].tensor, ct_scalar(args[2].real)), ct_scalar(0));
}

static ct_tensor *masked_scale_grad(cti_vjp *vjp) {
    return CTI_CALL(op_masked_scale, CTI_TENSOR(vjp->grad), vjp->args[1], vjp->args[2]);
}

static cti_op op_masked_scale = {
    .name = "masked_scale",
    .signature = "Tensor input, Tensor mask, float scale",
    .doc = "input * scale where the mask is true, and 0 elsewhere.",
    .flags = CTI_FUSES,
    .infer = infer_masked_scale,
    .decompose = masked_scale,
    .grad = masked_scale_grad,
    .saves = {CTI_SAVE(1)},
};

static ct_tensor *dropout(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    double p = args[1].real;
    if (check_probability(p) != CT_OK)
        return NULL;
    if (!args[2].integer || p == 0)
        return x;
    if (cti_require_float("the input", x) != CT_OK)
        return NULL;
    ct_tensor *kept =
        CTI_CALL(op_random_mask, cti_next_key(&args[3]), cti_shape_arg(x), CTI_FLOAT(1 - p));
    return CTI_CALL(op_masked_scale, args[0], CTI_TENSOR(kept), CTI_FLOAT(p < 1 ? 1 / (1 - p) : 0));
}

static cti_op op_dropout = {
    .name = "dropout",
    .signature = "Tensor input, float p=0.5, bool train=True, *, Generator? generator=None",
    .doc =
        "In training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p).",
    .flags = CTI_FUNCTION | CTI_IN_PLACE,
    .decompose = dropout,
};

ct_tensor *ct_dropout(ct_tensor *x, double p, bool training, ct_generator *generator) {
    return CTI_CALL(op_dropout, CTI_TENSOR(x), CTI_FLOAT(p), CTI_INT(training),
                    cti_generator_arg(generator));
}

ct_tensor *cti_dropout(ct_tensor *x, double p, const cti_arg *generator) {
    return CTI_CALL(op_dropout, CTI_TENSOR(x), CTI_FLOAT(p), CTI_INT(true), *generator);
}

cti_op *const cti_random_ops[] = {
    &op_random_uniform,
    &op_random_normal,
    &op_random_integers,
    &op_random_mask,
    &op_rand,
    &op_rand_like,
    &op_randn,
    &op_randn_like,
    &op_randint,
    &op_randperm,
    &op_masked_scale,
    &op_dropout,
    NULL,
};
