/* Attention and recurrent networks. */
#ifndef COTAN_SEQUENCE_H
#define COTAN_SEQUENCE_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __cplusplus
}
#endif

#endif
