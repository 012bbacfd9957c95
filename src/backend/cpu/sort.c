/* Stable sorting, by the bytes of keys that have the order of the values. */
#include "backend/cpu/along.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/split.h"
#include "backend/cpu/stage.h"
#include "tensor/half.h"
#include <math.h>

enum { RADIX = 256, MAX_INSERTION_LENGTH = 48 };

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
    entry *scratch; /* two lines for each worker */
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

/* Returns whichever array holds the result. Bytes that all keys share take no pass. */
static entry *sort_by_bytes(entry *entries, entry *spare, int64_t length) {
    uint64_t varying = 0;
    for (int64_t i = 1; i < length; i++)
        varying |= entries[i].key ^ entries[0].key;
    for (int shift = 0; shift < 64; shift += 8) {
        if ((varying >> shift) % RADIX == 0)
            continue;
        int64_t next[RADIX] = {0};
        for (int64_t i = 0; i < length; i++)
            next[(entries[i].key >> shift) % RADIX]++;
        for (int64_t digit = 0, before = 0; digit < RADIX; digit++) {
            int64_t count = next[digit];
            next[digit] = before;
            before += count;
        }
        for (int64_t i = 0; i < length; i++)
            spare[next[(entries[i].key >> shift) % RADIX]++] = entries[i];
        entry *sorted = spare;
        spare = entries;
        entries = sorted;
    }
    return entries;
}

static void sort_lines(void *context, int64_t begin, int64_t end, int worker) {
    const sort_job job = *(const sort_job *)context;
    int64_t length = job.along.length, inner = job.along.inner;
    uint64_t flip = job.descending ? UINT64_MAX : 0;
    entry short_line[MAX_INSERTION_LENGTH];
    for (int64_t line = begin; line < end; line++) {
        int64_t first = line / inner * length * inner + line % inner;
        entry *entries = job.scratch ? job.scratch + 2 * length * worker : short_line;
        for (int64_t i = 0; i < length; i++)
            entries[i] = (entry){key_at(job.input, job.dtype, first + i * inner) ^ flip, i};
        if (job.scratch)
            entries = sort_by_bytes(entries, entries + length, length);
        else
            sort_by_insertion(entries, length);
        for (int64_t i = 0; i < length; i++)
            job.output[first + i * inner] = entries[i].position;
    }
}

static ct_status sort_order(const cti_arg *args, ct_tensor *const *outputs) {
    ct_tensor *input = args[0].tensor;
    ct_dtype dtype = input->layout.dtype;
    int axis = cti_arg_axis(&args[1], input->layout.rank);
    sort_job job = {.along = cti_along_axes(&input->layout, (cti_axes)1 << axis),
                    .dtype = cti_is_float(dtype) ? cti_compute_dtype(dtype) : CT_INT64,
                    .descending = args[2].integer,
                    .output = cti_data(outputs[0])};
    cti_split split =
        cti_split_items(job.along.outer * job.along.inner, 10 * (double)job.along.length);
    cti_stage stage;
    cti_stage_begin(&stage);
    job.input = cti_stage_input(&stage, input, job.dtype);
    if (job.along.length > MAX_INSERTION_LENGTH)
        job.scratch =
            cti_stage_scratch(&stage, job.along.length * split.workers, 2 * sizeof(entry));
    if (stage.status == CT_OK)
        cti_run_split(split, sort_lines, &job);
    return cti_stage_end(&stage);
}

const cti_kernel cti_cpu_sort_kernels[] = {{"sort_order", NULL, sort_order}, {0}};
