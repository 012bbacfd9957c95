/* Choosing among the builds of a file in simd/.
 *
 * Each file there is compiled once per instruction set, and one whose name ends in `_real.c` once
 * more for float64. It exports a struct of functions under a name made with CTI_PER_ISA or
 * CTI_PER_REAL (see simd/vec.h), and the rest of the back end picks one with the macros below. */
#ifndef COTAN_BACKEND_CPU_VARIANT_H
#define COTAN_BACKEND_CPU_VARIANT_H

#include "base/isa.h"
#include <cotan/tensor.h>

#if defined(__x86_64__) && !defined(COTAN_PORTABLE_ONLY)
#define CTI_DECLARE_PER_ISA(type, name)                                                            \
    extern const type name##_portable, name##_avx2, name##_avx512
#define CTI_PICK_ISA(name)                                                                         \
    (cti_current_isa() == CTI_ISA_AVX512 ? &name##_avx512                                          \
     : cti_current_isa() == CTI_ISA_AVX2 ? &name##_avx2                                            \
                                         : &name##_portable)
#elif defined(__aarch64__) && !defined(COTAN_PORTABLE_ONLY)
#define CTI_DECLARE_PER_ISA(type, name) extern const type name##_portable, name##_neon
#define CTI_PICK_ISA(name) (cti_current_isa() == CTI_ISA_NEON ? &name##_neon : &name##_portable)
#else
#define CTI_DECLARE_PER_ISA(type, name) extern const type name##_portable
#define CTI_PICK_ISA(name) (&name##_portable)
#endif

#define CTI_DECLARE_PER_REAL(type, name)                                                           \
    CTI_DECLARE_PER_ISA(type, name##_f32);                                                         \
    CTI_DECLARE_PER_ISA(type, name##_f64)

/* The float64 build for CT_FLOAT64, and the float32 one for any other dtype. */
#define CTI_PICK_REAL(name, dtype)                                                                 \
    ((dtype) == CT_FLOAT64 ? CTI_PICK_ISA(name##_f64) : CTI_PICK_ISA(name##_f32))

#endif
