/* What a program knows of the tensors around its graph: what it needs of those that go in, and how
 * it makes and changes those that come out. It lives in the family's pool. */
#ifndef COTAN_COMPILER_BOUNDARY_H
#define COTAN_COMPILER_BOUNDARY_H

#include "compiler/program.h"
#include "dispatch/trace/trace.h"

enum { CTI_NOWHERE = -1 };

/* What has to be true of a tensor from outside. */
typedef struct cti_guard {
    cti_source source;
    int index;           /* as the outsider's */
    ct_tensor *captured; /* a reference */
    int sharer;          /* the first guard on the same storage */
    const cti_layout *layout;
    int device;
    size_t storage_bytes;
    unsigned traits, ignored_traits;
    cti_grad_use grad_use;
    bool sets_flag_first;
    const char *history_name; /* if the graph may print it */
} cti_guard;

/* Where an input of the graph lies. */
typedef struct cti_port {
    int guard, residual; /* one of them */
    size_t bytes;
    bool is_stack, is_written, is_versioned, is_assigned;
    bool may_be_written;           /* also later, through a view that the call hands out */
    _Atomic(const char *) checked; /* the address that was last found to overlap nothing */
} cti_port;

/* An output of the graph. */
typedef struct cti_outlet {
    size_t bytes;
    bool is_stack;
    int users;    /* pieces and residuals */
    int recycled; /* the guard whose old gradient may be its memory */
    int device;
} cti_outlet;

/* A tensor that a call hands out or stores: one from outside, or a view of a port or an outlet. */
typedef struct cti_piece {
    int guard, port, outlet;
    const cti_layout *layout;
    int base; /* the piece whose history it shares, as a view */
    int root; /* its place among the differentiable results */
    bool is_leaf, retains_grad, is_weak, is_untracked, is_unversioned, is_view;
} cti_piece;

typedef enum cti_change_kind {
    CTI_REBIND,    /* to the storage and layout of the piece `source` */
    CTI_MAKE_LEAF, /* before the call is recorded, as its edges may lead there */
    CTI_DETACH,
    CTI_REWRITE,  /* the history becomes that of root `source` */
    CTI_SET_GRAD, /* to the piece `source`, or none; only where the outlet `flag` is true, if any */
} cti_change_kind;

typedef struct cti_update {
    cti_change_kind kind;
    int target; /* a piece */
    int source, flag;
} cti_update;

/* A result with a history in the traced tape. */
typedef struct cti_tape_root {
    ct_tensor *shell; /* a reference */
    int output;       /* of the call's node, or CTI_NOWHERE if its saved values are gone */
    bool leads_to_another;
} cti_tape_root;

/* Where the traced tape ends, and the caller's goes on: at a piece, or at an edge of the call that
 * this program is the backward pass of. */
typedef struct cti_edge {
    ct_tensor *shell; /* a reference */
    int piece, inherited;
} cti_edge;

/* A value that a backward pass may read: one of these three. */
typedef struct cti_residual {
    int port, outlet, inherited;
} cti_residual;

/* A node of the traced tape whose rule may read a residual. */
typedef struct cti_reading {
    const cti_node *node; /* NULL for a residual that no pass frees */
    int residual;
} cti_reading;

struct cti_program {
    atomic_int refs;
    cti_family *family;
    cti_executable *executable;
    cti_routine traced; /* what that was made of */
    bool fuses, may_take_long, writes;

    bool grad_enabled;
    ct_dtype default_dtype;
    int autocast;
    int default_device;
    const char *isa;
    CTI_LIST(int) arg_guards;
    CTI_LIST(cti_guard) guards;

    CTI_LIST(cti_port) ports;
    CTI_LIST(cti_outlet) outlets;
    CTI_LIST(cti_piece) pieces;
    CTI_LIST(int) outputs; /* pieces */
    CTI_LIST(cti_update) updates;

    CTI_LIST(cti_tape_root) roots;
    int live_root_count;
    cti_node *spent; /* the history of the others */
    CTI_LIST(cti_edge) edges;
    CTI_LIST(cti_residual) residuals;
    cti_ssa_list residual_values;
    CTI_LIST(cti_reading) readings;
    bool has_custom_rules, chains_roots;
    struct cti_backward *backwards; /* under the family's lock, latest first */
};

/* A program while it is being described. */
typedef struct cti_description {
    cti_program *program;
    cti_trace *trace;
    const cti_program *forward; /* whose backward pass it is, or NULL */
    cti_routine routine;
    cti_table piece_of, outlet_of;
    CTI_LIST(ct_tensor *) views; /* among the pieces */
} cti_description;

/* For tables from addresses to positions in a list. */
static inline ct_status cti_file_position(cti_pool *pool, cti_table *table, const void *key,
                                          int position) {
    void **slot = cti_table_slot(pool, table, (const void *)&key, sizeof key);
    if (slot)
        *slot = cti_pool_copy(pool, &position, sizeof position);
    return slot && *slot ? CT_OK : CT_ERROR_MEMORY;
}

static inline int cti_position_in(const cti_table *table, const void *key) {
    const int *position = cti_table_find(table, (const void *)&key, sizeof key);
    return position ? *position : CTI_NOWHERE;
}

/* ---- program.c ---- */

/* `forward` may be NULL. Without `keeps_history`, no result has any. All work moves to `device`,
 * unless that is CTI_NOWHERE. It pauses the trace, which it leaves undone. NULL on failure; and
 * with no error if the trace has new pins. */
cti_program *cti_program_of(cti_trace *trace, ct_tensor *const *args, int arg_count,
                            const cti_tensor_list *outputs, const cti_program *forward,
                            bool keeps_history, bool fuses, int device);

/* cti_program_trace, in a family that the caller holds. */
cti_program *cti_program_trace_in(cti_family *family, const cti_program *forward,
                                  cti_traced_function *function, void *context,
                                  ct_tensor *const *args, int count, bool fuses);

/* ---- results.c: while tracing ---- */

ct_status cti_describe_results(cti_description *description, const cti_tensor_list *outputs,
                               bool keeps_history);

/* The outlet of a value, which is added if need be; CTI_NOWHERE on failure. */
int cti_outlet_for(cti_description *description, cti_ssa *value);

/* The piece of a tensor; CTI_NOWHERE on failure. */
int cti_piece_for(cti_description *description, ct_tensor *tensor);

/* The piece of a leaf that the function made and handed out, or CTI_NOWHERE. */
int cti_leaf_piece(const cti_description *description, const cti_node *leaf);

/* ---- residuals.c: while tracing ---- */

ct_status cti_describe_tape(cti_description *description);

/* ---- guards.c ---- */

/* Once the trace is undone. It may pin arguments. */
ct_status cti_describe_guards(cti_description *description, ct_tensor *const *args, int arg_count);

/* The tensor that a guard is on, in a call with these arguments. */
ct_tensor *cti_guarded(const cti_program *program, int guard, ct_tensor *const *args);

char *cti_port_address(const cti_program *program, const cti_port *port, const ct_tensor *tensor);

/* ---- invoke.c ---- */

/* `forward` is the run of the rule that this program is the backward pass of, or NULL. After a
 * failure, the outputs are NULL. */
ct_status cti_invoke(cti_program *program, ct_tensor *const *args, ct_pullback *forward,
                     ct_tensor **outputs);

/* ---- pullback.c ---- */

/* The rule of a compiled call's node, whose context is the program. */
ct_status cti_pull_back(void *context, ct_pullback *pullback);

void cti_free_backwards(cti_program *program);

#endif
