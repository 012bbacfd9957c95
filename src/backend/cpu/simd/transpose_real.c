/* Transposed copies of elements that are as wide as a `real`. */
#include "backend/cpu/simd/gemm.h"
#include "backend/cpu/simd/transpose.h"
#include "base/numbers.h"

static void transpose(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                      int64_t rows, int64_t columns) {
    if (rows < VEC_LANES || columns < VEC_LANES) {
        cti_transpose((real *)to, to_stride / REAL_BYTES, (const real *)from,
                      from_stride / REAL_BYTES, columns, rows);
        return;
    }
    /* The last square of each side overlaps the one before it. */
    for (int64_t next_row = 0; next_row < rows; next_row += VEC_LANES) {
        int64_t row = cti_min(next_row, rows - VEC_LANES);
        for (int64_t next_column = 0; next_column < columns; next_column += VEC_LANES) {
            int64_t column = cti_min(next_column, columns - VEC_LANES);
            const char *source = from + column * from_stride + row * REAL_BYTES;
            char *target = to + row * to_stride + column * REAL_BYTES;
            vec square[VEC_LANES];
            VEC_UNROLL for (int i = 0; i < VEC_LANES; i++, source += from_stride) {
                square[i] = vec_load((const real *)source);
            }
            vec_transpose(square);
            VEC_UNROLL for (int i = 0; i < VEC_LANES; i++, target += to_stride) {
                vec_store((real *)target, square[i]);
            }
        }
    }
}

const cti_transposer CTI_PER_REAL(cti_grid_transposer) = {transpose};
