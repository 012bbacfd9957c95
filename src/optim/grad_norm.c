/* The norm of many gradients, and clipping by it. */
#include "base/memory.h"
#include "dispatch/place.h"
#include "ops/family.h"
#include "ops/norm.h"

static ct_status check_params(const char *function, ct_tensor *const *params, int count) {
    if (count < 0 || (count > 0 && !params))
        return cti_fail(CT_ERROR_VALUE, "%s: the parameters are NULL, or their count is negative",
                        function);
    for (int i = 0; i < count; i++)
        CTI_TRY(cti_check_tensor(function, params[i]));
    return CT_OK;
}

/* Runs in a scope, and stores the vector of each gradient's norm. */
static ct_tensor *total_norm(ct_tensor *const *params, int count, double p, ct_tensor **norms) {
    size_t bytes = (size_t)count * sizeof(ct_tensor *);
    ct_tensor **grads = cti_alloc(bytes),
              *nothing = cti_scoped(cti_tensor_empty(CT_FLOAT32, 1, &(int64_t){0}));
    int device = CTI_CPU; /* the first other one that any parameter is on */
    for (int i = 0; i < count && device == CTI_CPU; i++)
        device = params[i]->device;
    nothing = cti_moved_to(device, nothing);
    for (int i = 0; grads && i < count; i++)
        grads[i] = cti_grad_of(params[i]) ? cti_moved_to(device, cti_grad_of(params[i])) : nothing;
    *norms = grads ? cti_tensor_norms(grads, count, p) : NULL;
    cti_free(grads, bytes);
    return ct_select(cti_tensor_norms(norms, 1, p), 0, 0);
}

ct_tensor *ct_grad_norm(ct_tensor *const *params, int count, double p, ct_tensor **norms) {
    if (norms)
        *norms = NULL;
    if (check_params("grad_norm", params, count) != CT_OK)
        return NULL;
    cti_scope_enter();
    ct_tensor *each, *results[] = {total_norm(params, count, p, &each), NULL};
    if (results[0] && norms)
        results[1] = cti_ref(each);
    results[0] = cti_scope_leave(results[0]);
    if (!results[0] || cti_scoped_all(results, 2) != CT_OK)
        cti_name_error("grad_norm");
    if (norms)
        *norms = results[1];
    return results[0];
}

/* All that takes memory comes before the first write. A gradient with no axes is given one, or it
 * would be promoted to the scale's dtype through a temporary. */
static ct_status scale_gradients(ct_tensor *const *params, int count, ct_tensor *scale) {
    cti_tensor_list pairs = {0};
    ct_status status = CT_OK;
    for (int i = 0; i < count && status == CT_OK; i++) {
        ct_tensor *grad = cti_grad_of(params[i]);
        if (grad)
            status = cti_list_append(&pairs, grad->layout.rank > 0 ? grad : ct_unsqueeze(grad, 0));
        if (grad && status == CT_OK)
            status = cti_list_append(&pairs, cti_moved_to(grad->device, scale));
    }
    for (size_t i = 0; i < pairs.count && status == CT_OK; i += 2)
        status = ct_mul_(pairs.items[i], pairs.items[i + 1]);
    cti_free(pairs.items, pairs.capacity * sizeof(ct_tensor *));
    return status;
}

static ct_tensor *clip(ct_tensor *const *params, int count, double max_norm, double p) {
    if (!(max_norm >= 0))
        return cti_fail_null(CT_ERROR_VALUE, "max_norm must be at least 0, not %g", max_norm);
    ct_dtype dtype = CT_FLOAT32;
    for (int i = 0; i < count; i++) {
        const ct_tensor *grad = cti_grad_of(params[i]);
        if (grad && cti_check_writable(grad) != CT_OK)
            return NULL;
        dtype = grad && grad->layout.dtype == CT_FLOAT64 ? CT_FLOAT64 : dtype;
    }
    ct_tensor *norms, *total = total_norm(params, count, p, &norms), *result = ct_to(total, dtype);
    if (isinf(max_norm))
        return result;
    ct_tensor *scale =
        ct_minimum(ct_div(ct_scalar(max_norm), ct_add(total, ct_scalar(1e-6))), ct_scalar(1));
    if (scale && !cti_tracing() && scale->device == CTI_CPU &&
        cti_load_float(cti_data(scale), scale->layout.dtype) == 1)
        return result;
    return result && scale_gradients(params, count, scale) == CT_OK ? result : NULL;
}

ct_tensor *ct_clip_grad_norm_(ct_tensor *const *params, int count, double max_norm, double p) {
    if (check_params("clip_grad_norm_", params, count) != CT_OK)
        return NULL;
    bool was_enabled = ct_set_grad_enabled(false);
    cti_scope_enter();
    ct_tensor *total = cti_return("clip_grad_norm_", clip(params, count, max_norm, p), NULL);
    ct_set_grad_enabled(was_enabled);
    return total;
}
