/* The tracer: it turns the ops that the dispatcher is given into a graph.
 *
 * Each storage has a symbol, which holds its current SSA value. The ordinary tape records the
 * traced ops, inside regions too, and has three more kinds of node for where paths meet. What a
 * backward pass reads from a region that has ended is lifted out of it on demand.
 *
 * Nearly everything here lives in the family's pool, so failures need little cleaning up. */
#ifndef COTAN_DISPATCH_TRACE_TRACE_H
#define COTAN_DISPATCH_TRACE_TRACE_H

#include "base/lock.h"
#include "dispatch/control.h"
#include "dispatch/tape.h"
#include "tensor/tracing.h"

typedef struct cti_level cti_level;
typedef struct cti_cycle cti_cycle;

/* A function's trace, and the later traces of its backward passes, which walk the same tape. */
typedef struct cti_family {
    atomic_int refs;
    cti_mutex lock; /* for adding a trace */
    cti_graph graph;
    bool is_growing; /* by the trace of a backward pass */
    bool decomposes;
    uint32_t first_stamp;
    uint64_t first_sequence; /* tape nodes before it are the caller's */
    int trace_count;
    cti_table symbols, scalars, decision_of, choice_of, name_numbers;
    CTI_LIST(struct cti_decision *) decisions;
    CTI_LIST(struct cti_symbol *) own_symbols; /* they hold their storages, so no address recurs */
    CTI_LIST(cti_node *) loop_nodes;           /* whose last edges may make cycles of references */
    CTI_LIST(cti_effect *) effects;
} cti_family;

/* Memory from outside that the graph reads or writes: a parameter of the top region. */
typedef struct cti_input {
    cti_ssa *param;
    struct cti_symbol *symbol;
    int outsider;                   /* whose storage it is, or -1 */
    int residual;                   /* its place among the values that a forward pass left, or -1 */
    bool is_versioned, is_assigned; /* by some write */
    bool is_handed_out, is_read;
} cti_input;

typedef struct cti_symbol {
    cti_storage *storage;
    cti_ssa type;   /* only its dtype, count and device */
    cti_ssa *value; /* NULL before the first write, or &cti_stale */
    cti_input *input;
    int trace;          /* for a storage from outside, the only trace that holds it; else 0 */
    cti_storage *saved; /* what the tape saved `value` as, outside any region */
    CTI_LIST(struct cti_symbol *) aliases; /* that are the same memory on some paths */
    bool has_unknown_strides;              /* they differ from path to path */
    bool is_discarded;                     /* with the pass of a loop that made it */
    const void *mark;
} cti_symbol;

/* The value of a storage that a write to a possible alias may have changed. */
extern cti_ssa cti_stale;

typedef enum cti_source { CTI_ARGUMENT, CTI_CAPTURED, CTI_GRADIENT_OF } cti_source;
typedef enum cti_grad_use { CTI_UNUSED, CTI_WAS_NONE, CTI_WAS_SET, CTI_OVERWRITTEN } cti_grad_use;

/* A tensor from outside. An argument or a gradient is seen through a stand-in over the span of its
 * elements, so that its offset does not matter. A captured tensor is seen as itself. */
typedef struct cti_outsider {
    cti_source source;
    int index;    /* the argument's position, or the outsider whose gradient it is; else -1 */
    int position; /* among the outsiders */
    int input;    /* of its storage */
    ct_tensor *real, *seen;
    ct_tensor *start; /* the storage, layout and history that `seen` had at first */
    cti_grad_use grad_use;
    ct_tensor *first_grad;
    bool sets_flag_first; /* requires_grad, before any op has read the tensor */
} cti_outsider;

/* A part of the traced code's state that a region has to follow. */
typedef enum cti_cell_kind {
    CTI_CELL_VALUE,   /* of a symbol */
    CTI_CELL_HISTORY, /* of a tensor */
    CTI_CELL_GRAD,    /* of a leaf node */
    CTI_CELL_DERIVED, /* a view's history, which is worked out again and so never merged */
    CTI_CELL_BINDING, /* a tensor's storage and layout, which only the top level may change */
} cti_cell_kind;

typedef struct cti_cell {
    cti_cell_kind kind;
    void *subject;
} cti_cell;

/* A cell that a level changed, with its state from before; or from after, while that is undone. */
typedef struct cti_change {
    cti_cell cell;
    cti_ssa *value;
    ct_tensor *tensor;
    cti_flag flag;
} cti_change;

/* A region while it is traced. */
struct cti_level {
    cti_level *outer;
    cti_region *region;
    cti_cycle *cycle; /* the innermost loop that it is in, or is the body of */
    uint32_t stamp;
    bool is_undone;
    bool is_placed; /* its statement is complete */
    CTI_LIST(cti_change) changes;
};

typedef struct cti_trace {
    cti_family *family;
    cti_graph *graph;
    cti_pool *pool;
    int number;
    cti_level *level, *top;
    uint32_t stamp;
    int differentiating; /* only a backward pass may lift values out of regions */
    int64_t overwrites;
    ct_status failure; /* of a call that could not report it */
    const char *failure_text;
    cti_table outsider_of; /* by tensor, by first history and by the slot of `.grad` */
    cti_table journaled, fetched, residual_of;
    CTI_LIST(cti_outsider *) outsiders;
    CTI_LIST(cti_input *) inputs;
    CTI_LIST(cti_level *) levels;
    CTI_LIST(ct_tensor *) kept;
    CTI_LIST(cti_storage *) outer_storages;
    bool *pinned; /* per argument: it has to be passed as itself */
    bool has_new_pins;
} cti_trace;

extern _Thread_local cti_trace *cti_current_trace;

/* ---- trace.c ---- */

cti_family *cti_family_new(bool decomposes);
void cti_family_unref(cti_family *family);

/* It starts paused: cti_resume_tracing enters it. */
cti_trace *cti_trace_new(cti_family *family);

/* Pause it first. It undoes what tracing did to tensors from outside. NULL is ignored. */
void cti_trace_free(cti_trace *trace);

/* Keeps a failure for cti_trace_status, where the caller cannot pass it on. */
void cti_remember_failure(cti_trace *trace, ct_status status);
ct_status cti_trace_status(const cti_trace *trace);

/* Takes over the reference, until the trace is freed. NULL on failure, and for NULL. */
ct_tensor *cti_keep_in_trace(cti_trace *trace, ct_tensor *tensor);

/* A kept tensor with no storage. `node` may be NULL. */
ct_tensor *cti_shell(cti_trace *trace, const cti_layout *layout, int device, cti_node *node,
                     int output);

/* One with the layout, device and history of `tensor`. */
ct_tensor *cti_shell_of(cti_trace *trace, const ct_tensor *tensor);

uint64_t cti_next_traced_sequence(void);

/* Makes a new region of `owner` the current one. */
cti_level *cti_open_level(cti_trace *trace, cti_statement *owner, int side);

/* Dates the current level from now. */
void cti_stamp_level(cti_trace *trace);

/* ---- journal.c ---- */

/* Call it before changing the cell. */
ct_status cti_journal(cti_trace *trace, cti_cell cell);
ct_status cti_journal_at(cti_trace *trace, cti_level *level, cti_cell cell);
bool cti_is_journaled(const cti_trace *trace, const cti_level *level, cti_cell cell);

/* Puts the level's cells as they were before it, or as it left them. */
void cti_set_undone(cti_level *level, bool is_undone);

/* Whether a level that is not undone has left the cell otherwise than it found it. */
bool cti_has_changed(const cti_change *change);

void cti_release_changes(cti_level *level);

/* ---- symbol.c ---- */

cti_symbol *cti_symbol_of(cti_trace *trace, ct_tensor *tensor);

/* For a storage that has none. The caller sees to it that the storage lasts. */
cti_symbol *cti_new_symbol(cti_trace *trace, cti_storage *storage, ct_dtype dtype);

/* The current value, which may lie in a region that has ended. It fails for a stale one. */
cti_ssa *cti_read_symbol(cti_trace *trace, cti_symbol *symbol);

ct_status cti_set_value(cti_trace *trace, cti_symbol *symbol, cti_ssa *value);

/* The same for a write, which makes the possible aliases stale. */
ct_status cti_write_symbol(cti_trace *trace, cti_symbol *symbol, cti_ssa *value);

/* A tensor of a dense `layout` over a new storage that holds `value`, as a reference that no scope
 * owns. */
ct_tensor *cti_tensor_of(cti_trace *trace, cti_ssa *value, const cti_layout *layout, int device);

/* Notes that the two may be the same memory. */
ct_status cti_link_pair(cti_trace *trace, cti_symbol *merged, cti_symbol *other);

/* Notes that `merged` may be the memory of `source`, and so of what that may be. */
ct_status cti_link_aliases(cti_trace *trace, cti_symbol *merged, cti_symbol *source);
bool cti_may_alias(const cti_symbol *a, const cti_symbol *b);

/* ---- emit.c ---- */

cti_ssa *cti_scalar_constant(cti_trace *trace, ct_dtype dtype, int64_t value);

/* Runs `last` on the operands, loaded as `last.dtype`, in the current region. With no opcode it
 * copies the one operand. `layout` is dense, and is that of the result. */
cti_ssa *cti_emit_map(cti_trace *trace, const char *name, cti_opcode opcode,
                      const cti_operand *operands, int count, const cti_layout *layout, int device);

cti_ssa *cti_emit_zeros(cti_trace *trace, const cti_layout *layout, int device);

/* ---- lift.c ---- */

/* The value as the current region can see it. NULL on failure, and for NULL. */
cti_ssa *cti_reach(cti_trace *trace, cti_ssa *value);

/* The result that holds the value outside all regions: a stack, for one from a loop. */
cti_ssa *cti_lift_to_top(cti_trace *trace, cti_ssa *value);

/* Lets the trace read values that a forward pass left, as further inputs. */
ct_status cti_offer_residuals(cti_trace *trace, cti_ssa *const *values, int count);

static inline bool cti_is_visible(const cti_trace *trace, const cti_ssa *value) {
    return value->constant || cti_region_within(trace->level->region, value->region);
}

/* ---- flag.c. After a failure these give CTI_NEVER, and the trace remembers it. ---- */

cti_flag cti_flag_of(cti_trace *trace, cti_ssa *condition);
cti_flag cti_flag_choose(cti_trace *trace, cti_flag condition, cti_flag if_true, cti_flag if_false);

static inline cti_flag cti_flag_and(cti_trace *trace, cti_flag a, cti_flag b) {
    return cti_flag_choose(trace, a, b, CTI_NEVER);
}

static inline cti_flag cti_flag_or(cti_trace *trace, cti_flag a, cti_flag b) {
    return cti_flag_choose(trace, a, CTI_ALWAYS, b);
}

static inline cti_flag cti_flag_not(cti_trace *trace, cti_flag a) {
    return cti_flag_choose(trace, a, CTI_NEVER, CTI_ALWAYS);
}

/* A bool that the current region can see. NULL on failure. */
cti_ssa *cti_flag_value(cti_trace *trace, cti_flag flag);

/* Calls `visit` on each condition of the flag, leaving out parts that had the same `context`. */
ct_status cti_visit_conditions(cti_trace *trace, cti_flag flag,
                               ct_status (*visit)(void *context, cti_ssa *condition),
                               void *context);

/* ---- outsider.c ---- */

/* What the function is to be given for an argument, borrowed. `position` may repeat a tensor. */
ct_tensor *cti_add_argument(cti_trace *trace, ct_tensor *real, int position);

/* `key` is a tensor, its first history or the slot of its gradient. NULL if it is no outsider's. */
cti_outsider *cti_find_outsider(const cti_trace *trace, const void *key);

/* A new input, with no symbol. */
cti_input *cti_add_input(cti_trace *trace, const cti_ssa *like);

/* The symbol of a storage from outside, that `tensor` views. */
cti_symbol *cti_capture_storage(cti_trace *trace, ct_tensor *tensor);

/* Asks for another trace, in which this argument is passed as itself. */
void cti_pin_argument(cti_trace *trace, int position);

/* ---- effect.c ---- */

/* A copy that lasts as long as the family. */
const char *cti_intern_name(cti_trace *trace, const char *name);

/* A CTI_NODE_OUTER, as if made before the trace. NULL on failure. */
cti_node *cti_outer_node(const char *name);

/* An int64 that stands for how a tensor with this history prints. */
cti_ssa *cti_history_number(cti_trace *trace, const cti_node *node);

/* Has each run fail at this point unless the flag is true. */
ct_status cti_trace_check(cti_trace *trace, cti_flag flag, ct_status status, const char *message);

#endif
