#include "base/text.h"

#include "base/c_locale.h"
#include "base/memory.h"
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Where `length` more bytes go, with room for a NUL after them, or NULL. */
static char *extend(cti_buffer *buffer, size_t length) {
    buffer->failed = buffer->failed || cti_reserve(&buffer->text, &buffer->capacity,
                                                   buffer->length + length + 1, 1) != CT_OK;
    if (buffer->failed)
        return NULL;
    buffer->length += length;
    return buffer->text + buffer->length - length;
}

void cti_buffer_add(cti_buffer *buffer, const char *text, size_t length) {
    char *end = extend(buffer, length);
    if (end)
        memcpy(end, text, length);
}

void cti_buffer_repeat(cti_buffer *buffer, char character, int count) {
    char *end = count > 0 ? extend(buffer, (size_t)count) : NULL;
    if (end)
        memset(end, character, (size_t)count);
}

void cti_buffer_printf(cti_buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)cti_vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *end = extend(buffer, length);
    va_start(arguments, format);
    if (end)
        (void)cti_vsnprintf(end, length + 1, format, arguments);
    va_end(arguments);
}

void cti_buffer_free(cti_buffer *buffer) {
    cti_free(buffer->text, buffer->capacity);
    *buffer = (cti_buffer){0};
}

int64_t cti_buffer_hand_over(cti_buffer *buffer, ct_status status, char *text, size_t capacity) {
    int64_t length = status == CT_OK ? (int64_t)buffer->length : -1;
    if (text && capacity > 0) {
        size_t stored = length < 0 ? 0 : buffer->length < capacity ? buffer->length : capacity - 1;
        if (stored > 0)
            memcpy(text, buffer->text, stored);
        text[stored] = '\0';
    }
    cti_buffer_free(buffer);
    return length;
}
