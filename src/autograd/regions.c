#include "autograd/regions.h"

#include "autograd/engine.h"
#include "dispatch/history.h"
#include "dispatch/trace/cycle.h"
#include "tensor/scope.h"

/* The gradient of one output of a node. */
typedef struct slot {
    cti_visit *visit;
    ct_tensor *shell; /* that output */
} slot;

/* A gradient that goes round a backward loop: that of a carried value, or a sum over the trips. */
typedef struct carried {
    slot of;
    int position, flag_position;
    cti_carry *carry;
    cti_flag initial, inside, next, after;
} carried;

/* A gradient for a node in a loop that is yet to be entered. Each trip has its own. */
typedef struct postponed {
    slot of;
    ct_tensor *grad;
    cti_flag defined;
} postponed;

/* An open backward loop. */
typedef struct frame {
    struct frame *outer;
    const cti_cycle *forward;
    cti_cycle *cycle;
    cti_flag has_run;
    int first_postponed;
    CTI_LIST(carried) carried; /* those of the forward loop's carried values come first */
    int seed_count;
    CTI_LIST(slot) per_trip;
} frame;

typedef struct cti_traced_pass {
    cti_trace *trace;
    const cti_plan *plan;
    cti_level *base;
    frame *frame;
    cti_flag delivered; /* the flag of what is delivered now */
    cti_branch *guard;  /* the open branch, which is on `delivered` */
    CTI_LIST(slot) guarded;
    CTI_LIST(ct_tensor *) unguarded; /* what those had before */
    CTI_LIST(postponed) postponed;
    cti_table noted; /* pairs of a frame or a guard, and a slot */
} pass;

static ct_tensor **grad_in(slot at) {
    return &at.visit->grads[at.shell->node_output];
}

static cti_flag *flag_in(slot at) {
    return &at.visit->defined[at.shell->node_output];
}

/* Takes over the reference. */
static void put(slot at, ct_tensor *grad, cti_flag defined) {
    cti_unref(*grad_in(at));
    *grad_in(at) = grad;
    *flag_in(at) = defined;
}

/* The node's loop, unless the whole pass runs inside that or a relative. */
static const cti_cycle *loop_of(const pass *p, const cti_cycle *cycle) {
    for (const cti_cycle *open = p->base->cycle; open && cycle; open = open->outer)
        if (open->origin == cycle->origin)
            return NULL;
    return cycle;
}

static ct_status deliver(pass *p, cti_visit *receiver, const ct_tensor *input, ct_tensor *grad,
                         cti_flag defined) {
    if (!receiver || !grad || defined == CTI_NEVER)
        return CT_OK;
    p->delivered = defined;
    cti_scope_enter();
    ct_status status = cti_deliver(receiver, input, grad);
    cti_scope_leave(NULL);
    return status;
}

/* ---- Branches ---- */

static ct_status close_guard(pass *p) {
    cti_branch *guard = p->guard;
    if (!guard)
        return CT_OK;
    int count = 0;
    ct_tensor **inside =
        cti_pool_alloc(p->trace->pool, 2 * (size_t)p->guarded.count * sizeof(void *));
    if (!inside)
        return CT_ERROR_MEMORY;
    for (int i = 0; i < p->guarded.count; i++) {
        if (!*grad_in(p->guarded.items[i]))
            continue;
        p->unguarded.items[count] = p->unguarded.items[i];
        p->guarded.items[count] = p->guarded.items[i];
        inside[count++] = *grad_in(p->guarded.items[i]);
    }
    p->guard = NULL;
    p->guarded.count = p->unguarded.count = 0;
    cti_if_else(guard);
    CTI_TRY(cti_if_end_gradients(guard, inside, p->unguarded.items, count, inside + count));
    for (int i = 0; i < count; i++)
        put(p->guarded.items[i], inside[count + i], *flag_in(p->guarded.items[i]));
    return CT_OK;
}

static ct_status guard_by(pass *p, cti_flag flag) {
    if (p->guard && p->delivered == flag)
        return CT_OK;
    CTI_TRY(close_guard(p));
    p->delivered = flag;
    p->guard = flag == CTI_ALWAYS ? NULL : cti_if_flag(flag);
    return p->guard || flag == CTI_ALWAYS ? CT_OK : cti_failed();
}

/* The true side comes first, since the next nodes are those of the false side. */
static ct_status split_choice(pass *p, cti_visit *visit) {
    const cti_node *node = visit->node;
    for (int side = 0; side < 2; side++) {
        cti_visit *receiver = cti_receiver(p->plan, node, side);
        cti_flag taken = side == 0 ? node->condition : cti_flag_not(p->trace, node->condition);
        cti_flag flag = cti_flag_and(p->trace, visit->defined[0], taken);
        if (!receiver || flag == CTI_NEVER)
            continue;
        CTI_TRY(guard_by(p, flag));
        CTI_TRY(deliver(p, receiver, node->values[side].tensor, visit->grads[0], flag));
    }
    return CT_OK;
}

/* ---- Loops ---- */

/* Starts to carry `grad`, which may be NULL, and stores it as the body sees it. */
static ct_status carry_gradient(pass *p, frame *f, slot of, ct_tensor *grad, cti_flag defined,
                                ct_tensor **inside) {
    cti_trace *trace = p->trace;
    cti_layout layout;
    cti_layout_like(&layout, of.shell->layout.dtype, &of.shell->layout);
    cti_held initial;
    CTI_TRY(cti_hold(trace, grad, &initial));
    carried added = {.of = of, .initial = grad ? defined : CTI_NEVER};
    added.position = cti_carry_held(trace, f->cycle, &initial, &layout, of.shell->device, true);
    added.flag_position = added.position > 0 ? cti_carry_flag(trace, f->cycle, added.initial) : -1;
    if (added.flag_position < 0)
        return cti_failed();
    added.carry = cti_grad_disabled ? NULL
                                    : cti_carry_history(trace, f->cycle, initial.shell, &layout,
                                                        of.shell->device);
    if (!cti_grad_disabled && !added.carry)
        return cti_failed();
    added.inside = cti_flag_of(trace, cti_carried_param(f->cycle, added.flag_position));
    CTI_TRY(CTI_PUSH(trace->pool, f->carried, added));
    *inside = cti_carried_tensor(trace, cti_carried_param(f->cycle, added.position), &layout,
                                 of.shell->device, added.carry, false);
    return *inside ? CT_OK : CT_ERROR_MEMORY;
}

static ct_status seed_frame(pass *p, frame *f) {
    ct_tensor **seeds =
        cti_pool_alloc(p->trace->pool, (size_t)f->forward->carries.count * sizeof(void *));
    if (!seeds)
        return CT_ERROR_MEMORY;
    for (int i = 0; i < f->forward->carries.count; i++) {
        const cti_carry *carry = f->forward->carries.items[i];
        slot of = {cti_visit_of_node(p->plan, carry->node),
                   cti_shell(p->trace, carry->layout, carry->device, carry->node, 0)};
        if (!of.visit || !of.visit->leads_on)
            continue;
        const cti_visit *exit = cti_visit_of_node(p->plan, carry->exit);
        ct_tensor *seed = NULL;
        CTI_TRY(of.shell ? carry_gradient(p, f, of, exit ? exit->grads[0] : NULL,
                                          exit ? exit->defined[0] : CTI_NEVER, &seed)
                         : CT_ERROR_MEMORY);
        seeds[f->seed_count] = cti_keep_in_trace(p->trace, seed);
        if (!seeds[f->seed_count++])
            return CT_ERROR_MEMORY;
    }
    for (int i = 0; i < f->seed_count && i < f->carried.count; i++) {
        const cti_node *node = f->carried.items[i].of.visit->node;
        CTI_TRY(deliver(p, cti_receiver(p->plan, node, 1), node->values[1].tensor, seeds[i],
                        f->carried.items[i].inside));
    }
    return CT_OK;
}

static ct_status open_frame(pass *p, const cti_cycle *forward) {
    cti_trace *trace = p->trace;
    frame *f = cti_pool_alloc(trace->pool, sizeof *f);
    cti_ssa *trips = f ? cti_reach(trace, cti_carried_result(forward, 0)) : NULL;
    if (!trips)
        return cti_failed();
    *f = (frame){.outer = p->frame, .forward = forward, .first_postponed = p->postponed.count};
    if (!forward->runs_with_origin)
        f->has_run =
            cti_flag_of(trace, cti_emit_map(trace, "copy", CTI_NO_OPCODE,
                                            &(cti_operand){trips, &(cti_layout){.dtype = CT_INT64}},
                                            1, &(cti_layout){.dtype = CT_BOOL}, CTI_CPU));
    f->cycle = cti_open_cycle(trace, trips, forward);
    if (!f->cycle)
        return cti_failed();
    p->frame = f;
    CTI_TRY(seed_frame(p, f));
    for (int i = 0; i < f->first_postponed; i++) {
        postponed *due = &p->postponed.items[i];
        if (due->of.visit->node->cycle == forward)
            CTI_TRY(deliver(p, due->of.visit, due->of.shell, due->grad, due->defined));
    }
    return CT_OK;
}

/* Finds the flags that are true on every trip: those that start so, and stay so if the others do.
 */
static void settle_flags(cti_trace *trace, frame *f) {
    carried *first = f->carried.items, *end = first + f->carried.count;
    for (carried *c = first; c < end; c++)
        c->after = c->initial == CTI_ALWAYS ? CTI_ALWAYS : CTI_NEVER;
    for (bool is_settled = false; !is_settled;) {
        cti_flag assumed = CTI_ALWAYS;
        for (int i = f->carried.count - 1; i >= 0; i--)
            if (first[i].after == CTI_ALWAYS)
                assumed = cti_flag_and(trace, first[i].inside, assumed);
        is_settled = true;
        for (carried *c = first; c < end; c++)
            if (c->after == CTI_ALWAYS &&
                cti_flag_choose(trace, assumed, c->next, CTI_ALWAYS) != CTI_ALWAYS) {
                c->after = CTI_NEVER;
                is_settled = false;
            }
    }
    for (carried *c = first; c < end; c++)
        if (c->after == CTI_ALWAYS)
            c->next = CTI_ALWAYS;
        else
            c->after = c->next == c->inside
                           ? c->initial
                           : cti_flag_of(trace, cti_carried_result(f->cycle, c->flag_position));
}

static ct_status yield_gradients(pass *p, frame *f) {
    cti_trace *trace = p->trace;
    for (int i = 0; i < f->carried.count; i++) {
        carried *c = &f->carried.items[i];
        c->next = *grad_in(c->of) ? *flag_in(c->of) : CTI_NEVER;
    }
    settle_flags(trace, f);
    for (const carried *c = f->carried.items; c < f->carried.items + f->carried.count; c++) {
        cti_layout layout;
        cti_layout_like(&layout, c->of.shell->layout.dtype, &c->of.shell->layout);
        cti_held next;
        CTI_TRY(cti_hold(trace, *grad_in(c->of), &next));
        CTI_TRY(cti_whole_value(trace, &next, &layout, c->of.shell->device, true,
                                cti_carried_yield(f->cycle, c->position)));
        cti_ssa *defined = cti_flag_value(trace, c->next);
        if (!defined)
            return cti_failed();
        *cti_carried_yield(f->cycle, c->flag_position) = defined;
        if (c->carry)
            CTI_TRY(cti_yield_history(trace, f->cycle, c->carry, next.shell));
        put(c->of, NULL, CTI_NEVER);
    }
    return CT_OK;
}

static ct_status postpone_gradients(pass *p, const frame *f) {
    for (int i = 0; i < f->per_trip.count; i++) {
        slot of = f->per_trip.items[i];
        postponed later = {of, *grad_in(of), *flag_in(of)};
        *grad_in(of) = NULL;
        if (later.grad)
            CTI_TRY(cti_keep_in_trace(p->trace, later.grad)
                        ? CTI_PUSH(p->trace->pool, p->postponed, later)
                        : CT_ERROR_MEMORY);
    }
    for (int i = f->first_postponed; i < p->postponed.count; i++)
        p->postponed.items[i].defined =
            cti_flag_and(p->trace, f->has_run, p->postponed.items[i].defined);
    return CT_OK;
}

static ct_status close_frame(pass *p) {
    cti_trace *trace = p->trace;
    frame *f = p->frame;
    const cti_level *body = f->cycle->level;
    for (int i = 0; i < body->changes.count; i++)
        if (cti_has_changed(&body->changes.items[i]))
            return cti_fail(CT_ERROR_COMPILE,
                            "the custom gradient of something in a loop writes to a tensor or "
                            "draws random numbers; do that in its forward pass");
    CTI_TRY(yield_gradients(p, f));
    CTI_TRY(postpone_gradients(p, f));
    CTI_TRY(cti_place_cycle(trace, f->cycle));
    p->frame = f->outer;
    /* The sums come first, since a carried value may have started as one of their nodes. */
    for (int i = f->carried.count - 1; i >= 0; i--) {
        const carried *c = &f->carried.items[i];
        cti_layout layout;
        cti_layout_like(&layout, c->of.shell->layout.dtype, &c->of.shell->layout);
        ct_tensor *grad = cti_carried_tensor(trace, cti_carried_result(f->cycle, c->position),
                                             &layout, c->of.shell->device, c->carry, true);
        if (!grad)
            return CT_ERROR_MEMORY;
        if (i >= f->seed_count) {
            put(c->of, grad, c->after);
            continue;
        }
        const cti_node *node = c->of.visit->node;
        ct_status status =
            deliver(p, cti_receiver(p->plan, node, 0), node->values[0].tensor, grad, c->after);
        cti_unref(grad);
        CTI_TRY(status);
    }
    return CT_OK;
}

static bool contains(const cti_cycle *outer, const cti_cycle *inner) {
    while (inner && inner != outer)
        inner = inner->outer;
    return inner != NULL;
}

/* Leaves and enters backward loops until the innermost is that of `target`, which may be NULL. */
static ct_status move_to(pass *p, const cti_cycle *target) {
    while ((p->frame ? p->frame->forward : NULL) != target) {
        CTI_TRY(close_guard(p));
        const cti_cycle *current = p->frame ? p->frame->forward : NULL, *next = target;
        if (current && !contains(current, target)) {
            CTI_TRY(close_frame(p));
            continue;
        }
        while (loop_of(p, next->outer) != current)
            next = next->outer;
        CTI_TRY(open_frame(p, next));
    }
    return CT_OK;
}

/* ---- Delivering ---- */

/* Stores whether this is the first time that `region` meets the slot. */
static ct_status note(pass *p, const void *region, slot at, bool *is_first) {
    const void *key[] = {region, grad_in(at)};
    void **known = cti_table_slot(p->trace->pool, &p->noted, (void *)key, sizeof key);
    if (!known)
        return CT_ERROR_MEMORY;
    *is_first = !*known;
    *known = p;
    return CT_OK;
}

/* `home` is the frame over the trips that the node belongs to. The frames inside it sum. */
static ct_status start_sums(pass *p, frame *f, const frame *home, slot at) {
    bool is_first = false;
    if (f != home)
        CTI_TRY(note(p, f, at, &is_first));
    if (!is_first)
        return CT_OK;
    CTI_TRY(start_sums(p, f->outer, home, at));
    ct_tensor *sum = NULL;
    CTI_TRY(carry_gradient(p, f, at, *grad_in(at), *flag_in(at), &sum));
    put(at, sum, f->carried.items[f->carried.count - 1].inside);
    return CT_OK;
}

static ct_status find_home(pass *p, const cti_node *node, frame **home) {
    const cti_cycle *cycle = loop_of(p, node->cycle);
    for (*home = cycle ? p->frame : NULL; *home && (*home)->forward->origin != cycle->origin;)
        *home = (*home)->outer;
    const frame *f = *home;
    for (; f && cycle && f->forward->origin == cycle->origin; f = f->outer)
        cycle = loop_of(p, cycle->outer);
    if (!f && !cycle)
        return CT_OK;
    return cti_fail(CT_ERROR_COMPILE,
                    "a derivative that was taken inside one loop, through an earlier loop, cannot "
                    "be differentiated again; take it before the second loop");
}

ct_status cti_before_delivery(cti_visit *receiver, const ct_tensor *input) {
    pass *p = receiver->pass;
    cti_trace *trace = p->trace;
    slot at = {receiver,
               cti_shell(trace, &input->layout, input->device, receiver->node, input->node_output)};
    frame *home = NULL;
    bool is_first = false;
    CTI_TRY(at.shell ? find_home(p, receiver->node, &home) : CT_ERROR_MEMORY);
    if (home && home->forward != receiver->node->cycle)
        CTI_TRY(note(p, home, at, &is_first));
    if (is_first)
        CTI_TRY(CTI_PUSH(trace->pool, home->per_trip, at));
    CTI_TRY(start_sums(p, p->frame, home, at));
    is_first = false;
    if (p->guard)
        CTI_TRY(note(p, p->guard, at, &is_first));
    ct_tensor *old = *grad_in(at);
    if (is_first) {
        if (old && !cti_keep_in_trace(trace, cti_ref(old)))
            return CT_ERROR_MEMORY;
        CTI_TRY(CTI_PUSH(trace->pool, p->unguarded, old));
        CTI_TRY(CTI_PUSH(trace->pool, p->guarded, at));
    }
    *flag_in(at) = cti_flag_or(trace, old ? *flag_in(at) : CTI_NEVER, p->delivered);
    return CT_OK;
}

/* ---- The pass ---- */

ct_status cti_begin_traced_pass(cti_plan *plan) {
    cti_trace *trace = cti_current_trace;
    pass *p = cti_pool_alloc(trace->pool, sizeof *p);
    cti_flag *flags = p ? cti_pool_alloc(trace->pool, plan->grad_count * sizeof *flags) : NULL;
    if (!flags)
        return CT_ERROR_MEMORY;
    *p = (pass){.trace = trace, .plan = plan, .base = trace->level};
    plan->pass = p;
    for (size_t i = 0; i < plan->count; i++) {
        plan->visits[i].pass = p;
        plan->visits[i].defined = flags + (plan->visits[i].grads - plan->grads);
    }
    trace->differentiating++;
    return CT_OK;
}

ct_status cti_enter_visit(const cti_plan *plan, cti_visit *visit, bool *runs_rule) {
    pass *p = plan->pass;
    const cti_node *node = visit->node;
    *runs_rule = false;
    CTI_TRY(move_to(p, loop_of(p, node->cycle)));
    cti_flag any = CTI_NEVER;
    for (int i = 0; i < node->output_count; i++)
        any = visit->grads[i] ? cti_flag_or(p->trace, any, visit->defined[i]) : any;
    if (any == CTI_NEVER || node->kind == CTI_NODE_CARRY || node->kind == CTI_NODE_EXIT)
        return CT_OK;
    if (node->kind == CTI_NODE_CHOICE)
        return split_choice(p, visit);
    *runs_rule = true;
    return guard_by(p, any);
}

ct_status cti_close_regions_before(const cti_plan *plan, const cti_visit *visit, bool *is_closed) {
    *is_closed = !loop_of(plan->pass, visit->node->cycle);
    CTI_TRY(*is_closed ? close_guard(plan->pass) : CT_OK);
    return *is_closed ? move_to(plan->pass, NULL) : CT_OK;
}

bool cti_may_free_saved_values(const cti_plan *plan, const cti_node *node) {
    return node->birth >= plan->pass->base->stamp;
}

ct_status cti_end_traced_pass(const cti_plan *plan, ct_status status) {
    pass *p = plan->pass;
    cti_trace *trace = p->trace;
    status = status == CT_OK ? close_guard(p) : status;
    status = status == CT_OK ? move_to(p, NULL) : status;
    for (; trace->level != p->base; trace->level = trace->level->outer)
        cti_set_undone(trace->level, true);
    trace->differentiating--;
    return status == CT_OK ? cti_trace_status(trace) : status;
}
