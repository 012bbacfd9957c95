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
    COPY_BYTES = 1 << 16,
};

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

/* Makes a system call again for as long as a signal interrupts it. */
#define UNINTERRUPTED(result, call)                                                                \
    do                                                                                             \
        (result) = (call);                                                                         \
    while ((result) < 0 && errno == EINTR)

ct_status cti_system_failure(const char *action) {
    int number = errno;
    cti_report(CT_ERROR_IO, "could not %s: %s", action, strerror(number));
    errno = number;
    return CT_ERROR_IO;
}

ct_status cti_refuse_shrunk_file(void) {
    return cti_fail(CT_ERROR_VALUE, "the file was truncated while it was being read");
}

int cti_open(const char *path, int flags, mode_t mode) {
    int descriptor;
    UNINTERRUPTED(descriptor, open(path, flags | O_CLOEXEC, mode));
    return descriptor;
}

ct_status cti_check_unchanged(int descriptor, const struct stat *before) {
    struct stat now;
    if (fstat(descriptor, &now) != 0)
        return cti_system_failure("read the file");
    if (now.st_size < before->st_size)
        return cti_refuse_shrunk_file();
    if (now.st_size != before->st_size || now.st_mtim.tv_sec != before->st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != before->st_mtim.tv_nsec)
        return cti_fail(CT_ERROR_VALUE, "the file was changed while it was being read");
    return CT_OK;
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
    bool replaces; /* there is an old file, which `old` describes */
    struct stat old;
    char target[PATH_MAX]; /* empty if the path is written directly */
    char draft[PATH_MAX];  /* empty while the draft has no name */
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
            return length == 0 || errno == EINVAL || errno == ENOENT;
        link[length] = '\0';
        if (!set_tail(path, link[0] == '/' ? 0 : folder_length(path), link))
            return false;
    }
    errno = ELOOP;
    return false;
}

static int open_folder(const cti_replacement *self, int flags, mode_t mode) {
    char folder[PATH_MAX];
    size_t length = folder_length(self->target);
    memcpy(folder, self->target, length);
    return set_tail(folder, length, ".") ? cti_open(folder, flags, mode) : -1;
}

static mode_t draft_mode(const cti_replacement *self) {
    return self->replaces ? self->old.st_mode & 0777 : 0666;
}

/* As far as the file system and the user's rights allow. */
static void take_owner_and_mode(const cti_replacement *self, int descriptor) {
    if (descriptor < 0 || !self->replaces)
        return;
    if (fchown(descriptor, self->old.st_uid, self->old.st_gid) != 0)
        (void)!fchown(descriptor, (uid_t)-1, self->old.st_gid);
    (void)fchmod(descriptor, draft_mode(self)); /* undoes the umask */
}

static int create_draft(const cti_replacement *self) {
    int descriptor = cti_open(self->draft, O_WRONLY | O_CREAT | O_EXCL, draft_mode(self));
    take_owner_and_mode(self, descriptor);
    return descriptor;
}

static int link_draft(const cti_replacement *self) {
    char unnamed[64];
    (void)snprintf(unnamed, sizeof unnamed, "/proc/self/fd/%d", self->descriptor);
    return linkat(AT_FDCWD, unnamed, AT_FDCWD, self->draft, AT_SYMLINK_FOLLOW);
}

/* Calls `make` with new names until one is free, and gives its result. They are in the target's
 * folder, since a rename cannot cross file systems. */
static int name_draft(cti_replacement *self, int (*make)(const cti_replacement *)) {
    static atomic_uint serial;
    size_t folder = folder_length(self->target);
    memcpy(self->draft, self->target, folder);
    for (int i = 0; i < MAX_NAME_ATTEMPTS; i++) {
        char name[64];
        (void)snprintf(name, sizeof name, ".cotan-%ld-%u.tmp", (long)getpid(),
                       atomic_fetch_add(&serial, 1));
        int result = set_tail(self->draft, folder, name) ? make(self) : -1;
        if (result >= 0)
            return result;
        if (errno != EEXIST)
            break;
    }
    self->draft[0] = '\0';
    return -1;
}

/* Where it can, a draft has no name until it is whole, so a process that is killed leaves none. */
static int open_draft(cti_replacement *self) {
#ifdef O_TMPFILE
    int descriptor = open_folder(self, O_RDWR | O_TMPFILE, draft_mode(self));
    take_owner_and_mode(self, descriptor);
    if (descriptor >= 0)
        return descriptor;
#endif
    return name_draft(self, create_draft);
}

static int open_for(cti_replacement *self, const char *path) {
    self->replaces = stat(path, &self->old) == 0;
    if (self->replaces && !S_ISREG(self->old.st_mode))
        return cti_open(path, O_WRONLY, 0);
    /* A rename would pay no heed to a file that is write-protected. */
    if (self->replaces ? faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0
                       : errno != ENOENT || !*path)
        return -1;
    return set_tail(self->target, 0, path) && follow_links(self->target) ? open_draft(self) : -1;
}

static void free_keeping_errno(cti_replacement *self, int number) {
    cti_free(self, sizeof *self);
    errno = number;
}

cti_replacement *cti_replacement_begin(const char *path) {
    cti_replacement *self = cti_alloc(sizeof *self);
    if (!self)
        return NULL;
    self->target[0] = self->draft[0] = '\0';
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
        ssize_t done;
        UNINTERRUPTED(done,
                      write(self->descriptor, next, bytes < MAX_TRANSFER ? bytes : MAX_TRANSFER));
        if (done == 0)
            errno = ENOSPC;
        if (done <= 0)
            return cti_system_failure("write the file");
        next += done;
        bytes -= (size_t)done;
    }
    return CT_OK;
}

static ct_status flush(int descriptor) {
    int result;
    UNINTERRUPTED(result, fsync(descriptor));
    /* These two mean that the file system has nothing to flush to. */
    return result == 0 || errno == EINVAL || errno == ENOTSUP
               ? CT_OK
               : cti_system_failure("write the file");
}

static ct_status copy_from(cti_replacement *self, int unnamed) {
    struct stat whole;
    if (fstat(unnamed, &whole) != 0)
        return cti_system_failure("write the file");
    char *block = cti_alloc(COPY_BYTES);
    ct_status status = block ? CT_OK : CT_ERROR_MEMORY;
    for (off_t done = 0; status == CT_OK && done < whole.st_size; done += COPY_BYTES) {
        size_t bytes =
            whole.st_size - done < COPY_BYTES ? (size_t)(whole.st_size - done) : COPY_BYTES;
        status = cti_read_at(unnamed, done, block, bytes);
        status = status == CT_OK ? cti_replacement_write(self, block, bytes) : status;
    }
    int number = errno;
    cti_free(block, COPY_BYTES);
    errno = number;
    return status;
}

/* Puts all of the draft on the disk, under a name. */
static ct_status finish_draft(cti_replacement *self) {
    CTI_TRY(flush(self->descriptor));
    if (self->draft[0] || name_draft(self, link_draft) >= 0)
        return CT_OK;
    /* A sandbox may have no /proc, or forbid links. */
    int unnamed = self->descriptor, named = name_draft(self, create_draft);
    if (named < 0)
        return cti_system_failure("create the file");
    self->descriptor = named;
    ct_status status = copy_from(self, unnamed);
    int number = errno;
    (void)close(unnamed);
    errno = number;
    return status == CT_OK ? flush(named) : status;
}

/* Makes the rename outlast a power cut. The file is whole either way, so this cannot fail. */
static void sync_folder(const cti_replacement *self) {
    int folder = open_folder(self, O_RDONLY, 0), result;
    if (folder >= 0) {
        UNINTERRUPTED(result, fsync(folder));
        (void)close(folder);
    }
}

ct_status cti_replacement_end(cti_replacement *self, ct_status status) {
    bool has_draft = self->target[0] != '\0';
    if (status == CT_OK && has_draft)
        status = finish_draft(self);
    int number = errno;
    /* One that was interrupted has closed the file all the same. */
    if (close(self->descriptor) != 0 && errno != EINTR && status == CT_OK) {
        status = cti_system_failure("write the file");
        number = errno;
    }
    if (status == CT_OK && has_draft && rename(self->draft, self->target) != 0) {
        status = cti_system_failure("replace the file");
        number = errno;
    }
    if (has_draft && status == CT_OK)
        sync_folder(self);
    else if (self->draft[0])
        (void)unlink(self->draft);
    free_keeping_errno(self, number);
    return status;
}
