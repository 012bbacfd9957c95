/* From the text of PTX to instructions. Modules are never freed. */
#include "ptx.h"
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_NAMES = 4096, MOST_LABELS = 1 << 14, LONGEST_TOKEN = 256 };

typedef struct name {
    char *text;
    int registers; /* for %r<N>, which names N of them */
    operand operand;
} name;

static struct {
    const char *next;
    char token[LONGEST_TOKEN];
    module *module;
    name names[MOST_NAMES], labels[MOST_LABELS];
    int name_count, label_count, parameter_bytes;
} in;

/* ---- Tokens ---- */

static bool is_in_word(char c) {
    return isalnum((unsigned char)c) || (c && strchr("_.$%", c));
}

static void advance(void) {
    while (in.next += strspn(in.next, " \t\r\n"), strncmp(in.next, "//", 2) == 0)
        in.next += strcspn(in.next, "\n");
    size_t length = *in.next != 0;
    if (is_in_word(*in.next) || *in.next == '-')
        while (is_in_word(in.next[length]))
            length++;
    REQUIRE(length < LONGEST_TOKEN, "a token of PTX is too long");
    memcpy(in.token, in.next, length);
    in.token[length] = 0;
    in.next += length;
}

static bool take(const char *token) {
    bool is_there = strcmp(in.token, token) == 0;
    if (is_there)
        advance();
    return is_there;
}

static void expect(const char *token) {
    REQUIRE(take(token), "PTX has '%s' for '%s', before: %.80s", in.token, token, in.next);
}

static char *take_word(void) {
    char *word = strdup(in.token);
    advance();
    return word;
}

static uint64_t take_number(void) {
    bool is_float = in.token[0] == '0' && in.token[1] && strchr("fFdD", in.token[1]);
    char *end;
    uint64_t value = strtoull(in.token + 2 * is_float, &end, is_float ? 16 : 0);
    REQUIRE(end > in.token && (!*end || *end == 'U'), "'%s' is no number of PTX", in.token);
    advance();
    return value;
}

static type type_named(const char *word) {
    if (strcmp(word, "pred") == 0)
        return (type){'p', 1};
    if (strcmp(word, "bf16") == 0)
        return (type){'B', 16};
    char *end;
    int bits = (int)strtol(word + 1, &end, 10);
    return strchr("busf", *word) && bits >= 8 && bits <= 64 && !*end ? (type){*word, bits}
                                                                     : (type){0};
}

/* ---- Declarations ---- */

static void declare(char *text, int registers, operand meaning) {
    REQUIRE(in.name_count < MOST_NAMES, "PTX has too many names");
    in.names[in.name_count++] = (name){text, registers, meaning};
}

static operand look_up(const char *text) {
    for (const name *each = in.names + in.name_count; each-- > in.names;) {
        size_t length = strlen(each->text);
        if (strncmp(each->text, text, length) != 0)
            continue;
        if (!each->registers && !text[length])
            return each->operand;
        if (each->registers && isdigit((unsigned char)text[length]))
            return (operand){.slot = each->operand.slot + (int)strtol(text + length, NULL, 10)};
    }
    broken("PTX names the unknown '%s'", text);
}

static void read_registers(void) {
    advance();
    do {
        char *text = take_word();
        int count = take("<") ? (int)take_number() : 0;
        if (count)
            expect(">");
        declare(text, count, (operand){.slot = in.module->registers});
        in.module->registers += count ? count : 1;
    } while (take(","));
}

/* It goes after the `used` bytes of the space at `base`, or without `used` on the card. */
static operand read_variable(uint64_t base, int *used) {
    int alignment = take(".align") ? (int)take_number() : 0;
    int item_bytes = type_named(in.token + 1).bits / 8;
    REQUIRE(item_bytes, "a variable of PTX has the type '%s'", in.token);
    advance();
    char *text = take_word();
    operand place = {.bytes = item_bytes};
    if (take("[")) {
        place.bytes *= (int)take_number();
        expect("]");
    }
    if (used) {
        alignment = alignment ? alignment : item_bytes;
        *used = (*used + alignment - 1) / alignment * alignment;
        place.offset = base + (uint64_t)*used;
        *used += place.bytes;
    } else {
        place.offset = card_allocate((size_t)place.bytes);
        char *content = memset(card_memory(place.offset, place.bytes), 0, place.bytes);
        for (bool has_more = take("="); has_more; has_more = take(","), content += item_bytes) {
            take("{");
            memcpy(content, &(uint64_t){take_number()}, item_bytes);
            take("}");
        }
    }
    declare(text, 0, place);
    return place;
}

static bool read_declaration(void) {
    if (take(".reg"))
        read_registers();
    else if (take(".shared"))
        read_variable(SHARED_BASE, &in.module->shared_bytes);
    else if (take(".local") || take(".param"))
        read_variable(LOCAL_BASE, &in.module->local_bytes);
    else if (take(".global") || take(".const"))
        read_variable(0, NULL);
    else if (take(".pragma"))
        while (strcmp(in.token, ";") != 0)
            advance();
    else
        return false;
    expect(";");
    return true;
}

/* ---- Instructions ---- */

static function *function_named(const char *text) {
    for (int i = 0; i < in.module->function_count; i++)
        if (strcmp(in.module->functions[i].name, text) == 0)
            return &in.module->functions[i];
    return NULL;
}

static int place_in(const char *const *words, const char *word) {
    for (int i = 0; words[i]; i++)
        if (strcmp(words[i], word) == 0)
            return i;
    broken("the stand-in does not know '%s' in PTX, before: %.80s", word, in.next);
}

#define WORD(word) #word,

static void read_opcode(instruction *made) {
    static const char *const opcodes[] = {OPCODES(WORD) NULL};
    static const char *const modifiers[] = {MODIFIERS(WORD) NULL};
    char *rest = in.token;
    made->opcode = place_in(opcodes, strsep(&rest, "."));
    for (const char *word; (word = strsep(&rest, "."));)
        if (type_named(word).kind)
            *(made->type.kind ? &made->source_type : &made->type) = type_named(word);
        else
            made->modifiers |= 1ull << place_in(modifiers, word);
    advance();
}

static void read_operand(instruction *made) {
    REQUIRE(made->count < MOST_OPERANDS, "an instruction has too many operands");
    operand *read = &made->operands[made->count++];
    if (isdigit((unsigned char)*in.token) || *in.token == '-') {
        read->offset = take_number();
        return;
    }
    *read = look_up(in.token);
    advance();
    if (take("+"))
        read->offset += take_number();
}

static void read_instruction(void) {
    module *all = in.module;
    if ((all->instruction_count & (all->instruction_count - 1)) == 0)
        all->instructions =
            realloc(all->instructions, (2 * all->instruction_count + 1) * sizeof(instruction));
    instruction *made = memset(&all->instructions[all->instruction_count++], 0, sizeof *made);
    if (take("@")) {
        made->is_negated = take("!");
        made->guard = look_up(in.token).slot;
        advance();
    }
    read_opcode(made);
    if (made->opcode == OP_bra)
        made->label = take_word();
    while (!take(";")) {
        if (take(",") || take("[") || take("]") || take("{") || take("("))
            continue;
        if (take("}") || take(")")) {
            made->first_count = made->first_count ? made->first_count : made->count;
        } else if (take("|")) {
            made->has_predicate_result = true;
        } else if (made->opcode == OP_call && function_named(in.token)) {
            made->target = (int)(function_named(in.token) - all->functions);
            made->first_count = made->count ? made->count : -1;
            advance();
        } else {
            read_operand(made);
        }
    }
}

static void read_block(void) {
    int outer_names = in.name_count;
    while (!take("}")) {
        if (take("{")) {
            read_block();
        } else if (*in.next == ':') {
            REQUIRE(in.label_count < MOST_LABELS, "PTX has too many labels");
            in.labels[in.label_count++] =
                (name){take_word(), 0, {.slot = in.module->instruction_count}};
            advance();
        } else if (!read_declaration()) {
            read_instruction();
        }
    }
    in.name_count = outer_names;
}

static void resolve_labels(int start) {
    for (int i = start; i < in.module->instruction_count; i++) {
        instruction *jump = &in.module->instructions[i];
        int k = 0;
        while (jump->label && k < in.label_count && strcmp(in.labels[k].text, jump->label) != 0)
            k++;
        REQUIRE(!jump->label || k < in.label_count, "PTX lacks the label %s", jump->label);
        jump->target = jump->label ? in.labels[k].operand.slot : jump->target;
    }
    in.label_count = 0;
}

/* ---- Functions ---- */

static void read_parameters(function *made) {
    for (bool has_more = take("("); has_more && !take(")"); take(",")) {
        expect(".param");
        made->parameters[made->parameter_count++] =
            made->is_entry ? read_variable(PARAMETER_BASE, &in.parameter_bytes)
                           : read_variable(LOCAL_BASE, &in.module->local_bytes);
    }
    REQUIRE(in.parameter_bytes <= MOST_PARAMETER_BYTES, "a kernel's parameters are over 4 KB");
}

static void read_function(bool is_entry) {
    module *all = in.module;
    int outer_names = in.name_count;
    function made = {.module = all, .is_entry = is_entry, .most_threads = 1024};
    in.parameter_bytes = 0;
    read_parameters(&made);
    made.name = take_word();
    read_parameters(&made);
    if (take(".maxntid"))
        for (made.most_threads = (int)take_number(); take(",");)
            made.most_threads *= (int)take_number();
    if (take(".minnctapersm"))
        take_number();
    made.start = all->instruction_count;
    function *place = function_named(made.name);
    REQUIRE(place || all->function_count < 16, "PTX has too many functions");
    *(place ? place : &all->functions[all->function_count++]) = made;
    if (!take(";")) {
        expect("{");
        read_block();
        resolve_labels(made.start);
    }
    in.name_count = outer_names;
}

module *read_ptx(const char *text) {
    static char *const specials[] = {"",         "_",         "%tid.x", "%ntid.x",
                                     "%ctaid.x", "%nctaid.x", "%laneid"};
    in.next = text;
    in.name_count = 0;
    in.module = zeroed(sizeof(module));
    in.module->registers = SPECIAL_REGISTERS;
    for (int slot = SINK; slot < SPECIAL_REGISTERS; slot++)
        declare(specials[slot], 0, (operand){.slot = slot});
    for (advance(); *in.token;) {
        take(".visible");
        if (take(".version") || take(".target") || take(".address_size"))
            advance();
        else if (take(".entry"))
            read_function(true);
        else if (take(".func"))
            read_function(false);
        else
            REQUIRE(read_declaration(), "the stand-in does not know '%s' in PTX", in.token);
    }
    REQUIRE(in.module->shared_bytes <= 48 << 10, "a kernel has over 48 KB of static shared memory");
    return in.module;
}
