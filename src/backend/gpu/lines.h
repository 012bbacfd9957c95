/* Runs the kernels that are built on kernels/lines.cl. */
#ifndef COTAN_BACKEND_GPU_LINES_H
#define COTAN_BACKEND_GPU_LINES_H

#include "backend/gpu/gpu.h"

extern const char cti_gpu_source_lanes[], cti_gpu_source_opcodes_real[], cti_gpu_source_lines[];

#define CTI_GPU_LINE_SOURCES cti_gpu_source_lanes, cti_gpu_source_opcodes_real, cti_gpu_source_lines

/* The inputs may have any strides. All of the tensors but `x` may be NULL. */
typedef struct cti_gpu_line_call {
    cti_gpu_function *function;
    cti_axes axes; /* of `x` */
    ct_tensor *x, *y, *weight, *bias;
    ct_tensor *out, *reduced;
    double eps, least_extent;
    bool keeps_lines_whole; /* the kernel cannot share a line among groups */
} cti_gpu_line_call;

/* Whether the axes are adjacent, and there are elements, with counts that fit the kernels. */
bool cti_gpu_has_lines(const ct_tensor *x, cti_axes axes);

static inline bool cti_gpu_has_lines_along(const ct_tensor *x, const cti_arg *dim) {
    return cti_gpu_has_lines(x, cti_arg_axes(dim, x->layout.rank));
}

ct_status cti_gpu_run_lines(const cti_gpu_line_call *call);

#endif
