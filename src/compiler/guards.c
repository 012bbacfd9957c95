/* What a program needs of the tensors that it is called with. */
#include "base/memory.h"
#include "compiler/boundary.h"
#include "dispatch/history.h"
#include "ops/autocast.h"
#include <stdlib.h>
#include <string.h>

enum { MOST_COMPARED = 64 }; /* ports that have moved; for more, a sort is quicker */

enum {
    REQUIRES_GRAD = 1 << 0,
    IS_LEAF = 1 << 1,
    VIEWS_LEAF = 1 << 2,
    IS_UNTRACKED = 1 << 3,
    IS_WEAK = 1 << 4,
    IS_UNVERSIONED = 1 << 5,
    IS_READ_ONLY = 1 << 6,
    IS_HOOKED = 1 << 7,
};

static bool is_leaf(const cti_node *node) {
    return node && node->kind == CTI_NODE_LEAF;
}

static inline unsigned traits_of(ct_tensor *tensor) {
    unsigned traits = (tensor->untracked ? IS_UNTRACKED : 0) | (tensor->weak ? IS_WEAK : 0) |
                      (tensor->unversioned ? IS_UNVERSIONED : 0) |
                      (tensor->storage->read_only ? IS_READ_ONLY : 0);
    if (!tensor->node)
        return traits;
    return traits | REQUIRES_GRAD | (cti_node_of(tensor)->hooks ? IS_HOOKED : 0) |
           (is_leaf(cti_node_of(tensor))             ? IS_LEAF
            : is_leaf(cti_node_of(cti_root(tensor))) ? VIEWS_LEAF
                                                     : 0);
}

ct_tensor *cti_guarded(const cti_program *program, int guard, ct_tensor *const *args) {
    const cti_guard *on = &program->guards.items[guard];
    if (on->source == CTI_GRADIENT_OF)
        return cti_slot_of(cti_guarded(program, on->index, args))->grad;
    return on->source == CTI_CAPTURED ? on->captured : args[on->index];
}

char *cti_port_address(const cti_program *program, const cti_port *port, const ct_tensor *tensor) {
    bool is_whole = program->guards.items[port->guard].source == CTI_CAPTURED;
    return is_whole || tensor->numel == 0 ? tensor->storage->data : cti_data(tensor);
}

static const char *address_in_call(const cti_program *program, const cti_port *port,
                                   ct_tensor *const *args) {
    return cti_port_address(program, port, cti_guarded(program, port->guard, args));
}

/* A port that overlaps this one, where either is written. */
static const cti_port *clashing_port(const cti_program *program, const cti_port *port,
                                     ct_tensor *const *args) {
    uintptr_t start = (uintptr_t)address_in_call(program, port, args);
    for (const cti_port *other = program->ports.items;
         other < program->ports.items + program->ports.count; other++) {
        if (other == port || other->guard == CTI_NOWHERE ||
            !(port->is_written || other->is_written))
            continue;
        uintptr_t other_start = (uintptr_t)address_in_call(program, other, args);
        if (port->bytes > 0 && other->bytes > 0 && start < other_start + other->bytes &&
            other_start < start + port->bytes)
            return other;
    }
    return NULL;
}

typedef struct span {
    uintptr_t start, end;
    bool is_written;
} span;

static int compare_starts(const void *a, const void *b) {
    uintptr_t first = ((const span *)a)->start, second = ((const span *)b)->start;
    return (first > second) - (first < second);
}

/* True only if no port clashes. Without memory for the sort, it is false. */
static bool are_all_apart(const cti_program *program, ct_tensor *const *args) {
    size_t bytes = (size_t)program->ports.count * sizeof(span), count = 0;
    span *spans = cti_alloc(bytes);
    if (!spans)
        return false;
    for (int i = 0; i < program->ports.count; i++) {
        const cti_port *port = &program->ports.items[i];
        if (port->guard == CTI_NOWHERE || port->bytes == 0)
            continue;
        uintptr_t start = (uintptr_t)address_in_call(program, port, args);
        spans[count++] = (span){start, start + port->bytes, port->is_written};
    }
    qsort(spans, count, sizeof *spans, compare_starts);
    uintptr_t end = 0, written_end = 0;
    const span *next = spans;
    for (; next < spans + count && next->start >= (next->is_written ? end : written_end); next++) {
        end = next->end > end ? next->end : end;
        written_end = next->is_written ? next->end : written_end;
    }
    bool are_apart = next == spans + count;
    cti_free(spans, bytes);
    return are_apart;
}

/* Only what has moved since the last check is compared with the rest. */
static const cti_port *first_clash(const cti_program *program, ct_tensor *const *args) {
    int moved = 0;
    cti_port *first = program->ports.items,
             *end = first + (program->writes ? program->ports.count : 0);
    for (const cti_port *port = first; port < end; port++) {
        if (port->guard == CTI_NOWHERE ||
            address_in_call(program, port, args) ==
                atomic_load_explicit(&port->checked, memory_order_relaxed))
            continue;
        if (moved++ == MOST_COMPARED && are_all_apart(program, args))
            break;
        if (clashing_port(program, port, args))
            return port;
    }
    for (cti_port *port = first; moved > 0 && port < end; port++)
        if (port->guard != CTI_NOWHERE)
            atomic_store_explicit(&port->checked, address_in_call(program, port, args),
                                  memory_order_relaxed);
    return NULL;
}

static inline const char *layout_mismatch(const cti_layout *traced, const cti_layout *layout) {
    if (layout->dtype != traced->dtype)
        return "the dtype";
    if (!cti_same_shape(layout, traced))
        return "the shape";
    for (int axis = 0; axis < layout->rank; axis++)
        if (layout->strides[axis] != traced->strides[axis] && layout->shape[axis] > 1)
            return "the strides";
    return NULL;
}

static const char *guard_mismatch(const cti_program *program, int position,
                                  ct_tensor *const *args) {
    const cti_guard *guard = &program->guards.items[position];
    ct_tensor *tensor = cti_guarded(program, position, args);
    if (!tensor || !tensor->storage || !tensor->storage->data ||
        cti_refresh_history(tensor) != CT_OK)
        return "the tensor";
    const char *change = layout_mismatch(guard->layout, &tensor->layout);
    if (change)
        return change;
    if (tensor->device != guard->device)
        return "the device";
    unsigned changed = (traits_of(tensor) ^ guard->traits) & ~guard->ignored_traits;
    if (changed)
        return changed & REQUIRES_GRAD ? "requires_grad" : "the kind of tensor";
    if (guard->source == CTI_CAPTURED &&
        (tensor->layout.offset != guard->layout->offset ||
         tensor->storage->bytes != guard->storage_bytes ||
         (guard->sharer != position &&
          tensor->storage != cti_guarded(program, guard->sharer, args)->storage)))
        return "the storage";
    if (guard->grad_use == CTI_WAS_NONE || guard->grad_use == CTI_WAS_SET) {
        bool has_grad = tensor->grad_slot && cti_slot_of(tensor)->grad;
        if (has_grad != (guard->grad_use == CTI_WAS_SET))
            return "whether .grad is None";
    }
    if (guard->history_name && strcmp(guard->history_name, cti_node_name(cti_node_of(tensor))) != 0)
        return "the grad_fn that is printed";
    return NULL;
}

/* Arguments are the same tensor as each other, or as a captured one, only where they were. */
static bool has_same_identity(const cti_program *program, ct_tensor *const *args, int arg) {
    int own = program->arg_guards.items[arg];
    if (args[arg] != cti_guarded(program, own, args))
        return false;
    for (int i = 0; i < program->guards.count; i++) {
        const cti_guard *other = &program->guards.items[i];
        const ct_tensor *tensor =
            other->source == CTI_ARGUMENT ? args[other->index] : other->captured;
        if (tensor == args[arg] && i != own)
            return false;
    }
    return true;
}

static int argument_of(const cti_program *program, int guard) {
    const cti_guard *on = &program->guards.items[guard];
    return on->source == CTI_ARGUMENT ? on->index : CTI_NOWHERE;
}

const char *cti_program_mismatch(const cti_program *program, ct_tensor *const *args, int *arg) {
    *arg = CTI_NOWHERE;
    if (program->grad_enabled == cti_grad_disabled)
        return "grad mode";
    if (program->default_dtype != ct_get_default_dtype())
        return "the default dtype";
    if (program->default_device != cti_device_now())
        return "the default device";
    if (program->autocast != cti_autocast_state())
        return "autocast";
    if (program->isa != ct_get_isa())
        return "the instruction set";
    for (int i = 0; i < program->guards.count; i++) {
        const char *change = guard_mismatch(program, i, args);
        if (change) {
            *arg = argument_of(program, i);
            return change;
        }
    }
    for (*arg = 0; *arg < program->arg_guards.count; ++*arg)
        if (!has_same_identity(program, args, *arg))
            return "the aliasing";
    const cti_port *clash = first_clash(program, args);
    *arg = clash ? argument_of(program, clash->guard) : CTI_NOWHERE;
    return clash ? "the aliasing" : NULL;
}

void cti_program_recapture(cti_program *program, const ct_tensor *captured,
                           ct_tensor *replacement) {
    for (int i = 0; i < program->guards.count; i++) {
        ct_tensor *old = program->guards.items[i].captured;
        if (old != captured)
            continue;
        program->guards.items[i].captured = cti_ref(replacement);
        cti_unref(old);
    }
}

static ct_status describe_guard(cti_description *d, const cti_outsider *outsider) {
    cti_trace *trace = d->trace;
    ct_tensor *real = outsider->real;
    CTI_TRY(cti_refresh_history(real));
    cti_guard guard = {.source = outsider->source,
                       .index = outsider->index,
                       .captured = outsider->source == CTI_CAPTURED ? real : NULL,
                       .sharer = trace->inputs.items[outsider->input]->outsider,
                       .layout = cti_intern_layout(trace->graph, &real->layout),
                       .device = real->device,
                       .storage_bytes = real->storage->bytes,
                       .traits = traits_of(real),
                       .grad_use = outsider->grad_use,
                       .sets_flag_first = outsider->sets_flag_first};
    if (!d->program->ports.items[outsider->input].may_be_written)
        guard.ignored_traits = VIEWS_LEAF | IS_UNTRACKED | IS_UNVERSIONED | IS_READ_ONLY;
    bool may_print_name =
        trace->family->effects.count > 0 && real->node && !(guard.traits & IS_LEAF);
    if (may_print_name)
        guard.history_name = cti_intern_name(trace, cti_node_name(cti_node_of(real)));
    if (!guard.layout || (may_print_name && !guard.history_name))
        return CT_ERROR_MEMORY;
    CTI_TRY(CTI_PUSH(trace->pool, d->program->guards, guard));
    if (guard.captured)
        cti_ref(real);
    return CT_OK;
}

/* The trace took each argument's memory for its own. Passed as themselves, they share a symbol. */
static ct_status pin_clashes(cti_description *d, ct_tensor *const *args) {
    const cti_program *program = d->program;
    if (!first_clash(program, args))
        return CT_OK;
    for (int i = 0; i < program->ports.count; i++) {
        const cti_port *port = &program->ports.items[i];
        int arg = port->guard == CTI_NOWHERE ? CTI_NOWHERE : argument_of(program, port->guard);
        if (arg != CTI_NOWHERE && clashing_port(program, port, args))
            cti_pin_argument(d->trace, arg);
    }
    if (d->trace->has_new_pins)
        return CT_OK;
    return cti_fail(CT_ERROR_COMPILE,
                    "the function writes to memory that it also reaches through another array or "
                    "through a gradient; clone one of the two first");
}

ct_status cti_describe_guards(cti_description *d, ct_tensor *const *args, int arg_count) {
    cti_trace *trace = d->trace;
    for (int i = 0; i < trace->outsiders.count; i++)
        CTI_TRY(describe_guard(d, trace->outsiders.items[i]));
    for (int i = 0; i < arg_count; i++)
        CTI_TRY(CTI_PUSH(trace->pool, d->program->arg_guards,
                         cti_find_outsider(trace, args[i])->position));
    return pin_clashes(d, args);
}
