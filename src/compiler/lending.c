#include "compiler/lending.h"

#include "base/memory.h"
#include "base/numbers.h"
#include <stdlib.h>

enum {
    LEAST_BYTES = 1 << 20, /* a smaller place gains more from memory that is still in the cache */
    MOST_TRIED = 1024,
};

typedef struct lender {
    const cti_place *output;
    cti_place_list tenants; /* by offset */
} lender;

static int largest_first(const void *left, const void *right) {
    const cti_place *a = *(cti_place *const *)left, *b = *(cti_place *const *)right;
    return a->bytes > b->bytes ? -1 : a->bytes < b->bytes ? 1 : a->first_use - b->first_use;
}

static int soonest_first(const void *left, const void *right) {
    const cti_place *a = ((const lender *)left)->output, *b = ((const lender *)right)->output;
    return a->first_use != b->first_use ? a->first_use - b->first_use : a->index - b->index;
}

static size_t lowest_gap(const lender *host, const cti_place *place) {
    size_t offset = 0;
    for (int i = 0; i < host->tenants.count; i++) {
        const cti_place *other = host->tenants.items[i];
        size_t end = (size_t)cti_round_up((int64_t)(other->offset + other->bytes), CTI_ALIGNMENT);
        if (other->last_use >= place->first_use && other->first_use <= place->last_use &&
            other->offset < offset + place->bytes && end > offset)
            offset = end;
    }
    return offset;
}

static ct_status try_lending(cti_pool *pool, lender *host, cti_place *place) {
    const cti_place *output = host->output;
    if (output->first_use <= place->last_use || output->bytes < place->bytes)
        return CT_OK;
    size_t offset = lowest_gap(host, place);
    if (offset > output->bytes - place->bytes)
        return CT_OK;
    CTI_TRY(CTI_PUSH(pool, host->tenants, place));
    place->kind = CTI_IN_OUTPUT;
    place->index = output->index;
    place->offset = offset;
    cti_place **slot = host->tenants.items + host->tenants.count - 1;
    for (; slot > host->tenants.items && slot[-1]->offset > offset; slot--)
        *slot = slot[-1];
    *slot = place;
    return CT_OK;
}

ct_status cti_lend_outputs(cti_pool *pool, const cti_place_list *outputs, cti_place_list *places) {
    CTI_LIST(lender) hosts = {0};
    cti_place_list large = {0};
    for (int i = 0; i < outputs->count && hosts.count < MOST_TRIED; i++)
        if (outputs->items[i]->bytes >= LEAST_BYTES)
            CTI_TRY(CTI_PUSH(pool, hosts, (lender){.output = outputs->items[i]}));
    for (int i = 0; i < places->count; i++)
        if (places->items[i]->bytes >= LEAST_BYTES)
            CTI_TRY(CTI_PUSH(pool, large, places->items[i]));
    if (hosts.count == 0 || large.count == 0)
        return CT_OK;
    qsort(hosts.items, (size_t)hosts.count, sizeof *hosts.items, soonest_first);
    qsort((void *)large.items, (size_t)large.count, sizeof(cti_place *), largest_first);
    for (int i = 0; i < cti_min(large.count, MOST_TRIED); i++)
        for (int host = 0; host < hosts.count && large.items[i]->kind == CTI_IN_ARENA; host++)
            CTI_TRY(try_lending(pool, &hosts.items[host], large.items[i]));
    int kept = 0;
    for (int i = 0; i < places->count; i++)
        if (places->items[i]->kind == CTI_IN_ARENA)
            places->items[kept++] = places->items[i];
    places->count = kept;
    return CT_OK;
}
