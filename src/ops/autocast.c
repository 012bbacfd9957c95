/* Mixed precision: which ops convert their inputs. The lists follow PyTorch's for the CPU. */
#include "ops/autocast.h"

#include "base/memory.h"
#include "dispatch/intercept.h"
#include "ops/family.h"
#include <string.h>

/* clang-format off */
static const char *const narrowed[] = {
    "addbmm", "addmm", "baddbmm", "bmm", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
    "conv_transpose2d", "conv_transpose3d", "einsum", "inner", "linear", "matmul", "matrix_power",
    "mm", "multi_dot", "prelu", "recurrent", "scaled_dot_product_attention", "vecdot", NULL,
};

static const char *const widened[] = {
    "adaptive_avg_pool3d", "adaptive_max_pool3d", "avg_pool3d", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "cdist", "cholesky", "cholesky_ex", "cholesky_inverse",
    "cholesky_solve", "cosine_embedding_loss", "cross_entropy", "ctc_loss", "det", "eigh",
    "eigvalsh", "grid_sample", "hinge_embedding_loss", "huber_loss", "inv_ex", "inverse", "kl_div",
    "l1_loss", "linalg_svd", "logdet", "lu_factor_ex", "lu_solve", "margin_ranking_loss",
    "matrix_rank", "max_pool3d", "mse_loss", "multi_margin_loss", "multilabel_margin_loss",
    "nanquantile", "nll_loss", "pinv", "poisson_nll_loss", "prod", "qr", "quantile",
    "recurrent_cell", "slogdet", "smooth_l1_loss", "soft_margin_loss", "solve", "solve_ex",
    "solve_triangular", "svd", "svdvals", "trace", "triplet_margin_loss", NULL,
};
/* clang-format on */

static _Thread_local ct_dtype narrow_dtypes[2] = {CT_FLOAT32, CT_FLOAT32}; /* the CPU's first */

static bool is_among(const char *name, const char *const *names) {
    for (; *names; names++)
        if (name[0] == (*names)[0] && strcmp(name, *names) == 0)
            return true;
    return false;
}

static ct_tensor *converted(ct_tensor *x, ct_dtype dtype) {
    bool stays = x->weak || !cti_is_float(x->layout.dtype) || x->layout.dtype == CT_FLOAT64;
    return stays ? x : ct_to(x, dtype);
}

/* `tensors` has room for all of the call's. */
static ct_status finish_in(ct_dtype dtype, const cti_call *call, ct_tensor **tensors,
                           ct_tensor **outputs) {
    cti_arg args[CTI_MAX_ARGS];
    for (int arg = 0; arg < call->count; arg++) {
        ct_tensor *const *given;
        int count = cti_arg_tensors(&call->args[arg], &given);
        for (int i = 0; i < count; i++) {
            tensors[i] = converted(given[i], dtype);
            if (!tensors[i])
                return cti_failed();
        }
        args[arg] = count == 0                               ? call->args[arg]
                    : call->args[arg].kind == CTI_ARG_TENSOR ? CTI_TENSOR(tensors[0])
                                                             : CTI_TENSORS(tensors, count);
        tensors += count;
    }
    cti_call changed;
    CTI_TRY(cti_begin_call(&changed, call->op, args, call->count));
    return cti_finish_call(&changed, outputs);
}

static ct_status intercept(cti_call *call, ct_tensor **outputs) {
    /* Decompositions and derivative rules run in the library's scopes, and choose their dtypes. */
    ct_dtype narrow_dtype = narrow_dtypes[call->device != CTI_CPU];
    if (cti_in_library_scope() || narrow_dtype == CT_FLOAT32)
        return cti_finish_call(call, outputs);
    bool narrows = is_among(call->op->name, narrowed);
    if (!narrows && !is_among(call->op->name, widened))
        return cti_finish_call(call, outputs);
    size_t bytes = 0;
    for (int arg = 0; arg < call->count; arg++) {
        ct_tensor *const *given;
        bytes += (size_t)cti_arg_tensors(&call->args[arg], &given) * sizeof(ct_tensor *);
    }
    ct_tensor **tensors = (ct_tensor **)cti_alloc(bytes);
    if (!tensors)
        return CT_ERROR_MEMORY;
    cti_scope_enter();
    ct_status status = finish_in(narrows ? narrow_dtype : CT_FLOAT32, call, tensors, outputs);
    cti_scope_leave(NULL);
    cti_free((void *)tensors, bytes);
    return status;
}

static void choose(ct_dtype on_cpu, ct_dtype on_devices) {
    narrow_dtypes[false] = on_cpu;
    narrow_dtypes[true] = on_devices;
    cti_interceptor = on_cpu == CT_FLOAT32 && on_devices == CT_FLOAT32 ? NULL : intercept;
}

int cti_autocast_state(void) {
    return (int)narrow_dtypes[false] + CTI_DTYPE_COUNT * (int)narrow_dtypes[true];
}

void cti_restore_autocast(int state) {
    choose((ct_dtype)(state % CTI_DTYPE_COUNT), (ct_dtype)(state / CTI_DTYPE_COUNT));
}

ct_dtype cti_get_autocast_on(bool devices) {
    return narrow_dtypes[devices];
}

ct_status cti_set_autocast_on(bool devices, ct_dtype dtype) {
    if (dtype != CT_BFLOAT16 && dtype != CT_FLOAT16 && dtype != CT_FLOAT32)
        return cti_fail(CT_ERROR_DTYPE,
                        "set_autocast: the dtype must be bfloat16, float16 or float32");
    choose(devices ? narrow_dtypes[false] : dtype, devices ? dtype : narrow_dtypes[true]);
    return CT_OK;
}

ct_status ct_set_autocast(ct_dtype dtype) {
    CTI_TRY(cti_set_autocast_on(false, dtype));
    return cti_set_autocast_on(true, dtype);
}

ct_dtype ct_get_autocast(void) {
    return narrow_dtypes[false];
}
