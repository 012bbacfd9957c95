#include "compiler/loop_builder.h"

#include "backend/cpu/loop_plan.h"
#include <math.h>
#include <string.h>

enum { NO_VALUE = -1 };

/* Room for one element of any dtype. */
typedef union element {
    int64_t integer;
    double real;
} element;

typedef struct stored_loop {
    cti_loop loop;
    CTI_LIST(cti_instruction) instructions;
    CTI_LIST(cti_loop_result) results;
    int64_t shape[CT_MAX_RANK];
} stored_loop;

void cti_begin_loop(cti_loop_builder *b, int rank, const int64_t *shape, cti_axes reduced) {
    b->instruction_count = b->operand_count = b->result_count = 0;
    b->rank = rank;
    b->reduced = reduced;
    for (int axis = 0; axis < rank; axis++)
        b->shape[axis] = shape[axis];
}

static int append(cti_loop_builder *b, cti_instruction instruction) {
    b->instructions[b->instruction_count] = instruction;
    return b->instruction_count++;
}

static ct_dtype dtype_of(const cti_instruction *instruction) {
    return cti_is_comparison(instruction->opcode) ? CT_BOOL : instruction->dtype;
}

int cti_build_constant(cti_loop_builder *b, ct_dtype dtype, const void *from) {
    cti_instruction made = {.opcode = CTI_CONSTANT, .dtype = (uint8_t)cti_compute_dtype(dtype)};
    if (cti_is_float(dtype))
        made.constant.real = cti_load_float(from, dtype);
    else
        made.constant.integer = cti_load_int(from, dtype);
    return append(b, made);
}

int cti_build_load(cti_loop_builder *b, cti_operand operand, ct_dtype dtype) {
    int input = 0;
    while (input < b->operand_count && (b->operands[input].value != operand.value ||
                                        b->operands[input].layout != operand.layout))
        input++;
    if (input == b->operand_count) {
        b->operands[b->operand_count++] = operand;
    } else {
        for (int i = b->instruction_count - 1; i >= 0; i--) {
            const cti_instruction *earlier = &b->instructions[i];
            if (earlier->opcode == CTI_LOAD && earlier->source[0] == input &&
                earlier->dtype == dtype)
                return i;
        }
    }
    return append(b, (cti_instruction){
                         .opcode = CTI_LOAD, .dtype = (uint8_t)dtype, .source = {(uint16_t)input}});
}

int cti_build_cast(cti_loop_builder *b, int value, ct_dtype dtype) {
    const cti_instruction *from = &b->instructions[value];
    if (dtype_of(from) == dtype)
        return value;
    if (from->opcode != CTI_CONSTANT)
        return append(b, (cti_instruction){.opcode = CTI_CAST,
                                           .dtype = (uint8_t)dtype,
                                           .source = {(uint16_t)value}});
    element converted;
    if (cti_is_float(from->dtype))
        cti_store_float(&converted, dtype, from->constant.real);
    else
        cti_store_int(&converted, dtype, from->constant.integer);
    return cti_build_constant(b, dtype, &converted);
}

static int fold(cti_loop_builder *b, const cti_instruction *own) {
    element operands[3] = {{0}}, result;
    for (int i = 0; i < cti_opcode_arity(own->opcode); i++) {
        const cti_instruction *source = &b->instructions[own->source[i]];
        if (source->opcode != CTI_CONSTANT)
            return NO_VALUE;
        cti_store_constant(&operands[i], source);
    }
    cti_map_fn *map = cti_find_map(own->opcode, own->dtype);
    if (!map || (cti_divides_integers(own) && operands[1].integer == 0))
        return NO_VALUE;
    map(&result, &operands[0], &operands[1], &operands[2], 1, 0);
    return cti_build_constant(b, dtype_of(own), &result);
}

/* The two float zeros differ. */
static bool is_number(const cti_loop_builder *b, int value, double number) {
    const cti_instruction *own = &b->instructions[value];
    if (own->opcode != CTI_CONSTANT)
        return false;
    if (!cti_is_float(own->dtype))
        return own->constant.integer == (int64_t)number;
    return own->constant.real == number && !signbit(own->constant.real) == !signbit(number);
}

/* For a commutative opcode: the operand beside one that is `neutral`. */
static int beside(const cti_loop_builder *b, const cti_instruction *own, double neutral) {
    if (is_number(b, own->source[0], neutral))
        return own->source[1];
    return is_number(b, own->source[1], neutral) ? own->source[0] : NO_VALUE;
}

static int reduce_logic(const cti_loop_builder *b, const cti_instruction *own, bool neutral) {
    for (int i = 0; i < 2; i++)
        if (is_number(b, own->source[i], !neutral))
            return own->source[i];
    return own->source[0] == own->source[1] ? own->source[0] : beside(b, own, neutral);
}

/* An earlier value that has the same bits for all operands, apart from which NaN it is. */
static int find_equal(const cti_loop_builder *b, const cti_instruction *own) {
    const uint16_t *source = own->source;
    const cti_instruction *first = &b->instructions[source[0]];
    bool is_bool = own->dtype == CT_BOOL;
    switch (own->opcode) {
    case CTI_NEG:
    case CTI_NOT: return first->opcode == own->opcode ? first->source[0] : NO_VALUE;
    case CTI_ADD: return is_bool ? reduce_logic(b, own, false) : beside(b, own, -0.0);
    case CTI_MUL: return is_bool ? reduce_logic(b, own, true) : beside(b, own, 1);
    case CTI_AND: return is_bool ? reduce_logic(b, own, true) : NO_VALUE;
    case CTI_OR: return is_bool ? reduce_logic(b, own, false) : NO_VALUE;
    case CTI_NE:
    case CTI_XOR: return is_bool ? beside(b, own, 0) : NO_VALUE;
    case CTI_SUB: return is_number(b, source[1], 0) ? source[0] : NO_VALUE;
    case CTI_DIV:
    case CTI_POW: return is_number(b, source[1], 1) ? source[0] : NO_VALUE;
    case CTI_WHERE:
        if (first->opcode == CTI_CONSTANT)
            return source[first->constant.integer ? 1 : 2];
        return source[1] == source[2] ? source[1] : NO_VALUE;
    default: return NO_VALUE;
    }
}

/* A power of two whose reciprocal is normal in both float types. */
static bool has_exact_reciprocal(const cti_instruction *divisor) {
    int exponent = 0;
    return divisor->opcode == CTI_CONSTANT &&
           fabs(frexp(divisor->constant.real, &exponent)) == 0.5 && exponent > -100 &&
           exponent < 100;
}

static void turn_into_product(cti_loop_builder *b, cti_instruction *own) {
    if (own->opcode == CTI_POW && is_number(b, own->source[1], 2)) {
        own->opcode = CTI_MUL;
        own->source[1] = own->source[0];
    } else if (own->opcode == CTI_DIV && has_exact_reciprocal(&b->instructions[own->source[1]])) {
        cti_instruction reciprocal = b->instructions[own->source[1]];
        reciprocal.constant.real = 1 / reciprocal.constant.real;
        own->opcode = CTI_MUL;
        own->source[1] = (uint16_t)append(b, reciprocal);
    }
}

int cti_build_instruction(cti_loop_builder *b, const cti_instruction *instruction,
                          const int *numbers) {
    if (instruction->opcode == CTI_CONSTANT) {
        element rounded;
        cti_store_constant(&rounded, instruction);
        return cti_build_constant(b, instruction->dtype, &rounded);
    }
    if (instruction->opcode == CTI_CAST)
        return cti_build_cast(b, numbers[instruction->source[0]], instruction->dtype);
    cti_instruction own = {.opcode = instruction->opcode, .dtype = instruction->dtype};
    for (int i = 0; i < cti_opcode_arity(own.opcode); i++)
        own.source[i] = (uint16_t)numbers[instruction->source[i]];
    int known = fold(b, &own);
    if (known == NO_VALUE)
        known = find_equal(b, &own);
    if (known != NO_VALUE)
        return known;
    turn_into_product(b, &own);
    return append(b, own);
}

void cti_build_result(cti_loop_builder *b, cti_result result, int value, cti_reduction reduction) {
    b->results[b->result_count] = result;
    b->sources[b->result_count++] = (cti_loop_result){(uint16_t)value, (uint8_t)reduction};
}

static void mark_needed(const cti_loop_builder *b, bool *instructions, bool *operands) {
    for (int i = 0; i < b->result_count; i++)
        instructions[b->sources[i].value] = true;
    for (int i = b->instruction_count - 1; i >= 0; i--) {
        const cti_instruction *own = &b->instructions[i];
        if (!instructions[i])
            continue;
        if (own->opcode == CTI_LOAD)
            operands[own->source[0]] = true;
        for (int k = 0; k < cti_opcode_arity(own->opcode); k++)
            instructions[own->source[k]] = true;
    }
}

bool cti_finish_loop(cti_loop_builder *b) {
    bool needed[CTI_BUILDER_INSTRUCTIONS] = {0}, loaded[CTI_BUILDER_OPERANDS] = {0};
    uint16_t numbers[CTI_BUILDER_INSTRUCTIONS] = {0}, inputs[CTI_BUILDER_OPERANDS] = {0};
    mark_needed(b, needed, loaded);
    int count = 0;
    for (int i = 0; i < b->operand_count; i++) {
        inputs[i] = (uint16_t)count;
        if (loaded[i])
            b->operands[count++] = b->operands[i];
    }
    b->operand_count = count;
    count = 0;
    for (int i = 0; i < b->instruction_count; i++) {
        cti_instruction own = b->instructions[i];
        if (!needed[i])
            continue;
        if (own.opcode == CTI_LOAD)
            own.source[0] = inputs[own.source[0]];
        for (int k = 0; k < cti_opcode_arity(own.opcode); k++)
            own.source[k] = numbers[own.source[k]];
        numbers[i] = (uint16_t)count;
        b->instructions[count++] = own;
    }
    b->instruction_count = count;
    bool reduces = false;
    for (int i = 0; i < b->result_count; i++) {
        b->sources[i].value = numbers[b->sources[i].value];
        reduces |= b->sources[i].reduction != CTI_STORE;
    }
    b->reduced = reduces ? b->reduced : 0;
    return count <= CTI_LOOP_MAX_INSTRUCTIONS &&
           b->operand_count + b->result_count <= CTI_LOOP_MAX_OPERANDS;
}

/* A list that is refilled grows by doubling, so a long run of fusions leaves little behind. */
static ct_status refill(cti_pool *pool, void *items_pointer, int *count, int *capacity,
                        const void *from, int new_count, size_t item_size) {
    void *items;
    memcpy((void *)&items, items_pointer, sizeof items);
    if (new_count > *capacity) {
        *capacity = new_count > 2 * *capacity ? new_count : 2 * *capacity;
        if (!(items = cti_pool_alloc(pool, (size_t)*capacity * item_size)))
            return CT_ERROR_MEMORY;
        memcpy(items_pointer, (void *)&items, sizeof items);
    }
    if (new_count > 0)
        memcpy(items, from, (size_t)new_count * item_size);
    *count = new_count;
    return CT_OK;
}

#define REFILL(pool, list, from, new_count)                                                        \
    refill(pool, &(list).items, &(list).count, &(list).capacity, from, new_count, sizeof *(from))

ct_status cti_store_loop(cti_graph *graph, cti_statement *statement, const cti_loop_builder *b) {
    cti_pool *pool = &graph->pool;
    stored_loop *stored =
        statement->loop ? (stored_loop *)statement->loop : cti_pool_alloc(pool, sizeof *stored);
    if (!stored)
        return CT_ERROR_MEMORY;
    CTI_TRY(REFILL(pool, stored->instructions, b->instructions, b->instruction_count));
    CTI_TRY(REFILL(pool, stored->results, b->sources, b->result_count));
    CTI_TRY(REFILL(pool, statement->operands, b->operands, b->operand_count));
    CTI_TRY(REFILL(pool, statement->results, b->results, b->result_count));
    memcpy(stored->shape, b->shape, (size_t)b->rank * sizeof *b->shape);
    stored->loop = (cti_loop){.instructions = stored->instructions.items,
                              .instruction_count = b->instruction_count,
                              .results = stored->results.items,
                              .output_count = b->result_count,
                              .input_count = b->operand_count,
                              .rank = b->rank,
                              .shape = stored->shape,
                              .reduced = b->reduced};
    statement->loop = &stored->loop;
    return CT_OK;
}
