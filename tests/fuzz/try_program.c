/* Loads a program, runs it under caps on tame inputs and on wild ones, saves it and loads that. */
#include "base/numbers.h"
#include "io/saved/contents.h"
#include "tensor/device.h"
#include "trials.h"
#include <cotan/cotan.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_TRIPS = 24,
    MOST_RUN_BYTES = 8 << 20,
    HUGE_BLOCK = 256 << 20,
    MOST_ELEMENTS = 1 << 15, /* of a statement that is run, since no cap bounds its time */
    MOST_TENSORS = 256,
};

/* ---- Making up tensors ---- */

static ct_tensor *made_up(const ct_program_entry *entry, int number, bool is_wild) {
    static const double reals[][7] = {{0.5, 0.25, 0.875, 0.125, 0.75, 0.375, 0.0625},
                                      {-1, NAN, 1e30, 0, -INFINITY, 3, INFINITY}};
    static const int64_t integers[][7] = {{1, 0, 0, 1, 1, 0, 1},
                                          {-1, 2, INT64_MIN, 0, 1000, INT64_MAX, INT32_MIN}};
    bool is_float = cti_is_float(entry->dtype);
    ct_tensor *wide = ct_empty(is_float ? CT_FLOAT64 : CT_INT64, entry->rank, entry->shape);
    require(wide, "there is no memory for a tensor");
    char *data = ct_data(wide);
    for (int64_t i = 0; i < wide->numel; i++) {
        int64_t pick = (i + i / 7 + number) % 7;
        memcpy(data + 8 * i,
               is_float ? (const void *)&reals[is_wild][pick] : &integers[is_wild][pick], 8);
    }
    return ct_to(wide, entry->dtype);
}

static void make_contents(cti_program_contents *contents, const cti_parsed *parsed,
                          const char *text) {
    const cti_named_list *state = &parsed->lists[CT_PROGRAM_STATE];
    for (int i = 0; i < state->count; i++) {
        const ct_program_entry *entry = &state->items[i].entry;
        if (cti_is_stored(state->items[i].role))
            require(cti_add_contents(contents, entry->name, made_up(entry, i, false)) == CT_OK,
                    "the state cannot be made");
    }
    require(cti_seal_contents(contents, text) == CT_OK, "the contents cannot be sealed");
}

/* ---- Telling what is small enough ---- */

static int64_t elements_of(const cti_layout *layout) {
    return layout ? cti_product(layout->shape, layout->rank) : 0;
}

static bool is_quick(const cti_region *region) {
    for (const cti_statement *each = region->first; each; each = each->next) {
        int64_t elements = each->loop ? cti_product(each->loop->shape, each->loop->rank) : 0;
        for (int i = 0; i < each->operands.count; i++)
            elements = cti_max(elements, elements_of(each->operands.items[i].layout));
        for (int i = 0; i < each->results.count; i++)
            elements = cti_max(elements, elements_of(each->results.items[i].layout));
        if (elements > MOST_ELEMENTS || (each->regions[0] && !is_quick(each->regions[0])) ||
            (each->regions[1] && !is_quick(each->regions[1])))
            return false;
    }
    return true;
}

static bool is_small(const cti_named_list *list) {
    int64_t elements = 0;
    for (int i = 0; i < list->count; i++)
        elements += elements_of(list->items[i].layout);
    return list->count <= MOST_TENSORS && elements <= (int64_t)8 * MOST_ELEMENTS;
}

/* ---- The trial ---- */

static ct_tensor *read_entry(void *context, const char *name) {
    const cti_program_contents *contents = context;
    for (int i = 0; i < contents->names.count; i++)
        if (strcmp(contents->names.items[i], name) == 0)
            return ct_keep(ct_clone(contents->tensors.items[i]));
    report_fault("the program asks for state that it does not list");
}

static ct_program *opened(cti_program_contents *contents) {
    return cti_open_program(contents->metadata, read_entry, contents, CTI_CPU);
}

static uint32_t state_checksum(ct_program *program) {
    cti_program_contents contents;
    uint32_t checksum = 0;
    require(cti_begin_saving(program, &contents) == CT_OK &&
                cti_check_metadata(contents.metadata, &checksum) == CT_OK,
            "the program cannot be saved");
    cti_end_saving(program, &contents);
    return checksum;
}

static ct_status drop_line(void *context, const char *line, size_t length) {
    (void)context, (void)line, (void)length;
    return CT_OK;
}

static void run(ct_program *program, bool is_wild) {
    ct_tensor *inputs[MOST_TENSORS], *outputs[MOST_TENSORS];
    int count = ct_program_count(program, CT_PROGRAM_INPUTS);
    for (int i = 0; i < count; i++)
        inputs[i] = made_up(ct_program_entry_at(program, CT_PROGRAM_INPUTS, i), i, is_wild);
    uint32_t before = state_checksum(program);
    ct_set_error(CT_ERROR_CALLBACK, "");
    ct_status status = ct_program_run(program, inputs, count, outputs,
                                      ct_program_count(program, CT_PROGRAM_OUTPUTS));
    if (status == CT_OK || status == CT_ERROR_MEMORY)
        return;
    require(status == ct_error_status(), "a run fails without a message");
    require(state_checksum(program) == before, "a run that failed has changed the state");
}

static void exercise(ct_program *program) {
    require(ct_program_set_limits(program, MOST_TRIPS, MOST_RUN_BYTES) == CT_OK &&
                ct_program_set_print_sink(program, drop_line, NULL) == CT_OK,
            "the program takes no settings");
    run(program, false);
    run(program, true);
    cti_program_contents contents;
    require(cti_begin_saving(program, &contents) == CT_OK, "the program cannot be saved");
    ct_program *again = opened(&contents);
    require(again, "what was saved cannot be loaded");
    ct_program_free(again);
    cti_end_saving(program, &contents);
}

static ct_status try_parsed(const cti_parsed *parsed, const char *text) {
    if (!is_small(&parsed->lists[CT_PROGRAM_STATE]))
        return CT_OK; /* its file would be as large */
    cti_program_contents contents = {0};
    make_contents(&contents, parsed, text);
    ct_program *program = opened(&contents);
    require(program || ct_error_status() != CT_ERROR_COMPILE, "a pass has broken the graph");
    ct_status status = program ? CT_OK : ct_error_status();
    if (program && is_quick(parsed->routine.top) && is_small(&parsed->lists[CT_PROGRAM_INPUTS]) &&
        parsed->lists[CT_PROGRAM_OUTPUTS].count <= MOST_TENSORS)
        exercise(program);
    ct_program_free(program);
    cti_program_contents_free(&contents);
    return status;
}

ct_status try_program(const uint8_t *input, size_t size) {
    begin_trial();
    forbid_blocks_over(HUGE_BLOCK);
    char *text = strndup((const char *)input, size);
    require(text, "there is no memory for the text");
    ct_scope_begin();
    cti_parsed parsed;
    ct_status status = cti_parse_program(&parsed, text, CTI_CPU);
    if (status == CT_OK)
        status = try_parsed(&parsed, text);
    cti_parsed_free(&parsed);
    ct_scope_end();
    free(text);
    return end_trial(status);
}
