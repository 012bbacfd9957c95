/* Orders and merges the axes of a loop program, and shares its elements among threads. */
#include "backend/gpu/loop_plan.h"
#include "backend/gpu/sharing.h"
#include "base/numbers.h"

#include <string.h>

typedef struct axis {
    int64_t size;
    int64_t strides[CTI_LOOP_MAX_OPERANDS + 1];
} axis;

typedef struct axis_list {
    int count;
    axis at[CTI_GPU_MOST_ROWS];
} axis_list;

static int64_t stride_of(const cti_gpu_loop_plan *plan, const cti_loop *loop, int k, int dim) {
    return cti_broadcast_stride(&plan->operands[k]->layout, loop->rank, dim);
}

/* The first operand that tells the two apart decides, starting with the stored outputs. */
static bool lies_inside(const cti_gpu_loop_plan *plan, const cti_loop *loop, int dim, int other) {
    const cti_gpu_loop_form *form = &plan->form;
    for (int i = 0; i < form->operand_count; i++) {
        int k = (form->input_count + i) % form->operand_count;
        int64_t a = stride_of(plan, loop, k, dim), b = stride_of(plan, loop, k, other);
        if (a != b && a != 0 && b != 0 && form->operands[k].reduction == CTI_STORE)
            return a < b;
    }
    return false;
}

static int order_dims(const cti_gpu_loop_plan *plan, const cti_loop *loop, int *dims) {
    int count = 0;
    for (int dim = loop->rank - 1; dim >= 0; dim--) {
        if (loop->shape[dim] == 1)
            continue;
        int place = count++;
        for (; place > 0 && lies_inside(plan, loop, dim, dims[place - 1]); place--)
            dims[place] = dims[place - 1];
        dims[place] = dim;
    }
    return count;
}

/* Adds at least one axis, and gives the product of their sizes. */
static int64_t add_axes(axis_list *axes, const cti_gpu_loop_plan *plan, const cti_loop *loop,
                        const int *dims, int dim_count, cti_axes chosen) {
    int first = axes->count, operands = plan->form.operand_count;
    int64_t product = 1;
    for (int i = 0; i < dim_count; i++) {
        if (!(chosen >> dims[i] & 1))
            continue;
        axis *next = &axes->at[axes->count], *last = next - 1;
        bool merges = axes->count > first;
        for (int k = 0; k < operands; k++) {
            next->strides[k] = stride_of(plan, loop, k, dims[i]);
            merges = merges && next->strides[k] == last->strides[k] * last->size;
        }
        next->strides[operands] = 0;
        next->size = loop->shape[dims[i]];
        product *= next->size;
        if (merges)
            last->size *= next->size;
        else
            axes->count++;
    }
    if (axes->count == first)
        axes->at[axes->count++] = (axis){.size = 1};
    return product;
}

/* As many as make 16 bytes of the widest operand. */
static int choose_width(const cti_gpu_loop_form *form) {
    size_t widest = form->reduction_count && cti_gpu_total_bytes(form) == 8 ? 4 : 2;
    for (int k = 0; k < form->operand_count; k++)
        if (form->operands[k].reduction == CTI_STORE &&
            cti_itemsize(form->operands[k].dtype) > widest)
            widest = cti_itemsize(form->operands[k].dtype);
    return (int)(16 / widest);
}

enum { TILE_PACKS = 8 };

/* The row along which an operand lies that is far apart along the innermost, or 0. */
static int find_transposed(const cti_gpu_loop_form *form, const axis_list *axes) {
    if (form->reduction_count || axes->at[1].size <= (int64_t)TILE_PACKS * form->width)
        return 0;
    for (int k = 0; k < form->operand_count; k++)
        for (int row = 2; axes->at[1].strides[k] > 1 && row < axes->count; row++)
            if (axes->at[row].strides[k] == 1)
                return row;
    return 0;
}

/* After a few packs, threads go along `row`, so that a group reads whole lines of either operand.
 */
static void cut_into_tiles(axis_list *axes, int row, int operand_count) {
    axis transposed = axes->at[row], *inner = &axes->at[1];
    axes->at[row] = axes->at[2];
    axes->at[2] = transposed;
    memmove(&axes->at[4], &axes->at[3], (size_t)(axes->count++ - 3) * sizeof(axis));
    axis *tiles = &axes->at[3];
    tiles->size = inner->size / TILE_PACKS;
    inner->size = TILE_PACKS;
    for (int k = 0; k <= operand_count; k++)
        tiles->strides[k] = inner->strides[k] * TILE_PACKS;
}

/* A pack's lanes are neighbours if that lets enough operands move whole. Otherwise they are far
 * apart, so that neighbouring threads touch neighbouring elements. */
static void cut_into_packs(cti_gpu_loop_plan *plan, axis_list *axes) {
    const cti_gpu_loop_form *form = &plan->form;
    cti_loop_walk *walk = &plan->parameters.walk;
    axis *lanes = &axes->at[0], *inner = &axes->at[1];
    int balance = 0, transposed = find_transposed(form, axes);
    for (int k = 0; k < form->operand_count; k++) {
        if (inner->strides[k] != 1 || form->operands[k].reduction != CTI_STORE)
            continue;
        int64_t strides = 0;
        for (int row = 2; row < axes->count; row++)
            strides |= axes->at[row].strides[k];
        bool is_aligned = (strides & (form->width - 1)) == 0 &&
                          cti_gpu_is_aligned(cti_data(plan->operands[k]),
                                             form->width * cti_itemsize(form->operands[k].dtype));
        walk->packed |= (uint32_t)is_aligned << k;
        balance += is_aligned ? 2 : -1;
    }
    walk->packed = balance > 0 ? walk->packed : 0;
    walk->inner_size = inner->size;
    inner->size = (inner->size + form->width - 1) >> __builtin_ctz(form->width);
    if (transposed)
        inner->size = cti_round_up(inner->size, TILE_PACKS);
    inner->strides[form->operand_count] = 1;
    lanes->size = form->width;
    for (int k = 0; k <= form->operand_count; k++) {
        lanes->strides[k] = inner->strides[k] * (walk->packed ? 1 : inner->size);
        inner->strides[k] *= walk->packed ? form->width : 1;
    }
    if (transposed) {
        cut_into_tiles(axes, transposed, form->operand_count);
        walk->kept_last++;
    }
}

/* n / size is (high half of n * magic + n) >> shift, for n below half the range of a word. */
static uint64_t magic_of(int64_t size, int word_bits) {
    __extension__ typedef unsigned __int128 wide;
    uint64_t excess = ((uint64_t)1 << cti_gpu_bits_to_hold(size)) - (uint64_t)size;
    if (word_bits == 32)
        return (excess << 32) / (uint64_t)size + 1;
    return (uint64_t)(((wide)excess << 64) / (uint64_t)size) + 1;
}

static void write_table(cti_gpu_loop_plan *plan, const axis_list *axes) {
    enum { USUAL_ROWS = 7 };
    cti_gpu_loop_form *form = &plan->form;
    size_t word = form->has_long_indices ? 8 : 4;
    int columns = CTI_LOOP_STRIDES + form->operand_count + 1;
    char *start = (char *)plan->parameters.table, *next = start + 8 * (size_t)form->scalar_count;
    form->rows = axes->count <= USUAL_ROWS ? USUAL_ROWS : CTI_GPU_MOST_ROWS;
    size_t bytes = (size_t)cti_round_up((int64_t)word * form->rows * columns, 8);
    plan->table_bytes = (size_t)(next - start) + bytes;
    memset(next, 0, bytes);
    for (int row = 0; row < axes->count; row++) {
        const axis *each = &axes->at[row];
        bool divides = row > 0 && row < axes->count - 1;
        uint64_t head[] = {(uint64_t)each->size, divides ? magic_of(each->size, 8 * (int)word) : 0,
                           (uint64_t)cti_gpu_bits_to_hold(each->size)};
        for (int i = 0; i < columns; i++, next += word) {
            uint64_t value =
                i < CTI_LOOP_STRIDES ? head[i] : (uint64_t)each->strides[i - CTI_LOOP_STRIDES];
            if (word == 8)
                memcpy(next, &value, 8);
            else
                memcpy(next, &(uint32_t){(uint32_t)value}, 4);
        }
    }
}

enum { LONG_RUN = 16, SHORT_RUN = 4 };

/* Threads that are neighbours must read neighbouring packs. Beyond that, more share an item until
 * the device is full. */
static void share_items(cti_loop_walk *walk, int64_t reduced_items, bool across) {
    int needed = cti_gpu_bits_to_hold(reduced_items);
    int bits = across
                   ? (int)cti_min(needed, CTI_GPU_WARP_BITS)
                   : (int)cti_max(0, CTI_GPU_THREAD_BITS - cti_gpu_bits_to_hold(walk->kept_items));
    int64_t full = cti_gpu_groups_at_once() * CTI_GPU_THREADS;
    while (bits < cti_min(needed, across ? CTI_GPU_THREAD_BITS : CTI_GPU_WARP_BITS) &&
           (walk->kept_items < full >> bits || (across && reduced_items >> bits > LONG_RUN)))
        bits++;
    walk->sharer_bits = bits;
    walk->tiles =
        (uint32_t)cti_min(cti_ceil_div(walk->kept_items, CTI_GPU_THREADS >> bits), UINT32_MAX);
}

/* A second launch pays only if each thread would otherwise have a long run. */
static void split_items(cti_gpu_loop_plan *plan) {
    cti_loop_walk *walk = &plan->parameters.walk;
    int64_t run = walk->reduced_items >> walk->sharer_bits, splits = 1;
    if (run > LONG_RUN && walk->tiles < cti_gpu_groups_at_once())
        splits = cti_min(run / SHORT_RUN, cti_ceil_div(2 * cti_gpu_groups_at_once(), walk->tiles));
    walk->chunk = cti_round_up(cti_ceil_div(walk->reduced_items, splits), 1 << walk->sharer_bits);
    walk->splits = (uint32_t)cti_ceil_div(walk->reduced_items, walk->chunk);
    walk->part_bytes =
        8 * walk->kept_items * walk->splits * (plan->form.across ? 1 : plan->form.width);
    walk->phase = walk->splits > 1 ? CTI_LOOP_SPLIT : CTI_LOOP_RUN;
}

void cti_gpu_plan_join(cti_gpu_loop_plan *plan) {
    cti_loop_walk *walk = &plan->parameters.walk;
    walk->sharer_bits =
        (int)cti_min(cti_gpu_bits_to_hold(walk->splits),
                     CTI_GPU_THREAD_BITS - (walk->kept_items > 64 && !plan->form.across ? 2 : 0));
    walk->tiles = (uint32_t)cti_ceil_div(walk->kept_items, CTI_GPU_THREADS >> walk->sharer_bits);
    walk->phase = CTI_LOOP_JOIN;
}

static bool needs_long_indices(const cti_gpu_loop_plan *plan, const axis_list *axes,
                               int64_t count) {
    enum { MOST = INT32_MAX - 1024 };
    for (int k = 0; k < plan->form.operand_count; k++) {
        int64_t reach = 0;
        for (int row = 1; row < axes->count; row++)
            reach += (axes->at[row].size - 1) * axes->at[row].strides[k];
        if (reach > MOST)
            return true;
    }
    return count > MOST;
}

static int64_t items_of(const axis_list *axes, int first, int last) {
    int64_t items = 1;
    for (int row = first; row <= last; row++)
        items *= axes->at[row].size;
    return items;
}

void cti_gpu_plan_walk(cti_gpu_loop_plan *plan, const cti_loop *loop) {
    cti_gpu_loop_form *form = &plan->form;
    cti_loop_walk *walk = &plan->parameters.walk;
    int dims[CT_MAX_RANK], dim_count = order_dims(plan, loop, dims);
    cti_axes reduced = form->reduction_count ? loop->reduced : 0, present = 0;
    for (int i = 0; i < dim_count; i++)
        present |= 1U << dims[i];
    form->across = form->reduction_count && (!(present & reduced) || reduced >> dims[0] & 1);
    form->width = (uint8_t)choose_width(form);

    axis_list axes;
    axes.count = 1;
    cti_axes inner = form->across ? reduced : ~reduced;
    int64_t count = add_axes(&axes, plan, loop, dims, dim_count, inner);
    int inner_last = axes.count - 1;
    if (form->reduction_count)
        count *= add_axes(&axes, plan, loop, dims, dim_count, ~inner);
    form->has_long_indices = needs_long_indices(plan, &axes, count);

    *walk = (cti_loop_walk){.kept_first = form->across ? inner_last + 1 : 1,
                            .kept_last = form->across ? axes.count - 1 : inner_last,
                            .reduced_first = form->across ? 1 : inner_last + 1,
                            .reduced_last = form->across ? inner_last : axes.count - 1,
                            .splits = 1};
    cut_into_packs(plan, &axes);
    write_table(plan, &axes);
    walk->kept_items = items_of(&axes, walk->kept_first, walk->kept_last);
    walk->reduced_items = items_of(&axes, walk->reduced_first, walk->reduced_last);
    if (form->reduction_count) {
        share_items(walk, walk->reduced_items, form->across);
        split_items(plan);
    } else {
        walk->tiles =
            (uint32_t)cti_min(cti_ceil_div(walk->kept_items, CTI_GPU_THREADS), UINT32_MAX);
    }
}
