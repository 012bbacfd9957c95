/* The public interface of devices, on a GPU. */
#include "backend/gpu/gpu.h"
#include "device_support.h"
#include <sys/wait.h>
#include <unistd.h>

static ct_tensor *placed(ct_tensor *x) {
    return ct_to_device(x, device);
}

static void assert_error_has(ct_status status, const char *words) {
    if (ct_error_status() != status || !strstr(ct_error(), words))
        fail_msg("the error is %d \"%s\"", ct_error_status(), ct_error());
    ct_set_error(CT_ERROR_CALLBACK, "stale");
}

TEST(test_bad_names) {
    const char *const names[] = {NULL,        "",           ":0",
                                 "OpenCL",    "opencl:",    "opencl:-1",
                                 "opencl:0 ", "opencl:0:0", "opencl:99999999999"};
    for (int i = 0; i < COUNT(names); i++) {
        assert_null(ct_device_get(names[i]));
        assert_error_has(CT_ERROR_VALUE, "is not a device's name");
    }
    assert_no_result(ct_device_get("abacus"), CT_ERROR_DEVICE,
                     "there is no kind of device named 'abacus'");
    assert_no_result(ct_device_get("cpu:1"), CT_ERROR_DEVICE, "cpu:1 is not available");
    assert_no_result(ct_to_device(FLOATS(1), ct_device_get("opencl:999")), CT_ERROR_DEVICE,
                     "opencl:999 is not available");
    assert_fails(ct_device_empty_cache(cpu), CT_ERROR_VALUE, "device_empty_cache: ");
}

DEVICE_TEST(test_names) {
    assert_string_equal(ct_device_kind(0), "cpu");
    assert_ptr_equal(ct_device_get(ct_device_name(device)), device);
    assert_true(strlen(ct_device_description(device)) > 0);
    assert_true(usage_now().total > 0);
}

DEVICE_TEST(test_every_dtype_goes_and_returns) {
    const ct_dtype dtypes[] = {CT_BOOL,  CT_UINT8,   CT_INT8,     CT_INT16,   CT_INT32,
                               CT_INT64, CT_FLOAT16, CT_BFLOAT16, CT_FLOAT32, CT_FLOAT64};
    for (int i = 0; i < COUNT(dtypes); i++) {
        ct_tensor *x = placed(vector_of(dtypes[i], NUMBERS(1, 0, 1, 1, 0)));
        assert_ptr_equal(ct_tensor_device(x), device);
        assert_values(ct_narrow(x, 0, 1, 3), 0, 1, 1);
        assert_values(ct_clone(ct_narrow(x, 0, 3, 2)), 1, 0);
        assert_ok(ct_copy_(ct_narrow(x, 0, 1, 2), vector_of(dtypes[i], NUMBERS(1, 0))));
        assert_values(x, 1, 1, 0, 1, 0);
        assert_shape(ct_to_device(placed(ct_empty(dtypes[i], SHAPE(2, 0))), cpu), 2, 0);
    }
    assert_values(placed(ct_transpose(MATRIX(2, 1, 2, 3, 4), 0, 1)), 1, 3, 2, 4);
}

DEVICE_TEST(test_the_host_may_reuse_what_it_sent) {
    ct_tensor *busy = placed(ct_ones(CT_FLOAT32, SHAPE(4, 100000))), *sent[8];
    for (int i = 0; i < COUNT(sent); i++) {
        ct_tensor *source = ct_full(CT_FLOAT32, SHAPE(i % 2 ? 100000 : 3), i);
        assert_non_null(ct_matmul(busy, ct_transpose(busy, 0, 1)));
        sent[i] = placed(source);
        assert_ok(ct_copy_(source, ct_scalar(-1)));
    }
    for (int i = 0; i < COUNT(sent); i++)
        assert_values(ct_narrow(sent[i], 0, ct_numel(sent[i]) - 2, 2), i, i);
}

DEVICE_TEST(test_devices_do_not_mix) {
    ct_tensor *x = placed(FLOATS(1, 2));
    assert_no_result(ct_add(x, FLOATS(3, 4)), CT_ERROR_DEVICE,
                     "add: expected all tensors to be on the same device");
    assert_fails(ct_add_(FLOATS(3, 4), x), CT_ERROR_DEVICE, "add");
    assert_null(ct_data(x));
    assert_values(ct_add(x, total(FLOATS(3, 4))), 8, 9);
}

DEVICE_TEST(test_gradients_return_to_their_device) {
    ct_tensor *x = leaf(FLOATS(1, 2));
    assert_ok(ct_backward(ct_to_device(ct_matmul(placed(x), placed(FLOATS(3, 4))), cpu)));
    assert_ptr_equal(ct_tensor_device(ct_tensor_grad(x)), cpu);
    assert_grad(x, 3, 4);
}

DEVICE_TEST(test_work_goes_on_after_a_lack_of_memory) {
    enum { MEGABYTE = 1 << 20 };
    assert_ok(ct_device_set_memory_limit(device, (size_t)3 * MEGABYTE));
    assert_ok(ct_device_reset_peaks(device));
    ct_tensor *small = placed(FLOATS(1, 2)), *large = ct_zeros(CT_UINT8, SHAPE(2, MEGABYTE));
    ct_tensor *first = placed(large);
    assert_null(placed(large));
    assert_error_has(CT_ERROR_MEMORY, "is out of memory for 2097152 bytes");
    ct_release(first);
    assert_non_null(placed(ct_zeros(CT_UINT8, SHAPE(5, MEGABYTE / 2)))); /* the cache gives way */
    assert_in_range(usage_now().peak_reserved, 5 * MEGABYTE / 2, 3 * MEGABYTE);
    assert_ok(ct_device_set_memory_limit(device, 0));
    assert_ok(ct_set_default_device(device));
    ct_tensor *too_large = ct_empty(CT_UINT8, SHAPE((int64_t)usage_now().total + 1));
    assert_ok(ct_set_default_device(cpu));
    assert_null(too_large);
    assert_error_has(CT_ERROR_MEMORY, "is out of memory");
    assert_values(ct_matmul(small, small), 5);
}

DEVICE_TEST(test_freed_memory_is_reused) {
    assert_ok(ct_device_empty_cache(device));
    assert_int_equal(usage_now().reserved, 0);
    for (int i = 0; i < 20; i++)
        ct_release(placed(ct_zeros(CT_UINT8, SHAPE(4096 - i))));
    assert_int_equal(usage_now().reserved, 4096);
}

DEVICE_TEST(test_a_new_shape_compiles_nothing) {
    long made = 0;
    for (int64_t size = 3; size < 40; size++) {
        ct_tensor *x = placed(ct_ones(CT_FLOAT32, SHAPE(size, size + 1)));
        ct_tensor *y = ct_add(ct_matmul(x, ct_transpose(x, 0, 1)), ct_scalar((double)size));
        assert_values(ct_narrow(ct_select(y, 0, size - 1), 0, 0, 1), 2 * (double)size + 1);
        made = size == 3 ? cti_gpu_functions_made : made;
    }
    assert_int_equal(cti_gpu_functions_made, made);
}

DEVICE_TEST(test_a_deferred_fault_spoils_nothing) {
    ct_tensor *kept = placed(INTEGERS(1, 2, 3)), *divisor = placed(INTEGERS(1, 0, 1));
    assert_no_result(ct_floor_divide(kept, divisor), CT_ERROR_ARITHMETIC,
                     "floor_divide: integer division by zero");
    device->defers_faults = true;
    assert_ok(ct_copy_(kept, ct_floor_divide(divisor, divisor)));
    device->defers_faults = false;
    assert_fails(ct_device_synchronize(device), CT_ERROR_ARITHMETIC,
                 "synchronize: integer division by zero");
    assert_values(kept, 1, 2, 3);
    device->defers_faults = true;
    assert_ok(ct_copy_(divisor, ct_floor_divide(kept, kept)));
    assert_ok(ct_copy_(ct_narrow(divisor, 0, 1, 2), ct_narrow(kept, 0, 1, 2)));
    device->defers_faults = false;
    assert_values(divisor, 1, 2, 3);
}

/* ---- Threads and forks ---- */

typedef struct worker {
    pthread_t thread;
    int number, wrong;
} worker;

static void *work(void *context) {
    worker *self = context;
    self->wrong += ct_get_default_device() != cpu;
    for (int size = 1; size <= 100; size++) {
        ct_scope_begin();
        ct_tensor *x = placed(ct_full(CT_FLOAT32, SHAPE(size), self->number));
        self->wrong += ct_item(ct_matmul(x, x)) != size * self->number * self->number;
        ct_scope_end();
        if (size % 16 == self->number)
            self->wrong += ct_device_empty_cache(device) != CT_OK;
    }
    return NULL;
}

DEVICE_TEST(test_threads_share_a_device) {
    worker workers[4];
    for (int i = 0; i < COUNT(workers); i++) {
        workers[i] = (worker){.number = i + 1};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < COUNT(workers); i++)
        assert_int_equal(pthread_join(workers[i].thread, NULL) + workers[i].wrong, 0);
}

static pthread_barrier_t meeting;

static void *hold_device(void *unused) {
    cti_lock_device(device);
    pthread_barrier_wait(&meeting);
    pthread_barrier_wait(&meeting);
    cti_unlock_device(device);
    return unused;
}

static bool is_refused(bool has_failed) {
    bool says_why = strstr(ct_error(), "a forked process cannot use");
    ct_set_error(CT_ERROR_CALLBACK, "stale");
    return has_failed && says_why;
}

DEVICE_TEST(test_a_forked_child_is_refused) {
    ct_tensor *x = placed(FLOATS(1, 2)), *y = FLOATS(3, 4);
    pthread_t holder;
    pthread_barrier_init(&meeting, NULL, 2);
    assert_int_equal(pthread_create(&holder, NULL, hold_device, NULL), 0);
    pthread_barrier_wait(&meeting);
    pid_t child = fork();
    if (child == 0) {
        alarm(20);
        bool is_right = is_refused(!ct_matmul(x, x)) && is_refused(!ct_to_device(x, cpu)) &&
                        is_refused(!placed(y)) &&
                        is_refused(ct_device_synchronize(device) != CT_OK);
        ct_release(x);
        _exit(is_right && ct_device_empty_cache(device) == CT_OK && ct_item(ct_matmul(y, y)) == 25
                  ? 0
                  : 1);
    }
    pthread_barrier_wait(&meeting);
    int status = -1;
    assert_int_equal(pthread_join(holder, NULL), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_values(ct_matmul(x, x), 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(test_bad_names),
        ON_DEVICE(test_names),
        ON_DEVICE(test_every_dtype_goes_and_returns),
        ON_DEVICE(test_the_host_may_reuse_what_it_sent),
        ON_DEVICE(test_devices_do_not_mix),
        ON_DEVICE(test_gradients_return_to_their_device),
        ON_DEVICE(test_work_goes_on_after_a_lack_of_memory),
        ON_DEVICE(test_freed_memory_is_reused),
        ON_DEVICE(test_a_new_shape_compiles_nothing),
        ON_DEVICE(test_a_deferred_fault_spoils_nothing),
        ON_DEVICE(test_threads_share_a_device),
        ON_DEVICE(test_a_forked_child_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
