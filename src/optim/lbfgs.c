/* L-BFGS. Vectors have the parameters' computing type, and the numbers that steer it are doubles.
 */
#include "optim/lbfgs.h"

#include "base/memory.h"
#include "base/options.h"
#include "dispatch/history.h"
#include "dispatch/place.h"
#include "ops/family.h"
#include "ops/norm.h"
#include "optim/kinds.h"
#include "optim/line_search.h"
#include <string.h>

#define LEAST_CURVATURE 1e-10 /* a secant with less is not kept */

typedef struct descent {
    ct_tensor *const *params;
    int count;
    const ct_lbfgs_options *options;
    cti_lbfgs_state *state;
    ct_closure *closure;
    void *context;
    ct_dtype dtype;
    int device;
    int64_t size, evaluations;
    cti_line_point here; /* the loss and the gradient at the parameters */
    ct_tensor *origin;   /* the parameters at the start of an iteration */
} descent;

/* ---- Vectors. The closure is host code, so no scope stays open. ---- */

/* Closes a scope, and keeps its result in place of what `held` had. */
static ct_status hold(ct_tensor **held, ct_tensor *result) {
    result = cti_scope_leave(result);
    if (!result)
        return cti_failed();
    cti_unref(*held);
    *held = result;
    return CT_OK;
}

/* Closes a scope, and stores the number that is its result. */
static ct_status read_number(double *number, ct_tensor *result) {
    ct_status status = result ? cti_read_float(result, number) : cti_failed();
    cti_scope_leave(NULL);
    return status;
}

static ct_status dot(ct_tensor *a, ct_tensor *b, double *product) {
    cti_scope_enter();
    return read_number(product, ct_matmul(a, b));
}

static ct_status norm(ct_tensor *vector, double p, double *result) {
    cti_scope_enter();
    return read_number(result, cti_tensor_norms(&vector, 1, p));
}

static ct_status add_multiple(ct_tensor **sum, ct_tensor *vector, double factor) {
    cti_scope_enter();
    return hold(sum, ct_addcmul(*sum, vector, ct_scalar(factor)));
}

/* The part of a vector that belongs to a parameter, in its shape. It advances `offset`. */
static ct_tensor *part_for(ct_tensor *part, const ct_tensor *param, const ct_tensor *vector,
                           int64_t *offset) {
    cti_layout layout;
    if (cti_layout_init(&layout, vector->layout.dtype, CTI_SHAPE_OF(param)) != CT_OK)
        return NULL;
    layout.offset = *offset;
    *offset += param->numel;
    cti_borrow_view(part, vector, &layout);
    return part;
}

/* A missing gradient counts as zeros. */
static ct_status gather(const descent *d, bool gradients, ct_tensor **vector) {
    cti_scope_enter();
    int outer = cti_enter_device(d->device);
    ct_tensor *all = ct_empty(d->dtype, 1, &d->size), part;
    cti_enter_device(outer);
    int64_t offset = 0;
    for (int i = 0; all && i < d->count; i++) {
        ct_tensor *source = gradients ? cti_grad_of(d->params[i]) : d->params[i];
        if (ct_copy_(part_for(&part, d->params[i], all, &offset), source ? source : ct_scalar(0)) !=
            CT_OK)
            all = NULL;
    }
    return hold(vector, all);
}

/* It allocates nothing, so all of the parameters move or none. */
static ct_status scatter(const descent *d, const ct_tensor *vector) {
    ct_tensor part;
    int64_t offset = 0;
    for (int i = 0; i < d->count; i++)
        CTI_TRY(ct_copy_(d->params[i], part_for(&part, d->params[i], vector, &offset)));
    return CT_OK;
}

static ct_status move_by(const descent *d, double length) {
    cti_scope_enter();
    ct_tensor *place = ct_add(d->origin, ct_mul(d->state->direction, ct_scalar(length)));
    ct_status status = place ? scatter(d, place) : cti_failed();
    cti_scope_leave(NULL);
    return status;
}

static ct_status evaluate(descent *d, cti_line_point *point) {
    ct_set_grad_enabled(true);
    ct_status status = d->closure(d->context, &point->loss);
    ct_set_grad_enabled(false);
    CTI_TRY(status);
    d->evaluations++;
    d->state->evaluations++;
    return gather(d, true, &point->gradient);
}

/* ---- The direction ---- */

ct_status cti_lbfgs_remember(cti_lbfgs_state *state, ct_tensor *move, ct_tensor *change,
                             double weight) {
    CTI_TRY(cti_reserve(&state->secants, &state->capacity, state->count + 1, sizeof(cti_secant)));
    state->secants[state->count++] = (cti_secant){cti_ref(move), cti_ref(change), weight, 0};
    return CT_OK;
}

static void keep_latest(cti_lbfgs_state *state, size_t count) {
    if (state->count <= count)
        return;
    size_t dropped = state->count - count;
    for (size_t i = 0; i < dropped; i++) {
        cti_unref(state->secants[i].move);
        cti_unref(state->secants[i].change);
    }
    memmove(state->secants, state->secants + dropped, count * sizeof(cti_secant));
    state->count = count;
}

void cti_lbfgs_clear(cti_lbfgs_state *state) {
    keep_latest(state, 0);
    cti_free(state->secants, state->capacity * sizeof(cti_secant));
    cti_unref(state->direction);
    cti_unref(state->gradient);
    *state = (cti_lbfgs_state){0};
}

/* Keeps what the latest iteration has shown. It runs in a scope. */
static ct_status learn(const descent *d) {
    cti_lbfgs_state *state = d->state;
    ct_tensor *move = ct_mul(state->direction, ct_scalar(state->length));
    ct_tensor *change = ct_sub(d->here.gradient, state->gradient);
    double curvature = 0, square = 0;
    CTI_TRY(dot(change, move, &curvature));
    if (!(curvature > LEAST_CURVATURE))
        return CT_OK;
    CTI_TRY(dot(change, change, &square));
    CTI_TRY(cti_lbfgs_remember(state, move, change, 1 / curvature));
    keep_latest(state, (size_t)d->options->history_size);
    state->scale = curvature / square;
    return CT_OK;
}

/* Multiplies by the estimate of the inverse Hessian: the two-loop recursion. */
static ct_status precondition(const cti_lbfgs_state *state, ct_tensor **vector) {
    double product = 0;
    for (size_t i = state->count; i-- > 0;) {
        cti_secant *secant = &state->secants[i];
        CTI_TRY(dot(secant->move, *vector, &product));
        secant->share = product * secant->weight;
        CTI_TRY(add_multiple(vector, secant->change, -secant->share));
    }
    cti_scope_enter();
    CTI_TRY(hold(vector, ct_mul(*vector, ct_scalar(state->scale))));
    for (size_t i = 0; i < state->count; i++) {
        const cti_secant *secant = &state->secants[i];
        CTI_TRY(dot(secant->change, *vector, &product));
        CTI_TRY(add_multiple(vector, secant->move, secant->share - product * secant->weight));
    }
    return CT_OK;
}

/* Leaves the state as after an iteration of length 0, which is what a failure then amounts to. */
static ct_status choose_direction(descent *d) {
    cti_lbfgs_state *state = d->state;
    cti_scope_enter();
    ct_status status = state->direction ? learn(d) : CT_OK;
    cti_scope_leave(NULL);
    CTI_TRY(status);
    if (!state->direction)
        state->scale = 1;
    state->length = 0;
    state->loss = d->here.loss;
    cti_unref(state->gradient);
    state->gradient = cti_ref(d->here.gradient);
    cti_scope_enter();
    CTI_TRY(hold(&state->direction, ct_neg(d->here.gradient)));
    CTI_TRY(precondition(state, &state->direction));
    return dot(d->here.gradient, state->direction, &d->here.slope);
}

/* ---- A step ---- */

static ct_status evaluate_on_line(void *context, cti_line_point *point) {
    descent *d = context;
    ct_status status = move_by(d, point->length);
    if (status == CT_OK)
        status = evaluate(d, point);
    if (status == CT_OK)
        status = dot(point->gradient, d->state->direction, &point->slope);
    ct_status restored = scatter(d, d->origin);
    return status == CT_OK ? restored : status;
}

static int64_t most_evaluations(const ct_lbfgs_options *options) {
    int64_t iterations = cti_min(options->max_iter, INT64_MAX / 2);
    return options->max_eval > 0 ? options->max_eval : iterations + iterations / 4;
}

static ct_status has_converged(const descent *d, bool *converged) {
    double greatest = 0;
    CTI_TRY(norm(d->here.gradient, INFINITY, &greatest));
    *converged = greatest <= d->options->tolerance_grad;
    return CT_OK;
}

static ct_status iterate(descent *d, bool is_last, bool *ends) {
    const ct_lbfgs_options *options = d->options;
    cti_lbfgs_state *state = d->state;
    CTI_TRY(choose_direction(d));
    double length = options->lr, total = 1, reach = 0;
    if (state->iterations == 0)
        CTI_TRY(norm(d->here.gradient, 1, &total));
    length *= fmin(1, 1 / total);
    *ends = true;
    if (d->here.slope > -options->tolerance_change) {
        state->length = length;
        state->iterations++;
        return CT_OK;
    }
    CTI_TRY(norm(state->direction, INFINITY, &reach));
    CTI_TRY(gather(d, false, &d->origin));
    if (options->strong_wolfe) {
        cti_line line = {evaluate_on_line, d, reach, most_evaluations(options) - d->evaluations};
        d->here.length = 0;
        CTI_TRY(cti_search_line(&line, length, &d->here));
        length = d->here.length;
    }
    CTI_TRY(move_by(d, length));
    state->length = length;
    state->iterations++;
    if (is_last)
        return CT_OK;
    if (!options->strong_wolfe)
        CTI_TRY(evaluate(d, &d->here));
    if (d->evaluations >= most_evaluations(options) ||
        reach * length <= options->tolerance_change ||
        fabs(d->here.loss - state->loss) < options->tolerance_change)
        return CT_OK;
    return has_converged(d, ends);
}

static ct_status descend(descent *d) {
    bool ends = false;
    CTI_TRY(evaluate(d, &d->here));
    CTI_TRY(has_converged(d, &ends));
    for (int64_t left = d->options->max_iter; left > 0 && !ends; left--)
        CTI_TRY(iterate(d, left == 1, &ends));
    return CT_OK;
}

/* It also brings the vector to the parameters, as it may have been loaded elsewhere. */
static ct_status check_vector(const descent *d, ct_tensor **vector) {
    if (!*vector)
        return CT_OK;
    CTI_TRY(cti_require_shape("the saved state", *vector, 1, &d->size));
    CTI_TRY(cti_require_dtype("the saved state", *vector, d->dtype));
    cti_scope_enter();
    return hold(vector, cti_moved_to(d->device, *vector));
}

static ct_status prepare(descent *d) {
    if (cti_tracing())
        return cti_fail(CT_ERROR_COMPILE, "a graph cannot hold a step, which keeps a history that "
                                          "grows; compile the closure instead");
    for (int i = 0; i < d->count; i++) {
        CTI_TRY(cti_require_float("a parameter", d->params[i]));
        CTI_TRY(cti_check_writable(d->params[i]));
        if (i > 0 && d->params[i]->device != d->device)
            return cti_refuse_devices(d->device, d->params[i]->device);
        d->device = d->params[i]->device;
        d->dtype = ct_promote_types(d->dtype, d->params[i]->layout.dtype);
        d->size += d->params[i]->numel;
    }
    CTI_TRY(check_vector(d, &d->state->direction));
    CTI_TRY(check_vector(d, &d->state->gradient));
    for (size_t i = 0; i < d->state->count; i++) {
        CTI_TRY(check_vector(d, &d->state->secants[i].move));
        CTI_TRY(check_vector(d, &d->state->secants[i].change));
    }
    return CT_OK;
}

ct_status cti_check_lbfgs_options(const ct_lbfgs_options *options) {
    if (!(options->lr >= 0 && options->lr < INFINITY))
        return cti_fail(CT_ERROR_VALUE, "LBFGS: Invalid learning rate: %g", options->lr);
    if (options->max_iter < 0 || options->max_eval < 0 || options->history_size < 1)
        return cti_fail(
            CT_ERROR_VALUE,
            "LBFGS: max_iter and max_eval must be at least 0, and history_size at least 1");
    return CT_OK;
}

ct_status cti_lbfgs_step(ct_tensor *const *params, int count, const ct_lbfgs_options *options,
                         cti_lbfgs_state *state, ct_closure *closure, void *context) {
    descent d = {.params = params,
                 .count = count,
                 .options = options,
                 .state = state,
                 .closure = closure,
                 .context = context,
                 .dtype = CT_FLOAT32};
    CTI_TRY(cti_check_lbfgs_options(options));
    if (prepare(&d) != CT_OK)
        return cti_name_error("LBFGS");
    bool was_enabled = ct_set_grad_enabled(false);
    ct_status status = descend(&d);
    ct_set_grad_enabled(was_enabled);
    cti_unref(d.here.gradient);
    cti_unref(d.origin);
    return status;
}

/* ---- The public object ---- */

struct ct_lbfgs {
    ct_lbfgs_options options;
    cti_lbfgs_state state;
    int count;
    ct_tensor *params[];
};

static size_t lbfgs_bytes(int count) {
    return sizeof(ct_lbfgs) + (size_t)count * sizeof(ct_tensor *);
}

void ct_lbfgs_options_init(ct_lbfgs_options *options, size_t size) {
    ct_lbfgs_options defaults = {.size = sizeof defaults,
                                 .lr = 1,
                                 .max_iter = 20,
                                 .tolerance_grad = 1e-7,
                                 .tolerance_change = 1e-9,
                                 .history_size = 100};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

ct_lbfgs *ct_lbfgs_new(ct_tensor *const *params, int count, const ct_lbfgs_options *options) {
    ct_lbfgs_options chosen;
    ct_lbfgs_options_init(&chosen, sizeof chosen);
    if (cti_check_parameters("LBFGS", params, count) != CT_OK ||
        cti_read_options("LBFGS", &chosen, sizeof chosen, options) != CT_OK ||
        cti_check_lbfgs_options(&chosen) != CT_OK)
        return NULL;
    ct_lbfgs *lbfgs = cti_alloc(lbfgs_bytes(count));
    if (!lbfgs) {
        cti_name_error("LBFGS");
        return NULL;
    }
    *lbfgs = (ct_lbfgs){.options = chosen, .count = count};
    for (int i = 0; i < count; i++)
        lbfgs->params[i] = cti_ref(params[i]);
    return lbfgs;
}

void ct_lbfgs_free(ct_lbfgs *lbfgs) {
    if (!lbfgs)
        return;
    cti_lbfgs_clear(&lbfgs->state);
    for (int i = 0; i < lbfgs->count; i++)
        cti_unref(lbfgs->params[i]);
    cti_free(lbfgs, lbfgs_bytes(lbfgs->count));
}

typedef struct host_closure {
    ct_lbfgs *lbfgs;
    ct_closure *closure;
    void *context;
    double *first_loss; /* NULL once it is stored */
} host_closure;

static ct_status call_host(void *context, double *loss) {
    host_closure *host = context;
    for (int i = 0; i < host->lbfgs->count; i++)
        CTI_TRY(ct_tensor_set_grad(host->lbfgs->params[i], ct_none()));
    ct_scope_begin();
    ct_status status = host->closure(host->context, loss);
    ct_scope_end();
    if (host->first_loss && status == CT_OK)
        *host->first_loss = *loss;
    host->first_loss = NULL;
    return status;
}

ct_status ct_lbfgs_step(ct_lbfgs *lbfgs, ct_closure *closure, void *context, double *loss) {
    if (loss)
        *loss = NAN;
    if (!lbfgs)
        return cti_failed();
    if (!closure)
        return cti_fail(CT_ERROR_VALUE, "LBFGS: the closure is NULL");
    host_closure host = {lbfgs, closure, context, loss};
    return cti_lbfgs_step(lbfgs->params, lbfgs->count, &lbfgs->options, &lbfgs->state, call_host,
                          &host);
}
