/* A toy accelerator, simulated on the CPU. Like a real one, its memory is of no use to the host: a
 * block is a serial number, and the bytes are kept scrambled. */
#ifndef TOY_H
#define TOY_H

#include <cotan/plugin.h>

typedef struct toy_block {
    unsigned char *bytes; /* NULL if this serial number is free */
    size_t size;
} toy_block;

typedef struct toy_device {
    toy_block *blocks;
    size_t block_count, first_free, used_bytes;
    const char *error;
} toy_device;

/* One element. Bools and integers are held in `integer`, and floats in `real`. */
typedef union toy_value {
    int64_t integer;
    double real;
} toy_value;

#define TOY_CAPACITY ((size_t)2 << 30)

/* ---- memory.c ---- */

ct_status toy_allocate(void *state, size_t bytes, void **block);
void toy_release(void *state, void *block);
ct_status toy_upload(void *state, ct_plugin_address to, const void *from, size_t bytes);
ct_status toy_download(void *state, void *to, ct_plugin_address from, size_t bytes);

/* Each acts on `count` elements, `step` apart, from element `at` of the array. `dtype` says what to
 * take their bits for. An access outside the block sets the device's error. */
void toy_read(toy_device *device, const ct_plugin_array *array, ct_dtype dtype, int64_t at,
              int64_t step, int count, toy_value *values);
void toy_write(toy_device *device, const ct_plugin_array *array, ct_dtype dtype, int64_t at,
               int64_t step, int count, const toy_value *values);

/* The integer dtype of the same size, which moves any element unchanged. */
ct_dtype toy_bits_of(ct_dtype dtype);

static inline bool toy_is_float(ct_dtype dtype) {
    return dtype >= CT_FLOAT16;
}

/* ---- primitives.c ---- */

ct_status toy_map(void *state, ct_plugin_op op, const ct_plugin_array *out,
                  const ct_plugin_array *inputs, int input_count);
ct_status toy_reduce(void *state, ct_plugin_op op, const ct_plugin_array *out,
                     const ct_plugin_array *input);
ct_status toy_gather(void *state, const ct_plugin_array *out, const ct_plugin_array *table,
                     const ct_plugin_array *offsets);
ct_status toy_scatter(void *state, const ct_plugin_array *table, const ct_plugin_array *offsets,
                      const ct_plugin_array *values, bool add);
ct_status toy_matmul(void *state, const ct_plugin_array *out, const ct_plugin_array *a,
                     const ct_plugin_array *b);

#endif
