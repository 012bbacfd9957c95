#include "io/safetensors.h"

#include "base/numbers.h"
#include "tensor/device.h"
#include "tensor/scope.h"
#include <cotan/autograd.h>
#include <cotan/create.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files hold little-endian numbers");

enum { SAMPLE_BYTES = 64 };

/* What people give in place of weights, known by how it starts. */
static const char *other_kind_of_file(const char *start) {
    static const struct {
        const char *start, *kind;
    } kinds[] = {
        {"version https://git-lfs",
         "a Git LFS pointer, not the data; fetch that with `git lfs pull`"},
        {"<!doctype html", "an HTML page, as a failed download leaves"},
        {"<html", "an HTML page, as a failed download leaves"},
        {"<?xml", "an XML page, as a failed download leaves"},
        {"{\"", "JSON text, not tensors"},
        {"{\n", "JSON text, not tensors"},
        {"PK\x03\x04", "a zip archive; ct.load in Python reads PyTorch's checkpoints"},
        {"\x1f\x8b\x08", "compressed by gzip; unpack it first"},
        {"\x93NUMPY", "a NumPy array; read it with numpy.load"},
        {"\x89HDF", "in the HDF5 format, which Cotan does not read"},
        {"GGUF", "in the GGUF format, which Cotan does not read"},
    };
    start += strspn(start, " \t\r\n");
    for (int i = 0; i < CTI_COUNT(kinds); i++)
        if (strncasecmp(start, kinds[i].start, strlen(kinds[i].start)) == 0)
            return kinds[i].kind;
    return NULL;
}

ct_status cti_read_header_length(const cti_source *source, int64_t *length) {
    char sample[SAMPLE_BYTES + 1] = {0};
    CTI_TRY(source->read(source->context, 0, sample, (size_t)cti_min(source->size, SAMPLE_BYTES)));
    uint64_t claimed;
    memcpy(&claimed, sample, sizeof claimed);
    bool is_in_limit = claimed <= CTI_MAX_HEADER_BYTES;
    if (is_in_limit && (int64_t)claimed <= source->size - CTI_LENGTH_BYTES) {
        *length = (int64_t)claimed;
        return CT_OK;
    }
    bool starts_header = sample[CTI_LENGTH_BYTES] == '{' || sample[CTI_LENGTH_BYTES] == ' ';
    const char *kind = is_in_limit && starts_header ? NULL : other_kind_of_file(sample);
    if (kind)
        return cti_fail(CT_ERROR_VALUE, "the file is %s", kind);
    if (source->size == 0)
        return cti_fail(CT_ERROR_VALUE, "the file is empty, or was truncated to nothing");
    if (is_in_limit)
        return cti_fail(CT_ERROR_VALUE,
                        "the file is truncated: it ends inside its header, after %" PRId64 " bytes",
                        source->size);
    if (starts_header && claimed <= UINT32_MAX)
        return cti_fail(CT_ERROR_VALUE, "the header has %" PRIu64 " bytes, but the limit is %d",
                        claimed, CTI_MAX_HEADER_BYTES);
    return cti_fail(CT_ERROR_VALUE, "the file is no safetensors file: it starts with %s",
                    cti_quoted(sample).text);
}

ct_tensor *cti_read_elements(const cti_source *source, int64_t position, ct_dtype dtype, int rank,
                             const int64_t *shape) {
    if (cti_check_shape(rank, shape) != CT_OK)
        return NULL;
    int64_t bytes = cti_product(shape, rank) * (int64_t)cti_itemsize(dtype);
    if (position < 0 || position > source->size - bytes)
        return cti_fail_null(CT_ERROR_VALUE,
                             "the file is truncated or damaged: it lacks the data for %s %s",
                             ct_dtype_name(dtype), cti_shape_text(rank, shape).text);
    ct_tensor *tensor = cti_tensor_empty(dtype, rank, shape);
    if (!tensor)
        return NULL;
    uint8_t *data = cti_data(tensor);
    if (source->read(source->context, position, data, (size_t)bytes) != CT_OK) {
        cti_unref(tensor);
        return NULL;
    }
    if (dtype == CT_BOOL) /* kernels count on 0 and 1 */
        for (int64_t i = 0; i < bytes; i++)
            data[i] = data[i] != 0;
    return tensor;
}

static ct_status write_tensor(const cti_sink *sink, const cti_entry *entry, ct_tensor *tensor) {
    /* The alias keeps the memory in place while the sink lets the host's other threads run. */
    cti_scope_enter();
    ct_tensor *dense =
        cti_scope_leave(ct_to_device(ct_contiguous(ct_detach(tensor)), cti_devices[CTI_CPU]));
    const void *data = ct_data(dense);
    int64_t bytes = entry->end - entry->begin;
    ct_status status;
    if (!data)
        status = cti_failed();
    else if (dense->numel * (int64_t)cti_itemsize(dense->layout.dtype) != bytes)
        status = cti_fail(CT_ERROR_STATE, "the tensor %s changed its size during the save",
                          cti_quoted(entry->name).text);
    else
        status = sink->write(sink->context, data, (size_t)bytes);
    cti_unref(dense);
    return status;
}

ct_status cti_write_safetensors(const cti_sink *sink, const char *header, size_t length,
                                const cti_contents *table, ct_tensor *const *tensors) {
    int64_t padded = cti_round_up((int64_t)length, CTI_LENGTH_BYTES);
    if (padded > CTI_MAX_HEADER_BYTES)
        return cti_fail(CT_ERROR_VALUE,
                        "the header would have %" PRId64
                        " bytes, but the limit is %d; keep bulk data in tensors",
                        padded, CTI_MAX_HEADER_BYTES);
    CTI_TRY(sink->write(sink->context, &padded, sizeof padded));
    CTI_TRY(sink->write(sink->context, header, length));
    CTI_TRY(sink->write(sink->context, "       ", (size_t)padded - length));
    /* The plan has one run of entries for each width of element. */
    for (int64_t position = 0, start = -1; position != start;) {
        start = position;
        for (size_t i = 0; i < table->count; i++) {
            const cti_entry *entry = &table->entries[i];
            if (entry->begin == position && entry->end > position) {
                CTI_TRY(write_tensor(sink, entry, tensors[i]));
                position = entry->end;
            }
        }
    }
    return CT_OK;
}
