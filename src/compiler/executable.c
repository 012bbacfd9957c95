/* Takes a routine through the passes. */
#include "base/isa.h"
#include "base/memory.h"
#include "compiler/bands.h"
#include "compiler/passes.h"
#include "compiler/steps.h"
#include "ir/verify.h"

static atomic_bool verifies;

void cti_set_verifying(bool verifying) {
    verifies = verifying;
}

static ct_status check(const cti_routine *routine, const char *stage) {
    return verifies ? cti_verify(routine, stage) : CT_OK;
}

static ct_status optimize(cti_routine *routine, const cti_routine *traced, bool fuse) {
    CTI_TRY(check(traced, "tracing"));
    CTI_TRY(cti_simplify(routine, traced));
    CTI_TRY(check(routine, "simplifying"));
    CTI_TRY(cti_remove_dead_code(routine));
    CTI_TRY(check(routine, "removing dead code"));
    if (!fuse)
        return CT_OK;
    CTI_TRY(cti_pool_before_relu(routine));
    CTI_TRY(check(routine, "pooling before relu"));
    CTI_TRY(cti_fuse(routine));
    return check(routine, "fusion");
}

static ct_status build(cti_executable *executable, cti_schedule *schedule,
                       const cti_routine *traced, const cti_routine *given, bool fuse) {
    CTI_TRY(cti_require_isa());
    CTI_TRY(optimize(&executable->routine, traced, fuse));
    CTI_TRY(cti_plan_memory(schedule, &executable->routine, given));
    if (fuse && !schedule->devices)
        CTI_TRY(cti_gather_bands(schedule));
    for (int device = 1; device < CTI_MAX_DEVICES; device++) {
        if (!(schedule->devices >> device & 1))
            continue;
        CTI_TRY(cti_lay_out_arena(schedule, device));
        schedule->device_arena_bytes[device] = schedule->arena_bytes;
    }
    CTI_TRY(cti_lay_out_arena(schedule, CTI_CPU));
    return cti_make_steps(executable, schedule);
}

static cti_executable *new_executable(const cti_routine *routine, const cti_routine *given,
                                      bool fuse) {
    cti_executable *executable = cti_alloc(sizeof *executable);
    if (!executable)
        return NULL;
    *executable = (cti_executable){.routine.graph = &executable->graph};
    cti_schedule schedule = {0};
    ct_status status = build(executable, &schedule, routine, given, fuse);
    cti_pool_free(&schedule.pool);
    if (status == CT_OK)
        return executable;
    cti_executable_free(executable);
    return NULL;
}

cti_executable *cti_executable_new(const cti_routine *routine, bool fuse) {
    return new_executable(routine, routine, fuse);
}

cti_executable *cti_executable_new_on(const cti_routine *routine, bool fuse, int device) {
    cti_graph graph = {0};
    cti_routine moved = {.graph = &graph};
    cti_executable *executable = cti_simplify(&moved, routine) == CT_OK &&
                                         cti_remove_dead_code(&moved) == CT_OK &&
                                         cti_retarget(&moved, device) == CT_OK
                                     ? new_executable(&moved, routine, fuse)
                                     : NULL;
    cti_pool_free(&graph.pool);
    return executable;
}

void cti_executable_free(cti_executable *executable) {
    if (!executable)
        return;
    cti_frame_free(executable->idle);
    cti_free(executable->steps, executable->step_capacity * sizeof *executable->steps);
    cti_pool_free(&executable->graph.pool);
    cti_free(executable, sizeof *executable);
}

const cti_routine *cti_executable_routine(const cti_executable *executable) {
    return &executable->routine;
}

cti_executable_facts cti_executable_describe(const cti_executable *executable) {
    return executable->facts;
}
