/* A tensor as text. */
#ifndef COTAN_IO_FORMAT_H
#define COTAN_IO_FORMAT_H

#include "base/text.h"
#include <cotan/print.h>

ct_status cti_format_tensor(cti_buffer *buffer, ct_tensor *x, const ct_format_options *options);

#endif
