#include "base/error.h"

#include "base/c_locale.h"
#include "base/refusals.h"
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MESSAGE_BYTES = 1024 };

static _Thread_local struct {
    ct_status status;
    unsigned refusals;
    size_t name_length; /* of the "op: " that starts the message */
    char message[MESSAGE_BYTES];
} error;

const char *ct_version(void) {
    return COTAN_VERSION;
}

const char *ct_error(void) {
    return error.message;
}

ct_status ct_error_status(void) {
    return error.status;
}

unsigned cti_refusal_count(void) {
    return error.refusals;
}

void cti_report(ct_status status, const char *format, ...) {
    char message[MESSAGE_BYTES]; /* an argument may be the old message */
    va_list arguments;
    va_start(arguments, format);
    (void)cti_vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(error.message, message, strlen(message) + 1);
    error.status = status;
    error.refusals += status == CT_ERROR_COMPILE;
    error.name_length = 0;
}

ct_status ct_set_error(ct_status status, const char *message) {
    status = status == CT_OK ? CT_ERROR_CALLBACK : status;
    return cti_fail(status, "%s", message ? message : "");
}

ct_status cti_name_error(const char *name) {
    cti_report(cti_failed(), "%s: %s", name, error.message + error.name_length);
    size_t length = strlen(name) + 2;
    error.name_length = length < MESSAGE_BYTES ? length : 0;
    return error.status;
}

ct_status cti_add_error_context(const char *format, ...) {
    char context[MESSAGE_BYTES / 4];
    va_list arguments;
    va_start(arguments, format);
    (void)cti_vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    cti_report(cti_failed(), "%s: %s", context, error.message);
    return error.status;
}

static ct_status (*warning_handler)(void *context, const char *message);
static void *warning_context;

void ct_set_warning_handler(ct_status (*handler)(void *context, const char *message),
                            void *context) {
    warning_handler = handler;
    warning_context = context;
}

ct_status cti_warn(const char *format, ...) {
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)cti_vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    ct_status status = warning_handler ? warning_handler(warning_context, message) : CT_OK;
    return status == CT_OK ? CT_OK : cti_fail(status, "%s", message);
}
