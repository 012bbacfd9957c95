/* Shared libraries that are loaded at run time. They stay loaded. */
#ifndef COTAN_BASE_LIBRARY_H
#define COTAN_BASE_LIBRARY_H

#include "base/error.h"

/* A path, or a name for the system to search for. NULL is a CT_ERROR_DEVICE in the loader's words.
 */
void *cti_open_library(const char *name);

/* Fills `functions`, a struct of nothing but function pointers, in order. Each of `names` ends with
 * a NUL, and an empty one ends them: "first\0second\0". It fails at the first that is missing. */
ct_status cti_find_functions(void *library, const char *names, void *functions);

#endif
