/* Memory, programs and launches in OpenCL. */
#include "backend/gpu/opencl/opencl.h"
#include "base/memory.h"
#include <inttypes.h>
#include <string.h>

ct_status cti_opencl_check(int32_t code, const char *action) {
    if (code == CTI_CL_SUCCESS)
        return CT_OK;
    if (code == CTI_CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CTI_CL_OUT_OF_HOST_MEMORY)
        return cti_fail(CT_ERROR_MEMORY, "OpenCL could not %s, for lack of memory", action);
    return cti_fail(CT_ERROR_DEVICE, "OpenCL could not %s (error %d)", action, (int)code);
}

/* ---- The queue ---- */

static ct_status synchronize(ct_device *device) {
    cti_opencl *cl = device->state;
    cl->queued = 0;
    return cti_opencl_check(cti_cl.Finish(cl->queue), "finish its work");
}

/* A driver need not start work until it is flushed, and may queue it without bound. */
static ct_status count_queued(ct_device *device) {
    enum { PER_FLUSH = 16, PER_WAIT = 2048 };
    cti_opencl *cl = device->state;
    if (++cl->queued == PER_WAIT)
        return synchronize(device);
    return cl->queued % PER_FLUSH ? CT_OK
                                  : cti_opencl_check(cti_cl.Flush(cl->queue), "start its work");
}

/* ---- Memory ---- */

/* Drivers find the memory at a buffer's first use, so that is made to happen here. */
static cl_mem new_buffer(cti_opencl *cl, size_t bytes, int32_t *code) {
    cl_mem buffer = cti_cl.CreateBuffer(cl->context, CTI_CL_MEM_READ_WRITE, bytes, NULL, code);
    if (buffer)
        *code = cti_cl.EnqueueFillBuffer(cl->queue, buffer, &(uint32_t){0}, sizeof(uint32_t), 0,
                                         sizeof(uint32_t), 0, NULL, NULL);
    if (buffer && *code != CTI_CL_SUCCESS)
        (void)cti_cl.ReleaseMemObject(buffer);
    return *code == CTI_CL_SUCCESS ? buffer : NULL;
}

static void *allocate(ct_device *device, size_t bytes) {
    cti_opencl *cl = device->state;
    if (bytes > cl->largest_block)
        return cti_fail_null(CT_ERROR_MEMORY, "one allocation can have at most %" PRIu64 " bytes",
                             cl->largest_block);
    if (cl->allocated + bytes > device->total_bytes)
        return cti_fail_null(CT_ERROR_MEMORY, "it has %zu bytes", device->total_bytes);
    int32_t code;
    cl_mem buffer = new_buffer(cl, bytes, &code);
    if (!buffer && synchronize(device) == CT_OK) /* the queue may hold released buffers */
        buffer = new_buffer(cl, bytes, &code);
    if (code == CTI_CL_OUT_OF_RESOURCES || code == CTI_CL_INVALID_BUFFER_SIZE)
        code = CTI_CL_MEM_OBJECT_ALLOCATION_FAILURE;
    cl->allocated += cti_opencl_check(code, "make a buffer") == CT_OK ? bytes : 0;
    return buffer;
}

static void release(ct_device *device, void *block) {
    cti_opencl *cl = device->state;
    size_t bytes = 0;
    (void)cti_cl.GetMemObjectInfo(block, CTI_CL_MEM_SIZE, sizeof bytes, &bytes, NULL);
    (void)cti_cl.ReleaseMemObject(block);
    cl->allocated -= bytes;
}

static ct_status copy(ct_device *device, cti_spot to, cti_spot from, size_t bytes) {
    const cti_opencl *cl = device->state;
    CTI_TRY(cti_opencl_check(cti_cl.EnqueueCopyBuffer(cl->queue, from.block, to.block, from.offset,
                                                      to.offset, bytes, 0, NULL, NULL),
                             "copy memory"));
    return count_queued(device);
}

/* A blocking write waits for the whole queue, so a small one goes through a buffer of its own. */
static ct_status upload(ct_device *device, cti_spot to, const void *from, size_t bytes) {
    enum { MOST_STAGED = 64 << 10 };
    const cti_opencl *cl = device->state;
    cl_mem staged =
        bytes <= MOST_STAGED && cl->queued > 0
            ? cti_cl.CreateBuffer(cl->context, CTI_CL_MEM_COPY_HOST_PTR, bytes, (void *)from, NULL)
            : NULL;
    if (!staged)
        return cti_opencl_check(cti_cl.EnqueueWriteBuffer(cl->queue, to.block, true, to.offset,
                                                          bytes, from, 0, NULL, NULL),
                                "write to the device");
    ct_status status = copy(device, to, (cti_spot){staged, 0}, bytes);
    (void)cti_cl.ReleaseMemObject(staged);
    return status;
}

static ct_status download(ct_device *device, void *to, cti_spot from, size_t bytes) {
    cti_opencl *cl = device->state;
    cl->queued = 0;
    return cti_opencl_check(cti_cl.EnqueueReadBuffer(cl->queue, from.block, true, from.offset,
                                                     bytes, to, 0, NULL, NULL),
                            "read from the device");
}

/* ---- Programs ---- */

typedef struct function {
    cl_kernel kernel;
    uint64_t sizes_launched; /* a bit for each power of two */
} function;

static void report_log(const cti_opencl *cl, cl_program program, const char *entry) {
    size_t bytes = 0;
    (void)cti_cl.GetProgramBuildInfo(program, cl->id, CTI_CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = cti_alloc(bytes + 1);
    if (!log)
        return;
    memset(log, 0, bytes + 1);
    (void)cti_cl.GetProgramBuildInfo(program, cl->id, CTI_CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    cti_report(CT_ERROR_DEVICE, "OpenCL could not compile the kernel %s: %s", entry, log);
    cti_free(log, bytes + 1);
}

static void add_binary(cl_program program, cti_buffer *binary) {
    size_t bytes = 0;
    (void)cti_cl.GetProgramInfo(program, CTI_CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL);
    if (bytes > 0 && cti_reserve(&binary->text, &binary->capacity, bytes, 1) == CT_OK &&
        cti_cl.GetProgramInfo(program, CTI_CL_PROGRAM_BINARIES, sizeof binary->text, &binary->text,
                              NULL) == CTI_CL_SUCCESS)
        binary->length = bytes;
}

/* It releases the program, which the kernel then keeps. */
static function *build(const cti_opencl *cl, cl_program program, const char *entry,
                       cti_buffer *binary) {
    int32_t code = cti_cl.BuildProgram(program, 1, &cl->id, cl->options, NULL, NULL);
    cl_kernel kernel = code == CTI_CL_SUCCESS ? cti_cl.CreateKernel(program, entry, &code) : NULL;
    if (code == CTI_CL_BUILD_PROGRAM_FAILURE)
        report_log(cl, program, entry);
    else if (cti_opencl_check(code, "make a kernel") == CT_OK && binary)
        add_binary(program, binary);
    (void)cti_cl.ReleaseProgram(program);
    function *built = kernel ? cti_alloc(sizeof *built) : NULL;
    if (built)
        *built = (function){.kernel = kernel};
    else if (kernel)
        (void)cti_cl.ReleaseKernel(kernel);
    return built;
}

static void *compile(ct_device *device, const char *source, const char *entry, cti_buffer *binary) {
    const cti_opencl *cl = device->state;
    int32_t code;
    cl_program program = cti_cl.CreateProgramWithSource(cl->context, 1, &source, NULL, &code);
    return cti_opencl_check(code, "make a program") == CT_OK ? build(cl, program, entry, binary)
                                                             : NULL;
}

static void *load(ct_device *device, const char *binary, size_t bytes, const char *entry) {
    const cti_opencl *cl = device->state;
    const unsigned char *content = (const unsigned char *)binary;
    cl_program program =
        cti_cl.CreateProgramWithBinary(cl->context, 1, &cl->id, &bytes, &content, NULL, NULL);
    return program ? build(cl, program, entry, NULL) : NULL;
}

static ct_status launch(ct_device *device, void *handle, int64_t groups, int threads,
                        const cti_spot *buffers, int buffer_count, const void *parameters,
                        size_t parameter_bytes) {
    const cti_opencl *cl = device->state;
    function *built = handle;
    cl_kernel kernel = built->kernel;
    uint32_t place = 0;
    int32_t code = CTI_CL_SUCCESS;
    for (int i = 0; i < buffer_count && code == CTI_CL_SUCCESS; i++) {
        int64_t offset = (int64_t)buffers[i].offset;
        code = cti_cl.SetKernelArg(kernel, place++, sizeof(cl_mem), &buffers[i].block);
        if (code == CTI_CL_SUCCESS)
            code = cti_cl.SetKernelArg(kernel, place++, sizeof offset, &offset);
    }
    if (code == CTI_CL_SUCCESS)
        code = cti_cl.SetKernelArg(kernel, place, parameter_bytes, parameters);
    CTI_TRY(cti_opencl_check(code, "pass a kernel its arguments"));
    size_t group = (size_t)threads, all = (size_t)groups * group;
    CTI_TRY(cti_opencl_check(
        cti_cl.EnqueueNDRangeKernel(cl->queue, kernel, 1, NULL, &all, &group, 0, NULL, NULL),
        "launch a kernel"));
    /* PoCL compiles again at a kernel's first launch on a small or a large grid. Its thread would
     * crash if the process exited meanwhile, since LLVM is torn down before any handler of ours. */
    uint64_t size = (uint64_t)1 << __builtin_clzll(all);
    bool may_compile = cl->gpu.limits.is_cpu && !(built->sizes_launched & size);
    built->sizes_launched |= size;
    return may_compile ? synchronize(device) : count_queued(device);
}

const cti_gpu_dialect cti_opencl_dialect = {
    .driver = {.allocate = allocate,
               .release = release,
               .upload = upload,
               .copy = copy,
               .download = download,
               .synchronize = synchronize},
    .compile = compile,
    .load = load,
    .launch = launch,
    .gemm = cti_opencl_gemm,
};
