/* Norms along axes and of whole tensors, and division by them. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/lines.h"
#include "backend/cpu/primitives.h"
#include "backend/cpu/split.h"
#include "base/numbers.h"
#include <math.h>

static bool has_common_order(const cti_arg *args) {
    return args[1].real == 2 || args[1].real == 1 || args[1].real == INFINITY;
}

static ct_status run_norm(ct_tensor *input, double p, const cti_arg *dim, double eps,
                          ct_dtype result_dtype, ct_tensor *quotients, ct_tensor *norms) {
    ct_dtype dtype = cti_compute_dtype(result_dtype);
    return cti_run_along(&(cti_along_call){.op = CTI_PICK_REAL(cti_norm_line, dtype),
                                           .dtype = dtype,
                                           .axes = cti_arg_axes(dim, input->layout.rank),
                                           .x = input,
                                           .out = quotients,
                                           .reduced = norms,
                                           .setting = p,
                                           .eps = eps});
}

static ct_status p_norm(const cti_arg *args, ct_tensor *const *outputs) {
    return run_norm(args[0].tensor, args[1].real, &args[2], 0, outputs[0]->layout.dtype, NULL,
                    outputs[0]);
}

static ct_status normalize(const cti_arg *args, ct_tensor *const *outputs) {
    return run_norm(args[0].tensor, args[1].real, &args[2], args[3].real, outputs[0]->layout.dtype,
                    outputs[0], NULL);
}

static ct_status l2_normalize_with_norm(const cti_arg *args, ct_tensor *const *outputs) {
    return run_norm(args[0].tensor, 2, &args[1], args[2].real, outputs[0]->layout.dtype, outputs[0],
                    outputs[1]);
}

/* ---- Whole tensors. The norm of one is the norm of its chunks' norms. ---- */

enum { CHUNK = 8192 };

typedef struct norms_job {
    ct_tensor *const *tensors;
    int count;
    double p;
    ct_dtype dtype;  /* of the norms */
    int64_t *starts; /* each tensor's first chunk, and then the number of chunks */
    double *chunk_norms;
} norms_job;

static double norm_of(const void *values, ct_dtype dtype, int64_t count, double p) {
    union {
        float narrow;
        double wide;
    } norm;
    cti_line row;
    cti_line_init(&row, count, p, 0);
    row.x = values;
    row.reduced = &norm;
    CTI_PICK_REAL(cti_norm_line, dtype)->rows(&row, 1);
    return dtype == CT_FLOAT64 ? norm.wide : norm.narrow;
}

static double chunk_norm(const norms_job *job, const ct_tensor *tensor, int64_t first) {
    ct_dtype dtype = tensor->layout.dtype;
    int64_t count = cti_min(CHUNK, tensor->numel - first);
    const void *values = (const char *)cti_data(tensor) + first * (int64_t)cti_itemsize(dtype);
    float narrow[CHUNK];
    double wide[CHUNK];
    if (cti_is_half(dtype)) {
        cti_find_conversion(dtype, CT_FLOAT32)(narrow, values, NULL, NULL, count, 0);
        values = narrow;
        dtype = CT_FLOAT32;
    }
    double norm = norm_of(values, dtype, count, job->p);
    if (dtype == CT_FLOAT64 || norm == 0 || isnormal((float)norm))
        return norm;
    /* Widening takes longer than reading from memory does, so it is only for float64's range. */
    cti_find_conversion(dtype, CT_FLOAT64)(wide, values, NULL, NULL, count, 0);
    return norm_of(wide, CT_FLOAT64, count, job->p);
}

static void measure_chunks(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const norms_job *job = context;
    int owner = cti_find_owner(job->starts, job->count, begin);
    for (int64_t chunk = begin; chunk < end; chunk++) {
        while (chunk >= job->starts[owner + 1])
            owner++;
        job->chunk_norms[chunk] =
            chunk_norm(job, job->tensors[owner], (chunk - job->starts[owner]) * CHUNK);
    }
}

static bool are_dense_with_common_order(const cti_arg *args) {
    for (int i = 0; i < args[0].count; i++)
        if (!args[0].tensors[i]->contiguous && !cti_is_dense(&args[0].tensors[i]->layout))
            return false;
    return has_common_order(args);
}

static ct_status tensor_norms(const cti_arg *args, ct_tensor *const *outputs) {
    norms_job job = {.tensors = args[0].tensors,
                     .count = args[0].count,
                     .p = args[1].real,
                     .dtype = outputs[0]->layout.dtype};
    cti_stage stage;
    cti_stage_begin(&stage);
    job.starts = cti_stage_scratch(&stage, (int64_t)job.count + 1, sizeof *job.starts);
    if (!job.starts)
        return cti_stage_end(&stage);
    int64_t chunks = 0;
    double elements = 0;
    for (int i = 0; i < job.count; i++) {
        job.starts[i] = chunks;
        chunks += cti_ceil_div(job.tensors[i]->numel, CHUNK);
        elements += (double)job.tensors[i]->numel;
    }
    job.starts[job.count] = chunks;
    job.chunk_norms = cti_stage_scratch(&stage, chunks, sizeof *job.chunk_norms);
    if (!job.chunk_norms)
        return cti_stage_end(&stage);
    cti_run_split(cti_split_items(chunks, 0.08 * elements / (double)cti_max(chunks, 1)),
                  measure_chunks, &job);
    for (int i = 0; i < job.count; i++) {
        const double *parts = job.chunk_norms + job.starts[i];
        int64_t count = job.starts[i + 1] - job.starts[i];
        cti_store_float((char *)cti_data(outputs[0]) + i * cti_itemsize(job.dtype), job.dtype,
                        count == 1 ? *parts : norm_of(parts, CT_FLOAT64, count, job.p));
    }
    return cti_stage_end(&stage);
}

const cti_kernel cti_cpu_norm_kernels[] = {
    {"p_norm", has_common_order, p_norm},
    {"normalize", has_common_order, normalize},
    {"l2_normalize_with_norm", NULL, l2_normalize_with_norm},
    {"tensor_norms", are_dense_with_common_order, tensor_norms},
    {0},
};
