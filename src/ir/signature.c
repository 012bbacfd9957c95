#include "ir/signature.h"

#include "base/numbers.h"
#include <string.h>

static const char *const type_names[] = {
    [CTI_PARAM_TENSOR] = "Tensor",       [CTI_PARAM_OPERAND] = "Operand",
    [CTI_PARAM_TENSORS] = "Tensor[]",    [CTI_PARAM_INT] = "int",
    [CTI_PARAM_INTS] = "int[]",          [CTI_PARAM_SIZES] = "int...",
    [CTI_PARAM_FLOAT] = "float",         [CTI_PARAM_BOOL] = "bool",
    [CTI_PARAM_DTYPE] = "dtype",         [CTI_PARAM_CHOICE] = "",
    [CTI_PARAM_GENERATOR] = "Generator",
};

/* Skips separators, then takes the text up to one of `stops`. */
static cti_word take_word(const char **cursor, const char *stops) {
    *cursor += strspn(*cursor, ", ");
    cti_word word = {*cursor, (int)strcspn(*cursor, stops)};
    *cursor += word.length;
    return word;
}

static bool take_char(const char **cursor, char expected) {
    bool found = **cursor == expected;
    *cursor += found;
    return found;
}

static bool word_is(cti_word word, const char *text) {
    return (int)strlen(text) == word.length && memcmp(word.text, text, (size_t)word.length) == 0;
}

static bool read_type(cti_word word, cti_param *param) {
    if (word.length > 2 && word.text[0] == '{') {
        param->type = CTI_PARAM_CHOICE;
        param->choices = (cti_word){word.text + 1, word.length - 2};
        return true;
    }
    for (int type = 0; type < CTI_COUNT(type_names); type++)
        if (word_is(word, type_names[type])) {
            param->type = (cti_param_type)type;
            return word.length > 0;
        }
    return false;
}

ct_status cti_parse_signature(const cti_op *op, cti_signature *signature) {
    *signature = (cti_signature){0};
    bool keyword_only = false;
    for (const char *cursor = op->signature; *cursor;) {
        cti_word word = take_word(&cursor, "?, ");
        if (word_is(word, "*")) {
            keyword_only = true;
        } else if (word_is(word, "->")) {
            for (int output = 0; output < CTI_MAX_OUTPUTS; output++)
                signature->output_names[output] = take_word(&cursor, ", ");
        } else {
            cti_param param = {.keyword_only = keyword_only, .optional = take_char(&cursor, '?')};
            param.name = take_word(&cursor, "=, ");
            if (take_char(&cursor, '='))
                param.default_text = take_word(&cursor, ", ");
            if (!read_type(word, &param) || !param.name.length || signature->count == CTI_MAX_ARGS)
                return cti_fail(CT_ERROR_VALUE, "%s: cannot read its signature at '%s'", op->name,
                                word.text);
            signature->params[signature->count++] = param;
        }
    }
    return CT_OK;
}
