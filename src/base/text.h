/* Text that grows. After a failed allocation it ignores what is added, so one check is enough. */
#ifndef COTAN_BASE_TEXT_H
#define COTAN_BASE_TEXT_H

#include "base/error.h"

typedef struct cti_buffer {
    char *text; /* has no closing NUL */
    size_t length, capacity;
    bool failed;
} cti_buffer;

void cti_buffer_add(cti_buffer *buffer, const char *text, size_t length);
void cti_buffer_repeat(cti_buffer *buffer, char character, int count);
void cti_buffer_printf(cti_buffer *buffer, const char *format, ...) CTI_PRINTF(2);
void cti_buffer_free(cti_buffer *buffer);

/* Frees the buffer after copying it out as snprintf would. It gives -1 and no text if `status` is a
 * failure. */
int64_t cti_buffer_hand_over(cti_buffer *buffer, ct_status status, char *text, size_t capacity);

#endif
