#include "dist/exchange.h"

#include "base/memory.h"
#include "dispatch/place.h"
#include "dispatch/trace/trace.h"
#include "dist/packing.h"
#include "ops/family.h"
#include <string.h>

typedef struct cti_traced_exchange {
    cti_effect start, nudge, finish;
    cti_exchange exchange;
    ct_work *running; /* a run that fails between the halves leaves it here */
} traced;

#define TRACED_OF(effect, member) ((traced *)((char *)(effect)-offsetof(traced, member)))

static ct_status run_start(cti_effect *effect, ct_tensor *const *tensors, int count) {
    traced *own = TRACED_OF(effect, start);
    cti_work_unref(own->running);
    own->running = cti_post(&own->exchange, tensors, count, NULL);
    return own->running ? CT_OK : cti_name_error(effect->name);
}

static ct_status run_nudge(cti_effect *effect, ct_tensor *const *tensors, int count) {
    (void)tensors;
    (void)count;
    cti_poll(TRACED_OF(effect, nudge)->exchange.group);
    return CT_OK;
}

static ct_status run_finish(cti_effect *effect, ct_tensor *const *tensors, int count) {
    traced *own = TRACED_OF(effect, finish);
    ct_work *work = own->running;
    own->running = NULL;
    ct_status status =
        work ? cti_await(work) : cti_fail(CT_ERROR_STATE, "another thread is running this graph");
    status = status == CT_OK ? cti_unpack(work, tensors, count) : status;
    cti_work_unref(work);
    return status == CT_OK ? CT_OK : cti_name_error(own->start.name);
}

static void release_traced(cti_effect *effect) {
    cti_work_unref(TRACED_OF(effect, start)->running);
    cti_group_unref(TRACED_OF(effect, start)->exchange.group);
}

ct_status cti_start_exchange(const cti_exchange *exchange, ct_tensor *const *tensors, int count,
                             cti_pending *pending) {
    if (!cti_tracing()) {
        *pending = (cti_pending){.work = cti_post(exchange, tensors, count, NULL)};
        return pending->work ? CT_OK : cti_failed();
    }
    cti_trace *trace = cti_current_trace;
    traced made = {.start = {.name = cti_exchange_name(exchange->kind),
                             .run = run_start,
                             .release = release_traced,
                             .communicates = true},
                   .nudge = {.name = "poll", .run = run_nudge, .communicates = true},
                   .finish = {.name = "wait", .run = run_finish, .communicates = true},
                   .exchange = *exchange};
    traced *own = cti_pool_copy(trace->pool, &made, sizeof made);
    *pending = (cti_pending){.traced = own};
    CTI_TRY(own ? CTI_PUSH(trace->pool, trace->family->effects, &own->start) : CT_ERROR_MEMORY);
    cti_group_ref(exchange->group);
    return cti_trace_communication(&own->start, tensors, count, false);
}

ct_status cti_nudge_exchange(const cti_pending *pending) {
    if (pending->traced)
        return cti_trace_communication(&pending->traced->nudge, NULL, 0, false);
    cti_poll(pending->work->exchange.group);
    return CT_OK;
}

/* A graph's effect fills memory of the CPU, which is then moved. */
ct_status cti_finish_exchange(const cti_pending *pending, ct_tensor **tensors, int count) {
    CTI_TRY(pending->work ? cti_await(pending->work) : CT_OK);
    uint8_t *devices =
        pending->work ? NULL : cti_pool_alloc(cti_current_trace->pool, (size_t)count + 1);
    if (!pending->work && !devices)
        return CT_ERROR_MEMORY;
    for (int i = 0; i < count; i++) {
        cti_layout layout;
        cti_layout_like(&layout, tensors[i]->layout.dtype, &tensors[i]->layout);
        if (devices)
            devices[i] = tensors[i]->device;
        tensors[i] = cti_scoped(cti_tensor_new_on(devices ? CTI_CPU : tensors[i]->device, &layout));
        if (!tensors[i])
            return cti_failed();
    }
    if (pending->work)
        return cti_unpack(pending->work, tensors, count);
    CTI_TRY(cti_trace_communication(&pending->traced->finish, tensors, count, true));
    for (int i = 0; i < count; i++)
        if (!(tensors[i] = cti_moved_to(devices[i], tensors[i])))
            return cti_failed();
    return CT_OK;
}

ct_status cti_exchange_into(const cti_exchange *exchange, ct_tensor *const *tensors,
                            ct_tensor *const *targets, int count) {
    size_t bytes = ((size_t)count + 1) * sizeof(ct_tensor *);
    ct_tensor **results = cti_alloc(bytes);
    if (!results)
        return CT_ERROR_MEMORY;
    for (int i = 0; i < count; i++)
        results[i] = targets[i];
    bool was_enabled = ct_set_grad_enabled(false);
    cti_pending pending;
    ct_status status = cti_start_exchange(exchange, tensors, count, &pending);
    status = status == CT_OK ? cti_finish_exchange(&pending, results, count) : status;
    for (int i = 0; i < count && status == CT_OK; i++)
        status = ct_copy_(targets[i], results[i]);
    ct_set_grad_enabled(was_enabled);
    cti_work_unref(pending.work);
    cti_free((void *)results, bytes);
    return status;
}
