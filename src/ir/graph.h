/* The graph: statements in SSA form, with regions for branches and loops.
 *
 * A value is the whole content of one storage at one time, and never changes. A statement reads
 * values through layouts, so a view costs nothing, and a write makes a new value from an old one.
 * Statements run in the order of their region, which is also the order of effects. A statement sees
 * constants, and the earlier values of its own region and of those around it.
 *
 * A value lies on a device. A statement runs where its results lie, and may read values from
 * anywhere, so a transfer is a plain copy. */
#ifndef COTAN_IR_GRAPH_H
#define COTAN_IR_GRAPH_H

#include "base/pool.h"
#include "ir/op.h"

enum { CTI_MAX_NESTING = 200 }; /* of regions, so that passes may recurse on them */

typedef struct cti_region cti_region;
typedef struct cti_statement cti_statement;

typedef struct cti_ssa {
    int id; /* below the graph's `value_count` */
    ct_dtype dtype;
    int64_t count; /* of elements; it may be 0 */
    int device;    /* the elements of a constant are the host's, whatever this says */
    /* Above 0, it is a stack: one entry per trip of a loop, each a value of one level less. */
    int stack_depth;
    const void *constant; /* its elements, if it is one; it then has no region */
    cti_region *region;
    cti_statement *maker; /* NULL for a constant, and for a parameter of `region` */
    /* The program's input whose storage the traced code wrote this value to, or NULL. Only such a
     * value may be computed in that input's memory. */
    struct cti_ssa *home;
    struct cti_ssa *lifted; /* the tracer's: the result that takes it out of its region */
} cti_ssa;

typedef CTI_LIST(cti_ssa *) cti_ssa_list;

/* Layouts come from cti_intern_layout, so equal ones are the same pointer. */
typedef struct cti_operand {
    cti_ssa *value;
    const cti_layout *layout;
} cti_operand;

/* The statement sets the elements of `value` that `layout` names. The rest are those of `old`, or
 * are unspecified if that is NULL. */
typedef struct cti_result {
    cti_ssa *value;
    const cti_layout *layout;
    cti_ssa *old;
} cti_result;

/* What a running graph asks of the host, such as to print. The program owns it. */
typedef struct cti_effect {
    const char *name;
    const char *text; /* a user's, for the graph's text form; or NULL */
    /* `tensors` are the statement's operands, good for this call only. It runs on the thread that
     * runs the graph, and its failure ends the run. */
    ct_status (*run)(struct cti_effect *effect, ct_tensor *const *tensors, int count);
    void (*release)(struct cti_effect *effect);
    ct_status failure; /* if all that it does is to fail, with `text` */
    /* It exchanges data with other processes. It is lent the graph's own memory: its operands, or
     * else results to fill. */
    bool communicates;
} cti_effect;

typedef enum cti_statement_kind {
    /* `loop` runs on the operands and results. It has at least one element, unless it reduces. */
    CTI_DO_LOOP,
    /* The kernel of `op` runs on `args`, whose tensors are the operands in order. The results are
     * its outputs, and then one for each tensor that it `writes`, with that operand as `old`. An
     * output has an `old` only if it is argument 0 of a CTI_UPDATES_INPUT op. */
    CTI_DO_KERNEL,
    CTI_DO_EFFECT,
    /* The result is entry operands[1], an int64, of the stack operands[0]. Zeros, or an empty
     * stack, stand for an entry that is missing. */
    CTI_DO_GET,
    /* In the next three, operands and results are whole values, with no layout. A NULL operand or
     * yield is unspecified: it is zeros if it takes at most 8 bytes, and a stack is empty.
     *
     * regions[0] runs if operands[0], a bool, is true, and else regions[1]. They have no
     * parameters, and their yields are the results. */
    CTI_DO_IF,
    /* regions[0] runs while its condition is true: operands[0] at first, and then yields[0]. Its
     * params[0] is the int64 number of the trip, from 0, and results[0] is the count of trips. From
     * 1 on, params start as the operands, go on as the yields, and end as the results. Each trip
     * stores `collected` as that trip's entries of `stacks`. Neither yields nor params are stacks.
     */
    CTI_DO_WHILE,
    /* The same for operands[0] trips, numbered upward or `reversed`. yields[0] is NULL. */
    CTI_DO_FOR,
} cti_statement_kind;

struct cti_statement {
    cti_statement_kind kind;
    cti_statement *next;
    CTI_LIST(cti_operand) operands;
    CTI_LIST(cti_result) results;
    CTI_LIST(const char *) names; /* of the ops that a loop program stands for */
    const cti_loop *loop;
    cti_op *op;
    const cti_arg *args; /* their tensor pointers are NULL */
    int arg_count;
    cti_effect *effect;
    cti_region *regions[2];
    bool reversed;
    cti_ssa_list collected, stacks;
};

struct cti_region {
    cti_region *parent;
    cti_statement *owner; /* NULL at the top, as `parent` is */
    cti_statement *first, *last;
    cti_ssa_list params, yields;
    int depth;
    void *tracing; /* the tracer's */
};

/* It owns everything that its regions hold. All zeros is an empty graph; cti_pool_free ends it. */
typedef struct cti_graph {
    cti_pool pool;
    cti_table layouts;
    int value_count;
} cti_graph;

/* A graph as a whole program. The parameters of `top` are its inputs, and the yields of `top` play
 * no part. */
typedef struct cti_routine {
    cti_graph *graph;
    cti_region *top;
    cti_ssa_list outputs; /* each gets memory of its own; one may be any value, and be repeated */
    cti_ssa_list
        finals; /* per input: what its memory holds at the end, or NULL if it is not written */
} cti_routine;

/* These return NULL on failure, with the error set. */

const cti_layout *cti_intern_layout(cti_graph *graph, const cti_layout *layout);

/* It is on the CPU, and has no region or maker yet. */
cti_ssa *cti_new_value(cti_graph *graph, ct_dtype dtype, int64_t count, int stack_depth);

cti_ssa *cti_value_like(cti_graph *graph, const cti_ssa *like);

/* Copies the elements. */
cti_ssa *cti_new_constant(cti_graph *graph, ct_dtype dtype, int64_t count, const void *elements);

/* It is in no region yet. */
cti_statement *cti_new_statement(cti_graph *graph, cti_statement_kind kind);

/* Both may be NULL, for a top region. */
cti_region *cti_new_region(cti_graph *graph, cti_region *parent, cti_statement *owner);

/* Adds a parameter with the type of `like`. */
cti_ssa *cti_add_param(cti_graph *graph, cti_region *region, const cti_ssa *like);

/* Adds a result with the type of `like`, for a statement that is or will be in `region`. `layout`
 * is NULL for a whole value. */
cti_ssa *cti_add_result(cti_graph *graph, cti_region *region, cti_statement *statement,
                        const cti_ssa *like, const cti_layout *layout, cti_ssa *old);

/* A copy of the program, its results and its shape. */
const cti_loop *cti_copy_loop(cti_graph *graph, const cti_loop *loop);

/* `layout` is NULL for a whole value. */
ct_status cti_add_operand(cti_graph *graph, cti_statement *statement, cti_ssa *value,
                          const cti_layout *layout);

void cti_append_statement(cti_region *region, cti_statement *statement);

/* True if `inner` is `outer`, or lies inside it. */
bool cti_region_within(const cti_region *inner, const cti_region *outer);

/* True if the layout names each element of the value once. */
bool cti_covers(const cti_layout *layout, const cti_ssa *value);

/* Where a loop program or a kernel runs. */
int cti_statement_device(const cti_statement *statement);

static inline size_t cti_value_bytes(const cti_ssa *value) {
    return (size_t)value->count * cti_itemsize(value->dtype);
}

#endif
