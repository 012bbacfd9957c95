/* Trains a small GPT on the bytes of a file, and then has it write.
 *
 * usage: char_gpt TEXT [STEPS [CHECKPOINT]]
 *
 * If the checkpoint exists, training goes on from it until STEPS have been taken in all. */
#include <cotan/cotan.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SYMBOLS = 256, CONTEXT = 64, WIDTH = 96, HEADS = 4, BLOCKS = 3, BATCH = 16 };
enum { DEFAULT_STEPS = 1000, STEPS_PER_REPORT = 50, WARM_UP = 50, WRITTEN = 400 };
static const double LEARNING_RATE = 0.003, DROPOUT = 0.1, TEMPERATURE = 0.7;

/* ---- The network ---- */

static ct_tensor *block(ct_module *m, ct_tensor *x) {
    ct_layer_options causal;
    ct_layer_options_init(&causal, sizeof causal);
    causal.is_causal = true;
    ct_tensor *y = ct_module_layer_norm(m, "norm1", x, NULL);
    y = ct_module_attention(m, "attention", y, HEADS, &causal);
    x = ct_add(x, ct_module_dropout(m, y, DROPOUT));

    y = ct_module_layer_norm(m, "norm2", x, NULL);
    y = ct_gelu(ct_module_linear(m, "up", y, 4 * (int64_t)WIDTH, NULL));
    y = ct_module_linear(m, "down", y, WIDTH, NULL);
    return ct_add(x, ct_module_dropout(m, y, DROPOUT));
}

/* From [batch, steps] symbols to the scores of the symbol after each. */
static ct_tensor *forward(ct_module *gpt, ct_tensor *symbols) {
    ct_layer_options small;
    ct_layer_options_init(&small, sizeof small);
    small.init = CT_INIT_NORMAL;
    small.scale = 0.05;
    ct_tensor *places = ct_arange(CT_INT64, 0, (double)ct_size(symbols, 1), 1);
    ct_tensor *x = ct_module_embedding(gpt, "symbols", symbols, SYMBOLS, WIDTH, &small);
    x = ct_add(x, ct_module_embedding(gpt, "places", places, CONTEXT, WIDTH, &small));
    for (int i = 0; i < BLOCKS; i++)
        x = block(ct_module_child_at(gpt, "blocks", i), x);
    return ct_module_linear(gpt, "head", ct_module_layer_norm(gpt, "norm", x, NULL), SYMBOLS, NULL);
}

/* ---- Training ---- */

typedef struct trainer {
    ct_module *gpt;
    ct_optimizer *optimizer;
    ct_tensor *text;  /* uint8 */
    ct_tensor *steps; /* a buffer, so that the checkpoint has it */
} trainer;

/* A whole step, from drawing the batch to the update. It runs only to be traced. */
static ct_status learn(void *context, ct_tensor *const *args, ct_tensor **loss) {
    (void)args;
    const trainer *t = context;
    ct_tensor *starts = ct_randint(0, ct_numel(t->text) - CONTEXT, 2, (int64_t[]){BATCH, 1}, NULL);
    ct_tensor *places = ct_add(starts, ct_arange(CT_INT64, 0, CONTEXT + 1, 1));
    ct_tensor *windows = ct_to(ct_take(t->text, places), CT_INT64);
    ct_tensor *scores = forward(t->gpt, ct_narrow(windows, 1, 0, CONTEXT));
    ct_tensor *next = ct_narrow(windows, 1, 1, CONTEXT);
    *loss = ct_cross_entropy(ct_flatten(scores, 0, 1), ct_flatten(next, 0, 1), NULL);

    bool ok =
        ct_optimizer_zero_grad(t->optimizer) == CT_OK && ct_backward(*loss) == CT_OK &&
        ct_clip_grad_norm_(ct_module_parameters(t->gpt), ct_module_parameter_count(t->gpt), 1, 2) &&
        ct_optimizer_step(t->optimizer) == CT_OK && ct_add_(t->steps, ct_scalar_int(1)) == CT_OK;
    return ok ? CT_OK : ct_error_status();
}

static bool train(trainer *t, long steps, const char *checkpoint) {
    ct_compiled *step = ct_compile(learn, t, 0, 1, NULL);
    bool ok = step != NULL;
    for (long done = (long)ct_item(t->steps) + 1; ok && done <= steps; done++) {
        double progress = (double)done / WARM_UP;
        ct_optimizer_set_lr(t->optimizer, 0, LEARNING_RATE * fmin(progress, 1 / sqrt(progress)));
        ct_tensor *loss = NULL;
        ok = ct_compiled_call(step, NULL, &loss) == CT_OK;
        if (ok && (done % STEPS_PER_REPORT == 0 || done == steps)) {
            printf("step %ld  loss %.4f\n", done, ct_item(loss));
            fflush(stdout);
            ok = !checkpoint || ct_module_save(t->gpt, t->optimizer, checkpoint) == CT_OK;
        }
        ct_release(loss);
    }
    ct_compiled_free(step);
    return ok;
}

/* Goes on from the start of the text, a symbol at a time. */
static bool write_sample(const trainer *t) {
    int64_t symbols[CONTEXT + WRITTEN];
    ct_module_set_training(t->gpt, false);
    ct_set_grad_enabled(false);
    bool ok =
        ct_tensor_read(ct_narrow(t->text, 0, 0, CONTEXT), symbols, CT_INT64, CONTEXT) == CT_OK;
    for (int i = 0; ok && i < WRITTEN; i++) {
        ct_scope_begin();
        ct_tensor *window = ct_tensor_from(symbols + i, CT_INT64, 2, (int64_t[]){1, CONTEXT});
        ct_tensor *scores = ct_select(forward(t->gpt, window), 1, -1);
        ct_tensor *chances = ct_softmax(ct_div(scores, ct_scalar(TEMPERATURE)), -1);
        int64_t *next = &symbols[CONTEXT + i];
        ok = ct_tensor_read(ct_multinomial(chances, 1, true, NULL), next, CT_INT64, 1) == CT_OK;
        if (ok) /* control characters would garble the terminal */
            putchar(*next >= ' ' || *next == '\n' ? (int)*next : ' ');
        ct_scope_end();
    }
    putchar('\n');
    return ok;
}

static ct_tensor *read_text(const char *path) {
    FILE *file = fopen(path, "rb");
    long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    const char *problem = size < 0 ? strerror(errno) : size <= CONTEXT ? "it is too short" : NULL;
    ct_tensor *text = problem ? NULL : ct_empty(CT_UINT8, 1, &(int64_t){size});
    if (text && (fseek(file, 0, SEEK_SET) != 0 || fread(ct_data(text), (size_t)size, 1, file) != 1))
        problem = "it cannot be read";
    if (file)
        fclose(file);
    if (!problem)
        return text;
    char message[512];
    snprintf(message, sizeof message, "%s: %s", path, problem);
    ct_set_error(CT_ERROR_IO, message);
    return NULL;
}

static bool run(const char *path, long steps, const char *checkpoint) {
    ct_manual_seed(1);
    trainer t = {.gpt = ct_module_new(), .text = read_text(path)};
    t.steps = ct_module_buffer(t.gpt, "steps", CT_INT64, 0, NULL, 0);
    /* The first call makes the parameters. */
    if (t.text && t.steps && forward(t.gpt, ct_zeros(CT_INT64, 2, (int64_t[]){1, 1})))
        t.optimizer = ct_module_optimizer(t.gpt, CT_ADAMW, NULL);
    bool resumes = checkpoint && access(checkpoint, F_OK) == 0;
    bool ok = t.optimizer &&
              (!resumes || ct_module_load(t.gpt, t.optimizer, checkpoint) == CT_OK) &&
              train(&t, steps, checkpoint) && write_sample(&t);
    ct_optimizer_free(t.optimizer);
    ct_module_free(t.gpt);
    return ok;
}

int main(int argc, char **argv) {
    char *rest = "";
    long steps = argc > 2 ? strtol(argv[2], &rest, 10) : DEFAULT_STEPS;
    if (argc < 2 || argc > 4 || argv[1][0] == '-' || *rest || steps < 1) {
        fprintf(stderr, "usage: %s TEXT [STEPS [CHECKPOINT]]\n", argv[0]);
        return 2;
    }
    ct_scope_begin();
    bool ok = run(argv[1], steps, argc > 3 ? argv[3] : NULL);
    if (!ok)
        fprintf(stderr, "error: %s\n", ct_error());
    ct_scope_end();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
