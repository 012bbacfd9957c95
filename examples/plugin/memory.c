/* The toy's blocks, and the elements in them. */
#include "toy.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Every stored byte is XORed with a byte of this. */
#define SCRAMBLE UINT64_C(0xa5a5a5a5a5a5a5a5)

static ct_status out_of_memory(toy_device *device) {
    device->error = "there is no room for the block";
    return CT_ERROR_MEMORY;
}

ct_status toy_allocate(void *state, size_t bytes, void **block) {
    toy_device *device = state;
    size_t place = device->first_free;
    while (place < device->block_count && device->blocks[place].bytes)
        place++;
    if (place == device->block_count) {
        toy_block *blocks = realloc(device->blocks, (place + 1) * sizeof *blocks);
        if (!blocks)
            return out_of_memory(device);
        device->blocks = blocks;
        device->block_count++;
    }
    bool fits = bytes <= TOY_CAPACITY - device->used_bytes;
    device->blocks[place] = (toy_block){fits ? malloc(bytes) : NULL, bytes};
    if (!device->blocks[place].bytes)
        return out_of_memory(device);
    device->used_bytes += bytes;
    device->first_free = place + 1;
    *block = (void *)(uintptr_t)(place + 1); /* NOLINT(performance-no-int-to-ptr) */
    return CT_OK;
}

void toy_release(void *state, void *block) {
    toy_device *device = state;
    size_t place = (uintptr_t)block - 1;
    free(device->blocks[place].bytes);
    device->blocks[place].bytes = NULL;
    device->used_bytes -= device->blocks[place].size;
    if (place < device->first_free)
        device->first_free = place;
}

/* NULL unless all of the bytes are in the block. */
static unsigned char *bytes_at(toy_device *device, ct_plugin_address address, size_t bytes) {
    size_t place = (uintptr_t)address.block - 1;
    const toy_block *block = place < device->block_count ? &device->blocks[place] : NULL;
    if (block && block->bytes && bytes <= block->size && address.offset <= block->size - bytes)
        return block->bytes + address.offset;
    device->error = "an access is outside its block";
    return NULL;
}

static ct_status scramble(unsigned char *to, const unsigned char *from, size_t bytes) {
    if (!to || !from)
        return CT_ERROR_DEVICE;
    for (size_t i = 0; i < bytes; i++)
        to[i] = from[i] ^ (unsigned char)SCRAMBLE;
    return CT_OK;
}

ct_status toy_upload(void *state, ct_plugin_address to, const void *from, size_t bytes) {
    return scramble(bytes_at(state, to, bytes), from, bytes);
}

ct_status toy_download(void *state, void *to, ct_plugin_address from, size_t bytes) {
    return scramble(to, bytes_at(state, from, bytes), bytes);
}

/* ---- Floats, as bits ---- */

static double from_float32(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t to_float32(double wide) {
    float value = (float)wide;
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static uint16_t to_bfloat16(double value) {
    uint32_t bits = to_float32(value);
    return isnan(value) ? 0x7fc0 : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static double from_float16(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31  ? (fraction ? NAN : INFINITY)
                  : exponent == 0 ? ldexp(fraction, -24)
                                  : ldexp(fraction + 1024, exponent - 25);
    return bits >> 15 ? -size : size;
}

static uint16_t to_float16(double value) {
    int sign = signbit(value) ? 0x8000 : 0;
    double size = fabs(value);
    if (!(size < 65520))
        return (uint16_t)(sign | (isnan(value) ? 0x7e00 : 0x7c00));
    int exponent = size < 0x1p-14 ? -14 : ilogb(size);
    return (uint16_t)(sign | (((exponent + 14) << 10) + (int)rint(ldexp(size, 10 - exponent))));
}

/* ---- Elements ---- */

static const size_t sizes[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8}; /* by dtype */

ct_dtype toy_bits_of(ct_dtype dtype) {
    size_t size = sizes[dtype];
    return size == 1 ? CT_INT8 : size == 2 ? CT_INT16 : size == 4 ? CT_INT32 : CT_INT64;
}

static void *elements_at(toy_device *device, const ct_plugin_array *array, int64_t at, int64_t step,
                         int count) {
    size_t size = sizes[array->dtype];
    ct_plugin_address address = {array->first.block, array->first.offset + (size_t)at * size};
    return bytes_at(device, address, (size_t)((count - 1) * step + 1) * size);
}

#define READ(type, field, expression)                                                              \
    for (int i = 0; i < count; i++) {                                                              \
        type bits = ((const type *)elements)[i * step] ^ (type)SCRAMBLE;                           \
        values[i].field = (expression);                                                            \
    }                                                                                              \
    break

void toy_read(toy_device *device, const ct_plugin_array *array, ct_dtype dtype, int64_t at,
              int64_t step, int count, toy_value *values) {
    const void *elements = elements_at(device, array, at, step, count);
    if (!elements) {
        memset(values, 0, (size_t)count * sizeof *values);
        return;
    }
    switch (dtype) {
    case CT_BOOL: READ(uint8_t, integer, bits != 0);
    case CT_UINT8: READ(uint8_t, integer, bits);
    case CT_INT8: READ(uint8_t, integer, (int64_t)(int8_t)bits);
    case CT_INT16: READ(uint16_t, integer, (int16_t)bits);
    case CT_INT32: READ(uint32_t, integer, (int32_t)bits);
    case CT_FLOAT16: READ(uint16_t, real, from_float16(bits));
    case CT_BFLOAT16: READ(uint16_t, real, from_float32((uint32_t)bits << 16));
    case CT_FLOAT32: READ(uint32_t, real, from_float32(bits));
    default: READ(uint64_t, integer, (int64_t)bits); /* a double, too, through the union */
    }
}

#define WRITE(type, expression)                                                                    \
    for (int i = 0; i < count; i++)                                                                \
        ((type *)elements)[i * step] = (type)(expression) ^ (type)SCRAMBLE;                        \
    break

void toy_write(toy_device *device, const ct_plugin_array *array, ct_dtype dtype, int64_t at,
               int64_t step, int count, const toy_value *values) {
    void *elements = elements_at(device, array, at, step, count);
    if (!elements)
        return;
    switch (dtype) {
    case CT_BOOL:
    case CT_UINT8:
    case CT_INT8: WRITE(uint8_t, values[i].integer);
    case CT_INT16: WRITE(uint16_t, values[i].integer);
    case CT_INT32: WRITE(uint32_t, values[i].integer);
    case CT_FLOAT16: WRITE(uint16_t, to_float16(values[i].real));
    case CT_BFLOAT16: WRITE(uint16_t, to_bfloat16(values[i].real));
    case CT_FLOAT32: WRITE(uint32_t, to_float32(values[i].real));
    default: WRITE(uint64_t, values[i].integer);
    }
}
