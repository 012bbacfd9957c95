/* Jansson 2.14 drops a character when it cannot grow its buffer for a token. It then gives other
 * text, fails an assertion or runs past the buffer's end. That buffer never shrinks, so the text is
 * parsed as ["xxx...", TEXT], with a first string that is longer than any of its tokens. */
#include "io/parse_json.h"

#include "base/error.h"
#include <errno.h>
#include <string.h>

enum { OPENING, FILLER, COMMA, TEXT, CLOSING, PIECES };

typedef struct feed {
    const char *pieces[PIECES];
    size_t lengths[PIECES];
    int piece;
    size_t done; /* of that piece */
} feed;

/* It is odd, so that the buffer, whose sizes are powers of two, does not grow at the last quote. */
static size_t filler_length(const char *text, size_t length) {
    size_t longest = 0, quote = 0;
    for (size_t at = 0; at < length; at += text[at] == '\\' ? 2 : 1) {
        longest = at - quote > longest ? at - quote : longest;
        quote = text[at] == '"' ? at : quote;
    }
    return (longest + 8) | 1;
}

static bool can_allocate(size_t bytes) {
    json_malloc_t allocate;
    json_free_t deallocate;
    json_get_alloc_funcs(&allocate, &deallocate);
    void *block = allocate(bytes);
    if (block)
        deallocate(block);
    return block != NULL;
}

static size_t next_bytes(void *to, size_t room, void *context) {
    feed *f = context;
    for (; f->piece < PIECES && f->done == f->lengths[f->piece]; f->piece++, f->done = 0)
        if (f->piece == FILLER && !can_allocate(2 * (f->done + 2)))
            return 0; /* the buffer may have stopped growing, and would lose the quote */
    if (f->piece == PIECES)
        return 0;
    size_t left = f->lengths[f->piece] - f->done, count = left < room ? left : room;
    if (f->piece == FILLER)
        memset(to, 'x', count);
    else
        memcpy(to, f->pieces[f->piece] + f->done, count);
    f->done += count;
    return count;
}

json_t *cti_parse_json(const char *text, size_t length) {
    feed f = {.pieces = {"[\"", NULL, "\",", text, "]"},
              .lengths = {2, filler_length(text, length), 2, length, 1}};
    json_error_t error;
    errno = 0; /* most of Jansson's failed allocations pass for bad syntax */
    json_t *pair = json_load_callback(next_bytes, &f, JSON_REJECT_DUPLICATES, &error);
    if (!pair && (errno == ENOMEM || f.piece < TEXT || error.text[0] == '\0'))
        return cti_fail_null(CT_ERROR_MEMORY, "out of memory for JSON");
    json_t *value = json_array_size(pair) == 2 ? json_incref(json_array_get(pair, 1)) : NULL;
    if (!value)
        cti_report(CT_ERROR_VALUE, "%s", pair ? "end of file expected near ','" : error.text);
    json_decref(pair);
    return value;
}
