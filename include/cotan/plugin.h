/* Plug-in devices. A plug-in is a table of functions: memory, copies and four primitives. Cotan
 * builds its ops from those. It needs this header alone, and calls nothing in the library.
 *
 * A device has one queue, whose work runs in the order of the calls. Its functions are called from
 * any thread, one at a time, and never for 0 bytes or 0 elements. */
#ifndef COTAN_PLUGIN_H
#define COTAN_PLUGIN_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* It changes only if older plug-ins would break. New optional entries just lengthen the table. */
enum { CT_PLUGIN_VERSION = 1 };

/* A byte of device memory: a block that `allocate` gave, and a place in it. */
typedef struct ct_plugin_address {
    void *block;
    size_t offset;
} ct_plugin_address;

/* Elements in device memory, each aligned to its size. The description lasts only for the call. */
typedef struct ct_plugin_array {
    ct_plugin_address first;
    ct_dtype dtype;
    int rank; /* at least 1 */
    int64_t shape[CT_MAX_RANK];
    int64_t strides[CT_MAX_RANK]; /* in elements; never negative, and 0 repeats an input's */
} ct_plugin_array;

/* Operands are a, b and c. They and the result have one dtype unless stated, which is a computing
 * type: F is float32 or float64, I is int64 and B is bool. Floats follow C's function of the same
 * name, and integers wrap. */
typedef enum ct_plugin_op {
    /* Within any dtype it copies bits. It also converts among the computing types, between a half
     * type and float32, and between a narrow integer and int64. Floats round to nearest even, or
     * toward 0 for int64, where NaN and what is out of range give INT64_MIN. All but 0 is true. */
    CT_PLUGIN_COPY = 0,
    CT_PLUGIN_IOTA = 1, /* I, with no operand, on a vector: 0, 1, 2, ... */

    CT_PLUGIN_NEG = 10, /* F I */
    CT_PLUGIN_ABS = 11, /* F I */
    /* F, down to CT_PLUGIN_ERFC. */
    CT_PLUGIN_FLOOR = 12,
    CT_PLUGIN_CEIL = 13,
    CT_PLUGIN_TRUNC = 14,
    CT_PLUGIN_RINT = 15,
    CT_PLUGIN_SQRT = 16,
    CT_PLUGIN_EXP = 17,
    CT_PLUGIN_EXP2 = 18,
    CT_PLUGIN_EXPM1 = 19,
    CT_PLUGIN_LOG = 20,
    CT_PLUGIN_LOG2 = 21,
    CT_PLUGIN_LOG10 = 22,
    CT_PLUGIN_LOG1P = 23,
    CT_PLUGIN_SIN = 24,
    CT_PLUGIN_COS = 25,
    CT_PLUGIN_TAN = 26,
    CT_PLUGIN_ASIN = 27,
    CT_PLUGIN_ACOS = 28,
    CT_PLUGIN_ATAN = 29,
    CT_PLUGIN_SINH = 30,
    CT_PLUGIN_COSH = 31,
    CT_PLUGIN_TANH = 32,
    CT_PLUGIN_ERF = 33,
    CT_PLUGIN_ERFC = 34,

    CT_PLUGIN_ADD = 50,         /* F I */
    CT_PLUGIN_SUB = 51,         /* F I */
    CT_PLUGIN_MUL = 52,         /* F I */
    CT_PLUGIN_DIV = 53,         /* F I; integers round toward 0, and their b is never 0 */
    CT_PLUGIN_FMOD = 54,        /* F I: what that leaves */
    CT_PLUGIN_POW = 55,         /* F I; a negative integer power gives 0, unless a is 1 or -1 */
    CT_PLUGIN_ATAN2 = 56,       /* F */
    CT_PLUGIN_MAXIMUM = 57,     /* F I; NaN if either is */
    CT_PLUGIN_MINIMUM = 58,     /* F I; NaN if either is */
    CT_PLUGIN_AND = 59,         /* I B */
    CT_PLUGIN_OR = 60,          /* I B */
    CT_PLUGIN_XOR = 61,         /* I B */
    CT_PLUGIN_SHIFT_LEFT = 62,  /* I; 0 if b is not in 0 to 63 */
    CT_PLUGIN_SHIFT_RIGHT = 63, /* I, arithmetic; by 63 if b is not in 0 to 63 */
    CT_PLUGIN_EQ = 64,          /* F I, and the result is bool, in these three */
    CT_PLUGIN_LT = 65,
    CT_PLUGIN_LE = 66,

    CT_PLUGIN_WHERE = 80, /* F I B: a ? b : c, where a is bool */
    CT_PLUGIN_FMA = 81,   /* F I: a * b + c, fused or not */
} ct_plugin_op;

/* What `open` fills in. It starts as zeros, but for its size. */
typedef struct ct_plugin_device {
    size_t size;             /* set by Cotan; an older one has no room for later fields */
    void *state;             /* handed to the other functions as `device` */
    const char *description; /* the maker's name for it, which is copied */
    size_t total_bytes;      /* 0 if unknown */
} ct_plugin_device;

/* Every entry is needed unless it is marked optional. */
typedef struct ct_plugin {
    size_t size;      /* sizeof(ct_plugin) */
    int version;      /* CT_PLUGIN_VERSION */
    const char *name; /* 1 to 31 lower-case letters: "npu" gives "npu:0", "npu:1", ... */

    /* Why the call that this thread just made failed, or NULL. After `count` and `open`, `device`
     * is NULL. The text is copied. */
    const char *(*error)(void *device);
    int (*count)(void);                                     /* for 0, `error` says why */
    ct_status (*open)(int index, ct_plugin_device *device); /* it is never closed */

    /* A block is any value but NULL, and only the plug-in looks into it. Cotan caches blocks, and
     * after CT_ERROR_MEMORY it releases those and asks again. */
    ct_status (*allocate)(void *device, size_t bytes, void **block);
    void (*release)(void *device, void *block); /* queued work may still use the block */
    /* The host may reuse `from` as soon as this returns. */
    ct_status (*upload)(void *device, ct_plugin_address to, const void *from, size_t bytes);
    /* It waits for the queue. */
    ct_status (*download)(void *device, void *to, ct_plugin_address from, size_t bytes);

    /* The arrays have one shape. `out` is exactly the elements of an input, or overlaps none. */
    ct_status (*map)(void *device, ct_plugin_op op, const ct_plugin_array *out,
                     const ct_plugin_array *inputs, int input_count);
    /* F I, by ADD, MUL, MAXIMUM or MINIMUM, over the axes where `out` has size 1. Float sums are as
     * accurate as pairwise ones. */
    ct_status (*reduce)(void *device, ct_plugin_op op, const ct_plugin_array *out,
                        const ct_plugin_array *input);
    /* In these two the arrays have one shape, and `table` is addressed further on by the int64
     * `offsets`, which count elements and have been checked. They take any dtype.
     *     gather:  out[i] = (&table[i])[offsets[i]]
     *     scatter: (&table[i])[offsets[i]] = values[i], in row-major order, or += (F I) to `add` */
    ct_status (*gather)(void *device, const ct_plugin_array *out, const ct_plugin_array *table,
                        const ct_plugin_array *offsets);
    ct_status (*scatter)(void *device, const ct_plugin_array *table, const ct_plugin_array *offsets,
                         const ct_plugin_array *values, bool add);

    /* Optional: waits for the queue. Without it, work must be done when its call returns. */
    ct_status (*synchronize)(void *device);
    /* Optional, for speed: [..., m, k] times [..., k, n], with one rank, batch and dtype. Half
     * types add in float32. It may give CT_ERROR_UNSUPPORTED for any case. */
    ct_status (*matmul)(void *device, const ct_plugin_array *out, const ct_plugin_array *a,
                        const ct_plugin_array *b);
} ct_plugin;

/* A plug-in's shared library defines this. The table and its name last for good, unchanged. */
CT_API const ct_plugin *cotan_plugin(void);

/* Adds the kind of device in a shared library, and returns its name, or NULL. `path` is as for
 * dlopen. This runs the library's code, so trust it. Loading one again does nothing.
 *
 * The libraries in COTAN_PLUGINS, with colons between them, are loaded when the kinds of device are
 * listed, or an unknown one is named. */
CT_API const char *ct_load_plugin(const char *path);

/* The same, for a table that is linked into the program. */
CT_API const char *ct_add_plugin(const ct_plugin *plugin);

#ifdef __cplusplus
}
#endif
#endif
