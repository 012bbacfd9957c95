#include "tensor/device_memory.h"

#include "base/memory.h"
#include "base/options.h"
#include <stdlib.h>
#include <string.h>

/* An address is MARK, then the number of a block, then an offset. */
#define MARK ((uintptr_t)1 << 62)
enum {
    OFFSET_BITS = 40,
    PAGE_BLOCKS = 1 << 10,
    PAGES = 1 << 12,
    LEAST_BITS = 9,
    STEPS = 4, /* sizes to each doubling */
    BINS = (OFFSET_BITS - LEAST_BITS) * STEPS + 1,
};

typedef struct block {
    void *handle;
    uint32_t next; /* in a list of free blocks or of unused numbers; 0 ends it */
    int bin;
} block;

/* Its blocks count as used. */
struct cti_held_memory {
    uint32_t free[BINS];
};

typedef struct cti_device_memory {
    cti_held_memory *held;
    uint32_t free[BINS];
    ct_device_usage usage;
    size_t limit, most_ever_used;
    bool is_exact; /* each block is new and has no spare bytes, so that a checker sees its ends */
} device_memory;

/* One lock covers all the lists and counts. Pages never move, so looking a block up needs none. */
static pthread_mutex_t lists = PTHREAD_MUTEX_INITIALIZER;
static block *pages[PAGES];
static uint32_t numbers_given = 1, unused_numbers;

static block *block_at(uint32_t number) {
    return &pages[number / PAGE_BLOCKS][number % PAGE_BLOCKS];
}

static char *address_of(uint32_t number) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (char *)(MARK | (uintptr_t)number << OFFSET_BITS);
}

static uint32_t number_in(const void *address) {
    return (uint32_t)(((uintptr_t)address & ~MARK) >> OFFSET_BITS);
}

cti_spot cti_spot_of(const void *address) {
    uint32_t number = number_in(address);
    return (cti_spot){number ? block_at(number)->handle : NULL,
                      (uintptr_t)address & (((uintptr_t)1 << OFFSET_BITS) - 1)};
}

static size_t bytes_of_bin(int bin) {
    return (size_t)(STEPS + bin % STEPS) * (((size_t)1 << LEAST_BITS) / STEPS) << bin / STEPS;
}

static int bin_for(size_t bytes) {
    int doublings = 63 - __builtin_clzll(bytes) - LEAST_BITS;
    int bin = doublings < 0 ? 0 : doublings * STEPS;
    while (bytes_of_bin(bin) < bytes)
        bin++;
    return bin;
}

/* ---- With `lists` locked ---- */

static uint32_t take(uint32_t *list) {
    uint32_t number = *list;
    if (number)
        *list = block_at(number)->next;
    return number;
}

static void put(uint32_t *list, uint32_t number) {
    block_at(number)->next = *list;
    *list = number;
}

static uint32_t new_number(void) {
    if (unused_numbers)
        return take(&unused_numbers);
    if (numbers_given == PAGES * PAGE_BLOCKS) {
        cti_report(CT_ERROR_MEMORY, "devices can hold at most %u allocations", numbers_given - 1);
        return 0;
    }
    block **page = &pages[numbers_given / PAGE_BLOCKS];
    if (!*page)
        *page = cti_alloc(PAGE_BLOCKS * sizeof(block));
    return *page ? numbers_given++ : 0;
}

static void raise_to(size_t *peak, size_t value) {
    *peak = value > *peak ? value : *peak;
}

static void count_use(device_memory *memory, size_t bytes) {
    memory->usage.used += bytes;
    raise_to(&memory->usage.peak_used, memory->usage.used);
    raise_to(&memory->most_ever_used, memory->usage.used);
    raise_to(&memory->usage.peak_reserved, memory->usage.reserved);
}

static void give_back(device_memory *memory, uint32_t number) {
    int bin = block_at(number)->bin;
    put(&memory->free[bin], number);
    memory->usage.used -= bytes_of_bin(bin);
}

/* ---- With the device locked ---- */

static void empty_cache(ct_device *device) {
    device_memory *memory = device->memory;
    /* Releasing memory may wait for the queue, which a recording cannot. */
    for (int bin = 0; bin < BINS && !device->recording;) {
        pthread_mutex_lock(&lists);
        uint32_t number = take(&memory->free[bin]);
        void *handle = number ? block_at(number)->handle : NULL;
        if (number) {
            memory->usage.reserved -= bytes_of_bin(bin);
            put(&unused_numbers, number);
        }
        pthread_mutex_unlock(&lists);
        if (number)
            device->driver->release(device, handle);
        else
            bin++;
    }
}

static uint32_t reuse_block(device_memory *memory, int bin) {
    pthread_mutex_lock(&lists);
    uint32_t number = memory->held ? take(&memory->held->free[bin]) : 0;
    if (!number && (number = take(&memory->free[bin])))
        count_use(memory, bytes_of_bin(bin));
    pthread_mutex_unlock(&lists);
    return number;
}

static void *ask_driver(ct_device *device, size_t bytes) {
    const device_memory *memory = device->memory;
    if (memory->limit && memory->usage.reserved + bytes > memory->limit)
        return cti_fail_null(CT_ERROR_MEMORY, "its limit is %zu bytes", memory->limit);
    void *handle = device->driver->allocate(device, bytes);
    char *ones = handle && memory->is_exact && !device->recording ? cti_alloc(bytes) : NULL;
    if (ones) /* so that what was never written reads as NaN or -1 */
        (void)device->driver->upload(device, (cti_spot){handle, 0}, memset(ones, ~0, bytes), bytes);
    cti_free(ones, bytes);
    return handle;
}

static uint32_t new_block(ct_device *device, int bin, size_t needed) {
    enum { ALWAYS_KEPT = 64 << 20 };
    device_memory *memory = device->memory;
    size_t bytes = bytes_of_bin(bin), asked = memory->is_exact ? (needed + 3) & ~(size_t)3 : bytes;
    /* Shapes that keep changing would otherwise fill the device with blocks that fit nothing. */
    if (memory->is_exact || memory->usage.reserved > 2 * memory->most_ever_used + ALWAYS_KEPT)
        empty_cache(device);
    void *handle = ask_driver(device, asked);
    if (!handle && cti_failed() == CT_ERROR_MEMORY) {
        empty_cache(device);
        handle = ask_driver(device, asked);
    }
    pthread_mutex_lock(&lists);
    uint32_t number = handle ? new_number() : 0;
    size_t used = memory->usage.used;
    if (number) {
        *block_at(number) = (block){.handle = handle, .bin = bin};
        memory->usage.reserved += bytes;
        count_use(memory, bytes);
    }
    pthread_mutex_unlock(&lists);
    if (handle && !number)
        device->driver->release(device, handle);
    if (!number && cti_failed() == CT_ERROR_MEMORY)
        cti_add_error_context("%s is out of memory for %zu bytes, with %zu in use", device->name,
                              bytes, used);
    return number;
}

/* ---- The interface ---- */

ct_status cti_start_device_memory(ct_device *device) {
    device->memory = cti_alloc(sizeof(device_memory));
    const char *exact = getenv("COTAN_EXACT_DEVICE_MEMORY");
    if (device->memory)
        *device->memory = (device_memory){.is_exact = exact && strcmp(exact, "1") == 0};
    return device->memory ? CT_OK : CT_ERROR_MEMORY;
}

void cti_unlock_device_memory_in_child(void) {
    pthread_mutex_init(&lists, NULL);
}

char *cti_device_alloc(ct_device *device, size_t bytes) {
    if (bytes == 0)
        return address_of(0);
    if (bytes > bytes_of_bin(BINS - 2))
        return cti_fail_null(CT_ERROR_MEMORY, "%s is out of memory for %zu bytes", device->name,
                             bytes);
    int bin = bin_for(bytes);
    cti_lock_device(device);
    uint32_t number = device->memory->is_exact ? 0 : reuse_block(device->memory, bin);
    if (!number)
        number = new_block(device, bin, bytes);
    cti_unlock_device(device);
    return number ? address_of(number) : NULL;
}

void cti_device_free(ct_device *device, char *address) {
    uint32_t number = number_in(address);
    if (!number)
        return;
    int bin = block_at(number)->bin;
    pthread_mutex_lock(&lists);
    if (device->memory->held)
        put(&device->memory->held->free[bin], number);
    else
        give_back(device->memory, number);
    pthread_mutex_unlock(&lists);
}

cti_held_memory *cti_held_memory_new(void) {
    cti_held_memory *held = cti_alloc(sizeof *held);
    return held ? memset(held, 0, sizeof *held) : NULL;
}

void cti_hold_freed_memory(ct_device *device, cti_held_memory *held) {
    pthread_mutex_lock(&lists);
    device->memory->held = held;
    pthread_mutex_unlock(&lists);
}

void cti_held_memory_free(ct_device *device, cti_held_memory *held) {
    if (!held)
        return;
    pthread_mutex_lock(&lists);
    for (int bin = 0; bin < BINS; bin++)
        while (held->free[bin])
            give_back(device->memory, take(&held->free[bin]));
    pthread_mutex_unlock(&lists);
    cti_free(held, sizeof *held);
}

static ct_status check_has_memory(const char *function, const ct_device *device) {
    CTI_TRY(cti_check_device(function, device));
    return device->memory ? CT_OK
                          : cti_fail(CT_ERROR_VALUE, "%s: this is not for the CPU", function);
}

void ct_device_usage_init(ct_device_usage *usage, size_t size) {
    ct_device_usage defaults = {.size = sizeof defaults};
    cti_write_options(usage, size, &defaults, sizeof defaults);
}

ct_status ct_device_get_usage(ct_device *device, ct_device_usage *usage) {
    CTI_TRY(check_has_memory("device_get_usage", device));
    pthread_mutex_lock(&lists);
    ct_device_usage now = device->memory->usage;
    pthread_mutex_unlock(&lists);
    now.total = device->total_bytes;
    return cti_return_options("device_get_usage", usage, &now, sizeof now);
}

ct_status ct_device_reset_peaks(ct_device *device) {
    CTI_TRY(check_has_memory("device_reset_peaks", device));
    ct_device_usage *usage = &device->memory->usage;
    pthread_mutex_lock(&lists);
    usage->peak_used = usage->used;
    usage->peak_reserved = usage->reserved;
    pthread_mutex_unlock(&lists);
    return CT_OK;
}

ct_status ct_device_empty_cache(ct_device *device) {
    CTI_TRY(check_has_memory("device_empty_cache", device));
    cti_lock_device(device);
    empty_cache(device);
    cti_unlock_device(device);
    return CT_OK;
}

ct_status ct_device_set_memory_limit(ct_device *device, size_t bytes) {
    CTI_TRY(check_has_memory("device_set_memory_limit", device));
    cti_lock_device(device);
    device->memory->limit = bytes;
    empty_cache(device);
    cti_unlock_device(device);
    return CT_OK;
}
