/* Shares attention and its gradients among threads. Every sum runs over its blocks in order within
 * one task, so how the work is cut does not change a bit. */
#include "backend/cpu/attention.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/split.h"
#include "base/memory.h"
#include "ir/sequence.h"

enum {
    QUERY = CTI_ATTENTION_QUERY,
    KEY = CTI_ATTENTION_KEY,
    VALUE = CTI_ATTENTION_VALUE,
    BLOCK = CTI_ATTENTION_BLOCK,
    STAIR = CTI_ATTENTION_STAIR,
    /* Products of blocks. */
    FORWARD_PRODUCTS = 2,
    BACKWARD_PRODUCTS = 5,
};

typedef struct attention_job {
    const cti_attention_code *code;
    const cti_arg *args;
    ct_tensor *const *outputs;
    int output_count;
    cti_attention_head common; /* what all heads share */
    int64_t heads, query_blocks, key_blocks;
    size_t scratch_bytes;
    char *scratch;
} attention_job;

static int64_t size_from_end(const ct_tensor *x, int place) {
    return x->layout.shape[x->layout.rank - place];
}

static bool accepts(const cti_arg *args) {
    return args[QUERY].tensor->numel > 0 && args[VALUE].tensor->numel > 0;
}

static cti_matrix matrix_at(const ct_tensor *x, const int64_t *position) {
    if (!x)
        return (cti_matrix){0};
    const cti_layout *layout = &x->layout;
    int64_t offset = 0;
    for (int axis = 0; axis < layout->rank - 2; axis++)
        offset += position[axis] * layout->strides[axis];
    return (cti_matrix){(char *)cti_data(x) + offset * (int64_t)cti_itemsize(layout->dtype),
                        layout->strides[layout->rank - 2], layout->strides[layout->rank - 1]};
}

static cti_attention_head head_at(const attention_job *job, int64_t index) {
    const cti_arg *args = job->args;
    const cti_layout *layout = &args[QUERY].tensor->layout;
    cti_attention_head head = job->common;
    int64_t position[CT_MAX_RANK] = {0};
    head.index = index;
    for (int axis = layout->rank - 3; axis >= 0; index /= layout->shape[axis--])
        position[axis] = index % layout->shape[axis];
    head.query = matrix_at(args[QUERY].tensor, position);
    head.key = matrix_at(args[KEY].tensor, position);
    head.value = matrix_at(args[VALUE].tensor, position);
    head.mask = matrix_at(args[CTI_ATTENTION_MASK].tensor, position);
    for (int i = 0; i < job->output_count; i++) {
        cti_matrix result = matrix_at(job->outputs[i], position);
        head.results[i] = (cti_rows){(void *)result.data, result.row_stride};
    }
    if (job->output_count > VALUE) {
        head.grad = matrix_at(args[CTI_ATTENTION_GRAD].tensor, position);
        head.output = matrix_at(args[CTI_ATTENTION_RESULTS].tensors[0], position);
        head.statistics = matrix_at(args[CTI_ATTENTION_RESULTS].tensors[1], position);
    }
    return head;
}

/* The head at `index`. A worker takes its tasks in order, so the one after it goes in `next`. */
static cti_attention_head head_before(const attention_job *job, int64_t index,
                                      cti_attention_head *next) {
    cti_attention_head head = head_at(job, index);
    if (index + 1 < job->heads) {
        *next = head_at(job, index + 1);
        head.upcoming = next;
    }
    return head;
}

static cti_row_range rows_of_blocks(int64_t begin, int64_t end, int64_t rows) {
    return (cti_row_range){cti_min(begin * BLOCK, rows), cti_min(end * BLOCK, rows)};
}

static void *scratch_of(const attention_job *job, int worker) {
    return job->scratch + (size_t)worker * job->scratch_bytes;
}

/* The last blocks come first, since causal attention has the most to do there. */
static void forward_task(void *context, cti_share share, int worker) {
    const attention_job *job = context;
    cti_attention_head next, head = head_before(job, share.bundle / job->query_blocks, &next);
    int64_t block = job->query_blocks - 1 - share.bundle % job->query_blocks;
    cti_row_range all = rows_of_blocks(block, block + 1, head.queries);
    int64_t stairs = cti_ceil_div(all.end - all.begin, STAIR);
    cti_row_range queries = {
        all.begin + stairs * share.begin / share.count * STAIR,
        cti_min(all.begin + stairs * share.end / share.count * STAIR, all.end)};
    job->code->forward(&head, queries, scratch_of(job, worker));
}

/* A head is a bundle: where a block of keys and one of queries go to different shares, both make
 * their scores. The keys round up, so that the smallest tasks take the two kinds in turn. */
static void backward_task(void *context, cti_share share, int worker) {
    const attention_job *job = context;
    cti_attention_head next, head = head_before(job, share.bundle, &next);
    cti_row_range queries =
        rows_of_blocks(job->query_blocks * share.begin / share.count,
                       job->query_blocks * share.end / share.count, head.queries);
    cti_row_range keys =
        rows_of_blocks(cti_ceil_div(job->key_blocks * share.begin, share.count),
                       cti_ceil_div(job->key_blocks * share.end, share.count), head.keys);
    job->code->backward(&head, queries, keys, scratch_of(job, worker));
}

/* By the rule of random_mask. */
static cti_attention_dropout dropout_of(const ct_tensor *key, double p) {
    if (!key)
        return (cti_attention_dropout){0};
    const int64_t *numbers = cti_data(key);
    int64_t threshold = cti_min((int64_t)((1 - p) * 0x1p32 + 0.5), (int64_t)1 << 32);
    return (cti_attention_dropout){.philox = CTI_PICK_ISA(cti_philox),
                                   .seed = (uint64_t)numbers[0],
                                   .draw = (uint64_t)numbers[key->layout.strides[0]],
                                   .last_kept = (uint32_t)(threshold - 1),
                                   .gain = threshold > 0 ? 1 / (1 - p) : 0};
}

static attention_job new_job(const cti_arg *args, ct_tensor *const *outputs, int output_count) {
    const ct_tensor *query = args[QUERY].tensor, *value = args[VALUE].tensor;
    int64_t itemsize = (int64_t)cti_itemsize(query->layout.dtype);
    cti_attention_head head = {.queries = size_from_end(query, 2),
                               .keys = size_from_end(value, 2),
                               .width = size_from_end(query, 1),
                               .value_width = size_from_end(value, 1),
                               .scale = args[CTI_ATTENTION_SCALE].real,
                               .is_causal = args[CTI_ATTENTION_IS_CAUSAL].integer,
                               .dropout = dropout_of(args[CTI_ATTENTION_RANDOM_KEY].tensor,
                                                     args[CTI_ATTENTION_DROPOUT].real)};
    head.panel_width =
        cti_round_up(cti_max(head.width, head.value_width), CTI_ALIGNMENT / itemsize);
    int64_t columns =
        CTI_ATTENTION_SQUARES * (int64_t)BLOCK + CTI_ATTENTION_PANELS * head.panel_width;
    return (attention_job){.code = CTI_PICK_REAL(cti_attention, query->layout.dtype),
                           .args = args,
                           .outputs = outputs,
                           .output_count = output_count,
                           .common = head,
                           .heads = cti_product(query->layout.shape, query->layout.rank - 2),
                           .query_blocks = cti_ceil_div(head.queries, BLOCK),
                           .key_blocks = cti_ceil_div(head.keys, BLOCK),
                           .scratch_bytes = (size_t)(BLOCK * columns * itemsize)};
}

static double estimate_nanoseconds(const attention_job *job, int products) {
    const cti_attention_head *head = &job->common;
    double scores = (double)head->queries * (double)head->keys;
    double each = 0.2 + 0.012 * products * (double)head->panel_width;
    return (double)job->heads * (300 + scores * each);
}

static ct_status run_job(attention_job *job, int products, int64_t bundles, int64_t most,
                         cti_share_fn *run) {
    double nanoseconds = estimate_nanoseconds(job, products);
    int workers = cti_workers_for(nanoseconds);
    int64_t tasks = cti_tasks_per_bundle(workers, nanoseconds, bundles, most);
    size_t bytes = (size_t)cti_min(workers, bundles * tasks) * job->scratch_bytes;
    job->scratch = cti_alloc(bytes);
    if (!job->scratch)
        return cti_failed();
    cti_parallel_bundles(workers, bundles, tasks, run, job);
    cti_free(job->scratch, bytes);
    return CT_OK;
}

static ct_status attention(const cti_arg *args, ct_tensor *const *outputs) {
    attention_job job = new_job(args, outputs, 2);
    /* Keys that a mask hides from all of a task's queries are skipped, which shows in a NaN. */
    int64_t most = args[CTI_ATTENTION_MASK].tensor
                       ? 1
                       : cti_ceil_div(cti_min(job.common.queries, BLOCK), STAIR);
    return run_job(&job, FORWARD_PRODUCTS, job.heads * job.query_blocks, most, forward_task);
}

static ct_status attention_backward(const cti_arg *args, ct_tensor *const *outputs) {
    attention_job job = new_job(args, outputs, 3);
    return run_job(&job, BACKWARD_PRODUCTS, job.heads, job.key_blocks + job.query_blocks,
                   backward_task);
}

const cti_kernel cti_cpu_attention_kernels[] = {
    {"attention", accepts, attention},
    {"attention_backward", accepts, attention_backward},
    {0},
};
