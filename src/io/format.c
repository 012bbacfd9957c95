/* Lays tensors out as PyTorch does, so that its users can read them at a glance. */
#include "io/format.h"

#include "backend/placed.h"
#include "base/c_locale.h"
#include "base/numbers.h"
#include "base/options.h"
#include "dispatch/history.h"
#include "tensor/tracing.h"
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MAX_PRECISION = 64, NUMBER_BYTES = 320 + MAX_PRECISION };

static const char opening[] = "tensor(";
enum { INDENT = sizeof opening - 1 };

static ct_format_options defaults = {.size = sizeof defaults,
                                     .precision = 4,
                                     .line_width = 80,
                                     .threshold = 1000,
                                     .edge_items = 3,
                                     .scientific = -1};

typedef struct formatter {
    const ct_tensor *tensor;
    ct_format_options options;
    cti_buffer *buffer;
    bool is_summary, all_whole, is_scientific;
    double least, greatest; /* of the finite magnitudes that are not 0 */
    int width;
} formatter;

static const void *element(const formatter *f, int64_t offset) {
    return (const char *)cti_data(f->tensor) +
           offset * (int64_t)cti_itemsize(f->tensor->layout.dtype);
}

/* The position that is shown after `position`. It skips the middle of a long axis. */
static int64_t next_shown(const formatter *f, int axis, int64_t position) {
    int64_t size = f->tensor->layout.shape[axis], edge = f->options.edge_items;
    return f->is_summary && size > 2 * edge && position + 1 == edge ? size - edge : position + 1;
}

static void visit_shown(formatter *f, void (*visit)(formatter *, const void *)) {
    const cti_layout *layout = &f->tensor->layout;
    int64_t position[CT_MAX_RANK] = {0};
    for (int axis = 0; axis >= 0;) {
        int64_t offset = 0;
        for (int i = 0; i < layout->rank; i++)
            offset += position[i] * layout->strides[i];
        visit(f, element(f, offset));
        for (axis = layout->rank - 1; axis >= 0; position[axis--] = 0) {
            position[axis] = next_shown(f, axis, position[axis]);
            if (position[axis] < layout->shape[axis])
                break;
        }
    }
}

static int write_number(const formatter *f, const void *at, char text[NUMBER_BYTES]) {
    ct_dtype dtype = f->tensor->layout.dtype;
    if (dtype == CT_BOOL)
        return snprintf(text, NUMBER_BYTES, "%s", cti_load_int(at, dtype) ? "True" : "False");
    if (!cti_is_float(dtype))
        return snprintf(text, NUMBER_BYTES, "%" PRId64, cti_load_int(at, dtype));
    double value = cti_load_float(at, dtype);
    if (!isfinite(value))
        return snprintf(text, NUMBER_BYTES, "%s",
                        isnan(value) ? "nan"
                        : value > 0  ? "inf"
                                     : "-inf");
    if (f->is_scientific)
        return snprintf(text, NUMBER_BYTES, "%.*e", f->options.precision, value);
    return snprintf(text, NUMBER_BYTES, "%#.*f", f->all_whole ? 0 : f->options.precision, value);
}

static bool sets_style(const formatter *f, const void *at) {
    double value = cti_load_float(at, f->tensor->layout.dtype);
    return !cti_is_float(f->tensor->layout.dtype) || (isfinite(value) && value != 0);
}

static void measure_range(formatter *f, const void *at) {
    double magnitude = fabs(cti_load_float(at, f->tensor->layout.dtype));
    if (!sets_style(f, at))
        return;
    f->all_whole &= magnitude == floor(magnitude);
    f->least = fmin(f->least, magnitude);
    f->greatest = fmax(f->greatest, magnitude);
}

static void measure_width(formatter *f, const void *at) {
    char text[NUMBER_BYTES];
    if (sets_style(f, at))
        f->width = (int)cti_max(f->width, write_number(f, at, text));
}

static void choose_style(formatter *f) {
    visit_shown(f, measure_range);
    bool is_wide = f->greatest > 1000 * f->least || f->greatest > 1e8 || f->least < 1e-4;
    f->is_scientific = f->options.scientific < 0 ? is_wide : f->options.scientific;
    visit_shown(f, measure_width);
}

static void add_number(const formatter *f, int64_t offset) {
    char text[NUMBER_BYTES];
    int length = write_number(f, element(f, offset), text);
    cti_buffer_repeat(f->buffer, ' ', f->width - length);
    cti_buffer_add(f->buffer, text, (size_t)length);
}

/* What goes before item `shown` of an axis, counting from 0. */
static void add_separator(const formatter *f, int axis, int64_t shown) {
    int inner_axes = f->tensor->layout.rank - 1 - axis;
    int64_t per_line = cti_max((f->options.line_width - INDENT - axis) / (f->width + 2), 1);
    if (shown == 0)
        return;
    bool breaks = inner_axes > 0 || shown % per_line == 0;
    cti_buffer_add(f->buffer, ",", 1);
    cti_buffer_repeat(f->buffer, '\n', breaks ? (int)cti_max(inner_axes, 1) : 0);
    cti_buffer_repeat(f->buffer, ' ', breaks ? INDENT + axis + 1 : 1);
}

static void add_axis(const formatter *f, int axis, int64_t offset) { /* NOLINT(misc-no-recursion) */
    const cti_layout *layout = &f->tensor->layout;
    if (axis == layout->rank) {
        add_number(f, offset);
        return;
    }
    cti_buffer_add(f->buffer, "[", 1);
    for (int64_t position = 0, shown = 0; position < layout->shape[axis] && !f->buffer->failed;) {
        add_separator(f, axis, shown++);
        add_axis(f, axis + 1, offset + position * layout->strides[axis]);
        int64_t next = next_shown(f, axis, position);
        if (next > position + 1) {
            add_separator(f, axis, shown++);
            cti_buffer_printf(f->buffer, "%s...", axis == layout->rank - 1 ? " " : "");
        }
        position = next;
    }
    cti_buffer_add(f->buffer, "]", 1);
}

/* Adds a note such as "dtype=cotan.int32", on a new line if this one is full. */
static void add_note(const formatter *f, size_t start, const char *before, const char *text,
                     const char *after) {
    size_t line = f->buffer->length;
    while (line > start && f->buffer->text[line - 1] != '\n')
        line--;
    size_t length = f->buffer->length - line + strlen(before) + strlen(text) + strlen(after) + 3;
    bool fits = length <= (size_t)f->options.line_width;
    cti_buffer_printf(f->buffer, ",%s%*s%s%s%s", fits ? "" : "\n", fits ? 1 : INDENT, "", before,
                      text, after);
}

static void add_notes(const formatter *f, size_t start, const ct_tensor *x) {
    ct_dtype dtype = x->layout.dtype;
    if (x->device != CTI_CPU)
        add_note(f, start, "device='", cti_devices[x->device]->name, "'");
    if (x->numel == 0 && x->layout.rank != 1) {
        cti_text shape = cti_shape_text(x->layout.rank, x->layout.shape);
        shape.text[strlen(shape.text) - 1] = '\0';
        add_note(f, start, "size=(", shape.text + 1, ")");
    }
    bool is_implied = dtype == ct_get_default_dtype() ||
                      (x->numel > 0 && (dtype == CT_INT64 || dtype == CT_BOOL));
    if (!is_implied)
        add_note(f, start, "dtype=cotan.", ct_dtype_name(dtype), "");
    const char *history = x->node ? cti_node_name(cti_node_of(x)) : NULL;
    if (history)
        add_note(f, start, "grad_fn=<", history, ">");
    else if (x->node)
        add_note(f, start, "requires_grad=True", "", "");
}

static ct_status read_options(const char *function, ct_format_options *chosen,
                              const ct_format_options *given) {
    *chosen = defaults;
    CTI_TRY(cti_read_options(function, chosen, sizeof *chosen, given));
    if (chosen->precision >= 0 && chosen->precision <= MAX_PRECISION && chosen->line_width > 0 &&
        chosen->threshold >= 0 && chosen->edge_items > 0)
        return CT_OK;
    return cti_fail(CT_ERROR_VALUE,
                    "%s: the precision must be from 0 to %d, the threshold at least 0, and the "
                    "line width and edge items positive",
                    function, MAX_PRECISION);
}

/* `values` has the elements of `x`, on the CPU. */
static ct_status format(cti_buffer *buffer, const ct_tensor *x, const ct_tensor *values,
                        const ct_format_options *options) {
    formatter f = {
        .tensor = values, .buffer = buffer, .all_whole = true, .least = INFINITY, .width = 1};
    CTI_TRY(read_options("format", &f.options, options));
    f.is_summary = x->numel > f.options.threshold;
    locale_t hosts = cti_enter_c_locale();
    size_t start = buffer->length;
    cti_buffer_printf(buffer, "%s%s", opening, x->numel == 0 ? "[]" : "");
    if (x->numel > 0) {
        choose_style(&f);
        add_axis(&f, 0, 0);
    }
    add_notes(&f, start, x);
    cti_buffer_add(buffer, ")", 1);
    cti_leave_c_locale(hosts);
    return buffer->failed ? cti_name_error("format") : CT_OK;
}

ct_status cti_format_tensor(cti_buffer *buffer, ct_tensor *x, const ct_format_options *options) {
    CTI_TRY(cti_check_and_refresh("format", x));
    ct_tensor *values = cti_require_values(x) == CT_OK ? cti_brought_to(CTI_CPU, x) : NULL;
    ct_status status = values ? format(buffer, x, values, options) : cti_name_error("format");
    cti_unref(values);
    return status;
}

int64_t ct_format(ct_tensor *x, char *text, size_t capacity, const ct_format_options *options) {
    cti_buffer buffer = {0};
    return cti_buffer_hand_over(&buffer, cti_format_tensor(&buffer, x, options), text, capacity);
}

void ct_format_options_init(ct_format_options *options, size_t size) {
    cti_write_options(options, size, &defaults, sizeof defaults);
}

ct_status ct_set_format_options(const ct_format_options *options) {
    ct_format_options chosen;
    CTI_TRY(read_options("set_format_options", &chosen, options));
    defaults = chosen;
    defaults.size = sizeof defaults;
    return CT_OK;
}
