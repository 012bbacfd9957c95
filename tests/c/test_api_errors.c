/* Bad input gives an error that names the op. */
#include "api_support.h"

#include "backend/cpu/cpu.h"
#include "dispatch/dispatch.h"
#include "ir/signature.h"
#include "ops/registry.h"
#include <pthread.h>

#define assert_bad_shape(call, name) assert_no_result(call, CT_ERROR_SHAPE, name ": ")
#define assert_bad_dtype(call, name) assert_no_result(call, CT_ERROR_DTYPE, name ": ")
#define assert_bad_index(call, name) assert_no_result(call, CT_ERROR_INDEX, name ": ")
#define assert_bad_value(call, name) assert_no_result(call, CT_ERROR_VALUE, name ": ")

/* It comes first, since nothing clears the message. */
TEST(test_null_with_no_earlier_failure) {
    assert_string_equal(ct_error(), "");
    assert_bad_value(ct_relu(NULL), "relu");
}

/* An earlier failure would keep its message, so each call runs on a new thread. */
static void *pass_null(void *which) {
    ct_scope_begin();
    ct_tensor *x = ct_ones(CT_FLOAT32, SHAPE(1, 1, 1, 1));
    switch (*(int *)which) {
    case 0: ct_conv2d(x, x, NULL, NULL); break;
    case 1: ct_layer_norm(x, 1, NULL, NULL, 0); break;
    case 2: ct_max_pool2d(NULL, 1, 1, NULL); break;
    case 3: ct_mse_loss(x, NULL, NULL); break;
    default: ct_linear(x, x, NULL);
    }
    ct_scope_end();
    return strstr(ct_error(), "pass ct_none()") ? which : NULL;
}

TEST(test_null_for_an_absent_operand_is_explained) {
    for (int which = 0; which < 5; which++) {
        pthread_t thread;
        void *explained = NULL;
        assert_int_equal(pthread_create(&thread, NULL, pass_null, &which), 0);
        assert_int_equal(pthread_join(thread, &explained), 0);
        assert_non_null(explained);
    }
}

TEST(test_one_check_covers_an_expression) {
    ct_tensor *x = ct_zeros(CT_FLOAT32, SHAPE(64, 784)), *w = ct_zeros(CT_FLOAT32, SHAPE(256, 768));
    ct_tensor *loss = ct_cross_entropy(ct_relu(ct_linear(x, w, ct_none())), INTEGERS(0), NULL);
    assert_true(isnan(ct_item(loss)));
    assert_int_equal(ct_backward(loss), CT_ERROR_SHAPE);
    assert_non_null(strstr(ct_error(), "[64, 784] but weight is [256, 768]"));
    assert_bad_shape(loss, "linear");
}

TEST(test_shapes) {
    ct_tensor *x = ct_zeros(CT_FLOAT32, SHAPE(2, 3)), *pair = FLOATS(1, 2), *pieces[2];
    ct_tensor *image = ct_zeros(CT_FLOAT32, SHAPE(1, 2, 3, 3));
    assert_bad_shape(ct_empty(CT_FLOAT32, SHAPE(1LL << 32, 1LL << 32)), "empty");
    assert_bad_shape(ct_zeros(CT_FLOAT32, SHAPE(-1)), "zeros");
    assert_bad_shape(ct_ones(CT_BOOL, CT_MAX_RANK + 1, (int64_t[CT_MAX_RANK + 1]){0}), "ones");
    assert_bad_shape(ct_add(x, pair), "add");
    assert_bad_shape(ct_add_n(TENSORS(x, pair)), "add_n");
    assert_bad_shape(ct_matmul(x, x), "matmul");
    assert_bad_shape(ct_reshape(x, SHAPE(4)), "reshape");
    assert_bad_shape(ct_expand(x, SHAPE(4, 3)), "expand");
    assert_bad_shape(ct_cat(TENSORS(x, pair), 0), "cat");
    assert_bad_shape(ct_stack(TENSORS(x, pair), 0), "stack");
    assert_bad_shape(ct_as_strided(x, SHAPE(7), INT_ARRAY(1), 0), "as_strided");
    assert_bad_shape(ct_layer_norm(x, 1, pair, ct_none(), 1e-5), "layer_norm");
    assert_bad_shape(ct_conv2d(image, ct_transpose(image, 0, 1), ct_none(), NULL), "conv2d");
    assert_bad_shape(ct_max_pool2d(image, 4, 4, NULL), "max_pool2d");
    assert_bad_shape(ct_mse_loss(x, pair, NULL), "mse_loss");
    assert_bad_shape(ct_cross_entropy(x, INTEGERS(0), NULL), "cross_entropy");
    assert_fails(ct_split(x, DIMS(1, 1), 1, pieces), CT_ERROR_SHAPE, "split: ");
    assert_fails(ct_split(x, DIMS(1, 2), 1, NULL), CT_ERROR_VALUE, "split: ");
    assert_fails(ct_copy_(pair, x), CT_ERROR_SHAPE, "copy_: ");
}

TEST(test_dtypes) {
    ct_tensor *x = FLOATS(1, 2), *whole = INTEGERS(1, 0);
    assert_bad_dtype(ct_matmul(x, DOUBLES(1, 2)), "matmul");
    assert_bad_dtype(ct_bitwise_and(x, x), "bitwise_and");
    assert_bad_dtype(ct_neg(BOOLS(1)), "neg");
    assert_bad_dtype(ct_where(x, x, x), "where");
    assert_bad_dtype(ct_mean(whole, NULL, 0, false), "mean");
    assert_bad_dtype(ct_softmax(whole, 0), "softmax");
    assert_bad_dtype(ct_normalize(whole, 2, 0, 0), "normalize");
    assert_bad_dtype(ct_logsumexp(BOOLS(1), NULL, 0, false), "logsumexp");
    assert_bad_dtype(ct_gather(x, 0, x), "gather");
    assert_bad_dtype(ct_rand(CT_INT32, SHAPE(1), NULL), "rand");
}

TEST(test_numbers_that_are_no_dtype) {
    ct_dtype unknown = CT_FLOAT64 + 1;
    double data[1] = {0};
    assert_null(ct_dtype_name(unknown));
    assert_int_equal(ct_dtype_size(unknown), 0);
    assert_bad_dtype(ct_tensor_from(data, unknown, SHAPE(1)), "tensor_from");
    assert_bad_dtype(ct_tensor_wrap(data, unknown, SHAPE(1), NULL), "tensor_wrap");
    assert_bad_dtype(ct_zeros(unknown, SHAPE(1)), "zeros");
    assert_bad_dtype(ct_full(unknown, SHAPE(1), 1), "full");
    assert_bad_dtype(ct_arange(unknown, 0, 2, 1), "arange");
    assert_bad_dtype(ct_linspace(unknown, 0, 1, 2), "linspace");
    assert_bad_dtype(ct_eye(unknown, 1, 1), "eye");
    assert_bad_dtype(ct_randn(unknown, SHAPE(1), NULL), "randn");
    assert_no_result(ct_to(FLOATS(1), unknown), CT_ERROR_DTYPE, "to");
    assert_fails(ct_tensor_read(FLOATS(1), data, unknown, 1), CT_ERROR_DTYPE, "tensor_read: ");
}

TEST(test_axes_and_indices) {
    ct_tensor *x = ct_zeros(CT_FLOAT32, SHAPE(2, 3)), *far = INTEGERS(0, 3);
    assert_bad_index(ct_sum(x, DIMS(2), false), "sum");
    assert_bad_value(ct_sum(x, DIMS(1, -1), false), "sum");
    assert_bad_index(ct_logsumexp(x, DIMS(-3), false), "logsumexp");
    assert_bad_index(ct_softmax(x, INT64_MIN), "softmax");
    assert_bad_index(ct_argmax(x, 2, false), "argmax");
    assert_bad_index(ct_sort(x, 2, false, NULL), "sort");
    assert_bad_index(ct_transpose(x, 0, 2), "transpose");
    assert_bad_index(ct_unsqueeze(x, 3), "unsqueeze");
    assert_bad_index(ct_cat(TENSORS(x, x), 2), "cat");
    assert_bad_index(ct_select(x, 0, 2), "select");
    assert_bad_index(ct_index(x, SUBSCRIPTS(AT(0), AT(0), AT(0))), "index");
    assert_bad_index(ct_index(x, SUBSCRIPTS(BY(far))), "index");
    assert_bad_index(ct_index_select(x, 1, far), "index_select");
    assert_bad_index(ct_gather(x, 1, ct_unsqueeze(far, 1)), "gather");
    assert_bad_index(ct_scatter(x, 1, ct_unsqueeze(far, 1), x), "scatter");
    assert_bad_index(ct_embedding(INTEGERS(-1), x, -1), "embedding");
    assert_bad_index(ct_cross_entropy(x, far, NULL), "cross_entropy");
}

TEST(test_arrays_that_are_null) {
    ct_tensor *x = FLOATS(1, 2);
    assert_bad_value(ct_zeros(CT_FLOAT32, 1, NULL), "zeros");
    assert_bad_value(ct_tensor_from(NULL, CT_FLOAT32, SHAPE(1)), "tensor_from");
    assert_bad_value(ct_sum(x, NULL, 1, false), "sum");
    assert_bad_value(ct_sum(x, INT_ARRAY(0), -1, false), "sum");
    assert_bad_value(ct_cat(NULL, 1, 0), "cat");
    assert_bad_value(ct_index(x, NULL, 1), "index");
    assert_bad_value(ct_grad_norm(NULL, 1, 2, NULL), "grad_norm");
    assert_fails(ct_tensor_read(x, NULL, CT_FLOAT32, 2), CT_ERROR_VALUE, "tensor_read: ");
    assert_fails(ct_autograd_backward(NULL, 1, NULL, 0, NULL), CT_ERROR_VALUE, "backward: ");
}

static cti_op *op_named(const char *name) {
    int index = 0;
    while (cti_op_at(index) && strcmp(cti_op_at(index)->name, name) != 0)
        index++;
    return cti_op_at(index);
}

TEST(test_integer_division_by_zero_writes_nothing) {
    ct_tensor *x = INTEGERS(7, 9), *divisor = INTEGERS(2, 0);
    assert_no_result(ct_remainder(x, divisor), CT_ERROR_ARITHMETIC, "remainder: ");
    const char *names[] = {"floor_divide", "trunc_divide", "remainder", "fmod"};
    for (int i = 0; i < COUNT(names); i++) {
        cti_arg args[] = {CTI_TENSOR(x), CTI_TENSOR(divisor)};
        assert_fails(cti_apply_in_place(op_named(names[i]), args, 2), CT_ERROR_ARITHMETIC,
                     names[i]);
        assert_values(x, 7, 9);
    }
}

/* NULL leaves the message alone, and ct_none() is refused by name. */
static void check_missing(int line, const ct_tensor *bad, bool failed, const char *name) {
    check_error(__FILE__, line, failed, bad ? CT_ERROR_VALUE : CT_ERROR_CALLBACK,
                bad ? name : "stale");
}

#define NO_RESULT(name, ...) check_missing(__LINE__, bad, !ct_##name(__VA_ARGS__), #name)
#define NO_COUNT(name, ...) check_missing(__LINE__, bad, ct_##name(__VA_ARGS__) == -1, #name)
#define FAILS(name, ...) check_missing(__LINE__, bad, ct_##name(__VA_ARGS__) != CT_OK, #name)
#define FAILS_AS(text, call) check_missing(__LINE__, bad, (call) != CT_OK, text)

/* The functions that do more than hand their arguments to the dispatcher. */
static void check_functions_refuse(ct_tensor *bad) {
    ct_tensor *x = MATRIX(2, 1, 2, 3, 4), *more[2];
    ct_set_error(CT_ERROR_CALLBACK, "stale");
    NO_COUNT(rank, bad);
    NO_COUNT(numel, bad);
    NO_COUNT(size, bad, 0);
    NO_COUNT(format, bad, NULL, 0, NULL);
    NO_RESULT(shape, bad);
    NO_RESULT(strides, bad);
    NO_RESULT(data, bad);
    NO_RESULT(tensor_dtype, bad);
    NO_RESULT(is_contiguous, bad);
    NO_RESULT(requires_grad, bad);
    NO_RESULT(is_leaf, bad);
    NO_RESULT(detach, bad);
    NO_RESULT(tensor_grad, bad);
    NO_RESULT(to, bad, CT_FLOAT32);
    NO_RESULT(full_like, bad, 1);
    NO_RESULT(clamp, bad, x, x);
    NO_RESULT(max, bad, 0, false, more);
    NO_RESULT(topk, bad, 1, 0, true, more);
    NO_RESULT(l2_normalize, bad, 0, 0, more);
    NO_RESULT(index, x, SUBSCRIPTS(BY(bad)));
    NO_RESULT(embedding, INTEGERS(0), bad, -1);
    NO_RESULT(layer_norm, bad, 1, ct_none(), ct_none(), 0);
    NO_RESULT(dropout, bad, 0.5, false, NULL);
    NO_RESULT(conv2d, x, bad, ct_none(), NULL);
    NO_RESULT(max_pool2d, bad, 1, 1, NULL);
    NO_RESULT(avg_pool2d, bad, 1, 1, NULL);
    NO_RESULT(l1_loss, x, bad, NULL);
    NO_RESULT(cross_entropy, x, bad, NULL);
    NO_RESULT(grad_norm, &bad, 1, 2, more);
    NO_RESULT(clip_grad_norm_, &bad, 1, 1, 2);
    FAILS(tensor_read, bad, more, CT_BOOL, 1);
    FAILS(copy_, x, bad);
    FAILS(assign, bad, x);
    FAILS(index_put_, x, NULL, 0, bad, false);
    FAILS(split, bad, DIMS(1, 1), 0, more);
    FAILS(backward, bad);
    FAILS(retain_grad, bad);
    FAILS(print, "{}", &bad, 1);
    FAILS(custom_gradient, NULL, &x, 1, &bad, 1, more);
    FAILS_AS("fill", ct_fill_(bad, 1));
    FAILS_AS("zero", ct_zero_(bad));
    FAILS_AS("add", ct_add_(x, bad));
    FAILS_AS("uniform", ct_uniform_(bad, 0, 1, NULL));
    FAILS_AS("normal", ct_normal_(bad, 0, 1, NULL));
    FAILS_AS("grad", ct_autograd_grad(&bad, 1, &x, 1, more, NULL));
    FAILS_AS("optimizer", ct_optimizer_step(ct_optimizer_new(CT_SGD, &bad, 1, NULL)));
}

TEST(test_functions_refuse_missing_tensors) {
    check_functions_refuse(NULL);
    check_functions_refuse(ct_none());
}

static void check_op_refuses(cti_op *op, int count, int position, bool is_list, ct_tensor *bad) {
    cti_arg args[CTI_MAX_ARGS] = {0};
    args[position] = is_list ? CTI_TENSORS(&bad, 1) : CTI_TENSOR(bad);
    ct_tensor *outputs[CTI_MAX_OUTPUTS];
    ct_set_error(CT_ERROR_CALLBACK, "stale");
    check_missing(__LINE__, bad, cti_apply(op, args, count, outputs) != CT_OK, op->name);
}

TEST(test_every_signature_parses_and_refuses_missing_tensors) {
    int index = 0;
    for (cti_op *op; (op = cti_op_at(index)); index++) {
        assert_ptr_equal(op_named(op->name), op);
        cti_signature signature;
        assert_ok(cti_parse_signature(op, &signature));
        for (int i = 0; i < signature.count; i++) {
            cti_param_type type = signature.params[i].type;
            if (type != CTI_PARAM_TENSOR && type != CTI_PARAM_OPERAND && type != CTI_PARAM_TENSORS)
                continue;
            check_op_refuses(op, signature.count, i, type == CTI_PARAM_TENSORS, NULL);
            check_op_refuses(op, signature.count, i, type == CTI_PARAM_TENSORS, ct_none());
        }
    }
    assert_true(index > 100);
}

/* A misspelled name would silently leave a composite on its slow path. */
TEST(test_kernels_and_ops_match) {
    for (const cti_kernel *const *table = cti_cpu_kernel_tables; *table; table++)
        for (const cti_kernel *kernel = *table; kernel->op; kernel++)
            if (!op_named(kernel->op) || !op_named(kernel->op)->infer)
                fail_msg("no op runs the kernel %s", kernel->op);
    for (int i = 0; cti_op_at(i); i++) {
        const cti_op *op = cti_op_at(i);
        if (!op->view && !op->opcode && !op->reduction && !op->decompose && !op->decompose_many &&
            !op->decompose_list && !op->variant && !cti_cpu_backend.find_kernel(op->name))
            fail_msg("nothing computes the op %s", op->name);
    }
}

TEST(test_a_float_just_past_int64_is_refused) {
    assert_no_result(ct_full(CT_INT64, SHAPE(1), 0x1p63), CT_ERROR_VALUE, "full: the value");
    assert_values(ct_full(CT_INT64, SHAPE(1), -0x1p63), -0x1p63);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_null_with_no_earlier_failure),
        SCOPED(test_null_for_an_absent_operand_is_explained),
        SCOPED(test_one_check_covers_an_expression),
        SCOPED(test_shapes),
        SCOPED(test_dtypes),
        SCOPED(test_numbers_that_are_no_dtype),
        SCOPED(test_axes_and_indices),
        SCOPED(test_arrays_that_are_null),
        SCOPED(test_integer_division_by_zero_writes_nothing),
        SCOPED(test_functions_refuse_missing_tensors),
        SCOPED(test_every_signature_parses_and_refuses_missing_tensors),
        SCOPED(test_kernels_and_ops_match),
        SCOPED(test_a_float_just_past_int64_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
