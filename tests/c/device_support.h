/* What the tests on a GPU share. COTAN_TEST_DEVICE names it, and without one they are skipped. */
#ifndef COTAN_TESTS_DEVICE_SUPPORT_H
#define COTAN_TESTS_DEVICE_SUPPORT_H

#include "api_support.h"
#include "backend/gpu/opencl/opencl.h"
#include <stdlib.h>

static ct_device *device, *cpu;

static inline const char *test_device_name(void) {
    const char *name = getenv("COTAN_TEST_DEVICE");
    return name ? name : "opencl";
}

/* `make test-slow` asks for the cases that take PoCL long to compile. */
static inline bool tests_all(void) {
    return getenv("COTAN_TEST_ALL");
}

/* LeakSanitizer must overlook all that PoCL allocates, so OpenCL's objects are counted instead. */
static cti_opencl_api real_cl;
static int live_cl_objects;

static inline void *counted_object(void *object) {
    live_cl_objects += object != NULL;
    return object;
}

static inline cl_mem counted_buffer(cl_context context, uint64_t flags, size_t bytes, void *from,
                                    int32_t *code) {
    return counted_object(real_cl.CreateBuffer(context, flags, bytes, from, code));
}

static inline cl_program counted_source(cl_context context, uint32_t count, const char **texts,
                                        const size_t *lengths, int32_t *code) {
    return counted_object(real_cl.CreateProgramWithSource(context, count, texts, lengths, code));
}

static inline cl_program counted_binary(cl_context context, uint32_t count, const cl_device_id *ids,
                                        const size_t *lengths, const unsigned char **binaries,
                                        int32_t *codes, int32_t *code) {
    return counted_object(
        real_cl.CreateProgramWithBinary(context, count, ids, lengths, binaries, codes, code));
}

static inline int32_t release_counted_buffer(cl_mem buffer) {
    live_cl_objects--;
    return real_cl.ReleaseMemObject(buffer);
}

static inline int32_t release_counted_program(cl_program built) {
    live_cl_objects--;
    return real_cl.ReleaseProgram(built);
}

static inline void count_cl_objects(void) {
    if (real_cl.CreateBuffer || !cti_cl.CreateBuffer)
        return;
    real_cl = cti_cl;
    cti_cl.CreateBuffer = counted_buffer;
    cti_cl.CreateProgramWithSource = counted_source;
    cti_cl.CreateProgramWithBinary = counted_binary;
    cti_cl.ReleaseMemObject = release_counted_buffer;
    cti_cl.ReleaseProgram = release_counted_program;
}

/* A device keeps some of the host's memory for good, so its own is what must come back. */
static inline ct_device_usage usage_now(void) {
    ct_device_usage usage;
    ct_device_usage_init(&usage, sizeof usage);
    assert_ok(ct_device_get_usage(device, &usage));
    return usage;
}

static inline int open_device_scope(void **state) {
    (void)state;
    cpu = ct_device_get("cpu");
    device = ct_device_get(test_device_name());
    count_cl_objects();
    ct_scope_begin();
    return 0;
}

static inline int close_device_scope(void **state) {
    (void)state;
    ct_scope_end();
    if (!device)
        return 0;
    assert_int_equal(usage_now().used, 0);
    assert_ok(ct_device_empty_cache(device));
    assert_int_equal(live_cl_objects, 0);
    return 0;
}

#define DEVICE_TEST(name)                                                                          \
    static void name##_body(void);                                                                 \
    TEST(name) {                                                                                   \
        if (device)                                                                                \
            name##_body();                                                                         \
        else                                                                                       \
            skip();                                                                                \
    }                                                                                              \
    static void name##_body(void)
#define ON_DEVICE(name) cmocka_unit_test_setup_teardown(name, open_device_scope, close_device_scope)

#endif
