/* What a saved program can ask of its host: to print, and to fail with a message. Both take a
 * format, in which {} stands for a tensor, {:SPEC} for a number, and {{ and }} for braces. */
#ifndef COTAN_IO_SAVED_EFFECTS_H
#define COTAN_IO_SAVED_EFFECTS_H

#include "ir/graph.h"
#include <cotan/print.h>

typedef struct cti_printer {
    ct_print_sink *sink; /* NULL for ct_print's */
    void *context;
} cti_printer;

/* The word in a file for a failure's status, or NULL if it has none. */
const char *cti_failure_word(ct_status status);

/* The effect for `statement`, whose operands must fit `format`. With CT_OK it prints. It borrows
 * the format and the printer. NULL on failure. */
cti_effect *cti_new_saved_effect(cti_pool *pool, const cti_statement *statement, const char *format,
                                 ct_status failure, const cti_printer *printer);

/* The names of the traced effects whose text is such a format. */
#define CTI_SAVED_PRINT "saved print"
#define CTI_SAVED_RAISE "saved raise"

/* Adds one of those to a trace that is only to be saved. */
ct_status cti_trace_saved_effect(bool raises, const char *format, ct_tensor *const *tensors,
                                 int count);

#endif
