#include "io/stream.h"

#include "base/memory.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_TRANSFER = 1 << 30, /* some systems refuse more than INT_MAX bytes in one call */
    MAX_LINKS = 40,
    MAX_NAME_ATTEMPTS = 1000,
};

ct_status cti_system_failure(const char *action) {
    int number = errno;
    cti_report(CT_ERROR_IO, "could not %s: %s", action, strerror(number));
    errno = number;
    return CT_ERROR_IO;
}

ct_status cti_refuse_shrunk_file(void) {
    return cti_fail(CT_ERROR_VALUE, "the file was truncated while it was being read");
}

ct_status cti_read_at(int descriptor, int64_t position, void *data, size_t bytes) {
    for (char *next = data; bytes > 0;) {
        ssize_t done =
            pread(descriptor, next, bytes < MAX_TRANSFER ? bytes : MAX_TRANSFER, position);
        if (done == 0)
            return cti_refuse_shrunk_file();
        if (done < 0 && errno == EINTR)
            continue;
        if (done < 0)
            return cti_system_failure("read the file");
        next += done;
        position += done;
        bytes -= (size_t)done;
    }
    return CT_OK;
}

struct cti_replacement {
    int descriptor;
    char target[PATH_MAX];
    char draft[PATH_MAX]; /* empty if the target is written directly */
};

/* With the last slash. */
static size_t folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) + 1 : 0;
}

/* Puts `name` after the first `kept` bytes of `path`. */
static bool set_tail(char *path, size_t kept, const char *name) {
    size_t length = strlen(name);
    if (kept + length >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    memcpy(path + kept, name, length + 1);
    return true;
}

/* A save through a symbolic link replaces what it points to, which need not exist yet. */
static bool follow_links(char *path) {
    char link[PATH_MAX];
    for (int i = 0; i < MAX_LINKS; i++) {
        ssize_t length = readlink(path, link, sizeof link - 1);
        if (length <= 0)
            return true;
        link[length] = '\0';
        if (!set_tail(path, link[0] == '/' ? 0 : folder_length(path), link))
            return false;
    }
    errno = ELOOP;
    return false;
}

/* In the target's folder, since a rename cannot cross file systems. */
static int open_draft(cti_replacement *self, mode_t mode) {
    static atomic_uint serial;
    size_t folder = folder_length(self->target);
    memcpy(self->draft, self->target, folder);
    for (int i = 0; i < MAX_NAME_ATTEMPTS; i++) {
        char name[64];
        (void)snprintf(name, sizeof name, ".cotan-%ld-%u.tmp", (long)getpid(),
                       atomic_fetch_add(&serial, 1));
        if (!set_tail(self->draft, folder, name))
            return -1;
        int descriptor = open(self->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (descriptor >= 0 || errno != EEXIST)
            return descriptor;
    }
    return -1;
}

static int open_for(cti_replacement *self, const char *path) {
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode))
        return open(path, O_WRONLY | O_CLOEXEC);
    /* A rename would pay no heed to a file that is write-protected. */
    if (exists ? faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0 : errno != ENOENT || !*path)
        return -1;
    if (!set_tail(self->target, 0, path) || !follow_links(self->target))
        return -1;
    mode_t mode = exists ? old.st_mode & 0777 : 0666;
    int descriptor = open_draft(self, mode);
    if (descriptor >= 0 && exists)
        (void)fchmod(descriptor, mode); /* undoes the umask, where the file system has modes */
    return descriptor;
}

static void free_keeping_errno(cti_replacement *self, int number) {
    cti_free(self, sizeof *self);
    errno = number;
}

cti_replacement *cti_replacement_begin(const char *path) {
    cti_replacement *self = cti_alloc(sizeof *self);
    if (!self)
        return NULL;
    self->draft[0] = '\0';
    self->descriptor = open_for(self, path);
    if (self->descriptor >= 0)
        return self;
    cti_system_failure("create the file");
    free_keeping_errno(self, errno);
    return NULL;
}

ct_status cti_replacement_write(void *replacement, const void *data, size_t bytes) {
    const cti_replacement *self = replacement;
    for (const char *next = data; bytes > 0;) {
        ssize_t done = write(self->descriptor, next, bytes < MAX_TRANSFER ? bytes : MAX_TRANSFER);
        if (done < 0 && errno == EINTR)
            continue;
        if (done < 0)
            return cti_system_failure("write the file");
        next += done;
        bytes -= (size_t)done;
    }
    return CT_OK;
}

/* Makes the rename outlast a power cut. The file is whole either way, so this cannot fail. */
static void sync_folder(char *path) {
    int folder = set_tail(path, folder_length(path), ".") ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (folder >= 0) {
        (void)fsync(folder);
        (void)close(folder);
    }
}

ct_status cti_replacement_end(cti_replacement *self, ct_status status) {
    bool has_draft = self->draft[0] != '\0';
    /* EINVAL means that the file system has nothing to flush to. */
    if (status == CT_OK && has_draft && fsync(self->descriptor) != 0 && errno != EINVAL)
        status = cti_system_failure("write the file");
    int number = errno;
    if (close(self->descriptor) != 0 && status == CT_OK) {
        status = cti_system_failure("write the file");
        number = errno;
    }
    if (status == CT_OK && has_draft && rename(self->draft, self->target) != 0) {
        status = cti_system_failure("replace the file");
        number = errno;
    }
    if (has_draft && status == CT_OK)
        sync_folder(self->target);
    else if (has_draft)
        (void)unlink(self->draft);
    free_keeping_errno(self, number);
    return status;
}
