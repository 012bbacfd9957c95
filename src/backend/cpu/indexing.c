/* Reading and writing through indices. Each op is a walk, as index_walk.h describes. */
#include "backend/cpu/indexing.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/index_walk.h"
#include "backend/cpu/primitives.h"
#include "backend/cpu/split.h"
#include "backend/cpu/stage.h"
#include "base/numbers.h"
#include "tensor/half.h"
#include <inttypes.h>
#include <string.h>

enum { MIN_SHARED_ROW = 32 }; /* threads that write parts of a shorter run share cache lines */
enum { STRIP = 16, ROWS_AHEAD = 16, LONG_RUN = 48, UNCACHED_INDICES = 1 << 17 };

/* ---- Moving the elements ---- */

typedef struct transfer {
    cti_walk path;
    void *plain, *table;
    float *sums; /* stands in for a table of a half type while values are added */
    const int64_t *indices;
    int64_t scale;
    cti_walk_fn *run;
    cti_walk_fn *run_part; /* what `run` calls, if that is run_shared_indices */
    int split_axis;
    int64_t split_grain;
    struct index_scan *survey; /* if the indices are checked as they are read */
} transfer;

/* Defines a cti_walk_fn that does `action` with the plain element `value` and the table's `place`.
 */
#define DEFINE_RUN(name, type, action) DEFINE_RUNS(name, type, action, false, (void)0)

/* The same, with a quicker `row_action` for the long runs of `count` elements that start there. */
#define DEFINE_RUNS(name, type, action, has_row_action, row_action)                                \
    static void name(void *context, const cti_walk_block *shared) {                                \
        const transfer *job = context;                                                             \
        const cti_walk_block part = *shared;                                                       \
        typedef type element;                                                                      \
        element *restrict plain = job->plain, *restrict table = job->table;                        \
        __attribute__((unused)) float *restrict sums = job->sums;                                  \
        const int64_t *indices = job->indices, *step = part.columns.step;                          \
        int64_t scale = job->scale,                                                                \
                at[CTI_CURSORS] = {part.at[CTI_PLAIN], part.at[CTI_TABLE], part.at[CTI_INDEX]};    \
        bool adjacent = step[CTI_INDEX] == 0 && step[CTI_PLAIN] == 1 && step[CTI_TABLE] == 1;      \
        for (int64_t row = 0; adjacent && row < part.rows.size; row++) {                           \
            if (row + ROWS_AHEAD < part.rows.size)                                                 \
                __builtin_prefetch(                                                                \
                    table + at[CTI_TABLE] +                                                        \
                    indices[at[CTI_INDEX] + ROWS_AHEAD * part.rows.step[CTI_INDEX]] * scale);      \
            int64_t value = at[CTI_PLAIN], place = at[CTI_TABLE] + indices[at[CTI_INDEX]] * scale; \
            int64_t count = part.columns.size;                                                     \
            if ((has_row_action) && count >= LONG_RUN)                                             \
                (row_action);                                                                      \
            else                                                                                   \
                for (int64_t end = value + count; value < end; value++, place++)                   \
                    (action);                                                                      \
            cti_move_cursors(at, &part.rows, 1);                                                   \
        }                                                                                          \
        for (int64_t row = 0; !adjacent && row < part.rows.size; row++) {                          \
            _Pragma("GCC unroll 4") for (int64_t i = 0; i < part.columns.size; i++) {              \
                __attribute__((unused)) int64_t value = at[CTI_PLAIN] + i * step[CTI_PLAIN];       \
                int64_t place = at[CTI_TABLE] + i * step[CTI_TABLE] +                              \
                                indices[at[CTI_INDEX] + i * step[CTI_INDEX]] * scale;              \
                (action);                                                                          \
            }                                                                                      \
            cti_move_cursors(at, &part.rows, 1);                                                   \
        }                                                                                          \
        (void)plain, (void)table;                                                                  \
    }

#define DEFINE_WIDTH(bits)                                                                         \
    DEFINE_RUNS(read_##bits, uint##bits##_t, plain[value] = table[place], true,                    \
                memcpy(plain + value, table + place, (size_t)count * sizeof *plain))               \
    DEFINE_RUN(write_##bits, uint##bits##_t, table[place] = plain[value])                          \
    DEFINE_RUN(add_##bits, uint##bits##_t, table[place] += plain[value])

#define DEFINE_HALF(half)                                                                          \
    DEFINE_RUN(widen_##half, uint16_t, sums[place] = cti_from_##half(table[place]))                \
    DEFINE_RUN(add_##half, uint16_t, sums[place] += cti_from_##half(plain[value]))                 \
    DEFINE_RUN(round_##half, uint16_t, table[place] = cti_to_##half(sums[place]))

DEFINE_WIDTH(8)
DEFINE_WIDTH(16)
DEFINE_WIDTH(32)
DEFINE_WIDTH(64)
DEFINE_HALF(float16)
DEFINE_HALF(bfloat16)
DEFINE_RUN(add_bool, uint8_t, table[place] |= plain[value])
DEFINE_RUNS(add_float32, float, table[place] += plain[value], true,
            cti_find_map(CTI_ADD, CT_FLOAT32)(table + place, table + place, plain + value, NULL,
                                              count, 0))
DEFINE_RUN(add_float64, double, table[place] += plain[value])

static const struct {
    cti_walk_fn *read, *write, *add, *widen, *round;
} runs[CTI_DTYPE_COUNT] = {
    [CT_BOOL] = {read_8, write_8, add_bool, NULL, NULL},
    [CT_UINT8] = {read_8, write_8, add_8, NULL, NULL},
    [CT_INT8] = {read_8, write_8, add_8, NULL, NULL},
    [CT_INT16] = {read_16, write_16, add_16, NULL, NULL},
    [CT_INT32] = {read_32, write_32, add_32, NULL, NULL},
    [CT_INT64] = {read_64, write_64, add_64, NULL, NULL},
    [CT_FLOAT16] = {read_16, write_16, add_float16, widen_float16, round_float16},
    [CT_BFLOAT16] = {read_16, write_16, add_bfloat16, widen_bfloat16, round_bfloat16},
    [CT_FLOAT32] = {read_32, write_32, add_float32, NULL, NULL},
    [CT_FLOAT64] = {read_64, write_64, add_float64, NULL, NULL},
};

/* For indices that count down along each row. */
static void read_backwards_32(const transfer *job, cti_walk_block part) {
    const int64_t count = part.columns.size, first = job->indices[part.at[CTI_INDEX]];
    for (int64_t row = 0; row < part.rows.size; row++, cti_move_cursors(part.at, &part.rows, 1)) {
        uint32_t *restrict to = (uint32_t *)job->plain + part.at[CTI_PLAIN];
        const uint32_t *from = (const uint32_t *)job->table + part.at[CTI_TABLE] + first;
        for (int64_t i = 0; i < count; i++)
            to[i] = from[-i];
    }
}

/* Where all rows share their indices, as in padding and flipping, most of a row is often adjacent
 * memory. */
static void run_shared_indices(void *context, const cti_walk_block *part) {
    const transfer *job = context;
    cti_stretch_of_row rising = cti_middle_stretch(part, job->indices, 1);
    cti_stretch_of_row falling = cti_middle_stretch(part, job->indices, -1);
    if (falling.end - falling.first == part->columns.size && job->run_part == read_32)
        read_backwards_32(job, *part);
    else if (rising.end - rising.first >= STRIP)
        cti_walk_around(*part, rising, job->run_part, context);
    else
        job->run_part(context, part);
}

/* A gather along the last axis of dense tensors, which needs no strides. */
static void gather_rows_32(void *context, const cti_walk_block *shared) {
    const transfer *job = context;
    cti_walk_block part = *shared;
    for (int64_t row = 0; row < part.rows.size; row++, cti_move_cursors(part.at, &part.rows, 1)) {
        uint32_t *restrict to = (uint32_t *)job->plain + part.at[CTI_PLAIN];
        const uint32_t *from = (const uint32_t *)job->table + part.at[CTI_TABLE];
        const int64_t *indices = job->indices + part.at[CTI_INDEX];
        _Pragma("GCC unroll 8") for (int64_t i = 0; i < part.columns.size; i++) {
            to[i] = from[indices[i]];
        }
    }
}

static void choose_run(transfer *job, cti_walk_fn *run) {
    const cti_walk *path = &job->path;
    const cti_walk_axis *row = &path->axes[path->rank - 1];
    const int64_t *down = path->axes[cti_max(path->rank - 2, 0)].step;
    bool is_dense = row->size >= STRIP && row->step[CTI_INDEX] == 1 && row->step[CTI_PLAIN] == 1 &&
                    row->step[CTI_TABLE] == 0 && job->scale == 1;
    bool shares_indices = is_dense && down[CTI_INDEX] == 0 && down[CTI_TABLE] != 0;
    job->run_part = run;
    job->run = shares_indices               ? run_shared_indices
               : is_dense && run == read_32 ? gather_rows_32
                                            : run;
}

static bool moves_rows(const cti_walk *path) {
    const cti_walk_axis *row = &path->axes[path->rank - 1];
    return row->step[CTI_INDEX] == 0 && row->size >= MIN_SHARED_ROW;
}

static double nanoseconds_per_element(const cti_walk *path) {
    return moves_rows(path) ? 0.3 : 1;
}

static void transfer_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    transfer *job = context;
    cti_walk_range(&job->path, begin, end, job->run, job);
}

static void transfer_slices(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    transfer *job = context;
    cti_walk part = job->path;
    cti_walk_axis *axis = &part.axes[job->split_axis];
    int64_t first = begin * job->split_grain;
    int64_t size = cti_min(end * job->split_grain, axis->size) - first;
    cti_move_cursors(part.start, axis, first);
    int64_t elements = part.elements / axis->size * size;
    axis->size = size;
    cti_walk_range(&part, 0, elements, job->run, job);
}

static void transfer_strips(void *context, int64_t begin, int64_t end, int worker) {
    for (int64_t strip = begin; strip < end; strip++)
        transfer_slices(context, strip, strip + 1, worker);
}

/* Runs along the rows of a transposed table would use one element of each cache line. So they go
 * in strips of a few columns, whose part of the table stays in the cache. */
static bool try_strips(transfer *job) {
    const cti_walk *path = &job->path;
    const cti_walk_axis *row = &path->axes[path->rank - 1];
    if (path->elements < STRIP * row->size || row->step[CTI_INDEX] != 0 ||
        row->step[CTI_TABLE] < STRIP || row->size < 2 * (int64_t)STRIP)
        return false;
    job->split_axis = path->rank - 1;
    job->split_grain = STRIP;
    int64_t strips = cti_ceil_div(row->size, STRIP);
    cti_run_split(cti_split_items(strips, (double)path->elements / (double)strips), transfer_strips,
                  job);
    return true;
}

/* Each value of the index belongs to one task, by its hash. */
typedef struct owner {
    transfer *job;
    cti_share share;
} owner;

static void run_if_owned(void *context, const cti_walk_block *part) {
    const owner self = *(const owner *)context;
    const int64_t *indices = self.job->indices + part->at[CTI_INDEX];
    cti_walk_block row = *part;
    row.rows.size = 1;
    for (int64_t i = 0, at = 0; i < part->rows.size; i++) {
        uint64_t hash =
            (uint64_t)indices[i * part->rows.step[CTI_INDEX]] * 0x9e3779b97f4a7c15U >> 32;
        int64_t task = (int64_t)(hash * (uint64_t)self.share.count >> 32);
        if ((uint64_t)(task - self.share.begin) >= (uint64_t)(self.share.end - self.share.begin))
            continue;
        cti_move_cursors(row.at, &part->rows, i - at);
        at = i;
        self.job->run(self.job, &row);
    }
}

/* A share passes over all of the indices, however many tasks it has. */
static void transfer_owned_rows(void *context, cti_share share, int worker) {
    (void)worker;
    owner self = {context, share};
    cti_walk_range(&self.job->path, 0, self.job->path.elements, run_if_owned, &self);
}

/* One thread makes all of the writes to a place, in order. Threads share out either an axis that is
 * not indexed, or the values of the index. */
static void write_table(transfer *job, cti_walk_fn *run, const cti_layout *table) {
    const cti_walk *path = &job->path;
    double nanoseconds = (double)path->elements * nanoseconds_per_element(path);
    int workers = cti_workers_for(nanoseconds);
    bool overlaps = cti_may_overlap_itself(table);
    job->run = run;
    if (!overlaps)
        choose_run(job, run);
    if (!overlaps && try_strips(job))
        return;
    if (workers == 1 || overlaps) {
        transfer_range(job, 0, path->elements, 0);
        return;
    }
    int64_t slices = 1;
    job->split_axis = 0;
    job->split_grain = path->axes[0].size;
    for (int axis = 0; axis < path->rank && slices < workers; axis++) {
        int64_t step = path->axes[axis].step[CTI_TABLE];
        int64_t grain = step ? cti_ceil_div(MIN_SHARED_ROW, step) : path->axes[axis].size;
        if (axis == path->rank - 1) /* long runs, and so few slices */
            grain = cti_max(grain, cti_round_up(path->axes[axis].size / workers, grain));
        if (cti_ceil_div(path->axes[axis].size, grain) > slices) {
            slices = cti_ceil_div(path->axes[axis].size, grain);
            job->split_axis = axis;
            job->split_grain = grain;
        }
    }
    int64_t rows = path->elements / path->axes[path->rank - 1].size;
    bool few_rows = rows < 16 * (int64_t)workers;
    if (moves_rows(path) && !few_rows && (slices < workers || job->split_axis == path->rank - 1)) {
        int64_t tasks = cti_tasks_per_bundle(workers, nanoseconds, 1, rows / 4);
        cti_parallel_bundles(workers, 1, tasks, transfer_owned_rows, job);
    } else {
        cti_run_split(cti_split_items(slices, nanoseconds / (double)slices), transfer_slices, job);
    }
}

/* ---- Checking the indices ---- */

typedef struct index_scan {
    cti_walk path;
    const int64_t *indices;
    int64_t size, least, stride;
    int64_t *places;       /* where the scaled indices are added up */
    const int64_t *faulty; /* the first index that is out of range */
    atomic_bool unusual;   /* some index is negative or too large */
} index_scan;

/* Negative if an index is, or if one is over `greatest`. The second pass reads the L1 cache. */
static uint64_t survey_adjacent(const uint64_t *indices, int64_t count, uint64_t greatest) {
    enum { TILE = 2048 };
    uint64_t signs = 0, extreme;
    for (int64_t at = 0; at < count; at += TILE)
        for (int is_max = 0; is_max < 2; is_max++) {
            cti_find_reducer(is_max ? CTI_REDUCE_MAX : CTI_REDUCE_MIN, CT_INT64)
                ->across(&extreme, indices + at, 0, 1, cti_min(TILE, count - at));
            signs |= extreme | (greatest - extreme);
        }
    return signs;
}

static void survey_run(void *context, const cti_walk_block *part) {
    index_scan *scan = context;
    uint64_t signs = 0, greatest = (uint64_t)scan->size - 1;
    int64_t count = part->columns.size, step = part->columns.step[CTI_INDEX];
    for (int64_t row = 0; row < part->rows.size; row++) {
        const uint64_t *indices = (const uint64_t *)scan->indices + part->at[CTI_INDEX] +
                                  row * part->rows.step[CTI_INDEX];
        if (step == 1 && count >= LONG_RUN)
            signs |= survey_adjacent(indices, count, greatest);
        else
            for (int64_t i = 0; i < count; i++)
                signs |= indices[i * step] | (greatest - indices[i * step]);
    }
    if (signs >> 63)
        atomic_store_explicit(&scan->unusual, true, memory_order_relaxed);
}

static void survey_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    index_scan *scan = context;
    cti_walk_range(&scan->path, begin, end, survey_run, scan);
}

static void resolve_run(void *context, const cti_walk_block *part) {
    index_scan *scan = context;
    int64_t size = scan->size, least = scan->least, stride = scan->stride;
    int64_t count = part->columns.size, step = part->columns.step[CTI_INDEX];
    for (int64_t row = 0; row < part->rows.size; row++) {
        const int64_t *indices =
            scan->indices + part->at[CTI_INDEX] + row * part->rows.step[CTI_INDEX];
        int64_t *places = scan->places + part->at[CTI_PLAIN] + row * part->rows.step[CTI_PLAIN];
        for (int64_t i = 0; i < count; i++) {
            int64_t index = indices[i * step];
            if (index < least || index >= size) {
                scan->faulty = scan->faulty ? scan->faulty : &indices[i * step];
                return;
            }
            places[i] += (index < 0 ? index + size : index) * stride;
        }
    }
}

/* What the four ops have in common. */
typedef struct request {
    ct_tensor *table;
    ct_tensor *const *indices;
    int index_count, axis;
    bool wrap;
    bool elementwise; /* the index has all of the plain tensor's axes, as in gather */
    bool writes;
    bool trusts_index; /* a lone one, which the caller checks */
} request;

static int64_t size_along(const cti_layout *layout, int axis) {
    return layout->rank > 0 ? layout->shape[axis] : 1;
}

static int64_t stride_along(const cti_layout *layout, int axis) {
    return layout->rank > 0 ? layout->strides[axis] : 0;
}

/* True if a lone index can be used as it is. */
static bool is_direct(const request *ask) {
    const ct_tensor *index = ask->indices[0];
    if (ask->index_count > 1 || (ask->writes && cti_may_share_memory(index, ask->table)))
        return false;
    index_scan scan;
    scan.indices = cti_data(index);
    scan.size = size_along(&ask->table->layout, ask->axis);
    atomic_init(&scan.unusual, false);
    cti_walk_begin(&scan.path);
    for (int axis = 0; axis < index->layout.rank; axis++)
        if (index->layout.strides[axis] != 0)
            cti_walk_add_axis(&scan.path, index->layout.shape[axis], 0, 0,
                              index->layout.strides[axis]);
    cti_run_split(cti_split_items(scan.path.elements, 0.2), survey_range, &scan);
    return !scan.unusual;
}

/* Checks the indices and adds them up into `places`, which has the row-major layout `joint`. */
static ct_status resolve(const request *ask, const cti_layout *joint, int64_t *places) {
    memset(places, 0, (size_t)cti_product(joint->shape, joint->rank) * sizeof *places);
    for (int i = 0; i < ask->index_count; i++) {
        index_scan scan = {.indices = cti_data(ask->indices[i]),
                           .size = size_along(&ask->table->layout, ask->axis + i),
                           .stride = stride_along(&ask->table->layout, ask->axis + i),
                           .places = places};
        scan.least = ask->wrap ? -scan.size : 0;
        cti_walk_begin(&scan.path);
        for (int axis = 0; axis < joint->rank; axis++)
            cti_walk_add_axis(&scan.path, joint->shape[axis], joint->strides[axis], 0,
                              cti_broadcast_stride(&ask->indices[i]->layout, joint->rank, axis));
        cti_walk_range(&scan.path, 0, scan.path.elements, resolve_run, &scan);
        if (scan.faulty)
            return cti_fail(CT_ERROR_INDEX,
                            "index %" PRId64
                            " is out of bounds for dimension %d with size %" PRId64,
                            *scan.faulty, ask->axis + i, scan.size);
    }
    return CT_OK;
}

/* Fills in all but the run. `plain` has elements. */
static ct_status plan(transfer *job, cti_stage *stage, const request *ask, const ct_tensor *plain) {
    const cti_layout *table = &ask->table->layout, *index = &ask->indices[0]->layout;
    int first = ask->elementwise ? 0 : ask->axis; /* of the plain axes that the indices span */
    int spanned = plain->layout.rank - (ask->elementwise ? 0 : table->rank - ask->index_count);
    cti_layout joint;
    if (ask->trusts_index || is_direct(ask)) {
        job->indices = cti_data(ask->indices[0]);
        job->scale = stride_along(table, ask->axis);
    } else {
        CTI_TRY(cti_layout_init(&joint, CT_INT64, spanned, plain->layout.shape + first));
        int64_t *places =
            cti_stage_scratch(stage, cti_product(joint.shape, spanned), sizeof *places);
        if (!places)
            return cti_failed();
        CTI_TRY(resolve(ask, &joint, places));
        job->indices = places;
        job->scale = 1;
        index = &joint;
    }
    job->plain = cti_data(plain);
    job->table = cti_data(ask->table);
    job->sums = NULL;
    cti_walk_begin(&job->path);
    for (int axis = 0; axis < plain->layout.rank; axis++) {
        bool indexed = axis >= first && axis < first + spanned;
        int64_t table_step = 0;
        if (ask->elementwise ? axis != ask->axis : axis < first)
            table_step = table->strides[axis];
        else if (!indexed)
            table_step = table->strides[axis - spanned + ask->index_count];
        cti_walk_add_axis(&job->path, plain->layout.shape[axis], plain->layout.strides[axis],
                          table_step,
                          indexed ? cti_broadcast_stride(index, spanned, axis - first) : 0);
    }
    return CT_OK;
}

/* ---- The ops ---- */

static void read_if_usual(void *context, const cti_walk_block *part) {
    const transfer *job = context;
    cti_walk_block row = *part;
    row.rows.size = 1;
    for (int64_t i = 0; i < part->rows.size; i++, cti_move_cursors(row.at, &part->rows, 1)) {
        survey_run(job->survey, &row);
        if (atomic_load_explicit(&job->survey->unusual, memory_order_relaxed))
            return;
        job->run(context, &row);
    }
}

static void read_surveyed_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    transfer *job = context;
    cti_walk_range(&job->path, begin, end, read_if_usual, job);
}

/* An index that is too large for the cache is checked a row at a time, and so read from memory only
 * once. False leaves it all to be done the usual way. */
static bool try_one_pass(request ask, ct_tensor *output) {
    const ct_tensor *index = ask.indices[0];
    if (!ask.elementwise || !index->contiguous || index->numel < UNCACHED_INDICES ||
        index->layout.shape[index->layout.rank - 1] < LONG_RUN)
        return false;
    index_scan survey = {.indices = cti_data(index),
                         .size = size_along(&ask.table->layout, ask.axis)};
    transfer job = {.survey = &survey};
    ask.trusts_index = true;
    if (plan(&job, NULL, &ask, output) != CT_OK)
        return false;
    choose_run(&job, runs[output->layout.dtype].read);
    cti_run_split(cti_split_items(job.path.elements, 1), read_surveyed_range, &job);
    return !survey.unusual;
}

static ct_status read_indexed(const request *ask, ct_tensor *output) {
    if (try_one_pass(*ask, output))
        return CT_OK;
    cti_stage stage;
    cti_stage_begin(&stage);
    transfer job;
    ct_status status = plan(&job, &stage, ask, output);
    if (status == CT_OK) {
        choose_run(&job, runs[output->layout.dtype].read);
        if (!try_strips(&job))
            cti_run_split(cti_split_items(job.path.elements, nanoseconds_per_element(&job.path)),
                          transfer_range, &job);
    }
    cti_stage_end(&stage);
    return status;
}

static ct_status start_from(ct_tensor *output, ct_tensor *input) {
    return output == input || cti_same_elements(output, input) ? CT_OK
                                                               : cti_cpu_copy(output, input);
}

static ct_status write_staged(cti_stage *stage, const request *ask, ct_tensor *input,
                              const ct_tensor *values, bool accumulate) {
    const cti_layout *table = &ask->table->layout;
    transfer job;
    CTI_TRY(plan(&job, stage, ask, values));
    /* Only the places that are written are touched, however large the table is. */
    if (accumulate && cti_is_half(table->dtype))
        job.sums = cti_stage_scratch(stage, cti_span(table), sizeof *job.sums);
    CTI_TRY(stage->status);
    CTI_TRY(start_from(ask->table, input));
    if (job.sums)
        write_table(&job, runs[table->dtype].widen, table);
    write_table(&job, accumulate ? runs[table->dtype].add : runs[table->dtype].write, table);
    if (job.sums)
        write_table(&job, runs[table->dtype].round, table);
    return CT_OK;
}

static ct_status write_indexed(const request *ask, ct_tensor *input, ct_tensor *values,
                               bool accumulate) {
    if (values->numel == 0)
        return start_from(ask->table, input);
    ct_tensor *snapshot = NULL;
    ct_status status = CT_OK;
    if (cti_may_share_memory(values, ask->table)) {
        const cti_layout *layout = &values->layout;
        snapshot = cti_tensor_empty(layout->dtype, layout->rank, layout->shape);
        if (!snapshot)
            return cti_failed();
        status = cti_cpu_copy(snapshot, values);
        values = snapshot;
    }
    cti_stage stage;
    cti_stage_begin(&stage);
    if (status == CT_OK)
        status = write_staged(&stage, ask, input, values, accumulate);
    cti_stage_end(&stage);
    cti_unref(snapshot);
    return status;
}

static request along_one_axis(const cti_arg *args, ct_tensor *table, bool writes) {
    return (request){.table = table,
                     .indices = &args[2].tensor,
                     .index_count = 1,
                     .axis = cti_arg_axis(&args[1], table->layout.rank),
                     .elementwise = true,
                     .writes = writes};
}

static request along_many_axes(const cti_arg *args, ct_tensor *table, bool writes) {
    return (request){.table = table,
                     .indices = args[1].tensors,
                     .index_count = args[1].count,
                     .axis = cti_arg_axis(&args[2], table->layout.rank),
                     .wrap = args[3].integer,
                     .writes = writes};
}

static ct_status gather(const cti_arg *args, ct_tensor *const *outputs) {
    request ask = along_one_axis(args, args[0].tensor, false);
    return read_indexed(&ask, outputs[0]);
}

ct_status cti_cpu_scatter_values(const cti_arg *args, ct_tensor *const *outputs) {
    request ask = along_one_axis(args, outputs[0], true);
    return write_indexed(&ask, args[0].tensor, args[3].tensor, args[4].integer);
}

static ct_status take_indexed(const cti_arg *args, ct_tensor *const *outputs) {
    request ask = along_many_axes(args, args[0].tensor, false);
    return read_indexed(&ask, outputs[0]);
}

static ct_status put_indexed(const cti_arg *args, ct_tensor *const *outputs) {
    request ask = along_many_axes(args, outputs[0], true);
    return write_indexed(&ask, args[0].tensor, args[4].tensor, args[5].integer);
}

const cti_kernel cti_cpu_indexing_kernels[] = {
    {"gather", NULL, gather},
    {"scatter_values", NULL, cti_cpu_scatter_values},
    {"take_indexed", NULL, take_indexed},
    {"put_indexed", NULL, put_indexed},
    {0},
};
