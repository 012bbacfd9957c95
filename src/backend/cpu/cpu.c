#include "backend/cpu/cpu.h"

#include "base/numbers.h"
#include <string.h>

/* Each file of kernels exports one table, which ends with an entry that has no name. */
/* clang-format off */
#define KERNEL_TABLES(TABLE) \
    TABLE(convolution) TABLE(fused) TABLE(indexing) TABLE(layer_norm) TABLE(matmul) TABLE(norm) \
    TABLE(pooling) TABLE(random) TABLE(search) TABLE(sequences) TABLE(softmax) TABLE(sort) \
    TABLE(update)
/* clang-format on */

#define DECLARE_TABLE(name) extern const cti_kernel cti_cpu_##name##_kernels[];
#define LIST_TABLE(name) cti_cpu_##name##_kernels,

KERNEL_TABLES(DECLARE_TABLE)

static const cti_kernel *find_kernel(const char *op) {
    static const cti_kernel *const tables[] = {KERNEL_TABLES(LIST_TABLE) NULL};
    for (const cti_kernel *const *table = tables; *table; table++)
        for (const cti_kernel *kernel = *table; kernel->op; kernel++)
            if (strcmp(kernel->op, op) == 0)
                return kernel;
    return NULL;
}

const cti_backend cti_cpu_backend = {.run_loop = cti_cpu_run_loop, .find_kernel = find_kernel};

ct_status cti_cpu_copy(ct_tensor *to, ct_tensor *from) {
    cti_instruction load = {.opcode = CTI_LOAD, .dtype = (uint8_t)to->layout.dtype};
    cti_loop_result result = {.value = 0, .reduction = CTI_STORE};
    cti_loop loop = {.instructions = &load,
                     .instruction_count = 1,
                     .results = &result,
                     .output_count = 1,
                     .input_count = 1,
                     .rank = to->layout.rank,
                     .shape = to->layout.shape};
    return cti_cpu_run_loop(&loop, &from, &to);
}

ct_tensor *cti_cpu_packed(ct_tensor *tensor, ct_dtype dtype) {
    if (tensor->contiguous && tensor->layout.dtype == dtype)
        return cti_ref(tensor);
    ct_tensor *copy = cti_tensor_empty(dtype, tensor->layout.rank, tensor->layout.shape);
    if (copy && cti_cpu_copy(copy, tensor) != CT_OK) {
        cti_unref(copy);
        return NULL;
    }
    return copy;
}
