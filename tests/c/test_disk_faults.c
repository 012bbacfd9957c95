/* Every writer and reader of files, with each of its system calls spoiled in turn. The linker sends
 * those calls through this file. */
#include "api_support.h"
#include "backend/gpu/cache.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATH "kernels/file" /* the folder of the kernel cache, so that one listing serves all */

/* ---- The disk ---- */

typedef enum fault {
    FAILS_ONCE,
    FAILS_FROM_THEN_ON, /* but for removing files */
    INTERRUPTS,
    DOES_HALF,
    DOES_NOTHING, /* a read or a write gives 0 */
    KILLS,
    CUTS_THE_FILE,
    REWRITES_THE_FILE,
} fault;

typedef enum platform { USUAL, WITHOUT_UNNAMED_FILES, WITHOUT_LINKS, PLATFORM_COUNT } platform;

static struct {
    bool is_armed;
    platform platform;
    fault fault;
    int due, count;   /* the call to spoil, and those so far */
    char calls[1024]; /* their names */
} disk;

static void arm(fault kind, int due) {
    disk.fault = kind;
    disk.due = due;
    disk.count = 0;
    disk.calls[0] = '\0';
    disk.is_armed = true;
}

/* Whether the fault came. */
static bool disarm(void) {
    disk.is_armed = false;
    return disk.count > disk.due;
}

/* Changes the last bytes in place, as a copy over the file does. */
static void rewrite(void) {
    FILE *file = fopen(PATH, "r+b");
    assert_true(file && fseek(file, -4, SEEK_END) == 0 && fputs("1234", file) >= 0);
    assert_int_equal(fclose(file), 0);
}

/* Whether this call is to fail. `bytes` is NULL unless it moves data. */
static bool fails(const char *name, size_t *bytes) {
    if (!disk.is_armed)
        return false;
    size_t length = strlen(disk.calls);
    (void)snprintf(disk.calls + length, sizeof disk.calls - length, "%s ", name);
    int number = disk.count++;
    bool lasts = disk.fault == FAILS_FROM_THEN_ON && !strstr(name, "unlink");
    if (lasts ? number < disk.due : number != disk.due)
        return false;
    switch (disk.fault) {
    case FAILS_ONCE:
    case FAILS_FROM_THEN_ON: errno = disk.fault == FAILS_ONCE ? EIO : ENOSPC; return true;
    case INTERRUPTS: errno = EINTR; return strstr("open pread write fsync close", name) != NULL;
    case DOES_HALF:
    case DOES_NOTHING:
        if (bytes)
            *bytes = disk.fault == DOES_HALF ? (*bytes + 1) / 2 : 0;
        return false;
    case KILLS: return raise(SIGKILL);
    case CUTS_THE_FILE: assert_int_equal(truncate(PATH, 20), 0); return false;
    default: rewrite(); return false;
    }
}

static bool lacks(platform without, int number) {
    if (disk.platform == without)
        errno = number;
    return disk.platform == without;
}

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl*, bugprone-macro-parentheses) */
#define WRAP(type, name, parameters, arguments, is_refused)                                        \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        return (is_refused) ? -1 : __real_##name arguments;                                        \
    }
#define PLAIN(name, parameters, arguments)                                                         \
    WRAP(int, name, parameters, arguments, fails(#name, NULL))

WRAP(int, open, (const char *p, int flags, mode_t m), (p, flags, m),
     fails("open", NULL) ||
         ((flags & O_TMPFILE) == O_TMPFILE && lacks(WITHOUT_UNNAMED_FILES, EOPNOTSUPP)))
WRAP(int, linkat, (int a, const char *p, int b, const char *q, int flags), (a, p, b, q, flags),
     fails("linkat", NULL) || lacks(WITHOUT_LINKS, EPERM))
WRAP(ssize_t, read, (int d, void *data, size_t n), (d, data, n), fails("read", &n))
WRAP(ssize_t, pread, (int d, void *data, size_t n, off_t at), (d, data, n, at), fails("pread", &n))
WRAP(ssize_t, write, (int d, const void *data, size_t n), (d, data, n), fails("write", &n))
WRAP(ssize_t, readlink, (const char *p, char *to, size_t n), (p, to, n), fails("readlink", NULL))
WRAP(int, close, (int d), (d), fails("close", NULL) && __real_close(d) == 0)
PLAIN(openat, (int d, const char *p, int flags, mode_t m), (d, p, flags, m))
PLAIN(stat, (const char *p, struct stat *s), (p, s))
PLAIN(fstat, (int d, struct stat *s), (d, s))
PLAIN(faccessat, (int d, const char *p, int m, int flags), (d, p, m, flags))
PLAIN(fchown, (int d, uid_t user, gid_t group), (d, user, group))
PLAIN(fchmod, (int d, mode_t m), (d, m))
PLAIN(fsync, (int d), (d))
PLAIN(rename, (const char *p, const char *q), (p, q))
PLAIN(renameat, (int a, const char *p, int b, const char *q), (a, p, b, q))
PLAIN(unlink, (const char *p), (p))
PLAIN(unlinkat, (int d, const char *p, int flags), (d, p, flags))
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl*, bugprone-macro-parentheses) */

/* Empties the folder but for PATH, and counts what was there. */
static int remove_others(void) {
    DIR *listing = opendir("kernels");
    assert_non_null(listing);
    int count = 0;
    for (struct dirent *next; (next = readdir(listing));)
        count +=
            strcmp(next->d_name, "file") != 0 && unlinkat(dirfd(listing), next->d_name, 0) == 0;
    assert_int_equal(closedir(listing), 0);
    return count;
}

static int count_descriptors(void) {
    int count = 0;
    for (int descriptor = 0; descriptor < 64; descriptor++)
        count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}

typedef struct content {
    char bytes[1 << 13];
    size_t size;
} content;

static const content OLD = {"the old file", 12};

static void put(const content *wanted) {
    FILE *file = fopen(PATH, "wb");
    assert_true(file && fwrite(wanted->bytes, 1, wanted->size, file) == wanted->size);
    assert_int_equal(fclose(file), 0);
}

static const content *present(void) {
    static content found;
    FILE *file = fopen(PATH, "rb");
    assert_non_null(file);
    found.size = fread(found.bytes, 1, sizeof found.bytes, file);
    assert_true(feof(file) && fclose(file) == 0);
    return &found;
}

static bool holds(const content *wanted) {
    const content *found = present();
    return found->size == wanted->size && memcmp(found->bytes, wanted->bytes, found->size) == 0;
}

/* ---- The writers and readers ---- */

static struct {
    ct_module *net;
    ct_tensor *weight;
    ct_optimizer *optimizer;
    ct_compiled *step;
    ct_program *program;
    ct_profile *profile;
} made;

static ct_status learn(void *context, ct_tensor *const *args, ct_tensor **loss) {
    (void)context;
    ct_optimizer_zero_grad(made.optimizer);
    *loss = total(ct_mul(made.weight, *args));
    return ct_backward(*loss) == CT_OK ? ct_optimizer_step(made.optimizer) : ct_error_status();
}

static ct_status save_tensor(void) {
    return ct_save(PATH, (const char *[]){"w"}, &made.weight, 1, NULL);
}

static ct_status save_module(void) {
    return ct_module_save(made.net, made.optimizer, PATH);
}

static ct_status save_step(void) {
    ct_program_names names = {sizeof names, .module = made.net};
    return ct_compiled_save(made.step, PATH, (ct_tensor *[]){FLOATS(1, 2)}, &names);
}

static ct_status save_program(void) {
    return ct_program_save(made.program, PATH);
}

static ct_status save_trace(void) {
    return ct_profile_save_trace(made.profile, PATH);
}

static ct_status load_tensor(void) {
    return ct_load(PATH, (const char *[]){"w"}, &made.weight, 1);
}

static ct_status load_module(void) {
    return ct_module_load(made.net, made.optimizer, PATH);
}

static ct_status load_program(void) {
    ct_program *program = ct_program_load(PATH);
    ct_status status = program ? CT_OK : ct_error_status();
    if (program)
        assert_values(ct_program_get_state(program, "w"), 3, 3);
    ct_program_free(program);
    return status;
}

typedef ct_status action(void);
static action *const writers[] = {save_tensor, save_module, save_step, save_program, save_trace};
static action *const readers[] = {load_tensor, load_module, load_program}; /* of the same places */

static void make_all(void) {
    made.net = ct_module_new();
    made.weight = ct_module_parameter(made.net, "w", SHAPE(2), CT_INIT_CONSTANT, 3);
    made.optimizer = ct_module_optimizer(made.net, CT_ADAM, NULL);
    made.step = ct_compile(learn, NULL, 1, 1, NULL);
    assert_ok(save_step());
    made.program = ct_program_load(PATH);
    made.profile = ct_profile_start(NULL);
    assert_non_null(ct_exp(made.weight));
    assert_ok(ct_profile_stop(made.profile));
}

static void free_all(void) {
    ct_profile_free(made.profile);
    ct_program_free(made.program);
    ct_compiled_free(made.step);
    ct_optimizer_free(made.optimizer);
    ct_module_free(made.net);
    disk.platform = USUAL;
}

/* ---- Saving ---- */

/* Saves over OLD, with the fault at each call in turn. It gives the number of saves that failed. */
static int save_with(action *save, fault kind) {
    assert_ok(save());
    content whole = *present();
    int failures = 0, descriptors = count_descriptors();
    for (int due = 0;; due++) {
        put(&OLD);
        arm(kind, due);
        ct_status status = save();
        bool came = disarm();
        if (!holds(status == CT_OK ? &whole : &OLD) || remove_others() > 0)
            fail_msg("the wrong files are left by fault %d at call %d of %s", kind, due,
                     disk.calls);
        assert_int_equal(count_descriptors(), descriptors);
        assert_true(status == CT_OK || (came && strstr(ct_error(), "'" PATH "': ")));
        assert_true(status == CT_OK || status == CT_ERROR_IO || kind == DOES_NOTHING);
        failures += status != CT_OK;
        if (!came)
            return failures;
    }
}

TEST(a_save_gives_the_new_file_or_an_error_and_the_old_one) {
    make_all();
    for (int i = 0; i < COUNT(writers); i++)
        for (disk.platform = 0; disk.platform < (i == 0 ? PLATFORM_COUNT : 1); disk.platform++) {
            assert_true(save_with(writers[i], FAILS_ONCE) >= 7);
            assert_true(save_with(writers[i], FAILS_FROM_THEN_ON) >= 10);
            assert_true(save_with(writers[i], DOES_NOTHING) >= 1);
            assert_int_equal(save_with(writers[i], INTERRUPTS), 0);
            assert_int_equal(save_with(writers[i], DOES_HALF), 0);
        }
    free_all();
}

TEST(the_file_is_flushed_before_the_rename_and_the_folder_after_it) {
    make_all();
    for (disk.platform = 0; disk.platform < PLATFORM_COUNT; disk.platform++) {
        arm(FAILS_ONCE, INT32_MAX);
        assert_ok(save_tensor());
        disarm();
        const char *flush = strstr(disk.calls, "fsync"), *rename = strstr(disk.calls, "rename");
        for (const char *write = disk.calls; flush && (write = strstr(write + 1, "write"));)
            flush = strstr(write, "fsync");
        assert_true(flush && rename && flush < rename);
        assert_string_equal(rename, "rename open fsync close ");
    }
    free_all();
}

/* Whether the kill came. */
static bool kill_at(action *run, int due) {
    pid_t child = fork();
    if (child == 0) {
        arm(KILLS, due);
        _exit(run());
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    return status != 0;
}

TEST(a_killed_save_leaves_the_old_file_or_the_new) {
    make_all();
    for (int i = 0; i < COUNT(writers); i++)
        for (disk.platform = 0; disk.platform < (i == 0 ? PLATFORM_COUNT : 1); disk.platform++) {
            arm(FAILS_ONCE, INT32_MAX);
            assert_ok(writers[i]());
            disarm();
            content whole = *present();
            int due = 0, drafts = 0;
            for (put(&OLD); kill_at(writers[i], due); put(&OLD), due++) {
                /* A trace has the number of its process, so it differs a little. */
                bool is_new = writers[i] == save_trace
                                  ? present()->bytes[present()->size - 1] == '}'
                                  : holds(&whole);
                assert_true(due < disk.count - 3 ? holds(&OLD) : is_new);
                drafts += remove_others();
            }
            assert_int_equal(due, disk.count);
            /* Only between the link and the rename. */
            bool links = disk.platform == USUAL && strstr(disk.calls, "linkat close rename");
            assert_true(!links || drafts == 2);
        }
    free_all();
}

TEST(a_new_file_has_the_old_ones_owner_and_mode_and_links_stay) {
    make_all();
    assert_int_equal(symlink("file", "kernels/link"), 0);
    for (disk.platform = 0; disk.platform < PLATFORM_COUNT; disk.platform++) {
        struct stat before = {0}, after = {0};
        mode_t usual = umask(077);
        put(&OLD);
        (void)!chown(PATH, 1234, 5678); /* which only root can do */
        assert_true(chmod(PATH, 0664) == 0 && stat(PATH, &before) == 0);
        assert_ok(ct_module_save(made.net, NULL, "kernels/link"));
        assert_true(stat(PATH, &after) == 0 && !holds(&OLD) && after.st_mode == before.st_mode);
        assert_true(after.st_uid == before.st_uid && after.st_gid == before.st_gid);
        assert_int_equal(unlink(PATH), 0);
        assert_ok(ct_module_save(made.net, NULL, "kernels/link"));
        assert_true(stat(PATH, &after) == 0 && (after.st_mode & 0777) == 0600);
        umask(usual);
    }
    assert_int_equal(symlink("loop", "kernels/loop"), 0);
    assert_fails(ct_module_save(made.net, NULL, "kernels/loop"), CT_ERROR_IO, "module_save: ");
    assert_int_equal(remove_others(), 2);
    free_all();
}

/* ---- Loading ---- */

static void set_weight(double value) {
    assert_ok(ct_copy_(ct_detach(made.weight), ct_scalar(value)));
}

static int load_with(int place, fault kind) {
    set_weight(3);
    assert_ok(writers[place]());
    content whole = *present();
    int failures = 0, descriptors = count_descriptors();
    for (int due = 0;; due++) {
        put(&whole);
        /* Long ago, so that a change shows however coarse the clock is. */
        assert_int_equal(utimensat(AT_FDCWD, PATH, (struct timespec[2]){{1, 0}, {1, 0}}, 0), 0);
        set_weight(0);
        arm(kind, due);
        ct_status status = readers[place]();
        bool came = disarm();
        double expected = status == CT_OK && readers[place] != load_program ? 3 : 0;
        if (kind != REWRITES_THE_FILE || due > 1) /* before that, it is just another file */
            assert_values(made.weight, expected, expected);
        assert_int_equal(count_descriptors(), descriptors);
        assert_true(status == CT_OK || came);
        failures += status != CT_OK;
        if (!came)
            return failures;
    }
}

TEST(a_load_gives_the_saved_values_or_an_error_and_changes_nothing) {
    make_all();
    for (int i = 0; i < COUNT(readers); i++) {
        assert_true(load_with(i, FAILS_ONCE) >= 8);
        assert_true(load_with(i, CUTS_THE_FILE) >= 8);
        assert_true(load_with(i, REWRITES_THE_FILE) >= 6);
        assert_int_equal(load_with(i, INTERRUPTS), 0);
        assert_int_equal(load_with(i, DOES_HALF), 0);
    }
    free_all();
}

TEST(what_was_loaded_outlasts_its_file) {
    make_all();
    ct_file *file = ct_file_open(PATH);
    set_weight(4);
    assert_ok(save_tensor());
    assert_values(ct_file_read(file, "w"), 3, 3);
    ct_file_close(file);
    file = ct_file_open(PATH);
    ct_tensor *read = ct_file_read(file, "w"), *loss;
    assert_int_equal(truncate(PATH, 0), 0);
    assert_no_result(ct_file_read(file, "w"), CT_ERROR_VALUE, "file_read: the file was truncated");
    ct_file_close(file);
    assert_values(read, 4, 4);
    assert_ok(ct_program_run(made.program, &read, 1, &loss, 1));
    assert_values(loss, 24);
    free_all();
}

/* ---- The kernel cache, which has no errors, only misses ---- */

static ct_status cache_new(void) {
    cti_gpu_write_cached("card", "source", "new", sizeof "new");
    return CT_OK;
}

/* The first letter of what the cache has, or 0. */
static char cached(void) {
    cti_buffer binary = {0};
    char letter = 0;
    if (cti_gpu_read_cached("card", "source", &binary)) {
        assert_true(strcmp(binary.text, "old") == 0 || strcmp(binary.text, "new") == 0);
        letter = *binary.text;
    }
    cti_buffer_free(&binary);
    return letter;
}

TEST(the_kernel_cache_keeps_an_entry_whole) {
    for (fault kind = 0; kind <= KILLS; kind++) {
        bool came = true;
        for (int due = 0; came; due++) {
            cti_gpu_write_cached("card", "source", "old", sizeof "old");
            if (kind == KILLS) {
                came = kill_at(cache_new, due);
            } else {
                arm(kind, due);
                cache_new();
                came = disarm();
                arm(kind, due);
                cached();
                disarm();
            }
            assert_true(came ? cached() != 0 : cached() == 'n' && due >= 6);
            assert_true(remove_others() == 1 || kind == KILLS);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(a_save_gives_the_new_file_or_an_error_and_the_old_one),
        SCOPED(the_file_is_flushed_before_the_rename_and_the_folder_after_it),
        SCOPED(a_killed_save_leaves_the_old_file_or_the_new),
        SCOPED(a_new_file_has_the_old_ones_owner_and_mode_and_links_stay),
        SCOPED(a_load_gives_the_saved_values_or_an_error_and_changes_nothing),
        SCOPED(what_was_loaded_outlasts_its_file),
        SCOPED(the_kernel_cache_keeps_an_entry_whole),
    };
    char folder[] = "disk_XXXXXX";
    if (!mkdtemp(folder) || chdir(folder) || mkdir("kernels", 0700) ||
        setenv("COTAN_CACHE_DIR", ".", 1))
        return 1;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return unlink(PATH) || rmdir("kernels") || chdir("..") || rmdir(folder) || failed;
}
