#include "backend/cpu/stage.h"

#include "backend/cpu/cpu.h"
#include "base/memory.h"

void *cti_stage_copy(cti_stage *stage, ct_tensor *tensor, ct_dtype dtype, bool is_output) {
    if (stage->status != CT_OK)
        return NULL;
    ct_tensor *copy = is_output ? cti_tensor_empty(dtype, tensor->layout.rank, tensor->layout.shape)
                                : cti_cpu_packed(tensor, dtype);
    if (!copy) {
        stage->status = cti_failed();
        return NULL;
    }
    stage->blocks[stage->count++] =
        (struct cti_staged){.copy = copy, .output = is_output ? tensor : NULL};
    return cti_data(copy);
}

void *cti_stage_scratch(cti_stage *stage, int64_t count, size_t item_size) {
    if (stage->status != CT_OK)
        return NULL;
    size_t bytes;
    if (__builtin_mul_overflow((size_t)count, item_size, &bytes))
        bytes = PTRDIFF_MAX;
    void *scratch = cti_alloc(bytes);
    if (scratch)
        stage->blocks[stage->count++] = (struct cti_staged){.scratch = scratch, .bytes = bytes};
    else
        stage->status = cti_failed();
    return scratch;
}

ct_status cti_stage_release(cti_stage *stage) {
    while (stage->count > 0) {
        struct cti_staged *block = &stage->blocks[--stage->count];
        if (block->output && stage->status == CT_OK)
            stage->status = cti_cpu_copy(block->output, block->copy);
        cti_unref(block->copy);
        cti_free(block->scratch, block->bytes);
    }
    return stage->status;
}
