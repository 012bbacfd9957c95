/* Where a file's bytes come from and go to. A call that gives CT_ERROR_IO has set errno too. */
#ifndef COTAN_IO_STREAM_H
#define COTAN_IO_STREAM_H

#include "base/error.h"
#include <sys/stat.h>

typedef struct cti_source {
    /* Reads exactly `bytes`, from `position` on. */
    ct_status (*read)(void *context, int64_t position, void *data, size_t bytes);
    void *context;
    int64_t size;
} cti_source;

typedef struct cti_sink {
    ct_status (*write)(void *context, const void *data, size_t bytes);
    void *context;
} cti_sink;

/* Reports errno, as "could not <action>: <reason>". */
ct_status cti_system_failure(const char *action);

/* For a source that ends before the size that it had. */
ct_status cti_refuse_shrunk_file(void);

/* As `open`, with O_CLOEXEC, and again if a signal interrupts it. */
int cti_open(const char *path, int flags, mode_t mode);

/* Fails if the file has been written since `before`, so that what was read may be a mixture. */
ct_status cti_check_unchanged(int descriptor, const struct stat *before);

ct_status cti_read_at(int descriptor, int64_t position, void *data, size_t bytes);

/* A new file that takes the place of the one at a path, whole or not at all. A device or a pipe
 * cannot be replaced, and is written directly. */
typedef struct cti_replacement cti_replacement;

cti_replacement *cti_replacement_begin(const char *path);

/* A sink's function, whose context is the replacement. */
ct_status cti_replacement_write(void *replacement, const void *data, size_t bytes);

/* Puts the new file in place if `status` is CT_OK, and else removes it. It frees the replacement,
 * and returns the first failure. */
ct_status cti_replacement_end(cti_replacement *self, ct_status status);

#endif
