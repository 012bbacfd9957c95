/* Attention and recurrent networks. An optional tensor may be ct_none(). */
#ifndef COTAN_SEQUENCE_H
#define COTAN_SEQUENCE_H

#include <cotan/random.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ct_attention_options {
    size_t size;
    /* ct_none(). It broadcasts to [..., queries, keys]: bools that are true where a query may see a
     * key, or floats that are added to the scores. */
    ct_tensor *mask;
    double scale;            /* NaN, which means 1 / sqrt(the width of a query) */
    double dropout;          /* 0; the probability that a weight is dropped */
    ct_generator *generator; /* NULL, which means the default one */
    bool is_causal;          /* false; query i sees only keys 0 to i */
    bool enable_gqa; /* false; consecutive heads (axis -3) of queries share keys and values */
} ct_attention_options;

CT_API void ct_attention_options_init(ct_attention_options *options, size_t size);

/* softmax(scale * query @ key^T + mask) @ value, for query [..., queries, width], key [..., keys,
 * width] and value [..., keys, any width]. The leading axes broadcast. A query that may see no key
 * gives zeros. */
CT_API ct_tensor *ct_scaled_dot_product_attention(ct_tensor *query, ct_tensor *key,
                                                  ct_tensor *value,
                                                  const ct_attention_options *options);

/* The rows of a cell's weights and biases come in blocks of its width, one for each gate. */
typedef enum ct_cell {
    CT_CELL_TANH = 0, /* one block */
    CT_CELL_RELU = 1, /* one block */
    CT_CELL_LSTM = 2, /* input, forget, candidate, output */
    CT_CELL_GRU = 3   /* reset, update, candidate */
} ct_cell;

/* What one step hands to the next. ct_none() stands for zeros. */
typedef struct ct_recurrent_state {
    ct_tensor *hidden;
    ct_tensor *memory; /* of an LSTM; any other cell takes and gives ct_none() */
} ct_recurrent_state;

typedef struct ct_recurrent_options {
    size_t size;
    int64_t layers;          /* 1 */
    double dropout;          /* 0; on the input of each layer but the first */
    ct_generator *generator; /* NULL, which means the default one */
    /* NULL. Otherwise the sequences differ in length, and come longest first: x is [rows, width],
     * and step t has the next batch_sizes[t] rows. */
    const int64_t *batch_sizes;
    int steps;          /* 0; the length of batch_sizes */
    bool bidirectional; /* false */
} ct_recurrent_options;

CT_API void ct_recurrent_options_init(ct_recurrent_options *options, size_t size);

/* Runs layers of cells over x, which is [steps, batch, width], and returns the last layer's hidden
 * state at each step, with the two directions side by side.
 *
 * `weights` has, for each layer and then each direction: the input's weight, the hidden state's
 * weight, optionally their two biases, and for an LSTM optionally a weight that projects the hidden
 * state. The tensors of a state are [layers * directions, batch, width]. `initial` and `last` may
 * be NULL, and may be the same. */
CT_API ct_tensor *ct_recurrent(ct_cell cell, ct_tensor *x, ct_tensor *const *weights, int count,
                               const ct_recurrent_state *initial, ct_recurrent_state *last,
                               const ct_recurrent_options *options);

/* One step of one layer, where x and the state's tensors are [batch, width]. It replaces `state` by
 * the next one, or on failure leaves it as it was. */
CT_API ct_status ct_recurrent_cell(ct_cell cell, ct_tensor *x, ct_tensor *const *weights, int count,
                                   ct_recurrent_state *state);

#ifdef __cplusplus
}
#endif
#endif
