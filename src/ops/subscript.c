/* x[subscripts], read and written, in terms of views and the indexing primitives. */
#include "dispatch/place.h"
#include "dispatch/trace/hooks.h"
#include "dispatch/write.h"
#include "ops/family.h"
#include "ops/index.h"

/* What is left once the subscripts that make views have been applied. */
typedef struct selection {
    const ct_tensor *source;
    ct_tensor *view;
    ct_tensor *by_axis[CT_MAX_RANK]; /* positions, or a mask at the first axis that it covers */
    int source_axes[CT_MAX_RANK];    /* for each of those, the axis of the subscripted tensor */
    int tensor_count;
    bool reads_integers; /* every tensor holds one integer, and is replaced by it */
} selection;

static bool is_mask(const ct_tensor *tensor) {
    return tensor->layout.dtype == CT_BOOL || tensor->layout.dtype == CT_UINT8;
}

static bool is_one_integer(const ct_tensor *tensor) {
    return tensor->layout.rank == 0 && !is_mask(tensor);
}

static int axes_used(const ct_subscript *subscript) {
    if (subscript->kind == CT_INDEX_TENSOR)
        return is_mask(subscript->tensor) ? subscript->tensor->layout.rank : 1;
    return subscript->kind == CT_INDEX_AT || subscript->kind == CT_INDEX_RANGE;
}

static ct_status count_axes(const ct_tensor *x, const ct_subscript *subscripts, int count,
                            int *unused) {
    int ellipses = 0;
    *unused = x->layout.rank;
    for (int i = 0; i < count; i++) {
        if ((unsigned)subscripts[i].kind > CT_INDEX_ELLIPSIS)
            return cti_fail(CT_ERROR_VALUE, "subscript %d is of no known kind", i);
        ellipses += subscripts[i].kind == CT_INDEX_ELLIPSIS;
        *unused -= axes_used(&subscripts[i]);
        if (*unused < 0)
            return cti_fail(CT_ERROR_INDEX, "too many indices for a tensor of shape %s",
                            CTI_SHAPE(x));
    }
    return ellipses <= 1 ? CT_OK : cti_fail(CT_ERROR_INDEX, "an index can have only one ellipsis");
}

/* The ops below would count the axes of a view, which the user never sees. */
static ct_status check_position(const ct_tensor *x, int axis, int64_t position) {
    int64_t size = x->layout.shape[axis];
    if (position >= -size && position < size)
        return CT_OK;
    return cti_fail(CT_ERROR_INDEX,
                    "index %" PRId64 " is out of bounds for dimension %d with size %" PRId64,
                    position, axis, size);
}

/* After a failure, rewords it for the source's axes if a tensor of positions was the cause. */
static ct_status blame_positions(const selection *selected) {
    for (int axis = 0; axis < CT_MAX_RANK && cti_failed() == CT_ERROR_INDEX && !cti_tracing();
         axis++) {
        ct_tensor *positions = selected->by_axis[axis];
        if (!positions || is_mask(positions) || positions->numel == 0)
            continue;
        ct_tensor *ends[] = {ct_amin(positions, NULL, 0, false),
                             ct_amax(positions, NULL, 0, false)};
        for (int i = 0; i < 2 && ends[i]; i++) {
            int64_t end;
            CTI_TRY(cti_read_int(ends[i], &end));
            CTI_TRY(check_position(selected->source, selected->source_axes[axis], end));
        }
    }
    return cti_failed();
}

static ct_status apply_tensor(selection *selected, ct_tensor *tensor, int *axis, int source_axis) {
    if (cti_is_float(tensor->layout.dtype))
        return cti_fail(CT_ERROR_INDEX,
                        "a tensor that is used as an index must hold integers or bools, not %s",
                        CTI_DTYPE(tensor));
    if (selected->reads_integers) {
        int64_t position;
        CTI_TRY(cti_read_int(tensor, &position));
        CTI_TRY(check_position(selected->source, source_axis, position));
        selected->view = ct_select(selected->view, *axis, position);
        return CT_OK;
    }
    if (tensor->layout.rank == 0 && is_mask(tensor)) {
        selected->view = ct_unsqueeze(selected->view, *axis);
        tensor = ct_unsqueeze(tensor, 0);
        if (!tensor || !selected->view)
            return cti_failed();
    }
    for (int i = 0; is_mask(tensor) && i < tensor->layout.rank; i++)
        if (tensor->layout.shape[i] != selected->view->layout.shape[*axis + i])
            return cti_fail(CT_ERROR_INDEX,
                            "the mask is %s, which does not match %s from dimension %d",
                            CTI_SHAPE(tensor), CTI_SHAPE(selected->source), source_axis);
    if (is_mask(tensor) && tensor->layout.rank > 1 && selected->view->contiguous) {
        /* One list of positions then serves for all of the mask's axes. */
        selected->view = ct_flatten(selected->view, *axis, *axis + tensor->layout.rank - 1);
        if (!(tensor = ct_flatten(tensor, 0, -1)) || !selected->view)
            return cti_failed();
    }
    selected->by_axis[*axis] = tensor;
    selected->source_axes[*axis] = source_axis;
    selected->tensor_count++;
    *axis += is_mask(tensor) ? tensor->layout.rank : 1;
    return CT_OK;
}

/* `selected` starts with the whole tensor as its view. */
static ct_status apply_views(selection *selected, const ct_subscript *subscripts, int count) {
    int unused, axis = 0, source_axis = 0;
    CTI_TRY(count_axes(selected->view, subscripts, count, &unused));
    for (int i = 0; i < count && selected->view; i++) {
        const ct_subscript *at = &subscripts[i];
        switch (at->kind) {
        case CT_INDEX_AT:
            CTI_TRY(check_position(selected->source, source_axis, at->start));
            selected->view = ct_select(selected->view, axis, at->start);
            break;
        case CT_INDEX_NEW_AXIS: selected->view = ct_unsqueeze(selected->view, axis++); break;
        case CT_INDEX_ELLIPSIS: axis += unused; break;
        case CT_INDEX_TENSOR:
            CTI_TRY(apply_tensor(selected, at->tensor, &axis, source_axis));
            break;
        case CT_INDEX_RANGE:
            if (at->start != 0 || at->stop < selected->view->layout.shape[axis] || at->step != 1)
                selected->view = ct_slice(selected->view, axis, at->start, at->stop, at->step);
            axis++;
        }
        source_axis += at->kind == CT_INDEX_ELLIPSIS ? unused : axes_used(at);
    }
    return selected->view ? CT_OK : cti_failed();
}

/* Turns masks into positions, and brings the indexed axes together: where they are, or at the front
 * if others lie between them. One integer has no say in that, like a plain one. Afterwards
 * `indices` address the axes of the view from `*first`. */
static ct_status gather_indices(selection *selected, ct_tensor **positions, cti_arg *indices,
                                int *first) {
    int rank = selected->view->layout.rank, count = 0, others = 0, place = -1;
    int64_t indexed[CT_MAX_RANK] = {0}, rest[CT_MAX_RANK] = {0}, order[CT_MAX_RANK];
    for (int axis = 0; axis < rank;) {
        ct_tensor *tensor = selected->by_axis[axis];
        if (!tensor) {
            rest[others++] = axis++;
            continue;
        }
        if (!is_one_integer(tensor))
            place = place < 0 || place == others ? others : 0;
        ct_tensor *found = is_mask(tensor) ? ct_nonzero(tensor) : NULL;
        for (int i = 0; i < (is_mask(tensor) ? tensor->layout.rank : 1); i++) {
            positions[count] = is_mask(tensor) ? ct_select(found, 1, i) : ct_to(tensor, CT_INT64);
            if (!positions[count])
                return cti_failed();
            indexed[count++] = axis++;
        }
    }
    *indices = CTI_TENSORS(positions, count);
    *first = place = place < 0 ? (int)indexed[0] : place;
    bool is_moved = false;
    for (int axis = 0; axis < rank; axis++) {
        order[axis] = axis < place           ? rest[axis]
                      : axis < place + count ? indexed[axis - place]
                                             : rest[axis - count];
        is_moved |= order[axis] != axis;
    }
    if (is_moved)
        selected->view = ct_permute(selected->view, order, rank);
    return selected->view ? CT_OK : cti_failed();
}

/* As in PyTorch, x[i] is a view even if i is a tensor. Without its value, it is a copy. */
static bool means_view(const ct_subscript *subscripts, int count, bool needs_values) {
    for (int i = 0; i < count; i++) {
        ct_tensor *tensor = subscripts[i].tensor;
        if (subscripts[i].kind == CT_INDEX_TENSOR &&
            !(is_one_integer(tensor) && (!needs_values || cti_has_values(tensor))))
            return false;
    }
    return true;
}

static ct_tensor *read_subscripts(ct_tensor *x, const ct_subscript *subscripts, int count) {
    selection selected = {
        .source = x, .view = x, .reads_integers = means_view(subscripts, count, true)};
    if (apply_views(&selected, subscripts, count) != CT_OK)
        return NULL;
    if (selected.tensor_count == 0)
        return selected.view == x ? ct_view(x, CTI_SHAPE_OF(x)) : selected.view;
    ct_tensor *positions[CT_MAX_RANK];
    cti_arg indices;
    int first;
    if (gather_indices(&selected, positions, &indices, &first) != CT_OK)
        return NULL;
    ct_tensor *taken = cti_take_indexed(selected.view, indices, first);
    if (!taken) {
        blame_positions(&selected);
        return NULL;
    }
    bool is_false_view = cti_tracing() && means_view(subscripts, count, false);
    return !is_false_view || cti_trace_false_view(taken, x) == CT_OK ? taken : NULL;
}

/* One value through one mask needs no positions, and so no shape that depends on data. */
static ct_status fill_masked(const selection *selected, int axis, ct_tensor *value) {
    ct_tensor *mask = ct_to(selected->by_axis[axis], CT_BOOL);
    while (mask && axis + mask->layout.rank < selected->view->layout.rank)
        mask = ct_unsqueeze(mask, -1);
    return ct_copy_(selected->view, ct_masked_fill(selected->view, mask, value));
}

static ct_status write_subscripts(ct_tensor *x, const ct_subscript *subscripts, int count,
                                  ct_tensor *values, bool accumulate) {
    selection selected = {.source = x, .view = x};
    CTI_TRY(apply_views(&selected, subscripts, count));
    CTI_TRY(cti_check_scalar_fits(values, x->layout.dtype));
    /* Leading axes of size 1 need no place in the target. */
    while (values && values->layout.rank > 0 && values->layout.shape[0] == 1)
        values = ct_squeeze(values, &(int64_t){0}, 1);
    if (!values)
        return cti_failed();
    if (selected.tensor_count == 0)
        return accumulate ? ct_add_(selected.view, values) : ct_copy_(selected.view, values);
    for (int axis = 0; selected.tensor_count == 1 && axis < selected.view->layout.rank; axis++)
        if (selected.by_axis[axis] && is_mask(selected.by_axis[axis]) && values->layout.rank == 0 &&
            !accumulate)
            return fill_masked(&selected, axis, values);
    ct_tensor *positions[CT_MAX_RANK];
    cti_arg indices;
    int first;
    CTI_TRY(gather_indices(&selected, positions, &indices, &first));
    values = ct_to(values, x->layout.dtype);
    return cti_put_indexed_(selected.view, indices, first, values, accumulate) == CT_OK
               ? CT_OK
               : blame_positions(&selected);
}

/* Positions and values may come from the CPU, but never take the work to a device of their own. */
static ct_status check_device(const char *name, const ct_tensor *x, const ct_tensor *other) {
    if (other->device == CTI_CPU || other->device == x->device)
        return CT_OK;
    cti_refuse_devices(x->device, other->device);
    return cti_name_error(name);
}

static ct_status check_tensors(const char *name, const ct_tensor *x, const ct_subscript *subscripts,
                               int count) {
    CTI_TRY(cti_check_tensor(name, x));
    if (count < 0 || (count > 0 && !subscripts))
        return cti_fail(CT_ERROR_VALUE, "%s: the subscripts are NULL, or their count is negative",
                        name);
    for (int i = 0; i < count; i++)
        if (subscripts[i].kind == CT_INDEX_TENSOR)
            CTI_TRY(cti_check_tensor(name, subscripts[i].tensor));
    if (!cti_has_devices() || means_view(subscripts, count, true))
        return CT_OK;
    for (int i = 0; i < count; i++)
        if (subscripts[i].kind == CT_INDEX_TENSOR)
            CTI_TRY(check_device(name, x, subscripts[i].tensor));
    return CT_OK;
}

ct_tensor *ct_index(ct_tensor *x, const ct_subscript *subscripts, int count) {
    if (check_tensors("index", x, subscripts, count) != CT_OK)
        return NULL;
    cti_scope_enter();
    return cti_return("index", read_subscripts(x, subscripts, count), NULL);
}

ct_status ct_index_put_(ct_tensor *x, const ct_subscript *subscripts, int count, ct_tensor *values,
                        bool accumulate) {
    CTI_TRY(check_tensors("index_put_", x, subscripts, count));
    CTI_TRY(cti_check_tensor("index_put_", values));
    if (values->device && !means_view(subscripts, count, false))
        CTI_TRY(check_device("index_put_", x, values));
    cti_scope_enter();
    return cti_return_status("index_put_",
                             write_subscripts(x, subscripts, count, values, accumulate));
}
