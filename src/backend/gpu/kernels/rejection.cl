/* `second` is the key, or without DRAW the draws whose slopes are wanted. */
KERNEL(reject, rejection_parameters, BUFFER(first), BUFFER(second), BUFFER(output)) {
    BEGIN;
    FOR_EACH(i, p.count) {
        double parameter = POINTER(const double, first)[i * p.first_stride];
        if (!(parameter < INFINITY &&
              (parameter > 0 || (parameter == 0 && FLAW == CTI_BAD_RATE)))) {
            RAISE_WITH_REAL(FLAW, parameter);
            continue;
        }
#ifdef DRAW
        GLOBAL const u64 *key = POINTER(const u64, second);
        word_stream s = {key[0], key[p.second_stride], (u64)i << STREAM_BITS, 0, 0};
        POINTER(double, output)[i] = DRAW(&s, parameter);
#else
        double drawn = POINTER(const double, second)[i * p.second_stride];
        POINTER(double, output)[i] = gamma_slope(parameter, drawn);
#endif
    }
}
