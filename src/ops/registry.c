#include "ops/registry.h"

#include "base/numbers.h"
#include <string.h>

/* The build lists each family's table, which ends with NULL: see cmake/tables.cmake. */
#define TABLE(name) extern cti_op *const name[];
#include "op_tables.h"
#undef TABLE

static cti_op *const *const families[] = {
#define TABLE(name) name,
#include "op_tables.h"
#undef TABLE
};

cti_op *cti_op_at(int index) {
    for (int family = 0; family < CTI_COUNT(families); family++)
        for (cti_op *const *op = families[family]; *op; op++)
            if (index-- == 0)
                return *op;
    return NULL;
}

cti_op *cti_find_op(const char *name) {
    for (int family = 0; family < CTI_COUNT(families); family++)
        for (cti_op *const *op = families[family]; *op; op++)
            if (strcmp((*op)->name, name) == 0)
                return *op;
    return NULL;
}
