/* Plug-in devices: the example, and tables made from it that lack things or fail. */
#include "network_support.h"
#include <dlfcn.h>
#include <stdlib.h>

static const ct_plugin *toy;
static ct_device *cpu, *toy0, *toy1, *frail;
static int warnings;

static ct_status count_warning(void *context, const char *message) {
    (void)context, (void)message;
    warnings++;
    return CT_OK;
}

/* ---- "frail" has no optional entries, and fails on demand. Its memory is a part of toy:1's. ----
 */

static int64_t allocations_left = -1, maps_left = -1; /* negative for no end */
static const char *frail_error;

static bool runs_out(int64_t *left, const char *message) {
    frail_error = *left == 0 ? message : NULL;
    *left -= *left > 0;
    return frail_error != NULL;
}

static const char *explain(void *device) {
    return frail_error ? frail_error : toy->error(device);
}

static ct_status open_frail(int index, ct_plugin_device *device) {
    frail_error = index > 0 ? "it is unplugged" : NULL;
    return frail_error ? CT_ERROR_IO : toy->open(1, device);
}

static ct_status frail_allocate(void *device, size_t bytes, void **block) {
    return runs_out(&allocations_left, "it is full") ? CT_ERROR_MEMORY
                                                     : toy->allocate(device, bytes, block);
}

static bool is_computing_type(ct_dtype dtype) {
    return dtype == CT_BOOL || dtype == CT_INT64 || dtype >= CT_FLOAT32;
}

/* It also holds the library to what the header promises. */
static ct_status frail_map(void *device, ct_plugin_op op, const ct_plugin_array *out,
                           const ct_plugin_array *inputs, int count) {
    bool compares = op >= CT_PLUGIN_EQ && op <= CT_PLUGIN_LE;
    assert_in_range(out->rank, 1, CT_MAX_RANK);
    for (int i = 0; i < count; i++) {
        ct_dtype from = inputs[i].dtype, to = out->dtype;
        assert_int_equal(inputs[i].rank, out->rank);
        assert_memory_equal(inputs[i].shape, out->shape, (size_t)out->rank * sizeof(int64_t));
        if (op != CT_PLUGIN_COPY) {
            assert_true(is_computing_type(from));
            assert_int_equal(from, op == CT_PLUGIN_WHERE && i == 0 ? CT_BOOL
                                   : compares                      ? inputs[0].dtype
                                                                   : to);
            assert_true(from != CT_BOOL || op == CT_PLUGIN_WHERE ||
                        (op >= CT_PLUGIN_AND && op <= CT_PLUGIN_XOR));
        } else if (from != to && !(is_computing_type(from) && is_computing_type(to))) {
            ct_dtype narrow = is_computing_type(from) ? to : from;
            assert_int_equal(narrow == from ? to : from,
                             narrow >= CT_FLOAT16 ? CT_FLOAT32 : CT_INT64);
        }
    }
    return runs_out(&maps_left, "it overheated") ? CT_ERROR_VALUE
                                                 : toy->map(device, op, out, inputs, count);
}

static int load_plugins(void **state) {
    (void)state;
    static ct_plugin table;
    setenv("COTAN_PLUGINS", ":no-such-plugin.so:" TOY_PATH, 1);
    toy0 = ct_device_get("toy");
    unsetenv("COTAN_PLUGINS");
    toy = ((const ct_plugin *(*)(void))dlsym(dlopen(TOY_PATH, RTLD_NOW), "cotan_plugin"))();
    table = *toy;
    table.name = "frail";
    table.error = explain;
    table.open = open_frail;
    table.allocate = frail_allocate;
    table.map = frail_map;
    table.matmul = NULL;
    cpu = ct_device_get("cpu");
    toy1 = ct_device_get("toy:1");
    frail = ct_device_get(ct_add_plugin(&table));
    ct_set_warning_handler(count_warning, NULL);
    return !(toy0 && toy1 && frail);
}

static size_t used_on(ct_device *device) {
    ct_device_usage usage;
    ct_device_usage_init(&usage, sizeof usage);
    assert_ok(ct_device_get_usage(device, &usage));
    return usage.used;
}

static int open_scope(void **state) {
    (void)state;
    allocations_left = maps_left = -1;
    warnings = 0;
    ct_scope_begin();
    return ct_set_default_device(cpu);
}

static int close_scope(void **state) {
    (void)state;
    ct_scope_end();
    assert_int_equal(used_on(toy0) + used_on(toy1) + used_on(frail), 0);
    assert_int_equal(warnings, 0);
    return 0;
}

static ct_tensor *on(ct_device *device, ct_tensor *x) {
    return ct_to_device(x, device);
}

static double greatest_gap(ct_tensor *a, ct_tensor *b) {
    ct_tensor *gaps = ct_sub(ct_to(on(cpu, a), CT_FLOAT64), ct_to(on(cpu, b), CT_FLOAT64));
    return ct_item(ct_amax(ct_abs(gaps), NULL, 0, false));
}

/* ---- Loading ---- */

TEST(test_loading_names_the_devices) {
    assert_string_equal(ct_load_plugin(TOY_PATH), "toy");
    assert_int_equal(ct_device_count("toy"), 2);
    assert_string_equal(ct_device_name(toy0), "toy:0");
    assert_string_equal(ct_device_description(toy1), "Toy accelerator (simulated)");
    assert_no_result(ct_device_get("toy:2"), CT_ERROR_DEVICE,
                     "toy:2 is not available: the last one is toy:1");
    assert_no_result(ct_device_get("frail:1"), CT_ERROR_DEVICE,
                     "frail:1 is not available: it is unplugged");
}

TEST(test_bad_files_are_refused) {
    assert_no_result(ct_load_plugin(NULL), CT_ERROR_VALUE, "load_plugin: the path is empty");
    assert_no_result(ct_load_plugin("./no-such-plugin.so"), CT_ERROR_IO,
                     "cannot load a plug-in: ./no-such-plugin.so");
    assert_no_result(ct_load_plugin(__FILE__), CT_ERROR_IO, "cannot load a plug-in: ");
    assert_no_result(ct_load_plugin("libm.so.6"), CT_ERROR_VALUE,
                     "cannot load libm.so.6: it does not define cotan_plugin");
    setenv("COTAN_PLUGINS", "./no-such-plugin.so", 1);
    assert_ptr_equal(ct_device_get("toy"), toy0);
    assert_no_result(ct_device_get("npu"), CT_ERROR_DEVICE,
                     "there is no kind of device named 'npu'; COTAN_PLUGINS: cannot load");
    unsetenv("COTAN_PLUGINS");
}

static int count_none(void) {
    frail_error = "no driver is installed";
    return 0;
}

TEST(test_bad_tables_are_refused) {
    static ct_plugin table;
    assert_no_result(ct_add_plugin(NULL), CT_ERROR_VALUE, "the plug-in's table is NULL");
    table = *toy;
    assert_no_result(ct_add_plugin(&table), CT_ERROR_VALUE, "there is a kind of device named toy");
    table.name = "cpu";
    assert_no_result(ct_add_plugin(&table), CT_ERROR_VALUE, "there is a kind of device named cpu");
    table.name = "Npu:0";
    assert_no_result(ct_add_plugin(&table), CT_ERROR_VALUE, "a kind of device is named by");
    table.name = "absent";
    table.gather = NULL;
    assert_no_result(ct_add_plugin(&table), CT_ERROR_VALUE, "the plug-in's table lacks `gather`");
    table.size = offsetof(ct_plugin, map);
    assert_no_result(ct_add_plugin(&table), CT_ERROR_VALUE, "the plug-in's table gives its size");
    table.version = 2;
    assert_no_result(ct_add_plugin(&table), CT_ERROR_UNSUPPORTED, "the plug-in is for version 2");

    table = *toy;
    table.size += sizeof(void *); /* as from a later release */
    table.name = "absent";
    table.error = explain;
    table.count = count_none;
    assert_string_equal(ct_add_plugin(&table), "absent");
    assert_no_result(ct_device_get("absent"), CT_ERROR_DEVICE,
                     "absent:0 is not available: no driver is installed");
}

static ct_status past_the_table(void *device) {
    (void)device;
    return CT_ERROR_DEVICE;
}

TEST(test_a_table_may_end_before_its_optional_entries) {
    static ct_plugin table;
    table = *toy;
    table.name = "older";
    table.size = offsetof(ct_plugin, synchronize);
    table.synchronize = past_the_table;
    assert_ok(ct_device_synchronize(ct_device_get(ct_add_plugin(&table))));
}

/* ---- Work ---- */

static network network_on(ct_device *device, ct_optimizer_kind kind) {
    assert_ok(ct_set_default_device(device));
    network net = network_new(kind, 4, 6);
    assert_ok(ct_set_default_device(cpu));
    assert_non_null(net.optimizer);
    return net;
}

static ct_tensor *all_params(const network *net) {
    ct_tensor *flat[PARAM_COUNT];
    for (int i = 0; i < PARAM_COUNT; i++)
        flat[i] = ct_flatten(on(cpu, ct_detach(net->params[i])), 0, -1);
    return ct_cat(flat, PARAM_COUNT, 0);
}

static ct_tensor *trained_on(ct_device *device, ct_optimizer_kind kind, int steps) {
    network net = network_on(device, kind);
    for (int step = 0; step < steps; step++)
        assert_ok(network_step(&net));
    assert_ptr_equal(ct_tensor_device(ct_tensor_grad(net.params[KERNEL])), device);
    ct_tensor *params = all_params(&net);
    network_free(&net);
    return params;
}

TEST(test_training_equals_the_cpus) {
    ct_optimizer_kind kinds[] = {CT_SGD, CT_ADAMW, CT_ADAMAX};
    for (int i = 0; i < COUNT(kinds); i++) {
        ct_tensor *expected = trained_on(cpu, kinds[i], 10);
        assert_true(greatest_gap(expected, trained_on(cpu, kinds[i], 9)) > 1e-4);
        assert_near(greatest_gap(trained_on(toy0, kinds[i], 10), expected), 0, 1e-5);
        assert_near(greatest_gap(trained_on(frail, kinds[i], 10), expected), 0, 1e-5);
    }
}

TEST(test_every_pair_of_dtypes_converts_as_on_the_cpu) {
    ct_tensor *numbers = DOUBLES(0, 1, -1, 0.4, -2.5, 127, 300.7, -2049, 16000.1, 1e-7);
    for (ct_dtype from = CT_BOOL; from <= CT_FLOAT64; from++) {
        for (ct_dtype to = CT_BOOL; to <= CT_FLOAT64; to++) {
            ct_tensor *x = ct_to(numbers, from), *there = on(frail, x);
            assert_near(greatest_gap(ct_to(there, to), ct_to(x, to)), 0, 0);
            assert_near(greatest_gap(ct_lt(there, ct_to(there, to)), ct_lt(x, ct_to(x, to))), 0, 0);
        }
        ct_tensor *x = ct_to(numbers, from);
        assert_near(greatest_gap(ct_add(on(frail, x), on(frail, x)), ct_add(x, x)), 0, 0);
    }
}

TEST(test_a_large_product_needs_no_matmul_and_little_memory) {
    ct_tensor *a = ct_randint(-9, 9, SHAPE(2, 40, 1501), NULL);
    ct_tensor *b = ct_randint(-9, 9, SHAPE(1501, 70), NULL);
    assert_ok(ct_device_set_memory_limit(frail, 60 << 20)); /* the products take 67 MB */
    ct_tensor *product = ct_matmul(on(frail, a), on(frail, b));
    assert_ok(ct_device_set_memory_limit(frail, 0));
    assert_near(greatest_gap(product, ct_matmul(a, b)), 0, 0);
}

TEST(test_the_host_cannot_address_the_memory) {
    assert_no_result(ct_data(on(toy0, FLOATS(1, 2))), CT_ERROR_DEVICE,
                     "data: the tensor is on toy");
}

TEST(test_devices_do_not_mix) {
    ct_tensor *x = FLOATS(1, 2, 3), *first = on(toy0, x), *second = on(toy1, first);
    const char *message =
        "add: expected all tensors to be on the same device, but found toy:0 and ";
    assert_no_result(ct_add(first, second), CT_ERROR_DEVICE, message);
    assert_no_result(ct_add(first, x), CT_ERROR_DEVICE, message);
    ct_tensor *positions = INTEGERS(2, 0);
    assert_values(ct_index(first, SUBSCRIPTS(BY(positions))), 3, 1);
    assert_no_result(ct_index(x, SUBSCRIPTS(BY(on(toy0, positions)))), CT_ERROR_DEVICE, "index: ");
    assert_fails(ct_index_put_(x, SUBSCRIPTS(BY(positions)), ct_narrow(first, 0, 0, 2), false),
                 CT_ERROR_DEVICE, "index_put_: ");
    assert_no_result(ct_batch_norm(on(toy0, MATRIX(2, 1, 2, 3, 4, 5, 6)), x, x, NULL),
                     CT_ERROR_DEVICE, "batch_norm: expected all tensors");
    assert_values(ct_add(on(toy0, second), total(x)), 7, 8, 9);
}

TEST(test_gradients_cross_devices_and_are_clipped_together) {
    ct_tensor *a = leaf(FLOATS(3)), *b = leaf(on(toy0, FLOATS(0))), *c = leaf(on(toy1, FLOATS(4)));
    ct_tensor *product = ct_mul(on(toy1, ct_add(on(toy0, a), b)), c);
    assert_ok(ct_backward(product));
    assert_values(ct_clip_grad_norm_(TENSORS(a, b, c), 5.5, 1), 11);
    assert_grad(a, 2);
    assert_grad(b, 2);
    assert_grad(c, 1.5);
    assert_ptr_equal(ct_tensor_device(ct_tensor_grad(b)), toy0);
}

static ct_status squared_distance(void *x, double *loss) {
    ct_tensor *sum = total(ct_square(ct_sub(x, on(frail, FLOATS(1, -2)))));
    *loss = ct_item(sum);
    return ct_backward(sum);
}

TEST(test_lbfgs_and_fills_work_where_their_tensors_are) {
    ct_tensor *x = on(frail, FLOATS(0, 0));
    enum { PLENTY = 1000000 };
    maps_left = PLENTY;
    assert_ok(ct_normal_(x, 0, 1, NULL));
    assert_true(PLENTY - maps_left > 50); /* the generator's rounds */
    ct_lbfgs *lbfgs = ct_lbfgs_new(TENSORS(leaf(x)), NULL);
    size_t before = used_on(frail);
    assert_ok(ct_lbfgs_step(lbfgs, squared_distance, x, NULL));
    assert_ok(ct_tensor_set_grad(x, ct_none()));
    assert_true(used_on(frail) > before); /* its history */
    assert_values(x, 1, -2);
    ct_lbfgs_free(lbfgs);
}

TEST(test_a_factorization_runs_on_the_cpu_with_one_warning) {
    ct_tensor *matrix = on(toy0, MATRIX(2, 1, 2, 3, 4));
    assert_values(ct_det(matrix), -2);
    assert_ptr_equal(ct_tensor_device(ct_det(matrix)), toy0);
    assert_int_equal(warnings, 1);
    warnings = 0;
}

/* ---- Failures ---- */

TEST(test_a_fault_writes_nothing) {
    ct_tensor *x = on(toy0, INTEGERS(1, 2, 3));
    assert_fails(ct_index_put_(x, SUBSCRIPTS(BY(INTEGERS(0, 7))), ct_scalar_int(9), false),
                 CT_ERROR_INDEX,
                 "index_put_: index 7 is out of bounds for dimension 0 with size 3");
    assert_no_result(ct_floor_divide(x, on(toy0, INTEGERS(1, 0, 1))), CT_ERROR_ARITHMETIC,
                     "floor_divide: integer division by zero");
    assert_values(x, 1, 2, 3);
}

TEST(test_work_goes_on_after_the_device_is_full) {
    assert_no_result(ct_add(ct_expand(on(toy0, FLOATS(1)), SHAPE(1 << 30)), ct_scalar(1)),
                     CT_ERROR_MEMORY,
                     "add: toy:0 is out of memory for 4294967296 bytes, with 512 in use: "
                     "allocate failed on toy:0: there is no room for the block");
    assert_values(ct_exp(on(toy0, FLOATS(0))), 1);
}

static ct_status repeatable_step(network *net) {
    ct_generator_set_state(net->generator, 2, 0);
    return network_step(net);
}

TEST(test_no_failed_allocation_leaves_half_a_step) {
    network net = network_on(frail, CT_ADAM), twin = network_on(frail, CT_ADAM);
    int failures = 0;
    for (int round = 0; round < 2; round++) { /* the first step also makes the state */
        ct_tensor *before = all_params(&net);
        for (int64_t allowed = 0;; allowed++, failures++) {
            assert_ok(ct_device_empty_cache(frail));
            allocations_left = allowed;
            ct_status status = repeatable_step(&net);
            allocations_left = -1;
            if (status == CT_OK)
                break;
            if (status != CT_ERROR_MEMORY || !strstr(ct_error(), "it is full"))
                fail_msg("allocation %d: %s", (int)allowed, ct_error());
            assert_near(greatest_gap(all_params(&net), before), 0, 0);
        }
        assert_ok(repeatable_step(&twin));
        assert_near(greatest_gap(all_params(&net), all_params(&twin)), 0, 0);
    }
    assert_true(failures > 20);
    network_free(&net);
    network_free(&twin);
}

/* A use of each family of lowerings. */
static ct_tensor *assorted_work(ct_tensor *x) {
    ct_tensor *images = ct_view(ct_sort(x, 0, true, NULL), SHAPE(1, 2, 2));
    ct_tensor *parts[] = {
        ct_cumprod(x, 0),
        ct_erfinv(ct_div(x, ct_scalar(9))),
        ct_flatten(ct_avg_pool2d(images, 2, 1, NULL), 0, -1),
        ct_flatten(ct_nonzero(ct_gt(x, ct_scalar(2))), 0, -1),
        ct_searchsorted(ct_cummax(x, 0, NULL), x, false),
        ct_scatter_reduce(x, 0, ct_to(x, CT_INT64), x, CT_FOLD_PROD, true),
        ct_multinomial(ct_relu(ct_sub(x, ct_scalar(2))), 1, false, NULL),
    };
    return ct_cat(parts, COUNT(parts), 0);
}

TEST(test_each_failure_of_the_plugin_is_reported) {
    ct_tensor *x = FLOATS(1, 3, 2, 1), *there = on(frail, x), *result = NULL;
    int64_t allowed = 0;
    for (; !result; allowed++) {
        ct_scope_begin();
        maps_left = allowed;
        result = ct_keep(assorted_work(there));
        if (!result && (ct_error_status() != CT_ERROR_DEVICE ||
                        !strstr(ct_error(), "map failed on frail:0: it overheated")))
            fail_msg("call %d: %s", (int)allowed, ct_error());
        ct_scope_end();
    }
    maps_left = -1;
    assert_true(allowed > 100);
    assert_near(greatest_gap(result, assorted_work(x)), 0, 1e-6);
    ct_release(result);
}

#define CHECKED(name) cmocka_unit_test_setup_teardown(name, open_scope, close_scope)

int main(void) {
    const struct CMUnitTest tests[] = {
        CHECKED(test_loading_names_the_devices),
        CHECKED(test_bad_files_are_refused),
        CHECKED(test_bad_tables_are_refused),
        CHECKED(test_a_table_may_end_before_its_optional_entries),
        CHECKED(test_training_equals_the_cpus),
        CHECKED(test_every_pair_of_dtypes_converts_as_on_the_cpu),
        CHECKED(test_a_large_product_needs_no_matmul_and_little_memory),
        CHECKED(test_the_host_cannot_address_the_memory),
        CHECKED(test_devices_do_not_mix),
        CHECKED(test_gradients_cross_devices_and_are_clipped_together),
        CHECKED(test_lbfgs_and_fills_work_where_their_tensors_are),
        CHECKED(test_a_factorization_runs_on_the_cpu_with_one_warning),
        CHECKED(test_a_fault_writes_nothing),
        CHECKED(test_work_goes_on_after_the_device_is_full),
        CHECKED(test_no_failed_allocation_leaves_half_a_step),
        CHECKED(test_each_failure_of_the_plugin_is_reported),
    };
    return cmocka_run_group_tests(tests, load_plugins, NULL);
}
