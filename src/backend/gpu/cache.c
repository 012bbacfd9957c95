#include "backend/gpu/cache.h"

#include "base/memory.h"
#include "base/platform.h"
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* An entry is the identity and the source, each with its NUL, then the binary, then the hash of the
 * binary. Its name is the hash of the first two, and a draft's has more after that. */
enum { PATH_BYTES = 4096, NAME_BYTES = 128, HASH_DIGITS = 16, WRITES_PER_TRIM = 64 };

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15u;
    return hash ^ hash >> 32;
}

uint64_t cti_gpu_hash(uint64_t seed, const void *data, size_t bytes) {
    uint64_t hash = mix(seed, bytes), word;
    const char *next = data;
    for (; bytes >= sizeof word; bytes -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = mix(hash, word);
    }
    word = 0;
    memcpy(&word, next, bytes);
    return mix(mix(hash, word), 0);
}

/* ---- Files ---- */

/* It makes the folder and those above it. -1 on failure. */
static int open_folder(const char *base, const char *rest) {
    char path[PATH_BYTES];
    if (!base || !*base || snprintf(path, sizeof path, "%s%s/", base, rest) >= (int)sizeof path)
        return -1;
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0)
        return folder;
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, S_IRWXU);
        *slash = '/';
    }
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* Entries are code that will run, so a folder that another user can write to is not trusted. */
static int open_cache(void) {
    if (getuid() != geteuid())
        return -1;
    const char *own = cti_trusted_getenv("COTAN_CACHE_DIR"),
               *shared = cti_trusted_getenv("XDG_CACHE_HOME");
    int folder = own ? open_folder(own, "/kernels")
                 : shared && *shared == '/'
                     ? open_folder(shared, "/cotan/kernels")
                     : open_folder(cti_trusted_getenv("HOME"), "/.cache/cotan/kernels");
    struct stat status;
    if (folder < 0 || (fstat(folder, &status) == 0 && status.st_uid == geteuid() &&
                       !(status.st_mode & (S_IWGRP | S_IWOTH))))
        return folder;
    (void)close(folder);
    return -1;
}

static bool write_all(int file, const char *data, size_t bytes) {
    for (ssize_t written; bytes > 0; data += written, bytes -= (size_t)written)
        if ((written = write(file, data, bytes)) <= 0)
            return false;
    return true;
}

/* Others see the old file or the new one, and never a part. */
static void replace_file(int folder, const char *name, const char *data, size_t bytes) {
    char draft[2 * NAME_BYTES];
    (void)snprintf(draft, sizeof draft, "%s.%ld-%" PRId64, name, (long)getpid(),
                   cti_monotonic_nanoseconds());
    int file = openat(folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0)
        return;
    bool is_whole = write_all(file, data, bytes);
    if (close(file) != 0 || !is_whole || renameat(folder, draft, folder, name) != 0)
        (void)unlinkat(folder, draft, 0);
}

static bool read_file(int folder, const char *name, cti_buffer *content) {
    int file = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return false;
    struct stat status;
    bool is_read =
        fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0 &&
        status.st_size <= CTI_GPU_CACHE_BYTES &&
        cti_reserve(&content->text, &content->capacity, (size_t)status.st_size, 1) == CT_OK &&
        read(file, content->text, (size_t)status.st_size) == status.st_size;
    if (is_read) {
        content->length = (size_t)status.st_size;
        (void)futimens(file, NULL); /* for trim */
    }
    (void)close(file);
    return is_read;
}

/* ---- Keeping it bounded ---- */

typedef struct listed {
    time_t used;
    off_t bytes;
    char name[NAME_BYTES];
} listed;

static int compare_newest_first(const void *a, const void *b) {
    time_t first = ((const listed *)a)->used, second = ((const listed *)b)->used;
    return (first < second) - (first > second);
}

static bool is_ours(const char *name) {
    return strspn(name, "0123456789abcdef") == HASH_DIGITS &&
           strncmp(name + HASH_DIGITS, ".bin", 4) == 0 && strlen(name) < NAME_BYTES;
}

/* It closes the folder. */
static void trim(int folder) {
    DIR *listing = fdopendir(folder);
    if (!listing) {
        (void)close(folder);
        return;
    }
    listed *files = NULL;
    size_t count = 0, capacity = 0;
    struct stat status;
    for (struct dirent *next; (next = readdir(listing));) {
        if (!is_ours(next->d_name) ||
            fstatat(dirfd(listing), next->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        if (cti_reserve(&files, &capacity, count + 1, sizeof *files) != CT_OK)
            break;
        files[count] = (listed){.used = status.st_mtime, .bytes = status.st_size};
        memcpy(files[count++].name, next->d_name, strlen(next->d_name) + 1);
    }
    if (count > 0)
        qsort(files, count, sizeof *files, compare_newest_first);
    off_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (files[i].bytes > CTI_GPU_CACHE_BYTES - kept)
            (void)unlinkat(dirfd(listing), files[i].name, 0);
        else
            kept += files[i].bytes;
    }
    cti_free(files, capacity * sizeof *files);
    (void)closedir(listing);
}

/* ---- Entries ---- */

static void start_entry(cti_buffer *entry, char *name, const char *identity, const char *source) {
    cti_buffer_add(entry, identity, strlen(identity) + 1);
    cti_buffer_add(entry, source, strlen(source) + 1);
    (void)snprintf(name, NAME_BYTES, "%016" PRIx64 ".bin",
                   entry->failed ? 0 : cti_gpu_hash(0, entry->text, entry->length));
}

/* Leaves the binary alone in `content`. */
static bool unwrap(cti_buffer *content, const cti_buffer *key) {
    uint64_t hash;
    if (content->length <= key->length + sizeof hash ||
        memcmp(content->text, key->text, key->length) != 0)
        return false;
    memcpy(&hash, content->text + content->length - sizeof hash, sizeof hash);
    content->length -= key->length + sizeof hash;
    memmove(content->text, content->text + key->length, content->length);
    return hash == cti_gpu_hash(0, content->text, content->length);
}

bool cti_gpu_has_cache(void) {
    int folder = open_cache();
    if (folder < 0)
        return false;
    bool is_writable = faccessat(folder, ".", W_OK, 0) == 0;
    (void)close(folder);
    return is_writable;
}

bool cti_gpu_read_cached(const char *identity, const char *source, cti_buffer *binary) {
    int folder = open_cache();
    if (folder < 0)
        return false;
    cti_buffer key = {0};
    char name[NAME_BYTES];
    start_entry(&key, name, identity, source);
    bool is_found = !key.failed && read_file(folder, name, binary) && unwrap(binary, &key);
    cti_buffer_free(&key);
    (void)close(folder);
    return is_found;
}

void cti_gpu_write_cached(const char *identity, const char *source, const char *binary,
                          size_t bytes) {
    static atomic_uint writes;
    int folder = open_cache();
    if (folder < 0)
        return;
    cti_buffer entry = {0};
    char name[NAME_BYTES];
    uint64_t hash = cti_gpu_hash(0, binary, bytes);
    start_entry(&entry, name, identity, source);
    cti_buffer_add(&entry, binary, bytes);
    cti_buffer_add(&entry, (const char *)&hash, sizeof hash);
    if (!entry.failed)
        replace_file(folder, name, entry.text, entry.length);
    cti_buffer_free(&entry);
    if (writes++ % WRITES_PER_TRIM == 0)
        trim(folder);
    else
        (void)close(folder);
}

void cti_gpu_dump_source(const char *entry, const char *source) {
    int folder = open_folder(cti_trusted_getenv("COTAN_DUMP_KERNELS"), "");
    if (folder < 0)
        return;
    char name[NAME_BYTES];
    (void)snprintf(name, sizeof name, "%.64s-%016" PRIx64 ".cl", entry,
                   cti_gpu_hash(0, source, strlen(source)));
    replace_file(folder, name, source, strlen(source));
    (void)close(folder);
}
