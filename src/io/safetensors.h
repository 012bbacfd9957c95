/* The bytes of a safetensors file: the header's length, the header, and the tensors' data. */
#ifndef COTAN_IO_SAFETENSORS_H
#define COTAN_IO_SAFETENSORS_H

#include "io/stream.h"
#include "io/table.h"

enum { CTI_LENGTH_BYTES = 8 }; /* where the header starts */

/* Gives a length that the source has room for, or says what the source is instead. */
ct_status cti_read_header_length(const cti_source *source, int64_t *length);

/* A new row-major tensor that no scope owns, with the bytes from `position` on. */
ct_tensor *cti_read_elements(const cti_source *source, int64_t position, ct_dtype dtype, int rank,
                             const int64_t *shape);

/* `table` is the plan for `tensors`, and `header` its JSON. */
ct_status cti_write_safetensors(const cti_sink *sink, const char *header, size_t length,
                                const cti_contents *table, ct_tensor *const *tensors);

#endif
