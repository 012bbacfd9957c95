#include "tensor/scope.h"

#include "base/error.h"
#include "base/memory.h"
#include "tensor/device.h"

/* A claim carries the depth of its scope, so opening one allocates nothing and cannot fail. */
typedef struct claim {
    ct_tensor *tensor; /* NULL once it was kept or released */
    size_t depth;
} claim;

typedef struct scope_stack {
    claim *claims;
    size_t count, capacity;
    size_t depth, library_depth;
} scope_stack;

static _Thread_local scope_stack scopes;

ct_tensor *cti_scoped(ct_tensor *tensor) {
    scope_stack *stack = &scopes;
    if (stack->depth == 0 || !tensor || tensor == &cti_none)
        return tensor;
    if (stack->count == stack->capacity &&
        cti_reserve(&stack->claims, &stack->capacity, stack->count + 1, sizeof(claim)) != CT_OK) {
        cti_unref(tensor);
        return NULL;
    }
    /* The library never keeps or releases its own, so those need no way to be found. */
    if (stack->library_depth == 0) {
        cti_count_up(&tensor->scope_claims);
        atomic_store_explicit(&tensor->scope_slot, (unsigned)stack->count, memory_order_relaxed);
    }
    stack->claims[stack->count++] = (claim){tensor, stack->depth};
    return tensor;
}

ct_status cti_reserve_claims(int count) {
    scope_stack *stack = &scopes;
    return stack->depth == 0 ? CT_OK
                             : cti_reserve(&stack->claims, &stack->capacity,
                                           stack->count + (size_t)count, sizeof(claim));
}

ct_status cti_scoped_all(ct_tensor **tensors, int count) {
    ct_status status = cti_reserve_claims(count);
    for (int i = 0; i < count; i++) {
        if (status != CT_OK && tensors[i] != &cti_none)
            cti_unref(tensors[i]);
        tensors[i] = status == CT_OK ? cti_scoped(tensors[i]) : NULL;
    }
    return status;
}

static void close_scope(scope_stack *stack, bool hosts) {
    while (stack->count > 0 && stack->claims[stack->count - 1].depth >= stack->depth) {
        ct_tensor *tensor = stack->claims[--stack->count].tensor;
        if (tensor && hosts)
            atomic_fetch_sub_explicit(&tensor->scope_claims, 1, memory_order_relaxed);
        cti_unref(tensor);
    }
    if (--stack->depth == 0 && stack->claims) {
        cti_free(stack->claims, stack->capacity * sizeof(claim));
        *stack = (scope_stack){0};
    }
}

void ct_scope_begin(void) {
    scopes.depth++;
}

void ct_scope_end(void) {
    if (scopes.depth > 0)
        close_scope(&scopes, scopes.library_depth == 0);
}

ct_tensor *ct_scope_return(ct_tensor *result) {
    bool is_tensor = result && result != &cti_none;
    if (is_tensor)
        cti_ref(result);
    ct_scope_end();
    result = cti_scoped(result);
    if (is_tensor && !result)
        cti_name_error("scope_return");
    return result;
}

void cti_scope_enter(void) {
    scope_stack *stack = &scopes;
    stack->depth++;
    stack->library_depth++;
}

ct_tensor *cti_scope_leave(ct_tensor *result) {
    scope_stack *stack = &scopes;
    if (result && result != &cti_none) {
        /* The result is usually the latest claim, which is simply taken over. */
        claim latest = stack->count > 0 ? stack->claims[stack->count - 1] : (claim){0};
        if (latest.tensor == result && latest.depth == stack->depth)
            stack->count--;
        else
            cti_ref(result);
    }
    stack->library_depth--;
    close_scope(stack, false);
    return result;
}

bool cti_in_library_scope(void) {
    return scopes.library_depth > 0;
}

cti_interruption cti_host_scope_enter(void) {
    cti_interruption outer = {scopes.library_depth, cti_enter_device(cti_default_device)};
    scopes.library_depth = 0;
    ct_scope_begin();
    return outer;
}

void cti_host_scope_leave(cti_interruption outer) {
    ct_scope_end();
    scopes.library_depth = outer.library_depth;
    cti_enter_device(outer.device);
}

ct_tensor *ct_keep(ct_tensor *tensor) {
    if (!tensor || atomic_load_explicit(&tensor->scope_claims, memory_order_relaxed) == 0)
        return tensor;
    scope_stack *stack = &scopes;
    size_t end = (size_t)atomic_load_explicit(&tensor->scope_slot, memory_order_relaxed) + 1;
    if (end > stack->count || stack->claims[end - 1].tensor != tensor)
        for (end = stack->count; end > 0 && stack->claims[end - 1].tensor != tensor;)
            end--;
    if (end == 0)
        return tensor; /* the claims are another thread's */
    stack->claims[end - 1].tensor = NULL;
    atomic_fetch_sub_explicit(&tensor->scope_claims, 1, memory_order_relaxed);
    while (stack->count > 0 && !stack->claims[stack->count - 1].tensor)
        stack->count--;
    return tensor;
}

ct_tensor *ct_retain(ct_tensor *tensor) {
    return tensor && tensor != &cti_none ? cti_scoped(cti_ref(tensor)) : tensor;
}

void ct_release(ct_tensor *tensor) {
    if (tensor != &cti_none)
        cti_unref(ct_keep(tensor));
}
