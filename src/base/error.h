/* The per-thread error message. */
#ifndef COTAN_BASE_ERROR_H
#define COTAN_BASE_ERROR_H

#include <cotan/base.h>

#define CTI_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define CTI_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Returns from the calling function with the status of `call`, if that failed. */
#define CTI_TRY(call)                                                                              \
    do {                                                                                           \
        ct_status tried_ = (call);                                                                 \
        if (CTI_UNLIKELY(tried_ != CT_OK))                                                         \
            return tried_;                                                                         \
    } while (0)

void cti_report(ct_status status, const char *format, ...) CTI_PRINTF(2) __attribute__((cold));

/* Sets the message and gives `status`. Leave the op's name out: the dispatcher adds it. These are
 * macros so that static analysis sees the result. */
#define cti_fail(status, ...) (cti_report(status, __VA_ARGS__), (status))
#define cti_fail_null(status, ...) (cti_report(status, __VA_ARGS__), NULL)

/* The status of the failure that an earlier call reported, such as one that returned NULL. It is
 * never CT_OK: without an earlier failure it reports a NULL argument. */
static inline ct_status cti_failed(void) {
    ct_status status = ct_error_status();
    return status != CT_OK ? status : cti_fail(CT_ERROR_VALUE, "an argument is NULL");
}

/* Starts the message with "name: ", in place of an inner op's name, and returns its status. */
ct_status cti_name_error(const char *name) __attribute__((cold));

/* Puts "context: " before the whole message, for good, and returns its status. */
ct_status cti_add_error_context(const char *format, ...) CTI_PRINTF(1) __attribute__((cold));

/* Tells the host's warning handler, which may turn it into a failure. */
ct_status cti_warn(const char *format, ...) CTI_PRINTF(1) __attribute__((cold));

#endif
