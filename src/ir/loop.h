/* Loop programs: elementwise work that may end in reductions over one set of axes. An eager op is
 * the case of one instruction after its loads; a fused group is the general one. */
#ifndef COTAN_IR_LOOP_H
#define COTAN_IR_LOOP_H

#include "tensor/tensor.h"

/* The letters say which computing types an opcode has: F float32 and float64, I int64, B bool.
 * Operands are a, b and c. Floats follow C's function of that name, and integers wrap. */
typedef enum cti_opcode {
    CTI_NO_OPCODE,
    CTI_LOAD,     /* input number source[0], converted to `dtype` */
    CTI_CONSTANT, /* `constant`: its .real for a float dtype and its .integer otherwise */
    CTI_CAST,     /* a, converted to `dtype` */

    CTI_NEG,  /* F I */
    CTI_ABS,  /* F I */
    CTI_SIGN, /* F I; 0 for NaN */
    CTI_RELU, /* F I; keeps NaN */
    CTI_NOT,  /* I (bitwise) B */
    /* F only, down to CTI_SILU. */
    CTI_FLOOR,
    CTI_CEIL,
    CTI_TRUNC,
    CTI_ROUND, /* ties to even */
    CTI_SQRT,
    CTI_RSQRT,
    CTI_RECIPROCAL,
    CTI_EXP,
    CTI_EXP2,
    CTI_EXPM1,
    CTI_LOG,
    CTI_LOG2,
    CTI_LOG10,
    CTI_LOG1P,
    CTI_SIN,
    CTI_COS,
    CTI_TAN,
    CTI_ASIN,
    CTI_ACOS,
    CTI_ATAN,
    CTI_SINH,
    CTI_COSH,
    CTI_TANH,
    CTI_ERF,
    CTI_ERFC,
    CTI_SIGMOID,
    CTI_GELU,      /* a * erfc(-a / sqrt(2)) / 2 */
    CTI_GELU_TANH, /* GELU's tanh approximation */
    CTI_SILU,      /* a * sigmoid(a) */

    CTI_ADD,         /* F I B (or) */
    CTI_SUB,         /* F I */
    CTI_MUL,         /* F I B (and) */
    CTI_DIV,         /* F */
    CTI_FLOOR_DIV,   /* F I, as Python's //. These four fail for integers if any b is 0. */
    CTI_TRUNC_DIV,   /* F I */
    CTI_REMAINDER,   /* F I, with the sign of b */
    CTI_FMOD,        /* F I, with the sign of a */
    CTI_POW,         /* F I; a negative integer power gives 0, unless a is 1 or -1 */
    CTI_ATAN2,       /* F */
    CTI_MAXIMUM,     /* F I B; NaN if either is */
    CTI_MINIMUM,     /* F I B; NaN if either is */
    CTI_AND,         /* I B */
    CTI_OR,          /* I B */
    CTI_XOR,         /* I B */
    CTI_SHIFT_LEFT,  /* I; 0 if b is not in 0 to 63 */
    CTI_SHIFT_RIGHT, /* I, arithmetic; by 63 if b is not in 0 to 63 */
    /* F only: the gradient a, times a derivative that is worked out from b. */
    CTI_RELU_BACKWARD,    /* b <= 0 ? 0 : a, where b is relu's result */
    CTI_TANH_BACKWARD,    /* a * (1 - b * b), where b is tanh's result */
    CTI_SIGMOID_BACKWARD, /* a * b * (1 - b), where b is sigmoid's result */
    CTI_GELU_BACKWARD,    /* b is the input, in these three */
    CTI_GELU_TANH_BACKWARD,
    CTI_SILU_BACKWARD,
    /* F I B. `dtype` is that of the operands, and the value is bool. */
    CTI_EQ,
    CTI_NE,
    CTI_LT,
    CTI_LE,
    CTI_GT,
    CTI_GE,

    CTI_WHERE,  /* F I B: a ? b : c, where a is bool */
    CTI_MULADD, /* F I: a + b * c, fused where the CPU can */
    CTI_CLAMP,  /* F I: minimum(maximum(a, b), c) */
    CTI_OPCODE_COUNT
} cti_opcode;

static inline int cti_opcode_arity(cti_opcode opcode) {
    if (opcode < CTI_CAST)
        return 0;
    return opcode < CTI_ADD ? 1 : opcode < CTI_WHERE ? 2 : 3;
}

static inline bool cti_is_comparison(cti_opcode opcode) {
    return opcode >= CTI_EQ && opcode <= CTI_GE;
}

/* Instruction i defines value i, from earlier values. A value is held in a computing type (see
 * cti_compute_dtype). LOAD and CAST take any `dtype`: they round or wrap to it, and hold the result
 * in its computing type. For the rest, `dtype` is the computing type of the operands. */
typedef struct cti_instruction {
    uint8_t opcode;
    uint8_t dtype;
    uint16_t source[3];
    union {
        double real;
        int64_t integer;
    } constant;
} cti_instruction;

/* Over no elements these give 0, 1, the least value and the greatest. MAX and MIN keep NaN. Float
 * sums are as accurate as pairwise ones. Bool values have only MAX and MIN. */
typedef enum cti_reduction {
    CTI_STORE, /* no reduction */
    CTI_REDUCE_SUM,
    CTI_REDUCE_PRODUCT,
    CTI_REDUCE_MAX,
    CTI_REDUCE_MIN,
} cti_reduction;

/* What goes to an output, converted to its dtype. */
typedef struct cti_loop_result {
    uint16_t value;
    uint8_t reduction;
} cti_loop_result;

enum { CTI_LOOP_MAX_INSTRUCTIONS = 128, CTI_LOOP_MAX_OPERANDS = 32 /* inputs and outputs */ };

/* Inputs broadcast to `shape`. A stored output has that shape, and a reduced one has the same rank
 * with size 1 on `reduced`. All may have any strides. An output may be exactly the same elements as
 * an input, and overlaps nothing otherwise. A loop of one computing instruction that fails has
 * written nothing. */
typedef struct cti_loop {
    const cti_instruction *instructions;
    int instruction_count;
    const cti_loop_result *results;
    int output_count;
    int input_count;
    int rank;
    const int64_t *shape;
    cti_axes reduced;
} cti_loop;

#endif
