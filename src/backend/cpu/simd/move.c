/* Copies and fills of grids, which move bits without looking at them. */
#include "backend/cpu/primitives.h"
#include "backend/cpu/simd/transpose.h"
#include "backend/cpu/simd/vec_bytes.h"
#include "base/numbers.h"

enum { LIBRARY_COPY_BYTES = 2048 }; /* from here, memcpy is worth its call */

/* Rows of `bytes`, in pieces of a constant size. The last piece overlaps the one before it. With a
 * `fill_size`, each row of `from` is one element of that size. */
VEC_INLINE void write_pieces(cti_grid to, cti_grid from, int64_t rows, int64_t bytes, int fill_size,
                             size_t piece) {
    int64_t last = bytes - (int64_t)piece;
    for (int64_t row = 0; row < rows; row++) {
        char *target = to.data + row * to.row_stride;
        const char *source = from.data + row * from.row_stride;
        bvec copies = fill_size ? vec_repeat_element(source, fill_size) : (bvec){0};
        int64_t at = 0;
        do {
            memcpy(target + at, fill_size ? (const char *)&copies : source + at, piece);
            at += (int64_t)piece;
        } while (piece == VEC_BYTES && at < last);
        memcpy(target + last, fill_size ? (const char *)&copies : source + last, piece);
    }
}

/* For rows of 2 bytes or more. */
VEC_INLINE void write_rows(cti_grid to, cti_grid from, int64_t rows, int64_t bytes, int fill_size) {
    if (bytes >= VEC_BYTES)
        write_pieces(to, from, rows, bytes, fill_size, VEC_BYTES); /* NOLINT(*-branch-clone) */
    else if (bytes >= VEC_BYTES / 2)
        write_pieces(to, from, rows, bytes, fill_size, VEC_BYTES / 2);
    else if (bytes >= 16)
        write_pieces(to, from, rows, bytes, fill_size, 16);
    else if (bytes >= 8)
        write_pieces(to, from, rows, bytes, fill_size, 8);
    else if (bytes >= 4)
        write_pieces(to, from, rows, bytes, fill_size, 4);
    else
        write_pieces(to, from, rows, bytes, fill_size, 2);
}

static void copy_rows(cti_grid to, cti_grid from, int64_t rows, int64_t bytes) {
    if (bytes < LIBRARY_COPY_BYTES) {
        write_rows(to, from, rows, bytes, 0);
        return;
    }
    for (int64_t row = 0; row < rows; row++)
        memcpy(to.data + row * to.row_stride, from.data + row * from.row_stride, (size_t)bytes);
}

VEC_INLINE void copy_elements(cti_grid to, cti_grid from, int64_t rows, int64_t columns,
                              size_t size) {
    for (int64_t row = 0; row < rows; row++) {
        char *target = to.data + row * to.row_stride;
        const char *source = from.data + row * from.row_stride;
        _Pragma("GCC unroll 4") for (int64_t column = 0; column < columns; column++) {
            memcpy(target + column * to.column_stride, source + column * from.column_stride, size);
        }
    }
}

static inline cti_grid flipped(cti_grid grid) {
    return (cti_grid){grid.data, grid.column_stride, grid.row_stride};
}

VEC_INLINE bool try_transpose(cti_grid to, cti_grid from, int64_t rows, int64_t columns, int size) {
    if (size < 4 || to.column_stride != size || from.row_stride != size ||
        rows * columns * size * size < VEC_BYTES * VEC_BYTES ||
        cti_min(rows, columns) * size <= VEC_BYTES / 4)
        return false;
    const cti_transposer *transposer =
        size == 4 ? &CTI_PER_ISA(cti_grid_transposer_f32) : &CTI_PER_ISA(cti_grid_transposer_f64);
    transposer->run(to.data, to.row_stride, from.data, from.column_stride, rows, columns);
    return true;
}

VEC_INLINE void move_sized(cti_grid to, cti_grid from, int64_t rows, int64_t columns, int size) {
    if (to.row_stride == columns * to.column_stride &&
        from.row_stride == columns * from.column_stride) {
        columns *= rows;
        rows = 1;
    }
    bool writes_rows = to.column_stride == size && columns > 1;
    if (writes_rows && from.column_stride == size)
        copy_rows(to, from, rows, columns * size);
    else if (writes_rows && from.column_stride == 0)
        write_rows(to, from, rows, columns * size, size);
    else if (try_transpose(to, from, rows, columns, size) ||
             try_transpose(flipped(to), flipped(from), columns, rows, size))
        return;
    else if (columns < 8 && columns < rows)
        copy_elements(flipped(to), flipped(from), columns, rows, (size_t)size);
    else
        copy_elements(to, from, rows, columns, (size_t)size);
}

static void move(const cti_grid *to, const cti_grid *from, int64_t rows, int64_t columns,
                 int itemsize) {
    if (to->data == from->data)
        return;
    switch (itemsize) {
    case 1: move_sized(*to, *from, rows, columns, 1); break;
    case 2: move_sized(*to, *from, rows, columns, 2); break;
    case 4: move_sized(*to, *from, rows, columns, 4); break;
    default: move_sized(*to, *from, rows, columns, 8);
    }
}

const cti_mover CTI_PER_ISA(cti_grid_mover) = {move};
