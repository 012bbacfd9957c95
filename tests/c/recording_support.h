/* Drivers that record and replay, as CUDA's does: the example plug-in's and a GPU's, wrapped. A
 * recorded call keeps its blocks and its by-value parameters. */
#ifndef COTAN_TESTS_RECORDING_SUPPORT_H
#define COTAN_TESTS_RECORDING_SUPPORT_H

#include "backend/gpu/dialect.h"
#include <cotan/plugin.h>
#include <stdlib.h>
#include <string.h>

typedef enum call_kind { MAP, REDUCE, GATHER, SCATTER, LAUNCH } call_kind;

typedef struct recorded_call {
    struct recorded_call *next;
    call_kind kind;
    void *target; /* the plug-in's device, or the GPU's function */
    int option, count;
    int64_t groups;
    ct_plugin_array arrays[4];
    cti_spot buffers[CTI_GPU_MOST_BUFFERS + 1];
    size_t parameter_bytes;
    char parameters[];
} recorded_call;

typedef struct driver_counts {
    int launches, uploads, waits, recordings, replays;
} driver_counts;

static driver_counts counted; /* of what reached the queue, with a replay as one */
static int live_recordings;
static bool refuses_to_record;
static recorded_call *open_recording, *last_call; /* the first only heads the list */
static const ct_plugin *inner_plugin;
static const cti_gpu_dialect *inner_dialect;

static inline ct_status perform(ct_device *device, const recorded_call *call) {
    const ct_plugin_array *arrays = call->arrays;
    switch (call->kind) {
    case MAP: return inner_plugin->map(call->target, call->option, arrays, arrays + 1, call->count);
    case REDUCE: return inner_plugin->reduce(call->target, call->option, arrays, arrays + 1);
    case GATHER: return inner_plugin->gather(call->target, arrays, arrays + 1, arrays + 2);
    case SCATTER:
        return inner_plugin->scatter(call->target, arrays, arrays + 1, arrays + 2, call->option);
    default:
        return inner_dialect->launch(device, call->target, call->groups, call->option,
                                     call->buffers, call->count, call->parameters,
                                     call->parameter_bytes);
    }
}

static inline recorded_call *new_call(call_kind kind, void *target, int option, size_t extra) {
    recorded_call *call = malloc(sizeof *call + extra);
    if (!call)
        abort();
    call->next = NULL;
    call->kind = kind;
    call->target = target;
    call->option = option;
    return call;
}

static inline ct_status submit(ct_device *device, recorded_call *call) {
    if (open_recording) {
        last_call = last_call->next = call;
        return CT_OK;
    }
    counted.launches++;
    ct_status status = perform(device, call);
    free(call);
    return status;
}

/* A recording cannot hold the host's memory, or a wait. */
static inline void count_outside_recordings(int *count) {
    if (open_recording)
        abort();
    ++*count;
}

/* ---- The driver's hooks ---- */

static inline ct_status begin_recording(ct_device *device) {
    (void)device;
    open_recording = last_call = new_call(MAP, NULL, 0, 0);
    live_recordings++;
    return CT_OK;
}

static inline void free_recording(ct_device *device, void *recording) {
    (void)device;
    for (recorded_call *call = recording, *next; call; call = next) {
        next = call->next;
        free(call);
    }
    live_recordings--;
}

static inline void *end_recording(ct_device *device) {
    recorded_call *made = open_recording;
    open_recording = NULL;
    counted.recordings++;
    if (!refuses_to_record)
        return made;
    free_recording(device, made);
    return cti_fail_null(CT_ERROR_DEVICE, "the recording failed");
}

static inline ct_status replay(ct_device *device, void *recording) {
    count_outside_recordings(&counted.replays);
    for (const recorded_call *call = ((recorded_call *)recording)->next; call; call = call->next)
        CTI_TRY(perform(device, call));
    return CT_OK;
}

static inline void add_hooks(cti_driver *driver) {
    driver->begin_recording = begin_recording;
    driver->end_recording = end_recording;
    driver->replay = replay;
    driver->free_recording = free_recording;
}

/* ---- A plug-in ---- */

static inline ct_status record_map(void *device, ct_plugin_op op, const ct_plugin_array *out,
                                   const ct_plugin_array *inputs, int count) {
    recorded_call *call = new_call(MAP, device, op, 0);
    call->arrays[0] = *out;
    for (call->count = 0; call->count < count; call->count++)
        call->arrays[1 + call->count] = inputs[call->count];
    return submit(NULL, call);
}

static inline ct_status submit_arrays(recorded_call *call, const ct_plugin_array *a,
                                      const ct_plugin_array *b, const ct_plugin_array *c) {
    call->arrays[0] = *a;
    call->arrays[1] = *b;
    call->arrays[2] = *c;
    return submit(NULL, call);
}

static inline ct_status record_reduce(void *device, ct_plugin_op op, const ct_plugin_array *out,
                                      const ct_plugin_array *input) {
    return submit_arrays(new_call(REDUCE, device, op, 0), out, input, input);
}

static inline ct_status record_gather(void *device, const ct_plugin_array *out,
                                      const ct_plugin_array *table,
                                      const ct_plugin_array *offsets) {
    return submit_arrays(new_call(GATHER, device, 0, 0), out, table, offsets);
}

static inline ct_status record_scatter(void *device, const ct_plugin_array *table,
                                       const ct_plugin_array *offsets,
                                       const ct_plugin_array *values, bool add) {
    return submit_arrays(new_call(SCATTER, device, add, 0), table, offsets, values);
}

static inline ct_status count_upload(void *device, ct_plugin_address to, const void *from,
                                     size_t bytes) {
    count_outside_recordings(&counted.uploads);
    return inner_plugin->upload(device, to, from, bytes);
}

static inline ct_status count_download(void *device, void *to, ct_plugin_address from,
                                       size_t bytes) {
    count_outside_recordings(&counted.waits);
    return inner_plugin->download(device, to, from, bytes);
}

/* Adds the kind "replay". NULL on failure. */
static inline ct_device *open_recording_plugin(const ct_plugin *plugin) {
    static ct_plugin table;
    inner_plugin = plugin;
    table = *plugin;
    table.name = "replay";
    table.upload = count_upload;
    table.download = count_download;
    table.map = record_map;
    table.reduce = record_reduce;
    table.gather = record_gather;
    table.scatter = record_scatter;
    table.matmul = NULL;
    ct_device *device = ct_add_plugin(&table) ? ct_device_get("replay") : NULL;
    if (device)
        add_hooks((cti_driver *)device->driver);
    return device;
}

/* ---- A GPU ---- */

static inline ct_status record_launch(ct_device *device, void *function, int64_t groups,
                                      int threads, const cti_spot *buffers, int count,
                                      const void *parameters, size_t bytes) {
    recorded_call *call = new_call(LAUNCH, function, threads, bytes);
    call->groups = groups;
    call->count = count;
    call->parameter_bytes = bytes;
    memcpy(call->buffers, buffers, (size_t)count * sizeof *buffers);
    memcpy(call->parameters, parameters, bytes);
    return submit(device, call);
}

static inline ct_status count_gpu_upload(ct_device *device, cti_spot to, const void *from,
                                         size_t bytes) {
    count_outside_recordings(&counted.uploads);
    return inner_dialect->driver.upload(device, to, from, bytes);
}

static inline ct_status count_gpu_copy(ct_device *device, cti_spot to, cti_spot from,
                                       size_t bytes) {
    count_outside_recordings(&counted.launches);
    return inner_dialect->driver.copy(device, to, from, bytes);
}

static inline ct_status count_gpu_download(ct_device *device, void *to, cti_spot from,
                                           size_t bytes) {
    count_outside_recordings(&counted.waits);
    return inner_dialect->driver.download(device, to, from, bytes);
}

static inline ct_status count_gpu_wait(ct_device *device) {
    count_outside_recordings(&counted.waits);
    return inner_dialect->driver.synchronize(device);
}

static inline ct_status make_gpu_record(ct_device *device) {
    static cti_gpu_dialect dialect;
    cti_gpu *gpu = device->state;
    inner_dialect = gpu->dialect;
    dialect = *inner_dialect;
    dialect.driver.upload = count_gpu_upload;
    dialect.driver.copy = count_gpu_copy;
    dialect.driver.download = count_gpu_download;
    dialect.driver.synchronize = count_gpu_wait;
    dialect.launch = record_launch;
    dialect.gemm = NULL;
    dialect.convolve = NULL;
    add_hooks(&dialect.driver);
    gpu->dialect = &dialect;
    return cti_gpu_start(device);
}

#endif
