/* A user's program: it sees only the installed headers, and fails unless its loss falls. */
#include <cotan/cotan.h>
#include <stdio.h>

static ct_tensor *parameter(int rank, const int64_t *shape) {
    ct_tensor *tensor = ct_empty(CT_FLOAT32, rank, shape);
    ct_uniform_(tensor, -0.05, 0.05, NULL);
    return ct_set_requires_grad(tensor, true) == CT_OK ? tensor : NULL;
}

int main(void) {
    static float pixels[64 * 784];
    int64_t labels[64];
    for (int sample = 0; sample < 64; sample++) {
        labels[sample] = sample % 10;
        for (int pixel = 0; pixel < 784; pixel++)
            pixels[sample * 784 + pixel] = pixel % 10 == labels[sample] ? 1 : 0;
    }

    ct_manual_seed(0);
    ct_tensor *w1 = parameter(2, (int64_t[]){256, 784}), *b1 = parameter(1, (int64_t[]){256});
    ct_tensor *w2 = parameter(2, (int64_t[]){10, 256}), *b2 = parameter(1, (int64_t[]){10});
    ct_optimizer *opt = ct_optimizer_new(CT_ADAMAX, (ct_tensor *[]){w1, b1, w2, b2}, 4, NULL);
    double first = 0, last = 0;

    for (int step = 0; step < 20; step++) {
        ct_scope_begin(); /* owns the tensors made below */
        ct_optimizer_zero_grad(opt);
        ct_tensor *x = ct_tensor_from(pixels, CT_FLOAT32, 2, (int64_t[]){64, 784}); /* copies */
        ct_tensor *y = ct_tensor_from(labels, CT_INT64, 1, (int64_t[]){64});
        ct_tensor *loss =
            ct_cross_entropy(ct_linear(ct_relu(ct_linear(x, w1, b1)), w2, b2), y, NULL);
        if (ct_backward(loss) != CT_OK || ct_optimizer_step(opt) != CT_OK)
            fprintf(stderr, "%s\n", ct_error());
        else
            printf("%f\n", ct_item(loss));
        last = ct_item(loss);
        first = step == 0 ? last : first;
        ct_scope_end();
    }

    ct_optimizer_free(opt);
    ct_release(w1);
    ct_release(b1);
    ct_release(w2);
    ct_release(b2);
    printf("Cotan %s\n", ct_version());
    return last < first / 10 ? 0 : 1;
}
