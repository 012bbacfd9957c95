/* A tensor as text. */
#ifndef COTAN_IO_FORMAT_H
#define COTAN_IO_FORMAT_H

#include "base/text.h"
#include <cotan/print.h>

ct_status cti_format_tensor(cti_buffer *buffer, ct_tensor *x, const ct_format_options *options);

/* Sends a line, with its newline, to where ct_print does. */
ct_status cti_print_line(const cti_buffer *line);

#endif
