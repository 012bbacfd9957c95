/* Trains on each rank's batches, beside one process that trains on them all. With an argument, rank
 * 1 leaves early. */
#include <mpi.h>

#include <cotan/cotan.h>
#include <cotan/mpi.h>
#include <math.h>
#include <stdio.h>

enum { STEPS = 8, BATCH = 3, WIDTH = 4 };

static void require(bool condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "%s: %s\n", what, ct_error());
        exit(1); /* mpiexec ends the others. After MPI_Abort it may drop the message. */
    }
}

#define REQUIRE(condition) require(condition, #condition)

typedef struct trainer {
    ct_module *net;
    ct_optimizer *optimizer;
} trainer;

static ct_status go_left(void *net, ct_tensor *const *args, ct_tensor **outputs) {
    outputs[0] = ct_module_linear(net, "left", args[0], WIDTH, NULL);
    return outputs[0] ? CT_OK : ct_error_status();
}

static ct_status go_right(void *net, ct_tensor *const *args, ct_tensor **outputs) {
    outputs[0] = ct_sin(ct_module_linear(net, "right", args[0], WIDTH, NULL));
    return outputs[0] ? CT_OK : ct_error_status();
}

static ct_tensor *loss_of(ct_module *net, ct_tensor *x) {
    ct_tensor *h = ct_tanh(ct_module_linear(net, "first", x, WIDTH, NULL)), *y = NULL;
    ct_tensor *is_left = ct_gt(ct_sum(x, NULL, 0, false), ct_scalar(0));
    if (ct_cond(is_left, go_left, go_right, net, &h, &y, 1) != CT_OK)
        return NULL;
    return ct_mean(ct_square(ct_sub(y, x)), NULL, 0, false);
}

static ct_status update(const trainer *t, ct_tensor *loss) {
    if (ct_optimizer_zero_grad(t->optimizer) != CT_OK || ct_backward(loss) != CT_OK ||
        !ct_clip_grad_norm_(ct_module_parameters(t->net), ct_module_parameter_count(t->net), 0.3,
                            2))
        return ct_error_status();
    return ct_optimizer_step(t->optimizer);
}

static ct_status step(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    (void)outputs;
    return update(context, loss_of(((trainer *)context)->net, args[0]));
}

static trainer trainer_from(int seed) {
    ct_manual_seed((uint64_t)seed);
    trainer t = {.net = ct_module_new()};
    ct_tensor *x = ct_zeros(CT_FLOAT64, 1, &(int64_t){WIDTH});
    const char *names[] = {"first", "left", "right", "unused"};
    for (int i = 0; i < 4; i++)
        REQUIRE(ct_module_linear(t.net, names[i], x, WIDTH, NULL));
    t.optimizer = ct_module_optimizer(t.net, CT_ADAMW, NULL);
    return t;
}

/* Step 0 goes left on all ranks and step 1 right. In the others they differ. */
static ct_tensor *batch_of(int number, int rank) {
    double values[BATCH * WIDTH], sign = (number < 2 ? number : number + rank) % 2 ? -1 : 1;
    for (int i = 0; i < BATCH * WIDTH; i++)
        values[i] = sign * (1 + sin(i * i + 3.0 * number + 7.0 * rank));
    return ct_tensor_from(values, CT_FLOAT64, 2, (int64_t[]){BATCH, WIDTH});
}

static void compare_training(ct_process_group *group, bool compiles) {
    int rank = ct_process_group_rank(group), size = ct_process_group_size(group);
    trainer own = trainer_from(rank), joint = trainer_from(0);
    int count = ct_module_parameter_count(own.net);
    ct_data_parallel_options options;
    ct_data_parallel_options_init(&options, sizeof options);
    options.bucket_bytes = 100;
    ct_data_parallel *parallel =
        ct_data_parallel_new(group, ct_module_parameters(own.net), count, &options);
    ct_compiled *compiled = ct_compile(step, &own, 1, 0, NULL);
    REQUIRE(parallel && compiled);
    for (int number = 0; number < STEPS; number++) {
        ct_tensor *x = batch_of(number, rank), *loss = ct_scalar(0);
        REQUIRE((compiles ? ct_compiled_call(compiled, &x, NULL) : step(&own, &x, NULL)) == CT_OK);
        for (int each = 0; each < size; each++)
            loss = ct_add(loss, loss_of(joint.net, batch_of(number, each)));
        REQUIRE(update(&joint, ct_div(loss, ct_scalar(size))) == CT_OK);
        for (int i = 0; i < count; i++) {
            ct_tensor *got = ct_module_parameters(own.net)[i];
            ct_tensor *expected = ct_module_parameters(joint.net)[i];
            REQUIRE(ct_item(ct_sum(ct_abs(ct_sub(got, expected)), NULL, 0, false)) < 1e-12);
            REQUIRE(ct_is_none(ct_tensor_grad(got)) == ct_is_none(ct_tensor_grad(expected)));
        }
    }
    ct_compiled_free(compiled);
    ct_data_parallel_free(parallel);
    for (trainer *t = &own; t; t = t == &own ? &joint : NULL) {
        ct_optimizer_free(t->optimizer);
        ct_module_free(t->net);
    }
}

static void compare_collectives(ct_process_group *group) {
    int rank = ct_process_group_rank(group), size = ct_process_group_size(group);
    ct_dtype dtypes[] = {CT_INT8, CT_INT64, CT_BFLOAT16, CT_FLOAT64};
    const double expected[] = {size * (size + 1) / 2.0, (size + 1) / 2.0, tgamma(size + 1), 1,
                               size};
    for (int i = 0; i < 4; i++)
        for (int op = CT_REDUCE_SUM; op <= CT_REDUCE_MAX; op++) {
            ct_tensor *x = ct_to(ct_tensor_from(&(int){rank + 1}, CT_INT32, 0, NULL), dtypes[i]);
            REQUIRE(ct_all_reduce_(x, (ct_reduce_op)op, group, NULL) == CT_OK);
            REQUIRE(ct_item(x) == (i < 2 ? floor(expected[op]) : expected[op]));
        }
    ct_tensor *x = ct_tensor_from(&rank, CT_INT32, 0, NULL);
    ct_tensor *all = ct_empty(CT_INT32, 1, &(int64_t){size});
    ct_work *work = NULL;
    REQUIRE(ct_all_gather_(all, x, group, &work) == CT_OK);
    REQUIRE(ct_broadcast_(x, 1, group, NULL) == CT_OK && ct_item(x) == 1);
    REQUIRE(ct_work_is_done(work) && ct_work_wait(work) == CT_OK);
    for (int each = 0; each < size; each++)
        REQUIRE(ct_item(ct_select(all, 0, each)) == each);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    ct_process_group *group = ct_mpi_process_group(MPI_COMM_WORLD);
    int rank = ct_process_group_rank(group);
    REQUIRE(group && ct_set_default_dtype(CT_FLOAT64) == CT_OK);
    if (argc == 1 || rank != 1) {
        ct_scope_begin();
        compare_collectives(group);
        compare_training(group, false);
        compare_training(group, true);
        ct_scope_end();
    }
    REQUIRE(ct_process_group_free(group) == CT_OK);
    printf("rank %d passed\n", rank);
    MPI_Finalize();
    return 0;
}
