/* Prints the form of a loop program as the macros that kernels/loop.cl is built from. */
#include "backend/gpu/loop_plan.h"

#include <stddef.h>
#include <string.h>

extern const char cti_gpu_source_lanes[], cti_gpu_source_loop[], cti_gpu_source_opcodes_integer[],
    cti_gpu_source_opcodes_real[];

/* An opcode on floats, integers and bools. A, B and C are the operands and $ is their type. "=" is
 * the same as for floats. */
static const char expressions[CTI_OPCODE_COUNT][80] = {
    [CTI_NEG] = "-A;difference_$(0, A)",
    [CTI_ABS] = "fabs(A);A < 0 ? difference_$(0, A) : A",
    [CTI_SIGN] = "($)((A > 0) - (A < 0));=",
    [CTI_RELU] = "A < 0 ? 0 : A;=",
    [CTI_NOT] = ";~A;!A",
    [CTI_FLOOR] = "floor(A)",
    [CTI_CEIL] = "ceil(A)",
    [CTI_TRUNC] = "trunc(A)",
    [CTI_ROUND] = "rint(A)",
    [CTI_SQRT] = "sqrt(A)",
    [CTI_RSQRT] = "1 / sqrt(A)",
    [CTI_RECIPROCAL] = "1 / A",
    [CTI_EXP] = "exp(A)",
    [CTI_EXP2] = "exp2(A)",
    [CTI_EXPM1] = "expm1(A)",
    [CTI_LOG] = "log(A)",
    [CTI_LOG2] = "log2(A)",
    [CTI_LOG10] = "log10(A)",
    [CTI_LOG1P] = "log1p(A)",
    [CTI_SIN] = "sin(A)",
    [CTI_COS] = "cos(A)",
    [CTI_TAN] = "tan(A)",
    [CTI_ASIN] = "asin(A)",
    [CTI_ACOS] = "acos(A)",
    [CTI_ATAN] = "atan(A)",
    [CTI_SINH] = "sinh(A)",
    [CTI_COSH] = "cosh(A)",
    [CTI_TANH] = "tanh(A)",
    [CTI_ERF] = "erf(A)",
    [CTI_ERFC] = "erfc(A)",
    [CTI_SIGMOID] = "sigmoid_$(A)",
    [CTI_GELU] = "gelu_$(A)",
    [CTI_GELU_TANH] = "gelu_tanh_$(A)",
    [CTI_SILU] = "silu_$(A)",
    [CTI_ADD] = "sum_$(A, B);=;A | B",
    [CTI_SUB] = "A - B;difference_$(A, B)",
    [CTI_MUL] = "product_$(A, B);=;A & B",
    [CTI_DIV] = "A / B",
    [CTI_FLOOR_DIV] = "floored_quotient_$(A, B);=",
    [CTI_TRUNC_DIV] = "trunc(A / B);truncated_quotient_$(A, B)",
    [CTI_REMAINDER] = "floored_remainder_$(A, B);=",
    [CTI_FMOD] = "fmod(A, B);truncated_remainder_$(A, B)",
    [CTI_POW] = "power_$(A, B);=",
    [CTI_ATAN2] = "atan2(A, B)",
    [CTI_MAXIMUM] = "maximum_$(A, B);=;=",
    [CTI_MINIMUM] = "minimum_$(A, B);=;=",
    [CTI_AND] = ";A & B;A & B",
    [CTI_OR] = ";A | B;A | B",
    [CTI_XOR] = ";A ^ B;A ^ B",
    [CTI_SHIFT_LEFT] = ";(u64)B < 64 ? (i64)((u64)A << B) : 0",
    [CTI_SHIFT_RIGHT] = ";A >> ((u64)B < 64 ? B : 63)",
    [CTI_RELU_BACKWARD] = "B <= 0 ? 0 : A",
    [CTI_TANH_BACKWARD] = "A * fma(-B, B, ($)1)",
    [CTI_SIGMOID_BACKWARD] = "A * B * (1 - B)",
    [CTI_GELU_BACKWARD] = "A * gelu_slope_$(B)",
    [CTI_GELU_TANH_BACKWARD] = "A * gelu_tanh_slope_$(B)",
    [CTI_SILU_BACKWARD] = "A * silu_slope_$(B)",
    [CTI_EQ] = "A == B;=;=",
    [CTI_NE] = "A != B;=;=",
    [CTI_LT] = "A < B;=;=",
    [CTI_LE] = "A <= B;=;=",
    [CTI_GT] = "A > B;=;=",
    [CTI_GE] = "A >= B;=;=",
    [CTI_WHERE] = "A ? B : C;=;=",
    [CTI_MULADD] = "fma(B, C, A);sum_$(A, product_$(B, C))",
    [CTI_CLAMP] = "minimum_$(maximum_$(A, B), C);=",
};

/* It ends at a semicolon or a NUL. NULL if the dtype lacks the opcode. */
static const char *expression_of(cti_opcode opcode, ct_dtype dtype) {
    const char *text = expressions[opcode];
    for (int category = 2; text && category > cti_category(dtype); category--) {
        text = strchr(text, ';');
        text = text ? text + 1 : NULL;
    }
    if (!text || *text == ';' || *text == '\0' || dtype != cti_compute_dtype(dtype))
        return NULL;
    return *text == '=' ? expressions[opcode] : text;
}

bool cti_gpu_has_opcode(cti_opcode opcode, ct_dtype dtype) {
    return expression_of(opcode, dtype) != NULL;
}

/* What is applied to a value before it is narrowed to `to`. */
static const char *conversion(ct_dtype from, ct_dtype to) {
    if (cti_is_float(from) && cti_is_integer(to))
        return from == CT_FLOAT64 ? "truncated_f64" : "truncated_f32";
    return cti_is_half(to) ? "(float)" : "+";
}

static void print_cast(cti_buffer *out, ct_dtype from, ct_dtype to, char name, int number) {
    if (cti_compute_dtype(from) == to || from == to)
        cti_buffer_printf(out, "%c%d", name, number);
    else
        cti_buffer_printf(out, "widen_%s(narrow_%s(%s(%c%d)))", cti_gpu_type(to), cti_gpu_type(to),
                          conversion(from, to), name, number);
}

static void print_expression(cti_buffer *out, const cti_gpu_step *step) {
    for (const char *next = expression_of(step->opcode, step->dtype); *next && *next != ';'; next++)
        if (*next >= 'A' && *next <= 'C')
            cti_buffer_printf(out, "v%d", step->source[*next - 'A']);
        else if (*next == '$')
            cti_buffer_printf(out, "%s", cti_gpu_type(step->dtype));
        else
            cti_buffer_add(out, next, 1);
}

static void print_step(cti_buffer *out, const cti_gpu_loop_form *form, int number) {
    const cti_gpu_step *step = &form->steps[number];
    int source = step->source[0];
    if (cti_gpu_divides(step))
        cti_buffer_printf(out, " if (!WRITES && v%d == 0) RAISE_DIVISION_BY_ZERO();",
                          step->source[1]);
    cti_buffer_printf(out, " \\\nvalue_%s v%d = ", cti_gpu_type(cti_gpu_value_dtype(step)), number);
    if (step->opcode == CTI_LOAD)
        print_cast(out, form->operands[source].dtype, step->dtype, 'w', source);
    else if (step->opcode == CTI_CONSTANT)
        cti_buffer_printf(out, "SCALAR_%s(%d)", cti_gpu_type(step->dtype), source);
    else if (step->opcode == CTI_CAST)
        print_cast(out, cti_gpu_value_dtype(&form->steps[source]), step->dtype, 'v', source);
    else
        print_expression(out, step);
    cti_buffer_add(out, ";", 1);
}

static void print_result(cti_buffer *out, const cti_gpu_loop_form *form, int k) {
    const cti_gpu_operand *output = &form->operands[k];
    const cti_gpu_step *step = &form->steps[output->value];
    bool is_copy = step->opcode == CTI_LOAD && step->dtype == output->dtype &&
                   form->operands[step->source[0]].dtype == output->dtype;
    if (output->reduction != CTI_STORE)
        cti_buffer_printf(out, " term%d = v%d;", k, output->value);
    else if (is_copy) /* a NaN keeps its bits */
        cti_buffer_printf(out, " y%d.at[lane] = x%d.at[lane];", k, step->source[0]);
    else
        cti_buffer_printf(out, " y%d.at[lane] = narrow_%s(%s(v%d));", k,
                          cti_gpu_type(output->dtype),
                          conversion(cti_gpu_value_dtype(step), output->dtype), output->value);
}

static void print_compute(cti_buffer *out, const cti_gpu_loop_form *form) {
    cti_buffer_printf(out, "\n#define COMPUTE");
    for (int k = 0; k < form->input_count; k++) {
        const char *type = cti_gpu_type(form->operands[k].dtype);
        cti_buffer_printf(out, " value_%s w%d = widen_%s(x%d.at[lane])%s;", type, k, type, k,
                          form->operands[k].dtype == CT_BOOL ? " != 0" : "");
    }
    for (int i = 0; i < form->step_count; i++)
        print_step(out, form, i);
    for (int k = form->input_count; k < form->operand_count; k++)
        print_result(out, form, k);
}

static void print_operands(cti_buffer *out, const cti_gpu_loop_form *form) {
    static const char reductions[][8] = {"", "sum", "product", "maximum", "minimum"};
    cti_buffer_printf(out, "#define BUFFERS %s", form->spills ? "BUFFER(table), " : "");
    for (int k = 0; k < form->operand_count; k++)
        cti_buffer_printf(out, "%sBUFFER(operand%d)", k ? ", " : "", k);
    cti_buffer_printf(out, "\n#define INPUTS(X)");
    for (int k = 0; k < form->operand_count; k++) {
        if (k == form->input_count)
            cti_buffer_printf(out, "\n#define STORED(X)");
        if (form->operands[k].reduction == CTI_STORE)
            cti_buffer_printf(out, " X(%d, %s)", k, cti_gpu_type(form->operands[k].dtype));
    }
    cti_buffer_printf(out, "\n#define REDUCED(X)");
    for (int k = form->input_count, number = 0; k < form->operand_count; k++) {
        const cti_gpu_operand *output = &form->operands[k];
        ct_dtype value = cti_gpu_value_dtype(&form->steps[output->value]);
        if (output->reduction != CTI_STORE)
            cti_buffer_printf(out, " X(%d, %s, %s, %s, %s, %d)", k, cti_gpu_type(output->dtype),
                              cti_gpu_type(value), reductions[output->reduction],
                              conversion(value, output->dtype), number++);
    }
}

static void print_functions(cti_buffer *out, const cti_gpu_loop_form *form) {
    unsigned used = 0;
    for (int i = 0; i < form->step_count; i++)
        used |= 1U << cti_compute_dtype(form->steps[i].dtype);
    for (int k = 0; k < form->input_count; k++)
        used |= 1U << cti_compute_dtype(form->operands[k].dtype);
    for (ct_dtype real = CT_FLOAT32; real <= CT_FLOAT64; real++)
        if (used >> real & 1)
            cti_buffer_printf(out, "#define R %s\n%s#undef R\n", cti_gpu_type(real),
                              cti_gpu_source_opcodes_real);
}

static void print_loop(cti_buffer *out, const void *context) {
    const cti_gpu_loop_form *form = context;
    print_functions(out, form);
    cti_buffer_printf(out,
                      "#define INDEX u%d\n#define SCRATCH u%d\n#define WIDTH %d\n"
                      "#define OPERANDS %d\n#define ROWS %d\n#define SCALARS %d\n"
                      "#define REDUCES %d\n#define ACROSS %d\n#define DIVIDES %d\n"
                      "#define SPILLS %d\n",
                      form->has_long_indices ? 64 : 32, 8 * cti_gpu_total_bytes(form), form->width,
                      form->operand_count, form->rows, form->scalar_count, form->reduction_count,
                      form->across, form->divides, form->spills);
    print_operands(out, form);
    print_compute(out, form);
    cti_buffer_printf(out, "\n%s", cti_gpu_source_loop);
}

cti_gpu_function *cti_gpu_loop_function(const cti_gpu_loop_form *form) {
    static const cti_gpu_code code = {"loop",
                                      {cti_gpu_source_lanes, cti_gpu_source_opcodes_integer}};
    size_t bytes = offsetof(cti_gpu_loop_form, steps) + form->step_count * sizeof(cti_gpu_step);
    return cti_gpu_find_printed(&code, form, bytes, print_loop, form);
}
