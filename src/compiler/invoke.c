/* Runs a program's graph, and makes tensors and a history of what comes out. */
#include "autograd/engine.h"
#include "base/memory.h"
#include "compiler/boundary.h"
#include "dispatch/history.h"
#include "dispatch/run.h"
#include "ops/draw_log.h"
#include <string.h>

enum { STACK_POINTERS = 256 };

typedef struct call {
    cti_program *program;
    ct_pullback *forward;
    ct_tensor **guarded; /* references, since an effect may drop the caller's */
    void **inputs, **outputs;
    cti_storage **storages; /* of the outlets, and then of the ports */
    ct_tensor **pieces;
    cti_node *node;
} call;

static cti_storage **port_storage(const call *c, int port) {
    return &c->storages[c->program->outlets.count + port];
}

static ct_status open_port(const call *c, int i) {
    const cti_port *port = &c->program->ports.items[i];
    const ct_tensor *tensor = port->guard != CTI_NOWHERE
                                  ? c->guarded[port->guard]
                                  : ct_pullback_saved(c->forward, port->residual);
    if (!tensor)
        return cti_failed();
    *port_storage(c, i) = tensor->storage;
    if (port->guard == CTI_NOWHERE)
        c->inputs[i] = port->is_stack ? tensor->storage->context : cti_data(tensor);
    else
        c->inputs[i] = cti_port_address(c->program, port, tensor);
    return port->is_assigned ? cti_snapshot_saved_values(tensor->storage) : CT_OK;
}

/* The gradient that the call is about to replace, if nothing else can see its memory. */
static cti_storage *take_old_gradient(const call *c, const cti_outlet *outlet) {
    cti_node *slot =
        outlet->recycled != CTI_NOWHERE ? cti_slot_of(c->guarded[outlet->recycled]) : NULL;
    const ct_tensor *old = slot ? slot->grad : NULL;
    if (!old || old->refs > 1 || old->storage->refs > 1 || old->storage->foreign ||
        old->storage->read_only || old->storage->bytes != outlet->bytes ||
        old->device != outlet->device)
        return NULL;
    cti_storage *storage = cti_storage_ref(old->storage);
    cti_replace_grad(slot, NULL);
    return storage;
}

static void release_stack(void *stack) {
    cti_stack_unref(stack);
}

static ct_status open_outlet(const call *c, int i) {
    const cti_outlet *outlet = &c->program->outlets.items[i];
    static max_align_t nothing;
    cti_storage *storage =
        outlet->is_stack ? cti_storage_wrap(&nothing, 0) : take_old_gradient(c, outlet);
    storage = c->storages[i] =
        storage || outlet->is_stack ? storage : cti_storage_new_on(outlet->device, outlet->bytes);
    if (!storage)
        return CT_ERROR_MEMORY;
    c->outputs[i] = outlet->is_stack ? NULL : storage->data;
    return CT_OK;
}

static ct_status execute(const call *c) {
    const cti_program *program = c->program;
    void *token = program->may_take_long ? cti_enter_long_work() : NULL;
    ct_status status = cti_execute(program->executable, c->inputs, c->outputs);
    cti_leave_long_work(token);
    for (int i = 0; i < program->ports.count; i++) {
        atomic_uint *version = &(*port_storage(c, i))->version;
        if (program->ports.items[i].is_versioned)
            atomic_store_explicit(version, atomic_load_explicit(version, memory_order_relaxed) + 1,
                                  memory_order_relaxed);
    }
    for (int i = 0; i < program->outlets.count && status == CT_OK; i++)
        if (program->outlets.items[i].is_stack) {
            c->storages[i]->release = release_stack;
            c->storages[i]->context = c->outputs[i];
        }
    return status;
}

/* The graph's view of a port starts at that port's address. */
static ct_tensor *view_of_port(const call *c, int port, const cti_layout *traced) {
    cti_storage *storage = *port_storage(c, port);
    cti_layout layout;
    cti_layout_copy(&layout, traced);
    layout.offset +=
        ((char *)c->inputs[port] - storage->data) / (int64_t)cti_itemsize(layout.dtype);
    return cti_tensor_over(storage, &layout);
}

static ct_status make_piece(const call *c, int i) {
    const cti_piece *piece = &c->program->pieces.items[i];
    if (piece->guard != CTI_NOWHERE) {
        c->pieces[i] = cti_ref(c->guarded[piece->guard]);
        return CT_OK;
    }
    ct_tensor *tensor = c->pieces[i] =
        piece->port != CTI_NOWHERE ? view_of_port(c, piece->port, piece->layout)
                                   : cti_tensor_over(c->storages[piece->outlet], piece->layout);
    if (!tensor)
        return CT_ERROR_MEMORY;
    if (piece->is_weak)
        cti_make_weak(tensor);
    tensor->is_view = piece->is_view;
    tensor->untracked = piece->is_untracked;
    tensor->unversioned = piece->is_unversioned;
    if (piece->retains_grad && !cti_grad_slot(tensor))
        return CT_ERROR_MEMORY;
    return piece->is_leaf ? ct_set_requires_grad(tensor, true) : CT_OK;
}

static ct_status save_residual(const call *c, int i, cti_value *value) {
    const cti_residual *residual = &c->program->residuals.items[i];
    const cti_ssa *type = c->program->residual_values.items[i];
    cti_layout flat = {.dtype = type->dtype, .rank = 1, .strides = {1}};
    flat.shape[0] = type->stack_depth > 0 ? 0 : type->count;
    ct_tensor *tensor = NULL;
    if (residual->inherited != CTI_NOWHERE) {
        tensor = ct_pullback_saved(c->forward, residual->inherited);
        return tensor ? cti_stand_in(value, tensor, CTI_WITH_MEMORY) : cti_failed();
    }
    tensor = residual->port != CTI_NOWHERE ? view_of_port(c, residual->port, &flat)
                                           : cti_tensor_over(c->storages[residual->outlet], &flat);
    ct_status status = tensor ? cti_stand_in(value, tensor, CTI_WITH_MEMORY) : CT_ERROR_MEMORY;
    cti_unref(tensor);
    return status;
}

static void release_program(void *program) {
    cti_program_unref(program);
}

static ct_status record_call(call *c) {
    cti_program *program = c->program;
    int edge_count = program->edges.count, first_saved = edge_count + program->live_root_count;
    cti_node *node = c->node =
        cti_node_new(CTI_NODE_CUSTOM, edge_count, first_saved + program->residuals.count, 0);
    if (!node)
        return CT_ERROR_MEMORY;
    node->output_count = program->live_root_count;
    node->name = "compiled";
    node->backward = cti_pull_back;
    node->release = release_program;
    node->context = cti_program_ref(program);
    node->skip_zeros = node->is_compiled_call = true;
    node->chains_outputs = program->chains_roots;
    for (int i = 0; i < edge_count; i++) {
        const cti_edge *edge = &program->edges.items[i];
        ct_tensor *tensor = edge->piece != CTI_NOWHERE || !c->forward
                                ? c->pieces[edge->piece]
                                : c->forward->visit->node->values[edge->inherited].tensor;
        CTI_TRY(cti_stand_in(&node->values[i], tensor, CTI_WITH_HISTORY));
    }
    for (int i = 0; i < program->residuals.count; i++)
        CTI_TRY(save_residual(c, i, &node->values[first_saved + i]));
    return CT_OK;
}

/* A reference, or NULL if the results have no history. */
static cti_node *history_of(const call *c, int root, int *output) {
    *output = c->program->roots.items[root].output;
    cti_node *node = *output == CTI_NOWHERE ? c->program->spent : c->node;
    *output = *output == CTI_NOWHERE ? 0 : *output;
    return node ? cti_node_ref(node) : NULL;
}

static ct_status apply_update(const call *c, const cti_update *update) {
    ct_tensor *target = c->pieces[update->target];
    if (update->kind == CTI_REBIND) {
        const ct_tensor *source = c->pieces[update->source];
        cti_tensor_rebind(target, source->storage, &source->layout);
        target->is_view = source->is_view;
    } else if (update->kind == CTI_DETACH) {
        return cti_detach_in_place(target);
    } else if (update->kind == CTI_REWRITE) {
        int output;
        cti_node *node = history_of(c, update->source, &output);
        cti_rewrite rewrite;
        CTI_TRY(cti_prepare_rewrite(&rewrite, target, node, output, false));
        cti_commit_rewrite(&rewrite);
    } else if (update->kind == CTI_SET_GRAD) {
        bool is_defined = update->source != CTI_NOWHERE &&
                          (update->flag == CTI_NOWHERE || *(const char *)c->outputs[update->flag]);
        cti_replace_grad(cti_slot_of(target), is_defined ? c->pieces[update->source] : NULL);
    }
    return CT_OK;
}

static ct_status prepare_update(const call *c, const cti_update *update) {
    ct_tensor *target = c->pieces[update->target];
    if (update->kind == CTI_SET_GRAD && !target->grad_slot)
        return cti_grad_slot(target) ? CT_OK : CT_ERROR_MEMORY;
    return update->kind == CTI_MAKE_LEAF ? ct_set_requires_grad(target, true) : CT_OK;
}

/* It comes before the run, so that running out of memory here changes no value. */
static ct_status prepare(call *c) {
    const cti_program *program = c->program;
    for (int i = 0; i < program->ports.count; i++)
        CTI_TRY(open_port(c, i));
    for (int i = 0; i < program->outlets.count; i++)
        CTI_TRY(open_outlet(c, i));
    for (int i = 0; i < program->pieces.count; i++)
        CTI_TRY(make_piece(c, i));
    for (int i = 0; i < program->updates.count; i++)
        CTI_TRY(prepare_update(c, &program->updates.items[i]));
    return program->live_root_count > 0 ? record_call(c) : CT_OK;
}

static ct_status hand_over(const call *c) {
    const cti_program *program = c->program;
    /* What was saved of a port is what the run left there. */
    for (int i = 0; c->node && i < program->residuals.count; i++) {
        cti_value *saved = &c->node->values[c->node->value_count - program->residuals.count + i];
        if (program->residuals.items[i].port != CTI_NOWHERE)
            saved->version = saved->tensor->storage->version;
    }
    for (int i = 0; i < program->pieces.count; i++) {
        int output, root = program->pieces.items[i].root;
        cti_node *node = root != CTI_NOWHERE ? history_of(c, root, &output) : NULL;
        if (node)
            cti_set_history(c->pieces[i], node, output);
        if (node && node == c->node && program->pieces.items[i].retains_grad)
            CTI_TRY(ct_retain_grad(c->pieces[i]));
    }
    for (int i = 0; i < program->updates.count; i++)
        CTI_TRY(apply_update(c, &program->updates.items[i]));
    for (int i = 0; i < program->pieces.count; i++) {
        if (program->pieces.items[i].base == CTI_NOWHERE)
            continue;
        c->pieces[i]->base = cti_ref(cti_root(c->pieces[program->pieces.items[i].base]));
        c->pieces[i]->epoch = c->pieces[i]->base->epoch;
    }
    return CT_OK;
}

ct_status cti_invoke(cti_program *program, ct_tensor *const *args, ct_pullback *forward,
                     ct_tensor **outputs) {
    int guards = program->guards.count, ports = program->ports.count;
    int outlets = program->outlets.count, pieces = program->pieces.count;
    size_t bytes =
        ((size_t)guards + 2 * ((size_t)ports + (size_t)outlets) + (size_t)pieces) * sizeof(void *);
    void *local[STACK_POINTERS];
    void **pointers = bytes <= sizeof local ? local : cti_alloc(bytes);
    if (!pointers) {
        for (int i = 0; i < program->outputs.count; i++)
            outputs[i] = NULL;
        return cti_name_error("compiled");
    }
    memset((void *)pointers, 0, bytes);
    call c = {
        .program = program, .forward = forward, .inputs = pointers, .outputs = pointers + ports};
    c.storages = (cti_storage **)(c.outputs + outlets);
    c.guarded = (ct_tensor **)(c.storages + outlets + ports);
    c.pieces = c.guarded + guards;
    /* Only the host, in an effect or on another thread, could drop them during the call. */
    bool holds = program->may_take_long || program->family->effects.count > 0;
    for (int i = 0; i < guards; i++) {
        c.guarded[i] = cti_guarded(program, i, args);
        if (holds || program->guards.items[i].source == CTI_GRADIENT_OF)
            cti_ref(c.guarded[i]);
    }
    ct_status status = prepare(&c);
    status = status == CT_OK ? execute(&c) : status;
    status = status == CT_OK ? hand_over(&c) : status;
    if (status == CT_ERROR_MEMORY)
        cti_add_error_context("compiled");
    for (int i = 0; i < program->outputs.count; i++)
        outputs[i] = status == CT_OK ? cti_ref(c.pieces[program->outputs.items[i]]) : NULL;
    cti_node_unref(c.node);
    for (int i = 0; i < pieces; i++)
        cti_unref(c.pieces[i]);
    for (int i = 0; i < outlets; i++)
        cti_storage_unref(c.storages[i]);
    for (int i = 0; i < guards; i++)
        if (holds || program->guards.items[i].source == CTI_GRADIENT_OF)
            cti_unref(c.guarded[i]);
    if (pointers != local)
        cti_free((void *)pointers, bytes);
    return status;
}

ct_status cti_program_run(cti_program *program, ct_tensor *const *args, ct_tensor **outputs) {
    cti_log_gap(); /* a graph draws from the state itself */
    return cti_invoke(program, args, NULL, outputs);
}
