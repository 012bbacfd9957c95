/* The profiler. */
#ifndef COTAN_PROFILE_H
#define COTAN_PROFILE_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __cplusplus
}
#endif

#endif
