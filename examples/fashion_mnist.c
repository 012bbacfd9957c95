/* Trains a small convolutional network on Fashion-MNIST, with Adamax and a compiled step.
 *
 * usage: fashion_mnist FOLDER [EPOCHS [DEVICE]]
 *
 * Two habits keep it short. A scope owns the tensors made inside it, so nothing is released one by
 * one. And an op that is handed NULL fails too, so one check covers a whole expression. */
#include "dataset.h"

#include <cotan/cotan.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { BATCH = 64, TEST_BATCH = 250, DEFAULT_EPOCHS = 3, MAX_EPOCHS = 1000 };
static const double LEARNING_RATE = 0.004;
static const double PIXEL_MEAN = 73, PIXEL_STD = 90; /* of the training images */

/* ---- The network. Each layer has two parameters: its weight, then its bias. ---- */

enum { CONV1 = 0, CONV2 = 2, HIDDEN = 4, OUTPUT = 6, PARAMS = 8 };

/* Uniform within 1 / sqrt(inputs per output), as in PyTorch. */
static bool init_layer(ct_tensor **layer, int rank, const int64_t *shape) {
    layer[0] = ct_empty(CT_FLOAT32, rank, shape);
    layer[1] = ct_empty(CT_FLOAT32, 1, shape);
    double bound = sqrt((double)shape[0] / (double)ct_numel(layer[0]));
    for (int i = 0; i < 2; i++)
        if (ct_uniform_(layer[i], -bound, bound, NULL) != CT_OK ||
            ct_set_requires_grad(layer[i], true) != CT_OK)
            return false;
    return true;
}

static bool init_network(ct_tensor **params) {
    return init_layer(params + CONV1, 4, (int64_t[]){32, 1, 3, 3}) &&
           init_layer(params + CONV2, 4, (int64_t[]){64, 32, 3, 3}) &&
           init_layer(params + HIDDEN, 2, (int64_t[]){128, 64 * 7 * 7}) &&
           init_layer(params + OUTPUT, 2, (int64_t[]){CLASSES, 128});
}

static ct_tensor *conv_block(ct_tensor *x, ct_tensor *const *layer) {
    ct_conv_options options;
    ct_conv_options_init(&options, sizeof options);
    options.padding[0] = options.padding[1] = 1;
    return ct_max_pool2d(ct_relu(ct_conv2d(x, layer[0], layer[1], &options)), 2, 2, NULL);
}

/* From uint8 images to one score per class. */
static ct_tensor *forward(ct_tensor *const *params, ct_tensor *images) {
    ct_tensor *x = ct_div(ct_sub(images, ct_scalar(PIXEL_MEAN)), ct_scalar(PIXEL_STD));
    x = conv_block(x, params + CONV1);
    x = conv_block(x, params + CONV2);
    x = ct_relu(ct_linear(ct_flatten(x, 1, -1), params[HIDDEN], params[HIDDEN + 1]));
    return ct_linear(x, params[OUTPUT], params[OUTPUT + 1]);
}

/* ---- Training ---- */

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

typedef struct trainer {
    ct_tensor *const *params;
    ct_optimizer *optimizer;
    const dataset *data;
    ct_compiled *step; /* of `learn` */
} trainer;

/* Learns from the samples that `batch` numbers. It runs only to be traced, once per batch size. */
static ct_status learn(void *context, ct_tensor *const *batch, ct_tensor **loss) {
    const trainer *t = context;
    ct_optimizer_zero_grad(t->optimizer);
    ct_tensor *scores = forward(t->params, ct_index_select(t->data->images, 0, *batch));
    *loss = ct_cross_entropy(scores, ct_index_select(t->data->labels, 0, *batch), NULL);
    return ct_backward(*loss) == CT_OK ? ct_optimizer_step(t->optimizer) : ct_error_status();
}

/* Returns the loss, or NaN on failure. */
static double train_step(const trainer *t, ct_tensor *batch) {
    ct_tensor *loss = NULL;
    if (ct_compiled_call(t->step, &batch, &loss) != CT_OK)
        return NAN;
    if (isnan(ct_item(loss)))
        ct_set_error(CT_ERROR_VALUE, "the loss is not a number");
    return ct_item(loss);
}

/* A terminal gets one line per epoch, which is rewritten often. A log gets a few. */
static bool train_epoch(const trainer *t, int epoch, int epochs) {
    const dataset *data = t->data;
    bool terminal = isatty(STDOUT_FILENO);
    int steps_per_report = terminal ? 10 : 200;
    ct_tensor *order = ct_randperm(data->count, NULL);
    double start = now(), loss_sum = 0;

    for (int64_t seen = 0, step = 1; seen < data->count && !isnan(loss_sum); step++) {
        /* The learning rate falls in a straight line, to reach 0 at the end of the last epoch. */
        double done = (epoch + (double)seen / (double)data->count) / epochs;
        ct_optimizer_set_lr(t->optimizer, 0, LEARNING_RATE * (1 - done));

        ct_scope_begin();
        ct_tensor *batch = ct_slice(order, 0, seen, seen + BATCH, 1);
        loss_sum += train_step(t, batch);
        seen += ct_numel(batch);
        if (!isnan(loss_sum) && (step % steps_per_report == 0 || seen == data->count)) {
            printf("epoch %d/%d %3d%%  loss %.4f  gradient norm %6.3f  %6.0f samples/s%c",
                   epoch + 1, epochs, (int)(100 * seen / data->count), loss_sum / (double)step,
                   ct_item(ct_grad_norm(t->params, PARAMS, 2, NULL)),
                   (double)seen / (now() - start), terminal && seen < data->count ? '\r' : '\n');
            fflush(stdout);
        }
        ct_scope_end();
    }
    return !isnan(loss_sum);
}

/* The share of the images whose best score is for their label, or NaN on failure. */
static double accuracy(ct_tensor *const *params, const dataset *data) {
    bool was_enabled = ct_set_grad_enabled(false);
    double correct = 0;
    for (int64_t first = 0; first < data->count && !isnan(correct); first += TEST_BATCH) {
        ct_scope_begin();
        ct_tensor *scores =
            forward(params, ct_slice(data->images, 0, first, first + TEST_BATCH, 1));
        ct_tensor *labels = ct_slice(data->labels, 0, first, first + TEST_BATCH, 1);
        correct += ct_item(ct_sum(ct_eq(ct_argmax(scores, 1, false), labels), NULL, 0, false));
        ct_scope_end();
    }
    ct_set_grad_enabled(was_enabled);
    return correct / (double)data->count;
}

static bool move_to(ct_device *device, dataset *data) {
    data->images = ct_to_device(data->images, device);
    data->labels = ct_to_device(data->labels, device);
    return data->images && data->labels;
}

static bool run(const char *folder, int epochs, ct_device *device) {
    dataset train, test;
    ct_tensor *params[PARAMS];
    ct_manual_seed(1);
    if (!device || !ct_get_isa() || dataset_read(&train, folder, "train") != CT_OK ||
        dataset_read(&test, folder, "t10k") != CT_OK)
        return false;
    /* From here on, new tensors are made on the device. */
    if (!move_to(device, &train) || !move_to(device, &test) ||
        ct_set_default_device(device) != CT_OK || !init_network(params))
        return false;
    if (device == ct_device_get("cpu"))
        printf("Cotan %s (%s, threads: %d)", ct_version(), ct_get_isa(), ct_get_num_threads());
    else
        printf("Cotan %s (%s)", ct_version(), ct_device_name(device));
    printf(", %d training and %d test images\n", (int)train.count, (int)test.count);

    trainer t = {params, ct_optimizer_new(CT_ADAMAX, params, PARAMS, NULL), &train, NULL};
    t.step = ct_compile(learn, &t, 1, 1, NULL);
    bool ok = t.optimizer && t.step;
    for (int epoch = 0; ok && epoch < epochs; epoch++)
        ok = train_epoch(&t, epoch, epochs);
    ct_compiled_free(t.step);
    ct_optimizer_free(t.optimizer);

    double share = ok ? accuracy(params, &test) : NAN;
    if (isnan(share))
        return false;
    printf("test accuracy %.1f%%\n", 100 * share);
    return true;
}

int main(int argc, char **argv) {
    char *rest = "";
    long epochs = argc >= 3 ? strtol(argv[2], &rest, 10) : DEFAULT_EPOCHS;
    if (argc < 2 || argc > 4 || argv[1][0] == '-' || *rest || epochs < 1 || epochs > MAX_EPOCHS) {
        fprintf(stderr, "usage: %s FOLDER [EPOCHS, 1 to %d [DEVICE]]\n", argv[0], MAX_EPOCHS);
        return 2;
    }

    ct_scope_begin();
    bool ok = run(argv[1], (int)epochs, ct_device_get(argc == 4 ? argv[3] : "cpu"));
    if (!ok)
        fprintf(stderr, "error: %s\n", ct_error());
    ct_scope_end();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
