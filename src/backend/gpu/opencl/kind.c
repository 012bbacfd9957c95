/* Finds and opens OpenCL's devices. */
#include "backend/gpu/opencl/opencl.h"
#include "base/library.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 16, TEXT_BYTES = 1024, LEAST_SHARED_BYTES = 16 << 10 };

enum { LEAST_CLBLAST_WORK = 1 << 27 };

cti_opencl_api cti_cl;
static cti_opencl found[MOST_DEVICES];
static int found_count;

static ct_status load_library(void) {
#ifdef __APPLE__
    void *library = cti_open_library("/System/Library/Frameworks/OpenCL.framework/OpenCL");
#else
    void *library = cti_open_library("libOpenCL.so.1");
#endif
    if (!library)
        return cti_add_error_context("no OpenCL loader was found");
#define NAME(result, name, ...) "cl" #name "\0"
    return cti_find_functions(library, CTI_OPENCL_FUNCTIONS(NAME), &cti_cl) == CT_OK
               ? CT_OK
               : cti_add_error_context("the OpenCL loader is older than version 1.2");
}

static void add_devices(cl_platform_id platform, uint64_t type) {
    cl_device_id ids[MOST_DEVICES];
    uint32_t count = 0;
    if (cti_cl.GetDeviceIDs(platform, type, MOST_DEVICES, ids, &count) != CTI_CL_SUCCESS)
        return;
    for (uint32_t i = 0; i < count && found_count < MOST_DEVICES; i++) {
        int place = 0; /* a device may be of several types */
        while (place < found_count && found[place].id != ids[i])
            place++;
        if (place < found_count)
            continue;
        found_count++;
        found[place].platform = platform;
        found[place].id = ids[i];
        found[place].gpu.limits.is_cpu = type == CTI_CL_DEVICE_TYPE_CPU;
    }
}

static ct_status find_devices(void) {
    CTI_TRY(cti_cl.Finish ? CT_OK : load_library()); /* the last function to be found */
    cl_platform_id platforms[MOST_PLATFORMS];
    uint32_t count = 0;
    if (cti_cl.GetPlatformIDs(MOST_PLATFORMS, platforms, &count) != CTI_CL_SUCCESS || count == 0)
        return cti_fail(CT_ERROR_DEVICE,
                        "no OpenCL driver is installed: the loader finds no platform");
    static const uint64_t types[] = {CTI_CL_DEVICE_TYPE_GPU, CTI_CL_DEVICE_TYPE_ACCELERATOR,
                                     CTI_CL_DEVICE_TYPE_CPU};
    for (size_t type = 0; type < sizeof types / sizeof *types; type++)
        for (uint32_t i = 0; i < count && i < MOST_PLATFORMS; i++)
            add_devices(platforms[i], types[type]);
    return found_count ? CT_OK : cti_fail(CT_ERROR_DEVICE, "the OpenCL drivers find no device");
}

static int count_devices(const cti_device_kind *kind) {
    (void)kind;
    return cti_gpu_check_process() == CT_OK && (found_count || find_devices() == CT_OK)
               ? found_count
               : 0;
}

/* For an answer of 4 or 8 bytes. It is 0 if the driver gives none. */
static uint64_t ask_number(const cti_opencl *cl, uint32_t question) {
    union {
        uint64_t wide;
        uint32_t narrow;
    } answer = {0};
    size_t bytes = 0;
    (void)cti_cl.GetDeviceInfo(cl->id, question, sizeof answer, &answer, &bytes);
    return bytes == sizeof answer.wide ? answer.wide : answer.narrow;
}

static ct_status describe(cti_opencl *cl, ct_device *device) {
    char name[TEXT_BYTES] = "", version[TEXT_BYTES] = "", driver[TEXT_BYTES] = "",
         platform[TEXT_BYTES] = "";
    (void)cti_cl.GetDeviceInfo(cl->id, CTI_CL_DEVICE_NAME, TEXT_BYTES - 1, name, NULL);
    (void)cti_cl.GetDeviceInfo(cl->id, CTI_CL_DEVICE_VERSION, TEXT_BYTES - 1, version, NULL);
    (void)cti_cl.GetDeviceInfo(cl->id, CTI_CL_DRIVER_VERSION, TEXT_BYTES - 1, driver, NULL);
    (void)cti_cl.GetPlatformInfo(cl->platform, CTI_CL_PLATFORM_VERSION, TEXT_BYTES - 1, platform,
                                 NULL);
    if (strncmp(version, "OpenCL 1.0", 10) == 0 || strncmp(version, "OpenCL 1.1", 10) == 0)
        return cti_fail(CT_ERROR_DEVICE, "%s has %.10s, and 1.2 is needed", name, version);
    cl->options =
        ask_number(cl, CTI_CL_DEVICE_SINGLE_FP_CONFIG) & CTI_CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT
            ? "-w -cl-std=CL1.2 -cl-fp32-correctly-rounded-divide-sqrt"
            : "-w -cl-std=CL1.2";
    (void)snprintf(device->description, sizeof device->description, "%.127s", name);
    (void)snprintf(cl->gpu.identity, sizeof cl->gpu.identity, "%.127s|%.100s|%.60s|%.150s|%.60s",
                   name, version, driver, platform, cl->options);
    return CT_OK;
}

static ct_status read_limits(cti_opencl *cl, ct_device *device) {
    cti_gpu_limits *limits = &cl->gpu.limits;
    limits->has_float64 = ask_number(cl, CTI_CL_DEVICE_DOUBLE_FP_CONFIG) != 0;
    limits->units = (int)ask_number(cl, CTI_CL_DEVICE_MAX_COMPUTE_UNITS);
    limits->shared_bytes = ask_number(cl, CTI_CL_DEVICE_LOCAL_MEM_SIZE);
    limits->buffer_bytes = 2 * sizeof(uint64_t);
    size_t parameter_bytes = ask_number(cl, CTI_CL_DEVICE_MAX_PARAMETER_SIZE);
    limits->parameter_bytes = parameter_bytes - limits->buffer_bytes; /* the fault record's */
    cl->largest_block = ask_number(cl, CTI_CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    device->total_bytes = ask_number(cl, CTI_CL_DEVICE_GLOBAL_MEM_SIZE);
    if (!ask_number(cl, CTI_CL_DEVICE_COMPILER_AVAILABLE))
        return cti_fail(CT_ERROR_DEVICE, "the driver of %s has no compiler", device->description);
    if (ask_number(cl, CTI_CL_DEVICE_MAX_WORK_GROUP_SIZE) < CTI_GPU_THREADS ||
        limits->shared_bytes < LEAST_SHARED_BYTES || parameter_bytes < 1024)
        return cti_fail(CT_ERROR_DEVICE,
                        "%s cannot run work-groups of %d items with %d bytes of local memory and "
                        "1024 of arguments",
                        device->description, CTI_GPU_THREADS, LEAST_SHARED_BYTES);
    return CT_OK;
}

/* A driver's threads may crash if its libraries are torn down while they work. */
static void finish_queues(void) {
    for (int i = 0; i < found_count && cti_gpu_check_process() == CT_OK; i++)
        if (found[i].queue)
            (void)cti_cl.Finish(found[i].queue);
}

static ct_status open_device(const cti_device_kind *kind, int index, ct_device *device) {
    (void)kind;
    cti_opencl *cl = &found[index];
    CTI_TRY(describe(cl, device));
    CTI_TRY(read_limits(cl, device));
    int32_t code = CTI_CL_SUCCESS;
    const intptr_t properties[] = {CTI_CL_CONTEXT_PLATFORM, (intptr_t)cl->platform, 0};
    if (!cl->context)
        cl->context = cti_cl.CreateContext(properties, 1, &cl->id, NULL, NULL, &code);
    CTI_TRY(cti_opencl_check(code, "make a context"));
    if (!cl->queue)
        cl->queue = cti_cl.CreateCommandQueue(cl->context, cl->id, 0, &code);
    CTI_TRY(cti_opencl_check(code, "make a queue"));
    (void)atexit(finish_queues);
    cl->gpu.dialect = &cti_opencl_dialect;
    /* CLBlast takes seconds to compile. On PoCL it is then slower than our own kernel as well. */
    cl->gpu.least_gemm_work = cl->gpu.limits.is_cpu ? (double)INFINITY : LEAST_CLBLAST_WORK;
    cl->gpu.gemm_lacks_halves = true;
    device->state = cl;
    return cti_gpu_start(device);
}

const cti_device_kind cti_opencl_kind = {"opencl", count_devices, open_device};
