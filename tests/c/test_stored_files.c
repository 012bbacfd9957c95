/* Files of released versions, which must go on loading and are never written again. Python's tests
 * read the same ones. */
#include "api_support.h"
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Both hold `trainer` after three steps, and the original went on with these losses. */
#define CHECKPOINT STORED "c-checkpoint-v1.safetensors"
#define PROGRAM STORED "c-program-v1.safetensors"
static const double recorded[] = {0.4808618, 1.332171, 1.121861};

static char path[] = "stored_XXXXXX";

typedef struct trainer {
    ct_module *net;
    ct_optimizer *optimizer;
} trainer;

static ct_tensor *forward(ct_module *net, ct_tensor *x) {
    x = ct_module_batch_norm(net, "norm", ct_module_linear(net, "hidden", x, 3, NULL), NULL);
    return ct_module_linear(net, "head", ct_module_dropout(net, ct_tanh(x), 0.25), 1, NULL);
}

static ct_tensor *samples(void) {
    return ct_tensor_from((float[]){0, 1, 2, -1, 3, 0.5F, -2, 1}, CT_FLOAT32, SHAPE(4, 2));
}

static ct_status learn(void *context, ct_tensor *const *args, ct_tensor **loss) {
    const trainer *t = context;
    ct_optimizer_zero_grad(t->optimizer);
    *loss = ct_mse_loss(forward(t->net, *args), ct_narrow(*args, 1, 0, 1), NULL);
    return ct_backward(*loss) == CT_OK ? ct_optimizer_step(t->optimizer) : ct_error_status();
}

static trainer start(void) {
    trainer t = {.net = ct_module_new()};
    assert_non_null(forward(t.net, samples()));
    t.optimizer = ct_module_optimizer(t.net, CT_ADAMW, NULL);
    assert_ok(ct_optimizer_set_lr(t.optimizer, 0, 0.1));
    return t;
}

static void stop(trainer t) {
    ct_optimizer_free(t.optimizer);
    ct_module_free(t.net);
}

TEST(a_checkpoint_goes_on) {
    trainer t = start();
    assert_ok(ct_module_load(t.net, t.optimizer, CHECKPOINT));
    assert_values(ct_module_get(t.net, "norm.num_batches_tracked"), 4);
    for (int i = 0; i < COUNT(recorded); i++) {
        ct_tensor *x = samples(), *loss;
        assert_ok(learn(&t, &x, &loss));
        assert_near(ct_item(loss), recorded[i], 1e-4);
    }
    stop(t);
}

TEST(a_program_goes_on) {
    ct_program *program = ct_program_load(PROGRAM);
    for (int i = 0; i < COUNT(recorded); i++) {
        ct_tensor *x = samples(), *loss;
        assert_ok(ct_program_run(program, &x, 1, &loss, 1));
        assert_near(ct_item(loss), recorded[i], 1e-4);
    }
    ct_program_free(program);
}

TEST(what_is_written_today_has_the_same_names) {
    trainer t = start();
    assert_ok(ct_module_load(t.net, t.optimizer, CHECKPOINT));
    ct_compiled *step = ct_compile(learn, &t, 1, 1, NULL);
    ct_program_names names = {sizeof names, .module = t.net, .optimizers = &t.optimizer,
                              .optimizer_count = 1};
    assert_ok(ct_compiled_save(step, path, (ct_tensor *[]){samples()}, &names));
    ct_program *program = ct_program_load(path);
    assert_string_equal(ct_program_entry_at(program, CT_PROGRAM_INPUTS, 0)->name, "input");
    assert_string_equal(ct_program_entry_at(program, CT_PROGRAM_OUTPUTS, 0)->name, "output");
    assert_ok(ct_module_save(t.net, t.optimizer, path));
    ct_file *file = ct_file_open(path);
    assert_int_equal(ct_file_count(file), 9 + 6 * 3 + 1);
    for (int i = 0; i < ct_file_count(file); i++) {
        const char *name = ct_file_name(file, i);
        assert_values(total(ct_ne(ct_program_get_state(program, name), ct_file_read(file, name))),
                      0);
    }
    ct_file_close(file);
    ct_program_free(program);
    ct_compiled_free(step);
    stop(t);
}

/* Copies a file to `path`, and adds 1 to the byte after `before`, or else to the last byte. */
static void write_changed(const char *source, const char *before) {
    static char bytes[1 << 16];
    FILE *file = fopen(source, "rb");
    assert_non_null(file);
    size_t size = fread(bytes, 1, sizeof bytes - 1, file);
    assert_int_equal(fclose(file), 0);
    char *place = before ? strstr(bytes + 8, before) + strlen(before) : bytes + size - 1;
    ++*place;
    file = fopen(path, "wb");
    assert_true(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

TEST(a_module_refuses_newer_files_and_a_damaged_program) {
    trainer t = start();
    double before = ct_item(ct_module_get(t.net, "head.bias"));
    write_changed(CHECKPOINT, "\"cotan.version\":\"");
    assert_fails(ct_module_load(t.net, t.optimizer, path), CT_ERROR_UNSUPPORTED, "module_load: ");
    write_changed(PROGRAM, "\"cotan.program.version\":\"");
    assert_fails(ct_module_load(t.net, NULL, path), CT_ERROR_UNSUPPORTED, "module_load: ");
    write_changed(PROGRAM, NULL);
    assert_int_equal(ct_module_load(t.net, NULL, path), CT_ERROR_VALUE);
    assert_non_null(strstr(ct_error(), "do not match their checksum"));
    assert_near(ct_item(ct_module_get(t.net, "head.bias")), before, 0);
    assert_ok(ct_module_load(t.net, NULL, PROGRAM));
    assert_values(ct_module_get(t.net, "norm.num_batches_tracked"), 4);
    stop(t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(a_checkpoint_goes_on),
        SCOPED(a_program_goes_on),
        SCOPED(what_is_written_today_has_the_same_names),
        SCOPED(a_module_refuses_newer_files_and_a_damaged_program),
    };
    int descriptor = mkstemp(path);
    if (descriptor < 0 || close(descriptor) != 0)
        return 1;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return remove(path) != 0 || failed;
}
