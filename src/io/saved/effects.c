#include "io/saved/effects.h"

#include "base/c_locale.h"
#include "base/numbers.h"
#include "compiler/limits.h"
#include "dispatch/trace/trace.h"
#include "io/format.h"
#include "io/saved/words.h"
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NUMBER_BYTES = 512, DOUBLE_DIGITS = 17 }; /* the first holds DBL_MAX with 99 decimals */

typedef struct saved_effect {
    cti_effect effect;
    const cti_printer *printer;
} saved_effect;

/* A part of Python's language for numbers: [+][0][width][.precision][type]. */
typedef struct place {
    bool is_number, has_plus, has_zeros;
    int width, precision;
    char type;
} place;

const char *cti_failure_word(ct_status status) {
    static const char *const words[] = {[CT_ERROR_VALUE] = "value",
                                        [CT_ERROR_STATE] = "state",
                                        [CT_ERROR_COMPILE] = "compile",
                                        [CT_ERROR_CHECK] = "check"};
    return (int)status < CTI_COUNT(words) ? words[status] : NULL;
}

static bool skip(const char **at, char wanted) {
    bool found = **at == wanted;
    *at += found;
    return found;
}

static int read_two_digits(const char **at) {
    int number = 0;
    for (int i = 0; i < 2 && **at >= '0' && **at <= '9'; i++)
        number = 10 * number + *(*at)++ - '0';
    return number;
}

/* Goes on to the next place or the end, and adds the text before it to `out`, if there is one. */
static bool find_place(const char **at, cti_buffer *out) {
    for (; **at; ++*at) {
        bool is_brace = **at == '{' || **at == '}';
        if (is_brace && (*at)[1] != **at)
            return true;
        *at += is_brace;
        if (out)
            cti_buffer_add(out, *at, 1);
    }
    return false;
}

static bool read_place(const char **at, place *p) {
    *p = (place){.precision = -1};
    if (!skip(at, '{'))
        return false;
    p->is_number = skip(at, ':');
    if (p->is_number) {
        p->has_plus = skip(at, '+');
        p->has_zeros = skip(at, '0');
        p->width = read_two_digits(at);
        if (skip(at, '.'))
            p->precision = read_two_digits(at);
        if (**at && strchr("defg%", **at))
            p->type = *(*at)++;
    }
    return skip(at, '}') && (p->precision < 0 || (p->type && p->type != 'd'));
}

/* As Python's repr. */
static void write_shortest(char *text, double number) {
    int decimals = 0;
    do
        (void)snprintf(text, NUMBER_BYTES, "%.*e", decimals, number);
    while (isfinite(number) && strtod(text, NULL) != number && ++decimals < DOUBLE_DIGITS);
    int exponent = isfinite(number) ? (int)strtol(strchr(text, 'e') + 1, NULL, 10) : 0;
    if (exponent >= -4 && exponent < 16)
        (void)snprintf(text, NUMBER_BYTES, "%.*f", (int)cti_max(decimals - exponent, 1), number);
}

static void write_real(char *text, const place *p, double number) {
    locale_t hosts = cti_enter_c_locale();
    int precision = p->precision < 0 ? 6 : p->precision;
    number = isnan(number) ? fabs(number) : p->type == '%' ? 100 * number : number;
    if (!p->type)
        write_shortest(text, number);
    else if (p->type == 'e' || p->type == 'g')
        (void)snprintf(text, NUMBER_BYTES, p->type == 'e' ? "%.*e" : "%.*g", precision, number);
    else
        (void)snprintf(text, NUMBER_BYTES, p->type == 'f' ? "%.*f" : "%.*f%%", precision, number);
    cti_leave_c_locale(hosts);
}

static ct_status add_number(cti_buffer *out, const place *p, const ct_tensor *tensor) {
    char text[NUMBER_BYTES];
    if (cti_is_float(tensor->layout.dtype) || (p->type && p->type != 'd')) {
        double real;
        CTI_TRY(cti_read_float(tensor, &real));
        write_real(text, p, real);
    } else {
        int64_t integer;
        CTI_TRY(cti_read_int(tensor, &integer));
        if (tensor->layout.dtype == CT_BOOL && !p->type && !p->width && !p->has_plus)
            (void)snprintf(text, sizeof text, "%s", integer ? "True" : "False");
        else
            (void)snprintf(text, sizeof text, "%" PRId64, integer);
    }
    const char *sign = text[0] == '-' ? "-" : p->has_plus ? "+" : "";
    const char *digits = text + (text[0] == '-');
    int padding = p->width - (int)(strlen(sign) + strlen(digits));
    cti_buffer_repeat(out, ' ', p->has_zeros ? 0 : padding);
    cti_put(out, sign);
    cti_buffer_repeat(out, '0', p->has_zeros ? padding : 0);
    cti_put(out, digits);
    return CT_OK;
}

static ct_status deliver(const saved_effect *own, cti_buffer *text, ct_tensor *const *tensors) {
    cti_put(text, "");
    place p;
    for (const char *at = own->effect.text; find_place(&at, text) && read_place(&at, &p); tensors++)
        CTI_TRY(p.is_number ? add_number(text, &p, *tensors)
                            : cti_format_tensor(text, *tensors, NULL));
    if (text->failed)
        return CT_ERROR_MEMORY;
    if (own->effect.failure != CT_OK)
        return cti_fail(own->effect.failure, "%.*s", (int)text->length, text->text);
    const cti_printer *printer = own->printer;
    return printer->sink ? printer->sink(printer->context, text->text, text->length)
                         : cti_print_line(text);
}

static ct_status run(cti_effect *effect, ct_tensor *const *tensors, int count) {
    (void)count;
    cti_run_limits *limits = cti_current_limits;
    cti_current_limits = NULL; /* the sink may run graphs of its own */
    cti_buffer text = {0};
    ct_status status = deliver((saved_effect *)effect, &text, tensors);
    cti_buffer_free(&text);
    cti_current_limits = limits;
    if (status != CT_OK && status != ct_error_status())
        ct_set_error(status, "the print sink failed without a message");
    return status;
}

static bool fits(const place *p, const cti_layout *layout) {
    return !p->is_number || (cti_product(layout->shape, layout->rank) == 1 &&
                             (p->type != 'd' || !cti_is_float(layout->dtype)));
}

cti_effect *cti_new_saved_effect(cti_pool *pool, const cti_statement *statement, const char *format,
                                 ct_status failure, const cti_printer *printer) {
    int used = 0;
    bool is_sound = true;
    place p;
    for (const char *at = format; is_sound && find_place(&at, NULL); used++)
        is_sound = read_place(&at, &p) && used < statement->operands.count &&
                   fits(&p, statement->operands.items[used].layout);
    if (!is_sound || used != statement->operands.count)
        return cti_fail_null(CT_ERROR_VALUE, "a format is wrong, or does not fit its values");
    saved_effect own = {{.name = failure == CT_OK ? "print" : "fail",
                         .text = format,
                         .run = run,
                         .failure = failure},
                        printer};
    return cti_pool_copy(pool, &own, sizeof own);
}

ct_status cti_trace_saved_effect(bool raises, const char *format, ct_tensor *const *tensors,
                                 int count) {
    cti_trace *trace = cti_current_trace;
    if (!trace)
        return cti_fail(CT_ERROR_STATE, "nothing is being traced");
    cti_effect effect = {.name = raises ? CTI_SAVED_RAISE : CTI_SAVED_PRINT,
                         .text = cti_intern_name(trace, format)};
    cti_effect *kept = effect.text ? cti_pool_copy(trace->pool, &effect, sizeof effect) : NULL;
    return kept ? cti_trace_effect(kept, tensors, count) : CT_ERROR_MEMORY;
}
