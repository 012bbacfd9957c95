#include "binding.h"

bool ctp_init_autocast(PyObject *module) {
    return module != NULL;
}
