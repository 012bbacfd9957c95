/* Reads the equations of Einstein summation. */
#include "ops/contraction.h"
#include "ops/family.h"
#include <string.h>

/* Letters are the first labels, in ASCII order. The axes of an ellipsis count down from the last.
 */
enum { LETTERS = 52 };

_Static_assert(LETTERS + CT_MAX_RANK <= CTI_LABELS, "each letter and unnamed axis needs a label");

typedef struct reader {
    const int64_t *next, *end;
} reader;

/* The next character that is no space, or 0 at the end. */
static int64_t peek(reader *text) {
    while (text->next < text->end && *text->next == ' ')
        text->next++;
    return text->next < text->end ? *text->next : 0;
}

static bool take(reader *text, const char *word) {
    int length = (int)strlen(word);
    (void)peek(text);
    for (int i = 0; i < length; i++)
        if (i >= text->end - text->next || text->next[i] != word[i])
            return false;
    text->next += length;
    return true;
}

/* Reads letters, and stores how many stand before the ellipsis, or -1 if there is none. */
static ct_status read_letters(reader *text, cti_subscripts *letters, int *ellipsis) {
    letters->count = 0;
    *ellipsis = -1;
    for (;;) {
        int64_t next = peek(text);
        if (next == '.' && *ellipsis < 0 && take(text, "...")) {
            *ellipsis = letters->count;
            continue;
        }
        if (!(next >= 'A' && next <= 'Z') && !(next >= 'a' && next <= 'z'))
            break;
        if (letters->count == CT_MAX_RANK)
            return cti_fail(CT_ERROR_SHAPE, "a tensor has at most %d subscripts", CT_MAX_RANK);
        letters->labels[letters->count++] = (uint8_t)(next < 'a' ? next - 'A' : next - 'a' + 26);
        text->next++;
    }
    if (text->next == text->end || peek(text) == ',' || peek(text) == '-')
        return CT_OK;
    return cti_fail(CT_ERROR_VALUE,
                    "subscripts must be letters, with at most one '...' among them");
}

static ct_status insert_ellipsis(cti_subscripts *list, int place, int axes) {
    if (list->count + axes > CT_MAX_RANK)
        return cti_fail(CT_ERROR_SHAPE, "the result has over %d dimensions", CT_MAX_RANK);
    memmove(list->labels + place + axes, list->labels + place, (size_t)(list->count - place));
    for (int i = 0; i < axes; i++)
        list->labels[place + i] = (uint8_t)(CTI_LABELS - axes + i);
    list->count += axes;
    return CT_OK;
}

static ct_status read_input(reader *text, int operand, const ct_tensor *x, cti_subscripts *input) {
    int ellipsis;
    CTI_TRY(read_letters(text, input, &ellipsis));
    int unnamed = x->layout.rank - input->count;
    if (unnamed < 0 || (unnamed > 0 && ellipsis < 0))
        return cti_fail(CT_ERROR_SHAPE, "operand %d is %s, but it has %d subscripts", operand,
                        CTI_SHAPE(x), input->count);
    return unnamed > 0 ? insert_ellipsis(input, ellipsis, unnamed) : CT_OK;
}

/* `uses` counts each label among the inputs. Without an arrow, the result has the ellipsis, and
 * then the letters that are used once. */
static ct_status read_result(reader *text, int *uses, cti_subscripts *result) {
    int ellipsis = 0, unnamed = 0;
    result->count = 0;
    if (take(text, "->"))
        CTI_TRY(read_letters(text, result, &ellipsis));
    else
        for (int label = 0; label < LETTERS; label++) {
            if (uses[label] == 1 && result->count == CT_MAX_RANK)
                return cti_fail(CT_ERROR_SHAPE, "the result has over %d dimensions", CT_MAX_RANK);
            if (uses[label] == 1)
                result->labels[result->count++] = (uint8_t)label;
        }
    if (text->next != text->end)
        return cti_fail(
            CT_ERROR_VALUE,
            "the equation must end with '->' and the result's subscripts, or before that");
    for (int i = 0; i < result->count; i++) {
        int label = result->labels[i];
        if (uses[label] == 0)
            return cti_fail(CT_ERROR_VALUE,
                            "the result's subscript %c is repeated, or is in no operand",
                            label < 26 ? 'A' + label : 'a' + label - 26);
        uses[label] = 0;
    }
    for (int label = LETTERS; label < CTI_LABELS; label++)
        unnamed += uses[label] > 0;
    return ellipsis < 0 ? CT_OK : insert_ellipsis(result, ellipsis, unnamed);
}

static ct_status read_equation(const cti_arg *args, cti_subscripts *inputs,
                               cti_subscripts *result) {
    int count = args[0].count, uses[CTI_LABELS] = {0};
    CTI_TRY(cti_check_operand_count(count, 1, CTI_MAX_OPERANDS));
    reader text = {args[1].ints, args[1].count ? args[1].ints + args[1].count : args[1].ints};
    for (int i = 0; i < count; i++) {
        CTI_TRY(read_input(&text, i, args[0].tensors[i], &inputs[i]));
        if (take(&text, ",") != (i + 1 < count))
            return cti_fail(CT_ERROR_VALUE, "the equation is not for %d operands", count);
        for (int axis = 0; axis < inputs[i].count; axis++)
            uses[inputs[i].labels[axis]]++;
    }
    return read_result(&text, uses, result);
}

static ct_tensor *einsum(const cti_arg *args) {
    cti_subscripts inputs[CTI_MAX_OPERANDS], result;
    if (read_equation(args, inputs, &result) != CT_OK)
        return NULL;
    return cti_contract(args[0].tensors, inputs, args[0].count, &result);
}

static cti_op op_einsum = {
    .name = "einsum",
    .signature = "Tensor[] operands, int[] equation",
    .doc = "Einstein summation, with the equation as the codes of its characters.",
    .decompose = einsum,
};

ct_tensor *ct_einsum(const char *equation, ct_tensor *const *operands, int count) {
    enum { MAX_LENGTH = 2048 };
    int64_t codes[MAX_LENGTH];
    int length = 0;
    for (; equation && equation[length] && length < MAX_LENGTH; length++)
        codes[length] = (unsigned char)equation[length];
    if (!equation || equation[length])
        return cti_fail_null(CT_ERROR_VALUE,
                             "einsum: the equation is NULL, or has over %d characters", MAX_LENGTH);
    return CTI_CALL(op_einsum, CTI_TENSORS(operands, count), CTI_INTS(codes, length));
}

cti_op *const cti_einsum_ops[] = {&op_einsum, NULL};
