/* Stable sorting, by the bytes of keys that have the order of the values, and searching what is
 * sorted. */
#include "backend/cpu/along.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/split.h"
#include "backend/cpu/stage.h"
#include "base/numbers.h"
#include "tensor/half.h"
#include <math.h>
#include <string.h>

enum { RADIX = 256, MAX_INSERTION_LENGTH = 48 };
/* Past these, it is quicker to start from the top of the keys, and sort each bucket by itself. */
enum { MAX_BYTE_PASSES = 4, MAX_CACHED_LENGTH = 1 << 15 };

typedef struct entry {
    uint64_t key;
    int64_t position;
} entry;

typedef struct sort_job {
    cti_along along;
    ct_dtype dtype; /* a computing type other than bool */
    bool descending;
    const void *input;
    int64_t *output;
    int64_t wanted; /* positions of each line */
    int64_t room;   /* for entries that are sorted together */
    entry *scratch; /* twice that for each worker */
} sort_job;

/* Adding 0 makes -0 equal to 0. */
static inline uint64_t key_at(const void *input, ct_dtype dtype, int64_t at) {
    const uint64_t sign = (uint64_t)1 << 63;
    if (dtype == CT_INT64)
        return ((const uint64_t *)input)[at] ^ sign;
    if (dtype == CT_FLOAT32) {
        float value = ((const float *)input)[at] + 0.0F;
        uint32_t bits = cti_float_bits(value);
        return isnan(value) ? UINT32_MAX : bits ^ (-(bits >> 31) | (uint32_t)(sign >> 32));
    }
    double value = ((const double *)input)[at] + 0.0;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? UINT64_MAX : bits ^ (-(bits >> 63) | sign);
}

static void sort_by_insertion(entry *entries, int64_t length) {
    for (int64_t i = 1; i < length; i++) {
        entry moved = entries[i];
        int64_t at = i;
        for (; at > 0 && entries[at - 1].key > moved.key; at--)
            entries[at] = entries[at - 1];
        entries[at] = moved;
    }
}

/* Copies the entries in the order of one byte of their keys, and says where each value of it ends.
 */
static void distribute(entry *to, const entry *from, int64_t length, int shift,
                       int64_t ends[RADIX]) {
    memset(ends, 0, RADIX * sizeof *ends);
    for (int64_t i = 0; i < length; i++)
        ends[(from[i].key >> shift) % RADIX]++;
    for (int64_t digit = 0, before = 0; digit < RADIX; digit++) {
        int64_t count = ends[digit];
        ends[digit] = before;
        before += count;
    }
    for (int64_t i = 0; i < length; i++)
        to[ends[(from[i].key >> shift) % RADIX]++] = from[i];
}

static entry *sort_entries(entry *entries, entry *spare, int64_t length, bool may_share);

typedef struct buckets {
    entry *entries, *spare;
    int64_t ends[RADIX];
} buckets;

/* Each level takes a byte off the keys, so this recurses at most eight deep. */
static void sort_buckets(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const buckets *job = context;
    for (int64_t digit = begin; digit < end; digit++) {
        int64_t first = digit > 0 ? job->ends[digit - 1] : 0, length = job->ends[digit] - first;
        entry *own = job->entries + first;
        if (length > 1 && sort_entries(own, job->spare + first, length, false) != own)
            memcpy(own, job->spare + first, (size_t)length * sizeof *own);
    }
}

/* Returns whichever array holds the result. Bytes that all keys share take no pass. */
static entry *sort_by_bytes(entry *entries, entry *spare, int64_t length, bool may_share) {
    uint64_t varying = 0;
    for (int64_t i = 1; i < length; i++)
        varying |= entries[i].key ^ entries[0].key;
    int passes = 0;
    for (int shift = 0; shift < 64; shift += 8)
        passes += (varying >> shift) % RADIX != 0;
    buckets job;
    if (passes > (length > MAX_CACHED_LENGTH ? 1 : MAX_BYTE_PASSES)) {
        job.entries = spare;
        job.spare = entries;
        distribute(spare, entries, length, 56 - __builtin_clzll(varying), job.ends);
        cti_run_split(cti_split_items(RADIX, may_share ? 10 * (double)length / RADIX : 0),
                      sort_buckets, &job);
        return spare;
    }
    for (int shift = 0; shift < 64; shift += 8) {
        if ((varying >> shift) % RADIX == 0)
            continue;
        distribute(spare, entries, length, shift, job.ends);
        entry *sorted = spare;
        spare = entries;
        entries = sorted;
    }
    return entries;
}

/* Returns whichever array holds the result. With `may_share`, other threads may help. */
static entry *sort_entries(entry *entries, entry *spare, int64_t length, bool may_share) {
    if (length > MAX_INSERTION_LENGTH)
        return sort_by_bytes(entries, spare, length, may_share);
    sort_by_insertion(entries, length);
    return entries;
}

/* Where only the first few are wanted, entries gather until the room is full. The worse ones are
 * then dropped, and the last that stays is a bar for the rest to pass. */
static inline __attribute__((always_inline)) const entry *
sort_line(const sort_job *job, ct_dtype dtype, int64_t first, entry *entries) {
    int64_t length = job->along.length, inner = job->along.inner, room = job->room;
    uint64_t flip = job->descending ? UINT64_MAX : 0;
    for (int64_t i = 0; i < room; i++)
        entries[i] = (entry){key_at(job->input, dtype, first + i * inner) ^ flip, i};
    for (int64_t filled = room, next = room;;) {
        const entry *sorted =
            sort_entries(entries, entries + room, filled, job->along.outer * inner == 1);
        if (next == length)
            return sorted;
        filled = job->wanted;
        if (sorted != entries)
            memcpy(entries, sorted, (size_t)filled * sizeof *entries);
        for (uint64_t bar = entries[filled - 1].key; next < length && filled < room; next++) {
            uint64_t key = key_at(job->input, dtype, first + next * inner) ^ flip;
            if (key < bar)
                entries[filled++] = (entry){key, next};
        }
    }
}

static void sort_lines(void *context, int64_t begin, int64_t end, int worker) {
    const sort_job job = *(const sort_job *)context;
    int64_t inner = job.along.inner;
    entry short_line[MAX_INSERTION_LENGTH];
    entry *entries = job.scratch ? job.scratch + 2 * job.room * worker : short_line;
    for (int64_t line = begin, outer = begin / inner, column = begin % inner; line < end; line++) {
        int64_t first = outer * job.along.length * inner + column;
        const entry *sorted = job.dtype == CT_FLOAT32 ? sort_line(&job, CT_FLOAT32, first, entries)
                                                      : sort_line(&job, job.dtype, first, entries);
        for (int64_t i = 0; i < job.wanted; i++)
            job.output[(outer * job.wanted + i) * inner + column] = sorted[i].position;
        if (++column == inner) {
            column = 0;
            outer++;
        }
    }
}

/* The output may be shorter than the input along the axis, and then has the first positions. */
static ct_status sort_order(const cti_arg *args, ct_tensor *const *outputs) {
    ct_tensor *input = args[0].tensor;
    ct_dtype dtype = input->layout.dtype;
    int axis = cti_arg_axis(&args[1], input->layout.rank);
    sort_job job = {.along = cti_along_axes(&input->layout, (cti_axes)1 << axis),
                    .dtype = cti_is_float(dtype) ? cti_compute_dtype(dtype) : CT_INT64,
                    .descending = args[2].integer,
                    .output = cti_data(outputs[0])};
    job.wanted = cti_along_axes(&outputs[0]->layout, (cti_axes)1 << axis).length;
    job.room = cti_min(job.along.length, 2 * job.wanted);
    cti_split split =
        cti_split_items(job.along.outer * job.along.inner, 10 * (double)job.along.length);
    cti_stage stage;
    cti_stage_begin(&stage);
    job.input = cti_stage_input(&stage, input, job.dtype);
    if (job.room > MAX_INSERTION_LENGTH)
        job.scratch = cti_stage_scratch(&stage, job.room * split.workers, 2 * sizeof(entry));
    if (stage.status == CT_OK)
        cti_run_split(split, sort_lines, &job);
    return cti_stage_end(&stage);
}

typedef struct search_job {
    ct_dtype dtype;
    bool right;
    int64_t length, values_per_line;
    const void *sorted, *values;
    int64_t *output;
} search_job;

static void search_values(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const search_job job = *(const search_job *)context;
    for (int64_t i = begin; i < end; i++) {
        uint64_t key = key_at(job.values, job.dtype, i);
        int64_t first = i / job.values_per_line * job.length, low = 0;
        for (int64_t left = job.length; left > 0; left /= 2) {
            uint64_t middle = key_at(job.sorted, job.dtype, first + low + left / 2);
            low += (job.right ? middle <= key : middle < key) ? left - left / 2 : 0;
        }
        job.output[i] = low;
    }
}

static ct_status sorted_places(const cti_arg *args, ct_tensor *const *outputs) {
    ct_tensor *sorted = args[0].tensor, *values = args[1].tensor;
    int last = sorted->layout.rank - 1;
    ct_dtype dtype = sorted->layout.dtype;
    search_job job = {.dtype = cti_is_float(dtype) ? cti_compute_dtype(dtype) : CT_INT64,
                      .right = args[2].integer,
                      .length = sorted->layout.shape[last],
                      .values_per_line = last > 0 ? values->layout.shape[last] : values->numel,
                      .output = cti_data(outputs[0])};
    cti_stage stage;
    cti_stage_begin(&stage);
    job.sorted = cti_stage_input(&stage, sorted, job.dtype);
    job.values = cti_stage_input(&stage, values, job.dtype);
    if (stage.status == CT_OK)
        cti_run_split(cti_split_items(values->numel, 3 * log2((double)job.length + 2)),
                      search_values, &job);
    return cti_stage_end(&stage);
}

const cti_kernel cti_cpu_sort_kernels[] = {
    {"sort_order", NULL, sort_order},
    {"sorted_places", NULL, sorted_places},
    {0},
};
