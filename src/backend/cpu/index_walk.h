/* A walk over the elements of a *plain* tensor (the result, or the values) with two more cursors in
 * step: one over the indices, and one over the indexed *table*, which stands still on the indexed
 * axes. An element's place in the table is that cursor plus its scaled index. */
#ifndef COTAN_BACKEND_CPU_INDEX_WALK_H
#define COTAN_BACKEND_CPU_INDEX_WALK_H

#include <cotan/tensor.h>

enum { CTI_PLAIN, CTI_TABLE, CTI_INDEX, CTI_CURSORS };

typedef struct cti_walk_axis {
    int64_t size, step[CTI_CURSORS];
} cti_walk_axis;

typedef struct cti_walk {
    int rank; /* at least 1 */
    int64_t elements, start[CTI_CURSORS];
    cti_walk_axis axes[CT_MAX_RANK];
} cti_walk;

/* Part of the last two axes, from the cursors `at`. */
typedef struct cti_walk_block {
    int64_t at[CTI_CURSORS];
    cti_walk_axis rows, columns;
} cti_walk_block;

typedef void cti_walk_fn(void *context, const cti_walk_block *part);

static inline void cti_walk_begin(cti_walk *path) {
    path->rank = 1;
    path->elements = 1;
    path->start[CTI_PLAIN] = path->start[CTI_TABLE] = path->start[CTI_INDEX] = 0;
    path->axes[0] = (cti_walk_axis){.size = 1};
}

/* Appends an axis, or merges it into the last one. */
static inline void cti_walk_add_axis(cti_walk *path, int64_t size, int64_t plain, int64_t table,
                                     int64_t index) {
    if (size == 1)
        return;
    path->elements *= size;
    cti_walk_axis *last = &path->axes[path->rank - 1];
    if (last->size == 1 ||
        (last->step[CTI_PLAIN] == plain * size && last->step[CTI_TABLE] == table * size &&
         last->step[CTI_INDEX] == index * size))
        size *= last->size;
    else
        last = &path->axes[path->rank++];
    *last = (cti_walk_axis){size, {plain, table, index}};
}

static inline void cti_move_cursors(int64_t *at, const cti_walk_axis *axis, int64_t by) {
    for (int cursor = 0; cursor < CTI_CURSORS; cursor++)
        at[cursor] += by * axis->step[cursor];
}

/* Calls `run` on blocks that cover the elements from `begin` to `end`. */
void cti_walk_range(const cti_walk *path, int64_t begin, int64_t end, cti_walk_fn *run,
                    void *context);

/* Columns `first` to `end` - 1 of a block whose rows have the same adjacent indices. */
typedef struct cti_stretch_of_row {
    int64_t first, end;
} cti_stretch_of_row;

/* The columns around the middle one over which each index is `step` more than the one before. */
cti_stretch_of_row cti_middle_stretch(const cti_walk_block *part, const int64_t *indices,
                                      int64_t step);

/* Runs the block in parts, of which `rising` is one that moves through the table without indices.
 * Each row is still visited from left to right. */
void cti_walk_around(cti_walk_block all, cti_stretch_of_row rising, cti_walk_fn *run,
                     void *context);

#endif
