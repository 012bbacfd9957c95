#include "ir/graph_text.h"

#include "ir/opcode_names.h"
#include "tensor/device.h"
#include <inttypes.h>
#include <string.h>

enum { INDENT = 4, MOST_ELEMENTS_SHOWN = 8 };

typedef struct writer {
    cti_buffer *out;
    int *numbers; /* by value, from 1: its name in the text, or its node in a drawing */
    int next_number;
} writer;

static void put(writer *w, const char *text) {
    cti_buffer_add(w->out, text, strlen(text));
}

static void put_comma(writer *w, int item) {
    put(w, item > 0 ? ", " : "");
}

static void indent(writer *w, int depth) {
    cti_buffer_repeat(w->out, ' ', INDENT * depth);
}

/* `backslash` is how the form spells one. */
static void put_escaped(writer *w, const char *text, const char *backslash) {
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        if (byte == '\n')
            cti_buffer_printf(w->out, "%sn", backslash);
        else if (byte < ' ' || byte == 0x7f)
            cti_buffer_printf(w->out, "%sx%02x", backslash, byte);
        else
            cti_buffer_printf(w->out, "%s%c", byte == '"' || byte == '\\' ? "\\" : "", byte);
    }
}

static void put_ints(writer *w, const int64_t *ints, int count) {
    for (int i = 0; i < count; i++)
        cti_buffer_printf(w->out, "%s%" PRId64, i > 0 ? ", " : "", ints[i]);
}

static void put_number(writer *w, ct_dtype dtype, double real, int64_t integer) {
    if (cti_is_float(dtype))
        cti_buffer_printf(w->out, "%.*g", dtype == CT_FLOAT64 ? 17 : 9, real);
    else if (dtype == CT_BOOL)
        put(w, integer ? "true" : "false");
    else
        cti_buffer_printf(w->out, "%" PRId64, integer);
}

static void put_constant(writer *w, const cti_ssa *value) {
    cti_buffer_printf(w->out, "%s{", ct_dtype_name(value->dtype));
    for (int i = 0; i < value->count && i < MOST_ELEMENTS_SHOWN; i++) {
        const char *element = (const char *)value->constant + i * cti_itemsize(value->dtype);
        put_comma(w, i);
        put_number(w, value->dtype, cti_load_float(element, value->dtype),
                   cti_load_int(element, value->dtype));
    }
    put(w, value->count > MOST_ELEMENTS_SHOWN ? ", ...}" : "}");
}

static void put_value(writer *w, const cti_ssa *value) {
    if (!value) {
        put(w, "_");
    } else if (value->constant && value->stack_depth > 0) {
        put(w, "empty");
    } else if (value->constant) {
        put_constant(w, value);
    } else {
        if (!w->numbers[value->id])
            w->numbers[value->id] = ++w->next_number;
        cti_buffer_printf(w->out, "%%%d", w->numbers[value->id]);
    }
}

static void put_type(writer *w, const cti_ssa *value) {
    for (int i = 0; i < value->stack_depth; i++)
        put(w, "stack of ");
    cti_buffer_printf(w->out, "%s x %" PRId64, ct_dtype_name(value->dtype), value->count);
    if (value->device != CTI_CPU)
        cti_buffer_printf(w->out, " on %s", cti_devices[value->device]->name);
}

static void put_definition(writer *w, const cti_ssa *value) {
    put_value(w, value);
    put(w, ": ");
    put_type(w, value);
    if (value->home) {
        put(w, " in ");
        put_value(w, value->home);
    }
}

static void put_view(writer *w, const cti_ssa *value, const cti_layout *layout) {
    put_value(w, value);
    if (!layout || (layout->rank == 0 && cti_covers(layout, value)))
        return;
    put(w, "[");
    put_ints(w, layout->shape, layout->rank);
    if (!cti_is_row_major(layout)) {
        put(w, " by ");
        put_ints(w, layout->strides, layout->rank);
    }
    if (layout->offset != 0 || layout->rank == 0)
        cti_buffer_printf(w->out, "%sat %" PRId64, layout->rank ? " " : "", layout->offset);
    if (layout->dtype != value->dtype)
        cti_buffer_printf(w->out, " as %s", ct_dtype_name(layout->dtype));
    put(w, "]");
}

static void put_values(writer *w, const cti_ssa_list *list, int first) {
    for (int i = first; i < list->count; i++) {
        put_comma(w, i - first);
        put_value(w, list->items[i]);
    }
}

static void put_operands(writer *w, const cti_statement *statement, int first, int end) {
    for (int i = first; i < end; i++) {
        put_comma(w, i - first);
        put_view(w, statement->operands.items[i].value, statement->operands.items[i].layout);
    }
}

static void put_names(writer *w, const cti_statement *statement, const char *between) {
    switch (statement->kind) {
    case CTI_DO_LOOP:
        for (int i = 0; i < statement->names.count; i++)
            cti_buffer_printf(w->out, "%s%s", i > 0 ? between : "", statement->names.items[i]);
        put(w, statement->names.count > 0 ? "" : "loop");
        break;
    case CTI_DO_KERNEL: put(w, statement->op->name); break;
    case CTI_DO_EFFECT: put(w, statement->effect->name); break;
    case CTI_DO_GET: put(w, "get"); break;
    case CTI_DO_IF: put(w, "if"); break;
    default: put(w, "while");
    }
}

/* ---- Text ---- */

static void write_instruction(writer *w, const cti_statement *statement, int number) {
    const cti_instruction *own = &statement->loop->instructions[number];
    bool converts = own->opcode <= CTI_CAST;
    cti_buffer_printf(w->out, "t%d = %s(", number,
                      converts ? ct_dtype_name(own->dtype) : cti_opcode_names[own->opcode]);
    if (own->opcode == CTI_LOAD)
        put_operands(w, statement, own->source[0], own->source[0] + 1);
    if (own->opcode == CTI_CONSTANT)
        put_number(w, own->dtype, own->constant.real, own->constant.integer);
    for (int i = 0; i < cti_opcode_arity(own->opcode); i++)
        cti_buffer_printf(w->out, "%st%d", i > 0 ? ", " : "", own->source[i]);
    put(w, ")\n");
}

static void write_loop(writer *w, const cti_statement *statement, int depth) {
    static const char *const reductions[] = {"", "sum of ", "product of ", "max of ", "min of "};
    const cti_loop *loop = statement->loop;
    cti_buffer_printf(w->out, " over %s:\n", cti_shape_text(loop->rank, loop->shape).text);
    for (int i = 0; i < loop->instruction_count; i++) {
        indent(w, depth + 1);
        write_instruction(w, statement, i);
    }
    for (int i = 0; i < loop->output_count; i++) {
        indent(w, depth + 1);
        put_view(w, statement->results.items[i].value, statement->results.items[i].layout);
        cti_buffer_printf(w->out, " = %st%d\n", reductions[loop->results[i].reduction],
                          loop->results[i].value);
    }
}

static void write_args(writer *w, const cti_statement *statement) {
    for (int i = 0, operand = 0; i < statement->arg_count; i++) {
        const cti_arg *arg = &statement->args[i];
        bool is_list = arg->kind == CTI_ARG_TENSORS || arg->kind == CTI_ARG_INTS;
        ct_tensor *const *unused;
        int tensors = cti_arg_tensors(arg, &unused);
        put_comma(w, i);
        put(w, is_list ? "[" : cti_present(arg) ? "" : "none");
        put_operands(w, statement, operand, operand + tensors);
        operand += tensors;
        if (arg->kind == CTI_ARG_INTS)
            put_ints(w, arg->ints, arg->count);
        else if (arg->kind == CTI_ARG_INT)
            put_ints(w, &arg->integer, 1);
        else if (arg->kind == CTI_ARG_FLOAT)
            put_number(w, CT_FLOAT64, arg->real, 0);
        put(w, is_list ? "]" : "");
    }
}

static void write_call(writer *w, const cti_statement *statement) {
    put(w, "(");
    if (statement->kind == CTI_DO_EFFECT && statement->effect->text) {
        put(w, "\"");
        put_escaped(w, statement->effect->text, "\\");
        put(w, statement->operands.count > 0 ? "\", " : "\"");
    }
    if (statement->kind == CTI_DO_KERNEL)
        write_args(w, statement);
    else
        put_operands(w, statement, 0, statement->operands.count);
    put(w, ")\n");
}

static void write_statements(writer *w, const cti_region *region);

static void write_line(writer *w, int depth, const char *word, const cti_ssa_list *list,
                       int first) {
    if (list->count <= first)
        return;
    indent(w, depth);
    put(w, word);
    put_values(w, list, first);
    put(w, "\n");
}

static void write_if(writer *w, const cti_statement *statement, int depth) {
    put(w, " ");
    put_operands(w, statement, 0, 1);
    put(w, ":\n");
    for (int side = 0; side < 2; side++) {
        const cti_region *branch = statement->regions[side];
        if (side == 1 && (branch->first || branch->yields.count > 0)) {
            indent(w, depth);
            put(w, "else:\n");
        }
        write_statements(w, branch);
        write_line(w, depth + 1, "yield ", &branch->yields, 0);
    }
}

static void write_repeat(writer *w, const cti_statement *statement, int depth) {
    const cti_region *body = statement->regions[0];
    bool counts = statement->kind == CTI_DO_FOR;
    put(w, " trip ");
    put_value(w, body->params.items[0]);
    put(w, !counts ? " from condition " : statement->reversed ? " down, below " : " below ");
    put_operands(w, statement, 0, 1);
    for (int i = 1; i < body->params.count; i++) {
        put(w, ", ");
        put_value(w, body->params.items[i]);
        put(w, " from ");
        put_operands(w, statement, i, i + 1);
    }
    put(w, ":\n");
    write_statements(w, body);
    write_line(w, depth + 1, "collect ", &statement->collected, 0);
    write_line(w, depth + 1, "yield ", &body->yields, counts);
}

static void write_results(writer *w, const cti_statement *statement) {
    int count = 0;
    for (int i = 0; i < statement->results.count; i++) {
        const cti_result *result = &statement->results.items[i];
        put_comma(w, count++);
        put_definition(w, result->value);
        if (result->old) {
            put(w, " from ");
            put_value(w, result->old);
        }
    }
    for (int i = 0; i < statement->stacks.count; i++) {
        put_comma(w, count++);
        put_definition(w, statement->stacks.items[i]);
    }
    put(w, count > 0 ? " = " : "");
}

static void write_statements(writer *w, const cti_region *region) {
    for (const cti_statement *each = region->first; each; each = each->next) {
        indent(w, region->depth);
        write_results(w, each);
        put_names(w, each, ", ");
        if (each->kind == CTI_DO_LOOP)
            write_loop(w, each, region->depth);
        else if (each->kind == CTI_DO_IF)
            write_if(w, each, region->depth);
        else if (each->regions[0])
            write_repeat(w, each, region->depth);
        else
            write_call(w, each);
    }
}

static void write_text(writer *w, const cti_routine *routine) {
    const cti_ssa_list *inputs = &routine->top->params;
    for (int i = 0; i < inputs->count; i++) {
        put(w, "input ");
        put_definition(w, inputs->items[i]);
        put(w, "\n");
    }
    write_statements(w, routine->top);
    for (int i = 0; i < routine->finals.count; i++) {
        if (!routine->finals.items[i])
            continue;
        put(w, "leave ");
        put_value(w, routine->finals.items[i]);
        put(w, " in ");
        put_value(w, inputs->items[i]);
        put(w, "\n");
    }
    write_line(w, 0, "return ", &routine->outputs, 0);
}

/* ---- Graphviz ---- */

/* Leaves the label open. */
static int start_node(writer *w, const char *shape) {
    cti_buffer_printf(w->out, "n%d [shape=%s, label=\"", ++w->next_number, shape);
    return w->next_number;
}

static int draw_node(writer *w, const char *shape, const char *label) {
    int node = start_node(w, shape);
    cti_buffer_printf(w->out, "%s\"];\n", label);
    return node;
}

static void draw_edge(writer *w, const cti_ssa *value, int node) {
    if (!value || value->constant)
        return;
    cti_buffer_printf(w->out, "n%d -> n%d [label=\"", w->numbers[value->id], node);
    put_type(w, value);
    put(w, "\"];\n");
}

static void draw_edges(writer *w, const cti_ssa_list *list, int node) {
    for (int i = 0; i < list->count; i++)
        draw_edge(w, list->items[i], node);
}

static void draw_statements(writer *w, const cti_region *region);

/* Returns the node that the results come from. */
static int draw_regions(writer *w, const cti_statement *statement, int head) {
    int end = draw_node(w, "point", "");
    for (int side = 0; side < 2 && statement->regions[side]; side++) {
        const cti_region *region = statement->regions[side];
        cti_buffer_printf(w->out, "subgraph cluster_%d_%d {\n", head, side);
        int start = draw_node(w, "plaintext",
                              statement->kind != CTI_DO_IF ? "body"
                              : side == 0                  ? "then"
                                                           : "else");
        for (int i = 0; i < region->params.count; i++)
            w->numbers[region->params.items[i]->id] = start;
        draw_statements(w, region);
        cti_buffer_printf(w->out, "}\nn%d -> n%d [style=dashed];\n", head, start);
        draw_edges(w, &region->yields, end);
    }
    draw_edges(w, &statement->collected, end);
    return end;
}

static void draw_statements(writer *w, const cti_region *region) {
    for (const cti_statement *each = region->first; each; each = each->next) {
        int node = start_node(w, each->regions[0] ? "diamond" : "box");
        put_names(w, each, "\\n");
        if (each->kind == CTI_DO_EFFECT && each->effect->text) {
            put(w, "\\n");
            put_escaped(w, each->effect->text, "\\\\");
        }
        put(w, "\"];\n");
        for (int i = 0; i < each->operands.count; i++)
            draw_edge(w, each->operands.items[i].value, node);
        if (each->regions[0])
            node = draw_regions(w, each, node);
        for (int i = 0; i < each->results.count; i++) {
            if (each->kind == CTI_DO_LOOP)
                draw_edge(w, each->results.items[i].old, node);
            w->numbers[each->results.items[i].value->id] = node;
        }
        for (int i = 0; i < each->stacks.count; i++)
            w->numbers[each->stacks.items[i]->id] = node;
    }
}

static int draw_port(writer *w, const char *role, int number) {
    int node = start_node(w, "ellipse");
    cti_buffer_printf(w->out, "%s %d\"];\n", role, number);
    return node;
}

static void draw(writer *w, const cti_routine *routine) {
    put(w, "digraph cotan {\n");
    for (int i = 0; i < routine->top->params.count; i++)
        w->numbers[routine->top->params.items[i]->id] = draw_port(w, "input", i);
    draw_statements(w, routine->top);
    for (int i = 0; i < routine->finals.count; i++)
        if (routine->finals.items[i])
            draw_edge(w, routine->finals.items[i], draw_port(w, "new input", i));
    for (int i = 0; i < routine->outputs.count; i++)
        draw_edge(w, routine->outputs.items[i], draw_port(w, "output", i));
    put(w, "}\n");
}

static void list_names(writer *w, const cti_region *region) {
    for (const cti_statement *each = region->first; each; each = each->next) {
        put_names(w, each, "\n");
        put(w, "\n");
        for (int side = 0; side < 2 && each->regions[side]; side++)
            list_names(w, each->regions[side]);
    }
}

ct_status cti_write_routine(cti_buffer *out, const cti_routine *routine, ct_graph_format form) {
    cti_pool pool = {0};
    writer w = {out, cti_pool_alloc(&pool, (size_t)routine->graph->value_count * sizeof(int)), 0};
    if (!w.numbers)
        return CT_ERROR_MEMORY;
    if (form == CT_GRAPH_TEXT)
        write_text(&w, routine);
    else if (form == CT_GRAPH_DOT)
        draw(&w, routine);
    else
        list_names(&w, routine->top);
    cti_pool_free(&pool);
    return out->failed ? CT_ERROR_MEMORY : CT_OK;
}
