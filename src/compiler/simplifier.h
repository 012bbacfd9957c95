/* What the files of the simplifying pass share. It reads an old graph and writes a new one. */
#ifndef COTAN_COMPILER_SIMPLIFIER_H
#define COTAN_COMPILER_SIMPLIFIER_H

#include "base/text.h"
#include "compiler/loop_builder.h"
#include "compiler/statements.h"

/* Every value of the new graph is one of these. */
typedef struct cti_facts {
    cti_ssa value;
    const void *fill; /* the element that all of its elements equal, if that is known */
    cti_ssa *known;   /* the constant that it is inside the branch at hand */
    cti_ssa *trips;   /* a stack's number of entries, or what a trip number stays below */
    cti_ssa *entry;   /* what every entry of a stack is, if that was made before its loop */
    bool counts;      /* it is a number of trips, and so not negative */
    bool written;     /* it is an input that has a final */
} cti_facts;

typedef struct cti_simplifier {
    cti_graph *graph;
    cti_region *region; /* where new statements go */
    cti_pool scratch;
    cti_ssa **renamed; /* by old value */
    bool *varies;      /* by old value: a loop's parameter that was seen to change */
    cti_table constants, statements, passed;
    cti_buffer key;
    size_t folded_bytes;
    cti_loop_builder builder;
} cti_simplifier;

static inline cti_facts *cti_facts_of(cti_ssa *value) {
    return (cti_facts *)value;
}

/* It lies in memory that a later write takes, so it must not be read any later than it was. */
static inline bool cti_is_pinned(cti_ssa *value) {
    return value->home || cti_facts_of(value)->written;
}

/* These return NULL on failure. */

/* What stands for an old value. */
cti_ssa *cti_renamed(cti_simplifier *s, const cti_ssa *old);

/* Makes the value that stands for `old` from now on. `maker` may be NULL. */
cti_ssa *cti_define(cti_simplifier *s, const cti_ssa *old, cti_region *region,
                    cti_statement *maker);

/* Small ones that are equal are the same value. */
cti_ssa *cti_constant(cti_simplifier *s, ct_dtype dtype, int64_t count, const void *elements);

/* A value of the type of `like`, all of `element`. NULL gives zeros, or an empty stack. */
cti_ssa *cti_filled_value(cti_simplifier *s, const cti_ssa *like, const void *element);

ct_status cti_simplify_statements(cti_simplifier *s, const cti_region *old);
ct_status cti_simplify_if(cti_simplifier *s, const cti_statement *old);
ct_status cti_simplify_repeat(cti_simplifier *s, const cti_statement *old);
ct_status cti_simplify_get(cti_simplifier *s, const cti_statement *old);

/* The statements of these two are new, except that their results still name the old values. */

/* Adds it, unless its results can be had another way. */
ct_status cti_emit(cti_simplifier *s, cti_statement *statement);

/* Runs a small loop or kernel that reads only constants, and renames its results. */
ct_status cti_try_folding(cti_simplifier *s, const cti_statement *statement, bool *folded);

static inline ct_status cti_rename(cti_simplifier *s, const cti_ssa *old, cti_ssa *value) {
    s->renamed[old->id] = value;
    return value ? CT_OK : CT_ERROR_MEMORY;
}

#endif
