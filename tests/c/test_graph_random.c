/* Random programs with branches, loops and writes give the same when compiled as in eager mode, up
 * to their third derivatives. COTAN_PROGRAMS and COTAN_FIRST_PROGRAM choose other ones. */
#include "api_support.h"
#include "compiler/executable.h"
#include <stdio.h>
#include <stdlib.h>

enum { VARIABLES = 3, PARAMS = 2, MOST_STATEMENTS = 40, ORDERS = 3, SAMPLES = 4 };

typedef enum kind {
    MULTIPLY,
    MIX,
    ROOT,
    MOVE,
    CUT,
    DROP,
    STORE,
    LOAD,
    ASSIGN,
    CUSTOM,
    INDEX,
    IF,
    WHILE,
    GRADIENT
} kind;

typedef struct statement {
    kind kind;
    int to, a, b;
    const struct statement *next, *sides[2];
} statement;

static statement statements[MOST_STATEMENTS];
static int statement_count;
static uint64_t dice;
static ct_tensor *params[PARAMS];

static int roll(int sides) {
    dice = dice * 6364136223846793005U + 1442695040888963407U;
    return (int)((dice >> 33) % (uint64_t)sides);
}

static const statement *random_block(int depth, int length) {
    if (length == 0 || statement_count == MOST_STATEMENTS)
        return NULL;
    statement *s = &statements[statement_count++];
    *s = (statement){.kind = depth < 3 && roll(10) < 3 ? IF + roll(5) / 2
                             : roll(3)                 ? roll(IF)
                                                       : roll(ROOT)};
    s->to = roll(VARIABLES);
    s->a = roll(VARIABLES);
    s->b = roll(VARIABLES + PARAMS);
    if (s->kind >= IF)
        s->sides[0] = random_block(depth + 1, 1 + roll(3));
    if (s->kind == IF)
        s->sides[1] = random_block(depth + 1, roll(3));
    s->next = random_block(depth, length - 1);
    return s;
}

/* `buffer` is written in place, and never replaced. */
typedef struct place {
    const statement *statement;
    ct_tensor *buffer;
    ct_tensor *const *variables;
} place;

static ct_status run_block(const statement *s, ct_tensor *buffer, ct_tensor **v);

static ct_status run_side(const place *at, int side, ct_tensor *const *in, ct_tensor **out) {
    for (int i = 0; i < VARIABLES; i++)
        out[i] = in[i];
    ct_status status = run_block(at->statement->sides[side], at->buffer, out);
    for (int i = 0; i < VARIABLES; i++)
        out[i] = ct_retain(out[i]);
    return status;
}

static ct_status if_true(void *at, ct_tensor *const *in, ct_tensor **out) {
    return run_side(at, 0, in, out);
}

static ct_status if_false(void *at, ct_tensor *const *in, ct_tensor **out) {
    return run_side(at, 1, in, out);
}

static ct_status has_budget(void *at, ct_tensor *const *in, ct_tensor **out) {
    (void)at;
    out[0] = ct_gt(in[VARIABLES], ct_scalar(0));
    return CT_OK;
}

static ct_status trip(void *at, ct_tensor *const *in, ct_tensor **out) {
    out[VARIABLES] = ct_sub(in[VARIABLES], ct_scalar(1));
    return run_side(at, 0, in, out);
}

/* A function of the first variable, which reads the others from outside. */
static ct_status inner_function(void *context, ct_tensor *const *in, ct_tensor **out) {
    const place *at = context;
    ct_tensor *v[VARIABLES] = {in[0], at->variables[1], ct_sin(in[0])};
    ct_status status = run_block(at->statement->sides[0], ct_zeros_like(in[0]), v);
    out[0] = ct_mul(v[0], ct_add(v[1], v[2]));
    return status;
}

/* It is not the derivative, so a graph that went round it would differ. */
static ct_status times_cosine(void *context, ct_pullback *pullback) {
    (void)context;
    ct_tensor *slope =
        ct_cos(ct_mul(ct_pullback_saved(pullback, 0), ct_pullback_saved(pullback, 1)));
    return ct_pullback_set_grad(pullback, 0, ct_mul(ct_pullback_output_grad(pullback, 0), slope));
}

static ct_status run_custom(ct_tensor *x, ct_tensor **result) {
    ct_tensor *y = ct_tanh(ct_detach(x));
    ct_gradient_rule rule;
    ct_gradient_rule_init(&rule, sizeof rule);
    rule.backward = times_cosine;
    rule.saved = TENSOR_ARRAY(x, y);
    rule.saved_count = 2;
    return ct_custom_gradient(&rule, &x, 1, &y, 1, result);
}

/* Between -1 and 1, and unlikely to be close to 0. */
static ct_tensor *signal_of(ct_tensor *x) {
    return ct_sin(ct_add(ct_mul(total(x), ct_scalar(7)), ct_scalar(0.3)));
}

static ct_status run_statement(const statement *s, ct_tensor *buffer, ct_tensor **v) {
    ct_tensor *a = v[s->a], *b = s->b < VARIABLES ? v[s->b] : params[s->b - VARIABLES];
    place at = {s, buffer, v};
    switch (s->kind) {
    case MULTIPLY: v[s->to] = ct_sin(ct_mul(a, b)); break;
    case MIX: v[s->to] = ct_add(ct_tanh(a), ct_mul(ct_flip(b, DIMS(0)), ct_scalar(0.5))); break;
    case ROOT: v[s->to] = ct_sqrt(ct_add(ct_square(a), ct_scalar(0.5))); break;
    case MOVE: v[s->to] = a; break;
    case CUT: v[s->to] = ct_cos(ct_detach(a)); break;
    case DROP: v[s->to] = ct_dropout(a, 0.25, true, NULL); break;
    case STORE:
        return ct_add_(ct_narrow(buffer, 0, s->to % 2, 2), ct_narrow(ct_cos(b), 0, s->a % 2, 2));
    case LOAD: v[s->to] = ct_sub(buffer, a); break;
    case ASSIGN: return ct_assign(params[0], ct_cos(a));
    case CUSTOM: return run_custom(a, &v[s->to]);
    case INDEX: {
        ct_subscript which = BY(ct_argmax(ct_add(a, DOUBLES(0.01, 0.02, 0.03)), 0, false));
        return ct_index_put_(buffer, &which, 1, ct_sin(ct_index(b, &which, 1)), s->to == 0);
    }
    case GRADIENT: {
        ct_tensor *value, *slope;
        ct_value_and_grad(inner_function, &at, &a, 1, &value, 1, &slope, NULL);
        v[s->to] = ct_sin(slope);
        break;
    }
    case IF:
        return ct_cond(ct_gt(signal_of(a), ct_scalar(0)), if_true, if_false, &at, v, v, VARIABLES);
    default:
        v[VARIABLES] = ct_add(ct_mul(signal_of(a), ct_scalar(1.7)), ct_scalar(1.1));
        return ct_while(has_budget, trip, &at, v, VARIABLES + 1, v);
    }
    return v[s->to] ? CT_OK : ct_error_status();
}

static ct_status run_block(const statement *s, ct_tensor *buffer, ct_tensor **variables) {
    ct_tensor *v[VARIABLES + 1];
    memcpy((void *)v, (void *)variables, VARIABLES * sizeof(void *));
    ct_status status = CT_OK;
    for (; s && status == CT_OK; s = s->next)
        status = run_statement(s, buffer, v);
    memcpy((void *)variables, (void *)v, VARIABLES * sizeof(void *));
    return status;
}

static ct_status program(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    (void)context;
    ct_tensor *buffer = ct_zeros_like(args[0]);
    ct_tensor *v[VARIABLES] = {args[0], ct_cos(args[0]), ct_ones_like(args[0])};
    ct_status status = run_block(statements, buffer, v);
    outputs[0] = status == CT_OK ? ct_add(ct_mul(v[0], v[1]), ct_select(buffer, 0, 1)) : NULL;
    return outputs[0] ? CT_OK : ct_error_status();
}

/* A function, or its derivative of some order by the argument and the parameters, mixed. */
typedef struct derivative {
    int order;
    ct_compiled *compiled; /* of this derivative, or NULL */
    struct derivative *lower;
} derivative;

static ct_status evaluate(void *context, ct_tensor *const *args, ct_tensor **outputs);

static ct_status evaluate_plainly(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    const derivative *d = context;
    if (d->order == 0)
        return program(NULL, args, outputs);
    ct_grad_options options;
    ct_grad_options_init(&options, sizeof options);
    options.params = params;
    options.param_count = PARAMS;
    ct_tensor *value, *grads[1 + PARAMS];
    ct_status status = ct_value_and_grad(evaluate, d->lower, args, 1, &value, 1, grads, &options);
    outputs[0] = status != CT_OK ? NULL
                                 : ct_addcmul(ct_addcmul(grads[0], grads[1], ct_scalar(0.3)),
                                              grads[2], ct_scalar(0.7));
    return status;
}

static ct_status evaluate(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    const derivative *d = context;
    return d->compiled ? ct_compiled_call(d->compiled, args, outputs)
                       : evaluate_plainly(context, args, outputs);
}

enum { RECORD = 3 * (2 + 2 * PARAMS) + PARAMS };

/* The result, the parameters, the next random numbers, and what `backward` leaves in `.grad`. */
static void observe(derivative *d, int sample, double *record) {
    ct_scope_begin();
    ct_manual_seed((uint64_t)sample);
    for (int i = 0; i < PARAMS; i++) {
        assert_ok(
            ct_assign(params[i], ct_sin(ct_add(DOUBLES(1, 2, 3), ct_scalar(5 * i + sample)))));
        assert_ok(ct_tensor_set_grad(params[i], ct_none()));
    }
    ct_tensor *x = ct_randn(CT_FLOAT64, SHAPE(3), NULL), *y;
    assert_ok(evaluate(d, &x, &y));
    if (d->order < ORDERS && ct_requires_grad(y))
        assert_ok(ct_backward(total(y)));
    ct_tensor *parts[2 + 2 * PARAMS] = {y, ct_randn(CT_FLOAT64, SHAPE(3), NULL)};
    for (int i = 0; i < PARAMS; i++) {
        ct_tensor *grad = ct_tensor_grad(params[i]);
        parts[2 + 2 * i] = params[i];
        parts[3 + 2 * i] = ct_is_none(grad) ? ct_zeros_like(x) : grad;
        /* Whether a derivative that is constant has a history is no part of the promise. */
        record[RECORD - 1 - i] = d->order == 0 && ct_is_none(grad);
    }
    assert_ok(ct_tensor_read(ct_cat(parts, COUNT(parts), 0), record, CT_FLOAT64, RECORD - PARAMS));
    ct_scope_end();
}

/* Compiles one order, and takes the higher ones from outside. Returns whether the last is not 0. */
static bool compare(int number, int compiled_order) {
    derivative plain[ORDERS + 1], mixed[ORDERS + 1];
    for (int order = 0; order <= ORDERS; order++) {
        plain[order] = (derivative){order, NULL, order ? &plain[order - 1] : NULL};
        mixed[order] = (derivative){order, NULL, order ? &mixed[order - 1] : NULL};
    }
    ct_compiled *compiled = ct_compile(evaluate_plainly, &plain[compiled_order], 1, 1, NULL);
    mixed[compiled_order].compiled = compiled;
    bool is_curved = false;
    for (int order = compiled_order; order <= ORDERS; order++)
        for (int sample = 0; sample < SAMPLES; sample++) {
            double expected[RECORD], actual[RECORD];
            observe(&plain[order], sample, expected);
            observe(&mixed[order], sample, actual);
            is_curved |= order == ORDERS && expected[0] != 0;
            for (int i = 0; i < RECORD; i++)
                if (!(fabs(actual[i] - expected[i]) <= 1e-8 * (1 + fabs(expected[i]))))
                    fail_msg("program %d, order %d of which %d compiled, sample %d, item %d: "
                             "%.17g, not %.17g",
                             number, order, compiled_order, sample, i, actual[i], expected[i]);
        }
    assert_in_range(ct_compiled_trace_count(compiled), 1, 2); /* with and without a history */
    ct_compiled_free(compiled);
    return is_curved;
}

static int setting(const char *name, int otherwise) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : otherwise;
}

TEST(test_compiled_equals_eager) {
    cti_set_verifying(true);
    for (int i = 0; i < PARAMS; i++)
        params[i] = leaf(DOUBLES(0, 0, 0));
    int first = setting("COTAN_FIRST_PROGRAM", 0),
        count = setting("COTAN_PROGRAMS", FEWER_IF_SLOW(150)), curved = 0;
    for (int number = first; number < first + count; number++) {
        dice = (uint64_t)number * 0x9e3779b97f4a7c15U;
        statement_count = 0;
        random_block(0, 2 + roll(5));
        curved += compare(number, number % (ORDERS + 1));
    }
    assert_true(count < 20 || 2 * curved >= count);
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(test_compiled_equals_eager)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
