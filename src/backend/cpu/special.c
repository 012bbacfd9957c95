/* The rarer elementwise functions, most of them one element at a time and in double. Each kernel
 * takes the arguments of its op: one tensor, a tensor and an order, or two tensors that broadcast.
 */
#include "backend/cpu/cpu.h"
#include "backend/cpu/special_functions.h"
#include "backend/cpu/split.h"
#include "backend/cpu/stage.h"
#include "backend/scalar/special_functions.h"
#include "tensor/half.h"
#include "tensor/tracing.h"
#include <float.h>

typedef struct map_job {
    double (*unary)(double); /* one of these two, for map_reals */
    double (*binary)(double, double);
    ct_dtype dtype;
    const void *a, *b;
    double order; /* the second operand, where `b` is NULL */
    void *output;
} map_job;

static double real_at(const void *reals, ct_dtype dtype, int64_t at) {
    return dtype == CT_FLOAT32 ? ((const float *)reals)[at] : ((const double *)reals)[at];
}

static void map_reals(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const map_job job = *(const map_job *)context;
    if (job.unary == inverse_erf && job.dtype == CT_FLOAT32) {
        CTI_PICK_ISA(cti_float32_special_maps)
            ->erfinv((float *)job.output + begin, (const float *)job.a + begin, NULL, NULL,
                     end - begin, 0);
        return;
    }
    for (int64_t i = begin; i < end; i++) {
        double a = real_at(job.a, job.dtype, i);
        double result = job.unary ? job.unary(a)
                                  : job.binary(a, job.b ? real_at(job.b, job.dtype, i) : job.order);
        if (job.dtype == CT_FLOAT32)
            ((float *)job.output)[i] = (float)result;
        else
            ((double *)job.output)[i] = result;
    }
}

static void map_signs(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const map_job job = *(const map_job *)context;
    for (int64_t i = begin; job.dtype == CT_FLOAT32 && i < end; i++)
        ((float *)job.output)[i] = copysignf(((const float *)job.a)[i], ((const float *)job.b)[i]);
    for (int64_t i = begin; job.dtype == CT_FLOAT64 && i < end; i++)
        ((double *)job.output)[i] =
            copysign(((const double *)job.a)[i], ((const double *)job.b)[i]);
}

static uint64_t magnitude(int64_t value) {
    return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

static void map_divisors(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const map_job *job = context;
    for (int64_t i = begin; i < end; i++) {
        uint64_t a = magnitude(((const int64_t *)job->a)[i]);
        for (uint64_t b = magnitude(((const int64_t *)job->b)[i]); b != 0;) {
            uint64_t remainder = a % b;
            a = b;
            b = remainder;
        }
        ((uint64_t *)job->output)[i] = a;
    }
}

static const void *stage_broadcast(cti_stage *stage, ct_tensor *operand, const ct_tensor *output) {
    cti_layout layout = operand->layout;
    layout.rank = output->layout.rank;
    for (int axis = 0; axis < layout.rank; axis++) {
        layout.shape[axis] = output->layout.shape[axis];
        layout.strides[axis] = cti_broadcast_stride(&operand->layout, layout.rank, axis);
    }
    ct_tensor view;
    cti_borrow_view(&view, operand, &layout);
    return cti_stage_input(stage, &view, cti_compute_dtype(output->layout.dtype));
}

static ct_status run_map(map_job job, const cti_arg *args, ct_tensor *output) {
    job.dtype = cti_compute_dtype(output->layout.dtype);
    cti_stage stage;
    cti_stage_begin(&stage);
    job.a = stage_broadcast(&stage, args[0].tensor, output);
    if (!job.unary && args[1].kind == CTI_ARG_TENSOR)
        job.b = stage_broadcast(&stage, args[1].tensor, output);
    else if (!job.unary)
        job.order = (double)args[1].integer;
    job.output = cti_stage_output(&stage, output, job.dtype);
    if (stage.status == CT_OK)
        cti_run_split(cti_split_items(output->numel, 40), map_reals, &job);
    return cti_stage_end(&stage);
}

static ct_status run_on_pairs(cti_range_fn *map, double nanoseconds, const cti_arg *args,
                              ct_tensor *output) {
    cti_stage stage;
    cti_stage_begin(&stage);
    map_job job = {.dtype = cti_compute_dtype(output->layout.dtype),
                   .a = stage_broadcast(&stage, args[0].tensor, output)};
    job.b = stage_broadcast(&stage, args[1].tensor, output);
    job.output = cti_stage_output(&stage, output, job.dtype);
    if (stage.status == CT_OK)
        cti_run_on_elements(output->numel, nanoseconds, map, &job);
    return cti_stage_end(&stage);
}

static ct_status run_gcd(const cti_arg *args, ct_tensor *const *outputs) {
    return run_on_pairs(map_divisors, 40, args, outputs[0]);
}

static ct_status run_copysign(const cti_arg *args, ct_tensor *const *outputs) {
    return run_on_pairs(map_signs, 0.3, args, outputs[0]);
}

typedef struct replacing_job {
    const float *input;
    float *output;
    float nan, posinf, neginf;
} replacing_job;

/* The compiler makes vectors of this loop, as it would not if it compared floats. */
static void replace_infinities(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const replacing_job job = *(const replacing_job *)context;
    const int32_t infinity = (int32_t)cti_float_bits(INFINITY);
    for (int64_t i = begin; i < end; i++) {
        int32_t bits = (int32_t)cti_float_bits(job.input[i]), size = bits & INT32_MAX;
        float value = job.input[i], extreme = bits < 0 ? job.neginf : job.posinf;
        value = size == infinity ? extreme : value;
        job.output[i] = size > infinity ? job.nan : value;
    }
}

/* nan_to_num(input, nan?, posinf?, neginf?) is composite, and a graph fuses its parts. */
static bool is_plain_float32(const cti_arg *args) {
    return !cti_tracing() && args[0].tensor->contiguous &&
           args[0].tensor->layout.dtype == CT_FLOAT32;
}

static ct_status run_nan_to_num(const cti_arg *args, ct_tensor *const *outputs) {
    replacing_job job = {cti_data(args[0].tensor), cti_data(outputs[0]),
                         cti_present(&args[1]) ? (float)args[1].real : 0,
                         cti_present(&args[2]) ? (float)args[2].real : FLT_MAX,
                         cti_present(&args[3]) ? (float)args[3].real : -FLT_MAX};
    cti_run_on_elements(outputs[0]->numel, 0.3, replace_infinities, &job);
    return CT_OK;
}

/* The bits of a half type, less the sign, count up with its magnitude. */
static double next_half(double from, double toward, ct_dtype dtype) {
    if (isnan(from) || isnan(toward))
        return NAN;
    if (from == toward)
        return toward;
    uint16_t bits;
    cti_store_float(&bits, dtype, from == 0 ? copysign(0, toward) : from);
    bits += from == 0 || (from < toward) == (from > 0) ? 1 : -1;
    return cti_load_float(&bits, dtype);
}

static double next_float16(double from, double toward) {
    return next_half(from, toward, CT_FLOAT16);
}

static double next_bfloat16(double from, double toward) {
    return next_half(from, toward, CT_BFLOAT16);
}

static double next_float32(double from, double toward) {
    return nextafterf((float)from, (float)toward);
}

static double (*const next_in[CTI_DTYPE_COUNT])(double, double) = {
    [CT_FLOAT16] = next_float16,
    [CT_BFLOAT16] = next_bfloat16,
    [CT_FLOAT32] = next_float32,
    [CT_FLOAT64] = nextafter,
};

/* The squares of narrower types fit in a double. */
static double narrow_hypot(double a, double b) {
    return isinf(a) || isinf(b) ? INFINITY : sqrt(a * a + b * b);
}

/* clang-format off */
#define EACH_KERNEL(KERNEL)                                                                        \
    KERNEL(asinh, unary, asinh)                                                                    \
    KERNEL(acosh, unary, acosh)                                                                    \
    KERNEL(lgamma, unary, log_gamma)                                                           \
    KERNEL(erfcx, unary, scaled_erfc)                                                                \
    KERNEL(erfinv, unary, inverse_erf)                                                              \
    KERNEL(ndtri, unary, ndtri)                                                                \
    KERNEL(log_ndtr, unary, log_ndtr)                                                          \
    KERNEL(polygamma, binary, polygamma)                                                       \
    KERNEL(bessel_i, binary, bessel_i)                                                         \
    KERNEL(scaled_bessel_i, binary, scaled_bessel_i)                                           \
    KERNEL(zeta, binary, hurwitz_zeta)                                                         \
    KERNEL(igamma, binary, lower_gamma)                                                        \
    KERNEL(igammac, binary, upper_gamma)                                                       \
    KERNEL(hypot, binary, outputs[0]->layout.dtype == CT_FLOAT64 ? hypot : narrow_hypot)           \
    KERNEL(nextafter, binary, next_in[outputs[0]->layout.dtype])
/* clang-format on */

#define DEFINE_KERNEL(op, arity, function)                                                         \
    static ct_status run_##op(const cti_arg *args, ct_tensor *const *outputs) {                    \
        return run_map((map_job){.arity = (function)}, args, outputs[0]);                          \
    }
#define LIST_KERNEL(op, ...) {#op, NULL, run_##op},

EACH_KERNEL(DEFINE_KERNEL)

const cti_kernel cti_cpu_special_kernels[] = {{"gcd", NULL, run_gcd},
                                              {"copysign", NULL, run_copysign},
                                              {"nan_to_num", is_plain_float32, run_nan_to_num},
                                              EACH_KERNEL(LIST_KERNEL){0}};
