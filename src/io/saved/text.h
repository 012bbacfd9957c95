/* A saved program's text, which docs/programs.md defines, and the routine that it stands for. */
#ifndef COTAN_IO_SAVED_TEXT_H
#define COTAN_IO_SAVED_TEXT_H

#include "base/text.h"
#include "io/saved/effects.h"
#include <cotan/program.h>

enum { CTI_PROGRAM_LISTS = CT_PROGRAM_LEARNING_RATES + 1 };

/* The kinds of line that give something a name. */
typedef enum cti_role {
    CTI_ROLE_INPUT,
    CTI_ROLE_STATE,
    CTI_ROLE_RANDOM, /* state that stays on the CPU */
    CTI_ROLE_ALIAS,  /* another view of some state */
    CTI_ROLE_RATE,
    CTI_ROLE_OUTPUT,
    CTI_ROLE_COUNT
} cti_role;

extern const char *const cti_role_words[CTI_ROLE_COUNT];
extern const char *const cti_reduction_words[CTI_REDUCE_MIN + 1];

static inline bool cti_is_stored(cti_role role) {
    return role == CTI_ROLE_STATE || role == CTI_ROLE_RANDOM;
}

typedef struct cti_named {
    ct_program_entry entry; /* the writer needs only its name */
    cti_role role;
    int position; /* among the routine's parameters, or its outputs */
    const cti_layout *layout;
} cti_named;

typedef CTI_LIST(cti_named) cti_named_list;

/* `names` has each parameter that the routine uses before any view of it, and the outputs in
 * order. `note` may be NULL. The routine has been simplified, and not fused. */
ct_status cti_write_program(cti_buffer *out, const cti_routine *routine,
                            const cti_named_list *names, const char *note);

typedef struct cti_parsed {
    struct cti_family *family; /* owns all the rest */
    cti_routine routine;       /* its parameters start with the inputs */
    cti_named_list lists[CTI_PROGRAM_LISTS];
    cti_table positions[CTI_PROGRAM_LISTS]; /* by name */
    const char *note;
    cti_printer printer;
} cti_parsed;

/* Reads and verifies. `parsed` must not move afterwards. Free it after a failure too. */
ct_status cti_parse_program(cti_parsed *parsed, const char *text, int device);
void cti_parsed_free(cti_parsed *parsed);

/* NULL if there is none, which is no failure. */
const cti_named *cti_find_named(const cti_parsed *parsed, ct_program_list list, const char *name);

#endif
