/* Opens a file and reads its tensors. What could be read is written, and must read the same. */
#include "io/header_json.h"
#include "io/safetensors.h"
#include "trials.h"
#include <cotan/cotan.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MOST_TENSORS = 64, BYTES_PER_BYTE = 8, SLACK = 1 << 20 };

/* It names the same nameless file each time, so a crash leaves nothing behind. */
static const char *file_with(const void *content, size_t size) {
    static FILE *file;
    static char path[32];
    file = file ? file : tmpfile();
    require(file && pwrite(fileno(file), content, size, 0) == (ssize_t)size &&
                ftruncate(fileno(file), (off_t)size) == 0,
            "a temporary file cannot be written");
    (void)snprintf(path, sizeof path, "/dev/fd/%d", fileno(file));
    return path;
}

static ct_status add_to_buffer(void *buffer, const void *data, size_t bytes) {
    cti_buffer_add(buffer, data, bytes);
    return CT_OK;
}

/* As ct_save, without its wait for the disk. */
static const char *saved(const char *const *names, ct_tensor *const *tensors, int count) {
    cti_contents table;
    cti_buffer header = {0}, content = {0};
    require(cti_contents_init(&table, (size_t)count) == CT_OK, "there is no memory");
    for (int i = 0; i < count; i++)
        table.entries[i].name = names[i];
    require(cti_contents_plan(&table, tensors) == CT_OK &&
                cti_header_print(&header, &table, &(ct_save_options){0}) == CT_OK &&
                cti_write_safetensors(&(cti_sink){add_to_buffer, &content}, header.text,
                                      header.length, &table, tensors) == CT_OK,
            "what was read cannot be saved");
    const char *path = file_with(content.text, content.length);
    cti_buffer_free(&content);
    cti_buffer_free(&header);
    cti_contents_free(&table);
    return path;
}

static size_t bytes_of(const ct_tensor *tensor) {
    return (size_t)ct_numel(tensor) * ct_dtype_size(ct_tensor_dtype(tensor));
}

static void check_round_trip(const char *const *names, ct_tensor *const *tensors, int count) {
    ct_tensor *copies[MOST_TENSORS];
    for (int i = 0; i < count; i++)
        copies[i] =
            ct_empty(ct_tensor_dtype(tensors[i]), ct_rank(tensors[i]), ct_shape(tensors[i]));
    require(ct_load(saved(names, tensors, count), names, copies, count) == CT_OK,
            "what was saved cannot be loaded");
    for (int i = 0; i < count; i++)
        require(memcmp(ct_data(copies[i]), ct_data(tensors[i]), bytes_of(tensors[i])) == 0,
                "a tensor has changed on its way through a file");
}

static void read_tensors(const ct_file *file, size_t size) {
    const char *names[MOST_TENSORS];
    ct_tensor *tensors[MOST_TENSORS];
    int count = 0;
    size_t bytes = 0;
    for (int i = 0; i < ct_file_count(file) && count < MOST_TENSORS; i++) {
        names[count] = ct_file_name(file, i);
        tensors[count] = ct_file_read(file, names[count]);
        require(tensors[count] || ct_error_status() == CT_ERROR_DTYPE,
                "a tensor of an accepted file cannot be read");
        if (tensors[count])
            bytes += bytes_of(tensors[count++]);
    }
    require(bytes <= size, "the tensors have more bytes than their file");
    check_round_trip(names, tensors, count);
}

ct_status try_safetensors(const uint8_t *input, size_t size) {
    begin_trial();
    forbid_blocks_over(BYTES_PER_BYTE * size + SLACK);
    const char *path = file_with(input, size);
    ct_file *file = ct_file_open(path);
    if (!file) {
        require(ct_error_status() == CT_ERROR_VALUE || ct_error_status() == CT_ERROR_UNSUPPORTED,
                "a damaged file is refused with another status");
        return end_trial(ct_error_status());
    }
    ct_scope_begin();
    ct_program_free(ct_program_load(path));
    read_tensors(file, size);
    ct_scope_end();
    ct_file_close(file);
    return end_trial(CT_OK);
}
