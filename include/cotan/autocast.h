/* Mixed precision. */
#ifndef COTAN_AUTOCAST_H
#define COTAN_AUTOCAST_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __cplusplus
}
#endif

#endif
