/* Reading and writing through indices. Writes have the CPU's bits: those to one place are found by
 * a stable sort, and one thread makes them in order. */
#include "backend/gpu/kernels/indexing.h"

#include "backend/gpu/sort.h"
#include "backend/placed.h"
#include <cotan/index.h>

extern const char cti_gpu_source_indexing[];

CTI_GPU_CODE(read_indexed, indexing);
CTI_GPU_CODE(find_places, indexing);
CTI_GPU_CODE(add_atomically, indexing);
CTI_GPU_CODE(write_indexed, indexing);

enum { MOST_UNSORTED = 16, WIDEST_ACCESS = 16 };

typedef struct request {
    ct_tensor *table;
    ct_tensor *const *indices;
    int index_count, axis;
    bool wrap;
    bool elementwise; /* the index has all of the plain tensor's axes, as in gather */
} request;

/* How an axis of the plain tensor moves through the others. */
typedef struct plain_axis {
    int64_t size, table_step;
    bool is_update;     /* only the indices move the table's cursor */
    int64_t place_step; /* among the dense places, or 0 where they repeat */
} plain_axis;

typedef struct plan {
    const request *ask;
    int rank;
    int index_end; /* the indices broadcast to the axes before this one */
    plain_axis axes[CT_MAX_RANK];
    int64_t updates, places;
} plan;

static int64_t index_step(const plan *job, int item, int axis) {
    return axis < job->index_end
               ? cti_broadcast_stride(&job->ask->indices[item]->layout, job->index_end, axis)
               : 0;
}

static void make_plan(plan *job, const request *ask, const cti_layout *plain) {
    const cti_layout *table = &ask->table->layout;
    int spanned = ask->elementwise ? 1 : plain->rank - table->rank + ask->index_count;
    *job = (plan){.ask = ask,
                  .rank = plain->rank,
                  .index_end = ask->elementwise ? plain->rank : ask->axis + spanned,
                  .updates = 1};
    for (int axis = plain->rank - 1; axis >= 0; axis--) {
        plain_axis *each = &job->axes[axis];
        each->size = plain->shape[axis];
        each->is_update = axis >= ask->axis && axis < ask->axis + spanned;
        if (each->is_update) {
            each->place_step = job->updates;
            job->updates *= each->size;
        } else {
            each->table_step =
                table->strides[axis < ask->axis ? axis : axis - spanned + ask->index_count];
        }
    }
    job->places = job->updates;
    for (int axis = plain->rank - 1; axis >= 0; axis--) {
        if (!job->axes[axis].is_update && index_step(job, 0, axis) != 0) {
            job->axes[axis].place_step = job->places;
            job->places *= job->axes[axis].size;
        }
    }
}

static read_parameters bounds_of(const request *ask, int item) {
    const cti_layout *table = &ask->table->layout;
    int axis = ask->axis + item;
    int64_t size = table->rank > 0 ? table->shape[axis] : 1;
    return (read_parameters){.walk.count = 1,
                             .least = ask->wrap ? -size : 0,
                             .size = size,
                             .dim = axis,
                             .scale = table->rank > 0 ? table->strides[axis] : 0,
                             .adds = item > 0};
}

/* Checks the indices, and adds them up into offsets in the table. */
static ct_status find_places(const plan *job, const void *places) {
    for (int item = 0; item < job->ask->index_count; item++) {
        read_parameters p = bounds_of(job->ask, item);
        for (int axis = job->rank - 1; axis >= 0; axis--)
            if (job->axes[axis].place_step != 0)
                cti_gpu_walk_add(&p.walk, job->axes[axis].size, job->axes[axis].place_step, 0,
                                 index_step(job, item, axis));
        const void *buffers[] = {cti_data(job->ask->indices[item]), places};
        CTI_TRY(CTI_GPU_LAUNCH(cti_gpu_find_plain(&find_places_code), cti_gpu_groups(p.walk.count),
                               buffers, &p));
    }
    return cti_gpu_check_fault();
}

/* Makes the walk count in units of `width` elements, if it copies whole rows of those. */
static bool widen(read_parameters *p, int64_t width) {
    cti_gpu_walk *walk = &p->walk;
    int64_t uneven = walk->axes[0].length.size | p->scale;
    for (int axis = 1; axis < walk->rank; axis++)
        uneven |= walk->axes[axis].steps[AT_TABLE];
    if (walk->rank == 0 || walk->axes[0].steps[AT_TABLE] != 1 ||
        walk->axes[0].steps[AT_INDEX] != 0 || uneven % width != 0)
        return false;
    walk->count /= width;
    walk->axes[0].length = cti_divisor_of(walk->axes[0].length.size / width);
    for (int axis = 1; axis < walk->rank; axis++)
        walk->axes[axis].steps[AT_TABLE] /= width;
    p->scale /= width;
    return true;
}

static ct_status read_indexed(const request *ask, ct_tensor *output) {
    plan job;
    make_plan(&job, ask, &output->layout);
    read_parameters p = bounds_of(ask, 0);
    const void *buffers[] = {cti_gpu_data_or_null(ask->table), cti_data(ask->indices[0]),
                             cti_data(output)};
    bool is_direct = ask->index_count == 1;
    CTI_GPU_HOLD(held);
    if (!is_direct) {
        buffers[1] = cti_gpu_hold_words(&held, job.places);
        CTI_TRY(held.status);
        CTI_TRY(find_places(&job, buffers[1]));
        p = (read_parameters){.walk.count = 1, .size = INT64_MAX, .scale = 1};
    }
    for (int axis = job.rank - 1; axis >= 0; axis--)
        cti_gpu_walk_add(&p.walk, job.axes[axis].size, 0, job.axes[axis].table_step,
                         is_direct ? index_step(&job, 0, axis) : job.axes[axis].place_step);
    ct_dtype dtype = output->layout.dtype;
    bool is_wide = cti_gpu_is_aligned(buffers[0], WIDEST_ACCESS) &&
                   cti_gpu_is_aligned(buffers[2], WIDEST_ACCESS) &&
                   widen(&p, WIDEST_ACCESS / (int64_t)cti_itemsize(dtype));
    cti_gpu_function *read =
        cti_gpu_find(&read_indexed_code, "T=%s WIDTH=%d",
                     is_wide ? "i32" : cti_gpu_bits_type(dtype), is_wide ? WIDEST_ACCESS / 4 : 1);
    CTI_TRY(CTI_GPU_LAUNCH(read, cti_gpu_groups(p.walk.count), buffers, &p));
    return is_direct ? cti_gpu_check_fault() : CT_OK;
}

/* ---- Writing ---- */

typedef enum combination { LAST, SUM, PRODUCT, GREATEST_WINS, LEAST_WINS } combination;

/* False if the values of a line's updates are not evenly spaced. */
static bool walk_values(write_parameters *p, const plan *job, const cti_layout *values) {
    p->walk = (cti_gpu_walk){.count = 1};
    cti_gpu_walk updates = {.count = 1};
    for (int axis = job->rank - 1; axis >= 0; axis--) {
        const plain_axis *each = &job->axes[axis];
        if (each->is_update)
            cti_gpu_walk_add(&updates, each->size, values->strides[axis], 0, 0);
        cti_gpu_walk_add(&p->walk, each->size, each->is_update ? 0 : values->strides[axis],
                         each->table_step, each->place_step);
    }
    p->value_step = updates.axes[0].steps[0];
    return updates.rank <= 1;
}

static ct_status start_from(ct_tensor *output, ct_tensor *input) {
    return output == input || cti_same_elements(output, input) ? CT_OK
                                                               : cti_placed_copy(output, input);
}

static ct_status write_indexed(const request *ask, ct_tensor *input, ct_tensor *values,
                               combination how, bool forgets_table) {
    static const char *const names[] = {"LAST", "SUM", "PRODUCT", "GREATEST_WINS", "LEAST_WINS"};
    if (values->numel == 0)
        return start_from(ask->table, input);
    plan job;
    make_plan(&job, ask, &values->layout);
    ct_dtype dtype = values->layout.dtype;
    bool is_atomic = how == SUM && (dtype == CT_INT32 || dtype == CT_INT64);
    write_parameters p = {.updates = cti_divisor_of(job.updates),
                          .is_sorted = !is_atomic && job.updates > MOST_UNSORTED,
                          .forgets_table = forgets_table || how == LAST};
    CTI_GPU_HOLD(held);
    if (cti_may_share_memory(values, ask->table) || !walk_values(&p, &job, &values->layout)) {
        values = cti_gpu_hold_copy(&held, values, dtype);
        if (!values)
            return held.status;
        walk_values(&p, &job, &values->layout);
    }
    char *places = cti_gpu_hold_words(&held, job.places * (p.is_sorted ? 3 : 1)), *order = places;
    CTI_TRY(held.status);
    CTI_TRY(find_places(&job, places));
    if (p.is_sorted) {
        const char *unsorted = places;
        places += 8 * job.places;
        order += 16 * job.places;
        CTI_TRY(cti_gpu_sort(unsorted, (cti_along){job.places / job.updates, job.updates, 1},
                             (cti_ordering){.bytes = 8}, job.updates, order, places));
    }
    cti_gpu_function *write =
        is_atomic ? cti_gpu_find(&add_atomically_code, "T=%s", cti_gpu_type(dtype))
                  : cti_gpu_find(&write_indexed_code, "T=%s IS_FLOAT=%d %s=1",
                                 how == LAST ? cti_gpu_bits_type(dtype) : cti_gpu_type(dtype),
                                 how != LAST && cti_is_float(dtype), names[how]);
    if (!write)
        return cti_failed();
    CTI_TRY(start_from(ask->table, input));
    const void *buffers[] = {places, order, cti_data(values), cti_data(ask->table)};
    return cti_gpu_launch(write, cti_gpu_groups(p.walk.count), CTI_GPU_THREADS, buffers + is_atomic,
                          CTI_COUNT(buffers) - is_atomic, &p, sizeof p);
}

/* ---- The ops ---- */

static request along_one_axis(const cti_arg *args, ct_tensor *table) {
    return (request){.table = table,
                     .indices = &args[2].tensor,
                     .index_count = 1,
                     .axis = cti_arg_axis(&args[1], table->layout.rank),
                     .elementwise = true};
}

static request along_many_axes(const cti_arg *args, ct_tensor *table) {
    return (request){.table = table,
                     .indices = args[1].tensors,
                     .index_count = args[1].count,
                     .axis = cti_arg_axis(&args[2], table->layout.rank),
                     .wrap = args[3].integer};
}

static ct_status gather(const cti_arg *args, ct_tensor *const *outputs) {
    request ask = along_one_axis(args, args[0].tensor);
    return read_indexed(&ask, outputs[0]);
}

static ct_status scatter_values(const cti_arg *args, ct_tensor *const *outputs) {
    request ask = along_one_axis(args, outputs[0]);
    return write_indexed(&ask, args[0].tensor, args[3].tensor, args[4].integer ? SUM : LAST, false);
}

static ct_status take_indexed(const cti_arg *args, ct_tensor *const *outputs) {
    request ask = along_many_axes(args, args[0].tensor);
    return read_indexed(&ask, outputs[0]);
}

static ct_status put_indexed(const cti_arg *args, ct_tensor *const *outputs) {
    request ask = along_many_axes(args, outputs[0]);
    return write_indexed(&ask, args[0].tensor, args[4].tensor, args[5].integer ? SUM : LAST, false);
}

static ct_status fold_at(const cti_arg *args, ct_tensor *const *outputs) {
    request ask = {.table = outputs[0], .indices = &args[1].tensor, .index_count = 1};
    combination how = args[3].integer == CT_FOLD_PROD   ? PRODUCT
                      : args[3].integer == CT_FOLD_AMAX ? GREATEST_WINS
                                                        : LEAST_WINS;
    return write_indexed(&ask, args[0].tensor, args[2].tensor, how, !args[4].integer);
}

const cti_kernel cti_gpu_indexing_kernels[] = {
    {"gather", NULL, gather},
    {"scatter_values", NULL, scatter_values},
    {"take_indexed", NULL, take_indexed},
    {"put_indexed", NULL, put_indexed},
    {"fold_at", NULL, fold_at},
    {0},
};
