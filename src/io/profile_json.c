/* A profile's events in Chrome's trace format. The Python package writes the same with `json`. */
#include "base/profile.h"
#include "io/file_json.h"
#include "io/header_json.h"
#include "io/stream.h"
#include <jansson.h>
#include <unistd.h>

static json_t *slice_of(const ct_profile_entry *event, json_error_t *error) {
    return json_pack_ex(error, 0, "{ss ss ss si si sf sf s{ss sf sf sI si}}", "ph", "X", "cat",
                        event->is_label ? "label" : "kernel", "name", event->name, "pid",
                        (int)getpid(), "tid", event->thread, "ts", 1e-3 * (double)event->start,
                        "dur", 1e-3 * (double)event->nanoseconds, "args", "shapes", event->shapes,
                        "flops", event->flops, "bytes", event->bytes, "tasks",
                        (json_int_t)event->tasks, "threads", event->threads);
}

static json_t *memory_of(const ct_profile_entry *event, json_error_t *error) {
    return json_pack_ex(error, 0, "{ss ss si sf s{sI}}", "ph", "C", "name", "memory", "pid",
                        (int)getpid(), "ts", 1e-3 * (double)event->start, "args", "bytes",
                        (json_int_t)event->peak_memory);
}

static ct_status list_events(json_t *list, const ct_profile *profile) {
    const ct_profile_entry *event;
    size_t memory = SIZE_MAX;
    for (int64_t i = 0; (event = ct_profile_event(profile, i)); i++) {
        json_error_t error = {0};
        bool changes_memory = !event->is_label && event->peak_memory != memory;
        memory = changes_memory ? event->peak_memory : memory;
        if (json_array_append_new(list, slice_of(event, &error)) != 0 ||
            (changes_memory && json_array_append_new(list, memory_of(event, &error)) != 0))
            return json_error_code(&error) == json_error_invalid_utf8
                       ? cti_fail(CT_ERROR_VALUE,
                                  "profile_save_trace: event %lld cannot be written: %s",
                                  (long long)i, error.text)
                       : cti_fail(CT_ERROR_MEMORY, "profile_save_trace: out of memory");
    }
    return CT_OK;
}

static ct_status write_json(const json_t *json, const char *path) {
    cti_buffer text = {0};
    ct_status status = cti_print_json(&text, json);
    cti_replacement *file = status == CT_OK ? cti_replacement_begin(path) : NULL;
    status = file ? cti_replacement_end(file, cti_replacement_write(file, text.text, text.length))
                  : cti_failed();
    cti_buffer_free(&text);
    return status;
}

ct_status ct_profile_save_trace(const ct_profile *profile, const char *path) {
    CTI_TRY(cti_check_profile("profile_save_trace", profile));
    if (!path)
        return cti_fail(CT_ERROR_VALUE, "profile_save_trace: the path is NULL");
    json_t *trace = json_pack("{s[]}", "traceEvents");
    if (!trace)
        return cti_fail(CT_ERROR_MEMORY, "profile_save_trace: out of memory");
    ct_status status = list_events(json_object_get(trace, "traceEvents"), profile);
    if (status == CT_OK && write_json(trace, path) != CT_OK)
        status = cti_locate_failure("profile_save_trace", path);
    json_decref(trace);
    return status;
}
