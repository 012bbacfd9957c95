/* The entries of a log_softmax that labels pick, for cross-entropy. Their gradient takes one pass,
 * where gather's and log_softmax's would spread it over zeros and then sum it up again. */
#include "ops/family.h"
#include "ops/loss.h"

enum { OUTPUT, GRAD, DIM, POSITIONS };

static ct_status infer_backward(const cti_arg *args, cti_layout *result) {
    const ct_tensor *output = args[OUTPUT].tensor;
    int64_t shape[CT_MAX_RANK], dim = args[DIM].integer;
    CTI_TRY(cti_require_float("output", output));
    CTI_TRY(cti_require_dtype("grad", args[GRAD].tensor, output->layout.dtype));
    CTI_TRY(cti_require_dtype("positions", args[POSITIONS].tensor, CT_INT64));
    if (dim < 0 || dim >= output->layout.rank)
        return cti_fail(CT_ERROR_INDEX, "output is %s, which has no dimension %" PRId64,
                        CTI_SHAPE(output), dim);
    for (int axis = 0; axis < output->layout.rank; axis++)
        shape[axis] = axis == dim ? 1 : output->layout.shape[axis];
    CTI_TRY(cti_require_shape("grad", args[GRAD].tensor, output->layout.rank, shape));
    CTI_TRY(cti_require_shape("positions", args[POSITIONS].tensor, output->layout.rank, shape));
    return cti_layout_init(result, output->layout.dtype, CTI_SHAPE_OF(output));
}

static ct_tensor *backward(const cti_arg *args) {
    ct_tensor *grad = cti_widen(args[GRAD].tensor);
    ct_tensor *expected = ct_mul(ct_exp(cti_widen(args[OUTPUT].tensor)), ct_neg(grad));
    return ct_to(ct_scatter_add(expected, args[DIM].integer, args[POSITIONS].tensor, grad),
                 args[OUTPUT].tensor->layout.dtype);
}

static cti_op op_log_softmax_picks_backward = {
    .name = "log_softmax_picks_backward",
    .signature = "Tensor output, Tensor grad, int dim, Tensor positions",
    .doc = "The gradient of log_softmax's input, from that of one entry in each line.",
    .infer = infer_backward,
    .decompose = backward,
};

/* The arguments are (input, dim, positions), and the results are the picks and the log_softmax. */
static ct_status infer_picks(const cti_arg *args, cti_layout *outputs) {
    ct_dtype dtype = args[0].tensor->layout.dtype;
    CTI_TRY(cti_layout_init(&outputs[0], dtype, CTI_SHAPE_OF(args[2].tensor)));
    return cti_layout_init(&outputs[1], dtype, CTI_SHAPE_OF(args[0].tensor));
}

static ct_status picks(const cti_arg *args, ct_tensor **outputs) {
    outputs[1] = ct_log_softmax(args[0].tensor, args[1].integer);
    outputs[0] = ct_gather(outputs[1], args[1].integer, args[2].tensor);
    return CT_OK;
}

/* Only a higher derivative reaches the second result. */
static ct_tensor *picks_grad(cti_vjp *vjp) {
    const cti_arg *args = vjp->args;
    ct_tensor *output = vjp->outputs[1], *whole = vjp->grads[1];
    if (!whole)
        return CTI_CALL(op_log_softmax_picks_backward, CTI_TENSOR(output), CTI_TENSOR(vjp->grad),
                        args[1], args[2]);
    if (vjp->grad)
        whole = ct_scatter_add(whole, args[1].integer, args[2].tensor, vjp->grad);
    return ct_sub(whole, ct_mul(ct_exp(output), ct_sum(whole, &args[1].integer, 1, true)));
}

ct_tensor *cti_log_softmax_picks(ct_tensor *x, int64_t dim, ct_tensor *positions) {
    static cti_op op = {.name = "log_softmax_picks",
                        .extra_outputs = 1,
                        .infer = infer_picks,
                        .decompose_many = picks,
                        .grad = picks_grad,
                        .saves = {CTI_SAVE(2) | CTI_SAVE_OUTPUT(1)}};
    return cti_call_pair(&op, CTI_ARGS(CTI_TENSOR(x), CTI_INT(dim), CTI_TENSOR(positions)), NULL);
}

cti_op *const cti_picks_ops[] = {&op_log_softmax_picks_backward, NULL};
