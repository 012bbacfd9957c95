/* The kernels that come straight from a plug-in's primitives. Other ops decompose into these. */
#include "backend/plugin/primitives.h"
#include "base/numbers.h"
#include "tensor/scope.h"
#include <inttypes.h>
#include <string.h>

#define MAP CTI_PLUGIN_MAP

static ct_status iota(const cti_arg *args, ct_tensor *out) {
    (void)args;
    return cti_plugin_map(CT_PLUGIN_IOTA, out, NULL, 0) ? CT_OK : cti_failed();
}

/* `x` with `count` more axes of size 1, from `axis` on. */
static ct_tensor *with_axes(ct_tensor *x, int axis, int count) {
    if (!x)
        return NULL;
    cti_layout layout = x->layout;
    layout.rank += count;
    if (layout.rank > CT_MAX_RANK)
        return cti_fail_null(CT_ERROR_UNSUPPORTED, "a plug-in needs more than %d dimensions here",
                             CT_MAX_RANK);
    for (int i = axis; i < layout.rank; i++) {
        layout.shape[i] = i < axis + count ? 1 : x->layout.shape[i - count];
        layout.strides[i] = i < axis + count ? 0 : x->layout.strides[i - count];
    }
    return cti_plugin_view(x, &layout);
}

/* ---- Indexing ---- */

typedef struct indexing {
    ct_tensor *const *indices;
    int count, axis;
    bool wraps;
    bool is_gather; /* its one index has all the axes of the values */
} indexing;

static indexing along_one_axis(const cti_arg *args) {
    return (indexing){&args[2].tensor, 1, cti_arg_axis(&args[1], args[0].tensor->layout.rank),
                      false, true};
}

static indexing by_list(const cti_arg *args) {
    return (indexing){args[1].tensors, args[1].count, (int)args[2].integer, args[3].integer, false};
}

static ct_tensor *checked(ct_tensor *index, int axis, int64_t size, bool wraps) {
    int64_t least, greatest;
    if (cti_plugin_read_extreme(CT_PLUGIN_MINIMUM, index, &least) != CT_OK ||
        cti_plugin_read_extreme(CT_PLUGIN_MAXIMUM, index, &greatest) != CT_OK)
        return NULL;
    if (greatest >= size || least < (wraps ? -size : 0))
        return cti_fail_null(CT_ERROR_INDEX,
                             "index %" PRId64
                             " is out of bounds for dimension %d with size %" PRId64,
                             greatest >= size ? greatest : least, axis, size);
    return least >= 0 ? index
                      : MAP(WHERE, MAP(LT, index, cti_plugin_integer(0)),
                            MAP(ADD, index, cti_plugin_integer(size)), index);
}

/* Gives the offsets into `x`, and its view for the table. Both broadcast to the values. */
static ct_tensor *locate(indexing how, ct_tensor *x, const cti_layout *values, ct_tensor **table) {
    ct_tensor *offsets = cti_plugin_integer(0);
    cti_layout layout = x->layout;
    for (int i = 0, axis = how.axis; i < how.count && offsets; i++, axis++)
        offsets =
            MAP(FMA, checked(how.indices[i], axis, layout.rank ? layout.shape[axis] : 1, how.wraps),
                cti_plugin_integer(layout.rank ? layout.strides[axis] : 0), offsets);
    int after = (int)cti_max(layout.rank - how.axis - how.count, 0);
    layout.rank = values->rank;
    for (int axis = 0; axis < layout.rank; axis++) {
        int own = axis < how.axis ? axis : axis - layout.rank + x->layout.rank;
        bool is_indexed = axis >= how.axis && axis < layout.rank - after;
        layout.shape[axis] = is_indexed ? 1 : values->shape[axis];
        layout.strides[axis] = is_indexed ? 0 : x->layout.strides[own];
    }
    offsets = how.is_gather || !offsets ? offsets : with_axes(offsets, offsets->layout.rank, after);
    *table = offsets ? cti_plugin_view(x, &layout) : NULL;
    return offsets;
}

static ct_status read_at(indexing how, ct_tensor *x, ct_tensor *out) {
    ct_tensor *table, *offsets = locate(how, x, &out->layout, &table);
    return cti_plugin_gather(out, table, offsets);
}

static ct_status write_at(indexing how, ct_tensor *x, ct_tensor *values, bool adds,
                          ct_tensor *out) {
    if (values->numel == 0)
        return cti_plugin_store(out, x);
    ct_dtype dtype = x->layout.dtype;
    if (adds)
        dtype = dtype == CT_BOOL ? CT_INT64 : cti_compute_dtype(dtype);
    ct_tensor *sums = dtype == out->layout.dtype
                          ? out
                          : cti_plugin_empty(dtype, out->layout.rank, out->layout.shape);
    ct_tensor *table, *offsets = sums ? locate(how, sums, &values->layout, &table) : NULL;
    values = offsets ? cti_plugin_convert(values, dtype) : NULL;
    CTI_TRY(values ? cti_plugin_store(sums, x) : cti_failed());
    CTI_TRY(cti_plugin_scatter(table, offsets, values, adds));
    return cti_plugin_store(out, sums);
}

static ct_status gather(const cti_arg *args, ct_tensor *out) {
    return read_at(along_one_axis(args), args[0].tensor, out);
}

static ct_status take_indexed(const cti_arg *args, ct_tensor *out) {
    return read_at(by_list(args), args[0].tensor, out);
}

static ct_status scatter_values(const cti_arg *args, ct_tensor *out) {
    return write_at(along_one_axis(args), args[0].tensor, args[3].tensor, args[4].integer, out);
}

static ct_status put_indexed(const cti_arg *args, ct_tensor *out) {
    return write_at(by_list(args), args[0].tensor, args[4].tensor, args[5].integer, out);
}

/* ---- Products ---- */

static ct_tensor *slice(ct_tensor *x, int from_end, int64_t first, int64_t count) {
    cti_layout layout = x->layout;
    layout.offset += first * layout.strides[layout.rank - from_end];
    layout.shape[layout.rank - from_end] = count;
    return cti_plugin_view(x, &layout);
}

/* a is [..., m, k, 1] and b is [..., 1, k, n]. It halves k until the products fit in little memory,
 * which also keeps the sum pairwise. */
static ct_tensor *sum_of_products(ct_tensor *a, ct_tensor *b, int64_t results) {
    enum { MOST_PRODUCTS = 1 << 22 };
    if (!a || !b)
        return NULL;
    int64_t depth = a->layout.shape[a->layout.rank - 2], half = depth / 2;
    cti_scope_enter();
    ct_tensor *sum = NULL;
    if (depth > 1 && depth > MOST_PRODUCTS / results) {
        sum = sum_of_products(slice(a, 2, 0, half), slice(b, 2, 0, half), results);
        ct_tensor *terms[] = {sum, sum ? sum_of_products(slice(a, 2, half, depth - half),
                                                         slice(b, 2, half, depth - half), results)
                                       : NULL};
        sum = cti_plugin_map(CT_PLUGIN_ADD, sum, terms, 2);
    } else {
        ct_tensor *products = MAP(MUL, a, b);
        if (products)
            sum = cti_plugin_reduce(CT_PLUGIN_ADD, products, products->layout.rank,
                                    products->layout.shape, 1U << (products->layout.rank - 2));
    }
    return cti_scoped(cti_scope_leave(sum));
}

static ct_status multiply(ct_tensor *out, ct_tensor *a, ct_tensor *b) {
    if (!out || !a || !b)
        return cti_failed();
    ct_status status = cti_plugin_matmul(out, a, b);
    if (status != CT_ERROR_UNSUPPORTED)
        return status;
    ct_dtype wide = cti_compute_dtype(out->layout.dtype);
    if (wide == out->layout.dtype)
        return cti_plugin_store(with_axes(out, out->layout.rank - 1, 1),
                                sum_of_products(with_axes(a, a->layout.rank, 1),
                                                with_axes(b, b->layout.rank - 2, 1), out->numel));
    ct_tensor *product = cti_plugin_empty(wide, out->layout.rank, out->layout.shape);
    CTI_TRY(multiply(product, cti_plugin_convert(a, wide), cti_plugin_convert(b, wide)));
    return cti_plugin_store(out, product);
}

static ct_status matmul(const cti_arg *args, ct_tensor *out) {
    ct_tensor *a = args[0].tensor, *b = args[1].tensor;
    if (a->numel == 0)
        return cti_plugin_store(out, cti_plugin_number(out->layout.dtype, 0));
    bool a_is_vector = a->layout.rank == 1, b_is_vector = b->layout.rank == 1;
    out = with_axes(out, out->layout.rank, b_is_vector);
    out = out ? with_axes(out, out->layout.rank - 1, a_is_vector) : NULL;
    return multiply(out, with_axes(a, 0, a_is_vector), with_axes(b, 1, b_is_vector));
}

/* ---- Floats, by their bits ---- */

static ct_tensor *operand(const cti_arg *arg, ct_dtype dtype) {
    return cti_plugin_convert(arg->tensor, dtype);
}

static ct_tensor *as_integers(ct_tensor *x) {
    if (!x)
        return NULL;
    cti_layout layout = x->layout;
    size_t bytes = cti_itemsize(layout.dtype);
    layout.dtype = bytes == 2 ? CT_INT16 : bytes == 4 ? CT_INT32 : CT_INT64;
    return cti_plugin_view(x, &layout);
}

static ct_tensor *bits_of(ct_tensor *x) {
    return cti_plugin_convert(as_integers(x), CT_INT64);
}

static ct_status copy_sign(const cti_arg *args, ct_tensor *out) {
    ct_dtype dtype = cti_compute_dtype(out->layout.dtype);
    ct_tensor *size = MAP(ABS, operand(&args[0], dtype));
    ct_tensor *is_negative = MAP(LT, bits_of(operand(&args[1], dtype)), cti_plugin_integer(0));
    return cti_plugin_store(out, MAP(WHERE, is_negative, MAP(NEG, size), size));
}

/* A float's bits, less the sign, count up with its magnitude. */
static ct_status next_after(const cti_arg *args, ct_tensor *out) {
    ct_dtype dtype = out->layout.dtype, wide = cti_compute_dtype(dtype);
    ct_tensor *from = operand(&args[0], wide), *toward = operand(&args[1], wide);
    ct_tensor *zero = cti_plugin_number(wide, 0), *is_zero = MAP(EQ, from, zero);
    ct_tensor *rises = MAP(LT, from, toward), *moves = MAP(OR, rises, MAP(LT, toward, from));
    ct_tensor *grows = MAP(OR, is_zero, MAP(XOR, rises, MAP(LT, from, zero)));
    ct_tensor *start = MAP(WHERE, is_zero, MAP(WHERE, rises, zero, MAP(NEG, zero)), from);
    ct_tensor *next = MAP(ADD, bits_of(cti_plugin_convert(start, dtype)),
                          MAP(WHERE, grows, cti_plugin_integer(1), cti_plugin_integer(-1)));
    ct_tensor *same = MAP(WHERE, MAP(EQ, from, toward), toward, MAP(ADD, from, toward));
    return cti_plugin_store(as_integers(out),
                            MAP(WHERE, moves, next, bits_of(cti_plugin_convert(same, dtype))));
}

/* ---- The list ---- */

static ct_status in_scope(ct_status (*kernel)(const cti_arg *, ct_tensor *), const cti_arg *args,
                          ct_tensor *out) {
    cti_scope_enter();
    ct_status status = kernel(args, out);
    cti_scope_leave(NULL);
    return status;
}

/* clang-format off */
#define EACH_KERNEL(KERNEL)                                                                        \
    KERNEL(iota, iota) KERNEL(matmul, matmul)                                                      \
    KERNEL(gather, gather) KERNEL(scatter_values, scatter_values)                                  \
    KERNEL(take_indexed, take_indexed) KERNEL(put_indexed, put_indexed)                            \
    KERNEL(copysign, copy_sign) KERNEL(nextafter, next_after)
/* clang-format on */

#define DEFINE_KERNEL(op, function)                                                                \
    static ct_status run_##op(const cti_arg *args, ct_tensor *const *outputs) {                    \
        return in_scope(function, args, outputs[0]);                                               \
    }
#define LIST_KERNEL(op, function) {#op, NULL, run_##op},

EACH_KERNEL(DEFINE_KERNEL)

const cti_kernel *cti_plugin_find_kernel(const char *op) {
    static const cti_kernel kernels[] = {EACH_KERNEL(LIST_KERNEL)};
    for (int i = 0; i < CTI_COUNT(kernels); i++)
        if (strcmp(kernels[i].op, op) == 0)
            return &kernels[i];
    return NULL;
}
