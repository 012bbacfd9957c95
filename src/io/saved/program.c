/* The life of a loaded program, and its state. */
#include "io/saved/program.h"

#include "backend/placed.h"
#include "base/memory.h"
#include "dispatch/trace/trace.h"
#include "io/saved/words.h"
#include "io/table.h"
#include "tensor/scope.h"
#include <math.h>
#include <string.h>

static ct_status check_not_tracing(void) {
    return cti_tracing() ? cti_fail(CT_ERROR_COMPILE, "a graph cannot use a saved program; do that "
                                                      "outside the compiled function")
                         : CT_OK;
}

ct_status cti_enter_program(ct_program *program) {
    CTI_TRY(check_not_tracing());
    if (atomic_exchange(&program->is_busy, true))
        return cti_fail(CT_ERROR_STATE, "the program is in use by another call; load one for each "
                                        "thread");
    return CT_OK;
}

ct_status cti_leave_program(ct_program *program, const char *function, ct_status status) {
    program->is_busy = false;
    return status == CT_OK ? CT_OK : cti_add_error_context("%s", function);
}

static ct_status enter(ct_program *program, const char *function) {
    if (!program)
        return cti_failed();
    return cti_enter_program(program) == CT_OK ? CT_OK : cti_name_error(function);
}

/* ---- Loading and saving ---- */

/* The entry itself if it lies as the state must, and else a copy. */
static ct_tensor *as_state(ct_tensor *entry, const cti_layout *layout, int device) {
    if (device == CTI_CPU && cti_is_row_major(layout))
        return cti_ref(entry);
    ct_tensor *state = cti_tensor_new_on(device, layout);
    if (state && cti_placed_copy(state, entry) == CT_OK)
        return state;
    cti_unref(state);
    return NULL;
}

static ct_status read_state(ct_program *program, const cti_named *named, cti_entry_reader *read,
                            void *context, uint32_t *checksum) {
    ct_tensor *entry = read(context, named->entry.name);
    if (!entry)
        return ct_error_status() == CT_ERROR_VALUE || ct_error_status() == CT_ERROR_DTYPE
                   ? CTI_INVALID("the file is damaged: %s", ct_error())
                   : cti_failed();
    const cti_layout *layout = named->layout;
    ct_tensor **state = &program->holdings[named->position].tensor;
    if (entry->layout.dtype == layout->dtype && cti_same_shape(&entry->layout, layout)) {
        *checksum = cti_add_to_checksum(*checksum, entry);
        *state = as_state(entry, layout,
                          program->parsed.routine.top->params.items[named->position]->device);
    } else {
        cti_report(CT_ERROR_VALUE, "the file is damaged: %s is %s %s, but the program needs %s %s",
                   cti_quoted(named->entry.name).text, CTI_DTYPE(entry), CTI_SHAPE(entry),
                   ct_dtype_name(layout->dtype), cti_shape_text(layout->rank, layout->shape).text);
    }
    cti_unref(entry);
    return *state ? CT_OK : cti_failed();
}

static ct_status load(ct_program *program, const char *const *metadata, cti_entry_reader *read,
                      void *context) {
    uint32_t expected, checksum = 0;
    cti_parsed *parsed = &program->parsed;
    const char *text = metadata[CTI_KEY_TEXT];
    CTI_TRY(check_not_tracing());
    CTI_TRY(cti_check_metadata(metadata, &expected));
    CTI_TRY(cti_parse_program(parsed, text, program->device));
    cti_pool *pool = &parsed->routine.graph->pool;
    size_t params = (size_t)parsed->routine.top->params.count;
    program->text = cti_pool_copy(pool, text, strlen(text) + 1);
    program->holdings = cti_pool_alloc(pool, params * sizeof *program->holdings);
    size_t outputs = (size_t)parsed->routine.outputs.count;
    program->addresses = cti_pool_alloc(pool, (params + outputs) * sizeof(void *));
    program->outputs = cti_pool_alloc(pool, outputs * sizeof(ct_tensor *));
    if (!program->text || !program->holdings || !program->addresses || !program->outputs)
        return CT_ERROR_MEMORY;
    const cti_named_list *state = &parsed->lists[CT_PROGRAM_STATE];
    for (int i = 0; i < state->count; i++)
        if (cti_is_stored(state->items[i].role))
            CTI_TRY(read_state(program, &state->items[i], read, context, &checksum));
    if (checksum != expected)
        return CTI_INVALID("the file is damaged: its tensors do not match their checksum");
    program->isa = ct_get_isa();
    program->executable = cti_executable_new(&parsed->routine, true);
    return program->executable ? cti_plan_runs(program) : cti_failed();
}

ct_program *cti_open_program(const char *const *metadata, cti_entry_reader *read, void *context,
                             int device) {
    ct_program *program = cti_alloc(sizeof *program);
    if (!program)
        return NULL;
    *program = (ct_program){.device = device, .most_trips = INT64_MAX, .most_bytes = SIZE_MAX};
    if (load(program, metadata, read, context) == CT_OK)
        return program;
    ct_program_free(program);
    return NULL;
}

void ct_program_free(ct_program *program) {
    if (!program)
        return;
    for (int i = 0; program->holdings && i < program->parsed.routine.top->params.count; i++) {
        cti_unref(program->holdings[i].tensor);
        cti_storage_unref(program->holdings[i].backup);
    }
    cti_executable_free(program->executable);
    cti_parsed_free(&program->parsed);
    cti_free(program, sizeof *program);
}

static ct_status gather(const ct_program *program, cti_program_contents *contents) {
    const cti_named_list *state = &program->parsed.lists[CT_PROGRAM_STATE];
    for (int i = 0; i < state->count; i++) {
        const cti_named *named = &state->items[i];
        if (cti_is_stored(named->role))
            CTI_TRY(cti_add_contents(contents, named->entry.name,
                                     program->holdings[named->position].tensor));
    }
    return cti_seal_contents(contents, program->text);
}

ct_status cti_begin_saving(ct_program *program, cti_program_contents *contents) {
    *contents = (cti_program_contents){0};
    CTI_TRY(cti_enter_program(program));
    ct_status status = gather(program, contents);
    if (status != CT_OK)
        cti_end_saving(program, contents);
    return status;
}

void cti_end_saving(ct_program *program, cti_program_contents *contents) {
    cti_program_contents_free(contents);
    program->is_busy = false;
}

const char *cti_program_note(const ct_program *program) {
    return program->parsed.note;
}

/* ---- Lists ---- */

ct_device *ct_program_device(const ct_program *program) {
    if (!program)
        cti_failed();
    return program ? cti_devices[program->device] : NULL;
}

int ct_program_count(const ct_program *program, ct_program_list list) {
    if (program && (unsigned)list < CTI_PROGRAM_LISTS)
        return program->parsed.lists[list].count;
    if (program)
        cti_report(CT_ERROR_VALUE, "program_count: %d is no list", (int)list);
    cti_failed();
    return -1;
}

const ct_program_entry *ct_program_entry_at(const ct_program *program, ct_program_list list,
                                            int index) {
    int count = ct_program_count(program, list);
    if (count < 0)
        return NULL;
    if (index < 0 || index >= count)
        return cti_fail_null(CT_ERROR_INDEX, "program_entry_at: there is no entry %d among %d",
                             index, count);
    return &program->parsed.lists[list].items[index].entry;
}

/* ---- State ---- */

static const cti_named *find(const ct_program *program, ct_program_list list, const char *name) {
    const char *kind = list == CT_PROGRAM_STATE ? "state" : "learning rate";
    if (!name && list == CT_PROGRAM_STATE)
        return cti_fail_null(CT_ERROR_VALUE, "the name is NULL");
    if (!name)
        return program->parsed.lists[list].count > 0
                   ? program->parsed.lists[list].items
                   : cti_fail_null(CT_ERROR_VALUE,
                                   "the program has no learning rate: it runs no optimizer, or "
                                   "computes the rate itself, or no optimizer was listed in "
                                   "ct_program_names when it was saved");
    const cti_named *named = cti_find_named(&program->parsed, list, name);
    return named ? named
                 : cti_fail_null(CT_ERROR_VALUE, "the program has no %s named %s", kind,
                                 cti_quoted(name).text);
}

static ct_tensor *view_of(const ct_program *program, const cti_named *named, ct_tensor *view) {
    cti_borrow_view(view, program->holdings[named->position].tensor, named->layout);
    return view;
}

static ct_tensor *copy_of(const ct_program *program, const cti_named *named) {
    ct_tensor view;
    cti_layout layout;
    cti_layout_like(&layout, named->layout->dtype, named->layout);
    ct_tensor *copy = cti_tensor_new_on(view_of(program, named, &view)->device, &layout);
    if (copy && cti_placed_copy(copy, &view) == CT_OK)
        return cti_scoped(copy);
    cti_unref(copy);
    return NULL;
}

ct_tensor *ct_program_get_state(ct_program *program, const char *name) {
    if (enter(program, "program_get_state") != CT_OK)
        return NULL;
    const cti_named *named = find(program, CT_PROGRAM_STATE, name);
    ct_tensor *copy = named ? copy_of(program, named) : NULL;
    cti_leave_program(program, "program_get_state", copy ? CT_OK : cti_failed());
    return copy;
}

static ct_status set(const ct_program *program, const cti_named *named, ct_tensor *value) {
    if (!named)
        return cti_failed();
    if (!value->storage || !value->storage->data)
        return cti_refuse_leak();
    if (!cti_same_shape(&value->layout, named->layout))
        return cti_fail(
            CT_ERROR_SHAPE, "%s is %s, but the value is %s", cti_quoted(named->entry.name).text,
            cti_shape_text(named->entry.rank, named->entry.shape).text, CTI_SHAPE(value));
    if (cti_may_overlap_itself(named->layout))
        return cti_fail(CT_ERROR_STATE, "the elements of %s share memory, so it cannot be set",
                        cti_quoted(named->entry.name).text);
    ct_tensor view;
    return cti_placed_copy(view_of(program, named, &view), value);
}

ct_status ct_program_set_state(ct_program *program, const char *name, ct_tensor *value) {
    CTI_TRY(cti_check_tensor("program_set_state", value));
    CTI_TRY(enter(program, "program_set_state"));
    return cti_leave_program(program, "program_set_state",
                             set(program, find(program, CT_PROGRAM_STATE, name), value));
}

double ct_program_get_lr(ct_program *program, const char *name) {
    if (enter(program, "program_get_lr") != CT_OK)
        return NAN;
    const cti_named *named = find(program, CT_PROGRAM_LEARNING_RATES, name);
    ct_tensor view;
    double lr = NAN;
    ct_status status = named ? cti_read_float(view_of(program, named, &view), &lr) : cti_failed();
    return cti_leave_program(program, "program_get_lr", status) == CT_OK ? lr : NAN;
}

static ct_status set_rates(const ct_program *program, const char *name, double lr) {
    /* A schedule that ends at 0 may pass it by a rounding error. */
    if (!(lr > -1e-15 && lr < INFINITY))
        return cti_fail(CT_ERROR_VALUE, "a learning rate must be finite and at least 0");
    const cti_named *first = find(program, CT_PROGRAM_LEARNING_RATES, name);
    ct_tensor *value = first ? cti_weak_float(lr) : NULL;
    ct_status status = value ? CT_OK : cti_failed();
    int count = name ? 1 : program->parsed.lists[CT_PROGRAM_LEARNING_RATES].count;
    for (int i = 0; i < count && status == CT_OK; i++)
        status = set(program, &first[i], value);
    cti_unref(value);
    return status;
}

ct_status ct_program_set_lr(ct_program *program, const char *name, double lr) {
    CTI_TRY(enter(program, "program_set_lr"));
    return cti_leave_program(program, "program_set_lr", set_rates(program, name, lr));
}

/* ---- Settings ---- */

void ct_program_cancel(ct_program *program) {
    if (program)
        program->is_cancelled = true;
}

ct_status ct_program_set_limits(ct_program *program, int64_t trips, size_t bytes) {
    if (program && trips < 0)
        return cti_fail(CT_ERROR_VALUE, "program_set_limits: the count of trips is negative");
    CTI_TRY(enter(program, "program_set_limits"));
    program->most_trips = trips > 0 ? trips : INT64_MAX;
    program->most_bytes = bytes > 0 ? bytes : SIZE_MAX;
    return cti_leave_program(program, "program_set_limits", CT_OK);
}

ct_status ct_program_set_print_sink(ct_program *program, ct_print_sink *sink, void *context) {
    CTI_TRY(enter(program, "program_set_print_sink"));
    program->parsed.printer = (cti_printer){sink, context};
    return cti_leave_program(program, "program_set_print_sink", CT_OK);
}
