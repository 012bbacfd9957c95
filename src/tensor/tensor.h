/* A tensor: a strided view of a storage. */
#ifndef COTAN_TENSOR_TENSOR_H
#define COTAN_TENSOR_TENSOR_H

#include "base/error.h"
#include "tensor/dtype.h"
#include "tensor/layout.h"
#include "tensor/storage.h"

struct ct_tensor {
    atomic_int refs;
    bool contiguous;  /* row-major; derived from the layout, as numel is */
    bool weak;        /* a host number, which does not widen other operands */
    bool unversioned; /* `.data` or a view of it: its writes are hidden from the tape */
    bool is_view;
    int64_t numel;
    cti_storage *storage; /* NULL where the tape kept only the layout */

    /* The dispatcher's. */
    cti_attachment *node;      /* where its gradient goes; NULL if it needs none */
    cti_attachment *grad_slot; /* holds `.grad` */
    ct_tensor *base;           /* the tensor whose history this view shares */
    uint32_t epoch;            /* counts changes of history; a view has the base's that it saw */
    int node_output;
    bool untracked; /* shares memory with a history that a write through it could not update */

    uint8_t device; /* its storage's, which it keeps when that goes; see tensor/device.h */
    bool placeless; /* on the CPU, but goes with any device, as a generator's state does */

    atomic_int scope_claims; /* how many of the references belong to scopes */
    atomic_uint scope_slot;  /* where the latest of them is, as a hint */
    uint32_t birth;          /* see tensor/tracing.h */
    void *host;              /* the binding's object for this tensor, not owned */

    cti_layout layout;
};

/* These return a reference that no scope owns, or NULL with the error set. */

/* A dense `layout` over new, uninitialized storage, which has no data while tracing. Its offset
 * must be 0. The first puts it on cti_device_now(). */
ct_tensor *cti_tensor_new(const cti_layout *layout);
ct_tensor *cti_tensor_new_on(int device, const cti_layout *layout);

/* Row-major and uninitialized, on the CPU and always with data. It checks the shape. */
ct_tensor *cti_tensor_empty(ct_dtype dtype, int rank, const int64_t *shape);

/* `layout` over an existing storage, or over none. It has no history and no base. */
ct_tensor *cti_tensor_over(cti_storage *storage, const cti_layout *layout);

/* Weak tensors of rank 0. */
ct_tensor *cti_weak_float(double value);
ct_tensor *cti_weak_int(int64_t value, ct_dtype dtype); /* CT_INT64 or CT_BOOL */

/* A weak tensor never changes, so the tape can share it. */
static inline void cti_make_weak(ct_tensor *tensor) {
    tensor->weak = tensor->storage->read_only = true;
}

/* Changes what the tensor views. */
void cti_tensor_rebind(ct_tensor *tensor, cti_storage *storage, const cti_layout *layout);

/* Fills `view`, on the caller's stack, with another layout over the tensor's memory. It is only
 * good for handing to kernels, and needs no release. */
void cti_borrow_view(ct_tensor *view, const ct_tensor *tensor, const cti_layout *layout);

void cti_tensor_destroy(ct_tensor *tensor);

static inline ct_tensor *cti_ref(ct_tensor *tensor) {
    cti_count_up(&tensor->refs);
    return tensor;
}

/* Ends a reference that no scope owns. NULL is ignored. */
static inline void cti_unref(ct_tensor *tensor) {
    if (tensor && cti_count_down(&tensor->refs))
        cti_tensor_destroy(tensor);
}

static inline void *cti_data(const ct_tensor *tensor) {
    return tensor->storage->data +
           tensor->layout.offset * (int64_t)cti_itemsize(tensor->layout.dtype);
}

/* False only if the two share no byte. */
bool cti_may_share_memory(const ct_tensor *a, const ct_tensor *b);

/* True if each element of one is the same memory as that element of the other. */
bool cti_same_elements(const ct_tensor *a, const ct_tensor *b);

/* For messages: the tensor's shape and the name of its dtype. */
#define CTI_SHAPE(tensor) (cti_shape_text((tensor)->layout.rank, (tensor)->layout.shape).text)
#define CTI_DTYPE(tensor) ct_dtype_name((tensor)->layout.dtype)

extern ct_tensor cti_none; /* what ct_none() returns; inside the library, absent means NULL */

/* Fails for NULL, leaving the message alone, and for ct_none(), naming `function`. */
ct_status cti_check_tensor(const char *function, const ct_tensor *tensor);

#endif
