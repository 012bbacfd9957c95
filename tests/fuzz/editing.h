/* Random edits of text that know its words, numbers and lists, for both fuzzers' mutators. */
#ifndef COTAN_TESTS_FUZZ_EDITING_H
#define COTAN_TESTS_FUZZ_EDITING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* libFuzzer's own mutator, and what it calls. */
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { DRAFT_BYTES = 1 << 16 };

typedef struct draft {
    char text[DRAFT_BYTES + 1]; /* ends with a NUL */
    size_t length;
} draft;

typedef struct span {
    size_t at, length;
} span;

void start_draft(draft *d, const uint8_t *data, size_t size, unsigned seed);

/* From 0 up to, but without, `limit`. */
size_t chance(size_t limit);

#define ONE_OF(array) (array)[chance(sizeof(array) / sizeof *(array))]

/* It does nothing if there is no room. */
void replace(draft *d, span old, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* The place of a random one of these characters, or the end if there is none. */
size_t some_character(const draft *d, const char *characters);

/* A size or an index: small, or at an edge of some type. */
long long some_number(void);

/* The run of letters, digits and underscores around a random one of these characters. */
span some_word(const draft *d, const char *characters);

/* Replaces that word, or all that equal it, but for the numbers of values. */
void replace_word(draft *d, span old, const char *word, bool everywhere);

void change_number(draft *d);
void change_list(draft *d);
void swap_word(draft *d);
void change_bytes(draft *d); /* by libFuzzer, with its dictionary, in a short stretch */

#endif
