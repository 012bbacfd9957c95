/* Splits an operand into terms, and lays them out as AMX's tiles. */
#include "backend/cpu/simd/amx.h"

#ifdef HAS_AMX
#include "backend/cpu/simd/vec_bfloat.h"
#include "backend/cpu/simd/vec_lanes.h"

/* Runs of adjacent elements. */
typedef struct runs {
    const char *data;
    int64_t count, length, stride; /* the last in bytes */
} runs;

VEC_INLINE vec rounded_to_bfloat(vec x) {
    return (vec)(((uvec)x + 0x8000) & 0xffff0000);
}

VEC_INLINE void store_pairs(real *to, vec low, vec high) {
    vec_store(to, (vec)((uvec)low >> 16 | ((uvec)high & 0xffff0000)));
}

/* Each subtraction is exact. An infinity leaves a NaN in the last term. */
VEC_INLINE void store_terms(real *to, vec low, vec high) {
    low *= TERM_SCALE;
    high *= TERM_SCALE;
    VEC_UNROLL for (int term = 0; term < 2; term++, to += 2 * AMX_TILE) {
        vec low_term = rounded_to_bfloat(low), high_term = rounded_to_bfloat(high);
        store_pairs(to, low_term, high_term);
        low -= low_term;
        high -= high_term;
    }
    store_pairs(to, low, high);
}

VEC_INLINE vec load_run(ct_dtype dtype, const char *from, int64_t room) {
    return dtype == CT_FLOAT32
               ? vec_load_up_to((const real *)from, room)
               : (vec)(vec_load_low_halves((const uint16_t *)from, (int)cti_min(room, VEC_LANES))
                       << 16);
}

/* A square of floats from this run and element on, with zeros past the edges. */
VEC_INLINE void load_square(vec *square, ct_dtype dtype, const runs *from, int64_t run, int64_t at,
                            bool is_whole) {
    int64_t room = is_whole ? VEC_LANES : from->length - at;
    int64_t count = is_whole ? VEC_LANES : room > 0 ? from->count - run : 0;
    int64_t stride = from->stride, offset = run * stride + at * (dtype == CT_FLOAT32 ? 4 : 2);
    VEC_UNROLL for (int i = 0; i < VEC_LANES; i++, offset += stride) {
        square[i] = i < count ? load_run(dtype, from->data + offset, room) : (vec){0};
    }
}

static void stage_square(real *to, ct_dtype dtype, const runs *from, int64_t run, int64_t at,
                         bool transposes) {
    vec square[VEC_LANES];
    if (run + VEC_LANES > from->count || at + VEC_LANES > from->length)
        load_square(square, dtype, from, run, at, false);
    else if (dtype == CT_FLOAT32)
        load_square(square, CT_FLOAT32, from, run, at, true);
    else
        load_square(square, CT_BFLOAT16, from, run, at, true);
    if (transposes)
        vec_transpose(square);
    VEC_UNROLL for (int64_t i = 0; i < VEC_LANES; i++) {
        vec_store(to + i * VEC_LANES, square[i]);
    }
}

/* One tile of each term, from two squares. The second is a vector further along k. */
static void pack_tile(real *to, ct_dtype dtype, const runs *from, int64_t run, int64_t at,
                      bool along_k, bool transposes) {
    _Alignas(VEC_BYTES) real staged[2 * AMX_TILE];
    int64_t next_run = along_k ? run : run + VEC_LANES, next_at = along_k ? at + VEC_LANES : at;
    const real *low = staged, *high = staged + AMX_TILE;
    int64_t stride = VEC_BYTES;
    if (dtype == CT_FLOAT32 && !transposes && next_run + VEC_LANES <= from->count &&
        next_at + VEC_LANES <= from->length) {
        stride = from->stride;
        low = (const real *)(from->data + run * stride) + at;
        high = (const real *)(from->data + next_run * stride) + next_at;
    } else {
        stage_square(staged, dtype, from, run, at, transposes);
        stage_square(staged + AMX_TILE, dtype, from, next_run, next_at, transposes);
    }
    for (int64_t i = 0; i < VEC_LANES; i++, to += VEC_LANES) {
        vec first = vec_load(step_by(low, i * stride)),
            second = vec_load(step_by(high, i * stride));
        if (dtype == CT_FLOAT32)
            store_terms(to, first, second);
        else
            store_pairs(to, first, second);
    }
}

/* A tile of a has k along its rows, and one of b down its columns. */
void cti_amx_pack(real *to, ct_dtype dtype, const cti_gemm *product, bool is_b) {
    const cti_matrix *matrix = is_b ? &product->b : &product->a;
    bool transposes = matrix->column_stride != 1, along_k = transposes == is_b;
    int64_t lines = is_b ? product->n : product->m, depth = product->k;
    runs from = {matrix->data, along_k ? lines : depth, along_k ? depth : lines,
                 (transposes ? matrix->column_stride : matrix->row_stride) *
                     (dtype == CT_FLOAT32 ? 4 : 2)};
    int64_t panel = panel_size(dtype, depth), step = panel_size(dtype, STEP);
    int64_t run_end = cti_round_up(from.count, PANEL), at_end = cti_round_up(from.length, PANEL);
    for (int64_t run = 0; run < run_end; run += along_k ? VEC_LANES : STEP)
        for (int64_t at = 0; at < at_end; at += along_k ? STEP : VEC_LANES) {
            int64_t line = along_k ? run : at, k = along_k ? at : run;
            pack_tile(to + line / PANEL * panel + k / STEP * step + line % PANEL * VEC_LANES, dtype,
                      &from, run, at, along_k, transposes);
        }
}

#endif
