/* float16 and bfloat16, one value at a time. Rounding is to nearest, ties to even. */
#ifndef COTAN_TENSOR_HALF_H
#define COTAN_TENSOR_HALF_H

#include <stdint.h>
#include <string.h>

static inline uint32_t cti_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float cti_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float cti_from_bfloat16(uint16_t half) {
    return cti_bits_float((uint32_t)half << 16);
}

static inline uint16_t cti_to_bfloat16(float value) {
    uint32_t bits = cti_float_bits(value);
    if (value != value)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float cti_from_float16(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t magnitude = half & 0x7fffU;
    if (magnitude >= 0x7c00)
        return cti_bits_float(sign | 0x7f800000 | magnitude << 13);
    if (magnitude < 0x400)
        return cti_bits_float(sign | cti_float_bits((float)magnitude * 0x1p-24F));
    return cti_bits_float(sign | ((magnitude << 13) + ((127 - 15) << 23)));
}

static inline uint16_t cti_to_float16(float value) {
    uint32_t sign = cti_float_bits(value) >> 16 & 0x8000;
    uint32_t bits = cti_float_bits(value) & 0x7fffffff;
    if (bits >= (127 + 16) << 23)
        return (uint16_t)(sign | (bits > 0x7f800000 ? 0x7e00 : 0x7c00));
    /* Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
     */
    if (bits < (127 - 14) << 23)
        return (uint16_t)(sign | (cti_float_bits(cti_bits_float(bits) + 0.5F) & 0x7ff));
    bits += 0xfff + (bits >> 13 & 1);
    return (uint16_t)(sign | (bits - ((127 - 15) << 23)) >> 13);
}

#endif
