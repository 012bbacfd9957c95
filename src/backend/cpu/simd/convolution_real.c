/* The parts that the passes of a convolution are made of: tiles, and tasks with scratch memory. */
#include "backend/cpu/simd/convolution.h"

#include "base/error.h"
#include "base/memory.h"

enum {
    WANTED_BUNDLES = 64,
    BUNDLES_PER_WORKER = 4,
    BUNDLE_PRODUCTS = 1 << 22,
    /* Each slice of a weight gradient is written out and added up once more. */
    MIN_SLICE_PIXELS = 1024,
    MAX_PARTIAL_ELEMENTS = 1 << 22,
};

VEC_INLINE void lanewise_step(tile *t, int rows, int vectors, const real *a, const int64_t *a_rows,
                              const real *b) {
    VEC_UNROLL for (int64_t v = 0; v < vectors; v++) {
        vec right = vec_load(b + v * VEC_LANES);
        VEC_UNROLL for (int row = 0; row < rows; row++) {
            t->sums[row][v] =
                vec_fma(vec_load(a + a_rows[row] + v * VEC_LANES), right, t->sums[row][v]);
        }
    }
}

VEC_INLINE void sum_tile(const tile_sum *sum, int64_t first, int rows, int vectors, bool lanewise) {
    const tile_loop *loops = sum->loops;
    int64_t a_rows[TILE_ROWS], a_step = stride_bytes(loops[2].a_step),
                               b_step = stride_bytes(loops[2].b_step);
    VEC_UNROLL for (int row = 0; row < rows; row++) {
        a_rows[row] = sum->a_rows[first + row];
    }
    tile t;
    tile_clear(&t, rows, vectors);
    for (int64_t outer = 0; outer < loops[0].count; outer++) {
        int64_t a_start = outer * loops[0].a_step, b_start = outer * loops[0].b_step;
        int64_t middle = loops[1].count;
        do {
            const real *a = sum->a + a_start, *b = sum->b + b_start;
            int64_t inner = loops[2].count;
            do {
                if (lanewise)
                    lanewise_step(&t, rows, vectors, a, a_rows, b);
                else
                    tile_step(&t, rows, vectors, a, a_rows, b, VEC_LANES);
                a = step_by(a, a_step);
                b = step_by(b, b_step);
            } while (--inner != 0);
            a_start += loops[1].a_step;
            b_start += loops[1].b_step;
        } while (--middle != 0);
    }
    bool accumulate = sum->accumulate;
    const real *bias = sum->bias;
    VEC_UNROLL for (int row = 0; row < rows; row++) {
        real *c = sum->c + sum->c_rows[first + row];
        const real *addend = accumulate ? c : bias;
        VEC_UNROLL for (int64_t v = 0; v < vectors; v++) {
            vec_store(c + v * VEC_LANES, t.sums[row][v] + vec_load(addend + v * VEC_LANES));
        }
    }
}

typedef void tile_fn(const tile_sum *sum, int64_t first);

#define DEFINE_TILES(rows, vectors)                                                                \
    static void across_##rows##_##vectors(const tile_sum *sum, int64_t first) {                    \
        sum_tile(sum, first, rows, vectors, false);                                                \
    }                                                                                              \
    static void lanewise_##rows##_##vectors(const tile_sum *sum, int64_t first) {                  \
        sum_tile(sum, first, rows, vectors, true);                                                 \
    }
#define LIST_TILES(rows, vectors)                                                                  \
    [(rows)-1][(vectors)-1] = {across_##rows##_##vectors, lanewise_##rows##_##vectors},

EACH_TILE_SHAPE(DEFINE_TILES)

static tile_fn *const tiles[TILE_ROWS][TILE_VECTORS][2] = {EACH_TILE_SHAPE(LIST_TILES)};

/* Folds the middle loop into the inner one where it only carries on, which keeps the order. */
static void simplify_loops(tile_loop *loops) {
    if (loops[1].count == 0 || loops[2].count == 0) {
        loops[0].count = 0;
    } else if (loops[2].count == 1) {
        loops[2].count = loops[1].count;
        loops[2].a_step = loops[1].a_step;
        loops[2].b_step = loops[1].b_step;
        loops[1].count = 1;
    } else if (loops[1].a_step == loops[2].count * loops[2].a_step &&
               loops[1].b_step == loops[2].count * loops[2].b_step) {
        loops[2].count *= loops[1].count;
        loops[1].count = 1;
    }
}

void cti_sum_tiles(tile_sum *sum, int64_t rows, int64_t columns) {
    static const real zeros[TILE_COLUMNS];
    simplify_loops(sum->loops);
    sum->bias = sum->bias ? sum->bias : zeros;
    for (int64_t row = 0, count; row < rows; row += count) {
        count = next_tile_rows(rows - row);
        for (int i = 0; i < LOOKAHEADS; i++)
            look_ahead(&sum->ahead[i]);
        tiles[count - 1][(columns - 1) / VEC_LANES][sum->lanewise](sum, row);
    }
}

void cti_interleave(real *to, int64_t pixel_stride, const planes *from, cti_range channels,
                    const cti_box *window) {
    bool whole_rows = window->x.count == from->width;
    int64_t runs = whole_rows ? 1 : window->y.count;
    int64_t length = window->x.count * (whole_rows ? window->y.count : 1);
    for (int64_t image = 0; image < window->images.count; image++)
        for (int64_t run = 0; run < runs; run++, to += length * pixel_stride) {
            const real *source = pixel_at(from, window->images.first + image, channels.first,
                                          window->y.first + run, window->x.first);
            cti_transpose_padded(to, pixel_stride, source, from->height * from->width,
                                 channels.count, length);
        }
}

void cti_deinterleave(const planes *to, cti_range channels, const cti_box *window, const real *from,
                      int64_t pixel_stride) {
    bool whole_rows = window->x.count == to->width;
    int64_t runs = whole_rows ? 1 : window->y.count;
    int64_t length = window->x.count * (whole_rows ? window->y.count : 1);
    for (int64_t image = 0; image < window->images.count; image++)
        for (int64_t run = 0; run < runs; run++, from += length * pixel_stride) {
            real *target = pixel_at(to, window->images.first + image, channels.first,
                                    window->y.first + run, window->x.first);
            cti_transpose(target, to->height * to->width, from, pixel_stride, length,
                          channels.count);
        }
}

static double estimate_nanoseconds(const cti_conv *conv) {
    double elements = (double)(conv->batch * conv->groups) *
                      (double)(conv->inputs * conv->y.input * conv->x.input +
                               conv->outputs * conv->y.output * conv->x.output);
    return cti_gemm_nanoseconds(&CTI_PER_REAL(cti_gemm_functions), cti_conv_products(conv)) +
           0.1 * elements;
}

int cti_conv_workers(const cti_conv *conv) {
    return cti_workers_for(estimate_nanoseconds(conv));
}

int64_t cti_conv_wanted_bundles(const cti_conv *conv, int workers) {
    if (workers == 1)
        return 1;
    double worthwhile = cti_conv_products(conv) / BUNDLE_PRODUCTS;
    return cti_max(BUNDLES_PER_WORKER * (int64_t)workers,
                   (int64_t)fmin(worthwhile, WANTED_BUNDLES));
}

typedef struct scratch_job {
    conv_task_fn *run;
    const void *job;
    real *scratch;
    int64_t scratch_stride;
} scratch_job;

static void scratch_task(void *context, cti_share share, int worker) {
    const scratch_job *job = context;
    job->run(job->job, share, job->scratch + worker * job->scratch_stride);
}

ct_status cti_run_conv_tasks(const cti_conv *conv, int64_t bundles, int64_t most, conv_task_fn *run,
                             const void *job, int64_t scratch) {
    double nanoseconds = estimate_nanoseconds(conv);
    int workers = cti_workers_for(nanoseconds);
    int64_t tasks = cti_tasks_per_bundle(workers, nanoseconds, bundles, most);
    workers = (int)cti_min(workers, bundles * tasks);
    int64_t stride = cti_round_up(scratch, LINE);
    size_t bytes = (size_t)(workers * stride) * sizeof(real);
    scratch_job context = {run, job, cti_alloc(bytes), stride};
    if (!context.scratch)
        return cti_failed();
    cti_parallel_bundles(workers, bundles, tasks, scratch_task, &context);
    cti_free(context.scratch, bytes);
    return CT_OK;
}

typedef struct sliced_job {
    slice_task_fn *run;
    const void *job;
    int64_t boxes, bundles, slices;
    real *results;
    int64_t weights;
} sliced_job;

static void sliced_task(const void *context, cti_share share, real *scratch) {
    const sliced_job *job = context;
    int64_t slice = share.bundle / job->bundles;
    share.bundle %= job->bundles;
    job->run(job->job, share, cti_range_part(job->boxes, job->slices, slice),
             job->results + slice * job->weights, scratch);
}

ct_status cti_sum_over_boxes(const cti_conv *conv, int64_t boxes, int64_t bundles, int64_t most,
                             slice_task_fn *run, const void *job, int64_t scratch) {
    int64_t weights = conv->groups * conv->outputs * conv->inputs * cti_conv_taps(conv);
    int64_t pixels = conv->batch * conv->y.output * conv->x.output;
    int64_t most_slices =
        cti_min(cti_min(boxes, pixels / MIN_SLICE_PIXELS), MAX_PARTIAL_ELEMENTS / weights);
    int64_t slices = 1;
    /* Very long sums take more slices than the threads need, to stay accurate. */
    while (2 * slices <= most_slices &&
           (slices * bundles < WANTED_BUNDLES || slices * slices < boxes))
        slices *= 2;
    size_t bytes = (size_t)(slices * weights) * sizeof(real);
    sliced_job context = {
        run, job, boxes, bundles, slices, slices > 1 ? cti_alloc(bytes) : conv->weight, weights};
    if (!context.results)
        return cti_failed();
    ct_status status =
        cti_run_conv_tasks(conv, slices * bundles, most, sliced_task, &context, scratch);
    if (slices == 1)
        return status;
    if (status == CT_OK)
        cti_gemm_add_parts(&CTI_PER_REAL(cti_gemm_functions), conv->weight, context.results,
                           weights, slices);
    cti_free(context.results, bytes);
    return status;
}

const cti_conv_functions CTI_PER_REAL(cti_conv_functions) = {
    .direct = {cti_direct_forward, cti_direct_input_grad, cti_direct_weight_grad},
    .by_patches = {cti_patches_forward, cti_patches_input_grad, cti_patches_weight_grad},
};
