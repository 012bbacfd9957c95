/* Gives names to what a traced function takes, holds and gives, and writes it all down. */
#include "compiler/boundary.h"
#include "compiler/passes.h"
#include "compiler/statements.h"
#include "io/saved/export.h"
#include <stdlib.h>
#include <string.h>

typedef struct namer {
    cti_export *export;
    cti_program_contents *contents;
    cti_graph graph;
    cti_routine routine; /* simplified */
    cti_named_list names;
    cti_table taken;  /* the names of state */
    cti_table labels; /* by storage: the first */
    int unnamed;      /* the count of tensors that got only a number */
} namer;

/* The two parts joined, in the export's pool. With a number of -1 there is none. */
static char *joined(cti_export *export, const char *start, const char *end, int number) {
    cti_buffer text = {0};
    cti_buffer_printf(&text, number < 0 ? "%s%s" : "%s%s%d", start, end, number);
    char *kept = text.failed ? NULL : cti_pool_copy(&export->pool, text.text, text.length + 1);
    cti_buffer_free(&text);
    return kept;
}

static ct_status add_label(cti_export *export, const char *name, ct_tensor *tensor, bool is_rate) {
    int position = export->labels.count;
    CTI_TRY(name ? CTI_PUSH(&export->pool, export->labels, (cti_label){name, tensor, is_rate, NULL})
                 : CT_ERROR_MEMORY);
    cti_ref(tensor);
    return cti_state_name_of(export, tensor)
               ? CT_OK
               : cti_file_position(&export->pool, &export->label_of, tensor, position);
}

ct_status cti_name_state(cti_export *export, const char *name, ct_tensor *tensor, bool is_rate) {
    CTI_TRY(add_label(export, joined(export, name, "", -1), tensor, is_rate));
    int position = is_rate ? CTI_NOWHERE : cti_position_in(&export->grad_of, tensor);
    if (position == CTI_NOWHERE)
        return CT_OK;
    const cti_carried_grad *carried = &export->grads.items[position];
    CTI_TRY(add_label(export, joined(export, name, ".grad", -1), carried->grad, false));
    return carried->exists
               ? add_label(export, joined(export, name, ".has_grad", -1), carried->exists, false)
               : CT_OK;
}

const char *cti_state_name_of(const cti_export *export, const ct_tensor *tensor) {
    int position = cti_position_in(&export->label_of, tensor);
    return position == CTI_NOWHERE ? NULL : export->labels.items[position].name;
}

static ct_status add_name(namer *n, const char *name, cti_role role, int position,
                          const cti_layout *layout) {
    layout = name ? cti_intern_layout(&n->graph, layout) : NULL;
    return layout ? CTI_PUSH(&n->graph.pool, n->names,
                             (cti_named){{.name = name}, role, position, layout})
                  : CT_ERROR_MEMORY;
}

static void **place_of_name(namer *n, const char *name) {
    return name ? cti_table_slot(&n->graph.pool, &n->taken, name, strlen(name) + 1) : NULL;
}

/* A name that no other state has. NULL on failure. */
static const char *new_name(namer *n, const char *start, const char *end, int number) {
    for (;; number = number < 0 ? 1 : number + 1) { /* a second is NAME1, as in Python */
        char *name = joined(n->export, start, end, number);
        void **slot = place_of_name(n, name);
        if (!slot || !*slot)
            return slot ? *slot = name : NULL;
    }
}

static const cti_label *first_label(const namer *n, const ct_tensor *tensor) {
    return cti_table_find(&n->labels, (const void *)&tensor->storage, sizeof(cti_storage *));
}

static ct_status add_state(namer *n, int position, ct_tensor *captured) {
    const cti_ssa *param = n->routine.top->params.items[position];
    const cti_label *labels = first_label(n, captured), *first = NULL, *whole = NULL;
    for (const cti_label *label = labels; label && !whole; label = label->next) {
        if (label->is_rate)
            continue;
        first = first ? first : label;
        whole = cti_covers(&label->tensor->layout, param) ? label : NULL;
    }
    cti_layout flat = {.dtype = param->dtype, .rank = 1, .shape = {param->count}, .strides = {1}};
    const cti_layout *layout = whole                                  ? &whole->tensor->layout
                               : cti_covers(&captured->layout, param) ? &captured->layout
                                                                      : &flat;
    const char *name = whole                 ? whole->name
                       : first               ? new_name(n, first->name, ".storage", -1)
                       : captured->placeless ? new_name(n, "random_state", "", -1)
                                             : new_name(n, "tensor.", "", n->unnamed++);
    CTI_TRY(add_name(n, name, captured->placeless ? CTI_ROLE_RANDOM : CTI_ROLE_STATE, position,
                     layout));
    ct_tensor *values = cti_tensor_over(captured->storage, layout);
    ct_status status = values ? cti_add_contents(n->contents, name, values) : CT_ERROR_MEMORY;
    cti_unref(values);
    for (const cti_label *label = labels; label && status == CT_OK; label = label->next)
        if (label != whole)
            status = add_name(n, label->name, label->is_rate ? CTI_ROLE_RATE : CTI_ROLE_ALIAS,
                              position, &label->tensor->layout);
    return status;
}

/* As in Python, one that is alone has no number. */
static const char *name_at(namer *n, const char *const *names, const char *kind, int position,
                           int count) {
    return names ? names[position] : count == 1 ? kind : joined(n->export, kind, ".", position);
}

static ct_status name_inputs(namer *n, const char *const *names, int *uses) {
    const cti_program *program = n->export->program;
    for (int arg = 0; arg < program->arg_guards.count; arg++) {
        int position = 0;
        while (program->ports.items[position].guard != program->arg_guards.items[arg])
            position++;
        CTI_TRY(add_name(n, name_at(n, names, "input", arg, program->arg_guards.count),
                         CTI_ROLE_INPUT, position, &n->export->args.items[arg]->layout));
        uses[n->routine.top->params.items[position]->id] = -1;
    }
    return CT_OK;
}

static ct_status index_labels(namer *n) {
    for (int i = n->export->labels.count - 1; i >= 0; i--) {
        cti_label *label = &n->export->labels.items[i];
        void **name = place_of_name(n, label->name);
        void **first = cti_table_slot(&n->graph.pool, &n->labels,
                                      (const void *)&label->tensor->storage, sizeof(cti_storage *));
        if (!name || !first)
            return CT_ERROR_MEMORY;
        label->next = *first;
        *name = *first = label;
    }
    return CT_OK;
}

typedef struct used_state {
    ptrdiff_t label; /* the position of its first name */
    int port;
    ct_tensor *captured;
} used_state;

static int compare_state(const void *a, const void *b) {
    const used_state *first = a, *second = b;
    return first->label == second->label  ? first->port - second->port
           : first->label < second->label ? -1
                                          : 1;
}

/* What was named comes first, in the order of its names. What the graph does not use is left out.
 */
static ct_status name_state(namer *n, const int *uses) {
    const cti_export *export = n->export;
    const cti_program *program = export->program;
    CTI_TRY(index_labels(n));
    used_state *used = cti_pool_alloc(&n->graph.pool, (size_t)program->ports.count * sizeof *used);
    if (!used)
        return CT_ERROR_MEMORY;
    size_t count = 0;
    for (int i = 0; i < program->ports.count; i++) {
        int reads = uses[n->routine.top->params.items[i]->id];
        ct_tensor *captured = program->guards.items[program->ports.items[i].guard].captured;
        if (reads < 0 || (reads == 0 && !n->routine.finals.items[i]))
            continue;
        if (!captured)
            return cti_fail(CT_ERROR_COMPILE, "the function reads an argument's old gradient");
        const cti_label *label = first_label(n, captured);
        used[count++] =
            (used_state){label ? label - export->labels.items : PTRDIFF_MAX, i, captured};
    }
    qsort(used, count, sizeof *used, compare_state);
    for (size_t i = 0; i < count; i++)
        CTI_TRY(add_state(n, used[i].port, used[i].captured));
    return CT_OK;
}

static ct_status simplify(namer *n) {
    const cti_program *program = n->export->program;
    cti_routine wanted = program->traced;
    wanted.outputs = (cti_ssa_list){0};
    for (int i = 0; i < program->outputs.count; i++) {
        int outlet = program->pieces.items[program->outputs.items[i]].outlet;
        CTI_TRY(CTI_PUSH(&n->graph.pool, wanted.outputs, program->traced.outputs.items[outlet]));
    }
    n->routine.graph = &n->graph;
    CTI_TRY(cti_simplify(&n->routine, &wanted));
    return cti_remove_dead_code(&n->routine);
}

static ct_status name_all(namer *n, const char *const *inputs, const char *const *outputs) {
    const cti_program *program = n->export->program;
    CTI_TRY(simplify(n));
    int *uses = cti_count_uses(&n->graph.pool, &n->routine);
    if (!uses)
        return CT_ERROR_MEMORY;
    CTI_TRY(name_inputs(n, inputs, uses));
    CTI_TRY(name_state(n, uses));
    for (int i = 0; i < program->outputs.count; i++)
        CTI_TRY(add_name(n, name_at(n, outputs, "output", i, program->outputs.count),
                         CTI_ROLE_OUTPUT, i,
                         program->pieces.items[program->outputs.items[i]].layout));
    return CT_OK;
}

/* So that no file is written that cannot be loaded. */
static ct_status read_back(const char *text) {
    cti_parsed parsed;
    ct_status status = cti_parse_program(&parsed, text, CTI_CPU);
    cti_parsed_free(&parsed);
    return status;
}

ct_status cti_export_contents(cti_export *export, const char *const *input_names,
                              const char *const *output_names, const char *note,
                              cti_program_contents *contents) {
    *contents = (cti_program_contents){0};
    namer n = {.export = export, .contents = contents};
    cti_buffer text = {0};
    ct_status status = name_all(&n, input_names, output_names);
    status = status == CT_OK ? cti_write_program(&text, &n.routine, &n.names, note) : status;
    status = status == CT_OK ? read_back(text.text) : status;
    status = status == CT_OK ? cti_seal_contents(contents, text.text) : status;
    cti_buffer_free(&text);
    cti_pool_free(&n.graph.pool);
    return status;
}
