/* A trace that stays open between the host's calls. */
#include "compiler/boundary.h"

struct cti_draft {
    cti_trace *trace;
    CTI_LIST(ct_tensor *) args; /* examples, whose memory is never touched */
};

cti_draft *cti_draft_new(void) {
    cti_family *family = cti_family_new(false);
    cti_draft *draft = family ? cti_pool_alloc(&family->graph.pool, sizeof *draft) : NULL;
    if (draft)
        draft->trace = cti_trace_new(family);
    if (draft && draft->trace)
        return draft;
    cti_family_unref(family);
    return NULL;
}

ct_status cti_draft_enter(cti_draft *draft) {
    if (cti_tracing())
        return cti_fail(CT_ERROR_STATE, "a graph cannot be built while another is");
    cti_resume_tracing(draft->trace);
    cti_set_undone(draft->trace->top, false);
    return CT_OK;
}

void cti_draft_leave(cti_draft *draft) {
    cti_pause_tracing();
    cti_set_undone(draft->trace->top, true);
}

ct_tensor *cti_draft_input(cti_draft *draft, ct_dtype dtype, int rank, const int64_t *shape) {
    cti_trace *trace = draft->trace;
    void *paused = cti_pause_tracing();
    cti_layout layout;
    ct_tensor *example = cti_layout_init(&layout, dtype, rank, shape) == CT_OK
                             ? cti_keep_in_trace(trace, cti_tensor_new(&layout))
                             : NULL;
    cti_resume_tracing(paused);
    ct_tensor *seen = example ? cti_add_argument(trace, example, draft->args.count) : NULL;
    if (seen)
        cti_remember_failure(trace, CTI_PUSH(trace->pool, draft->args, example));
    return seen ? cti_ref(seen) : NULL;
}

cti_program *cti_draft_program(cti_draft *draft, ct_tensor *const *outputs, int count, int device) {
    if (cti_draft_enter(draft) != CT_OK)
        return NULL;
    cti_tensor_list list = {(ct_tensor **)outputs, (size_t)count, 0};
    return cti_program_of(draft->trace, draft->args.items, draft->args.count, &list, NULL, false,
                          true, cti_has_devices() ? device : CTI_NOWHERE);
}

void cti_draft_free(cti_draft *draft) {
    if (!draft)
        return;
    cti_family *family = draft->trace->family;
    cti_trace_free(draft->trace);
    cti_family_unref(family);
}
