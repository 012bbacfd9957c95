/* Which instruction set the kernels use. */
#ifndef COTAN_BASE_ISA_H
#define COTAN_BASE_ISA_H

#include <cotan/base.h>
#include <stdatomic.h>

/* Each implies those before it. */
#ifdef __aarch64__
typedef enum cti_isa { CTI_ISA_PORTABLE, CTI_ISA_NEON } cti_isa;
#else
typedef enum cti_isa { CTI_ISA_PORTABLE, CTI_ISA_AVX2, CTI_ISA_AVX512 } cti_isa;
#endif

extern atomic_int cti_chosen_isa; /* negative until it is chosen */

ct_status cti_choose_isa(void);

/* Fails if COTAN_ISA is unusable. The dispatcher calls it before any kernel. */
static inline ct_status cti_require_isa(void) {
    return atomic_load_explicit(&cti_chosen_isa, memory_order_relaxed) >= 0 ? CT_OK
                                                                            : cti_choose_isa();
}

/* Valid once cti_require_isa has succeeded. */
static inline cti_isa cti_current_isa(void) {
    return (cti_isa)atomic_load_explicit(&cti_chosen_isa, memory_order_relaxed);
}

#endif
