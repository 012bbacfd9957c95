/* Runs a loop program on tensors. Most eager calls are one instruction on few elements, where a
 * plan would cost more than the work, so those go straight to their primitives. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/loop_plan.h"
#include "base/memory.h"
#include "base/threads.h"

enum { NEVER_THREADED = 512 /* elements */, ROOM_BYTES = 8192 };

/* Holds an operand that had to be repacked or converted. */
typedef struct room {
    _Alignas(CTI_ALIGNMENT) char bytes[ROOM_BYTES];
} room;

static inline bool suits_one_thread(int64_t count, cti_opcode opcode) {
    double each = cti_opcode_nanoseconds(CTI_LOAD) + cti_opcode_nanoseconds(opcode);
    return count <= NEVER_THREADED || cti_workers_for(each * (double)count) == 1;
}

/* Copies an input to `to`, in the row-major order of the loop's shape. False if its elements do not
 * lie in rows and columns. */
static bool try_packing(char *to, const ct_tensor *input, const cti_loop *loop) {
    int64_t sizes[2] = {1, 1}, strides[2] = {0, 0};
    for (int axis = loop->rank - 1, run = 0; axis >= 0; axis--) {
        if (loop->shape[axis] == 1)
            continue;
        int64_t stride = cti_broadcast_stride(&input->layout, loop->rank, axis);
        if (sizes[run] > 1 && stride != strides[run] * sizes[run] && ++run == 2)
            return false;
        if (sizes[run] == 1)
            strides[run] = stride;
        sizes[run] *= loop->shape[axis];
    }
    int itemsize = (int)cti_itemsize(input->layout.dtype);
    cti_find_move()(&(cti_grid){to, sizes[0] * itemsize, itemsize},
                    &(cti_grid){cti_data(input), strides[1] * itemsize, strides[0] * itemsize},
                    sizes[1], sizes[0], itemsize);
    return true;
}

static inline bool is_flat(const ct_tensor *input, int64_t count) {
    return input->contiguous && input->numel == count;
}

/* Writes the `count` values of a LOAD of several elements to `to`. False if that needs a plan. */
static bool try_loading(char *to, const ct_tensor *input, ct_dtype dtype, const cti_loop *loop,
                        int64_t count) {
    if (input->layout.dtype == dtype)
        return (is_flat(input, count) || count * (int64_t)cti_itemsize(dtype) <= ROOM_BYTES) &&
               try_packing(to, input, loop);
    cti_map_fn *convert = cti_find_conversion(input->layout.dtype, dtype);
    if (!convert || !is_flat(input, count))
        return false;
    convert(to, cti_data(input), NULL, NULL, count, 0);
    return true;
}

static inline bool is_scalar(const cti_instruction *made, ct_tensor *const *inputs) {
    return made->opcode == CTI_CONSTANT || inputs[made->source[0]]->numel == 1;
}

/* The one element of such a CONSTANT or LOAD, in the instruction's dtype. */
static inline char *scalar_of(const cti_instruction *made, ct_tensor *const *inputs, room *spare) {
    if (made->opcode == CTI_CONSTANT) {
        cti_store_constant(spare->bytes, made);
        return spare->bytes;
    }
    const ct_tensor *input = inputs[made->source[0]];
    ct_dtype own = input->layout.dtype;
    if (own == made->dtype)
        return cti_data(input);
    if (cti_is_float(own))
        cti_store_float(spare->bytes, made->dtype, cti_load_float(cti_data(input), own));
    else
        cti_store_int(spare->bytes, made->dtype, cti_load_int(cti_data(input), own));
    return spare->bytes;
}

static bool try_copy(const cti_loop *loop, ct_tensor *const *inputs, ct_tensor *output,
                     room *spare) {
    const cti_instruction *only = loop->instructions;
    if (only->dtype != output->layout.dtype)
        return false;
    if (!is_scalar(only, inputs))
        return try_loading(cti_data(output), inputs[only->source[0]], only->dtype, loop,
                           output->numel);
    int itemsize = (int)cti_itemsize(only->dtype);
    cti_find_move()(&(cti_grid){cti_data(output), 0, itemsize},
                    &(cti_grid){scalar_of(only, inputs, spare), 0, 0}, 1, output->numel, itemsize);
    return true;
}

static inline bool computes_once(const cti_loop *loop) {
    int computing = 0;
    for (int i = 0; i < loop->instruction_count; i++)
        computing += loop->instructions[i].opcode > CTI_CONSTANT;
    return computing == 1;
}

/* Unless `is_row_major`, the output is dense in another order, which the inputs must share. */
static inline __attribute__((always_inline)) bool
try_map(const cti_loop *loop, const cti_instruction *last, ct_tensor *const *inputs,
        ct_tensor *output, bool is_row_major, room rooms[3]) {
    cti_map_fn *map = cti_find_map(last->opcode, last->dtype);
    int arity = cti_opcode_arity(last->opcode);
    if (!map || cti_divides_integers(last) || !computes_once(loop) ||
        output->layout.dtype != (cti_is_comparison(last->opcode) ? CT_BOOL : last->dtype))
        return false;
    const void *operands[3] = {NULL};
    int64_t count = output->numel;
    unsigned uniform = 0;
    for (int i = 0; i < arity; i++) {
        const cti_instruction *made = &loop->instructions[last->source[i]];
        ct_dtype dtype = cti_operand_dtype(last->opcode, last->dtype, i);
        if (made->dtype != dtype)
            return false;
        if (is_scalar(made, inputs)) {
            operands[i] = scalar_of(made, inputs, &rooms[i]);
            uniform |= (unsigned)(count > 1) << i;
            continue;
        }
        const ct_tensor *input = inputs[made->source[0]];
        if (input->layout.dtype == dtype &&
            (is_row_major ? is_flat(input, count)
                          : cti_same_strides(&input->layout, &output->layout)))
            operands[i] = cti_data(input);
        else if (is_row_major && count * (int64_t)cti_itemsize(dtype) <= ROOM_BYTES &&
                 try_loading(rooms[i].bytes, input, dtype, loop, count))
            operands[i] = rooms[i].bytes;
        else
            return false;
    }
    if (uniform == (1U << arity) - 1)
        return false;
    map(cti_data(output), operands[0], operands[1], operands[2], count, uniform);
    return true;
}

/* One tile's worth of a contiguous input, over its first axes or its last ones. */
static bool try_reduction(const cti_loop *loop, ct_tensor *const *inputs, ct_tensor *output) {
    const cti_instruction *only = loop->instructions;
    ct_dtype dtype = output->layout.dtype;
    if (only->opcode != CTI_LOAD || only->dtype != dtype || dtype != cti_compute_dtype(dtype))
        return false;
    const ct_tensor *input = inputs[only->source[0]];
    int64_t sizes[2] = {1, 1}, itemsize = (int64_t)cti_itemsize(dtype);
    bool across = true;
    for (int axis = loop->rank - 1, run = 0; axis >= 0; axis--) {
        bool reduced = loop->reduced >> axis & 1;
        if (loop->shape[axis] == 1)
            continue;
        if (run == 0 && sizes[0] == 1)
            across = reduced;
        if (reduced != (across ^ run) && ++run == 2)
            return false;
        sizes[run] *= loop->shape[axis];
    }
    const cti_reducer *reducer = cti_find_reducer(loop->results[0].reduction, dtype);
    cti_fold_fn *fold = across ? reducer->across : reducer->down;
    if (!fold || input->layout.dtype != dtype || !is_flat(input, sizes[0] * sizes[1]) ||
        input->numel == 0 || input->numel * itemsize > CTI_UNBUFFERED_TILE_BYTES ||
        (!across && sizes[1] > CTI_MOST_ROWS_DOWN) || cti_data(input) == cti_data(output))
        return false;
    fold(cti_data(output), cti_data(input), sizes[0] * itemsize, sizes[1], sizes[0]);
    return true;
}

__attribute__((noinline)) static bool try_permuted(const cti_loop *loop, ct_tensor *const *inputs,
                                                   ct_tensor *output) {
    const cti_instruction *last = &loop->instructions[loop->results[0].value];
    room rooms[3];
    return loop->results[0].reduction == CTI_STORE && last->opcode > CTI_CAST &&
           suits_one_thread(output->numel, last->opcode) && cti_is_dense(&output->layout) &&
           try_map(loop, last, inputs, output, false, rooms);
}

static inline bool try_without_plan(const cti_loop *loop, ct_tensor *const *inputs,
                                    ct_tensor *output) {
    if (output->numel == 0)
        return false;
    if (!output->contiguous)
        return try_permuted(loop, inputs, output);
    if (loop->results[0].reduction != CTI_STORE)
        return loop->instruction_count == 1 && try_reduction(loop, inputs, output);
    const cti_instruction *last = &loop->instructions[loop->results[0].value];
    if (!suits_one_thread(output->numel, last->opcode))
        return false;
    room rooms[3];
    if (last->opcode > CTI_CAST)
        return try_map(loop, last, inputs, output, true, rooms);
    return loop->instruction_count == 1 && try_copy(loop, inputs, output, rooms);
}

/* Apart, so that the short path does not pay for the plan's stack frame. */
__attribute__((noinline)) static ct_status
plan_and_run(const cti_loop *loop, ct_tensor *const *inputs, ct_tensor *const *outputs) {
    const cti_layout *layouts[CTI_LOOP_MAX_OPERANDS];
    char *data[CTI_LOOP_MAX_OPERANDS];
    for (int i = 0; i < loop->input_count + loop->output_count; i++) {
        const ct_tensor *operand =
            i < loop->input_count ? inputs[i] : outputs[i - loop->input_count];
        layouts[i] = &operand->layout;
        data[i] = operand->numel > 0 ? cti_data(operand) : operand->storage->data;
    }
    cti_loop_plan plan;
    CTI_TRY(cti_plan_loop(&plan, loop, layouts));
    return cti_run_loop_plan(&plan, data, NULL);
}

ct_status cti_cpu_run_loop(const cti_loop *loop, ct_tensor *const *inputs,
                           ct_tensor *const *outputs) {
    if (loop->output_count == 1 && try_without_plan(loop, inputs, outputs[0]))
        return CT_OK;
    return plan_and_run(loop, inputs, outputs);
}
