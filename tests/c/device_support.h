/* What the tests on a GPU share. COTAN_TEST_DEVICE names it, and without one they are skipped. */
#ifndef COTAN_TESTS_DEVICE_SUPPORT_H
#define COTAN_TESTS_DEVICE_SUPPORT_H

#include "api_support.h"
#include <stdlib.h>

static ct_device *device, *cpu;

static inline const char *test_device_name(void) {
    const char *name = getenv("COTAN_TEST_DEVICE");
    return name ? name : "opencl";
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
    ct_scope_begin();
    return 0;
}

static inline int close_device_scope(void **state) {
    (void)state;
    ct_scope_end();
    if (device)
        assert_int_equal(usage_now().used, 0);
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
