/* Several threads inside the library at once. `make test-threads` runs this under ThreadSanitizer.
 */
#include "api_support.h"
#include "workload_support.h"
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { THREADS = 4 };

typedef bool job_fn(void *shared, int thread);

typedef struct member {
    pthread_t id;
    job_fn *job;
    void *shared;
    int number;
    bool is_right;
} member;

static pthread_barrier_t meeting;

static void *run_member(void *context) {
    member *self = context;
    pthread_barrier_wait(&meeting);
    ct_scope_begin();
    self->is_right = self->job(self->shared, self->number);
    ct_scope_end();
    if (!self->is_right)
        (void)fprintf(stderr, "thread %d failed; its latest error: %s\n", self->number, ct_error());
    return NULL;
}

static void run_together(job_fn *job, void *shared) {
    member members[THREADS];
    pthread_barrier_init(&meeting, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        members[i] = (member){.job = job, .shared = shared, .number = i};
        assert_int_equal(pthread_create(&members[i].id, NULL, run_member, &members[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(members[i].id, NULL), 0);
    pthread_barrier_destroy(&meeting);
    for (int i = 0; i < THREADS; i++)
        assert_true(members[i].is_right);
}

/* ---- Training ---- */

static bool train(void *losses, int thread) {
    return (((double *)losses)[thread] = run_workload()) > 0;
}

/* It comes first, so that the threads race for all that is set up on first use. */
TEST(test_threads_train_from_a_cold_start) {
    double losses[THREADS];
    run_together(train, losses);
    double alone = run_workload();
    assert_near(alone, 1.62733015, 1e-5); /* PyTorch's, in float64 */
    for (int i = 0; i < THREADS; i++)
        assert_true(losses[i] == alone);
}

typedef struct meddling {
    double expected;
    atomic_int training;
} meddling;

static bool train_or_meddle(void *shared, int thread) {
    meddling *m = shared;
    bool is_right = true;
    if (thread > 0) {
        for (int turn = 0; turn < TRIALS(4); turn++)
            is_right &= run_workload() == m->expected;
        m->training--;
        return is_right;
    }
    for (int turn = 0; m->training > 0; turn++) {
        ct_profile_options options;
        ct_profile_options_init(&options, sizeof options);
        options.record_shapes = turn % 2;
        ct_profile *profile = ct_profile_start(&options);
        is_right &= ct_set_num_threads(1 + turn % 5) == CT_OK;
        ct_set_cache_limit(turn % 3 ? (size_t)4 << 30 : 0);
        usleep(500);
        is_right &= ct_profile_stop(profile) == CT_OK && ct_profile_table(profile, NULL, 0) > 0;
        ct_profile_free(profile);
    }
    ct_set_cache_limit((size_t)4 << 30);
    return is_right;
}

TEST(test_settings_and_the_profiler_change_while_threads_train) {
    run_together(train_or_meddle, &(meddling){run_workload(), THREADS - 1});
    assert_ok(ct_set_num_threads(3));
}

/* ---- Shared tensors ---- */

enum { VIEWS = 200 };

typedef struct views {
    ct_tensor *weight, *items[VIEWS];
} views;

static bool differentiate_views(void *shared, int thread) {
    views *v = shared;
    bool is_right = true;
    for (int i = 0; i < VIEWS; i++) {
        ct_tensor *sum = total(ct_mul(v->items[i], ct_scalar(thread))), *grad;
        is_right &= ct_autograd_grad(&sum, 1, &v->weight, 1, &grad, NULL) == CT_OK &&
                    ct_item(total(grad)) == 2 * thread;
    }
    return is_right;
}

/* A view derives its history again at its first use after a write to its base. */
TEST(test_threads_read_views_whose_base_was_written) {
    views v = {.weight = leaf(FLOATS(1, 2, 3))};
    ct_tensor *base = ct_clone(v.weight);
    for (int i = 0; i < VIEWS; i++)
        v.items[i] = ct_narrow(base, 0, i % 3, 1);
    assert_ok(ct_add_(base, v.weight));
    run_together(differentiate_views, &v);
}

typedef struct served {
    ct_tensor *weight, *transposed, *offset;
    ct_compiled *compiled;
} served;

static ct_status predict(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    served *s = context;
    ct_tensor *x = ct_add(args[0], s->offset);
    outputs[0] = total(ct_square(ct_add(ct_matmul(x, s->weight), ct_matmul(x, s->transposed))));
    return outputs[0] ? CT_OK : ct_error_status();
}

/* With weights of 1 and rows of 2, each result is 16, and the gradient of each weight 128 a row. */
static bool serve(void *shared, int thread) {
    served *s = shared;
    bool is_right = true;
    for (int turn = 0; turn < TRIALS(60); turn++) {
        int rows = 1 + turn / 4 % 5;
        ct_tensor *x = ct_ones(CT_FLOAT32, SHAPE(rows, 4)), *y = NULL, *grad = NULL;
        ct_status status =
            turn % 7 == thread ? predict(s, &x, &y) : ct_compiled_call(s->compiled, &x, &y);
        is_right &= status == CT_OK && ct_item(y) == 4 * 256 * rows &&
                    ct_autograd_grad(&y, 1, &s->weight, 1, &grad, NULL) == CT_OK &&
                    ct_item(total(grad)) == 16 * 128 * rows &&
                    ct_format(s->offset, NULL, 0, NULL) > 0;
        if (turn % 20 == 19)
            ct_compiled_reset(s->compiled);
    }
    return is_right;
}

TEST(test_threads_trace_call_and_differentiate_one_function) {
    served s = {.weight = leaf(ct_ones(CT_FLOAT32, SHAPE(4, 4))),
                .offset = ct_ones(CT_FLOAT32, SHAPE(4))};
    s.transposed = ct_transpose(s.weight, 0, 1);
    s.compiled = ct_compile(predict, &s, 1, 1, NULL);
    run_together(serve, &s);
    ct_compiled_free(s.compiled);
}

static bool use_layers(void *net, int thread) {
    (void)thread;
    ct_tensor *x = ct_view(waves(16, 256), SHAPE(4, 4, 16, 16)), *grad;
    x = ct_module_group_norm(net, "group", ct_module_conv2d(net, "conv", x, 8, 3, 3, NULL), 2,
                             NULL);
    x = ct_module_recurrent(net, "gru", CT_CELL_GRU, ct_reshape(x, SHAPE(8, 28, 28)), 16, NULL,
                            NULL);
    x = ct_module_attention(net, "attention", ct_module_layer_norm(net, "norm", x, NULL), 2, NULL);
    x = total(ct_square(ct_softmax(ct_module_dropout(net, x, 0.5), -1)));
    return ct_autograd_grad(&x, 1, ct_module_parameters(net), 1, &grad, NULL) == CT_OK &&
           ct_item(total(ct_square(grad))) > 0;
}

TEST(test_threads_share_a_module) {
    ct_module *net = ct_module_new();
    assert_true(use_layers(net, 0));
    run_together(use_layers, net);
    ct_module_free(net);
}

/* Each thread makes a history, and the next one differentiates and releases it. */
static bool hand_on(void *shared, int thread) {
    ct_tensor *(*made)[2] = shared;
    bool is_right = true;
    for (int turn = 0; turn < 100; turn++) {
        ct_scope_begin();
        ct_tensor *x = ct_ones(CT_FLOAT32, SHAPE(1 + 20 * turn));
        is_right &= ct_set_requires_grad(x, true) == CT_OK;
        made[thread][1] = ct_keep(total(ct_square(x)));
        made[thread][0] = ct_keep(x);
        pthread_barrier_wait(&meeting);
        ct_tensor **taken = made[(thread + 1) % THREADS];
        is_right &= ct_backward(taken[1]) == CT_OK &&
                    ct_item(total(ct_tensor_grad(taken[0]))) == 2 + 40 * turn;
        ct_release(taken[0]);
        ct_release(taken[1]);
        ct_scope_end();
        pthread_barrier_wait(&meeting);
    }
    return is_right;
}

TEST(test_threads_release_what_others_made) {
    ct_tensor *made[THREADS][2];
    run_together(hand_on, made);
}

/* ---- The default generator ---- */

enum { DRAWS = 300 };

typedef struct drawing {
    ct_compiled *compiled;
    double numbers[THREADS * DRAWS];
} drawing;

static ct_status draw_one(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    (void)context, (void)args;
    outputs[0] = ct_rand(CT_FLOAT64, 0, NULL, NULL);
    return outputs[0] ? CT_OK : ct_error_status();
}

/* The draws are in a branch, and one is unused. */
static ct_status draw_in_branch(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    return draw_one(context, args, outputs) == CT_OK
               ? ct_cond(args[0], draw_one, draw_one, NULL, NULL, outputs, 1)
               : ct_error_status();
}

static bool draw_many(void *shared, int thread) {
    drawing *d = shared;
    ct_tensor *condition = ct_ones(CT_BOOL, 0, NULL);
    for (int i = 0; i < DRAWS; i++) {
        ct_tensor *number = NULL;
        if ((i % 3 ? ct_compiled_call(d->compiled, &condition, &number)
                   : draw_in_branch(NULL, &condition, &number)) != CT_OK)
            return false;
        d->numbers[thread * DRAWS + i] = ct_item(number);
    }
    return true;
}

TEST(test_threads_never_draw_the_same_numbers) {
    drawing d = {.compiled = ct_compile(draw_in_branch, NULL, 1, 1, NULL)};
    ct_manual_seed(1);
    run_together(draw_many, &d);
    ct_compiled_free(d.compiled);
    uint64_t draws;
    ct_generator_get_state(NULL, NULL, &draws);
    assert_int_equal(draws, 2 * THREADS * DRAWS);
    for (int i = 0; i < THREADS * DRAWS; i++)
        for (int earlier = 0; earlier < i; earlier++)
            assert_true(d.numbers[i] != d.numbers[earlier]);
}

/* ---- Files and programs ---- */

static bool read_and_print(void *file, int thread) {
    bool is_right = true;
    for (int turn = 0; turn < 20; turn++) {
        ct_tensor *x = ct_file_read(file, "x");
        is_right &= ct_item(total(x)) == 6 && ct_print("{}", &x, 1) == CT_OK &&
                    (thread > 0 || ct_set_print_file("/dev/null") == CT_OK);
    }
    return is_right;
}

TEST(test_threads_read_one_file_and_print) {
    char path[] = "/tmp/cotan-threads-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    assert_ok(ct_save(path, (const char *[]){"x"}, TENSORS(FLOATS(1, 2, 3)), NULL));
    ct_file *file = ct_file_open(path);
    unlink(path);
    assert_ok(ct_set_print_file("/dev/null"));
    run_together(read_and_print, file);
    assert_ok(ct_set_print_file(NULL));
    ct_file_close(file);
}

static ct_status shrink(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    return ct_while(is_large, halve, context, args, 1, outputs);
}

typedef struct contest {
    ct_program *program;
    atomic_int refused;
} contest;

/* One thread gets the program and never ends. The last to be refused cancels it. */
static bool run_or_cancel(void *shared, int thread) {
    (void)thread;
    contest *c = shared;
    ct_tensor *endless = ct_div(ct_ones(CT_FLOAT32, SHAPE(1)), ct_scalar(0)), *result;
    ct_status status = ct_program_run(c->program, &endless, 1, &result, 1);
    if (status == CT_ERROR_STATE && ++c->refused == THREADS - 1)
        ct_program_cancel(c->program);
    return status == CT_ERROR_STATE || status == CT_ERROR_INTERRUPTED;
}

TEST(test_a_running_program_refuses_other_threads_and_can_be_cancelled) {
    char path[] = "/tmp/cotan-threads-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    ct_compiled *compiled = ct_compile(shrink, NULL, 1, 1, NULL);
    ct_tensor *x = FLOATS(3), *result;
    assert_ok(ct_compiled_save(compiled, path, &x, NULL));
    ct_compiled_free(compiled);
    contest c = {.program = ct_program_load(path)};
    unlink(path);
    run_together(run_or_cancel, &c);
    assert_ok(ct_program_run(c.program, &x, 1, &result, 1));
    assert_values(result, 0.1875);
    ct_program_free(c.program);
}

/* The pool's workers cache a few blocks, which they give back when they end. */
static int stop_workers_and_close(void **state) {
    assert_ok(ct_set_num_threads(1));
    assert_ok(ct_set_num_threads(3));
    return close_test_scope(state);
}

#define THREADED(name)                                                                             \
    cmocka_unit_test_setup_teardown(name, open_test_scope, stop_workers_and_close)

int main(void) {
    setenv("COTAN_NUM_THREADS", "3", true);
    const struct CMUnitTest tests[] = {
        THREADED(test_threads_train_from_a_cold_start),
        THREADED(test_settings_and_the_profiler_change_while_threads_train),
        THREADED(test_threads_read_views_whose_base_was_written),
        THREADED(test_threads_trace_call_and_differentiate_one_function),
        THREADED(test_threads_share_a_module),
        THREADED(test_threads_release_what_others_made),
        THREADED(test_threads_never_draw_the_same_numbers),
        THREADED(test_threads_read_one_file_and_print),
        THREADED(test_a_running_program_refuses_other_threads_and_can_be_cancelled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
