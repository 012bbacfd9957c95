#include "base/options.h"

#include "base/error.h"
#include <string.h>

void cti_write_options(void *options, size_t size, const void *defaults, size_t own_size) {
    if (!options || size < sizeof size)
        return;
    memset(options, 0, size);
    memcpy(options, defaults, size < own_size ? size : own_size);
    memcpy(options, &size, sizeof size);
}

static ct_status read_size(const char *function, const void *given, size_t own_size, size_t *size) {
    memcpy(size, given, sizeof *size);
    if (*size > sizeof *size && *size <= own_size)
        return CT_OK;
    return cti_fail(CT_ERROR_VALUE,
                    "%s: the options give their size as %zu bytes, where this version has %zu; "
                    "fill them with their _init function first",
                    function, *size, own_size);
}

ct_status cti_read_options(const char *function, void *defaults, size_t size, const void *given) {
    if (!given)
        return CT_OK;
    CTI_TRY(read_size(function, given, size, &size));
    memcpy(defaults, given, size);
    return CT_OK;
}

ct_status cti_return_options(const char *function, void *given, const void *values, size_t size) {
    if (!given)
        return cti_fail(CT_ERROR_VALUE, "%s: the place for the result is NULL", function);
    size_t given_size;
    CTI_TRY(read_size(function, given, size, &given_size));
    cti_write_options(given, given_size, values, size);
    return CT_OK;
}
