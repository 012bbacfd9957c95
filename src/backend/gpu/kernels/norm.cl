/* The 1-, 2- and infinity-norms of lines, and division by them. ORDER is 1, 2, or 0 for infinity.
 * Values are measured in a unit near the largest, so that no power overflows or vanishes. */

#define HAS_EXTENT 1
#define EXTENT_OF(x) fabs(x)
#define BASIS(extent) 1 / unit_of(extent)
#define RESCALE(n, from, to) raised(unit_of(from) / unit_of(to), n == 0 && ORDER == 2)

FUNCTION R raised(R ratio, int squares) {
    return squares ? ratio * ratio : ratio;
}

FUNCTION R with_power(R sum, R x) {
    return ORDER == 2 ? fma(x, x, sum) : sum + fabs(x);
}

/* In units. */
FUNCTION R norm_of(R extent, R sum) {
    return ORDER == 2 ? sqrt(sum) : ORDER == 1 || sum != sum ? sum : extent / unit_of(extent);
}

/* eps is added to the sum of squares if EPS_INSIDE, and is otherwise the least divisor. */
#define EPS REAL(R, p.eps)
#define SIZE norm_of(extent, EPS_INSIDE ? sums[0] + EPS * scale * scale : sums[0])
#define DIVISOR (EPS_INSIDE ? size : OF(maximum)(size, EPS * scale))

#ifdef ENTRY_normalize_backward
#define ARRAYS_HELD 2
#define SUMS 2
#define TAKE_INPUTS TAKE(x, T, LINE_OF(x), 0) TAKE(y, T, LINE_OF(y), 0)
#define ADD_TERMS(j, scale)                                                                        \
    terms[0] = with_power(terms[0], x[j] * scale), terms[1] = fma(x[j] * scale, y[j], terms[1])

/* y is the gradient. */
LINE_KERNEL(normalize_backward) {
    MEASURE_LINE(REAL(R, p.least_extent))
    R scale = BASIS(extent), size = SIZE, inverse = 1 / DIVISOR;
    R radial = EPS_INSIDE || size >= EPS * scale ? -sums[1] * inverse * inverse : 0;
    if (finishes)
        EACH_BATCH_AGAIN {
            if (!IS_HELD) {
                TAKE_INPUTS
            }
            EACH_HELD x[j] = fma(x[j] * scale, radial, y[j]) * inverse * scale;
            PUT(LINE_OF(out))
        }
}
#else
#define ARRAYS_HELD 1
#define SUMS 1
#define ADD_TERMS(j, scale) terms[0] = with_power(terms[0], x[j] * scale)
#endif

#ifdef ENTRY_line_norm
#define TAKE_INPUTS TAKE(x, T, LINE_OF(x), 0)

/* NORM is the element that the norms are written as, if they are. */
LINE_KERNEL(line_norm) {
    MEASURE_LINE(REAL(R, p.least_extent))
    R scale = BASIS(extent), size = SIZE, divisor = DIVISOR;
    if ((EPS_INSIDE || !DIVIDES) && finishes && sharer == 0 && split == 0)
        POINTER(NORM, reduced)[line] = NARROW(NORM, size * unit_of(extent));
    if (DIVIDES && finishes)
        EACH_BATCH_AGAIN {
            if (!IS_HELD)
                TAKE_INPUTS
            EACH_HELD x[j] = x[j] * scale / divisor;
            PUT(LINE_OF(out))
        }
}
#endif

#ifdef ENTRY_chunk_norms
#define TAKE_INPUTS TAKE(x, T, values, 0)

/* A group's chunk of a tensor is one line. Its norm goes to the tensor's slot, or one after it. */
KERNEL(chunk_norms, many_parameters, BUFFER(norms), ARRAYS) {
    SCRATCH(SUMS)
    FIND_CHUNK
    GLOBAL const T *values = (GLOBAL const T *)arrays[0] + offset;
    const int works = !*POINTER(const int, fault), first = 0, end = works ? (int)length : 0;
    const int held = HELD, inner = 1, packed = (size_t)values % 16 == 0 && end % WIDTH == 0;
    const int sharer = THREAD, sharer_bits = 8, stride = THREADS, sharer_mask = THREADS - 1;
    R x[HELD];
    BEGIN_SUMS(0)
    MEASURE_BATCHES
    SHARE_SUMS
    if (works && sharer == 0)
        POINTER(NORM, norms)[slot + chunk] = (NORM)norm_of(extent, sums[0]) * (NORM)unit_of(extent);
}
#endif
