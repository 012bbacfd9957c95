/* The public functions for files. They need the JSON step, so only the C libraries have them. */
#include "io/file_json.h"

#include "base/memory.h"
#include "base/options.h"
#include "dispatch/write.h"
#include "io/header_json.h"
#include "io/safetensors.h"
#include "tensor/scope.h"
#include "tensor/tracing.h"
#include <cotan/autograd.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct ct_file {
    int descriptor;
    struct stat as_opened;
    cti_source source;
    int64_t data_start;
    cti_header header;
};

/* Starts the message with the function and the path. */
ct_status cti_locate_failure(const char *function, const char *path) {
    if (path)
        cti_add_error_context("%s", cti_quoted(path).text);
    return cti_name_error(function);
}

static ct_status check_path(const char *path) {
    if (cti_tracing())
        return cti_fail(CT_ERROR_COMPILE, "a graph cannot use files; do that outside the function");
    return path ? CT_OK : cti_fail(CT_ERROR_VALUE, "the path is NULL");
}

static ct_status check_lists(const char *function, const char *const *names,
                             ct_tensor *const *tensors, int count) {
    if (count < 0 || (count > 0 && (!names || !tensors)))
        return cti_fail(CT_ERROR_VALUE, "%s: a list is NULL, or the count is negative", function);
    for (int i = 0; i < count; i++) {
        CTI_TRY(cti_check_tensor(function, tensors[i]));
        if (!names[i])
            return cti_fail(CT_ERROR_VALUE, "%s: name %d is NULL", function, i);
    }
    return CT_OK;
}

/* ---- Saving ---- */

void ct_save_options_init(ct_save_options *options, size_t size) {
    ct_save_options defaults = {.size = sizeof defaults};
    cti_write_options(options, size, &defaults, sizeof defaults);
}

static ct_status check_metadata(const ct_save_options *options) {
    static const char reserved[] = "cotan.";
    const char *const *keys = options->metadata_keys, *const *values = options->metadata_values;
    if (options->metadata_count < 0)
        return cti_fail(CT_ERROR_VALUE, "the count of the metadata is negative");
    for (int i = 0; i < options->metadata_count; i++) {
        if (!keys || !values || !keys[i] || !values[i])
            return cti_fail(CT_ERROR_VALUE, "a key or a value of the metadata is NULL");
        if (strncmp(keys[i], reserved, strlen(reserved)) == 0)
            return cti_fail(CT_ERROR_VALUE, "the metadata key %s is reserved",
                            cti_quoted(keys[i]).text);
    }
    return CT_OK;
}

static ct_status write_file(const char *path, const cti_buffer *header, const cti_contents *table,
                            ct_tensor *const *tensors) {
    cti_replacement *file = cti_replacement_begin(path);
    if (!file)
        return cti_failed();
    cti_sink sink = {cti_replacement_write, file};
    return cti_replacement_end(
        file, cti_write_safetensors(&sink, header->text, header->length, table, tensors));
}

ct_status cti_save_file(const char *path, const char *const *names, ct_tensor *const *tensors,
                        int count, const ct_save_options *options) {
    CTI_TRY(check_path(path));
    cti_contents table;
    CTI_TRY(cti_contents_init(&table, (size_t)count));
    for (int i = 0; i < count; i++)
        table.entries[i].name = names[i];
    cti_buffer header = {0};
    ct_status status = cti_contents_plan(&table, tensors);
    if (status == CT_OK)
        status = cti_header_print(&header, &table, options);
    if (status == CT_OK)
        status = write_file(path, &header, &table, tensors);
    cti_buffer_free(&header);
    cti_contents_free(&table);
    return status;
}

ct_status ct_save(const char *path, const char *const *names, ct_tensor *const *tensors, int count,
                  const ct_save_options *options) {
    ct_save_options chosen;
    ct_save_options_init(&chosen, sizeof chosen);
    CTI_TRY(cti_read_options("save", &chosen, sizeof chosen, options));
    CTI_TRY(check_lists("save", names, tensors, count));
    return check_metadata(&chosen) == CT_OK &&
                   cti_save_file(path, names, tensors, count, &chosen) == CT_OK
               ? CT_OK
               : cti_locate_failure("save", path);
}

ct_status cti_save_contents(const char *path, const cti_program_contents *contents) {
    ct_save_options options = {sizeof options, cti_program_keys, contents->metadata,
                               CTI_PROGRAM_KEY_COUNT};
    return cti_save_file(path, contents->names.items, contents->tensors.items,
                         contents->names.count, &options);
}

/* ---- Opening ---- */

static ct_status read_bytes(void *context, int64_t position, void *data, size_t bytes) {
    const ct_file *file = context;
    CTI_TRY(cti_read_at(file->descriptor, position, data, bytes));
    return cti_check_unchanged(file->descriptor, &file->as_opened);
}

static ct_status read_header(ct_file *file, const char *path) {
    /* Without O_NONBLOCK, a pipe would wait for a writer before it could be refused. */
    file->descriptor = cti_open(path, O_RDONLY | O_NONBLOCK, 0);
    if (file->descriptor < 0 || fstat(file->descriptor, &file->as_opened) != 0)
        return cti_system_failure("open the file");
    if (!S_ISREG(file->as_opened.st_mode))
        return cti_fail(CT_ERROR_IO, "it is a folder, a pipe or a device, not a file");
    file->source = (cti_source){read_bytes, file, file->as_opened.st_size};
    int64_t length;
    CTI_TRY(cti_read_header_length(&file->source, &length));
    file->data_start = CTI_LENGTH_BYTES + length;
    char *text = cti_alloc((size_t)length);
    if (!text)
        return CT_ERROR_MEMORY;
    ct_status result = read_bytes(file, CTI_LENGTH_BYTES, text, (size_t)length);
    if (result == CT_OK)
        result = cti_header_parse(&file->header, text, (size_t)length,
                                  file->source.size - file->data_start);
    cti_free(text, (size_t)length);
    return result;
}

ct_file *cti_open_file(const char *path) {
    ct_file *file = check_path(path) == CT_OK ? cti_alloc(sizeof *file) : NULL;
    if (!file)
        return NULL;
    *file = (ct_file){0};
    if (read_header(file, path) == CT_OK)
        return file;
    ct_file_close(file);
    return NULL;
}

ct_file *ct_file_open(const char *path) {
    ct_file *file = cti_open_file(path);
    if (!file)
        cti_locate_failure("file_open", path);
    return file;
}

void ct_file_close(ct_file *file) {
    if (!file)
        return;
    if (file->descriptor >= 0)
        (void)close(file->descriptor); /* nothing was written */
    cti_header_free(&file->header);
    cti_free(file, sizeof *file);
}

/* ---- Reading ---- */

static bool is_open(const ct_file *file) {
    if (!file)
        cti_failed();
    return file != NULL;
}

int ct_file_count(const ct_file *file) {
    return is_open(file) ? (int)file->header.table.count : -1;
}

const char *ct_file_name(const ct_file *file, int index) {
    if (!is_open(file))
        return NULL;
    if (index < 0 || index >= ct_file_count(file))
        return cti_fail_null(CT_ERROR_INDEX, "file_name: there is no tensor %d among %d", index,
                             ct_file_count(file));
    return file->header.table.entries[index].name;
}

const char *cti_file_metadata(const ct_file *file, const char *key) {
    return cti_header_metadata(&file->header, key);
}

const char *ct_file_metadata(const ct_file *file, const char *key) {
    if (!is_open(file))
        return NULL;
    if (!key)
        return cti_fail_null(CT_ERROR_VALUE, "file_metadata: the key is NULL");
    const char *value = cti_header_metadata(&file->header, key);
    return value ? value
                 : cti_fail_null(CT_ERROR_VALUE, "file_metadata: the file has no text under %s",
                                 cti_quoted(key).text);
}

ct_tensor *cti_read_entry(void *context, const char *name) {
    const ct_file *file = context;
    const cti_entry *entry = name ? cti_find_entry(&file->header.table, name)
                                  : cti_fail_null(CT_ERROR_VALUE, "the name is NULL");
    ct_dtype dtype;
    if (!entry || cti_entry_dtype(entry, &dtype) != CT_OK)
        return NULL;
    return cti_read_elements(&file->source, file->data_start + entry->begin, dtype,
                             (int)entry->rank, entry->shape);
}

static ct_tensor *read_named(const ct_file *file, const char *name) {
    return cti_scoped(cti_read_entry((void *)file, name));
}

ct_tensor *ct_file_read(const ct_file *file, const char *name) {
    if (!is_open(file))
        return NULL;
    ct_tensor *tensor = read_named(file, name);
    if (!tensor)
        cti_name_error("file_read");
    return tensor;
}

/* Runs in a scope, with grad mode off. All is read and checked before the first write. */
static ct_status load(const ct_file *file, const char *const *names, ct_tensor *const *tensors,
                      int count, ct_tensor **values) {
    for (int i = 0; i < count; i++) {
        values[i] = read_named(file, names[i]);
        if (!values[i])
            return cti_failed();
        if (!cti_same_shape(&values[i]->layout, &tensors[i]->layout))
            return cti_fail(CT_ERROR_SHAPE, "%s is %s in the file, but %s in the program",
                            cti_quoted(names[i]).text, CTI_SHAPE(values[i]), CTI_SHAPE(tensors[i]));
        if (cti_check_target(tensors[i], true) != CT_OK)
            return cti_add_error_context("the tensor for %s", cti_quoted(names[i]).text);
    }
    for (int i = 0; i < count; i++)
        CTI_TRY(ct_copy_(tensors[i], values[i]));
    return CT_OK;
}

ct_status ct_load(const char *path, const char *const *names, ct_tensor *const *tensors,
                  int count) {
    CTI_TRY(check_lists("load", names, tensors, count));
    ct_file *file = cti_open_file(path);
    size_t bytes = (size_t)count * sizeof *tensors;
    ct_tensor **values = file ? (ct_tensor **)cti_alloc(bytes) : NULL;
    bool was_enabled = ct_set_grad_enabled(false);
    cti_scope_enter();
    ct_status status = values ? load(file, names, tensors, count, values) : cti_failed();
    cti_scope_leave(NULL);
    ct_set_grad_enabled(was_enabled);
    cti_free((void *)values, bytes);
    ct_file_close(file);
    return status == CT_OK ? CT_OK : cti_locate_failure("load", path);
}
