/* The steps of applying an op that its plain and in-place forms share. */
#ifndef COTAN_DISPATCH_RUN_H
#define COTAN_DISPATCH_RUN_H

#include "dispatch/dispatch.h"
#include "dispatch/trace/hooks.h"

typedef struct cti_call {
    cti_op *op; /* after `variant` */
    const cti_arg *args;
    int count;
    bool records; /* grad mode is on and a tensor requires grad */
    bool is_traced;
    int device;
    int64_t elements;  /* in all of its tensors, as a measure of the work */
    ct_dtype promoted; /* of an elementwise op's operands, once inferred */
    bool weak;         /* they all are, and the result is to be */
} cti_call;

/* Checks the tensors among the arguments, and fills `call`. Its failures are already named. */
ct_status cti_begin_call(cti_call *call, cti_op *op, const cti_arg *args, int count);

/* Applies the op to new outputs. */
ct_status cti_finish_call(cti_call *call, ct_tensor **outputs);

/* For an op with `opcode` or `infer`. */
ct_status cti_infer(cti_call *call, cti_layout *outputs);

/* Whether cti_run_kernel can compute this call, without the decomposition. */
bool cti_has_kernel(const cti_call *call);

ct_status cti_run_kernel(const cti_call *call, ct_tensor *const *outputs);

/* While set, this thread's kernels skip the long-kernel hooks, so a binding keeps its lock. Returns
 * the setting that it had. */
bool cti_keep_host_lock(bool keep);

/* The long-kernel hooks, for other work. Pass on what the first returns. */
void *cti_enter_long_work(void);
void cti_leave_long_work(void *token);

/* Copies `from` into `to`, broadcasting and converting it, with no checks and no history. */
ct_status cti_run_copy(ct_tensor *to, ct_tensor *from);

/* Fails for read-only memory, and for a tensor whose elements share memory. */
ct_status cti_check_writable(const ct_tensor *tensor);

static inline void cti_count_write(const ct_tensor *tensor) {
    atomic_uint *version = &tensor->storage->version;
    if (cti_tracing())
        cti_trace_write_count(tensor);
    else if (!tensor->unversioned)
        atomic_store_explicit(version, atomic_load_explicit(version, memory_order_relaxed) + 1,
                              memory_order_relaxed);
}

#endif
