/* The kinds that RAISE takes. The prelude knows the first three by number. */
#ifndef COTAN_BACKEND_GPU_KERNELS_FAULTS_H
#define COTAN_BACKEND_GPU_KERNELS_FAULTS_H

enum {
    CTI_NO_FAULT,
    CTI_BAD_INDEX,
    CTI_DIVISION_BY_ZERO,
    CTI_BAD_MASK_COUNT, /* `index` is the count, and `size` what was expected */

    CTI_BAD_RATE, /* for these two, `index` is the bits of a double */
    CTI_BAD_GAMMA_SHAPE,

    CTI_TOO_FEW_WEIGHTS,
    CTI_NO_WEIGHT,
    CTI_WEIGHT_NOT_FINITE,
    CTI_NEGATIVE_WEIGHT,

    CTI_SINGULAR, /* for these, `index` is the matrix's place in a batch, if `dim` is not 0 */
    CTI_NOT_POSITIVE_DEFINITE,
    CTI_BAD_PIVOT
};

#endif
