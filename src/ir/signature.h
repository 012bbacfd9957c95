/* An op's signature, read from its text, such as
 *
 *     Tensor input, int[] dim=(), bool keepdim=False, *, dtype? dtype=None -> values, indices
 *
 * What follows `*` is passed by keyword only. `?` allows None, which gives an absent argument. The
 * part from `->` names the outputs of an op that has several. Defaults are Python literals. */
#ifndef COTAN_IR_SIGNATURE_H
#define COTAN_IR_SIGNATURE_H

#include "ir/op.h"

typedef enum cti_param_type {
    CTI_PARAM_TENSOR,    /* Tensor */
    CTI_PARAM_OPERAND,   /* Operand: a tensor, or a number as a weak tensor */
    CTI_PARAM_TENSORS,   /* Tensor[] */
    CTI_PARAM_INT,       /* int */
    CTI_PARAM_INTS,      /* int[]: a sequence, or one int */
    CTI_PARAM_SIZES,     /* int...: the same, or all of the remaining positional arguments */
    CTI_PARAM_FLOAT,     /* float */
    CTI_PARAM_BOOL,      /* bool, as an integer */
    CTI_PARAM_DTYPE,     /* dtype, as an integer */
    CTI_PARAM_CHOICE,    /* {a|b|c}: one of these strings, as its position */
    CTI_PARAM_GENERATOR, /* Generator: as the tensor that holds its state */
} cti_param_type;

/* A part of the signature's text. It has no closing NUL, and is empty where the part is missing. */
typedef struct cti_word {
    const char *text;
    int length;
} cti_word;

typedef struct cti_param {
    cti_param_type type;
    cti_word name;
    cti_word choices;      /* "a|b|c" */
    cti_word default_text; /* "None", "True", "1e-5", "()", "'mean'" */
    bool optional, keyword_only;
} cti_param;

typedef struct cti_signature {
    int count;
    cti_param params[CTI_MAX_ARGS];
    cti_word output_names[CTI_MAX_OUTPUTS];
} cti_signature;

ct_status cti_parse_signature(const cti_op *op, cti_signature *signature);

#endif
