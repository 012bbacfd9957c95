/* A call that runs again, just as it first did, when a backward pass needs what it saved. */
#include "autograd/host_function.h"
#include "base/memory.h"
#include "dispatch/deferred.h"
#include "ops/autocast.h"
#include "ops/draw_log.h"
#include "ops/family.h"

/* What a call depends on, beside its arguments and its draws. */
typedef struct conditions {
    int autocast;
    bool records;
} conditions;

typedef struct checkpoint {
    cti_repeatable code;
    ct_function *function;
    void *context;
    void (*release)(void *context);
    conditions first_conditions;
    cti_draw_log draws;
    uint64_t write_count;      /* to the arguments, before the first run */
    ct_tensor **first_outputs; /* the caller's */
    int arg_count, output_count;
    ct_tensor *tensors[]; /* the arguments, then room for the outputs of later runs */
} checkpoint;

static size_t checkpoint_bytes(int arg_count, int output_count) {
    return sizeof(checkpoint) + ((size_t)arg_count + (size_t)output_count) * sizeof(ct_tensor *);
}

static conditions current_conditions(void) {
    return (conditions){.autocast = cti_autocast_state(), .records = ct_is_grad_enabled()};
}

static void set_conditions(conditions wanted) {
    cti_restore_autocast(wanted.autocast);
    ct_set_grad_enabled(wanted.records);
}

static uint64_t count_writes(const checkpoint *call) {
    uint64_t count = 0;
    for (int i = 0; i < call->arg_count; i++)
        count += call->tensors[i]->storage->version;
    return count;
}

static void release_outputs(ct_tensor **outputs, int count) {
    for (int i = 0; i < count; i++) {
        ct_release(outputs[i]);
        outputs[i] = NULL;
    }
}

static ct_status call_function(const checkpoint *call, ct_tensor **outputs) {
    ct_status status = cti_call_host_function("checkpoint", call->function, call->context,
                                              call->tensors, outputs, call->output_count);
    if (status == CT_OK)
        status = cti_adopt_outputs("checkpoint", outputs, call->output_count);
    if (status != CT_OK)
        release_outputs(outputs, call->output_count);
    return status;
}

static ct_status run_checkpoint(cti_repeatable *code, bool is_again) {
    checkpoint *call = (checkpoint *)code;
    if (!is_again) {
        call->first_conditions = current_conditions();
        call->write_count = count_writes(call);
        cti_draw_log_record(&call->draws);
        ct_status status = call_function(call, call->first_outputs);
        cti_draw_log_leave(&call->draws);
        return status;
    }
    if (count_writes(call) != call->write_count)
        return cti_fail(CT_ERROR_STATE, "checkpoint: an argument has been modified by an inplace "
                                        "operation, so the function cannot run again");
    conditions outer = current_conditions();
    set_conditions(call->first_conditions);
    cti_interruption interrupted = cti_host_scope_enter();
    cti_draw_log draws = call->draws; /* the function may run again within this run */
    cti_draw_log_replay(&draws);
    ct_status status = call_function(call, call->tensors + call->arg_count);
    cti_draw_log_leave(&draws);
    release_outputs(call->tensors + call->arg_count, call->output_count);
    cti_host_scope_leave(interrupted);
    set_conditions(outer);
    return status;
}

static void release_checkpoint(cti_repeatable *code) {
    checkpoint *call = (checkpoint *)code;
    for (int i = 0; i < call->arg_count; i++)
        cti_unref(call->tensors[i]);
    cti_draw_log_free(&call->draws);
    if (call->release)
        call->release(call->context);
    cti_free(call, checkpoint_bytes(call->arg_count, call->output_count));
}

static ct_status check_call(const checkpoint *call, ct_tensor *const *args) {
    if (!call->function || call->arg_count < 0 || call->output_count < 0 ||
        (call->arg_count > 0 && !args) || (call->output_count > 0 && !call->first_outputs))
        return cti_fail(CT_ERROR_VALUE,
                        "checkpoint: the function or an array is NULL, or a count is negative");
    for (int i = 0; i < call->arg_count; i++)
        CTI_TRY(cti_check_tensor("checkpoint", args[i]));
    return CT_OK;
}

ct_status ct_checkpoint(ct_function *function, void *context, void (*release)(void *context),
                        ct_tensor *const *args, int arg_count, ct_tensor **outputs,
                        int output_count) {
    checkpoint head = {.code = {run_checkpoint, release_checkpoint},
                       .function = function,
                       .context = context,
                       .release = release,
                       .first_outputs = outputs,
                       .arg_count = arg_count,
                       .output_count = output_count};
    ct_status status = check_call(&head, args);
    checkpoint *call =
        status == CT_OK ? cti_alloc(checkpoint_bytes(arg_count, output_count)) : NULL;
    if (!call) {
        status = status == CT_OK ? cti_name_error("checkpoint") : status;
        for (int i = 0; outputs && i < output_count; i++)
            outputs[i] = NULL;
        if (release)
            release(context);
        return status;
    }
    *call = head;
    for (int i = 0; i < arg_count; i++)
        call->tensors[i] = cti_ref(args[i]);
    /* Only now, since this may be the array of the arguments. */
    for (int i = 0; i < output_count; i++)
        outputs[i] = NULL;
    if (ct_is_grad_enabled() && !cti_tracing())
        return cti_run_deferring(&call->code);
    status = call_function(call, outputs);
    release_checkpoint(&call->code);
    return status;
}
