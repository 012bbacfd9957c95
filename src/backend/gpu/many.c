#include "backend/gpu/many.h"

#include "base/numbers.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

extern const char cti_gpu_source_many[];

#define ENTRY_BYTES sizeof(((cti_gpu_many *)NULL)->parameters.entries[0])
#define HEAD_BYTES (sizeof(((cti_gpu_many *)NULL)->parameters) - CTI_GPU_MOST_TENSORS * ENTRY_BYTES)

void cti_gpu_many_begin(cti_gpu_many *many, const cti_gpu_many_code *code, const void *common,
                        int array_count, int64_t chunk, const char *definitions, ...) {
    const cti_gpu_limits *limits = cti_gpu_limits_now();
    size_t room = (limits->parameter_bytes - HEAD_BYTES - limits->buffer_bytes) /
                  (ENTRY_BYTES + (size_t)array_count * limits->buffer_bytes);
    int64_t most = cti_min(CTI_GPU_MOST_TENSORS, (CTI_GPU_MOST_BUFFERS - 1) / array_count);
    many->form = (cti_gpu_many_form){code, array_count, (int)cti_min((int64_t)room, most), {0}};
    va_list values;
    va_start(values, definitions);
    (void)vsnprintf(many->form.definitions, sizeof many->form.definitions, definitions, values);
    va_end(values);
    many->groups = 0;
    many->buffers[0] = common;
    memset(&many->parameters, 0, sizeof many->parameters);
    many->parameters.chunk = chunk;
}

static void print_kernel(cti_buffer *out, const void *context) {
    const cti_gpu_many_form *form = context;
    cti_buffer_printf(out, "#define ");
    for (const char *next = form->definitions; *next; next++)
        if (*next == ' ')
            cti_buffer_printf(out, "\n#define ");
        else
            cti_buffer_add(out, *next == '=' ? " " : next, 1);
    cti_buffer_printf(out, "\n#define CAPACITY %d\n#define ARRAY_COUNT %d\n#define ARRAYS ",
                      form->capacity, form->array_count);
    for (int i = 0; i < form->capacity * form->array_count; i++)
        cti_buffer_printf(out, "%sBUFFER(a%d)", i ? ", " : "", i);
    cti_buffer_printf(out, "\n#define CASES default:");
    for (int i = 0; i < form->capacity; i++) {
        cti_buffer_printf(out, " case %d:", i);
        for (int n = 0; n < form->array_count; n++)
            cti_buffer_printf(out, " PICK(%d, a%d)", n, i * form->array_count + n);
        cti_buffer_printf(out, " break;");
    }
    cti_buffer_printf(out, "\n%s", cti_gpu_source_many);
    for (int i = 0; i < CTI_GPU_MOST_SOURCES && form->code->sources[i]; i++)
        cti_buffer_printf(out, "%s", form->code->sources[i]);
}

cti_gpu_function *cti_gpu_many_function(const cti_gpu_many *many) {
    const cti_gpu_many_form *form = &many->form;
    return cti_gpu_find_printed(&form->code->entry, form, sizeof *form, print_kernel, form);
}

ct_status cti_gpu_many_flush(cti_gpu_many *many) {
    if (many->parameters.count == 0)
        return CT_OK;
    int used = 1 + many->parameters.count * many->form.array_count;
    int count = 1 + many->form.capacity * many->form.array_count;
    for (int i = used; i < count; i++)
        many->buffers[i] = NULL;
    ct_status status = cti_gpu_launch(cti_gpu_many_function(many), many->groups, CTI_GPU_THREADS,
                                      many->buffers, count, &many->parameters,
                                      HEAD_BYTES + (size_t)many->form.capacity * ENTRY_BYTES);
    many->groups = many->parameters.count = 0;
    return status;
}

ct_status cti_gpu_many_add(cti_gpu_many *many, const void *const *arrays, int64_t size,
                           int64_t slot) {
    int place = many->parameters.count++;
    for (int n = 0; n < many->form.array_count; n++)
        many->buffers[1 + place * many->form.array_count + n] = arrays[n];
    many->parameters.entries[place].size = size;
    many->parameters.entries[place].first_group = (uint32_t)many->groups;
    many->parameters.entries[place].slot = (uint32_t)slot;
    many->groups += cti_max(cti_ceil_div(size, many->parameters.chunk), 1);
    return many->parameters.count == many->form.capacity ? cti_gpu_many_flush(many) : CT_OK;
}
