/* A model whose gradients are averaged over a group. */
#ifndef COTAN_DIST_PARALLEL_H
#define COTAN_DIST_PARALLEL_H

#include "autograd/follower.h"
#include "dist/group.h"

typedef struct cti_held_tensors {
    ct_tensor **items; /* references */
    int count;
} cti_held_tensors;

struct ct_data_parallel {
    atomic_int refs;
    ct_data_parallel *next; /* an older one */
    ct_process_group *group;
    uint64_t number; /* among those of the group */
    cti_held_tensors params, buffers;
    /* For a binding whose modules may replace their buffers. It is called before they are shared.
     */
    ct_status (*refresh_buffers)(void *context, ct_data_parallel *parallel);
    void *refresh_context;
    size_t bucket_bytes;
    bool broadcasts_buffers;
    bool is_in_pass, is_retired;
    ct_tensor
        *mode; /* has no elements, and rank 1 while it syncs: something that graphs can guard */
    uint32_t traced_in; /* the first stamp of the trace that set `traced_syncs` */
    bool traced_syncs;
};

void cti_data_parallel_unref(ct_data_parallel *parallel);

/* While tracing, the graph comes to depend on it. */
bool cti_data_parallel_syncs(ct_data_parallel *parallel);

/* Whether some model's buckets may be leaving. */
bool cti_is_averaging(void);

/* For `refresh_buffers` to call. */
ct_status cti_data_parallel_set_buffers(ct_data_parallel *parallel, ct_tensor *const *buffers,
                                        int count);

/* The tensor that the pass knows a parameter by. A compiled function may have it as an argument. */
ct_tensor *cti_as_traced(ct_tensor *param);

/* Gives the buffers rank 0's values. It runs in a scope. */
ct_status cti_share_buffers(ct_data_parallel *parallel);

/* reducer.c: gives the plan a follower that averages the gradients of these models, in this order.
 * It takes references of its own. */
ct_status cti_attach_reducer(cti_plan *plan, ct_data_parallel *const *models, int count);

#endif
