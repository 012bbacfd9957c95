#include "io/saved/words.h"

#include "io/table.h"
#include <inttypes.h>
#include <string.h>

static const char hex_digits[] = "0123456789abcdef";

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_in_word(char c) {
    return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

static int hex_value(char c) {
    return is_digit(c) ? c - '0' : c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

static bool is_printable(char c) {
    return c >= ' ' && c <= '~';
}

char cti_peek(cti_scanner *scanner) {
    while (*scanner->at == ' ')
        scanner->at++;
    return *scanner->at;
}

bool cti_take(cti_scanner *scanner, const char *word) {
    size_t length = strlen(word);
    if (cti_peek(scanner) != *word || strncmp(scanner->at, word, length) != 0 ||
        (is_in_word(*word) && is_in_word(scanner->at[length])))
        return false;
    scanner->at += length;
    return true;
}

void cti_report_word(cti_scanner *scanner, const char *wanted) {
    bool has_ended = cti_at_line_end(scanner);
    char found[24] = {0};
    for (size_t i = 0; i < sizeof found - 1 && is_printable(scanner->at[i]); i++)
        found[i] = scanner->at[i];
    if (has_ended)
        cti_report(CT_ERROR_VALUE, "expected %s, but the line ends", wanted);
    else
        cti_report(CT_ERROR_VALUE, "expected %s at '%s'", wanted, found);
}

ct_status cti_expect(cti_scanner *scanner, const char *word) {
    return cti_take(scanner, word) ? CT_OK : cti_refuse_word(scanner, cti_quoted(word).text);
}

ct_status cti_scan_line_end(cti_scanner *scanner) {
    if (!cti_take(scanner, "\n"))
        return cti_refuse_word(scanner, "a newline");
    scanner->line++;
    return CT_OK;
}

ct_status cti_scan_name(cti_scanner *scanner, cti_name *name) {
    *name = (cti_name){0};
    cti_peek(scanner);
    size_t length = 0;
    for (; length < CTI_LONGEST_NAME && is_in_word(scanner->at[length]); length++)
        name->text[length] = scanner->at[length];
    if (length == 0 || is_in_word(scanner->at[length]))
        return cti_refuse_word(scanner, "a name");
    scanner->at += length;
    return CT_OK;
}

ct_status cti_scan_string(cti_scanner *scanner, const char **string) {
    CTI_TRY(cti_expect(scanner, "\""));
    const char *at = scanner->at;
    char *next = cti_pool_alloc(scanner->pool, strcspn(at, "\"") + 1);
    if (!next)
        return CT_ERROR_MEMORY;
    *string = next;
    for (; *at != '"'; at++) {
        int high = *at == '\\' ? hex_value(at[1]) : 0;
        int low = *at == '\\' && high >= 0 ? hex_value(at[2]) : 1;
        if (!is_printable(*at) || high < 0 || low < 0 || high + low == 0)
            return CTI_INVALID("a string is not closed, or has a wrong character or escape");
        *next++ = (char)(*at == '\\' ? high << 4 | low : *at);
        at += *at == '\\' ? 2 : 0;
    }
    scanner->at = at + 1;
    return CT_OK;
}

ct_status cti_scan_int(cti_scanner *scanner, int64_t least, int64_t most, int64_t *number) {
    int sign = cti_peek(scanner) == '-' ? -1 : 1;
    const char *at = scanner->at + (sign < 0);
    bool fits = is_digit(*at);
    for (*number = 0; fits && is_digit(*at); at++)
        fits = !__builtin_mul_overflow(*number, 10, number) &&
               !__builtin_add_overflow(*number, sign * (*at - '0'), number);
    if (!fits)
        return cti_refuse_word(scanner, "a 64-bit integer");
    if (*number < least || *number > most)
        return CTI_INVALID("%" PRId64 " is not between %" PRId64 " and %" PRId64, *number, least,
                           most);
    scanner->at = at;
    return CT_OK;
}

ct_status cti_scan_ints(cti_scanner *scanner, cti_int_list *list) {
    *list = (cti_int_list){0};
    CTI_TRY(cti_expect(scanner, "["));
    while (!cti_take(scanner, "]")) {
        int64_t number;
        CTI_TRY(list->count > 0 ? cti_expect(scanner, ",") : CT_OK);
        CTI_TRY(cti_scan_int(scanner, INT64_MIN, INT64_MAX, &number));
        CTI_TRY(CTI_PUSH(scanner->pool, *list, number));
    }
    return CT_OK;
}

ct_status cti_scan_dtype(cti_scanner *scanner, ct_dtype *dtype) {
    for (*dtype = CT_BOOL; cti_is_dtype(*dtype); ++*dtype)
        if (cti_take(scanner, ct_dtype_name(*dtype)))
            return CT_OK;
    return cti_refuse_word(scanner, "a dtype");
}

ct_status cti_scan_bits(cti_scanner *scanner, void *element, size_t bytes) {
    uint64_t bits = 0;
    cti_peek(scanner);
    for (size_t i = 0; i < 2 * bytes; i++) {
        int digit = hex_value(scanner->at[i]);
        if (digit < 0)
            return cti_refuse_word(scanner, "the bits of a number");
        bits = bits << 4 | (uint64_t)digit;
    }
    scanner->at += 2 * bytes;
    memcpy(element, &bits, bytes);
    return CT_OK;
}

ct_status cti_scan_layout(cti_scanner *scanner, ct_dtype dtype, cti_layout *layout) {
    cti_int_list list;
    CTI_TRY(cti_scan_ints(scanner, &list));
    CTI_TRY(cti_layout_init(layout, dtype, list.count, list.items));
    if (cti_product(layout->shape, layout->rank) > CTI_MOST_SAVED_ELEMENTS)
        return CTI_INVALID("a tensor has more than the limit of 2^37 elements");
    if (cti_take(scanner, "/")) {
        CTI_TRY(cti_scan_ints(scanner, &list));
        if (list.count != layout->rank)
            return CTI_INVALID("there are %d strides for %d sizes", list.count, layout->rank);
        CTI_TRY(cti_set_strides(layout, list.items));
    }
    return cti_take(scanner, "+")
               ? cti_scan_int(scanner, 0, CTI_MOST_SAVED_ELEMENTS, &layout->offset)
               : CT_OK;
}

/* ---- Writing ---- */

void cti_put(cti_buffer *out, const char *text) {
    cti_buffer_add(out, text, strlen(text));
}

void cti_put_string(cti_buffer *out, const char *string) {
    cti_put(out, " \"");
    for (; *string; string++) {
        bool is_plain = is_printable(*string) && *string != '"' && *string != '\\';
        cti_buffer_add(out, is_plain ? string : "\\", 1);
        if (!is_plain)
            cti_put_bits(out, string, 1);
    }
    cti_put(out, "\"");
}

void cti_put_ints(cti_buffer *out, const int64_t *ints, int count) {
    cti_put(out, "[");
    for (int i = 0; i < count; i++)
        cti_buffer_printf(out, "%s%" PRId64, i > 0 ? "," : "", ints[i]);
    cti_put(out, "]");
}

void cti_put_bits(cti_buffer *out, const void *element, size_t bytes) {
    for (const uint8_t *byte = (const uint8_t *)element + bytes; byte != element;) {
        byte--;
        cti_buffer_add(out, (char[]){hex_digits[*byte >> 4], hex_digits[*byte & 15]}, 2);
    }
}

void cti_put_layout(cti_buffer *out, const cti_layout *layout) {
    cti_put_ints(out, layout->shape, layout->rank);
    if (!cti_is_row_major(layout)) {
        cti_put(out, "/");
        cti_put_ints(out, layout->strides, layout->rank);
    }
    if (layout->offset != 0 && cti_span(layout) > 0)
        cti_buffer_printf(out, "+%" PRId64, layout->offset);
}
