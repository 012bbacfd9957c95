/* Reads a program's text: its names, its regions and its effects. */
#include "base/isa.h"
#include "io/saved/reader.h"
#include "io/table.h"
#include "ir/verify.h"
#include "ops/autocast.h"
#include <string.h>

static cti_region *current_region(const cti_reader *reader) {
    return reader->trace->level->region;
}

/* ---- Statements ---- */

static ct_status read_effect(cti_reader *reader, cti_statement *statement, bool fails) {
    cti_scanner *scanner = &reader->scanner;
    ct_status failure = CT_OK;
    for (int status = CT_ERROR_VALUE; fails && failure == CT_OK; status++) {
        if (status > CT_ERROR_CHECK)
            return cti_refuse_word(scanner, "a kind of failure");
        const char *word = cti_failure_word((ct_status)status);
        failure = word && cti_take(scanner, word) ? (ct_status)status : CT_OK;
    }
    const char *format;
    CTI_TRY(cti_scan_string(scanner, &format));
    while (!cti_at_line_end(scanner)) {
        cti_operand view;
        CTI_TRY(cti_read_view(reader, &view));
        CTI_TRY(cti_add_operand(reader->trace->graph, statement, view.value, view.layout));
    }
    statement->effect =
        cti_new_saved_effect(scanner->pool, statement, format, failure, &reader->parsed->printer);
    return statement->effect ? CT_OK : cti_failed();
}

static ct_status read_operand(cti_reader *reader, cti_statement *statement,
                              bool may_be_unspecified) {
    cti_ssa *value;
    CTI_TRY(cti_read_value(reader, may_be_unspecified, &value));
    return cti_add_operand(reader->trace->graph, statement, value, NULL);
}

/* A result lies where what it comes from does. */
static int device_of_result(const cti_reader *reader, const cti_statement *statement, int number,
                            const cti_ssa *type) {
    const cti_region *first = statement->regions[0];
    if (!first)
        return statement->operands.items[0].value->device;
    if (number >= first->yields.count)
        return statement->collected.items[number - first->yields.count]->device;
    if (statement->kind != CTI_DO_IF)
        return number < first->params.count ? first->params.items[number]->device : CTI_CPU;
    int device = cti_is_host_number(type) || type->stack_depth > 0 ? CTI_CPU : reader->device;
    for (int side = 0; side < 2; side++) {
        const cti_ssa_list *yields = &statement->regions[side]->yields;
        if (number < yields->count && yields->items[number] && yields->items[number]->device)
            device = reader->device;
    }
    return device;
}

/* The last are the stacks, if the statement collects any. */
static ct_status read_results(cti_reader *reader, cti_statement *statement) {
    cti_graph *graph = reader->trace->graph;
    int count = statement->regions[0] ? statement->regions[0]->yields.count : 1;
    CTI_TRY(cti_expect(&reader->scanner, "->"));
    for (int i = 0; i < count + statement->collected.count; i++) {
        cti_promise promise;
        CTI_TRY(cti_read_new_value(reader, &promise));
        promise.type.device = device_of_result(reader, statement, i, &promise.type);
        cti_ssa *value =
            cti_add_result(graph, current_region(reader), statement, &promise.type, NULL, NULL);
        if (!value)
            return CT_ERROR_MEMORY;
        reader->values.items[promise.number] = value;
        if (i >= count) {
            statement->results.count--;
            CTI_TRY(CTI_PUSH(&graph->pool, statement->stacks, value));
        }
    }
    return CT_OK;
}

static ct_status read_param(cti_reader *reader, cti_region *region, bool has_layout,
                            cti_promise *promise) {
    CTI_TRY(has_layout ? cti_read_result(reader, promise) : cti_read_new_value(reader, promise));
    cti_ssa *param = cti_add_param(reader->trace->graph, region, &promise->type);
    reader->values.items[promise->number] = param;
    return param ? CT_OK : CT_ERROR_MEMORY;
}

/* A start is read in the region around the loop, where the parameters cannot be seen. */
static __attribute__((noinline)) ct_status read_carried(cti_reader *reader,
                                                        cti_statement *statement) {
    cti_region *body = statement->regions[0];
    cti_promise promise;
    CTI_TRY(read_param(reader, body, false, &promise));
    body->params.items[0]->device = CTI_CPU;
    while (!cti_at_line_end(&reader->scanner)) {
        CTI_TRY(read_param(reader, body, false, &promise));
        CTI_TRY(cti_expect(&reader->scanner, "from"));
        CTI_TRY(read_operand(reader, statement, true));
        const cti_ssa *start = statement->operands.items[statement->operands.count - 1].value;
        /* Of small values from the host, the integers are counters or a generator's state. */
        if (cti_is_host_number(&promise.type) && !cti_is_float(promise.type.dtype) &&
            (!start || start->device == CTI_CPU))
            reader->values.items[promise.number]->device = CTI_CPU;
    }
    return CT_OK;
}

static ct_status read_yields(cti_reader *reader, cti_statement *statement, cti_region *region) {
    cti_scanner *scanner = &reader->scanner;
    cti_ssa_list *list = &region->yields;
    CTI_TRY(cti_expect(scanner, "yield"));
    while (!cti_at_line_end(scanner)) {
        if (statement->kind != CTI_DO_IF && cti_take(scanner, "collect"))
            list = &statement->collected;
        cti_ssa *value;
        CTI_TRY(cti_read_value(reader, list == &region->yields, &value));
        CTI_TRY(CTI_PUSH(scanner->pool, *list, value));
    }
    return cti_scan_line_end(scanner);
}

static ct_status read_statements(cti_reader *reader);

static ct_status read_region(cti_reader *reader, cti_statement *statement, int side) {
    cti_trace *trace = reader->trace;
    cti_level *outer = trace->level, *level = cti_open_level(trace, statement, side);
    if (!level)
        return cti_failed();
    trace->level = outer;
    CTI_TRY(statement->kind != CTI_DO_IF ? read_carried(reader, statement) : CT_OK);
    CTI_TRY(cti_scan_line_end(&reader->scanner));
    trace->level = level;
    CTI_TRY(read_statements(reader));
    CTI_TRY(read_yields(reader, statement, level->region));
    trace->level = outer;
    return CT_OK;
}

static ct_status read_control(cti_reader *reader, cti_statement *statement) {
    cti_scanner *scanner = &reader->scanner;
    statement->reversed = statement->kind == CTI_DO_FOR && cti_take(scanner, "reversed");
    CTI_TRY(read_operand(reader, statement, false));
    CTI_TRY(read_region(reader, statement, 0));
    if (statement->kind == CTI_DO_IF) {
        CTI_TRY(cti_expect(scanner, "else"));
        CTI_TRY(read_region(reader, statement, 1));
    }
    CTI_TRY(cti_expect(scanner, "end"));
    return read_results(reader, statement);
}

static ct_status read_statement(cti_reader *reader, cti_statement_kind kind, bool fails) {
    if (kind == CTI_DO_LOOP || kind == CTI_DO_KERNEL)
        return kind == CTI_DO_LOOP ? cti_read_map(reader) : cti_read_call(reader);
    cti_statement *statement = cti_new_statement(reader->trace->graph, kind);
    if (!statement)
        return CT_ERROR_MEMORY;
    if (kind == CTI_DO_GET) {
        CTI_TRY(read_operand(reader, statement, false));
        CTI_TRY(read_operand(reader, statement, false));
        CTI_TRY(read_results(reader, statement));
    } else {
        CTI_TRY(kind == CTI_DO_EFFECT ? read_effect(reader, statement, fails)
                                      : read_control(reader, statement));
    }
    cti_append_statement(current_region(reader), statement);
    return CT_OK;
}

/* Up to the first line that is no statement. */
static ct_status read_statements(cti_reader *reader) {
    static const char *const words[] = {
        [CTI_DO_LOOP] = "map", [CTI_DO_KERNEL] = "call", [CTI_DO_EFFECT] = "print",
        [CTI_DO_GET] = "get",  [CTI_DO_IF] = "if",       [CTI_DO_WHILE] = "while",
        [CTI_DO_FOR] = "for"};
    for (;;) {
        bool fails = cti_take(&reader->scanner, "fail");
        int kind = fails ? CTI_DO_EFFECT : 0;
        while (!fails && !cti_take(&reader->scanner, words[kind]))
            if (++kind > CTI_DO_FOR)
                return CT_OK;
        CTI_TRY(read_statement(reader, (cti_statement_kind)kind, fails));
        CTI_TRY(cti_scan_line_end(&reader->scanner));
    }
}

/* ---- Names ---- */

const cti_named *cti_find_named(const cti_parsed *parsed, ct_program_list list, const char *name) {
    const int *position = cti_table_find(&parsed->positions[list], name, strlen(name) + 1);
    return position ? &parsed->lists[list].items[*position] : NULL;
}

static ct_status add_named(cti_reader *reader, const char *name, cti_role role, int position,
                           const cti_layout *layout) {
    static const ct_program_list lists[CTI_ROLE_COUNT] = {
        CT_PROGRAM_INPUTS, CT_PROGRAM_STATE,          CT_PROGRAM_STATE,
        CT_PROGRAM_STATE,  CT_PROGRAM_LEARNING_RATES, CT_PROGRAM_OUTPUTS};
    cti_pool *pool = reader->scanner.pool;
    cti_named_list *list = &reader->parsed->lists[lists[role]];
    void **slot =
        cti_table_slot(pool, &reader->parsed->positions[lists[role]], name, strlen(name) + 1);
    if (slot && *slot)
        return CTI_INVALID("the name %s is given twice", cti_quoted(name).text);
    if (!slot || !(*slot = cti_pool_copy(pool, &list->count, sizeof list->count)) ||
        !(layout = cti_intern_layout(reader->trace->graph, layout)))
        return CT_ERROR_MEMORY;
    cti_named named = {{name, layout->dtype, layout->rank, layout->shape}, role, position, layout};
    return CTI_PUSH(pool, *list, named);
}

static bool is_whole(const cti_layout *layout, const cti_ssa *value, bool may_be_permuted) {
    return cti_covers(layout, value) && (may_be_permuted || cti_is_row_major(layout));
}

/* The parameters are the first values, and so their numbers are their positions. */
static ct_status read_param_position(cti_reader *reader, int first, int *position) {
    cti_scanner ahead = reader->scanner;
    int64_t number;
    CTI_TRY(cti_expect(&ahead, "%"));
    CTI_TRY(cti_scan_int(&ahead, first, reader->parsed->routine.top->params.count - 1, &number));
    *position = (int)number;
    return CT_OK;
}

static ct_status read_named(cti_reader *reader, cti_role role) {
    cti_routine *routine = &reader->parsed->routine;
    const char *name;
    CTI_TRY(cti_scan_string(&reader->scanner, &name));
    int position = routine->top->params.count;
    if (role < CTI_ROLE_ALIAS) {
        cti_promise promise;
        CTI_TRY(read_param(reader, routine->top, true, &promise));
        if (promise.old || !is_whole(&promise.layout, &promise.type, role != CTI_ROLE_INPUT))
            return CTI_INVALID("%s is not the whole of its value", cti_quoted(name).text);
        if (role == CTI_ROLE_RANDOM)
            routine->top->params.items[position]->device = CTI_CPU;
        CTI_TRY(CTI_PUSH(reader->scanner.pool, routine->finals, NULL));
        return add_named(reader, name, role, position, &promise.layout);
    }
    cti_operand view;
    if (role != CTI_ROLE_OUTPUT)
        CTI_TRY(
            read_param_position(reader, reader->parsed->lists[CT_PROGRAM_INPUTS].count, &position));
    CTI_TRY(cti_read_view(reader, &view));
    if (role == CTI_ROLE_RATE && (view.layout->rank > 0 || !cti_is_float(view.layout->dtype)))
        return CTI_INVALID("%s is no float of rank 0", cti_quoted(name).text);
    if (role == CTI_ROLE_OUTPUT) {
        if (!is_whole(view.layout, view.value, false))
            return CTI_INVALID("%s is not the whole of its value", cti_quoted(name).text);
        position = routine->outputs.count;
        if (view.value->device != reader->device)
            view.value = cti_emit_map(reader->trace, "copy", CTI_NO_OPCODE, &view, 1, view.layout,
                                      reader->device);
        CTI_TRY(view.value ? CTI_PUSH(reader->scanner.pool, routine->outputs, view.value)
                           : cti_failed());
    }
    return add_named(reader, name, role, position, view.layout);
}

/* The lines that come next and have one of these roles. */
static ct_status read_names(cti_reader *reader, int first, int last) {
    for (int role = first; role <= last; role++) {
        if (!cti_take(&reader->scanner, cti_role_words[role]))
            continue;
        CTI_TRY(read_named(reader, (cti_role)role));
        CTI_TRY(cti_scan_line_end(&reader->scanner));
        role = first - 1;
    }
    return CT_OK;
}

static ct_status read_final(cti_reader *reader) {
    int position;
    cti_ssa *param;
    CTI_TRY(read_param_position(reader, 0, &position));
    CTI_TRY(cti_read_value(reader, false, &param));
    cti_ssa **final = &reader->parsed->routine.finals.items[position];
    return *final ? CTI_INVALID("%%%d has two finals", position)
                  : cti_read_value(reader, false, final);
}

static ct_status read_lines(cti_reader *reader, const char *word, ct_status (*read)(cti_reader *)) {
    while (cti_take(&reader->scanner, word)) {
        CTI_TRY(read(reader));
        CTI_TRY(cti_scan_line_end(&reader->scanner));
    }
    return CT_OK;
}

static ct_status read_note(cti_reader *reader) {
    return cti_scan_string(&reader->scanner, &reader->parsed->note);
}

static ct_status read_program(cti_reader *reader) {
    CTI_TRY(read_names(reader, CTI_ROLE_INPUT, CTI_ROLE_INPUT));
    CTI_TRY(read_names(reader, CTI_ROLE_STATE, CTI_ROLE_RATE));
    CTI_TRY(read_lines(reader, "note", read_note));
    CTI_TRY(read_lines(reader, "constant", cti_read_constant));
    CTI_TRY(read_statements(reader));
    CTI_TRY(read_names(reader, CTI_ROLE_OUTPUT, CTI_ROLE_OUTPUT));
    CTI_TRY(read_lines(reader, "final", read_final));
    if (cti_peek(&reader->scanner))
        return cti_refuse_word(&reader->scanner, "a statement, an output or a final");
    CTI_TRY(cti_trace_status(reader->trace));
    return reader->trace->inputs.count == 0 ? CT_OK
                                            : CTI_INVALID("an op reads state that is not declared");
}

/* Whatever an op's rule calls its complaint, here it is a fault of the file's. */
static ct_status as_fault_of_file(ct_status status) {
    if (status == CT_ERROR_MEMORY || status == CT_ERROR_UNSUPPORTED)
        return status;
    cti_report(CT_ERROR_VALUE, "%s", ct_error());
    return cti_add_error_context("the program is invalid");
}

/* Decompositions must not depend on the modes of the thread that loads. */
static ct_status read_in_trace(cti_reader *reader) {
    int autocast = cti_autocast_state();
    CTI_TRY(cti_set_autocast_on(false, CT_FLOAT32));
    CTI_TRY(cti_set_autocast_on(true, CT_FLOAT32));
    int device = cti_enter_device(reader->device);
    cti_resume_tracing(reader->trace);
    ct_status status = read_program(reader);
    cti_pause_tracing();
    cti_enter_device(device);
    cti_restore_autocast(autocast);
    return status == CT_OK ? CT_OK : cti_add_error_context("line %d", reader->scanner.line);
}

ct_status cti_parse_program(cti_parsed *parsed, const char *text, int device) {
    *parsed = (cti_parsed){0};
    CTI_TRY(cti_require_isa());
    parsed->family = cti_family_new(false);
    cti_trace *trace = parsed->family ? cti_trace_new(parsed->family) : NULL;
    if (!trace)
        return CT_ERROR_MEMORY;
    parsed->routine = (cti_routine){.graph = trace->graph, .top = trace->top->region};
    cti_reader reader = {
        .scanner = {text, 1, trace->pool}, .parsed = parsed, .trace = trace, .device = device};
    ct_status status = read_in_trace(&reader);
    cti_trace_free(trace);
    if (status == CT_OK)
        status = cti_verify(&parsed->routine, "reading");
    return status == CT_OK ? cti_assign_homes(&parsed->routine) : as_fault_of_file(status);
}

void cti_parsed_free(cti_parsed *parsed) {
    cti_family_unref(parsed->family);
    parsed->family = NULL;
}
