/* Runs every layer of module.h once, for test_c_modules.py to compare with Python's.
 *
 * usage: layers FOLDER
 *
 * It writes fresh.safetensors, then loads python.safetensors and writes results.safetensors. */
#include <cotan/cotan.h>
#include <stdio.h>
#include <unistd.h>

static ct_tensor *forward(ct_module *net, ct_tensor *symbols) {
    ct_layer_options conv, causal, plain;
    ct_layer_options_init(&conv, sizeof conv);
    plain = causal = conv;
    conv.stride[1] = conv.dilation[0] = conv.groups = 2;
    conv.padding[0] = 2;
    causal.is_causal = true;
    plain.bias = false;

    ct_tensor *x = ct_module_embedding(net, "embedding", symbols, 50, 25, NULL);
    x = ct_module_conv2d(net, "conv", x, 6, 3, 2, &conv);
    x = ct_module_group_norm(net, "group", ct_module_batch_norm(net, "batch", x, NULL), 3, NULL);
    x = ct_module_attention(net, "attention", ct_flatten(x, 1, 2), 3, &causal);
    x = ct_module_linear(net, "linear", ct_module_layer_norm(net, "layer", x, NULL), 20, NULL);
    ct_recurrent_state state = {ct_none(), ct_none()};
    x = ct_module_recurrent(net, "lstm", CT_CELL_LSTM, x, 16, &state, NULL);
    x = ct_module_recurrent(net, "lstm2", CT_CELL_LSTM, x, 16, &state, NULL);
    x = ct_module_recurrent(net, "gru", CT_CELL_GRU, x, 14, NULL, &plain);
    return ct_module_linear(net, "head", ct_module_rms_norm(net, "rms", x, NULL), 3, &plain);
}

int main(int argc, char **argv) {
    if (argc != 2 || chdir(argv[1]) != 0)
        return 2;
    ct_manual_seed(0);
    ct_scope_begin();
    ct_module *net = ct_module_new();
    ct_tensor *symbols = ct_randint(0, 50, 3, (int64_t[]){2, 4, 3}, NULL);
    bool ok = forward(net, symbols) && ct_module_save(net, NULL, "fresh.safetensors") == CT_OK &&
              ct_module_load(net, NULL, "python.safetensors") == CT_OK;
    ct_tensor *training = ok ? forward(net, symbols) : NULL;
    ct_module_set_training(net, false);
    ok = ct_save("results.safetensors", (const char *[]){"symbols", "training", "evaluation"},
                 (ct_tensor *[]){symbols, training, forward(net, symbols)}, 3, NULL) == CT_OK;
    if (!ok)
        fprintf(stderr, "%s\n", ct_error());
    ct_module_free(net);
    ct_scope_end();
    return !ok;
}
