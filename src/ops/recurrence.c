/* One direction of one recurrent layer, and its gradients. ir/sequence.h describes both ops. */
#include "ops/recurrence.h"

#include "base/memory.h"
#include "ops/family.h"

enum {
    INPUT = CTI_RECURRENCE_INPUT,
    STATE = CTI_RECURRENCE_STATE,
    WEIGHT = CTI_RECURRENCE_WEIGHT,
    CELL = CTI_RECURRENCE_CELL,
    BATCH_SIZES = CTI_RECURRENCE_BATCH_SIZES,
    REVERSE = CTI_RECURRENCE_REVERSE,
    BIAS = CTI_RECURRENCE_BIAS,
    RESULTS = CTI_RECURRENCE_RESULTS,
    GRADS = CTI_RECURRENCE_GRADS,
};
enum { HIDDEN, MEMORY, GATES, PARTS };
enum { OF_INPUT, OF_PRODUCT, OF_STATE };

#define LAYER_PARAMETERS                                                                           \
    "Tensor[] state, Tensor weight, {tanh|relu|lstm|gru} cell, int[] batch_sizes, bool reverse"

static ct_cell cell_of(const cti_arg *args) {
    return (ct_cell)args[CELL].integer;
}

static cti_steps steps_of(const cti_arg *args) {
    ct_tensor *const *with_rows;
    cti_arg_tensors(&args[INPUT], &with_rows);
    return cti_steps_of(&args[BATCH_SIZES], args[STATE].tensors[HIDDEN]->layout.shape[0],
                        with_rows[0]->layout.shape[0], args[REVERSE].integer);
}

/* ---- Shapes ---- */

ct_status cti_check_steps(const cti_steps *steps) {
    int64_t rows = steps->sizes ? 0 : steps->count * steps->batch;
    for (int64_t step = 0; steps->sizes && step < steps->count && rows <= steps->rows; step++) {
        int64_t size = steps->sizes[step];
        if (size < 1 || (step == 0 ? size != steps->batch : size > steps->sizes[step - 1]))
            return cti_fail(CT_ERROR_SHAPE,
                            "batch_sizes must be positive, start at %" PRId64
                            " and never grow, but step %" PRId64 " has %" PRId64,
                            steps->batch, step, size);
        rows += size;
    }
    if (rows != steps->rows || (rows == 0 && steps->batch > 0))
        return cti_fail(CT_ERROR_SHAPE,
                        "%" PRId64 " rows do not make the steps of these %" PRId64 " sequences",
                        steps->rows, steps->batch);
    return CT_OK;
}

static ct_status require_matrix(const char *role, const ct_tensor *x, const ct_tensor *like,
                                int64_t rows, int64_t columns) {
    CTI_TRY(cti_require_dtype(role, x, like->layout.dtype));
    return cti_require_shape(role, x, 2, (int64_t[]){rows, columns});
}

/* Checks what both ops take, and gives the layouts of the forward results. `x` has all rows. */
static ct_status infer_layer(const cti_arg *args, const ct_tensor *x, cti_layout *results) {
    ct_dtype dtype = x->layout.dtype;
    if (dtype != CT_FLOAT32 && dtype != CT_FLOAT64)
        return cti_fail(CT_ERROR_DTYPE, "the dtype must be float32 or float64");
    if (args[STATE].count != 1 + (cell_of(args) == CT_CELL_LSTM) || x->layout.rank != 2 ||
        args[STATE].tensors[HIDDEN]->layout.rank != 2)
        return cti_fail(CT_ERROR_SHAPE, "the input and the state must be the cell's matrices");
    const int64_t *state = args[STATE].tensors[HIDDEN]->layout.shape;
    int64_t width = state[1], gates = cti_gate_count(cell_of(args));
    for (int i = 0; i < args[STATE].count; i++)
        CTI_TRY(require_matrix("the state", args[STATE].tensors[i], x, state[0], width));
    CTI_TRY(require_matrix("the weight", args[WEIGHT].tensor, x, gates * width, width));
    cti_steps steps = steps_of(args);
    CTI_TRY(cti_check_steps(&steps));
    int64_t columns[] = {width, gates > 1 ? width : 0, gates > 1 ? gates * width : 0};
    for (int i = 0; i < PARTS; i++)
        CTI_TRY(cti_layout_init(&results[i], dtype, 2, (int64_t[]){steps.rows, columns[i]}));
    return CT_OK;
}

static ct_status infer_recurrence(const cti_arg *args, cti_layout *outputs) {
    const ct_tensor *x = args[INPUT].tensor, *bias = args[BIAS].tensor;
    CTI_TRY(infer_layer(args, x, outputs));
    int64_t columns = args[WEIGHT].tensor->layout.shape[0];
    if (bias) {
        CTI_TRY(cti_require_dtype("the bias", bias, x->layout.dtype));
        CTI_TRY(cti_require_shape("the bias", bias, 1, &columns));
    }
    return require_matrix("the input", x, x, x->layout.shape[0], columns);
}

static ct_status infer_backward(const cti_arg *args, cti_layout *outputs) {
    if (args[RESULTS].count != PARTS)
        return cti_fail(CT_ERROR_VALUE, "the results are the hidden states, memories and gates");
    const ct_tensor *hidden = args[RESULTS].tensors[HIDDEN];
    cti_layout results[PARTS];
    CTI_TRY(infer_layer(args, hidden, results));
    int64_t rows = hidden->layout.shape[0], columns = args[WEIGHT].tensor->layout.shape[0];
    for (int i = 0; i < PARTS; i++) {
        int64_t width = results[i].shape[1];
        CTI_TRY(require_matrix("a result", args[RESULTS].tensors[i], hidden, rows, width));
        if (args[GRADS + i].tensor)
            CTI_TRY(require_matrix("a gradient", args[GRADS + i].tensor, hidden, rows, width));
    }
    int64_t shapes[][2] = {
        [OF_INPUT] = {rows, columns},
        [OF_PRODUCT] = {rows, cell_of(args) == CT_CELL_GRU ? columns : 0},
        [OF_STATE] = {args[STATE].tensors[HIDDEN]->layout.shape[0], results[MEMORY].shape[1]}};
    for (int i = 0; i < PARTS; i++)
        CTI_TRY(cti_layout_init(&outputs[i], hidden->layout.dtype, 2, shapes[i]));
    return CT_OK;
}

/* ---- Rows ---- */

static ct_tensor *rows_at(ct_tensor *matrix, cti_step_rows rows) {
    bool is_all = matrix && rows.size == matrix->layout.shape[0];
    return is_all ? matrix : ct_narrow(matrix, 0, rows.first, rows.size);
}

static ct_tensor *top_rows(ct_tensor *matrix, int64_t count) {
    return rows_at(matrix, (cti_step_rows){0, count});
}

/* `matrix` with its first rows replaced by `top`. */
static ct_tensor *with_top(ct_tensor *matrix, ct_tensor *top) {
    if (!matrix || !top || top->layout.shape[0] == matrix->layout.shape[0])
        return matrix ? top : NULL;
    ct_tensor *parts[] = {top, ct_slice(matrix, 0, top->layout.shape[0], INT64_MAX, 1)};
    return ct_cat(parts, 2, 0);
}

/* Joins the list, from its end if `backwards`, and frees it. NULL if `status` is a failure. */
static ct_tensor *joined(cti_tensor_list *list, bool backwards, ct_status status) {
    for (size_t i = 0; backwards && i < list->count / 2; i++) {
        ct_tensor *kept = list->items[i];
        list->items[i] = list->items[list->count - 1 - i];
        list->items[list->count - 1 - i] = kept;
    }
    ct_tensor *result = status != CT_OK    ? NULL
                        : list->count == 1 ? list->items[0]
                                           : ct_cat(list->items, (int)list->count, 0);
    cti_free(list->items, list->capacity * sizeof(ct_tensor *));
    return result;
}

ct_tensor *cti_last_rows(ct_tensor *matrix, const cti_steps *steps) {
    if (!steps->sizes || steps->reverse)
        return rows_at(
            matrix, (cti_step_rows){steps->reverse ? 0 : steps->rows - steps->batch, steps->batch});
    cti_tensor_list pieces = {0};
    ct_status status = CT_OK;
    for (int64_t step = steps->count - 1, end = steps->rows, found = 0;
         step >= 0 && status == CT_OK; end -= found, step--) {
        int64_t ending = steps->sizes[step] - found;
        if (ending > 0)
            status = cti_list_append(&pieces, ct_narrow(matrix, 0, end - ending, ending));
        found = steps->sizes[step];
    }
    return joined(&pieces, false, status);
}

/* Collects runs of rows from two matrices, and merges those that follow one another. */
typedef struct row_runs {
    cti_tensor_list done;
    ct_tensor *source;
    cti_step_rows open;
    ct_status status;
} row_runs;

static void close_run(row_runs *runs) {
    if (runs->open.size > 0 && runs->status == CT_OK)
        runs->status = cti_list_append(&runs->done, rows_at(runs->source, runs->open));
}

static void add_run(row_runs *runs, ct_tensor *source, int64_t first, int64_t size) {
    if (size == 0)
        return;
    if (source != runs->source || first != runs->open.first + runs->open.size) {
        close_run(runs);
        runs->source = source;
        runs->open = (cti_step_rows){first, 0};
    }
    runs->open.size += size;
}

/* For each row of `states`, the state that its step started from. */
static ct_tensor *states_before(ct_tensor *states, ct_tensor *initial, cti_steps steps) {
    if (steps.count == 0)
        return states;
    bool reverse = steps.reverse;
    steps.reverse = false;
    row_runs runs = {0};
    cti_step_rows earlier = {0}, rows = cti_next_step(&steps, 0, earlier);
    for (int64_t step = 0; step < steps.count; step++) {
        cti_step_rows later = cti_next_step(&steps, step + 1, rows);
        cti_step_rows before = reverse ? later : earlier;
        int64_t continued = cti_min(before.size, rows.size);
        add_run(&runs, states, before.first, continued);
        add_run(&runs, initial, continued, rows.size - continued);
        earlier = rows;
        rows = later;
    }
    close_run(&runs);
    return joined(&runs.done, false, runs.status);
}

/* ---- Forward ---- */

static ct_tensor *gate(ct_tensor *gates, int index, int64_t width) {
    return ct_narrow(gates, 1, index * width, width);
}

/* `product` is that of the hidden state and the weight. `step` holds the state, and gets the
 * results. */
static void take_step(ct_cell cell, ct_tensor *x, ct_tensor *product, int64_t width,
                      ct_tensor **step) {
    if (cell == CT_CELL_GRU) {
        ct_tensor *both = ct_sigmoid(ct_add(gate(x, 0, 2 * width), gate(product, 0, 2 * width)));
        step[MEMORY] = gate(product, 2, width);
        ct_tensor *candidate =
            ct_tanh(ct_addcmul(gate(x, 2, width), gate(both, 0, width), step[MEMORY]));
        step[HIDDEN] = ct_addcmul(candidate, gate(both, 1, width), ct_sub(step[HIDDEN], candidate));
        step[GATES] = ct_cat((ct_tensor *[]){both, candidate}, 2, 1);
        return;
    }
    ct_tensor *sums = ct_add(x, product);
    if (cell != CT_CELL_LSTM) {
        step[HIDDEN] = cell == CT_CELL_TANH ? ct_tanh(sums) : ct_relu(sums);
        step[MEMORY] = step[GATES] = gate(sums, 0, 0);
        return;
    }
    ct_tensor *gates[4];
    for (int i = 0; i < 4; i++)
        gates[i] = (i == 2 ? ct_tanh : ct_sigmoid)(gate(sums, i, width));
    step[MEMORY] = ct_addcmul(ct_mul(gates[1], step[MEMORY]), gates[0], gates[2]);
    step[HIDDEN] = ct_mul(gates[3], ct_tanh(step[MEMORY]));
    step[GATES] = ct_cat(gates, 4, 1);
}

/* With no sequences, one step of no rows gives the results their shapes. */
static int64_t turns_of(const cti_steps *steps) {
    return cti_max(steps->count, 1);
}

static ct_status take_steps(const cti_arg *args, ct_tensor *projection, int parts,
                            ct_tensor **outputs) {
    ct_tensor *weight = args[WEIGHT].tensor, *state[2] = {0};
    ct_tensor *bias = args[BIAS].tensor ? args[BIAS].tensor : ct_none();
    int64_t width = weight->layout.shape[0] / cti_gate_count(cell_of(args));
    for (int i = 0; i < args[STATE].count; i++)
        state[i] = args[STATE].tensors[i];
    cti_steps steps = steps_of(args);
    cti_step_rows rows = {0};
    cti_tensor_list results[PARTS] = {0};
    ct_status status = CT_OK;
    for (int64_t turn = 0; turn < turns_of(&steps) && status == CT_OK; turn++) {
        rows = cti_next_step(&steps, turn, rows);
        ct_tensor *step[PARTS] = {0};
        for (int i = 0; i < args[STATE].count; i++)
            step[i] = top_rows(state[i], rows.size);
        take_step(cell_of(args), rows_at(args[INPUT].tensor, rows),
                  ct_linear(step[HIDDEN], weight, bias), width, step);
        if (projection)
            step[HIDDEN] = ct_linear(step[HIDDEN], projection, ct_none());
        for (int i = 0; i < args[STATE].count; i++)
            state[i] = with_top(state[i], step[i]);
        for (int i = 0; i < parts && status == CT_OK; i++)
            status = cti_list_append(&results[i], step[i]);
    }
    for (int i = 0; i < parts; i++)
        if (!(outputs[i] = joined(&results[i], steps.reverse, status)) && status == CT_OK)
            status = cti_failed();
    return status;
}

static ct_status recurrence(const cti_arg *args, ct_tensor **outputs) {
    return take_steps(args, NULL, PARTS, outputs);
}

ct_status cti_projected_recurrence(const cti_arg *args, ct_tensor *projection,
                                   ct_tensor **outputs) {
    return take_steps(args, projection, GATES, outputs);
}

/* ---- Backward ---- */

/* The rows of one step. A gradient that is absent is ct_none(). */
typedef struct backward_step {
    int64_t width;
    ct_tensor *results[PARTS], *grads[PARTS];
    ct_tensor *before; /* an LSTM's memory, or a GRU's hidden state */
    ct_tensor *of_input, *of_product;
    ct_tensor *carried; /* the gradient of `before`: from the later step, and then from this one */
} backward_step;

static ct_tensor *plus(ct_tensor *x, ct_tensor *optional) {
    return ct_is_none(optional) ? x : ct_add(x, optional);
}

static ct_tensor *through_tanh(ct_tensor *grad, ct_tensor *y) {
    return ct_mul(grad, ct_sub(ct_scalar(1), ct_square(y)));
}

/* The gradient of a gate's sum, given that of its value through the new state. */
static ct_tensor *through_gate(const backward_step *step, int index, ct_tensor *grad) {
    ct_tensor *y = gate(step->results[GATES], index, step->width);
    if (!ct_is_none(step->grads[GATES]))
        grad = ct_add(grad, gate(step->grads[GATES], index, step->width));
    return index == 2 ? through_tanh(grad, y) : ct_mul(grad, ct_mul(y, ct_sub(ct_scalar(1), y)));
}

static void undo_lstm_step(backward_step *step) {
    ct_tensor *gates[4], *grad = step->grads[HIDDEN], *squashed = ct_tanh(step->results[MEMORY]);
    for (int i = 0; i < 4; i++)
        gates[i] = gate(step->results[GATES], i, step->width);
    ct_tensor *of_memory = ct_add(plus(step->carried, step->grads[MEMORY]),
                                  through_tanh(ct_mul(grad, gates[3]), squashed));
    ct_tensor *of_sums[] = {through_gate(step, 0, ct_mul(of_memory, gates[2])),
                            through_gate(step, 1, ct_mul(of_memory, step->before)),
                            through_gate(step, 2, ct_mul(of_memory, gates[0])),
                            through_gate(step, 3, ct_mul(grad, squashed))};
    step->of_input = step->of_product = ct_cat(of_sums, 4, 1);
    step->carried = ct_mul(of_memory, gates[1]);
}

static void undo_gru_step(backward_step *step) {
    ct_tensor *gates[3], *grad = ct_add(step->grads[HIDDEN], step->carried);
    for (int i = 0; i < 3; i++)
        gates[i] = gate(step->results[GATES], i, step->width);
    step->carried = ct_mul(grad, gates[1]);
    ct_tensor *of_candidate = through_gate(step, 2, ct_mul(grad, ct_sub(ct_scalar(1), gates[1])));
    ct_tensor *of_sums[] = {through_gate(step, 0, ct_mul(of_candidate, step->results[MEMORY])),
                            through_gate(step, 1, ct_mul(grad, ct_sub(step->before, gates[2]))),
                            of_candidate};
    step->of_input = ct_cat(of_sums, 3, 1);
    of_sums[2] = plus(ct_mul(of_candidate, gates[0]), step->grads[MEMORY]);
    step->of_product = ct_cat(of_sums, 3, 1);
}

static void undo_step(ct_cell cell, backward_step *step) {
    ct_tensor *grad = step->grads[HIDDEN], *y = step->results[HIDDEN];
    if (cell == CT_CELL_LSTM)
        undo_lstm_step(step);
    else if (cell == CT_CELL_GRU)
        undo_gru_step(step);
    else
        step->of_input = step->of_product =
            cell == CT_CELL_TANH ? through_tanh(grad, y)
                                 : ct_where(ct_le(y, ct_scalar(0)), ct_scalar(0), grad);
}

static ct_status recurrence_backward(const cti_arg *args, ct_tensor **outputs) {
    ct_cell cell = cell_of(args);
    ct_tensor *const *results = args[RESULTS].tensors;
    int kept = args[STATE].count - 1; /* the part of the state that bypasses the weight */
    ct_tensor *before = states_before(results[kept], args[STATE].tensors[kept], steps_of(args));
    ct_tensor *of_hidden = cti_broadcast_zeros(args[STATE].tensors[HIDDEN]), *carried = of_hidden;
    cti_steps steps = cti_steps_reversed(steps_of(args));
    cti_step_rows rows = {0};
    cti_tensor_list of_input = {0}, of_product = {0};
    ct_status status = CT_OK;
    for (int64_t turn = 0; turn < turns_of(&steps) && status == CT_OK; turn++) {
        rows = cti_next_step(&steps, turn, rows);
        backward_step step = {.width = results[HIDDEN]->layout.shape[1],
                              .before = rows_at(before, rows),
                              .carried = top_rows(carried, rows.size)};
        for (int i = 0; i < PARTS; i++) {
            ct_tensor *grad = args[GRADS + i].tensor;
            step.results[i] = rows_at(results[i], rows);
            step.grads[i] = grad ? rows_at(grad, rows) : ct_none();
        }
        step.grads[HIDDEN] = plus(top_rows(of_hidden, rows.size), step.grads[HIDDEN]);
        undo_step(cell, &step);
        carried = with_top(carried, step.carried);
        if (turn + 1 < steps.count)
            of_hidden = with_top(of_hidden, ct_matmul(step.of_product, args[WEIGHT].tensor));
        status = cti_list_append(&of_input, step.of_input);
        if (status == CT_OK && cell == CT_CELL_GRU)
            status = cti_list_append(&of_product, step.of_product);
    }
    outputs[OF_INPUT] = joined(&of_input, steps.reverse, status);
    outputs[OF_PRODUCT] = cell == CT_CELL_GRU ? joined(&of_product, steps.reverse, status)
                                              : gate(outputs[OF_INPUT], 0, 0);
    outputs[OF_STATE] = cti_gate_count(cell) > 1 ? carried : gate(carried, 0, 0);
    return status;
}

static cti_op op_recurrence_backward = {
    .name = "recurrence_backward",
    .signature = "Tensor[] results, " LAYER_PARAMETERS ", Tensor? grad_hidden, "
                 "Tensor? grad_memory, Tensor? grad_gates -> input, product, state",
    .doc = "Carries the gradients of a recurrence's results back over its steps.",
    .extra_outputs = 2,
    .infer = infer_backward,
    .decompose_many = recurrence_backward,
};

static cti_arg if_any(ct_tensor *grad) {
    return grad ? CTI_TENSOR(grad) : CTI_ABSENT;
}

static ct_tensor *recurrence_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    ct_tensor **grads = vjp->shared;
    if (!grads[OF_INPUT] &&
        CTI_CALL_MANY(op_recurrence_backward, grads, CTI_TENSORS(vjp->outputs, PARTS), args[STATE],
                      args[WEIGHT], args[CELL], args[BATCH_SIZES], args[REVERSE],
                      if_any(vjp->grads[HIDDEN]), if_any(vjp->grads[MEMORY]),
                      if_any(vjp->grads[GATES])) != CT_OK)
        return NULL;
    bool is_gru = cell_of(args) == CT_CELL_GRU;
    ct_tensor *of_product = grads[is_gru ? OF_PRODUCT : OF_INPUT];
    cti_steps steps = steps_of(args);
    if (vjp->arg == INPUT || vjp->arg == BIAS)
        return vjp->arg == INPUT ? grads[OF_INPUT] : of_product;
    if (vjp->arg == WEIGHT)
        return ct_matmul(ct_transpose(of_product, 0, 1),
                         states_before(vjp->outputs[HIDDEN], args[STATE].tensors[HIDDEN], steps));
    if (vjp->item == MEMORY)
        return grads[OF_STATE];
    steps = cti_steps_reversed(steps);
    ct_tensor *of_hidden = ct_matmul(cti_last_rows(of_product, &steps), args[WEIGHT].tensor);
    return is_gru ? ct_add(of_hidden, grads[OF_STATE]) : of_hidden;
}

enum {
    SAVED = CTI_SAVE(STATE) | CTI_SAVE(WEIGHT) | CTI_SAVE_OUTPUT(HIDDEN) | CTI_SAVE_OUTPUT(MEMORY) |
            CTI_SAVE_OUTPUT(GATES)
};

static cti_op op_recurrence = {
    .name = "recurrence",
    .signature = "Tensor input, " LAYER_PARAMETERS ", Tensor? bias -> hidden, memory, gates",
    .doc = "One direction of one recurrent layer, on inputs that are already weighted.",
    .extra_outputs = 2,
    .infer = infer_recurrence,
    .decompose_many = recurrence,
    .grad = recurrence_grad,
    .saves = {[INPUT] = SAVED, [STATE] = SAVED, [WEIGHT] = SAVED, [BIAS] = SAVED},
};

ct_status cti_recurrence(const cti_arg *args, ct_tensor **outputs) {
    ct_tensor *results[PARTS];
    CTI_TRY(cti_call_many(&op_recurrence, args, BIAS + 1, results));
    outputs[HIDDEN] = results[HIDDEN];
    outputs[MEMORY] = results[MEMORY];
    return CT_OK;
}

cti_op *const cti_recurrence_ops[] = {&op_recurrence, &op_recurrence_backward, NULL};
