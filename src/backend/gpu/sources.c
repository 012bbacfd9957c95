/* The device code in kernels/, as strings: see cmake/tables.cmake. */
#include "gpu_sources.h"
