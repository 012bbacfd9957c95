/* Makes a compiled call differentiable from outside: finds where its traced tape ends, and has the
 * graph put out every value that the tape saved. */
#include "autograd/plan.h"
#include "compiler/boundary.h"
#include "dispatch/history.h"
#include "dispatch/trace/cycle.h"

typedef struct walk {
    cti_description *description;
    const cti_node *node; /* at hand */
    cti_table residuals, inputs, inherited_edges, inherited_values;
} walk;

static ct_status plan_from(cti_description *d, bool only_live, cti_plan *plan) {
    const cti_program *program = d->program;
    *plan = (cti_plan){0};
    ct_tensor **shells =
        cti_pool_alloc(d->trace->pool, (size_t)program->roots.count * sizeof(void *));
    if (!shells)
        return CT_ERROR_MEMORY;
    int count = 0;
    for (int i = 0; i < program->roots.count; i++)
        if (!only_live || program->roots.items[i].output != CTI_NOWHERE)
            shells[count++] = program->roots.items[i].shell;
    return cti_plan_pass(plan, shells, count, NULL, 0, 0);
}

static bool has_lost_values(const cti_node *node) {
    for (int i = 0; i < node->value_count; i++) {
        const cti_value *value = &node->values[i];
        if (value->witness && value->version != value->tensor->storage->version)
            return true;
    }
    return node->freed;
}

/* A training step's loss has been differentiated already, and needs nothing kept for it. The plan's
 * `is_wanted` marks what leads to such a node. */
static void number_live_roots(cti_program *program, const cti_plan *plan) {
    for (size_t i = 0; i < plan->count; i++)
        plan->visits[i].is_wanted =
            !plan->visits[i].is_barrier && has_lost_values(plan->visits[i].node);
    for (bool has_news = true; has_news;) {
        has_news = false;
        for (size_t place = plan->count; place-- > 0;) {
            cti_visit *visit = plan->order[place];
            for (int i = 0; i < visit->node->input_count && !visit->is_barrier && !visit->is_wanted;
                 i++) {
                const cti_visit *input = cti_visit_of(plan, visit->node->values[i].tensor);
                has_news |= visit->is_wanted = input && input->is_wanted;
            }
        }
    }
    for (int i = 0; i < program->roots.count; i++)
        if (!cti_visit_of(plan, program->roots.items[i].shell)->is_wanted)
            program->roots.items[i].output = program->live_root_count++;
}

static ct_status refuse_second_pass(void *context, ct_pullback *pullback) {
    (void)context;
    (void)pullback;
    return cti_fail(CT_ERROR_STATE,
                    "trying to backward through the graph a second time, or after one of the "
                    "variables needed has been modified by an inplace operation: the compiled "
                    "function has already used up its saved values");
}

/* It has an edge to a leaf of its own, so that a pass does not skip it. */
static cti_node *new_spent_node(void) {
    void *paused = cti_pause_tracing();
    ct_tensor *leaf = cti_tensor_over(NULL, &(cti_layout){.dtype = CT_FLOAT32});
    cti_node *node = leaf && ct_set_requires_grad(leaf, true) == CT_OK
                         ? cti_node_over(CTI_NODE_CUSTOM, leaf, NULL)
                         : NULL;
    cti_unref(leaf);
    cti_resume_tracing(paused);
    if (node) {
        node->name = "compiled";
        node->backward = refuse_second_pass;
    }
    return node;
}

static ct_status add_residual(walk *w, cti_ssa *value) {
    cti_description *d = w->description;
    cti_trace *trace = d->trace;
    cti_residual residual = {cti_position_in(&w->inputs, value), CTI_NOWHERE,
                             cti_position_in(&w->inherited_values, value)};
    if (residual.port == CTI_NOWHERE && residual.inherited == CTI_NOWHERE) {
        residual.outlet = cti_outlet_for(d, cti_reach(trace, value));
        if (residual.outlet == CTI_NOWHERE)
            return cti_failed();
    }
    CTI_TRY(cti_file_position(trace->pool, &w->residuals, value, d->program->residuals.count));
    CTI_TRY(CTI_PUSH(trace->pool, d->program->residual_values, value));
    return CTI_PUSH(trace->pool, d->program->residuals, residual);
}

/* Conditions and counts of trips are small, and are kept as long as the call's node. */
static ct_status keep_value(void *context, cti_ssa *inner) {
    walk *w = context;
    cti_ssa *value = cti_lift_to_top(w->description->trace, inner);
    if (!value || value->constant)
        return value ? CT_OK : cti_failed();
    if (cti_position_in(&w->residuals, value) == CTI_NOWHERE)
        CTI_TRY(add_residual(w, value));
    cti_reading reading = {w->node, cti_position_in(&w->residuals, value)};
    return CTI_PUSH(w->description->trace->pool, w->description->program->readings, reading);
}

static ct_status keep_what_it_reads(walk *w, const cti_node *node) {
    cti_trace *trace = w->description->trace;
    for (const cti_value *value = node->values; value < node->values + node->value_count; value++) {
        if (!value->tensor || !value->tensor->storage)
            continue;
        const cti_symbol *symbol = cti_symbol_of(trace, value->tensor);
        w->node = node;
        CTI_TRY(symbol ? keep_value(w, symbol->value) : cti_failed());
    }
    w->node = NULL;
    for (const cti_cycle *cycle = node->cycle; cycle; cycle = cycle->outer)
        CTI_TRY(keep_value(w, cti_carried_result(cycle, 0)));
    w->description->program->has_custom_rules |= node->kind == CTI_NODE_CUSTOM;
    return node->kind == CTI_NODE_CHOICE
               ? cti_visit_conditions(trace, node->condition, keep_value, w)
               : CT_OK;
}

static ct_status add_edge(cti_description *d, const ct_tensor *like, int piece, int inherited) {
    cti_edge edge = {cti_shell_of(d->trace, like), piece, inherited};
    CTI_TRY(edge.shell ? CTI_PUSH(d->trace->pool, d->program->edges, edge) : CT_ERROR_MEMORY);
    cti_ref(edge.shell);
    return CT_OK;
}

static ct_status add_edges(walk *w, const cti_plan *plan) {
    cti_description *d = w->description;
    cti_trace *trace = d->trace;
    for (int i = 0; d->forward && i < d->forward->edges.count; i++) {
        const ct_tensor *shell = d->forward->edges.items[i].shell;
        CTI_TRY(cti_file_position(trace->pool, &w->inherited_edges, shell->node, i));
        if (cti_visit_of(plan, shell))
            CTI_TRY(add_edge(d, shell, CTI_NOWHERE, i));
    }
    /* Each output of a node from outside may be another outsider. */
    for (int i = 0; i < trace->outsiders.count; i++) {
        const cti_outsider *outsider = trace->outsiders.items[i];
        const ct_tensor *end = outsider->start->node ? outsider->start : outsider->seen;
        bool is_end = outsider->start->node || (end->node && cti_node_of(end) == cti_slot_of(end));
        if (!is_end || !cti_visit_of(plan, end) ||
            cti_position_in(&w->inherited_edges, end->node) != CTI_NOWHERE)
            continue;
        int piece = cti_piece_for(d, outsider->seen);
        CTI_TRY(piece != CTI_NOWHERE ? add_edge(d, end, piece, CTI_NOWHERE) : cti_failed());
    }
    for (size_t i = 0; i < plan->count; i++) {
        int piece = cti_leaf_piece(d, plan->visits[i].node);
        if (piece != CTI_NOWHERE)
            CTI_TRY(add_edge(d, plan->visits[i].sample, piece, CTI_NOWHERE));
    }
    return CT_OK;
}

/* The values that the caller's tensors or an earlier call hold anyway. */
static ct_status list_held_values(walk *w) {
    const cti_description *d = w->description;
    cti_trace *trace = d->trace;
    for (int i = 0; d->forward && i < d->forward->residual_values.count; i++)
        CTI_TRY(cti_file_position(trace->pool, &w->inherited_values,
                                  d->forward->residual_values.items[i], i));
    for (int i = 0; i < trace->inputs.count; i++) {
        const cti_input *input = trace->inputs.items[i];
        CTI_TRY(input->symbol ? cti_file_position(trace->pool, &w->inputs, input->symbol->value, i)
                              : cti_file_position(trace->pool, &w->inherited_values, input->param,
                                                  input->residual));
    }
    return CT_OK;
}

static ct_status describe_live_tape(cti_description *d, const cti_plan *plan) {
    walk *w = cti_pool_alloc(d->trace->pool, sizeof *w); /* its address has to be new */
    if (!w)
        return CT_ERROR_MEMORY;
    w->description = d;
    for (int i = 0; i < d->program->roots.count; i++) {
        cti_tape_root *root = &d->program->roots.items[i];
        root->leads_to_another =
            root->output != CTI_NOWHERE && cti_visit_of(plan, root->shell)->waiting > 0;
        d->program->chains_roots |= root->leads_to_another;
    }
    CTI_TRY(list_held_values(w));
    for (size_t i = 0; i < plan->count; i++)
        if (!plan->visits[i].is_barrier)
            CTI_TRY(keep_what_it_reads(w, plan->visits[i].node));
    return add_edges(w, plan);
}

ct_status cti_describe_tape(cti_description *d) {
    cti_program *program = d->program;
    cti_plan plan;
    ct_status status = plan_from(d, false, &plan);
    if (status == CT_OK)
        number_live_roots(program, &plan);
    cti_plan_free(&plan);
    CTI_TRY(status);
    if (program->live_root_count < program->roots.count) {
        program->spent = new_spent_node();
        CTI_TRY(program->spent ? CT_OK : CT_ERROR_MEMORY);
    }
    status = plan_from(d, true, &plan);
    status = status == CT_OK ? describe_live_tape(d, &plan) : status;
    cti_plan_free(&plan);
    return status;
}
