/* Saved programs. The file of version 1 holds Settling of tests/python/programs/saving.py, with
 * batch norm, dropout in a while loop, a branch, clipping and AdamW, after 10 steps on x86-64. */
#include "api_support.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define STEP FILES "step-v1.safetensors"
#define PATH "program"

/* Python's eager mode went on with these. */
static const double recorded[] = {0.6258437, 0.8327217, 0.7293232, 0.3588089, 0.5441369,
                                  0.4395667, 0.5454101, 0.5931488, 0.3549665, 0.8024008,
                                  0.1056316, 0.3128742, 0.3511279, 0.2158735, 0.5358643,
                                  0.2583707, 0.2450052, 0.1757082, 0.1910367, 0.2767619};

enum { FIRST = 10, ROWS = 6, COLUMNS = 4 };

static char folder[] = "program_XXXXXX";

static int enter_folder(void **state __attribute__((unused))) {
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_folder(void **state __attribute__((unused))) {
    return unlink(PATH) || chdir("..") || rmdir(folder);
}

static void make_batch(int number, ct_tensor **batch) {
    float x[ROWS][COLUMNS], y[ROWS];
    for (int i = 0; i < ROWS; i++) {
        for (int j = 0; j < COLUMNS; j++)
            x[i][j] = (float)((number * 7 + i * 5 + j * 11 + i * j) % 17 - 8) / 8;
        y[i] = x[i][0] - x[i][2] / 2;
    }
    batch[0] = ct_tensor_from(x, CT_FLOAT32, SHAPE(ROWS, COLUMNS));
    batch[1] = ct_tensor_from(y, CT_FLOAT32, SHAPE(ROWS, 1));
}

/* NaN on failure. */
static double loss_at(ct_program *program, int number) {
    ct_scope_begin();
    ct_tensor *batch[2], *loss;
    make_batch(number, batch);
    ct_program_run(program, batch, 2, &loss, 1);
    double value = ct_item(loss);
    ct_scope_end();
    return value;
}

static bool follows_record(ct_program *program, int from, int to) {
    for (int i = from; i < to; i++)
        if (!(fabs(loss_at(program, FIRST + i) - recorded[i]) <= 1e-4 * recorded[i]))
            return false;
    return true;
}

TEST(test_version_1_resumes_with_each_instruction_set) {
    ct_program *program = NULL;
    FOR_EACH_ISA {
        if (program)
            assert_true(isnan(loss_at(program, 0)) && strstr(ct_error(), "instruction set"));
        ct_program_free(program);
        program = ct_program_load(STEP);
        assert_true(follows_record(program, 0, COUNT(recorded)));
    }
    ct_program_free(program);
    assert_ok(ct_set_isa(ct_available_isa(0)));
}

TEST(test_saving_again_keeps_the_place_in_training) {
    ct_program *program = ct_program_load(STEP);
    assert_true(follows_record(program, 0, 7));
    assert_ok(ct_program_save(program, PATH));
    assert_fails(ct_program_save(program, "no/folder"), CT_ERROR_IO, "program_save: 'no/folder'");
    ct_program_free(program);
    program = ct_program_load_on(PATH, ct_device_get("cpu"));
    assert_true(follows_record(program, 7, COUNT(recorded)));
    ct_program_free(program);
}

TEST(test_lists_state_and_learning_rates) {
    ct_program *program = ct_program_load(STEP);
    assert_int_equal(ct_program_count(program, CT_PROGRAM_INPUTS), 2);
    const ct_program_entry *y = ct_program_entry_at(program, CT_PROGRAM_INPUTS, 1);
    assert_string_equal(y->name, "y");
    assert_true(y->dtype == CT_FLOAT32 && y->rank == 2 && y->shape[0] == ROWS && y->shape[1] == 1);
    assert_string_equal(ct_program_entry_at(program, CT_PROGRAM_STATE, 0)->name, "first.weight");
    assert_no_result(ct_program_entry_at(program, CT_PROGRAM_OUTPUTS, 1), CT_ERROR_INDEX,
                     "program_entry_at: there is no entry 1 among 1");
    assert_values(ct_program_get_state(program, "optimizer.head.bias.step"), FIRST);

    assert_near(ct_program_get_lr(program, "optimizer.lr.0"), 0.01, 0);
    assert_ok(ct_program_set_lr(program, NULL, 0));
    assert_ok(ct_program_set_state(program, "head.bias", DOUBLES(2.5)));
    assert_true(loss_at(program, 0) > 1);
    assert_values(ct_program_get_state(program, "head.bias"), 2.5);

    assert_fails(ct_program_set_state(program, "head.bias", FLOATS(1, 2)), CT_ERROR_SHAPE,
                 "program_set_state: 'head.bias' is [1], but the value is [2]");
    assert_no_result(ct_program_get_state(program, "tail"), CT_ERROR_VALUE,
                     "program_get_state: the program has no state named 'tail'");
    ct_program_free(program);
}

TEST(test_wrong_calls_are_named) {
    ct_program *program = ct_program_load(STEP);
    ct_tensor *batch[2], *loss = ct_none();
    make_batch(0, batch);
    assert_fails(ct_program_run(program, batch, 1, &loss, 1), CT_ERROR_VALUE,
                 "program_run: the counts of inputs and outputs must be 2 and 1, not 1 and 1");
    assert_null(loss);
    assert_fails(ct_program_run(program, TENSORS(batch[0], batch[0]), &loss, 1), CT_ERROR_SHAPE,
                 "program_run: input 1, 'y': it must be float32 [6, 1], not float32 [6, 4]");
    assert_fails(ct_program_run(ct_program_load("absent"), batch, 2, &loss, 1), CT_ERROR_IO,
                 "program_load: 'absent': could not open");
    assert_no_result(ct_program_load_on(STEP, ct_device_get("abacus")), CT_ERROR_DEVICE, "");
    assert_true(follows_record(program, 0, 2));
    ct_program_free(program);
}

static size_t read_step(char *bytes, size_t capacity) {
    FILE *file = fopen(STEP, "rb");
    assert_non_null(file);
    size_t size = fread(bytes, 1, capacity, file);
    assert_true(fclose(file) == 0 && size < capacity);
    return size;
}

static ct_program *load_bytes(const char *bytes, size_t size) {
    FILE *file = fopen(PATH, "wb");
    assert_true(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
    return ct_program_load(PATH);
}

TEST(test_a_changed_bit_is_refused_or_changes_nothing) {
    static char bytes[1 << 16];
    size_t size = read_step(bytes, sizeof bytes);
    for (int i = 0; i < FEWER_IF_SLOW(500); i++) {
        int64_t at = random_below((int64_t)size), bit = 1 << random_below(8);
        bytes[at] = (char)(bytes[at] ^ bit);
        ct_program *program = load_bytes(bytes, size);
        bytes[at] = (char)(bytes[at] ^ bit);
        assert_true(program ? follows_record(program, 0, 2)
                            : ct_error_status() == CT_ERROR_VALUE ||
                                  ct_error_status() == CT_ERROR_UNSUPPORTED);
        ct_program_free(program);
    }
    const char key[] = "cotan.program.version\":\"";
    ((char *)memmem(bytes, size, key, strlen(key)))[strlen(key)] = '2';
    assert_no_result(load_bytes(bytes, size), CT_ERROR_UNSUPPORTED,
                     "program_load: 'program': the program has version 2");
}

/* ---- Threads and limits ---- */

static void *train_alone(void *works) {
    ct_program *program = ct_program_load(STEP);
    *(bool *)works = follows_record(program, 0, COUNT(recorded));
    ct_program_free(program);
    return NULL;
}

TEST(test_each_thread_runs_a_program_of_its_own) {
    pthread_t threads[4];
    bool works[COUNT(threads)];
    for (int i = 0; i < COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, train_alone, &works[i]), 0);
    for (int i = 0; i < COUNT(threads); i++)
        assert_true(pthread_join(threads[i], NULL) == 0 && works[i]);
}

static void *cancel_once_busy(void *program) {
    while (!isnan(ct_program_get_lr(program, NULL)))
        usleep(200);
    ct_program_cancel(program);
    return NULL;
}

TEST(test_a_run_that_is_stopped_leaves_no_trace) {
    ct_program *program = ct_program_load(STEP);
    ct_tensor *endless[2], *loss;
    make_batch(0, endless);
    endless[0] = ct_mul(endless[0], ct_scalar(1e30));
    assert_ok(ct_program_set_limits(program, 100, 0));
    assert_fails(ct_program_run(program, endless, 2, &loss, 1), CT_ERROR_LIMIT,
                 "program_run: the run needs more than its cap of 100 loop trips");
    assert_ok(ct_program_set_limits(program, 0, 100000));
    assert_fails(ct_program_run(program, endless, 2, &loss, 1), CT_ERROR_LIMIT,
                 "program_run: the run needs more than its cap of 100000 bytes");
    assert_true(follows_record(program, 0, 3));

    assert_ok(ct_program_set_limits(program, 0, 0));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, cancel_once_busy, program), 0);
    ct_status status;
    do
        status = ct_program_run(program, endless, 2, &loss, 1);
    while (status == CT_ERROR_STATE); /* the other thread had the program */
    assert_int_equal(status, CT_ERROR_INTERRUPTED);
    assert_int_equal(pthread_join(thread, NULL), 0);
    ct_program_cancel(program);
    assert_fails(ct_program_run(program, endless, 2, &loss, 1), CT_ERROR_INTERRUPTED,
                 "program_run: the run was cancelled");
    assert_true(follows_record(program, 3, COUNT(recorded)));
    ct_program_free(program);
}

/* ---- Saving from C ---- */

typedef struct learner {
    ct_module *net;
    ct_optimizer *optimizer;
} learner;

static ct_tensor *forward(ct_module *net, ct_tensor *x) {
    x = ct_module_dropout(net, ct_tanh(ct_module_linear(net, "hidden", x, 5, NULL)), 0.2);
    return ct_module_linear(net, "head", x, 1, NULL);
}

static ct_status learn(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    learner *l = context;
    outputs[0] = total(ct_square(ct_sub(forward(l->net, args[0]), args[1])));
    bool works = ct_backward(outputs[0]) == CT_OK && ct_optimizer_step(l->optimizer) == CT_OK;
    return works ? ct_optimizer_zero_grad(l->optimizer) : ct_error_status();
}

static ct_status normalize(void *net, ct_tensor *const *args, ct_tensor **outputs) {
    outputs[0] = ct_module_batch_norm(net, "norm", args[0], NULL);
    return outputs[0] ? CT_OK : ct_error_status();
}

TEST(test_a_module_loads_from_a_program_that_left_out_its_count) {
    ct_module *net = ct_module_new();
    ct_tensor *x = MATRIX(2, 1, 3), *y;
    assert_ok(normalize(net, &x, &y));
    ct_module_set_training(net, false);
    ct_compiled *compiled = ct_compile(normalize, net, 1, 1, NULL);
    ct_program_names names;
    ct_program_names_init(&names, sizeof names);
    names.module = net;
    assert_ok(ct_compiled_save(compiled, PATH, &x, &names));
    assert_ok(ct_zero_(ct_module_get(net, "norm.running_mean")));
    assert_ok(ct_module_load(net, NULL, PATH));
    assert_values(ct_module_get(net, "norm.running_mean"), 0.2);
    assert_values(ct_module_get(net, "norm.num_batches_tracked"), 1);
    ct_compiled_free(compiled);
    ct_module_free(net);
}

TEST(test_a_step_that_was_compiled_in_c) {
    ct_tensor *batch[2], *loss;
    make_batch(0, batch);
    ct_manual_seed(1);
    learner l = {.net = ct_module_new()};
    forward(l.net, batch[0]);
    l.optimizer = ct_module_optimizer(l.net, CT_ADAM, NULL);
    ct_compiled *step = ct_compile(learn, &l, 2, 1, NULL);
    ct_program_names names;
    ct_program_names_init(&names, sizeof names);
    names.outputs = (const char *[]){"loss"};
    names.module = l.net;
    names.optimizers = &l.optimizer;
    names.optimizer_count = 1;
    assert_ok(ct_compiled_save(step, PATH, batch, &names));

    ct_program *program = ct_program_load(PATH);
    assert_string_equal(ct_program_entry_at(program, CT_PROGRAM_INPUTS, 1)->name, "input.1");
    assert_string_equal(ct_program_entry_at(program, CT_PROGRAM_OUTPUTS, 0)->name, "loss");
    assert_ok(ct_program_set_lr(program, "optimizer.lr.0", 0.05));
    assert_ok(ct_optimizer_set_lr(l.optimizer, 0, 0.05));
    for (int number = 0; number < 10; number++) {
        make_batch(number, batch);
        assert_ok(learn(&l, batch, &loss));
        assert_near(loss_at(program, number), ct_item(loss), 1e-5 * ct_item(loss));
    }
    assert_values(ct_program_get_state(program, "optimizer.head.bias.step"), 10);

    assert_ok(ct_program_set_state(program, "head.bias", FLOATS(7)));
    assert_ok(ct_program_save(program, PATH));
    assert_fails(ct_module_load(l.net, l.optimizer, PATH), CT_ERROR_VALUE, "module_load: ");
    assert_ok(ct_module_load(l.net, NULL, PATH));
    assert_values(ct_module_get(l.net, "head.bias"), 7);

    names.inputs = (const char *[]){"x", "caf\xe9"};
    assert_fails(ct_compiled_save(step, PATH, batch, &names), CT_ERROR_VALUE, "compiled_save: ");
    names.inputs = (const char *[]){"x", "x"};
    assert_fails(ct_compiled_save(step, PATH, batch, &names), CT_ERROR_VALUE, "compiled_save: ");
    ct_program_free(program);
    ct_compiled_free(step);
    ct_optimizer_free(l.optimizer);
    ct_module_free(l.net);
}

static ct_status talk(void *seen, ct_tensor *const *args, ct_tensor **outputs) {
    outputs[0] = ct_mul(args[0], ct_scalar(1.5));
    bool works = ct_add_(seen, args[0]) == CT_OK && ct_print("{:} {{ \xff {}", outputs, 1) == CT_OK;
    return works ? ct_check(ct_lt(total(args[0]), ct_scalar(9)), "{} too much") : ct_error_status();
}

static ct_status keep_line(void *kept, const char *line, size_t length) {
    (void)snprintf(kept, 64, "%.*s", (int)length, line);
    return strstr(kept, "-") ? ct_set_error(CT_ERROR_IO, "no room") : CT_OK;
}

TEST(test_prints_go_to_the_sink_and_failures_undo_writes) {
    ct_tensor *seen = FLOATS(0), *y;
    ct_compiled *compiled = ct_compile(talk, seen, 1, 1, NULL);
    assert_ok(ct_compiled_save(compiled, PATH, TENSOR_ARRAY(FLOATS(0)), NULL));
    ct_compiled_free(compiled);
    ct_program *program = ct_program_load(PATH);
    assert_fails(ct_program_set_lr(program, NULL, 1), CT_ERROR_VALUE,
                 "program_set_lr: the program has no learning rate: it runs no optimizer");
    char line[64] = "";
    assert_ok(ct_program_set_print_sink(program, keep_line, line));
    assert_ok(ct_program_run(program, TENSORS(FLOATS(1)), &y, 1));
    assert_string_equal(line, "{:} { \xff tensor([1.5000])\n");
    assert_fails(ct_program_run(program, TENSORS(FLOATS(10)), &y, 1), CT_ERROR_CHECK,
                 "program_run: {} too much");
    assert_fails(ct_program_run(program, TENSORS(FLOATS(-1)), &y, 1), CT_ERROR_IO,
                 "program_run: no room");
    assert_values(ct_program_get_state(program, "tensor.0"), 1);
    assert_values(seen, 0);
    ct_program_free(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_version_1_resumes_with_each_instruction_set),
        SCOPED(test_saving_again_keeps_the_place_in_training),
        SCOPED(test_lists_state_and_learning_rates),
        SCOPED(test_wrong_calls_are_named),
        SCOPED(test_a_changed_bit_is_refused_or_changes_nothing),
        SCOPED(test_each_thread_runs_a_program_of_its_own),
        SCOPED(test_a_run_that_is_stopped_leaves_no_trace),
        SCOPED(test_a_step_that_was_compiled_in_c),
        SCOPED(test_a_module_loads_from_a_program_that_left_out_its_count),
        SCOPED(test_prints_go_to_the_sink_and_failures_undo_writes),
    };
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
