/* The rarer elementwise functions, in the device's widest float. Each kernel takes the arguments of
 * its op: one tensor, a tensor and an order, or two tensors that broadcast. */
#include "backend/gpu/kernels/special.h"

#include "backend/gpu/elements.h"

extern const char cti_gpu_source_special[], cti_gpu_source_scalar_portable[],
    cti_gpu_source_scalar_special_functions[];

CTI_GPU_CODE(map_special, special);

static const cti_gpu_code float64_code = {"map_special",
                                          {cti_gpu_source_elements, cti_gpu_source_scalar_portable,
                                           cti_gpu_source_scalar_special_functions,
                                           cti_gpu_source_special}};

static ct_status run_map(const cti_gpu_code *code, const char *definition, const ct_tensor *first,
                         const cti_arg *second, const ct_tensor *output) {
    const ct_tensor *other = second && second->kind == CTI_ARG_TENSOR ? second->tensor : first;
    special_parameters p = {.walk.count = 1,
                            .formats = {cti_ordering_of(first->layout.dtype, false),
                                        cti_ordering_of(other->layout.dtype, false),
                                        cti_ordering_of(output->layout.dtype, false)},
                            .is_second_a_tensor = second && second->kind == CTI_ARG_TENSOR};
    p.order = second && !p.is_second_a_tensor ? (int32_t)second->integer : 0;
    for (int rank = output->layout.rank, axis = rank - 1; axis >= 0; axis--)
        cti_gpu_walk_add(&p.walk, output->layout.shape[axis],
                         cti_broadcast_stride(&first->layout, rank, axis),
                         cti_broadcast_stride(&other->layout, rank, axis), 0);
    const void *buffers[] = {cti_data(first), cti_data(other), cti_data(output)};
    return CTI_GPU_LAUNCH(cti_gpu_find(code, "%s", definition), cti_gpu_groups(p.walk.count),
                          buffers, &p);
}

/* The op, its count of arguments, its function, and whether that needs float64. */
/* clang-format off */
#define EACH_KERNEL(KERNEL)                                                                        \
    KERNEL(asinh, 1, "UNARY=asinh", false)                                                         \
    KERNEL(acosh, 1, "UNARY=acosh", false)                                                         \
    KERNEL(lgamma, 1, "UNARY=lgamma", false)                                                       \
    KERNEL(erfcx, 1, "UNARY=scaled_erfc", true)                                                    \
    KERNEL(erfinv, 1, "UNARY=inverse_erf", true)                                                   \
    KERNEL(ndtri, 1, "UNARY=ndtri", true)                                                          \
    KERNEL(log_ndtr, 1, "UNARY=log_ndtr", true)                                                    \
    KERNEL(polygamma, 2, "BINARY=polygamma", true)                                                 \
    KERNEL(bessel_i, 2, "BINARY=bessel_i", true)                                                   \
    KERNEL(scaled_bessel_i, 2, "BINARY=scaled_bessel_i", true)                                     \
    KERNEL(zeta, 2, "BINARY=hurwitz_zeta", true)                                                   \
    KERNEL(igamma, 2, "BINARY=lower_gamma", true)                                                  \
    KERNEL(igammac, 2, "BINARY=upper_gamma", true)                                                 \
    KERNEL(hypot, 2, "BINARY=hypot", false)                                                        \
    KERNEL(copysign, 2, "TAKES_SIGN", false)                                                       \
    KERNEL(nextafter, 2, "ON_BITS=next_bits", false)                                               \
    KERNEL(gcd, 2, "ON_INTEGERS=common_divisor", false)
/* clang-format on */

#define DEFINE_KERNEL(op, arity, definition, is_wide)                                              \
    static ct_status run_##op(const cti_arg *args, ct_tensor *const *outputs) {                    \
        return run_map((is_wide) ? &float64_code : &map_special_code, definition, args[0].tensor,  \
                       (arity) > 1 ? &args[1] : NULL, outputs[0]);                                 \
    }
#define LIST_KERNEL(op, arity, definition, is_wide)                                                \
    {#op, (is_wide) ? cti_gpu_has_float64 : NULL, run_##op},

EACH_KERNEL(DEFINE_KERNEL)

const cti_kernel cti_gpu_special_kernels[] = {EACH_KERNEL(LIST_KERNEL){0}};
