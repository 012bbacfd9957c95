#include "backend/devices.h"

#include "backend/gpu/cuda/cuda.h"
#include "backend/gpu/opencl/opencl.h"
#include "backend/placed.h"
#include "backend/plugin/plugin.h"
#include "base/memory.h"
#include "tensor/device_memory.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_KINDS = 16, LONGEST_KIND = 31, MOST_INDEX_DIGITS = 4 };

static const char letters[] = "abcdefghijklmnopqrstuvwxyz";

static int count_cpus(const cti_device_kind *kind) {
    (void)kind;
    return 1;
}

static const cti_device_kind cpu_kind = {.name = "cpu", .count = count_cpus};

static pthread_mutex_t registry = PTHREAD_MUTEX_INITIALIZER;
static const cti_device_kind *kinds[MOST_KINDS + 1] = {
    &cpu_kind,
    &cti_cuda_kind,
    &cti_opencl_kind,
};

/* The place of the kind whose name is the first `length` bytes of `name`, or the first free one. */
static int place_of_kind(const char *name, size_t length) {
    int place = 0;
    while (kinds[place] && !(strlen(kinds[place]->name) == length &&
                             strncmp(kinds[place]->name, name, length) == 0))
        place++;
    return place;
}

static const cti_device_kind *find_kind(const char *name, size_t length) {
    const cti_device_kind *kind = kinds[place_of_kind(name, length)];
    if (kind)
        return kind;
    char known[MOST_KINDS * (LONGEST_KIND + 2) + 1], *end = known;
    for (int i = 0; kinds[i]; i++)
        end += snprintf(end, LONGEST_KIND + 3, "%s%s", i ? ", " : "", kinds[i]->name);
    return cti_fail_null(CT_ERROR_DEVICE, "there is no kind of device named '%.*s', only %s",
                         (int)length, name, known);
}

ct_status cti_add_device_kind(const cti_device_kind *kind) {
    size_t length = strspn(kind->name, letters);
    if (length == 0 || length > LONGEST_KIND || kind->name[length])
        return cti_fail(CT_ERROR_VALUE, "a kind of device is named by 1 to %d lower-case letters",
                        LONGEST_KIND);
    pthread_mutex_lock(&registry);
    int place = place_of_kind(kind->name, length);
    ct_status status = CT_OK;
    if (kinds[place])
        status = cti_fail(CT_ERROR_VALUE, "there is a kind of device named %s already", kind->name);
    else if (place == MOST_KINDS)
        status = cti_fail(CT_ERROR_VALUE, "there can be at most %d kinds of device", MOST_KINDS);
    else
        kinds[place] = kind;
    pthread_mutex_unlock(&registry);
    return status;
}

/* An unknown kind may be in COTAN_PLUGINS. If it is not, a failure to load those may be why. */
static ct_status look_among_plugins(const char *name, size_t length) {
    ct_status status = CT_OK;
    for (int attempt = 0; attempt < 2; attempt++) {
        pthread_mutex_lock(&registry);
        bool is_known = kinds[place_of_kind(name, length)] != NULL;
        pthread_mutex_unlock(&registry);
        if (is_known)
            return CT_OK;
        status = attempt == 0 ? cti_load_listed_plugins() : status;
    }
    return status == CT_OK
               ? CT_OK
               : cti_fail(CT_ERROR_DEVICE, "there is no kind of device named '%.*s'; %s",
                          (int)length, name, ct_error());
}

const char *ct_device_kind(int index) {
    if (index > 0)
        (void)cti_load_listed_plugins();
    pthread_mutex_lock(&registry);
    const cti_device_kind *kind = index >= 0 && index < MOST_KINDS ? kinds[index] : NULL;
    pthread_mutex_unlock(&registry);
    return kind ? kind->name : NULL;
}

int ct_device_count(const char *kind) {
    if (!kind) {
        cti_report(CT_ERROR_VALUE, "device_count: the name is NULL");
        return 0;
    }
    if (look_among_plugins(kind, strlen(kind)) != CT_OK)
        return 0;
    pthread_mutex_lock(&registry);
    const cti_device_kind *found = find_kind(kind, strlen(kind));
    int count = found ? found->count(found) : 0;
    pthread_mutex_unlock(&registry);
    return count;
}

static void make_lock(ct_device *device) {
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&device->lock, &recursive);
    pthread_mutexattr_destroy(&recursive);
}

/* The threads that held these are not in the child, which should get an error and not hang. */
static void unlock_in_child(void) {
    pthread_mutex_init(&registry, NULL);
    for (int id = 1; id <= cti_open_devices; id++)
        make_lock(cti_devices[id]);
    cti_unlock_device_memory_in_child();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, unlock_in_child);
}

static ct_status start(ct_device *device, const cti_device_kind *kind, int index) {
    make_lock(device);
    CTI_TRY(device->memory ? CT_OK : cti_start_device_memory(device));
    CTI_TRY(device->kernels ? CT_OK : cti_start_kernel_cache(device));
    return kind->open(kind, index, device);
}

static ct_device *open_device(const cti_device_kind *kind, int index) {
    if (kind == &cpu_kind && index == 0)
        return cti_devices[CTI_CPU];
    char name[sizeof cti_devices[0]->name];
    (void)snprintf(name, sizeof name, "%s:%d", kind->name, index);
    int id = 1;
    for (; id <= cti_open_devices; id++)
        if (strcmp(cti_devices[id]->name, name) == 0)
            return cti_devices[id];
    int count = kind->count(kind);
    if (count > 0 && index >= count)
        cti_report(CT_ERROR_DEVICE, "the last one is %s:%d", kind->name, count - 1);
    if (index < count && id == CTI_MAX_DEVICES)
        cti_report(CT_ERROR_DEVICE, "at most %d devices can be open", CTI_MAX_DEVICES - 1);
    /* After a failure, the next attempt takes over what was allocated. */
    if (index < count && id < CTI_MAX_DEVICES && !cti_devices[id] &&
        (cti_devices[id] = cti_alloc(sizeof(ct_device))))
        *cti_devices[id] = (ct_device){.id = id};
    ct_device *device = index < count && id < CTI_MAX_DEVICES ? cti_devices[id] : NULL;
    if (device)
        memcpy(device->name, name, sizeof name);
    if (!device || start(device, kind, index) != CT_OK) {
        cti_add_error_context("%s is not available", name);
        return NULL;
    }
    cti_open_devices = id;
    return device;
}

ct_device *ct_device_get(const char *name) {
    size_t length = name ? strspn(name, letters) : 0;
    size_t digits = length && name[length] == ':' ? strspn(name + length + 1, "0123456789") : 0;
    if (length == 0 || digits > MOST_INDEX_DIGITS || name[length + (digits ? digits + 1 : 0)])
        return cti_fail_null(CT_ERROR_VALUE, "'%.64s' is not a device's name, as 'cuda:0' is",
                             name ? name : "");
    if (look_among_plugins(name, length) != CT_OK)
        return NULL;
    pthread_mutex_lock(&registry);
    const cti_device_kind *kind = find_kind(name, length);
    ct_device *device =
        kind ? open_device(kind, digits ? (int)strtol(name + length + 1, NULL, 10) : 0) : NULL;
    pthread_mutex_unlock(&registry);
    return device;
}
