/* Describes what a traced function leaves behind: its outputs, and its changes to other tensors. */
#include "compiler/boundary.h"
#include "dispatch/history.h"

static int remember(cti_description *d, cti_table *table, const void *key, int position) {
    return cti_file_position(d->trace->pool, table, key, position) == CT_OK ? position
                                                                            : CTI_NOWHERE;
}

static int add_outlet(cti_description *d, cti_ssa *value) {
    cti_program *program = d->program;
    if (!value)
        return CTI_NOWHERE;
    cti_outlet outlet = {cti_value_bytes(value), value->stack_depth > 0, 0, CTI_NOWHERE,
                         value->device};
    if (CTI_PUSH(d->trace->pool, d->routine.outputs, value) != CT_OK ||
        CTI_PUSH(d->trace->pool, program->outlets, outlet) != CT_OK)
        return CTI_NOWHERE;
    return remember(d, &d->outlet_of, value, program->outlets.count - 1);
}

int cti_outlet_for(cti_description *d, cti_ssa *value) {
    int outlet = cti_position_in(&d->outlet_of, value);
    outlet = outlet == CTI_NOWHERE ? add_outlet(d, value) : outlet;
    if (outlet != CTI_NOWHERE)
        d->program->outlets.items[outlet].users++;
    return outlet;
}

static ct_status describe_memory(cti_description *d, ct_tensor *tensor, cti_piece *piece) {
    cti_trace *trace = d->trace;
    cti_symbol *symbol = cti_symbol_of(trace, tensor);
    *piece = (cti_piece){.guard = CTI_NOWHERE,
                         .port = CTI_NOWHERE,
                         .outlet = CTI_NOWHERE,
                         .base = CTI_NOWHERE,
                         .root = CTI_NOWHERE,
                         .is_weak = tensor->weak,
                         .is_untracked = tensor->untracked,
                         .is_unversioned = tensor->unversioned,
                         .is_view = tensor->is_view};
    /* Not interned, since the strides of axes of one element can be read too. */
    piece->layout = symbol ? cti_pool_copy(trace->pool, &tensor->layout, sizeof(cti_layout)) : NULL;
    if (!piece->layout)
        return cti_failed();
    if (symbol->input) {
        symbol->input->is_handed_out = true;
        piece->port = trace->outsiders.items[symbol->input->outsider]->input;
        return CT_OK;
    }
    piece->outlet = cti_position_in(&d->outlet_of, symbol);
    if (piece->outlet == CTI_NOWHERE) {
        int outlet = add_outlet(d, cti_reach(trace, cti_read_symbol(trace, symbol)));
        piece->outlet = outlet == CTI_NOWHERE ? outlet : remember(d, &d->outlet_of, symbol, outlet);
    }
    if (piece->outlet == CTI_NOWHERE)
        return cti_failed();
    d->program->outlets.items[piece->outlet].users++;
    return CT_OK;
}

static int add_root(cti_description *d, const ct_tensor *tensor) {
    cti_tape_root root = {cti_shell_of(d->trace, tensor), CTI_NOWHERE, false};
    if (!root.shell || CTI_PUSH(d->trace->pool, d->program->roots, root) != CT_OK)
        return CTI_NOWHERE;
    cti_ref(root.shell);
    return d->program->roots.count - 1;
}

static int add_piece(cti_description *d, const cti_piece *piece) {
    return CTI_PUSH(d->trace->pool, d->program->pieces, *piece) == CT_OK
               ? d->program->pieces.count - 1
               : CTI_NOWHERE;
}

static ct_status add_update(cti_description *d, cti_change_kind kind, int target, int source,
                            int flag) {
    if (target == CTI_NOWHERE)
        return cti_failed();
    return CTI_PUSH(d->trace->pool, d->program->updates, (cti_update){kind, target, source, flag});
}

static ct_status describe_grad(cti_description *d, const cti_node *slot, int target) {
    int source = slot->grad ? cti_piece_for(d, slot->grad) : CTI_NOWHERE, flag = CTI_NOWHERE;
    if (slot->grad && slot->defined != CTI_ALWAYS)
        flag = cti_outlet_for(d, cti_flag_value(d->trace, slot->defined));
    if (slot->grad &&
        (source == CTI_NOWHERE || (slot->defined != CTI_ALWAYS && flag == CTI_NOWHERE)))
        return cti_failed();
    return add_update(d, CTI_SET_GRAD, target, source, flag);
}

static ct_status describe_new_tensor(cti_description *d, ct_tensor *tensor, cti_piece *piece) {
    CTI_TRY(cti_refresh_history(tensor));
    CTI_TRY(describe_memory(d, tensor, piece));
    const cti_node *node = cti_node_of(tensor);
    if (cti_root(tensor) != tensor && !tensor->untracked)
        CTI_TRY(CTI_PUSH(d->trace->pool, d->views, tensor));
    piece->is_leaf = node && node == cti_slot_of(tensor);
    if (!node || piece->is_leaf)
        return CT_OK;
    piece->retains_grad = tensor->grad_slot && cti_slot_of(tensor)->collects;
    piece->root = add_root(d, tensor);
    return piece->root != CTI_NOWHERE ? CT_OK : cti_failed();
}

int cti_piece_for(cti_description *d, ct_tensor *tensor) {
    int position = cti_position_in(&d->piece_of, tensor);
    if (position != CTI_NOWHERE || cti_capture(tensor) != CT_OK)
        return position;
    const cti_outsider *outsider = cti_find_outsider(d->trace, tensor);
    cti_piece piece = {CTI_NOWHERE, CTI_NOWHERE, CTI_NOWHERE, .base = CTI_NOWHERE,
                       .root = CTI_NOWHERE};
    if (outsider)
        piece.guard = outsider->position;
    else if (describe_new_tensor(d, tensor, &piece) != CT_OK)
        return CTI_NOWHERE;
    position = add_piece(d, &piece);
    if (position == CTI_NOWHERE || remember(d, &d->piece_of, tensor, position) == CTI_NOWHERE)
        return CTI_NOWHERE;
    const cti_node *slot = cti_slot_of(tensor);
    if (piece.is_leaf && remember(d, &d->piece_of, slot, position) == CTI_NOWHERE)
        return CTI_NOWHERE;
    return outsider || !slot || !slot->grad || describe_grad(d, slot, position) == CT_OK
               ? position
               : CTI_NOWHERE;
}

static ct_status describe_changes(cti_description *d, const cti_outsider *outsider) {
    ct_tensor *seen = outsider->seen;
    const ct_tensor *start = outsider->start;
    if (seen->storage != start->storage || seen->layout.offset != start->layout.offset ||
        !cti_same_strides(&seen->layout, &start->layout)) {
        cti_piece piece;
        CTI_TRY(describe_memory(d, seen, &piece));
        int source = add_piece(d, &piece);
        CTI_TRY(source != CTI_NOWHERE
                    ? add_update(d, CTI_REBIND, cti_piece_for(d, seen), source, CTI_NOWHERE)
                    : cti_failed());
    }
    const cti_node *node = cti_node_of(seen), *slot = cti_slot_of(seen);
    if (node != cti_node_of(start) && cti_root(seen) == seen) {
        cti_change_kind kind = !node ? CTI_DETACH : node == slot ? CTI_MAKE_LEAF : CTI_REWRITE;
        int root = kind == CTI_REWRITE ? add_root(d, seen) : 0;
        CTI_TRY(root != CTI_NOWHERE ? add_update(d, kind, cti_piece_for(d, seen), root, CTI_NOWHERE)
                                    : cti_failed());
    }
    bool has_new_grad = outsider->grad_use == CTI_OVERWRITTEN ||
                        (outsider->grad_use != CTI_UNUSED && slot->grad != outsider->first_grad);
    return has_new_grad ? describe_grad(d, slot, cti_piece_for(d, seen)) : CT_OK;
}

static ct_status describe_port(cti_description *d, const cti_input *input) {
    cti_trace *trace = d->trace;
    cti_ssa *last = input->symbol ? input->symbol->value : input->param;
    if (last == &cti_stale)
        return cti_fail(CT_ERROR_COMPILE,
                        "a tensor was written in place that is, on only some paths or by an index "
                        "that is a tensor, the memory of an argument, parameter or buffer; clone "
                        "it before the write");
    cti_port port = {.guard = input->outsider,
                     .residual = input->residual,
                     .bytes = cti_value_bytes(input->param),
                     .is_stack = input->param->stack_depth > 0,
                     .is_written = last != input->param,
                     .may_be_written = last != input->param || input->is_handed_out,
                     .is_versioned = input->is_versioned,
                     .is_assigned = input->is_assigned};
    d->program->writes |= port.is_written;
    CTI_TRY(CTI_PUSH(trace->pool, d->routine.finals, port.is_written ? last : NULL));
    return CTI_PUSH(trace->pool, d->program->ports, port);
}

/* A view stays one if the caller has its base too, so that a write to either reaches both. */
static ct_status link_views(cti_description *d) {
    cti_program *program = d->program;
    for (int i = 0; i < d->views.count; i++) {
        ct_tensor *view = d->views.items[i];
        bool is_outer = cti_find_outsider(d->trace, view->base) != NULL;
        int base =
            is_outer ? cti_piece_for(d, view->base) : cti_position_in(&d->piece_of, view->base);
        if (base == CTI_NOWHERE && is_outer)
            return cti_failed();
        cti_piece *piece = &program->pieces.items[cti_position_in(&d->piece_of, view)];
        piece->base = base;
        if (base != CTI_NOWHERE && piece->outlet != CTI_NOWHERE)
            program->outlets.items[piece->outlet].users--;
    }
    return CT_OK;
}

/* Once it is known which memory has several users. */
static void refine_pieces(cti_program *program, const cti_trace *trace) {
    for (int i = 0; i < program->pieces.count; i++) {
        cti_piece *piece = &program->pieces.items[i];
        /* A write through it would not reach the history of the others. */
        if (piece->root != CTI_NOWHERE)
            piece->is_untracked |= piece->port != CTI_NOWHERE
                                       ? piece->base == CTI_NOWHERE
                                       : program->outlets.items[piece->outlet].users > 1;
    }
    for (int i = 0; i < program->updates.count; i++) {
        const cti_update *update = &program->updates.items[i];
        if (update->kind != CTI_SET_GRAD || update->source == CTI_NOWHERE)
            continue;
        int guard = program->pieces.items[update->target].guard;
        int outlet = program->pieces.items[update->source].outlet;
        if (guard != CTI_NOWHERE && outlet != CTI_NOWHERE &&
            trace->outsiders.items[guard]->grad_use == CTI_OVERWRITTEN)
            program->outlets.items[outlet].recycled = guard;
    }
}

int cti_leaf_piece(const cti_description *d, const cti_node *leaf) {
    return cti_position_in(&d->piece_of, leaf);
}

ct_status cti_describe_results(cti_description *d, const cti_tensor_list *outputs,
                               bool keeps_history) {
    cti_trace *trace = d->trace;
    for (size_t i = 0; i < outputs->count; i++) {
        CTI_TRY(cti_check_tensor("compile", outputs->items[i]));
        int piece = cti_piece_for(d, outputs->items[i]);
        CTI_TRY(piece != CTI_NOWHERE ? CTI_PUSH(trace->pool, d->program->outputs, piece)
                                     : cti_failed());
    }
    for (int i = 0; i < trace->outsiders.count; i++)
        CTI_TRY(describe_changes(d, trace->outsiders.items[i]));
    CTI_TRY(link_views(d));
    refine_pieces(d->program, trace);
    CTI_TRY(keeps_history ? cti_describe_tape(d) : CT_OK);
    for (int i = 0; i < trace->inputs.count; i++)
        CTI_TRY(describe_port(d, trace->inputs.items[i]));
    return CT_OK;
}
