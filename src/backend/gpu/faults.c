#include "backend/gpu/faults.h"

#include <inttypes.h>
#include <string.h>

ct_status cti_gpu_report(const cti_gpu_fault *fault) {
    static const char *const texts[] = {
        [CTI_BAD_RATE] = "a rate must be finite and at least 0",
        [CTI_BAD_GAMMA_SHAPE] = "a shape must be finite and positive",
        [CTI_TOO_FEW_WEIGHTS] =
            "too few of the probabilities are above 0 to draw without replacement",
        [CTI_NO_WEIGHT] = "the probabilities are all 0",
        [CTI_WEIGHT_NOT_FINITE] = "the probabilities contain inf or nan, or their sum overflows",
        [CTI_NEGATIVE_WEIGHT] = "the probabilities contain a negative number",
        [CTI_SINGULAR] = "is singular",
        [CTI_NOT_POSITIVE_DEFINITE] = "is not positive-definite",
        [CTI_BAD_PIVOT] = "has a pivot that names no row",
    };
    double real;
    memcpy(&real, &fault->index, sizeof real);
    switch (fault->kind) {
    case CTI_NO_FAULT: return CT_OK;
    case CTI_BAD_INDEX:
        return cti_fail(CT_ERROR_INDEX,
                        "index %" PRId64 " is out of bounds for dimension %" PRId64
                        " with size %" PRId64,
                        fault->index, fault->dim, fault->size);
    case CTI_DIVISION_BY_ZERO: return cti_fail(CT_ERROR_ARITHMETIC, "integer division by zero");
    case CTI_BAD_MASK_COUNT:
        return cti_fail(CT_ERROR_VALUE, "the mask has %" PRId64 " true elements, not %" PRId64,
                        fault->index, fault->size);
    case CTI_BAD_RATE:
    case CTI_BAD_GAMMA_SHAPE:
        return cti_fail(CT_ERROR_VALUE, "%s, not %g", texts[fault->kind], real);
    case CTI_TOO_FEW_WEIGHTS:
    case CTI_NO_WEIGHT:
    case CTI_WEIGHT_NOT_FINITE:
    case CTI_NEGATIVE_WEIGHT: return cti_fail(CT_ERROR_VALUE, "%s", texts[fault->kind]);
    case CTI_SINGULAR:
    case CTI_NOT_POSITIVE_DEFINITE:
    case CTI_BAD_PIVOT:
        return fault->dim ? cti_fail(CT_ERROR_LINALG, "matrix %" PRId64 " of the batch %s",
                                     fault->index, texts[fault->kind])
                          : cti_fail(CT_ERROR_LINALG, "the matrix %s", texts[fault->kind]);
    default: return cti_fail(CT_ERROR_DEVICE, "the device's record of faults is corrupt");
    }
}
