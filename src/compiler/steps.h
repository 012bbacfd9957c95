/* What an executable runs: a flat list of steps, with all that can be worked out beforehand. */
#ifndef COTAN_COMPILER_STEPS_H
#define COTAN_COMPILER_STEPS_H

#include "backend/cpu/loop_calls.h"
#include "backend/cpu/product_call.h"
#include "compiler/executable.h"
#include "compiler/schedule.h"
#include "ir/work.h"

/* A run has a table of bases: these, then its inputs, its outputs, and constants and pointers. A
 * band has a table of its own, with its windows for inputs. */
enum {
    CTI_BASE_ARENA,
    CTI_BASE_SCRATCH,
    CTI_BASE_NUMBERS,
    CTI_BASE_ZEROS,
    CTI_BASE_TOTALS,
    CTI_BASE_INPUTS
};

typedef struct cti_address {
    int64_t offset;
    int base;
} cti_address;

static inline void *cti_at(const cti_storage *bases, cti_address address) {
    return bases[address.base].data + address.offset;
}

typedef struct cti_moving_address {
    cti_address start;
    int64_t row_bytes;
} cti_moving_address;

typedef struct cti_band_sum {
    cti_address to;
    size_t offset; /* in each task's totals */
    int64_t count;
    ct_dtype dtype;
} cti_band_sum;

/* A cti_bands (see bands.h), ready to run. Its bodies follow its step, and each has an end. */
typedef struct cti_band_plan {
    int64_t rows, band_rows;
    int64_t bodies[2], after; /* distances from its step */
    size_t arena_bytes, scratch_bytes, totals_bytes;
    CTI_LIST(cti_moving_address) windows;
    CTI_LIST(cti_band_sum) sums;
    double nanoseconds;
    cti_joint_work work;
} cti_band_plan;

/* Memory that a segment uses, and that may lie elsewhere in the next call. */
typedef struct cti_loose_base {
    int base;
    size_t bytes;
    bool comes_in, goes_out, is_input;
} cti_loose_base;

/* Steps on one device that wait for nothing, and so can be recorded. They follow its step. What
 * they need of the CPU's data has been gathered by then, and goes up in one piece. */
typedef struct cti_segment {
    int device, number;
    int length;
    size_t first_staged, staged_bytes;
    bool may_fault;
    CTI_LIST(cti_loose_base) loose;
} cti_segment;

/* What a run has on a device. */
typedef struct cti_device_area {
    int device;
    int arena_base, constants_base, staged_base;
    size_t arena_bytes, constant_bytes;
} cti_device_area;

typedef struct cti_device_constant {
    int device;
    cti_address address;
    const void *data; /* NULL for zeros */
    size_t bytes;
} cti_device_constant;

typedef enum cti_work {
    CTI_WORK_MAP,
    CTI_WORK_MOVE,
    CTI_WORK_FOLD,
    CTI_WORK_COPY,
    CTI_WORK_PLAN, /* a loop program of several tiles */
    CTI_WORK_KERNEL,
    CTI_WORK_PRODUCT, /* of from[0] and from[1], and from[2] is the bias */
    CTI_WORK_BANDS,
    CTI_WORK_PLACED,   /* a loop program or a kernel with a tensor on a device */
    CTI_WORK_TRANSFER, /* a copy on, to or from one */
    CTI_WORK_SEGMENT,
    CTI_WORK_WAIT, /* for the faults that replays may have met */
    CTI_WORK_EFFECT,
    CTI_WORK_SHARE,   /* the stack from[0] */
    CTI_WORK_GET,     /* of the stack from[0], at from[1]; from[2] stands for a missing entry */
    CTI_WORK_START,   /* a stack */
    CTI_WORK_COLLECT, /* from[0] */
    CTI_WORK_JUMP,
    CTI_WORK_JUMP_UNLESS, /* from[0] */
    /* For these two, `from` has a loop's control, trip and count. They jump past it, or back. */
    CTI_WORK_ENTER,
    CTI_WORK_REPEAT,
    CTI_WORK_END,
} cti_work;

typedef struct cti_step {
    cti_work work;
    cti_address to, from[3];
    const cti_statement *origin; /* the loop program or kernel that it is a step of, or NULL */
    union {
        cti_map_call map;
        cti_move_call move;
        cti_fold_call fold;
        size_t bytes;
        const cti_band_plan *bands;
        const cti_segment *segment;
        struct {
            size_t bytes;
            int to_device, from_device;
        } transfer;
        struct {
            const cti_product_call *call;
            bool has_bias;
        } product;
        struct {
            const cti_loop_plan *plan;
            const cti_address *operands;
            const char *name;
        } tiled;
        struct {
            const cti_statement *statement;
            const cti_kernel *kernel;
            int first_tensor, first_arg; /* in a frame's lists */
            int device;                  /* of the kernel */
        } call;
        struct {
            size_t entry_bytes;
            bool nested, reversed;
            int device; /* of a new stack, or of what is collected */
        } stack;
        struct {
            int64_t distance; /* in steps */
            bool counted, reversed;
            int64_t nanoseconds; /* of a trip, roughly */
        } jump;
    };
} cti_step;

/* A tensor that kernels or effects are given. */
typedef struct cti_view {
    cti_address start;
    const cti_layout *layout;
    int device;
} cti_view;

typedef struct cti_preset {
    int base;
    const void *data;
} cti_preset;

/* The memory of one run. */
typedef struct cti_frame {
    size_t bytes;
    cti_storage *bases; /* storages, so that tensors over them follow without being touched */
    ct_tensor **tensors;
    cti_arg *args;
    int64_t until_clock, polled_at;
    struct cti_run_limits *limits;
    struct cti_device_run *on_devices; /* NULL if all is on the CPU */
} cti_frame;

struct cti_executable {
    cti_graph graph;
    cti_routine routine;
    cti_executable_facts facts;

    cti_step *steps;
    size_t step_count, step_capacity;
    int base_count, arg_count;
    size_t scratch_bytes, zero_bytes;
    CTI_LIST(uint64_t) numbers;
    CTI_LIST(cti_preset) constants;
    CTI_LIST(cti_view) views;
    CTI_LIST(int) tensors;       /* the views of each call in turn: its operands, then outputs */
    CTI_LIST(int) made_stacks;   /* the bases that have a reference while it runs */
    CTI_LIST(int) stack_outputs; /* pairs of an output and its base */

    CTI_LIST(cti_device_area) areas;
    CTI_LIST(cti_device_constant) device_constants;
    CTI_LIST(cti_segment *) segments;
    int gathered_base;
    size_t staged_bytes; /* of all segments */

    _Atomic(cti_frame *) idle;
};

/* For a device that it uses. */
static inline cti_device_area *cti_area_of(const cti_executable *executable, int device) {
    cti_device_area *area = executable->areas.items;
    while (area->device != device)
        area++;
    return area;
}

/* Fills in all that follows the routine. */
ct_status cti_make_steps(cti_executable *executable, const cti_schedule *schedule);

ct_status cti_run_bands(const cti_frame *frame, const cti_storage *bases, const cti_step *step);

/* The steps of one band, which can fail only for want of memory. */
ct_status cti_run_band_steps(const cti_frame *outer, cti_storage *bases, const cti_step *first);

/* NULL is ignored. */
void cti_frame_free(cti_frame *frame);

#endif
