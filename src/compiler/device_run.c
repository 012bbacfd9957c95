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
    PAYING_REPLAYS = 16, /* a recording that has fewer was not worth making */
    MOST_WASTED = 3,
    MOST_KEPT_BYTES = 16 << 20, /* of an arena, between calls */
    LAUNCH_BYTES = 1 << 20,     /* copying as many takes about as long as a launch */
};

/* What is known of a cti_loose_base. */
typedef struct whereabouts {
    cti_spot spot;
    int64_t moved_at; /* the call, or 0 before the first */
    bool keeps_moving;
    char *shadow, *real;
} whereabouts;

typedef struct replayer {
    cti_device_recording *recording;
    int64_t replays, wasted;   /* of this recording; recordings in a row that did not pay */
    int64_t resumes_at, pause; /* in calls: it launches step by step until then */
    bool has_uploaded, has_arena;
    cti_spot arena;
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
        if (!(run->bases[area->constants_base].data =
                  cti_device_alloc(device, area->constant_bytes)) ||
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

static void forget(replayer *own, const cti_segment *segment) {
    cti_recording_free(own->recording);
    own->recording = NULL;
    own->has_arena = false;
    for (int i = 0; i < segment->loose.count; i++) {
        cti_device_free(cti_devices[segment->device], own->loose[i].shadow);
        own->loose[i] = (whereabouts){0};
    }
}

void cti_device_run_free(cti_device_run *run) {
    if (!run)
        return;
    const cti_executable *own = run->executable;
    for (int i = 0; run->replayers && i < own->segments.count; i++)
        forget(&run->replayers[i], own->segments.items[i]);
    for (int i = 0; i < own->areas.count; i++) {
        const cti_device_area *area = &own->areas.items[i];
        cti_device_free(cti_devices[area->device], run->bases[area->arena_base].data);
        cti_device_free(cti_devices[area->device], run->bases[area->constants_base].data);
        cti_device_free(cti_devices[area->device], run->bases[area->staged_base].data);
    }
    cti_pool_free(&run->pool);
    cti_free(run, sizeof *run);
}

ct_status cti_begin_device_call(cti_device_run *run) {
    run->calls++;
    for (int i = 0; i < run->executable->areas.count; i++) {
        const cti_device_area *area = &run->executable->areas.items[i];
        char **arena = &run->bases[area->arena_base].data;
        if (!*arena && !(*arena = cti_device_alloc(cti_devices[area->device], area->arena_bytes)))
            return cti_failed();
    }
    return CT_OK;
}

static ct_status wait_for_faults(cti_device_run *run) {
    while (run->unchecked) {
        ct_device *device = cti_devices[__builtin_ctzll(run->unchecked)];
        run->unchecked &= run->unchecked - 1;
        if (ct_device_synchronize(device) != CT_OK)
            return cti_name_error("compiled");
    }
    return CT_OK;
}

ct_status cti_end_device_call(cti_device_run *run) {
    /* The graphs for many shapes would otherwise fill the device. The cache mostly gives it back.
     */
    for (int i = 0; i < run->executable->areas.count; i++) {
        const cti_device_area *area = &run->executable->areas.items[i];
        if (area->arena_bytes <= MOST_KEPT_BYTES)
            continue;
        cti_device_free(cti_devices[area->device], run->bases[area->arena_base].data);
        run->bases[area->arena_base].data = NULL;
    }
    return wait_for_faults(run);
}

/* ---- Steps ---- */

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

/* Stores where an address is, and gives whether that is new. */
static bool has_moved(cti_spot *known, const char *address) {
    cti_spot last = *known;
    *known = cti_spot_of(address);
    return known->block != last.block || known->offset != last.offset;
}

typedef enum outlook { SETTLED, MOVED, TOO_COSTLY } outlook;

static outlook follow_memory(const segment_run *r) {
    const cti_segment *segment = r->segment;
    const cti_device_run *run = r->frame->on_devices;
    const char *arena = run->bases[cti_area_of(run->executable, segment->device)->arena_base].data;
    outlook found =
        has_moved(&r->replayer->arena, arena) || !r->replayer->has_arena ? MOVED : SETTLED;
    r->replayer->has_arena = true;
    int64_t launches = 1;
    for (int i = 0; i < segment->loose.count; i++) {
        const cti_loose_base *loose = &segment->loose.items[i];
        whereabouts *known = &r->replayer->loose[i];
        known->real = run->bases[loose->base].data;
        if (!known->shadow && has_moved(&known->spot, known->real)) {
            /* Much moves once after the first call, in which an optimizer makes its state. */
            known->keeps_moving =
                known->moved_at > 1 && run->calls - known->moved_at < SETTLED_CALLS;
            known->moved_at = run->calls;
            found = MOVED;
        }
        if (!known->keeps_moving)
            continue;
        /* After a fault, what was written before it would not be copied back. */
        if (segment->may_fault && loose->is_input && loose->goes_out)
            return TOO_COSTLY;
        launches +=
            (loose->comes_in + loose->goes_out) * (1 + (int64_t)(loose->bytes / LAUNCH_BYTES));
    }
    return launches < segment->length ? found : TOO_COSTLY;
}

static bool make_shadows(const segment_run *r) {
    for (int i = 0; i < r->segment->loose.count; i++) {
        whereabouts *known = &r->replayer->loose[i];
        if (known->keeps_moving && !known->shadow &&
            !(known->shadow = cti_device_alloc(cti_devices[r->segment->device],
                                               r->segment->loose.items[i].bytes)))
            return false;
    }
    return true;
}

/* Each pause is longer, so that trying again costs less and less. */
static void pause_recording(const segment_run *r) {
    replayer *own = r->replayer;
    forget(own, r->segment);
    own->pause = 2 * own->pause + 2;
    own->resumes_at = r->frame->on_devices->calls + own->pause;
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
    if (is_settled && !own->recording) {
        own->recording = cti_record(cti_devices[r->segment->device], launch, r);
        own->replays = 0;
    }
    if (!own->recording)
        return launch(r);
    own->replays++;
    r->frame->on_devices->unchecked |= (uint64_t)r->segment->may_fault << r->segment->device;
    return cti_replay(own->recording);
}

ct_status cti_run_segment(const cti_frame *frame, const cti_step *step) {
    const cti_segment *segment = step->segment;
    replayer *own = &frame->on_devices->replayers[segment->number];
    segment_run r = {frame, step, segment, own};
    CTI_TRY(cti_upload_staged(frame, segment));
    if (frame->on_devices->calls < own->resumes_at || segment->length < LEAST_RECORDED_STEPS)
        return launch(&r);
    outlook found = follow_memory(&r);
    if (found == MOVED && own->recording) {
        own->wasted = own->replays < PAYING_REPLAYS ? own->wasted + 1 : 0;
        found = own->wasted > MOST_WASTED ? TOO_COSTLY : found;
        cti_recording_free(own->recording);
        own->recording = NULL;
    }
    if (found == TOO_COSTLY || (found == MOVED && !make_shadows(&r))) {
        pause_recording(&r);
        return launch(&r);
    }
    CTI_TRY(copy_shadows(&r, true));
    ct_status status = launch_or_replay(&r, found == SETTLED);
    /* What was written before a failure stays written. */
    ct_status copied = copy_shadows(&r, false);
    if (found == SETTLED && !own->recording) {
        forget(own, segment);
        own->resumes_at = INT64_MAX;
    }
    return status == CT_OK ? copied : status;
}
