/* Shares a batch of matrix products among threads.
 *
 * Results are cut into about one *part* for each worker, and a large part into *pieces*, which are
 * the tasks. Workers pack what they need for themselves, and so never wait for one another. The
 * pieces that a worker takes one after another share what it has packed. Where that gives too few
 * tasks, each piece is a bundle of them. */
#include "backend/cpu/gemm.h"

#include "backend/cpu/amx.h"
#include "backend/cpu/sparse.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/platform.h"
#include "base/threads.h"

enum {
    STACK_SCRATCH_BYTES = 32 << 10,
    PART_NANOSECONDS = 400000,
    /* A smaller part of the result spends too much of its time on packing. */
    MIN_PART_ELEMENTS = 1 << 18,
    MIN_SPARSE_PART_ELEMENTS = 1 << 16,
    MAX_PARTS_PER_WORKER = 32,
    PIECE_NANOSECONDS = 5000,
    WANTED_PIECES = 64,
    PIECES_PER_WORKER = 8,
    MIN_TASK_ROWS = 3,
    MAX_KEPT_BYTES = 4 << 20,
    /* In tiles: the lowest piece, and the lowest whose packed b comes from beyond the level 2
     * cache. */
    MIN_PIECE_HEIGHT = 2,
    MIN_STREAMING_HEIGHT = 7,
    /* Of a row of a piece. Narrower ones would read all of a too often to keep b in that cache. */
    MIN_CACHED_BYTES = 512,
    /* What it costs to fetch a row of a or to pack a column of b, in columns or rows of work. */
    ROW_OVERHEAD = 6,
    PACKED_ROW_OVERHEAD = 14,
    COLUMN_OVERHEAD = 14,
    /* Other kernels share out rows, so a result that is cut across must move between cores. This is
     * that cost for an element, in multiply-adds. */
    MOVE_OVERHEAD = 16,
    /* A small result with a long k is summed in slices, and any result with a very long one. */
    MAX_SLICED_ELEMENTS = 1 << 14,
    MAX_PARTIAL_ELEMENTS = 1 << 20,
    MIN_SLICE_DEPTH = 512,
    MIN_BATCH_SLICE_DEPTH = 256,
    MIN_BATCH_SLICED = 1024, /* elements */
    LONG_SLICE_DEPTH = 4096,
    MIN_SLICE_PRODUCTS = 1 << 14,
    MAX_SLICES = 1024,
    ELEMENTS_PER_SUM_TASK = 1024,
    /* Smaller products cannot win back the search for zeros and the extra packing. */
    MIN_SPARSE_ROWS = 32,
    MIN_SPARSE_COLUMNS = 64,
    MIN_SPARSE_DEPTH = 24,
    MIN_SPARSE_PRODUCTS = 1 << 22,
};

/* One axis of a result, cut evenly into parts, and each of those into pieces. */
typedef struct cuts {
    int64_t unit; /* both start at multiples of it */
    int64_t parts, pieces;
} cuts;

/* What a worker's scratch holds, in a line of the cache of its own. */
typedef struct worker_state {
    _Alignas(CTI_ALIGNMENT) int64_t packed; /* the run of pieces that it is for, or -1 */
} worker_state;

typedef struct gemm_job {
    const cti_gemm_functions *functions;
    const cti_sparse_products *sparse; /* if it skips the zeros of a */
    const cti_gemm *product;
    const cti_gemm_batch *batch;
    cti_gemm_plan plan;
    int64_t slices, slice_depth;
    int64_t item_parts;
    cuts rows, columns;
    bool shares_rows; /* of a piece among its tasks, rather than its columns */
    char *results;    /* c, or one c for each slice */
    char *scratch;
    worker_state *states;
} gemm_job;

/* Where part number `part` starts, if `size` is cut evenly at multiples of `unit`. */
static int64_t part_start(int64_t size, int64_t unit, int64_t parts, int64_t part) {
    if (part == 0 || part == parts)
        return part == 0 ? 0 : size;
    return cti_ceil_div(size, unit) * part / parts * unit;
}

static cti_range piece_of(const cuts *along, int64_t size, int64_t part, int64_t piece) {
    int64_t count = along->parts * along->pieces, index = part * along->pieces + piece;
    int64_t first = part_start(size, along->unit, count, index);
    return (cti_range){first, part_start(size, along->unit, count, index + 1) - first};
}

static int64_t longest_piece(const cuts *along, int64_t size) {
    return cti_ceil_div(cti_ceil_div(size, along->unit), along->parts * along->pieces) *
           along->unit;
}

/* Takes the fastest digit off a task's number. */
static int64_t next_digit(int64_t *number, int64_t base) {
    int64_t digit = *number % base;
    *number /= base;
    return digit;
}

static void run_product(const gemm_job *job, const cti_gemm *product, int64_t run, int worker) {
    char *scratch = job->scratch + (size_t)worker * job->plan.scratch_bytes;
    if (job->sparse)
        job->sparse->multiply(product, scratch);
    else if (job->plan.keeps_b && job->states[worker].packed == run)
        job->functions->run_again(product, &job->plan, scratch);
    else
        job->functions->run(product, &job->plan, scratch);
    job->states[worker].packed = run;
}

static void run_share(void *context, cti_share share, int worker) {
    const gemm_job *job = context;
    int64_t task = share.bundle;
    cti_gemm whole = *job->product;
    int64_t size = job->functions->itemsize, count = job->batch->count;
    bool is_turned = job->plan.method == CTI_GEMM_TURNED;
    int64_t inner = next_digit(&task, is_turned ? job->columns.pieces : job->rows.pieces);
    int64_t run = task;
    int64_t outer = next_digit(&task, is_turned ? job->rows.pieces : job->columns.pieces);
    cti_range columns = piece_of(&job->columns, whole.n, next_digit(&task, job->columns.parts),
                                 is_turned ? inner : outer);
    cti_range rows = piece_of(&job->rows, whole.m, next_digit(&task, job->rows.parts),
                              is_turned ? outer : inner);
    int64_t item_part = next_digit(&task, job->item_parts), slice = task;
    if (job->shares_rows)
        rows = cti_share_of(share, rows, job->rows.unit);
    else
        columns = cti_share_of(share, columns, job->columns.unit);
    if (rows.count == 0 || columns.count == 0)
        return;

    int64_t depth = slice * job->slice_depth;
    whole.k = cti_min(job->slice_depth, whole.k - depth);
    if (slice > 0)
        whole.row_bias = whole.column_bias = NULL;
    int64_t end = part_start(count, 1, job->item_parts, item_part + 1);
    for (int64_t item = part_start(count, 1, job->item_parts, item_part); item < end; item++) {
        int64_t a_item, b_item;
        cti_gemm_batch_offsets(job->batch, item, &a_item, &b_item);
        whole.a.data =
            cti_advanced(job->product->a.data, (a_item + depth * whole.a.column_stride) * size);
        whole.b.data =
            cti_advanced(job->product->b.data, (b_item + depth * whole.b.row_stride) * size);
        whole.c = job->results + (slice * count + item) * whole.m * whole.n * size;
        cti_gemm piece = cti_gemm_block(&whole, size, rows.first, columns.first);
        piece.m = rows.count;
        piece.n = columns.count;
        run_product(job, &piece, run, worker);
    }
}

static int64_t most_slices(const cti_gemm *product, int64_t results) {
    int64_t m = product->m, n = product->n, k = product->k;
    if (k < 2 * (int64_t)MIN_BATCH_SLICE_DEPTH)
        return 1;
    int64_t room = MAX_PARTIAL_ELEMENTS / (results * m * n), factors_per_result = k / m + k / n;
    int64_t most = cti_min(cti_ceil_div(k, LONG_SLICE_DEPTH / 2) - 1, factors_per_result / 8);
    if (m * n <= MAX_SLICED_ELEMENTS)
        most = cti_min(k / cti_max(MIN_SLICE_DEPTH, MIN_SLICE_PRODUCTS / (m * n)), room);
    /* A weight's gradient is a sum over the rows of a batch, which the cores have shared out. */
    if (product->a.row_stride == 1 && product->b.column_stride == 1 && m * n >= MIN_BATCH_SLICED)
        most = cti_max(most,
                       cti_min(cti_min(k / MIN_BATCH_SLICE_DEPTH, room), factors_per_result / 2));
    return cti_min(most, MAX_SLICES);
}

/* This changes the order of additions, so it looks at nothing but the layouts. */
static void choose_slices(gemm_job *job) {
    const cti_gemm *product = job->product;
    int64_t most = most_slices(product, job->batch->count);
    job->slices = 1;
    job->slice_depth = product->k;
    int64_t slices = 1;
    while (2 * slices <= most)
        slices *= 2;
    if (slices == 1)
        return;
    job->slice_depth = cti_round_up(cti_ceil_div(product->k, slices), job->functions->lanes);
    job->slices = cti_ceil_div(product->k, job->slice_depth);
}

/* Cuts each result into at most `parts`, so that the slowest takes the least time. */
static void choose_parts(gemm_job *job, int64_t parts) {
    const cti_gemm *product = job->product;
    int64_t tile_rows = job->rows.unit, tile_columns = job->columns.unit;
    int64_t row_tiles = cti_ceil_div(product->m, tile_rows);
    int64_t column_tiles = cti_ceil_div(product->n, tile_columns);
    int64_t row_overhead = job->plan.pack_a ? PACKED_ROW_OVERHEAD : ROW_OVERHEAD, best = INT64_MAX;
    for (int64_t across = 1; across <= cti_min(parts, column_tiles); across++) {
        int64_t down = cti_min(parts / across, row_tiles);
        int64_t rows = cti_min(cti_ceil_div(row_tiles, down) * tile_rows, product->m);
        int64_t columns = cti_min(cti_ceil_div(column_tiles, across) * tile_columns, product->n);
        int64_t cost = rows * columns + COLUMN_OVERHEAD * columns +
                       row_overhead * rows * cti_ceil_div(columns, job->plan.column_block);
        if (across > 1)
            cost += rows * columns * MOVE_OVERHEAD / job->slice_depth;
        if (cost < best) {
            best = cost;
            job->rows.parts = down;
            job->columns.parts = across;
        }
    }
}

static void keep_b(gemm_job *job, int64_t columns) {
    cti_gemm_plan *plan = &job->plan;
    if (!plan->pack_b)
        return;
    int64_t elements = job->slice_depth * cti_round_up(columns, job->functions->tile_columns);
    size_t bytes = (size_t)cti_round_up(elements * job->functions->itemsize, CTI_ALIGNMENT);
    plan->scratch_bytes += bytes - plan->packed_b_bytes;
    plan->packed_b_bytes = bytes;
    plan->keeps_b = true;
}

/* How many columns of b take up `bytes` when they are packed. */
static int64_t columns_within(const gemm_job *job, size_t bytes) {
    int64_t panel = job->functions->tile_columns;
    return (int64_t)bytes / (job->slice_depth * job->functions->itemsize) / panel * panel;
}

/* Pieces down the rows share their b, so there are only as many across as it takes to keep it. */
static bool try_tiled_pieces(gemm_job *job, int64_t wanted) {
    const cti_gemm *product = job->product;
    int64_t height = cti_ceil_div(product->m, job->rows.unit) / job->rows.parts;
    int64_t width = longest_piece(&job->columns, product->n), unit = job->columns.unit;
    int64_t cached = columns_within(job, cti_cache_bytes(2) / (job->plan.pack_b ? 2 : 4));
    int64_t narrowest = cti_min(width, job->plan.pack_a ? 4 * unit : 2 * unit);
    bool streams =
        cached < cti_max(narrowest, cti_min(width, MIN_CACHED_BYTES / job->functions->itemsize));
    int64_t limit =
        cti_min(job->plan.column_block, streams ? columns_within(job, MAX_KEPT_BYTES) : cached);
    int64_t most_down = height / (streams ? MIN_STREAMING_HEIGHT : MIN_PIECE_HEIGHT);
    if (limit == 0 || most_down < 2)
        return false;
    int64_t most_across = cti_ceil_div(product->n, unit) / job->columns.parts;
    int64_t across = cti_max(cti_ceil_div(width, limit),
                             cti_min(cti_ceil_div(wanted, most_down), width / narrowest));
    job->columns.pieces = cti_min(across, most_across);
    job->rows.pieces = cti_min(cti_ceil_div(wanted, job->columns.pieces), most_down);
    if (job->rows.pieces > 1)
        keep_b(job, longest_piece(&job->columns, product->n));
    return true;
}

static bool try_turned_pieces(gemm_job *job, int64_t wanted) {
    int64_t rows = longest_piece(&job->rows, job->product->m);
    if (columns_within(job, cti_cache_bytes(2) / 2) < rows)
        return false;
    int64_t units = cti_ceil_div(job->product->n, job->columns.unit) / job->columns.parts;
    job->columns.pieces = cti_max(1, cti_min(wanted, units / 3));
    keep_b(job, rows);
    return true;
}

static bool try_pieces(gemm_job *job, int64_t wanted) {
    if (job->sparse || wanted < 2)
        return false;
    return job->plan.method == CTI_GEMM_TILES    ? try_tiled_pieces(job, wanted)
           : job->plan.method == CTI_GEMM_TURNED ? try_turned_pieces(job, wanted)
                                                 : false;
}

/* The fewest parts of each result, from `parts` up, that keep all workers equally busy. */
static int64_t balanced_parts(int64_t parts, int64_t results, int workers) {
    while (results * parts < 4 * (int64_t)workers && results * parts % workers != 0)
        parts++;
    return parts;
}

static void choose_tasks(gemm_job *job, int workers, double nanoseconds) {
    const cti_gemm_functions *functions = job->functions;
    bool is_turned = job->plan.method == CTI_GEMM_TURNED;
    int64_t line = CTI_ALIGNMENT / functions->itemsize;
    job->item_parts = 1;
    job->shares_rows = false;
    job->rows = (cuts){is_turned ? functions->tile_columns : functions->tile_rows, 1, 1};
    job->columns = (cuts){is_turned || job->sparse ? line : functions->tile_columns, 1, 1};
    if (workers == 1)
        return;
    int64_t wanted = cti_max(WANTED_PIECES, (int64_t)workers * PIECES_PER_WORKER);
    if (nanoseconds < (double)wanted * PIECE_NANOSECONDS)
        wanted = cti_round_up(1 + (int64_t)(nanoseconds / PIECE_NANOSECONDS), workers);
    int64_t results = job->batch->count * job->slices;
    job->item_parts = cti_min(job->batch->count, wanted);
    if (results >= wanted)
        return;
    choose_parts(job, balanced_parts(1, results, workers));
    if (try_pieces(job, cti_ceil_div(wanted, results * job->rows.parts * job->columns.parts)))
        return;
    double share = nanoseconds / workers / PART_NANOSECONDS;
    int64_t parts =
        workers * (share < MAX_PARTS_PER_WORKER ? 1 + (int64_t)share : MAX_PARTS_PER_WORKER);
    parts = cti_min(cti_ceil_div(parts, results),
                    cti_max(1, job->product->m * job->product->n /
                                   (job->sparse ? MIN_SPARSE_PART_ELEMENTS : MIN_PART_ELEMENTS)));
    choose_parts(job, balanced_parts(parts, results, workers));
}

/* Chooses the side along which the tasks of a piece lie, and returns how many there can be. Each of
 * them reads all of one operand, which should be the one that is kept, or else the smaller. */
static int64_t most_tasks_in_piece(gemm_job *job, int64_t wanted) {
    int64_t rows = cti_min(longest_piece(&job->rows, job->product->m), job->product->m);
    int64_t columns = cti_min(longest_piece(&job->columns, job->product->n), job->product->n);
    bool is_turned = job->plan.method == CTI_GEMM_TURNED;
    int64_t down = rows / MIN_TASK_ROWS;
    int64_t across = cti_ceil_div(columns, is_turned ? MIN_TASK_ROWS : job->functions->lanes);
    job->shares_rows =
        !is_turned && (job->plan.keeps_b || rows >= columns || across < cti_min(wanted, down));
    return cti_max(job->shares_rows ? down : across, 1);
}

/* The share of a that may be other than 0 for skipping the rest to pay, by a fit to measured times.
 * Each column shares the search for zeros, and each row the transposing of b. */
static double most_nonzeros(const cti_gemm *product) {
    double overhead = 0.2 + 10 / (double)product->n;
    if (product->b.column_stride != 1)
        overhead += 14 / (double)product->m;
    return (1 - overhead) / 1.45;
}

static bool suits_sparse(const cti_gemm *product) {
    int64_t m = product->m, n = product->n, k = product->k;
    const cti_matrix *a = &product->a;
    if (m < MIN_SPARSE_ROWS || n < MIN_SPARSE_COLUMNS || k < MIN_SPARSE_DEPTH ||
        m * n < MIN_SPARSE_PRODUCTS / k || product->row_bias || product->accumulate ||
        !cti_has_unit_stride(a) || !cti_has_unit_stride(&product->b))
        return false;
    double share = most_nonzeros(product);
    return a->column_stride == 1 ? cti_looks_sparse(a->data, m, a->row_stride, k, share)
                                 : cti_looks_sparse(a->data, k, a->column_stride, m, share);
}

static void choose_method(gemm_job *job, ct_dtype dtype) {
    cti_gemm slice = *job->product;
    slice.k = job->slice_depth;
    bool skips = dtype == CT_FLOAT32 && job->batch->count == 1 && suits_sparse(job->product);
    job->sparse = skips ? CTI_PICK_ISA(cti_sparse_products) : NULL;
    if (skips)
        job->plan = (cti_gemm_plan){.column_block = slice.n,
                                    .pack_a = slice.a.column_stride != 1,
                                    .scratch_bytes = job->sparse->scratch_bytes};
    else
        job->functions->plan(&slice, &job->plan);
}

static double estimate_nanoseconds(const gemm_job *job) {
    const cti_gemm *product = job->product;
    double m = (double)product->m, n = (double)product->n, k = (double)product->k;
    double moves = 2 * (m * k + k * n + m * n), start_up = 1000;
    return cti_gemm_nanoseconds(job->functions,
                                (double)job->batch->count * (m * n * k + moves + start_up));
}

static ct_status run_on_amx(const gemm_job *job) {
    cti_gemm sliced = *job->product;
    int64_t elements = job->batch->count * sliced.m * sliced.n;
    size_t bytes = (size_t)(job->slices * elements) * sizeof(float);
    if (job->slices > 1 && !(sliced.c = cti_alloc(bytes)))
        return cti_failed();
    ct_status status =
        CTI_PICK_ISA(cti_amx_products)->run(CT_FLOAT32, &sliced, job->batch, job->slice_depth);
    if (job->slices > 1 && status == CT_OK)
        cti_gemm_add_parts(job->functions, job->product->c, sliced.c, elements, job->slices);
    cti_free(job->slices > 1 ? sliced.c : NULL, bytes);
    return status;
}

ct_status cti_gemm_run(ct_dtype dtype, const cti_gemm *product, const cti_gemm_batch *batch) {
    _Alignas(CTI_ALIGNMENT) char stack_scratch[STACK_SCRATCH_BYTES];
    const cti_gemm_functions *functions = CTI_PICK_REAL(cti_gemm_functions, dtype);
    gemm_job job;
    job.functions = functions;
    job.product = product;
    job.batch = batch;
    choose_slices(&job);
    if (cti_suits_amx(dtype, product))
        return run_on_amx(&job);
    choose_method(&job, dtype);
    double nanoseconds = estimate_nanoseconds(&job);
    int workers = cti_workers_for(nanoseconds);
    if (workers == 1 && batch->count == 1 && job.slices == 1 && !job.sparse &&
        job.plan.scratch_bytes <= sizeof stack_scratch) {
        functions->run(product, &job.plan, stack_scratch);
        return CT_OK;
    }

    choose_tasks(&job, workers, nanoseconds);
    int64_t elements = batch->count * product->m * product->n;
    size_t states_bytes = (size_t)workers * sizeof *job.states;
    size_t workers_bytes = states_bytes + (size_t)workers * job.plan.scratch_bytes;
    size_t bytes = workers_bytes +
                   (job.slices > 1 ? (size_t)(job.slices * elements * functions->itemsize) : 0);
    job.states = cti_alloc(bytes);
    if (!job.states)
        return cti_failed();
    for (int worker = 0; worker < workers; worker++)
        job.states[worker].packed = -1;
    job.scratch = (char *)job.states + states_bytes;
    job.results = job.slices > 1 ? (char *)job.states + workers_bytes : product->c;
    int64_t pieces = job.slices * job.item_parts * job.rows.parts * job.rows.pieces *
                     job.columns.parts * job.columns.pieces;
    int64_t tasks = cti_tasks_per_bundle(workers, nanoseconds, pieces, INT64_MAX);
    if (tasks > 1)
        tasks = cti_min(tasks, most_tasks_in_piece(&job, tasks));
    cti_parallel_bundles(workers, pieces, tasks, run_share, &job);
    if (job.slices > 1)
        cti_gemm_add_parts(functions, product->c, job.results, elements, job.slices);
    cti_free(job.states, bytes);
    return CT_OK;
}

typedef struct sum_job {
    const cti_gemm_functions *functions;
    char *to;
    const char *from;
    int64_t count, parts;
} sum_job;

static void sum_task(void *context, int64_t task, int worker) {
    (void)worker;
    const sum_job *job = context;
    int64_t first = task * ELEMENTS_PER_SUM_TASK, offset = first * job->functions->itemsize;
    job->functions->add_parts(job->to + offset, job->from + offset,
                              cti_min(ELEMENTS_PER_SUM_TASK, job->count - first), job->parts,
                              job->count);
}

void cti_gemm_add_parts(const cti_gemm_functions *functions, void *to, const void *from,
                        int64_t count, int64_t parts) {
    sum_job job = {functions, to, from, count, parts};
    cti_parallel(cti_workers_for(0.2 * (double)count * (double)parts),
                 cti_ceil_div(count, ELEMENTS_PER_SUM_TASK), sum_task, &job);
}
