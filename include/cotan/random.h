/* Random numbers.
 *
 * A generator is a seed and a count of draws, and a draw depends on nothing else: not on the
 * number of threads. Threads may share a generator. A NULL generator means the default one, which
 * starts from an arbitrary seed. */
#ifndef COTAN_RANDOM_H
#define COTAN_RANDOM_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ct_generator ct_generator;

CT_API ct_generator *ct_generator_new(uint64_t seed);
CT_API void ct_generator_free(ct_generator *generator);

/* Seeds the default generator. */
CT_API void ct_manual_seed(uint64_t seed);

/* The whole state, to resume from. Setting `draws` to 0 starts the seed's sequence afresh. Either
 * pointer may be NULL. */
CT_API void ct_generator_get_state(ct_generator *generator, uint64_t *seed, uint64_t *draws);
CT_API void ct_generator_set_state(ct_generator *generator, uint64_t seed, uint64_t draws);

/* Uniform in [0, 1). */
CT_API ct_tensor *ct_rand(ct_dtype dtype, int rank, const int64_t *shape, ct_generator *generator);

/* Standard normal. */
CT_API ct_tensor *ct_randn(ct_dtype dtype, int rank, const int64_t *shape, ct_generator *generator);

/* int64, uniform in [low, high). */
CT_API ct_tensor *ct_randint(int64_t low, int64_t high, int rank, const int64_t *shape,
                             ct_generator *generator);

/* The numbers 0 to count - 1 in a random order, as int64. */
CT_API ct_tensor *ct_randperm(int64_t count, ct_generator *generator);

/* 1 with each element's probability, and else 0. */
CT_API ct_tensor *ct_bernoulli(ct_tensor *probabilities, ct_generator *generator);

/* `count` positions in a vector, or in each row of a matrix, as int64. Each is as likely as its
 * weight. The weights must be finite and at least 0, and enough of them above 0. */
CT_API ct_tensor *ct_multinomial(ct_tensor *weights, int64_t count, bool replacement,
                                 ct_generator *generator);

/* A draw for each element of the parameters. Only a gamma draw passes a gradient on. It
 * has scale 1, and a first derivative by its shape. */
CT_API ct_tensor *ct_normal(ct_tensor *mean, ct_tensor *std, ct_generator *generator);
CT_API ct_tensor *ct_poisson(ct_tensor *rates, ct_generator *generator);
CT_API ct_tensor *ct_standard_gamma(ct_tensor *shapes, ct_generator *generator);

/* Uniform in [low, high), and normal. For a leaf that requires grad, turn grad mode off. */
CT_API ct_status ct_uniform_(ct_tensor *x, double low, double high, ct_generator *generator);
CT_API ct_status ct_normal_(ct_tensor *x, double mean, double std, ct_generator *generator);

/* More fills. An exponential number is never 0. A geometric one counts the trials up to the first
 * success, from 1. `mean` and `std` are those of the logarithm. */
CT_API ct_status ct_exponential_(ct_tensor *x, double rate, ct_generator *generator);
CT_API ct_status ct_geometric_(ct_tensor *x, double p, ct_generator *generator);
CT_API ct_status ct_log_normal_(ct_tensor *x, double mean, double std, ct_generator *generator);
CT_API ct_status ct_cauchy_(ct_tensor *x, double median, double sigma, ct_generator *generator);

#ifdef __cplusplus
}
#endif
#endif
