/* The names of the opcodes of loop programs. */
#ifndef COTAN_IR_OPCODE_NAMES_H
#define COTAN_IR_OPCODE_NAMES_H

#include "ir/loop.h"

/* From CTI_NEG on. Saved programs hold these names, so they never change. */
extern const char *const cti_opcode_names[CTI_OPCODE_COUNT];

#endif
