/* Collectives over a transport that plays a second rank with the same data. tests/distributed has
 * the real ones. */
#include "allocation_support.h"
#include <sys/mman.h>

enum { SMALL = 1024 };

static struct {
    int calls, releases, tests_left, delay;
    int64_t elements; /* in the large exchanges, whose memory is not touched */
    const char *next; /* where the next of those must start */
    bool was_clean;
} peer;

static ct_status started(const char *data, int64_t count, size_t itemsize) {
    assert_int_equal(peer.tests_left, 0); /* one at a time */
    peer.tests_left = peer.delay;
    peer.calls++;
    if (count > SMALL) {
        assert_true((size_t)count * itemsize <= (size_t)1 << 30);
        assert_true(!peer.next || data == peer.next);
        peer.next = data + (size_t)count * itemsize;
        peer.elements += count;
    }
    return CT_OK;
}

static ct_status all_reduce(void *context, void *data, int count, ct_dtype dtype, ct_reduce_op op) {
    (void)context;
    for (int i = 0; i < count && count <= SMALL && op == CT_REDUCE_SUM; i++)
        ((float *)data)[i] *= 2;
    return started(data, count, ct_dtype_size(dtype));
}

static ct_status broadcast(void *context, void *data, int bytes, int root) {
    (void)context;
    (void)root;
    return started(data, bytes, 1);
}

static ct_status all_gather(void *context, void *data, int bytes) {
    (void)context;
    memcpy((char *)data + bytes, data, (size_t)bytes);
    return started(data, bytes, 1);
}

static ct_status test(void *context, bool *is_done) {
    (void)context;
    if (peer.delay < 0)
        return ct_set_error(CT_ERROR_COMMUNICATION, "the cable is cut");
    *is_done = peer.tests_left == 0 || --peer.tests_left == 0;
    return CT_OK;
}

static void release(void *context, bool is_clean) {
    (void)context;
    peer.releases++;
    peer.was_clean = is_clean;
}

static const ct_transport transport = {sizeof transport, 0,    2,       all_reduce, broadcast,
                                       all_gather,       test, release, NULL};

static ct_process_group *new_group(int delay) {
    memset(&peer, 0, sizeof peer);
    peer.delay = delay;
    return ct_process_group_new(&transport);
}

TEST(work_goes_on_one_exchange_at_a_time) {
    ct_process_group *group = new_group(3);
    ct_tensor *x = ct_transpose(MATRIX(2, 1, 2, 3, 4), 0, 1), *both = FLOATS(0, 0, 0, 0);
    ct_work *first, *second;
    assert_ok(ct_all_reduce_(x, CT_REDUCE_SUM, group, &first));
    assert_ok(ct_all_gather_(both, FLOATS(5, 6), group, &second));
    assert_false(ct_work_is_done(second));
    assert_ok(ct_work_wait(second));
    assert_values(both, 5, 6, 5, 6);
    assert_values(x, 2, 6, 4, 8);
    assert_ok(ct_process_group_free(group));
    assert_ok(ct_work_wait(first));
    assert_true(peer.releases == 1 && peer.was_clean);
}

TEST(counts_past_an_int_go_in_pieces) {
    int64_t count = ((int64_t)1 << 31) + 5000;
    void *memory = mmap(NULL, (size_t)count * 4, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        skip();
    ct_process_group *group = new_group(0);
    ct_tensor *x = ct_tensor_wrap(memory, CT_FLOAT32, 1, &count, NULL);
    peer.next = memory;
    assert_ok(ct_all_reduce_(x, CT_REDUCE_SUM, group, NULL));
    assert_int_equal(peer.elements, count);
    peer.next = memory;
    assert_ok(ct_broadcast_(x, 1, group, NULL));
    assert_int_equal(peer.elements, count + 4 * count);
    assert_ok(ct_process_group_free(group));
    munmap(memory, (size_t)count * 4);
}

TEST(bad_arguments_start_nothing) {
    ct_transport odd = transport;
    odd.rank = 2;
    assert_no_result(ct_process_group_new(&odd), CT_ERROR_VALUE, "process_group_new: there is no");
    assert_no_result(ct_process_group_new(NULL), CT_ERROR_VALUE,
                     "process_group_new: the transport");
    ct_process_group *group = new_group(0);
    ct_tensor *x = leaf(FLOATS(1, 2));
    assert_fails(ct_all_reduce_(x, (ct_reduce_op)5, group, NULL), CT_ERROR_VALUE, "all_reduce: 5 ");
    assert_fails(ct_broadcast_(x, -1, group, NULL), CT_ERROR_VALUE, "broadcast: there is no rank");
    assert_fails(ct_all_gather_(FLOATS(1, 2, 3), x, group, NULL), CT_ERROR_SHAPE, "all_gather: ");
    assert_fails(ct_all_gather_(INTEGERS(1, 2, 3, 4), x, group, NULL), CT_ERROR_DTYPE,
                 "all_gather: ");
    assert_fails(ct_barrier(NULL, NULL), CT_ERROR_CALLBACK, "stale");
    assert_fails(ct_process_group_set_timeout(group, 0), CT_ERROR_VALUE, "the timeout");
    assert_no_result(ct_data_parallel_new(group, TENSORS(x, x), NULL), CT_ERROR_VALUE,
                     "data_parallel_new: parameters 0 and 1");
    assert_no_result(ct_data_parallel_new(group, TENSORS(ct_sin(x)), NULL), CT_ERROR_VALUE,
                     "data_parallel_new: parameter 0 is not a leaf");
    assert_int_equal(peer.calls, 0);
    assert_ok(ct_process_group_free(group));
}

static ct_status squares(void *params, ct_tensor *const *args, ct_tensor **outputs) {
    (void)args;
    (void)outputs;
    ct_tensor **own = params;
    return ct_backward(total(ct_mul(ct_square(own[0]), own[1])));
}

static struct replica {
    ct_process_group *group;
    ct_tensor *params[3], *buffer;
    ct_data_parallel *parallel;
    ct_compiled *step; /* NULL for eager mode */
} replica;

static void new_replica(void) {
    replica = (struct replica){.group = new_group(2),
                               .params = {leaf(FLOATS(1, 2)), leaf(FLOATS(3)), leaf(FLOATS(4))},
                               .buffer = FLOATS(7)};
}

static void compiled_replica(void) {
    new_replica();
    replica.step = ct_compile(squares, replica.params, 0, 0, NULL);
}

static ct_status average(void) {
    ct_data_parallel_options options = {sizeof options, &replica.buffer, 1, true, true, 0};
    if (!replica.parallel)
        replica.parallel = ct_data_parallel_new(replica.group, replica.params, 3, &options);
    if (!replica.parallel)
        return ct_error_status();
    return replica.step ? ct_compiled_call(replica.step, NULL, NULL)
                        : squares(replica.params, NULL, NULL);
}

static uint64_t gradient_digest(void) {
    uint64_t digest = 0;
    for (int i = 0; i < COUNT(replica.params); i++)
        digest = mix_tensor(digest, ct_tensor_grad(replica.params[i]));
    return digest;
}

static void check_and_free_replica(void) {
    assert_grad(replica.params[0], 6, 12);
    assert_grad(replica.params[1], 5);
    assert_true(ct_is_none(ct_tensor_grad(replica.params[2])));
    ct_compiled_free(replica.step);
    ct_data_parallel_free(replica.parallel);
    assert_ok(ct_process_group_free(replica.group));
}

TEST(averaging_survives_each_failed_allocation) {
    fail_each_allocation(
        (trial){new_replica, average, gradient_digest, check_and_free_replica, NULL});
    fail_each_allocation(
        (trial){compiled_replica, average, gradient_digest, check_and_free_replica, NULL});
}

/* What was under way is never freed, so these keep it reachable. */
static ct_process_group *volatile abandoned[2];

TEST(a_timeout_or_a_failure_ends_the_group) {
    for (int is_cut = 0; is_cut < 2; is_cut++) {
        ct_process_group *group = abandoned[is_cut] = new_group(is_cut ? -1 : INT32_MAX);
        assert_ok(ct_process_group_set_timeout(group, 0.03));
        assert_fails(ct_barrier(group, NULL), CT_ERROR_COMMUNICATION,
                     is_cut ? "barrier: the cable is cut"
                            : "barrier: timed out after waiting 0.03");
        assert_fails(ct_barrier(group, NULL), CT_ERROR_COMMUNICATION,
                     "barrier: the process group failed earlier");
        assert_fails(ct_process_group_free(group), CT_ERROR_COMMUNICATION, "process_group_free: ");
        assert_true(peer.releases == 1 && !peer.was_clean && peer.calls == 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(averaging_survives_each_failed_allocation),
        SCOPED(work_goes_on_one_exchange_at_a_time),
        SCOPED(counts_past_an_int_go_in_pieces),
        SCOPED(bad_arguments_start_nothing),
        cmocka_unit_test(a_timeout_or_a_failure_ends_the_group),
    };
    return cmocka_run_group_tests(tests, use_host_allocator, report_failures);
}
