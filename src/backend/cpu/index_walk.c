#include "backend/cpu/index_walk.h"

#include "base/numbers.h"
#include <string.h>

void cti_walk_range(const cti_walk *path, int64_t begin, int64_t end, cti_walk_fn *run,
                    void *context) {
    int last = path->rank - 1;
    const cti_walk_axis *axes = path->axes;
    int64_t position[CT_MAX_RANK], rest = begin;
    cti_walk_block part = {.rows = axes[last > 0 ? last - 1 : 0], .columns = axes[last]};
    memcpy(part.at, path->start, sizeof part.at);
    for (int axis = last; axis >= 0; axis--) {
        position[axis] = rest ? rest % axes[axis].size : 0;
        rest = rest ? rest / axes[axis].size : 0;
        cti_move_cursors(part.at, &axes[axis], position[axis]);
    }
    for (int64_t skipped = position[last]; begin < end; skipped = 0) {
        part.columns.size = cti_min(axes[last].size - skipped, end - begin);
        part.rows.size = 1;
        if (last > 0 && part.columns.size == axes[last].size)
            part.rows.size = axes[last - 1].size - position[last - 1];
        if (part.rows.size * part.columns.size > end - begin)
            part.rows.size = (end - begin) / part.columns.size;
        run(context, &part);
        begin += part.rows.size * part.columns.size;
        cti_move_cursors(part.at, &axes[last], -skipped);
        for (int64_t axis = last - 1, by = part.rows.size; axis >= 0; axis--, by = 1) {
            cti_move_cursors(part.at, &axes[axis], by);
            if ((position[axis] += by) < axes[axis].size)
                break;
            cti_move_cursors(part.at, &axes[axis], -position[axis]);
            position[axis] = 0;
        }
    }
}

cti_stretch_of_row cti_middle_stretch(const cti_walk_block *part, const int64_t *indices,
                                      int64_t step) {
    int64_t count = part->columns.size, first = count / 2, end = first + 1;
    indices += part->at[CTI_INDEX];
    while (first > 0 && indices[first] == indices[first - 1] + step)
        first--;
    while (end < count && indices[end] == indices[end - 1] + step)
        end++;
    return (cti_stretch_of_row){first, end};
}

static cti_walk_block columns_of(cti_walk_block part, int64_t first, int64_t end) {
    cti_move_cursors(part.at, &part.columns, first);
    part.columns.size = end - first;
    return part;
}

/* A narrow edge is quicker a column at a time. */
static void run_edge(cti_walk_block edge, cti_walk_fn *run, void *context) {
    if (edge.columns.size < edge.rows.size) {
        cti_walk_axis columns = edge.columns;
        edge.columns = edge.rows;
        edge.rows = columns;
    }
    run(context, &edge);
}

void cti_walk_around(cti_walk_block all, cti_stretch_of_row rising, cti_walk_fn *run,
                     void *context) {
    enum { CACHED_ELEMENTS = 2048 };
    int64_t count = all.columns.size, most_rows = cti_ceil_div(CACHED_ELEMENTS, count);
    for (int64_t left = all.rows.size; left > 0; left -= all.rows.size) {
        all.rows.size = cti_min(left, most_rows);
        cti_walk_block middle = columns_of(all, rising.first, rising.end);
        middle.columns.step[CTI_INDEX] = 0;
        middle.columns.step[CTI_TABLE] = 1;
        run_edge(columns_of(all, 0, rising.first), run, context);
        run(context, &middle);
        run_edge(columns_of(all, rising.end, count), run, context);
        cti_move_cursors(all.at, &all.rows, all.rows.size);
    }
}
