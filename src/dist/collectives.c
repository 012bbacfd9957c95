/* The public collectives. */
#include "dispatch/history.h"
#include "dispatch/run.h"
#include "dist/exchange.h"
#include "dist/packing.h"
#include "ops/family.h"

/* A graph does it all in one place, so the handle is one that is done. */
static ct_status trace_collective(const cti_exchange *exchange, ct_tensor *x, ct_tensor *target,
                                  ct_work **handle) {
    cti_scope_enter();
    ct_status status = cti_exchange_into(exchange, &x, &target, x != NULL);
    cti_scope_leave(NULL);
    if (status != CT_OK || !handle)
        return status;
    if (!(*handle = cti_work_new(exchange)))
        return CT_ERROR_MEMORY;
    (*handle)->is_done = true;
    return CT_OK;
}

static ct_status run_collective(const cti_exchange *exchange, ct_tensor *x, ct_tensor *target,
                                ct_work **handle) {
    if (x && (!x->storage->data || !target->storage->data))
        return cti_refuse_leak();
    ct_work *work = cti_post(exchange, &x, x != NULL, target);
    if (!work)
        return cti_failed();
    if (target)
        cti_count_write(target);
    if (!handle)
        return ct_work_wait(work);
    *handle = work;
    return CT_OK;
}

static ct_status check_arguments(const cti_exchange *exchange, const ct_tensor *x,
                                 const ct_tensor *target) {
    int size = exchange->group->transport.world_size;
    if ((unsigned)exchange->op > CT_REDUCE_MAX)
        return cti_fail(CT_ERROR_VALUE, "%d is no reduction", (int)exchange->op);
    if (exchange->op == CT_REDUCE_AVG && x->layout.dtype == CT_BOOL)
        return cti_fail(CT_ERROR_DTYPE, "bools have no average; convert them first");
    if (exchange->root < 0 || exchange->root >= size)
        return cti_fail(CT_ERROR_VALUE, "there is no rank %d among %d", exchange->root, size);
    if (exchange->kind == CTI_ALL_GATHER) {
        CTI_TRY(cti_require_dtype("the output", target, x->layout.dtype));
        if (target->numel % size != 0 || target->numel / size != x->numel)
            return cti_fail(CT_ERROR_SHAPE, "the output is %s, which is not %d times %s",
                            CTI_SHAPE(target), size, CTI_SHAPE(x));
    }
    return cti_check_writable(target);
}

static ct_status collective(const cti_exchange *exchange, ct_tensor *x, ct_tensor *target,
                            ct_work **handle) {
    const char *name = cti_exchange_name(exchange->kind);
    if (handle)
        *handle = NULL;
    CTI_TRY(cti_check_group(name, exchange->group));
    if (exchange->kind != CTI_BARRIER) {
        CTI_TRY(cti_check_and_refresh(name, x));
        CTI_TRY(cti_check_and_refresh(name, target));
        if (check_arguments(exchange, x, target) != CT_OK)
            return cti_name_error(name);
    }
    ct_status status =
        (cti_tracing() ? trace_collective : run_collective)(exchange, x, target, handle);
    return status == CT_OK ? CT_OK : cti_name_error(name);
}

ct_status ct_all_reduce_(ct_tensor *x, ct_reduce_op op, ct_process_group *group, ct_work **work) {
    return collective(&(cti_exchange){group, CTI_ALL_REDUCE, .op = op}, x, x, work);
}

ct_status ct_broadcast_(ct_tensor *x, int root, ct_process_group *group, ct_work **work) {
    return collective(&(cti_exchange){group, CTI_BROADCAST, .root = root}, x, x, work);
}

ct_status ct_all_gather_(ct_tensor *gathered, ct_tensor *x, ct_process_group *group,
                         ct_work **work) {
    return collective(&(cti_exchange){.group = group, CTI_ALL_GATHER}, x, gathered, work);
}

ct_status ct_barrier(ct_process_group *group, ct_work **work) {
    return collective(&(cti_exchange){.group = group, CTI_BARRIER}, NULL, NULL, work);
}

bool ct_work_is_done(ct_work *work) {
    if (work && !work->is_done)
        cti_poll_all(work->exchange.group);
    return !work || work->is_done;
}

ct_status ct_work_wait(ct_work *work) {
    if (!work)
        return cti_failed();
    ct_status status =
        cti_await(work) == CT_OK ? CT_OK : cti_name_error(cti_exchange_name(work->exchange.kind));
    cti_work_unref(work);
    return status;
}
