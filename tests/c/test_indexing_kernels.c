#include "kernel_support.h"
#include <stdlib.h>

/* One call of either kind, and for each element of the values, the position that it addresses. */
typedef struct problem {
    bool elementwise, wrap;
    int axis, index_count, rank;
    int64_t shape[CT_MAX_RANK]; /* of the values */
    ct_tensor *table, *indices[3];
    int64_t *targets;
} problem;

static ct_tensor *random_table(ct_dtype dtype, int rank, const int64_t *shape) {
    ct_tensor *table = random_tensor(dtype, rank, shape, -9, 9, random_below(2));
    for (int64_t i = 0; dtype == CT_BOOL && i < table->numel; i++)
        set_value(table, i, random_below(4) == 0);
    return table;
}

static ct_tensor *random_index(int rank, const int64_t *shape, int64_t size, bool wrap) {
    ct_tensor *index = random_tensor(CT_INT64, rank, shape, 0, 0, random_below(2));
    if (rank > 0 && random_below(4) == 0) {
        cti_layout expanded = index->layout;
        expanded.strides[random_below(rank)] = 0;
        cti_tensor_rebind(index, index->storage, &expanded);
    }
    for (int64_t i = 0; i < index->numel; i++)
        set_value(index, i, (double)(random_below(size) - (wrap ? size * random_below(2) : 0)));
    return index;
}

static int64_t index_at(const ct_tensor *index, int rank, const int64_t *position) {
    int64_t offset = 0;
    for (int axis = 0; axis < rank; axis++)
        offset += position[axis] * cti_broadcast_stride(&index->layout, rank, axis);
    return ((const int64_t *)cti_data(index))[offset];
}

static void find_targets(problem *call) {
    const cti_layout *table = &call->table->layout;
    int64_t count = cti_product(call->shape, call->rank), position[CT_MAX_RANK] = {0};
    int joint = call->rank - table->rank + call->index_count;
    call->targets = calloc((size_t)count + 1, sizeof *call->targets);
    assert_non_null(call->targets);
    for (int64_t i = 0; i < count; i++) {
        for (int64_t axis = call->rank - 1, rest = i; axis >= 0; rest /= call->shape[axis--])
            position[axis] = rest % call->shape[axis];
        for (int axis = 0; axis < table->rank; axis++) {
            int which = axis - call->axis;
            int64_t at;
            if (call->elementwise)
                at = which ? position[axis] : index_at(call->indices[0], call->rank, position);
            else if (which >= 0 && which < call->index_count)
                at = index_at(call->indices[which], joint, position + call->axis);
            else
                at = position[which < 0 ? axis : axis + joint - call->index_count];
            call->targets[i] =
                call->targets[i] * table->shape[axis] + (at < 0 ? at + table->shape[axis] : at);
        }
    }
}

static problem along_one_axis(ct_dtype dtype, int rank, const int64_t *shape, int axis,
                              int64_t count) {
    problem call = {.elementwise = true, .axis = axis, .index_count = 1, .rank = rank};
    call.table = random_table(dtype, rank, shape);
    for (int i = 0; i < rank; i++)
        call.shape[i] = i == axis ? count : shape[i] - (shape[i] > 1 && random_below(3) == 0);
    call.indices[0] = random_index(rank, call.shape, rank ? shape[axis] : 1, false);
    find_targets(&call);
    return call;
}

static problem along_many_axes(ct_dtype dtype, int rank, const int64_t *shape, int axis,
                               int index_count, int joint_rank, const int64_t *joint) {
    problem call = {.wrap = random_below(2), .axis = axis, .index_count = index_count};
    call.table = random_table(dtype, rank, shape);
    for (int i = 0; i < axis; i++)
        call.shape[call.rank++] = shape[i];
    for (int i = 0; i < joint_rank; i++)
        call.shape[call.rank++] = joint[i];
    for (int i = axis + index_count; i < rank; i++)
        call.shape[call.rank++] = shape[i];
    for (int i = 0; i < index_count; i++) {
        int dropped = i > 0 ? (int)random_below(joint_rank + 1) : 0;
        call.indices[i] =
            random_index(joint_rank - dropped, joint + dropped, shape[axis + i], call.wrap);
    }
    find_targets(&call);
    return call;
}

static ct_status run(const problem *call, ct_tensor *table, ct_tensor *values, bool accumulate,
                     ct_tensor *output) {
    cti_arg written = values ? CTI_TENSOR(values) : CTI_ABSENT;
    if (call->elementwise)
        return run_kernel(values ? "scatter_values" : "gather",
                          (cti_arg[]){CTI_TENSOR(table), CTI_INT(call->axis),
                                      CTI_TENSOR(call->indices[0]), written, CTI_INT(accumulate)},
                          &output);
    return run_kernel(values ? "put_indexed" : "take_indexed",
                      (cti_arg[]){CTI_TENSOR(table), CTI_TENSORS(call->indices, call->index_count),
                                  CTI_INT(call->axis - table->layout.rank), CTI_INT(call->wrap),
                                  written, CTI_INT(accumulate)},
                      &output);
}

static void check_write(const problem *call, bool accumulate, bool in_place) {
    const cti_layout *layout = &call->table->layout;
    ct_dtype sum_type = cti_is_half(layout->dtype) ? CT_FLOAT32 : layout->dtype;
    ct_tensor *values = random_table(layout->dtype, call->rank, call->shape);
    ct_tensor *expected = blank_tensor(sum_type, layout->rank, layout->shape);
    ct_tensor *output = random_table(layout->dtype, layout->rank, layout->shape);
    ct_tensor *input = in_place ? output : call->table;
    for (int64_t i = 0; i < expected->numel; i++)
        set_value(expected, i, value_at(input, i));
    for (int64_t i = 0; i < values->numel; i++)
        set_value(expected, call->targets[i],
                  value_at(values, i) + (accumulate ? value_at(expected, call->targets[i]) : 0));
    assert_ok(run(call, input, values, accumulate, output));
    for (int64_t i = 0; i < expected->numel; i++) {
        int64_t rounded;
        cti_store_float(&rounded, layout->dtype, value_at(expected, i));
        assert_near(value_at(output, i), cti_load_float(&rounded, layout->dtype), 0);
    }
    cti_unref(values);
    cti_unref(expected);
    cti_unref(output);
}

static void release(problem *call) {
    cti_unref(call->table);
    for (int i = 0; i < call->index_count; i++)
        cti_unref(call->indices[i]);
    free(call->targets);
}

/* The comparisons are exact, so the bits agree on any number of threads. */
static void check(problem call) {
    ct_tensor *output = blank_tensor(call.table->layout.dtype, call.rank, call.shape);
    if (output->numel > 0)
        assert_ok(run(&call, call.table, NULL, false, output));
    for (int64_t i = 0; i < output->numel; i++)
        assert_near(value_at(output, i), value_at(call.table, call.targets[i]), 0);
    cti_unref(output);
    check_write(&call, false, random_below(2));
    check_write(&call, true, random_below(2));
    release(&call);
}

static void small_problems_of_every_dtype(void **state) {
    (void)state;
    for (int trial = 0; trial < 1500; trial++) {
        ct_dtype dtype = (ct_dtype)(trial % CTI_DTYPE_COUNT);
        int rank = (int)random_below(5), axis = rank ? (int)random_below(rank) : 0;
        int64_t shape[4], joint[2] = {random_below(5), 1 + random_below(3)};
        for (int i = 0; i < 4; i++)
            shape[i] = 1 + random_below(4);
        check(along_one_axis(dtype, rank, shape, axis, random_below(6)));
        if (rank > 0)
            check(along_many_axes(dtype, rank, shape, axis,
                                  1 + (int)random_below(cti_min(3, rank - axis)),
                                  (int)random_below(3), joint));
    }
}

static void threads_keep_the_order_of_writes(void **state) {
    (void)state;
    for (int threads = 1; threads <= 5; threads += threads + (threads == 2)) {
        assert_ok(ct_set_num_threads(threads));
        for (int trial = 0; trial < 3; trial++) {
            ct_dtype dtype = trial == 2 ? CT_BFLOAT16 : CT_FLOAT32;
            check(along_many_axes(dtype, 2, (int64_t[]){65, 131}, 0, 1, 2, (int64_t[]){12, 50}));
            check(along_many_axes(dtype, 2, (int64_t[]){2, 15001}, 0, 1, 1, (int64_t[]){5}));
            check(along_many_axes(dtype, 3, (int64_t[]){37, 9, 8}, 1, 2, 1, (int64_t[]){400}));
            check(along_one_axis(dtype, 2, (int64_t[]){20, 203}, 0, 70));
            check(along_one_axis(dtype, 2, (int64_t[]){203, 20}, 1, 70));
            check(along_one_axis(dtype, 1, (int64_t[]){100}, 0, 15000));
        }
    }
}

static void rows_of_a_transposed_table(void **state) {
    (void)state;
    for (int threads = 1; threads <= 3; threads += 2) {
        assert_ok(ct_set_num_threads(threads));
        problem call =
            along_many_axes(CT_FLOAT32, 2, (int64_t[]){19, 53}, 0, 1, 1, (int64_t[]){200});
        cti_unref(call.table);
        call.table = random_tensor(CT_FLOAT32, 2, (int64_t[]){19, 53}, -9, 9, false);
        cti_layout transposed = call.table->layout;
        transposed.strides[0] = 1;
        transposed.strides[1] = 19;
        cti_tensor_rebind(call.table, call.table->storage, &transposed);
        for (int trial = 0; trial < 8; trial++) /* whose outputs have random layouts */
            check_write(&call, trial % 2, false);
        check(call);
    }
}

static void a_bad_index_writes_nothing(void **state) {
    (void)state;
    static const struct {
        int64_t index;
        bool wrap;
        const char *message;
    } cases[] = {
        {5, true, "index 5 is out of bounds for dimension 1 with size 5"},
        {-1, false, "index -1 is out of bounds for dimension 1 with size 5"},
        {-6, true, "index -6 is out of bounds for dimension 1 with size 5"},
        {INT64_MIN, true, "index -9223372036854775808 is out of bounds"},
        {INT64_MAX, false, "index 9223372036854775807 is out of bounds"},
    };
    for (int i = 0; i < 2 * CTI_COUNT(cases); i++) {
        int64_t shape[] = {3, 5}, count = 4;
        problem call = i % 2 && !cases[i / 2].wrap
                           ? along_one_axis(CT_INT32, 2, shape, 1, count)
                           : along_many_axes(CT_INT32, 2, shape, 1, 1, 1, &count);
        for (int64_t at = 0; at < call.indices[0]->numel; at++)
            set_value(call.indices[0], at, 0);
        *(int64_t *)element_at(call.indices[0], call.indices[0]->numel - 1) = cases[i / 2].index;
        call.wrap = cases[i / 2].wrap;
        ct_tensor *values = random_table(CT_INT32, call.rank, call.shape);
        ct_tensor *taken = blank_tensor(CT_INT32, call.rank, call.shape);
        ct_tensor *table = blank_tensor(CT_INT32, 2, shape);
        double before = value_at(table, 0);
        assert_int_equal(run(&call, table, values, false, table), CT_ERROR_INDEX);
        assert_non_null(strstr(ct_error(), cases[i / 2].message));
        for (int64_t at = 0; at < table->numel; at++)
            assert_near(value_at(table, at), before, 0);
        assert_int_equal(run(&call, table, NULL, false, taken), CT_ERROR_INDEX);
        cti_unref(values);
        cti_unref(taken);
        cti_unref(table);
        release(&call);
    }
}

static void every_index_misses_an_empty_axis(void **state) {
    (void)state;
    problem call = {.index_count = 1, .wrap = true};
    call.table = blank_tensor(CT_FLOAT32, 1, (int64_t[]){0});
    call.indices[0] = random_tensor(CT_INT64, 1, (int64_t[]){1}, 0, 0, false);
    ct_tensor *output = blank_tensor(CT_FLOAT32, 1, (int64_t[]){1});
    assert_int_equal(run(&call, call.table, NULL, false, output), CT_ERROR_INDEX);
    cti_unref(output);
    release(&call);
}

/* x[x] = x, where x is a permutation, leaves 0, 1, 2, ... */
static void the_output_may_be_its_own_indices_and_values(void **state) {
    (void)state;
    problem call = {.index_count = 1, .indices = {blank_tensor(CT_INT64, 1, (int64_t[]){7})}};
    ct_tensor *x = call.indices[0];
    for (int i = 0; i < 7; i++)
        set_value(x, i, (3 * i + 2) % 7);
    assert_ok(run(&call, x, x, false, x));
    for (int i = 0; i < 7; i++)
        assert_near(value_at(x, i), i, 0);
    release(&call);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_problems_of_every_dtype),
        cmocka_unit_test(threads_keep_the_order_of_writes),
        cmocka_unit_test(rows_of_a_transposed_table),
        cmocka_unit_test(a_bad_index_writes_nothing),
        cmocka_unit_test(every_index_misses_an_empty_axis),
        cmocka_unit_test(the_output_may_be_its_own_indices_and_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
