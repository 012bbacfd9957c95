#include "dispatch/deferred.h"

#include "base/memory.h"
#include <string.h>

/* What the values of one first run share. It owns them, and each that the tape has keeps it. */
typedef struct segment {
    atomic_int refs;
    cti_repeatable *code;
    cti_deferred *first;
    bool is_running;
} segment;

struct cti_deferred {
    segment *segment;
    cti_deferred *next;
    _Atomic(cti_storage *) storage; /* NULL between the runs */
    _Atomic(ct_tensor *) stand_in;  /* while the first run lasts */
    atomic_bool is_dropped;
    cti_layout layout;
};

struct cti_deferral {
    segment *segment;
    cti_deferred **next; /* the link to the value that is saved next */
    bool is_again;
};

_Thread_local cti_deferral *cti_current_deferral;

static void set_storage(cti_deferred *deferred, cti_storage *storage) {
    if (storage)
        cti_storage_ref(storage);
    cti_storage_unref(atomic_exchange(&deferred->storage, storage));
}

static void forget_memory(const segment *own) {
    for (cti_deferred *deferred = own->first; deferred; deferred = deferred->next) {
        set_storage(deferred, NULL);
        ct_tensor *stand_in = atomic_exchange(&deferred->stand_in, NULL);
        /* Beside its node, a rule may have handed it on, as a gradient. */
        if (stand_in && stand_in->refs == 2)
            cti_tensor_rebind(stand_in, NULL, &stand_in->layout);
        cti_unref(stand_in);
    }
}

static void unref_segment(segment *own) {
    if (!cti_count_down(&own->refs))
        return;
    while (own->first) {
        cti_deferred *deferred = own->first;
        own->first = deferred->next;
        set_storage(deferred, NULL);
        cti_free(deferred, sizeof *deferred);
    }
    own->code->release(own->code);
    cti_free(own, sizeof *own);
}

static ct_status report_divergence(void) {
    return cti_fail(CT_ERROR_STATE,
                    "checkpoint: the function did other work when it ran again for the backward "
                    "pass; it must not depend on anything that changes in between");
}

static ct_status run_segment(segment *own, bool is_again) {
    cti_deferral deferral = {own, &own->first, is_again}, *outer = cti_current_deferral;
    cti_current_deferral = &deferral;
    own->is_running = true;
    ct_status status = own->code->run(own->code, is_again);
    own->is_running = false;
    cti_current_deferral = outer;
    return status == CT_OK && *deferral.next ? report_divergence() : status;
}

ct_status cti_run_deferring(cti_repeatable *code) {
    segment *own = cti_alloc(sizeof *own);
    if (!own) {
        code->release(code);
        return cti_name_error("checkpoint");
    }
    *own = (segment){.refs = 1, .code = code};
    ct_status status = run_segment(own, false);
    forget_memory(own);
    unref_segment(own);
    return status;
}

static bool same_layout(const cti_layout *a, const cti_layout *b) {
    return a->dtype == b->dtype && a->offset == b->offset && cti_same_shape(a, b) &&
           memcmp(a->strides, b->strides, (size_t)a->rank * sizeof *a->strides) == 0;
}

ct_status cti_defer(ct_tensor *tensor, cti_deferred **deferred) {
    cti_deferral *deferral = cti_current_deferral;
    cti_deferred *entry = *deferral->next;
    *deferred = NULL;
    if (!deferral->is_again) {
        entry = *deferred = *deferral->next = cti_alloc(sizeof *entry);
        if (!entry)
            return CT_ERROR_MEMORY;
        *entry = (cti_deferred){
            .segment = deferral->segment, .stand_in = cti_ref(tensor), .layout = tensor->layout};
        cti_count_up(&entry->segment->refs);
    } else if (!entry || !same_layout(&entry->layout, &tensor->layout)) {
        return report_divergence();
    }
    /* The first run keeps it too while that lasts, since the code may take derivatives itself. */
    if (!entry->is_dropped)
        set_storage(entry, tensor->storage);
    deferral->next = &entry->next;
    return CT_OK;
}

cti_storage *cti_deferred_storage(cti_deferred *deferred) {
    segment *own = deferred->segment;
    if (!deferred->storage &&
        (own->is_running ? report_divergence() : run_segment(own, true)) != CT_OK)
        forget_memory(own);
    return deferred->storage;
}

void cti_deferred_drop(cti_deferred *deferred) {
    deferred->is_dropped = true;
    set_storage(deferred, NULL);
    cti_unref(atomic_exchange(&deferred->stand_in, NULL));
    unref_segment(deferred->segment);
}
