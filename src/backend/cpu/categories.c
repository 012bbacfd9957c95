/* Picking categories by their weights. A row's weights are summed in blocks, and those sums in a
 * binary tree, so that a pick, and taking a weight out after it, cost a path and one block. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/split.h"
#include "base/memory.h"
#include "base/numbers.h"
#include <math.h>
#include <string.h>

enum { BLOCK = 32, CHAINS = 8 /* of additions, which the compiler runs side by side */ };

typedef enum fault { NO_FAULT, TOO_FEW, NO_WEIGHT, NOT_FINITE, NEGATIVE } fault;

typedef struct pick_job {
    const ct_tensor *weights, *shares, *picks;
    bool replaces;
    int64_t leaves; /* a power of two; node i has the children 2i and 2i + 1 */
    size_t room;    /* the doubles of one worker: the tree, then a row in whole blocks */
    double *scratch;
    atomic_int worst; /* fault */
} pick_job;

static void load_row(double *row, const ct_tensor *weights, int64_t position) {
    int64_t count = weights->layout.shape[1], step = weights->layout.strides[1];
    int64_t start = position * weights->layout.strides[0];
    const float *singles = cti_data(weights);
    const double *doubles = cti_data(weights);
    if (weights->layout.dtype == CT_FLOAT32)
        for (int64_t i = 0; i < count; i++)
            row[i] = singles[start + i * step];
    else
        for (int64_t i = 0; i < count; i++)
            row[i] = doubles[start + i * step];
    memset(row + count, 0, (size_t)(cti_round_up(count, BLOCK) - count) * sizeof *row);
}

/* It is -inf if a weight is negative. */
static double block_sum(const double *block) {
    double sums[CHAINS] = {0}, least[CHAINS] = {0}, total = 0;
    for (int i = 0; i < BLOCK; i += CHAINS) {
        for (int chain = 0; chain < CHAINS; chain++) {
            sums[chain] += block[i + chain];
            least[chain] = least[chain] < block[i + chain] ? least[chain] : block[i + chain];
        }
    }
    for (int chain = 0; chain < CHAINS; chain++)
        total += least[chain] < 0 ? -INFINITY : sums[chain];
    return total;
}

static fault build_tree(double *tree, int64_t leaves, const double *row, int64_t count) {
    for (int64_t leaf = 0; leaf < leaves; leaf++)
        tree[leaves + leaf] = leaf * BLOCK < count ? block_sum(row + leaf * BLOCK) : 0;
    for (int64_t node = leaves - 1; node >= 1; node--)
        tree[node] = tree[2 * node] + tree[2 * node + 1];
    return tree[1] < 0          ? NEGATIVE
           : !isfinite(tree[1]) ? NOT_FINITE
           : tree[1] == 0       ? NO_WEIGHT
                                : NO_FAULT;
}

/* However the sums were rounded, it never ends at a weight of 0. */
static int64_t find(const double *tree, int64_t leaves, const double *row, double share) {
    double left = share * tree[1];
    int64_t node = 1;
    while (node < leaves) {
        node *= 2;
        if (tree[node] == 0 || (left >= tree[node] && tree[node + 1] > 0))
            left -= tree[node++];
    }
    int64_t first = (node - leaves) * BLOCK, found = -1;
    for (int64_t i = first; i < first + BLOCK && (left >= 0 || found < 0); i++) {
        found = row[i] > 0 ? i : found;
        left -= row[i];
    }
    return found;
}

static void take_out(double *tree, int64_t leaves, double *row, int64_t category) {
    row[category] = 0;
    int64_t node = leaves + category / BLOCK;
    tree[node] = block_sum(row + category / BLOCK * BLOCK);
    for (node /= 2; node >= 1; node /= 2)
        tree[node] = tree[2 * node] + tree[2 * node + 1];
}

static fault pick_in_row(const pick_job *job, int64_t position, double *tree) {
    const cti_layout *layout = &job->shares->layout;
    const double *shares = (const double *)cti_data(job->shares) + position * layout->strides[0];
    int64_t *picks = (int64_t *)cti_data(job->picks) + position * layout->shape[1];
    double *row = tree + 2 * job->leaves;
    load_row(row, job->weights, position);
    fault found = build_tree(tree, job->leaves, row, job->weights->layout.shape[1]);
    for (int64_t i = 0; i < layout->shape[1] && found == NO_FAULT; i++) {
        if (tree[1] == 0)
            return TOO_FEW;
        picks[i] = find(tree, job->leaves, row, shares[i * layout->strides[1]]);
        if (!job->replaces && i + 1 < layout->shape[1])
            take_out(tree, job->leaves, row, picks[i]);
    }
    return found;
}

static void pick_in_rows(void *context, int64_t begin, int64_t end, int worker) {
    pick_job *job = context;
    for (int64_t position = begin; position < end; position++) {
        int found = (int)pick_in_row(job, position, job->scratch + (size_t)worker * job->room);
        int worst = atomic_load_explicit(&job->worst, memory_order_relaxed);
        while (found > worst && !atomic_compare_exchange_weak(&job->worst, &worst, found)) {
        }
    }
}

static ct_status pick_categories(const cti_arg *args, ct_tensor *const *outputs) {
    static const char *const messages[] = {
        [TOO_FEW] = "too few of the probabilities are above 0 to draw without replacement",
        [NO_WEIGHT] = "the probabilities are all 0",
        [NOT_FINITE] = "the probabilities contain inf or nan, or their sum overflows",
        [NEGATIVE] = "the probabilities contain a negative number",
    };
    pick_job job = {args[0].tensor, args[1].tensor, outputs[0], args[2].integer != 0, .leaves = 1};
    int64_t categories = job.weights->layout.shape[1], count = job.shares->layout.shape[1];
    if (categories > INT64_MAX >> 16)
        return cti_fail(CT_ERROR_SHAPE, "there are too many categories");
    while (job.leaves * BLOCK < categories)
        job.leaves *= 2;
    job.room = (size_t)(2 * job.leaves + cti_round_up(categories, BLOCK));
    cti_split split =
        cti_split_items(job.weights->layout.shape[0], (double)categories + 50 * (double)count);
    size_t bytes = (size_t)split.workers * job.room * sizeof(double);
    job.scratch = cti_alloc(bytes);
    if (!job.scratch)
        return CT_ERROR_MEMORY;
    cti_run_split(split, pick_in_rows, &job);
    cti_free(job.scratch, bytes);
    return job.worst == NO_FAULT ? CT_OK : cti_fail(CT_ERROR_VALUE, "%s", messages[job.worst]);
}

const cti_kernel cti_cpu_categories_kernels[] = {
    {"pick_categories", NULL, pick_categories},
    {0},
};
