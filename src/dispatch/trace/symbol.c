/* The values that storages hold while tracing, and which storages may be the same memory. */
#include "dispatch/trace/hooks.h"
#include "dispatch/trace/trace.h"

cti_ssa cti_stale;

cti_symbol *cti_new_symbol(cti_trace *trace, cti_storage *storage, ct_dtype dtype) {
    void **slot =
        cti_table_slot(trace->pool, &trace->family->symbols, (void *)&storage, sizeof(void *));
    cti_symbol *symbol = slot ? cti_pool_alloc(trace->pool, sizeof *symbol) : NULL;
    if (!symbol)
        return NULL;
    symbol->storage = storage;
    symbol->type.dtype = dtype;
    symbol->type.device = storage->device;
    symbol->type.count = (int64_t)(storage->bytes / cti_itemsize(dtype));
    return *slot = symbol;
}

static cti_symbol *own_symbol(cti_trace *trace, cti_storage *storage, ct_dtype dtype) {
    cti_symbol *symbol = cti_new_symbol(trace, storage, dtype);
    if (symbol && CTI_PUSH(trace->pool, trace->family->own_symbols, symbol) != CT_OK) {
        symbol->trace = -1; /* so that it is never found */
        return NULL;
    }
    if (symbol)
        cti_storage_ref(storage);
    return symbol;
}

static cti_ssa *constant_of(cti_trace *trace, const cti_storage *storage, ct_dtype dtype) {
    cti_ssa *constant =
        cti_new_value(trace->graph, dtype, (int64_t)(storage->bytes / cti_itemsize(dtype)), 0);
    void *elements = constant ? cti_pool_alloc(trace->pool, cti_value_bytes(constant)) : NULL;
    if (!elements || cti_copy_bytes(CTI_CPU, elements, storage->device, storage->data,
                                    cti_value_bytes(constant)) != CT_OK)
        return NULL;
    constant->constant = elements;
    constant->device = storage->device;
    return constant;
}

cti_symbol *cti_symbol_of(cti_trace *trace, ct_tensor *tensor) {
    cti_storage *storage = tensor->storage;
    cti_symbol *symbol = cti_table_find(&trace->family->symbols, (void *)&storage, sizeof(void *));
    if (symbol && (symbol->trace == 0 || symbol->trace == trace->number))
        return symbol;
    bool is_own = storage->birth >= trace->family->first_stamp && !storage->foreign;
    if (!is_own && (!storage->data || storage->outdated)) {
        cti_refuse_leak();
        return NULL;
    }
    if (!is_own && !tensor->weak)
        return cti_capture_storage(trace, tensor);
    ct_dtype dtype = tensor->layout.dtype;
    cti_ssa *constant = storage->data ? constant_of(trace, storage, dtype) : NULL;
    symbol = constant || !storage->data ? own_symbol(trace, storage, dtype) : NULL;
    if (symbol)
        symbol->value = constant;
    return symbol;
}

cti_ssa *cti_read_symbol(cti_trace *trace, cti_symbol *symbol) {
    if (symbol->value == &cti_stale)
        return cti_fail_null(CT_ERROR_COMPILE,
                             "this tensor shares memory with another on only some paths, or by an "
                             "index that is a tensor, and that one has since been written in "
                             "place; clone one of them first");
    if (symbol->input)
        symbol->input->is_read = true;
    if (symbol->value)
        return symbol->value;
    return cti_emit_zeros(
        trace,
        &(cti_layout){
            .dtype = symbol->type.dtype, .rank = 1, .shape = {symbol->type.count}, .strides = {1}},
        symbol->type.device);
}

ct_status cti_set_value(cti_trace *trace, cti_symbol *symbol, cti_ssa *value) {
    CTI_TRY(cti_journal(trace, (cti_cell){CTI_CELL_VALUE, symbol}));
    symbol->value = value;
    if (symbol->input && value && value != &cti_stale && value != symbol->input->param &&
        !value->constant)
        value->home = symbol->input->param;
    else if (!symbol->input && symbol->storage->data)
        symbol->storage->outdated = true;
    return CT_OK;
}

/* Nothing can read it again. */
static bool is_dead(const cti_symbol *symbol) {
    return !symbol->input && (symbol->is_discarded || symbol->storage->refs == 1);
}

static void forget_dead_aliases(cti_symbol *symbol) {
    int kept = 0;
    for (int i = 0; i < symbol->aliases.count; i++)
        if (!is_dead(symbol->aliases.items[i]))
            symbol->aliases.items[kept++] = symbol->aliases.items[i];
    symbol->aliases.count = kept;
}

static ct_status spoil_aliases(cti_trace *trace, cti_symbol *symbol) {
    trace->overwrites += symbol->value != NULL;
    forget_dead_aliases(symbol);
    for (int i = 0; i < symbol->aliases.count; i++)
        CTI_TRY(cti_set_value(trace, symbol->aliases.items[i], &cti_stale));
    return CT_OK;
}

ct_status cti_write_symbol(cti_trace *trace, cti_symbol *symbol, cti_ssa *value) {
    CTI_TRY(spoil_aliases(trace, symbol));
    return cti_set_value(trace, symbol, value);
}

ct_status cti_trace_own_change(ct_tensor *tensor) {
    CTI_TRY(cti_capture(tensor));
    cti_symbol *symbol = cti_symbol_of(cti_current_trace, tensor);
    return symbol ? spoil_aliases(cti_current_trace, symbol) : cti_failed();
}

bool cti_may_alias(const cti_symbol *a, const cti_symbol *b) {
    for (int i = 0; i < a->aliases.count; i++)
        if (a->aliases.items[i] == b)
            return true;
    return a == b;
}

/* If `other` is among the aliases of `merged`, it is one of the first `earlier`. */
static ct_status link_pair(cti_trace *trace, cti_symbol *merged, cti_symbol *other, int earlier) {
    int count = other->aliases.count;
    /* Both sides of a branch often give the same, which then has `merged` as its latest. */
    if (other == merged || is_dead(other) ||
        (count > 0 && other->aliases.items[count - 1] == merged))
        return CT_OK;
    for (int i = 0; i < earlier; i++)
        if (merged->aliases.items[i] == other)
            return CT_OK;
    if (count == other->aliases.capacity)
        forget_dead_aliases(other);
    CTI_TRY(CTI_PUSH(trace->pool, merged->aliases, other));
    return CTI_PUSH(trace->pool, other->aliases, merged);
}

ct_status cti_link_pair(cti_trace *trace, cti_symbol *merged, cti_symbol *other) {
    return link_pair(trace, merged, other, merged->aliases.count);
}

ct_status cti_link_aliases(cti_trace *trace, cti_symbol *merged, cti_symbol *source) {
    if (!source || source->storage->read_only)
        return CT_OK;
    forget_dead_aliases(source);
    int earlier = merged->aliases.count;
    for (int i = 0; i < source->aliases.count; i++)
        CTI_TRY(link_pair(trace, merged, source->aliases.items[i], earlier));
    merged->has_unknown_strides |= source->has_unknown_strides;
    return cti_link_pair(trace, merged, source);
}

ct_status cti_trace_false_view(ct_tensor *copy, ct_tensor *source) {
    cti_trace *trace = cti_current_trace;
    cti_symbol *merged = cti_symbol_of(trace, copy), *viewed = cti_symbol_of(trace, source);
    return merged && viewed ? cti_link_aliases(trace, merged, viewed) : cti_failed();
}

static cti_symbol *symbol_holding(cti_trace *trace, cti_ssa *value, ct_dtype dtype, int device,
                                  size_t bytes) {
    cti_storage *storage = cti_storage_without_data(device, bytes);
    cti_symbol *symbol = storage ? own_symbol(trace, storage, dtype) : NULL;
    cti_storage_unref(storage);
    if (symbol)
        symbol->value = value;
    return symbol;
}

ct_tensor *cti_tensor_of(cti_trace *trace, cti_ssa *value, const cti_layout *layout, int device) {
    size_t bytes = (size_t)cti_span(layout) * cti_itemsize(layout->dtype);
    cti_symbol *symbol = value ? symbol_holding(trace, value, layout->dtype, device, bytes) : NULL;
    return symbol ? cti_tensor_over(symbol->storage, layout) : NULL;
}

/* Inside a region, the tape keeps the value and notices no later write, since which of them come
 * before the backward pass depends on the path. */
cti_storage *cti_trace_saved_storage(ct_tensor *tensor) {
    cti_trace *trace = cti_current_trace;
    cti_symbol *symbol = cti_symbol_of(trace, tensor);
    cti_ssa *value = symbol ? cti_read_symbol(trace, symbol) : NULL;
    if (!value)
        return NULL;
    bool is_watched = !trace->level->outer;
    if (is_watched && symbol->saved &&
        ((cti_symbol *)cti_table_find(&trace->family->symbols, (void *)&symbol->saved,
                                      sizeof(void *)))
                ->value == value)
        return symbol->saved;
    cti_symbol *saved =
        symbol_holding(trace, value, value->dtype, tensor->device, tensor->storage->bytes);
    if (saved && is_watched)
        symbol->saved = saved->storage;
    return saved ? saved->storage : NULL;
}

/* A write through `.data` counts too: eager mode would go on to differentiate with the new values,
 * which a graph cannot. */
void cti_trace_write_count(const ct_tensor *tensor) {
    cti_trace *trace = cti_current_trace;
    cti_symbol *symbol = cti_symbol_of(trace, (ct_tensor *)tensor);
    if (!symbol) {
        cti_remember_failure(trace, cti_failed());
        return;
    }
    if (symbol->input && !tensor->unversioned) {
        symbol->input->is_versioned = true;
        /* A write that may not happen must not spoil what the caller's tape has saved. */
        symbol->input->is_assigned |= trace->level->outer != NULL;
    }
    if (symbol->saved && !trace->level->outer)
        symbol->saved->version++;
    symbol->saved = NULL;
}

ct_status cti_trace_assignment(ct_tensor *target) {
    cti_symbol *symbol = cti_symbol_of(cti_current_trace, target);
    if (!symbol)
        return cti_failed();
    if (symbol->input)
        symbol->input->is_assigned = true;
    symbol->saved = NULL;
    return CT_OK;
}

ct_tensor *cti_as_weak(ct_tensor *number) {
    cti_trace *trace = cti_current_trace;
    cti_layout layout = {.dtype = number->layout.dtype};
    if (number->layout.rank != 0)
        return cti_fail_null(CT_ERROR_SHAPE, "a number has rank 0, not %s", CTI_SHAPE(number));
    double real;
    int64_t integer;
    if (cti_has_values(number) && cti_is_float(layout.dtype))
        return cti_read_float(number, &real) == CT_OK ? cti_weak_float(real) : NULL;
    if (cti_has_values(number))
        return cti_read_int(number, &integer) == CT_OK ? cti_weak_int(integer, layout.dtype) : NULL;
    if (!trace) {
        cti_refuse_leak();
        return NULL;
    }
    cti_symbol *symbol = cti_capture(number) == CT_OK ? cti_symbol_of(trace, number) : NULL;
    cti_ssa *value = symbol ? cti_reach(trace, cti_read_symbol(trace, symbol)) : NULL;
    if (value && (value->count != 1 || value->device != CTI_CPU))
        value = cti_emit_map(trace, "copy", CTI_NO_OPCODE, &(cti_operand){value, &number->layout},
                             1, &layout, CTI_CPU);
    ct_tensor *weak = cti_tensor_of(trace, value, &layout, CTI_CPU);
    if (weak)
        cti_make_weak(weak);
    return weak;
}
