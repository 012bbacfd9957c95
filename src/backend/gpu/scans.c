/* Counting up, running results, and searches along an axis. A long line goes in pieces: their
 * totals form a shorter line, which is treated in the same way. */
#include "backend/gpu/kernels/scans.h"

#include "backend/gpu/elements.h"

extern const char cti_gpu_source_scans[];

CTI_GPU_CODE(count_up, scans);
CTI_GPU_CODE(scan_sums, scans);
CTI_GPU_CODE(scan_extremes, scans);
CTI_GPU_CODE(find_extremes, scans);
CTI_GPU_CODE(recur, scans);
CTI_GPU_CODE(list_mask, scans);

enum { PIECE = 16, LONGEST_WHOLE_LINE = 64, SEARCHED_PIECE = 32 };
enum { MANY_LINES = 1 << 15, WIDE_ROW = 32 }; /* these keep a GPU busy without any pieces */

static ct_status iota(const cti_arg *args, ct_tensor *const *outputs) {
    (void)args;
    const void *buffers[] = {cti_data(outputs[0])};
    return CTI_GPU_LAUNCH(cti_gpu_find_plain(&count_up_code), cti_gpu_groups(outputs[0]->numel),
                          buffers, &outputs[0]->numel);
}

static scan_parameters in_pieces(cti_along along, int64_t piece_length) {
    if (along.length <= LONGEST_WHOLE_LINE ||
        (along.inner >= WIDE_ROW && along.outer * along.inner >= MANY_LINES))
        piece_length = cti_max(along.length, 1);
    int64_t pieces = cti_ceil_div(along.length, piece_length);
    return (scan_parameters){.count = along.outer * pieces * along.inner,
                             .length = along.length,
                             .piece_length = piece_length,
                             .pieces = cti_divisor_of(pieces),
                             .inner = cti_divisor_of(along.inner)};
}

typedef struct scan {
    ct_dtype dtype;
    const void *input;
    int64_t input_length;
    bool finds_extremes;
    cti_ordering order;
} scan;

static cti_gpu_function *scan_function(const scan *job, bool is_first) {
    if (job->finds_extremes)
        return cti_gpu_find(&scan_extremes_code, "BYTES=%d", job->order.bytes);
    ct_dtype dtype = job->dtype;
    if (!is_first && cti_is_float(dtype))
        dtype = cti_gpu_limits_now()->has_float64 ? CT_FLOAT64 : CT_FLOAT32;
    return cti_gpu_find(&scan_sums_code, "T=%s IS_FLOAT=%d", cti_gpu_type(dtype),
                        cti_is_float(dtype));
}

/* Past the first pass, `output` holds the totals of the pass before, and is scanned in place. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the length */
static ct_status run_scan(const scan *job, cti_along along, const void *output, bool is_first) {
    scan_parameters p = in_pieces(along, PIECE);
    p.is_first = is_first;
    p.input_length = job->input_length;
    p.order = job->order;
    cti_gpu_function *function = scan_function(job, is_first);
    CTI_GPU_HOLD(held);
    const void *totals = cti_gpu_hold_words(&held, p.pieces.size > 1 ? p.count : 0);
    const void *buffers[] = {is_first || job->finds_extremes ? job->input : output, totals, output};
    CTI_TRY(held.status);
    p.is_aligned = cti_gpu_is_aligned(buffers[0], 16) && cti_gpu_is_aligned(output, 16);
    if (p.pieces.size > 1) {
        p.gives_totals = true;
        CTI_TRY(CTI_GPU_LAUNCH(function, cti_gpu_groups(p.count), buffers, &p));
        p.gives_totals = false;
        along.length = p.pieces.size;
        CTI_TRY(run_scan(job, along, totals, false));
    }
    return CTI_GPU_LAUNCH(function, cti_gpu_groups(p.count), buffers, &p);
}

static ct_status scan_input(scan job, const cti_arg *args, ct_tensor *output) {
    cti_along along = cti_gpu_along(args[0].tensor, &args[1]);
    CTI_GPU_HOLD(held);
    job.dtype = args[0].tensor->layout.dtype;
    job.input = cti_gpu_hold_packed(&held, args[0].tensor);
    job.input_length = along.length;
    CTI_TRY(held.status);
    return run_scan(&job, along, cti_data(output), true);
}

static ct_status cumulative_sum(const cti_arg *args, ct_tensor *const *outputs) {
    return scan_input((scan){0}, args, outputs[0]);
}

static ct_status running_extreme(const cti_arg *args, ct_tensor *const *outputs) {
    cti_ordering order = cti_ordering_of(args[0].tensor->layout.dtype, !args[2].integer);
    return scan_input((scan){.finds_extremes = true, .order = order}, args, outputs[0]);
}

static ct_status linear_scan(const cti_arg *args, ct_tensor *const *outputs) {
    cti_along along = cti_gpu_along(args[1].tensor, &args[2]);
    ct_dtype dtype = outputs[0]->layout.dtype;
    scan_parameters p = in_pieces(along, along.length);
    p.reverse = args[3].integer != 0;
    CTI_GPU_HOLD(held);
    const void *buffers[] = {cti_gpu_hold_packed(&held, args[0].tensor),
                             cti_gpu_hold_packed(&held, args[1].tensor), cti_data(outputs[0])};
    CTI_TRY(held.status);
    return CTI_GPU_LAUNCH(
        cti_gpu_find(&recur_code, "T=%s IS_FLOAT=%d", cti_gpu_type(dtype), cti_is_float(dtype)),
        cti_gpu_groups(p.count), buffers, &p);
}

static ct_status arg_extreme(const cti_arg *args, ct_tensor *const *outputs) {
    cti_along along = cti_gpu_along(args[0].tensor, &args[1]);
    cti_ordering order = cti_ordering_of(args[0].tensor->layout.dtype, !args[2].integer);
    cti_gpu_function *search = cti_gpu_find(&find_extremes_code, "BYTES=%d", order.bytes);
    int64_t input_length = along.length;
    scan_parameters p = in_pieces(along, SEARCHED_PIECE);
    CTI_GPU_HOLD(held);
    const void *buffers[3] = {cti_gpu_hold_packed(&held, args[0].tensor)};
    char *candidates = cti_gpu_hold_words(&held, p.pieces.size > 1 ? 2 * p.count : 0);
    CTI_TRY(held.status);
    for (p.is_first = true;; p = in_pieces(along, SEARCHED_PIECE)) {
        p.input_length = input_length;
        p.order = order;
        buffers[2] = p.pieces.size > 1 ? candidates : cti_data(outputs[0]);
        CTI_TRY(CTI_GPU_LAUNCH(search, cti_gpu_groups(p.count), buffers, &p));
        if (p.pieces.size == 1)
            return CT_OK;
        buffers[1] = candidates;
        candidates += 8 * p.count;
        along.length = p.pieces.size;
    }
}

static ct_status nonzero_positions(const cti_arg *args, ct_tensor *const *outputs) {
    ct_tensor *mask = args[0].tensor;
    mask_parameters p = {.count = mask->numel,
                         .pieces = cti_max(cti_ceil_div(mask->numel, PIECE), 1),
                         .piece_length = PIECE,
                         .expected = args[1].integer,
                         .rank = mask->layout.rank,
                         .gives_totals = true};
    for (int axis = 0; axis < p.rank; axis++)
        p.shape[axis] = cti_divisor_of(mask->layout.shape[axis]);
    cti_gpu_function *list = cti_gpu_find_plain(&list_mask_code);
    CTI_GPU_HOLD(held);
    const void *buffers[] = {cti_gpu_hold_packed(&held, mask), cti_gpu_hold_words(&held, p.pieces),
                             cti_data(outputs[0])};
    CTI_TRY(held.status);
    CTI_TRY(CTI_GPU_LAUNCH(list, cti_gpu_groups(p.pieces), buffers, &p));
    CTI_TRY(run_scan(&(scan){.dtype = CT_INT64}, (cti_along){1, p.pieces, 1}, buffers[1], false));
    p.gives_totals = false;
    CTI_TRY(CTI_GPU_LAUNCH(list, cti_gpu_groups(p.pieces), buffers, &p));
    return cti_gpu_check_fault();
}

const cti_kernel cti_gpu_scans_kernels[] = {
    {"iota", NULL, iota},
    {"cumulative_sum", NULL, cumulative_sum},
    {"running_extreme", NULL, running_extreme},
    {"linear_scan", NULL, linear_scan},
    {"arg_extreme", NULL, arg_extreme},
    {"nonzero_positions", NULL, nonzero_positions},
    {0},
};
