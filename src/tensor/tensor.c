#include "tensor/tensor.h"

#include "base/memory.h"
#include <string.h>

ct_tensor cti_none = {.refs = 1};

static void set_layout(ct_tensor *tensor, const cti_layout *layout) {
    cti_layout_copy(&tensor->layout, layout);
    int64_t numel = 1;
    bool row_major = true;
    for (int axis = layout->rank - 1; axis >= 0; axis--) {
        row_major &= layout->shape[axis] == 1 || layout->strides[axis] == numel;
        numel *= layout->shape[axis];
    }
    tensor->numel = numel;
    tensor->contiguous = row_major || numel == 0;
}

static void initialize(ct_tensor *tensor, const cti_layout *layout) {
    memset(tensor, 0, offsetof(ct_tensor, layout));
    atomic_init(&tensor->refs, 1);
    set_layout(tensor, layout);
}

ct_tensor *cti_tensor_over(cti_storage *storage, const cti_layout *layout) {
    ct_tensor *tensor = cti_alloc(sizeof *tensor);
    if (!tensor)
        return NULL;
    initialize(tensor, layout);
    tensor->storage = storage ? cti_storage_ref(storage) : NULL;
    return tensor;
}

ct_tensor *cti_tensor_new(const cti_layout *layout) {
    ct_tensor *tensor = cti_tensor_over(NULL, layout);
    if (!tensor)
        return NULL;
    tensor->storage = cti_storage_new((size_t)tensor->numel * cti_itemsize(layout->dtype));
    if (tensor->storage)
        return tensor;
    cti_free(tensor, sizeof *tensor);
    return NULL;
}

ct_tensor *cti_tensor_empty(ct_dtype dtype, int rank, const int64_t *shape) {
    cti_layout layout;
    return cti_layout_init(&layout, dtype, rank, shape) == CT_OK ? cti_tensor_new(&layout) : NULL;
}

static ct_tensor *weak_scalar(ct_dtype dtype) {
    ct_tensor *tensor = cti_tensor_empty(dtype, 0, NULL);
    if (tensor)
        cti_make_weak(tensor);
    return tensor;
}

ct_tensor *cti_weak_float(double value) {
    ct_tensor *tensor = weak_scalar(CT_FLOAT64);
    if (tensor)
        *(double *)cti_data(tensor) = value;
    return tensor;
}

ct_tensor *cti_weak_int(int64_t value, ct_dtype dtype) {
    ct_tensor *tensor = weak_scalar(dtype);
    if (tensor)
        cti_store_int(cti_data(tensor), dtype, value);
    return tensor;
}

void cti_tensor_rebind(ct_tensor *tensor, cti_storage *storage, const cti_layout *layout) {
    cti_storage *old = tensor->storage;
    tensor->storage = storage ? cti_storage_ref(storage) : NULL;
    if (layout != &tensor->layout)
        set_layout(tensor, layout);
    cti_storage_unref(old);
}

void cti_borrow_view(ct_tensor *view, const ct_tensor *tensor, const cti_layout *layout) {
    initialize(view, layout);
    view->storage = tensor->storage;
}

void cti_tensor_destroy(ct_tensor *tensor) {
    if (tensor->grad_slot)
        tensor->grad_slot->drop(tensor->grad_slot);
    if (tensor->node)
        tensor->node->drop(tensor->node);
    cti_unref(tensor->base);
    cti_storage_unref(tensor->storage);
    cti_free(tensor, sizeof *tensor);
}

static uintptr_t end_address(const ct_tensor *tensor) {
    return (uintptr_t)cti_data(tensor) +
           (uintptr_t)cti_span(&tensor->layout) * cti_itemsize(tensor->layout.dtype);
}

bool cti_may_share_memory(const ct_tensor *a, const ct_tensor *b) {
    if (a->storage != b->storage && !a->storage->foreign && !b->storage->foreign)
        return false;
    return a->numel > 0 && b->numel > 0 && (uintptr_t)cti_data(a) < end_address(b) &&
           (uintptr_t)cti_data(b) < end_address(a);
}

bool cti_same_elements(const ct_tensor *a, const ct_tensor *b) {
    return cti_data(a) == cti_data(b) && a->layout.dtype == b->layout.dtype &&
           cti_same_strides(&a->layout, &b->layout);
}

ct_status cti_check_tensor(const char *function, const ct_tensor *tensor) {
    if (!tensor && ct_error_status() == CT_OK) {
        cti_report(CT_ERROR_VALUE, "a tensor is NULL");
        cti_name_error(function);
    }
    if (!tensor)
        return cti_failed();
    if (tensor != &cti_none)
        return CT_OK;
    cti_report(CT_ERROR_VALUE, "a tensor is needed, but ct_none() was given");
    cti_name_error(function);
    return CT_ERROR_VALUE;
}
