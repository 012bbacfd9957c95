/* Routines for people to read. */
#ifndef COTAN_IR_GRAPH_TEXT_H
#define COTAN_IR_GRAPH_TEXT_H

#include "base/text.h"
#include "ir/graph.h"
#include <cotan/graph.h>

ct_status cti_write_routine(cti_buffer *out, const cti_routine *routine, ct_graph_format form);

#endif
