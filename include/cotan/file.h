/* Tensors in files. */
#ifndef COTAN_FILE_H
#define COTAN_FILE_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __cplusplus
}
#endif

#endif
