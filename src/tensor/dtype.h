/* Facts about dtypes, and single elements of any dtype. */
#ifndef COTAN_TENSOR_DTYPE_H
#define COTAN_TENSOR_DTYPE_H

#include <cotan/tensor.h>

enum { CTI_DTYPE_COUNT = CT_FLOAT64 + 1 };

static inline bool cti_is_dtype(ct_dtype dtype) {
    return (unsigned)dtype < CTI_DTYPE_COUNT;
}

static inline bool cti_is_float(ct_dtype dtype) {
    return dtype >= CT_FLOAT16;
}

static inline bool cti_is_half(ct_dtype dtype) {
    return dtype == CT_FLOAT16 || dtype == CT_BFLOAT16;
}

static inline bool cti_is_integer(ct_dtype dtype) {
    return dtype != CT_BOOL && !cti_is_float(dtype);
}

/* 0 for bool, 1 for integers, 2 for floats. Writing a result in place never lowers it. */
static inline int cti_category(ct_dtype dtype) {
    return cti_is_float(dtype) ? 2 : dtype != CT_BOOL;
}

static inline size_t cti_itemsize(ct_dtype dtype) {
    static const uint8_t sizes[CTI_DTYPE_COUNT] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
    return sizes[dtype];
}

/* The dtype that arithmetic on `dtype` is done in: bool, int64, float32 or float64. */
static inline ct_dtype cti_compute_dtype(ct_dtype dtype) {
    if (cti_is_half(dtype))
        return CT_FLOAT32;
    return cti_is_integer(dtype) ? CT_INT64 : dtype;
}

/* Floats round toward zero; NaN and what is out of range give INT64_MIN, as on x86. Narrower
 * integers then wrap. */
static inline int64_t cti_float_to_int(double value) {
    return value >= -0x1p63 && value < 0x1p63 ? (int64_t)value : INT64_MIN;
}

/* One element, converted. Kernels convert whole rows with vector code instead. */
double cti_load_float(const void *element, ct_dtype dtype);
int64_t cti_load_int(const void *element, ct_dtype dtype);
void cti_store_float(void *element, ct_dtype dtype, double value);
void cti_store_int(void *element, ct_dtype dtype, int64_t value);

/* The least and greatest values of bool or an integer dtype. */
void cti_integer_range(ct_dtype dtype, int64_t *least, int64_t *greatest);

#endif
