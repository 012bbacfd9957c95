#include "compiler/stack.h"

#include "base/memory.h"
#include "compiler/limits.h"
#include "tensor/device_memory.h"
#include <string.h>

/* Chunks double in size, from the first of these to the second. */
enum { FIRST_CHUNK_BYTES = 256, LARGEST_CHUNK_BYTES = 1 << 20 };

struct cti_stack_chunk {
    struct cti_stack_chunk *earlier;
    size_t bytes;
    char *on_device; /* its entries, which on the CPU follow it instead */
};

cti_stack *cti_stack_new(bool nested, size_t entry_bytes, bool reversed, int device) {
    cti_stack *stack = cti_alloc(sizeof *stack);
    if (stack)
        *stack = (cti_stack){.refs = 1,
                             .nested = nested,
                             .reversed = reversed,
                             .device = device,
                             .entry_bytes = entry_bytes};
    return stack;
}

static size_t entry_stride(const cti_stack *stack) {
    size_t unit = stack->entry_bytes > CTI_ALIGNMENT ? CTI_ALIGNMENT : sizeof(int64_t);
    return stack->entry_bytes == 0 ? unit : (stack->entry_bytes + unit - 1) & ~(unit - 1);
}

static ct_status charge(cti_stack *stack, size_t bytes) {
    CTI_TRY(cti_charge_bytes(bytes));
    stack->charged += bytes;
    return CT_OK;
}

static ct_status add_chunk(cti_stack *stack) {
    size_t stride = entry_stride(stack), wanted = stack->count * stride;
    wanted = wanted < FIRST_CHUNK_BYTES ? FIRST_CHUNK_BYTES : wanted;
    wanted = wanted > LARGEST_CHUNK_BYTES ? LARGEST_CHUNK_BYTES : wanted;
    size_t room = wanted > stride ? wanted / stride : 1;
    CTI_TRY(charge(stack, CTI_ALIGNMENT + room * stride));
    size_t bytes = CTI_ALIGNMENT + (stack->device ? 0 : room * stride);
    struct cti_stack_chunk *chunk = cti_alloc(bytes);
    if (!chunk)
        return CT_ERROR_MEMORY;
    *chunk = (struct cti_stack_chunk){stack->latest, bytes, NULL};
    stack->latest = chunk;
    if (stack->device &&
        !(chunk->on_device = cti_device_alloc(cti_devices[stack->device], room * stride)))
        return cti_failed();
    stack->next = stack->device ? chunk->on_device : (char *)chunk + CTI_ALIGNMENT;
    stack->room = room;
    return CT_OK;
}

ct_status cti_stack_push(cti_stack *stack, void *entry, int device) {
    if (stack->count == stack->capacity) {
        size_t before = stack->capacity;
        CTI_TRY(cti_reserve((void *)&stack->entries, &stack->capacity, stack->count + 1,
                            sizeof *stack->entries));
        size_t per_entry = sizeof *stack->entries + (stack->nested ? sizeof *stack : 0);
        CTI_TRY(charge(stack, (stack->capacity - before) * per_entry));
    }
    if (stack->nested) {
        stack->entries[stack->count++] = (char *)cti_stack_ref(entry);
        return CT_OK;
    }
    if (stack->room == 0)
        CTI_TRY(add_chunk(stack));
    if (CTI_UNLIKELY(stack->device || device))
        CTI_TRY(cti_copy_bytes(stack->device, stack->next, device, entry, stack->entry_bytes));
    else if (stack->entry_bytes > 0)
        memcpy(stack->next, entry, stack->entry_bytes);
    stack->entries[stack->count++] = stack->next;
    stack->next += entry_stride(stack);
    stack->room--;
    return CT_OK;
}

void cti_stack_unref(cti_stack *stack) {
    if (!stack || !cti_count_down(&stack->refs))
        return;
    for (size_t i = 0; stack->nested && i < stack->count; i++)
        cti_stack_unref((cti_stack *)stack->entries[i]);
    for (struct cti_stack_chunk *chunk = stack->latest, *earlier; chunk; chunk = earlier) {
        earlier = chunk->earlier;
        if (chunk->on_device)
            cti_device_free(cti_devices[stack->device], chunk->on_device);
        cti_free(chunk, chunk->bytes);
    }
    cti_free((void *)stack->entries, stack->capacity * sizeof *stack->entries);
    cti_refund_bytes(stack->charged);
    cti_free(stack, sizeof *stack);
}
