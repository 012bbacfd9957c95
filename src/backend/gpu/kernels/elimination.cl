/* Every kernel works in place on a batch of float64 matrices. For each of them, `pivots` and `info`
 * are LAPACK's, and `results` has the fraction and the exponent of the determinant, then the
 * determinant, its sign and the logarithm of its magnitude. */
#define ELIMINATION(name)                                                                          \
    KERNEL(name, elimination_parameters, BUFFER(work), BUFFER(pivots), BUFFER(info),               \
           BUFFER(results))
#define AT(part, i, j)                                                                             \
    POINTER(double, work)[matrix * p.entries + p.part.start + (i)*p.part.down + (j)*p.part.across]
#define RESULT(number) POINTER(double, results)[(number) * p.matrices + matrix]

#if defined(ENTRY_substitute)
/* Solves left x = target, for a lower triangle. `option` says that its diagonal is all ones. */
ELIMINATION(substitute) {
    BEGIN;
    FOR_EACH(item, p.matrices * p.columns.size) {
        i64 matrix = item, j = split_off(&matrix, p.columns);
        for (i64 i = 0; i < p.depth; i++) {
            double x = AT(target, i, j);
            for (i64 k = 0; k < i; k++)
                x -= AT(left, i, k) * AT(target, k, j);
            AT(target, i, j) = p.option ? x : x / AT(left, i, i);
        }
    }
}

#elif defined(ENTRY_subtract_product)
ELIMINATION(subtract_product) {
    BEGIN;
    FOR_EACH(item, p.matrices * p.rows.size * p.columns.size) {
        i64 matrix = item, j = split_off(&matrix, p.columns), i = split_off(&matrix, p.rows);
        double x = AT(target, i, j);
        for (i64 k = 0; k < p.depth; k++)
            x -= AT(left, i, k) * AT(right, k, j);
        AT(target, i, j) = x;
    }
}

#elif defined(ENTRY_factor_corner)
/* Cholesky's method on the upper triangle of the panel's corner. */
ELIMINATION(factor_corner) {
    BEGIN;
    FOR_EACH(matrix, p.matrices) {
        i32 info = p.first > 0 ? POINTER(i32, info)[matrix] : 0;
        for (i64 i = p.first, end = p.first + p.depth; i < end && info == 0; i++) {
            double root = 0;
            for (i64 j = i; j < end && info == 0; j++) {
                double x = AT(target, i, j);
                for (i64 k = p.first; k < i; k++)
                    x -= AT(target, k, i) * AT(target, k, j);
                info = j > i || x > 0 ? 0 : (i32)i + 1;
                root = j > i ? root : sqrt(x);
                AT(target, i, j) = info != 0 ? x : j > i ? x / root : root;
            }
        }
        POINTER(i32, info)[matrix] = info;
        if (info != 0 && p.is_checked)
            RAISE(CTI_NOT_POSITIVE_DEFINITE, matrix, p.is_batch, 0);
    }
}

#elif defined(ENTRY_factor_panel)
/* Gaussian elimination in the panel's columns, which swaps whole rows. 2^lane_bits threads share a
 * matrix. */
ELIMINATION(factor_panel) {
    SHARED double peaks[THREADS];
    SHARED int places[THREADS];
    int lanes = 1 << p.lane_bits, lane = THREAD & (lanes - 1);
    i64 matrix = ITEM >> p.lane_bits, end = p.first + p.depth;
    i64 rows = matrix < p.matrices && !*POINTER(const int, fault) ? p.rows.size : 0;
    for (i64 i = p.first; i < end; i++) {
        int best = (int)i;
        double peak = rows ? fabs(AT(target, i, i)) : 0;
        for (i64 row = i + 1 + lane; row < rows; row += lanes) {
            double magnitude = fabs(AT(target, row, i));
            best = magnitude > peak ? (int)row : best;
            peak = magnitude > peak ? magnitude : peak;
        }
        peaks[THREAD] = peak;
        places[THREAD] = best;
        BARRIER();
        for (int k = THREAD - lane; k < THREAD - lane + lanes; k++) {
            if (peaks[k] > peak || (peaks[k] == peak && places[k] < best)) {
                peak = peaks[k];
                best = places[k];
            }
        }
        if (rows && lane == 0)
            POINTER(i32, pivots)[matrix * p.steps + i] = best + 1;
        for (i64 j = lane; j < p.columns.size && rows && best != i; j += lanes) {
            double kept = AT(target, i, j);
            AT(target, i, j) = AT(target, best, j);
            AT(target, best, j) = kept;
        }
        BARRIER();
        for (i64 row = i + 1 + lane; row < rows && peak != 0; row += lanes) {
            double factor = AT(target, row, i) / AT(target, i, i);
            AT(target, row, i) = factor;
            for (i64 j = i + 1; j < end; j++)
                AT(target, row, j) -= factor * AT(target, i, j);
        }
        BARRIER();
    }
}

#elif defined(ENTRY_read_diagonal)
/* With `option`, a pivot of 0 is moved by far less than the rounding of the entries of `left`. */
ELIMINATION(read_diagonal) {
    BEGIN;
    FOR_EACH(matrix, p.matrices) {
        int info = 0, exponent = 0;
        double fraction = 1, nudge = 1.4916681462400413e-154;
        for (i64 i = 0; i < p.steps; i++) {
            double pivot = AT(target, i, i);
            if (pivot == 0 && info == 0) {
                info = (int)i + 1;
                for (i64 j = 0; j < p.steps && p.option; j++)
                    for (i64 k = 0; k < p.steps; k++)
                        nudge = fmax(nudge, fabs(AT(left, j, k)) * 2.168404344971009e-19);
            }
            if (pivot == 0 && p.option)
                AT(target, i, i) = pivot = nudge;
            int shift = 0;
            fraction *= POINTER(const i32, pivots)[matrix * p.steps + i] == i + 1 ? pivot : -pivot;
            if (fabs(fraction) < INFINITY)
                fraction = frexp(fraction, &shift);
            exponent += shift;
        }
        RESULT(0) = fraction;
        RESULT(1) = exponent;
        RESULT(2) = ldexp(fraction, exponent);
        RESULT(3) = (fraction > 0) - (fraction < 0);
        RESULT(4) = log(fabs(2 * fraction)) + (exponent - 1) * 0.6931471805599453;
        POINTER(i32, info)[matrix] = info;
        if (info != 0 && p.is_checked)
            RAISE(CTI_SINGULAR, matrix, p.is_batch, 0);
    }
}

#elif defined(ENTRY_set_entries)
ELIMINATION(set_entries) {
    BEGIN;
    FOR_EACH(item, p.matrices * p.rows.size * p.columns.size) {
        i64 matrix = item, j = split_off(&matrix, p.columns), i = split_off(&matrix, p.rows);
        if (p.option == TIMES_DETERMINANT)
            AT(target, i, j) = ldexp(AT(target, i, j) * RESULT(0), (int)RESULT(1));
        else if (p.option == SET_IDENTITY || j < i)
            AT(target, i, j) = i == j ? 1 : 0;
    }
}

#else
KERNEL(order_rows, elimination_parameters, BUFFER(pivots), BUFFER(output)) {
    BEGIN;
    FOR_EACH(matrix, p.matrices) {
        GLOBAL i64 *order = POINTER(i64, output) + matrix * p.entries;
        for (i64 i = 0; i < p.entries; i++)
            order[i] = i;
        for (i64 i = 0; i < p.steps; i++) {
            i64 pivot = POINTER(const i64, pivots)[matrix * p.steps + i];
            if (pivot < 1 || pivot > p.entries) {
                RAISE(CTI_BAD_PIVOT, matrix, p.is_batch, 0);
                break;
            }
            i64 kept = order[i];
            order[i] = order[pivot - 1];
            order[pivot - 1] = kept;
        }
    }
}
#endif
