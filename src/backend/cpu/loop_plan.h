/* A loop program, made ready to run on operands of given layouts.
 *
 * The loop's axes are sorted by their order in memory and merged where they can be. Two of them are
 * cut into tiles of rows and columns, and a list of steps runs over one tile after another, with
 * the values between steps in buffers that stay in the L1 cache.
 *
 * The tiles that reduce into the same output elements are a group. Where groups are too few to
 * share among threads, each is cut into chunks whose results are combined at the end. Tiles, groups
 * and chunks depend on the layouts alone, and so does the order of additions. */
#ifndef COTAN_BACKEND_CPU_LOOP_PLAN_H
#define COTAN_BACKEND_CPU_LOOP_PLAN_H

#include "backend/cpu/primitives.h"

/* Operands are numbered with the inputs first. A slot is an operand's current tile or, from the
 * number of operands up, a buffer. */
enum {
    /* A LOAD may gather, convert twice and widen. An output may convert twice, copy and store. */
    CTI_LOOP_MAX_STEPS = 4 * (CTI_LOOP_MAX_INSTRUCTIONS + CTI_LOOP_MAX_OPERANDS),
    /* A step makes one value, except that a reduction has two more buffers of its own. */
    CTI_LOOP_MAX_SLOTS = CTI_LOOP_MAX_STEPS + 3 * CTI_LOOP_MAX_OPERANDS,
    CTI_UNBUFFERED_TILE_BYTES = 32768, /* for plain copies and reductions, which keep no values */
    CTI_LOOP_STACK_BYTES = 98304,      /* for buffers: one elementwise op never has to allocate */
    CTI_MOST_ROWS_DOWN = 512,          /* in one fold; more would cost a float sum its accuracy */
};

typedef enum cti_step_kind {
    CTI_STEP_MAP,
    CTI_STEP_CONSTANT,
    CTI_STEP_MOVE,
    CTI_STEP_CACHED_MOVE,   /* from an input, unless the buffer still holds that tile */
    CTI_STEP_CHECK_DIVISOR, /* `from[0]` */
    CTI_STEP_REDUCE,        /* `from` is the value, then buffers for errors and parts */
} cti_step_kind;

typedef struct cti_loop_step {
    uint8_t kind;
    uint8_t itemsize; /* of the result */
    uint8_t uniform;  /* bit i: `from[i]` is one element that stands for the whole tile */
    bool single;      /* so is the result */
    uint8_t arity;
    uint16_t to;
    uint16_t from[3];
    union {
        cti_map_fn *map;
        cti_move_fn *move;
        const cti_reducer *reducer;
        uint64_t constant; /* in its first `itemsize` bytes */
    };
} cti_loop_step;

typedef struct cti_loop_axis {
    int64_t size;
    int64_t block; /* a tile's size along it */
    int64_t blocks;
    bool reduced;
    int64_t strides[CTI_LOOP_MAX_OPERANDS]; /* in bytes */
} cti_loop_axis;

typedef struct cti_loop_tiling {
    int operand_count;
    int axis_count; /* at least 2 */
    int row_axis;
    int walked_count;
    uint8_t walked[CT_MAX_RANK]; /* the axes of several blocks, fastest first: reduced, then kept */
    int64_t elements;
    bool is_large; /* enough to be worth many tasks */
    bool fetches;  /* each tile is prefetched, as its runs are too short for the CPU to do that */
    int64_t groups;
    int64_t group_tiles;
    int64_t chunks; /* in each group */
    int64_t chunk_tiles;
    cti_loop_axis axes[CT_MAX_RANK]; /* innermost first; a tile's columns lie along axes[0] */
} cti_loop_tiling;

/* It holds no pointer to the loop or to any data, and is bound to the instruction set of its time.
 */
typedef struct cti_loop_plan {
    int checking_steps; /* these first steps find any zero divisor, and write to no output */
    int tile_steps;     /* these first steps run on each tile, and the rest on a group's totals */
    int step_count;
    int buffer_count;
    int64_t buffer_bytes;
    double nanoseconds; /* roughly, on one core */
    cti_loop_tiling tiling;
    cti_loop_step steps[CTI_LOOP_MAX_STEPS];
} cti_loop_plan;

/* `layouts` has one entry per operand. `sharers` is NULL, or has for each output the bits of the
 * only inputs that may be its elements. Fails for an opcode or a reduction that its dtype lacks. */
ct_status cti_plan_placed_loop(cti_loop_plan *plan, const cti_loop *loop,
                               const cti_layout *const *layouts, const uint32_t *sharers);

static inline ct_status cti_plan_loop(cti_loop_plan *plan, const cti_loop *loop,
                                      const cti_layout *const *layouts) {
    return cti_plan_placed_loop(plan, loop, layouts, NULL);
}

/* What one thread needs for the buffers, or 0 if they fit on its stack. */
static inline size_t cti_loop_scratch_bytes(const cti_loop_plan *plan) {
    int64_t bytes = plan->buffer_bytes * plan->buffer_count;
    return bytes > CTI_LOOP_STACK_BYTES ? (size_t)bytes : 0;
}

/* `data` has each operand's first element. Any number of threads may run one plan at once. Given
 * one thread's scratch as `spare`, which may be NULL, only a reduction can run out of memory. */
ct_status cti_run_loop_plan(const cti_loop_plan *plan, char *const *data, char *spare);

/* The first half of cti_plan_loop, over `shape` and the operands whose bits are set in `used`. */
void cti_tile_loop(cti_loop_tiling *tiling, const cti_loop *loop, const int64_t *shape,
                   const cti_layout *const *layouts, uint32_t used, int widest_itemsize);

static inline ct_dtype cti_operand_dtype(cti_opcode opcode, ct_dtype dtype, int operand) {
    return opcode == CTI_WHERE && operand == 0 ? CT_BOOL : dtype;
}

static inline bool cti_divides_integers(const cti_instruction *instruction) {
    return instruction->opcode >= CTI_FLOOR_DIV && instruction->opcode <= CTI_FMOD &&
           instruction->dtype == CT_INT64;
}

/* Roughly what an opcode costs per element. It only decides how many threads to wake. */
static inline float cti_opcode_nanoseconds(cti_opcode opcode) {
    if (opcode >= CTI_FLOOR_DIV && opcode <= CTI_ATAN2)
        return opcode == CTI_POW ? 1 : 3;
    bool is_long = (opcode >= CTI_EXP && opcode <= CTI_SILU) ||
                   (opcode >= CTI_GELU_BACKWARD && opcode <= CTI_SILU_BACKWARD);
    return is_long ? 0.5F : 0.05F;
}

/* Writes a CONSTANT's value as an element of its dtype. */
static inline void cti_store_constant(void *element, const cti_instruction *instruction) {
    if (cti_is_float(instruction->dtype))
        cti_store_float(element, instruction->dtype, instruction->constant.real);
    else
        cti_store_int(element, instruction->dtype, instruction->constant.integer);
}

#endif
