#include "backend/cpu/along.h"

bool cti_axes_are_adjacent(const cti_layout *layout, cti_axes axes) {
    bool started = false, ended = false;
    for (int axis = 0; axis < layout->rank; axis++) {
        if (layout->shape[axis] == 1)
            continue;
        bool named = axes >> axis & 1;
        if (named && ended)
            return false;
        ended |= started && !named;
        started |= named;
    }
    return true;
}

/* The position of an axis among all, from the greatest stride to the least. */
static int place_in_memory(const cti_layout *layout, int axis) {
    int place = 0;
    for (int other = 0; other < layout->rank; other++)
        place += layout->strides[other] > layout->strides[axis] ||
                 (layout->strides[other] == layout->strides[axis] && other < axis);
    return place;
}

static void follow_memory(cti_reduced *reduced, cti_axes axes) {
    const cti_layout *layout = &reduced->input->layout;
    cti_layout input = *layout, output = reduced->output->layout;
    cti_axes moved = 0;
    int64_t stride = 1;
    output.rank = layout->rank;
    for (int axis = layout->rank - 1; axis >= 0; axis--) {
        int place = place_in_memory(layout, axis);
        input.shape[place] = layout->shape[axis];
        input.strides[place] = layout->strides[axis];
        output.shape[place] = axes >> axis & 1 ? 1 : layout->shape[axis];
        output.strides[place] = stride;
        stride *= output.shape[place];
        moved |= (axes >> axis & 1) << place;
    }
    if (!cti_is_row_major(&input) || !cti_axes_are_adjacent(&input, moved))
        return;
    cti_borrow_view(&reduced->views[0], reduced->input, &input);
    cti_borrow_view(&reduced->views[1], reduced->output, &output);
    reduced->input = &reduced->views[0];
    reduced->output = &reduced->views[1];
    reduced->axes = moved;
    reduced->along = cti_along_axes(&input, moved);
}

void cti_reduced_init(cti_reduced *reduced, ct_tensor *input, cti_axes axes, ct_tensor *output) {
    reduced->input = input;
    reduced->output = output;
    reduced->axes = axes;
    reduced->along = cti_along_axes(&input->layout, axes);
    if (!input->contiguous)
        follow_memory(reduced, axes);
}
