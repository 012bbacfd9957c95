#include "io/header_json.h"

#include "base/c_locale.h"
#include "base/numbers.h"
#include "io/parse_json.h"
#include <string.h>

static ct_status refuse_memory(void) {
    return cti_fail(CT_ERROR_MEMORY, "out of memory for the header");
}

/* Stores the first `capacity`. */
static bool read_integers(const json_t *array, int64_t *values, size_t capacity) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *value = json_array_get(array, i);
        if (!json_is_integer(value))
            return false;
        if (i < capacity)
            values[i] = json_integer_value(value);
    }
    return json_is_array(array);
}

static ct_status read_entry(cti_entry *entry, const char *name, const json_t *fields) {
    const json_t *shape = json_object_get(fields, "shape");
    const json_t *offsets = json_object_get(fields, "data_offsets");
    int64_t range[2] = {0};
    entry->name = name;
    entry->type = json_string_value(json_object_get(fields, "dtype"));
    entry->rank = (int64_t)json_array_size(shape);
    if (!entry->type || !read_integers(shape, entry->shape, CT_MAX_RANK) ||
        json_array_size(offsets) != CTI_COUNT(range) ||
        !read_integers(offsets, range, CTI_COUNT(range)))
        return cti_refuse_entry(name);
    entry->begin = range[0];
    entry->end = range[1];
    return CT_OK;
}

static bool is_metadata(json_t *metadata) {
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value))
            return false;
    }
    return json_is_object(metadata) || json_is_null(metadata);
}

ct_status cti_header_parse(cti_header *header, const char *text, size_t length,
                           int64_t data_bytes) {
    locale_t hosts = cti_enter_c_locale(); /* Jansson aborts on a decimal point of two bytes */
    *header = (cti_header){.json = cti_parse_json(text, length)};
    cti_leave_c_locale(hosts);
    if (!header->json && ct_error_status() == CT_ERROR_MEMORY)
        return refuse_memory();
    if (!header->json)
        return cti_fail(CT_ERROR_VALUE, "the header is damaged: its JSON gives the error %s",
                        cti_quoted(ct_error()).text);
    json_t *metadata = json_object_get(header->json, CTI_METADATA_NAME), *fields;
    if (!json_is_object(header->json))
        return cti_fail(CT_ERROR_VALUE, "the header is damaged: it is no JSON object");
    if (metadata && !is_metadata(metadata))
        return cti_fail(CT_ERROR_VALUE, "the header is damaged: its metadata is not all text");
    CTI_TRY(cti_contents_init(&header->table, json_object_size(header->json) - (metadata != NULL)));
    cti_entry *next = header->table.entries;
    const char *name;
    json_object_foreach(header->json, name, fields) {
        if (strcmp(name, CTI_METADATA_NAME) != 0)
            CTI_TRY(read_entry(next++, name, fields));
    }
    return cti_contents_check(&header->table, data_bytes,
                              cti_header_metadata(header, CTI_VERSION_KEY));
}

void cti_header_free(cti_header *header) {
    cti_contents_free(&header->table);
    json_decref(header->json);
}

const char *cti_header_metadata(const cti_header *header, const char *key) {
    const json_t *metadata = json_object_get(header->json, CTI_METADATA_NAME);
    return json_string_value(json_object_get(metadata, key));
}

/* Jansson's setters fail alike for bad text and for lack of memory, but packing tells which. */
ct_status cti_check_utf8(const char *text) {
    json_error_t error = {0}; /* lack of memory sets no code */
    json_t *string = json_pack_ex(&error, 0, "s", text);
    bool is_bad = !string && json_error_code(&error) == json_error_invalid_utf8;
    json_decref(string);
    return is_bad ? cti_fail(CT_ERROR_VALUE, "%s is not UTF-8", cti_quoted(text).text) : CT_OK;
}

/* It takes over `value`, which may be NULL. */
static ct_status set(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0)
        return CT_OK;
    CTI_TRY(cti_check_utf8(key));
    return refuse_memory();
}

static ct_status add_metadata(json_t *root, const ct_save_options *options) {
    json_t *metadata = json_object();
    CTI_TRY(set(root, CTI_METADATA_NAME, metadata));
    CTI_TRY(set(metadata, "format", json_string("pt")));
    CTI_TRY(set(metadata, CTI_VERSION_KEY, json_sprintf("%d", CTI_FORMAT_VERSION)));
    for (int i = 0; i < options->metadata_count; i++) {
        CTI_TRY(cti_check_utf8(options->metadata_values[i]));
        CTI_TRY(set(metadata, options->metadata_keys[i], json_string(options->metadata_values[i])));
    }
    return CT_OK;
}

static json_t *integer_array(const int64_t *values, int64_t count) {
    json_t *array = json_array();
    for (int64_t i = 0; i < count; i++)
        if (json_array_append_new(array, json_integer(values[i])) != 0) {
            json_decref(array);
            return NULL;
        }
    return array;
}

static ct_status add_entry(json_t *root, const cti_entry *entry) {
    json_t *fields = json_object();
    CTI_TRY(set(root, entry->name, fields));
    CTI_TRY(set(fields, "dtype", json_string(entry->type)));
    CTI_TRY(set(fields, "shape", integer_array(entry->shape, entry->rank)));
    return set(fields, "data_offsets", integer_array((int64_t[]){entry->begin, entry->end}, 2));
}

static int add_text(const char *text, size_t length, void *buffer) {
    cti_buffer_add(buffer, text, length);
    return 0;
}

ct_status cti_print_json(cti_buffer *text, const json_t *json) {
    locale_t hosts = cti_enter_c_locale();
    int result = json_dump_callback(json, add_text, text, JSON_COMPACT | JSON_REAL_PRECISION(15));
    cti_leave_c_locale(hosts);
    if (result != 0 || text->failed)
        return cti_fail(CT_ERROR_MEMORY, "out of memory for the JSON");
    return CT_OK;
}

ct_status cti_header_print(cti_buffer *text, const cti_contents *table,
                           const ct_save_options *options) {
    json_t *root = json_object();
    ct_status status = add_metadata(root, options);
    for (size_t i = 0; status == CT_OK && i < table->count; i++)
        status = add_entry(root, &table->entries[i]);
    if (status == CT_OK)
        status = cti_print_json(text, root);
    json_decref(root);
    return status;
}
