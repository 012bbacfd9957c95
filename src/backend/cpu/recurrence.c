/* Shares a recurrent layer among threads. The weight is packed once for all steps, in bands of
 * units. A small one is read by every thread, and each takes some sequences through all of their
 * steps. A large one is shared out by bands, and the threads meet after each step. Every sum runs
 * in the same order either way. */
#include "backend/cpu/recurrence.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/gemm.h"
#include "backend/cpu/stage.h"
#include "base/platform.h"
#include "base/threads.h"
#include <string.h>

enum { HIDDEN, MEMORY, GATES };
enum { MAX_GATES = 4, FEWEST_SEQUENCES = 4 /* fewer would leave a tile's multipliers waiting */ };

typedef struct recurrence_job {
    const cti_recurrence_code *code;
    cti_recurrent_layer layer;
    cti_steps steps; /* in the order of this pass */
    int64_t itemsize, vectors, bands, groups;
    char *packed, *scratch;
    size_t scratch_bytes;
    int workers;
    int64_t turn;
    cti_step_rows previous, rows, next;
} recurrence_job;

/* Then so are all results, however many steps there are. */
static bool is_state_empty(const cti_arg *args) {
    return args[CTI_RECURRENCE_STATE].tensors[HIDDEN]->numel == 0;
}

/* The bytes of packed weight for one vector of units. */
static int64_t packed_bytes(const recurrence_job *job) {
    return cti_gate_count(job->layer.cell) * job->layer.width * job->code->lanes * job->itemsize;
}

static cti_band band_at(const recurrence_job *job, int64_t index) {
    int64_t begin = job->vectors * index / job->bands, lanes = job->code->lanes;
    int64_t end = job->vectors * (index + 1) / job->bands;
    return (cti_band){.first = begin * lanes,
                      .units = cti_min(end * lanes, job->layer.width) - begin * lanes,
                      .packed = job->packed ? job->packed + begin * packed_bytes(job) : NULL};
}

static void pack_task(void *context, int64_t task, int worker) {
    (void)worker;
    const recurrence_job *job = context;
    cti_band band = band_at(job, task);
    job->code->pack(&job->layer, &band);
}

static bool next_turn(recurrence_job *job) {
    job->previous = job->rows;
    job->rows = job->next;
    job->next = cti_next_step(&job->steps, ++job->turn + 1, job->rows);
    return job->rows.size > 0;
}

static void run_band(const recurrence_job *job, int64_t index, int64_t upcoming, int64_t group,
                     int worker) {
    bool is_backward = job->layer.is_backward;
    cti_band band = band_at(job, index);
    cti_recurrent_step step = {.rows = job->rows,
                               .before = is_backward ? job->next : job->previous,
                               .after = is_backward ? job->previous : job->next,
                               .begin = job->steps.batch * group / job->groups,
                               .upcoming = band_at(job, upcoming).packed};
    step.end = cti_min(job->steps.batch * (group + 1) / job->groups, job->rows.size);
    if (step.begin < step.end)
        job->code->step(&job->layer, &band, &step,
                        job->scratch + (size_t)worker * job->scratch_bytes);
}

static void group_task(void *context, int64_t task, int worker) {
    recurrence_job job = *(const recurrence_job *)context;
    while (next_turn(&job))
        for (int64_t band = 0; band < job.bands; band++)
            run_band(&job, band, (band + 1) % job.bands, task, worker);
}

/* A worker goes back and forth over its bands, so that it starts with those still in its cache. */
static void band_task(void *context, int64_t task, int worker) {
    const recurrence_job *job = context;
    int64_t each = job->bands % job->workers == 0 ? job->bands / job->workers : 1;
    int64_t place = task / job->groups % each, first = task / job->groups - place;
    int64_t following = cti_min(place + 1, each - 1);
    if (job->turn % 2 == 0) {
        place = each - 1 - place;
        following = each - 1 - following;
    }
    run_band(job, first + place, first + following, task % job->groups, worker);
}

static double step_nanoseconds(const recurrence_job *job) {
    double sums = (double)(cti_gate_count(job->layer.cell) * job->vectors);
    double sequences = (double)cti_max(job->steps.batch, FEWEST_SEQUENCES);
    return sums * sequences * (8 + 0.25 * (double)job->layer.width);
}

/* Returns whether the threads share the sequences, rather than the bands. */
static bool choose_tasks(recurrence_job *job) {
    int64_t batch = job->steps.batch, most_groups = cti_max(batch / FEWEST_SEQUENCES, 1);
    int workers = cti_workers_for(step_nanoseconds(job) * (double)job->steps.count);
    job->bands = cti_ceil_div(job->layer.width, job->code->widest_band);
    job->groups = cti_ceil_div(batch, CTI_SEQUENCES_AT_ONCE);
    job->workers = cti_workers_for(step_nanoseconds(job));
    bool is_small = (size_t)(job->vectors * packed_bytes(job)) <= cti_cache_bytes(2) / 2;
    if (is_small && most_groups >= cti_min(job->workers, job->vectors)) {
        job->workers = (int)cti_min(workers, most_groups);
        job->groups = cti_round_up(job->groups, job->workers);
        return true;
    }
    job->bands = cti_min(cti_round_up(job->bands, job->workers), job->vectors);
    job->groups = cti_max(job->groups, cti_min(job->workers / job->bands, most_groups));
    return false;
}

static ct_status run_job(recurrence_job *job, cti_stage *stage) {
    bool shares_sequences = choose_tasks(job);
    /* A single step has no product in the backward pass, and its own in the forward pass. */
    size_t weight_bytes = job->steps.count > 1 ? (size_t)(job->vectors * packed_bytes(job)) : 0;
    job->scratch_bytes =
        (size_t)(MAX_GATES * job->code->widest_band * CTI_SEQUENCES_AT_ONCE * job->itemsize);
    job->scratch = cti_stage_scratch(stage, 1, job->workers * job->scratch_bytes + weight_bytes);
    if (!job->scratch)
        return cti_stage_end(stage);
    if (weight_bytes > 0) {
        job->packed = job->scratch + job->workers * job->scratch_bytes;
        cti_parallel(cti_workers_for(0.1 * (double)weight_bytes), job->bands, pack_task, job);
    }
    job->turn = -1;
    job->next = cti_next_step(&job->steps, 0, job->rows);
    if (shares_sequences)
        cti_parallel(job->workers, job->groups, group_task, job);
    else
        while (next_turn(job))
            cti_parallel(job->workers, job->bands * job->groups, band_task, job);
    return cti_stage_end(stage);
}

static recurrence_job new_job(const cti_arg *args, const ct_tensor *hidden, cti_stage *stage) {
    ct_dtype dtype = hidden->layout.dtype;
    const cti_arg *state = &args[CTI_RECURRENCE_STATE];
    recurrence_job job = {
        .code = CTI_PICK_REAL(cti_recurrence, dtype),
        .layer = {.cell = (ct_cell)args[CTI_RECURRENCE_CELL].integer,
                  .width = hidden->layout.shape[1]},
        .steps = cti_steps_of(&args[CTI_RECURRENCE_BATCH_SIZES], state->tensors[0]->layout.shape[0],
                              hidden->layout.shape[0], args[CTI_RECURRENCE_REVERSE].integer),
        .itemsize = (int64_t)cti_itemsize(dtype)};
    job.vectors = cti_ceil_div(job.layer.width, job.code->lanes);
    cti_stage_begin(stage);
    job.layer.weight = cti_stage_input(stage, args[CTI_RECURRENCE_WEIGHT].tensor, dtype);
    for (int i = 0; i < state->count; i++)
        job.layer.initial[i] = cti_stage_input(stage, state->tensors[i], dtype);
    return job;
}

/* Packing would not pay for one step, so the usual product makes it. */
static void multiply_once(recurrence_job *job, ct_dtype dtype, cti_stage *stage) {
    cti_recurrent_layer *layer = &job->layer;
    int64_t columns = cti_gate_count(layer->cell) * layer->width;
    cti_gemm product = {.m = job->steps.batch,
                        .n = columns,
                        .k = layer->width,
                        .a = {layer->initial[HIDDEN], layer->width, 1},
                        .b = {layer->weight, 1, layer->width},
                        .c_stride = columns};
    layer->products = product.c =
        cti_stage_scratch(stage, product.m * columns, (size_t)job->itemsize);
    if (product.c && !CTI_PICK_REAL(cti_gemm_functions, dtype)->run_small(&product))
        stage->status = cti_gemm_run(dtype, &product, &(cti_gemm_batch){.count = 1});
}

static ct_status recurrence(const cti_arg *args, ct_tensor *const *outputs) {
    if (is_state_empty(args))
        return CT_OK;
    ct_dtype dtype = outputs[HIDDEN]->layout.dtype;
    cti_stage stage;
    recurrence_job job = new_job(args, outputs[HIDDEN], &stage);
    job.layer.input = cti_stage_input(&stage, args[CTI_RECURRENCE_INPUT].tensor, dtype);
    job.layer.bias = cti_stage_input(&stage, args[CTI_RECURRENCE_BIAS].tensor, dtype);
    job.layer.hidden = cti_data(outputs[HIDDEN]);
    job.layer.memory = cti_data(outputs[MEMORY]);
    job.layer.gates = cti_data(outputs[GATES]);
    if (job.steps.count == 1)
        multiply_once(&job, dtype, &stage);
    return run_job(&job, &stage);
}

static ct_status recurrence_backward(const cti_arg *args, ct_tensor *const *outputs) {
    if (is_state_empty(args))
        return CT_OK;
    ct_tensor *const *results = args[CTI_RECURRENCE_RESULTS].tensors;
    const cti_arg *grads = &args[CTI_RECURRENCE_GRADS];
    ct_dtype dtype = results[HIDDEN]->layout.dtype;
    cti_stage stage;
    recurrence_job job = new_job(args, results[HIDDEN], &stage);
    cti_recurrent_layer *layer = &job.layer;
    job.steps = cti_steps_reversed(job.steps);
    layer->is_backward = true;
    layer->hidden = (void *)cti_stage_input(&stage, results[HIDDEN], dtype);
    layer->memory = (void *)cti_stage_input(&stage, results[MEMORY], dtype);
    layer->gates = (void *)cti_stage_input(&stage, results[GATES], dtype);
    layer->grad_hidden = cti_stage_input(&stage, grads[HIDDEN].tensor, dtype);
    layer->grad_memory = cti_stage_input(&stage, grads[MEMORY].tensor, dtype);
    layer->grad_gates = cti_stage_input(&stage, grads[GATES].tensor, dtype);
    layer->of_input = cti_data(outputs[0]);
    layer->of_product = cti_data(outputs[layer->cell == CT_CELL_GRU]);
    layer->of_state = cti_data(outputs[2]);
    if (outputs[2]->numel > 0)
        memset(layer->of_state, 0, (size_t)(outputs[2]->numel * job.itemsize));
    return run_job(&job, &stage);
}

const cti_kernel cti_cpu_recurrence_kernels[] = {
    {"recurrence", NULL, recurrence},
    {"recurrence_backward", NULL, recurrence_backward},
    {0},
};
