/* The print effect, and where its lines go. */
#include "base/lock.h"
#include "base/memory.h"
#include "dispatch/trace/hooks.h"
#include "io/format.h"
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static cti_mutex lock = CTI_MUTEX_INIT;
static FILE *file;
static ct_print_sink *host_sink;
static void *host_context;

/* Not by fwrite, which loses what it has buffered if a signal interrupts it. */
static ct_status write_line(FILE *stream, const cti_buffer *line) {
    flockfile(stream);
    (void)fflush(stream); /* what the host printed comes first */
    ct_status status = CT_OK;
    for (size_t done = 0; done < line->length && status == CT_OK;) {
        ssize_t written = write(fileno(stream), line->text + done, line->length - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            status = cti_fail(CT_ERROR_IO, "print: could not write the line: %s", strerror(errno));
    }
    funlockfile(stream);
    return status;
}

/* The sink runs outside the lock, since it may wait for a lock of the host's. */
ct_status cti_print_line(const cti_buffer *line) {
    cti_lock(&lock);
    ct_print_sink *sink = file ? NULL : host_sink;
    void *context = host_context;
    ct_status status = sink ? CT_OK : write_line(file ? file : stdout, line);
    cti_unlock(&lock);
    return sink ? sink(context, line->text, line->length) : status;
}

static ct_status compose(cti_buffer *line, const char *format, ct_tensor *const *tensors,
                         int count) {
    int used = 0;
    for (const char *at = format; *at; at++) {
        if (at[0] == '{' && at[1] == '}') {
            if (used < count && !cti_tracing()) {
                CTI_TRY(cti_check_tensor("print", tensors[used]));
                if (cti_format_tensor(line, tensors[used], NULL) != CT_OK)
                    return cti_name_error("print");
            }
            used++;
            at++;
        } else {
            cti_buffer_add(line, at, 1);
            at += (at[0] == '{' || at[0] == '}') && at[1] == at[0];
        }
    }
    cti_buffer_add(line, "\n", 1);
    if (used != count)
        return cti_fail(CT_ERROR_VALUE, "print: the format has %d places for %d tensors", used,
                        count);
    return line->failed ? cti_name_error("print") : CT_OK;
}

static ct_status print_later(cti_effect *effect, ct_tensor *const *tensors, int count) {
    return ct_print(effect->text, tensors, count);
}

static void release_print(cti_effect *effect) {
    cti_free(effect, sizeof *effect + strlen(effect->text) + 1);
}

static ct_status trace_print(const char *format, ct_tensor *const *tensors, int count) {
    size_t bytes = strlen(format) + 1;
    cti_effect *effect = cti_alloc(sizeof *effect + bytes);
    if (!effect)
        return cti_name_error("print");
    *effect = (cti_effect){.name = "print",
                           .text = memcpy(effect + 1, format, bytes),
                           .run = print_later,
                           .release = release_print};
    return cti_trace_effect(effect, tensors, count);
}

ct_status ct_print(const char *format, ct_tensor *const *tensors, int count) {
    if (!format || (count > 0 && !tensors))
        return cti_fail(CT_ERROR_VALUE, "print: the format or the list of tensors is NULL");
    cti_buffer line = {0};
    ct_status status = compose(&line, format, tensors, count);
    if (status == CT_OK)
        status = cti_tracing() ? trace_print(format, tensors, count) : cti_print_line(&line);
    cti_buffer_free(&line);
    return status;
}

ct_status ct_set_print_file(const char *path) {
    FILE *opened = NULL;
    while (path && !(opened = fopen(path, "ae")) && errno == EINTR)
        ;
    if (path && !opened)
        return cti_fail(CT_ERROR_IO, "set_print_file: could not open '%s': %s", path,
                        strerror(errno));
    cti_lock(&lock);
    FILE *old = file;
    file = opened;
    cti_unlock(&lock);
    if (old)
        (void)fclose(old); /* nothing is buffered */
    return CT_OK;
}

void ct_set_print_sink(ct_print_sink *sink, void *context) {
    cti_lock(&lock);
    host_sink = sink;
    host_context = context;
    cti_unlock(&lock);
}
