/* The starting values of parameters. */
#include "base/error.h"
#include "nn/module.h"
#include <cotan/create.h>
#include <math.h>

/* The product of all sizes but that of one axis. */
static double fan(const ct_tensor *tensor, int left_out) {
    if (ct_rank(tensor) < 2)
        return (double)ct_numel(tensor);
    return (double)ct_numel(tensor) / (double)ct_size(tensor, left_out);
}

static ct_status fill_uniform(ct_tensor *tensor, double bound) {
    return ct_uniform_(tensor, -bound, bound, NULL);
}

ct_status cti_initialize(ct_tensor *tensor, ct_init init, double scale) {
    if ((unsigned)init > CT_INIT_KAIMING)
        return cti_fail(CT_ERROR_VALUE, "%d is not a ct_init", (int)init);
    if (init == CT_INIT_CONSTANT)
        return ct_fill_(tensor, scale);
    if (!(scale >= 0 && isfinite(scale)))
        return cti_fail(CT_ERROR_VALUE, "the scale must be finite and at least 0, not %g", scale);
    if (ct_numel(tensor) == 0)
        return CT_OK;
    switch (init) {
    case CT_INIT_FAN_IN: return fill_uniform(tensor, scale / sqrt(fan(tensor, 0)));
    case CT_INIT_UNIFORM: return fill_uniform(tensor, scale);
    case CT_INIT_XAVIER:
        return fill_uniform(tensor, scale * sqrt(6 / (fan(tensor, 0) + fan(tensor, 1))));
    case CT_INIT_KAIMING: return ct_normal_(tensor, 0, scale * sqrt(2 / fan(tensor, 0)), NULL);
    default: return ct_normal_(tensor, 0, scale, NULL);
    }
}
