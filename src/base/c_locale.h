/* The C locale, for writing and reading numbers: the host's may have another decimal point. Error
 * messages and cti_buffer_printf use it by themselves. */
#ifndef COTAN_BASE_C_LOCALE_H
#define COTAN_BASE_C_LOCALE_H

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>

/* Switches this thread alone, and gives what cti_leave_c_locale takes. The C library has this
 * locale ready, so asking for it allocates nothing. */
static inline locale_t cti_enter_c_locale(void) {
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static inline void cti_leave_c_locale(locale_t hosts) {
    locale_t own = uselocale(hosts);
    if (own != hosts)
        freelocale(own);
}

__attribute__((format(printf, 3, 0))) static inline int
cti_vsnprintf(char *text, size_t capacity, const char *format, va_list arguments) {
    locale_t hosts = cti_enter_c_locale();
    int length = vsnprintf(text, capacity, format, arguments);
    cti_leave_c_locale(hosts);
    return length;
}

#endif
