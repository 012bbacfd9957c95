/* The vector routines that loop programs are run with. Each takes any count, and touches no memory
 * beyond it. A bool that they read is true if its byte is not 0. */
#ifndef COTAN_BACKEND_CPU_PRIMITIVES_H
#define COTAN_BACKEND_CPU_PRIMITIVES_H

#include "backend/cpu/variant.h"
#include "ir/loop.h"

/* One opcode or conversion over consecutive elements. Bit i of `uniform` says that operand i is one
 * element, which stands for all; it is never set for every operand. `to` may be one of the other
 * operands, if the dtypes are the same. An integer divided by 0 gives 0. */
typedef void cti_map_fn(void *to, const void *a, const void *b, const void *c, int64_t count,
                        unsigned uniform);

typedef struct cti_maps {
    cti_map_fn *of[CTI_OPCODE_COUNT];
} cti_maps;

/* A half dtype converts only to and from float32. */
typedef struct cti_conversions {
    cti_map_fn *from_to[CTI_DTYPE_COUNT][CTI_DTYPE_COUNT];
} cti_conversions;

/* Elements in rows and columns. Strides count bytes. */
typedef struct cti_grid {
    char *data;
    int64_t row_stride;
    int64_t column_stride;
} cti_grid;

/* Copies bits between grids that are the same or do not overlap. */
typedef void cti_move_fn(const cti_grid *to, const cti_grid *from, int64_t rows, int64_t columns,
                         int itemsize);

typedef struct cti_mover {
    cti_move_fn *move;
} cti_mover;

/* Reduces rows of consecutive elements, which start `row_stride` bytes apart. */
typedef void cti_fold_fn(void *to, const void *from, int64_t row_stride, int64_t rows,
                         int64_t columns);

typedef struct cti_reducer {
    cti_fold_fn *down;   /* gives one result per column */
    cti_fold_fn *across; /* gives one result per row */
    /* Reduces `parts` into `totals`. A float sum keeps what it rounded away in `errors`, which
     * start as zeros, so the number of calls costs no accuracy. */
    void (*merge)(void *totals, void *errors, const void *parts, int64_t count);
} cti_reducer;

typedef struct cti_reducers {
    cti_reducer of[CTI_REDUCE_MIN + 1];
} cti_reducers;

CTI_DECLARE_PER_REAL(cti_maps, cti_float_maps);
CTI_DECLARE_PER_REAL(cti_maps, cti_integer_maps);
CTI_DECLARE_PER_ISA(cti_maps, cti_bool_maps);
CTI_DECLARE_PER_ISA(cti_conversions, cti_dtype_conversions);
CTI_DECLARE_PER_ISA(cti_mover, cti_grid_mover);
CTI_DECLARE_PER_REAL(cti_reducers, cti_float_reducers);
CTI_DECLARE_PER_ISA(cti_reducers, cti_integer_reducers);
CTI_DECLARE_PER_ISA(cti_reducers, cti_bool_reducers);

/* NULL unless `dtype` is a computing type that the opcode has. */
static inline cti_map_fn *cti_find_map(cti_opcode opcode, ct_dtype dtype) {
    switch (dtype) {
    case CT_FLOAT32:
    case CT_FLOAT64: return CTI_PICK_REAL(cti_float_maps, dtype)->of[opcode];
    case CT_INT64: return CTI_PICK_ISA(cti_integer_maps_f64)->of[opcode];
    case CT_BOOL: return CTI_PICK_ISA(cti_bool_maps)->of[opcode];
    default: return NULL;
    }
}

/* Gives the low 32 bits of int64's result, from int32 operands. NULL if the opcode has no such
 * form. */
static inline cti_map_fn *cti_find_int32_map(cti_opcode opcode) {
    return CTI_PICK_ISA(cti_integer_maps_f32)->of[opcode];
}

/* For dtypes that differ. NULL for a pair that has to go through float32. */
static inline cti_map_fn *cti_find_conversion(ct_dtype from, ct_dtype to) {
    return CTI_PICK_ISA(cti_dtype_conversions)->from_to[from][to];
}

static inline cti_move_fn *cti_find_move(void) {
    return CTI_PICK_ISA(cti_grid_mover)->move;
}

/* For a computing type. Its functions are NULL if the type lacks that reduction. */
static inline const cti_reducer *cti_find_reducer(cti_reduction reduction, ct_dtype dtype) {
    switch (dtype) {
    case CT_INT64: return &CTI_PICK_ISA(cti_integer_reducers)->of[reduction];
    case CT_BOOL: return &CTI_PICK_ISA(cti_bool_reducers)->of[reduction];
    default: return &CTI_PICK_REAL(cti_float_reducers, dtype)->of[reduction];
    }
}

#endif
