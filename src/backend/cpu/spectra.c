/* Eigenvalues of symmetric matrices, singular values, and the matrix exponential.
 *
 * For the first two, reflections leave a band of a diagonal `d` and its neighbour `e`, and QR steps
 * with implicit shifts then wear `e` away (Golub and Van Loan, Matrix Computations, 8.3 and 8.6).
 * Vectors are kept as rows, which have no columns if only the values are wanted. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/reflectors.h"
#include "base/memory.h"
#include "base/numbers.h"
#include <float.h>
#include <math.h>

enum { MAX_STEPS_PER_VALUE = 40 };

#define NOT_CONVERGED "is not finite, so the algorithm failed to converge"

typedef struct band {
    int64_t size;
    double *d, *e;
    cti_block left, right;                  /* dense */
    cti_rotation *left_turns, *right_turns; /* of one step, by the first of their two rows */
} band;

/* The rotation that takes (*x, y) to (its length, 0). That length replaces *x. */
static cti_rotation rotation_onto_first(double *x, double y) {
    double scale = fabs(*x) + fabs(y) < 0x1p-450 ? 0x1p600 : 1; /* so that no square vanishes */
    double first = *x * scale, second = y * scale, length = sqrt(first * first + second * second);
    *x = scale == 1 ? length : length * 0x1p-600;
    return length == 0 ? (cti_rotation){1, 0} : (cti_rotation){first / length, second / length};
}

static void rotate_rows(cti_rotation turn, cti_block vectors, int64_t first, int64_t second) {
    if (vectors.columns > 0)
        cti_rotate(turn, cti_entry(vectors, first, 0), cti_entry(vectors, second, 0),
                   vectors.columns);
}

static void sweep_rows(const cti_rotation *turns, cti_block vectors, int64_t first, int64_t last) {
    if (vectors.columns > 0)
        CTI_PICK_ISA(cti_vector_loops)
            ->sweep(turns + first, last - first, cti_entry(vectors, first, 0), vectors.columns);
}

/* The eigenvalue of [a b; b c] that is nearer to c. */
static double wilkinson_shift(double a, double b, double c) {
    double half = (a - c) / 2;
    return b == 0 ? c : c - b / (half + copysign(hypot(half, b), half)) * b;
}

/* Brings the greatest magnitude near 1 by a power of 2, and returns what undoes that. */
static ct_status normalize(cti_block a, double *scale) {
    double peak = cti_block_peak(a);
    if (!isfinite(peak))
        return CT_ERROR_LINALG;
    *scale = ldexp(1, ilogb(fmax(peak, DBL_MIN)));
    cti_scale_block(a, 1 / *scale);
    return CT_OK;
}

static bool is_negligible(const band *b, int64_t i) {
    double beside = fabs(b->d[i]) + fabs(b->d[i + 1]);
    return fabs(b->e[i]) <= DBL_EPSILON / 2 * fmax(beside, DBL_EPSILON * DBL_EPSILON);
}

/* Takes steps on the last stretch that no negligible neighbour splits, until there is none. */
static ct_status diagonalize(const band *b, void (*step)(const band *, int64_t, int64_t)) {
    int64_t steps_left = MAX_STEPS_PER_VALUE * b->size;
    for (int64_t last = b->size - 1; last > 0;) {
        int64_t first = last;
        while (first > 0 && !is_negligible(b, first - 1))
            first--;
        if (first > 0)
            b->e[first - 1] = 0;
        if (first == last)
            last--;
        else if (steps_left-- > 0)
            step(b, first, last);
        else
            return CT_ERROR_LINALG;
    }
    return CT_OK;
}

/* `direction` is 1 to ascend, or -1. */
static void sort_values(const band *b, double direction) {
    for (int64_t i = 0; i < b->size; i++) {
        int64_t best = i;
        for (int64_t j = i + 1; j < b->size; j++)
            best = direction * b->d[j] < direction * b->d[best] ? j : best;
        cti_swap_rows(cti_dense_block(b->d, b->size, 1), i, best);
        cti_swap_rows(b->left, i, best);
        cti_swap_rows(b->right, i, best);
    }
}

/* For reflections that start one place right of the diagonal of a square matrix. */
static ct_status axes_beyond_first(cti_block axes, cti_block reflectors, const double *scales) {
    int64_t n = axes.columns;
    if (n == 0)
        return CT_OK;
    cti_fill_block(axes, 1);
    return cti_reflected_axes(cti_block_from(axes, 1, 1),
                              cti_sub_block(reflectors, 0, 1, n - 1, n - 1), scales);
}

/* ---- Symmetric matrices ---- */

/* Uses only the upper triangle, where it leaves the reflections. */
static void tridiagonalize(cti_block a, const band *b, double *scales, double *w) {
    const cti_vector_loops *loops = CTI_PICK_ISA(cti_vector_loops);
    for (int64_t i = 0; i < a.rows; i++) {
        b->d[i] = *cti_entry(a, i, i);
        int64_t n = a.rows - i - 1;
        if (n == 0)
            break;
        double *v = cti_entry(a, i, i + 1), scale = scales[i] = cti_make_reflector(v, n);
        cti_block rest = cti_block_from(a, i + 1, i + 1);
        b->e[i] = v[0];
        v[0] = 1;
        cti_fill_block(cti_dense_block(w, 1, n), 0);
        for (int64_t j = 0; j < n; j++) {
            const double *row = cti_entry(rest, j, j);
            double beyond =
                loops->spread_and_dot(w + j + 1, scale * v[j], row + 1, v + j + 1, n - j - 1);
            w[j] += scale * (row[0] * v[j] + beyond);
        }
        cti_add_multiple(w, -scale / 2 * cti_dot(w, v, n), v, n);
        for (int64_t j = 0; j < n; j++)
            loops->subtract_two(cti_entry(rest, j, j), v[j], w + j, w[j], v + j, n - j);
    }
}

static void symmetric_step(const band *b, int64_t first, int64_t last) {
    double *d = b->d, *e = b->e;
    double lead = d[first] - wilkinson_shift(d[last - 1], e[last - 1], d[last]), bulge = e[first];
    for (int64_t i = first; i < last; i++) {
        cti_rotation turn = rotation_onto_first(i == first ? &lead : &e[i - 1], bulge);
        double mix = turn.sine * (d[i + 1] - d[i]) + 2 * turn.cosine * e[i];
        d[i] += turn.sine * mix;
        d[i + 1] -= turn.sine * mix;
        e[i] = turn.cosine * mix - e[i];
        if (i + 1 < last) {
            bulge = turn.sine * e[i + 1];
            e[i + 1] *= turn.cosine;
        }
        b->left_turns[i] = turn;
    }
    sweep_rows(b->left_turns, b->left, first, last);
}

/* It fills output 1 with the vectors, if there is one. */
static ct_status eigh_one(const cti_matrix_task *task) {
    cti_block a = task->input, vectors = task->outputs[1];
    int64_t n = a.rows;
    cti_block given = task->args[1].integer ? a : cti_turned(a);
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j < i; j++)
            *cti_entry(given, i, j) = *cti_entry(given, j, i);
    band b = {.size = n, .d = task->outputs[0].data, .e = task->scratch, .left = vectors};
    double *scales = b.e + n, scale;
    b.left_turns = (cti_rotation *)(scales + 2 * n);
    CTI_TRY(normalize(a, &scale));
    tridiagonalize(a, &b, scales, scales + n);
    CTI_TRY(axes_beyond_first(vectors, a, scales));
    CTI_TRY(diagonalize(&b, symmetric_step));
    sort_values(&b, 1);
    cti_scale_block(task->outputs[0], scale);
    if (vectors.columns > 0) {
        cti_copy_block(a, cti_turned(vectors));
        cti_copy_block(vectors, a);
    }
    return CT_OK;
}

static ct_status run_eigh(const cti_arg *args, ct_tensor *const *outputs, int count) {
    cti_matrix_kernel kernel = {.run = eigh_one,
                                .flaw = NOT_CONVERGED,
                                .outputs = count,
                                .scratch = 5 * cti_input_rows(args)};
    return cti_for_each_matrix(kernel, args, outputs);
}

static ct_status eigh(const cti_arg *args, ct_tensor *const *outputs) {
    return run_eigh(args, outputs, 2);
}

static ct_status eigvalsh(const cti_arg *args, ct_tensor *const *outputs) {
    return run_eigh(args, outputs, 1);
}

/* ---- Singular values ---- */

/* `a` holds the columns of a tall matrix as its rows, and is left with the reflections for the left
 * vectors. Those for the right ones go to `across`. */
static void bidiagonalize(cti_block a, cti_block across, const band *b, double *left_scales,
                          double *right_scales, double *w) {
    for (int64_t i = 0; i < a.rows; i++) {
        double *u = cti_entry(a, i, i);
        left_scales[i] = cti_make_reflector(u, a.columns - i);
        b->d[i] = u[0];
        if (i + 1 == a.rows)
            break;
        cti_reflect_rows(cti_block_from(a, i + 1, i), u, left_scales[i]);
        cti_block rest = cti_block_from(a, i + 1, i + 1);
        double *v = cti_entry(across, i, i + 1);
        cti_copy_block(cti_dense_block(v, rest.rows, 1), cti_block_from(a, i + 1, i));
        right_scales[i] = cti_make_reflector(v, rest.rows);
        b->e[i] = v[0];
        v[0] = 1;
        cti_fill_block(cti_dense_block(w, 1, rest.columns), 0);
        for (int64_t j = 0; j < rest.rows; j++)
            cti_add_multiple(w, v[j], cti_entry(rest, j, 0), rest.columns);
        for (int64_t j = 0; j < rest.rows; j++)
            cti_add_multiple(cti_entry(rest, j, 0), -right_scales[i] * v[j], w, rest.columns);
    }
}

/* A 0 on the diagonal would stall the steps, but lets the neighbour in its row be rotated away. */
static void clear_row(const band *b, int64_t row, int64_t last) {
    double stray = b->e[row];
    b->d[row] = b->e[row] = 0;
    for (int64_t i = row + 1; i <= last; i++) {
        cti_rotation turn = rotation_onto_first(&b->d[i], stray);
        rotate_rows(turn, b->left, i, row);
        if (i < last) {
            stray = -turn.sine * b->e[i];
            b->e[i] *= turn.cosine;
        }
    }
}

static void bidiagonal_step(const band *b, int64_t first, int64_t last) {
    double *d = b->d, *e = b->e;
    for (int64_t i = first; i < last; i++)
        if (fabs(d[i]) <= DBL_EPSILON / 2 * fmax(fabs(e[i]), DBL_EPSILON)) {
            clear_row(b, i, last);
            return;
        }
    double above = last - 1 > first ? e[last - 2] : 0;
    double shift =
        wilkinson_shift(d[last - 1] * d[last - 1] + above * above, d[last - 1] * e[last - 1],
                        d[last] * d[last] + e[last - 1] * e[last - 1]);
    double lead = d[first] * d[first] - shift, bulge = d[first] * e[first];
    for (int64_t i = first; i < last; i++) {
        cti_rotation turn = rotation_onto_first(i == first ? &lead : &e[i - 1], bulge);
        cti_rotate_pair(turn, &d[i], &e[i]);
        bulge = turn.sine * d[i + 1];
        d[i + 1] *= turn.cosine;
        b->right_turns[i] = turn;

        turn = rotation_onto_first(&d[i], bulge);
        cti_rotate_pair(turn, &e[i], &d[i + 1]);
        if (i + 1 < last) {
            bulge = turn.sine * e[i + 1];
            e[i + 1] *= turn.cosine;
        }
        b->left_turns[i] = turn;
    }
    sweep_rows(b->left_turns, b->left, first, last);
    sweep_rows(b->right_turns, b->right, first, last);
}

enum { LINE = CTI_ALIGNMENT / sizeof(double) };

/* In the scratch for m by n. Rotations are quicker on rows that start a cache line. */
static int64_t vectors_start(int64_t m, int64_t n) {
    return cti_round_up(n * (m + n + 7) + m, LINE);
}

/* A wide matrix is taken as the transpose of a tall one. `u` and `vh` may be empty. */
static ct_status decompose_singular(const cti_matrix_task *task, cti_block u, cti_block values,
                                    cti_block vh) {
    bool is_wide = task->input.rows < task->input.columns;
    cti_block columns = is_wide ? task->input : cti_turned(task->input);
    cti_block left = is_wide ? vh : cti_turned(u), right = is_wide ? cti_turned(u) : vh;
    int64_t n = columns.rows, m = columns.columns;
    cti_block a = cti_dense_block(task->scratch, n, m);
    cti_block across = cti_dense_block(a.data + n * m, n, n);
    band b = {.size = n, .d = values.data, .e = across.data + n * n};
    double *left_scales = b.e + n, *right_scales = left_scales + n, *w = right_scales + n, scale;
    b.left_turns = (cti_rotation *)(w + m);
    b.right_turns = b.left_turns + n;
    b.left = cti_dense_block(task->scratch + vectors_start(m, n), left.rows, left.columns);
    b.right = cti_dense_block(task->input.data, right.rows, right.columns);
    cti_copy_block(a, columns);
    CTI_TRY(normalize(a, &scale));
    bidiagonalize(a, across, &b, left_scales, right_scales, w);
    if (left.rows > 0)
        CTI_TRY(cti_reflected_axes(b.left, a, left_scales));
    CTI_TRY(axes_beyond_first(b.right, across, right_scales));
    CTI_TRY(diagonalize(&b, bidiagonal_step));
    for (int64_t i = 0; i < n; i++) {
        cti_scale_block(cti_sub_block(b.right, i, 0, 1, right.columns), copysign(1, b.d[i]));
        b.d[i] = fabs(b.d[i]) * scale;
    }
    sort_values(&b, -1);
    cti_copy_block(left, b.left);
    cti_copy_block(right, b.right);
    return CT_OK;
}

static ct_status svd_one(const cti_matrix_task *task) {
    return decompose_singular(task, task->outputs[0], task->outputs[1], task->outputs[2]);
}

static ct_status svdvals_one(const cti_matrix_task *task) {
    return decompose_singular(task, (cti_block){0}, task->outputs[0], (cti_block){0});
}

static ct_status run_svd(const cti_arg *args, ct_tensor *const *outputs, bool with_vectors) {
    int64_t m = cti_max(cti_input_rows(args), cti_input_columns(args));
    int64_t n = cti_min(cti_input_rows(args), cti_input_columns(args));
    int64_t vectors = !with_vectors ? 0 : args[1].integer ? m : n;
    cti_matrix_kernel kernel = {.run = with_vectors ? svd_one : svdvals_one,
                                .flaw = NOT_CONVERGED,
                                .outputs = with_vectors ? 3 : 1,
                                .scratch = vectors_start(m, n) + m * vectors};
    return cti_for_each_matrix(kernel, args, outputs);
}

static ct_status linalg_svd(const cti_arg *args, ct_tensor *const *outputs) {
    return run_svd(args, outputs, true);
}

static ct_status svdvals(const cti_arg *args, ct_tensor *const *outputs) {
    return run_svd(args, outputs, false);
}

/* ---- The exponential: a Taylor series of the halved matrix, squared once for each halving ---- */

static ct_status matrix_exp_one(const cti_matrix_task *task) {
    enum { DEGREE = 18 }; /* 1 / 19! is under the rounding of a double */
    cti_block a = task->input, result = task->outputs[0];
    cti_block product = cti_dense_block(task->scratch, a.rows, a.rows);
    double norm = 0;
    for (int64_t i = 0; i < a.rows; i++) {
        double sum = 0;
        for (int64_t j = 0; j < a.rows; j++)
            sum += fabs(*cti_entry(a, i, j));
        norm = fmax(norm, sum);
    }
    int halvings = norm > 1 && isfinite(norm) ? ilogb(norm) + 1 : 0;
    cti_scale_block(a, isfinite(norm) ? ldexp(1, -halvings) : NAN);
    cti_fill_block(result, 1);
    for (int k = DEGREE; k > 0; k--) {
        CTI_TRY(cti_multiply(product, a, result));
        cti_fill_block(result, 1);
        cti_add_multiple(result.data, 1.0 / k, product.data, a.rows * a.rows);
    }
    for (int i = 0; i < halvings; i++) {
        CTI_TRY(cti_multiply(product, result, result));
        cti_copy_block(result, product);
    }
    return CT_OK;
}

static ct_status matrix_exp(const cti_arg *args, ct_tensor *const *outputs) {
    int64_t n = cti_input_rows(args);
    cti_matrix_kernel kernel = {.run = matrix_exp_one, .outputs = 1, .scratch = n * n};
    return cti_for_each_matrix(kernel, args, outputs);
}

const cti_kernel cti_cpu_spectra_kernels[] = {
    {"eigh", NULL, eigh},       {"eigvalsh", NULL, eigvalsh},     {"linalg_svd", NULL, linalg_svd},
    {"svdvals", NULL, svdvals}, {"matrix_exp", NULL, matrix_exp}, {0},
};
