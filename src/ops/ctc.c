/* Connectionist temporal classification (Graves and others, 2006), as a recursion in ops.
 *
 * A target of S labels has 2 S + 1 states: its labels, with blanks between and around them. Each
 * step of a path stays in its state, moves on by one, or jumps over a blank between two different
 * labels. */
#include "ops/check.h"
#include "ops/loss.h"

enum { LOG_PROBS, TARGETS, INPUT_LENGTHS, TARGET_LENGTHS, BLANK, REDUCTION, ZERO_INFINITY };

static ct_status require_within(ct_tensor *values, int64_t most, const char *message) {
    return cti_require_all(
        ct_logical_and(ct_ge(values, ct_scalar_int(0)), ct_le(values, ct_scalar_int(most))),
        message);
}

/* The lengths as an int64 column. */
static ct_tensor *column_of(const char *role, ct_tensor *lengths, int64_t batch) {
    if (!cti_is_integer(lengths->layout.dtype))
        return cti_fail_null(CT_ERROR_DTYPE, "%s must be integers, not %s", role,
                             CTI_DTYPE(lengths));
    if (lengths->numel != batch)
        return cti_fail_null(CT_ERROR_SHAPE, "%s is %s, but the batch has %" PRId64 " samples",
                             role, CTI_SHAPE(lengths), batch);
    return ct_reshape(ct_to(lengths, CT_INT64), 2, (int64_t[]){batch, 1});
}

/* How many labels of each target to look at: at most `bound`, and fewer if the values are known. */
static int64_t longest_of(ct_tensor *lengths, int64_t bound) {
    double longest = cti_tracing() ? INFINITY : ct_item(ct_amax(lengths, NULL, 0, false));
    return longest < (double)bound ? (int64_t)longest : bound;
}

/* The labels as [batch, longest], with blanks past each target's end. Labels past `steps` are left
 * out, since no path reaches them. */
static ct_tensor *padded_labels(ct_tensor *targets, ct_tensor *lengths, int64_t steps,
                                ct_tensor *blank) {
    int rank = targets->layout.rank;
    int64_t batch = lengths->layout.shape[0];
    if (rank != 1 && (rank != 2 || targets->layout.shape[0] != batch))
        return cti_fail_null(CT_ERROR_SHAPE,
                             "targets must be a vector or have a row for each of the %" PRId64
                             " samples, but it is %s",
                             batch, CTI_SHAPE(targets));
    int64_t room = targets->layout.shape[rank - 1];
    ct_tensor *total = ct_sum(lengths, NULL, 0, false);
    if (require_within(lengths, room, "target_lengths must be from 0 to the length of targets") !=
            CT_OK ||
        (rank == 1 &&
         require_within(total, room, "target_lengths add up to more than the length of targets") !=
             CT_OK))
        return NULL;
    int64_t longest = longest_of(lengths, cti_min(room, steps));
    ct_tensor *places = cti_iota(longest), *is_label = ct_lt(places, lengths);
    targets = ct_to(targets, CT_INT64);
    if (rank == 2)
        return ct_where(is_label, ct_narrow(targets, 1, 0, longest), blank);
    ct_tensor *starts = ct_sub(ct_cumsum(lengths, 0), lengths);
    places = ct_where(is_label, ct_add(starts, places), ct_scalar_int(0));
    ct_tensor *labels = ct_index_select(targets, 0, ct_flatten(places, 0, 1));
    return ct_where(is_label, ct_view(labels, 2, (int64_t[]){batch, longest}), blank);
}

/* The class of each state, as [batch, states]. */
static ct_tensor *state_classes(ct_tensor *labels, ct_tensor *blank) {
    if (!labels)
        return NULL;
    int64_t shape[] = {labels->layout.shape[0], 2 * labels->layout.shape[1] + 1};
    ct_tensor *classes = ct_empty(CT_INT64, 2, shape);
    bool is_filled = ct_copy_(classes, blank) == CT_OK &&
                     ct_copy_(ct_slice(classes, 1, 1, INT64_MAX, 2), labels) == CT_OK;
    return is_filled ? classes : NULL;
}

/* The log-probability of having reached each state, after each sample's last step. */
static ct_tensor *reach_states(ct_tensor *log_probs, ct_tensor *classes, ct_tensor *is_running) {
    int64_t steps = log_probs->layout.shape[0], batch = classes->layout.shape[0],
            states = classes->layout.shape[1];
    ct_dtype dtype = log_probs->layout.dtype;
    ct_tensor *never = ct_scalar(-INFINITY), *zero = ct_zeros(dtype, 0, NULL);
    ct_tensor *margin = ct_full(dtype, 2, (int64_t[]){batch, 2}, -INFINITY);
    ct_tensor *jump_cost = ct_where(ct_eq(classes, ct_roll(classes, 2, 1)), never, zero);
    ct_tensor *emitted =
        ct_gather(log_probs, 2, ct_expand(classes, 3, (int64_t[]){steps, batch, states}));
    ct_tensor *reached = ct_where(ct_eq(cti_iota(states), ct_scalar_int(0)), zero, never);
    reached = ct_expand(reached, CTI_SHAPE_OF(classes));
    for (int64_t step = 0; step < steps && reached; step++) {
        ct_tensor *shifted = ct_cat((ct_tensor *[]){margin, reached}, 2, 1);
        ct_tensor *ways[] = {reached, ct_narrow(shifted, 1, 1, states),
                             ct_add(ct_narrow(shifted, 1, 0, states), jump_cost)};
        ct_tensor *arrived = ct_logsumexp(ct_stack(ways, 3, 0), &(int64_t){0}, 1, false);
        reached = ct_where(ct_select(is_running, 0, step),
                           ct_add(arrived, ct_select(emitted, 0, step)), reached);
    }
    return reached;
}

/* Zeros whose gradient is the probabilities. Behind a log-softmax that has no effect at any order.
 * With it, the gradient is also that of the logits, which is what PyTorch gives. */
static ct_tensor *normalization_term(ct_tensor *log_probs, ct_tensor *is_running) {
    ct_tensor *total = ct_sum(ct_exp(ct_where(is_running, log_probs, ct_scalar(-INFINITY))),
                              (int64_t[]){0, 2}, 2, false);
    return ct_where(ct_isfinite(total), ct_sub(total, ct_detach(total)), ct_scalar(0));
}

/* The arguments are [time, batch, classes], [batch, states], and two columns. */
static ct_tensor *sample_losses(ct_tensor *log_probs, ct_tensor *classes, ct_tensor *input_lengths,
                                ct_tensor *target_lengths) {
    ct_tensor *is_running =
        ct_lt(cti_along_axis(cti_iota(log_probs->layout.shape[0]), 0, 3), input_lengths);
    ct_tensor *reached = reach_states(log_probs, classes, is_running);
    ct_tensor *to_go =
        ct_sub(ct_add(target_lengths, target_lengths), cti_iota(classes->layout.shape[1]));
    ct_tensor *is_final =
        ct_logical_and(ct_ge(to_go, ct_scalar_int(0)), ct_le(to_go, ct_scalar_int(1)));
    ct_tensor *losses = ct_neg(
        ct_logsumexp(ct_where(is_final, reached, ct_scalar(-INFINITY)), &(int64_t){1}, 1, false));
    if (!losses || !ct_requires_grad(losses))
        return losses;
    return ct_where(ct_isinf(losses), losses,
                    ct_add(losses, normalization_term(log_probs, is_running)));
}

static ct_status check_scores(const ct_tensor *x, int64_t blank) {
    CTI_TRY(cti_require_float("log_probs", x));
    if ((x->layout.rank != 2 && x->layout.rank != 3) || x->numel == 0)
        return cti_fail(CT_ERROR_SHAPE,
                        "log_probs must be [time, batch, classes] or [time, classes], and not "
                        "empty, but it is %s",
                        CTI_SHAPE(x));
    if (blank < 0 || blank >= x->layout.shape[x->layout.rank - 1])
        return cti_fail(CT_ERROR_VALUE, "blank is %" PRId64 ", which is no class of %s", blank,
                        CTI_SHAPE(x));
    return CT_OK;
}

static ct_tensor *ctc_loss(const cti_arg *args) {
    ct_tensor *x = args[LOG_PROBS].tensor, *blank = ct_scalar_int(args[BLANK].integer);
    if (check_scores(x, args[BLANK].integer) != CT_OK)
        return NULL;
    bool is_batched = x->layout.rank == 3;
    int64_t steps = x->layout.shape[0], batch = is_batched ? x->layout.shape[1] : 1;
    ct_tensor *input_lengths = column_of("input_lengths", args[INPUT_LENGTHS].tensor, batch);
    ct_tensor *target_lengths = column_of("target_lengths", args[TARGET_LENGTHS].tensor, batch);
    if (!target_lengths ||
        require_within(input_lengths, steps,
                       "input_lengths must be from 0 to the length of log_probs") != CT_OK)
        return NULL;
    ct_tensor *classes =
        state_classes(padded_labels(args[TARGETS].tensor, target_lengths, steps, blank), blank);
    /* A log-probability such as -1e9 would round away all that tells its paths apart. */
    ct_tensor *log_probs = cti_widest(is_batched ? x : ct_unsqueeze(x, 1));
    if (!classes || !log_probs)
        return NULL;
    ct_tensor *losses = sample_losses(log_probs, classes, input_lengths, target_lengths);
    if (args[ZERO_INFINITY].integer)
        losses = ct_where(ct_isinf(losses), ct_scalar(0), losses);
    if (args[REDUCTION].integer == CT_REDUCTION_MEAN)
        losses =
            ct_div(losses, ct_clamp(ct_select(target_lengths, 1, 0), ct_scalar_int(1), ct_none()));
    return cti_reduce_losses(is_batched ? losses : ct_view(losses, 0, NULL), &args[REDUCTION],
                             x->layout.dtype);
}

static cti_op op_ctc_loss = {
    .name = "ctc_loss",
    .signature = "Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor target_lengths, "
                 "int blank=0, " CTI_REDUCTION ", bool zero_infinity=False",
    .doc = "Minus the log-probability of all paths that spell the target, once repeats and blanks "
           "are dropped.",
    .flags = CTI_TAKES_CPU_INTEGERS,
    .decompose = ctc_loss,
};

ct_tensor *ct_ctc_loss(ct_tensor *log_probabilities, ct_tensor *targets, ct_tensor *input_lengths,
                       ct_tensor *target_lengths, int64_t blank, bool zero_infinity,
                       ct_reduction reduction) {
    return CTI_CALL(op_ctc_loss, CTI_TENSOR(log_probabilities), CTI_TENSOR(targets),
                    CTI_TENSOR(input_lengths), CTI_TENSOR(target_lengths), CTI_INT(blank),
                    CTI_INT(reduction), CTI_INT(zero_infinity));
}

cti_op *const cti_ctc_ops[] = {&op_ctc_loss, NULL};
