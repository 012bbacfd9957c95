#include "binding.h"

bool ctp_init_dlpack(PyObject *module) {
    return module != NULL;
}
