#include "backend/plugin/primitives.h"

#include "tensor/device_memory.h"
#include "tensor/scope.h"

enum { MOST_ARRAYS = 4 };

static ct_device *entered(void) {
    return cti_devices[cti_entered_device];
}

#define CALL(function, ...)                                                                        \
    cti_plugin_outcome(entered(), #function,                                                       \
                       cti_plugin_of(entered())->function(entered()->state, __VA_ARGS__))

ct_tensor *cti_plugin_empty(ct_dtype dtype, int rank, const int64_t *shape) {
    cti_layout layout;
    if (cti_layout_init(&layout, dtype, rank, shape) != CT_OK)
        return NULL;
    cti_storage *storage = cti_storage_new_on(cti_entered_device, (size_t)cti_product(shape, rank) *
                                                                      cti_itemsize(dtype));
    ct_tensor *tensor = storage ? cti_scoped(cti_tensor_over(storage, &layout)) : NULL;
    cti_storage_unref(storage);
    return tensor;
}

ct_tensor *cti_plugin_view(const ct_tensor *x, const cti_layout *layout) {
    return cti_scoped(cti_tensor_over(x->storage, layout));
}

ct_tensor *cti_plugin_element(ct_dtype dtype, const void *element) {
    ct_tensor *x = cti_plugin_empty(dtype, 0, NULL);
    return x && cti_copy_bytes(x->device, cti_data(x), CTI_CPU, element, cti_itemsize(dtype)) ==
                       CT_OK
               ? x
               : NULL;
}

ct_tensor *cti_plugin_number(ct_dtype dtype, double value) {
    int64_t element;
    cti_store_float(&element, dtype, value);
    return cti_plugin_element(dtype, &element);
}

ct_tensor *cti_plugin_integer(int64_t value) {
    return cti_plugin_element(CT_INT64, &value);
}

static ct_plugin_array start_array(const ct_tensor *x) {
    cti_spot spot = cti_spot_of(cti_data(x));
    return (ct_plugin_array){.first = {spot.block, spot.offset}, .dtype = x->layout.dtype};
}

/* Describes tensors as broadcast to one shape, in as few axes as keep the order of elements. */
static ct_status describe(ct_plugin_array *arrays, ct_tensor *const *tensors, int count, int rank,
                          const int64_t *shape) {
    for (int i = 0; i < count; i++) {
        if (!tensors[i])
            return cti_failed();
        arrays[i] = start_array(tensors[i]);
        arrays[i].rank = 1;
        arrays[i].shape[0] = arrays[i].strides[0] = 1;
    }
    for (int axis = 0; axis < rank; axis++) {
        int last = arrays[0].rank - 1;
        bool joins = true;
        for (int i = 0; i < count && arrays[0].shape[last] > 1; i++)
            joins &= arrays[i].strides[last] ==
                     cti_broadcast_stride(&tensors[i]->layout, rank, axis) * shape[axis];
        for (int i = 0; i < count && shape[axis] > 1; i++) {
            ct_plugin_array *array = &arrays[i];
            array->shape[last + !joins] = shape[axis] * (joins ? array->shape[last] : 1);
            array->strides[last + !joins] = cti_broadcast_stride(&tensors[i]->layout, rank, axis);
            array->rank += !joins;
        }
    }
    return CT_OK;
}

static ct_tensor *run_map(ct_plugin_op op, ct_tensor *out, ct_tensor *const *inputs, int count) {
    ct_tensor *tensors[MOST_ARRAYS] = {out};
    for (int i = 0; i < count; i++)
        tensors[i + 1] = inputs[i];
    ct_plugin_array arrays[MOST_ARRAYS];
    if (!out || describe(arrays, tensors, count + 1, out->layout.rank, out->layout.shape) != CT_OK)
        return NULL;
    return out->numel == 0 || CALL(map, op, arrays, arrays + 1, count) == CT_OK ? out : NULL;
}

static ct_tensor *one_conversion(ct_tensor *x, ct_dtype dtype) {
    if (!x || x->layout.dtype == dtype)
        return x;
    return run_map(CT_PLUGIN_COPY, cti_plugin_empty(dtype, x->layout.rank, x->layout.shape), &x, 1);
}

/* Converts `x` until one more conversion of the table's reaches `dtype`. */
static ct_tensor *approach(ct_tensor *x, ct_dtype dtype) {
    if (!x || x->layout.dtype == dtype || cti_compute_dtype(x->layout.dtype) == dtype)
        return x;
    x = one_conversion(x, cti_compute_dtype(x->layout.dtype));
    return dtype == cti_compute_dtype(dtype) ? x : one_conversion(x, cti_compute_dtype(dtype));
}

ct_tensor *cti_plugin_convert(ct_tensor *x, ct_dtype dtype) {
    return one_conversion(approach(x, dtype), dtype);
}

ct_status cti_plugin_store(ct_tensor *out, ct_tensor *x) {
    x = out ? approach(x, out->layout.dtype) : NULL;
    return x && (x == out || run_map(CT_PLUGIN_COPY, out, &x, 1)) ? CT_OK : cti_failed();
}

static ct_plugin_op for_bools(ct_plugin_op op) {
    if (op == CT_PLUGIN_ADD || op == CT_PLUGIN_MAXIMUM)
        return CT_PLUGIN_OR;
    return op == CT_PLUGIN_MUL || op == CT_PLUGIN_MINIMUM ? CT_PLUGIN_AND : op;
}

ct_tensor *cti_plugin_map(ct_plugin_op op, ct_tensor *out, ct_tensor *const *inputs, int count) {
    bool compares = op >= CT_PLUGIN_EQ && op <= CT_PLUGIN_LE;
    ct_dtype dtype = CT_INT64;
    ct_tensor *operands[MOST_ARRAYS];
    int64_t shape[CT_MAX_RANK];
    int rank = 0;
    for (int i = 0; i < count; i++) {
        operands[i] = inputs[i] && compares && inputs[i]->layout.dtype == CT_BOOL
                          ? cti_plugin_convert(inputs[i], CT_INT64)
                          : inputs[i];
        if (!operands[i])
            return NULL;
        cti_broadcast_with(&rank, shape, inputs[i]->layout.rank, inputs[i]->layout.shape);
        dtype = operands[i]->layout.dtype;
    }
    op = dtype == CT_BOOL ? for_bools(op) : op;
    dtype = compares ? CT_BOOL : dtype;
    if (!out || out->layout.dtype != dtype)
        out = cti_plugin_empty(dtype, rank, shape);
    return run_map(op, out, operands, count);
}

ct_tensor *cti_plugin_reduce(ct_plugin_op op, ct_tensor *x, int rank, const int64_t *shape,
                             cti_axes axes) {
    if (!x)
        return NULL;
    int64_t kept[CT_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        kept[axis] = axes >> axis & 1 ? 1 : shape[axis];
    ct_dtype dtype = x->layout.dtype == CT_BOOL ? CT_INT64 : cti_compute_dtype(x->layout.dtype);
    ct_tensor *tensors[] = {cti_plugin_empty(dtype, rank, kept), cti_plugin_convert(x, dtype)};
    ct_plugin_array arrays[2];
    if (describe(arrays, tensors, 2, rank, shape) != CT_OK)
        return NULL;
    for (int axis = 0; axis < arrays[0].rank; axis++)
        if (arrays[0].strides[axis] == 0)
            arrays[0].shape[axis] = 1;
    return CALL(reduce, op, &arrays[0], &arrays[1]) == CT_OK ? tensors[0] : NULL;
}

ct_status cti_plugin_read_extreme(ct_plugin_op op, ct_tensor *x, int64_t *extreme) {
    x = x ? cti_plugin_reduce(op, x, x->layout.rank, x->layout.shape, ~0U) : NULL;
    return x ? cti_copy_bytes(CTI_CPU, extreme, x->device, cti_data(x), sizeof *extreme)
             : cti_failed();
}

ct_status cti_plugin_gather(ct_tensor *out, ct_tensor *table, ct_tensor *offsets) {
    ct_plugin_array arrays[3];
    CTI_TRY(describe(arrays, (ct_tensor *[]){out, table, offsets}, 3, out->layout.rank,
                     out->layout.shape));
    return CALL(gather, &arrays[0], &arrays[1], &arrays[2]);
}

ct_status cti_plugin_scatter(ct_tensor *table, ct_tensor *offsets, ct_tensor *values, bool add) {
    ct_plugin_array arrays[3];
    CTI_TRY(values ? describe(arrays, (ct_tensor *[]){table, offsets, values}, 3,
                              values->layout.rank, values->layout.shape)
                   : cti_failed());
    return CALL(scatter, &arrays[0], &arrays[1], &arrays[2], add);
}

ct_status cti_plugin_matmul(ct_tensor *out, ct_tensor *a, ct_tensor *b) {
    if (!out || !a || !b)
        return cti_failed();
    const ct_plugin *table = cti_plugin_of(entered());
    const ct_tensor *tensors[] = {out, a, b};
    ct_plugin_array arrays[3];
    int rank = out->layout.rank;
    for (int i = 0; i < 3; i++) {
        const cti_layout *layout = &tensors[i]->layout;
        arrays[i] = start_array(tensors[i]);
        arrays[i].rank = rank;
        for (int axis = 0; axis < rank; axis++) {
            arrays[i].shape[axis] = axis < rank - 2 ? out->layout.shape[axis]
                                                    : layout->shape[axis - rank + layout->rank];
            arrays[i].strides[axis] = cti_broadcast_stride(layout, rank, axis);
        }
    }
    ct_status status = table->matmul
                           ? table->matmul(entered()->state, &arrays[0], &arrays[1], &arrays[2])
                           : CT_ERROR_UNSUPPORTED;
    return status == CT_ERROR_UNSUPPORTED ? status
                                          : cti_plugin_outcome(entered(), "matmul", status);
}
