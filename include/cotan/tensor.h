/* Tensors: making them, owning them and reading them.
 *
 * Every returned tensor is a reference that ct_release ends. An open scope releases those that
 * are left, except the ones passed to ct_keep. Arguments are only borrowed.
 *
 * A NULL tensor always means failure. A call that is handed one fails too and leaves the message
 * alone, so one check covers a whole expression. */
#ifndef COTAN_TENSOR_H
#define COTAN_TENSOR_H

#include <cotan/base.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ct_tensor ct_tensor;

enum { CT_MAX_RANK = 16 };

typedef enum ct_dtype {
    CT_BOOL = 0, /* one byte, 0 or 1 */
    CT_UINT8 = 1,
    CT_INT8 = 2,
    CT_INT16 = 3,
    CT_INT32 = 4,
    CT_INT64 = 5,
    CT_FLOAT16 = 6,
    CT_BFLOAT16 = 7,
    CT_FLOAT32 = 8,
    CT_FLOAT64 = 9,
} ct_dtype;

/* "float32" and so on, or NULL for a number that is no dtype. */
CT_API const char *ct_dtype_name(ct_dtype dtype);

/* The bytes in one element, or 0 for a number that is no dtype. */
CT_API size_t ct_dtype_size(ct_dtype dtype);

/* The dtype of an op on tensors of these two dtypes, by PyTorch's rules. */
CT_API ct_dtype ct_promote_types(ct_dtype a, ct_dtype b);

/* The dtype that integers become in `div`, `exp` and the like. It starts as CT_FLOAT32. */
CT_API ct_dtype ct_get_default_dtype(void);
CT_API ct_status ct_set_default_dtype(ct_dtype dtype);

/* ---- Ownership ---- */

/* Opens a scope on this thread. Scopes nest. */
CT_API void ct_scope_begin(void);

/* Releases the references that were returned since the matching ct_scope_begin and are left. */
CT_API void ct_scope_end(void);

/* Ends the scope as ct_scope_end does, and returns a reference to `result` that belongs to the
 * scope around it. So a function can free its temporaries, and return as an op does. */
CT_API ct_tensor *ct_scope_return(ct_tensor *result);

/* Takes a reference out of its scope and returns it. It then lasts until ct_release. Keep a tensor
 * before another thread is to release it. */
CT_API ct_tensor *ct_keep(ct_tensor *tensor);

/* Returns another reference to the same tensor. Like any other, it belongs to the open scope. */
CT_API ct_tensor *ct_retain(ct_tensor *tensor);

/* Ends a reference: the latest that this thread's open scopes own, if any. NULL is ignored. */
CT_API void ct_release(ct_tensor *tensor);

/* ---- Making tensors. create.h has ct_zeros, ct_arange and the like. ---- */

/* Copies row-major `data`, to the default device. */
CT_API ct_tensor *ct_tensor_from(const void *data, ct_dtype dtype, int rank, const int64_t *shape);

typedef struct ct_wrap_options {
    size_t size;                    /* sizeof(ct_wrap_options) */
    const int64_t *strides;         /* in elements, none negative; NULL means row-major */
    bool read_only;                 /* refuse writes */
    void (*release)(void *context); /* called once no tensor uses the memory; not on failure */
    void *context;
} ct_wrap_options;

CT_API void ct_wrap_options_init(ct_wrap_options *options, size_t size);

/* Shares the host's memory, which must be aligned for `dtype` and outlive the tensor's views.
 * A graph would outlast it, so while tracing this is refused unless there is a `release`. */
CT_API ct_tensor *ct_tensor_wrap(void *data, ct_dtype dtype, int rank, const int64_t *shape,
                                 const ct_wrap_options *options);

/* A number to use as an operand. As in Python, it does not widen the other operand: a float16
 * tensor times ct_scalar(2) is float16. */
CT_API ct_tensor *ct_scalar(double value);
CT_API ct_tensor *ct_scalar_int(int64_t value);
CT_API ct_tensor *ct_scalar_bool(bool value);

/* Stands for an absent operand, such as a missing bias. Releasing it does nothing. */
CT_API ct_tensor *ct_none(void);
CT_API bool ct_is_none(const ct_tensor *tensor);

/* ---- Reading tensors. The counts are -1 on failure, and the pointers NULL. ---- */

CT_API ct_dtype ct_tensor_dtype(const ct_tensor *tensor); /* CT_BOOL on failure */
CT_API int ct_rank(const ct_tensor *tensor);
CT_API int64_t ct_numel(const ct_tensor *tensor);
CT_API int64_t ct_size(const ct_tensor *tensor, int64_t dim); /* negative: from the end */
CT_API const int64_t *ct_shape(const ct_tensor *tensor);
CT_API const int64_t *ct_strides(const ct_tensor *tensor); /* in elements */
CT_API bool ct_is_contiguous(const ct_tensor *tensor);

/* The first element, to be addressed through ct_strides. The tape does not notice writes made
 * through it. It fails for a tensor that is not on the CPU. */
CT_API void *ct_data(const ct_tensor *tensor);

/* The value of a tensor with one element, or NaN on failure. */
CT_API double ct_item(const ct_tensor *tensor);

/* Copies the elements out in row-major order, as `dtype`. `count` must be their number. */
CT_API ct_status ct_tensor_read(ct_tensor *tensor, void *data, ct_dtype dtype, int64_t count);

#ifdef __cplusplus
}
#endif
#endif
