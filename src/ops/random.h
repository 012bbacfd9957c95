/* Draws for the ops of other families. */
#ifndef COTAN_OPS_RANDOM_H
#define COTAN_OPS_RANDOM_H

#include "ir/arg.h"
#include <cotan/random.h>

/* The `Generator?` argument for a generator of the public API. */
cti_arg cti_generator_arg(ct_generator *generator);

/* The key of the next draw from a `Generator?` argument. */
cti_arg cti_next_key(const cti_arg *generator);

ct_status cti_check_key(const ct_tensor *key);

/* The key's bools, each true with probability `p`. */
ct_tensor *cti_random_mask(ct_tensor *key, int rank, const int64_t *shape, double p);

/* One draw of numbers for a float tensor of `dtype`, in its computing type: in [0, 1), or standard
 * normal. */
ct_tensor *cti_draw_uniform(cti_arg size, ct_dtype dtype, const cti_arg *generator);
ct_tensor *cti_draw_normal(cti_arg size, ct_dtype dtype, const cti_arg *generator);

/* ct_dropout in training, with a `Generator?` argument. */
ct_tensor *cti_dropout(ct_tensor *x, double p, const cti_arg *generator);

#endif
