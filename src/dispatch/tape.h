/* The tape: nodes that say how tensors were made.
 *
 * A node never refers to the user's tensors. It holds stand-ins: tensors with the same layout and
 * history, which have the memory too only if a derivative reads it. So no cycle can form through an
 * in-place write, and rules get operands that they can differentiate again. */
#ifndef COTAN_DISPATCH_TAPE_H
#define COTAN_DISPATCH_TAPE_H

#include "ir/op.h"
#include <cotan/autograd.h>

typedef enum cti_node_kind {
    CTI_NODE_LEAF,     /* collects `.grad` */
    CTI_NODE_OP,       /* the values are the op's tensors, then its outputs */
    CTI_NODE_IDENTITY, /* passes the gradient to value 0 */
    CTI_NODE_VIEW,     /* value 1 is the layout of a view in the storage of value 0 */
    CTI_NODE_WRITE,    /* value 0, after value 1 was written to that layout in its storage */
    CTI_NODE_CUSTOM,   /* the values are the inputs, the outputs, then what the rule saved */
    /* The rest occur only in a trace. The last three are where paths meet. */
    CTI_NODE_OUTER,  /* stands for a history that the graph does not have */
    CTI_NODE_CHOICE, /* value 0 if `condition` held, and else value 1 */
    CTI_NODE_CARRY,  /* in a loop: value 0 on the first trip, then value 1 from the trip before */
    CTI_NODE_EXIT,   /* value 0, a CTI_NODE_CARRY, after the last trip */
} cti_node_kind;

/* The paths through a graph on which something holds. See trace/flag.c. */
typedef int cti_flag;
enum { CTI_ALWAYS, CTI_NEVER };

typedef struct cti_witness cti_witness;

typedef struct cti_value {
    ct_tensor *tensor;    /* NULL if there is none */
    cti_witness *witness; /* set while the memory is saved */
    unsigned version;
    int alias_of; /* for a custom rule: 1 + the output that this saved value is, or 0 */
} cti_value;

typedef struct cti_node {
    cti_attachment attachment;
    atomic_int refs;
    cti_node_kind kind;
    int input_count; /* the first values, whose histories are the node's edges */
    int output_count, value_count;
    bool freed;                    /* a backward pass has let go of the saved memory */
    uint32_t birth;                /* see tensor/tracing.h */
    const struct cti_cycle *cycle; /* the traced loop that it is in */
    uint64_t sequence;             /* later nodes of a thread have higher ones */
    size_t bytes;
    struct cti_node *next_dead;
    struct cti_node *retainers; /* leaves that collect an output's gradient, for retain_grad */
    ct_hook *hooks;
    const char *origin; /* where the host called the op, if anomalies were being detected */
    union {
        struct {
            cti_op *op;
            cti_arg *args;
            int arg_count;
        };
        struct {
            cti_attachment owner; /* the tensor's `grad_slot` */
            ct_tensor *grad;
            bool collects;
            int retained_output;
            cti_flag defined; /* while tracing: where `grad` exists. It is zeros elsewhere. */
            struct cti_node *next_retainer;
        };
        struct {
            const char *name;
            ct_status (*backward)(void *context, ct_pullback *pullback);
            void (*release)(void *context);
            void *context;
            bool skip_zeros;
            bool is_compiled_call; /* its rule frees the saved values, as far as it went */
            bool chains_outputs;   /* some lead to others, so its rule completes their gradients */
        };
        struct {
            cti_flag condition;
            bool may_be_leaf;               /* its tensor is one on some path */
            struct cti_ssa *history_number; /* see trace/effect.c */
        };
    };
    cti_value values[];
} cti_node;

extern _Thread_local bool cti_grad_disabled;

extern atomic_bool cti_detects_anomalies;

/* A binding's way to say which line is running, as a text that lasts. It may give NULL. */
extern const char *(*cti_locate_caller)(void);

static inline cti_node *cti_node_of(const ct_tensor *tensor) {
    return (cti_node *)tensor->node;
}

static inline bool cti_is_meeting(const cti_node *node) {
    return node->kind >= CTI_NODE_CHOICE;
}

/* Its values are empty. `extra_bytes` follow them. NULL on failure. */
cti_node *cti_node_new(cti_node_kind kind, int input_count, int value_count, size_t extra_bytes);

static inline cti_node *cti_node_ref(cti_node *node) {
    cti_count_up(&node->refs);
    return node;
}

/* NULL is ignored. Freeing a long chain takes no stack. */
void cti_node_unref(cti_node *node);

/* Makes a value stand in for `tensor`: for its layout, and as asked its history and its memory. */
enum { CTI_WITH_HISTORY = 1, CTI_WITH_MEMORY = 2 };
ct_status cti_stand_in(cti_value *value, ct_tensor *tensor, unsigned parts);

/* Makes a value that saved the tensor's memory stand for what that holds now, after a write. */
ct_status cti_save_again(cti_value *value, ct_tensor *tensor);

/* A node with these inputs, whose memory it does not save. `second` may be NULL. */
cti_node *cti_node_over(cti_node_kind kind, ct_tensor *first, ct_tensor *second);

/* The CTI_SAVE bits of what an op's derivative will read, given which tensors require grad. */
unsigned cti_values_to_save(const cti_op *op, const cti_arg *args, int count);

/* The node for an op that gives `outputs`. NULL on failure. */
cti_node *cti_record_op(cti_op *op, const cti_arg *args, int count, ct_tensor *const *outputs);

/* Readies a saved value for reading. It fails if that was freed or overwritten. */
ct_status cti_restore_value(const cti_node *node, cti_value *value);

void cti_free_saved_value(cti_node *node, cti_value *value);
void cti_free_saved_values(cti_node *node);

/* Before `assign` writes a storage: moves what the tape saved from it to a copy. */
ct_status cti_snapshot_saved_values(cti_storage *storage);

const char *cti_node_name(const cti_node *node);

#endif
