/* A host's plug-in that trains. It alone links the shared library, so the two unload together. */
#include "workload_support.h"

CT_API double train(void);

double train(void) {
    ct_release(ct_ones(CT_FLOAT32, 1, &(int64_t){1 << 21})); /* a block that is mapped directly */
    return run_workload();
}
