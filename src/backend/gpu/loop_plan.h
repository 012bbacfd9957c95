/* A loop program on a GPU. Its form decides the kernel, and the rest is that kernel's parameters,
 * so that sizes, strides, alignment and numbers compile nothing. */
#ifndef COTAN_BACKEND_GPU_LOOP_PLAN_H
#define COTAN_BACKEND_GPU_LOOP_PLAN_H

#include "backend/gpu/gpu.h"
#include "backend/gpu/kernels/loop.h"

/* An instruction without its number. A LOAD names an operand. A CONSTANT names a scalar, in its
 * computing type, and also stands for an input that goes by value. */
typedef struct cti_gpu_step {
    uint8_t opcode, dtype, source[3];
} cti_gpu_step;

typedef struct cti_gpu_operand {
    uint8_t dtype, value, reduction; /* the last two are an output's */
} cti_gpu_operand;

/* Its bytes, up to the last step, are the kernel's key. */
typedef struct cti_gpu_loop_form {
    uint8_t input_count, operand_count; /* the tensors on the device, inputs first */
    uint8_t step_count, scalar_count, reduction_count;
    uint8_t width, rows;
    bool divides, across, has_long_indices, spills;
    cti_gpu_operand operands[CTI_LOOP_MAX_OPERANDS];
    cti_gpu_step steps[CTI_LOOP_MAX_INSTRUCTIONS];
} cti_gpu_loop_form;

/* Either list of axes may need one of size 1, and row 0 is the lanes'. */
enum {
    CTI_GPU_MOST_ROWS = CT_MAX_RANK + 2,
    CTI_GPU_MOST_COLUMNS = CTI_LOOP_STRIDES + CTI_LOOP_MAX_OPERANDS + 1,
};

typedef struct cti_gpu_loop_plan {
    cti_gpu_loop_form form;
    const ct_tensor *operands[CTI_LOOP_MAX_OPERANDS];
    size_t table_bytes;
    struct {
        cti_loop_walk walk;
        /* The scalars, and then the rows in words of 4 or 8 bytes. */
        uint64_t table[CTI_LOOP_MAX_INSTRUCTIONS + CTI_GPU_MOST_ROWS * CTI_GPU_MOST_COLUMNS];
    } parameters;
} cti_gpu_loop_plan;

/* Given the operands, steps and scalars, it sets the rest but for `spills`. No size is 0. */
void cti_gpu_plan_walk(cti_gpu_loop_plan *plan, const cti_loop *loop);

/* Changes a split walk into the one that joins its parts. */
void cti_gpu_plan_join(cti_gpu_loop_plan *plan);

bool cti_gpu_has_opcode(cti_opcode opcode, ct_dtype dtype);
cti_gpu_function *cti_gpu_loop_function(const cti_gpu_loop_form *form);

static inline ct_dtype cti_gpu_value_dtype(const cti_gpu_step *step) {
    return cti_is_comparison(step->opcode) ? CT_BOOL : cti_compute_dtype(step->dtype);
}

static inline bool cti_gpu_divides(const cti_gpu_step *step) {
    return step->opcode >= CTI_FLOOR_DIV && step->opcode <= CTI_FMOD && step->dtype == CT_INT64;
}

/* The bytes of the widest value that is reduced, and at least 4. */
static inline int cti_gpu_total_bytes(const cti_gpu_loop_form *form) {
    for (int k = form->input_count; k < form->operand_count; k++)
        if (form->operands[k].reduction != CTI_STORE &&
            cti_itemsize(cti_gpu_value_dtype(&form->steps[form->operands[k].value])) == 8)
            return 8;
    return 4;
}

#endif
