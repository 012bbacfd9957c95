/* What the parts of the reader share.
 *
 * The reader trusts nothing. It checks each view against its value as it meets it, and puts each
 * call through the dispatcher inside a trace, so that the op's own rules decide what it gives and
 * whether it needs its decomposition. The graph's verifier then checks the regions and the types.
 */
#ifndef COTAN_IO_SAVED_READER_H
#define COTAN_IO_SAVED_READER_H

#include "dispatch/trace/trace.h"
#include "io/saved/text.h"
#include "io/saved/words.h"

typedef struct cti_reader {
    cti_scanner scanner;
    cti_parsed *parsed;
    cti_trace *trace;
    int device; /* of the work, and of all values but the generator's and some numbers */
    cti_ssa_list values, constants; /* by number; NULL for one whose statement is not complete */
} cti_reader;

/* A result that a line announces. */
typedef struct cti_promise {
    int number;
    cti_ssa type;
    cti_layout layout;
    cti_ssa *old;
} cti_promise;

/* ---- read_values.c ---- */

/* A value that the current region can see. With `may_be_unspecified`, "_" gives NULL. */
ct_status cti_read_value(cti_reader *reader, bool may_be_unspecified, cti_ssa **value);

/* A value, and a layout that lies inside it. */
ct_status cti_read_view(cti_reader *reader, cti_operand *view);

/* The next number and a type. The caller stores the value under that number. */
ct_status cti_read_new_value(cti_reader *reader, cti_promise *promise);

/* The same with a layout that can be written, and the value that it may start from. */
ct_status cti_read_result(cti_reader *reader, cti_promise *promise);

ct_status cti_read_constant(cti_reader *reader);

/* ---- read_ops.c: each reads its line from after the first word ---- */

ct_status cti_read_map(cti_reader *reader);
ct_status cti_read_call(cti_reader *reader);

/* Whether a value is better off on the CPU, if all that it comes from is there. */
static inline bool cti_is_host_number(const cti_ssa *type) {
    return type->stack_depth == 0 && cti_value_bytes(type) <= 2 * sizeof(int64_t);
}

/* ---- homes.c ---- */

/* Lets the values that lead to each final be computed in that parameter's memory. */
ct_status cti_assign_homes(const cti_routine *routine);

#endif
