#include "backend/gpu/elements.h"

#include "backend/placed.h"

_Static_assert((int)CTI_WALK_AXES == (int)CT_MAX_RANK, "a walk takes any tensor");

/* By Granlund and Montgomery (1994). It is used only where both numbers are under 2^31. */
cti_divisor cti_divisor_of(int64_t size) {
    cti_divisor divisor = {.size = cti_max(size, 1)};
    if (size > 1 && size <= INT32_MAX) {
        divisor.shift = 64 - (uint32_t)__builtin_clzll((uint64_t)size - 1);
        divisor.multiplier = (uint32_t)(((((int64_t)1 << divisor.shift) - size) << 32) / size + 1);
    }
    return divisor;
}

void cti_gpu_walk_add(cti_gpu_walk *walk, int64_t size, int64_t first_step, int64_t second_step,
                      int64_t third_step) {
    if (size == 1)
        return;
    walk->count *= size;
    if (walk->rank > 0) {
        cti_divisor *inner = &walk->axes[walk->rank - 1].length;
        const int64_t *steps = walk->axes[walk->rank - 1].steps;
        if (first_step == steps[0] * inner->size && second_step == steps[1] * inner->size &&
            third_step == steps[2] * inner->size) {
            *inner = cti_divisor_of(inner->size * size);
            return;
        }
    }
    int64_t *steps = walk->axes[walk->rank].steps;
    steps[0] = first_step;
    steps[1] = second_step;
    steps[2] = third_step;
    walk->axes[walk->rank++].length = cti_divisor_of(size);
}

cti_ordering cti_ordering_of(ct_dtype dtype, bool reversed) {
    static const uint64_t infinities[CTI_DTYPE_COUNT] = {[CT_FLOAT16] = 0x7c00,
                                                         [CT_BFLOAT16] = 0x7f80,
                                                         [CT_FLOAT32] = 0x7f800000,
                                                         [CT_FLOAT64] = 0x7ff0000000000000};
    int bytes = (int)cti_itemsize(dtype);
    bool is_signed = dtype != CT_BOOL && dtype != CT_UINT8;
    return (cti_ordering){.sign = is_signed ? (uint64_t)1 << (8 * bytes - 1) : 0,
                          .infinity = infinities[dtype],
                          .flip = reversed ? UINT64_MAX : 0,
                          .bytes = bytes};
}

const char *cti_gpu_bits_type(ct_dtype dtype) {
    size_t bytes = cti_itemsize(dtype);
    return bytes == 1 ? "u8" : bytes == 2 ? "i16" : bytes == 4 ? "i32" : "i64";
}

bool cti_gpu_has_float64(const cti_arg *args) {
    (void)args;
    return cti_gpu_limits_now()->has_float64;
}

void cti_gpu_release_held(cti_gpu_held *held) {
    while (held->count > 0)
        cti_unref(held->tensors[--held->count]);
}

char *cti_gpu_hold(cti_gpu_held *held, ct_tensor *tensor) {
    if (!tensor) {
        held->status = cti_failed();
        return NULL;
    }
    held->tensors[held->count++] = tensor;
    return tensor->numel > 0 ? cti_data(tensor) : NULL;
}

char *cti_gpu_hold_packed(cti_gpu_held *held, ct_tensor *tensor) {
    return held->status == CT_OK ? cti_gpu_hold(held, cti_packed(tensor, tensor->layout.dtype))
                                 : NULL;
}

char *cti_gpu_hold_words(cti_gpu_held *held, int64_t count) {
    return held->status == CT_OK && count > 0
               ? cti_gpu_hold(held, cti_gpu_empty(CT_INT64, 1, &count))
               : NULL;
}

ct_tensor *cti_gpu_hold_copy(cti_gpu_held *held, ct_tensor *tensor, ct_dtype dtype) {
    if (held->status != CT_OK)
        return NULL;
    ct_tensor *copy = cti_gpu_empty(dtype, tensor->layout.rank, tensor->layout.shape);
    cti_gpu_hold(held, copy);
    if (copy)
        held->status = cti_placed_copy(copy, tensor);
    return held->status == CT_OK ? copy : NULL;
}
