#include "optim/step.h"

#include "base/memory.h"
#include "dispatch/history.h"
#include "dispatch/trace/merge.h"
#include "ir/update.h"
#include "ops/family.h"

static ct_tensor *settings_tensor(ct_optimizer_kind kind, const cti_optimizer_slot *slot) {
    if (cti_check_optimizer_options(kind, slot->options) != CT_OK)
        return NULL;
    if (slot->settings)
        return slot->settings;
    double settings[CTI_SETTING_COUNT];
    cti_write_settings(kind, slot->options, settings);
    return ct_tensor_from(settings, CT_FLOAT64, 1, &(int64_t){CTI_SETTING_COUNT});
}

static bool is_product(ct_optimizer_kind kind, int index) {
    return kind == CT_NADAM && index == CTI_MAX_STATE - 1;
}

static void state_layout(cti_layout *layout, ct_optimizer_kind kind, const ct_tensor *param,
                         int index) {
    ct_dtype dtype = cti_compute_dtype(param->layout.dtype);
    if (index == CTI_STEP_STATE || is_product(kind, index))
        *layout = (cti_layout){.dtype = index == CTI_STEP_STATE ? CT_FLOAT32 : dtype};
    else
        cti_layout_like(layout, dtype, &param->layout);
}

static double first_value(ct_optimizer_kind kind, const cti_optimizer_slot *slot, int index) {
    if (index == CTI_STEP_STATE) /* SGD's buffer may have been kept without a count */
        return kind == CT_SGD && slot->state[1];
    return kind == CT_ADAGRAD ? slot->options->initial_accumulator_value : is_product(kind, index);
}

static ct_tensor *state_for(ct_optimizer_kind kind, const cti_optimizer_slot *slot, int index) {
    bool kept = cti_keeps_state(kind, slot->options, index);
    if (slot->state[index] && kept)
        return slot->state[index];
    if (index != CTI_STEP_STATE && !kept)
        return ct_empty(cti_compute_dtype(slot->param->layout.dtype), 1, &(int64_t){0});
    cti_layout layout;
    state_layout(&layout, kind, slot->param, index);
    return cti_filled_on(slot->param->device, &layout, ct_scalar(first_value(kind, slot, index)));
}

/* The one-pass kernel needs a gradient that lies in memory as its parameter does. */
static ct_tensor *matching_gradient(const ct_tensor *param) {
    ct_tensor *grad = cti_grad_of(param);
    if (cti_same_strides(&grad->layout, &param->layout) ||
        !cti_same_shape(&grad->layout, &param->layout))
        return grad;
    cti_layout layout;
    cti_layout_like(&layout, grad->layout.dtype, &param->layout);
    return cti_filled_on(param->device, &layout, grad);
}

static bool is_due(const cti_optimizer_slot *slot, int device) {
    return slot->param->device == device && cti_grad_of(slot->param);
}

/* The operands of one device's update: each of the op's lists in turn. */
typedef struct operands {
    ct_tensor **lists;
    int64_t length;
} operands;

enum { MOST_LISTS = CTI_UPDATE_STEPS + CTI_MAX_STATE };

static ct_status gather(operands *own, int device, ct_optimizer_kind kind,
                        const cti_optimizer_slot *slots, int count) {
    int64_t length = 0;
    for (int i = 0; i < count; i++)
        length += is_due(&slots[i], device);
    own->length = length;
    const ct_optimizer_options *options = NULL;
    ct_tensor *settings = NULL, **column = own->lists;
    for (const cti_optimizer_slot *slot = slots; column < own->lists + length; slot++) {
        if (!is_due(slot, device))
            continue;
        if (slot->options != options) {
            options = slot->options;
            settings = settings_tensor(kind, slot);
        }
        column[CTI_UPDATE_PARAMS * length] = slot->param;
        column[CTI_UPDATE_SETTINGS * length] = settings;
        if (!settings || !(column[CTI_UPDATE_GRADS * length] = matching_gradient(slot->param)))
            return cti_failed();
        for (int index = 0; index < cti_optimizer_kinds[kind].state_count; index++)
            if (!(column[(CTI_UPDATE_STEPS + index) * length] = state_for(kind, slot, index)))
                return cti_failed();
        column++;
    }
    return CT_OK;
}

static ct_status update(const operands *own, ct_optimizer_kind kind, cti_optimizer_slot *slots) {
    int list_count = CTI_UPDATE_STEPS + cti_optimizer_kinds[kind].state_count;
    cti_arg args[CTI_MAX_ARGS];
    for (int list = 0; list < list_count; list++)
        args[list] = CTI_TENSORS(own->lists + list * own->length, (int)own->length);
    CTI_TRY(cti_apply(cti_optimizer_kinds[kind].op, args, list_count, NULL));

    ct_tensor **column = own->lists;
    for (cti_optimizer_slot *slot = slots; column < own->lists + own->length; slot++) {
        if (*column != slot->param)
            continue;
        for (int index = 0; index < cti_optimizer_kinds[kind].state_count; index++)
            if (!slot->state[index] && cti_keeps_state(kind, slot->options, index))
                slot->state[index] = cti_ref(column[(CTI_UPDATE_STEPS + index) * own->length]);
        column++;
    }
    return CT_OK;
}

/* Every device has its operands before any is updated. The CPU comes last, as its kernel cannot
 * fail. */
static ct_status step_from(int device, ct_tensor **room, ct_optimizer_kind kind,
                           cti_optimizer_slot *slots, int count) {
    operands own = {room, 0};
    cti_enter_device(device);
    CTI_TRY(gather(&own, device, kind, slots, count));
    if (device < cti_open_devices) {
        CTI_TRY(step_from(device + 1, room + own.length * MOST_LISTS, kind, slots, count));
        cti_enter_device(device);
    }
    return own.length > 0 ? update(&own, kind, slots) : CT_OK;
}

static ct_status step(ct_optimizer_kind kind, cti_optimizer_slot *slots, int count) {
    size_t bytes = (size_t)count * MOST_LISTS * sizeof(ct_tensor *);
    ct_tensor **room = cti_alloc(bytes);
    cti_scope_enter();
    int outer = cti_enter_device(CTI_CPU);
    ct_status status = room ? step_from(CTI_CPU, room, kind, slots, count) : CT_ERROR_MEMORY;
    cti_enter_device(outer);
    cti_free(room, bytes);
    return cti_return_status("optimizer_step", status);
}

ct_status cti_make_missing_state(ct_optimizer_kind kind, cti_optimizer_slot *slot) {
    uint32_t birth = slot->birth >= cti_first_stamp ? slot->birth : 0;
    void *paused = cti_pause_tracing();
    ct_status status = CT_OK;
    for (int index = 0; index < cti_optimizer_kinds[kind].state_count && status == CT_OK; index++) {
        if (slot->state[index] || !cti_keeps_state(kind, slot->options, index))
            continue;
        cti_scope_enter();
        ct_tensor *state = slot->state[index] = cti_scope_leave(state_for(kind, slot, index));
        if (state)
            state->birth = state->storage->birth = birth;
        status = state ? CT_OK : cti_name_error("optimizer_step");
    }
    cti_resume_tracing(paused);
    return status;
}

static ct_status step_where(cti_flag defined, ct_optimizer_kind kind, cti_optimizer_slot *slots,
                            int count) {
    if (defined == CTI_ALWAYS)
        return step(kind, slots, count);
    cti_branch *branch = cti_if_flag(defined);
    if (!branch)
        return cti_name_error("optimizer_step");
    if (step(kind, slots, count) != CT_OK) {
        cti_if_abandon(branch);
        return cti_failed();
    }
    cti_if_else(branch);
    return cti_if_end(branch, NULL, NULL, 0, NULL);
}

/* A parameter whose gradient exists on only some paths is updated on only those. */
static ct_status trace_step(ct_optimizer_kind kind, cti_optimizer_slot *slots, int count) {
    cti_optimizer_slot *waiting =
        cti_pool_alloc(cti_current_trace->pool, 2 * (size_t)count * sizeof *slots);
    if (!waiting)
        return cti_name_error("optimizer_step");
    cti_optimizer_slot *batch = waiting + count;
    int left = 0;
    for (cti_optimizer_slot *slot = slots; slot < slots + count; slot++) {
        if (!cti_grad_of(slot->param))
            continue;
        CTI_TRY(cti_check_optimizer_options(kind, slot->options));
        /* A graph finds the state there already, since its first run is like every other. */
        CTI_TRY(cti_make_missing_state(kind, slot));
        waiting[left++] = *slot;
    }
    while (left > 0) {
        cti_flag defined = cti_slot_of(waiting->param)->defined;
        int taken = 0, kept = 0;
        for (int i = 0; i < left; i++) {
            /* Parameters that are tied by memory are updated one after the other. */
            bool joins = cti_slot_of(waiting[i].param)->defined == defined;
            for (int k = 0; k < taken && joins; k++)
                joins = !cti_may_share_memory(batch[k].param, waiting[i].param);
            *(joins ? &batch[taken++] : &waiting[kept++]) = waiting[i];
        }
        left = kept;
        CTI_TRY(step_where(defined, kind, batch, taken));
    }
    return CT_OK;
}

ct_status cti_optimizer_step(ct_optimizer_kind kind, cti_optimizer_slot *slots, int count) {
    return cti_tracing() ? trace_step(kind, slots, count) : step(kind, slots, count);
}

ct_tensor *cti_copy_state(ct_optimizer_kind kind, ct_tensor *param, int index, ct_tensor *value) {
    cti_layout layout;
    state_layout(&layout, kind, param, index);
    cti_scope_enter();
    if (layout.rank == 0 && value->numel == 1)
        value = ct_view(ct_detach(value), 0, NULL);
    bool fits = value && cti_require_shape(cti_state_name(kind, index), value, layout.rank,
                                           layout.shape) == CT_OK;
    ct_tensor *copy = cti_scope_leave(fits ? cti_filled_on(param->device, &layout, value) : NULL);
    if (!copy)
        cti_name_error(cti_optimizer_kinds[kind].name);
    return copy;
}
