#include "tensor/tensor.h"

#include "base/memory.h"
#include "tensor/tracing.h"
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
    tensor->birth = cti_birth_now();
    set_layout(tensor, layout);
}

ct_tensor *cti_tensor_over(cti_storage *storage, const cti_layout *layout) {
    ct_tensor *tensor = cti_alloc(sizeof *tensor);
    if (!tensor)
        return NULL;
    initialize(tensor, layout);
    if (storage) {
        tensor->storage = cti_storage_ref(storage);
        tensor->device = storage->device;
    }
    return tensor;
}

static inline ct_tensor *new_tensor(int device, const cti_layout *layout, bool may_lack_data) {
    ct_tensor *tensor = cti_tensor_over(NULL, layout);
    if (!tensor)
        return NULL;
    size_t bytes = (size_t)tensor->numel * cti_itemsize(layout->dtype);
    tensor->device = (uint8_t)device;
    tensor->storage = may_lack_data && tensor->birth ? cti_storage_without_data(device, bytes)
                                                     : cti_storage_new_on(device, bytes);
    if (tensor->storage)
        return tensor;
    cti_free(tensor, sizeof *tensor);
    return NULL;
}

ct_tensor *cti_tensor_new(const cti_layout *layout) {
    return new_tensor(cti_device_now(), layout, true);
}

ct_tensor *cti_tensor_new_on(int device, const cti_layout *layout) {
    return new_tensor(device, layout, true);
}

ct_tensor *cti_tensor_empty(ct_dtype dtype, int rank, const int64_t *shape) {
    cti_layout layout;
    return cti_layout_init(&layout, dtype, rank, shape) == CT_OK
               ? new_tensor(CTI_CPU, &layout, false)
               : NULL;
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
    if (storage)
        tensor->device = storage->device;
    if (layout != &tensor->layout)
        set_layout(tensor, layout);
    cti_storage_unref(old);
}

void cti_borrow_view(ct_tensor *view, const ct_tensor *tensor, const cti_layout *layout) {
    initialize(view, layout);
    view->storage = tensor->storage;
    view->device = tensor->device;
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

/* In a storage with no data, it counts from 0. */
static uintptr_t start_address(const ct_tensor *tensor) {
    return (uintptr_t)tensor->storage->data +
           (uintptr_t)tensor->layout.offset * cti_itemsize(tensor->layout.dtype);
}

static uintptr_t end_address(const ct_tensor *tensor) {
    return start_address(tensor) +
           (uintptr_t)cti_span(&tensor->layout) * cti_itemsize(tensor->layout.dtype);
}

static bool have_common_addresses(const ct_tensor *a, const ct_tensor *b) {
    const cti_storage *first = a->storage, *second = b->storage;
    return first == second || ((first->foreign || second->foreign) && first->data && second->data);
}

bool cti_may_share_memory(const ct_tensor *a, const ct_tensor *b) {
    return have_common_addresses(a, b) && a->numel > 0 && b->numel > 0 &&
           start_address(a) < end_address(b) && start_address(b) < end_address(a);
}

bool cti_same_elements(const ct_tensor *a, const ct_tensor *b) {
    return have_common_addresses(a, b) && start_address(a) == start_address(b) &&
           a->layout.dtype == b->layout.dtype && cti_same_strides(&a->layout, &b->layout);
}

ct_status cti_check_tensor(const char *function, const ct_tensor *tensor) {
    if (!tensor && ct_error_status() == CT_OK) {
        cti_report(CT_ERROR_VALUE, "a tensor is NULL; for an absent operand, pass ct_none()");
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
