/* Whole programs: training, long graphs, threads and fork. */
#include "network_support.h"

#include "dispatch/dispatch.h"
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static ct_tensor *random_weight(int64_t rows, int64_t columns) {
    return leaf(ct_mul(ct_randn(CT_FLOAT32, SHAPE(rows, columns), NULL), ct_scalar(0.03)));
}

TEST(test_a_plain_training_loop_learns) {
    static float pixels[64 * 784];
    int64_t labels[64];
    for (int i = 0; i < 64; i++) {
        labels[i] = i % 10;
        for (int k = 0; k < 784; k++)
            pixels[i * 784 + k] = (float)random_between(0, 0.1) + (k % 10 == labels[i]);
    }
    ct_manual_seed(1);
    ct_tensor *w1 = random_weight(32, 784), *b1 = leaf(ct_zeros(CT_FLOAT32, SHAPE(32)));
    ct_tensor *w2 = random_weight(10, 32), *b2 = leaf(ct_zeros(CT_FLOAT32, SHAPE(10)));
    ct_optimizer *opt = ct_optimizer_new(CT_ADAMAX, TENSORS(w1, b1, w2, b2), NULL);
    assert_ok(ct_optimizer_set_lr(opt, 0, 0.01));
    double losses[30];
    for (int step = 0; step < COUNT(losses); step++) {
        ct_scope_begin();
        ct_optimizer_zero_grad(opt);
        ct_tensor *x = ct_tensor_from(pixels, CT_FLOAT32, 2, (int64_t[]){64, 784});
        ct_tensor *y = ct_tensor_from(labels, CT_INT64, 1, (int64_t[]){64});
        ct_tensor *loss =
            ct_cross_entropy(ct_linear(ct_relu(ct_linear(x, w1, b1)), w2, b2), y, NULL);
        if (ct_backward(loss) != CT_OK || ct_optimizer_step(opt) != CT_OK)
            fail_msg("%s", ct_error());
        losses[step] = ct_item(loss);
        ct_scope_end();
    }
    assert_near(losses[0], log(10), 0.05);
    assert_near(losses[COUNT(losses) - 1], 0, 0.05);
    ct_optimizer_free(opt);
}

static pthread_t start_thread(void *(*run)(void *), void *context) {
    pthread_attr_t attributes;
    pthread_t thread;
    assert_int_equal(pthread_attr_init(&attributes), 0);
    assert_int_equal(pthread_attr_setstacksize(&attributes, 1 << 20), 0);
    assert_int_equal(pthread_create(&thread, &attributes, run, context), 0);
    pthread_attr_destroy(&attributes);
    return thread;
}

enum { LINKS = FEWER_IF_SLOW(100000) };

/* Adds x to the first element of `sum`, and returns a reference to the result. */
typedef ct_tensor *chain_link(ct_tensor *sum, ct_tensor *x);

static ct_tensor *by_ops(ct_tensor *sum, ct_tensor *x) {
    return ct_add(sum, x);
}

static ct_tensor *by_writes(ct_tensor *sum, ct_tensor *x) {
    return ct_index_put_(sum, SUBSCRIPTS(AT(0)), x, true) == CT_OK ? ct_retain(sum) : NULL;
}

typedef struct chain {
    chain_link *link;
    double value, grad;
} chain;

static void *run_chain(void *context) {
    chain *job = context;
    ct_tensor *x = ct_ones(CT_FLOAT64, 0, NULL), *sum = ct_zeros(CT_FLOAT64, SHAPE(2));
    ct_set_requires_grad(x, true);
    for (int i = 0; i < LINKS; i++) {
        ct_tensor *next = job->link(sum, x);
        ct_release(sum);
        sum = next;
    }
    ct_scope_begin();
    ct_tensor *first = ct_select(sum, 0, 0);
    job->value = ct_item(first);
    job->grad = ct_backward(first) == CT_OK ? ct_item(ct_tensor_grad(x)) : NAN;
    ct_scope_end();
    ct_release(sum);
    ct_release(x);
    return NULL;
}

TEST(test_long_graphs_need_little_stack) {
    chain jobs[] = {{.link = by_ops}, {.link = by_writes}};
    for (int i = 0; i < COUNT(jobs); i++) {
        assert_int_equal(pthread_join(start_thread(run_chain, &jobs[i]), NULL), 0);
        assert_near(jobs[i].value, LINKS, 0);
        assert_near(jobs[i].grad, LINKS, 0);
    }
}

/* Each makes one op or two, and as many or more in the backward pass. */
enum { COMPILED_LINKS = FEWER_IF_SLOW(25000) };

static ct_status long_chain(void *job, ct_tensor *const *args, ct_tensor **outputs) {
    outputs[0] = ct_zeros(CT_FLOAT64, SHAPE(2));
    for (int i = 0; i < COMPILED_LINKS && outputs[0]; i++) {
        ct_tensor *sum = outputs[0];
        outputs[0] = ((chain *)job)->link(sum, args[0]);
        ct_release(sum);
    }
    return outputs[0] ? CT_OK : ct_error_status();
}

static void *run_compiled_chain(void *context) {
    chain *job = context;
    ct_scope_begin();
    ct_tensor *x = ct_ones(CT_FLOAT64, 0, NULL), *sum = NULL;
    ct_compiled *f = ct_compile(long_chain, job, 1, 1, NULL);
    if (ct_set_requires_grad(x, true) == CT_OK && ct_compiled_call(f, &x, &sum) == CT_OK &&
        ct_backward(ct_select(sum, 0, 0)) == CT_OK)
        *job = (chain){.value = ct_item(ct_select(sum, 0, 0)), .grad = ct_item(ct_tensor_grad(x))};
    ct_compiled_free(f);
    ct_scope_end();
    return NULL;
}

TEST(test_long_graphs_compile_with_little_stack) {
    chain jobs[] = {{.link = by_ops}, {.link = by_writes}};
    for (int i = 0; i < COUNT(jobs); i++) {
        assert_int_equal(pthread_join(start_thread(run_compiled_chain, &jobs[i]), NULL), 0);
        assert_near(jobs[i].value, COMPILED_LINKS, 0);
        assert_near(jobs[i].grad, COMPILED_LINKS, 0);
    }
}

/* Stores the digest of the trained weights, or 0. The sizes are such that kernels use the pool. */
static void *train(void *digest) {
    ct_scope_begin();
    network net = network_new(CT_ADAM, 24, 30);
    ct_status status = CT_OK;
    for (int step = 0; step < 3 && status == CT_OK; step++)
        status = network_step(&net);
    *(uint64_t *)digest = status == CT_OK ? network_digest(&net) : 0;
    network_free(&net);
    ct_scope_end();
    return NULL;
}

static uint64_t train_on(int threads) {
    uint64_t digest;
    assert_ok(ct_set_num_threads(threads));
    train(&digest);
    assert_int_not_equal(digest, 0);
    return digest;
}

static uint64_t large_ops_on(int threads) {
    assert_ok(ct_set_num_threads(threads));
    ct_manual_seed(1);
    ct_tensor *x = ct_randn(CT_FLOAT32, SHAPE(301, 517), NULL);
    ct_tensor *results[] = {
        total(x),
        ct_sum(x, DIMS(0), false),
        ct_var(x, DIMS(1), 1, false),
        ct_norm(x, 3, NULL, 0, false),
        ct_logsumexp(x, NULL, 0, false),
        ct_softmax(x, 0),
        ct_cumsum(x, 0),
        ct_matmul(ct_narrow(x, 0, 0, 50), ct_transpose(x, 0, 1)),
        ct_matmul(ct_flatten(x, 0, 1), ct_flatten(x, 0, 1)),
        ct_index_add(x, 0, ct_randint(0, 9, SHAPE(301), NULL), x),
    };
    uint64_t digest = 0;
    for (int i = 0; i < COUNT(results); i++) {
        assert_non_null(results[i]);
        digest = add_to_digest(digest, results[i]);
    }
    return digest;
}

TEST(test_bits_do_not_depend_on_the_threads) {
    FOR_EACH_ISA {
        uint64_t trained = train_on(1), computed = large_ops_on(1);
        for (int threads = 2; threads <= 5; threads += 3) {
            assert_int_equal(train_on(threads), trained);
            assert_int_equal(large_ops_on(threads), computed);
        }
    }
    assert_ok(ct_set_isa(ct_available_isa(0)));
}

TEST(test_threads_train_at_once) {
    uint64_t expected = train_on(3), digests[4];
    pthread_t threads[COUNT(digests)];
    for (int i = 0; i < COUNT(threads); i++)
        threads[i] = start_thread(train, &digests[i]);
    for (int i = 0; i < COUNT(threads); i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    for (int i = 0; i < COUNT(threads); i++)
        assert_int_equal(digests[i], expected);
}

/* Returns `weight` if all of its gradients were right. */
static void *differentiate_shared(void *weight) {
    bool is_right = true;
    for (int turn = 0; turn < 2000 && is_right; turn++) {
        ct_scope_begin();
        ct_tensor *x = ct_retain(weight), *y = ct_mul(ct_square(x), ct_scalar(turn)), *grad;
        is_right =
            ct_autograd_grad(&y, 1, &x, 1, &grad, NULL) == CT_OK && ct_item(grad) == 6 * turn;
        ct_release(x);
        ct_scope_end();
    }
    ct_set_error(CT_ERROR_IO, "another thread's");
    return is_right ? weight : NULL;
}

TEST(test_threads_read_one_tensor_and_keep_their_own_modes) {
    ct_tensor *weight = leaf(DOUBLES(3));
    ct_set_grad_enabled(false);
    ct_set_error(CT_ERROR_VALUE, "this thread's");
    pthread_t threads[3];
    for (int i = 0; i < COUNT(threads); i++)
        threads[i] = start_thread(differentiate_shared, weight);
    for (int i = 0; i < COUNT(threads); i++) {
        void *result;
        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_ptr_equal(result, weight);
    }
    assert_string_equal(ct_error(), "this thread's");
}

static pthread_mutex_t host_lock = PTHREAD_MUTEX_INITIALIZER;

static void *unlock_host(void) {
    pthread_mutex_unlock(&host_lock);
    return NULL;
}

static void lock_host(void *unused) {
    (void)unused;
    sched_yield();
    pthread_mutex_lock(&host_lock);
}

static void *add_gradients(void *weight) {
    lock_host(NULL);
    for (int turn = 0; turn < 100; turn++) {
        ct_scope_begin();
        ct_backward(total(ct_neg(weight)));
        ct_scope_end();
    }
    return unlock_host();
}

/* As under Python's lock, which long kernels let go of. */
TEST(test_threads_of_a_binding_add_to_one_leaf) {
    ct_tensor *weight = leaf(ct_ones(CT_FLOAT32, SHAPE(1 << 16)));
    pthread_t threads[3];
    cti_set_long_kernel_hooks(unlock_host, lock_host);
    for (int i = 0; i < COUNT(threads); i++)
        threads[i] = start_thread(add_gradients, weight);
    for (int i = 0; i < COUNT(threads); i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    cti_set_long_kernel_hooks(NULL, NULL);
    assert_values(ct_amax(ct_tensor_grad(weight), NULL, 0, false), -300);
}

TEST(test_a_forked_child_uses_threads_again) {
    if (IS_EMULATED)
        skip(); /* qemu-user 7 aborts when a forked child starts a thread */
    uint64_t expected = train_on(3), digest;
    pid_t child = fork();
    if (child == 0) {
        alarm(200); /* ends a deadlock */
        train(&digest);
        _exit(digest == expected && ct_set_num_threads(1) == CT_OK ? 0 : 1);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_int_equal(train_on(3), expected);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_a_plain_training_loop_learns),
        SCOPED(test_long_graphs_need_little_stack),
        SCOPED(test_long_graphs_compile_with_little_stack),
        SCOPED(test_bits_do_not_depend_on_the_threads),
        SCOPED(test_threads_train_at_once),
        SCOPED(test_threads_read_one_tensor_and_keep_their_own_modes),
        SCOPED(test_threads_of_a_binding_add_to_one_leaf),
        SCOPED(test_a_forked_child_uses_threads_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
