/* A kernel's operands as row-major arrays of the dtype that it computes in, and its scratch.
 *
 * A tensor that already has that form is used as it is. After a failure the pointers are useless,
 * so a kernel asks for all that it needs, runs if `status` is CT_OK, and returns cti_stage_end. */
#ifndef COTAN_BACKEND_CPU_STAGE_H
#define COTAN_BACKEND_CPU_STAGE_H

#include "tensor/tensor.h"

enum { CTI_STAGE_MAX_BLOCKS = 10 };

typedef struct cti_stage {
    ct_status status;
    int count;
    struct cti_staged {
        ct_tensor *copy;   /* NULL for scratch */
        ct_tensor *output; /* where the copy goes at the end, if anywhere */
        void *scratch;
        size_t bytes;
    } blocks[CTI_STAGE_MAX_BLOCKS];
} cti_stage;

static inline void cti_stage_begin(cti_stage *stage) {
    stage->status = CT_OK;
    stage->count = 0;
}

void *cti_stage_copy(cti_stage *stage, ct_tensor *tensor, ct_dtype dtype, bool is_output);
ct_status cti_stage_release(cti_stage *stage);

/* An absent tensor gives NULL. */
static inline const void *cti_stage_input(cti_stage *stage, ct_tensor *tensor, ct_dtype dtype) {
    if (!tensor)
        return NULL;
    return tensor->contiguous && tensor->layout.dtype == dtype
               ? cti_data(tensor)
               : cti_stage_copy(stage, tensor, dtype, false);
}

static inline void *cti_stage_output(cti_stage *stage, ct_tensor *tensor, ct_dtype dtype) {
    return tensor->contiguous && tensor->layout.dtype == dtype
               ? cti_data(tensor)
               : cti_stage_copy(stage, tensor, dtype, true);
}

void *cti_stage_scratch(cti_stage *stage, int64_t count, size_t item_size);

/* Fills the outputs from their copies, unless something failed, and frees everything. */
static inline ct_status cti_stage_end(cti_stage *stage) {
    return stage->count > 0 ? cti_stage_release(stage) : stage->status;
}

#endif
