FUNCTION i64 line_start(i64 line, i64 length, cti_divisor inner) {
    i64 column = split_off(&line, inner);
    return line * length * inner.size + column;
}

#ifdef ENTRY_sort_tiles
/* A tile is one run, or several short lines. An entry stays with its thread, and finds its place in
 * each merge by bisecting the other half. Padding comes last, since the sort is stable. */
KERNEL(sort_tiles, sort_parameters, BUFFER(input), BUFFER(keys), BUFFER(positions)) {
    SHARED u64 tile[SORTED_TILE];
    i64 lines = *POINTER(const int, fault) ? 0 : p.lines;
    u64 key[SORTED_EACH];
    int place[SORTED_EACH];
    UNROLL for (int k = 0; k < SORTED_EACH; k++) {
        place[k] = k * THREADS + THREAD;
        i64 line = (GROUP * SORTED_TILE + place[k]) >> p.span_bits;
        i64 position = split_off(&line, p.runs) * p.span + (place[k] & (p.span - 1));
        key[k] = LAST_KEY;
        if (line < lines && position < p.length) {
            i64 at = line_start(line, p.length, p.input_inner) + position * p.input_inner.size;
            key[k] = key_of(load_bits(POINTER(const char, input), at, p.order.bytes), p.order);
        }
    }
    for (int width = 1; width < (int)p.span; width *= 2) {
        UNROLL for (int k = 0; k < SORTED_EACH; k++) tile[place[k]] = key[k];
        BARRIER();
        int before[SORTED_EACH] = {0};
        for (int step = width; step > 0; step >>= 1) {
            int stride = step > 1 ? step >> 1 : 1;
            UNROLL for (int k = 0; k < SORTED_EACH; k++) {
                u64 met = tile[((place[k] & -width) ^ width) + before[k] + stride - 1];
                before[k] += met < key[k] || (met == key[k] && place[k] & width) ? stride : 0;
            }
        }
        UNROLL for (int k = 0; k < SORTED_EACH; k++) place[k] = (place[k] & ~width) + before[k];
        BARRIER();
    }
    UNROLL for (int k = 0; k < SORTED_EACH; k++) {
        i64 origin = k * THREADS + THREAD, line = (GROUP * SORTED_TILE + origin) >> p.span_bits;
        i64 run = split_off(&line, p.runs), position = run * p.span + (origin & (p.span - 1));
        i64 rank = place[k] & (p.span - 1);
        if (line < lines && position < p.length && rank < p.kept) {
            i64 at = line_start(line, p.room, p.inner) + (run * p.kept + rank) * p.inner.size;
            POINTER(i64, positions)[at] = position;
            if (p.writes_keys)
                POINTER(u64, keys)[at] = key[k];
        }
    }
}
#endif

#ifdef ENTRY_merge_runs
/* A thread finds where its piece of the result starts in both runs, and merges from there. */
KERNEL(merge_runs, sort_parameters, BUFFER(earlier_keys), BUFFER(earlier_positions), BUFFER(keys),
       BUFFER(positions)) {
    BEGIN;
    FOR_EACH(item, p.lines * p.runs.size * p.pieces.size) {
        i64 line = item, first = split_off(&line, p.pieces) * MERGED_EACH;
        i64 run = split_off(&line, p.runs), left = p.length - run * p.span;
        i64 a_count = LEAST(left, p.earlier_kept);
        i64 b_count = GREATEST(LEAST(left - p.span / 2, p.earlier_kept), 0);
        i64 end = LEAST(LEAST(a_count + b_count, p.kept), first + MERGED_EACH);
        if (first >= end)
            continue;
        i64 start = line * p.earlier_room + 2 * run * p.earlier_kept;
        GLOBAL const u64 *a = POINTER(const u64, earlier_keys) + start, *b = a + p.earlier_kept;
        i64 i = GREATEST(first - b_count, 0);
        for (i64 high = LEAST(first, a_count); i < high;) {
            i64 middle = (i + high) >> 1;
            if (a[middle] <= b[first - 1 - middle])
                i = middle + 1;
            else
                high = middle;
        }
        i64 at = line_start(line, p.room, p.inner) + (run * p.kept + first) * p.inner.size;
        for (i64 k = first; k < end; k++, at += p.inner.size) {
            int takes_a = k - i >= b_count || (i < a_count && a[i] <= b[k - i]);
            i64 from = takes_a ? i : p.earlier_kept + k - i;
            i += takes_a;
            POINTER(i64, positions)[at] = POINTER(const i64, earlier_positions)[start + from];
            if (p.writes_keys)
                POINTER(u64, keys)[at] = a[from];
        }
    }
}
#endif

#ifdef ENTRY_bisect
KERNEL(bisect, bisect_parameters, BUFFER(sorted), BUFFER(values), BUFFER(output)) {
    BEGIN;
    FOR_EACH(i, p.count) {
        u64 key = key_of(load_bits(POINTER(const char, values), i, p.order.bytes), p.order);
        i64 first = quotient(i, p.values_per_line) * p.length, low = 0;
        for (i64 left = p.length; left > 0; left >>= 1) {
            i64 at = first + low + (left >> 1);
            u64 met = key_of(load_bits(POINTER(const char, sorted), at, p.order.bytes), p.order);
            low += met < key || (p.right && met == key) ? left - (left >> 1) : 0;
        }
        POINTER(i64, output)[i] = low;
    }
}
#endif
