/* The toy's primitives. Each goes through its arrays a run of the last axis at a time. */
#include "toy.h"
#include <math.h>

enum { RUN = 256 };

/* ---- Walking ---- */

typedef struct walk {
    int rank, count; /* `count` is the length of the run, and 0 before the first */
    const int64_t *shape;
    int64_t position[CT_MAX_RANK];
} walk;

static walk walk_over(int rank, const int64_t *shape) {
    return (walk){.rank = rank, .shape = shape};
}

static bool next_run(walk *path, int longest) {
    int last = path->rank - 1;
    path->position[last] += path->count;
    for (int axis = last; path->position[axis] == path->shape[axis]; axis--) {
        if (axis == 0)
            return false;
        path->position[axis] = 0;
        path->position[axis - 1]++;
    }
    int64_t left = path->shape[last] - path->position[last];
    path->count = left < longest ? (int)left : longest;
    return true;
}

static int64_t place(const int64_t *position, const ct_plugin_array *array) {
    int64_t at = 0;
    for (int axis = 0; axis < array->rank; axis++)
        at += position[axis] * array->strides[axis];
    return at;
}

static int64_t last_stride(const ct_plugin_array *array) {
    return array->strides[array->rank - 1];
}

static void read_run(toy_device *device, const walk *path, const ct_plugin_array *array,
                     ct_dtype dtype, toy_value *values) {
    toy_read(device, array, dtype, place(path->position, array), last_stride(array), path->count,
             values);
}

static void write_run(toy_device *device, const walk *path, const ct_plugin_array *array,
                      ct_dtype dtype, const toy_value *values) {
    toy_write(device, array, dtype, place(path->position, array), last_stride(array), path->count,
              values);
}

static ct_status outcome(const toy_device *device) {
    return device->error ? CT_ERROR_DEVICE : CT_OK;
}

/* ---- Arithmetic. float32 is computed in double, and rounded as it is written. ---- */

static double (*const functions[])(double) = {
    [CT_PLUGIN_ABS] = fabs,    [CT_PLUGIN_FLOOR] = floor, [CT_PLUGIN_CEIL] = ceil,
    [CT_PLUGIN_TRUNC] = trunc, [CT_PLUGIN_RINT] = rint,   [CT_PLUGIN_SQRT] = sqrt,
    [CT_PLUGIN_EXP] = exp,     [CT_PLUGIN_EXP2] = exp2,   [CT_PLUGIN_EXPM1] = expm1,
    [CT_PLUGIN_LOG] = log,     [CT_PLUGIN_LOG2] = log2,   [CT_PLUGIN_LOG10] = log10,
    [CT_PLUGIN_LOG1P] = log1p, [CT_PLUGIN_SIN] = sin,     [CT_PLUGIN_COS] = cos,
    [CT_PLUGIN_TAN] = tan,     [CT_PLUGIN_ASIN] = asin,   [CT_PLUGIN_ACOS] = acos,
    [CT_PLUGIN_ATAN] = atan,   [CT_PLUGIN_SINH] = sinh,   [CT_PLUGIN_COSH] = cosh,
    [CT_PLUGIN_TANH] = tanh,   [CT_PLUGIN_ERF] = erf,     [CT_PLUGIN_ERFC] = erfc,
};

static inline toy_value on_floats(ct_plugin_op op, double a, double b, double c) {
    switch (op) {
    case CT_PLUGIN_NEG: return (toy_value){.real = -a};
    case CT_PLUGIN_ADD: return (toy_value){.real = a + b};
    case CT_PLUGIN_SUB: return (toy_value){.real = a - b};
    case CT_PLUGIN_MUL: return (toy_value){.real = a * b};
    case CT_PLUGIN_DIV: return (toy_value){.real = a / b};
    case CT_PLUGIN_FMOD: return (toy_value){.real = fmod(a, b)};
    case CT_PLUGIN_POW: return (toy_value){.real = pow(a, b)};
    case CT_PLUGIN_ATAN2: return (toy_value){.real = atan2(a, b)};
    case CT_PLUGIN_MAXIMUM: return (toy_value){.real = a > b || isnan(a) ? a : b};
    case CT_PLUGIN_MINIMUM: return (toy_value){.real = a < b || isnan(a) ? a : b};
    case CT_PLUGIN_EQ: return (toy_value){a == b};
    case CT_PLUGIN_LT: return (toy_value){a < b};
    case CT_PLUGIN_LE: return (toy_value){a <= b};
    case CT_PLUGIN_FMA: return (toy_value){.real = fma(a, b, c)};
    default: return (toy_value){.real = functions[op](a)};
    }
}

static uint64_t power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t result = 1, square = (uint64_t)base;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, square *= square)
        result *= bits & 1 ? square : 1;
    return result;
}

static inline uint64_t on_integers(ct_plugin_op op, int64_t a, int64_t b, int64_t c) {
    uint64_t x = (uint64_t)a, y = (uint64_t)b; /* these wrap */
    switch (op) {
    case CT_PLUGIN_NEG: return -x;
    case CT_PLUGIN_ABS: return a < 0 ? -x : x;
    case CT_PLUGIN_ADD: return x + y;
    case CT_PLUGIN_SUB: return x - y;
    case CT_PLUGIN_MUL: return x * y;
    case CT_PLUGIN_DIV: return b == -1 || b == 0 ? x * y : (uint64_t)(a / b);
    case CT_PLUGIN_FMOD: return b == -1 || b == 0 ? 0 : (uint64_t)(a % b);
    case CT_PLUGIN_POW: return power(a, b);
    case CT_PLUGIN_MAXIMUM: return a > b ? x : y;
    case CT_PLUGIN_MINIMUM: return a < b ? x : y;
    case CT_PLUGIN_AND: return x & y;
    case CT_PLUGIN_OR: return x | y;
    case CT_PLUGIN_XOR: return x ^ y;
    case CT_PLUGIN_SHIFT_LEFT: return y < 64 ? x << y : 0;
    case CT_PLUGIN_SHIFT_RIGHT: return (uint64_t)(a >> (y < 64 ? y : 63));
    case CT_PLUGIN_EQ: return a == b;
    case CT_PLUGIN_LT: return a < b;
    case CT_PLUGIN_LE: return a <= b;
    case CT_PLUGIN_WHERE: return a ? y : (uint64_t)c;
    default: return x * y + (uint64_t)c;
    }
}

static inline toy_value apply(ct_plugin_op op, ct_dtype dtype, toy_value a, toy_value b,
                              toy_value c) {
    return toy_is_float(dtype)
               ? on_floats(op, a.real, b.real, c.real)
               : (toy_value){(int64_t)on_integers(op, a.integer, b.integer, c.integer)};
}

static toy_value convert(toy_value x, ct_dtype from, ct_dtype to) {
    if (to == CT_BOOL)
        return (toy_value){toy_is_float(from) ? x.real != 0 : x.integer != 0};
    if (toy_is_float(from) == toy_is_float(to))
        return x;
    if (toy_is_float(from))
        return (toy_value){x.real >= -0x1p63 && x.real < 0x1p63 ? (int64_t)x.real : INT64_MIN};
    return (toy_value){.real = to == CT_FLOAT32 ? (float)x.integer : (double)x.integer};
}

/* ---- The primitives ---- */

ct_status toy_map(void *state, ct_plugin_op op, const ct_plugin_array *out,
                  const ct_plugin_array *inputs, int input_count) {
    toy_value operands[3][RUN], results[RUN];
    const toy_value *a = operands[0], *b = operands[input_count > 1];
    const toy_value *c = input_count > 2 ? operands[2] : a;
    bool copies_bits = op == CT_PLUGIN_COPY && inputs[0].dtype == out->dtype;
    ct_dtype bits = toy_bits_of(out->dtype);
    for (walk path = walk_over(out->rank, out->shape); next_run(&path, RUN);) {
        for (int k = 0; k < input_count; k++)
            read_run(state, &path, &inputs[k], copies_bits ? bits : inputs[k].dtype, operands[k]);
        for (int i = 0; i < path.count && !copies_bits; i++) {
            if (op == CT_PLUGIN_IOTA)
                results[i].integer = path.position[0] + i;
            else if (op == CT_PLUGIN_COPY)
                results[i] = convert(a[i], inputs[0].dtype, out->dtype);
            else /* WHERE's first operand is a bool, so it picks floats as if they were integers */
                results[i] = apply(op, inputs[0].dtype, a[i], b[i], c[i]);
        }
        write_run(state, &path, out, copies_bits ? bits : out->dtype, copies_bits ? a : results);
    }
    return outcome(state);
}

/* The reduction of all of `part`. */
static toy_value fold(toy_device *device, ct_plugin_op op, const ct_plugin_array *part,
                      int64_t start) {
    bool is_float_sum = op == CT_PLUGIN_ADD && toy_is_float(part->dtype), is_first = true;
    toy_value values[RUN], total = {0};
    long double sum = 0;
    for (walk path = walk_over(part->rank, part->shape); next_run(&path, RUN);) {
        toy_read(device, part, part->dtype, start + place(path.position, part), last_stride(part),
                 path.count, values);
        for (int i = 0; i < path.count; i++, is_first = false) {
            if (is_float_sum)
                sum += values[i].real;
            else
                total = is_first ? values[i] : apply(op, part->dtype, total, values[i], total);
        }
    }
    return is_float_sum ? (toy_value){.real = (double)sum} : total;
}

ct_status toy_reduce(void *state, ct_plugin_op op, const ct_plugin_array *out,
                     const ct_plugin_array *input) {
    ct_plugin_array part = *input; /* the reduced axes alone */
    part.rank = 0;
    for (int axis = 0; axis < input->rank; axis++) {
        if (out->shape[axis] == 1) {
            part.shape[part.rank] = input->shape[axis];
            part.strides[part.rank++] = input->strides[axis];
        }
    }
    if (part.rank == 0)
        return toy_map(state, CT_PLUGIN_COPY, out, input, 1);
    for (walk path = walk_over(out->rank, out->shape); next_run(&path, 1);) {
        toy_value result = fold(state, op, &part, place(path.position, input));
        write_run(state, &path, out, out->dtype, &result);
    }
    return outcome(state);
}

ct_status toy_gather(void *state, const ct_plugin_array *out, const ct_plugin_array *table,
                     const ct_plugin_array *offsets) {
    ct_dtype bits = toy_bits_of(out->dtype);
    toy_value values[RUN];
    for (walk path = walk_over(out->rank, out->shape); next_run(&path, RUN);) {
        read_run(state, &path, offsets, CT_INT64, values);
        int64_t at = place(path.position, table);
        for (int i = 0; i < path.count; i++, at += last_stride(table))
            toy_read(state, table, bits, at + values[i].integer, 0, 1, &values[i]);
        write_run(state, &path, out, bits, values);
    }
    return outcome(state);
}

ct_status toy_scatter(void *state, const ct_plugin_array *table, const ct_plugin_array *offsets,
                      const ct_plugin_array *values, bool add) {
    ct_dtype dtype = add ? table->dtype : toy_bits_of(table->dtype);
    toy_value shifts[RUN], given[RUN], old;
    for (walk path = walk_over(values->rank, values->shape); next_run(&path, RUN);) {
        read_run(state, &path, offsets, CT_INT64, shifts);
        read_run(state, &path, values, dtype, given);
        int64_t at = place(path.position, table);
        for (int i = 0; i < path.count; i++, at += last_stride(table)) {
            if (add) {
                toy_read(state, table, dtype, at + shifts[i].integer, 0, 1, &old);
                given[i] = apply(CT_PLUGIN_ADD, dtype, old, given[i], old);
            }
            toy_write(state, table, dtype, at + shifts[i].integer, 0, 1, &given[i]);
        }
    }
    return outcome(state);
}

/* An optional entry, which leaves the other dtypes to Cotan. */
ct_status toy_matmul(void *state, const ct_plugin_array *out, const ct_plugin_array *a,
                     const ct_plugin_array *b) {
    if (out->dtype != CT_FLOAT32 && out->dtype != CT_FLOAT64)
        return CT_ERROR_UNSUPPORTED;
    int last = out->rank - 1;
    ct_plugin_array rows = *a, columns = *b; /* where a result's factors start */
    rows.strides[last] = columns.strides[last - 1] = 0;
    for (walk path = walk_over(out->rank, out->shape); next_run(&path, RUN);) {
        int64_t in_a = place(path.position, &rows), in_b = place(path.position, &columns);
        toy_value sums[RUN] = {0}, terms[RUN], factor;
        for (int64_t k = 0; k < a->shape[last]; k++) {
            toy_read(state, a, a->dtype, in_a + k * a->strides[last], 0, 1, &factor);
            toy_read(state, b, b->dtype, in_b + k * b->strides[last - 1], b->strides[last],
                     path.count, terms);
            for (int i = 0; i < path.count; i++)
                sums[i].real += factor.real * terms[i].real;
        }
        write_run(state, &path, out, out->dtype, sums);
    }
    return outcome(state);
}
