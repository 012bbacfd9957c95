/* Saving and loading, with each allocation failing in turn. Jansson's allocations do too. */
#include "learner_support.h"
#include <jansson.h>
#include <stdio.h>

#define STEP FILES "step-v1.safetensors"
#define PATH "file"

static char folder[] = "memory_XXXXXX";
static int64_t json_blocks;
static size_t largest_json_block = SIZE_MAX;

static void *json_allocate(size_t bytes) {
    void *block = host_refuses() || bytes > largest_json_block ? NULL : malloc(bytes);
    json_blocks += block != NULL;
    return block;
}

static void json_deallocate(void *block) {
    json_blocks -= block != NULL;
    free(block);
}

/* In place of the C library's, since thousands of saves would each wait for the disk. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int fsync(int descriptor __attribute__((unused))) {
    return 0;
}

static int enter_folder(void **state) {
    json_set_alloc_funcs(json_allocate, json_deallocate);
    return use_host_allocator(state) || !mkdtemp(folder) || chdir(folder);
}

/* It fails if a save left a temporary file. */
static int remove_folder(void **state) {
    return report_failures(state) || unlink(PATH) || chdir("..") || rmdir(folder);
}

static void fail_with_files(trial work) {
    fail_each_allocation(work);
    assert_int_equal(json_blocks, 0);
}

static void write_old_file(void) {
    FILE *file = fopen(PATH, "w");
    assert_true(file && fputs("old", file) >= 0 && fclose(file) == 0);
}

static uint64_t file_digest(void) {
    uint64_t digest = 0;
    FILE *file = fopen(PATH, "r");
    assert_non_null(file);
    for (uint64_t word = 0; fread(&word, 1, sizeof word, file) > 0;)
        digest = mix(digest, word);
    assert_int_equal(fclose(file), 0);
    return digest;
}

/* ---- Tensors ---- */

/* Jansson's buffer for a token grows at the closing quotes of the first two, and within the last.
 */
static const char *const names[] = {"fourteen bytes", "thirty bytes, in a longer name",
                                    "a name with \"quotes\" and a \\, which is longer than all the "
                                    "other names in the file"};
static ct_tensor *tensors[COUNT(names)];

static void new_tensors(void) {
    tensors[0] = ct_transpose(MATRIX(2, 1, 2, 3, 4), 0, 1);
    tensors[1] = leaf(vector_of(CT_FLOAT16, NUMBERS(5, 6)));
    tensors[2] = INTEGERS(7);
}

static void tensors_to_save(void) {
    new_tensors();
    write_old_file();
}

static ct_status save(void) {
    ct_save_options options = {sizeof options, names, names + 2, 1};
    return ct_save(PATH, names, tensors, COUNT(names), &options);
}

static void tensors_to_load(void) {
    new_tensors();
    for (int i = 0; i < COUNT(tensors); i++)
        tensors[i] = ct_zeros_like(ct_to(tensors[i], i ? CT_FLOAT64 : CT_BFLOAT16));
}

static ct_status load(void) {
    return ct_load(PATH, names, tensors, COUNT(names));
}

static ct_status read_one(void) {
    ct_file *file = ct_file_open(PATH);
    ct_tensor *tensor = ct_file_read(file, ct_file_metadata(file, names[0]));
    ct_file_close(file);
    tensors[0] = tensor ? tensor : tensors[0];
    return made(tensor);
}

static uint64_t tensors_digest(void) {
    return mix_tensor(mix_tensor(mix_tensor(0, tensors[0]), tensors[1]), tensors[2]);
}

TEST(test_tensors) {
    fail_with_files((trial){tensors_to_save, save, file_digest, NULL, NULL});
    fail_with_files((trial){tensors_to_load, load, tensors_digest, NULL, NULL});
    fail_with_files((trial){tensors_to_load, read_one, tensors_digest, NULL, NULL});
}

/* As in a process that is near its limit, only the large allocations fail. */
TEST(test_a_long_text_in_a_header) {
    static char text[5000];
    memset(text, 'a', sizeof text - 1);
    ct_save_options options = {sizeof options, names, (const char *[]){text}, 1};
    assert_ok(ct_save(PATH, NULL, NULL, 0, &options));
    ct_file *file;
    for (largest_json_block = 1000; !(file = ct_file_open(PATH)); largest_json_block += 500)
        assert_int_equal(ct_error_status(), CT_ERROR_MEMORY);
    assert_true(largest_json_block > sizeof text);
    largest_json_block = SIZE_MAX;
    assert_string_equal(ct_file_metadata(file, names[0]), text);
    ct_file_close(file);
}

/* ---- Checkpoints ---- */

static void learner_to_save(void) {
    trained_learner();
    write_old_file();
}

static ct_status save_learner(void) {
    return ct_module_save(learner.net, learner.optimizer, PATH);
}

static ct_status load_learner(void) {
    return ct_module_load(learner.net, learner.optimizer, PATH);
}

TEST(test_a_checkpoint) {
    lesson.network = perceptron;
    fail_with_files((trial){learner_to_save, save_learner, file_digest, free_learner, NULL});
    fail_with_files((trial){new_learner, load_learner, learner_digest, free_learner, NULL});
}

/* ---- Programs ---- */

/* The gradient that it starts with is state too. */
FUNCTION(learn_and_then_forget) {
    outputs[0] = lesson.network(learner.net, args[0]);
    bool works = ct_backward(outputs[0]) == CT_OK && ct_optimizer_step(learner.optimizer) == CT_OK;
    return works ? ct_optimizer_zero_grad(learner.optimizer) : ct_error_status();
}

static void step_to_save(void) {
    learner_to_save();
    learner.step = ct_compile(learn_and_then_forget, NULL, 1, 1, NULL);
}

static ct_status save_step(void) {
    ct_program_names given = {.size = sizeof given,
                              .module = learner.net,
                              .optimizers = &learner.optimizer,
                              .optimizer_count = 1};
    return ct_compiled_save(learner.step, PATH, &learner.x, &given);
}

static ct_program *program;
static const char *program_path;

static void no_program(void) {
    program = NULL;
}

static ct_status load_program(void) {
    program = ct_program_load(program_path);
    return program ? CT_OK : ct_error_status();
}

static void free_program(void) {
    ct_program_free(program);
}

static uint64_t program_digest(void) {
    uint64_t digest = 0;
    for (int i = 0; program && i < ct_program_count(program, CT_PROGRAM_STATE); i++) {
        const char *name = ct_program_entry_at(program, CT_PROGRAM_STATE, i)->name;
        digest = mix_tensor(digest, ct_program_get_state(program, name));
    }
    return digest;
}

static void loaded_program(void) {
    assert_ok(load_program());
    for (int i = 0; i < ct_program_count(program, CT_PROGRAM_INPUTS); i++) {
        const ct_program_entry *input = ct_program_entry_at(program, CT_PROGRAM_INPUTS, i);
        ct_generator_set_state(NULL, 3, (uint64_t)i);
        tensors[i] = ct_rand(input->dtype, input->rank, input->shape, NULL);
    }
}

static ct_status run_program(void) {
    ct_tensor *loss;
    return ct_program_run(program, tensors, ct_program_count(program, CT_PROGRAM_INPUTS), &loss, 1);
}

static void program_to_save(void) {
    loaded_program();
    write_old_file();
}

static ct_status save_program(void) {
    return ct_program_save(program, PATH);
}

TEST(test_a_program_with_a_loop_and_a_branch) {
    lesson.network = looping;
    lesson.kind = CT_SGD;
    program_path = PATH;
    fail_with_files((trial){step_to_save, save_step, file_digest, free_learner, NULL});
    fail_with_files((trial){no_program, load_program, program_digest, free_program, NULL});
    fail_with_files((trial){loaded_program, run_program, program_digest, free_program, NULL});
    assert_int_equal(rename(PATH, program_path = "first"), 0);
    fail_with_files((trial){program_to_save, save_program, file_digest, free_program, NULL});
    assert_int_equal(unlink(program_path), 0);
}

/* A failed run puts back its batch norm's statistics and its generator. */
TEST(test_a_program_from_python) {
    program_path = STEP;
    fail_with_files((trial){loaded_program, run_program, program_digest, free_program, NULL});
}

/* ---- Profiles ---- */

static uint64_t events;

static void nothing_profiled(void) {
    tensors[0] = FLOATS(1, 2);
    events = 0;
}

static ct_status profile(void) {
    ct_profile *recording =
        ct_profile_start(&(ct_profile_options){sizeof(ct_profile_options), true, 8});
    if (!recording)
        return ct_error_status();
    ct_profile_label *label = ct_profile_begin("label");
    ct_tensor *sum = total(ct_exp(tensors[0]));
    ct_profile_end(label);
    bool works = ct_profile_stop(recording) == CT_OK && sum &&
                 ct_profile_table(recording, NULL, 0) > 0 &&
                 ct_profile_save_trace(recording, PATH) == CT_OK;
    while (works && ct_profile_event(recording, (int64_t)events))
        events++;
    ct_profile_free(recording);
    return works ? CT_OK : ct_error_status();
}

static uint64_t event_count(void) {
    return events;
}

TEST(test_a_profile) {
    fail_with_files((trial){nothing_profiled, profile, event_count, NULL, NULL});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(test_tensors),
        SCOPED(test_a_long_text_in_a_header),
        SCOPED(test_a_checkpoint),
        SCOPED(test_a_program_with_a_loop_and_a_branch),
        SCOPED(test_a_program_from_python),
        SCOPED(test_a_profile),
    };
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
