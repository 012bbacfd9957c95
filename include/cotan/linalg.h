/* Products and linear algebra. */
#ifndef COTAN_LINALG_H
#define COTAN_LINALG_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __cplusplus
}
#endif

#endif
