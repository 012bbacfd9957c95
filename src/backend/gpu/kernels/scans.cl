/* Declares where a thread's piece is: `start` is the first element of its line. */
#define FIND_PIECE(item)                                                                           \
    i64 outer = (item), column = split_off(&outer, p.inner), piece = split_off(&outer, p.pieces);  \
    i64 inner = p.inner.size, start = outer * p.length * inner + column

#define RANK_AT(position)                                                                          \
    rank_of(load_bits(POINTER(const char, input),                                                  \
                      (outer * p.input_length + (position)) * inner + column, BYTES),              \
            p.order)

#if IS_FLOAT
typedef WIDEST wide;
#else
typedef u64 wide;
#endif

#if defined(ENTRY_count_up)
KERNEL(count_up, i64, BUFFER(output)) {
    BEGIN;
    FOR_EACH(i, p) {
        POINTER(i64, output)[i] = i;
    }
}

#elif defined(ENTRY_scan_sums)
typedef PACK(T, 8) eight;

/* `totals` is written, or else it holds its own running sums. `output` may be `input`. */
KERNEL(scan_sums, scan_parameters, BUFFER(input), BUFFER(totals), BUFFER(output)) {
    BEGIN;
    FOR_EACH(item, p.count) {
        FIND_PIECE(item);
        i64 first = piece * p.piece_length, end = LEAST(first + p.piece_length, p.length);
        wide sum = piece > 0 && !p.gives_totals ? POINTER(const wide, totals)[item - inner] : 0;
        for (i64 i = first; i < end; i += 8) {
            i64 at = start + i * inner;
            int is_packed = p.is_aligned && inner == 1 && (at & 7) == 0 && i + 8 <= end;
            eight x;
            if (is_packed) {
                x = POINTER(const eight, input)[at >> 3];
            } else {
                UNROLL for (int k = 0; k < 8; k++) {
                    x.at[k] = i + k < end ? POINTER(const T, input)[at + k * inner] : 0;
                }
            }
            UNROLL for (int k = 0; k < 8; k++) {
                sum += (wide)WIDEN(T, x.at[k]);
                x.at[k] = NARROW(T, (VALUE(T))sum);
            }
            if (p.gives_totals)
                continue;
            if (is_packed) {
                POINTER(eight, output)[at >> 3] = x;
            } else {
                UNROLL for (int k = 0; k < 8; k++) {
                    if (i + k < end)
                        POINTER(T, output)[at + k * inner] = x.at[k];
                }
            }
        }
        if (p.gives_totals)
            POINTER(wide, totals)[item] = sum;
    }
}

#elif defined(ENTRY_scan_extremes)
/* The same for positions in the input, which passes after the first read from `output`. */
KERNEL(scan_extremes, scan_parameters, BUFFER(input), BUFFER(totals), BUFFER(output)) {
    BEGIN;
    FOR_EACH(item, p.count) {
        FIND_PIECE(item);
        i64 first = piece * p.piece_length, end = LEAST(first + p.piece_length, p.length);
        int continues = piece > 0 && !p.gives_totals;
        i64 winner = continues ? POINTER(const i64, totals)[item - inner] : 0;
        u64 best = continues ? RANK_AT(winner) : 0;
        for (i64 i = first; i < end; i++) {
            i64 position = p.is_first ? i : POINTER(const i64, output)[start + i * inner];
            u64 rank = RANK_AT(position);
            winner = rank >= best ? position : winner;
            best = GREATEST(rank, best);
            if (!p.gives_totals)
                POINTER(i64, output)[start + i * inner] = winner;
        }
        if (p.gives_totals)
            POINTER(i64, totals)[item] = winner;
    }
}

#elif defined(ENTRY_find_extremes)
/* The pieces of a line are interleaved, so that neighbouring threads read neighbours. */
KERNEL(find_extremes, scan_parameters, BUFFER(input), BUFFER(candidates), BUFFER(output)) {
    BEGIN;
    FOR_EACH(item, p.count) {
        FIND_PIECE(item);
        i64 winner = p.input_length;
        u64 best = 0;
        _Pragma("unroll 4") for (i64 i = piece; i < p.length; i += p.pieces.size) {
            i64 position = p.is_first ? i : POINTER(const i64, candidates)[start + i * inner];
            u64 rank = RANK_AT(position);
            winner = rank > best || (rank == best && position < winner) ? position : winner;
            best = GREATEST(rank, best);
        }
        POINTER(i64, output)[item] = winner;
    }
}

#elif defined(ENTRY_recur)
/* A line is one piece: a product of many factors could overflow where no step does. */
KERNEL(recur, scan_parameters, BUFFER(factors), BUFFER(terms), BUFFER(output)) {
    BEGIN;
    FOR_EACH(item, p.count) {
        FIND_PIECE(item);
        GLOBAL const T *RESTRICT factors = POINTER(const T, factors);
        GLOBAL const T *RESTRICT terms = POINTER(const T, terms);
        GLOBAL T *RESTRICT output = POINTER(T, output);
        i64 step = p.reverse ? -inner : inner, at = start + (p.reverse ? p.length - 1 : 0) * inner;
        i64 lag = (outer + !p.reverse) * inner; /* a line has one factor fewer */
        wide sum = (wide)LOAD(T, terms, at);
        output[at] = terms[at];
        _Pragma("unroll 4") for (i64 i = 1; i < p.length; i++) {
            at += step;
            sum = sum * (wide)LOAD(T, factors, at - lag) + (wide)LOAD(T, terms, at);
            STORE(T, output, at, (VALUE(T))sum);
        }
    }
}

#else
/* Counts the true elements of each piece, or lists them once `totals` has its running sums. */
KERNEL(list_mask, mask_parameters, BUFFER(mask), BUFFER(totals), BUFFER(output)) {
    BEGIN;
    GLOBAL i64 *totals = POINTER(i64, totals);
    FOR_EACH(piece, p.pieces) {
        if (!p.gives_totals && totals[p.pieces - 1] != p.expected) {
            RAISE(CTI_BAD_MASK_COUNT, totals[p.pieces - 1], 0, p.expected);
            return;
        }
        i64 found = piece > 0 && !p.gives_totals ? totals[piece - 1] : 0;
        i64 end = LEAST((piece + 1) * p.piece_length, p.count);
        for (i64 i = piece * p.piece_length; i < end; i++) {
            if (!POINTER(const b8, mask)[i])
                continue;
            i64 rest = i;
            for (int axis = p.gives_totals ? -1 : p.rank - 1; axis >= 0; axis--)
                POINTER(i64, output)[found * p.rank + axis] = split_off(&rest, p.shape[axis]);
            found++;
        }
        if (p.gives_totals)
            totals[piece] = found;
    }
}
#endif
