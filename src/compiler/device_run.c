/* A recording has its addresses built in. So a segment is launched step by step until a run finds
 * its memory where the last did, and is recorded then. Memory that keeps moving, as a batch does,
 * gets a shadow that stays put, and is copied to and from that around each run. */
#include "compiler/device_run.h"

#include "backend/placed.h"
#include "base/memory.h"
#include "tensor/device_memory.h"
#include "tensor/recording.h"
#include <string.h>

enum {
    SETTLED_CALLS = 64, /* memory that moves again within these gets a shadow */
    LEAST_RECORDED_STEPS = 3,
    LAUNCH_BYTES = 1 << 20, /* copying as many takes about as long as a launch */
};

/* What is known of a cti_loose_base. */
typedef struct whereabouts {
    cti_spot spot;
    int64_t moved_at; /* the call, or 0 before the first */
    char *shadow, *real;
} whereabouts;

typedef struct replayer {
    cti_device_recording *recording;
    bool has_run, has_given_up, has_uploaded;
    whereabouts *loose;
} replayer;

struct cti_device_run {
    cti_pool pool;
    const cti_executable *executable;
    cti_storage *bases;
    int64_t calls;
    uint64_t unchecked; /* a bit for each device on which a replay may have met a fault */
    char *uploaded;     /* what the staged bytes are on the devices */
    replayer *replayers;
};

/* ---- Memory ---- */

static ct_status fill_areas(const cti_device_run *run) {
    const cti_executable *own = run->executable;
    for (const cti_device_area *area = own->areas.items; area < own->areas.items + own->areas.count;
         area++) {
        ct_device *device = cti_devices[area->device];
        if (!(run->bases[area->base].data = cti_device_alloc(device, area->bytes)) ||
            !(run->bases[area->staged_base].data = cti_device_alloc(device, own->staged_bytes)))
            return cti_failed();
    }
    for (int i = 0; i < own->device_constants.count; i++) {
        const cti_device_constant *constant = &own->device_constants.items[i];
        CTI_TRY(cti_copy_bytes(constant->device, cti_at(run->bases, constant->address), CTI_CPU,
                               constant->data ? constant->data : run->bases[CTI_BASE_ZEROS].data,
                               constant->bytes));
    }
    return CT_OK;
}

ct_status cti_start_device_run(cti_frame *frame, const cti_executable *executable) {
    cti_device_run *run = frame->on_devices = cti_alloc(sizeof *run);
    if (!run)
        return CT_ERROR_MEMORY;
    *run = (cti_device_run){.executable = executable, .bases = frame->bases};
    char *gathered = cti_pool_alloc(&run->pool, 2 * executable->staged_bytes);
    replayer *replayers =
        cti_pool_alloc(&run->pool, (size_t)executable->segments.count * sizeof *replayers);
    if (!gathered || !replayers)
        return CT_ERROR_MEMORY;
    for (int i = 0; i < executable->segments.count; i++) {
        size_t count = (size_t)executable->segments.items[i]->loose.count;
        if (!(replayers[i].loose = cti_pool_alloc(&run->pool, count * sizeof(whereabouts))))
            return CT_ERROR_MEMORY;
    }
    run->replayers = replayers;
    run->bases[executable->gathered_base].data = gathered;
    run->uploaded = gathered + executable->staged_bytes;
    return fill_areas(run);
}

static void give_up(replayer *own, const cti_segment *segment) {
    cti_recording_free(own->recording);
    own->recording = NULL;
    own->has_given_up = true;
    for (int i = 0; i < segment->loose.count; i++) {
        cti_device_free(cti_devices[segment->device], own->loose[i].shadow);
        own->loose[i].shadow = NULL;
    }
}

void cti_device_run_free(cti_device_run *run) {
    if (!run)
        return;
    const cti_executable *own = run->executable;
    for (int i = 0; run->replayers && i < own->segments.count; i++)
        give_up(&run->replayers[i], own->segments.items[i]);
    for (int i = 0; i < own->areas.count; i++) {
        const cti_device_area *area = &own->areas.items[i];
        cti_device_free(cti_devices[area->device], run->bases[area->base].data);
        cti_device_free(cti_devices[area->device], run->bases[area->staged_base].data);
    }
    cti_pool_free(&run->pool);
    cti_free(run, sizeof *run);
}

void cti_count_device_call(cti_device_run *run) {
    run->calls++;
}

/* ---- Steps ---- */

static ct_status wait_for_faults(cti_device_run *run) {
    while (run->unchecked) {
        ct_device *device = cti_devices[__builtin_ctzll(run->unchecked)];
        run->unchecked &= run->unchecked - 1;
        if (ct_device_synchronize(device) != CT_OK)
            return cti_name_error("compiled");
    }
    return CT_OK;
}

ct_status cti_run_device_step(const cti_frame *frame, const cti_step *step) {
    if (step->work == CTI_WORK_WAIT)
        return wait_for_faults(frame->on_devices);
    if (step->work == CTI_WORK_TRANSFER)
        return cti_copy_bytes(step->transfer.to_device, cti_at(frame->bases, step->to),
                              step->transfer.from_device, cti_at(frame->bases, step->from[0]),
                              step->transfer.bytes);
    const cti_statement *statement = step->call.statement;
    ct_tensor *const *operands = frame->tensors + step->call.first_tensor;
    ct_tensor *const *results = operands + statement->operands.count;
    ct_status status =
        statement->loop ? cti_run_placed_loop(statement->loop, operands, results)
                        : cti_run_placed_kernel(step->call.device, step->call.kernel, statement->op,
                                                frame->args + step->call.first_arg,
                                                statement->arg_count, results);
    if (status == CT_OK)
        return CT_OK;
    return cti_name_error(statement->names.count > 0 ? statement->names.items[0]
                          : statement->op            ? statement->op->name
                                                     : "loop");
}

/* ---- Segments ---- */

typedef struct segment_run {
    const cti_frame *frame;
    const cti_step *step;
    const cti_segment *segment;
    replayer *replayer;
} segment_run;

ct_status cti_upload_staged(const cti_frame *frame, const cti_segment *segment) {
    const cti_device_run *run = frame->on_devices;
    replayer *own = &run->replayers[segment->number];
    size_t start = segment->first_staged, bytes = segment->staged_bytes;
    const char *gathered = run->bases[run->executable->gathered_base].data + start;
    if (bytes == 0 || (own->has_uploaded && memcmp(gathered, run->uploaded + start, bytes) == 0))
        return CT_OK;
    char *staged = run->bases[cti_area_of(run->executable, segment->device)->staged_base].data;
    ct_status status = cti_copy_bytes(segment->device, staged + start, CTI_CPU, gathered, bytes);
    memcpy(run->uploaded + start, gathered, bytes);
    own->has_uploaded = status == CT_OK;
    return status;
}

static ct_status launch(void *context) {
    const segment_run *r = context;
    for (int i = 1; i <= r->segment->length; i++)
        CTI_TRY(cti_run_device_step(r->frame, r->step + i));
    return CT_OK;
}

/* True if the memory is where the last run had it. Gives up if shadows would cost too much. */
static bool follow_memory(const segment_run *r) {
    const cti_segment *segment = r->segment;
    int64_t now = r->frame->on_devices->calls, launches = 1;
    bool is_settled = true, can_shadow = true;
    for (int i = 0; i < segment->loose.count; i++) {
        const cti_loose_base *loose = &segment->loose.items[i];
        whereabouts *known = &r->replayer->loose[i];
        known->real = r->frame->bases[loose->base].data;
        cti_spot spot = cti_spot_of(known->real);
        bool has_moved = !known->shadow && (!known->moved_at || spot.block != known->spot.block ||
                                            spot.offset != known->spot.offset);
        if (has_moved) {
            if (known->moved_at && now - known->moved_at < SETTLED_CALLS) {
                known->shadow = cti_device_alloc(cti_devices[segment->device], loose->bytes);
                /* After a fault, what was written before it would not be copied back. */
                can_shadow &=
                    known->shadow && !(segment->may_fault && loose->is_input && loose->goes_out);
            }
            known->spot = spot;
            known->moved_at = now;
            is_settled = false;
        }
        if (known->shadow)
            launches +=
                (loose->comes_in + loose->goes_out) * (1 + (int64_t)(loose->bytes / LAUNCH_BYTES));
    }
    if (!can_shadow || launches >= segment->length)
        give_up(r->replayer, segment);
    return is_settled;
}

static ct_status copy_shadows(const segment_run *r, bool inward) {
    int device = r->segment->device;
    ct_status status = CT_OK;
    for (int i = 0; i < r->segment->loose.count; i++) {
        const cti_loose_base *loose = &r->segment->loose.items[i];
        const whereabouts *known = &r->replayer->loose[i];
        if (!known->shadow)
            continue;
        char *to = inward ? known->shadow : known->real,
             *from = inward ? known->real : known->shadow;
        r->frame->bases[loose->base].data = to;
        if (status == CT_OK && (inward ? loose->comes_in : loose->goes_out))
            status = cti_copy_bytes(device, to, device, from, loose->bytes);
    }
    return status;
}

static ct_status launch_or_replay(segment_run *r, bool is_settled) {
    replayer *own = r->replayer;
    if (!is_settled) {
        cti_recording_free(own->recording);
        own->recording = NULL;
    } else if (!own->recording && !own->has_given_up) {
        own->recording = cti_record(cti_devices[r->segment->device], launch, r);
        own->has_given_up = !own->recording;
    }
    if (!own->recording)
        return launch(r);
    r->frame->on_devices->unchecked |= (uint64_t)r->segment->may_fault << r->segment->device;
    return cti_replay(own->recording);
}

ct_status cti_run_segment(const cti_frame *frame, const cti_step *step) {
    const cti_segment *segment = step->segment;
    segment_run r = {frame, step, segment, &frame->on_devices->replayers[segment->number]};
    CTI_TRY(cti_upload_staged(frame, segment));
    if (r.replayer->has_given_up || segment->length < LEAST_RECORDED_STEPS)
        return launch(&r);
    bool is_settled = follow_memory(&r) && r.replayer->has_run;
    r.replayer->has_run = true;
    CTI_TRY(copy_shadows(&r, true));
    ct_status status = launch_or_replay(&r, is_settled);
    /* What was written before a failure stays written. */
    ct_status copied = copy_shadows(&r, false);
    if (r.replayer->has_given_up)
        give_up(r.replayer, segment);
    return status == CT_OK ? copied : status;
}
