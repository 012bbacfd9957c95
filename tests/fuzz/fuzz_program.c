/* The fuzzer of a program's text. Its mutator mends what would only be refused at once, such as the
 * numbers of values and the shapes of results, so that many mutants are compiled and run. */
#include "editing.h"
#include "io/saved/text.h"
#include "ir/opcode_names.h"
#include "trials.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_VALUES = 4096 };

/* libFuzzer hands a mutant back to the mutator a few times, which then knows how it fared. */
static draft latest;
static char refusal[512];

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    bool is_accepted = try_program(data, size) == CT_OK;
    start_draft(&latest, data, size, 0);
    (void)snprintf(refusal, sizeof refusal, "%s", is_accepted ? "" : ct_error());
    return 0;
}

/* ---- Edits ---- */

static span line_at(const draft *d, size_t at) {
    while (at > 0 && d->text[at - 1] != '\n')
        at--;
    size_t length = strcspn(d->text + at, "\n");
    return (span){at, length + (at + length < d->length)};
}

static span some_line(const draft *d) {
    return line_at(d, some_character(d, "\n"));
}

static span digits_at(const draft *d, size_t at) {
    return (span){at, at <= d->length ? strspn(d->text + at, "0123456789") : 0};
}

/* The number of a value that is named somewhere before `at`. */
static long earlier_value(const draft *d, size_t at) {
    size_t back = chance(chance(2) ? 200 : at + 1), from = back < at ? at - back : 0;
    const char *sign = strchr(d->text + from, '%');
    return sign ? strtol(sign + 1, NULL, 10) : 0;
}

static void change_line(draft *d) {
    span line = some_line(d);
    size_t kind = chance(4), to = kind == 0 ? line.at : some_line(d).at;
    if (kind < 3)
        replace(d, (span){to, 0}, "%.*s", (int)line.length, d->text + line.at);
    if (kind >= 2)
        replace(d, (span){line.at + (kind == 2 && to <= line.at ? line.length : 0), line.length},
                "%s", "");
}

static void change_value(draft *d) {
    size_t at = some_character(d, "%$");
    span old = {at, 1 + digits_at(d, at + 1).length};
    if (chance(8) == 0)
        replace(d, old, chance(2) ? "_" : "$%zu", chance(3));
    else
        replace(d, old, "%%%ld", earlier_value(d, at));
}

static void change_dtype(draft *d) {
    span old = some_word(d, "3641o");
    for (int i = 0; i < 16 && !strchr("fibu", d->text[old.at]); i++)
        old = some_word(d, "3641o");
    replace_word(d, old, ct_dtype_name((ct_dtype)chance(CTI_DTYPE_COUNT)), chance(3) > 0);
}

static void change_opcode(draft *d) {
    span old = digits_at(d, some_character(d, ";") + 2);
    if (old.at > d->length)
        return;
    old.length = strcspn(d->text + old.at, " \n");
    replace(d, old, "%s",
            chance(6) == 0 ? cti_reduction_words[chance(CTI_REDUCE_MIN + 1)]
                           : cti_opcode_names[CTI_NEG + chance(CTI_OPCODE_COUNT - CTI_NEG)]);
}

static void change_bits(draft *d) {
    static const char *const bits[] = {"0000000000000000", "8000000000000000", "7ff0000000000000",
                                       "fff0000000000000", "7ff8000000000000", "3ff0000000000000",
                                       "bff0000000000000", "7fefffffffffffff", "0000000000000001",
                                       "ffffffffffffffff", "7fffffffffffffff", "43e0000000000000"};
    span old = some_word(d, "0");
    for (int i = 0; i < 8 && old.length != 16; i++)
        old = some_word(d, "0");
    replace(d, old, "%s", ONE_OF(bits));
}

static void change_layout(draft *d) {
    size_t open = some_character(d, "["), end = open + strcspn(d->text + open, "]") + 1;
    if (end > d->length)
        return;
    switch (chance(6)) {
    case 0:
        replace(d, (span){open, 0}, ":%s", ct_dtype_name((ct_dtype)chance(CTI_DTYPE_COUNT)));
        break;
    case 1: replace(d, (span){end, 0}, "+%lld", some_number()); break;
    case 2: replace(d, (span){end, 0}, " from %%%ld", earlier_value(d, open)); break;
    default:
        replace(d, (span){end, 0}, "/[%zu]", chance(4));
        for (size_t at = open; at < end; at++)
            if (d->text[at] == ',')
                replace(d, (span){end + 2, 0}, "%zu,", chance(2) * chance(12));
    }
}

/* A value is then put out or written back, wherever it was made. */
static void add_ending(draft *d) {
    span line = some_line(d);
    const char *made = strstr(d->text + line.at, "-> %");
    char *type;
    long value = made ? strtol(made + 4, &type, 10) : 0;
    const char *count = made ? strchr(type, '*') : NULL, *final = strstr(d->text, "\nfinal");
    if (count && chance(2))
        replace(d, (span){final ? (size_t)(final - d->text) + 1 : d->length, 0},
                "output \"%zu\" %%%ld[%ld]\n", chance(1000), value, strtol(count + 1, NULL, 10));
    else
        replace(d, (span){d->length, 0}, "final %%%zu %%%ld\n", chance(8), value);
}

/* ---- Mending ---- */

/* A use goes to the latest value that had its number. */
static void renumber(draft *d) {
    int numbers[MOST_VALUES] = {0}, count = 0;
    for (size_t at = 0; (at += strcspn(d->text + at, "%")) < d->length;) {
        span digits = digits_at(d, ++at);
        size_t old = strtoul(d->text + at, NULL, 10) % MOST_VALUES;
        if (d->text[at + digits.length] == '=')
            numbers[old] = count++;
        if (digits.length > 0 && (size_t)numbers[old] != old)
            replace(d, digits, "%d", numbers[old]);
    }
}

/* Gives a result the type that the op's own complaint names, and takes away the outputs. */
static bool mend_result(draft *d, const char *error) {
    const char *value = strchr(error, '%'), *gives = strstr(error, "the op gives ");
    char dtype[16], shape[256], start[32];
    /* NOLINTNEXTLINE(cert-err34-c): it reads no number */
    if (!value || !gives || sscanf(gives, "the op gives %15s %255[^]]", dtype, shape) != 2)
        return false;
    (void)snprintf(start, sizeof start, " %%%ld=", strtol(value + 1, NULL, 10));
    const char *old = strstr(d->text, start);
    if (!old)
        return false;
    unsigned long long count = 1;
    for (const char *at = shape; at && at[1]; at = strchr(at + 1, ','))
        count *= strtoull(at + 1, NULL, 10);
    old += strlen(start);
    size_t length = strcspn(old, "]\n");
    length += strspn(old + length, "]/[0123456789,+");
    replace(d, (span){(size_t)(old - d->text), length}, "%s*%llu%s]", dtype, count, shape);
    const char *outputs = strstr(d->text, "\noutput");
    if (outputs && chance(2))
        d->length = (size_t)(outputs - d->text) + 1, d->text[d->length] = '\0';
    return true;
}

/* Makes the inputs large enough for most views. */
static bool mend_inputs(draft *d, const char *error) {
    if (!strstr(error, "reaches outside") || chance(2))
        return false;
    int count = 64 << chance(6);
    for (span line = line_at(d, 0); strncmp(d->text + line.at, "input", 5) == 0;) {
        size_t star = strcspn(d->text + line.at, "*\n");
        if (star + 1 < line.length)
            replace(d, (span){line.at + star, line.length - star}, "*%d[%d]\n", count, count);
        size_t next = line.at + line_at(d, line.at).length;
        line = next < d->length ? line_at(d, next) : (span){d->length, 0};
    }
    return true;
}

/* Leaves the statements before a line that is refused, and puts out the last of their values. */
static bool mend_by_cutting(draft *d, const char *error) {
    const char *named = strstr(error, "line ");
    if (!named || strstr(d->text, "yield") || chance(2))
        return false;
    size_t end = 0;
    for (long line = strtol(named + 5, NULL, 10); line > 1 && end < d->length; line--)
        end += line_at(d, end).length;
    span last = line_at(d, end > 0 ? end - 1 : 0);
    const char *made = strstr(d->text + last.at, "-> %"), *star = made ? strchr(made, '*') : NULL;
    if (!star || star >= d->text + end)
        return false;
    replace(d, (span){end, d->length - end}, "output \"\" %%%ld[%ld]\n", strtol(made + 4, NULL, 10),
            strtol(star + 1, NULL, 10));
    return true;
}

static bool mend(draft *d, const char *error) {
    return mend_result(d, error) || mend_inputs(d, error) || mend_by_cutting(d, error);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    static void (*const edits[])(draft *) = {
        change_number, change_number, change_number, change_number, change_list,   change_list,
        swap_word,     change_bytes,  change_line,   change_line,   change_value,  change_value,
        change_dtype,  change_opcode, change_bits,   change_layout, change_layout, add_ending};
    static draft program, original;
    start_draft(&program, data, size, seed);
    bool is_refused = *refusal && strcmp(program.text, latest.text) == 0;
    if (!is_refused || !mend(&program, refusal)) {
        if (is_refused && chance(8) > 0)
            replace(&program, (span){0, program.length}, "%s", original.text);
        replace(&original, (span){0, original.length}, "%s", program.text);
        do
            ONE_OF(edits)(&program);
        while (chance(4) == 0);
        if (chance(16) > 0)
            renumber(&program);
    }
    size = program.length < most ? program.length : most;
    memcpy(data, program.text, size);
    return size;
}
