/* The back end that CUDA and OpenCL share: what its kernels call. dialect.h has the other side.
 *
 * Everything here acts on the entered device, which is locked while a kernel or a loop runs.
 *
 * Device code is in kernels/NAME.cl, in the dialect that kernels/prelude.cl describes. The build
 * embeds it as cti_gpu_source_NAME, after kernels/NAME.h if there is one, so that C and device code
 * can share a struct. A file of this folder lists its kernels as the CPU's do, in one
 * `const cti_kernel cti_gpu_X_kernels[]` that ends with a nameless entry.
 *
 *     extern const char cti_gpu_source_scale[];
 *     static const cti_gpu_code code = {"scale", {cti_gpu_source_scale}};
 *     cti_gpu_function *scale = cti_gpu_find(&code, "T=%s", cti_gpu_type(dtype));
 *     const void *buffers[] = {cti_data(input), cti_data(output)};
 *     return CTI_GPU_LAUNCH(scale, cti_gpu_groups(count), buffers, &parameters); */
#ifndef COTAN_BACKEND_GPU_GPU_H
#define COTAN_BACKEND_GPU_GPU_H

#include "base/text.h"
#include "ir/kernel.h"
#include "tensor/device.h"

enum { CTI_GPU_THREADS = 256, CTI_GPU_MOST_BUFFERS = 240, CTI_GPU_MOST_SOURCES = 6 };

typedef struct cti_gpu_limits {
    bool is_cuda;
    bool is_cpu; /* an OpenCL device that runs a group's threads one after another */
    bool has_float64;
    int units;           /* multiprocessors */
    size_t shared_bytes; /* for one group: at least 16 KB */
    /* For a launch's struct and its buffers, which take `buffer_bytes` each: at least 1000. */
    size_t parameter_bytes, buffer_bytes;
} cti_gpu_limits;

const cti_gpu_limits *cti_gpu_limits_now(void);
ct_status cti_gpu_refuse_float64(void); /* for a device without it */

/* ---- Functions. They last for good, and NULL is a failure, which a launch passes on. ---- */

typedef struct cti_gpu_function cti_gpu_function;

typedef struct cti_gpu_code {
    const char *entry; /* ENTRY_<entry> is defined, so that #ifdef can leave other kernels out */
    const char *sources[CTI_GPU_MOST_SOURCES]; /* joined in order, after the prelude */
} cti_gpu_code;

/* `code` is static. The format gives macros, as in "T=f32 WIDTH=4", in under 256 bytes. Sizes are
 * never among them: they are parameters, so that a new shape compiles nothing. */
cti_gpu_function *cti_gpu_find(const cti_gpu_code *code, const char *definitions, ...)
    CTI_PRINTF(2);

/* The first time that it sees `code` with these bytes of `key`, `print` adds what goes after the
 * sources of `code`, which may be none. */
typedef void cti_gpu_printer(cti_buffer *source, const void *context);
cti_gpu_function *cti_gpu_find_printed(const cti_gpu_code *code, const void *key, size_t key_bytes,
                                       cti_gpu_printer *print, const void *context);

/* The prelude's name for a stored element: b8, u8, i8, i16, i32, i64, f16, bf16, f32 or f64. */
const char *cti_gpu_type(ct_dtype dtype);

/* ---- Launching ---- */

/* Queues `groups` groups, from 0 to 2^31 - 1. `threads` is the source's THREADS. `buffers` are the
 * kernel's BUFFERs in order: addresses such as cti_data gives, or NULL. The struct is copied. */
ct_status cti_gpu_launch(cti_gpu_function *function, int64_t groups, int threads,
                         const void *const *buffers, int buffer_count, const void *parameters,
                         size_t parameter_bytes);

#define CTI_GPU_LAUNCH(function, groups, buffer_array, parameters)                                 \
    cti_gpu_launch(function, groups, CTI_GPU_THREADS, buffer_array,                                \
                   (int)(sizeof(buffer_array) / sizeof(void *)), parameters, sizeof *(parameters))

static inline int64_t cti_gpu_ceil_div(int64_t count, int64_t step) {
    return (count + step - 1) / step;
}

/* For a kernel that goes over `count` items with FOR_EACH. */
static inline int64_t cti_gpu_groups(int64_t count) {
    enum { MOST = 1 << 20 };
    int64_t groups = cti_gpu_ceil_div(count, CTI_GPU_THREADS);
    return groups < MOST ? groups : MOST;
}

/* `bytes` is a power of two up to 128, to which every block is aligned. */
static inline bool cti_gpu_is_aligned(const void *address, size_t bytes) {
    return ((uintptr_t)address & (bytes - 1)) == 0;
}

/* A number in a parameter struct, where a double would need float64. REAL reads it. */
typedef struct cti_gpu_real {
    double wide;
    float narrow, unused;
} cti_gpu_real;

static inline cti_gpu_real cti_gpu_real_of(double value) {
    return (cti_gpu_real){value, (float)value, 0};
}

/* Uninitialized device memory, or NULL. It may be freed as soon as its last use is queued. */
char *cti_gpu_alloc(size_t bytes);
void cti_gpu_free(char *address); /* NULL is ignored */

/* Row-major and uninitialized, always with data. End it with cti_unref. */
ct_tensor *cti_gpu_empty(ct_dtype dtype, int rank, const int64_t *shape);

/* ---- Faults ----
 * Once a kernel has raised one, later kernels do nothing until it has been reported. So a kernel
 * that checks indices, followed by one that uses them, writes nothing if one is bad. */

/* Call it after queueing a kernel that may raise a fault. It waits, and fails as the CPU would.
 * With `defers_faults` it returns at once, and the next download or synchronize fails instead. */
ct_status cti_gpu_check_fault(void);

/* ---- For the rest of the library, and for tests ---- */

ct_status cti_gpu_run_loop(const cti_loop *loop, ct_tensor *const *inputs,
                           ct_tensor *const *outputs);

/* How many functions this process has made, and how many of them were not in the cache on disk.
 *
 * If COTAN_DUMP_KERNELS names a folder, each one's whole source is also written there, as
 * ENTRY-HASH.cl. The same text is OpenCL C and CUDA C++. */
extern atomic_long cti_gpu_functions_made, cti_gpu_functions_compiled;

#endif
