/* Layer normalization of rows, and the gradient of its input.
 *
 * A rounded mean is too coarse when the spread is small beside it. So the mean is kept in two parts:
 * a pivot near it, from which the distances are exact, and the mean of those distances. Distances
 * are halved, so that none overflows, and measured in a unit near the largest. */

#define HALF_DISTANCE(x) fma(x, (R)0.5f, -half_pivot)
#define ARRAYS_HELD (1 + BACKWARD)
#define SUMS 1
#define HAS_EXTENT 1
#define TAKE_INPUTS TAKE(x, T, LINE_OF(x), leader)
#define EXTENT_OF(x) fabs(HALF_DISTANCE(x))
#define BASIS(extent) 1 / unit_of(extent)
#define ADD_TERMS(j, scale) terms[0] = fma(HALF_DISTANCE(x[j]), scale, terms[0])
#define RESCALE(n, from, to) unit_of(from) / unit_of(to)

/* y becomes the gradient of the standardized values. */
#define TAKE_GRADS                                                                                 \
    TAKE(y, T, LINE_OF(y), 0)                                                                      \
    if (p.has_weight) {                                                                            \
        TAKE(factors, WEIGHT, POINTER(WEIGHT, weight), 0)                                          \
        EACH_HELD y[j] *= factors[j];                                                              \
    }

enum { DISTANCES, SQUARES, GRADS, PRODUCTS };
#define MOMENTS (BACKWARD ? 4 : 2)
#define EACH_MOMENT EACH_OF(MOMENTS)

/* Going BACKWARD, it also writes what standardizes each row, as four vectors. */
LINE_KERNEL(layer_norm) {
    SCRATCH(MOMENTS)
    BEGIN_LINE
    const int fits = p.length <= BATCH_LENGTH;
    R leader = works ? LOAD(T, POINTER(T, x), start) : 0, half_pivot = leader * (R)0.5f;
    BEGIN_SUMS(REAL(R, p.least_extent))
    MEASURE_BATCHES
    SHARE_SUMS
    R length = (R)p.length, scale = BASIS(extent), factors[HELD], moments[4], lost[4], parts[4];
    half_pivot += sums[0] / length * unit_of(extent);

    EACH_MOMENT moments[n] = lost[n] = 0;
    EACH_BATCH {
        if (!fits)
            TAKE_INPUTS
        if (BACKWARD) {
            TAKE_GRADS
        }
        EACH_MOMENT parts[n] = 0;
        EACH_HELD {
            x[j] = j < count ? HALF_DISTANCE(x[j]) * scale : 0;
            parts[DISTANCES] += x[j];
            parts[SQUARES] = fma(x[j], x[j], parts[SQUARES]);
            if (BACKWARD)
                parts[GRADS] += y[j], parts[PRODUCTS] = fma(y[j], x[j], parts[PRODUCTS]);
        }
        EACH_MOMENT moments[n] = OF(compensated_sum)(moments[n], parts[n], &lost[n]);
    }
    SHARE(moments, MOMENTS, SUM_OF)
    EACH_MOMENT moments[n] /= length;

    R offset = moments[DISTANCES], half_scale = scale * (R)0.5f;
    R variance = OF(maximum)(fma(-offset, offset, moments[SQUARES]), 0);
    R gain = 1 / sqrt(variance + REAL(R, p.eps) * half_scale * half_scale), lift = -offset * gain;
    if (BACKWARD && works && sharer == 0) {
        GLOBAL R *kept = POINTER(R, reduced) + line;
        kept[0] = -half_pivot, kept[p.lines] = scale;
        kept[2 * (i64)p.lines] = gain, kept[3 * (i64)p.lines] = lift;
    }
    EACH_BATCH {
        if (!fits) {
            TAKE_INPUTS
            EACH_HELD x[j] = HALF_DISTANCE(x[j]) * scale;
        }
        EACH_HELD x[j] = fma(x[j], gain, lift);
#if BACKWARD
        if (!fits) {
            TAKE_GRADS
        }
        R slope = fma(moments[PRODUCTS], gain, moments[GRADS] * lift);
        EACH_HELD x[j] = fma(-x[j], slope, y[j] - moments[GRADS]) * gain * half_scale;
#else
        if (p.has_weight) {
            TAKE(factors, WEIGHT, POINTER(WEIGHT, weight), 0)
            EACH_HELD x[j] *= factors[j];
        }
        if (p.has_bias) {
            TAKE(factors, BIAS, POINTER(BIAS, bias), 0)
            EACH_HELD x[j] += factors[j];
        }
#endif
        PUT(LINE_OF(out))
    }
}
