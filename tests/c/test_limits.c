/* The deepest input that is allowed runs on a small stack, and deeper input is refused. */
#include "api_support.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#if defined(COTAN_SANITIZE) || defined(COTAN_EMULATED)
enum { STACK_BYTES = 4 << 20 }; /* the stated size is that of an ordinary build for x86-64 */
#else
enum { STACK_BYTES = 256 << 10 };
#endif
enum { DEEPEST_REGION = 200, DEEPEST_MODULE = 256 };

static char path[] = "limits_XXXXXX";

typedef struct job {
    ct_status (*run)(int size);
    int size;
    ct_status status;
    char error[512];
} job;

static void *run_job(void *context) {
    job *own = context;
    ct_scope_begin();
    own->status = own->run(own->size);
    (void)snprintf(own->error, sizeof own->error, "%s", own->status == CT_OK ? "" : ct_error());
    ct_scope_end();
    return NULL;
}

/* `refusal` is a part of the error, or NULL if there is to be none. */
static void check(ct_status (*run)(int), int size, const char *refusal) {
    job own = {.run = run, .size = size};
    pthread_attr_t attributes;
    pthread_t thread;
    assert_int_equal(pthread_attr_init(&attributes), 0);
    assert_int_equal(pthread_attr_setstacksize(&attributes, STACK_BYTES), 0);
    assert_int_equal(pthread_create(&thread, &attributes, run_job, &own), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(pthread_attr_destroy(&attributes), 0);
    if (refusal ? !strstr(own.error, refusal) : own.status != CT_OK)
        fail_msg("size %d gave the status %d: %s", size, own.status, own.error);
}

static ct_status expect(ct_tensor *x, double value) {
    double found = ct_item(x);
    return found == value ? CT_OK
           : x            ? ct_set_error(CT_ERROR_CHECK, "the result is wrong")
                          : ct_error_status();
}

/* Compiles a function of one number, calls it with 1, and does the same with its saved program. */
static ct_status run_graph(ct_function *function, int size, double expected) {
    ct_tensor *x = ct_ones(CT_FLOAT32, 0, NULL), *y = NULL, *again = NULL;
    ct_compiled *compiled = ct_compile(function, &size, 1, 1, NULL);
    ct_program *program = NULL;
    if (ct_compiled_call(compiled, &x, &y) == CT_OK &&
        ct_compiled_graph(compiled, &x, CT_GRAPH_TEXT, NULL, 0) > 0 &&
        ct_compiled_save(compiled, path, &x, NULL) == CT_OK)
        program = ct_program_load(path);
    ct_program_run(program, &x, 1, &again, 1);
    ct_program_free(program);
    ct_compiled_free(compiled);
    return expect(again, expected) == CT_OK ? expect(y, expected) : ct_error_status();
}

static ct_tensor *new_leaf(ct_tensor *like) {
    ct_tensor *x = ct_detach(like);
    return ct_set_requires_grad(x, true) == CT_OK ? x : NULL;
}

static ct_status slope(ct_tensor *y, ct_tensor *x, ct_tensor **result) {
    *result = ct_backward(y) == CT_OK ? ct_tensor_grad(x) : NULL;
    return *result ? CT_OK : ct_error_status();
}

static ct_status keep(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    (void)context;
    *outputs = ct_retain(*args);
    return CT_OK;
}

static ct_status descend(void *depth, ct_tensor *const *args, ct_tensor **outputs) {
    int left = *(int *)depth - 1;
    if (left >= 0)
        return ct_cond(ct_gt(*args, ct_scalar(0)), descend, keep, &left, args, outputs, 1);
    *outputs = ct_mul(*args, *args);
    return *outputs ? CT_OK : ct_error_status();
}

static ct_status slope_of_nest(void *depth, ct_tensor *const *args, ct_tensor **outputs) {
    ct_tensor *x = new_leaf(*args), *y = NULL;
    return descend(depth, &x, &y) == CT_OK ? slope(y, x, outputs) : ct_error_status();
}

static ct_status nested_branches(int depth) {
    return run_graph(descend, depth, 1);
}

static ct_status differentiated_branches(int depth) {
    return run_graph(slope_of_nest, depth, 2);
}

TEST(regions) {
    check(nested_branches, DEEPEST_REGION, NULL);
    check(differentiated_branches, DEEPEST_REGION, NULL);
    check(nested_branches, 1000000, "200");
}

static ct_status stop(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    (void)context;
    *outputs = ct_detach(*args);
    return CT_OK;
}

/* The gradient exists only if each of the conditions holds. */
static ct_status slope_of_gates(void *count, ct_tensor *const *args, ct_tensor **outputs) {
    ct_tensor *x = new_leaf(*args), *y = ct_retain(x);
    for (int i = 0; i < *(int *)count; i++) {
        ct_tensor *before = y;
        if (ct_cond(ct_gt(*args, ct_scalar(-i)), keep, stop, NULL, &before, &y, 1) != CT_OK)
            return ct_error_status();
        ct_release(before);
    }
    return slope(ct_add(y, x), x, outputs);
}

static ct_status gates(int count) {
    return run_graph(slope_of_gates, count, 2);
}

TEST(conditions_on_one_gradient) {
    check(gates, 1990, NULL);
    check(gates, 2100, "more than 2000 conditions");
}

static ct_status slope_of_chain(void *length, ct_tensor *const *args, ct_tensor **outputs) {
    ct_tensor *x = new_leaf(*args), *y = x;
    for (int i = 0; i < *(int *)length; i++)
        y = ct_squeeze(ct_unsqueeze(ct_mul(y, *args), 0), NULL, 0);
    return slope(y, x, outputs);
}

static ct_status long_graph(int length) {
    return run_graph(slope_of_chain, length, 1);
}

static ct_status long_tape(int length) {
    ct_tensor *x = ct_ones(CT_FLOAT32, 0, NULL), *y;
    return slope_of_chain(&length, &x, &y) == CT_OK ? expect(y, 1) : ct_error_status();
}

TEST(long_chains) {
    check(long_tape, 20000, NULL);
    check(long_graph, 5000, NULL);
}

static ct_status nested_modules(int depth) {
    ct_module *root = ct_module_new(), *inner = root;
    for (int i = 0; inner && i < depth; i++)
        inner = ct_module_child(inner, "a");
    bool works = ct_module_parameter(inner, "w", 0, NULL, CT_INIT_CONSTANT, 1) &&
                 ct_module_set_training(root, false) == CT_OK &&
                 ct_module_save(root, NULL, path) == CT_OK &&
                 ct_module_load(root, NULL, path) == CT_OK;
    ct_module_free(root);
    return works ? CT_OK : ct_error_status();
}

TEST(modules) {
    check(nested_modules, DEEPEST_MODULE, NULL);
    check(nested_modules, DEEPEST_MODULE + 1, "at most 256 deep");
}

static ct_status nested_header(int depth) {
    FILE *file = fopen(path, "wb");
    bool is_written = file && fwrite(&(int64_t){depth}, sizeof(int64_t), 1, file) == 1;
    for (int i = 0; i < depth; i++)
        is_written = is_written && fputc('[', file) != EOF;
    if (!file || fclose(file) != 0 || !is_written)
        return ct_set_error(CT_ERROR_IO, "the test cannot write");
    return ct_load(path, NULL, NULL, 0);
}

TEST(a_header) {
    check(nested_header, 100000, "the header is damaged");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(regions),  SCOPED(conditions_on_one_gradient), SCOPED(long_chains), SCOPED(modules),
        SCOPED(a_header),
    };
    int descriptor = mkstemp(path);
    if (descriptor < 0 || close(descriptor) != 0)
        return 1;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return remove(path) != 0 || failed;
}
