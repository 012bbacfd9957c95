#include "backend/gpu/functions.h"

#include "backend/gpu/cache.h"
#include "base/memory.h"
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { BUCKETS = 4096, DEFINITION_BYTES = 256 };

typedef struct cti_gpu_functions {
    cti_gpu_function *buckets[BUCKETS];
} function_table;

typedef struct request {
    const cti_gpu_code *code;
    const void *key;
    size_t key_bytes;
    const char *definitions;
    cti_gpu_printer *print;
    const void *context;
} request;

atomic_long cti_gpu_functions_made, cti_gpu_functions_compiled;

const char *cti_gpu_type(ct_dtype dtype) {
    static const char names[][5] = {
        [CT_BOOL] = "b8",     [CT_UINT8] = "u8",    [CT_INT8] = "i8",     [CT_INT16] = "i16",
        [CT_INT32] = "i32",   [CT_INT64] = "i64",   [CT_FLOAT16] = "f16", [CT_BFLOAT16] = "bf16",
        [CT_FLOAT32] = "f32", [CT_FLOAT64] = "f64",
    };
    return names[dtype];
}

static void add_definitions(cti_buffer *source, const char *definitions) {
    for (const char *next = definitions; *(next += strspn(next, " "));) {
        int length = (int)strcspn(next, " "), name = (int)strcspn(next, "= ");
        if (name < length)
            cti_buffer_printf(source, "#define %.*s %.*s\n", name, next, length - name - 1,
                              next + name + 1);
        else
            cti_buffer_printf(source, "#define %.*s 1\n", name, next);
        next += length;
    }
}

static void write_source(cti_buffer *source, const request *ask) {
    extern const char cti_gpu_source_prelude[];
    add_definitions(source, ask->definitions);
    cti_buffer_printf(source, "#define ENTRY_%s 1\n%s\n", ask->code->entry, cti_gpu_source_prelude);
    for (int i = 0; i < CTI_GPU_MOST_SOURCES && ask->code->sources[i]; i++)
        cti_buffer_printf(source, "%s\n", ask->code->sources[i]);
    if (ask->print)
        ask->print(source, ask->context);
    cti_buffer_add(source, "", 1);
}

ct_status cti_gpu_refuse_float64(void) {
    const ct_device *device = cti_gpu_device_now();
    return cti_fail(CT_ERROR_DTYPE, "%s (%s) does not support float64", device->name,
                    device->description);
}

static bool names_float64(const char *text) {
    return strstr(text, "f64") || strstr(text, "double");
}

static void *load_or_compile(ct_device *device, const char *source, const char *entry) {
    const cti_gpu *gpu = device->state;
    cti_buffer binary = {0};
    void *handle = cti_gpu_read_cached(gpu->identity, source, &binary)
                       ? gpu->dialect->load(device, binary.text, binary.length, entry)
                       : NULL;
    cti_buffer_free(&binary);
    if (handle)
        return handle;
    handle = gpu->dialect->compile(device, source, entry, cti_gpu_has_cache() ? &binary : NULL);
    cti_gpu_functions_compiled += handle != NULL;
    if (handle && binary.length > 0 && !binary.failed)
        cti_gpu_write_cached(gpu->identity, source, binary.text, binary.length);
    cti_buffer_free(&binary);
    return handle;
}

static void *make_handle(ct_device *device, const request *ask) {
    cti_buffer source = {0};
    write_source(&source, ask);
    void *handle = NULL;
    if (source.failed) {
        /* The allocator has reported it. */
    } else if (!cti_gpu_limits_now()->has_float64 && names_float64(ask->definitions)) {
        (void)cti_gpu_refuse_float64();
    } else {
        cti_gpu_dump_source(ask->code->entry, source.text);
        handle = load_or_compile(device, source.text, ask->code->entry);
    }
    cti_buffer_free(&source);
    return handle;
}

static cti_gpu_function *make_function(const request *ask) {
    size_t bytes = sizeof(cti_gpu_function) + ask->key_bytes;
    cti_gpu_function *function = cti_gpu_check_process() == CT_OK ? cti_alloc(bytes) : NULL;
    void *handle = function ? make_handle(cti_gpu_device_now(), ask) : NULL;
    if (!handle) {
        cti_free(function, bytes);
        return NULL;
    }
    *function =
        (cti_gpu_function){.handle = handle, .code = ask->code, .key_bytes = ask->key_bytes};
    memcpy(function->key, ask->key, ask->key_bytes);
    cti_gpu_functions_made++;
    return function;
}

static cti_gpu_function *find(const request *ask) {
    cti_gpu *gpu = cti_gpu_now();
    if (!gpu->functions) {
        gpu->functions = cti_alloc(sizeof(function_table));
        if (!gpu->functions)
            return NULL;
        memset(gpu->functions, 0, sizeof(function_table));
    }
    uint64_t hash = cti_gpu_hash((uintptr_t)ask->code, ask->key, ask->key_bytes);
    cti_gpu_function **place = &gpu->functions->buckets[hash % BUCKETS];
    for (; *place; place = &(*place)->next) {
        cti_gpu_function *known = *place;
        if (known->hash == hash && known->code == ask->code && known->key_bytes == ask->key_bytes &&
            memcmp(known->key, ask->key, ask->key_bytes) == 0)
            return known;
    }
    *place = make_function(ask);
    if (*place)
        (*place)->hash = hash;
    return *place;
}

cti_gpu_function *cti_gpu_find(const cti_gpu_code *code, const char *definitions, ...) {
    char text[DEFINITION_BYTES];
    va_list arguments;
    va_start(arguments, definitions);
    size_t length = (size_t)vsnprintf(text, sizeof text, definitions, arguments);
    va_end(arguments);
    if (length >= sizeof text)
        return cti_fail_null(CT_ERROR_DEVICE, "the kernel %s has too many macros", code->entry);
    return find(&(request){.code = code, .key = text, .key_bytes = length, .definitions = text});
}

cti_gpu_function *cti_gpu_find_printed(const cti_gpu_code *code, const void *key, size_t key_bytes,
                                       cti_gpu_printer *print, const void *context) {
    return find(&(request){code, key_bytes ? key : "", key_bytes, "", print, context});
}
