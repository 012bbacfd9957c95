/* cat and stack of small row-major tensors of one dtype, such as the samples of a batch. Their
 * decompositions make a view and a copy for each part, which takes longer than the part's bytes. */
#include "backend/cpu/cpu.h"
#include "tensor/tracing.h"
#include <string.h>

enum {
    MAX_PART_BYTES = 1 << 16, /* for larger parts the decomposition costs little, and has threads */
    MAX_RUNS = 64,            /* more of them, if short, are quicker as one strided copy */
};

/* How many runs of memory each part has in the result: the product of the sizes before `dim`. */
static int64_t run_count(const cti_arg *args, int result_rank) {
    int axis = (int)(args[1].integer < 0 ? args[1].integer + result_rank : args[1].integer);
    return cti_product(args[0].tensors[0]->layout.shape, axis);
}

static bool accepts(const cti_arg *args, int added_axes) {
    if (cti_tracing()) /* a graph fuses the copies with the ops that make the parts */
        return false;
    const cti_layout *first = &args[0].tensors[0]->layout;
    for (int i = 0; i < args[0].count; i++) {
        const ct_tensor *part = args[0].tensors[i];
        if (!part->contiguous || part->weak || part->layout.dtype != first->dtype ||
            part->numel == 0 || part->numel * (int64_t)cti_itemsize(first->dtype) > MAX_PART_BYTES)
            return false;
    }
    return run_count(args, first->rank + added_axes) <= MAX_RUNS;
}

static bool accepts_cat(const cti_arg *args) {
    return accepts(args, 0);
}

static bool accepts_stack(const cti_arg *args) {
    return accepts(args, 1);
}

static ct_status join(const cti_arg *args, ct_tensor *const *outputs) {
    size_t itemsize = cti_itemsize(outputs[0]->layout.dtype);
    size_t runs = (size_t)run_count(args, outputs[0]->layout.rank);
    size_t row_bytes = (size_t)outputs[0]->numel / runs * itemsize;
    char *column = cti_data(outputs[0]);
    for (int i = 0; i < args[0].count; i++) {
        const char *part = cti_data(args[0].tensors[i]);
        size_t run_bytes = (size_t)args[0].tensors[i]->numel / runs * itemsize;
        for (size_t run = 0; run < runs; run++)
            memcpy(column + run * row_bytes, part + run * run_bytes, run_bytes);
        column += run_bytes;
    }
    return CT_OK;
}

const cti_kernel cti_cpu_join_kernels[] = {
    {"cat", accepts_cat, join},
    {"stack", accepts_stack, join},
    {0},
};
