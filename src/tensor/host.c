/* The public functions that make tensors of the host's data, and describe tensors to it. */
#include "base/options.h"
#include "tensor/scope.h"
#include "tensor/tracing.h"
#include <inttypes.h>
#include <math.h>

static ct_tensor *named(const char *function, ct_tensor *tensor) {
    tensor = cti_scoped(tensor);
    if (!tensor)
        cti_name_error(function);
    return tensor;
}

/* The library's own tables stay on the CPU until they are used. */
static ct_tensor *room_for_host_data(ct_dtype dtype, int rank, const int64_t *shape) {
    if (cti_device_now() == CTI_CPU || cti_in_library_scope())
        return cti_tensor_empty(dtype, rank, shape);
    cti_layout layout;
    if (cti_layout_init(&layout, dtype, rank, shape) != CT_OK)
        return NULL;
    /* It has data while tracing too. */
    cti_storage *storage = cti_storage_new_on(cti_device_now(), (size_t)cti_product(shape, rank) *
                                                                    cti_itemsize(dtype));
    ct_tensor *tensor = storage ? cti_tensor_over(storage, &layout) : NULL;
    cti_storage_unref(storage);
    return tensor;
}

static ct_tensor *copy_from_host(const void *data, ct_dtype dtype, int rank, const int64_t *shape) {
    ct_tensor *tensor = room_for_host_data(dtype, rank, shape);
    if (!tensor || tensor->numel == 0)
        return tensor;
    if (!data)
        cti_report(CT_ERROR_VALUE, "the data is NULL");
    else if (cti_copy_bytes(tensor->device, cti_data(tensor), CTI_CPU, data,
                            tensor->storage->bytes) == CT_OK)
        return tensor;
    cti_unref(tensor);
    return NULL;
}

ct_tensor *ct_tensor_from(const void *data, ct_dtype dtype, int rank, const int64_t *shape) {
    return named("tensor_from", copy_from_host(data, dtype, rank, shape));
}

void ct_wrap_options_init(ct_wrap_options *options, size_t size) {
    ct_wrap_options defaults = {.size = sizeof defaults};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

static ct_tensor *wrap(void *data, ct_dtype dtype, int rank, const int64_t *shape,
                       const ct_wrap_options *options) {
    if (cti_tracing() && !options->release)
        return cti_fail_null(CT_ERROR_COMPILE,
                             "the graph would read this memory after the function has returned; "
                             "copy it with ct_tensor_from, or wrap it outside the function");
    cti_layout layout;
    if (cti_layout_init(&layout, dtype, rank, shape) != CT_OK ||
        (options->strides && cti_set_strides(&layout, options->strides) != CT_OK))
        return NULL;
    size_t bytes = (size_t)cti_span(&layout) * cti_itemsize(dtype);
    if (bytes > 0 && (!data || (uintptr_t)data % cti_itemsize(dtype) != 0))
        return cti_fail_null(CT_ERROR_VALUE, "the data is NULL, or not aligned for %s",
                             ct_dtype_name(dtype));
    static max_align_t nothing;
    cti_storage *storage = cti_storage_wrap(bytes > 0 ? data : &nothing, bytes);
    ct_tensor *tensor = storage ? cti_tensor_over(storage, &layout) : NULL;
    cti_storage_unref(storage);
    return tensor;
}

ct_tensor *ct_tensor_wrap(void *data, ct_dtype dtype, int rank, const int64_t *shape,
                          const ct_wrap_options *options) {
    ct_wrap_options chosen;
    ct_wrap_options_init(&chosen, sizeof chosen);
    if (cti_read_options("tensor_wrap", &chosen, sizeof chosen, options) != CT_OK)
        return NULL;
    ct_tensor *tensor = named("tensor_wrap", wrap(data, dtype, rank, shape, &chosen));
    if (tensor) {
        tensor->storage->read_only = chosen.read_only;
        tensor->storage->release = chosen.release;
        tensor->storage->context = chosen.context;
    }
    return tensor;
}

ct_tensor *ct_scalar(double value) {
    return named("scalar", cti_weak_float(value));
}

ct_tensor *ct_scalar_int(int64_t value) {
    return named("scalar_int", cti_weak_int(value, CT_INT64));
}

ct_tensor *ct_scalar_bool(bool value) {
    return named("scalar_bool", cti_weak_int(value, CT_BOOL));
}

ct_tensor *ct_none(void) {
    return &cti_none;
}

bool ct_is_none(const ct_tensor *tensor) {
    return tensor == &cti_none;
}

ct_dtype ct_tensor_dtype(const ct_tensor *tensor) {
    return cti_check_tensor("tensor_dtype", tensor) == CT_OK ? tensor->layout.dtype : CT_BOOL;
}

int ct_rank(const ct_tensor *tensor) {
    return cti_check_tensor("rank", tensor) == CT_OK ? tensor->layout.rank : -1;
}

int64_t ct_numel(const ct_tensor *tensor) {
    return cti_check_tensor("numel", tensor) == CT_OK ? tensor->numel : -1;
}

int64_t ct_size(const ct_tensor *tensor, int64_t dim) {
    if (cti_check_tensor("size", tensor) != CT_OK)
        return -1;
    int rank = tensor->layout.rank;
    if (dim >= -rank && dim < rank)
        return tensor->layout.shape[dim < 0 ? dim + rank : dim];
    cti_report(CT_ERROR_INDEX, "a tensor of shape %s has no dimension %" PRId64, CTI_SHAPE(tensor),
               dim);
    cti_name_error("size");
    return -1;
}

const int64_t *ct_shape(const ct_tensor *tensor) {
    return cti_check_tensor("shape", tensor) == CT_OK ? tensor->layout.shape : NULL;
}

const int64_t *ct_strides(const ct_tensor *tensor) {
    return cti_check_tensor("strides", tensor) == CT_OK ? tensor->layout.strides : NULL;
}

bool ct_is_contiguous(const ct_tensor *tensor) {
    return cti_check_tensor("is_contiguous", tensor) == CT_OK && tensor->contiguous;
}

static bool is_readable(const char *function, const ct_tensor *tensor) {
    if (cti_check_tensor(function, tensor) != CT_OK)
        return false;
    bool has_values = cti_require_values(tensor) == CT_OK;
    if (!has_values)
        cti_name_error(function);
    return has_values;
}

void *ct_data(const ct_tensor *tensor) {
    if (!is_readable("data", tensor))
        return NULL;
    if (tensor->device != CTI_CPU)
        return cti_fail_null(CT_ERROR_DEVICE, "data: the tensor is on %s; copy it to the CPU first",
                             cti_devices[tensor->device]->name);
    return cti_data(tensor);
}

double ct_item(const ct_tensor *tensor) {
    if (!is_readable("item", tensor))
        return NAN;
    double value;
    if (tensor->numel == 1 && cti_read_float(tensor, &value) == CT_OK)
        return value;
    if (tensor->numel != 1)
        cti_report(CT_ERROR_SHAPE, "the tensor must have one element, but its shape is %s",
                   CTI_SHAPE(tensor));
    cti_name_error("item");
    return NAN;
}
