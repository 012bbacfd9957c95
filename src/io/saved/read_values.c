/* Reads values, their types and views of them. */
#include "io/saved/reader.h"
#include <string.h>

ct_status cti_read_value(cti_reader *reader, bool may_be_unspecified, cti_ssa **value) {
    cti_scanner *scanner = &reader->scanner;
    *value = NULL;
    if (may_be_unspecified && cti_take(scanner, "_"))
        return CT_OK;
    char sign = cti_peek(scanner);
    if (!cti_take(scanner, "$") && !cti_take(scanner, "%"))
        return cti_refuse_word(scanner, "a value");
    const cti_ssa_list *list = sign == '$' ? &reader->constants : &reader->values;
    int64_t number;
    CTI_TRY(cti_scan_int(scanner, 0, CTI_MOST_SAVED_VALUES, &number));
    *value = number < list->count ? list->items[number] : NULL;
    if (*value && cti_is_visible(reader->trace, *value))
        return CT_OK;
    return CTI_INVALID("%c%d is used %s", sign, (int)number,
                       *value ? "outside its region" : "before it is made");
}

static ct_status read_layout(cti_scanner *scanner, const cti_ssa *value, cti_layout *layout) {
    ct_dtype dtype = value->dtype;
    CTI_TRY(cti_take(scanner, ":") ? cti_scan_dtype(scanner, &dtype) : CT_OK);
    CTI_TRY(cti_scan_layout(scanner, dtype, layout));
    if (value->stack_depth > 0)
        return CTI_INVALID("a stack is used as a tensor");
    if ((size_t)(layout->offset + cti_span(layout)) * cti_itemsize(dtype) > cti_value_bytes(value))
        return CTI_INVALID("a view reaches outside its value");
    return CT_OK;
}

ct_status cti_read_view(cti_reader *reader, cti_operand *view) {
    cti_layout layout;
    CTI_TRY(cti_read_value(reader, false, &view->value));
    CTI_TRY(read_layout(&reader->scanner, view->value, &layout));
    view->layout = cti_intern_layout(reader->trace->graph, &layout);
    return view->layout ? CT_OK : CT_ERROR_MEMORY;
}

static ct_status read_definition(cti_scanner *scanner, const char *sign, cti_ssa_list *list,
                                 cti_promise *promise) {
    *promise = (cti_promise){.number = list->count};
    int64_t number, depth = 0;
    CTI_TRY(cti_expect(scanner, sign));
    CTI_TRY(cti_scan_int(scanner, 0, CTI_MOST_SAVED_VALUES - 1, &number));
    if (number != list->count)
        return CTI_INVALID("the next new value is %s%d, not %s%d", sign, list->count, sign,
                           (int)number);
    CTI_TRY(cti_expect(scanner, "="));
    CTI_TRY(cti_scan_dtype(scanner, &promise->type.dtype));
    CTI_TRY(cti_expect(scanner, "*"));
    CTI_TRY(cti_scan_int(scanner, 0, CTI_MOST_SAVED_ELEMENTS, &promise->type.count));
    CTI_TRY(cti_take(scanner, "^") ? cti_scan_int(scanner, 1, CTI_MAX_NESTING, &depth) : CT_OK);
    promise->type.stack_depth = (int)depth;
    return CTI_PUSH(scanner->pool, *list, NULL);
}

ct_status cti_read_new_value(cti_reader *reader, cti_promise *promise) {
    CTI_TRY(read_definition(&reader->scanner, "%", &reader->values, promise));
    promise->type.device = reader->device;
    return CT_OK;
}

ct_status cti_read_result(cti_reader *reader, cti_promise *promise) {
    const cti_ssa *type = &promise->type;
    CTI_TRY(cti_read_new_value(reader, promise));
    CTI_TRY(read_layout(&reader->scanner, type, &promise->layout));
    if (cti_may_overlap_itself(&promise->layout))
        return CTI_INVALID("the elements of %%%d overlap", promise->number);
    if (!cti_take(&reader->scanner, "from"))
        return CT_OK;
    CTI_TRY(cti_read_value(reader, false, &promise->old));
    const cti_ssa *old = promise->old;
    if (old->dtype != type->dtype || old->count != type->count || old->stack_depth > 0)
        return CTI_INVALID("%%%d starts from a value of another type", promise->number);
    return CT_OK;
}

ct_status cti_read_constant(cti_reader *reader) {
    cti_scanner *scanner = &reader->scanner;
    cti_promise promise;
    CTI_TRY(read_definition(scanner, "$", &reader->constants, &promise));
    const cti_ssa *type = &promise.type;
    size_t bytes = type->stack_depth > 0 ? 0 : cti_value_bytes(type);
    if (strnlen(scanner->at, bytes) < bytes)
        return CTI_INVALID("a constant lacks elements");
    cti_ssa *value =
        cti_new_value(reader->trace->graph, type->dtype, type->count, type->stack_depth);
    uint8_t *elements = value ? cti_pool_alloc(scanner->pool, bytes) : NULL;
    if (!elements)
        return CT_ERROR_MEMORY;
    for (size_t at = 0; at < bytes; at += cti_itemsize(type->dtype)) {
        CTI_TRY(cti_scan_bits(scanner, elements + at, cti_itemsize(type->dtype)));
        if (type->dtype == CT_BOOL && elements[at] > 1)
            return CTI_INVALID("a bool is neither 0 nor 1");
    }
    value->constant = elements;
    reader->constants.items[promise.number] = value;
    return CT_OK;
}
