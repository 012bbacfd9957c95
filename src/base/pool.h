/* Memory that is handed out piece by piece and freed all at once, and a hash table that lives in
 * it.
 */
#ifndef COTAN_BASE_POOL_H
#define COTAN_BASE_POOL_H

#include "base/error.h"

/* All zeros is an empty pool. */
typedef struct cti_pool {
    struct cti_pool_block *latest;
    char *next;
    size_t room;
} cti_pool;

/* Zeroed and aligned to 16, or NULL with the error set. */
void *cti_pool_alloc(cti_pool *pool, size_t bytes);
void *cti_pool_copy(cti_pool *pool, const void *from, size_t bytes);
void cti_pool_free(cti_pool *pool);

/* An array that grows in a pool. All zeros is an empty one. */
#define CTI_LIST(type)                                                                             \
    struct {                                                                                       \
        type *items;                                                                               \
        int count, capacity;                                                                       \
    }

ct_status cti_pool_grow(cti_pool *pool, void *items_pointer, int count, int *capacity,
                        size_t item_size);

/* Appends the item that follows `list`, and gives a status. */
#define CTI_PUSH(pool, list, ...)                                                                  \
    ((list).count < (list).capacity ||                                                             \
             cti_pool_grow(pool, (void *)&(list).items, (list).count, &(list).capacity,            \
                           sizeof(__typeof__(*(list).items))) == CT_OK                             \
         ? ((list).items[(list).count] = (__VA_ARGS__), (list).count++, CT_OK)                     \
         : CT_ERROR_MEMORY)

/* Maps strings of bytes to pointers. All zeros is an empty table. */
typedef struct cti_table {
    struct cti_table_entry **entries;
    size_t count, size;
} cti_table;

/* The place of the key's value, which starts as NULL and never moves. NULL on failure. */
void **cti_table_slot(cti_pool *pool, cti_table *table, const void *key, size_t key_bytes);

/* The key's value, or NULL. */
void *cti_table_find(const cti_table *table, const void *key, size_t key_bytes);

#endif
