/* The part of CLBlast's C interface that Cotan calls.
 * tests/c/test_opencl_declarations.c checks it against CLBlast's header. */
#ifndef COTAN_BACKEND_GPU_OPENCL_CLBLAST_H
#define COTAN_BACKEND_GPU_OPENCL_CLBLAST_H

#include "backend/gpu/opencl/api.h"

#define CTI_CLBLAST_CONSTANTS(X)                                                                   \
    X(CLBlastSuccess, 0)                                                                           \
    X(CLBlastLayoutRowMajor, 101)                                                                  \
    X(CLBlastTransposeNo, 111)                                                                     \
    X(CLBlastTransposeYes, 112)

enum { CTI_CLBLAST_CONSTANTS(CTI_CL_CONSTANT) };

/* A buffer, then an offset, a leading dimension and a batch stride, in elements. */
#define CTI_CLBLAST_MATRIX cl_mem, size_t, size_t, size_t
#define CTI_CLBLAST_GEMM(real)                                                                     \
    unsigned, unsigned, unsigned, size_t, size_t, size_t, real, CTI_CLBLAST_MATRIX,                \
        CTI_CLBLAST_MATRIX, real, CTI_CLBLAST_MATRIX, size_t, cl_command_queue *, cl_event *

#define CTI_CLBLAST_FUNCTIONS(X)                                                                   \
    X(int, SgemmStridedBatched, CTI_CLBLAST_GEMM(float))                                           \
    X(int, DgemmStridedBatched, CTI_CLBLAST_GEMM(double))

typedef struct cti_clblast_api {
    CTI_CLBLAST_FUNCTIONS(CTI_CL_FIELD)
} cti_clblast_api;

#endif
