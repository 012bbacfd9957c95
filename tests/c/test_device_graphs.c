/* Compiled functions on devices that record and replay. The CPU in eager mode is the reference. */
#include "recording_support.h"

#include "allocation_support.h"
#include "device_support.h"
#include "graph_support.h"

enum { CALLS = 8 };

static ct_tensor *there(ct_tensor *x) {
    return ct_to_device(x, device);
}

static void check_same(const char *file, int line, ct_tensor *x, ct_tensor *expected) {
    double values[64];
    int count = (int)ct_numel(expected);
    assert_in_range(count, 1, COUNT(values));
    assert_ok(ct_tensor_read(expected, values, CT_FLOAT64, count));
    check_values(file, line, x, values, count);
}

#define assert_same(x, expected) check_same(__FILE__, __LINE__, x, expected)

static ct_tensor *batch(int number) {
    return ct_sin(ct_mul(MATRIX(2, 1, 2, 3, 4, 5, 6), ct_scalar(number + 1)));
}

/* ---- A training step ---- */

typedef struct model {
    ct_tensor *weight;
    ct_optimizer *optimizer;
    ct_generator *generator;
} model;

static model new_model(ct_device *on) {
    model m = {leaf(ct_to_device(MATRIX(3, .1, -.2, .3, .4, -.5, .6), on)), NULL,
               ct_generator_new(3)};
    m.optimizer = ct_optimizer_new(CT_ADAM, &m.weight, 1, NULL);
    return m;
}

static void free_model(model *m) {
    ct_optimizer_free(m->optimizer);
    ct_generator_free(m->generator);
}

/* The second argument is a scalar on the CPU. */
FUNCTION(train) {
    model *m = context;
    CTI_TRY(ct_optimizer_zero_grad(m->optimizer));
    ct_tensor *hidden = ct_dropout(ct_matmul(args[0], m->weight), 0.25, true, m->generator);
    outputs[0] = total(ct_mul(ct_tanh(hidden), args[1]));
    CTI_TRY(ct_backward(outputs[0]));
    return ct_optimizer_step(m->optimizer);
}

/* Gives what the last call asked of the driver. Every batch and loss stays, so each lies elsewhere.
 */
static driver_counts train_beside_the_cpu(void) {
    model ours = new_model(device), theirs = new_model(cpu);
    ct_compiled *step = ct_compile(train, &ours, 2, 1, NULL);
    ct_tensor *losses[CALLS], *expected[CALLS];
    driver_counts last = {0};
    for (int i = 0; i < CALLS; i++) {
        ct_tensor *x = there(batch(i)), *scale = total(FLOATS(1 + i));
        assert_ok(ct_optimizer_set_lr(ours.optimizer, 0, 0.1 / (1 + i)));
        assert_ok(ct_optimizer_set_lr(theirs.optimizer, 0, 0.1 / (1 + i)));
        counted = (driver_counts){0};
        losses[i] = CALL(step, x, scale);
        last = counted;
        assert_ok(train(&theirs, TENSOR_ARRAY(batch(i), scale), &expected[i]));
        assert_same(ours.weight, theirs.weight);
        ct_scope_begin();
        assert_same(ct_tensor_grad(ours.weight), ct_tensor_grad(theirs.weight));
        ct_scope_end();
    }
    for (int i = 0; i < CALLS; i++)
        assert_same(losses[i], expected[i]);
    assert_int_equal(ct_compiled_trace_count(step), 1);
    ct_compiled_free(step);
    free_model(&ours);
    free_model(&theirs);
    return last;
}

DEVICE_TEST(test_a_warm_step_is_one_upload_its_copies_and_one_replay) {
    driver_counts warm = train_beside_the_cpu();
    assert_int_equal(warm.replays, 1);
    assert_int_equal(warm.uploads, 1);
    assert_int_equal(warm.launches, 2); /* the batch in, and the loss out */
    assert_in_range(warm.waits, 0, 1); /* at its end, if a kernel takes integers and so may fault */
    assert_int_equal(warm.recordings, 0);
}

DEVICE_TEST(test_a_failed_recording_leaves_plain_launches) {
    refuses_to_record = true;
    driver_counts warm = train_beside_the_cpu();
    assert_int_equal(warm.replays + warm.recordings, 0);
}

/* ---- Memory ---- */

static ct_tensor *several_launches(ct_tensor *x) {
    for (int i = 0; i < 3; i++)
        x = ct_sigmoid(ct_sub(x, total(x)));
    return x;
}

FUNCTION(squash) {
    return made(outputs[0] = several_launches(args[0]));
}

DEVICE_TEST(test_scratch_memory_stays_with_its_recording) {
    ct_compiled *f = ct_compile(squash, NULL, 1, 1, NULL);
    ct_tensor *bystanders[CALLS * 16];
    for (int i = 0; i < CALLS; i++) {
        for (int k = 0; k < 16; k++)
            bystanders[16 * i + k] = there(FLOATS(i, k));
        ct_tensor *x = there(batch(i));
        counted.replays = 0;
        assert_same(CALL(f, x), several_launches(batch(i)));
        if (i % 2)
            assert_ok(ct_device_empty_cache(device));
    }
    assert_int_equal(counted.replays, 1);
    for (int i = 0; i < CALLS; i++)
        for (int k = 0; k < 16; k++)
            assert_values(bystanders[16 * i + k], i, k);
    ct_compiled_free(f);
}

FUNCTION(squash_in_place) {
    return ct_copy_(ct_narrow(args[0], 0, 1, 1), ct_narrow(several_launches(args[0]), 0, 0, 1));
}

DEVICE_TEST(test_a_write_reaches_an_argument_wherever_it_lies) {
    ct_compiled *f = ct_compile(squash_in_place, NULL, 1, 0, NULL);
    for (int i = 0; i < CALLS; i++) {
        ct_tensor *expected = batch(i), *x = there(expected);
        counted.replays = 0;
        assert_ok(ct_compiled_call(f, &x, NULL));
        assert_ok(squash_in_place(NULL, &expected, NULL));
        assert_same(x, expected);
    }
    assert_int_equal(counted.replays, 1);
    ct_compiled_free(f);
}

DEVICE_TEST(test_memory_that_seldom_moves_is_recorded_again_and_not_copied) {
    ct_compiled *f = ct_compile(squash, NULL, 1, 1, NULL);
    for (int i = 0; i < 2; i++) {
        ct_tensor *x = there(batch(i)), *expected = several_launches(batch(i));
        for (int k = 0; k < 80; k++) {
            counted = (driver_counts){0};
            ct_tensor *y = CALL(f, x);
            assert_same(y, expected);
            ct_release(y);
        }
        assert_int_equal(counted.replays, 1);
        assert_int_equal(counted.launches + counted.uploads, 0);
    }
    ct_compiled_free(f);
}

DEVICE_TEST(test_a_call_that_runs_out_of_memory_changes_nothing) {
    model ours = new_model(device), theirs = new_model(cpu);
    ct_compiled *step = ct_compile(train, &ours, 2, 1, NULL);
    ct_tensor *args[] = {there(batch(0)), total(FLOATS(1))}, *loss;
    assert_true(ct_compiled_graph(step, args, CT_GRAPH_TEXT, NULL, 0) > 0);
    assert_ok(ct_device_set_memory_limit(device, 1));
    assert_int_equal(ct_compiled_call(step, args, &loss), CT_ERROR_MEMORY);
    assert_non_null(strstr(ct_error(), "is out of memory"));
    assert_ok(ct_device_set_memory_limit(device, 0));
    assert_same(ours.weight, theirs.weight);
    assert_ok(train(&theirs, TENSOR_ARRAY(batch(0), args[1]), &loss));
    assert_same(call(step, args), loss);
    assert_same(ours.weight, theirs.weight);
    ct_compiled_free(step);
    free_model(&ours);
    free_model(&theirs);
}

/* ---- Loops ---- */

FUNCTION(has_trips_left) {
    return made(outputs[0] = ct_gt(args[1], ct_scalar(0)));
}

/* Its derivative has several launches, and reads one entry of a stack. */
FUNCTION(take_trip) {
    outputs[0] = ct_sigmoid(args[0]);
    for (int i = 0; i < 4; i++)
        outputs[0] = ct_sub(outputs[0], ct_mul(total(outputs[0]), ct_scalar(0.1)));
    return made(outputs[1] = ct_sub(args[1], ct_scalar(1)));
}

FUNCTION(go_round) {
    ct_tensor *results[2];
    CTI_TRY(ct_while(has_trips_left, take_trip, NULL, args, 2, results));
    return made(outputs[0] = total(ct_sin(results[0])));
}

DEVICE_TEST(test_the_trips_of_a_loop_and_of_its_derivative_are_replayed) {
    ct_compiled *f = ct_compile(go_round, NULL, 2, 1, NULL);
    for (int trips = 0; trips < CALLS; trips++) {
        ct_tensor *start = ct_to(batch(trips), CT_FLOAT64), *count = total(DOUBLES(trips));
        ct_tensor *x = leaf(there(start)), *expected = NULL;
        assert_ok(go_round(NULL, TENSOR_ARRAY(leaf(start), count), &expected));
        assert_ok(ct_backward(expected));
        counted.replays = 0;
        ct_tensor *y = CALL(f, x, there(count));
        assert_ok(ct_backward(y));
        assert_same(y, expected);
        assert_same(ct_tensor_grad(x), ct_tensor_grad(start));
    }
    assert_true(counted.replays >= 2 * (CALLS - 1));
    ct_compiled_free(f);
}

/* ---- The host's memory ---- */

static struct {
    ct_compiled *f;
    ct_tensor *x, *y;
    int calls;
} squashing;

static void start_squashing(void) {
    squashing.f = ct_compile(squash, NULL, 1, 1, NULL);
    squashing.x = there(batch(0));
    squashing.y = ct_none();
    squashing.calls = 0;
}

/* By the last call it is replayed. */
static ct_status finish_five_calls(void) {
    ct_tensor *y = NULL;
    for (; squashing.calls < 5; squashing.calls++)
        CTI_TRY(ct_compiled_call(squashing.f, &squashing.x, &y));
    squashing.y = y;
    return CT_OK;
}

static uint64_t squashed_digest(void) {
    return mix_tensor(0, squashing.y);
}

static void end_squashing(void) {
    ct_compiled_free(squashing.f);
}

static model halves[2];

static void spread_over_devices(void) {
    halves[0] = new_model(cpu);
    halves[1] = new_model(device);
    assert_ok(ct_optimizer_add_group(halves[0].optimizer, &halves[1].weight, 1, NULL));
    for (int i = 0; i < 2; i++)
        assert_ok(ct_tensor_set_grad(halves[i].weight, ct_ones_like(halves[i].weight)));
}

static ct_status update_halves(void) {
    return ct_optimizer_step(halves[0].optimizer);
}

static uint64_t halves_digest(void) {
    return mix_tensor(mix_tensor(0, halves[0].weight), halves[1].weight);
}

static void free_halves(void) {
    free_model(&halves[0]);
    free_model(&halves[1]);
}

DEVICE_TEST(test_compiling_and_recording_survive_each_failed_allocation) {
    start_squashing();
    assert_ok(finish_five_calls());
    assert_same(squashing.y, several_launches(batch(0)));
    end_squashing();
    fail_each_allocation(
        (trial){start_squashing, finish_five_calls, squashed_digest, end_squashing, NULL});
    assert_true(counted.replays > 0);
}

DEVICE_TEST(test_an_update_on_two_devices_is_whole_or_absent) {
    trial work = {spread_over_devices, update_halves, halves_digest, free_halves, NULL};
    attempt(&work, NEVER, NEVER, NULL); /* a device keeps some of what it takes on first use */
    fail_each_allocation(work);
}

/* ---- Faults ---- */

/* `context` has a tensor for before the index, one for after it, and maybe one on the CPU. */
FUNCTION(count_around_an_index) {
    ct_tensor **counts = context;
    CTI_TRY(ct_add_(counts[0], ct_scalar(1)));
    outputs[0] = several_launches(ct_gather(counts[0], 0, args[0]));
    CTI_TRY(ct_add_(counts[1], ct_gt(outputs[0], ct_scalar(-1))));
    return counts[2] ? ct_add_(counts[2], ct_scalar(1)) : CT_OK;
}

static void meet_a_bad_index(bool counts_on_cpu) {
    ct_tensor *counts[] = {there(FLOATS(0, 0)), there(FLOATS(0, 0)),
                           counts_on_cpu ? FLOATS(0) : NULL};
    ct_compiled *f = ct_compile(count_around_an_index, counts, 1, 1, NULL);
    for (int i = 0; i < CALLS; i++)
        CALL(f, there(INTEGERS(1, 0)));
    ct_tensor *bad = there(INTEGERS(1, 5)), *y;
    assert_int_equal(ct_compiled_call(f, &bad, &y), CT_ERROR_INDEX);
    assert_non_null(strstr(ct_error(), "index 5 is out of bounds for dimension 0 with size 2"));
    assert_values(counts[0], CALLS + 1, CALLS + 1);
    assert_values(counts[1], CALLS, CALLS);
    assert_same(CALL(f, there(INTEGERS(0, 1))), several_launches(FLOATS(CALLS + 2, CALLS + 2)));
    assert_values(counts[1], CALLS + 1, CALLS + 1);
    if (counts_on_cpu)
        assert_values(counts[2], CALLS + 1);
    ct_compiled_free(f);
}

DEVICE_TEST(test_a_kernel_that_waits_is_not_recorded) {
    meet_a_bad_index(false);
    assert_int_equal(counted.recordings, 1);
    assert_int_equal(counted.replays, 0);
}

DEVICE_TEST(test_a_call_reports_the_fault_of_its_replay) {
    meet_a_bad_index(false);
    assert_true(counted.replays > 0);
}

DEVICE_TEST(test_a_write_on_the_cpu_waits_for_the_faults_before_it) {
    meet_a_bad_index(true);
    assert_true(counted.replays > 0);
}

static int start_on(ct_device *chosen) {
    cpu = ct_device_get("cpu");
    device = chosen;
    counted = (driver_counts){0};
    refuses_to_record = false;
    ct_scope_begin();
    return 0;
}

static int start_on_plugin(void **state) {
    (void)state;
    ct_device *plugin = open_recording_plugin(cotan_plugin());
    return plugin ? start_on(plugin) : 1;
}

static int start_on_gpu(void **state) {
    (void)state;
    ct_device *gpu = ct_device_get("opencl");
    count_cl_objects();
    return gpu && !inner_dialect && make_gpu_record(gpu) != CT_OK ? 1 : start_on(gpu);
}

static int finish(void **state) {
    close_device_scope(state);
    return live_recordings;
}

#define ON_PLUGIN(name) cmocka_unit_test_setup_teardown(name, start_on_plugin, finish)
#define ON_GPU(name) cmocka_unit_test_setup_teardown(name, start_on_gpu, finish)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_PLUGIN(test_a_warm_step_is_one_upload_its_copies_and_one_replay),
        ON_PLUGIN(test_a_failed_recording_leaves_plain_launches),
        ON_PLUGIN(test_scratch_memory_stays_with_its_recording),
        ON_PLUGIN(test_a_write_reaches_an_argument_wherever_it_lies),
        ON_PLUGIN(test_memory_that_seldom_moves_is_recorded_again_and_not_copied),
        ON_PLUGIN(test_a_call_that_runs_out_of_memory_changes_nothing),
        ON_PLUGIN(test_the_trips_of_a_loop_and_of_its_derivative_are_replayed),
        ON_PLUGIN(test_compiling_and_recording_survive_each_failed_allocation),
        ON_PLUGIN(test_an_update_on_two_devices_is_whole_or_absent),
        ON_PLUGIN(test_a_kernel_that_waits_is_not_recorded),
        ON_GPU(test_a_warm_step_is_one_upload_its_copies_and_one_replay),
        ON_GPU(test_a_call_reports_the_fault_of_its_replay),
        ON_GPU(test_a_write_on_the_cpu_waits_for_the_faults_before_it),
    };
    return cmocka_run_group_tests(tests, use_host_allocator, report_failures);
}
