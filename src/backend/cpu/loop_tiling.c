/* Orders a loop's axes, and cuts them into tiles, groups and chunks. */
#include "backend/cpu/loop_plan.h"
#include "base/numbers.h"

enum {
    TILE_BYTES = 4096,
    SHORT_PROGRAM = 4, /* instructions; so few values leave room for tiles twice as big */
    TRANSPOSED_SIDE = 64,
    FETCHED_ROWS = 32,
    TRANSPOSED_TILE_BYTES = 16384,
    SMALL_TILE = 64, /* elements; below this, a tile costs more to set up than to run */
    LONG_ROW = 256,  /* elements; from here, it is quicker to go row by row than to repack */
    LONG_REPEATED_ROW = 512, /* likewise, for a row that would be repacked only once */
    FEWEST_ROWS_DOWN = 8,    /* for an unbuffered reduction down the columns */
    TASKS_WANTED = 64,
    CHUNK_ELEMENTS = 16384, /* the least work that is worth a chunk */
    CHUNK_DEPTH = 64,       /* the fewest elements that a chunk reduces into each result */
    /* A loop is large by its arithmetic, or by the elements that it reads and writes. */
    LARGE_NANOSECONDS = 128000,
    LARGE_TRAFFIC = 1 << 20,
    LEAST_CHUNK_DEPTH = 7,
};

/* The operands that have a say in the order of axes: stored outputs first, and then inputs. */
typedef struct voters {
    int count;
    uint8_t operands[CTI_LOOP_MAX_OPERANDS];
} voters;

static void list_voters(voters *list, const cti_loop *loop) {
    int count = 0;
    for (int output = 0; output < loop->output_count; output++)
        if (loop->results[output].reduction == CTI_STORE)
            list->operands[count++] = (uint8_t)(loop->input_count + output);
    for (int input = 0; input < loop->input_count; input++)
        list->operands[count++] = (uint8_t)input;
    list->count = count;
}

static bool lies_inside(const int64_t *strides, const int64_t *others, const voters *list) {
    for (int i = 0; i < list->count; i++) {
        int64_t stride = strides[list->operands[i]], other = others[list->operands[i]];
        if (stride != 0 && other != 0 && stride != other)
            return stride < other;
    }
    return false;
}

static bool continues(const cti_loop_axis *inner, const int64_t *strides, int operand_count) {
    for (int operand = 0; operand < operand_count; operand++)
        if (strides[operand] != inner->strides[operand] * inner->size)
            return false;
    return true;
}

static cti_loop_axis *add_axis(cti_loop_tiling *tiling, int64_t size, bool reduced) {
    cti_loop_axis *axis = &tiling->axes[tiling->axis_count++];
    axis->size = size;
    axis->block = 1;
    axis->reduced = reduced;
    return axis;
}

static void order_axes(cti_loop_tiling *tiling, const cti_loop *loop, const int64_t *shape,
                       const cti_layout *const *layouts, uint32_t used, const voters *list) {
    int operand_count = tiling->operand_count, order[CT_MAX_RANK], count = 0;
    int64_t strides[CT_MAX_RANK][CTI_LOOP_MAX_OPERANDS];
    for (int axis = loop->rank - 1; axis >= 0; axis--) {
        if (shape[axis] == 1)
            continue;
        for (int operand = 0; operand < operand_count; operand++)
            strides[axis][operand] = (used >> operand & 1) *
                                     cti_broadcast_stride(layouts[operand], loop->rank, axis) *
                                     (int64_t)cti_itemsize(layouts[operand]->dtype);
        int place = count++;
        for (; place > 0 && lies_inside(strides[axis], strides[order[place - 1]], list); place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }

    tiling->axis_count = 0;
    cti_loop_axis *inner = NULL;
    for (int i = 0; i < count; i++) {
        int axis = order[i];
        bool reduced = loop->reduced >> axis & 1;
        if (inner && inner->reduced == reduced && continues(inner, strides[axis], operand_count)) {
            inner->size *= shape[axis];
            continue;
        }
        inner = add_axis(tiling, shape[axis], reduced);
        for (int operand = 0; operand < operand_count; operand++)
            inner->strides[operand] = strides[axis][operand];
    }
    /* An axis of one element can have any stride, so it gets the one that needs no repacking. */
    while (tiling->axis_count < 2) {
        cti_loop_axis *axis = add_axis(tiling, 1, false);
        for (int operand = 0; operand < operand_count; operand++)
            axis->strides[operand] = inner ? inner->strides[operand] * inner->size
                                           : (int64_t)cti_itemsize(layouts[operand]->dtype);
        inner = axis;
    }
}

/* The axis that some operand is denser along than along the columns, or 0. */
static int transposed_axis(const cti_loop_tiling *tiling, const voters *list) {
    for (int i = 0; i < list->count; i++) {
        int operand = list->operands[i], densest = 0;
        for (int axis = 1; axis < tiling->axis_count; axis++) {
            int64_t stride = tiling->axes[axis].strides[operand];
            if (stride != 0 && stride < tiling->axes[densest].strides[operand])
                densest = axis;
        }
        if (densest != 0)
            return densest;
    }
    return 0;
}

/* The second axis, unless it makes too small a tile and another does better. */
static int plain_row_axis(const cti_loop_tiling *tiling) {
    const cti_loop_axis *axes = tiling->axes;
    int best = 1;
    for (int axis = 2; axis < tiling->axis_count; axis++)
        if (axes[0].size * axes[best].size < SMALL_TILE && axes[axis].size > axes[best].size)
            best = axis;
    return best;
}

/* Would a tile of several rows have to repack some operand? */
static bool has_broken_rows(const cti_loop_tiling *tiling, const voters *list) {
    const cti_loop_axis *columns = &tiling->axes[0], *rows = &tiling->axes[tiling->row_axis];
    for (int i = 0; i < list->count; i++) {
        int64_t stride = rows->strides[list->operands[i]];
        if (stride != columns->strides[list->operands[i]] * columns->size &&
            (stride != 0 || columns->size >= LONG_REPEATED_ROW))
            return true;
    }
    return false;
}

/* The sizes of many loops are small, and a division would show in their time. */
static int64_t block_within(int64_t size, int64_t other_block, int64_t capacity) {
    return size <= capacity && size * other_block <= capacity ? size : capacity / other_block;
}

static void choose_tile(cti_loop_tiling *tiling, const voters *list, int bytes, int itemsize,
                        bool unbuffered) {
    int transposed = transposed_axis(tiling, list);
    tiling->row_axis = transposed ? transposed : plain_row_axis(tiling);
    cti_loop_axis *columns = &tiling->axes[0], *rows = &tiling->axes[tiling->row_axis];
    bool sums_down = rows->reduced && !columns->reduced;

    int64_t fewest_rows = 1, most_rows = sums_down ? CTI_MOST_ROWS_DOWN : rows->size;
    int64_t capacity =
        (transposed ? TRANSPOSED_TILE_BYTES : bytes) >> __builtin_ctz((unsigned)itemsize);
    tiling->fetches = transposed && tiling->is_large;
    if (transposed) {
        fewest_rows =
            cti_min(tiling->fetches ? FETCHED_ROWS : TRANSPOSED_SIDE, capacity / TRANSPOSED_SIDE);
    } else if (unbuffered) {
        fewest_rows = sums_down ? FEWEST_ROWS_DOWN : 1;
    } else if (columns->size >= LONG_ROW && has_broken_rows(tiling, list)) {
        most_rows = 1;
    }
    columns->block = block_within(columns->size, cti_min(fewest_rows, rows->size), capacity);
    if (columns->block < columns->size)
        columns->block &= -(int64_t)TRANSPOSED_SIDE; /* whole cache lines, in any dtype */
    rows->block = block_within(cti_min(rows->size, most_rows), columns->block, capacity);
}

/* Lists the reduced or the kept axes for walking, and returns how many tiles they span. */
static int64_t add_walked_axes(cti_loop_tiling *tiling, bool reduced) {
    int64_t tiles = 1;
    for (int i = 0; i < tiling->axis_count; i++) {
        cti_loop_axis *axis = &tiling->axes[i];
        if (axis->reduced != reduced || axis->block == axis->size)
            continue;
        axis->blocks = cti_ceil_div(axis->size, axis->block);
        tiling->walked[tiling->walked_count++] = (uint8_t)i;
        tiles *= axis->blocks;
    }
    return tiles;
}

static float nanoseconds_each(const cti_loop *loop) {
    float sum = 0;
    for (int i = 0; i < loop->instruction_count; i++)
        sum += cti_opcode_nanoseconds((cti_opcode)loop->instructions[i].opcode);
    return sum;
}

static bool is_large(int64_t elements, const cti_loop *loop, const voters *list) {
    return elements >= CHUNK_ELEMENTS &&
           (elements >= LARGE_TRAFFIC / cti_max(list->count, 1) ||
            (float)elements * nanoseconds_each(loop) >= LARGE_NANOSECONDS);
}

/* One thread combines the chunks' totals, so a chunk must spend much longer on each than that does.
 */
static int64_t large_chunk_depth(const cti_loop *loop) {
    const float least_nanoseconds = 1.15F;
    return cti_max((int64_t)(least_nanoseconds / nanoseconds_each(loop)), LEAST_CHUNK_DEPTH);
}

static void choose_chunks(cti_loop_tiling *tiling, const cti_loop *loop) {
    tiling->chunks = 1;
    tiling->chunk_tiles = tiling->group_tiles;
    if (tiling->group_tiles == 1 || tiling->groups >= TASKS_WANTED)
        return;
    int64_t depth = 1;
    for (int axis = 0; axis < tiling->axis_count; axis++)
        depth *= tiling->axes[axis].reduced ? tiling->axes[axis].size : 1;
    int64_t worthwhile =
        tiling->is_large
            ? depth / large_chunk_depth(loop)
            : cti_min(tiling->elements / tiling->groups / CHUNK_ELEMENTS, depth / CHUNK_DEPTH);
    int64_t chunks = cti_min(cti_ceil_div(TASKS_WANTED, tiling->groups), cti_max(worthwhile, 1));
    tiling->chunk_tiles = cti_max(tiling->group_tiles / chunks, 1);
    tiling->chunks = cti_ceil_div(tiling->group_tiles, tiling->chunk_tiles);
}

/* A copy, a fill or a reduction that converts nothing. */
static bool is_unbuffered(const cti_loop *loop, const cti_layout *const *layouts) {
    if (loop->instruction_count != 1 || loop->output_count != 1)
        return false;
    const cti_instruction *only = loop->instructions;
    bool stores = loop->results[0].reduction == CTI_STORE;
    if (only->opcode == CTI_CONSTANT)
        return stores;
    ct_dtype dtype = layouts[only->source[0]]->dtype;
    return dtype == only->dtype &&
           dtype == (stores ? layouts[loop->input_count]->dtype : cti_compute_dtype(dtype));
}

void cti_tile_loop(cti_loop_tiling *tiling, const cti_loop *loop, const int64_t *shape,
                   const cti_layout *const *layouts, uint32_t used, int widest_itemsize) {
    voters list;
    list_voters(&list, loop);
    tiling->operand_count = loop->input_count + loop->output_count;
    tiling->elements = cti_product(shape, loop->rank);
    tiling->is_large = is_large(tiling->elements, loop, &list);
    order_axes(tiling, loop, shape, layouts, used, &list);

    bool unbuffered = is_unbuffered(loop, layouts);
    if (unbuffered)
        widest_itemsize = (int)cti_itemsize(loop->instructions->dtype);
    int bytes = unbuffered                                 ? CTI_UNBUFFERED_TILE_BYTES
                : loop->instruction_count <= SHORT_PROGRAM ? 2 * TILE_BYTES
                                                           : TILE_BYTES;
    choose_tile(tiling, &list, bytes, widest_itemsize, unbuffered);

    tiling->walked_count = 0;
    tiling->group_tiles = add_walked_axes(tiling, true);
    tiling->groups = add_walked_axes(tiling, false);
    choose_chunks(tiling, loop);
}
