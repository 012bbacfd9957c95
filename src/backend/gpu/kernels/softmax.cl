/* The softmax family. A line's +inf entries share all of its weight, and a line of -inf has none. */

#define SUMS 1
#define EXTENT_OF(x) (x)

#if defined(ENTRY_softmax_backward) || defined(ENTRY_log_softmax_backward)

/* x is the gradient, and y the output. */
#define ARRAYS_HELD 2
#define HAS_EXTENT 0
#define BASIS(extent) 0
#define RESCALE(n, from, to) 1

#ifdef ENTRY_softmax_backward
#define TAKE_INPUTS TAKE(x, T, LINE_OF(x), 0) TAKE(y, T, LINE_OF(y), 0)
#define ADD_TERMS(j, basis) terms[0] = fma(x[j], y[j], terms[0])

LINE_KERNEL(softmax_backward) {
    MEASURE_LINE(0)
    if (finishes)
        EACH_BATCH_AGAIN {
            if (!IS_HELD) {
                TAKE_INPUTS
            }
            EACH_HELD x[j] = y[j] * (x[j] - sums[0]);
            PUT(LINE_OF(out))
        }
}
#else
#define TAKE_INPUTS TAKE(x, T, LINE_OF(x), 0)
#define ADD_TERMS(j, basis) terms[0] += x[j]

LINE_KERNEL(log_softmax_backward) {
    MEASURE_LINE(0)
    if (finishes)
        EACH_BATCH_AGAIN {
            if (!IS_HELD)
                TAKE_INPUTS
            TAKE(y, T, LINE_OF(y), 0)
            EACH_HELD x[j] = fma(exp(y[j]), -sums[0], x[j]);
            PUT(LINE_OF(out))
        }
}
#endif

#else

#define ARRAYS_HELD 1
#define HAS_EXTENT 1
#define TAKE_INPUTS TAKE(x, T, LINE_OF(x), -(R)INFINITY)
#define BASIS(peak) (peak == -(R)INFINITY ? 0 : peak)
#define RESCALE(n, from, to) (from == to ? 1 : exp(from - to))

FUNCTION R shifted(R x, R shift) {
    return x == (R)INFINITY ? 0 : x - shift;
}

/* e^x for a sum of at least 1. It is less exact where it is small, in a quarter of the steps. */
FUNCTION R power_to_add(R x) {
    float exponent = (float)x * 1.44269504f;
#if CUDA
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
    return sizeof(R) == 8 ? exp(x) : exponent;
#else
    return sizeof(R) == 8 ? exp(x) : exp2(exponent);
#endif
}

/* The sum is at least 1, except for a line with no weight. */
#define NORMALIZER OF(maximum)(sums[0], 1)

#if defined(ENTRY_logsumexp)
#define ADD_TERMS(j, shift) terms[0] += power_to_add(shifted(x[j], shift))

LINE_KERNEL(logsumexp) {
    MEASURE_LINE(-(R)INFINITY)
    if (finishes && sharer == 0)
        POINTER(T, reduced)[line] = NARROW(T, (VALUE(T))((WIDEST)extent + log((WIDEST)sums[0])));
}
#elif defined(ENTRY_log_softmax)
#define ADD_TERMS(j, shift) terms[0] += power_to_add(shifted(x[j], shift))

LINE_KERNEL(log_softmax) {
    MEASURE_LINE(-(R)INFINITY)
    R shift = BASIS(extent), log_sum = log(NORMALIZER);
    if (finishes)
        EACH_BATCH_AGAIN {
            if (!IS_HELD)
                TAKE_INPUTS
            EACH_HELD x[j] = shifted(x[j], shift) - log_sum;
            PUT(LINE_OF(out))
        }
}
#else
#define ADD_TERMS(j, shift) terms[0] += x[j] = exp(shifted(x[j], shift))

/* With `has_weight`, each line is multiplied by its weight, which gives logsumexp's gradient. */
LINE_KERNEL(softmax) {
    MEASURE_LINE(-(R)INFINITY)
    if (finishes) {
        R shift = BASIS(extent), normalizer = NORMALIZER;
        R weight = p.has_weight ? LOAD(T, POINTER(T, weight), line) : 1;
        EACH_BATCH_AGAIN {
            if (!IS_HELD) {
                TAKE_INPUTS
                EACH_HELD x[j] = exp(shifted(x[j], shift));
            }
            R factor = (IS_HELD ? RESCALE(0, own_extent, extent) : 1) / normalizer;
            EACH_HELD x[j] = x[j] * factor * weight;
            PUT(LINE_OF(out))
        }
    }
}
#endif

#endif
