#include "io/table.h"

#include "base/memory.h"
#include "base/numbers.h"
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const type_names[CTI_DTYPE_COUNT] = {
    [CT_BOOL] = "BOOL",   [CT_UINT8] = "U8",    [CT_INT8] = "I8",     [CT_INT16] = "I16",
    [CT_INT32] = "I32",   [CT_INT64] = "I64",   [CT_FLOAT16] = "F16", [CT_BFLOAT16] = "BF16",
    [CT_FLOAT32] = "F32", [CT_FLOAT64] = "F64",
};

cti_text cti_quoted(const char *text) {
    cti_text result = {"'"};
    size_t length = 1;
    const unsigned char *next = (const unsigned char *)text;
    for (; *next && length < sizeof result.text / 2; next++) {
        bool is_high_control = next[0] == 0xc2 && next[1] >= 0x80 && next[1] < 0xa0; /* in UTF-8 */
        next += is_high_control;
        if (*next < ' ' || *next == 0x7f || is_high_control)
            length += (size_t)snprintf(result.text + length, sizeof "\\x00", "\\x%02x", *next);
        else
            result.text[length++] = (char)*next;
    }
    (void)snprintf(result.text + length, sizeof "...'", "%s'", *next ? "..." : "");
    return result;
}

static size_t table_bytes(size_t count) {
    return count * (sizeof(cti_entry) + sizeof(cti_entry *));
}

ct_status cti_contents_init(cti_contents *table, size_t count) {
    *table = (cti_contents){.entries = cti_alloc(table_bytes(count))};
    if (!table->entries)
        return CT_ERROR_MEMORY;
    memset(table->entries, 0, table_bytes(count));
    table->count = count;
    table->by_name = (cti_entry **)(table->entries + count);
    for (size_t i = 0; i < count; i++)
        table->by_name[i] = &table->entries[i];
    return CT_OK;
}

void cti_contents_free(cti_contents *table) {
    cti_free(table->entries, table_bytes(table->count));
    *table = (cti_contents){0};
}

static int compare_names(const void *a, const void *b) {
    return strcmp((*(cti_entry *const *)a)->name, (*(cti_entry *const *)b)->name);
}

static int compare_places(const void *a, const void *b) {
    const cti_entry *first = *(cti_entry *const *)a, *second = *(cti_entry *const *)b;
    if (first->begin != second->begin)
        return first->begin < second->begin ? -1 : 1;
    return (first->end > second->end) - (first->end < second->end);
}

static ct_status index_names(cti_contents *table) {
    qsort((void *)table->by_name, table->count, sizeof *table->by_name, compare_names);
    for (size_t i = 1; i < table->count; i++)
        if (strcmp(table->by_name[i - 1]->name, table->by_name[i]->name) == 0)
            return cti_fail(CT_ERROR_VALUE, "two tensors have the name %s",
                            cti_quoted(table->by_name[i]->name).text);
    return CT_OK;
}

const cti_entry *cti_find_entry(const cti_contents *table, const char *name) {
    const cti_entry *wanted = &(cti_entry){.name = name};
    cti_entry *const *found =
        (cti_entry *const *)bsearch((const void *)&wanted, (const void *)table->by_name,
                                    table->count, sizeof wanted, compare_names);
    return found ? *found
                 : cti_fail_null(CT_ERROR_VALUE, "the file has no tensor named %s",
                                 cti_quoted(name).text);
}

static bool find_dtype(const char *type, ct_dtype *dtype) {
    for (int i = 0; i < CTI_DTYPE_COUNT; i++)
        if (strcmp(type, type_names[i]) == 0) {
            *dtype = (ct_dtype)i;
            return true;
        }
    return false;
}

ct_status cti_entry_dtype(const cti_entry *entry, ct_dtype *dtype) {
    if (find_dtype(entry->type, dtype))
        return CT_OK;
    return cti_fail(CT_ERROR_DTYPE, "the tensor %s has the dtype %s, which Cotan lacks",
                    cti_quoted(entry->name).text, cti_quoted(entry->type).text);
}

ct_status cti_refuse_entry(const char *name) {
    return cti_fail(CT_ERROR_VALUE,
                    "the header is damaged: %s needs a dtype, a shape and two data_offsets",
                    cti_quoted(name).text);
}

static ct_status check_version(const char *version) {
    if (!version)
        return CT_OK;
    size_t digits = strspn(version, "0123456789");
    if (digits == 0 || version[digits] || version[0] == '0')
        return cti_fail(CT_ERROR_VALUE, "the header is damaged: %s is no version of the format",
                        cti_quoted(version).text);
    if (strtol(version, NULL, 10) > CTI_FORMAT_VERSION)
        return cti_fail(CT_ERROR_UNSUPPORTED,
                        "the file has version %.20s of the format, but this Cotan reads up to "
                        "version %d; use a newer Cotan",
                        version, CTI_FORMAT_VERSION);
    return CT_OK;
}

static ct_status check_entry(const cti_entry *entry) {
    int rank = (int)cti_min(entry->rank, INT32_MAX);
    if (cti_check_shape(rank, entry->shape) != CT_OK) {
        cti_report(CT_ERROR_VALUE, "%s", ct_error());
        return cti_add_error_context("the tensor %s", cti_quoted(entry->name).text);
    }
    if (entry->begin < 0 || entry->end < entry->begin)
        return cti_refuse_entry(entry->name);
    ct_dtype dtype;
    if (!find_dtype(entry->type, &dtype))
        return CT_OK; /* it is refused when it is read, so that the others can be */
    int64_t bytes = cti_product(entry->shape, rank) * (int64_t)cti_itemsize(dtype);
    if (bytes == entry->end - entry->begin)
        return CT_OK;
    return cti_fail(CT_ERROR_VALUE,
                    "the header is damaged: %s is %s %s, which takes %" PRId64
                    " bytes, not %" PRId64,
                    cti_quoted(entry->name).text, ct_dtype_name(dtype),
                    cti_shape_text(rank, entry->shape).text, bytes, entry->end - entry->begin);
}

/* Without gaps or overlaps, the tensors take no more memory than the file has bytes. */
static ct_status check_coverage(cti_contents *table, int64_t data_bytes) {
    qsort((void *)table->by_name, table->count, sizeof *table->by_name, compare_places);
    int64_t covered = 0;
    for (size_t i = 0; i < table->count; i++) {
        const cti_entry *entry = table->by_name[i];
        if (entry->begin != covered)
            return cti_fail(CT_ERROR_VALUE, "the header is damaged: the data of %s %s",
                            cti_quoted(entry->name).text,
                            entry->begin < covered ? "overlaps another's" : "follows a gap");
        covered = entry->end;
    }
    if (covered > data_bytes)
        return cti_fail(CT_ERROR_VALUE,
                        "the file is truncated: it has %" PRId64 " of its tensors' %" PRId64
                        " bytes",
                        data_bytes, covered);
    if (covered < data_bytes)
        return cti_fail(CT_ERROR_VALUE,
                        "the file is damaged: %" PRId64 " bytes follow its last tensor",
                        data_bytes - covered);
    return CT_OK;
}

ct_status cti_contents_check(cti_contents *table, int64_t data_bytes, const char *version) {
    CTI_TRY(check_version(version));
    for (size_t i = 0; i < table->count; i++)
        CTI_TRY(check_entry(&table->entries[i]));
    CTI_TRY(check_coverage(table, data_bytes));
    return index_names(table);
}

ct_status cti_contents_plan(cti_contents *table, ct_tensor *const *tensors) {
    int64_t position = 0;
    /* The widest elements go first, which keeps each tensor aligned for readers that map it. */
    for (size_t width = sizeof(int64_t); width > 0; width /= 2)
        for (size_t i = 0; i < table->count; i++) {
            const cti_layout *layout = &tensors[i]->layout;
            cti_entry *entry = &table->entries[i];
            if (cti_itemsize(layout->dtype) != width)
                continue;
            if (strcmp(entry->name, CTI_METADATA_NAME) == 0)
                return cti_fail(CT_ERROR_VALUE, "no tensor can have the name " CTI_METADATA_NAME);
            entry->type = type_names[layout->dtype];
            entry->rank = layout->rank;
            memcpy(entry->shape, layout->shape, (size_t)layout->rank * sizeof *layout->shape);
            entry->begin = position;
            if (__builtin_add_overflow(position, tensors[i]->numel * (int64_t)width, &position))
                return cti_fail(CT_ERROR_SHAPE, "the tensors are too large for one file");
            entry->end = position;
        }
    return index_names(table);
}
