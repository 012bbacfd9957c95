/* Stacks of recurrent layers, and single steps of a cell. */
#include "base/memory.h"
#include "base/options.h"
#include "ops/family.h"
#include "ops/random.h"
#include "ops/recurrence.h"
#include "ops/registry.h"

enum { INPUT, WEIGHTS, CELL, STATE, LAYERS = STATE + 2, BIDIRECTIONAL, DROPOUT, SIZES, GENERATOR };
enum { HIDDEN, MEMORY, STATE_PARTS };

#define CELL_PARAMETERS                                                                            \
    "Tensor input, Tensor[] weights, {tanh|relu|lstm|gru} cell, Tensor? hidden=None, "             \
    "Tensor? memory=None"

typedef struct network {
    ct_cell cell;
    ct_dtype dtype;
    ct_tensor *const *weights;
    int weights_each; /* for one direction of one layer */
    int64_t layers, directions;
    int64_t widths[STATE_PARTS];
    cti_arg batch_sizes;
} network;

static int state_parts(const network *net) {
    return net->cell == CT_CELL_LSTM ? 2 : 1;
}

static bool has_biases(const network *net) {
    return net->weights_each >= 4;
}

static bool has_projection(const network *net) {
    return net->weights_each % 2 == 1;
}

static ct_status require_tensor(const char *role, const ct_tensor *x, const network *net, int rank,
                                const int64_t *shape) {
    if (x->layout.dtype != net->dtype)
        return cti_fail(CT_ERROR_DTYPE, "the input is %s but %s is %s", ct_dtype_name(net->dtype),
                        role, CTI_DTYPE(x));
    return cti_require_shape(role, x, rank, shape);
}

static ct_status check_weights(const network *net, ct_tensor *const *weights, int64_t inputs) {
    int64_t rows = cti_gate_count(net->cell) * net->widths[MEMORY];
    CTI_TRY(require_tensor("weight_ih", weights[0], net, 2, (int64_t[]){rows, inputs}));
    CTI_TRY(
        require_tensor("weight_hh", weights[1], net, 2, (int64_t[]){rows, net->widths[HIDDEN]}));
    for (int i = 2; i < 4 && has_biases(net); i++)
        CTI_TRY(require_tensor(i == 2 ? "bias_ih" : "bias_hh", weights[i], net, 1, &rows));
    return has_projection(net)
               ? require_tensor("weight_hr", weights[net->weights_each - 1], net, 2, net->widths)
               : CT_OK;
}

/* `net` comes with its layers and directions. The input has at least one axis. */
static ct_status read_network(const cti_arg *args, network *net) {
    const ct_tensor *x = args[INPUT].tensor;
    CTI_TRY(cti_require_float("the input", x));
    if (args[CELL].integer < CT_CELL_TANH || args[CELL].integer > CT_CELL_GRU)
        return cti_fail(CT_ERROR_VALUE, "%" PRId64 " is no kind of cell", args[CELL].integer);
    net->cell = (ct_cell)args[CELL].integer;
    net->dtype = x->layout.dtype;
    net->weights = args[WEIGHTS].tensors;
    int count = args[WEIGHTS].count;
    int64_t units = net->layers >= 1 && net->layers <= count ? net->layers * net->directions : 0;
    net->weights_each = units > 0 && count % units == 0 ? (int)(count / units) : 0;
    if (net->weights_each < 2 || net->weights_each > 5 ||
        (has_projection(net) && net->cell != CT_CELL_LSTM))
        return cti_fail(CT_ERROR_VALUE,
                        "%d weights do not suit %" PRId64 " layers of this cell in %s", count,
                        net->layers, net->directions == 2 ? "two directions" : "one direction");
    const cti_layout *of_input = &net->weights[0]->layout, *of_hidden = &net->weights[1]->layout;
    if (of_input->rank != 2 || of_hidden->rank != 2)
        return cti_fail(CT_ERROR_SHAPE, "weight_ih and weight_hh must be matrices, not %s and %s",
                        CTI_SHAPE(net->weights[0]), CTI_SHAPE(net->weights[1]));
    if (x->layout.shape[x->layout.rank - 1] != of_input->shape[1])
        return cti_fail(CT_ERROR_SHAPE,
                        "the last size of the input must be input_size, %" PRId64 ", but it is %s",
                        of_input->shape[1], CTI_SHAPE(x));
    net->widths[MEMORY] = of_hidden->shape[0] / cti_gate_count(net->cell);
    net->widths[HIDDEN] = has_projection(net) ? of_hidden->shape[1] : net->widths[MEMORY];
    for (int64_t unit = 0; unit < units; unit++)
        CTI_TRY(check_weights(net, net->weights + unit * net->weights_each,
                              unit < net->directions ? of_input->shape[1]
                                                     : net->directions * net->widths[HIDDEN]));
    return CT_OK;
}

/* Gives the initial state in the computing type. `shape` is that of a part, but for its width. */
static ct_status read_state(const cti_arg *args, const network *net, int rank, int64_t *shape,
                            ct_tensor **state) {
    if (args[STATE + MEMORY].tensor && net->cell != CT_CELL_LSTM)
        return cti_fail(CT_ERROR_VALUE, "only an LSTM has a memory");
    for (int i = 0; i < state_parts(net); i++) {
        ct_tensor *given = args[STATE + i].tensor;
        shape[rank - 1] = net->widths[i];
        if (given)
            CTI_TRY(require_tensor(i == HIDDEN ? "the hidden state" : "the cell state", given, net,
                                   rank, shape));
        state[i] = given ? cti_widen(given) : ct_zeros(cti_compute_dtype(net->dtype), rank, shape);
        if (!state[i])
            return cti_failed();
    }
    return CT_OK;
}

/* One direction of one layer, on rows in the computing type. It gives the state after each. */
static ct_status run_unit(const network *net, int64_t unit, ct_tensor *x, ct_tensor *const *state,
                          ct_tensor **states) {
    ct_tensor *weights[5] = {0};
    for (int i = 0; i < net->weights_each; i++)
        if (!(weights[i] = cti_widen(net->weights[unit * net->weights_each + i])))
            return cti_failed();
    /* A GRU scales part of the second bias. Elsewhere only their sum matters. */
    bool splits_biases = has_biases(net) && net->cell == CT_CELL_GRU;
    ct_tensor *bias = splits_biases     ? weights[2]
                      : has_biases(net) ? ct_add(weights[2], weights[3])
                                        : ct_none();
    cti_arg args[] = {
        [CTI_RECURRENCE_INPUT] = CTI_TENSOR(ct_linear(x, weights[0], bias)),
        [CTI_RECURRENCE_STATE] = CTI_TENSORS(state, state_parts(net)),
        [CTI_RECURRENCE_WEIGHT] = CTI_TENSOR(weights[1]),
        [CTI_RECURRENCE_CELL] = CTI_INT(net->cell),
        [CTI_RECURRENCE_BATCH_SIZES] = net->batch_sizes,
        [CTI_RECURRENCE_REVERSE] = CTI_INT(unit % net->directions),
        [CTI_RECURRENCE_BIAS] = splits_biases ? CTI_TENSOR(weights[3]) : CTI_ABSENT,
    };
    if (!args[CTI_RECURRENCE_INPUT].tensor)
        return cti_failed();
    return has_projection(net)
               ? cti_projected_recurrence(args, weights[net->weights_each - 1], states)
               : cti_recurrence(args, states);
}

/* The tape keeps the states for the backward pass, so the caller gets a copy to write to. */
static ct_tensor *handed_out(ct_tensor *states, const network *net) {
    bool is_kept = states && states->layout.dtype == net->dtype && ct_requires_grad(states);
    return is_kept ? ct_clone(states) : ct_to(states, net->dtype);
}

static ct_tensor *no_memory(const network *net) {
    return ct_empty(net->dtype, 1, &(int64_t){0});
}

static ct_status recurrent_cell(const cti_arg *args, ct_tensor **outputs) {
    ct_tensor *x = args[INPUT].tensor, *state[STATE_PARTS] = {0}, *next[STATE_PARTS] = {0};
    if (x->layout.rank != 2)
        return cti_fail(CT_ERROR_SHAPE, "the input must be [batch, width], but it is %s",
                        CTI_SHAPE(x));
    network net = {.layers = 1, .directions = 1, .batch_sizes = CTI_INTS(NULL, 0)};
    CTI_TRY(read_network(args, &net));
    CTI_TRY(read_state(args, &net, 2, (int64_t[]){x->layout.shape[0], 0}, state));
    CTI_TRY(run_unit(&net, 0, cti_widen(x), state, next));
    outputs[HIDDEN] = handed_out(next[HIDDEN], &net);
    outputs[MEMORY] = net.cell == CT_CELL_LSTM ? handed_out(next[MEMORY], &net) : no_memory(&net);
    return CT_OK;
}

static cti_op op_recurrent_cell = {
    .name = "recurrent_cell",
    .signature = CELL_PARAMETERS " -> hidden, memory",
    .doc = "One step of a recurrent cell. The memory is empty, except for an LSTM.",
    .extra_outputs = 1,
    .decompose_many = recurrent_cell,
};

static ct_status read_steps(const cti_arg *args, cti_steps *steps) {
    const ct_tensor *x = args[INPUT].tensor;
    const int64_t *shape = x->layout.shape;
    bool is_packed = args[SIZES].count > 0;
    if (x->layout.rank != 3 - is_packed)
        return cti_fail(CT_ERROR_SHAPE, "the input must be %s, but it is %s",
                        is_packed ? "[rows, width]" : "[steps, batch, width]", CTI_SHAPE(x));
    if (shape[0] == 0)
        return cti_fail(CT_ERROR_SHAPE, "the sequences must have at least one step");
    *steps = cti_steps_of(&args[SIZES], is_packed ? args[SIZES].ints[0] : shape[1],
                          is_packed ? shape[0] : shape[0] * shape[1], false);
    return cti_check_steps(steps);
}

/* Replaces `x` by the last layer's output, and lists each unit's last state. */
static ct_status run_layers(const cti_arg *args, const network *net, cti_steps steps,
                            ct_tensor *const *initial, ct_tensor **x, cti_tensor_list *last) {
    for (int64_t layer = 0, unit = 0; layer < net->layers; layer++) {
        if (layer > 0)
            *x = cti_dropout(*x, args[DROPOUT].real, &args[GENERATOR]);
        ct_tensor *sides[2] = {0};
        for (int direction = 0; direction < net->directions; direction++, unit++) {
            ct_tensor *state[STATE_PARTS] = {0}, *states[STATE_PARTS] = {0};
            for (int i = 0; i < state_parts(net); i++)
                if (!(state[i] = ct_select(initial[i], 0, unit)))
                    return cti_failed();
            CTI_TRY(run_unit(net, unit, *x, state, states));
            steps.reverse = direction;
            for (int i = 0; i < state_parts(net); i++)
                CTI_TRY(cti_list_append(&last[i], cti_last_rows(states[i], &steps)));
            sides[direction] = states[HIDDEN];
        }
        *x = net->directions == 2 ? ct_cat(sides, 2, 1) : sides[0];
    }
    *x = net->directions == 2 ? ct_to(*x, net->dtype) : handed_out(*x, net);
    return CT_OK;
}

static ct_status recurrent(const cti_arg *args, ct_tensor **outputs) {
    network net = {.layers = args[LAYERS].integer,
                   .directions = args[BIDIRECTIONAL].integer ? 2 : 1,
                   .batch_sizes = args[SIZES]};
    cti_steps steps;
    ct_tensor *x = args[INPUT].tensor, *initial[STATE_PARTS] = {0};
    CTI_TRY(read_steps(args, &steps));
    CTI_TRY(read_network(args, &net));
    if (!(args[DROPOUT].real >= 0 && args[DROPOUT].real <= 1))
        return cti_fail(CT_ERROR_VALUE, "dropout must be between 0 and 1, not %g",
                        args[DROPOUT].real);
    int64_t state_shape[] = {net.layers * net.directions, steps.batch, 0};
    CTI_TRY(read_state(args, &net, 3, state_shape, initial));

    ct_tensor *rows = cti_widen(ct_flatten(x, 0, -2));
    cti_tensor_list last[STATE_PARTS] = {0};
    ct_status status = run_layers(args, &net, steps, initial, &rows, last);
    for (int i = 0; i < STATE_PARTS; i++) {
        if (status == CT_OK)
            outputs[1 + i] = i < state_parts(&net)
                                 ? ct_to(ct_stack(last[i].items, (int)last[i].count, 0), net.dtype)
                                 : no_memory(&net);
        cti_free(last[i].items, last[i].capacity * sizeof(ct_tensor *));
    }
    CTI_TRY(status);
    int64_t shape[] = {x->layout.shape[0], steps.batch, net.directions * net.widths[HIDDEN]};
    outputs[0] = steps.sizes ? rows : ct_view(rows, 3, shape);
    return CT_OK;
}

static cti_op op_recurrent = {
    .name = "recurrent",
    .signature = CELL_PARAMETERS ", int layers=1, bool bidirectional=False, float dropout=0.0, "
                                 "int[] batch_sizes=(), *, Generator? generator=None "
                                 "-> output, hidden, memory",
    .doc = "Layers of recurrent cells over a batch of sequences, and their last state.",
    .extra_outputs = 2,
    .decompose_many = recurrent,
};

/* ---- The C functions ---- */

static ct_recurrent_state state_from(ct_cell cell, ct_tensor *const *parts) {
    if (cell == CT_CELL_LSTM)
        return (ct_recurrent_state){parts[HIDDEN], parts[MEMORY]};
    ct_release(parts[MEMORY]);
    return (ct_recurrent_state){parts[HIDDEN], ct_none()};
}

void ct_recurrent_options_init(ct_recurrent_options *options, size_t size) {
    ct_recurrent_options defaults = {.size = sizeof defaults, .layers = 1};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

ct_tensor *ct_recurrent(ct_cell cell, ct_tensor *x, ct_tensor *const *weights, int count,
                        const ct_recurrent_state *initial, ct_recurrent_state *last,
                        const ct_recurrent_options *options) {
    ct_recurrent_state state = initial ? *initial : (ct_recurrent_state){ct_none(), ct_none()};
    ct_recurrent_options chosen;
    ct_recurrent_options_init(&chosen, sizeof chosen);
    ct_tensor *outputs[3];
    if (cti_check_tensor("recurrent", x) != CT_OK ||
        cti_read_options("recurrent", &chosen, sizeof chosen, options) != CT_OK ||
        CTI_CALL_MANY(op_recurrent, outputs, CTI_TENSOR(x), CTI_TENSORS(weights, count),
                      CTI_INT(cell), cti_optional(state.hidden), cti_optional(state.memory),
                      CTI_INT(chosen.layers), CTI_INT(chosen.bidirectional),
                      CTI_FLOAT(chosen.dropout), CTI_INTS(chosen.batch_sizes, chosen.steps),
                      cti_generator_arg(chosen.generator)) != CT_OK)
        return NULL;
    if (last) {
        *last = state_from(cell, outputs + 1);
    } else {
        ct_release(outputs[1 + HIDDEN]);
        ct_release(outputs[1 + MEMORY]);
    }
    return outputs[0];
}

ct_status ct_recurrent_cell(ct_cell cell, ct_tensor *x, ct_tensor *const *weights, int count,
                            ct_recurrent_state *state) {
    CTI_TRY(cti_check_tensor("recurrent_cell", x));
    if (!state)
        return cti_fail(CT_ERROR_VALUE, "recurrent_cell: the state is NULL");
    ct_tensor *next[STATE_PARTS];
    CTI_TRY(CTI_CALL_MANY(op_recurrent_cell, next, CTI_TENSOR(x), CTI_TENSORS(weights, count),
                          CTI_INT(cell), cti_optional(state->hidden), cti_optional(state->memory)));
    *state = state_from(cell, next);
    return CT_OK;
}

cti_op *const cti_recurrent_ops[] = {&op_recurrent, &op_recurrent_cell, NULL};
