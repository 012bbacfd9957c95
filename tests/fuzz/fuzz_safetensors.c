/* The fuzzer of safetensors files. Most mutants keep their header's length and their data whole. */
#include "editing.h"
#include "trials.h"
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    try_safetensors(data, size);
    return 0;
}

static void change_type(draft *d) {
    static const char *const types[] = {"BOOL", "U8",  "I8",  "I16", "I32", "I64",    "F16",
                                        "BF16", "F32", "F64", "U64", "C64", "F8_E4M3"};
    replace_word(d, some_word(d, "BFIU"), ONE_OF(types), false);
}

/* Of the header's own, from one comma or brace to another. */
static void move_piece(draft *d) {
    size_t from = some_character(d, ",{}"), to = some_character(d, ",{}");
    int length = (int)(to > from ? to - from : 0);
    if (chance(2))
        replace(d, (span){from, (size_t)length}, "%s", "");
    else
        replace(d, (span){some_character(d, ",{}"), 0}, "%.*s", length, d->text + from);
}

static size_t largest_offset(const draft *d) {
    size_t largest = 0;
    for (const char *at = d->text; (at = strstr(at, "offsets")) && (at = strchr(at, ','));) {
        size_t end = strtoull(++at, NULL, 10);
        largest = end > largest ? end : largest;
    }
    return largest;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    static void (*const edits[])(draft *) = {change_number, change_number, change_list,
                                             swap_word,     change_type,   change_bytes,
                                             change_bytes,  move_piece};
    static draft header;
    uint64_t length = UINT64_MAX;
    if (size >= sizeof length)
        memcpy(&length, data, sizeof length);
    if (size < sizeof length || length > size - sizeof length || seed % 8 == 0)
        return LLVMFuzzerMutate(data, size, most);
    start_draft(&header, data + sizeof length, length, seed);
    do
        ONE_OF(edits)(&header);
    while (chance(3) == 0);
    size_t start = sizeof length + header.length;
    if (start > most)
        return LLVMFuzzerMutate(data, size, most);
    size_t bytes = chance(4) > 0 ? largest_offset(&header) : size - sizeof length - length;
    length = header.length;
    memcpy(data, &length, sizeof length);
    memcpy(data + sizeof length, header.text, header.length);
    size_t end = bytes < most - start ? start + bytes : start;
    for (size_t i = size > start ? size : start; i < end; i++)
        data[i] = (uint8_t)i;
    return end;
}
