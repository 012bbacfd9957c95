#include "dist/packing.h"

#include "backend/placed.h"
#include "base/isa.h"
#include "base/numbers.h"
#include <math.h>
#include <string.h>

ct_dtype cti_wire_dtype(ct_dtype dtype, ct_reduce_op op) {
    if (cti_is_float(dtype))
        return cti_compute_dtype(dtype);
    return dtype == CT_INT64 || op == CT_REDUCE_AVG ? CT_INT64 : CT_INT32;
}

/* MPI's minimum and maximum of a NaN depend on the order, so floats go as integers that sort alike.
 */
static bool goes_as_keys(const cti_exchange *exchange, ct_dtype dtype) {
    return cti_is_reduction(exchange) && exchange->op >= CT_REDUCE_MIN && cti_is_float(dtype);
}

/* It is its own inverse. A NaN first becomes the one at the end that wins. */
static void flip_keys(const ct_work *work, bool are_floats) {
    ct_dtype dtype = cti_compute_dtype(work->dtype);
    bool is_max = work->exchange.op == CT_REDUCE_MAX;
    int64_t ones = dtype == CT_FLOAT64 ? INT64_MAX : INT32_MAX;
    char *element = cti_data(work->buffer);
    for (int64_t i = 0; i < work->buffer->numel; i++, element += cti_itemsize(dtype)) {
        int64_t bits = cti_load_int(element, work->buffer->layout.dtype);
        if (are_floats && isnan(cti_load_float(element, dtype)))
            bits = is_max ? ones : -1;
        cti_store_int(element, work->buffer->layout.dtype, bits < 0 ? bits ^ ones : bits);
    }
}

static ct_dtype dtype_in_buffer(const ct_work *work, const ct_tensor *tensor) {
    return cti_is_reduction(&work->exchange) ? cti_wire_dtype(work->dtype, work->exchange.op)
                                             : tensor->layout.dtype;
}

/* Moves `end` past the tensor's place in the buffer, and returns the element where that starts. */
static int64_t next_place(const ct_work *work, const ct_tensor *tensor, int64_t *end) {
    int64_t itemsize = (int64_t)cti_itemsize(dtype_in_buffer(work, tensor));
    int64_t start = cti_ceil_div(*end, itemsize);
    *end = (start + tensor->numel) * itemsize;
    return start;
}

static void view_next(ct_tensor *view, const ct_work *work, const ct_tensor *tensor, int64_t *end) {
    cti_layout layout;
    (void)cti_layout_init(&layout, dtype_in_buffer(work, tensor), tensor->layout.rank,
                          tensor->layout.shape);
    layout.offset = next_place(work, tensor, end) + work->buffer->layout.offset;
    cti_borrow_view(view, work->buffer, &layout);
}

static ct_status copy_divided(ct_tensor *to, ct_tensor *from, int divisor) {
    bool has_exact_inverse = (divisor & (divisor - 1)) == 0;
    double value = has_exact_inverse ? 1.0 / divisor : divisor;
    ct_tensor number, *inputs[] = {from, &number};
    cti_storage storage = {.refs = 1, .data = (char *)&value, .bytes = sizeof value};
    cti_borrow_view(&number, &(ct_tensor){.storage = &storage}, &(cti_layout){.dtype = CT_FLOAT64});
    uint8_t dtype = (uint8_t)from->layout.dtype;
    cti_instruction program[] = {
        {.opcode = CTI_LOAD, .dtype = dtype, .source = {0}},
        {.opcode = CTI_LOAD, .dtype = dtype, .source = {1}},
        {.opcode = has_exact_inverse ? CTI_MUL : CTI_DIV, .dtype = dtype, .source = {0, 1}}};
    cti_loop loop = {.instructions = program,
                     .instruction_count = CTI_COUNT(program),
                     .results = &(cti_loop_result){2, CTI_STORE},
                     .output_count = 1,
                     .input_count = 2,
                     .rank = to->layout.rank,
                     .shape = to->layout.shape};
    return to->numel > 0 ? cti_run_placed_loop(&loop, inputs, &to) : CT_OK;
}

ct_status cti_unpack(const ct_work *work, ct_tensor *const *tensors, int count) {
    const cti_exchange *exchange = &work->exchange;
    int size = exchange->group->transport.world_size;
    bool averages = cti_is_reduction(exchange) && exchange->op == CT_REDUCE_AVG;
    if (averages && !cti_is_float(work->dtype)) {
        int64_t *sums = cti_data(work->buffer);
        for (int64_t i = 0; i < work->buffer->numel; i++)
            sums[i] /= size;
        averages = false;
    }
    if (goes_as_keys(exchange, work->dtype))
        flip_keys(work, false);
    int64_t end = 0;
    for (int i = 0; i < count; i++) {
        ct_tensor view;
        view_next(&view, work, tensors[i], &end);
        if (averages && cti_is_float(tensors[i]->layout.dtype))
            CTI_TRY(copy_divided(tensors[i], &view, size));
        else if (tensors[i] != work->buffer)
            CTI_TRY(cti_placed_copy(tensors[i], &view));
    }
    return CT_OK;
}

static ct_status fill_target(ct_work *work) {
    return cti_unpack(work, &work->target, 1);
}

static ct_status pack(ct_work *work, ct_tensor *const *tensors, int count) {
    const cti_exchange *exchange = &work->exchange;
    const ct_transport *transport = &exchange->group->transport;
    ct_tensor *first = tensors[0];
    ct_dtype dtype = dtype_in_buffer(work, first);
    bool has_keys = goes_as_keys(exchange, dtype), gathers = exchange->kind == CTI_ALL_GATHER;
    if (first == work->target && !gathers && !has_keys && first->contiguous &&
        first->device == CTI_CPU && first->layout.dtype == dtype) {
        work->buffer = cti_ref(first);
        return CT_OK;
    }
    int64_t bytes = 0;
    for (int i = 0; i < count; i++)
        next_place(work, tensors[i], &bytes);
    int64_t end = gathers ? bytes * transport->rank : 0;
    dtype = has_keys ? (dtype == CT_FLOAT64 ? CT_INT64 : CT_INT32)
                     : (cti_is_reduction(exchange) ? dtype : CT_UINT8);
    int64_t length = bytes / (int64_t)cti_itemsize(dtype) * (gathers ? transport->world_size : 1);
    if (!(work->buffer = cti_tensor_empty(dtype, 1, &length)))
        return cti_failed();
    if (exchange->kind == CTI_BROADCAST && exchange->root != transport->rank)
        return CT_OK;
    for (int i = 0; i < count; i++) {
        ct_tensor view;
        view_next(&view, work, tensors[i], &end);
        CTI_TRY(cti_placed_copy(&view, tensors[i]));
    }
    if (has_keys)
        flip_keys(work, true);
    return CT_OK;
}

ct_work *cti_post(const cti_exchange *exchange, ct_tensor *const *tensors, int count,
                  ct_tensor *target) {
    ct_work *work = cti_require_isa() == CT_OK ? cti_work_new(exchange) : NULL;
    if (!work)
        return NULL;
    work->dtype = count > 0 ? tensors[0]->layout.dtype : CT_BOOL;
    for (int i = 0; i < count; i++) {
        work->count += tensors[i]->numel;
        work->exchange.tag = cti_mix_tag(cti_mix_tag(work->exchange.tag, tensors[i]->numel),
                                         tensors[i]->layout.dtype);
    }
    if (target) {
        work->target = cti_ref(target);
        work->deliver = fill_target;
    }
    if ((count == 0 || pack(work, tensors, count) == CT_OK) && cti_enqueue(work) == CT_OK)
        return work;
    cti_work_unref(work);
    return NULL;
}
