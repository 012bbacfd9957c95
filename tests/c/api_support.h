/* What the tests of the public API share. Each runs in a scope, and must leave no memory behind. */
#ifndef COTAN_TESTS_API_SUPPORT_H
#define COTAN_TESTS_API_SUPPORT_H

#include "support.h"
#include <cotan/cotan.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define INT_ARRAY(...) ((const int64_t[]){__VA_ARGS__})
#define DOUBLE_ARRAY(...) ((const double[]){__VA_ARGS__})
#define TENSOR_ARRAY(...) ((ct_tensor *const[]){__VA_ARGS__})

/* Each of these spreads over the parameters that a public function has for it. */
#define SHAPE(...) COUNT(INT_ARRAY(__VA_ARGS__)), INT_ARRAY(__VA_ARGS__)
#define DIMS(...) INT_ARRAY(__VA_ARGS__), COUNT(INT_ARRAY(__VA_ARGS__))
#define NUMBERS(...) DOUBLE_ARRAY(__VA_ARGS__), COUNT(DOUBLE_ARRAY(__VA_ARGS__))
#define TENSORS(...) TENSOR_ARRAY(__VA_ARGS__), COUNT(TENSOR_ARRAY(__VA_ARGS__))
#define SUBSCRIPTS(...) (ct_subscript[]){__VA_ARGS__}, COUNT(((ct_subscript[]){__VA_ARGS__}))

#define AT(position) ((ct_subscript){.kind = CT_INDEX_AT, .start = (position)})
#define RANGE(start, stop, step) ((ct_subscript){CT_INDEX_RANGE, start, stop, step, NULL})
#define BY(indices) ((ct_subscript){.kind = CT_INDEX_TENSOR, .tensor = (indices)})

static inline ct_tensor *vector_of(ct_dtype dtype, const double *values, int64_t count) {
    ct_tensor *exact = ct_tensor_from(values, CT_FLOAT64, 1, &count);
    ct_tensor *vector = ct_empty(dtype, 1, &count);
    assert_ok(ct_copy_(vector, exact));
    ct_release(exact);
    return vector;
}

#define FLOATS(...) vector_of(CT_FLOAT32, NUMBERS(__VA_ARGS__))
#define DOUBLES(...) vector_of(CT_FLOAT64, NUMBERS(__VA_ARGS__))
#define INTEGERS(...) vector_of(CT_INT64, NUMBERS(__VA_ARGS__))
#define BOOLS(...) vector_of(CT_BOOL, NUMBERS(__VA_ARGS__))
#define MATRIX(rows, ...) ct_clone(ct_view(FLOATS(__VA_ARGS__), SHAPE(rows, -1)))

static inline ct_tensor *leaf(ct_tensor *x) {
    assert_ok(ct_set_requires_grad(x, true));
    return x;
}

static inline ct_tensor *total(ct_tensor *x) {
    return ct_sum(x, NULL, 0, false);
}

/* These report a failure at the caller's line. */
#define FAIL_AT(file, line, ...) (print_error(__VA_ARGS__), _fail(file, line))

static inline void check_values(const char *file, int line, ct_tensor *x, const double *expected,
                                int count) {
    double actual[64] = {0};
    if (count > COUNT(actual) || ct_tensor_read(x, actual, CT_FLOAT64, count) != CT_OK) {
        FAIL_AT(file, line, "%s\n", ct_error());
        return;
    }
    double tolerance = ct_tensor_dtype(x) == CT_FLOAT32 ? 2e-6 : 1e-12;
    for (int i = 0; i < count; i++)
        if (actual[i] != expected[i] &&
            !(isfinite(expected[i]) &&
              fabs(actual[i] - expected[i]) <= tolerance * fmax(1, fabs(expected[i]))))
            FAIL_AT(file, line, "element %d is %.17g, not %.17g\n", i, actual[i], expected[i]);
}

static inline void check_shape(const char *file, int line, ct_tensor *x, int rank,
                               const int64_t *shape) {
    if (ct_rank(x) != rank || memcmp(ct_shape(x), shape, (size_t)rank * sizeof *shape) != 0)
        FAIL_AT(file, line, "%s\n", x ? "the shape differs" : ct_error());
}

static inline void check_error(const char *file, int line, bool failed, ct_status status,
                               const char *start) {
    if (!failed)
        FAIL_AT(file, line, "the call did not fail\n");
    if (ct_error_status() != status || strncmp(ct_error(), start, strlen(start)) != 0)
        FAIL_AT(file, line, "the error is %d \"%s\", not %d \"%s...\"\n", ct_error_status(),
                ct_error(), status, start);
    ct_set_error(CT_ERROR_CALLBACK, "stale");
}

/* The elements in row-major order. */
#define assert_values(x, ...) check_values(__FILE__, __LINE__, x, NUMBERS(__VA_ARGS__))
#define assert_grad(x, ...) assert_values(ct_tensor_grad(x), __VA_ARGS__)
#define assert_shape(x, ...) check_shape(__FILE__, __LINE__, x, SHAPE(__VA_ARGS__))

/* For calls that return a pointer, and a status. The message must begin with `start`. */
#define assert_no_result(call, status, start)                                                      \
    check_error(__FILE__, __LINE__, (call) == NULL, status, start)
#define assert_fails(call, status, start)                                                          \
    check_error(__FILE__, __LINE__, (call) == (status), status, start)

static size_t reserved_before_test;

static inline int open_test_scope(void **state) {
    (void)state;
    ct_empty_cache();
    reserved_before_test = ct_memory_reserved();
    ct_set_grad_enabled(true);
    ct_scope_begin();
    return 0;
}

static inline int close_test_scope(void **state) {
    (void)state;
    ct_scope_end();
    ct_empty_cache();
    assert_int_equal(ct_memory_reserved(), reserved_before_test);
    return 0;
}

#define TEST(name) static void name(void **state __attribute__((unused)))
#define SCOPED(name) cmocka_unit_test_setup_teardown(name, open_test_scope, close_test_scope)

#endif
