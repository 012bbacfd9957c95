/* From source to a function on the card, by NVRTC. */
#include "backend/gpu/cuda/cuda.h"
#include "base/memory.h"
#include <stdio.h>
#include <string.h>

static ct_status nvrtc_status(const char *call, unsigned result) {
    if (result == 0)
        return CT_OK;
    ct_status status = result == CTI_NVRTC_ERROR_OUT_OF_MEMORY ? CT_ERROR_MEMORY : CT_ERROR_DEVICE;
    return cti_fail(status, "%s: %s", call, cti_nvrtc.nvrtcGetErrorString(result));
}

#define NVRTC(call, ...) nvrtc_status(#call, cti_nvrtc.call(__VA_ARGS__))

/* The newest architecture that NVRTC knows and the card can run, or 0. */
static ct_status find_architecture(int capability, int *best) {
    int count;
    CTI_TRY(NVRTC(nvrtcGetNumSupportedArchs, &count));
    int *known = cti_alloc((size_t)count * sizeof(int));
    ct_status status = known ? NVRTC(nvrtcGetSupportedArchs, known) : CT_ERROR_MEMORY;
    *best = 0;
    for (int i = 0; status == CT_OK && i < count; i++)
        if (known[i] <= capability && known[i] > *best)
            *best = known[i];
    cti_free(known, (size_t)count * sizeof(int));
    return status;
}

ct_status cti_cuda_choose_target(cti_cuda *cuda) {
    static const char *const options[] = {CTI_NVRTC_OPTIONS};
    int major, minor, best;
    CTI_TRY(NVRTC(nvrtcVersion, &major, &minor));
    CTI_TRY(find_architecture(cuda->capability, &best));
    if (!best)
        return cti_fail(CT_ERROR_DEVICE, "NVRTC %d.%d is too new for a card of capability %d.%d",
                        major, minor, cuda->capability / 10, cuda->capability % 10);
    /* The driver finishes PTX for a card that is newer than NVRTC. */
    cuda->makes_ptx = best != cuda->capability;
    (void)snprintf(cuda->architecture, sizeof cuda->architecture, "--gpu-architecture=%s_%d",
                   cuda->makes_ptx ? "compute" : "sm", best);
    char *end = cuda->gpu.identity;
    end += sprintf(end, "NVRTC %d.%d %s", major, minor, cuda->architecture);
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        end += sprintf(end, " %s", options[i]);
    return CT_OK;
}

static void *load_image(const cti_cuda *cuda, const char *image, const char *entry) {
    if (cti_cuda_enter(cuda) != CT_OK)
        return NULL;
    cu_module module;
    cu_function function = NULL;
    ct_status status = CTI_CU(cuModuleLoadData, &module, image);
    if (status == CT_OK && (status = CTI_CU(cuModuleGetFunction, &function, module, entry)))
        (void)cti_cu.cuModuleUnload(module);
    return cti_cuda_leave(status) == CT_OK ? function : NULL;
}

/* The copy is aligned for the fields of a cubin, and ends as PTX must. */
void *cti_cuda_load(ct_device *device, const char *binary, size_t bytes, const char *entry) {
    char *image = cti_alloc(bytes + 1);
    if (!image)
        return NULL;
    memcpy(image, binary, bytes);
    image[bytes] = 0;
    void *function = load_image(device->state, image, entry);
    cti_free(image, bytes + 1);
    return function;
}

static ct_status build(const cti_cuda *cuda, cu_program program, const char *entry) {
    const char *const options[] = {cuda->architecture, CTI_NVRTC_OPTIONS};
    int count = (int)(sizeof options / sizeof *options);
    ct_status status = NVRTC(nvrtcCompileProgram, program, count, options);
    size_t bytes = 0;
    if (status != CT_ERROR_DEVICE || cti_nvrtc.nvrtcGetProgramLogSize(program, &bytes) || bytes < 2)
        return status;
    char *log = cti_alloc(bytes);
    if (log && cti_nvrtc.nvrtcGetProgramLog(program, log) == 0)
        cti_report(status, "NVRTC could not compile the kernel %s: %.600s", entry, log);
    cti_free(log, bytes);
    return cti_failed();
}

void *cti_cuda_compile(ct_device *device, const char *source, const char *entry,
                       cti_buffer *binary) {
    const cti_cuda *cuda = device->state;
    cu_program program;
    if (NVRTC(nvrtcCreateProgram, &program, source, entry, 0, NULL, NULL) != CT_OK)
        return NULL;
    size_t bytes = 0;
    ct_status status = build(cuda, program, entry);
    if (status == CT_OK)
        status = cuda->makes_ptx ? NVRTC(nvrtcGetPTXSize, program, &bytes)
                                 : NVRTC(nvrtcGetCUBINSize, program, &bytes);
    char *image = status == CT_OK ? cti_alloc(bytes) : NULL;
    if (image)
        status = cuda->makes_ptx ? NVRTC(nvrtcGetPTX, program, image)
                                 : NVRTC(nvrtcGetCUBIN, program, image);
    (void)cti_nvrtc.nvrtcDestroyProgram(&program);
    void *function = image && status == CT_OK ? load_image(cuda, image, entry) : NULL;
    if (function && binary)
        cti_buffer_add(binary, image, bytes);
    cti_free(image, bytes);
    return function;
}
