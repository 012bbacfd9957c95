#include "base/pool.h"

#include "base/memory.h"
#include <limits.h>
#include <string.h>

enum { PIECE_ALIGNMENT = 16, FIRST_BLOCK = 16384, LARGEST_BLOCK = 1 << 20 };

struct cti_pool_block {
    struct cti_pool_block *earlier;
    size_t bytes;
};

static ct_status add_block(cti_pool *pool, size_t needed) {
    size_t bytes = !pool->latest                         ? FIRST_BLOCK
                   : pool->latest->bytes < LARGEST_BLOCK ? 2 * pool->latest->bytes
                                                         : LARGEST_BLOCK;
#ifdef COTAN_SANITIZE
    bytes = 0; /* so that each piece is checked, and can be made to fail */
#endif
    bytes = needed + PIECE_ALIGNMENT > bytes ? needed + PIECE_ALIGNMENT : bytes;
    struct cti_pool_block *block = cti_alloc(bytes);
    if (!block)
        return CT_ERROR_MEMORY;
    *block = (struct cti_pool_block){pool->latest, bytes};
    *pool = (cti_pool){block, (char *)block + PIECE_ALIGNMENT, bytes - PIECE_ALIGNMENT};
    return CT_OK;
}

void *cti_pool_alloc(cti_pool *pool, size_t bytes) {
    bytes = (bytes + PIECE_ALIGNMENT - 1) & ~(size_t)(PIECE_ALIGNMENT - 1);
    if ((bytes > pool->room || !pool->latest) && add_block(pool, bytes) != CT_OK)
        return NULL;
    void *piece = memset(pool->next, 0, bytes);
    pool->next += bytes;
    pool->room -= bytes;
    return piece;
}

void *cti_pool_copy(cti_pool *pool, const void *from, size_t bytes) {
    void *copy = cti_pool_alloc(pool, bytes);
    return copy && bytes > 0 ? memcpy(copy, from, bytes) : copy;
}

void cti_pool_free(cti_pool *pool) {
    for (struct cti_pool_block *block = pool->latest, *earlier; block; block = earlier) {
        earlier = block->earlier;
        cti_free(block, block->bytes);
    }
    *pool = (cti_pool){0};
}

ct_status cti_pool_grow(cti_pool *pool, void *items_pointer, int count, int *capacity,
                        size_t item_size) {
    if (count > INT_MAX / 2)
        return cti_fail(CT_ERROR_MEMORY, "a list has too many items");
    int larger = count > 0 ? 2 * count : 2;
    void *old, *items = cti_pool_alloc(pool, (size_t)larger * item_size);
    if (!items)
        return CT_ERROR_MEMORY;
    memcpy((void *)&old, items_pointer, sizeof old);
    if (count > 0)
        memcpy(items, old, (size_t)count * item_size);
    memcpy(items_pointer, (void *)&items, sizeof items);
    *capacity = larger;
    return CT_OK;
}

typedef struct cti_table_entry {
    void *value;
    uint64_t hash;
    size_t key_bytes;
    char key[];
} entry;

static uint64_t hash_of(const char *key, size_t bytes) {
    uint64_t hash = bytes;
    for (size_t at = 0; at < bytes; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, key + at, bytes - at < sizeof word ? bytes - at : sizeof word);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
        hash ^= hash >> 32;
    }
    return hash;
}

static entry **place_of(const cti_table *table, uint64_t hash, const void *key, size_t key_bytes) {
    for (uint64_t at = hash;; at++) {
        entry **place = &table->entries[at & (table->size - 1)];
        if (!*place || ((*place)->hash == hash && (*place)->key_bytes == key_bytes &&
                        memcmp((*place)->key, key, key_bytes) == 0))
            return place;
    }
}

static ct_status grow_table(cti_pool *pool, cti_table *table) {
    cti_table larger = {.count = table->count, .size = table->size ? 4 * table->size : 32};
    larger.entries = cti_pool_alloc(pool, larger.size * sizeof(entry *));
    if (!larger.entries)
        return CT_ERROR_MEMORY;
    for (size_t i = 0; i < table->size; i++) {
        entry *moved = table->entries[i];
        if (moved)
            *place_of(&larger, moved->hash, moved->key, moved->key_bytes) = moved;
    }
    *table = larger;
    return CT_OK;
}

void **cti_table_slot(cti_pool *pool, cti_table *table, const void *key, size_t key_bytes) {
    if (2 * table->count >= table->size && grow_table(pool, table) != CT_OK)
        return NULL;
    uint64_t hash = hash_of(key, key_bytes);
    entry **place = place_of(table, hash, key, key_bytes);
    if (!*place) {
        *place = cti_pool_alloc(pool, sizeof(entry) + key_bytes);
        if (!*place)
            return NULL;
        **place = (entry){.hash = hash, .key_bytes = key_bytes};
        memcpy((*place)->key, key, key_bytes);
        table->count++;
    }
    return &(*place)->value;
}

void *cti_table_find(const cti_table *table, const void *key, size_t key_bytes) {
    const entry *found =
        table->size ? *place_of(table, hash_of(key, key_bytes), key, key_bytes) : NULL;
    return found ? found->value : NULL;
}
