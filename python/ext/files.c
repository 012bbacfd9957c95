#include "binding.h"

bool ctp_init_files(PyObject *module) {
    return module != NULL;
}
