/* What the files that turn actions into steps share. */
#ifndef COTAN_COMPILER_STEP_MAKER_H
#define COTAN_COMPILER_STEP_MAKER_H

#include "compiler/statements.h"
#include "compiler/steps.h"

/* A branch or loop whose end has not come yet. */
typedef struct cti_opening {
    size_t step;
    double nanoseconds;
} cti_opening;

typedef struct cti_step_maker {
    cti_executable *made;
    cti_pool *pool;
    cti_pool scratch;
    cti_table views, numbers;
    double nanoseconds; /* of the steps so far, roughly, with each loop's body once */
    double in_effects;
    const cti_statement *origin;
    int depth;
    cti_table device_constants;
    cti_segment *segment;       /* the open one, or NULL */
    CTI_LIST(cti_step) put_off; /* its steps, which the CPU's go ahead of */
    cti_opening openings[CTI_MAX_NESTING];
    cti_address slots[CTI_LOOP_MAX_SLOTS];  /* where each is read, at this point of a plan */
    cti_address memory[CTI_LOOP_MAX_SLOTS]; /* where it is written */
    cti_loop_plan plan;
} cti_step_maker;

/* ---- steps.c ---- */

ct_status cti_add_step(cti_step_maker *l, cti_step step);

cti_address cti_address_of(cti_place *place);

/* Of the first element. */
cti_address cti_address_in(cti_place *place, const cti_layout *layout);

/* Appends to the tensors of the calls. */
ct_status cti_add_view(cti_step_maker *l, cti_view view);

/* ---- device_steps.c ---- */

ct_status cti_add_device_areas(cti_step_maker *l, const cti_schedule *schedule);

/* `data` lasts as long as the executable, or is NULL for zeros. */
ct_status cti_constant_on(cti_step_maker *l, int device, const void *data, size_t bytes,
                          cti_address *address);

/* Call it first for every action. It adds those that compute or copy with a device. */
ct_status cti_add_device_action(cti_step_maker *l, const cti_action *action, bool *is_added);

ct_status cti_close_segment(cti_step_maker *l);

#endif
