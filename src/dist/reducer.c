/* Averages gradients while a backward pass goes on.
 *
 * The buckets follow from the list of parameters alone, and are sent strictly in order, each once
 * the pass has no more to add to it. So all ranks make the same exchanges, whatever their tapes.
 * A bucket ends with a flag for each gradient, whose sum says whether any rank has one. */
#include "autograd/regions.h"
#include "base/memory.h"
#include "dispatch/history.h"
#include "dispatch/trace/hooks.h"
#include "dispatch/trace/merge.h"
#include "dist/exchange.h"
#include "dist/packing.h"
#include "dist/parallel.h"
#include "ops/family.h"

enum { FIRST_BUCKET_BYTES = 1 << 20 };

typedef struct entry {
    ct_tensor *param;
    cti_visit *visit; /* NULL if the pass gives it nothing */
    size_t ready_at;  /* the place in the pass from which its gradient is whole */
    cti_flag defined; /* on this rank */
} entry;

typedef struct bucket {
    cti_exchange exchange;
    entry *entries;
    int count;
    size_t ready_at;
    cti_pending pending;
} bucket;

typedef struct reducer {
    cti_follower follower;
    const cti_plan *plan;
    cti_pool pool;
    CTI_LIST(ct_data_parallel *) models;
    bucket *buckets;
    int bucket_count, sent;
    ct_tensor **pieces; /* room for any bucket's gradients and flags */
    bool *completes;    /* per place: whether some gradient has just become whole */
} reducer;

/* ---- Sending ---- */

/* What this rank's `.grad` would become, in the open scope. It leaves the pass none to add. */
static ct_tensor *take_total(entry *next) {
    ct_tensor *param = next->param, *fresh = NULL;
    cti_node *slot = cti_grad_slot(param);
    cti_visit *visit = next->visit;
    if (!slot || (cti_tracing() && cti_trace_slot_read(slot) != CT_OK))
        return NULL;
    next->defined = CTI_NEVER;
    if (visit && visit->grads[0]) {
        next->defined = visit->defined ? visit->defined[0] : CTI_ALWAYS;
        fresh = cti_scoped(visit->grads[0]);
        visit->grads[0] = NULL;
        if (!fresh)
            return NULL;
    }
    if (!slot->grad)
        return next->defined != CTI_NEVER
                   ? fresh
                   : ct_expand(cti_filled_on(CTI_CPU, &(cti_layout){.dtype = param->layout.dtype},
                                             ct_scalar(0)),
                               CTI_SHAPE_OF(param));
    if (cti_require_dtype("the .grad so far", slot->grad, param->layout.dtype) != CT_OK ||
        cti_require_shape("the .grad so far", slot->grad, CTI_SHAPE_OF(param)) != CT_OK)
        return NULL;
    ct_tensor *total = next->defined != CTI_NEVER ? ct_add(slot->grad, fresh) : slot->grad;
    next->defined =
        cti_tracing() ? cti_flag_or(cti_current_trace, slot->defined, next->defined) : CTI_ALWAYS;
    return total;
}

static ct_tensor *flag_tensor(cti_flag flag) {
    cti_trace *trace = cti_current_trace;
    if (!cti_tracing())
        return ct_scalar_bool(flag == CTI_ALWAYS);
    return cti_scoped(cti_tensor_of(trace, cti_flag_value(trace, flag),
                                    &(cti_layout){.dtype = CT_BOOL}, CTI_CPU));
}

static ct_status gather_pieces(const reducer *r, const bucket *next) {
    for (int i = 0; i < next->count; i++) {
        ct_tensor *total = r->pieces[i] = take_total(&next->entries[i]);
        if (!total || !(r->pieces[next->count + i] = flag_tensor(next->entries[i].defined)))
            return cti_failed();
        if (!cti_same_shape(&total->layout, &next->entries[i].param->layout))
            return cti_fail(CT_ERROR_SHAPE, "a parameter's shape changed after it was used");
    }
    return CT_OK;
}

static ct_status send_next(reducer *r) {
    bucket *next = &r->buckets[r->sent++];
    cti_scope_enter();
    ct_status status = gather_pieces(r, next);
    if (status == CT_OK)
        status = cti_start_exchange(&next->exchange, r->pieces, 2 * next->count, &next->pending);
    cti_scope_leave(NULL);
    return status;
}

static bool is_due(const reducer *r, size_t place) {
    return r->sent < r->bucket_count && r->buckets[r->sent].ready_at <= place;
}

/* MPI moves data only while it is called, so the buckets under way are helped along too. In a graph
 * that costs a step, and is done once per parameter. */
static ct_status advance(cti_follower *follower, size_t place) {
    reducer *r = (reducer *)follower;
    const cti_plan *plan = r->plan;
    bool may_send = is_due(r, place);
    if (may_send && plan->pass)
        CTI_TRY(cti_close_regions_before(plan, plan->order[place], &may_send));
    while (may_send && is_due(r, place))
        if (send_next(r) != CT_OK)
            return cti_name_error("backward");
    bool nudges = r->sent > 0 && !may_send && (!plan->pass || r->completes[place]);
    return nudges ? cti_nudge_exchange(&r->buckets[r->sent - 1].pending) : CT_OK;
}

/* ---- Receiving ---- */

static cti_flag flag_anywhere(const entry *own, ct_tensor *flag) {
    if (own->defined == CTI_ALWAYS)
        return CTI_ALWAYS;
    if (cti_tracing())
        return cti_flag_of(cti_current_trace, cti_condition_value(cti_current_trace, flag));
    return *(const uint8_t *)cti_data(flag) ? CTI_ALWAYS : CTI_NEVER;
}

static ct_status receive(reducer *r, bucket *next) {
    ct_tensor *flag = ct_scalar_bool(false);
    for (int i = 0; i < next->count; i++) {
        r->pieces[i] = next->entries[i].param;
        r->pieces[next->count + i] = flag;
    }
    CTI_TRY(flag ? cti_finish_exchange(&next->pending, r->pieces, 2 * next->count) : cti_failed());
    cti_work_unref(next->pending.work);
    next->pending.work = NULL;
    for (int i = 0; i < next->count; i++) {
        cti_flag defined = flag_anywhere(&next->entries[i], r->pieces[next->count + i]);
        if (defined != CTI_NEVER)
            r->follower.totals[r->follower.total_count++] =
                (cti_total){cti_slot_of(next->entries[i].param), r->pieces[i], defined};
    }
    return cti_tracing() ? cti_trace_status(cti_current_trace) : CT_OK;
}

static ct_status finish(cti_follower *follower) {
    reducer *r = (reducer *)follower;
    while (r->sent < r->bucket_count)
        CTI_TRY(send_next(r));
    for (int i = 0; i < r->bucket_count; i++)
        CTI_TRY(receive(r, &r->buckets[i]));
    for (int i = 0; i < r->models.count; i++) {
        r->models.items[i]->is_in_pass = false; /* the leaves' hooks may start another */
        CTI_TRY(cti_share_buffers(r->models.items[i]));
    }
    return CT_OK;
}

static void release(cti_follower *follower) {
    reducer *r = (reducer *)follower;
    for (int i = 0; i < r->sent; i++)
        cti_work_unref(r->buckets[i].pending.work);
    for (int i = 0; i < r->models.count; i++) {
        r->models.items[i]->is_in_pass = false;
        cti_data_parallel_unref(r->models.items[i]);
    }
    cti_pool_free(&r->pool);
    cti_free(r, sizeof *r);
}

/* ---- Planning ---- */

/* Per visit: the place after the last one that adds to its gradient or runs its hooks. */
static size_t *find_ready_places(reducer *r) {
    const cti_plan *plan = r->plan;
    size_t *ready = cti_pool_alloc(&r->pool, plan->count * sizeof *ready);
    for (size_t place = 0; ready && place < plan->count; place++) {
        const cti_visit *visit = plan->order[place];
        if (visit->node->hooks)
            ready[visit - plan->visits] = place + 1;
        for (int i = 0; visit->leads_on && i < visit->node->input_count; i++) {
            const cti_visit *receiver = cti_receiver(plan, visit->node, i);
            if (receiver)
                ready[receiver - plan->visits] = place + 1;
        }
    }
    return ready;
}

/* Stores where the next model's entries go. */
static void fill_buckets(reducer *r, const ct_data_parallel *model, const size_t *ready,
                         entry **next) {
    size_t filled = 0, limit = model->bucket_bytes < FIRST_BUCKET_BYTES ? model->bucket_bytes
                                                                        : FIRST_BUCKET_BYTES;
    bucket *open = NULL;
    for (int i = model->params.count; i-- > 0;) {
        ct_tensor *param = model->params.items[i];
        cti_visit *visit = cti_visit_of(r->plan, cti_as_traced(param));
        if (!param->node)
            continue;
        ct_dtype dtype = cti_wire_dtype(param->layout.dtype, CT_REDUCE_AVG);
        if (!open || dtype != cti_wire_dtype(open->entries->param->layout.dtype, CT_REDUCE_AVG)) {
            open = &r->buckets[r->bucket_count++];
            *open = (bucket){{model->group, CTI_GRADIENTS, CT_REDUCE_AVG, .tag = model->number},
                             .entries = *next};
            filled = 0;
        }
        entry *added = (*next)++;
        *added = (entry){.param = param, .visit = visit && visit->is_wanted ? visit : NULL};
        added->ready_at = added->visit ? ready[visit - r->plan->visits] : 0;
        r->completes[added->ready_at] = true;
        open->count++;
        open->exchange.tag = cti_mix_tag(open->exchange.tag, i + 1);
        open->ready_at = added->ready_at > open->ready_at ? added->ready_at : open->ready_at;
        filled += (size_t)param->numel * cti_itemsize(dtype);
        if (filled >= limit) {
            open = NULL;
            limit = model->bucket_bytes;
        }
    }
}

ct_status cti_attach_reducer(cti_plan *plan, ct_data_parallel *const *models, int count) {
    if (!cti_grad_disabled)
        return cti_fail(CT_ERROR_UNSUPPORTED,
                        "averaged gradients have no history, so a data-parallel "
                        "model cannot take create_graph; use autograd.grad");
    reducer *r = cti_alloc(sizeof *r);
    if (!r)
        return CT_ERROR_MEMORY;
    *r = (reducer){{.advance = advance, .finish = finish, .release = release}, .plan = plan};
    plan->follower = &r->follower;
    size_t most = 0;
    for (int i = 0; i < count; i++) {
        CTI_TRY(CTI_PUSH(&r->pool, r->models, models[i]));
        cti_count_up(&models[i]->refs);
        models[i]->is_in_pass = true;
        most += (size_t)models[i]->params.count;
    }
    entry *entries = cti_pool_alloc(&r->pool, most * sizeof *entries);
    r->buckets = cti_pool_alloc(&r->pool, most * sizeof(bucket));
    r->pieces = cti_pool_alloc(&r->pool, 2 * most * sizeof(ct_tensor *));
    r->follower.totals = cti_pool_alloc(&r->pool, most * sizeof(cti_total));
    r->completes = cti_pool_alloc(&r->pool, plan->count + 1);
    const size_t *ready = find_ready_places(r);
    if (!entries || !r->buckets || !r->pieces || !r->follower.totals || !r->completes || !ready)
        return CT_ERROR_MEMORY;
    for (int i = 0; i < count; i++)
        fill_buckets(r, models[i], ready, &entries);
    return CT_OK;
}
