#include "base/isa.h"

#include "base/error.h"
#include <stdlib.h>
#include <string.h>

/* This architecture's come first, in the order of cti_isa. */
#ifdef __aarch64__
static const char *const names[] = {"portable", "neon", "avx2", "avx512"};
#else
static const char *const names[] = {"portable", "avx2", "avx512", "neon"};
#endif

atomic_int cti_chosen_isa = -1;

/* The builtin also checks that the operating system saves the registers. Every CPU with AVX2 and
 * FMA has F16C, and every 64-bit ARM has NEON. */
static cti_isa best_isa(void) {
#ifdef COTAN_PORTABLE_ONLY
    return CTI_ISA_PORTABLE;
#elif defined(__x86_64__)
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return CTI_ISA_PORTABLE;
#ifndef COTAN_EMULATE_AVX512
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return CTI_ISA_AVX2;
#endif
    return CTI_ISA_AVX512;
#elif defined(__aarch64__)
    return CTI_ISA_NEON;
#else
    return CTI_ISA_PORTABLE;
#endif
}

static ct_status choose_by_name(const char *source, const char *name) {
    /* No kernel runs before this succeeds, so it is where a bad COTAN_NUM_THREADS stops them. */
    if (ct_get_num_threads() < 0)
        return cti_failed();
    for (int isa = 0; isa < (int)(sizeof names / sizeof *names); isa++) {
        if (strcmp(name, names[isa]) != 0)
            continue;
        if (isa > (int)best_isa())
            return cti_fail(CT_ERROR_UNSUPPORTED, "%s asks for %s, but the best on this CPU is %s",
                            source, name, names[best_isa()]);
        atomic_store(&cti_chosen_isa, isa);
        return CT_OK;
    }
    return cti_fail(CT_ERROR_VALUE, "%s asks for '%s', which is not avx512, avx2, neon or portable",
                    source, name);
}

ct_status cti_choose_isa(void) {
    const char *name = getenv("COTAN_ISA");
    return choose_by_name("COTAN_ISA", name && *name ? name : names[best_isa()]);
}

ct_status ct_set_isa(const char *name) {
    return choose_by_name("set_isa", name ? name : "");
}

const char *ct_get_isa(void) {
    return cti_require_isa() == CT_OK ? names[cti_current_isa()] : NULL;
}

const char *ct_available_isa(int index) {
    return index >= 0 && index <= (int)best_isa() ? names[(int)best_isa() - index] : NULL;
}
