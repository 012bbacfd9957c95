/* Goes on training a saved step, with no Python present.
 *
 *     resume STEP DATA COUNT [SAVED]
 *
 * STEP is what `compiled.save` wrote, and its first output is the loss. DATA is a safetensors file
 * with a tensor for each input: a stack of batches under that input's name. The loss is printed
 * after each of COUNT steps, and SAVED then gets the program with its new state. */
#include <cotan/cotan.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_TENSORS = 16 };

static ct_status train(ct_program *step, const ct_file *data, long count) {
    int input_count = ct_program_count(step, CT_PROGRAM_INPUTS);
    int output_count = ct_program_count(step, CT_PROGRAM_OUTPUTS);
    if (input_count > MOST_TENSORS || output_count < 1 || output_count > MOST_TENSORS)
        return ct_set_error(CT_ERROR_VALUE, "the step has no output, or too many tensors");
    ct_tensor *batches[MOST_TENSORS], *inputs[MOST_TENSORS], *outputs[MOST_TENSORS];
    for (int i = 0; i < input_count; i++) {
        batches[i] = ct_file_read(data, ct_program_entry_at(step, CT_PROGRAM_INPUTS, i)->name);
        if (ct_size(batches[i], 0) < 1)
            return batches[i] ? ct_set_error(CT_ERROR_SHAPE, "no batches") : ct_error_status();
    }
    ct_status status = CT_OK;
    for (long number = 0; number < count && status == CT_OK; number++) {
        ct_scope_begin();
        for (int i = 0; i < input_count; i++)
            inputs[i] = ct_select(batches[i], 0, number % ct_size(batches[i], 0));
        status = ct_program_run(step, inputs, input_count, outputs, output_count);
        if (status == CT_OK)
            printf("%.9g\n", ct_item(outputs[0]));
        ct_scope_end();
    }
    return status;
}

int main(int argc, char **argv) {
    char *end = NULL;
    long count = argc == 4 || argc == 5 ? strtol(argv[3], &end, 10) : -1;
    if (count < 0 || end == argv[3] || *end) {
        (void)fputs("usage: resume STEP DATA COUNT [SAVED]\n", stderr);
        return 2;
    }
    ct_scope_begin();
    ct_program *step = ct_program_load(argv[1]);
    ct_file *data = step ? ct_file_open(argv[2]) : NULL;
    bool works = data && train(step, data, count) == CT_OK &&
                 (argc == 4 || ct_program_save(step, argv[4]) == CT_OK);
    if (!works)
        (void)fprintf(stderr, "resume: %s\n", ct_error());
    ct_file_close(data);
    ct_program_free(step);
    ct_scope_end();
    return !works;
}
