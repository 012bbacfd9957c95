#include "dispatch/tape.h"

#include "base/memory.h"
#include "dispatch/deferred.h"
#include "dispatch/grad_hook.h"
#include "dispatch/trace/hooks.h"
#include <string.h>

/* What a storage and the values saved from it share. It tells those values where their contents
 * went, without the storage having to know them. */
struct cti_witness {
    cti_attachment attachment;
    atomic_int refs;
    cti_storage *snapshot;
    cti_deferred *deferred; /* such a witness belongs to one value, and to no storage */
};

_Thread_local bool cti_grad_disabled;
atomic_bool cti_detects_anomalies;
const char *(*cti_locate_caller)(void);

static _Thread_local struct {
    uint64_t sequence;
    cti_node *dead; /* waiting to be freed by the call that is already freeing */
    bool freeing;
} tape;

bool ct_set_grad_enabled(bool enabled) {
    bool before = !cti_grad_disabled;
    cti_grad_disabled = !enabled;
    return before;
}

bool ct_is_grad_enabled(void) {
    return !cti_grad_disabled;
}

bool ct_set_detect_anomaly(bool enabled) {
    return atomic_exchange(&cti_detects_anomalies, enabled);
}

static void drop_witness(cti_attachment *attachment) {
    cti_witness *witness = (cti_witness *)attachment;
    if (witness && cti_count_down(&witness->refs)) {
        cti_storage_unref(witness->snapshot);
        if (witness->deferred)
            cti_deferred_drop(witness->deferred);
        cti_free(witness, sizeof *witness);
    }
}

/* Several threads may be saving from the same weights. */
static cti_witness *witness_of(cti_storage *storage) {
    cti_attachment *current = atomic_load_explicit(&storage->witness, memory_order_acquire);
    if (!current) {
        cti_witness *fresh = cti_alloc(sizeof *fresh);
        if (!fresh)
            return NULL;
        *fresh = (cti_witness){.attachment = {drop_witness}, .refs = 2};
        if (atomic_compare_exchange_strong(&storage->witness, &current, &fresh->attachment))
            return fresh;
        cti_free(fresh, sizeof *fresh);
    }
    cti_count_up(&((cti_witness *)current)->refs);
    return (cti_witness *)current;
}

ct_status cti_snapshot_saved_values(cti_storage *storage) {
    cti_witness *witness = (cti_witness *)storage->witness;
    if (!witness || witness->refs == 1)
        return CT_OK;
    cti_storage *snapshot = cti_storage_new_on(storage->device, storage->bytes);
    if (!snapshot || cti_copy_bytes(storage->device, snapshot->data, storage->device, storage->data,
                                    storage->bytes) != CT_OK) {
        cti_storage_unref(snapshot);
        return cti_failed();
    }
    witness->snapshot = snapshot;
    witness->snapshot->version = storage->version;
    storage->witness = NULL;
    drop_witness(&witness->attachment);
    return CT_OK;
}

/* In a checkpoint, the value may have its memory only until that call ends. */
static ct_status defer(cti_value *value) {
    cti_deferred *deferred;
    CTI_TRY(cti_defer(value->tensor, &deferred));
    if (!deferred)
        return CT_OK;
    value->witness = cti_alloc(sizeof *value->witness);
    if (!value->witness) {
        cti_deferred_drop(deferred);
        return CT_ERROR_MEMORY;
    }
    *value->witness = (cti_witness){.attachment = {drop_witness}, .refs = 1, .deferred = deferred};
    return CT_OK;
}

ct_status cti_stand_in(cti_value *value, ct_tensor *tensor, unsigned parts) {
    if (tensor->weak) {
        value->tensor = cti_ref(tensor);
        return CT_OK;
    }
    cti_storage *storage = parts & CTI_WITH_MEMORY ? tensor->storage : NULL;
    if (storage && cti_tracing()) {
        storage = cti_trace_saved_storage(tensor);
        if (!storage)
            return cti_failed();
    }
    value->tensor = cti_tensor_over(storage, &tensor->layout);
    if (!value->tensor)
        return CT_ERROR_MEMORY;
    value->tensor->device = tensor->device;
    value->tensor->placeless = tensor->placeless;
    if (tensor->node && (parts & CTI_WITH_HISTORY)) {
        value->tensor->node = &cti_node_ref(cti_node_of(tensor))->attachment;
        value->tensor->node_output = tensor->node_output;
    }
    if (!storage)
        return CT_OK;
    value->version = atomic_load_explicit(&storage->version, memory_order_relaxed);
    if (CTI_UNLIKELY(cti_current_deferral) && !cti_tracing())
        CTI_TRY(defer(value));
    if (!value->witness)
        value->witness = witness_of(storage);
    return value->witness ? CT_OK : CT_ERROR_MEMORY;
}

ct_status cti_save_again(cti_value *value, ct_tensor *tensor) {
    value->version = atomic_load_explicit(&tensor->storage->version, memory_order_relaxed);
    if (!value->witness || !cti_tracing())
        return CT_OK;
    drop_witness(&value->witness->attachment);
    cti_unref(value->tensor);
    *value = (cti_value){0};
    return cti_stand_in(value, tensor, CTI_WITH_MEMORY);
}

ct_status cti_restore_value(const cti_node *node, cti_value *value) {
    ct_tensor *tensor = value->tensor;
    if (!tensor || tensor->weak)
        return CT_OK;
    if (node->freed && !value->witness)
        return cti_fail(CT_ERROR_STATE,
                        "trying to backward through the graph a second time, but its saved values "
                        "were freed; pass retain_graph=True to the first backward pass");
    cti_deferred *deferred = value->witness->deferred;
    cti_storage *snapshot = deferred ? cti_deferred_storage(deferred) : value->witness->snapshot;
    if (deferred && !snapshot)
        return cti_failed();
    if (snapshot && tensor->storage != snapshot)
        cti_tensor_rebind(tensor, snapshot, &tensor->layout);
    if (tensor->storage->version != value->version)
        return cti_fail(CT_ERROR_STATE,
                        "one of the variables needed for gradient computation has been modified by "
                        "an inplace operation: a %s tensor of shape %s is at version %u, not %u",
                        CTI_DTYPE(tensor), CTI_SHAPE(tensor), (unsigned)tensor->storage->version,
                        value->version);
    return CT_OK;
}

void cti_free_saved_value(cti_node *node, cti_value *value) {
    if (!value->witness)
        return;
    node->freed = true;
    drop_witness(&value->witness->attachment);
    value->witness = NULL;
    /* A rule may have handed the stand-in itself on, as a gradient. */
    if (value->tensor->refs == 1)
        cti_tensor_rebind(value->tensor, NULL, &value->tensor->layout);
}

void cti_free_saved_values(cti_node *node) {
    for (int i = 0; i < node->value_count; i++)
        cti_free_saved_value(node, &node->values[i]);
}

static void destroy_node(cti_node *node) {
    for (int i = 0; i < node->value_count; i++) {
        drop_witness((cti_attachment *)node->values[i].witness);
        cti_unref(node->values[i].tensor);
    }
    while (node->retainers) {
        cti_node *retainer = node->retainers;
        node->retainers = retainer->next_retainer;
        cti_node_unref(retainer);
    }
    while (node->hooks)
        cti_hook_unlink(node->hooks);
    if (node->kind == CTI_NODE_CUSTOM && node->release)
        node->release(node->context);
    cti_free(node, node->bytes);
}

void cti_node_unref(cti_node *node) {
    if (!node || !cti_count_down(&node->refs))
        return;
    node->next_dead = tape.dead;
    tape.dead = node;
    if (tape.freeing)
        return;
    tape.freeing = true;
    while (tape.dead) {
        node = tape.dead;
        tape.dead = node->next_dead;
        destroy_node(node);
    }
    tape.freeing = false;
}

static void drop_node(cti_attachment *attachment) {
    cti_node_unref((cti_node *)attachment);
}

cti_node *cti_node_new(cti_node_kind kind, int input_count, int value_count, size_t extra_bytes) {
    size_t value_bytes = (size_t)value_count * sizeof(cti_value);
    cti_node *node = cti_alloc(sizeof *node + value_bytes + extra_bytes);
    if (!node)
        return NULL;
    *node = (cti_node){.attachment = {drop_node},
                       .refs = 1,
                       .kind = kind,
                       .input_count = input_count,
                       .output_count = 1,
                       .value_count = value_count,
                       .sequence = ++tape.sequence,
                       .bytes = sizeof *node + value_bytes + extra_bytes,
                       .owner = {NULL}}; /* the largest member of the union */
    memset(node->values, 0, value_bytes);
    if (cti_tracing())
        cti_trace_node(node, cti_stamp);
    else if (CTI_UNLIKELY(cti_detects_anomalies) && cti_locate_caller)
        node->origin = cti_locate_caller();
    return node;
}

cti_node *cti_node_over(cti_node_kind kind, ct_tensor *first, ct_tensor *second) {
    bool has_second_edge = kind == CTI_NODE_WRITE;
    cti_node *node = cti_node_new(kind, 1 + has_second_edge, second ? 2 : 1, 0);
    if (node && cti_stand_in(&node->values[0], first, CTI_WITH_HISTORY) == CT_OK &&
        (!second ||
         cti_stand_in(&node->values[1], second, has_second_edge ? CTI_WITH_HISTORY : 0) == CT_OK))
        return node;
    cti_node_unref(node);
    return NULL;
}

unsigned cti_values_to_save(const cti_op *op, const cti_arg *args, int count) {
    unsigned saved = 0;
    for (int arg = 0; arg < count; arg++) {
        ct_tensor *const *tensors;
        for (int i = cti_arg_tensors(&args[arg], &tensors) - 1; i >= 0; i--)
            saved |= tensors[i]->node ? op->saves[arg] : 0;
    }
    return saved;
}

/* Copies the arguments behind the node's values, with stand-ins for the tensors. */
static ct_status copy_args(cti_node *node, const cti_arg *args, unsigned saved) {
    cti_value *value = node->values;
    char *spare = (char *)(node->args + node->arg_count);
    for (int arg = 0; arg < node->arg_count; arg++) {
        cti_arg *copy = &node->args[arg];
        *copy = args[arg];
        unsigned parts = CTI_WITH_HISTORY | (saved & CTI_SAVE(arg) ? CTI_WITH_MEMORY : 0);
        if (copy->kind == CTI_ARG_TENSOR) {
            CTI_TRY(cti_stand_in(value, copy->tensor, parts));
            copy->tensor = value++->tensor;
        } else if (copy->kind == CTI_ARG_TENSORS) {
            ct_tensor **list = (ct_tensor **)spare;
            for (int i = 0; i < copy->count; i++) {
                CTI_TRY(cti_stand_in(value, copy->tensors[i], parts));
                list[i] = value++->tensor;
            }
            copy->tensors = list;
        } else if (copy->kind == CTI_ARG_INTS && copy->count > 0) {
            copy->ints = memcpy(spare, copy->ints, (size_t)copy->count * sizeof(int64_t));
        }
        spare += (size_t)copy->count * sizeof(int64_t);
    }
    return CT_OK;
}

cti_node *cti_record_op(cti_op *op, const cti_arg *args, int count, ct_tensor *const *outputs) {
    int input_count = 0, output_count = cti_output_count(op);
    size_t extra_bytes = (size_t)count * sizeof *args;
    for (int arg = 0; arg < count; arg++) {
        ct_tensor *const *tensors;
        input_count += cti_arg_tensors(&args[arg], &tensors);
        extra_bytes += (size_t)args[arg].count * sizeof(int64_t);
    }
    cti_node *node =
        cti_node_new(CTI_NODE_OP, input_count, input_count + output_count, extra_bytes);
    if (!node)
        return NULL;
    node->output_count = output_count;
    node->op = op;
    node->args = (cti_arg *)(node->values + node->value_count);
    node->arg_count = count;
    unsigned saved = cti_values_to_save(op, args, count);
    ct_status status = copy_args(node, args, saved);
    for (int i = 0; i < output_count && status == CT_OK; i++)
        if (saved & CTI_SAVE_OUTPUT(i))
            status = cti_stand_in(&node->values[input_count + i], outputs[i], CTI_WITH_MEMORY);
    if (status == CT_OK)
        return node;
    cti_node_unref(node);
    return NULL;
}

const char *cti_node_name(const cti_node *node) {
    switch (node->kind) {
    case CTI_NODE_OP: return node->op->name;
    case CTI_NODE_IDENTITY: return "copy";
    case CTI_NODE_VIEW: return "as_strided";
    case CTI_NODE_WRITE: return "write";
    case CTI_NODE_CUSTOM:
    case CTI_NODE_OUTER: return node->name;
    case CTI_NODE_CHOICE: return "if";
    case CTI_NODE_CARRY:
    case CTI_NODE_EXIT: return "while";
    default: return NULL;
    }
}
