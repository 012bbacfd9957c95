#include "backend/cpu/loop_calls.h"

#include "backend/cpu/scalar_maps.h"

typedef struct tile {
    const cti_loop_tiling *tiling;
    int64_t rows, columns;
} tile;

bool cti_is_one_tile(const cti_loop_plan *plan) {
    return plan->step_count == 0 ||
           (plan->checking_steps == 0 && plan->tiling.groups == 1 && plan->tiling.group_tiles == 1);
}

static tile whole_tile(const cti_loop_tiling *tiling) {
    return (tile){tiling, tiling->axes[tiling->row_axis].size, tiling->axes[0].size};
}

static tile tile_of_totals(const cti_loop_tiling *tiling) {
    tile whole = whole_tile(tiling);
    return (tile){tiling, tiling->axes[tiling->row_axis].reduced ? 1 : whole.rows,
                  tiling->axes[0].reduced ? 1 : whole.columns};
}

static void find_strides(int64_t strides[2], tile own, int slot, int itemsize) {
    const cti_loop_tiling *tiling = own.tiling;
    bool is_buffer = slot >= tiling->operand_count;
    strides[0] = is_buffer ? own.columns * itemsize : tiling->axes[tiling->row_axis].strides[slot];
    strides[1] = is_buffer ? itemsize : tiling->axes[0].strides[slot];
}

static bool is_packed(const int64_t strides[2], tile own, int itemsize) {
    return (own.columns == 1 || strides[1] == itemsize) &&
           (own.rows == 1 || strides[0] == own.columns * itemsize);
}

static void describe_move(cti_primitive_call *call, const cti_loop_step *step, tile own) {
    cti_move_call move = {.run = step->move,
                          .rows = (int)own.rows,
                          .columns = (int)own.columns,
                          .itemsize = step->itemsize};
    find_strides(move.to_strides, own, step->to, step->itemsize);
    if (!step->uniform)
        find_strides(move.from_strides, own, step->from[0], step->itemsize);
    if (is_packed(move.to_strides, own, step->itemsize) &&
        is_packed(move.from_strides, own, step->itemsize)) {
        call->kind = CTI_CALL_COPY;
        call->bytes = (size_t)(own.rows * own.columns * step->itemsize);
    } else {
        call->kind = CTI_CALL_MOVE;
        call->move = move;
    }
}

static int describe_folds(cti_primitive_call *calls, const cti_loop_step *step, tile own) {
    tile totals = tile_of_totals(own.tiling);
    int64_t strides[2], count = totals.rows * totals.columns;
    find_strides(strides, own, step->from[0], step->itemsize);
    calls->kind = CTI_CALL_FOLD;
    calls->fold = (cti_fold_call){step->reducer->across, strides[0], own.rows, own.columns};
    if (count == own.rows * own.columns &&
        (own.rows == 1 || strides[0] == own.columns * step->itemsize)) {
        calls->fold = (cti_fold_call){step->reducer->down, 0, 1, count};
    } else if (!own.tiling->axes[0].reduced) {
        calls->fold.run = step->reducer->down;
    } else if (count != own.rows) {
        calls[1] = calls[0];
        calls[0].to = calls[1].from[0] = step->from[2];
        calls[1].fold = (cti_fold_call){step->reducer->across, 0, 1, own.rows};
        return 2;
    }
    return 1;
}

int cti_list_calls(const cti_loop_plan *plan, int number, cti_primitive_call *calls) {
    const cti_loop_step *step = &plan->steps[number];
    tile own =
        number < plan->tile_steps ? whole_tile(&plan->tiling) : tile_of_totals(&plan->tiling);
    *calls =
        (cti_primitive_call){.to = step->to, .from = {step->from[0], step->from[1], step->from[2]}};
    switch (step->kind) {
    case CTI_STEP_REDUCE: return describe_folds(calls, step, own);
    case CTI_STEP_MAP:
        calls->kind = CTI_CALL_MAP;
        calls->map =
            (cti_map_call){step->map, step->single ? 1 : own.rows * own.columns, step->uniform};
        if (calls->map.count == 1)
            calls->map.run = cti_map_for_one(step->map);
        break;
    case CTI_STEP_CONSTANT:
        calls->kind = CTI_CALL_CONSTANT;
        calls->constant = step->constant;
        break;
    default: describe_move(calls, step, own);
    }
    return 1;
}

int cti_output_of_totals(const cti_loop_plan *plan, int number) {
    const cti_loop_step *step = &plan->steps[number];
    for (int i = plan->tile_steps; step->kind == CTI_STEP_REDUCE && i < plan->step_count; i++) {
        cti_primitive_call calls[CTI_MOST_CALLS_PER_STEP];
        cti_list_calls(plan, i, calls);
        if (calls->kind == CTI_CALL_COPY && calls->from[0] == step->to)
            return calls->to;
    }
    return -1;
}
