/* Multiplies packed panels on AMX. Tiles 0 to 3 hold a square of sums, 4 and 5 a term of a, and 6
 * and 7 a term of b. */
#include "backend/cpu/simd/amx.h"

#ifdef HAS_AMX
#include "backend/cpu/simd/fetch.h"
#include "backend/cpu/simd/vec_bfloat.h"
#include "backend/cpu/simd/vec_lanes.h"

/* GCC's intrinsics do not tell the optimizer which memory they touch. */
#define LOAD_TILE(tile, from)                                                                      \
    __asm__ volatile("tileloadd (%0,%1), %%tmm" #tile : : "r"(from), "r"(64L) : "memory")
#define STORE_TILE(tile, to)                                                                       \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1)" : : "r"(to), "r"(128L) : "memory")
#define CLEAR_TILE(tile) __asm__ volatile("tilezero %%tmm" #tile : :)
#define ADD_PRODUCT(sums, a, b)                                                                    \
    __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)

static const _Alignas(64) struct {
    uint8_t palette, unused[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} whole_tiles = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};

/* Each of these two loads a term, and multiplies it by the other operand's present one. */
VEC_INLINE void add_with_a(const real *a, int64_t term) {
    LOAD_TILE(4, a + 2 * term * AMX_TILE);
    ADD_PRODUCT(0, 4, 6);
    ADD_PRODUCT(1, 4, 7);
    LOAD_TILE(5, a + (2 * term + 1) * AMX_TILE);
    ADD_PRODUCT(2, 5, 6);
    ADD_PRODUCT(3, 5, 7);
}

VEC_INLINE void add_with_b(const real *b, int64_t term) {
    LOAD_TILE(6, b + 2 * term * AMX_TILE);
    ADD_PRODUCT(0, 4, 6);
    ADD_PRODUCT(2, 5, 6);
    LOAD_TILE(7, b + (2 * term + 1) * AMX_TILE);
    ADD_PRODUCT(1, 4, 7);
    ADD_PRODUCT(3, 5, 7);
}

/* A square of results whose sums are still to be written. */
typedef struct square {
    _Alignas(VEC_BYTES) real sums[PANEL][PANEL];
    int64_t row, column, rows, columns;
    int64_t written; /* rows */
    uint32_t unsafe; /* a bit for each row that was left out */
} square;

VEC_INLINE void write_bfloats(const cti_gemm *product, int64_t at, int64_t column, vec x,
                              int64_t room) {
    if (product->column_bias)
        x += (vec)(vec_load_low_halves((const uint16_t *)product->column_bias + column,
                                       (int)cti_min(room, VEC_LANES))
                   << 16);
    uvec bits = (uvec)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
    bits = (uvec)vec_select(vec_is_nan(x), (vec)(bits | 0x400000), (vec)rounded) >> 16;
    _mm512_mask_cvtepi32_storeu_epi16((uint16_t *)product->c + at,
                                      (__mmask16)((1U << cti_min(room, VEC_LANES)) - 1),
                                      (__m512i)bits);
}

VEC_INLINE void write_row(const cti_amx_block *block, const square *s, int64_t row, real scale) {
    const cti_gemm *product = &block->product;
    int64_t at = (s->row + row) * product->c_stride + s->column;
    for (int64_t i = 0; i < s->columns; i += VEC_LANES) {
        int64_t room = s->columns - i;
        vec x = vec_load(s->sums[row] + i) * scale;
        if (product->accumulate)
            x += vec_load_up_to(block->sums + at + i, room);
        if (block->dtype == CT_BFLOAT16 && product->c) {
            write_bfloats(product, at + i, s->column + i, x, room);
            continue;
        }
        if (product->column_bias)
            x += vec_load_up_to((const real *)product->column_bias + s->column + i, room);
        vec_store_up_to(block->sums + at + i, x, room);
    }
}

/* A float32 sum that is not finite may come from the splitting or the scale. */
static void write_rows(const cti_amx_block *block, square *s, int64_t end) {
    enum { NAN_OR_INFINITY = 0x99 };
    bool is_split = block->dtype == CT_FLOAT32;
    for (int64_t row = s->written; row < end; row++) {
        if (is_split &&
            (_mm512_fpclass_ps_mask(vec_load(s->sums[row]), NAN_OR_INFINITY) |
             _mm512_fpclass_ps_mask(vec_load(s->sums[row] + VEC_LANES), NAN_OR_INFINITY)))
            s->unsafe |= 1U << row;
        else
            write_row(block, s, row, is_split ? 1 / (TERM_SCALE * TERM_SCALE) : 1);
    }
    s->written = end;
}

static __attribute__((cold)) void write_unsafe_rows(const cti_amx_block *block, square *s) {
    _Alignas(VEC_BYTES) real packed[STEP * TILE_COLUMNS];
    cti_gemm part = cti_gemm_block(&block->product, REAL_BYTES, s->row, s->column);
    for (int64_t k = 0; k < part.k; k += STEP) {
        int64_t depth = cti_min(STEP, part.k - k);
        cti_pack_columns(packed, (const real *)part.b.data + k * part.b.row_stride,
                         part.b.row_stride, part.b.column_stride, depth, s->columns);
        cti_multiply_in_place(
            &(cti_gemm){.m = s->rows,
                        .n = s->columns,
                        .k = depth,
                        .a = {(const real *)part.a.data + k * part.a.column_stride,
                              part.a.row_stride, part.a.column_stride},
                        .b = {packed, TILE_COLUMNS, 1},
                        .c = s->sums,
                        .c_stride = PANEL,
                        .accumulate = k > 0});
    }
    for (int64_t row = 0; row < s->rows; row++)
        if (s->unsafe >> row & 1)
            write_row(block, s, row, 1);
}

static void finish_square(const cti_amx_block *block, square *s) {
    write_rows(block, s, s->rows);
    if (s->unsafe)
        write_unsafe_rows(block, s);
}

/* The vector units are idle while AMX works, so they write the square before, a few rows at each
 * step, and fetch the same rows of this one. */
static void sum_square(const cti_amx_block *block, square *last, int64_t row, int64_t column) {
    const cti_gemm *product = &block->product;
    int64_t panel = panel_size(block->dtype, product->k), step = panel_size(block->dtype, STEP);
    const real *a = block->a + row / PANEL * panel, *b = block->b + column / PANEL * panel;
    int64_t rows_each = cti_ceil_div(PANEL * step, panel), rows = cti_min(PANEL, product->m - row);
    int64_t columns = cti_min(PANEL, product->n - column);
    CLEAR_TILE(0);
    CLEAR_TILE(1);
    CLEAR_TILE(2);
    CLEAR_TILE(3);
    for (int64_t at = 0, due = rows_each, fetched = 0; at < panel; at += step, due += rows_each) {
        LOAD_TILE(4, a + at);
        LOAD_TILE(5, a + at + AMX_TILE);
        add_with_b(b + at, terms_of(block->dtype) - 1);
        for (; block->sums && fetched < cti_min(due, rows); fetched++) {
            const real *sums = block->sums + (row + fetched) * product->c_stride + column;
            fetch_to_write(sums);
            fetch_to_write(sums + (columns - 1) / 2 + 1);
            fetch_to_write(sums + columns - 1);
        }
        if (block->dtype == CT_FLOAT32) {
            add_with_b(b + at, 1);
            add_with_a(a + at, 1);
            look_ahead(block->ahead[0]);
            add_with_b(b + at, 0);
            look_ahead(block->ahead[1]);
            add_with_a(a + at, 2);
            add_with_a(a + at, 0);
        } else {
            look_ahead(block->ahead[0]);
            look_ahead(block->ahead[1]);
        }
        write_rows(block, last, cti_min(due, last->rows));
    }
    finish_square(block, last);
    STORE_TILE(0, &last->sums[0][0]);
    STORE_TILE(1, &last->sums[0][VEC_LANES]);
    STORE_TILE(2, &last->sums[VEC_LANES][0]);
    STORE_TILE(3, &last->sums[VEC_LANES][VEC_LANES]);
    last->row = row;
    last->column = column;
    last->rows = rows;
    last->columns = columns;
    last->written = last->unsafe = 0;
}

/* Tiles that stayed in use would slow each switch of threads, and keep the core from sleeping. */
void cti_amx_multiply(const cti_amx_block *block) {
    square last;
    last.row = last.column = last.rows = last.columns = last.written = last.unsafe = 0;
    __asm__ volatile("ldtilecfg %0" : : "m"(whole_tiles));
    for (int64_t row = 0; row < block->product.m; row += PANEL)
        for (int64_t column = 0; column < block->product.n; column += PANEL)
            sum_square(block, &last, row, column);
    finish_square(block, &last);
    __asm__ volatile("tilerelease" : :);
}

#endif
