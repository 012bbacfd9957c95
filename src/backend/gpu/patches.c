/* Convolution as matrix products over patches. The groups are the products' batch. */
#include "backend/gpu/convolution.h"
#include "base/numbers.h"

size_t cti_gpu_patch_bytes = (size_t)64 << 20;

typedef struct chunks {
    cti_gpu_conv *conv;
    int64_t taps, pixels, terms; /* a patch of one group has `terms` elements */
    int64_t most_positions, most_inputs;
    char *patches, *outputs; /* [groups * terms, positions] and [groups * outputs, positions] */
} chunks;

static ct_status unfold(const cti_gpu_conv *conv, const convolution_parameters *p,
                        const char *images, const char *patches) {
    static const cti_gpu_code code = CTI_GPU_CONVOLUTION_CODE("unfold_patches");
    const void *buffers[] = {images, patches};
    return CTI_GPU_LAUNCH(cti_gpu_find_summing(&code, conv->sums.dtype),
                          cti_gpu_groups(p->groups * p->inputs * p->positions), buffers, p);
}

/* The gradient's own patches, for a window of one pixel, are the matrix that is wanted. */
static ct_status unfold_grad(const chunks *work) {
    convolution_parameters p = work->conv->p;
    p.inputs = p.outputs;
    p.y = (convolution_axis){p.y.output, p.y.output, 1, 1, 0, 1};
    p.x = (convolution_axis){p.x.output, p.x.output, 1, 1, 0, 1};
    return unfold(work->conv, &p, work->conv->a, work->outputs);
}

static ct_status put_result(const cti_gpu_code *code, cti_gpu_conv *conv, const char *wide,
                            int64_t count) {
    return cti_gpu_launch_summing(cti_gpu_find_summing(code, conv->sums.dtype),
                                  cti_gpu_groups(count), wide, NULL, &conv->sums, &conv->p,
                                  sizeof conv->p);
}

static cti_gpu_product wide_product(const cti_gpu_conv *conv, char *c, int64_t rows,
                                    int64_t columns, int64_t depth) {
    return (cti_gpu_product){
        .sums = {.dtype = conv->sums.dtype, .result = {.is_wide = true}, .c = c},
        .outer_batches = 1,
        .inner_batches = conv->p.groups,
        .rows = rows,
        .columns = columns,
        .depth = depth};
}

static ct_status output_of_chunk(const chunks *work) {
    static const cti_gpu_code code = CTI_GPU_CONVOLUTION_CODE("place_outputs");
    cti_gpu_conv *conv = work->conv;
    int64_t positions = conv->p.positions, outputs = conv->p.outputs;
    cti_gpu_product product = wide_product(conv, work->outputs, outputs, positions, work->terms);
    product.a = conv->b;
    product.a_steps = (product_factor){0, outputs * work->terms, work->terms, 1};
    product.b = work->patches;
    product.b_steps = (product_factor){0, work->terms * positions, 1, positions};
    CTI_TRY(unfold(conv, &conv->p, conv->a, work->patches));
    CTI_TRY(cti_gpu_multiply(&product));
    return put_result(&code, conv, work->outputs, conv->p.groups * outputs * positions);
}

static ct_status input_grad_of_chunk(const chunks *work) {
    static const cti_gpu_code code = CTI_GPU_CONVOLUTION_CODE("fold_patches");
    cti_gpu_conv *conv = work->conv;
    convolution_parameters *p = &conv->p;
    CTI_TRY(unfold_grad(work));
    for (p->first_input = 0; p->first_input < p->inputs; p->first_input += p->chunk_inputs) {
        p->chunk_inputs = cti_min(work->most_inputs, p->inputs - p->first_input);
        cti_gpu_product product = wide_product(conv, work->patches, p->chunk_inputs * work->taps,
                                               p->positions, p->outputs);
        product.a = conv->b + p->first_input * work->taps * (int64_t)cti_itemsize(conv->sums.dtype);
        product.a_steps = (product_factor){0, p->outputs * work->terms, 1, work->terms};
        product.b = work->outputs;
        product.b_steps = (product_factor){0, p->outputs * p->positions, 1, p->positions};
        CTI_TRY(cti_gpu_multiply(&product));
        CTI_TRY(put_result(&code, conv, work->patches,
                           p->positions / work->pixels * p->groups * p->chunk_inputs * p->y.input *
                               p->x.input));
    }
    return CT_OK;
}

static ct_status weight_grad_of_chunk(const chunks *work, char *total) {
    const cti_gpu_conv *conv = work->conv;
    int64_t positions = conv->p.positions, outputs = conv->p.outputs;
    cti_gpu_product product = wide_product(conv, total, outputs, work->terms, positions);
    product.sums.result.adds = conv->p.first > 0;
    product.a = work->outputs;
    product.a_steps = (product_factor){0, outputs * positions, positions, 1};
    product.b = work->patches;
    product.b_steps = (product_factor){0, work->terms * positions, positions, 1};
    CTI_TRY(unfold_grad(work));
    CTI_TRY(unfold(conv, &conv->p, conv->b, work->patches));
    return cti_gpu_multiply(&product);
}

/* The input's gradient takes whole images, and fewer channels at a time if one is too much. */
static void size_chunks(chunks *work) {
    enum { LEAST_POSITIONS = 64 };
    const convolution_parameters *p = &work->conv->p;
    int64_t room = (int64_t)(cti_gpu_patch_bytes / cti_gpu_sum_bytes(work->conv->sums.dtype));
    int64_t positions = room / (p->groups * (work->terms + p->outputs));
    work->most_inputs = p->inputs;
    if (work->conv->pass != CTI_GPU_INPUT_GRAD) {
        positions = cti_max(1, positions / LEAST_POSITIONS) * LEAST_POSITIONS;
    } else {
        positions = cti_max(1, positions / work->pixels) * work->pixels;
        work->most_inputs =
            cti_max(1, cti_min(p->inputs, room / (p->groups * work->taps) / positions));
    }
    work->most_positions = cti_min(positions, p->images * work->pixels);
}

static ct_status run_chunks(const chunks *work, char *total) {
    cti_gpu_conv *conv = work->conv;
    convolution_parameters *p = &conv->p;
    int64_t positions = p->images * work->pixels;
    for (p->first = 0; p->first < positions; p->first += p->positions) {
        p->positions = cti_min(work->most_positions, positions - p->first);
        CTI_TRY(conv->pass == CTI_GPU_OUTPUT       ? output_of_chunk(work)
                : conv->pass == CTI_GPU_INPUT_GRAD ? input_grad_of_chunk(work)
                                                   : weight_grad_of_chunk(work, total));
    }
    return total == conv->sums.c ? CT_OK : cti_gpu_add_slices(&conv->sums, total);
}

ct_status cti_gpu_convolve_by_patches(cti_gpu_conv *conv) {
    const convolution_parameters *p = &conv->p;
    chunks work = {
        .conv = conv, .taps = p->y.taps * p->x.taps, .pixels = p->y.output * p->x.output};
    work.terms = p->inputs * work.taps;
    size_chunks(&work);
    size_t bytes = cti_gpu_sum_bytes(conv->sums.dtype);
    size_t line_bytes = (size_t)(p->groups * work.most_positions) * bytes;
    bool has_wide_total = conv->pass == CTI_GPU_WEIGHT_GRAD && cti_is_half(conv->sums.dtype);
    char *total =
        has_wide_total ? cti_gpu_alloc((size_t)conv->sums.result.count * bytes) : conv->sums.c;
    work.patches =
        total ? cti_gpu_alloc((size_t)(work.most_inputs * work.taps) * line_bytes) : NULL;
    work.outputs = work.patches ? cti_gpu_alloc((size_t)p->outputs * line_bytes) : NULL;
    ct_status status = work.outputs ? run_chunks(&work, total) : cti_failed();
    cti_gpu_free(has_wide_total ? total : NULL);
    cti_gpu_free(work.patches);
    cti_gpu_free(work.outputs);
    return status;
}
