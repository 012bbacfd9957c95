#include "binding.h"

bool ctp_init_profiler(PyObject *module) {
    return module != NULL;
}
