/* Writes a routine as a program's text. */
#include "compiler/statements.h"
#include "io/saved/text.h"
#include "io/saved/words.h"
#include "ir/opcode_names.h"
#include "ir/signature.h"
#include "ops/registry.h"
#include <inttypes.h>
#include <string.h>

const char *const cti_role_words[CTI_ROLE_COUNT] = {"input", "state", "random",
                                                    "alias", "rate",  "output"};
const char *const cti_reduction_words[] = {"store", "sum", "product", "max", "min"};

typedef struct writer {
    cti_buffer *out, *constants; /* the second gets its lines as the first comes to need them */
    int *numbers;                /* by value, from 1 */
    int value_count, constant_count;
} writer;

static ct_status refuse(const char *what) {
    return cti_fail(CT_ERROR_UNSUPPORTED, "a saved program cannot hold %s", what);
}

static void put_type(cti_buffer *out, const cti_ssa *value) {
    cti_buffer_printf(out, "=%s*%" PRId64, ct_dtype_name(value->dtype), value->count);
    if (value->stack_depth > 0)
        cti_buffer_printf(out, "^%d", value->stack_depth);
}

static void add_constant(writer *w, const cti_ssa *value) {
    cti_buffer_printf(w->constants, "constant $%d", w->constant_count);
    w->numbers[value->id] = ++w->constant_count;
    put_type(w->constants, value);
    size_t itemsize = cti_itemsize(value->dtype);
    for (int64_t i = 0; value->stack_depth == 0 && i < value->count; i++) {
        cti_put(w->constants, " ");
        cti_put_bits(w->constants, (const char *)value->constant + (size_t)i * itemsize, itemsize);
    }
    cti_put(w->constants, "\n");
}

static void put_value(writer *w, const char *before, const cti_ssa *value) {
    if (value && value->constant && !w->numbers[value->id])
        add_constant(w, value);
    if (value)
        cti_buffer_printf(w->out, "%s%c%d", before, value->constant ? '$' : '%',
                          w->numbers[value->id] - 1);
    else
        cti_buffer_printf(w->out, "%s_", before);
}

static void put_values(writer *w, const char *word, const cti_ssa_list *values) {
    cti_put(w->out, word);
    for (int i = 0; i < values->count; i++)
        put_value(w, " ", values->items[i]);
}

static void put_new_value(writer *w, const cti_ssa *value) {
    w->numbers[value->id] = ++w->value_count;
    put_value(w, " ", value);
    put_type(w->out, value);
}

static void put_layout(writer *w, const cti_ssa *value, const cti_layout *layout) {
    if (layout->dtype != value->dtype)
        cti_buffer_printf(w->out, ":%s", ct_dtype_name(layout->dtype));
    cti_put_layout(w->out, layout);
}

static void put_view(writer *w, const char *before, const cti_operand *operand) {
    put_value(w, before, operand->value);
    put_layout(w, operand->value, operand->layout);
}

static void put_result(writer *w, const cti_result *result) {
    put_new_value(w, result->value);
    if (result->layout)
        put_layout(w, result->value, result->layout);
    if (result->old)
        put_value(w, " from ", result->old);
}

/* ---- Maps ---- */

static void put_instruction(writer *w, const cti_statement *statement, const cti_instruction *own) {
    cti_buffer_printf(w->out, " %s %s",
                      own->opcode == CTI_LOAD       ? "load"
                      : own->opcode == CTI_CONSTANT ? "number"
                      : own->opcode == CTI_CAST     ? "cast"
                                                    : cti_opcode_names[own->opcode],
                      ct_dtype_name(own->dtype));
    if (own->opcode == CTI_LOAD)
        put_view(w, " ", &statement->operands.items[own->source[0]]);
    if (own->opcode == CTI_CONSTANT) {
        cti_put(w->out, " ");
        cti_put_bits(w->out, &own->constant, sizeof own->constant);
    }
    for (int i = 0; i < cti_opcode_arity(own->opcode); i++)
        cti_buffer_printf(w->out, " %d", own->source[i]);
    cti_put(w->out, ";");
}

static ct_status put_map(writer *w, const cti_statement *statement) {
    const cti_loop *loop = statement->loop;
    if (loop->output_count != 1)
        return refuse("a fused loop");
    cti_put(w->out, "map");
    cti_put_string(w->out, statement->names.count > 0 ? statement->names.items[0] : "map");
    cti_put(w->out, " ");
    cti_put_ints(w->out, loop->shape, loop->rank);
    for (int i = 0; i < loop->instruction_count; i++)
        put_instruction(w, statement, &loop->instructions[i]);
    cti_buffer_printf(w->out, " %s %d", cti_reduction_words[loop->results->reduction],
                      loop->results->value);
    if (loop->results->reduction != CTI_STORE) {
        int64_t axes[CT_MAX_RANK];
        int count = 0;
        for (int axis = 0; axis < loop->rank; axis++)
            if (loop->reduced >> axis & 1)
                axes[count++] = axis;
        cti_put(w->out, " over ");
        cti_put_ints(w->out, axes, count);
    }
    cti_put(w->out, " ->");
    put_result(w, statement->results.items);
    return CT_OK;
}

/* ---- Calls ---- */

static void put_choice(writer *w, cti_word choices, int64_t position) {
    cti_put(w->out, "\"");
    for (int i = 0; i < choices.length; i++) {
        if (choices.text[i] == '|')
            position--;
        else if (position == 0)
            cti_buffer_add(w->out, &choices.text[i], 1);
    }
    cti_put(w->out, "\"");
}

static void put_arg(writer *w, const cti_param *param, const cti_arg *arg,
                    const cti_operand **operand) {
    if (cti_present(arg))
        cti_buffer_printf(w->out, " %.*s=", param->name.length, param->name.text);
    switch (arg->kind) {
    case CTI_ARG_NONE: break;
    case CTI_ARG_TENSOR: put_view(w, "", (*operand)++); break;
    case CTI_ARG_TENSORS:
        cti_put(w->out, "(");
        for (int i = 0; i < arg->count; i++)
            put_view(w, i > 0 ? " " : "", (*operand)++);
        cti_put(w->out, ")");
        break;
    case CTI_ARG_INTS: cti_put_ints(w->out, arg->ints, arg->count); break;
    case CTI_ARG_FLOAT: cti_put_bits(w->out, &arg->real, sizeof arg->real); break;
    case CTI_ARG_INT:
        if (param->type == CTI_PARAM_CHOICE)
            put_choice(w, param->choices, arg->integer);
        else if (param->type == CTI_PARAM_DTYPE)
            cti_put(w->out, ct_dtype_name((ct_dtype)arg->integer));
        else
            cti_buffer_printf(w->out, "%" PRId64, arg->integer);
    }
}

static ct_status put_call(writer *w, const cti_statement *statement) {
    const cti_op *op = statement->op;
    cti_signature signature = {0};
    if (cti_find_op(op->name) == op)
        CTI_TRY(cti_parse_signature(op, &signature));
    if (signature.count != statement->arg_count)
        return refuse(op->name);
    cti_buffer_printf(w->out, "call %s", op->name);
    const cti_operand *operand = statement->operands.items;
    for (int i = 0; i < statement->arg_count; i++)
        put_arg(w, &signature.params[i], &statement->args[i], &operand);
    cti_put(w->out, " ->");
    for (int i = 0; i < statement->results.count; i++) {
        if (i < cti_output_count(op))
            put_result(w, &statement->results.items[i]);
        else
            put_new_value(w, statement->results.items[i].value);
    }
    return CT_OK;
}

/* ---- Effects ---- */

/* A message has no places, and ct_print's format lets a brace stand alone. */
static void add_as_format(cti_buffer *format, const char *text, bool has_places) {
    for (; *text; text++) {
        bool is_brace = *text == '{' || *text == '}';
        bool is_pair = has_places && is_brace && (text[1] == *text || text[1] == '}');
        cti_buffer_add(format, text, 1);
        if (is_brace)
            cti_buffer_add(format, text += is_pair, 1);
    }
}

static ct_status put_effect(writer *w, const cti_statement *statement) {
    const cti_effect *effect = statement->effect;
    if (effect->communicates)
        return cti_fail(CT_ERROR_UNSUPPORTED,
                        "a saved program cannot communicate with other processes, as this one's "
                        "%s would; save the step of one process, without data parallelism",
                        effect->name);
    bool raises = strcmp(effect->name, CTI_SAVED_RAISE) == 0;
    bool is_format = raises || strcmp(effect->name, CTI_SAVED_PRINT) == 0;
    const char *failure = cti_failure_word(raises ? CT_ERROR_CHECK : effect->failure);
    if (!effect->text || !(is_format || failure || strcmp(effect->name, "print") == 0))
        return cti_fail(CT_ERROR_UNSUPPORTED, "a saved program cannot call its host for '%s'",
                        effect->name);
    cti_buffer format = {0};
    if (is_format)
        cti_put(&format, effect->text);
    else
        add_as_format(&format, effect->text, !failure);
    cti_put(&format, is_format || failure ? "" : "\n");
    cti_buffer_add(&format, "", 1);
    cti_buffer_printf(w->out, "%s%s", failure ? "fail " : "print", failure ? failure : "");
    w->out->failed |= format.failed;
    cti_put_string(w->out, format.failed ? "" : format.text);
    cti_buffer_free(&format);
    /* The second half of the operands tells how each tensor's history prints. */
    for (int i = 0; i < statement->operands.count / 2; i++)
        put_view(w, " ", &statement->operands.items[i]);
    return CT_OK;
}

/* ---- Regions ---- */

static ct_status put_statements(writer *w, const cti_region *region);

static void start_line(writer *w, const cti_region *region) {
    cti_buffer_repeat(w->out, ' ', region->depth);
}

static ct_status put_region(writer *w, const cti_region *region) {
    cti_put(w->out, "\n");
    CTI_TRY(put_statements(w, region));
    start_line(w, region);
    put_values(w, "yield", &region->yields);
    if (region->owner->collected.count > 0)
        put_values(w, " collect", &region->owner->collected);
    cti_put(w->out, "\n");
    start_line(w, region->parent);
    return CT_OK;
}

static ct_status put_control(writer *w, const cti_statement *statement) {
    const cti_region *first = statement->regions[0];
    put_value(w,
              statement->kind == CTI_DO_IF      ? "if "
              : statement->kind == CTI_DO_WHILE ? "while "
              : statement->reversed             ? "for reversed "
                                                : "for ",
              statement->operands.items[0].value);
    for (int i = 0; i < first->params.count; i++) {
        put_new_value(w, first->params.items[i]);
        if (i > 0)
            put_value(w, " from ", statement->operands.items[i].value);
    }
    CTI_TRY(put_region(w, first));
    if (statement->kind == CTI_DO_IF) {
        cti_put(w->out, "else");
        CTI_TRY(put_region(w, statement->regions[1]));
    }
    cti_put(w->out, "end ->");
    for (int i = 0; i < statement->results.count; i++)
        put_new_value(w, statement->results.items[i].value);
    for (int i = 0; i < statement->stacks.count; i++)
        put_new_value(w, statement->stacks.items[i]);
    return CT_OK;
}

static ct_status put_statement(writer *w, const cti_statement *statement) {
    switch (statement->kind) {
    case CTI_DO_LOOP: return put_map(w, statement);
    case CTI_DO_KERNEL: return put_call(w, statement);
    case CTI_DO_EFFECT: return put_effect(w, statement);
    case CTI_DO_GET:
        put_value(w, "get ", statement->operands.items[0].value);
        put_value(w, " ", statement->operands.items[1].value);
        cti_put(w->out, " ->");
        put_new_value(w, statement->results.items[0].value);
        return CT_OK;
    default: return put_control(w, statement);
    }
}

static ct_status put_statements(writer *w, const cti_region *region) {
    for (const cti_statement *each = region->first; each; each = each->next) {
        start_line(w, region);
        CTI_TRY(put_statement(w, each));
        cti_put(w->out, "\n");
    }
    return CT_OK;
}

/* ---- The program ---- */

static void put_names(writer *w, const cti_routine *routine, const cti_named_list *names,
                      bool outputs) {
    for (const cti_named *each = names->items; each < names->items + names->count; each++) {
        if ((each->role == CTI_ROLE_OUTPUT) != outputs)
            continue;
        cti_ssa *value = (outputs ? routine->outputs : routine->top->params).items[each->position];
        cti_put(w->out, cti_role_words[each->role]);
        cti_put_string(w->out, each->entry.name);
        if (each->role < CTI_ROLE_ALIAS)
            put_result(w, &(cti_result){value, each->layout, NULL});
        else
            put_view(w, " ", &(cti_operand){value, each->layout});
        cti_put(w->out, "\n");
    }
}

static ct_status put_body(writer *w, const cti_routine *routine, const cti_named_list *names) {
    CTI_TRY(put_statements(w, routine->top));
    put_names(w, routine, names, true);
    for (int i = 0; i < routine->finals.count; i++) {
        if (!routine->finals.items[i])
            continue;
        put_value(w, "final ", routine->top->params.items[i]);
        put_value(w, " ", routine->finals.items[i]);
        cti_put(w->out, "\n");
    }
    return CT_OK;
}

ct_status cti_write_program(cti_buffer *out, const cti_routine *routine,
                            const cti_named_list *names, const char *note) {
    cti_pool pool = {0};
    cti_buffer body = {0};
    writer w = {out, out, cti_per_value(&pool, routine->graph, sizeof *w.numbers), 0, 0};
    if (!w.numbers)
        return CT_ERROR_MEMORY;
    put_names(&w, routine, names, false);
    if (note) {
        cti_put(out, "note");
        cti_put_string(out, note);
        cti_put(out, "\n");
    }
    w.out = &body;
    ct_status status = put_body(&w, routine, names);
    if (body.length > 0)
        cti_buffer_add(out, body.text, body.length);
    cti_buffer_add(out, "", 1);
    if (status == CT_OK && (body.failed || out->failed))
        status = CT_ERROR_MEMORY;
    cti_buffer_free(&body);
    cti_pool_free(&pool);
    return status;
}
