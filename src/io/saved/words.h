/* The words of a saved program's text: reading and writing them, the same in any locale. */
#ifndef COTAN_IO_SAVED_WORDS_H
#define COTAN_IO_SAVED_WORDS_H

#include "base/pool.h"
#include "base/text.h"
#include "tensor/layout.h"

/* Of one value or view. With the limit on values, no sum of their bytes overflows. */
#define CTI_MOST_SAVED_ELEMENTS ((int64_t)1 << 37)

enum { CTI_MOST_SAVED_VALUES = 1 << 22, CTI_LONGEST_NAME = 63 };

#define CTI_INVALID(...) cti_fail(CT_ERROR_VALUE, __VA_ARGS__)

typedef struct cti_scanner {
    const char *at; /* the text ends with a NUL */
    int line;
    cti_pool *pool; /* for strings and lists */
} cti_scanner;

typedef struct cti_name {
    char text[CTI_LONGEST_NAME + 1];
} cti_name;

typedef CTI_LIST(int64_t) cti_int_list;

/* All of these first pass over spaces. */

char cti_peek(cti_scanner *scanner);

/* Takes a sign, or a whole word, if that comes next. */
bool cti_take(cti_scanner *scanner, const char *word);
ct_status cti_expect(cti_scanner *scanner, const char *word);

/* These report that `wanted` does not come next. */
void cti_report_word(cti_scanner *scanner, const char *wanted);

static inline ct_status cti_refuse_word(cti_scanner *scanner, const char *wanted) {
    cti_report_word(scanner, wanted);
    return CT_ERROR_VALUE;
}

static inline bool cti_at_line_end(cti_scanner *scanner) {
    return cti_peek(scanner) == '\n' || !cti_peek(scanner);
}

ct_status cti_scan_line_end(cti_scanner *scanner);
ct_status cti_scan_name(cti_scanner *scanner, cti_name *name);
ct_status cti_scan_string(cti_scanner *scanner, const char **string);
ct_status cti_scan_int(cti_scanner *scanner, int64_t least, int64_t most, int64_t *number);
ct_status cti_scan_ints(cti_scanner *scanner, cti_int_list *list);
ct_status cti_scan_dtype(cti_scanner *scanner, ct_dtype *dtype);

/* The bits of an element of this many bytes. */
ct_status cti_scan_bits(cti_scanner *scanner, void *element, size_t bytes);

/* A shape, and the strides and the offset that may follow it. */
ct_status cti_scan_layout(cti_scanner *scanner, ct_dtype dtype, cti_layout *layout);

void cti_put(cti_buffer *out, const char *text);
void cti_put_string(cti_buffer *out, const char *string);
void cti_put_ints(cti_buffer *out, const int64_t *ints, int count);
void cti_put_bits(cti_buffer *out, const void *element, size_t bytes);
void cti_put_layout(cti_buffer *out, const cti_layout *layout);

#endif
