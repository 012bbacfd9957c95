#include "backend/cpu/cpu.h"

#include <string.h>

/* The build lists each file's table, which ends with a nameless entry: see cmake/tables.cmake. */
#define TABLE(name) extern const cti_kernel name[];
#include "cpu_kernel_tables.h"
#undef TABLE

const cti_kernel *const cti_cpu_kernel_tables[] = {
#define TABLE(name) name,
#include "cpu_kernel_tables.h"
#undef TABLE
    NULL,
};

static const cti_kernel *find_kernel(const char *op) {
    for (const cti_kernel *const *table = cti_cpu_kernel_tables; *table; table++)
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
