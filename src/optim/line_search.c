/* The constants and the safeguards are those that make PyTorch's iterates. One case differs: a
 * point whose loss or slope is not finite counts as too far, where PyTorch's search would end in
 * NaN. */
#include "optim/line_search.h"

#include "base/error.h"
#include "tensor/tensor.h"
#include <math.h>

#define DECREASE 1e-4  /* the least share of the first slope that a step must realize */
#define CURVATURE 0.9  /* the most of that slope that may be left */
#define NARROWEST 1e-9 /* a bracket that moves no element by this much is not divided */
#define MARGIN 0.1     /* the share of a bracket at each end that trials keep out of */

typedef struct search {
    const cti_line *line;
    cti_line_point start, trial;
    cti_line_point low, high; /* a bracket's ends, by their losses */
    int64_t tries;
} search;

static void assign(cti_line_point *target, const cti_line_point *source) {
    ct_tensor *replaced = target->gradient;
    *target = *source;
    cti_ref(target->gradient);
    cti_unref(replaced);
}

static ct_status try_length(search *s, double length) {
    cti_unref(s->trial.gradient);
    s->trial = (cti_line_point){.length = length};
    CTI_TRY(s->line->evaluate(s->line->context, &s->trial));
    if (!isfinite(s->trial.loss) || !isfinite(s->trial.slope))
        s->trial.loss = INFINITY;
    return CT_OK;
}

static bool falls_short(const search *s) {
    return s->trial.loss > s->start.loss + DECREASE * s->trial.length * s->start.slope;
}

static bool is_flat(const search *s) {
    return fabs(s->trial.slope) <= -CURVATURE * s->start.slope;
}

/* Where the cubic through two points has its minimum, kept within bounds; else their middle. */
static double interpolate(const cti_line_point *a, const cti_line_point *b, double least,
                          double most) {
    const cti_line_point *left = a->length <= b->length ? a : b, *right = left == a ? b : a;
    double width = right->length - left->length;
    double bend = left->slope + right->slope - 3 * (right->loss - left->loss) / width;
    double root = sqrt(bend * bend - left->slope * right->slope);
    double best = right->length -
                  width * ((right->slope + root - bend) / (right->slope - left->slope + 2 * root));
    return isnan(best) ? (least + most) / 2 : fmin(fmax(best, least), most);
}

static void order_ends(search *s) {
    if (s->low.loss <= s->high.loss)
        return;
    cti_line_point lower = s->high;
    s->high = s->low;
    s->low = lower;
}

/* Goes further until a good step lies between two points. `found` means that `low` is one. */
static ct_status bracket(search *s, double length, bool *found) {
    assign(&s->low, &s->start);
    for (;; s->tries++) {
        CTI_TRY(try_length(s, length));
        if (s->tries >= s->line->tries) {
            assign(&s->low, &s->start);
            break;
        }
        if (falls_short(s) || (s->tries > 1 && s->trial.loss >= s->low.loss))
            break;
        *found = is_flat(s);
        if (!*found && s->trial.slope >= 0)
            break;
        length =
            interpolate(&s->low, &s->trial, length + 0.01 * (length - s->low.length), 10 * length);
        assign(&s->low, &s->trial);
        if (*found)
            return CT_OK;
    }
    assign(&s->high, &s->trial);
    order_ends(s);
    return CT_OK;
}

/* A trial may lie within the margin, but not twice in a row, lest the bracket stop shrinking. */
static double next_length(const search *s, bool *was_marginal) {
    double least = fmin(s->low.length, s->high.length), most = fmax(s->low.length, s->high.length);
    double length = interpolate(&s->low, &s->high, least, most), margin = MARGIN * (most - least);
    double clearance = fmin(most - length, length - least);
    bool is_marginal = clearance < margin, moves = is_marginal && (*was_marginal || clearance <= 0);
    *was_marginal = is_marginal && !moves;
    if (!moves)
        return length;
    return most - length < length - least ? most - margin : least + margin;
}

static ct_status narrow(search *s) {
    for (bool was_marginal = false; s->tries < s->line->tries; s->tries++) {
        double span = s->high.length - s->low.length;
        if (fabs(span) * s->line->reach < NARROWEST)
            break;
        CTI_TRY(try_length(s, next_length(s, &was_marginal)));
        if (falls_short(s) || s->trial.loss >= s->low.loss) {
            assign(&s->high, &s->trial);
            order_ends(s);
            continue;
        }
        if (s->trial.slope * span >= 0)
            assign(&s->high, &s->low);
        assign(&s->low, &s->trial);
        if (is_flat(s))
            break;
    }
    return CT_OK;
}

ct_status cti_search_line(const cti_line *line, double length, cti_line_point *point) {
    search s = {.line = line, .start = *point};
    bool found = false;
    ct_status status = bracket(&s, length, &found);
    if (status == CT_OK && !found)
        status = narrow(&s);
    if (status == CT_OK)
        assign(point, &s.low);
    cti_unref(s.trial.gradient);
    cti_unref(s.low.gradient);
    cti_unref(s.high.gradient);
    return status;
}
