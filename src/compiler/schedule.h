/* A routine with its values given places in memory: a flat list of actions on those places. */
#ifndef COTAN_COMPILER_SCHEDULE_H
#define COTAN_COMPILER_SCHEDULE_H

#include "ir/graph.h"
#include "tensor/device.h"

enum { CTI_DEVICE_ALIGNMENT = 256 };

typedef enum cti_place_kind {
    CTI_IN_ARENA,
    CTI_IN_INPUT,
    CTI_IN_OUTPUT,
    CTI_IN_CONSTANT,
    CTI_IN_POINTER, /* a stack, or an entry of one */
    CTI_IN_BAND,    /* a band's window or total, whose base is set from the start */
} cti_place_kind;

/* What a run of bands does with a place (see bands.h). */
typedef struct cti_band_marks {
    int uses; /* in the whole schedule */
    int attempt, uses_inside;
    bool written, comes_in;         /* the second if it is read before that */
    bool read_across;               /* by a band, outside its own rows */
    bool read_after, written_after; /* by the actions that were put off, and the sums */
} cti_band_marks;

/* Memory that holds one value after another, all of one size. */
typedef struct cti_place {
    cti_place_kind kind;
    int index;            /* of the input or output */
    const cti_ssa *first; /* the value that it was made for */
    int device;
    size_t bytes;
    size_t skipped;           /* it holds only the part of its value from this byte on */
    struct cti_place *merged; /* the place that it turned out to be */

    /* The memory plan's. */
    const cti_ssa *holder;
    int made_at, claimed_at;
    const cti_layout *written; /* by the statement that claimed it; NULL for several writes */
    int carried;               /* by this many loops around the statement at hand */
    int readers;
    struct cti_transfer *incoming;

    cti_band_marks band;

    /* The arena's. */
    int first_use, last_use;
    size_t offset;

    /* The executor's. */
    int base;
    bool is_touched; /* by an earlier action */
} cti_place;

typedef enum cti_action_kind {
    CTI_ACT_RUN,     /* a loop program, kernel, effect or get: its operands, then its results */
    CTI_ACT_COPY,    /* to, from: `to`'s bytes, or the pointer if they are stacks */
    CTI_ACT_RESERVE, /* a place whose content is unspecified from here */
    CTI_ACT_IF,      /* the condition */
    CTI_ACT_ELSE,
    CTI_ACT_END_IF,
    CTI_ACT_REPEAT,     /* the three below, then the stacks to start */
    CTI_ACT_COLLECT,    /* a stack, and its new entry */
    CTI_ACT_END_REPEAT, /* the three below */
    CTI_ACT_BANDS,      /* the places outside that `bands` uses */
    /* These two are only in a band. */
    CTI_ACT_PRODUCT, /* as CTI_ACT_RUN, for matmul or linear; it adds to a total */
    CTI_ACT_ADD,     /* a total, and what to add to it */
} cti_action_kind;

enum { CTI_REPEAT_CONTROL, CTI_REPEAT_TRIP, CTI_REPEAT_COUNT, CTI_REPEAT_STACKS };

typedef struct cti_action {
    cti_action_kind kind;
    struct cti_action *next;
    const cti_statement *statement;
    const struct cti_bands *bands;
    bool is_in_run; /* for the search for bands */
    int count;
    cti_place *places[];
} cti_action;

typedef struct cti_schedule {
    cti_pool pool;
    cti_action *first;
    cti_place **outputs; /* of those that are stacks, and NULL for the rest */
    uint64_t devices;    /* a bit for each that has a place, but for the CPU */
    size_t device_arena_bytes[CTI_MAX_DEVICES];
    size_t arena_bytes, most_live_bytes;
} cti_schedule;

/* For a simplified routine. Free the schedule's pool after a failure too. The outputs go to the
 * devices of those of `given`, from which it came. */
ct_status cti_plan_memory(cti_schedule *schedule, const cti_routine *routine,
                          const cti_routine *given);

/* Gives an offset to each place in one device's arena, and sets the sizes to that one's. */
ct_status cti_lay_out_arena(cti_schedule *schedule, int device);

static inline cti_place *cti_settled(cti_place *place) {
    while (place->merged)
        place = place->merged;
    return place;
}

#endif
