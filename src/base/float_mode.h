/* A thread's direction of rounding, and whether it flushes subnormal numbers to zero. The pool's
 * workers take on their caller's, so that a result does not depend on who took which task. */
#ifndef COTAN_BASE_FLOAT_MODE_H
#define COTAN_BASE_FLOAT_MODE_H

#include <fenv.h>

/* The mode has all traps off, whichever the thread has on. */
static inline unsigned cti_float_mode(void) {
#if defined(__x86_64__)
    enum { RAISED = 0x3f, MASKS = 0x1f80 };
    return (__builtin_ia32_stmxcsr() & ~(unsigned)RAISED) | MASKS;
#elif defined(__aarch64__)
    enum { TRAPS = 0x9f00 };
    unsigned long control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return (unsigned)control & ~(unsigned)TRAPS;
#else
    return (unsigned)fegetround();
#endif
}

static inline void cti_set_float_mode(unsigned mode) {
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(mode);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"((unsigned long)mode));
#else
    fesetround((int)mode);
#endif
}

#endif
