/* The commonest case of the composite grid_sample(input, grid, mode, padding_mode, align_corners).
 */
#include "backend/cpu/grid.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/split.h"
#include "backend/cpu/stage.h"
#include "base/numbers.h"
#include "tensor/tracing.h"
#include <cotan/spatial.h>

enum { ARG_MODE = 2, ARG_PADDING_MODE, ARG_ALIGN_CORNERS };
enum { ZEROS, REFLECTION, BORDER };

static void sample_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const cti_grid_sampling *all = context;
    for (int64_t index = begin / all->points; index * all->points < end; index++) {
        int64_t first = index * all->points;
        cti_grid_sampling one = *all;
        one.image += index * all->channels * all->height * all->width;
        one.grid += 2 * first;
        one.output += first * all->channels;
        CTI_PICK_ISA(cti_grid_sample)
            ->sample(&one, cti_max(begin - first, 0), cti_min(end - first, all->points));
    }
}

static ct_status grid_sample(const cti_arg *args, ct_tensor *const *outputs) {
    const int64_t *shape = args[0].tensor->layout.shape;
    cti_stage stage;
    cti_stage_begin(&stage);
    cti_grid_sampling all = {.image = cti_stage_input(&stage, args[0].tensor, CT_FLOAT32),
                             .output = cti_data(outputs[0]),
                             .channels = shape[1],
                             .height = shape[2],
                             .width = shape[3],
                             .points = args[1].tensor->numel / 2 / shape[0],
                             .align_corners = args[ARG_ALIGN_CORNERS].integer,
                             .keeps_inside = args[ARG_PADDING_MODE].integer == BORDER};
    all.grid = cti_stage_input(&stage, args[1].tensor, CT_FLOAT32);
    if (stage.status == CT_OK)
        cti_run_split(cti_split_items(shape[0] * all.points, 1 + (double)all.channels),
                      sample_range, &all);
    return cti_stage_end(&stage);
}

/* Graphs and saved programs keep to the decomposition. */
static bool accepts(const cti_arg *args) {
    const cti_layout *input = &args[0].tensor->layout;
    return !cti_tracing() && input->dtype == CT_FLOAT32 && input->rank == 4 &&
           args[ARG_MODE].integer == CT_INTERPOLATE_LINEAR &&
           args[ARG_PADDING_MODE].integer != REFLECTION && args[0].tensor->numel > 0 &&
           args[1].tensor->numel > 0 && cti_min(input->shape[2], input->shape[3]) >= 2 &&
           input->shape[2] * input->shape[3] <= CTI_GRID_MOST_PIXELS;
}

const cti_kernel cti_cpu_grid_kernels[] = {
    {"grid_sample", accepts, grid_sample},
    {0},
};
