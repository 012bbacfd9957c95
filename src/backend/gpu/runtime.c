/* Starts a GPU, launches its kernels, and reports their faults. */
#include "backend/gpu/faults.h"
#include "backend/gpu/functions.h"
#include "backend/gpu/kernels/copy_bytes.h"
#include "tensor/device_memory.h"
#include <string.h>

/* ---- Forks ---- */

static bool is_forked;

static void note_fork(void) {
    is_forked = true;
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

ct_status cti_gpu_check_process(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    return is_forked ? cti_fail(CT_ERROR_DEVICE,
                                "a forked process cannot use a GPU driver that its parent has "
                                "loaded; start a new program instead, as Python's 'spawn' does")
                     : CT_OK;
}

/* ---- Faults ---- */

static const cti_driver *raw_driver(const ct_device *device) {
    return &((const cti_gpu *)device->state)->dialect->driver;
}

static ct_status clear_fault(ct_device *device) {
    const cti_gpu *gpu = device->state;
    return raw_driver(device)->upload(device, (cti_spot){gpu->fault_block, 0}, &(cti_gpu_fault){0},
                                      sizeof(cti_gpu_fault));
}

static ct_status report_fault(ct_device *device) {
    cti_gpu *gpu = device->state;
    if (!gpu->may_have_fault)
        return CT_OK;
    cti_gpu_fault fault;
    CTI_TRY(raw_driver(device)->download(device, &fault, (cti_spot){gpu->fault_block, 0},
                                         sizeof fault));
    CTI_TRY(fault.kind == CTI_NO_FAULT ? CT_OK : clear_fault(device));
    gpu->may_have_fault = false;
    return cti_gpu_report(&fault);
}

ct_status cti_gpu_check_fault(void) {
    CTI_TRY(cti_gpu_check_process());
    ct_device *device = cti_gpu_device_now();
    cti_gpu *gpu = device->state;
    gpu->may_have_fault = true;
    gpu->has_deferred |= device->defers_faults;
    return device->defers_faults ? CT_OK : report_fault(device);
}

/* ---- Launching ---- */

static ct_status launch(ct_device *device, cti_gpu_function *function, int64_t groups, int threads,
                        const cti_spot *spots, int count, const void *parameters, size_t bytes) {
    if (!function)
        return cti_failed();
    CTI_TRY(cti_gpu_check_process());
    if (groups > INT32_MAX)
        return cti_fail(CT_ERROR_VALUE, "the tensors are too large for a kernel of %s",
                        device->name);
    const cti_gpu *gpu = device->state;
    return groups > 0 ? gpu->dialect->launch(device, function->handle, groups, threads, spots,
                                             count, parameters, bytes)
                      : CT_OK;
}

ct_status cti_gpu_launch(cti_gpu_function *function, int64_t groups, int threads,
                         const void *const *buffers, int buffer_count, const void *parameters,
                         size_t parameter_bytes) {
    cti_spot spots[CTI_GPU_MOST_BUFFERS + 1];
    if (buffer_count > CTI_GPU_MOST_BUFFERS)
        return cti_fail(CT_ERROR_DEVICE, "a kernel takes at most %d tensors", CTI_GPU_MOST_BUFFERS);
    spots[0] = (cti_spot){cti_gpu_now()->fault_block, 0};
    for (int i = 0; i < buffer_count; i++)
        spots[i + 1] = cti_spot_of(buffers[i]);
    return launch(cti_gpu_device_now(), function, groups, threads, spots, buffer_count + 1,
                  parameters, parameter_bytes);
}

/* ---- The dialect's driver, made to know of forks and faults ---- */

static void *allocate(ct_device *device, size_t bytes) {
    return cti_gpu_check_process() == CT_OK ? raw_driver(device)->allocate(device, bytes) : NULL;
}

static void release(ct_device *device, void *block) {
    if (!is_forked)
        raw_driver(device)->release(device, block);
}

static ct_status upload(ct_device *device, cti_spot to, const void *from, size_t bytes) {
    CTI_TRY(cti_gpu_check_process());
    return raw_driver(device)->upload(device, to, from, bytes);
}

static ct_status copy_unless_faulty(ct_device *device, cti_spot to, cti_spot from, size_t bytes) {
    extern const char cti_gpu_source_copy_bytes[];
    static const cti_gpu_code code = {"copy_bytes", {cti_gpu_source_copy_bytes}};
    copy_parameters p = {.bytes = (int64_t)bytes};
    p.packs = (to.offset | from.offset) % COPY_PACK_BYTES ? 0 : p.bytes / COPY_PACK_BYTES;
    cti_spot spots[] = {{((cti_gpu *)device->state)->fault_block, 0}, from, to};
    int outer = cti_enter_device(device->id);
    cti_gpu_function *function = cti_gpu_find(&code, "%s", "");
    cti_enter_device(outer);
    return launch(device, function, cti_gpu_groups(p.packs ? p.packs : p.bytes), CTI_GPU_THREADS,
                  spots, 3, &p, sizeof p);
}

/* After a fault, the driver's own copy would put unwritten memory over good values. */
static ct_status copy(ct_device *device, cti_spot to, cti_spot from, size_t bytes) {
    CTI_TRY(cti_gpu_check_process());
    return ((cti_gpu *)device->state)->may_have_fault || device->recording
               ? copy_unless_faulty(device, to, from, bytes)
               : raw_driver(device)->copy(device, to, from, bytes);
}

static ct_status download(ct_device *device, void *to, cti_spot from, size_t bytes) {
    CTI_TRY(cti_gpu_check_process());
    CTI_TRY(report_fault(device));
    return raw_driver(device)->download(device, to, from, bytes);
}

static ct_status synchronize(ct_device *device) {
    CTI_TRY(cti_gpu_check_process());
    /* Reading the record waits for the queue too. */
    return ((cti_gpu *)device->state)->may_have_fault ? report_fault(device)
                                                      : raw_driver(device)->synchronize(device);
}

/* A recording may hold kernels that raise faults, or be replayed after some. */
static ct_status expect_faults(ct_device *device) {
    cti_gpu *gpu = device->state;
    gpu->may_have_fault |= gpu->has_deferred;
    return cti_gpu_check_process();
}

static ct_status begin_recording(ct_device *device) {
    CTI_TRY(expect_faults(device));
    return raw_driver(device)->begin_recording(device);
}

static ct_status replay(ct_device *device, void *recording) {
    CTI_TRY(expect_faults(device));
    return raw_driver(device)->replay(device, recording);
}

static void free_recording(ct_device *device, void *recording) {
    if (!is_forked)
        raw_driver(device)->free_recording(device, recording);
}

/* ---- Starting ---- */

/* The build lists each file's table, which ends with a nameless entry: see cmake/tables.cmake. */
#define TABLE(name) extern const cti_kernel name[];
#include "gpu_kernel_tables.h"
#undef TABLE

static const cti_kernel *find_kernel(const char *op) {
    static const cti_kernel *const tables[] = {
#define TABLE(name) name,
#include "gpu_kernel_tables.h"
#undef TABLE
        NULL,
    };
    for (const cti_kernel *const *table = tables; *table; table++)
        for (const cti_kernel *kernel = *table; kernel->op; kernel++)
            if (strcmp(kernel->op, op) == 0)
                return kernel;
    return NULL;
}

ct_status cti_gpu_start(ct_device *device) {
    static const cti_backend backend = {.run_loop = cti_gpu_run_loop, .find_kernel = find_kernel};
    cti_gpu *gpu = device->state;
    const cti_driver *raw = raw_driver(device);
    gpu->driver = (cti_driver){.allocate = allocate,
                               .release = release,
                               .upload = upload,
                               .copy = copy,
                               .download = download,
                               .synchronize = synchronize};
    if (raw->begin_recording) {
        gpu->driver.begin_recording = begin_recording;
        gpu->driver.end_recording = raw->end_recording;
        gpu->driver.replay = replay;
        gpu->driver.free_recording = free_recording;
    }
    device->driver = &gpu->driver;
    device->backend = &backend;
    device->lacks_float64 = !gpu->limits.has_float64;
    if (!gpu->fault_block)
        gpu->fault_block = raw->allocate(device, sizeof(cti_gpu_fault));
    return gpu->fault_block ? clear_fault(device) : cti_failed();
}

/* ---- What kernels call ---- */

const cti_gpu_limits *cti_gpu_limits_now(void) {
    return &cti_gpu_now()->limits;
}

char *cti_gpu_alloc(size_t bytes) {
    return cti_device_alloc(cti_gpu_device_now(), bytes);
}

void cti_gpu_free(char *address) {
    cti_device_free(cti_gpu_device_now(), address);
}

ct_tensor *cti_gpu_empty(ct_dtype dtype, int rank, const int64_t *shape) {
    cti_layout layout;
    if (cti_layout_init(&layout, dtype, rank, shape) != CT_OK)
        return NULL;
    cti_storage *storage =
        cti_storage_new_on(cti_entered_device, (size_t)cti_span(&layout) * cti_itemsize(dtype));
    ct_tensor *tensor = storage ? cti_tensor_over(storage, &layout) : NULL;
    cti_storage_unref(storage);
    return tensor;
}
