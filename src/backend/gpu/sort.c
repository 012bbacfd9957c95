/* A stable merge sort, whose runs keep only as much as is wanted, and searching what is sorted. */
#include "backend/gpu/sort.h"

#include "backend/gpu/kernels/sort.h"

extern const char cti_gpu_source_sort[];

CTI_GPU_CODE(sort_tiles, sort);
CTI_GPU_CODE(merge_runs, sort);
CTI_GPU_CODE(bisect, sort);

_Static_assert(SORTED_TILE == SORTED_EACH * CTI_GPU_THREADS, "a group holds a tile");

ct_status cti_gpu_sort(const void *input, cti_along along, cti_ordering order, int64_t wanted,
                       void *positions, void *keys) {
    sort_parameters p = {.lines = along.outer * along.inner,
                         .length = along.length,
                         .span = 1,
                         .input_inner = cti_divisor_of(along.inner),
                         .order = order};
    for (; p.span < cti_min(p.length, SORTED_TILE); p.span *= 2)
        p.span_bits++;
    int64_t tiles = cti_ceil_div(p.length, p.span);
    int64_t room = cti_min(p.length, tiles * cti_min(p.span, wanted)), words = p.lines * room;
    CTI_GPU_HOLD(held);
    char *spares[] = {cti_gpu_hold_words(&held, tiles > 1 ? 2 * words : 0),
                      cti_gpu_hold_words(&held, tiles > 2 ? 2 * words : 0)};
    CTI_TRY(held.status);
    const void *buffers[4] = {NULL, input};
    for (int pass = 0;; pass++, p.span *= 2) {
        bool is_last = p.span >= p.length;
        p.earlier_kept = p.kept;
        p.earlier_room = room;
        p.kept = cti_min(p.span, wanted);
        p.room = is_last ? wanted : room;
        p.inner = cti_divisor_of(is_last ? along.inner : 1);
        p.runs = cti_divisor_of(cti_ceil_div(p.length, p.span));
        p.pieces = cti_divisor_of(cti_ceil_div(p.kept, MERGED_EACH));
        p.writes_keys = !is_last || keys;
        buffers[2] = is_last ? keys : spares[pass % 2];
        buffers[3] = is_last ? positions : spares[pass % 2] + 8 * words;
        if (pass == 0)
            CTI_TRY(cti_gpu_launch(cti_gpu_find_plain(&sort_tiles_code),
                                   cti_ceil_div(p.lines * tiles * p.span, SORTED_TILE),
                                   CTI_GPU_THREADS, buffers + 1, 3, &p, sizeof p));
        else
            CTI_TRY(CTI_GPU_LAUNCH(cti_gpu_find_plain(&merge_runs_code),
                                   cti_gpu_groups(p.lines * p.runs.size * p.pieces.size), buffers,
                                   &p));
        if (is_last)
            return CT_OK;
        buffers[0] = buffers[2];
        buffers[1] = buffers[3];
    }
}

static ct_status sort_order(const cti_arg *args, ct_tensor *const *outputs) {
    ct_tensor *input = args[0].tensor;
    CTI_GPU_HOLD(held);
    const void *data = cti_gpu_hold_packed(&held, input);
    CTI_TRY(held.status);
    return cti_gpu_sort(data, cti_gpu_along(input, &args[1]),
                        cti_ordering_of(input->layout.dtype, args[2].integer),
                        cti_gpu_along(outputs[0], &args[1]).length, cti_data(outputs[0]), NULL);
}

static ct_status sorted_places(const cti_arg *args, ct_tensor *const *outputs) {
    ct_tensor *sorted = args[0].tensor, *values = args[1].tensor;
    int last = sorted->layout.rank - 1;
    bisect_parameters p = {
        .count = values->numel,
        .length = sorted->layout.shape[last],
        .values_per_line = cti_divisor_of(last > 0 ? values->layout.shape[last] : values->numel),
        .order = cti_ordering_of(sorted->layout.dtype, false),
        .right = args[2].integer != 0};
    CTI_GPU_HOLD(held);
    const void *buffers[] = {cti_gpu_hold_packed(&held, sorted), cti_gpu_hold_packed(&held, values),
                             cti_data(outputs[0])};
    CTI_TRY(held.status);
    return CTI_GPU_LAUNCH(cti_gpu_find_plain(&bisect_code), cti_gpu_groups(p.count), buffers, &p);
}

const cti_kernel cti_gpu_sort_kernels[] = {
    {"sort_order", NULL, sort_order},
    {"sorted_places", NULL, sorted_places},
    {0},
};
