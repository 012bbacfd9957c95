#include "backend/cpu/widen.h"

#include "backend/cpu/cpu.h"

/* The copy keeps the order of the axes in memory, and what is broadcast is stored once. */
static ct_tensor *widened(ct_tensor *tensor, ct_dtype dtype) {
    cti_layout distinct = tensor->layout, layout;
    for (int axis = 0; axis < distinct.rank; axis++)
        if (distinct.strides[axis] == 0 && distinct.shape[axis] > 1)
            distinct.shape[axis] = 1;
    ct_tensor source;
    cti_borrow_view(&source, tensor, &distinct);
    cti_layout_like(&layout, dtype, &distinct);
    ct_tensor *copy = cti_tensor_new(&layout), *result = NULL;
    if (copy && cti_cpu_copy(copy, &source) == CT_OK) {
        for (int axis = 0; axis < layout.rank; axis++) {
            layout.strides[axis] = cti_broadcast_stride(&copy->layout, layout.rank, axis);
            layout.shape[axis] = tensor->layout.shape[axis];
        }
        result = cti_tensor_over(copy->storage, &layout);
    }
    cti_unref(copy);
    return result;
}

ct_status cti_cpu_run_widened(ct_status (*run)(const cti_arg *, ct_tensor *const *),
                              const cti_arg *args, int count, ct_tensor *output) {
    ct_dtype dtype = cti_compute_dtype(output->layout.dtype);
    cti_arg wide[CTI_MAX_ARGS] = {0};
    ct_tensor *result = cti_tensor_empty(dtype, output->layout.rank, output->layout.shape);
    bool ready = result != NULL;
    for (int i = 0; ready && i < count; i++) {
        wide[i] = args[i];
        if (args[i].kind == CTI_ARG_TENSOR) {
            wide[i].tensor = widened(args[i].tensor, dtype);
            ready = wide[i].tensor != NULL;
        }
    }
    ct_status status = ready ? run(wide, &result) : cti_failed();
    if (status == CT_OK)
        status = cti_cpu_copy(output, result);
    for (int i = 0; i < count; i++)
        if (wide[i].kind == CTI_ARG_TENSOR)
            cti_unref(wide[i].tensor);
    cti_unref(result);
    return status;
}
