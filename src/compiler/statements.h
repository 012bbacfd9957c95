/* Questions about statements that several passes ask. */
#ifndef COTAN_COMPILER_STATEMENTS_H
#define COTAN_COMPILER_STATEMENTS_H

#include "ir/graph.h"

/* For a loop program or a kernel: can some data make it fail? */
bool cti_may_fail(const cti_statement *statement);

/* By value: how often it is read, yielded, collected or given out. NULL on failure. */
int *cti_count_uses(cti_pool *pool, const cti_routine *routine);

/* For two layouts over one value. False only if they share no byte. */
bool cti_layouts_may_overlap(const cti_layout *a, const cti_layout *b);

/* NULL, with the error set, if the CPU has none. */
const cti_kernel *cti_kernel_of(const cti_statement *statement);

/* Stores NULL if the device has none for these arguments. */
ct_status cti_device_kernel_of(const cti_statement *statement, int device,
                               const cti_kernel **kernel);

/* Kernels are not called for outputs that are all empty. */
bool cti_has_work(const cti_statement *statement);

/* Fills a kernel's arguments, which borrow `tensors`: one for each operand. */
void cti_bind_args(cti_arg *args, const cti_statement *statement, ct_tensor *const *tensors);

/* Numbers the operands and then the results. */
static inline const cti_layout *cti_layout_in(const cti_statement *statement, int number) {
    int operands = statement->operands.count;
    return number < operands ? statement->operands.items[number].layout
                             : statement->results.items[number - operands].layout;
}

static inline int64_t cti_layout_elements(const cti_layout *layout) {
    return cti_product(layout->shape, layout->rank);
}

static inline int64_t cti_first_byte(const cti_layout *layout) {
    return layout->offset * (int64_t)cti_itemsize(layout->dtype);
}

static inline int64_t cti_span_bytes(const cti_layout *layout) {
    return cti_span(layout) * (int64_t)cti_itemsize(layout->dtype);
}

static inline bool cti_repeats(const cti_statement *statement) {
    return statement && (statement->kind == CTI_DO_WHILE || statement->kind == CTI_DO_FOR);
}

/* Zeroed, with an item for each value of the graph. NULL on failure. */
static inline void *cti_per_value(cti_pool *pool, const cti_graph *graph, size_t item_size) {
    return cti_pool_alloc(pool, (size_t)graph->value_count * item_size);
}

#endif
