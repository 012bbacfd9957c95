/* Sums of products over labelled axes, as matrix products of two operands at a time. */
#include "ops/contraction.h"

#include "ops/family.h"
#include <string.h>

enum { MAX_AXES = 64 };      /* of all the operands together */
enum { MAX_SHORT_SUM = 32 }; /* a batch of such inner products is slow as matrix products */

/* Once renumbered, the result's labels come first, and a term's axes are in the order of theirs. */
typedef uint64_t label_set;

typedef struct term {
    ct_tensor *tensor;
    label_set labels;
} term;

typedef struct contraction {
    int count, label_count;
    int8_t numbers[CTI_LABELS]; /* from 1, or 0 for a label that has not been met */
    int64_t sizes[MAX_AXES];
    label_set result;
    term terms[CTI_MAX_OPERANDS];
} contraction;

static label_set only(int label) {
    return (label_set)1 << label;
}

static int axis_of(label_set labels, int label) {
    return __builtin_popcountll(labels & (only(label) - 1));
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `label` */
#define FOR_EACH_LABEL(label, set)                                                                 \
    for (label_set rest_ = (set), label = 0; rest_ && (label = __builtin_ctzll(rest_), true);      \
         rest_ &= rest_ - 1)
/* NOLINTEND(bugprone-macro-parentheses) */

static double size_of(const contraction *c, label_set labels) {
    double size = 1;
    FOR_EACH_LABEL(label, labels) {
        size *= (double)c->sizes[label];
    }
    return size;
}

static ct_tensor *permuted(ct_tensor *x, const int64_t *order, int rank) {
    for (int axis = 0; axis < rank; axis++)
        if (order[axis] != axis)
            return ct_permute(x, order, rank);
    return x;
}

/* The term for a tensor whose axes have these labels, all different. */
static term sorted_term(ct_tensor *x, const int *labels, int rank) {
    label_set set = 0;
    int64_t order[CT_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++)
        set |= only(labels[axis]);
    for (int axis = 0; axis < rank; axis++)
        order[axis_of(set, labels[axis])] = axis;
    return (term){permuted(x, order, rank), set};
}

static void remove_label(int *labels, int *rank, int axis) {
    memmove(labels + axis, labels + axis + 1, (size_t)(--*rank - axis) * sizeof *labels);
}

/* Takes the diagonals of repeated labels, and drops the axes that are broadcast. */
static term first_term(const contraction *c, ct_tensor *x, const cti_subscripts *given) {
    int labels[CT_MAX_RANK] = {0}, rank = given->count;
    for (int axis = 0; axis < rank; axis++)
        labels[axis] = c->numbers[given->labels[axis]] - 1;
    for (int axis = rank - 1; axis >= 0 && x; axis--)
        if (x->layout.shape[axis] != c->sizes[labels[axis]]) {
            x = ct_select(x, axis, 0);
            remove_label(labels, &rank, axis);
        }
    for (int later = 1; later < rank; later++)
        for (int axis = 0; axis < later; axis++)
            if (labels[axis] == labels[later]) {
                x = ct_movedim(ct_diagonal(x, 0, axis, later), -1, axis);
                remove_label(labels, &rank, later--);
                break;
            }
    return sorted_term(x, labels, rank);
}

static term summed_to(term t, label_set kept) {
    int64_t dims[CT_MAX_RANK];
    int count = 0;
    FOR_EACH_LABEL(label, t.labels & ~kept) {
        dims[count++] = axis_of(t.labels, (int)label);
    }
    return count == 0 ? t : (term){ct_sum(t.tensor, dims, count, false), t.labels & kept};
}

/* The same, for a factor, whose dtype must stay. */
static term factor_over(term t, label_set kept) {
    term sum = summed_to(t, kept);
    if (t.tensor && sum.tensor != t.tensor)
        sum.tensor = ct_to(sum.tensor, t.tensor->layout.dtype);
    return sum;
}

static ct_tensor *spread_over(const contraction *c, term t, label_set labels) {
    int64_t shape[CT_MAX_RANK];
    int rank = 0;
    FOR_EACH_LABEL(label, labels) {
        shape[rank++] = t.labels & only((int)label) ? c->sizes[label] : 1;
    }
    return labels == t.labels ? t.tensor : ct_view(t.tensor, rank, shape);
}

/* The axes of the batch stay apart, since matmul takes those with any strides. */
static ct_tensor *as_matrices(const contraction *c, term t, label_set batch, label_set rows) {
    const label_set groups[] = {batch, rows, t.labels & ~batch & ~rows};
    int64_t order[CT_MAX_RANK], shape[CT_MAX_RANK + 2];
    int count = 0, rank = 0;
    for (int group = 0; group < 3; group++) {
        if (group > 0)
            shape[rank++] = 1;
        FOR_EACH_LABEL(label, groups[group]) {
            order[count++] = axis_of(t.labels, (int)label);
            if (group == 0)
                shape[rank++] = 1;
            shape[rank - 1] *= c->sizes[label];
        }
    }
    return ct_reshape(permuted(t.tensor, order, count), rank, shape);
}

static term multiply(const contraction *c, term a, term b, label_set kept) {
    a = factor_over(a, kept | b.labels);
    b = factor_over(b, kept | a.labels);
    label_set shared = a.labels & b.labels, all = a.labels | b.labels, summed = shared & ~kept;
    if (!a.tensor || !b.tensor)
        return (term){0};
    if (__builtin_popcountll(all & kept) > CT_MAX_RANK)
        return (term){
            cti_fail_null(CT_ERROR_SHAPE, "a partial product has over %d dimensions", CT_MAX_RANK),
            0};
    if (!summed)
        return (term){ct_mul(spread_over(c, a, all), spread_over(c, b, all)), all};
    if (all == shared && summed != all && a.tensor->layout.dtype == b.tensor->layout.dtype &&
        a.tensor->layout.dtype >= CT_FLOAT32 && size_of(c, summed) <= MAX_SHORT_SUM)
        return summed_to((term){ct_mul(a.tensor, b.tensor), all}, kept);
    const label_set groups[] = {shared & kept, a.labels & ~shared, b.labels & ~shared};
    int labels[CT_MAX_RANK], rank = 0;
    int64_t shape[CT_MAX_RANK];
    for (int group = 0; group < 3; group++)
        FOR_EACH_LABEL(label, groups[group]) {
            labels[rank] = (int)label;
            shape[rank++] = c->sizes[label];
        }
    ct_tensor *product =
        ct_matmul(as_matrices(c, a, groups[0], groups[1]), as_matrices(c, b, groups[0], summed));
    return sorted_term(ct_view(product, rank, shape), labels, rank);
}

static label_set needed_beyond(const contraction *c, int first, int second) {
    label_set needed = c->result;
    for (int i = 0; i < c->count; i++)
        needed |= i == first || i == second ? 0 : c->terms[i].labels;
    return needed;
}

/* Multiplies the two terms whose product frees the most memory. */
static void contract_best_pair(contraction *c) {
    int first = 0, second = 1;
    double least = INFINITY;
    for (int i = 0; i < c->count && c->count > 2; i++)
        for (int j = i + 1; j < c->count; j++) {
            label_set a = c->terms[i].labels, b = c->terms[j].labels;
            double growth =
                size_of(c, (a | b) & needed_beyond(c, i, j)) - size_of(c, a) - size_of(c, b);
            if (growth < least) {
                least = growth;
                first = i;
                second = j;
            }
        }
    c->terms[first] =
        multiply(c, c->terms[first], c->terms[second], needed_beyond(c, first, second));
    memmove(c->terms + second, c->terms + second + 1, (size_t)(--c->count - second) * sizeof(term));
}

static ct_status number_label(contraction *c, int label) {
    if (c->numbers[label])
        return CT_OK;
    if (c->label_count == MAX_AXES)
        return cti_fail(CT_ERROR_SHAPE, "there are over %d different dimensions", MAX_AXES);
    c->sizes[c->label_count] = 1;
    c->numbers[label] = (int8_t)++c->label_count;
    return CT_OK;
}

static ct_status note_sizes(contraction *c, int operand, const ct_tensor *x,
                            const cti_subscripts *given) {
    for (int axis = 0; axis < given->count; axis++) {
        CTI_TRY(number_label(c, given->labels[axis]));
        int64_t size = x->layout.shape[axis],
                *known = &c->sizes[c->numbers[given->labels[axis]] - 1];
        bool fits = size == *known || size == 1 || *known == 1;
        for (int earlier = 0; earlier < axis; earlier++)
            fits &=
                given->labels[earlier] != given->labels[axis] || x->layout.shape[earlier] == size;
        if (!fits)
            return cti_fail(CT_ERROR_SHAPE,
                            "dimension %d of operand %d, which is %s, must have "
                            "the size %" PRId64 " of one before it",
                            axis, operand, CTI_SHAPE(x), *known);
        *known = size == 1 ? *known : size;
    }
    return CT_OK;
}

ct_tensor *cti_contract(ct_tensor *const *operands, const cti_subscripts *inputs, int count,
                        const cti_subscripts *result) {
    contraction c = {.count = count, .result = only(result->count) - 1};
    for (int axis = 0; axis < result->count; axis++)
        (void)number_label(&c, result->labels[axis]);
    for (int i = 0; i < count; i++)
        if (note_sizes(&c, i, operands[i], &inputs[i]) != CT_OK)
            return NULL;
    for (int i = 0; i < count; i++)
        c.terms[i] = first_term(&c, operands[i], &inputs[i]);
    while (c.count > 1)
        contract_best_pair(&c);
    return summed_to(c.terms[0], c.result).tensor;
}

ct_status cti_check_operand_count(int count, int least, int most) {
    if (count >= least && count <= most)
        return CT_OK;
    return cti_fail(CT_ERROR_VALUE, "it takes from %d to %d operands, not %d", least, most, count);
}

/* ---- Products that are such sums ---- */

static ct_status label_tensordot(const cti_arg *args, cti_subscripts *inputs,
                                 cti_subscripts *result) {
    if (args[2].count != args[3].count)
        return cti_fail(CT_ERROR_VALUE, "the lists of dimensions have %d and %d items",
                        args[2].count, args[3].count);
    CTI_TRY(cti_require_dtype("other", args[1].tensor, args[0].tensor->layout.dtype));
    result->count = 0;
    for (int side = 0; side < 2; side++) {
        const cti_arg *dims = &args[2 + side];
        int rank = inputs[side].count = args[side].tensor->layout.rank;
        cti_axes summed = 0;
        if (dims->count > rank)
            return cti_fail(CT_ERROR_INDEX, "%s has no %d dimensions to sum over",
                            CTI_SHAPE(args[side].tensor), dims->count);
        if (dims->count > 0)
            CTI_TRY(cti_wrap_axes(CTI_DIMS(*dims), rank, &summed));
        if (result->count + rank - dims->count > CT_MAX_RANK)
            return cti_fail(CT_ERROR_SHAPE, "the result has over %d dimensions", CT_MAX_RANK);
        for (int i = 0; i < dims->count; i++)
            inputs[side].labels[(dims->ints[i] + rank) % rank] = (uint8_t)(CT_MAX_RANK + i);
        for (int axis = 0; axis < rank; axis++)
            if (!(summed >> axis & 1)) {
                inputs[side].labels[axis] = result->labels[result->count] = (uint8_t)result->count;
                result->count++;
            }
    }
    return CT_OK;
}

static ct_tensor *tensordot(const cti_arg *args) {
    cti_subscripts inputs[2] = {0}, result;
    if (label_tensordot(args, inputs, &result) != CT_OK)
        return NULL;
    return cti_contract((ct_tensor *[]){args[0].tensor, args[1].tensor}, inputs, 2, &result);
}

static cti_op op_tensordot = {
    .name = "tensordot",
    .signature = "Tensor input, Tensor other, int[] dims, int[] other_dims",
    .doc = "The sums of products over pairs of dimensions. The others stay, the input's first.",
    .decompose = tensordot,
};

static ct_tensor *inner(const cti_arg *args) {
    ct_tensor *a = args[0].tensor, *b = args[1].tensor;
    if (a->layout.rank == 0 || b->layout.rank == 0)
        return ct_mul(a, b);
    if (ct_size(a, -1) != ct_size(b, -1))
        return cti_fail_null(CT_ERROR_SHAPE, "the last dimensions of %s and %s differ",
                             CTI_SHAPE(a), CTI_SHAPE(b));
    cti_arg last = CTI_INTS(&(int64_t){-1}, 1);
    return CTI_CALL(op_tensordot, args[0], args[1], last, last);
}

static cti_op op_inner = {
    .name = "inner",
    .signature = "Tensor input, Tensor other",
    .doc = "The inner products along the last dimension, of each row with each of the other's.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = inner,
};

static ct_tensor *multi_dot(const cti_arg *args) {
    ct_tensor *const *factors = args[0].tensors;
    int count = args[0].count;
    if (cti_check_operand_count(count, 2, MAX_AXES - 1) != CT_OK)
        return NULL;
    cti_subscripts inputs[CTI_MAX_OPERANDS] = {0}, result = {0};
    for (int i = 0; i < count; i++) {
        int rank = factors[i]->layout.rank;
        bool is_end = i == 0 || i == count - 1;
        if ((rank != 2 && !(rank == 1 && is_end)) ||
            (i > 0 && factors[i]->layout.shape[0] != ct_size(factors[i - 1], -1)))
            return cti_fail_null(CT_ERROR_SHAPE, "tensor %d, which is %s, does not fit the chain",
                                 i, CTI_SHAPE(factors[i]));
        inputs[i] =
            (cti_subscripts){rank, {(uint8_t)(i == 0 && rank == 1 ? 1 : i), (uint8_t)(i + 1)}};
        if (is_end && rank == 2)
            result.labels[result.count++] = (uint8_t)(i == 0 ? 0 : count);
    }
    return cti_contract(factors, inputs, count, &result);
}

static cti_op op_multi_dot = {
    .name = "multi_dot",
    .signature = "Tensor[] tensors",
    .doc = "The product of matrices, in an order that keeps the partial products small. The first "
           "and the last may be vectors.",
    .decompose = multi_dot,
};

cti_op *const cti_contraction_ops[] = {&op_tensordot, &op_inner, &op_multi_dot, NULL};
