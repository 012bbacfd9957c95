/* Copies and conversions of whole tensors. */
#include "dispatch/control.h"
#include "ops/family.h"

static ct_status infer_convert(const cti_arg *args, cti_layout *output) {
    const ct_tensor *x = args[0].tensor;
    CTI_TRY(cti_layout_init(output, (ct_dtype)args[1].integer, CTI_SHAPE_OF(x)));
    if (!args[2].integer && !x->contiguous)
        cti_layout_like(output, output->dtype, &x->layout);
    return CT_OK;
}

static cti_op op_convert = {
    .name = "convert",
    .signature = "Tensor input, dtype dtype, bool row_major",
    .doc = "A copy in `dtype`, either row-major or with the input's order of axes in memory.",
    .opcode = CTI_CAST,
    .infer = infer_convert,
    .grad = cti_same_grad,
};

static ct_tensor *convert(ct_tensor *x, ct_dtype dtype, bool row_major) {
    return CTI_CALL(op_convert, CTI_TENSOR(x), CTI_INT(dtype), CTI_INT(row_major));
}

static ct_tensor *clone_tensor(const cti_arg *args) {
    return convert(args[0].tensor, args[0].tensor->layout.dtype, false);
}

static cti_op op_clone = {
    .name = "clone",
    .signature = "Tensor input",
    .doc = "A copy, through which gradients flow back.",
    .flags = CTI_FUNCTION | CTI_METHOD,
    .decompose = clone_tensor,
};

CTI_UNARY_FUNCTION(clone)

static ct_tensor *contiguous(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    return x->contiguous ? x : convert(x, x->layout.dtype, true);
}

static cti_op op_contiguous = {
    .name = "contiguous",
    .signature = "Tensor input",
    .doc = "The tensor itself if it is row-major, and else a row-major copy.",
    .flags = CTI_METHOD,
    .decompose = contiguous,
};

CTI_UNARY_FUNCTION(contiguous)

static ct_tensor *to_dtype(const cti_arg *args) {
    ct_tensor *x = args[0].tensor;
    ct_dtype dtype = (ct_dtype)args[1].integer;
    return x->layout.dtype == dtype && !x->weak ? x : convert(x, dtype, false);
}

static cti_op op_to_dtype = {
    .name = "to_dtype",
    .signature = "Tensor input, dtype dtype",
    .doc = "The tensor itself if it has this dtype, and else a converted copy.",
    .decompose = to_dtype,
};

ct_tensor *ct_to(ct_tensor *x, ct_dtype dtype) {
    if (x && x->storage && !x->weak && x->layout.dtype == dtype && cti_in_library_scope())
        return x; /* rules convert far more often than they need to */
    return CTI_CALL(op_to_dtype, CTI_TENSOR(x), CTI_INT(dtype));
}

ct_status ct_fill_(ct_tensor *x, double value) {
    CTI_TRY(cti_check_tensor("fill_", x));
    cti_scope_enter();
    return cti_return_status("fill_", ct_copy_(x, ct_scalar(value)));
}

ct_status ct_zero_(ct_tensor *x) {
    CTI_TRY(cti_check_tensor("zero_", x));
    return ct_fill_(x, 0) == CT_OK ? CT_OK : cti_name_error("zero_");
}

static ct_status read_tensor(ct_tensor *tensor, void *data, ct_dtype dtype, int64_t count) {
    if (count != tensor->numel)
        return cti_fail(CT_ERROR_SHAPE,
                        "the tensor is %s, but there is room for %" PRId64 " elements",
                        CTI_SHAPE(tensor), count);
    CTI_TRY(cti_require_values(tensor));
    void *paused = cti_pause_tracing();
    ct_status status =
        ct_copy_(ct_tensor_wrap(data, dtype, CTI_SHAPE_OF(tensor), NULL), ct_detach(tensor));
    cti_resume_tracing(paused);
    return status;
}

ct_status ct_tensor_read(ct_tensor *tensor, void *data, ct_dtype dtype, int64_t count) {
    CTI_TRY(cti_check_tensor("tensor_read", tensor));
    cti_scope_enter();
    return cti_return_status("tensor_read", read_tensor(tensor, data, dtype, count));
}

cti_op *const cti_copy_ops[] = {&op_convert, &op_clone, &op_contiguous, &op_to_dtype, NULL};
