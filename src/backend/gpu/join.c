/* cat and stack of row-major tensors of one dtype. Their decompositions launch a copy per part. */
#include "backend/gpu/many.h"
#include "tensor/tracing.h"

enum {
    CHUNK_BYTES = 8192,
    FEW_PARTS = 3, /* in a graph, their copies may fuse with the ops that make them */
};

static bool accepts(const cti_arg *args) {
    ct_dtype dtype = args[0].tensors[0]->layout.dtype;
    for (int i = 0; i < args[0].count; i++) {
        const ct_tensor *part = args[0].tensors[i];
        if (!part->contiguous || part->weak || part->layout.dtype != dtype || part->numel == 0 ||
            part->numel > INT32_MAX / (int64_t)cti_itemsize(dtype))
            return false;
    }
    return args[0].count > FEW_PARTS || !cti_tracing();
}

static ct_status join(const cti_arg *args, ct_tensor *const *outputs) {
    extern const char cti_gpu_source_lanes[], cti_gpu_source_join[];
    static const cti_gpu_many_code code = {{"join", {0}},
                                           {cti_gpu_source_lanes, cti_gpu_source_join}};
    const cti_layout *layout = &outputs[0]->layout;
    int64_t itemsize = (int64_t)cti_itemsize(layout->dtype);
    int64_t runs = cti_product(layout->shape, cti_arg_axis(&args[1], layout->rank));
    cti_gpu_many many;
    cti_gpu_many_begin(&many, &code, NULL, 2, CHUNK_BYTES, "T=u8");
    many.parameters.setting = outputs[0]->numel / runs * itemsize;
    const char *column = cti_data(outputs[0]);
    for (int i = 0; i < args[0].count; i++) {
        int64_t bytes = args[0].tensors[i]->numel * itemsize;
        CTI_TRY(cti_gpu_many_add(&many, (const void *[]){cti_data(args[0].tensors[i]), column},
                                 bytes, bytes / runs));
        column += bytes / runs;
    }
    return cti_gpu_many_flush(&many);
}

const cti_kernel cti_gpu_join_kernels[] = {
    {"cat", accepts, join},
    {"stack", accepts, join},
    {0},
};
