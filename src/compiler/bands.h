/* Runs of small products and loop programs that treat each row of a batch apart, as the layers of a
 * narrow network do, forward and backward.
 *
 * A task takes a *band* of rows through all of a run. So the threads meet once, and what is made
 * and used up inside the run stays in one core's cache. Sums over the rows, such as the gradients
 * of weights, go to each task's *totals*, which are added at the end. The shapes alone decide all
 * of this, so no result depends on the threads. */
#ifndef COTAN_COMPILER_BANDS_H
#define COTAN_COMPILER_BANDS_H

#include "compiler/schedule.h"

/* How an action uses one of its places. */
typedef struct cti_row_use {
    enum {
        CTI_USES_ALL,  /* every band reads all of it */
        CTI_USES_ROWS, /* along `axis` */
        CTI_USES_SUM,  /* a result that is a sum over the rows */
    } how;
    int axis;
} cti_row_use;

/* False if the action does not go row by row over this many. `uses` gets one for each place. */
bool cti_find_row_uses(const cti_action *action, int64_t rows, cti_row_use *uses);

static inline int64_t cti_row_bytes(const cti_layout *layout, cti_row_use use) {
    return use.how == CTI_USES_ROWS
               ? layout->strides[use.axis] * (int64_t)cti_itemsize(layout->dtype)
               : 0;
}

/* A band's view of a place outside the run. The nth is the band's base CTI_BASE_INPUTS + n. */
typedef struct cti_band_window {
    cti_place *outer, *inner;
    int64_t row_bytes;
} cti_band_window;

typedef struct cti_band_total {
    cti_place *outer;
    const cti_ssa *value;
    size_t offset; /* in a task's totals */
} cti_band_total;

typedef struct cti_bands {
    int64_t rows, band_rows;
    cti_action *whole;     /* the run as it was */
    cti_action *bodies[2]; /* for a band, and for the last one if that is shorter */
    size_t arena_bytes, totals_bytes;
    CTI_LIST(cti_band_window) windows;
    CTI_LIST(cti_band_total) totals;
} cti_bands;

/* Replaces such runs by CTI_ACT_BANDS, after the memory plan and before the arena is laid out. */
ct_status cti_gather_bands(cti_schedule *schedule);

/* The action for a run whose rows, band_rows and whole are set. NULL on failure. */
cti_action *cti_make_bands(cti_schedule *schedule, cti_bands *bands);

#endif
