/* Training in several processes: collectives, and data parallelism.
 *
 * The library is linked with no MPI. It works over a ct_transport, which <cotan/mpi.h> fills in
 * your own program from the MPI that you have.
 *
 * All ranks make the same collective calls on a group, in the same order, from one thread at a
 * time. If they disagree on the call, the dtype or the size, it fails on all of them with
 * CT_ERROR_COMMUNICATION and changes nothing. Tensors may have any strides and lie on any device.
 * Collectives record no history. They work in a compiled function, which then cannot be saved. */
#ifndef COTAN_DISTRIBUTED_H
#define COTAN_DISTRIBUTED_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum ct_reduce_op {
    CT_REDUCE_SUM = 0, /* of bools, whether any is true */
    CT_REDUCE_AVG = 1, /* of integers, rounded towards 0; not of bools */
    CT_REDUCE_PRODUCT = 2,
    CT_REDUCE_MIN = 3, /* in this and the next, a NaN wins */
    CT_REDUCE_MAX = 4,
} ct_reduce_op;

/* ---- Process groups ---- */

/* How ranks reach each other. The first three functions start an exchange in place, on at most 1
 * GiB of the CPU's memory, and need not wait for it. Only one is under way at a time. Report
 * failure by ct_set_error. */
typedef struct ct_transport {
    size_t size; /* sizeof(ct_transport) */
    int rank, world_size;
    /* `dtype` is int32, int64, float32 or float64, and `op` is never CT_REDUCE_AVG. */
    ct_status (*all_reduce)(void *context, void *data, int count, ct_dtype dtype, ct_reduce_op op);
    ct_status (*broadcast)(void *context, void *data, int bytes, int root);
    /* `data` has `bytes` for each rank, and this rank's are filled. */
    ct_status (*all_gather)(void *context, void *data, int bytes);
    /* Helps the exchange along without waiting, and stores whether it has ended. */
    ct_status (*test)(void *context, bool *is_done);
    /* Optional, and called once, on failure too. If `is_clean` is false, the ranks are out of step
     * or an exchange is still under way. */
    void (*release)(void *context, bool is_clean);
    void *context;
} ct_transport;

typedef struct ct_process_group ct_process_group;

/* Copies the table. NULL on failure. A NULL group makes a call fail and leaves the message alone.
 */
CT_API ct_process_group *ct_process_group_new(const ct_transport *transport);

/* A collective, which frees the group whatever it returns. It fails if another rank is still at
 * work, whose call then fails too. NULL is ignored. */
CT_API ct_status ct_process_group_free(ct_process_group *group);

CT_API int ct_process_group_rank(const ct_process_group *group); /* both are -1 on failure */
CT_API int ct_process_group_size(const ct_process_group *group);

/* How long a rank waits for an exchange: 1800 seconds at first, and infinity is allowed. After a
 * timeout or a failure of the transport, all calls on the group fail. */
CT_API ct_status ct_process_group_set_timeout(ct_process_group *group, double seconds);

/* ---- Collectives ---- */

/* A collective that is under way. Each function below waits if `work` is NULL. Otherwise it stores
 * a handle there, and the tensor that it writes must be left alone until that is done. */
typedef struct ct_work ct_work;

/* Combines `x` over the ranks. Half types are combined in float32, and rounded once. */
CT_API ct_status ct_all_reduce_(ct_tensor *x, ct_reduce_op op, ct_process_group *group,
                                ct_work **work);

CT_API ct_status ct_broadcast_(ct_tensor *x, int root, ct_process_group *group, ct_work **work);

/* Fills `gathered`, in row-major order, with the elements of each rank's `x` in turn. */
CT_API ct_status ct_all_gather_(ct_tensor *gathered, ct_tensor *x, ct_process_group *group,
                                ct_work **work);

CT_API ct_status ct_barrier(ct_process_group *group, ct_work **work);

/* Helps it along, and says whether ct_work_wait would return at once. */
CT_API bool ct_work_is_done(ct_work *work);

/* Waits, ends the handle, and returns how the collective went. */
CT_API ct_status ct_work_wait(ct_work *work);

/* ---- Data parallelism ---- */

typedef struct ct_data_parallel ct_data_parallel;

typedef struct ct_data_parallel_options {
    size_t size;
    ct_tensor *const *buffers; /* tensors that are not trained, such as batch norm's statistics */
    int buffer_count;
    bool broadcast_buffers; /* true; give them rank 0's values after each averaging pass too */
    bool broadcast_first;   /* true; false if all ranks have the same values already */
    size_t bucket_bytes;    /* 25 MiB; the first bucket is sent at 1 MiB, if that is less */
} ct_data_parallel_options;

CT_API void ct_data_parallel_options_init(ct_data_parallel_options *options, size_t size);

/* A collective. It checks that the ranks' tensors agree in shape and dtype, and gives them rank 0's
 * values. From then on, each ct_backward that reaches one of `params` is a collective too, compiled
 * or not. It leaves in each `.grad` the mean over the ranks, where a rank that has none counts as
 * zero, and leaves none if no rank has one. List `params` in the order of their use: gradients are
 * sent from the last to the first. Make it before compiling the step. NULL on failure. */
CT_API ct_data_parallel *ct_data_parallel_new(ct_process_group *group, ct_tensor *const *params,
                                              int count, const ct_data_parallel_options *options);

/* While this is false, backward passes add up gradients locally, and the next one that averages
 * includes them. A compiled function keeps a graph for each setting. */
CT_API ct_status ct_data_parallel_set_sync(ct_data_parallel *parallel, bool syncs);

/* For a network that may use no parameter on some ranks. It gives the float tensor `output` again,
 * with a history through which a backward pass takes part in the averaging. In grad mode it
 * fails once a later model has taken one of the parameters, which ends this one's averaging. */
CT_API ct_tensor *ct_data_parallel_output(ct_data_parallel *parallel, ct_tensor *output);

/* Ends the averaging. NULL is ignored. */
CT_API void ct_data_parallel_free(ct_data_parallel *parallel);

#ifdef __cplusplus
}
#endif
#endif
