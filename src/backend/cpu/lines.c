#include "backend/cpu/lines.h"

/* The other lines are copied into rows. Two or three would leave most lanes of a tile empty. */
static bool suits_tiles(cti_along along) {
    return along.length <= (along.inner <= 3 ? 256 : CTI_MAX_TILE_LENGTH);
}

/* Any tensor with `axes` moved to the end. */
static ct_tensor *axes_last(ct_tensor *view, ct_tensor *tensor, cti_axes axes) {
    if (!tensor)
        return NULL;
    cti_layout layout = tensor->layout;
    int place = 0;
    for (cti_axes named = 0; named < 2; named++) {
        for (int axis = 0; axis < layout.rank; axis++) {
            if ((axes >> axis & 1) == named) {
                layout.shape[place] = tensor->layout.shape[axis];
                layout.strides[place++] = tensor->layout.strides[axis];
            }
        }
    }
    cti_borrow_view(view, tensor, &layout);
    return view;
}

ct_status cti_run_along(const cti_along_call *call) {
    ct_tensor *x = call->x, *y = call->y, *out = call->out, *reduced = call->reduced;
    cti_reduced ordered;
    if (out) {
        ordered.along = cti_along_axes(&x->layout, call->axes);
        ordered.axes = call->axes;
    } else {
        cti_reduced_init(&ordered, x, call->axes, reduced);
        x = ordered.input;
        reduced = ordered.output;
    }
    cti_along along = ordered.along;
    ct_tensor views[3];
    if (along.inner != 1 &&
        (!suits_tiles(along) || !cti_axes_are_adjacent(&x->layout, ordered.axes))) {
        x = axes_last(&views[0], x, ordered.axes);
        y = axes_last(&views[1], y, ordered.axes);
        out = axes_last(&views[2], out, ordered.axes);
        along = (cti_along){along.outer * along.inner, along.length, 1};
    }
    cti_stage stage;
    cti_stage_begin(&stage);
    cti_line all;
    cti_line_init(&all, along.length, call->setting, call->eps);
    all.x = cti_stage_input(&stage, x, call->dtype);
    all.y = cti_stage_input(&stage, y, call->dtype);
    all.weight = cti_stage_input(&stage, call->weight, call->dtype);
    all.bias = cti_stage_input(&stage, call->bias, call->dtype);
    if (out)
        all.out = cti_stage_output(&stage, out, call->dtype);
    if (reduced) {
        ct_dtype own = reduced->layout.dtype;
        all.reduced = cti_stage_output(&stage, reduced, cti_is_float(own) ? call->dtype : own);
    }
    if (stage.status == CT_OK && along.outer > 0 && along.inner > 0)
        CTI_PICK_REAL(cti_lines, call->dtype)->run(call->op, &all, along, &stage);
    return cti_stage_end(&stage);
}
