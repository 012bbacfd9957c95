/* Finding positions. */
#include "ops/floats.h"
#include "ops/lowered/lowered.h"

static ct_tensor *positions_along(const ct_tensor *x, int axis) {
    return cti_along_axis(cti_iota(x->layout.shape[axis]), axis, x->layout.rank);
}

ct_tensor *cti_lower_arg_extreme(cti_lowering *call) {
    ct_tensor *x = call->args[0].tensor;
    if (x->layout.rank == 0)
        return cti_iota(1);
    const int64_t *dim = &call->args[1].integer;
    ct_tensor *best = (call->args[2].integer ? ct_amax : ct_amin)(x, dim, 1, true);
    ct_tensor *positions = positions_along(x, cti_arg_axis(&call->args[1], x->layout.rank));
    return ct_amin(
        ct_where(ct_logical_or(ct_eq(x, best), ct_isnan(x)), positions, ct_scalar_int(INT64_MAX)),
        dim, 1, true);
}

/* ---- Batcher's bitonic sort, in the form whose exchanges all go one way ---- */

typedef struct sorting {
    ct_tensor *keys,
        *ties; /* the second is each key's first position, which decides between equals */
    int axis;
    bool descends;
} sorting;

/* Orders each position with the one whose number differs by `bits`, if there is one. It replaces
 * references that no scope owns. */
static void exchange(sorting *s, int64_t length, int64_t bits) {
    cti_scope_enter();
    ct_tensor *own = cti_iota(length), *other = ct_bitwise_xor(own, ct_scalar_int(bits));
    other = ct_where(ct_lt(other, ct_scalar_int(length)), other, own);
    ct_tensor *keys = ct_index_select(s->keys, s->axis, other);
    ct_tensor *ties = ct_index_select(s->ties, s->axis, other);
    ct_tensor *other_leads = ct_where(ct_eq(keys, s->keys), ct_lt(ties, s->ties),
                                      (s->descends ? ct_gt : ct_lt)(keys, s->keys));
    ct_tensor *swaps =
        ct_eq(other_leads, cti_along_axis(ct_lt(own, other), s->axis, s->keys->layout.rank));
    keys = ct_where(swaps, keys, s->keys);
    ties = ct_where(swaps, ties, s->ties);
    cti_unref(s->keys);
    cti_unref(s->ties);
    s->keys = keys && ties ? cti_ref(keys) : NULL;
    s->ties = cti_scope_leave(s->keys ? ties : NULL);
}

ct_tensor *cti_lower_sort_order(cti_lowering *call) {
    ct_tensor *x = call->args[0].tensor;
    if (x->layout.rank == 0)
        return cti_iota(1);
    sorting s = {x, NULL, cti_arg_axis(&call->args[1], x->layout.rank), call->args[2].integer};
    int64_t length = x->layout.shape[s.axis];
    /* A NaN becomes an infinity whose tie puts it beyond the others. */
    ct_tensor *is_nan = ct_isnan(x);
    s.keys = cti_is_float(x->layout.dtype) ? cti_replaced(x, is_nan, INFINITY) : x;
    s.ties = ct_add(positions_along(x, s.axis),
                    ct_mul(is_nan, ct_scalar_int(s.descends ? -length : length)));
    if (!s.keys || !s.ties)
        return NULL;
    cti_ref(s.keys);
    cti_ref(s.ties);
    for (int64_t run = 1; run < length; run *= 2)
        for (int64_t distance = run; distance > 0 && s.keys; distance /= 2)
            exchange(&s, length, distance == run ? 2 * run - 1 : distance);
    cti_unref(s.keys);
    return ct_remainder(ct_narrow(cti_scoped(s.ties), s.axis, 0, call->result->shape[s.axis]),
                        ct_scalar_int(length));
}

/* ---- The rest ---- */

ct_tensor *cti_lower_nonzero_positions(cti_lowering *call) {
    const ct_tensor *x = call->args[0].tensor;
    ct_tensor *mask = ct_flatten(call->args[0].tensor, 0, -1), *columns[CT_MAX_RANK];
    int64_t count = call->args[1].integer;
    /* Row 0 takes what is false. */
    ct_tensor *rows = ct_mul(ct_cumsum(mask, 0), mask);
    ct_tensor *places =
        ct_index_copy(ct_zeros(CT_INT64, 1, &(int64_t){count + 1}), 0, rows, cti_iota(x->numel));
    places = ct_narrow(places, 0, 1, count);
    for (int axis = x->layout.rank - 1; axis >= 0; axis--) {
        columns[axis] = ct_fmod(places, ct_scalar_int(x->layout.shape[axis]));
        places = ct_trunc_divide(places, ct_scalar_int(x->layout.shape[axis]));
    }
    return ct_stack(columns, x->layout.rank, 1);
}

ct_tensor *cti_lower_sorted_places(cti_lowering *call) {
    ct_tensor *sorted = call->args[0].tensor, *values = call->args[1].tensor;
    values = sorted->layout.rank == 1 ? ct_flatten(values, 0, -1) : values;
    ct_tensor *low = values ? ct_zeros(CT_INT64, CTI_SHAPE_OF(values)) : NULL;
    int64_t length = ct_size(sorted, -1);
    ct_tensor *high = ct_scalar_int(length), *one = ct_scalar_int(1);
    for (int64_t left = length; left > 0; left /= 2) {
        ct_tensor *middle = ct_bitwise_right_shift(ct_add(low, high), one);
        ct_tensor *met = ct_gather(sorted, -1, ct_minimum(middle, ct_scalar_int(length - 1)));
        ct_tensor *stays = /* NaN is greatest */
            call->args[2].integer
                ? ct_logical_not(ct_logical_or(ct_le(met, values), ct_isnan(values)))
                : ct_logical_or(ct_ge(met, values), ct_isnan(met));
        low = ct_where(stays, low, ct_minimum(ct_add(middle, one), high));
        high = ct_where(stays, middle, high);
    }
    return low;
}
