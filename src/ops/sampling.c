/* Draws from distributions other than the uniform and the standard normal one. */
#include "ops/check.h"
#include "ops/family.h"
#include "ops/lowered/lowered.h"
#include "ops/random.h"

static ct_status require_positive(const char *name, double value) {
    return value > 0 ? CT_OK : cti_fail(CT_ERROR_VALUE, "%s must be positive, not %g", name, value);
}

/* ---- Categories ---- */

static ct_status infer_picks(const cti_arg *args, cti_layout *output) {
    const ct_tensor *weights = args[0].tensor, *shares = args[1].tensor;
    if (weights->layout.dtype != CT_FLOAT64)
        CTI_TRY(cti_require_dtype("the weights", weights, CT_FLOAT32));
    CTI_TRY(cti_require_dtype("the shares", shares, CT_FLOAT64));
    if (weights->layout.rank != 2 || shares->layout.rank != 2 ||
        weights->layout.shape[0] != shares->layout.shape[0])
        return cti_fail(CT_ERROR_SHAPE, "%s and %s are not matrices with equally many rows",
                        CTI_SHAPE(weights), CTI_SHAPE(shares));
    return cti_layout_init(output, CT_INT64, CTI_SHAPE_OF(shares));
}

static cti_op op_pick_categories = {
    .name = "pick_categories",
    .signature = "Tensor weights, Tensor shares, bool replacement",
    .doc =
        "For each share in [0, 1), where the running sum of its row of weights passes that share "
        "of their total. Without `replacement`, a weight that is picked counts as 0 from then.",
    .flags = CTI_NO_GRADIENT,
    .infer = infer_picks,
    .lower = cti_lower_pick_categories,
};

static ct_tensor *multinomial(const cti_arg *args) {
    ct_tensor *weights = args[0].tensor;
    int rank = weights->layout.rank;
    int64_t count = args[1].integer;
    if (cti_require_float("the probabilities", weights) != CT_OK)
        return NULL;
    if (rank < 1 || rank > 2 || weights->layout.shape[rank - 1] == 0)
        return cti_fail_null(CT_ERROR_SHAPE,
                             "the probabilities must be a vector or a matrix of rows, with at "
                             "least one category, but they are %s",
                             CTI_SHAPE(weights));
    int64_t categories = weights->layout.shape[rank - 1];
    if (count < 1)
        return cti_fail_null(CT_ERROR_VALUE, "num_samples must be positive, not %" PRId64, count);
    if (count > categories && !args[2].integer)
        return cti_fail_null(
            CT_ERROR_VALUE, "cannot draw %" PRId64 " of %" PRId64 " categories without replacement",
            count, categories);
    int64_t shape[] = {rank == 2 ? weights->layout.shape[0] : 1, count};
    ct_tensor *shares = cti_draw_uniform(CTI_INTS(shape, 2), CT_FLOAT64, &args[3]);
    ct_tensor *rows = cti_widen(rank == 2 ? weights : ct_unsqueeze(weights, 0));
    ct_tensor *picks = CTI_CALL(op_pick_categories, CTI_TENSOR(rows), CTI_TENSOR(shares), args[2]);
    return rank == 2 ? picks : ct_select(picks, 0, 0);
}

static cti_op op_multinomial = {
    .name = "multinomial",
    .signature =
        "Tensor input, int num_samples, bool replacement=False, *, Generator? generator=None",
    .doc = "Random positions in a vector, or in each row of a matrix, as likely as the weights "
           "there. Those need not add up to 1.",
    .flags = CTI_FUNCTION | CTI_METHOD | CTI_NO_GRADIENT,
    .decompose = multinomial,
};

ct_tensor *ct_multinomial(ct_tensor *weights, int64_t count, bool replacement,
                          ct_generator *generator) {
    return CTI_CALL(op_multinomial, CTI_TENSOR(weights), CTI_INT(count), CTI_INT(replacement),
                    cti_generator_arg(generator));
}

/* ---- With parameters for each element ---- */

/* As in PyTorch, a parameter gets a gradient of zeros, rather than none. */
static ct_tensor *with_zero_grad(ct_tensor *draws, ct_tensor *parameter) {
    if (!draws || !ct_requires_grad(parameter))
        return draws;
    return ct_to(ct_where(ct_scalar_bool(true), ct_detach(draws), parameter), draws->layout.dtype);
}

static ct_tensor *normal(const cti_arg *args) {
    ct_tensor *mean = args[0].tensor, *std = args[1].tensor;
    ct_tensor *sum = ct_add(mean, std); /* for its shape, its dtype and its history */
    if (!sum || cti_require_all(ct_ge(std, ct_scalar(0)), "std must be at least 0") != CT_OK)
        return NULL;
    ct_dtype dtype = cti_dtype_or(&args[4], sum->weak ? ct_get_default_dtype() : sum->layout.dtype);
    cti_arg size = cti_present(&args[2]) ? args[2] : cti_shape_arg(sum);
    if (!cti_broadcasts_to(&sum->layout, size.count, size.ints))
        return cti_fail_null(CT_ERROR_SHAPE, "mean and std are %s, which does not fit the size",
                             CTI_SHAPE(sum));
    ct_tensor *draws = ct_add(ct_mul(cti_draw_normal(size, dtype, &args[3]), std), mean);
    return with_zero_grad(ct_to(draws, dtype), sum);
}

static cti_op op_normal = {
    .name = "normal",
    .signature = "Operand mean, Operand std=1.0, int[]? size=None, *, Generator? generator=None, "
                 "dtype? dtype=None",
    .doc = "Normal random numbers, in the shape that `mean` and `std` broadcast to, or in `size`.",
    .flags = CTI_FUNCTION | CTI_FACTORY,
    .decompose = normal,
};

ct_tensor *ct_normal(ct_tensor *mean, ct_tensor *std, ct_generator *generator) {
    return CTI_CALL(op_normal, CTI_TENSOR(mean), CTI_TENSOR(std), CTI_ABSENT,
                    cti_generator_arg(generator), CTI_ABSENT);
}

/* The kernels take float64 vectors, and this gives their result the form of `like`. */
static ct_tensor *as_vector(ct_tensor *x) {
    return ct_reshape(ct_to(x, CT_FLOAT64), 1, &(int64_t){-1});
}

static ct_tensor *from_vector(ct_tensor *vector, const ct_tensor *like) {
    return ct_reshape(ct_to(vector, like->layout.dtype), CTI_SHAPE_OF(like));
}

static ct_status infer_like_vector(const cti_arg *args, cti_layout *output) {
    const ct_tensor *parameters = args[0].tensor;
    CTI_TRY(cti_require_dtype("the parameters", parameters, CT_FLOAT64));
    CTI_TRY(cti_require_shape("the parameters", parameters, 1, &parameters->numel));
    return cti_layout_init(output, CT_FLOAT64, CTI_SHAPE_OF(parameters));
}

static ct_status infer_keyed(const cti_arg *args, cti_layout *output) {
    CTI_TRY(cti_check_key(args[1].tensor));
    return infer_like_vector(args, output);
}

static cti_op op_random_poisson = {
    .name = "random_poisson",
    .signature = "Tensor rates, Tensor key",
    .doc = "The key's Poisson numbers.",
    .flags = CTI_NO_GRADIENT,
    .infer = infer_keyed,
};

static ct_tensor *poisson(const cti_arg *args) {
    ct_tensor *rates = args[0].tensor;
    if (cti_require_float("the rates", rates) != CT_OK)
        return NULL;
    return from_vector(
        CTI_CALL(op_random_poisson, CTI_TENSOR(as_vector(rates)), cti_next_key(&args[1])), rates);
}

static cti_op op_poisson = {
    .name = "poisson",
    .signature = "Tensor input, Generator? generator=None",
    .doc = "Poisson random numbers, with the elements as their means.",
    .flags = CTI_FUNCTION | CTI_NO_GRADIENT,
    .decompose = poisson,
};

ct_tensor *ct_poisson(ct_tensor *rates, ct_generator *generator) {
    return CTI_CALL(op_poisson, CTI_TENSOR(rates), cti_generator_arg(generator));
}

static ct_status infer_slopes(const cti_arg *args, cti_layout *output) {
    CTI_TRY(cti_require_dtype("the draws", args[1].tensor, CT_FLOAT64));
    CTI_TRY(cti_require_shape("the draws", args[1].tensor, CTI_SHAPE_OF(args[0].tensor)));
    return infer_like_vector(args, output);
}

static ct_tensor *refuse_second_derivative(cti_vjp *vjp) {
    (void)vjp;
    return cti_fail_null(CT_ERROR_UNSUPPORTED, "a gamma draw has no second derivative");
}

static cti_op op_gamma_slope = {
    .name = "gamma_slope",
    .signature = "Tensor shapes, Tensor draws",
    .doc = "How fast each gamma draw moves with its shape, if it keeps its quantile.",
    .infer = infer_slopes,
    .grad = refuse_second_derivative,
};

static ct_tensor *random_gamma_grad(cti_vjp *vjp) {
    return ct_mul(vjp->grad, CTI_CALL(op_gamma_slope, vjp->args[0], CTI_TENSOR(vjp->outputs[0])));
}

static cti_op op_random_gamma = {
    .name = "random_gamma",
    .signature = "Tensor shapes, Tensor key",
    .doc = "The key's gamma numbers, of scale 1.",
    .infer = infer_keyed,
    .grad = random_gamma_grad,
    .saves = {CTI_SAVE(0) | CTI_SAVE_OUTPUT(0)},
};

static ct_tensor *standard_gamma(const cti_arg *args) {
    ct_tensor *shapes = args[0].tensor;
    if (cti_require_float("the shapes", shapes) != CT_OK)
        return NULL;
    return from_vector(
        CTI_CALL(op_random_gamma, CTI_TENSOR(as_vector(shapes)), cti_next_key(&args[1])), shapes);
}

static cti_op op_standard_gamma = {
    .name = "standard_gamma",
    .signature = "Tensor input, Generator? generator=None",
    .doc = "Gamma random numbers of scale 1, with the elements as their shapes.",
    .decompose = standard_gamma,
};

ct_tensor *ct_standard_gamma(ct_tensor *shapes, ct_generator *generator) {
    return CTI_CALL(op_standard_gamma, CTI_TENSOR(shapes), cti_generator_arg(generator));
}

/* ---- Fills. Each gives numbers for its first argument, whose values it does not read. ---- */

/* Standard exponential. The uniform numbers move off 0 by half of their step, as programs divide by
 * these and take their logarithms. */
static ct_tensor *draw_exponential(ct_tensor *x, ct_dtype dtype, const cti_arg *generator) {
    ct_tensor *uniform = cti_draw_uniform(cti_shape_arg(x), dtype, generator);
    ct_tensor *least = ct_scalar(dtype == CT_FLOAT64 ? 0x1p-54 : 0x1p-25);
    return ct_neg(ct_log1p(ct_neg(ct_maximum(uniform, least))));
}

static ct_tensor *exponential(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    if (require_positive("lambd", args[1].real) != CT_OK)
        return NULL;
    ct_tensor *numbers = draw_exponential(x, x->layout.dtype, &args[2]);
    numbers = ct_div(numbers, ct_scalar(args[1].real));
    if (x->layout.dtype == CT_FLOAT16)
        numbers = ct_maximum(numbers, ct_scalar(0x1p-24)); /* its least positive number */
    return ct_to(numbers, x->layout.dtype);
}

static ct_tensor *geometric(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    double p = args[1].real;
    if (!(p > 0 && p < 1))
        return cti_fail_null(CT_ERROR_VALUE, "p must be above 0 and below 1, not %g", p);
    ct_tensor *time = draw_exponential(x, CT_FLOAT64, &args[2]);
    return ct_to(ct_ceil(ct_div(time, ct_scalar(-log1p(-p)))), x->layout.dtype);
}

static ct_tensor *log_normal(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    if (require_positive("std", args[2].real) != CT_OK)
        return NULL;
    ct_tensor *numbers = cti_draw_normal(cti_shape_arg(x), x->layout.dtype, &args[3]);
    numbers = ct_add(ct_mul(numbers, ct_scalar(args[2].real)), ct_scalar(args[1].real));
    return ct_to(ct_exp(numbers), x->layout.dtype);
}

static ct_tensor *cauchy(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    if (require_positive("sigma", args[2].real) != CT_OK)
        return NULL;
    ct_tensor *uniform = cti_draw_uniform(cti_shape_arg(x), x->layout.dtype, &args[3]);
    ct_tensor *numbers = ct_tan(ct_mul(ct_sub(uniform, ct_scalar(0.5)), ct_scalar(M_PI)));
    numbers = ct_add(ct_mul(numbers, ct_scalar(args[2].real)), ct_scalar(args[1].real));
    return ct_to(numbers, x->layout.dtype);
}

#define FILL(id, parameters, what)                                                                 \
    static cti_op op_##id = {                                                                      \
        .name = #id,                                                                               \
        .signature = "Tensor input, " parameters ", *, Generator? generator=None",                 \
        .doc = what ", in the shape and dtype of `input`.",                                        \
        .flags = CTI_IN_PLACE | CTI_NO_GRADIENT,                                                   \
        .decompose = (id),                                                                         \
    }

FILL(exponential, "float lambd=1.0", "Exponential random numbers of mean 1 / lambd");
FILL(geometric, "float p", "Counts of trials up to the first success");
FILL(log_normal, "float mean=1.0, float std=2.0", "Exponentials of normal random numbers");
FILL(cauchy, "float median=0.0, float sigma=1.0", "Cauchy random numbers");

ct_status ct_exponential_(ct_tensor *x, double rate, ct_generator *generator) {
    return CTI_CALL_IN_PLACE(op_exponential, CTI_TENSOR(x), CTI_FLOAT(rate),
                             cti_generator_arg(generator));
}

ct_status ct_geometric_(ct_tensor *x, double p, ct_generator *generator) {
    return CTI_CALL_IN_PLACE(op_geometric, CTI_TENSOR(x), CTI_FLOAT(p),
                             cti_generator_arg(generator));
}

ct_status ct_log_normal_(ct_tensor *x, double mean, double std, ct_generator *generator) {
    return CTI_CALL_IN_PLACE(op_log_normal, CTI_TENSOR(x), CTI_FLOAT(mean), CTI_FLOAT(std),
                             cti_generator_arg(generator));
}

ct_status ct_cauchy_(ct_tensor *x, double median, double sigma, ct_generator *generator) {
    return CTI_CALL_IN_PLACE(op_cauchy, CTI_TENSOR(x), CTI_FLOAT(median), CTI_FLOAT(sigma),
                             cti_generator_arg(generator));
}

static ct_tensor *draw_bools(ct_tensor *x, ct_tensor *p, const cti_arg *generator) {
    double number = 0;
    if (cti_known_number(p, &number))
        return cti_random_mask(cti_next_key(generator).tensor, CTI_SHAPE_OF(x), number);
    if (cti_require_float("the probabilities", p) != CT_OK)
        return NULL;
    if (!cti_broadcasts_to(&p->layout, CTI_SHAPE_OF(x)))
        return cti_fail_null(CT_ERROR_SHAPE, "probabilities of shape %s cannot be broadcast to %s",
                             CTI_SHAPE(p), CTI_SHAPE(x));
    if (cti_require_all(ct_logical_and(ct_ge(p, ct_scalar(0)), ct_le(p, ct_scalar(1))),
                        "the probabilities have to be between 0 and 1") != CT_OK)
        return NULL;
    return ct_lt(cti_draw_uniform(cti_shape_arg(x), p->layout.dtype, generator), p);
}

static ct_tensor *bernoulli(const cti_arg *args) {
    ct_tensor *x = args[0].tensor, *p = cti_present(&args[1]) ? args[1].tensor : x;
    return with_zero_grad(ct_to(draw_bools(x, p, &args[2]), x->layout.dtype),
                          ct_requires_grad(p) ? p : x);
}

static cti_op op_bernoulli = {
    .name = "bernoulli",
    .signature = "Tensor input, Operand? p=None, *, Generator? generator=None",
    .doc = "1 with probability `p`, which by default is each element itself, and else 0.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = bernoulli,
};

ct_tensor *ct_bernoulli(ct_tensor *probabilities, ct_generator *generator) {
    return CTI_CALL(op_bernoulli, CTI_TENSOR(probabilities), CTI_ABSENT,
                    cti_generator_arg(generator));
}

cti_op *const cti_sampling_ops[] = {
    &op_pick_categories, &op_multinomial,
    &op_normal,          &op_random_poisson,
    &op_poisson,         &op_gamma_slope,
    &op_random_gamma,    &op_standard_gamma,
    &op_exponential,     &op_geometric,
    &op_log_normal,      &op_cauchy,
    &op_bernoulli,       NULL,
};
