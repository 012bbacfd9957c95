/* New tensors: constants, ranges and identities. */
#include "dispatch/run.h"
#include "dispatch/write.h"
#include "ops/family.h"

enum { FACTORY = CTI_FUNCTION | CTI_FACTORY | CTI_NO_GRADIENT };

ct_tensor *cti_filled(const cti_layout *layout, ct_tensor *value) {
    return cti_filled_on(cti_device_now(), layout, value);
}

ct_tensor *cti_filled_on(int device, const cti_layout *layout, ct_tensor *value) {
    if (!value || cti_check_scalar_fits(value, layout->dtype) != CT_OK)
        return NULL;
    ct_tensor *result = cti_scoped(cti_tensor_new_on(device, layout));
    return result && cti_run_copy(result, value) == CT_OK ? result : NULL;
}

/* `value` is ct_none() to leave the memory as it is. */
static ct_tensor *new_tensor(const cti_layout *layout, ct_tensor *value) {
    if (ct_is_none(value))
        return cti_scoped(cti_tensor_new(layout));
    if (value && cti_require_shape("fill_value", value, 0, NULL) != CT_OK)
        return NULL;
    return cti_filled(layout, value);
}

static ct_tensor *new_of_size(const cti_arg *size, ct_dtype dtype, ct_tensor *value) {
    cti_layout layout;
    if (cti_layout_init(&layout, dtype, size->count, size->ints) != CT_OK)
        return NULL;
    return new_tensor(&layout, value);
}

static ct_tensor *new_like(const ct_tensor *like, const cti_arg *dtype, ct_tensor *value) {
    cti_layout layout;
    cti_layout_like(&layout, cti_dtype_or(dtype, like->layout.dtype), &like->layout);
    return new_tensor(&layout, value);
}

/* Defines `name` and `name_like`. */
#define CONSTANT_FACTORY(id, value, what)                                                          \
    static ct_tensor *make_##id(const cti_arg *args) {                                             \
        return new_of_size(&args[0], cti_dtype_or(&args[1], ct_get_default_dtype()), value);       \
    }                                                                                              \
    static ct_tensor *make_##id##_like(const cti_arg *args) {                                      \
        return new_like(args[0].tensor, &args[1], value);                                          \
    }                                                                                              \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = "int... size, *, dtype? dtype=None",                                          \
        .doc = "A new tensor of " what ".",                                                        \
        .flags = FACTORY,                                                                          \
        .decompose = make_##id,                                                                    \
    };                                                                                             \
    static cti_op op_##id##_like = {                                                               \
        .name = #id "_like",                                                                       \
        .signature = "Tensor input, *, dtype? dtype=None",                                         \
        .doc = "A new tensor of " what ", with the shape of `input`.",                             \
        .flags = FACTORY,                                                                          \
        .decompose = make_##id##_like,                                                             \
    };                                                                                             \
    ct_tensor *ct_##id(ct_dtype dtype, int rank, const int64_t *shape) {                           \
        return CTI_CALL(op_##id, CTI_INTS(shape, rank), CTI_INT(dtype));                           \
    }                                                                                              \
    ct_tensor *ct_##id##_like(ct_tensor *like) {                                                   \
        return CTI_CALL(op_##id##_like, CTI_TENSOR(like), CTI_ABSENT);                             \
    }

CONSTANT_FACTORY(empty, ct_none(), "uninitialized memory")
CONSTANT_FACTORY(zeros, ct_scalar(0), "zeros")
CONSTANT_FACTORY(ones, ct_scalar(1), "ones")

static ct_tensor *full(const cti_arg *args) {
    ct_tensor *value = args[1].tensor;
    ct_dtype natural = cti_is_float(value->layout.dtype)     ? ct_get_default_dtype()
                       : cti_is_integer(value->layout.dtype) ? CT_INT64
                                                             : CT_BOOL;
    return new_of_size(&args[0], cti_dtype_or(&args[2], natural), value);
}

static cti_op op_full = {
    .name = "full",
    .signature = "int[] size, Operand fill_value, *, dtype? dtype=None",
    .doc = "A new tensor filled with `fill_value`, whose type gives the default dtype.",
    .flags = FACTORY,
    .decompose = full,
};

ct_tensor *ct_full(ct_dtype dtype, int rank, const int64_t *shape, double value) {
    cti_scope_enter();
    return cti_return(
        "full",
        CTI_CALL(op_full, CTI_INTS(shape, rank), CTI_TENSOR(ct_scalar(value)), CTI_INT(dtype)),
        NULL);
}

static ct_tensor *full_like(const cti_arg *args) {
    return new_like(args[0].tensor, &args[2], args[1].tensor);
}

static cti_op op_full_like = {
    .name = "full_like",
    .signature = "Tensor input, Operand fill_value, *, dtype? dtype=None",
    .doc = "A new tensor filled with `fill_value`, with the shape of `input`.",
    .flags = FACTORY,
    .decompose = full_like,
};

ct_tensor *ct_full_like(ct_tensor *like, double value) {
    if (!like)
        return NULL;
    cti_scope_enter();
    return cti_return(
        "full_like",
        CTI_CALL(op_full_like, CTI_TENSOR(like), CTI_TENSOR(ct_scalar(value)), CTI_ABSENT), NULL);
}

static ct_status infer_iota(const cti_arg *args, cti_layout *output) {
    return cti_layout_init(output, CT_INT64, 1, &args[0].integer);
}

static cti_op op_iota = {
    .name = "iota",
    .signature = "int count",
    .doc = "The int64 values from 0 to `count` - 1.",
    .infer = infer_iota,
};

ct_tensor *cti_iota(int64_t count) {
    return CTI_CALL(op_iota, CTI_INT(count));
}

/* Integers are counted exactly, since a double cannot hold every int64. */
static ct_status count_steps(const cti_arg *args, bool are_integers, int64_t *count) {
    for (int i = 0; i < 3; i++)
        CTI_TRY(cti_require_values(args[i].tensor));
    double start = ct_item(args[0].tensor), end = ct_item(args[1].tensor),
           step = ct_item(args[2].tensor);
    bool stalls = are_integers ? !(fabs(step) >= 1) : isnan(step) || step == 0;
    if (!isfinite(start) || !isfinite(end) || stalls || (step > 0 ? end < start : end > start))
        return cti_fail(CT_ERROR_VALUE, "cannot go from %g to %g in steps of %g", start, end, step);
    double steps = ceil((end - start) / step);
    if (steps > 0x1p62)
        return cti_fail(CT_ERROR_SHAPE, "%g steps are too many", steps);
    *count = (int64_t)steps;
    if (!are_integers)
        return CT_OK;
    int64_t exact[3];
    for (int i = 0; i < 3; i++) {
        ct_tensor *number = args[i].tensor;
        if (cti_is_float(number->layout.dtype) && fabs(ct_item(number)) >= 0x1p63)
            return cti_fail(CT_ERROR_VALUE, "int64 cannot hold %g", ct_item(number));
        CTI_TRY(cti_read_int(number, &exact[i]));
    }
    int64_t low = exact[step < 0], high = exact[step > 0];
    uint64_t distance = high > low ? (uint64_t)high - (uint64_t)low : 0;
    uint64_t stride = step > 0 ? (uint64_t)exact[2] : -(uint64_t)exact[2];
    *count = (int64_t)(distance / stride + (distance % stride != 0));
    return CT_OK;
}

/* As in PyTorch, asking for int64 truncates the three numbers first. */
static ct_tensor *arange(const cti_arg *args) {
    bool truncates = cti_present(&args[3]) && args[3].integer == CT_INT64, are_integers = true;
    for (int i = 0; i < 3; i++) {
        if (cti_require_shape("each of start, end and step", args[i].tensor, 0, NULL) != CT_OK)
            return NULL;
        are_integers &= truncates || !cti_is_float(args[i].tensor->layout.dtype);
    }
    int64_t count = 0;
    if (count_steps(args, are_integers, &count) != CT_OK)
        return NULL;
    ct_dtype exact = are_integers ? CT_INT64 : CT_FLOAT64;
    ct_tensor *steps = ct_mul(ct_to(cti_iota(count), exact), ct_to(args[2].tensor, exact));
    return ct_to(ct_add(steps, ct_to(args[0].tensor, exact)),
                 cti_dtype_or(&args[3], are_integers ? CT_INT64 : ct_get_default_dtype()));
}

static cti_op *arange_variant(const cti_arg *args) {
    static cti_op of_numbers = {.name = "arange", .flags = CTI_NO_GRADIENT, .decompose = arange};
    double number;
    for (int i = 0; i < 3; i++)
        if (!cti_known_number(args[i].tensor, &number))
            return NULL;
    return &of_numbers;
}

static cti_op op_arange = {
    .name = "arange",
    .signature = "Operand start, Operand end, Operand step=1, *, dtype? dtype=None",
    .doc = "The values start, start + step, ... up to but not including `end`.",
    .flags = FACTORY | CTI_READS_DATA,
    .variant = arange_variant,
    .decompose = arange,
};

ct_tensor *ct_arange(ct_dtype dtype, double start, double end, double step) {
    cti_scope_enter();
    return cti_return("arange",
                      CTI_CALL(op_arange, CTI_TENSOR(ct_scalar(start)), CTI_TENSOR(ct_scalar(end)),
                               CTI_TENSOR(ct_scalar(step)), CTI_INT(dtype)),
                      NULL);
}

/* Each half counts from its own end, so that both ends are exact. */
static ct_tensor *linspace(const cti_arg *args) {
    double start = args[0].real, end = args[1].real;
    int64_t steps = args[2].integer;
    ct_dtype dtype = cti_dtype_or(&args[3], ct_get_default_dtype());
    if (cti_is_integer(dtype)) {
        start = trunc(start);
        end = trunc(end);
    }
    if (steps < 0)
        return cti_fail_null(CT_ERROR_VALUE, "the number of steps must not be negative");
    ct_tensor *position = ct_to(cti_iota(steps), CT_FLOAT64);
    ct_tensor *step = ct_scalar(steps > 1 ? (end - start) / (double)(steps - 1) : 0);
    ct_tensor *from_start = ct_add(ct_mul(position, step), ct_scalar(start));
    ct_tensor *from_end =
        ct_add(ct_mul(ct_sub(position, ct_scalar_int(steps - 1)), step), ct_scalar(end));
    return ct_to(
        ct_where(ct_lt(position, ct_scalar_int(cti_max(steps / 2, 1))), from_start, from_end),
        dtype);
}

static cti_op op_linspace = {
    .name = "linspace",
    .signature = "float start, float end, int steps, *, dtype? dtype=None",
    .doc = "`steps` evenly spaced values from `start` to `end`, both included.",
    .flags = FACTORY,
    .decompose = linspace,
};

ct_tensor *ct_linspace(ct_dtype dtype, double start, double end, int64_t steps) {
    return CTI_CALL(op_linspace, CTI_FLOAT(start), CTI_FLOAT(end), CTI_INT(steps), CTI_INT(dtype));
}

static ct_tensor *logspace(const cti_arg *args) {
    ct_dtype dtype = cti_dtype_or(&args[4], ct_get_default_dtype());
    bool is_whole = cti_is_integer(dtype);
    ct_tensor *exponents =
        ct_linspace(CT_FLOAT64, is_whole ? trunc(args[0].real) : args[0].real,
                    is_whole ? trunc(args[1].real) : args[1].real, args[2].integer);
    return ct_to(ct_pow(ct_scalar(args[3].real), exponents), dtype);
}

static cti_op op_logspace = {
    .name = "logspace",
    .signature = "float start, float end, int steps, float base=10.0, *, dtype? dtype=None",
    .doc = "`base` to the powers that `linspace` gives.",
    .flags = FACTORY,
    .decompose = logspace,
};

ct_tensor *ct_logspace(ct_dtype dtype, double start, double end, int64_t steps, double base) {
    return CTI_CALL(op_logspace, CTI_FLOAT(start), CTI_FLOAT(end), CTI_INT(steps), CTI_FLOAT(base),
                    CTI_INT(dtype));
}

static ct_tensor *eye(const cti_arg *args) {
    int64_t shape[] = {args[0].integer, cti_present(&args[1]) ? args[1].integer : args[0].integer};
    ct_tensor *result = ct_zeros(cti_dtype_or(&args[2], ct_get_default_dtype()), 2, shape);
    return ct_fill_(ct_diagonal(result, 0, 0, 1), 1) == CT_OK ? result : NULL;
}

static cti_op op_eye = {
    .name = "eye",
    .signature = "int n, int? m=None, *, dtype? dtype=None",
    .doc = "An n by m matrix with ones on its diagonal and zeros elsewhere.",
    .flags = FACTORY,
    .decompose = eye,
};

ct_tensor *ct_eye(ct_dtype dtype, int64_t rows, int64_t columns) {
    return CTI_CALL(op_eye, CTI_INT(rows), CTI_INT(columns), CTI_INT(dtype));
}

cti_op *const cti_create_ops[] = {
    &op_empty,     &op_empty_like, &op_zeros,     &op_zeros_like, &op_ones,
    &op_ones_like, &op_full,       &op_full_like, &op_iota,       &op_arange,
    &op_linspace,  &op_logspace,   &op_eye,       NULL,
};
