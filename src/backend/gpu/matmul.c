/* The matmul and linear kernels: from tensors to a batch of matrix products. */
#include "backend/gpu/product.h"
#include "backend/placed.h"
#include "base/numbers.h"

/* Merges the batch axes that step evenly through both factors. False if over two are left. */
static bool describe_batches(cti_gpu_product *product, const cti_layout *a, const cti_layout *b) {
    product_factor *left = &product->a_steps, *right = &product->b_steps;
    int rank = (int)cti_max(a->rank, b->rank);
    bool fits = true;
    for (int axis = 0; axis < rank - 2; axis++) {
        int a_axis = axis - (rank - a->rank), b_axis = axis - (rank - b->rank);
        int64_t size =
            cti_max(a_axis < 0 ? 1 : a->shape[a_axis], b_axis < 0 ? 1 : b->shape[b_axis]);
        if (size == 1)
            continue;
        int64_t a_step = cti_broadcast_stride(a, rank, axis);
        int64_t b_step = cti_broadcast_stride(b, rank, axis);
        if (left->inner != size * a_step || right->inner != size * b_step) {
            fits &= product->outer_batches == 1;
            product->outer_batches *= product->inner_batches;
            product->inner_batches = 1;
            left->outer = left->inner;
            right->outer = right->inner;
        }
        product->inner_batches *= size;
        left->inner = a_step;
        right->inner = b_step;
    }
    return fits;
}

/* Matrices of a that follow one another and share one b are a single, taller matrix. */
static void fold_batches_into_rows(cti_gpu_product *product) {
    product_factor *a = &product->a_steps, *b = &product->b_steps;
    if (product->inner_batches == 1 || b->inner != 0 ||
        (product->rows > 1 && a->inner != product->rows * a->across))
        return;
    a->across = product->rows == 1 ? a->inner : a->across;
    product->rows *= product->inner_batches;
    product->inner_batches = product->outer_batches;
    product->outer_batches = 1;
    a->inner = a->outer;
    b->inner = b->outer;
}

static bool describe(cti_gpu_product *product, const ct_tensor *a, const ct_tensor *b) {
    const cti_layout *left = &a->layout, *right = &b->layout;
    int a_last = left->rank - 1, b_last = right->rank - 1;
    product->outer_batches = product->inner_batches = 1;
    product->rows = a_last > 0 ? left->shape[a_last - 1] : 1;
    product->columns = b_last > 0 ? right->shape[b_last] : 1;
    product->depth = left->shape[a_last];
    product->a = cti_data(a);
    product->b = cti_data(b);
    product->a_steps = (product_factor){.across = a_last > 0 ? left->strides[a_last - 1] : 0,
                                        .down = left->strides[a_last]};
    product->b_steps = (product_factor){.across = right->strides[b_last],
                                        .down = right->strides[b_last - (b_last > 0)]};
    if (!describe_batches(product, left, right))
        return false;
    fold_batches_into_rows(product);
    return true;
}

/* Row-major, and with all of the batch axes unless it has none. */
static ct_tensor *expanded(ct_tensor *factor, const ct_tensor *other, const ct_tensor *output) {
    const cti_layout *own = &factor->layout;
    if (own->rank <= 2 || other->layout.rank <= 2)
        return cti_packed(factor, own->dtype);
    cti_layout layout = output->layout;
    layout.offset = own->offset;
    for (int axis = 0; axis < layout.rank; axis++)
        layout.strides[axis] = cti_broadcast_stride(own, layout.rank, axis);
    for (int back = 1; back <= 2; back++)
        layout.shape[layout.rank - back] = own->shape[own->rank - back];
    ct_tensor *view = cti_tensor_over(factor->storage, &layout);
    ct_tensor *packed = view ? cti_packed(view, own->dtype) : NULL;
    cti_unref(view);
    return packed;
}

/* `bias` is dense. */
static ct_status multiply(ct_tensor *a, ct_tensor *b, const ct_tensor *bias, ct_tensor *output) {
    cti_gpu_product product = {
        .sums = {.dtype = output->layout.dtype,
                 .result = {.bias_step = 1, .bias_count = bias ? bias->numel : 0},
                 .bias = bias ? cti_data(bias) : NULL,
                 .c = cti_data(output)}};
    if (describe(&product, a, b) && !cti_gpu_prefers_packed(&product))
        return cti_gpu_multiply(&product);
    ct_tensor *left = expanded(a, b, output), *right = left ? expanded(b, a, output) : NULL;
    if (right)
        (void)describe(&product, left, right);
    ct_status status = right ? cti_gpu_multiply(&product) : cti_failed();
    cti_unref(left);
    cti_unref(right);
    return status;
}

static ct_status run_matmul(const cti_arg *args, ct_tensor *const *outputs) {
    return multiply(args[0].tensor, args[1].tensor, NULL, outputs[0]);
}

static bool accepts_linear(const cti_arg *args) {
    const cti_layout *weight = &args[1].tensor->layout;
    const ct_tensor *bias = args[2].tensor;
    return weight->rank == 2 &&
           (!bias || (bias->layout.rank == 1 && bias->numel == weight->shape[0]));
}

static ct_status run_linear(const cti_arg *args, ct_tensor *const *outputs) {
    const cti_layout *weight = &args[1].tensor->layout;
    cti_layout turned = {.dtype = weight->dtype,
                         .rank = 2,
                         .offset = weight->offset,
                         .shape = {weight->shape[1], weight->shape[0]},
                         .strides = {weight->strides[1], weight->strides[0]}};
    ct_tensor *b = cti_tensor_over(args[1].tensor->storage, &turned);
    ct_tensor *bias = b && args[2].tensor ? cti_packed(args[2].tensor, weight->dtype) : NULL;
    ct_status status = b && (bias || !args[2].tensor)
                           ? multiply(args[0].tensor, b, bias, outputs[0])
                           : cti_failed();
    cti_unref(b);
    cti_unref(bias);
    return status;
}

const cti_kernel cti_gpu_matmul_kernels[] = {
    {.op = "matmul", .run = run_matmul},
    {.op = "linear", .accepts = accepts_linear, .run = run_linear},
    {0},
};
