/* A loaded program. */
#ifndef COTAN_IO_SAVED_PROGRAM_H
#define COTAN_IO_SAVED_PROGRAM_H

#include "io/saved/contents.h"

/* A parameter of the routine. */
typedef struct cti_holding {
    ct_tensor *tensor;   /* the state; for an input, the caller's or a copy, during a run */
    bool is_at_risk;     /* it may be written before the run fails */
    cti_storage *backup; /* made by the first run */
} cti_holding;

struct ct_program {
    cti_parsed parsed;
    const char *text;
    int device;
    cti_executable *executable;
    const char *isa; /* that it was made for */
    cti_holding *holdings;
    void **addresses;    /* of the parameters and then of the outputs */
    ct_tensor **outputs; /* during a run */
    size_t run_bytes;    /* what every run needs beside the state */
    int64_t most_trips;
    size_t most_bytes;
    atomic_bool is_busy, is_cancelled;
};

/* If it succeeds, the program is the caller's until cti_leave_program. */
ct_status cti_enter_program(ct_program *program);

/* Passes `status` on, and names a failure. */
ct_status cti_leave_program(ct_program *program, const char *function, ct_status status);

/* Fills in `is_at_risk` and `run_bytes`. */
ct_status cti_plan_runs(ct_program *program);

static inline int cti_input_count(const ct_program *program) {
    return program->parsed.lists[CT_PROGRAM_INPUTS].count;
}

#endif
