/* Layer normalization, and its gradients. */
#include "backend/gpu/lines.h"
#include "backend/placed.h"
#include "base/numbers.h"

#include <math.h>

static cti_axes last_axes(const ct_tensor *tensor, int count) {
    return (((cti_axes)1 << count) - 1) << (tensor->layout.rank - count);
}

/* A row has one group at most, so a few very long ones are quicker as the decomposition. */
static bool accepts_forward(const cti_arg *args) {
    enum { LONG_ROW = 1 << 17, FEW_ROWS = 16 };
    const ct_tensor *x = args[0].tensor;
    int64_t length = cti_product(args[1].ints, args[1].count);
    return cti_gpu_has_lines(x, last_axes(x, args[1].count)) &&
           (length < LONG_ROW || x->numel / length > FEW_ROWS);
}

static bool accepts_backward(const cti_arg *args) {
    return accepts_forward(args + 1);
}

static ct_status run(const cti_arg *shape, cti_gpu_line_call call) {
    extern const char cti_gpu_source_layer_norm[];
    static const cti_gpu_code code = {"layer_norm",
                                      {CTI_GPU_LINE_SOURCES, cti_gpu_source_layer_norm}};
    ct_dtype dtype = call.x->layout.dtype;
    call.function =
        cti_gpu_find(&code, "T=%s R=%s WEIGHT=%s BIAS=%s BACKWARD=%d", cti_gpu_type(dtype),
                     cti_gpu_type(cti_compute_dtype(dtype)),
                     cti_gpu_type(call.weight ? call.weight->layout.dtype : dtype),
                     cti_gpu_type(call.bias ? call.bias->layout.dtype : dtype), call.y != NULL);
    call.axes = last_axes(call.x, shape->count);
    call.least_extent = sqrt(call.eps);
    call.keeps_lines_whole = true;
    return cti_gpu_run_lines(&call);
}

static ct_status layer_norm(const cti_arg *args, ct_tensor *const *outputs) {
    return run(&args[1], (cti_gpu_line_call){.x = args[0].tensor,
                                             .weight = args[2].tensor,
                                             .bias = args[3].tensor,
                                             .out = outputs[0],
                                             .eps = args[4].real});
}

/* What the kernel keeps of each row, after the loop's other inputs. */
enum {
    X,
    GRAD,
    MINUS_HALF_PIVOT,
    SCALE,
    GAIN,
    LIFT,
    INPUT_COUNT,
    KEPT_COUNT = INPUT_COUNT - MINUS_HALF_PIVOT
};

static void view_as_matrix(ct_tensor *view, const ct_tensor *tensor, int64_t first, int64_t rows,
                           int64_t columns) {
    cti_borrow_view(
        view, tensor,
        &(cti_layout){
            tensor->layout.dtype, 2, tensor->layout.offset + first, {rows, columns}, {columns, 1}});
}

/* The gradients of the weight and the bias. */
static ct_status sum_over_rows(const ct_tensor *x, const ct_tensor *grad, const ct_tensor *kept,
                               ct_tensor *const *sums) {
    enum { HALF = INPUT_COUNT, DISTANCE, SCALED, STANDARDIZED, PRODUCT, STEP_COUNT };
    uint8_t dtype = (uint8_t)kept->layout.dtype;
    cti_instruction steps[STEP_COUNT] = {
        [HALF] = {CTI_CONSTANT, dtype, {0}, {0.5}},
        [DISTANCE] = {CTI_MULADD, dtype, {MINUS_HALF_PIVOT, X, HALF}, {0}},
        [SCALED] = {CTI_MUL, dtype, {DISTANCE, SCALE}, {0}},
        [STANDARDIZED] = {CTI_MULADD, dtype, {LIFT, SCALED, GAIN}, {0}},
        [PRODUCT] = {CTI_MUL, dtype, {STANDARDIZED, GRAD}, {0}},
    };
    int64_t rows = kept->layout.shape[1], length = sums[0]->numel;
    ct_tensor views[INPUT_COUNT + 2], *operands[INPUT_COUNT + 2];
    for (int i = 0; i < CTI_COUNT(views); i++) {
        operands[i] = &views[i];
        if (i <= GRAD)
            view_as_matrix(&views[i], i == X ? x : grad, 0, rows, length);
        else if (i < INPUT_COUNT)
            view_as_matrix(&views[i], kept, (i - MINUS_HALF_PIVOT) * rows, rows, 1);
        else
            view_as_matrix(&views[i], sums[i - INPUT_COUNT], 0, 1, length);
        if (i < INPUT_COUNT)
            steps[i] = (cti_instruction){CTI_LOAD, dtype, {(uint16_t)i}, {0}};
    }
    cti_loop loop = {.instructions = steps,
                     .instruction_count = STEP_COUNT,
                     .results =
                         (cti_loop_result[]){{PRODUCT, CTI_REDUCE_SUM}, {GRAD, CTI_REDUCE_SUM}},
                     .output_count = 2,
                     .input_count = INPUT_COUNT,
                     .rank = 2,
                     .shape = views[X].layout.shape,
                     .reduced = 1};
    return cti_gpu_run_loop(&loop, operands, operands + INPUT_COUNT);
}

static ct_status layer_norm_backward(const cti_arg *args, ct_tensor *const *outputs) {
    ct_dtype dtype = outputs[0]->layout.dtype;
    int64_t kept_shape[] = {KEPT_COUNT, outputs[0]->numel / outputs[1]->numel};
    ct_tensor *grad = cti_packed(args[0].tensor, dtype),
              *x = grad ? cti_packed(args[1].tensor, dtype) : NULL;
    ct_tensor *kept = x ? cti_gpu_empty(cti_compute_dtype(dtype), 2, kept_shape) : NULL;
    ct_status status = kept ? run(&args[2], (cti_gpu_line_call){.x = x,
                                                                .y = grad,
                                                                .weight = args[3].tensor,
                                                                .out = outputs[0],
                                                                .reduced = kept,
                                                                .eps = args[4].real})
                            : cti_failed();
    if (kept && status == CT_OK)
        status = sum_over_rows(x, grad, kept, outputs + 1);
    cti_unref(kept);
    cti_unref(x);
    cti_unref(grad);
    return status;
}

const cti_kernel cti_gpu_layer_norm_kernels[] = {
    {"layer_norm", accepts_forward, layer_norm},
    {"layer_norm_backward", accepts_backward, layer_norm_backward},
    {0},
};
