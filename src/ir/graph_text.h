/* Routines for people to read. */
#ifndef COTAN_IR_GRAPH_TEXT_H
#define COTAN_IR_GRAPH_TEXT_H

#include "base/text.h"
#include "ir/graph.h"

typedef enum cti_graph_form {
    CTI_GRAPH_TEXT,
    CTI_GRAPH_DOT,
    CTI_GRAPH_OP_NAMES, /* a line each, with those of regions and fused loops, "if" and "while" */
} cti_graph_form;

/* From CTI_NEG on. Saved programs hold these names, so they never change. */
extern const char *const cti_opcode_names[CTI_OPCODE_COUNT];

ct_status cti_write_routine(cti_buffer *out, const cti_routine *routine, cti_graph_form form);

#endif
