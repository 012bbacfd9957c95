/* Writing and calling compiled functions that have one output. */
#ifndef COTAN_TESTS_GRAPH_SUPPORT_H
#define COTAN_TESTS_GRAPH_SUPPORT_H

#include "api_support.h"

#define FUNCTION(name)                                                                             \
    static ct_status name(void *context __attribute__((unused)),                                   \
                          ct_tensor *const *args __attribute__((unused)),                          \
                          ct_tensor **outputs __attribute__((unused)))

static inline ct_status made(const ct_tensor *tensor) {
    return tensor ? CT_OK : ct_error_status();
}

static inline ct_tensor *call(ct_compiled *f, ct_tensor *const *args) {
    ct_tensor *output = NULL;
    assert_ok(ct_compiled_call(f, args, &output));
    return output;
}

#define CALL(f, ...) call(f, TENSOR_ARRAY(__VA_ARGS__))

#endif
