/* The plan of a loop that is one tile, as plain calls of its primitives. Whoever runs it often can
 * list these once, and skip the walk over tiles. */
#ifndef COTAN_BACKEND_CPU_LOOP_CALLS_H
#define COTAN_BACKEND_CPU_LOOP_CALLS_H

#include "backend/cpu/loop_plan.h"

typedef struct cti_map_call {
    cti_map_fn *run;
    int64_t count;
    unsigned uniform;
} cti_map_call;

/* Strides count bytes: between rows, and then between columns. */
typedef struct cti_move_call {
    cti_move_fn *run;
    int64_t to_strides[2], from_strides[2];
    int rows, columns, itemsize;
} cti_move_call;

typedef struct cti_fold_call {
    cti_fold_fn *run;
    int64_t row_stride, rows, columns;
} cti_fold_call;

typedef enum cti_primitive_kind {
    CTI_CALL_MAP,
    CTI_CALL_MOVE,
    CTI_CALL_FOLD,
    CTI_CALL_COPY,     /* of `bytes`, between slots that are the same or do not overlap */
    CTI_CALL_CONSTANT, /* `to` starts with these bytes from now on */
} cti_primitive_kind;

typedef struct cti_primitive_call {
    cti_primitive_kind kind;
    int to, from[3]; /* the plan's slots */
    union {
        cti_map_call map;
        cti_move_call move;
        cti_fold_call fold;
        size_t bytes;
        uint64_t constant;
    };
} cti_primitive_call;

enum { CTI_MOST_CALLS_PER_STEP = 2 };

/* False for a plan that can fail, too. */
bool cti_is_one_tile(const cti_loop_plan *plan);

/* Lists the calls for one of the plan's steps, and returns their count. */
int cti_list_calls(const cti_loop_plan *plan, int number, cti_primitive_call *calls);

/* The output that a reducing step's totals are merely copied to, so that they may as well be made
 * there. Otherwise -1. */
int cti_output_of_totals(const cti_loop_plan *plan, int number);

#endif
