/* Finds a step that meets the strong Wolfe conditions, by bracketing and then cubic interpolation.
 */
#ifndef COTAN_OPTIM_LINE_SEARCH_H
#define COTAN_OPTIM_LINE_SEARCH_H

#include <cotan/tensor.h>

typedef struct cti_line_point {
    double length, loss, slope;
    ct_tensor *gradient; /* a reference that no scope owns */
} cti_line_point;

typedef struct cti_line {
    /* Fills in the rest of a point that has its length. */
    ct_status (*evaluate)(void *context, cti_line_point *point);
    void *context;
    double reach;  /* the most that a length of 1 moves any element */
    int64_t tries; /* the evaluations allowed after the first */
} cti_line;

/* Starts with `length`, and replaces `point`, which is that at length 0, with the best that it
 * finds. On failure `point` is as it was. */
ct_status cti_search_line(const cti_line *line, double length, cti_line_point *point);

#endif
