/* What a loop saves, trip by trip. Once its loop has ended it never changes. */
#ifndef COTAN_COMPILER_STACK_H
#define COTAN_COMPILER_STACK_H

#include "compiler/executable.h"

struct cti_stack {
    atomic_int refs;
    bool nested;   /* its entries are stacks, of which it has references */
    bool reversed; /* the last entry came first */
    int device;
    size_t entry_bytes;
    size_t count, capacity;
    char **entries;
    struct cti_stack_chunk *latest; /* entries lie in chunks, and so never move */
    char *next;
    size_t room;    /* in entries */
    size_t charged; /* to the limits of the run that made it */
};

/* NULL on failure. */
cti_stack *cti_stack_new(bool nested, size_t entry_bytes, bool reversed, int device);

/* Copies the bytes at `entry`, which is on `device`, or takes a reference if that is a stack. */
ct_status cti_stack_push(cti_stack *stack, void *entry, int device);

static inline cti_stack *cti_stack_ref(cti_stack *stack) {
    if (stack)
        cti_count_up(&stack->refs);
    return stack;
}

/* Borrowed. NULL if it is missing. */
static inline char *cti_stack_entry(const cti_stack *stack, int64_t index) {
    if (!stack || (uint64_t)index >= stack->count)
        return NULL;
    return stack->entries[stack->reversed ? stack->count - 1 - (size_t)index : (size_t)index];
}

#endif
