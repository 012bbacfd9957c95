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
