/* The IDX format: a magic number, the size of each axis, then one byte per element. The numbers in
 * the header are big-endian and 32 bits wide. */
#include "dataset.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <zlib.h>

enum { MAGIC_FOR_BYTES = 0x800, MAX_COUNT = 1000000, PATH_BYTES = 4096 };

typedef struct idx_file {
    char path[PATH_BYTES];
    gzFile stream; /* zlib passes a file that is not gzipped through as it is */
} idx_file;

__attribute__((format(printf, 2, 3))) static ct_status fail(const idx_file *file,
                                                            const char *format, ...) {
    char message[2 * PATH_BYTES];
    int length = snprintf(message, sizeof message, "%s: ", file->path);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + length, sizeof message - length, format, arguments);
    va_end(arguments);
    return ct_set_error(CT_ERROR_IO, message);
}

static ct_status open_file(idx_file *file, const char *folder, const char *part, const char *name) {
    int length = snprintf(file->path, PATH_BYTES, "%s/%s-%s.gz", folder, part, name);
    if (length >= PATH_BYTES)
        return ct_set_error(CT_ERROR_IO, "the folder's name is too long");
    file->stream = gzopen(file->path, "rb");
    if (!file->stream && errno == ENOENT) {
        file->path[length - strlen(".gz")] = '\0';
        file->stream = gzopen(file->path, "rb");
    }
    if (file->stream)
        return CT_OK;
    return fail(file, "%s",
                errno == ENOENT ? "no such file, with or without .gz" : strerror(errno));
}

/* At the `last` read, `bytes` has room for one more: asking for it makes zlib check the CRC. */
static ct_status read_bytes(idx_file *file, void *bytes, int64_t count, bool last) {
    int got = gzread(file->stream, bytes, (unsigned)(count + last));
    int error;
    gzerror(file->stream, &error);
    if (error == Z_ERRNO)
        return fail(file, "%s", strerror(errno));
    if (error != Z_OK && error != Z_BUF_ERROR)
        return fail(file, "the compressed data is corrupt");
    if (got < count || error == Z_BUF_ERROR)
        return fail(file, "the file is truncated");
    return got == count ? CT_OK : fail(file, "the file is longer than its header says");
}

static ct_status read_number(idx_file *file, int64_t *number) {
    uint8_t bytes[4] = {0};
    ct_status status = read_bytes(file, bytes, sizeof bytes, false);
    *number = (int64_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
    return status;
}

static ct_status read_header(idx_file *file, int rank, int64_t *shape) {
    int64_t magic;
    if (read_number(file, &magic) != CT_OK)
        return ct_error_status();
    if (magic != MAGIC_FOR_BYTES + rank)
        return fail(file, "the magic number is 0x%08" PRIx64 ", not 0x%08x", magic,
                    MAGIC_FOR_BYTES + rank);
    for (int axis = 0; axis < rank; axis++)
        if (read_number(file, &shape[axis]) != CT_OK)
            return ct_error_status();
    if (shape[0] < 1 || shape[0] > MAX_COUNT)
        return fail(file, "the header gives %" PRId64 " items, not 1 to %d", shape[0], MAX_COUNT);
    return CT_OK;
}

/* The rest of the file, as a vector of `count` bytes. */
static ct_tensor *read_body(idx_file *file, int64_t count) {
    ct_tensor *bytes = ct_empty(CT_UINT8, 1, (int64_t[]){count + 1});
    if (!bytes || read_bytes(file, ct_data(bytes), count, true) != CT_OK)
        return NULL;
    return ct_narrow(bytes, 0, 0, count);
}

static ct_status read_images(idx_file *file, dataset *data) {
    int64_t shape[3] = {0};
    if (read_header(file, 3, shape) != CT_OK)
        return ct_error_status();
    if (shape[1] != IMAGE_SIDE || shape[2] != IMAGE_SIDE)
        return fail(file, "the images are %" PRId64 " by %" PRId64 ", not %d by %d", shape[1],
                    shape[2], IMAGE_SIDE, IMAGE_SIDE);
    data->count = shape[0];
    data->images = ct_view(read_body(file, data->count * IMAGE_SIDE * IMAGE_SIDE), 4,
                           (int64_t[]){data->count, 1, IMAGE_SIDE, IMAGE_SIDE});
    return data->images ? CT_OK : ct_error_status();
}

static ct_status read_labels(idx_file *file, dataset *data) {
    int64_t count = 0;
    if (read_header(file, 1, &count) != CT_OK)
        return ct_error_status();
    if (count != data->count)
        return fail(file, "there are %" PRId64 " labels for %" PRId64 " images", count,
                    data->count);
    data->labels = ct_to(read_body(file, count), CT_INT64);
    ct_tensor *greatest = ct_amax(data->labels, NULL, 0, false);
    if (!greatest)
        return ct_error_status();
    if (ct_item(greatest) >= CLASSES)
        return fail(file, "the label %.0f is not in 0 to %d", ct_item(greatest), CLASSES - 1);
    return CT_OK;
}

ct_status dataset_read(dataset *data, const char *folder, const char *part) {
    idx_file images = {0}, labels = {0};
    bool ok = open_file(&images, folder, part, "images-idx3-ubyte") == CT_OK &&
              open_file(&labels, folder, part, "labels-idx1-ubyte") == CT_OK &&
              read_images(&images, data) == CT_OK && read_labels(&labels, data) == CT_OK;
    gzclose(images.stream);
    gzclose(labels.stream);
    return ok ? CT_OK : ct_error_status();
}
