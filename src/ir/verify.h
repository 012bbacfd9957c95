/* Checks that a routine keeps the rules of ir/graph.h. */
#ifndef COTAN_IR_VERIFY_H
#define COTAN_IR_VERIFY_H

#include "ir/graph.h"

/* Fails with CT_ERROR_COMPILE, naming the broken rule and `stage`, such as "fusion". */
ct_status cti_verify(const cti_routine *routine, const char *stage);

#endif
