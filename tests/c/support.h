/* cmocka, and what all of the C tests share. */
#ifndef COTAN_TESTS_SUPPORT_H
#define COTAN_TESTS_SUPPORT_H

#include <cotan/tensor.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != CT_OK)                                                                       \
            fail_msg("%s", ct_error());                                                            \
    } while (0)

/* Infinities and NaN match only themselves. */
#define assert_near(actual, expected, tolerance)                                                   \
    do {                                                                                           \
        double actual_ = (actual), expected_ = (expected);                                         \
        if (!(actual_ == expected_ || (isnan(actual_) && isnan(expected_)) ||                      \
              (isfinite(expected_) && fabs(actual_ - expected_) <= (tolerance))))                  \
            fail_msg("%s is %.17g, not %.17g", #actual, actual_, expected_);                       \
    } while (0)

/* An emulator takes a hundred times as long over floats, so it gets a sample of the trials. */
#ifdef COTAN_EMULATED
enum { IS_EMULATED = 1 };
#else
enum { IS_EMULATED = 0 };
#endif
#define TRIALS(count) (IS_EMULATED ? (count) / 8 + 1 : (count))

/* Runs the statement that follows once for each instruction set of this machine, or under an
 * emulator for the best. */
#define FOR_EACH_ISA                                                                               \
    for (int isa_ = 0; !(IS_EMULATED && isa_ > 0) && ct_available_isa(isa_) &&                     \
                       ct_set_isa(ct_available_isa(isa_)) == CT_OK;                                \
         isa_++)

/* A count of repeats, for a test that would take minutes under the sanitizers or an emulator. */
#if defined(COTAN_SANITIZE) || defined(COTAN_EMULATED)
#define FEWER_IF_SLOW(count) ((count) / 10)
#else
#define FEWER_IF_SLOW(count) (count)
#endif

#ifdef COTAN_SANITIZE
/* PoCL and its compiler leak by themselves. */
/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): LeakSanitizer's hook */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void) {
    return "leak:libpocl\nleak:libLLVM\nleak:libclang-cpp\n";
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
#endif

/* The same sequence in every run. */
static inline uint64_t random_bits(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (state ^ state >> 32) * 0x9e3779b97f4a7c15U;
}

static inline int64_t random_below(int64_t limit) {
    return (int64_t)(random_bits() >> 11) % limit;
}

static inline double random_between(double low, double high) {
    return low + (high - low) * (double)(random_bits() >> 11) * 0x1p-53;
}

#endif
