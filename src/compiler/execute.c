/* Runs an executable's steps. */
#include "backend/placed.h"
#include "base/memory.h"
#include "base/platform.h"
#include "compiler/device_run.h"
#include "compiler/limits.h"
#include "compiler/stack.h"
#include "compiler/statements.h"
#include "compiler/steps.h"
#include "ir/work.h"
#include <cotan/graph.h>
#include <string.h>

enum {
    POLL_NANOSECONDS = 4000000,
    /* Loops read the clock after this much work, by an estimate that may be ten times too low. */
    CLOCK_NANOSECONDS = 100000,
};

static bool (*interrupt_hook)(void *context);
static void *interrupt_context;

void ct_set_interrupt(bool (*interrupt)(void *context), void *context) {
    interrupt_hook = interrupt;
    interrupt_context = context;
}

/* ---- Frames ---- */

static size_t carve(size_t *end, size_t bytes) {
    size_t start = *end;
    *end += (bytes + CTI_ALIGNMENT - 1) & ~(size_t)(CTI_ALIGNMENT - 1);
    return start;
}

static void make_tensors(cti_frame *frame, const cti_executable *own, ct_tensor *views) {
    for (int i = 0; i < own->views.count; i++) {
        const cti_view *view = &own->views.items[i];
        cti_storage *base = &frame->bases[view->start.base];
        base->device = (uint8_t)view->device;
        cti_borrow_view(&views[i], &(ct_tensor){.storage = base, .device = base->device},
                        view->layout);
        views[i].layout.offset = view->start.offset / (int64_t)cti_itemsize(view->layout->dtype);
    }
    for (int i = 0; i < own->tensors.count; i++)
        frame->tensors[i] = &views[own->tensors.items[i]];
    for (const cti_step *step = own->steps; step < own->steps + own->step_count; step++)
        if (step->work == CTI_WORK_KERNEL || step->work == CTI_WORK_PLACED)
            cti_bind_args(frame->args + step->call.first_arg, step->call.statement,
                          frame->tensors + step->call.first_tensor);
}

static cti_frame *new_frame(const cti_executable *own) {
    size_t end = 0;
    carve(&end, sizeof(cti_frame));
    size_t bases = carve(&end, (size_t)own->base_count * sizeof(cti_storage));
    size_t views = carve(&end, (size_t)own->views.count * sizeof(ct_tensor));
    size_t tensors = carve(&end, (size_t)own->tensors.count * sizeof(ct_tensor *));
    size_t args = carve(&end, (size_t)own->arg_count * sizeof(cti_arg));
    size_t zeros = carve(&end, own->zero_bytes), scratch = carve(&end, own->scratch_bytes);
    size_t arena = carve(&end, own->facts.arena_bytes);
    char *memory = cti_alloc(end);
    if (!memory)
        return NULL;
    cti_frame *frame = (cti_frame *)memory;
    *frame = (cti_frame){.bytes = end,
                         .bases = (cti_storage *)(memory + bases),
                         .tensors = (ct_tensor **)(memory + tensors),
                         .args = (cti_arg *)(memory + args)};
    for (int i = 0; i < own->base_count; i++)
        frame->bases[i] = (cti_storage){.refs = 1};
    frame->bases[CTI_BASE_ARENA].data = memory + arena;
    frame->bases[CTI_BASE_SCRATCH].data = memory + scratch;
    frame->bases[CTI_BASE_NUMBERS].data = (char *)own->numbers.items;
    frame->bases[CTI_BASE_ZEROS].data = memset(memory + zeros, 0, own->zero_bytes);
    for (int i = 0; i < own->constants.count; i++)
        frame->bases[own->constants.items[i].base].data = (char *)own->constants.items[i].data;
    make_tensors(frame, own, (ct_tensor *)(memory + views));
    if (own->areas.count == 0 || cti_start_device_run(frame, own) == CT_OK)
        return frame;
    cti_frame_free(frame);
    return NULL;
}

void cti_frame_free(cti_frame *frame) {
    if (!frame)
        return;
    cti_device_run_free(frame->on_devices);
    cti_free(frame, frame->bytes);
}

/* ---- Steps ---- */

static inline cti_stack *stack_at(const cti_storage *bases, cti_address address) {
    return (cti_stack *)bases[address.base].data;
}

static inline void copy(void *to, const void *from, size_t bytes) {
    if (bytes == sizeof(float))
        memcpy(to, from, sizeof(float));
    else if (bytes == sizeof(double))
        memcpy(to, from, sizeof(double));
    else
        memcpy(to, from, bytes);
}

static inline void move(const cti_storage *bases, const cti_step *step) {
    const cti_move_call *call = &step->move;
    call->run(
        &(cti_grid){cti_at(bases, step->to), call->to_strides[0], call->to_strides[1]},
        &(cti_grid){cti_at(bases, step->from[0]), call->from_strides[0], call->from_strides[1]},
        call->rows, call->columns, call->itemsize);
}

static ct_status run_plan(const cti_storage *bases, const cti_step *step) {
    char *data[CTI_LOOP_MAX_OPERANDS];
    for (int i = 0; i < step->tiled.plan->tiling.operand_count; i++)
        data[i] = cti_at(bases, step->tiled.operands[i]);
    ct_status status = cti_run_loop_plan(step->tiled.plan, data, bases[CTI_BASE_SCRATCH].data);
    return status == CT_OK ? CT_OK : cti_name_error(step->tiled.name);
}

static inline ct_status run_kernel(const cti_frame *frame, const cti_step *step) {
    const cti_statement *statement = step->call.statement;
    ct_tensor *const *outputs =
        frame->tensors + step->call.first_tensor + statement->operands.count;
    if (step->call.kernel->run(frame->args + step->call.first_arg, outputs) == CT_OK)
        return CT_OK;
    return cti_name_error(statement->names.count > 0 ? statement->names.items[0]
                                                     : statement->op->name);
}

static inline void run_product(const cti_storage *bases, const cti_step *step) {
    cti_run_product(step->product.call, cti_at(bases, step->to), cti_at(bases, step->from[0]),
                    cti_at(bases, step->from[1]),
                    step->product.has_bias ? cti_at(bases, step->from[2]) : NULL,
                    bases[CTI_BASE_SCRATCH].data);
}

static ct_status run_bands(const cti_frame *frame, const cti_step *step, bool is_watched) {
    if (!is_watched)
        return cti_run_bands(frame, frame->bases, step);
    cti_stretch stretch;
    cti_begin_stretch(&stretch);
    ct_status status = cti_run_bands(frame, frame->bases, step);
    cti_record_joint_work(&stretch, &step->bands->work);
    return status;
}

static ct_status copy_tensor(ct_tensor *from, ct_tensor **to) {
    cti_layout layout;
    *to =
        cti_layout_init(&layout, from->layout.dtype, from->layout.rank, from->layout.shape) == CT_OK
            ? cti_tensor_new_on(from->device, &layout)
            : NULL;
    return *to ? cti_placed_copy(*to, from) : cti_failed();
}

/* An effect may keep its tensors, so they are copies. */
static ct_status run_effect(const cti_frame *frame, const cti_step *step) {
    const cti_statement *statement = step->call.statement;
    int count = statement->operands.count, made = 0;
    if (statement->effect->communicates)
        return statement->effect->run(statement->effect, frame->tensors + step->call.first_tensor,
                                      count + statement->results.count);
    size_t bytes = (size_t)(count + 1) * sizeof(ct_tensor *);
    ct_tensor **copies = cti_alloc(bytes);
    if (!copies)
        return CT_ERROR_MEMORY;
    ct_status status = CT_OK;
    for (; made < count && status == CT_OK; made++)
        status = copy_tensor(frame->tensors[step->call.first_tensor + made], &copies[made]);
    if (status == CT_OK)
        status = statement->effect->run(statement->effect, copies, count);
    while (made > 0)
        cti_unref(copies[--made]);
    cti_free((void *)copies, bytes);
    return status;
}

static inline void get_entry(cti_storage *bases, const cti_step *step) {
    char *entry =
        cti_stack_entry(stack_at(bases, step->from[0]), *(int64_t *)cti_at(bases, step->from[1]));
    bases[step->to.base].data = entry || step->stack.nested ? entry : cti_at(bases, step->from[2]);
}

/* Whatever borrowed from the stack that an earlier trip made here is out of scope by now. */
static ct_status start_stack(cti_storage *bases, const cti_step *step) {
    cti_stack_unref(stack_at(bases, step->to));
    cti_stack *stack = cti_stack_new(step->stack.nested, step->stack.entry_bytes,
                                     step->stack.reversed, step->stack.device);
    bases[step->to.base].data = (char *)stack;
    return stack ? CT_OK : CT_ERROR_MEMORY;
}

static inline ct_status collect(const cti_storage *bases, const cti_step *step) {
    return cti_stack_push(stack_at(bases, step->to),
                          step->stack.nested ? stack_at(bases, step->from[0])
                                             : cti_at(bases, step->from[0]),
                          step->stack.device);
}

/* Sets the count of trips made. If another is due, it sets its number too. */
static inline bool starts_trip(const cti_storage *bases, const cti_step *step, int64_t made) {
    const void *control = cti_at(bases, step->from[CTI_REPEAT_CONTROL]);
    int64_t *trip = cti_at(bases, step->from[CTI_REPEAT_TRIP]);
    *(int64_t *)cti_at(bases, step->from[CTI_REPEAT_COUNT]) = made;
    if (step->jump.counted ? made >= *(const int64_t *)control : !*(const uint8_t *)control)
        return false;
    *trip = step->jump.counted && step->jump.reversed ? *(const int64_t *)control - 1 - made : made;
    return true;
}

static ct_status poll_interrupt(cti_frame *frame) {
    frame->until_clock = CLOCK_NANOSECONDS;
    if (!interrupt_hook)
        return CT_OK;
    int64_t now = cti_monotonic_nanoseconds();
    if (frame->polled_at == 0)
        frame->polled_at = now;
    if (now - frame->polled_at < POLL_NANOSECONDS)
        return CT_OK;
    if (interrupt_hook(interrupt_context))
        return cti_fail(CT_ERROR_INTERRUPTED, "the compiled call was interrupted");
    frame->polled_at = cti_monotonic_nanoseconds();
    return CT_OK;
}

/* The statement that the profiler is timing. */
typedef struct watch {
    const cti_step *first; /* of its steps, or NULL for none */
    cti_stretch stretch;
} watch;

static void switch_watch(watch *w, const cti_frame *frame, const cti_step *next) {
    const cti_statement *statement = w->first ? w->first->origin : NULL;
    if (next && next->origin == statement)
        return;
    if (statement && statement->loop)
        cti_record_loop(&w->stretch, statement);
    else if (statement)
        cti_record_call(&w->stretch, statement->op, frame->args + w->first->call.first_arg,
                        statement->arg_count,
                        frame->tensors + w->first->call.first_tensor + statement->operands.count);
    w->first = next;
    if (next && next->origin)
        cti_begin_stretch(&w->stretch);
}

/* It is built twice, so that without a watch no step asks about the profiler. */
static inline __attribute__((always_inline)) ct_status run_steps(cti_frame *frame,
                                                                 const cti_step *step, watch *w) {
    cti_storage *bases = frame->bases;
    for (;; step++) {
        if (w)
            switch_watch(w, frame, step);
        switch (step->work) {
        case CTI_WORK_MAP:
            step->map.run(cti_at(bases, step->to), cti_at(bases, step->from[0]),
                          cti_at(bases, step->from[1]), cti_at(bases, step->from[2]),
                          step->map.count, step->map.uniform);
            break;
        case CTI_WORK_MOVE: move(bases, step); break;
        case CTI_WORK_FOLD:
            step->fold.run(cti_at(bases, step->to), cti_at(bases, step->from[0]),
                           step->fold.row_stride, step->fold.rows, step->fold.columns);
            break;
        case CTI_WORK_COPY:
            copy(cti_at(bases, step->to), cti_at(bases, step->from[0]), step->bytes);
            break;
        case CTI_WORK_PLAN: CTI_TRY(run_plan(bases, step)); break;
        case CTI_WORK_KERNEL: CTI_TRY(run_kernel(frame, step)); break;
        case CTI_WORK_PRODUCT: run_product(bases, step); break;
        case CTI_WORK_BANDS:
            CTI_TRY(run_bands(frame, step, w != NULL));
            step += step->bands->after - 1;
            break;
        case CTI_WORK_PLACED:
        case CTI_WORK_TRANSFER:
        case CTI_WORK_WAIT: CTI_TRY(cti_run_device_step(frame, step)); break;
        case CTI_WORK_SEGMENT:
            CTI_TRY(w ? cti_upload_staged(frame, step->segment) : cti_run_segment(frame, step));
            step += w ? 0 : step->segment->length;
            break;
        case CTI_WORK_EFFECT: CTI_TRY(run_effect(frame, step)); break;
        case CTI_WORK_SHARE: bases[step->to.base].data = bases[step->from[0].base].data; break;
        case CTI_WORK_GET: get_entry(bases, step); break;
        case CTI_WORK_START: CTI_TRY(start_stack(bases, step)); break;
        case CTI_WORK_COLLECT: CTI_TRY(collect(bases, step)); break;
        case CTI_WORK_JUMP: step += step->jump.distance - 1; break;
        case CTI_WORK_JUMP_UNLESS:
            if (!*(const uint8_t *)cti_at(bases, step->from[0]))
                step += step->jump.distance - 1;
            break;
        case CTI_WORK_ENTER:
            if (!starts_trip(bases, step, 0))
                step += step->jump.distance - 1;
            else
                CTI_TRY(cti_count_trip(frame->limits));
            break;
        case CTI_WORK_REPEAT:
            if ((frame->until_clock -= step->jump.nanoseconds) < 0)
                CTI_TRY(poll_interrupt(frame));
            if (!starts_trip(bases, step,
                             *(int64_t *)cti_at(bases, step->from[CTI_REPEAT_COUNT]) + 1))
                break;
            CTI_TRY(cti_count_trip(frame->limits));
            step += step->jump.distance - 1;
            break;
        case CTI_WORK_END: return CT_OK;
        }
    }
}

static ct_status run_unwatched(cti_frame *frame, const cti_step *steps) {
    return run_steps(frame, steps, NULL);
}

ct_status cti_run_band_steps(const cti_frame *outer, cti_storage *bases, const cti_step *first) {
    cti_frame own = *outer;
    own.bases = bases;
    return run_unwatched(&own, first);
}

static __attribute__((cold, noinline)) ct_status run_profiled(cti_frame *frame,
                                                              const cti_step *steps) {
    ct_profile_label *call = ct_profile_begin("compiled call");
    watch w = {0};
    ct_status status = run_steps(frame, steps, &w);
    switch_watch(&w, frame, NULL);
    ct_profile_end(call);
    return status;
}

static __attribute__((noinline)) ct_status run_with_devices(cti_frame *frame,
                                                            const cti_step *steps) {
    ct_status status = cti_begin_device_call(frame->on_devices);
    if (status == CT_OK)
        status = cti_profiling() ? run_profiled(frame, steps) : run_unwatched(frame, steps);
    ct_status fault = cti_end_device_call(frame->on_devices);
    return fault != CT_OK ? fault : status;
}

ct_status cti_execute(cti_executable *executable, void *const *inputs, void **outputs) {
    cti_frame *frame = atomic_exchange_explicit(&executable->idle, NULL, memory_order_acquire);
    if (!frame && !(frame = new_frame(executable)))
        return cti_failed();
    cti_storage *bases = frame->bases, *next = bases + CTI_BASE_INPUTS;
    for (int i = 0; i < executable->routine.top->params.count; i++)
        next++->data = inputs[i];
    for (int i = 0; i < executable->routine.outputs.count; i++)
        next++->data = outputs[i];
    frame->until_clock = CLOCK_NANOSECONDS;
    frame->polled_at = 0;
    frame->limits = cti_current_limits;

    ct_status status = CTI_UNLIKELY(frame->on_devices != NULL)
                           ? run_with_devices(frame, executable->steps)
                       : cti_profiling() ? run_profiled(frame, executable->steps)
                                         : run_unwatched(frame, executable->steps);

    const int *pairs = executable->stack_outputs.items;
    for (int i = 0; status == CT_OK && i < executable->stack_outputs.count; i += 2)
        outputs[pairs[i]] = cti_stack_ref((cti_stack *)bases[pairs[i + 1]].data);
    for (int i = 0; i < executable->made_stacks.count; i++) {
        cti_storage *base = &bases[executable->made_stacks.items[i]];
        cti_stack_unref((cti_stack *)base->data);
        base->data = NULL;
    }
    cti_frame_free(atomic_exchange_explicit(&executable->idle, frame, memory_order_acq_rel));
    return status;
}
