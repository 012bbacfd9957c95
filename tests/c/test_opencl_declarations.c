/* Our declarations of OpenCL and CLBlast, against their headers where those are installed. */
#include "backend/gpu/opencl/clblast.h"
#include "support.h"

#define CL_TARGET_OPENCL_VERSION 120
#if __has_include(<CL/cl.h>)
#include <CL/cl.h>
#define HAS_OPENCL
#if __has_include(<clblast_c.h>)
#include <clblast_c.h>
#define HAS_CLBLAST
#endif
#endif

#define CHECK_CONSTANT(name, value) assert_int_equal(CTI_##name, name);
#define CHECK_TYPE(ours, theirs)                                                                   \
    if (!__builtin_types_compatible_p(__typeof__(ours), __typeof__(&(theirs))))                    \
        fail_msg("%s is declared otherwise", #theirs);
#define CHECK_OPENCL(result, name, ...) CHECK_TYPE((cti_opencl_api){0}.name, cl##name)
#define CHECK_CLBLAST(result, name, ...) CHECK_TYPE((cti_clblast_api){0}.name, CLBlast##name)

static void test_opencl(void **state) {
    (void)state;
#ifdef HAS_OPENCL
    CTI_OPENCL_CONSTANTS(CHECK_CONSTANT)
    CTI_OPENCL_FUNCTIONS(CHECK_OPENCL)
#else
    skip();
#endif
}

static void test_clblast(void **state) {
    (void)state;
#ifdef HAS_CLBLAST
    CTI_CLBLAST_CONSTANTS(CHECK_CONSTANT)
    CTI_CLBLAST_FUNCTIONS(CHECK_CLBLAST)
#else
    skip();
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_opencl),
                                       cmocka_unit_test(test_clblast)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
