#include "backend/gpu/lines.h"

#include "backend/cpu/along.h"
#include "backend/gpu/kernels/lines.h"
#include "backend/gpu/sharing.h"
#include "backend/placed.h"
#include "base/numbers.h"

#include <math.h>

enum { X, Y, WEIGHT, BIAS, INPUT_COUNT, OUT = INPUT_COUNT, REDUCED, PARTS, BUFFER_COUNT };
enum { SECTOR_BYTES = 32, CACHE_LINE_BYTES = 128, PACK_BYTES = 16 };

bool cti_gpu_has_lines(const ct_tensor *x, cti_axes axes) {
    enum { MOST = 1 << 30 };
    if (x->numel == 0 || !cti_axes_are_adjacent(&x->layout, axes) ||
        (x->layout.dtype == CT_FLOAT64 && !cti_gpu_limits_now()->has_float64))
        return false;
    cti_along along = cti_along_axes(&x->layout, axes);
    return along.length <= MOST && along.outer * along.inner <= MOST;
}

/* Enough threads to hold a line, and more while the device is far from full. Neighbouring threads
 * must still touch whole sectors of memory: along a row, or across columns. */
static int sharer_bits_for(const cti_gpu_lines *p, int64_t itemsize, bool only_reads) {
    int bits = cti_gpu_bits_to_hold(cti_ceil_div(p->length, CTI_LINE_HELD));
    int most = CTI_GPU_THREAD_BITS;
    if (p->inner == 1) {
        int64_t accesses = p->packed ? p->length * itemsize / PACK_BYTES : p->length;
        bits = (int)cti_max(bits, cti_min(cti_gpu_bits_to_hold(accesses), p->packed ? 2 : 3));
    } else {
        int narrow = cti_gpu_bits_to_hold(cti_min(p->inner, SECTOR_BYTES / itemsize));
        int wide = cti_gpu_bits_to_hold(cti_min(p->inner, CACHE_LINE_BYTES / itemsize));
        most -= bits + narrow <= CTI_GPU_THREAD_BITS ? narrow : wide;
    }
    int64_t busy = cti_gpu_groups_at_once() * CTI_GPU_THREADS / 4;
    /* What is only read need not be held, and a line within one warp needs no barrier. */
    while (only_reads && p->inner == 1 && bits > CTI_GPU_WARP_BITS && p->lines > busy >> (bits - 1))
        bits--;
    while (p->lines < busy >> bits && p->length >> bits > (p->packed ? PACK_BYTES / itemsize : 4))
        bits++;
    return (int)cti_min(cti_min(bits, most), 31 - cti_gpu_bits_to_hold(p->inner));
}

/* Every group of a line reads all of its parts, so those must stay few beside its chunk. */
static void split_lines(cti_gpu_lines *p, bool keeps_lines_whole) {
    int64_t batch = (int64_t)p->held << p->sharer_bits, batches = cti_ceil_div(p->length, batch);
    int64_t splits = 1;
    if (!keeps_lines_whole && batches > 2 && p->tiles < cti_gpu_groups_at_once() / 2)
        splits = cti_min(cti_min(batches, (int64_t)sqrt(p->length / 4.0)),
                         cti_ceil_div(2 * cti_gpu_groups_at_once(), p->tiles));
    p->chunk = (int32_t)(cti_ceil_div(batches, splits) * batch);
    p->splits = (uint32_t)cti_ceil_div(p->length, p->chunk);
}

static cti_gpu_lines plan_lines(const cti_gpu_line_call *call, const void *const *buffers) {
    cti_along along = cti_along_axes(&call->x->layout, call->axes);
    int64_t itemsize = (int64_t)cti_itemsize(call->x->layout.dtype);
    cti_gpu_lines p = {.eps = cti_gpu_real_of(call->eps),
                       .least_extent = cti_gpu_real_of(call->least_extent),
                       .lines = (uint32_t)(along.outer * along.inner),
                       .inner = (uint32_t)along.inner,
                       .length = (int32_t)along.length,
                       .packed = along.inner == 1 && along.length * itemsize % PACK_BYTES == 0,
                       .has_weight = call->weight != NULL,
                       .has_bias = call->bias != NULL};
    for (int i = X; i <= OUT; i++)
        p.packed &= cti_gpu_is_aligned(buffers[i], PACK_BYTES);
    p.sharer_bits = sharer_bits_for(&p, itemsize, !call->out);
    p.sharer_shift = p.inner == 1 ? 0 : CTI_GPU_THREAD_BITS - p.sharer_bits;
    p.stride = p.inner << p.sharer_bits;
    int64_t held = cti_ceil_div(p.length, 1 << p.sharer_bits);
    p.held = (int32_t)cti_min(cti_round_up(held, p.packed && itemsize == 2 ? 8 : 4), CTI_LINE_HELD);
    p.tiles = (uint32_t)cti_ceil_div(p.lines, CTI_GPU_THREADS >> p.sharer_bits);
    split_lines(&p, call->keeps_lines_whole);
    return p;
}

static ct_status launch(const cti_gpu_line_call *call, ct_tensor *const *inputs) {
    const void *buffers[BUFFER_COUNT] = {[OUT] = call->out ? cti_data(call->out) : NULL,
                                         [REDUCED] =
                                             call->reduced ? cti_data(call->reduced) : NULL};
    for (int i = 0; i < INPUT_COUNT; i++)
        buffers[i] = inputs[i] ? cti_data(inputs[i]) : NULL;
    cti_gpu_lines p = plan_lines(call, buffers);
    if (p.splits == 1)
        return CTI_GPU_LAUNCH(call->function, p.tiles, buffers, &p);
    char *parts = cti_gpu_alloc((size_t)p.splits * p.lines * CTI_LINE_PART_SIZE * sizeof(double));
    if (!parts)
        return cti_failed();
    buffers[PARTS] = parts;
    int64_t groups = (int64_t)p.tiles * p.splits;
    p.phase = CTI_LINE_MEASURE;
    ct_status status = CTI_GPU_LAUNCH(call->function, groups, buffers, &p);
    p.phase = CTI_LINE_FINISH;
    if (status == CT_OK)
        status = CTI_GPU_LAUNCH(call->function, call->out ? groups : p.tiles, buffers, &p);
    cti_gpu_free(parts);
    return status;
}

ct_status cti_gpu_run_lines(const cti_gpu_line_call *call) {
    ct_tensor *given[] = {call->x, call->y, call->weight, call->bias}, *inputs[INPUT_COUNT] = {0};
    ct_status status = call->function ? CT_OK : cti_failed();
    for (int i = 0; i < INPUT_COUNT && status == CT_OK; i++)
        if (given[i] && !(inputs[i] = cti_packed(given[i], given[i]->layout.dtype)))
            status = cti_failed();
    if (status == CT_OK)
        status = launch(call, inputs);
    for (int i = 0; i < INPUT_COUNT; i++)
        cti_unref(inputs[i]);
    return status;
}
