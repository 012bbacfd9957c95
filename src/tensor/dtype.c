#include "tensor/dtype.h"

#include "base/error.h"
#include "tensor/half.h"
#include <stdatomic.h>

static _Atomic ct_dtype default_dtype = CT_FLOAT32;

const char *ct_dtype_name(ct_dtype dtype) {
    static const char *const names[CTI_DTYPE_COUNT] = {
        "bool",  "uint8",   "int8",     "int16",   "int32",
        "int64", "float16", "bfloat16", "float32", "float64",
    };
    return cti_is_dtype(dtype) ? names[dtype] : NULL;
}

size_t ct_dtype_size(ct_dtype dtype) {
    return cti_is_dtype(dtype) ? cti_itemsize(dtype) : 0;
}

ct_dtype ct_promote_types(ct_dtype a, ct_dtype b) {
    ct_dtype low = a < b ? a : b, high = a < b ? b : a;
    if (low == CT_UINT8 && high == CT_INT8)
        return CT_INT16;
    return low == CT_FLOAT16 && high == CT_BFLOAT16 ? CT_FLOAT32 : high;
}

ct_dtype ct_get_default_dtype(void) {
    return atomic_load_explicit(&default_dtype, memory_order_relaxed);
}

ct_status ct_set_default_dtype(ct_dtype dtype) {
    if (!cti_is_dtype(dtype) || !cti_is_float(dtype))
        return cti_fail(CT_ERROR_DTYPE, "set_default_dtype: the default must be a float dtype");
    default_dtype = dtype;
    return CT_OK;
}

double cti_load_float(const void *element, ct_dtype dtype) {
    switch (dtype) {
    case CT_FLOAT16: return cti_from_float16(*(const uint16_t *)element);
    case CT_BFLOAT16: return cti_from_bfloat16(*(const uint16_t *)element);
    case CT_FLOAT32: return *(const float *)element;
    case CT_FLOAT64: return *(const double *)element;
    default: return (double)cti_load_int(element, dtype);
    }
}

int64_t cti_load_int(const void *element, ct_dtype dtype) {
    switch (dtype) {
    case CT_BOOL: return *(const uint8_t *)element != 0;
    case CT_UINT8: return *(const uint8_t *)element;
    case CT_INT8: return *(const int8_t *)element;
    case CT_INT16: return *(const int16_t *)element;
    case CT_INT32: return *(const int32_t *)element;
    case CT_INT64: return *(const int64_t *)element;
    default: return cti_float_to_int(cti_load_float(element, dtype));
    }
}

void cti_store_float(void *element, ct_dtype dtype, double value) {
    switch (dtype) {
    case CT_BOOL: *(uint8_t *)element = value != 0; break;
    case CT_FLOAT16: *(uint16_t *)element = cti_to_float16((float)value); break;
    case CT_BFLOAT16: *(uint16_t *)element = cti_to_bfloat16((float)value); break;
    case CT_FLOAT32: *(float *)element = (float)value; break;
    case CT_FLOAT64: *(double *)element = value; break;
    default: cti_store_int(element, dtype, cti_float_to_int(value));
    }
}

void cti_store_int(void *element, ct_dtype dtype, int64_t value) {
    switch (dtype) {
    case CT_BOOL: *(uint8_t *)element = value != 0; break;
    case CT_UINT8:
    case CT_INT8: *(uint8_t *)element = (uint8_t)value; break;
    case CT_INT16: *(uint16_t *)element = (uint16_t)value; break;
    case CT_INT32: *(uint32_t *)element = (uint32_t)value; break;
    case CT_INT64: *(int64_t *)element = value; break;
    case CT_FLOAT64: *(double *)element = (double)value; break;
    default: cti_store_float(element, dtype, (float)value);
    }
}

void cti_integer_range(ct_dtype dtype, int64_t *least, int64_t *greatest) {
    if (dtype == CT_BOOL || dtype == CT_UINT8) {
        *least = 0;
        *greatest = dtype == CT_BOOL ? 1 : UINT8_MAX;
        return;
    }
    *greatest = INT64_MAX >> (64 - 8 * cti_itemsize(dtype));
    *least = -*greatest - 1;
}
