#include "io/profile_table.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "base/profile.h"
#include <inttypes.h>
#include <stdlib.h>

enum { WIDEST_NAME_COLUMN = 56, ESCAPE_WIDTH = 4 };

static const double mebibyte = 1 << 20;

static bool is_control(char byte) {
    return (unsigned char)byte < ' ' || byte == '\x7f';
}

/* In characters, once it is escaped. */
static int64_t name_width(const char *name) {
    int64_t width = 0;
    for (; *name; name++)
        width += is_control(*name) ? ESCAPE_WIDTH : (*name & 0xC0) != 0x80;
    return width;
}

/* A label cannot break a line, or send a terminal a command. */
static void add_name(cti_buffer *buffer, const char *name, int64_t width) {
    for (const char *byte = name; *byte; byte++) {
        if (is_control(*byte))
            cti_buffer_printf(buffer, "\\x%02x", (unsigned)*byte);
        else
            cti_buffer_add(buffer, byte, 1);
    }
    cti_buffer_repeat(buffer, ' ', (int)cti_max(width - name_width(name), 0));
}

static double ratio(double amount, int64_t nanoseconds) {
    return nanoseconds > 0 ? amount / (double)nanoseconds : 0;
}

static void add_row(cti_buffer *buffer, const ct_profile_entry *row, int64_t all_nanoseconds) {
    double calls = (double)cti_max(row->calls, 1);
    cti_buffer_printf(
        buffer, " %8" PRId64 " %10.3f %6.1f %10.3f %12.2f %8.1f %7.1f %7.0f %7d %9.1f", row->calls,
        1e-6 * (double)row->self_nanoseconds,
        100 * ratio((double)row->self_nanoseconds, all_nanoseconds),
        1e-6 * (double)row->nanoseconds, 1e-3 * (double)row->nanoseconds / calls,
        ratio(row->flops, row->nanoseconds), ratio(row->bytes, row->nanoseconds),
        (double)row->tasks / calls, row->threads, (double)row->peak_memory / mebibyte);
    cti_buffer_printf(buffer, "%s%s\n", *row->shapes ? "  " : "", row->shapes);
}

void cti_format_profile(cti_buffer *buffer, const ct_profile_entry *rows, int64_t count,
                        const ct_profile_entry *total) {
    int64_t width = name_width("Name");
    bool has_shapes = false;
    for (int64_t i = 0; i < count; i++) {
        width = cti_max(width, cti_min(name_width(rows[i].name), WIDEST_NAME_COLUMN));
        has_shapes |= *rows[i].shapes != '\0';
    }
    add_name(buffer, "Name", width);
    cti_buffer_printf(buffer, " %8s %10s %6s %10s %12s %8s %7s %7s %7s %9s%s\n", "Calls", "Self ms",
                      "Self %", "Total ms", "us per call", "GFLOP/s", "GB/s", "Tasks", "Threads",
                      "Peak MiB", has_shapes ? "  Input shapes" : "");
    for (int64_t i = 0; i < count; i++) {
        add_name(buffer, rows[i].name, width);
        add_row(buffer, &rows[i], total->self_nanoseconds);
    }
    cti_buffer_printf(buffer, "Self time in all: %.3f ms of %.3f ms. Peak memory: %.1f MiB.\n",
                      1e-6 * (double)total->self_nanoseconds, 1e-6 * (double)total->nanoseconds,
                      (double)total->peak_memory / mebibyte);
}

static int by_falling_self_time(const void *first, const void *second) {
    const ct_profile_entry *a = first, *b = second;
    return (a->self_nanoseconds < b->self_nanoseconds) -
           (a->self_nanoseconds > b->self_nanoseconds);
}

static ct_status format_sorted(cti_buffer *buffer, const ct_profile *profile) {
    CTI_TRY(cti_check_profile("profile_table", profile));
    size_t count = 0;
    while (ct_profile_row(profile, (int64_t)count))
        count++;
    ct_profile_entry *rows = cti_alloc(count * sizeof *rows);
    if (!rows)
        return cti_name_error("profile_table");
    for (size_t i = 0; i < count; i++)
        rows[i] = *ct_profile_row(profile, (int64_t)i);
    qsort(rows, count, sizeof *rows, by_falling_self_time);
    cti_format_profile(buffer, rows, (int64_t)count, ct_profile_total(profile));
    cti_free(rows, count * sizeof *rows);
    return buffer->failed ? cti_name_error("profile_table") : CT_OK;
}

int64_t ct_profile_table(const ct_profile *profile, char *text, size_t capacity) {
    cti_buffer buffer = {0};
    return cti_buffer_hand_over(&buffer, format_sorted(&buffer, profile), text, capacity);
}
