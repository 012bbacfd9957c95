/* Chooses how one thread multiplies two matrices: the method, the blocks, and what to pack. */
#include "backend/cpu/simd/gemm_plan.h"
#include "base/memory.h"
#include "base/platform.h"

enum {
    MIN_DEPTH_BLOCK = 64,
    MIN_DEPTH_IN_PLACE = 128,
    STREAM_DEPTH_BLOCK = 16,
    /* Up to here, packing b takes a good part of the time, and a block of a stays in the cache. */
    FEW_ROWS = 160,
};

/* With a transposed a, a block of k is one run of memory in both operands. If those fit in the
 * level 2 cache, wide tiles read them where they lie as quickly as from a copy. */
static int64_t depth_in_place(const cti_gemm *product, int64_t level_2) {
    int64_t step = product->a.column_stride + product->b.row_stride;
    if (step <= 0 || product->a.row_stride != 1 || product->b.column_stride != 1 || VEC_BYTES < 64)
        return 0;
    int64_t most = cti_min(level_2 * 3 / 8 / step, MAX_DEPTH_BLOCK);
    return most >= MIN_DEPTH_IN_PLACE ? cti_even_block(product->k, most) : 0;
}

/* Whether the elements down a column are spread over the sets of the level 1 cache. A stride near a
 * multiple of a power of 2 crowds them into a few. */
static bool spreads_over_sets(int64_t stride) {
    enum { SETS = 64, ENOUGH_SETS = 16 };
    uint64_t reached = 0;
    for (int64_t step = 0; step < SETS; step++)
        reached |= UINT64_C(1) << (step * stride / LINE % SETS);
    return __builtin_popcountll(reached) >= ENOUGH_SETS;
}

static void plan_tiles(const cti_gemm *product, cti_gemm_plan *plan) {
    int64_t m = product->m, n = product->n, k = product->k;
    int64_t level_1 = (int64_t)(cti_cache_bytes(1) / sizeof(real));
    int64_t level_2 = (int64_t)(cti_cache_bytes(2) / sizeof(real));
    int64_t depth = cti_even_block(k, MAX_DEPTH_BLOCK);
    bool adjacent = product->b.column_stride == 1 || n == 1;
    bool compact =
        product->b.row_stride <= TILE_COLUMNS || depth * product->b.row_stride <= level_1 * 3 / 4;
    if (adjacent && !compact && m <= 2 * (int64_t)TILE_ROWS) {
        *plan = (cti_gemm_plan){.method = CTI_GEMM_STREAM,
                                .depth_block = STREAM_DEPTH_BLOCK,
                                .column_block = level_1 / 2};
        return;
    }
    int64_t in_place = depth_in_place(product, level_2);
    if (in_place > 0 && k >= MIN_DEPTH_IN_PLACE) {
        *plan = (cti_gemm_plan){.method = CTI_GEMM_TILES,
                                .depth_block = in_place,
                                .column_block = cti_round_up(n, TILE_COLUMNS),
                                .fetch_b = n > 2 * TILE_COLUMNS,
                                .fetch_c = m * n > level_1};
        return;
    }
    /* With few rows, reading b counts for more than passes over c, and long runs read fastest. */
    if (adjacent && !compact && m <= FEW_ROWS)
        depth = cti_even_block(k, cti_max(MIN_DEPTH_BLOCK, 2 * m));
    /* Read in place, each step down a column of a takes another line of the cache. */
    int64_t spanned = product->a.column_stride > LINE ? depth * product->a.column_stride : 0;
    bool pack_a =
        n > 2 * TILE_COLUMNS ? spanned > level_1 : n > TILE_COLUMNS && spanned > level_2 / 4;
    /* Narrow tiles pay more for the packing than for those lines, if a block's lines all stay. */
    bool stays = pack_a && VEC_BYTES < 64 && product->a.row_stride == 1 &&
                 spreads_over_sets(product->a.column_stride);
    /* Otherwise it is packed anew for each block of b, so those should be wide. */
    if (stays || (pack_a && depth * n > level_2 / 2))
        depth = cti_even_block(k, cti_min(depth, MAX_DEPTH_BLOCK / 2));
    pack_a = pack_a && !stays;
    bool pack_b = !adjacent || !compact;
    bool fetch_b = pack_b && m <= FEW_ROWS && k * n > level_2 / 4;
    int64_t panels = cti_ceil_div(n, TILE_COLUMNS), room = fetch_b ? level_2 / 4 : level_2 / 2;
    if (panels * TILE_COLUMNS * depth > room)
        panels = cti_even_block(panels, cti_max(1, room / (depth * TILE_COLUMNS)));
    *plan = (cti_gemm_plan){.method = CTI_GEMM_TILES,
                            .depth_block = depth,
                            .column_block = panels * TILE_COLUMNS,
                            .pack_a = pack_a,
                            .pack_b = pack_b,
                            .fetch_b = fetch_b,
                            .fetch_c = m * n > level_1};
    int64_t packed_a = plan->pack_a ? cti_round_up(ROW_BLOCK * depth, LINE) : 0;
    plan->packed_b_bytes = pack_b ? (size_t)(depth * plan->column_block) * sizeof(real) : 0;
    plan->packed_b_bytes = (size_t)cti_round_up((int64_t)plan->packed_b_bytes, CTI_ALIGNMENT);
    plan->scratch_bytes = plan->packed_b_bytes + (size_t)packed_a * sizeof(real);
}

static bool suits_dots_for_last_rows(const cti_gemm *product) {
    int64_t last_rows = product->m % VEC_LANES;
    return last_rows > 0 && last_rows <= VEC_LANES / 2 && product->a.column_stride == 1 &&
           product->k >= 8 * (int64_t)VEC_LANES;
}

/* It transposes a and c in place of b, and puts the rows of a in the lanes. The fewer the rows, the
 * more that saves, and the more lanes may stay empty. */
static bool suits_turning(const cti_gemm *product) {
    enum { PACKING_COST = 7 }; /* in rows */
    int64_t m = product->m, n = product->n, k = product->k;
    return product->b.row_stride == 1 && product->b.column_stride != 1 && m >= TILE_COLUMNS / 2 &&
           m <= FEW_ROWS && n >= 2 * m && k >= 2 * m && !product->accumulate &&
           (cti_round_up(m, VEC_LANES) <= m + PACKING_COST || suits_dots_for_last_rows(product));
}

void cti_plan_gemm(const cti_gemm *product, cti_gemm_plan *plan) {
    int64_t m = product->m, n = product->n, k = product->k;
    int64_t room = (int64_t)(cti_cache_bytes(2) / sizeof(real)) / 4;
    if (suits_turning(product)) {
        int64_t stride = cti_round_up(m, VEC_LANES),
                columns = cti_even_block(n, cti_max(room / stride, ROW_BLOCK));
        cti_gemm part = turned(product, 0, columns, NULL);
        plan_tiles(&part, plan);
        plan->method = CTI_GEMM_TURNED;
        plan->turned_columns = columns;
        plan->dots_last_rows = suits_dots_for_last_rows(product);
        plan->scratch_bytes += (size_t)cti_round_up(columns * stride, LINE) * sizeof(real);
    } else if (suits_dots(product)) {
        bool align = product->a.row_stride % VEC_LANES != 0 && m > 1 && n >= 8 * m && m * k <= room;
        *plan = (cti_gemm_plan){.method = CTI_GEMM_DOTS,
                                .column_block = n,
                                .pack_a = align,
                                .scratch_bytes =
                                    align ? (size_t)(m * cti_round_up(k, LINE)) * sizeof(real) : 0};
    } else {
        plan_tiles(product, plan);
    }
}
