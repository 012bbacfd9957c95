/* For tests that call the CPU's kernels directly. */
#ifndef COTAN_TESTS_KERNEL_SUPPORT_H
#define COTAN_TESTS_KERNEL_SUPPORT_H

#include "backend/cpu/cpu.h"
#include "base/numbers.h"
#include "support.h"

/* Where the element at a row-major position lies, whatever the strides. */
static inline void *element_at(const ct_tensor *tensor, int64_t position) {
    int64_t offset = 0;
    for (int axis = tensor->layout.rank - 1; axis >= 0; axis--) {
        offset += position % tensor->layout.shape[axis] * tensor->layout.strides[axis];
        position /= tensor->layout.shape[axis];
    }
    return (char *)cti_data(tensor) + offset * (int64_t)cti_itemsize(tensor->layout.dtype);
}

static inline double value_at(const ct_tensor *tensor, int64_t position) {
    return cti_load_float(element_at(tensor, position), tensor->layout.dtype);
}

/* Values in [low, high). A scrambled one has its axes in a random order in memory, and may have
 * gaps. End it with cti_unref. */
static inline ct_tensor *random_tensor(ct_dtype dtype, int rank, const int64_t *shape, double low,
                                       double high, bool scrambled) {
    cti_layout layout;
    assert_ok(cti_layout_init(&layout, dtype, rank, shape));
    if (scrambled) {
        int order[CT_MAX_RANK] = {0};
        for (int axis = 0; axis < rank; axis++) {
            int other = (int)random_below(axis + 1);
            order[axis] = order[other];
            order[other] = axis;
        }
        int64_t stride = 1 + (random_below(4) == 0);
        for (int i = 0; i < rank; i++) {
            layout.strides[order[i]] = stride;
            stride *= shape[order[i]] + 1 - (shape[order[i]] > 0 && random_below(3) > 0);
        }
    }
    cti_storage *storage = cti_storage_new((size_t)cti_span(&layout) * cti_itemsize(dtype));
    assert_non_null(storage);
    ct_tensor *tensor = cti_tensor_over(storage, &layout);
    assert_non_null(tensor);
    cti_storage_unref(storage);
    for (int64_t i = 0; i < tensor->numel; i++)
        cti_store_float(element_at(tensor, i), dtype, random_between(low, high));
    return tensor;
}

/* Runs an op's kernel, which must accept the arguments. */
static inline ct_status run_kernel(const char *op, const cti_arg *args, ct_tensor *const *outputs) {
    assert_non_null(ct_get_isa());
    const cti_kernel *kernel = cti_cpu_backend.find_kernel(op);
    assert_non_null(kernel);
    assert_true(!kernel->accepts || kernel->accepts(args));
    return kernel->run(args, outputs);
}

/* Row-major, with bytes that no result is likely to have. */
static inline ct_tensor *blank_tensor(ct_dtype dtype, int rank, const int64_t *shape) {
    ct_tensor *tensor = cti_tensor_empty(dtype, rank, shape);
    assert_non_null(tensor);
    memset(cti_data(tensor), 0x5b, (size_t)tensor->numel * cti_itemsize(dtype));
    return tensor;
}

static inline void set_value(ct_tensor *tensor, int64_t position, double value) {
    cti_store_float(element_at(tensor, position), tensor->layout.dtype, value);
}

/* Runs a kernel into row-major outputs on 1, 2 and 5 threads, and checks that the bits agree. */
static inline void run_kernel_on_threads(const char *op, const cti_arg *args,
                                         ct_tensor *const *outputs, int count) {
    assert_ok(ct_set_num_threads(1));
    assert_ok(run_kernel(op, args, outputs));
    for (int threads = 2; threads <= 5; threads += 3) {
        ct_tensor *again[CTI_MAX_OUTPUTS] = {0};
        for (int i = 0; i < count; i++) {
            const cti_layout *layout = &outputs[i]->layout;
            again[i] = blank_tensor(layout->dtype, layout->rank, layout->shape);
        }
        assert_ok(ct_set_num_threads(threads));
        assert_ok(run_kernel(op, args, again));
        for (int i = 0; i < count; i++) {
            size_t bytes = (size_t)again[i]->numel * cti_itemsize(again[i]->layout.dtype);
            if (memcmp(cti_data(again[i]), cti_data(outputs[i]), bytes) != 0)
                fail_msg("%s gives other bits on %d threads", op, threads);
            cti_unref(again[i]);
        }
    }
}

#endif
