/* Turns a loop's instructions into steps, and gives their values slots. */
#include "backend/cpu/loop_plan.h"

#include "base/memory.h"
#include "base/numbers.h"
#include <math.h>
#include <string.h>

enum { NONE = UINT16_MAX };

/* An operand, or the result of a step. Until slots are assigned, steps name these by number. A
 * value stays in its own dtype and place until a step needs it otherwise, so a plain copy never
 * converts and a plain cast never repacks. */
typedef struct value {
    uint16_t slot;    /* NONE leaves it to assign_buffers */
    uint16_t packed;  /* the value that has the same elements one after another, or NONE */
    uint16_t widened; /* the packed value in the computing type, or NONE */
    int16_t step;     /* the one that makes it; for an input, the last one that reads it */
    uint8_t dtype;
    bool uniform; /* the same all over a tile, so one element is kept */
} value;

typedef struct builder {
    cti_loop_plan *plan;
    const cti_loop *loop;
    const cti_loop_axis *rows, *columns;
    const uint32_t *sharers;
    int operand_count;
    int value_count;
    float nanoseconds; /* per element */
    uint16_t results[CTI_LOOP_MAX_INSTRUCTIONS];
    value values[CTI_LOOP_MAX_SLOTS];
} builder;

static inline int add_value(builder *b, ct_dtype dtype, bool uniform) {
    int number = b->value_count++;
    b->values[number] = (value){.slot = NONE,
                                .packed = (uint16_t)number,
                                .widened = NONE,
                                .step = (int16_t)b->plan->step_count,
                                .dtype = (uint8_t)dtype,
                                .uniform = uniform};
    return number;
}

/* A value whose buffer is its own for the whole run. */
static int add_lasting_value(builder *b, ct_dtype dtype) {
    int number = add_value(b, dtype, false);
    b->values[number].slot = (uint16_t)(b->operand_count + b->plan->buffer_count++);
    return number;
}

static inline cti_loop_step *add_step(builder *b, cti_step_kind kind, int to, int arity,
                                      const int *from) {
    int number = b->plan->step_count++;
    cti_loop_step *step = &b->plan->steps[number];
    *step = (cti_loop_step){.kind = (uint8_t)kind,
                            .itemsize = (uint8_t)cti_itemsize(b->values[to].dtype),
                            .single = b->values[to].uniform,
                            .arity = (uint8_t)arity,
                            .to = (uint16_t)to};
    for (int i = 0; i < arity; i++) {
        step->from[i] = (uint16_t)from[i];
        if (!step->single)
            step->uniform |= b->values[from[i]].uniform << i;
        if (from[i] < b->operand_count)
            b->values[from[i]].step = (int16_t)number;
    }
    return step;
}

static int add_move(builder *b, cti_step_kind kind, int to, int from) {
    add_step(b, kind, to, 1, &from)->move = cti_find_move();
    b->nanoseconds += 2 * cti_opcode_nanoseconds(CTI_LOAD);
    return to;
}

static int add_copy(builder *b, int from) {
    return add_move(b, CTI_STEP_MOVE, add_value(b, b->values[from].dtype, false), from);
}

static inline int add_map(builder *b, cti_opcode opcode, cti_map_fn *map, ct_dtype dtype, int arity,
                          const int *from) {
    bool uniform = true;
    for (int i = 0; i < arity; i++)
        uniform &= b->values[from[i]].uniform;
    int to = add_value(b, dtype, uniform);
    add_step(b, CTI_STEP_MAP, to, arity, from)->map = map;
    b->nanoseconds += uniform ? 0 : cti_opcode_nanoseconds(opcode);
    return to;
}

static int add_constant(builder *b, const cti_instruction *instruction) {
    _Alignas(uint64_t) char element[sizeof(uint64_t)] = {0};
    cti_store_constant(element, instruction);
    int to = add_value(b, instruction->dtype, true);
    memcpy(&add_step(b, CTI_STEP_CONSTANT, to, 0, NULL)->constant, element, sizeof element);
    return to;
}

static void add_operand(builder *b, int operand, ct_dtype dtype) {
    int64_t itemsize = (int64_t)cti_itemsize(dtype), column_stride = b->columns->strides[operand];
    bool rows_follow =
        b->rows->block == 1 || (b->columns->block == b->columns->size &&
                                b->rows->strides[operand] == column_stride * b->columns->size);
    bool uniform = operand < b->loop->input_count && column_stride == 0 &&
                   (b->rows->block == 1 || b->rows->strides[operand] == 0);
    value *added = &b->values[add_value(b, dtype, uniform)];
    added->slot = (uint16_t)operand;
    added->step = -1;
    if (!uniform && !(rows_follow && column_stride == itemsize))
        added->packed = NONE;
}

static inline int packed(builder *b, int number) {
    value *own = &b->values[number];
    if (own->packed != NONE)
        return own->packed;
    /* A row that is repeated, such as a bias, is often the same for the next tile too. */
    if (b->rows->block > 1 && b->rows->strides[number] == 0)
        own->packed =
            (uint16_t)add_move(b, CTI_STEP_CACHED_MOVE, add_lasting_value(b, own->dtype), number);
    else
        own->packed = (uint16_t)add_copy(b, number);
    return own->packed;
}

static int add_conversion(builder *b, int number, ct_dtype dtype) {
    int from = packed(b, number);
    return add_map(b, CTI_CAST, cti_find_conversion(b->values[from].dtype, dtype), dtype, 1, &from);
}

static inline int converted(builder *b, int number, ct_dtype dtype) {
    ct_dtype own = b->values[number].dtype;
    if (own == dtype)
        return number;
    if (!cti_find_conversion(own, dtype))
        number = add_conversion(b, number, CT_FLOAT32);
    return add_conversion(b, number, dtype);
}

static inline int widened(builder *b, int number) {
    value *own = &b->values[number];
    if (own->widened == NONE)
        own->widened = (uint16_t)packed(b, converted(b, number, cti_compute_dtype(own->dtype)));
    return own->widened;
}

/* Is this integer instruction only from and to dtypes of 32 bits or fewer? */
static bool needs_only_32_bits(const builder *b, const cti_instruction *instruction) {
    const cti_loop *loop = b->loop;
    if (instruction != &loop->instructions[loop->instruction_count - 1] || loop->output_count > 1 ||
        loop->results[0].reduction != CTI_STORE)
        return false;
    for (int i = 0; i < cti_opcode_arity(instruction->opcode); i++)
        if (b->values[b->results[instruction->source[i]]].dtype == CT_INT64)
            return false;
    ct_dtype output = b->values[loop->input_count].dtype;
    return cti_is_comparison(instruction->opcode) || (cti_is_integer(output) && output != CT_INT64);
}

static int add_int32_instruction(builder *b, const cti_instruction *instruction) {
    cti_opcode opcode = instruction->opcode;
    int arity = cti_opcode_arity(opcode), from[3] = {0};
    for (int i = 0; i < arity; i++) {
        ct_dtype dtype = cti_operand_dtype(opcode, CT_INT32, i);
        from[i] = packed(b, converted(b, b->results[instruction->source[i]], dtype));
    }
    return add_map(b, opcode, cti_find_int32_map(opcode),
                   cti_is_comparison(opcode) ? CT_BOOL : CT_INT32, arity, from);
}

/* Returns the instruction's value, or NONE if its dtype lacks the opcode. */
static int add_instruction(builder *b, const cti_instruction *instruction) {
    cti_opcode opcode = instruction->opcode;
    switch (opcode) {
    case CTI_LOAD: return converted(b, instruction->source[0], instruction->dtype);
    case CTI_CAST: return converted(b, b->results[instruction->source[0]], instruction->dtype);
    case CTI_CONSTANT: return add_constant(b, instruction);
    default: break;
    }
    cti_map_fn *map = cti_find_map(opcode, instruction->dtype);
    if (!map)
        return NONE;
    if (instruction->dtype == CT_INT64 && cti_find_int32_map(opcode) &&
        needs_only_32_bits(b, instruction))
        return add_int32_instruction(b, instruction);
    int arity = cti_opcode_arity(opcode), from[3] = {0};
    for (int i = 0; i < arity; i++)
        from[i] = widened(b, b->results[instruction->source[i]]);
    if (cti_divides_integers(instruction)) {
        add_step(b, CTI_STEP_CHECK_DIVISOR, from[1], 1, &from[1]);
        b->plan->checking_steps = b->plan->step_count;
    }
    return add_map(b, opcode, map, cti_is_comparison(opcode) ? CT_BOOL : instruction->dtype, arity,
                   from);
}

/* Returns the value that holds a group's totals, or NONE if the dtype lacks the reduction. */
static int add_reduction(builder *b, int number, cti_reduction reduction) {
    ct_dtype dtype = cti_compute_dtype(b->values[number].dtype);
    const cti_reducer *reducer = cti_find_reducer(reduction, dtype);
    if (!reducer->down)
        return NONE;
    bool folds_in_place = number < b->operand_count && b->values[number].dtype == dtype &&
                          b->columns->strides[number] == (int64_t)cti_itemsize(dtype) &&
                          (b->rows->reduced || b->columns->reduced);
    if (!folds_in_place)
        number = widened(b, number);
    if (b->values[number].uniform)
        number = add_copy(b, number);
    int totals = add_lasting_value(b, dtype);
    int from[3] = {number, add_lasting_value(b, dtype), add_value(b, dtype, false)};
    cti_loop_step *step = add_step(b, CTI_STEP_REDUCE, totals, 3, from);
    step->reducer = reducer;
    b->nanoseconds += cti_opcode_nanoseconds(CTI_ADD);
    return totals;
}

/* Can the step that makes a value write it straight to an output? No input that may be that
 * output's own elements may be read later. */
static bool can_write_through(const builder *b, const value *made, int output) {
    if (made->slot != NONE || made->uniform || b->values[output].packed == NONE ||
        made->step < b->plan->checking_steps)
        return false;
    uint32_t sharers = b->sharers ? b->sharers[output - b->loop->input_count] : UINT32_MAX;
    for (int input = 0; input < b->loop->input_count; input++) {
        const value *read = &b->values[input];
        if ((sharers >> input & 1) && read->dtype == made->dtype && !read->uniform &&
            read->step > made->step)
            return false;
    }
    return true;
}

/* Everything that reads an input comes first, then the stores, and then the steps for totals. */
static ct_status add_outputs(builder *b) {
    const cti_loop *loop = b->loop;
    int first = loop->input_count, count = loop->output_count, ready[CTI_LOOP_MAX_OPERANDS];
    for (int i = 0; i < count; i++) {
        int number = b->results[loop->results[i].value];
        if (loop->results[i].reduction != CTI_STORE) {
            ready[i] = add_reduction(b, number, loop->results[i].reduction);
            if (ready[i] == NONE)
                return cti_fail(CT_ERROR_DTYPE, "a loop cannot add or multiply bool values");
            continue;
        }
        number = converted(b, number, b->values[first + i].dtype);
        ready[i] = number < first && count > 1 ? add_copy(b, number) : number;
    }
    for (int i = 0; i < count; i++) {
        if (loop->results[i].reduction != CTI_STORE)
            continue;
        if (can_write_through(b, &b->values[ready[i]], first + i))
            b->values[ready[i]].slot = (uint16_t)(first + i);
        else
            add_move(b, CTI_STEP_MOVE, first + i, ready[i]);
    }
    b->plan->tile_steps = b->plan->step_count;
    float nanoseconds = b->nanoseconds;
    for (int i = 0; i < count; i++)
        if (loop->results[i].reduction != CTI_STORE)
            add_move(b, CTI_STEP_MOVE, first + i,
                     converted(b, ready[i], b->values[first + i].dtype));
    b->nanoseconds = nanoseconds;
    return CT_OK;
}

static ct_status add_program(builder *b) {
    for (int i = 0; i < b->loop->instruction_count; i++) {
        const cti_instruction *instruction = &b->loop->instructions[i];
        b->results[i] = (uint16_t)add_instruction(b, instruction);
        if (b->results[i] == NONE)
            return cti_fail(CT_ERROR_DTYPE, "a loop has no opcode %d for %s", instruction->opcode,
                            ct_dtype_name(instruction->dtype));
    }
    return add_outputs(b);
}

/* What a reduction of no elements gives. */
static cti_instruction identity_of(const cti_loop *loop, int output, ct_dtype output_dtype) {
    const cti_instruction *made = &loop->instructions[loop->results[output].value];
    ct_dtype dtype = cti_is_comparison(made->opcode) ? CT_BOOL : cti_compute_dtype(made->dtype);
    if (dtype == CT_INT64 && cti_is_integer(output_dtype))
        dtype = output_dtype;
    cti_instruction identity = {.opcode = CTI_CONSTANT, .dtype = (uint8_t)dtype};
    cti_reduction reduction = loop->results[output].reduction;
    if (cti_is_float(dtype)) {
        const double values[] = {
            [CTI_REDUCE_PRODUCT] = 1, [CTI_REDUCE_MAX] = -INFINITY, [CTI_REDUCE_MIN] = INFINITY};
        identity.constant.real = values[reduction];
    } else {
        int64_t values[CTI_REDUCE_MIN + 1] = {[CTI_REDUCE_PRODUCT] = 1};
        cti_integer_range(dtype, &values[CTI_REDUCE_MAX], &values[CTI_REDUCE_MIN]);
        identity.constant.integer = values[reduction];
    }
    return identity;
}

static void add_identities(builder *b) {
    for (int i = 0; i < b->loop->output_count; i++) {
        if (b->loop->results[i].reduction == CTI_STORE)
            continue;
        int output = b->loop->input_count + i;
        ct_dtype dtype = b->values[output].dtype;
        cti_instruction identity = identity_of(b->loop, i, dtype);
        add_move(b, CTI_STEP_MOVE, output, converted(b, add_constant(b, &identity), dtype));
    }
    b->plan->tile_steps = b->plan->step_count;
}

/* Going backwards, a value takes a buffer at its last use and frees it where it is made. The one
 * freed last is taken first, as it is the likeliest to be in the cache. */
static void assign_buffers(builder *b) {
    cti_loop_plan *plan = b->plan;
    int first_shared = b->operand_count + plan->buffer_count, next = first_shared, free_count = 0;
    uint16_t free_slots[CTI_LOOP_MAX_SLOTS];
    for (cti_loop_step *step = plan->steps + plan->step_count; step-- != plan->steps;) {
        for (int i = -1; i < step->arity; i++) {
            uint16_t *name = i < 0 ? &step->to : &step->from[i];
            value *named = &b->values[*name];
            if (named->slot == NONE)
                named->slot = free_count > 0 ? free_slots[--free_count] : (uint16_t)next++;
            *name = named->slot;
        }
        if (step->kind == CTI_STEP_CHECK_DIVISOR)
            continue;
        uint16_t ended = step->kind == CTI_STEP_REDUCE ? step->from[2] : step->to;
        if (ended >= first_shared)
            free_slots[free_count++] = ended;
    }
    plan->buffer_count = next - b->operand_count;
}

/* Of the elements that can fill a tile. A weak scalar is wide, but never fills one. */
static int widest_itemsize(const cti_loop *loop, const cti_layout *const *layouts) {
    size_t widest = 1;
    for (int i = 0; i < loop->instruction_count; i++) {
        size_t size = cti_itemsize(cti_compute_dtype(loop->instructions[i].dtype));
        widest = size > widest ? size : widest;
    }
    for (int operand = 0; operand < loop->input_count + loop->output_count; operand++) {
        ct_dtype dtype = layouts[operand]->dtype;
        size_t size = cti_itemsize(cti_is_half(dtype) ? CT_FLOAT32 : dtype);
        widest = size > widest && layouts[operand]->rank > 0 ? size : widest;
    }
    return (int)widest;
}

/* With no elements, only reduced outputs can have any. Sets their shape and returns their bits. */
static uint32_t outputs_of_empty_loop(const cti_loop *loop, int64_t *shape) {
    for (int axis = 0; axis < loop->rank; axis++)
        shape[axis] = loop->reduced >> axis & 1 ? 1 : loop->shape[axis];
    uint32_t outputs = 0;
    for (int i = 0; i < loop->output_count; i++)
        if (loop->results[i].reduction != CTI_STORE)
            outputs |= 1U << (loop->input_count + i);
    return cti_product(shape, loop->rank) > 0 ? outputs : 0;
}

ct_status cti_plan_placed_loop(cti_loop_plan *plan, const cti_loop *loop,
                               const cti_layout *const *layouts, const uint32_t *sharers) {
    plan->checking_steps = plan->tile_steps = plan->step_count = plan->buffer_count = 0;
    int64_t reduced_shape[CT_MAX_RANK];
    bool empty = cti_product(loop->shape, loop->rank) == 0;
    uint32_t used = empty ? outputs_of_empty_loop(loop, reduced_shape) : UINT32_MAX;
    if (!used)
        return CT_OK;
    int widest = widest_itemsize(loop, layouts);
    cti_loop_tiling *tiling = &plan->tiling;
    cti_tile_loop(tiling, loop, empty ? reduced_shape : loop->shape, layouts, used, widest);

    builder b;
    b.plan = plan;
    b.loop = loop;
    b.sharers = sharers;
    b.columns = &tiling->axes[0];
    b.rows = &tiling->axes[tiling->row_axis];
    b.operand_count = tiling->operand_count;
    b.value_count = 0;
    b.nanoseconds = cti_opcode_nanoseconds(CTI_LOAD);
    for (int operand = 0; operand < b.operand_count; operand++)
        add_operand(&b, operand, layouts[operand]->dtype);
    if (empty)
        add_identities(&b);
    else
        CTI_TRY(add_program(&b));
    assign_buffers(&b);

    plan->buffer_bytes = cti_round_up(b.rows->block * b.columns->block * widest, CTI_ALIGNMENT);
    plan->nanoseconds = (double)b.nanoseconds * (double)tiling->elements;
    return CT_OK;
}
