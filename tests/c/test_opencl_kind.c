/* Finding and opening OpenCL's devices, with a made-up driver in place of the loader. */
#include "api_support.h"
#include "backend/gpu/opencl/opencl.h"
#include <stdlib.h>

typedef struct fake_device {
    const char *name, *version;
    int platform;
    uint64_t type, group_size;
} fake_device;

static const fake_device fakes[] = {
    {"Processor", "OpenCL 3.0 ", 0, CTI_CL_DEVICE_TYPE_CPU, 4096},
    {"Narrow", "OpenCL 1.2 ", 1, CTI_CL_DEVICE_TYPE_GPU, 256},
    {"Old", "OpenCL 1.1 ", 1, CTI_CL_DEVICE_TYPE_GPU, 256},
    {"Small", "OpenCL 2.0 ", 1, CTI_CL_DEVICE_TYPE_GPU, 64},
};
static char platforms[2];
static bool has_platforms, has_devices;
static size_t room = 1 << 20, taken; /* the driver says that it has far more */

static int32_t get_platforms(uint32_t most, cl_platform_id *ids, uint32_t *count) {
    enum { PLATFORM_NOT_FOUND = -1001 };
    assert_true(most >= 2);
    *count = has_platforms ? 2 : 0;
    ids[0] = (cl_platform_id)&platforms[0];
    ids[1] = (cl_platform_id)&platforms[1];
    return has_platforms ? 0 : PLATFORM_NOT_FOUND;
}

static int32_t get_devices(cl_platform_id platform, uint64_t type, uint32_t most, cl_device_id *ids,
                           uint32_t *count) {
    *count = 0;
    for (int i = 0; i < COUNT(fakes) && has_devices && *count < most; i++)
        if (fakes[i].type & type && (char *)platform == &platforms[fakes[i].platform])
            ids[(*count)++] = (cl_device_id)&fakes[i];
    return *count ? 0 : -1;
}

static int32_t give(const void *value, size_t bytes, size_t capacity, void *answer,
                    size_t *length) {
    assert_true(bytes <= capacity);
    memcpy(answer, value, bytes);
    if (length)
        *length = bytes;
    return 0;
}

static int32_t ask_platform(cl_platform_id id, uint32_t question, size_t capacity, void *answer,
                            size_t *length) {
    (void)id, (void)question;
    return give("", 1, capacity, answer, length);
}

static int32_t ask_device(cl_device_id id, uint32_t question, size_t capacity, void *answer,
                          size_t *length) {
    const fake_device *fake = (const fake_device *)id;
    const char *text = question == CTI_CL_DEVICE_NAME ? fake->name : fake->version;
    if (question == CTI_CL_DEVICE_NAME || question == CTI_CL_DEVICE_VERSION ||
        question == CTI_CL_DRIVER_VERSION)
        return give(text, strlen(text) + 1, capacity, answer, length);
    uint64_t number = question == CTI_CL_DEVICE_MAX_WORK_GROUP_SIZE ? fake->group_size
                      : question == CTI_CL_DEVICE_DOUBLE_FP_CONFIG  ? 0
                                                                    : 1 << 30;
    return give(&number, sizeof number, capacity, answer, length);
}

static cl_context make_context(const intptr_t *properties, uint32_t count, const cl_device_id *ids,
                               void (*notify)(const char *, const void *, size_t, void *),
                               void *data, int32_t *code) {
    (void)properties, (void)count, (void)notify, (void)data;
    *code = 0;
    return (cl_context)ids[0];
}

static cl_command_queue make_queue(cl_context context, cl_device_id id, uint64_t flags,
                                   int32_t *code) {
    (void)id, (void)flags;
    *code = 0;
    return (cl_command_queue)context;
}

/* A buffer is its size. As in real drivers, a lack of memory shows only at its first use. */
static cl_mem make_buffer(cl_context context, uint64_t flags, size_t bytes, void *host,
                          int32_t *code) {
    (void)context, (void)flags, (void)host;
    size_t *buffer = malloc(sizeof bytes);
    *buffer = bytes;
    taken += bytes;
    *code = 0;
    return (cl_mem)buffer;
}

static int32_t ask_buffer(cl_mem buffer, uint32_t question, size_t capacity, void *answer,
                          size_t *length) {
    assert_int_equal(question, CTI_CL_MEM_SIZE);
    return give(buffer, sizeof(size_t), capacity, answer, length);
}

static int32_t release_buffer(cl_mem buffer) {
    taken -= *(size_t *)buffer;
    free(buffer);
    return 0;
}

static int32_t fill(cl_command_queue queue, cl_mem buffer, const void *pattern,
                    size_t pattern_bytes, size_t offset, size_t bytes, uint32_t waits,
                    const cl_event *events, cl_event *event) {
    (void)queue, (void)buffer, (void)pattern, (void)pattern_bytes, (void)offset, (void)bytes;
    (void)waits, (void)events, (void)event;
    return taken > room ? CTI_CL_MEM_OBJECT_ALLOCATION_FAILURE : 0;
}

static int32_t write_buffer(cl_command_queue queue, cl_mem buffer, uint32_t blocks, size_t offset,
                            size_t bytes, const void *from, uint32_t waits, const cl_event *events,
                            cl_event *event) {
    (void)blocks;
    return fill(queue, buffer, from, bytes, offset, bytes, waits, events, event);
}

static int32_t finish(cl_command_queue queue) {
    return queue ? 0 : -1;
}

TEST(test_reasons_for_no_device) {
    assert_int_equal(ct_device_count("opencl"), 0);
    assert_no_result(ct_device_get("opencl"), CT_ERROR_DEVICE,
                     "opencl:0 is not available: no OpenCL driver is installed");
    has_platforms = true;
    assert_no_result(ct_device_get("opencl"), CT_ERROR_DEVICE,
                     "opencl:0 is not available: the OpenCL drivers find no device");
    has_devices = true;
    assert_no_result(ct_device_get("opencl:1"), CT_ERROR_DEVICE,
                     "opencl:1 is not available: Old has OpenCL 1.1, and 1.2 is needed");
    assert_no_result(ct_device_get("opencl:2"), CT_ERROR_DEVICE,
                     "opencl:2 is not available: Small cannot run work-groups of 256");
}

TEST(test_gpus_come_first) {
    assert_int_equal(ct_device_count("opencl"), 4);
    assert_string_equal(ct_device_description(ct_device_get("opencl")), "Narrow");
    assert_string_equal(ct_device_description(ct_device_get("opencl:3")), "Processor");
}

TEST(test_float64_is_refused_without_support) {
    ct_scope_begin();
    ct_tensor *x = ct_to_device(DOUBLES(1, 2), ct_device_get("opencl"));
    assert_no_result(ct_matmul(x, x), CT_ERROR_DTYPE,
                     "matmul: opencl:0 (Narrow) does not support float64");
    assert_no_result(ct_exp(x), CT_ERROR_DTYPE, "exp: opencl:0 (Narrow) does not support float64");
    ct_scope_end();
}

TEST(test_a_late_lack_of_memory_shows_at_once) {
    ct_scope_begin();
    assert_ok(ct_set_default_device(ct_device_get("opencl")));
    ct_tensor *first = ct_empty(CT_UINT8, SHAPE(600000));
    assert_non_null(first);
    assert_no_result(ct_empty(CT_UINT8, SHAPE(700000)), CT_ERROR_MEMORY,
                     "empty: opencl:0 is out of memory");
    ct_release(first);
    assert_non_null(ct_empty(CT_UINT8, SHAPE(700000)));
    ct_scope_end();
}

int main(void) {
    cti_cl = (cti_opencl_api){.GetPlatformIDs = get_platforms,
                              .GetPlatformInfo = ask_platform,
                              .GetDeviceIDs = get_devices,
                              .GetDeviceInfo = ask_device,
                              .CreateContext = make_context,
                              .CreateCommandQueue = make_queue,
                              .CreateBuffer = make_buffer,
                              .GetMemObjectInfo = ask_buffer,
                              .ReleaseMemObject = release_buffer,
                              .EnqueueFillBuffer = fill,
                              .EnqueueWriteBuffer = write_buffer,
                              .Finish = finish};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_reasons_for_no_device),
        cmocka_unit_test(test_gpus_come_first),
        cmocka_unit_test(test_float64_is_refused_without_support),
        cmocka_unit_test(test_a_late_lack_of_memory_shows_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
