#include "base/library.h"

#include <dlfcn.h>
#include <string.h>

void *cti_open_library(const char *name) {
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    return library ? library : cti_fail_null(CT_ERROR_DEVICE, "%s", dlerror());
}

ct_status cti_find_functions(void *library, const char *names, void *functions) {
    for (char *next = functions; *names; names += strlen(names) + 1, next += sizeof(void *)) {
        void *function = dlsym(library, names);
        if (!function)
            return cti_fail(CT_ERROR_DEVICE, "the library has no function %s", names);
        memcpy(next, &function, sizeof function);
    }
    return CT_OK;
}
