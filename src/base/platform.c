#include "base/platform.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifdef __linux__
#include <sched.h>
#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#endif

enum { PATH_BYTES = 4096 };

/* Reads up to two numbers from the start of a file. Those that are missing stay as they were. */
static void read_numbers(const char *folder, const char *name, long long *first,
                         long long *second) {
    char path[PATH_BYTES + 64], line[128];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    if (fgets(line, sizeof line, file)) {
        char *rest;
        long long number = strtoll(line, &rest, 10);
        if (rest != line) {
            *first = number;
            if (second)
                *second = strtoll(rest, NULL, 10);
        }
    }
    (void)fclose(file);
}

/* Lowers `cores` to the quota of the cgroup at `mount` + `group`, and of those above it. */
static long apply_quotas(long cores, const char *mount, const char *group) {
    char folder[PATH_BYTES];
    if (snprintf(folder, sizeof folder, "%s%s", mount, group) >= (int)sizeof folder)
        return cores;
    while (strlen(folder) >= strlen(mount)) {
        long long quota = 0, period = 0;
        read_numbers(folder, "cpu.max", &quota, &period);
        read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL);
        read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
        if (quota > 0 && period > 0 && (quota + period - 1) / period < cores)
            cores = (long)((quota + period - 1) / period);
        *strrchr(folder, '/') = '\0';
    }
    return cores;
}

static long apply_linux_limits(long cores) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        cores = CPU_COUNT(&allowed);
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return cores;
    /* Lines are "id:controllers:path". Version 2 lists no controllers. */
    for (char line[PATH_BYTES]; fgets(line, sizeof line, groups);) {
        line[strcspn(line, "\n")] = '\0';
        const char *path = strstr(line, ":/");
        if (path && strncmp(line, "0::", 3) == 0)
            cores = apply_quotas(cores, "/sys/fs/cgroup", path + 1);
        else if (path && (strstr(line, "cpu,") || strstr(line, "cpu:")))
            cores = apply_quotas(cores, "/sys/fs/cgroup/cpu", path + 1);
    }
    (void)fclose(groups);
    return cores;
}
#endif

int cti_usable_cores(void) {
    long cores = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cores = apply_linux_limits(cores);
#endif
    return cores > 0 ? (int)cores : 1;
}

size_t cti_cache_bytes(int level) {
    /* Asking costs a CPUID instruction, which takes microseconds under a hypervisor. */
    static _Atomic size_t known[2];
    size_t bytes = known[level != 1];
    if (bytes)
        return bytes;
    long reported = 0;
#ifdef _SC_LEVEL1_DCACHE_SIZE
    reported = sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
#endif
    bytes = reported > 0 ? (size_t)reported : (size_t)(level == 1 ? 32 : 512) << 10;
    known[level != 1] = bytes;
    return bytes;
}

bool cti_request_amx(void) {
#if defined(__linux__) && defined(__x86_64__)
    enum { BF16_AND_TILES = 1 << 22 | 1 << 24, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned unused[3], features = 0;
    return __get_cpuid_count(7, 0, &unused[0], &unused[1], &unused[2], &features) &&
           (features & BF16_AND_TILES) == BF16_AND_TILES &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}

void *cti_map_large_pages(size_t bytes, size_t large_page) {
    if (bytes > SIZE_MAX / 2)
        return NULL;
    size_t page = (size_t)sysconf(_SC_PAGESIZE), used = (bytes + page - 1) / page * page;
    char *start =
        mmap(NULL, used + large_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (start == MAP_FAILED) /* NOLINT(performance-no-int-to-ptr) */
        return NULL;
    size_t before = -(uintptr_t)start & (large_page - 1);
    if (before > 0)
        (void)munmap(start, before);
    (void)munmap(start + before + used, large_page - before);
#ifdef MADV_HUGEPAGE
    (void)madvise(start + before, used, MADV_HUGEPAGE);
#endif
    return start + before;
}

void cti_unmap_pages(void *block, size_t bytes) {
    (void)munmap(block, bytes);
}

const char *cti_trusted_getenv(const char *name) {
#ifdef __linux__
    return secure_getenv(name);
#else
    return issetugid() ? NULL : getenv(name);
#endif
}

int64_t cti_monotonic_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
