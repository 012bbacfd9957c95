#include "editing.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint64_t random_state;

void start_draft(draft *d, const uint8_t *data, size_t size, unsigned seed) {
    random_state = seed;
    d->length = strnlen((const char *)data, size < DRAFT_BYTES ? size : DRAFT_BYTES);
    memcpy(d->text, data, d->length);
    d->text[d->length] = '\0';
}

size_t chance(size_t limit) {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return limit > 0 ? (size_t)(random_state >> 33) % limit : 0;
}

void replace(draft *d, span old, const char *format, ...) {
    static char text[DRAFT_BYTES + 1];
    va_list args;
    va_start(args, format);
    size_t length = (size_t)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    size_t end = old.at + old.length;
    if (end > d->length || d->length - old.length + length > DRAFT_BYTES)
        return;
    memmove(d->text + old.at + length, d->text + end, d->length - end + 1);
    memcpy(d->text + old.at, text, length);
    d->length += length - old.length;
}

size_t some_character(const draft *d, const char *characters) {
    size_t chosen = d->length, seen = 0;
    for (size_t at = 0; (at += strcspn(d->text + at, characters)) < d->length; at++)
        chosen = chance(++seen) == 0 ? at : chosen;
    return chosen;
}

long long some_number(void) {
    static const int powers[] = {4,  5,  6,  7,  8,  10, 12, 15, 16, 30,
                                 31, 32, 36, 37, 40, 58, 61, 62, 63};
    if (chance(3) > 0)
        return (long long)chance(chance(4) > 0 ? 6 : 20) - (chance(4) == 0 ? 2 : 0);
    uint64_t near = ((uint64_t)1 << ONE_OF(powers)) + chance(3) - 1;
    return (long long)(chance(6) == 0 ? -near : near);
}

static bool is_in_word(char c) {
    return isalnum((unsigned char)c) || c == '_';
}

static span word_at(const draft *d, size_t at) {
    span word = {at, 0};
    while (word.at > 0 && is_in_word(d->text[word.at - 1]))
        word.at--;
    while (is_in_word(d->text[word.at + word.length]))
        word.length++;
    return word;
}

span some_word(const draft *d, const char *characters) {
    return word_at(d, some_character(d, characters));
}

static bool numbers_value(const draft *d, span word) {
    return word.at > 0 && strchr("%$", d->text[word.at - 1]);
}

void replace_word(draft *d, span old, const char *word, bool everywhere) {
    char wanted[64];
    (void)snprintf(wanted, sizeof wanted, "%.*s", (int)old.length, d->text + old.at);
    if (!everywhere || old.length == 0) {
        replace(d, old, "%s", word);
        return;
    }
    for (const char *next = d->text; (next = strstr(next, wanted));) {
        span found = word_at(d, (size_t)(next - d->text));
        if (found.length == old.length && !numbers_value(d, found))
            replace(d, found, "%s", word);
        found = word_at(d, found.at + (d->text[found.at] == '-'));
        next = d->text + found.at + found.length;
    }
}

void change_number(draft *d) {
    span old = some_word(d, "0123456789");
    for (int i = 0; i < 8 && (!isdigit(d->text[old.at]) || numbers_value(d, old)); i++)
        old = some_word(d, "0123456789");
    unsigned long long was = strtoull(d->text + old.at, NULL, 10);
    char word[24];
    (void)snprintf(word, sizeof word, "%lld",
                   chance(3) > 0 ? some_number()
                                 : (long long)(chance(4) > 0 ? was + chance(3) - 1 : 2 * was));
    replace_word(d, old, word, chance(3) == 0);
}

void change_list(draft *d) {
    size_t at = some_character(d, "[,") + 1;
    if (at > d->length)
        return;
    size_t item = strcspn(d->text + at, ",]");
    bool is_last = d->text[at + item] != ',', follows = d->text[at - 1] == ',';
    if (item == 0 || chance(2))
        replace(d, (span){at, 0}, item > 0 ? "%lld," : "%lld", chance(2) ? 1 : some_number());
    else
        replace(d, (span){at - (is_last && follows), item + (!is_last || follows)}, "%s", "");
}

void swap_word(draft *d) {
    static const char vowels[] = "aeiouAEIOUF";
    span other = some_word(d, vowels);
    char word[64];
    (void)snprintf(word, sizeof word, "%.*s", (int)other.length, d->text + other.at);
    replace_word(d, some_word(d, vowels), word, chance(4) == 0);
}

void change_bytes(draft *d) {
    uint8_t piece[128] = {0};
    span old = {chance(d->length), 0};
    old.length = strnlen(d->text + old.at, 1 + chance(sizeof piece / 2));
    memcpy(piece, d->text + old.at, old.length);
    int length = (int)LLVMFuzzerMutate(piece, old.length, sizeof piece);
    replace(d, old, "%.*s", length, (const char *)piece);
}
