#include "dist/group.h"

#include "base/lock.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/platform.h"
#include "tensor/scope.h"
#include <inttypes.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <time.h>

enum {
    DEFAULT_TIMEOUT_SECONDS = 1800,
    CHUNK_BYTES = 1 << 28, /* counts fit an int, and MPI's own copies stay small */
    YIELDING_NANOSECONDS = 20000000,
    NAP_NANOSECONDS = 50000,
};

const char *cti_exchange_name(cti_exchange_kind kind) {
    static const char *const names[] = {
        "barrier",           "all_reduce",        "broadcast",         "all_gather",
        "average_gradients", "data_parallel_new", "process_group_free"};
    return names[kind];
}

/* ---- Groups ---- */

static ct_process_group *latest;
static cti_mutex list_lock = CTI_MUTEX_INIT; /* also for each group's `user` */

ct_status cti_check_group(const char *function, const ct_process_group *group) {
    if (group)
        return CT_OK;
    return ct_error_status() != CT_OK ? cti_failed()
                                      : cti_fail(CT_ERROR_VALUE, "%s: the group is NULL", function);
}

ct_process_group *ct_process_group_new(const ct_transport *transport) {
    ct_transport own = {.size = sizeof own};
    if (cti_read_options("process_group_new", &own, sizeof own, transport) != CT_OK)
        return NULL;
    ct_process_group *group = NULL;
    if (!own.all_reduce || !own.broadcast || !own.all_gather || !own.test)
        cti_report(CT_ERROR_VALUE, "the transport is NULL, or lacks a function");
    else if (own.rank < 0 || own.rank >= own.world_size)
        cti_report(CT_ERROR_VALUE, "there is no rank %d among %d", own.rank, own.world_size);
    else
        group = cti_alloc(sizeof *group);
    if (group) {
        *group =
            (ct_process_group){.refs = 1, .transport = own, .timeout = DEFAULT_TIMEOUT_SECONDS};
        cti_lock(&list_lock);
        group->user = pthread_self();
        group->next = latest;
        latest = group;
        cti_unlock(&list_lock);
        return group;
    }
    cti_name_error("process_group_new");
    if (own.release)
        own.release(own.context, false);
    return NULL;
}

static void close_group(ct_process_group *group, bool is_clean) {
    if (!group->is_closed && group->transport.release)
        group->transport.release(group->transport.context, is_clean);
    group->is_closed = true;
    snprintf(group->failure, sizeof group->failure, "the process group was freed");
}

void cti_group_unref(ct_process_group *group) {
    if (!group || !cti_count_down(&group->refs))
        return;
    cti_lock(&list_lock);
    ct_process_group **link = &latest;
    while (*link && *link != group)
        link = &(*link)->next;
    *link = group->next;
    cti_unlock(&list_lock);
    close_group(group, false);
    cti_free(group, sizeof *group);
}

ct_work *cti_start_farewell(ct_process_group *group) {
    /* A rank may have much to do alone at the end, such as saving. */
    group->timeout = INFINITY;
    ct_work *work = cti_work_new(&(cti_exchange){.group = group, .kind = CTI_FAREWELL});
    if (!work || cti_enqueue(work) == CT_OK)
        return work;
    cti_work_unref(work);
    return NULL;
}

ct_status ct_process_group_free(ct_process_group *group) {
    if (!group)
        return CT_OK;
    ct_work *work = cti_start_farewell(group);
    ct_status status = work ? cti_await(work) : cti_failed();
    cti_work_unref(work);
    close_group(group, status == CT_OK);
    cti_group_unref(group);
    return status == CT_OK ? CT_OK : cti_name_error("process_group_free");
}

int ct_process_group_rank(const ct_process_group *group) {
    return cti_check_group("process_group_rank", group) == CT_OK ? group->transport.rank : -1;
}

int ct_process_group_size(const ct_process_group *group) {
    return cti_check_group("process_group_size", group) == CT_OK ? group->transport.world_size : -1;
}

ct_status ct_process_group_set_timeout(ct_process_group *group, double seconds) {
    CTI_TRY(cti_check_group("process_group_set_timeout", group));
    if (!(seconds > 0))
        return cti_fail(CT_ERROR_VALUE, "the timeout must be positive, not %g", seconds);
    group->timeout = seconds;
    return CT_OK;
}

/* ---- One exchange ---- */

ct_work *cti_work_new(const cti_exchange *exchange) {
    ct_work *work = cti_alloc(sizeof *work);
    if (work) {
        *work = (ct_work){.refs = 1, .exchange = *exchange};
        cti_group_ref(exchange->group);
    }
    return work;
}

void cti_work_unref(ct_work *work) {
    if (!work || !cti_count_down(&work->refs))
        return;
    cti_unref(work->buffer);
    cti_unref(work->target);
    cti_group_unref(work->exchange.group);
    cti_free(work, sizeof *work);
}

static ct_status send_claims(const ct_transport *transport, ct_work *work) {
    const cti_exchange *exchange = &work->exchange;
    int64_t *claims = work->claims;
    claims[CTI_CLAIM_KIND] = exchange->kind;
    claims[CTI_CLAIM_SETTING] = (int64_t)exchange->op + exchange->root;
    claims[CTI_CLAIM_DTYPE] = work->dtype;
    claims[CTI_CLAIM_COUNT] = work->count;
    claims[CTI_CLAIM_TAG] = (int64_t)exchange->tag;
    for (int i = 0; i < CTI_CLAIMS; i++)
        claims[CTI_CLAIMS + i] = ~claims[i];
    work->is_claimed = true;
    return transport->all_reduce(transport->context, claims, 2 * CTI_CLAIMS, CT_INT64,
                                 CT_REDUCE_MAX);
}

static ct_status check_claims(const ct_work *work) {
    int at = 0;
    while (at < CTI_CLAIMS && work->claims[at] == ~work->claims[CTI_CLAIMS + at])
        at++;
    if (at == CTI_CLAIMS)
        return CT_OK;
    int64_t most = work->claims[at], least = ~work->claims[CTI_CLAIMS + at];
    cti_exchange_kind kind = work->exchange.kind;
    if (at == CTI_CLAIM_KIND && most == CTI_FAREWELL)
        return cti_fail(CT_ERROR_COMMUNICATION,
                        "%s; it may have failed, or have had fewer batches than the others",
                        kind == CTI_FAREWELL ? "this rank has ended while another is still at work"
                                             : "another rank has ended");
    if (at == CTI_CLAIM_KIND && most < CTI_FAREWELL && least >= 0)
        return cti_fail(CT_ERROR_COMMUNICATION,
                        "the ranks are out of step: one is in %s while another is in %s",
                        cti_exchange_name((cti_exchange_kind)least),
                        cti_exchange_name((cti_exchange_kind)most));
    if (kind == CTI_MODEL_CHECK || kind == CTI_GRADIENTS)
        return cti_fail(
            CT_ERROR_COMMUNICATION, "the ranks' models differ in %s",
            kind == CTI_GRADIENTS
                ? "the parameters that the backward pass trains"
                : "their settings, or in the number, shapes or dtypes of their tensors");
    if (at == CTI_CLAIM_DTYPE)
        return cti_fail(CT_ERROR_COMMUNICATION, "the ranks' dtypes differ: %s and %s",
                        ct_dtype_name((ct_dtype)least), ct_dtype_name((ct_dtype)most));
    if (at == CTI_CLAIM_COUNT)
        return cti_fail(CT_ERROR_COMMUNICATION,
                        "the ranks' sizes differ: from %" PRId64 " to %" PRId64 " elements", least,
                        most);
    return cti_fail(CT_ERROR_COMMUNICATION, "the ranks' %s differ",
                    at == CTI_CLAIM_TAG     ? "tensors"
                    : kind == CTI_BROADCAST ? "roots"
                                            : "reductions");
}

static size_t buffer_bytes(const ct_work *work) {
    return work->buffer ? (size_t)work->buffer->numel * cti_itemsize(work->buffer->layout.dtype)
                        : 0;
}

static ct_status send_chunk(const ct_transport *transport, ct_work *work) {
    const cti_exchange *exchange = &work->exchange;
    ct_dtype dtype = work->buffer->layout.dtype;
    char *data = (char *)cti_data(work->buffer) + work->sent;
    size_t total = buffer_bytes(work), left = total - work->sent;
    int root = exchange->root;
    if (exchange->kind == CTI_ALL_GATHER) {
        size_t share = total / (size_t)transport->world_size;
        if (total <= CHUNK_BYTES) {
            work->sent = total;
            return transport->all_gather(transport->context, data, (int)share);
        }
        root = (int)(work->sent / share); /* each rank broadcasts its share in turn */
        left = share - work->sent % share;
    }
    size_t bytes = left < CHUNK_BYTES ? left : CHUNK_BYTES;
    work->sent += bytes;
    if (!cti_is_reduction(exchange))
        return transport->broadcast(transport->context, data, (int)bytes, root);
    return transport->all_reduce(transport->context, data, (int)(bytes / cti_itemsize(dtype)),
                                 dtype,
                                 exchange->op == CT_REDUCE_AVG ? CT_REDUCE_SUM : exchange->op);
}

/* ---- The queue ---- */

static void end_first(ct_process_group *group, ct_status status) {
    ct_work *work = group->first;
    group->first = work->next;
    work->is_done = true;
    work->status = status;
    if (status != CT_OK)
        snprintf(work->message, sizeof work->message, "%s", ct_error());
    /* MPI cannot cancel a collective, so memory that it may yet write to is never freed. */
    if (group->is_in_flight)
        group->abandoned = work;
    else
        cti_work_unref(work);
    group->is_in_flight = false;
}

static void break_down(ct_process_group *group, ct_status status) {
    snprintf(group->failure, sizeof group->failure, "the process group failed earlier: %.250s",
             ct_error());
    while (group->first)
        end_first(group, status);
}

/* Takes the first exchange one step further. False if it has to wait. */
static bool step(ct_process_group *group) {
    const ct_transport *transport = &group->transport;
    ct_work *work = group->first;
    ct_status status = CT_OK;
    if (group->is_in_flight) {
        bool is_done = false;
        status = transport->test(transport->context, &is_done);
        if (status == CT_OK && !is_done)
            return false;
        group->is_in_flight = status != CT_OK;
    } else if (work->is_claimed && !work->is_agreed) {
        work->is_agreed = true;
        if (check_claims(work) != CT_OK)
            end_first(group, CT_ERROR_COMMUNICATION);
    } else if (!work->is_claimed || work->sent < buffer_bytes(work)) {
        group->is_in_flight = true;
        status = work->is_claimed ? send_chunk(transport, work) : send_claims(transport, work);
    } else {
        end_first(group, work->deliver ? work->deliver(work) : CT_OK);
    }
    if (status != CT_OK)
        break_down(group, status);
    return true;
}

/* A binding's lock may pass to another thread while the transport runs, hence `is_busy`. */
void cti_poll(ct_process_group *group) {
    if (atomic_exchange(&group->is_busy, true))
        return;
    cti_interruption outer = cti_host_scope_enter();
    while (group->first && !group->is_closed && step(group))
        continue;
    cti_host_scope_leave(outer);
    group->is_busy = false;
}

/* A reference to one of the groups with work from this thread, or NULL past the last. */
static ct_process_group *group_at_work(int place) {
    cti_lock(&list_lock);
    ct_process_group *each = latest;
    while (each && !(pthread_equal(each->user, pthread_self()) && each->first && place-- == 0))
        each = each->next;
    if (each)
        cti_group_ref(each);
    cti_unlock(&list_lock);
    return each;
}

void cti_poll_all(ct_process_group *group) {
    cti_poll(group);
    ct_process_group *other = NULL;
    for (int place = 0; (other = group_at_work(place)); place++) {
        if (other != group)
            cti_poll(other);
        cti_group_unref(other);
    }
}

ct_status cti_enqueue(ct_work *work) {
    ct_process_group *group = work->exchange.group;
    if (atomic_exchange(&group->is_busy, true))
        return cti_fail(CT_ERROR_STATE, "another thread is using the process group");
    bool is_usable = !group->failure[0];
    if (is_usable) {
        cti_lock(&list_lock);
        group->user = pthread_self();
        cti_unlock(&list_lock);
        cti_count_up(&work->refs);
        *(group->first ? &group->last->next : &group->first) = work;
        group->last = work;
    }
    group->is_busy = false;
    if (!is_usable)
        return cti_fail(CT_ERROR_COMMUNICATION, "%s", group->failure);
    cti_poll(group);
    return CT_OK;
}

/* Ranks may share cores, so a waiting one gives way. It naps only while a peer has yet to come. */
ct_status cti_await(ct_work *work) {
    ct_process_group *group = work->exchange.group;
    int64_t start = cti_monotonic_nanoseconds();
    for (cti_poll(group); !work->is_done; cti_poll_all(group)) {
        int64_t waited = cti_monotonic_nanoseconds() - start;
        if (group->is_closed)
            return cti_fail(CT_ERROR_COMMUNICATION, "%s", group->failure);
        if ((double)waited > 1e9 * group->timeout && !atomic_exchange(&group->is_busy, true)) {
            break_down(group, cti_fail(CT_ERROR_COMMUNICATION,
                                       "timed out after waiting %g seconds for the other ranks",
                                       group->timeout));
            group->is_busy = false;
        } else if (waited > YIELDING_NANOSECONDS && !work->is_agreed) {
            nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
        } else {
            sched_yield();
        }
    }
    return work->status == CT_OK ? CT_OK : cti_fail(work->status, "%s", work->message);
}
