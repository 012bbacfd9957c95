#include "backend/cpu/sparse.h"

enum { RUNS = 32, RUN_LENGTH = 16, FIRST_RUNS = 3 };

bool cti_looks_sparse(const float *data, int64_t rows, int64_t row_stride, int64_t columns,
                      double share) {
    /* Multiples of these two spread evenly over a square, and fall in step with no period. */
    const double down = 0.7548776662466927, across = 0.5698402909980532;
    int64_t length = cti_min(columns, RUN_LENGTH);
    int zeros = 0;
    double y = 0, x = 0;
    for (int run = 0; run < RUNS; run++) {
        if (run == FIRST_RUNS && zeros == 0)
            return false;
        y += y + down < 1 ? down : down - 1;
        x += x + across < 1 ? across : across - 1;
        const float *values = data + (int64_t)(y * (double)rows) * row_stride +
                              (int64_t)(x * (double)(columns - length));
        for (int64_t i = 0; i < length; i++)
            zeros += values[i] == 0;
    }
    return zeros > (1 - share) * (double)(RUNS * length);
}
