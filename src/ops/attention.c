/* Scaled dot-product attention. */
#include "base/options.h"
#include "ir/sequence.h"
#include "ops/family.h"
#include "ops/random.h"
#include "ops/reduce.h"
#include "ops/registry.h"

enum {
    QUERY = CTI_ATTENTION_QUERY,
    KEY = CTI_ATTENTION_KEY,
    VALUE = CTI_ATTENTION_VALUE,
    MASK = CTI_ATTENTION_MASK,
    RANDOM_KEY = CTI_ATTENTION_RANDOM_KEY,
    DROPOUT = CTI_ATTENTION_DROPOUT,
    IS_CAUSAL = CTI_ATTENTION_IS_CAUSAL,
    SCALE = CTI_ATTENTION_SCALE,
    GRAD = CTI_ATTENTION_GRAD,
    RESULTS = CTI_ATTENTION_RESULTS,
};

#define ATTENTION_PARAMETERS                                                                       \
    "Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor? random_key, float dropout_p, "  \
    "bool is_causal, float scale"

static int64_t rows_of(const ct_tensor *x) {
    return x->layout.shape[x->layout.rank - 2];
}

static int64_t columns_of(const ct_tensor *x) {
    return x->layout.shape[x->layout.rank - 1];
}

/* The leading axes of `batch`, and then a matrix. Only the rank and the shape mean anything. */
static cti_layout matrices(const cti_layout *batch, int64_t rows, int64_t columns) {
    cti_layout layout = *batch;
    layout.shape[layout.rank - 2] = rows;
    layout.shape[layout.rank - 1] = columns;
    return layout;
}

static ct_status check_operands(const cti_arg *args, double dropout) {
    const ct_tensor *query = args[QUERY].tensor, *key = args[KEY].tensor;
    const ct_tensor *value = args[VALUE].tensor;
    CTI_TRY(cti_require_float("the query", query));
    CTI_TRY(cti_require_dtype("the key", key, query->layout.dtype));
    CTI_TRY(cti_require_dtype("the value", value, query->layout.dtype));
    if (query->layout.rank < 2 || key->layout.rank < 2 || value->layout.rank < 2 ||
        columns_of(query) != columns_of(key) || rows_of(key) != rows_of(value))
        return cti_fail(CT_ERROR_SHAPE,
                        "query, key and value must be [..., L, E], [..., S, E] and [..., S, V], "
                        "but they are %s, %s and %s",
                        CTI_SHAPE(query), CTI_SHAPE(key), CTI_SHAPE(value));
    if (!(dropout >= 0 && dropout <= 1))
        return cti_fail(CT_ERROR_VALUE, "dropout_p must be between 0 and 1, not %g", dropout);
    return CT_OK;
}

static ct_status require_matrices(const char *role, const ct_tensor *x, const ct_tensor *query,
                                  int64_t rows, int64_t columns) {
    cti_layout wanted = matrices(&query->layout, rows, columns);
    CTI_TRY(cti_require_dtype(role, x, query->layout.dtype));
    return cti_require_shape(role, x, wanted.rank, wanted.shape);
}

static ct_status check_attention(const cti_arg *args) {
    CTI_TRY(check_operands(args, args[DROPOUT].real));
    const ct_tensor *query = args[QUERY].tensor, *value = args[VALUE].tensor;
    if (cti_is_half(query->layout.dtype))
        return cti_fail(CT_ERROR_DTYPE, "the dtype must be float32 or float64");
    int64_t keys = rows_of(value);
    CTI_TRY(require_matrices("the key", args[KEY].tensor, query, keys, columns_of(query)));
    CTI_TRY(require_matrices("the value", value, query, keys, columns_of(value)));
    if (args[MASK].tensor)
        CTI_TRY(require_matrices("the mask", args[MASK].tensor, query, rows_of(query), keys));
    if (!args[RANDOM_KEY].tensor)
        return CT_OK;
    CTI_TRY(cti_require_dtype("the random key", args[RANDOM_KEY].tensor, CT_INT64));
    return cti_require_shape("the random key", args[RANDOM_KEY].tensor, 1, &(int64_t){2});
}

/* Heads that were cut out of wider rows go back side by side, so that joining them copies nothing.
 */
static ct_status layout_following(cti_layout *layout, const ct_tensor *like, int64_t columns) {
    cti_layout rows = like->layout;
    int last = --rows.rank;
    cti_layout_like(layout, rows.dtype, &rows);
    layout->shape[last] = columns;
    CTI_TRY(cti_check_shape(++layout->rank, layout->shape));
    layout->strides[last] = 1;
    for (int axis = 0; axis < last; axis++)
        layout->strides[axis] *= cti_max(columns, 1);
    return CT_OK;
}

static ct_status infer_attention(const cti_arg *args, cti_layout *outputs) {
    CTI_TRY(check_attention(args));
    const ct_tensor *query = args[QUERY].tensor;
    cti_layout statistics = matrices(&query->layout, 2, rows_of(query));
    CTI_TRY(cti_layout_init(&outputs[1], statistics.dtype, statistics.rank, statistics.shape));
    return layout_following(&outputs[0], query, columns_of(args[VALUE].tensor));
}

static ct_tensor *scaled(const cti_arg *args, ct_tensor *x) {
    return ct_mul(x, ct_scalar(args[SCALE].real));
}

static ct_tensor *scores_of(const cti_arg *args) {
    ct_tensor *query = args[QUERY].tensor, *key = args[KEY].tensor;
    ct_tensor *scores = ct_matmul(scaled(args, query), cti_mt(key));
    ct_tensor *mask = args[MASK].tensor, *hidden = ct_scalar(-INFINITY);
    if (mask) /* a hidden score may be inf or NaN */
        scores = ct_where(ct_eq(mask, hidden), hidden, ct_add(scores, mask));
    if (!args[IS_CAUSAL].integer)
        return scores;
    ct_tensor *seen = ct_ge(ct_unsqueeze(cti_iota(rows_of(query)), 1), cti_iota(rows_of(key)));
    return ct_where(seen, scores, hidden);
}

/* For anything in the shape of the scores. */
static ct_tensor *dropped(const cti_arg *args, ct_tensor *x) {
    if (!x || !args[RANDOM_KEY].tensor)
        return x;
    double share = 1 - args[DROPOUT].real;
    ct_tensor *kept = cti_random_mask(args[RANDOM_KEY].tensor, CTI_SHAPE_OF(x), share);
    return ct_where(kept, ct_mul(x, ct_scalar(share > 0 ? 1 / share : 0)), ct_scalar(0));
}

static ct_tensor *weighted_values(const cti_arg *args, ct_tensor *weights) {
    return ct_matmul(dropped(args, weights), args[VALUE].tensor);
}

static ct_status attention(const cti_arg *args, ct_tensor **outputs) {
    cti_arg last = CTI_INTS(&(int64_t){-1}, 1);
    ct_tensor *scores = scores_of(args), *weights = ct_softmax(scores, -1);
    if (!weights)
        return cti_failed();
    outputs[0] = weighted_values(args, weights);
    ct_tensor *peaks[] = {cti_mt(cti_peak(scores, &last, -INFINITY)),
                          cti_mt(cti_peak(weights, &last, 0))};
    outputs[1] = ct_cat(peaks, 2, -2);
    return CT_OK;
}

static ct_status infer_backward(const cti_arg *args, cti_layout *outputs) {
    CTI_TRY(check_attention(args));
    const ct_tensor *query = args[QUERY].tensor;
    int64_t queries = rows_of(query), width = columns_of(args[VALUE].tensor);
    CTI_TRY(require_matrices("grad", args[GRAD].tensor, query, queries, width));
    if (args[RESULTS].count != 2)
        return cti_fail(CT_ERROR_VALUE, "the results are the output and the statistics");
    CTI_TRY(require_matrices("the output", args[RESULTS].tensors[0], query, queries, width));
    CTI_TRY(require_matrices("the statistics", args[RESULTS].tensors[1], query, 2, queries));
    for (int i = QUERY; i <= VALUE; i++)
        CTI_TRY(layout_following(&outputs[i], args[i].tensor, columns_of(args[i].tensor)));
    return CT_OK;
}

static ct_tensor *grad_of_scores(const cti_arg *args, ct_tensor *grad, ct_tensor *weights) {
    ct_tensor *of_weights = dropped(args, ct_matmul(grad, cti_mt(args[VALUE].tensor)));
    ct_tensor *expected = ct_sum(ct_mul(of_weights, weights), &(int64_t){-1}, 1, true);
    return ct_mul(weights, ct_sub(of_weights, expected));
}

/* The forward results only spare the kernel some work, so no derivative passes through them. */
static ct_status attention_backward(const cti_arg *args, ct_tensor **outputs) {
    ct_tensor *grad = args[GRAD].tensor, *weights = ct_softmax(scores_of(args), -1);
    ct_tensor *of_scores = grad_of_scores(args, grad, weights);
    outputs[QUERY] = scaled(args, ct_matmul(of_scores, args[KEY].tensor));
    outputs[KEY] = ct_matmul(cti_mt(of_scores), scaled(args, args[QUERY].tensor));
    outputs[VALUE] = ct_matmul(cti_mt(dropped(args, weights)), grad);
    return CT_OK;
}

static cti_op op_attention_backward = {
    .name = "attention_backward",
    .signature = ATTENTION_PARAMETERS ", Tensor grad, Tensor[] results -> query, key, value",
    .doc = "The gradients of attention's query, key and value.",
    .extra_outputs = 2,
    .infer = infer_backward,
    .decompose_many = attention_backward,
};

static ct_tensor *attention_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    if (!vjp->grad)
        return ct_none();
    if (vjp->arg == MASK)
        return grad_of_scores(args, vjp->grad, ct_softmax(scores_of(args), -1));
    if (!vjp->shared[0])
        CTI_CALL_MANY(op_attention_backward, vjp->shared, args[QUERY], args[KEY], args[VALUE],
                      args[MASK], args[RANDOM_KEY], args[DROPOUT], args[IS_CAUSAL], args[SCALE],
                      CTI_TENSOR(vjp->grad), CTI_TENSORS(vjp->outputs, 2));
    return vjp->shared[vjp->arg];
}

enum {
    OPERANDS =
        CTI_SAVE(QUERY) | CTI_SAVE(KEY) | CTI_SAVE(VALUE) | CTI_SAVE(MASK) | CTI_SAVE(RANDOM_KEY),
    EVERYTHING = OPERANDS | CTI_SAVE_OUTPUT(0) | CTI_SAVE_OUTPUT(1),
};

static cti_op op_attention = {
    .name = "attention",
    .signature = ATTENTION_PARAMETERS " -> output, statistics",
    .doc = "Attention over equal batches. The statistics serve its gradient, and have none.",
    .extra_outputs = 1,
    .infer = infer_attention,
    .decompose_many = attention,
    .grad = attention_grad,
    .saves = {[QUERY] = EVERYTHING, [KEY] = EVERYTHING, [VALUE] = EVERYTHING, [MASK] = OPERANDS},
};

/* ---- The public op ---- */

enum { PUBLIC_DROPOUT = 4, PUBLIC_IS_CAUSAL, PUBLIC_SCALE, PUBLIC_ENABLE_GQA, PUBLIC_GENERATOR };

/* The kernel puts queries in the lanes of vectors, and so few would leave most of those idle. */
enum { FEW_QUERIES = 2 };

static ct_tensor *expanded(ct_tensor *x, const cti_layout *shape) {
    return x && cti_same_shape(&x->layout, shape) ? x : ct_expand(x, shape->rank, shape->shape);
}

/* Gives each head of the query its own copy of the head that it shares. */
static ct_tensor *repeat_heads(const char *role, ct_tensor *x, const ct_tensor *query) {
    if (x->layout.rank < 3 || query->layout.rank < 3)
        return cti_fail_null(CT_ERROR_SHAPE,
                             "enable_gqa needs an axis of heads, but the query is %s and %s is %s",
                             CTI_SHAPE(query), role, CTI_SHAPE(x));
    int axis = x->layout.rank - 3;
    int64_t heads = query->layout.shape[query->layout.rank - 3], groups = x->layout.shape[axis];
    if (groups == heads || groups == 1)
        return x;
    if (groups == 0 || heads % groups != 0)
        return cti_fail_null(CT_ERROR_SHAPE,
                             "the %" PRId64 " heads of %s do not divide the query's %" PRId64,
                             groups, role, heads);
    ct_tensor *opened = ct_unsqueeze(x, axis + 1);
    if (!opened)
        return NULL;
    cti_layout repeated = opened->layout;
    repeated.shape[axis + 1] = heads / groups;
    return ct_flatten(expanded(opened, &repeated), axis, axis + 1);
}

/* Widens query, key and value to the same leading axes. */
static ct_status broadcast_operands(cti_arg *args) {
    cti_layout batch = {0};
    for (int i = QUERY; i <= VALUE; i++) {
        if (!args[i].tensor)
            return cti_failed();
        const cti_layout *own = &args[i].tensor->layout;
        if (!cti_broadcast_with(&batch.rank, batch.shape, own->rank - 2, own->shape))
            return cti_fail(CT_ERROR_SHAPE,
                            "the leading dimensions of %s, %s and %s do not broadcast",
                            CTI_SHAPE(args[QUERY].tensor), CTI_SHAPE(args[KEY].tensor),
                            CTI_SHAPE(args[VALUE].tensor));
    }
    batch.rank += 2;
    for (int i = QUERY; i <= VALUE; i++) {
        cti_layout shape = matrices(&batch, rows_of(args[i].tensor), columns_of(args[i].tensor));
        if (!(args[i].tensor = expanded(cti_widen(args[i].tensor), &shape)))
            return cti_failed();
    }
    return CT_OK;
}

/* `given` is the dtype of the query before it was widened. */
static ct_tensor *additive_mask(ct_tensor *mask, const cti_layout *scores, ct_dtype given) {
    ct_dtype dtype = mask->layout.dtype;
    if (dtype != CT_BOOL && dtype != CT_FLOAT32 && dtype != given)
        return cti_fail_null(CT_ERROR_DTYPE,
                             "attn_mask must be bool, float32 or the query's %s, but it is %s",
                             ct_dtype_name(given), CTI_DTYPE(mask));
    if (!cti_broadcasts_to(&mask->layout, scores->rank, scores->shape))
        return cti_fail_null(CT_ERROR_SHAPE,
                             "attn_mask is %s, which does not broadcast to the scores' %s",
                             CTI_SHAPE(mask), cti_shape_text(scores->rank, scores->shape).text);
    if (dtype == CT_BOOL)
        mask = ct_where(mask, ct_zeros(scores->dtype, 0, NULL), ct_scalar(-INFINITY));
    return expanded(ct_to(mask, scores->dtype), scores);
}

static ct_tensor *scaled_dot_product_attention(const cti_arg *given) {
    if (check_operands(given, given[PUBLIC_DROPOUT].real) != CT_OK)
        return NULL;
    ct_tensor *query = given[QUERY].tensor;
    ct_dtype dtype = query->layout.dtype;
    double usual_scale = 1 / sqrt((double)cti_max(columns_of(query), 1));
    cti_arg args[] = {
        given[QUERY],
        given[KEY],
        given[VALUE],
        [DROPOUT] = given[PUBLIC_DROPOUT],
        [IS_CAUSAL] = given[PUBLIC_IS_CAUSAL],
        [SCALE] = cti_present(&given[PUBLIC_SCALE]) ? given[PUBLIC_SCALE] : CTI_FLOAT(usual_scale),
    };
    for (int i = KEY; i <= VALUE && given[PUBLIC_ENABLE_GQA].integer; i++)
        if (!(args[i].tensor =
                  repeat_heads(i == KEY ? "the key" : "the value", args[i].tensor, query)))
            return NULL;
    if (broadcast_operands(args) != CT_OK)
        return NULL;
    cti_layout scores =
        matrices(&args[QUERY].tensor->layout, rows_of(query), rows_of(args[KEY].tensor));
    if (given[MASK].tensor) {
        args[MASK] = CTI_TENSOR(additive_mask(given[MASK].tensor, &scores, dtype));
        if (!args[MASK].tensor)
            return NULL;
    }
    if (args[DROPOUT].real > 0) {
        args[RANDOM_KEY] = cti_next_key(&given[PUBLIC_GENERATOR]);
        if (!args[RANDOM_KEY].tensor)
            return NULL;
    }
    bool learns_mask = args[MASK].tensor && ct_requires_grad(args[MASK].tensor);
    if (rows_of(query) <= FEW_QUERIES || (learns_mask && ct_is_grad_enabled()))
        return ct_to(weighted_values(args, ct_softmax(scores_of(args), -1)), dtype);
    return ct_to(cti_call_one(&op_attention, args, CTI_COUNT(args)), dtype);
}

static cti_op op_scaled_dot_product_attention = {
    .name = "scaled_dot_product_attention",
    .signature = "Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, "
                 "float dropout_p=0.0, bool is_causal=False, *, float? scale=None, "
                 "bool enable_gqa=False, Generator? generator=None",
    .doc =
        "softmax(scale * query @ key.mT + attn_mask) @ value, where scale defaults to "
        "1 / sqrt(query.size(-1)).\n\n"
        "A bool mask is true where a query may see a key. With `is_causal`, query i sees only "
        "keys 0 to i. A query that sees no key gives zeros. With `enable_gqa`, consecutive heads "
        "(dimension -3) of the query share a head of key and value.",
    .flags = CTI_FUNCTIONAL,
    .decompose = scaled_dot_product_attention,
};

void ct_attention_options_init(ct_attention_options *options, size_t size) {
    ct_attention_options defaults = {.size = sizeof defaults, .mask = ct_none(), .scale = NAN};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

ct_tensor *ct_scaled_dot_product_attention(ct_tensor *query, ct_tensor *key, ct_tensor *value,
                                           const ct_attention_options *options) {
    const char *name = op_scaled_dot_product_attention.name;
    ct_attention_options chosen;
    ct_attention_options_init(&chosen, sizeof chosen);
    if (cti_check_tensor(name, query) != CT_OK || cti_check_tensor(name, key) != CT_OK ||
        cti_check_tensor(name, value) != CT_OK ||
        cti_read_options(name, &chosen, sizeof chosen, options) != CT_OK)
        return NULL;
    return CTI_CALL(op_scaled_dot_product_attention, CTI_TENSOR(query), CTI_TENSOR(key),
                    CTI_TENSOR(value), cti_optional(chosen.mask), CTI_FLOAT(chosen.dropout),
                    CTI_INT(chosen.is_causal),
                    isnan(chosen.scale) ? CTI_ABSENT : CTI_FLOAT(chosen.scale),
                    CTI_INT(chosen.enable_gqa), cti_generator_arg(chosen.generator));
}

cti_op *const cti_attention_ops[] = {&op_attention, &op_attention_backward,
                                     &op_scaled_dot_product_attention, NULL};
