/* Runs a loop's plan: walks over the tiles, and shares them among threads. */
#include "backend/cpu/loop_plan.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/threads.h"
#include <string.h>

enum {
    MOST_TASKS_PER_WORKER = 32,
    TASK_NANOSECONDS = 5000,
    LONGEST_FETCHED_RUN = 1024 /* bytes */
};

typedef struct job {
    const cti_loop_plan *plan;
    char *const *data;
    char *scratch;        /* each worker's buffers, or NULL if they fit in its cursor */
    char *chunk_totals;   /* by group, then by reduction, then by chunk */
    int64_t totals_bytes; /* of one of those */
    int reductions;
    int64_t tasks;
    atomic_bool found_zero;
} job;

/* One worker's place in the loop. */
typedef struct cursor {
    const cti_loop_plan *plan;
    int64_t rows, columns;       /* of this tile */
    int64_t starts[CT_MAX_RANK]; /* of this tile, along each axis */
    uint32_t cached; /* bit i: a buffer holds the tile of input i that lay at cached_from[i] */
    const char *cached_from[CTI_LOOP_MAX_OPERANDS];
    char *slots[CTI_LOOP_MAX_SLOTS];
    _Alignas(CTI_ALIGNMENT) char buffers[CTI_LOOP_STACK_BYTES];
} cursor;

static inline void measure_tile(cursor *at) {
    const cti_loop_tiling *tiling = &at->plan->tiling;
    const cti_loop_axis *columns = &tiling->axes[0], *rows = &tiling->axes[tiling->row_axis];
    int64_t row_count = cti_min(rows->block, rows->size - at->starts[tiling->row_axis]);
    int64_t column_count = cti_min(columns->block, columns->size - at->starts[0]);
    if (row_count != at->rows || column_count != at->columns)
        at->cached = 0;
    at->rows = row_count;
    at->columns = column_count;
}

static inline void shift(cursor *at, int axis, int64_t distance) {
    const cti_loop_tiling *tiling = &at->plan->tiling;
    at->starts[axis] += distance;
    for (int operand = 0; operand < tiling->operand_count; operand++)
        at->slots[operand] += distance * tiling->axes[axis].strides[operand];
}

static inline void start_at(cursor *at, const job *work, int worker, int64_t tile) {
    const cti_loop_plan *plan = work->plan;
    const cti_loop_tiling *tiling = &plan->tiling;
    at->plan = plan;
    at->rows = at->columns = 0;
    at->cached = 0;
    memset(at->starts, 0, sizeof at->starts);
    char *buffers = work->scratch ? work->scratch + plan->buffer_bytes * plan->buffer_count * worker
                                  : at->buffers;
    for (int operand = 0; operand < tiling->operand_count; operand++)
        at->slots[operand] = work->data[operand];
    for (int buffer = 0; buffer < plan->buffer_count; buffer++)
        at->slots[tiling->operand_count + buffer] = buffers + buffer * plan->buffer_bytes;
    for (int i = 0; tile > 0; i++) {
        const cti_loop_axis *axis = &tiling->axes[tiling->walked[i]];
        shift(at, tiling->walked[i], tile % axis->blocks * axis->block);
        tile /= axis->blocks;
    }
    measure_tile(at);
}

static void advance_with_care(cursor *at) {
    const cti_loop_tiling *tiling = &at->plan->tiling;
    for (int i = 0; i < tiling->walked_count; i++) {
        int axis = tiling->walked[i];
        if (at->starts[axis] + tiling->axes[axis].block < tiling->axes[axis].size) {
            shift(at, axis, tiling->axes[axis].block);
            break;
        }
        shift(at, axis, -at->starts[axis]);
    }
    measure_tile(at);
}

/* There must be a next tile. It is mostly a full one, further along the fastest axis. */
static inline void advance(cursor *at) {
    const cti_loop_tiling *tiling = &at->plan->tiling;
    int fastest = tiling->walked[0];
    const cti_loop_axis *axis = &tiling->axes[fastest];
    if (at->starts[fastest] + 2 * axis->block <= axis->size)
        shift(at, fastest, axis->block);
    else
        advance_with_care(at);
}

static inline int64_t total_rows(const cursor *at) {
    return at->plan->tiling.axes[at->plan->tiling.row_axis].reduced ? 1 : at->rows;
}

static inline int64_t total_columns(const cursor *at) {
    return at->plan->tiling.axes[0].reduced ? 1 : at->columns;
}

static inline cti_grid grid_of(const cursor *at, int slot, int64_t columns, int itemsize) {
    const cti_loop_tiling *tiling = &at->plan->tiling;
    if (slot >= tiling->operand_count)
        return (cti_grid){at->slots[slot], columns * itemsize, itemsize};
    return (cti_grid){at->slots[slot], tiling->axes[tiling->row_axis].strides[slot],
                      tiling->axes[0].strides[slot]};
}

static inline void move(const cursor *at, const cti_loop_step *step, int64_t rows,
                        int64_t columns) {
    cti_grid to = grid_of(at, step->to, columns, step->itemsize);
    cti_grid from = grid_of(at, step->from[0], columns, step->itemsize);
    if (step->uniform)
        from.row_stride = from.column_stride = 0;
    step->move(&to, &from, rows, columns, step->itemsize);
}

static inline void move_unless_cached(cursor *at, const cti_loop_step *step) {
    int input = step->from[0];
    if ((at->cached >> input & 1) && at->cached_from[input] == at->slots[input])
        return;
    move(at, step, at->rows, at->columns);
    at->cached |= 1U << input;
    at->cached_from[input] = at->slots[input];
}

static void reduce(const cursor *at, const cti_loop_step *step, bool is_first) {
    const cti_loop_tiling *tiling = &at->plan->tiling;
    const cti_reducer *reducer = step->reducer;
    char *totals = at->slots[step->to], *errors = at->slots[step->from[1]];
    char *spare = at->slots[step->from[2]], *to = is_first ? totals : spare;
    cti_grid from = grid_of(at, step->from[0], at->columns, step->itemsize);
    int64_t rows = at->rows, columns = at->columns, count = total_rows(at) * total_columns(at);

    const char *parts = to;
    if (count == rows * columns && (rows == 1 || from.row_stride == columns * step->itemsize)) {
        if (is_first)
            reducer->down(to, from.data, 0, 1, count);
        else
            parts = from.data;
    } else if (!tiling->axes[0].reduced) {
        reducer->down(to, from.data, from.row_stride, rows, columns);
    } else if (count == rows) {
        reducer->across(to, from.data, from.row_stride, rows, columns);
    } else {
        reducer->across(spare, from.data, from.row_stride, rows, columns);
        reducer->across(to, spare, 0, 1, rows);
    }

    if (!is_first)
        reducer->merge(totals, errors, parts, count);
    else if (tiling->chunk_tiles > 1)
        memset(errors, 0, (size_t)count * step->itemsize);
}

/* `is_first` says that the tile starts a chunk. */
static inline void run_steps(cursor *at, int first, int end, int64_t rows, int64_t columns,
                             bool is_first) {
    char *const *slots = at->slots;
    for (const cti_loop_step *step = at->plan->steps + first; first < end; first++, step++) {
        if (step->kind == CTI_STEP_MAP)
            step->map(slots[step->to], slots[step->from[0]], slots[step->from[1]],
                      slots[step->from[2]], step->single ? 1 : rows * columns, step->uniform);
        else if (step->kind == CTI_STEP_MOVE)
            move(at, step, rows, columns);
        else if (step->kind == CTI_STEP_REDUCE)
            reduce(at, step, is_first);
        else if (step->kind == CTI_STEP_CACHED_MOVE)
            move_unless_cached(at, step);
        else if (step->kind == CTI_STEP_CONSTANT)
            memcpy(slots[step->to], &step->constant, sizeof step->constant);
    }
}

/* Asking for all of a tile's lines at once overlaps the waits for them. Stores that straddle two
 * missing lines would otherwise wait one after another. GCC drops a call that only prefetches. */
static inline __attribute__((always_inline)) void fetch_tile(const cursor *at) {
    const cti_loop_tiling *tiling = &at->plan->tiling;
    for (int operand = 0; operand < tiling->operand_count; operand++) {
        int64_t across = tiling->axes[0].strides[operand];
        int64_t down = tiling->axes[tiling->row_axis].strides[operand];
        int64_t step = cti_min(across, down), gap = cti_max(across, down);
        int64_t runs = across < down ? at->rows : at->columns;
        int64_t last = ((across < down ? at->columns : at->rows) - 1) * step;
        if (step <= 0 || last >= LONGEST_FETCHED_RUN || gap < last + CTI_ALIGNMENT)
            continue;
        for (int64_t run = 0; run < runs; run++) {
            const char *first = at->slots[operand] + run * gap;
            for (int64_t offset = 0; offset < last; offset += CTI_ALIGNMENT)
                __builtin_prefetch(first + offset, 0, 2);
            __builtin_prefetch(first + last, 0, 2);
        }
    }
}

/* Leaves the cursor on the last of the tiles. */
static inline void run_chunk(cursor *at, int64_t tiles) {
    for (int64_t tile = 0; tile < tiles; tile++) {
        if (tile > 0)
            advance(at);
        if (at->plan->tiling.fetches)
            fetch_tile(at);
        run_steps(at, 0, at->plan->tile_steps, at->rows, at->columns, tile == 0);
    }
}

static inline void store_totals(cursor *at) {
    if (at->plan->tile_steps < at->plan->step_count)
        run_steps(at, at->plan->tile_steps, at->plan->step_count, total_rows(at), total_columns(at),
                  false);
}

/* Where a task's share of `count` things starts. */
static int64_t share_start(int64_t count, int64_t task, int64_t tasks) {
    return count / tasks * task + cti_min(task, count % tasks);
}

/* Apart, so that no stack holds two cursors. */
__attribute__((noinline)) static void run_groups(const job *work, int worker, int64_t first,
                                                 int64_t end) {
    int64_t group_tiles = work->plan->tiling.group_tiles;
    cursor at;
    start_at(&at, work, worker, first * group_tiles);
    for (int64_t group = first; group < end; group++) {
        if (group > first)
            advance(&at);
        run_chunk(&at, group_tiles);
        store_totals(&at);
    }
}

static void groups_task(void *context, int64_t task, int worker) {
    const job *work = context;
    int64_t groups = work->plan->tiling.groups;
    run_groups(work, worker, share_start(groups, task, work->tasks),
               share_start(groups, task + 1, work->tasks));
}

static char *totals_of_chunks(const job *work, int64_t group, int reduction) {
    return work->chunk_totals +
           (group * work->reductions + reduction) * work->plan->tiling.chunks * work->totals_bytes;
}

static void chunk_task(void *context, int64_t task, int worker) {
    const job *work = context;
    const cti_loop_plan *plan = work->plan;
    const cti_loop_tiling *tiling = &plan->tiling;
    /* Consecutive tasks, which one worker takes, should be neighbours in memory. */
    bool chunks_outermost = tiling->axes[tiling->axis_count - 1].reduced;
    int64_t group = chunks_outermost ? task % tiling->groups : task / tiling->chunks;
    int64_t chunk = chunks_outermost ? task / tiling->groups : task % tiling->chunks;
    int64_t first = chunk * tiling->chunk_tiles;
    cursor at;
    start_at(&at, work, worker, group * tiling->group_tiles + first);
    run_chunk(&at, cti_min(tiling->chunk_tiles, tiling->group_tiles - first));
    for (int i = 0, reduction = 0; i < plan->tile_steps; i++) {
        const cti_loop_step *step = &plan->steps[i];
        if (step->kind == CTI_STEP_REDUCE)
            memcpy(totals_of_chunks(work, group, reduction++) + chunk * work->totals_bytes,
                   at.slots[step->to],
                   (size_t)(total_rows(&at) * total_columns(&at)) * step->itemsize);
    }
}

__attribute__((noinline)) static void combine_chunks(const job *work, int64_t group) {
    const cti_loop_plan *plan = work->plan;
    cursor at;
    start_at(&at, work, 0, group * plan->tiling.group_tiles);
    for (int i = 0, reduction = 0; i < plan->tile_steps; i++) {
        const cti_loop_step *step = &plan->steps[i];
        if (step->kind == CTI_STEP_REDUCE)
            step->reducer->down(at.slots[step->to], totals_of_chunks(work, group, reduction++),
                                work->totals_bytes, plan->tiling.chunks,
                                total_rows(&at) * total_columns(&at));
    }
    store_totals(&at);
}

static bool has_zero(const int64_t *values, int64_t count) {
    int zeros = 0;
    for (int64_t i = 0; i < count; i++)
        zeros += values[i] == 0;
    return zeros > 0;
}

static void check_divisors_task(void *context, int64_t task, int worker) {
    job *work = context;
    const cti_loop_plan *plan = work->plan;
    int64_t tiles = plan->tiling.groups * plan->tiling.group_tiles;
    int64_t first = share_start(tiles, task, work->tasks);
    cursor at;
    start_at(&at, work, worker, first);
    for (int64_t tile = first, end = share_start(tiles, task + 1, work->tasks); tile < end;
         tile++) {
        if (tile > first)
            advance(&at);
        for (int i = 0; i < plan->checking_steps; i++) {
            const cti_loop_step *step = &plan->steps[i];
            if (step->kind != CTI_STEP_CHECK_DIVISOR)
                run_steps(&at, i, i + 1, at.rows, at.columns, false);
            else if (has_zero((const int64_t *)at.slots[step->from[0]],
                              step->single ? 1 : at.rows * at.columns))
                work->found_zero = true;
        }
    }
}

static ct_status run_in_chunks(job *work, int workers) {
    const cti_loop_plan *plan = work->plan;
    const cti_loop_tiling *tiling = &plan->tiling;
    const cti_loop_axis *columns = &tiling->axes[0], *rows = &tiling->axes[tiling->row_axis];
    int itemsize = 0;
    for (int i = 0; i < plan->tile_steps; i++) {
        if (plan->steps[i].kind == CTI_STEP_REDUCE) {
            work->reductions++;
            itemsize = (int)cti_max(itemsize, plan->steps[i].itemsize);
        }
    }
    int64_t count = (rows->reduced ? 1 : rows->block) * (columns->reduced ? 1 : columns->block);
    work->totals_bytes = cti_round_up(count * itemsize, CTI_ALIGNMENT);
    int64_t tasks = tiling->groups * tiling->chunks;
    size_t bytes = (size_t)(tasks * work->reductions * work->totals_bytes);
    work->chunk_totals = cti_alloc(bytes);
    if (!work->chunk_totals)
        return cti_failed();
    cti_parallel(workers, tasks, chunk_task, work);
    for (int64_t group = 0; group < tiling->groups; group++)
        combine_chunks(work, group);
    cti_free(work->chunk_totals, bytes);
    return CT_OK;
}

static int64_t tasks_per_worker(const cti_loop_plan *plan, int workers) {
    double worthwhile = plan->nanoseconds / workers / TASK_NANOSECONDS;
    return worthwhile < MOST_TASKS_PER_WORKER && !plan->tiling.is_large ? (int64_t)worthwhile + 1
                                                                        : MOST_TASKS_PER_WORKER;
}

static ct_status run_job(job *work, int workers) {
    const cti_loop_tiling *tiling = &work->plan->tiling;
    int64_t most_tasks = workers == 1 ? 1 : workers * tasks_per_worker(work->plan, workers);
    if (work->plan->checking_steps > 0) {
        work->tasks = cti_min(tiling->groups * tiling->group_tiles, most_tasks);
        cti_parallel(workers, work->tasks, check_divisors_task, work);
        if (work->found_zero)
            return cti_fail(CT_ERROR_ARITHMETIC, "integer division by zero");
    }
    if (tiling->chunks > 1)
        return run_in_chunks(work, workers);
    work->tasks = cti_min(tiling->groups, most_tasks);
    if (work->tasks == 1)
        run_groups(work, 0, 0, tiling->groups);
    else
        cti_parallel(workers, work->tasks, groups_task, work);
    return CT_OK;
}

ct_status cti_run_loop_plan(const cti_loop_plan *plan, char *const *data, char *spare) {
    if (plan->step_count == 0)
        return CT_OK;
    int64_t shares = plan->tiling.groups * plan->tiling.chunks;
    int workers = shares == 1 ? 1 : (int)cti_min(cti_workers_for(plan->nanoseconds), shares);
    job work = {.plan = plan, .data = data};
    size_t bytes = cti_loop_scratch_bytes(plan) * (size_t)workers;
    if (bytes == 0)
        return run_job(&work, workers);
    work.scratch = workers > 1 || !spare ? cti_alloc(bytes) : NULL;
    if (!work.scratch) {
        work.scratch = spare;
        return spare ? run_job(&work, 1) : cti_failed();
    }
    ct_status status = run_job(&work, workers);
    cti_free(work.scratch, bytes);
    return status;
}
