/* ct_cond, ct_while and ct_check, in both modes. */
#include "autograd/host_function.h"
#include "base/memory.h"
#include "dispatch/trace/merge.h"
#include "tensor/scope.h"
#include <cotan/graph.h>
#include <string.h>

static ct_status check_condition(const char *name, const ct_tensor *condition) {
    CTI_TRY(cti_check_tensor(name, condition));
    if (condition->numel != 1)
        return cti_fail(CT_ERROR_SHAPE, "%s: the condition must have one element, but it is %s",
                        name, CTI_SHAPE(condition));
    return cti_tracing() || cti_require_values(condition) == CT_OK ? CT_OK : cti_name_error(name);
}

static void drop_all(ct_tensor **tensors, int count) {
    for (int i = 0; i < count; i++) {
        cti_unref(tensors[i]);
        tensors[i] = NULL;
    }
}

/* Some rows of tensors, which own what they hold. Row 0 is for the results. */
typedef struct rows {
    ct_tensor **tensors;
    int row_count, width;
} rows;

static ct_tensor **row(const rows *r, int index) {
    return r->tensors + (size_t)index * (size_t)r->width;
}

static size_t bytes_of(const rows *r) {
    return (size_t)r->row_count * (size_t)r->width * sizeof(void *);
}

static ct_status open_rows(rows *r, const char *name, int row_count, int width,
                           ct_tensor **results) {
    *r = (rows){.row_count = row_count, .width = width > 0 ? width : 0};
    if (width < 0 || (width > 0 && !results))
        return cti_fail(CT_ERROR_VALUE,
                        "%s: the array for the results is NULL, or its count is negative", name);
    r->tensors = cti_alloc(bytes_of(r));
    if (!r->tensors)
        return cti_name_error(name);
    memset((void *)r->tensors, 0, bytes_of(r));
    return CT_OK;
}

static ct_status close_rows(rows *r, const char *name, ct_status status, ct_tensor **results) {
    for (int i = 0; results && i < r->width; i++)
        results[i] = status == CT_OK ? cti_ref(r->tensors[i]) : NULL;
    if (r->tensors)
        drop_all(r->tensors, r->row_count * r->width);
    cti_free((void *)r->tensors, bytes_of(r));
    CTI_TRY(status);
    return cti_scoped_all(results, r->width) == CT_OK ? CT_OK : cti_name_error(name);
}

static ct_status trace_cond(ct_tensor *condition, ct_function *const sides[2], void *context,
                            ct_tensor *const *args, const rows *r) {
    cti_branch *branch = cti_if_begin(condition);
    if (!branch)
        return cti_name_error("cond");
    for (int side = 0; side < 2; side++) {
        if (side == 1)
            cti_if_else(branch);
        if (cti_call_host_in_scope("cond", sides[side], context, args, row(r, 1 + side),
                                   r->width) != CT_OK) {
            cti_if_abandon(branch);
            return cti_failed();
        }
    }
    return cti_if_end(branch, row(r, 1), row(r, 2), r->width, row(r, 0)) == CT_OK
               ? CT_OK
               : cti_name_error("cond");
}

ct_status ct_cond(ct_tensor *condition, ct_function *if_true, ct_function *if_false, void *context,
                  ct_tensor *const *args, ct_tensor **outputs, int output_count) {
    rows r;
    ct_status status = open_rows(&r, "cond", 3, output_count, outputs);
    status = status == CT_OK ? check_condition("cond", condition) : status;
    if (status == CT_OK && (!if_true || !if_false))
        status = cti_fail(CT_ERROR_VALUE, "cond: a function is NULL");
    ct_function *const sides[] = {if_true, if_false};
    double truth = 0;
    if (status == CT_OK && !cti_tracing())
        status = cti_read_float(condition, &truth);
    if (status == CT_OK)
        status = cti_tracing() ? trace_cond(condition, sides, context, args, &r)
                               : cti_call_host_in_scope("cond", sides[truth == 0], context, args,
                                                        row(&r, 0), r.width);
    return close_rows(&r, "cond", status, outputs);
}

enum { CURRENT, NEXT, INSIDE, INITIAL, LIKES, CARRIED, WHILE_ROWS };

typedef struct loop {
    ct_function *condition, *body;
    void *context;
    rows rows;
    ct_tensor *truth;
    int *variables; /* while tracing: the positions of those that the body replaces */
    int variable_count;
} loop;

static ct_status test(loop *l, int state) {
    cti_unref(l->truth);
    CTI_TRY(cti_call_host_in_scope("while", l->condition, l->context, row(&l->rows, state),
                                   &l->truth, 1));
    return check_condition("while", l->truth);
}

/* Fills NEXT, and tests it. */
static ct_status take_trip(loop *l, int state) {
    ct_tensor **before = row(&l->rows, state), **after = row(&l->rows, NEXT);
    drop_all(after, l->rows.width);
    CTI_TRY(cti_call_host_in_scope("while", l->body, l->context, before, after, l->rows.width));
    for (int i = 0; i < l->rows.width; i++) {
        if (after[i]->layout.dtype != before[i]->layout.dtype)
            return cti_fail(CT_ERROR_DTYPE,
                            "while: the body turns carried tensor %d from %s into %s%s", i,
                            CTI_DTYPE(before[i]), CTI_DTYPE(after[i]),
                            before[i]->weak ? "; start with ct_full, not ct_scalar" : "");
        if (!cti_same_shape(&after[i]->layout, &before[i]->layout))
            return cti_fail(CT_ERROR_SHAPE,
                            "while: the body turns carried tensor %d from %s into %s", i,
                            CTI_SHAPE(before[i]), CTI_SHAPE(after[i]));
    }
    return test(l, NEXT);
}

static void set(ct_tensor **place, ct_tensor *tensor) {
    ct_tensor *old = *place;
    *place = cti_ref(tensor);
    cti_unref(old);
}

static ct_status run_while(loop *l) {
    for (;;) {
        double truth;
        CTI_TRY(cti_read_float(l->truth, &truth));
        if (truth == 0)
            return CT_OK;
        CTI_TRY(take_trip(l, CURRENT));
        for (int i = 0; i < l->rows.width; i++)
            set(&row(&l->rows, CURRENT)[i], row(&l->rows, NEXT)[i]);
    }
}

/* One that the body passes on, after writing it in place or not, stays the caller's tensor. */
static bool find_variables(loop *l) {
    const rows *r = &l->rows;
    int known = l->variable_count;
    for (int i = 0; i < r->width; i++)
        if (row(r, INSIDE)[i] == row(r, CURRENT)[i] && row(r, NEXT)[i] != row(r, CURRENT)[i]) {
            set(&row(r, INITIAL)[l->variable_count], row(r, CURRENT)[i]);
            l->variables[l->variable_count++] = i;
        }
    for (int k = 0; k < l->variable_count; k++)
        set(&row(r, LIKES)[k], row(r, NEXT)[l->variables[k]]);
    return l->variable_count > known;
}

static ct_status trace_pass(loop *l, cti_repeat *repeat, bool *is_kept) {
    const rows *r = &l->rows;
    ct_tensor **carried = row(r, CARRIED);
    drop_all(carried, r->width);
    if (cti_while_pass(repeat, row(r, INITIAL), row(r, LIKES), l->variable_count, carried) != CT_OK)
        return cti_name_error("while");
    for (int i = 0; i < r->width; i++)
        set(&row(r, INSIDE)[i], row(r, CURRENT)[i]);
    for (int k = 0; k < l->variable_count; k++)
        set(&row(r, INSIDE)[l->variables[k]], carried[k]);
    CTI_TRY(take_trip(l, INSIDE));
    if (find_variables(l)) {
        cti_while_undo_pass(repeat);
        return CT_OK;
    }
    drop_all(carried, r->width);
    if (cti_while_end_pass(repeat, l->truth, row(r, LIKES), carried, is_kept) != CT_OK)
        return cti_name_error("while");
    for (int k = 0; k < l->variable_count && *is_kept; k++)
        set(&row(r, CURRENT)[l->variables[k]], carried[k]);
    return CT_OK;
}

static ct_status trace_while(loop *l) {
    l->variables = cti_pool_alloc(cti_current_trace->pool, (size_t)l->rows.width * sizeof(int));
    cti_repeat *repeat = l->variables ? cti_while_begin(l->truth) : NULL;
    if (!repeat)
        return cti_name_error("while");
    ct_status status = CT_OK;
    for (bool is_kept = false; status == CT_OK && !is_kept;)
        status = trace_pass(l, repeat, &is_kept);
    cti_while_free(repeat);
    return status;
}

static ct_status start_while(loop *l, ct_tensor *const *carried) {
    if (!l->condition || !l->body || (l->rows.width > 0 && !carried))
        return cti_fail(CT_ERROR_VALUE, "while: a function or the list of carried tensors is NULL");
    for (int i = 0; i < l->rows.width; i++) {
        CTI_TRY(cti_check_tensor("while", carried[i]));
        set(&row(&l->rows, CURRENT)[i], carried[i]);
    }
    CTI_TRY(test(l, CURRENT));
    return cti_tracing() ? trace_while(l) : run_while(l);
}

ct_status ct_while(ct_function *condition, ct_function *body, void *context,
                   ct_tensor *const *carried, int count, ct_tensor **results) {
    loop l = {.condition = condition, .body = body, .context = context};
    ct_status status = open_rows(&l.rows, "while", WHILE_ROWS, count, results);
    status = status == CT_OK ? start_while(&l, carried) : status;
    cti_unref(l.truth);
    return close_rows(&l.rows, "while", status, results);
}

ct_status ct_check(ct_tensor *condition, const char *message) {
    CTI_TRY(check_condition("check", condition));
    message = message ? message : "a check failed";
    if (!cti_tracing()) {
        double truth;
        CTI_TRY(cti_read_float(condition, &truth));
        return truth != 0 ? CT_OK : cti_fail(CT_ERROR_CHECK, "%s", message);
    }
    cti_trace *trace = cti_current_trace;
    cti_ssa *value = cti_condition_value(trace, condition);
    return value && cti_trace_check(trace, cti_flag_of(trace, value), CT_ERROR_CHECK, message) ==
                        CT_OK
               ? CT_OK
               : cti_name_error("check");
}
