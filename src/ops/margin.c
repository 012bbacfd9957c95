/* Distances between vectors, and the losses that ask for a margin. */
#include "dispatch/promote.h"
#include "ops/loss.h"

static const int64_t last_axis = -1;

/* Unlike relu, this has slope 1 at 0. */
static ct_tensor *hinge(ct_tensor *x) {
    return ct_clamp(x, ct_scalar(0), ct_none());
}

static ct_tensor *only_where(ct_tensor *condition, ct_tensor *x) {
    return ct_where(condition, x, ct_scalar(0));
}

static ct_status require_one_rank(const cti_arg *args) {
    const ct_tensor *a = args[0].tensor, *b = args[1].tensor, *c = args[2].tensor;
    if (a->layout.rank == b->layout.rank && a->layout.rank == c->layout.rank)
        return CT_OK;
    return cti_fail(
        CT_ERROR_SHAPE,
        "the tensors must have the same number of dimensions, but they are %s, %s and %s",
        CTI_SHAPE(a), CTI_SHAPE(b), CTI_SHAPE(c));
}

/* ---- Distances ---- */

static ct_tensor *cosine_similarity(const cti_arg *args) {
    ct_tensor *wide[2], *given[] = {args[0].tensor, args[1].tensor};
    ct_dtype dtype = cti_loss_operands(args, 2, wide);
    int64_t dim = args[2].integer;
    cti_layout both;
    cti_axes axes;
    if (!cti_is_float(given[1]->layout.dtype) && cti_require_float("x1", given[0]) != CT_OK)
        return NULL;
    if (!(args[3].real >= 0))
        return cti_fail_null(CT_ERROR_VALUE, "eps must be 0 or more, not %g", args[3].real);
    if (cti_broadcast_layout(&both, dtype, given, 2) != CT_OK ||
        cti_wrap_axes(&dim, 1, both.rank, &axes) != CT_OK)
        return NULL;
    /* Each is broadcast along `dim` only, so that a vector is normalized once for all its pairs. */
    int axis = cti_arg_axis(&args[2], both.rank);
    for (int i = 0; i < 2; i++) {
        int64_t shape[CT_MAX_RANK];
        for (int k = 0, own = given[i]->layout.rank - both.rank; k < both.rank; k++, own++)
            shape[k] = k == axis ? both.shape[k] : own < 0 ? 1 : given[i]->layout.shape[own];
        wide[i] = ct_normalize(ct_expand(wide[i], both.rank, shape), 2, dim, args[3].real);
    }
    return ct_to(ct_sum(ct_mul(wide[0], wide[1]), &dim, 1, false), dtype);
}

static cti_op op_cosine_similarity = {
    .name = "cosine_similarity",
    .signature = "Tensor x1, Tensor x2, int dim=1, float eps=1e-8",
    .doc =
        "The cosine of the angle between vectors along `dim`. A norm below `eps` counts as `eps`.",
    .flags = CTI_FUNCTION | CTI_FUNCTIONAL,
    .decompose = cosine_similarity,
};

ct_tensor *ct_cosine_similarity(ct_tensor *a, ct_tensor *b, int64_t dim, double eps) {
    return CTI_CALL(op_cosine_similarity, CTI_TENSOR(a), CTI_TENSOR(b), CTI_INT(dim),
                    CTI_FLOAT(eps));
}

static ct_tensor *pairwise_distance(const cti_arg *args) {
    ct_tensor *wide[2];
    ct_dtype dtype = cti_loss_operands(args, 2, wide);
    ct_tensor *difference = ct_add(ct_sub(wide[0], wide[1]), ct_scalar(args[3].real));
    return ct_to(ct_norm(difference, args[2].real, &last_axis, 1, args[4].integer), dtype);
}

static cti_op op_pairwise_distance = {
    .name = "pairwise_distance",
    .signature = "Tensor x1, Tensor x2, float p=2.0, float eps=1e-6, bool keepdim=False",
    .doc = "The p-norm of x1 - x2 + eps over the last axis.",
    .flags = CTI_FUNCTION | CTI_FUNCTIONAL,
    .decompose = pairwise_distance,
};

ct_tensor *ct_pairwise_distance(ct_tensor *a, ct_tensor *b, double p, double eps, bool keepdim) {
    return CTI_CALL(op_pairwise_distance, CTI_TENSOR(a), CTI_TENSOR(b), CTI_FLOAT(p),
                    CTI_FLOAT(eps), CTI_INT(keepdim));
}

/* ---- Margins between pairs ---- */

static ct_tensor *margin_ranking_loss(const cti_arg *args) {
    ct_tensor *wide[3];
    ct_dtype dtype = cti_loss_operands(args, 3, wide);
    if (require_one_rank(args) != CT_OK)
        return NULL;
    ct_tensor *shortfall = ct_addcmul(ct_scalar(args[3].real), wide[2], ct_sub(wide[1], wide[0]));
    return cti_reduce_losses(hinge(shortfall), &args[4], dtype);
}

static cti_op op_margin_ranking_loss = {
    .name = "margin_ranking_loss",
    .signature = "Tensor input1, Tensor input2, Tensor target, float margin=0.0, " CTI_REDUCTION,
    .doc = "max(0, margin - target * (input1 - input2)).",
    .decompose = margin_ranking_loss,
};

ct_tensor *ct_margin_ranking_loss(ct_tensor *a, ct_tensor *b, ct_tensor *target, double margin,
                                  ct_reduction reduction) {
    return CTI_CALL(op_margin_ranking_loss, CTI_TENSOR(a), CTI_TENSOR(b), CTI_TENSOR(target),
                    CTI_FLOAT(margin), CTI_INT(reduction));
}

static ct_tensor *hinge_embedding_loss(const cti_arg *args) {
    ct_tensor *x, *target = args[1].tensor;
    ct_dtype dtype = cti_loss_operands(args, 1, &x);
    ct_tensor *near = only_where(ct_ne(target, ct_scalar(-1)), x);
    ct_tensor *far =
        only_where(ct_ne(target, ct_scalar(1)), hinge(ct_sub(ct_scalar(args[2].real), x)));
    return cti_reduce_losses(ct_add(near, far), &args[3], dtype);
}

static cti_op op_hinge_embedding_loss = {
    .name = "hinge_embedding_loss",
    .signature = "Tensor input, Tensor target, float margin=1.0, " CTI_REDUCTION,
    .doc = "The input for a target of 1, and max(0, margin - input) for -1.",
    .decompose = hinge_embedding_loss,
};

ct_tensor *ct_hinge_embedding_loss(ct_tensor *x, ct_tensor *target, double margin,
                                   ct_reduction reduction) {
    return CTI_CALL(op_hinge_embedding_loss, CTI_TENSOR(x), CTI_TENSOR(target), CTI_FLOAT(margin),
                    CTI_INT(reduction));
}

static ct_tensor *cosine_embedding_loss(const cti_arg *args) {
    const ct_tensor *a = args[0].tensor, *b = args[1].tensor;
    ct_tensor *wide[2], *target = args[2].tensor;
    ct_dtype dtype = cti_loss_operands(args, 2, wide);
    int rank = target->layout.rank + 1;
    if (rank > 2 || a->layout.rank != rank || b->layout.rank != rank)
        return cti_fail_null(CT_ERROR_SHAPE,
                             "the inputs must be [batch, size] with a target [batch], or all lack "
                             "the batch, but they are %s and %s with %s",
                             CTI_SHAPE(a), CTI_SHAPE(b), CTI_SHAPE(target));
    for (int i = 0; i < 2; i++)
        wide[i] = ct_l2_normalize(wide[i], last_axis, 1e-12F, NULL);
    ct_tensor *cosine = ct_sum(ct_mul(wide[0], wide[1]), &last_axis, 1, false);
    ct_tensor *alike = only_where(ct_eq(target, ct_scalar(1)), ct_sub(ct_scalar(1), cosine));
    ct_tensor *unlike =
        only_where(ct_eq(target, ct_scalar(-1)), hinge(ct_sub(cosine, ct_scalar(args[3].real))));
    return cti_reduce_losses(ct_add(alike, unlike), &args[4], dtype);
}

static cti_op op_cosine_embedding_loss = {
    .name = "cosine_embedding_loss",
    .signature = "Tensor input1, Tensor input2, Tensor target, float margin=0.0, " CTI_REDUCTION,
    .doc = "1 - cosine for a target of 1, and max(0, cosine - margin) for -1.",
    .decompose = cosine_embedding_loss,
};

ct_tensor *ct_cosine_embedding_loss(ct_tensor *a, ct_tensor *b, ct_tensor *target, double margin,
                                    ct_reduction reduction) {
    return CTI_CALL(op_cosine_embedding_loss, CTI_TENSOR(a), CTI_TENSOR(b), CTI_TENSOR(target),
                    CTI_FLOAT(margin), CTI_INT(reduction));
}

static ct_tensor *triplet_margin_loss(const cti_arg *args) {
    enum { ANCHOR, POSITIVE, NEGATIVE, MARGIN, ORDER, EPS, SWAP, REDUCTION };
    double margin = args[MARGIN].real, p = args[ORDER].real, eps = args[EPS].real;
    ct_tensor *wide[3];
    ct_dtype dtype = cti_loss_operands(args, 3, wide);
    if (!(margin > 0))
        return cti_fail_null(CT_ERROR_VALUE, "margin must be positive, not %g", margin);
    if (require_one_rank(args) != CT_OK)
        return NULL;
    ct_tensor *near = ct_pairwise_distance(wide[ANCHOR], wide[POSITIVE], p, eps, false);
    ct_tensor *far = ct_pairwise_distance(wide[ANCHOR], wide[NEGATIVE], p, eps, false);
    if (args[SWAP].integer)
        far = ct_minimum(far, ct_pairwise_distance(wide[POSITIVE], wide[NEGATIVE], p, eps, false));
    return cti_reduce_losses(hinge(ct_sub(ct_add(near, ct_scalar(margin)), far)), &args[REDUCTION],
                             dtype);
}

static cti_op op_triplet_margin_loss = {
    .name = "triplet_margin_loss",
    .signature = "Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, float p=2.0, "
                 "float eps=1e-6, bool swap=False, " CTI_REDUCTION,
    .doc = "max(0, margin + the anchor's distance to `positive` - that to `negative`).",
    .decompose = triplet_margin_loss,
};

ct_tensor *ct_triplet_margin_loss(ct_tensor *anchor, ct_tensor *positive, ct_tensor *negative,
                                  double margin, double p, double eps, bool swap,
                                  ct_reduction reduction) {
    return CTI_CALL(op_triplet_margin_loss, CTI_TENSOR(anchor), CTI_TENSOR(positive),
                    CTI_TENSOR(negative), CTI_FLOAT(margin), CTI_FLOAT(p), CTI_FLOAT(eps),
                    CTI_INT(swap), CTI_INT(reduction));
}

/* ---- Margins between classes ---- */

/* Checks (scores, labels), and returns the scores as [batch, classes] in their computing type. */
static ct_tensor *rows_of_scores(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    int rank = x->layout.rank;
    int64_t shape[] = {rank == 2 ? x->layout.shape[0] : 1, rank ? x->layout.shape[rank - 1] : 1};
    if (cti_require_float("the input", x) != CT_OK || cti_require_labels(args[1].tensor) != CT_OK)
        return NULL;
    if (rank > 2 || shape[1] == 0)
        return cti_fail_null(CT_ERROR_SHAPE,
                             "the input must be [batch, classes] or [classes], with at least one "
                             "class, but it is %s",
                             CTI_SHAPE(x));
    return ct_reshape(cti_widen(x), 2, shape);
}

/* `losses` has one for each row of the scores `x`. */
static ct_tensor *reduce_rows(ct_tensor *losses, const ct_tensor *x, const cti_arg *reduction) {
    return cti_reduce_losses(x->layout.rank == 2 ? losses : ct_view(losses, 0, NULL), reduction,
                             x->layout.dtype);
}

static ct_tensor *multi_margin_loss(const cti_arg *args) {
    ct_tensor *x = rows_of_scores(args), *labels = args[1].tensor, *weight = args[4].tensor;
    int64_t p = args[2].integer;
    if (!x || (weight && cti_require_shape("weight", weight, 1, &x->layout.shape[1]) != CT_OK))
        return NULL;
    if (p != 1 && p != 2)
        return cti_fail_null(CT_ERROR_VALUE, "p must be 1 or 2, not %" PRId64, p);
    if (labels->layout.rank > 1 || labels->numel != x->layout.shape[0])
        return cti_fail_null(CT_ERROR_SHAPE, "the input is %s but the target is %s",
                             CTI_SHAPE(args[0].tensor), CTI_SHAPE(labels));
    labels = ct_reshape(ct_to(labels, CT_INT64), 1, x->layout.shape);
    ct_tensor *column = ct_unsqueeze(labels, 1);
    ct_tensor *terms = ct_relu(ct_add(ct_sub(ct_scalar(args[3].real), ct_gather(x, 1, column)), x));
    terms =
        only_where(ct_ne(cti_iota(x->layout.shape[1]), column), p == 1 ? terms : ct_square(terms));
    ct_tensor *losses = ct_mean(terms, &last_axis, 1, false);
    return reduce_rows(weight ? ct_mul(losses, ct_index_select(weight, 0, labels)) : losses,
                       args[0].tensor, &args[5]);
}

static cti_op op_multi_margin_loss = {
    .name = "multi_margin_loss",
    .signature = "Tensor input, Tensor target, int p=1, float margin=1.0, Tensor? "
                 "weight=None, " CTI_REDUCTION,
    .doc = "The hinge loss of each label's score against the other classes' scores.",
    .decompose = multi_margin_loss,
};

ct_tensor *ct_multi_margin_loss(ct_tensor *x, ct_tensor *labels, int64_t p, double margin,
                                ct_tensor *weight, ct_reduction reduction) {
    return CTI_CALL(op_multi_margin_loss, CTI_TENSOR(x), CTI_TENSOR(labels), CTI_INT(p),
                    CTI_FLOAT(margin), cti_optional(weight), CTI_INT(reduction));
}

static ct_tensor *multilabel_margin_loss(const cti_arg *args) {
    ct_tensor *x = rows_of_scores(args), *labels = args[1].tensor;
    if (!x)
        return NULL;
    if ((x->numel != 1 || labels->numel != 1) &&
        cti_require_shape("the target", labels, CTI_SHAPE_OF(args[0].tensor)) != CT_OK)
        return NULL;
    labels = ct_reshape(ct_to(labels, CT_INT64), CTI_SHAPE_OF(x));
    ct_tensor *zero = ct_scalar_int(0);
    ct_tensor *is_listed = ct_eq(ct_cumsum(ct_eq(labels, ct_scalar_int(-1)), 1), zero);
    labels = ct_where(is_listed, labels, zero);
    ct_tensor *times_listed =
        ct_scatter_add(ct_zeros_like(labels), 1, labels, ct_to(is_listed, CT_INT64));
    /* These are [batch, label, other class]. */
    ct_tensor *counts =
        ct_logical_and(ct_unsqueeze(is_listed, 2), ct_unsqueeze(ct_eq(times_listed, zero), 1));
    ct_tensor *terms = ct_relu(
        ct_add(ct_unsqueeze(ct_sub(ct_scalar(1), ct_gather(x, 1, labels)), 2), ct_unsqueeze(x, 1)));
    ct_tensor *sums = ct_sum(only_where(counts, terms), (int64_t[]){1, 2}, 2, false);
    return reduce_rows(ct_div(sums, ct_scalar_int(x->layout.shape[1])), args[0].tensor, &args[2]);
}

static cti_op op_multilabel_margin_loss = {
    .name = "multilabel_margin_loss",
    .signature = "Tensor input, Tensor target, " CTI_REDUCTION,
    .doc = "The hinge loss of each listed label's score against the unlisted classes' scores.",
    .decompose = multilabel_margin_loss,
};

ct_tensor *ct_multilabel_margin_loss(ct_tensor *x, ct_tensor *labels, ct_reduction reduction) {
    return CTI_CALL(op_multilabel_margin_loss, CTI_TENSOR(x), CTI_TENSOR(labels),
                    CTI_INT(reduction));
}

cti_op *const cti_margin_ops[] = {
    &op_cosine_similarity,    &op_pairwise_distance,      &op_margin_ranking_loss,
    &op_hinge_embedding_loss, &op_cosine_embedding_loss,  &op_triplet_margin_loss,
    &op_multi_margin_loss,    &op_multilabel_margin_loss, NULL,
};
