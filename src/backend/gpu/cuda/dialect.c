/* The kind "cuda": memory, copies, launches and graphs on one stream, by NVIDIA's driver API. */
#include "backend/gpu/cuda/cuda.h"
#include "base/memory.h"
#include <stdio.h>
#include <string.h>

enum {
    STAGE_BYTES = 2 << 20,
    STAGE_ALIGNMENT = 256,
    STATIC_SHARED_BYTES = 48 << 10,
    MOST_PARAMETER_BYTES = 4096,
};

/* Gives the status of `work`, which runs with the context current. */
#define WITHIN(cuda, work) (cti_cuda_enter(cuda) == CT_OK ? cti_cuda_leave(work) : cti_failed())

static cu_address address_of(cti_spot spot) {
    return spot.block ? (uintptr_t)spot.block + spot.offset : 0;
}

/* ---- Memory and copies ---- */

static void *allocate(ct_device *device, size_t bytes) {
    cu_address address = 0;
    if (WITHIN(device->state, CTI_CU(cuMemAlloc, &address, bytes)) != CT_OK)
        return NULL;
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* cuMemFree does not promise to wait. While recording, the stream is idle and may not be asked. */
static void release(ct_device *device, void *block) {
    const cti_cuda *cuda = device->state;
    if (cti_cu.cuCtxPushCurrent(cuda->context) != 0)
        return;
    if (!cuda->is_recording)
        (void)cti_cu.cuStreamSynchronize(cuda->stream);
    (void)cti_cu.cuMemFree((uintptr_t)block);
    (void)cti_cuda_leave(CT_OK);
}

/* Recorded work has not run, and a replay could not reach the host's memory again. */
static ct_status check_not_recording(cti_cuda *cuda) {
    if (!cuda->is_recording)
        return CT_OK;
    cuda->has_spoiled_recording = true;
    return cti_fail(CT_ERROR_DEVICE, "a CUDA graph cannot wait for the host or copy to or from it");
}

static ct_status next_stage(cti_cuda *cuda) {
    int next = (cuda->stage + 1) % CTI_CUDA_STAGES;
    CTI_TRY(CTI_CU(cuEventRecord, cuda->emptied[cuda->stage], cuda->stream));
    CTI_TRY(CTI_CU(cuEventSynchronize, cuda->emptied[next]));
    cuda->stage = next;
    cuda->staged_bytes = 0;
    return CT_OK;
}

/* Straight from the caller's memory, a copy might wait for the queue, or, if another library has
 * pinned that memory, read it after the caller has changed it. */
static ct_status stage_and_copy(cti_cuda *cuda, cu_address to, const char *from, size_t bytes) {
    for (size_t done = 0; done < bytes; done += STAGE_BYTES) {
        size_t piece = bytes - done < STAGE_BYTES ? bytes - done : STAGE_BYTES;
        if (cuda->staged_bytes + piece > STAGE_BYTES)
            CTI_TRY(next_stage(cuda));
        char *staged = cuda->stages + (size_t)cuda->stage * STAGE_BYTES + cuda->staged_bytes;
        cuda->staged_bytes += (piece + STAGE_ALIGNMENT - 1) / STAGE_ALIGNMENT * STAGE_ALIGNMENT;
        memcpy(staged, from + done, piece);
        CTI_TRY(CTI_CU(cuMemcpyHtoDAsync, to + done, staged, piece, cuda->stream));
    }
    return CT_OK;
}

static ct_status upload(ct_device *device, cti_spot to, const void *from, size_t bytes) {
    cti_cuda *cuda = device->state;
    CTI_TRY(check_not_recording(cuda));
    return WITHIN(cuda, stage_and_copy(cuda, address_of(to), from, bytes));
}

static ct_status copy(ct_device *device, cti_spot to, cti_spot from, size_t bytes) {
    const cti_cuda *cuda = device->state;
    return WITHIN(cuda,
                  CTI_CU(cuMemcpyDtoDAsync, address_of(to), address_of(from), bytes, cuda->stream));
}

static ct_status synchronize(ct_device *device) {
    cti_cuda *cuda = device->state;
    CTI_TRY(check_not_recording(cuda));
    return WITHIN(cuda, CTI_CU(cuStreamSynchronize, cuda->stream));
}

static ct_status download(ct_device *device, void *to, cti_spot from, size_t bytes) {
    cti_cuda *cuda = device->state;
    CTI_TRY(check_not_recording(cuda));
    CTI_TRY(WITHIN(cuda, CTI_CU(cuMemcpyDtoHAsync, to, address_of(from), bytes, cuda->stream)));
    return synchronize(device);
}

/* ---- Launches and graphs ---- */

static ct_status launch(ct_device *device, void *function, int64_t groups, int threads,
                        const cti_spot *buffers, int buffer_count, const void *parameters,
                        size_t parameter_bytes) {
    (void)parameter_bytes; /* the driver has each argument's size from the kernel */
    const cti_cuda *cuda = device->state;
    cu_address addresses[CTI_GPU_MOST_BUFFERS + 1];
    void *arguments[CTI_GPU_MOST_BUFFERS + 2];
    for (int i = 0; i < buffer_count; i++) {
        addresses[i] = address_of(buffers[i]);
        arguments[i] = &addresses[i];
    }
    arguments[buffer_count] = (void *)parameters;
    return WITHIN(cuda, CTI_CU(cuLaunchKernel, function, (unsigned)groups, 1, 1, (unsigned)threads,
                               1, 1, 0, cuda->stream, arguments, NULL));
}

/* The relaxed mode lets this thread allocate and load kernels meanwhile, and forbids other threads
 * nothing. */
static ct_status begin_recording(ct_device *device) {
    cti_cuda *cuda = device->state;
    CTI_TRY(synchronize(device));
    CTI_TRY(WITHIN(cuda,
                   CTI_CU(cuStreamBeginCapture, cuda->stream, CTI_CU_STREAM_CAPTURE_MODE_RELAXED)));
    cuda->is_recording = true;
    cuda->has_spoiled_recording = false;
    return CT_OK;
}

static ct_status instantiate(const cti_cuda *cuda, cu_executable *executable) {
    cu_graph graph = NULL;
    CTI_TRY(CTI_CU(cuStreamEndCapture, cuda->stream, &graph));
    ct_status status = cuda->has_spoiled_recording
                           ? cti_fail(CT_ERROR_DEVICE, "the recorded work needs the host")
                           : CTI_CU(cuGraphInstantiateWithFlags, executable, graph, 0);
    (void)cti_cu.cuGraphDestroy(graph);
    return status;
}

static void *end_recording(ct_device *device) {
    cti_cuda *cuda = device->state;
    cu_executable executable = NULL;
    cuda->is_recording = false;
    return WITHIN(cuda, instantiate(cuda, &executable)) == CT_OK ? executable : NULL;
}

static ct_status replay(ct_device *device, void *recording) {
    cti_cuda *cuda = device->state;
    CTI_TRY(check_not_recording(cuda));
    return WITHIN(cuda, CTI_CU(cuGraphLaunch, recording, cuda->stream));
}

/* The driver keeps a graph that is still running until it ends. */
static void free_recording(ct_device *device, void *recording) {
    const cti_cuda *cuda = device->state;
    if (cti_cu.cuCtxPushCurrent(cuda->context) != 0)
        return;
    (void)cti_cu.cuGraphExecDestroy(recording);
    (void)cti_cuda_leave(CT_OK);
}

static const cti_gpu_dialect dialect = {
    .driver = {allocate, release, upload, copy, download, synchronize, begin_recording,
               end_recording, replay, free_recording},
    .compile = cti_cuda_compile,
    .load = cti_cuda_load,
    .launch = launch,
    .gemm = cti_cuda_gemm,
    .convolve = cti_cuda_convolve,
};

/* ---- Opening ---- */

static int count_cards(const cti_device_kind *kind) {
    (void)kind;
    int count = 0;
    return cti_gpu_check_process() == CT_OK && cti_load_cuda(&count) == CT_OK ? count : 0;
}

/* Going without a library is only slower, so the description is where that shows. */
static bool is_usable(ct_device *device, const char *library, const char *problem) {
    size_t length = strlen(device->description);
    if (problem)
        (void)snprintf(device->description + length, sizeof device->description - length,
                       ", no %s (%s)", library, problem);
    return !problem;
}

static ct_status describe(ct_device *device, cti_cuda *cuda, int card) {
    int major, minor, units;
    CTI_TRY(CTI_CU(cuDeviceGetName, device->description, sizeof device->description, card));
    CTI_TRY(CTI_CU(cuDeviceTotalMem, &device->total_bytes, card));
    CTI_TRY(
        CTI_CU(cuDeviceGetAttribute, &units, CTI_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, card));
    CTI_TRY(CTI_CU(cuDeviceGetAttribute, &major, CTI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                   card));
    CTI_TRY(CTI_CU(cuDeviceGetAttribute, &minor, CTI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                   card));
    cuda->capability = 10 * major + minor;
    cuda->gpu.limits = (cti_gpu_limits){
        .is_cuda = true,
        .has_float64 = true,
        .units = units,
        .shared_bytes = STATIC_SHARED_BYTES,
        .parameter_bytes = MOST_PARAMETER_BYTES - sizeof(cu_address), /* less the fault record */
        .buffer_bytes = sizeof(cu_address),
    };
    cuda->has_cublas = is_usable(device, "cuBLAS", cti_load_cublas());
    cuda->has_cudnn = is_usable(device, "cuDNN", cti_load_cudnn());
    return CT_OK;
}

/* The stream does not block, so the default stream of other libraries never waits for it. */
static ct_status make_queue(cti_cuda *cuda) {
    CTI_TRY(CTI_CU(cuStreamCreate, &cuda->stream, CTI_CU_STREAM_NON_BLOCKING));
    for (int i = 0; i < CTI_CUDA_STAGES; i++)
        CTI_TRY(CTI_CU(cuEventCreate, &cuda->emptied[i], CTI_CU_EVENT_DISABLE_TIMING));
    return CTI_CU(cuMemHostAlloc, (void **)&cuda->stages, (size_t)CTI_CUDA_STAGES * STAGE_BYTES, 0);
}

static void give_up(cti_cuda *cuda, int card) {
    if (cuda->context && cti_cu.cuCtxPushCurrent(cuda->context) == 0) {
        if (cuda->stream) {
            (void)cti_cu.cuStreamSynchronize(cuda->stream);
            (void)cti_cu.cuStreamDestroy(cuda->stream);
        }
        for (int i = 0; i < CTI_CUDA_STAGES && cuda->emptied[i]; i++)
            (void)cti_cu.cuEventDestroy(cuda->emptied[i]);
        if (cuda->stages)
            (void)cti_cu.cuMemFreeHost(cuda->stages);
        (void)cti_cuda_leave(CT_OK);
    }
    if (cuda->context)
        (void)cti_cu.cuDevicePrimaryCtxRelease(card);
    cti_free(cuda, sizeof *cuda);
}

static ct_status start(ct_device *device, cti_cuda *cuda, int card) {
    CTI_TRY(describe(device, cuda, card));
    CTI_TRY(cti_cuda_choose_target(cuda));
    CTI_TRY(CTI_CU(cuDevicePrimaryCtxRetain, &cuda->context, card));
    CTI_TRY(WITHIN(cuda, make_queue(cuda)));
    device->state = cuda;
    return cti_gpu_start(device);
}

static ct_status open_card(const cti_device_kind *kind, int index, ct_device *device) {
    (void)kind;
    int card;
    CTI_TRY(CTI_CU(cuDeviceGet, &card, index));
    cti_cuda *cuda = cti_alloc(sizeof *cuda);
    if (!cuda)
        return CT_ERROR_MEMORY;
    *cuda = (cti_cuda){.gpu.dialect = &dialect};
    ct_status status = start(device, cuda, card);
    if (status != CT_OK)
        give_up(cuda, card);
    return status;
}

const cti_device_kind cti_cuda_kind = {.name = "cuda", .count = count_cards, .open = open_card};
