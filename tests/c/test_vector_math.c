/* The float opcodes that round, against the C library in a higher precision. */
#include "loop_support.h"

#include <float.h>

typedef long double wide;

enum { SAMPLES = 12007 };

static const double edges[] = {
    0,
    0x1p-1074,
    0x1p-1022,
    0x1p-149,
    0x1p-126,
    1e-20,
    0.25,
    0.5,
    0.625,
    1 - 0x1p-24,
    1,
    1 + 0x1p-23,
    1.5,
    M_PI_2,
    2,
    2.5,
    3,
    M_PI,
    10,
    14.2,
    37.6,
    87.3,
    88.72,
    88.73,
    89.4,
    91.5,
    103.9,
    127.99,
    128,
    149.5,
    252.898208,
    708.4,
    709.78,
    709.79,
    710.4,
    745.1,
    1023.99,
    1074.5,
    24999,
    25001,
    0x1p23 - 0.5,
    0x1p23 + 1,
    0x1p52 - 0.5,
    0x1p52 + 1,
    1e22,
    FLT_MAX,
    DBL_MAX,
    INFINITY,
    NAN,
};
enum { SIGNED_EDGES = 2 * CTI_COUNT(edges) };

static double signed_edge(int64_t number) {
    return number % 2 ? -edges[number / 2] : edges[number / 2];
}

/* All pairs of edge values, as far as two operands go, and then values of every size. */
static ct_tensor *samples(ct_dtype dtype, int operand, int arity) {
    int64_t count = SAMPLES + (arity - 1) * SIGNED_EDGES * SIGNED_EDGES;
    ct_tensor *tensor = cti_tensor_empty(dtype, 1, &count);
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = random_bits();
        if (i < count - SAMPLES + SIGNED_EDGES)
            cti_store_float(element_at(tensor, i), dtype,
                            signed_edge((operand ? i / SIGNED_EDGES : i) % SIGNED_EDGES));
        else if (i % 4 == 0)
            memcpy(element_at(tensor, i), &bits, cti_itemsize(dtype));
        else
            cti_store_float(
                element_at(tensor, i), dtype,
                ldexp(random_between(-1, 1), (int)random_below(i % 4 == 1 ? 12 : 5) - 1));
    }
    return tensor;
}

static wide ulp_of(wide value, ct_dtype dtype) {
    int digits = dtype == CT_FLOAT32 ? FLT_MANT_DIG : DBL_MANT_DIG;
    int least = dtype == CT_FLOAT32 ? FLT_MIN_EXP : DBL_MIN_EXP;
    return ldexpl(1, (int)cti_max(value == 0 ? least : ilogbl(value) + 1, least) - digits);
}

/* An exact zero must have the right sign. */
static bool is_close(double actual, wide exact, ct_dtype dtype, double ulps, wide absolute) {
    if (isnan(exact) || isnan(actual))
        return isnan(exact) && isnan(actual);
    if (isinf(actual) || isinf(exact))
        return actual == (dtype == CT_FLOAT32 ? (double)(float)exact : (double)exact);
    if (exact == 0 && actual == 0 && absolute == 0)
        return !signbit(exact) == !signbit(actual);
    return fabsl(actual - exact) <= fmaxl(ulps * ulp_of(exact, dtype), absolute);
}

/* ---- References ---- */

static wide rsqrt_of(wide x) {
    return 1 / sqrtl(x);
}

static wide sigmoid_of(wide x) {
    return 1 / (1 + expl(-x));
}

static wide normal_distribution(wide x) {
    return erfcl(-x * sqrtl(0.5L)) / 2;
}

static wide gelu_argument(wide x) {
    return sqrtl(8 / acosl(-1)) * (x + 0.044715L * x * x * x);
}

/* x times a factor that vanishes faster than x grows. */
static wide damped(wide x, wide factor) {
    return factor == 0 ? copysignl(0, x) : x * factor;
}

static wide silu_of(wide x) {
    return damped(x, sigmoid_of(x));
}

static wide gelu_of(wide x) {
    return damped(x, normal_distribution(x));
}

static wide gelu_tanh_of(wide x) {
    return damped(x, sigmoid_of(gelu_argument(x)));
}

static wide silu_slope(wide x) {
    return sigmoid_of(x) + damped(x, sigmoid_of(x) * sigmoid_of(-x));
}

static wide gelu_slope(wide x) {
    return normal_distribution(x) + damped(x, expl(-x * x / 2) / sqrtl(2 * acosl(-1)));
}

static wide gelu_tanh_slope(wide x) {
    wide z = gelu_argument(x), growth = sqrtl(8 / acosl(-1)) * (x + 3 * 0.044715L * x * x * x);
    return sigmoid_of(z) + damped(growth, sigmoid_of(z) * sigmoid_of(-z));
}

static wide tanh_slope(wide y) {
    return 1 - y * y;
}

static wide sigmoid_slope(wide y) {
    return y * (1 - y);
}

/* ---- Tests ---- */

/* Takes over the references to the operands. `b` may be NULL. */
static ct_tensor *begin_opcode(program *p, cti_opcode opcode, ct_dtype dtype, ct_tensor *a,
                               ct_tensor *b) {
    begin_program(p, 1, (b && b->layout.rank > 0 ? b : a)->layout.shape, 0);
    int first = emit_load(p, a, dtype), second = b ? emit_load(p, b, dtype) : 0;
    return new_output(p, dtype, emit(p, opcode, dtype, first, second, 0), CTI_STORE, false);
}

static wide exact[SAMPLES + SIGNED_EDGES * SIGNED_EDGES], slack[CTI_COUNT(exact)];

/* Runs the program against `exact`, to within `ulps` or `slack`, and ends it. */
static void check_results(program *p, double ulps) {
    const ct_tensor *results = p->outputs[0], *last = p->inputs[p->loop.input_count - 1];
    FOR_EACH_ISA {
        assert_ok(run_program(p));
        for (int64_t i = 0; i < results->numel; i++)
            if (!is_close(value_at(results, i), exact[i], results->layout.dtype, ulps, slack[i]))
                fail_msg("opcode %d of %s %.17g (and %.17g) on %s is %.17g, not %.17Lg",
                         p->instructions[p->results[0].value].opcode, CTI_DTYPE(results),
                         value_at(p->inputs[0], i), value_at(last, i), ct_get_isa(),
                         value_at(results, i), exact[i]);
    }
    memset(slack, 0, sizeof slack);
    end_program(p);
}

static const struct {
    wide (*reference)(wide);
    cti_opcode opcode;
    double ulps;
} functions[] = {
    {floorl, CTI_FLOOR, 0},       {ceill, CTI_CEIL, 0},   {truncl, CTI_TRUNC, 0},
    {nearbyintl, CTI_ROUND, 0},   {sqrtl, CTI_SQRT, 0.5}, {expl, CTI_EXP, 2},
    {logl, CTI_LOG, 2},           {tanhl, CTI_TANH, 2},   {rsqrt_of, CTI_RSQRT, 2},
    {exp2l, CTI_EXP2, 4},         {expm1l, CTI_EXPM1, 4}, {log2l, CTI_LOG2, 4},
    {log10l, CTI_LOG10, 4},       {log1pl, CTI_LOG1P, 4}, {sinl, CTI_SIN, 4},
    {cosl, CTI_COS, 4},           {tanl, CTI_TAN, 4},     {asinl, CTI_ASIN, 4},
    {acosl, CTI_ACOS, 4},         {atanl, CTI_ATAN, 4},   {sinhl, CTI_SINH, 4},
    {coshl, CTI_COSH, 4},         {erfl, CTI_ERF, 4},     {erfcl, CTI_ERFC, 4},
    {sigmoid_of, CTI_SIGMOID, 4}, {gelu_of, CTI_GELU, 4}, {gelu_tanh_of, CTI_GELU_TANH, 4},
    {silu_of, CTI_SILU, 4},
};

/* The last dtype for which long double is a higher precision. */
static const ct_dtype widest = LDBL_MANT_DIG > DBL_MANT_DIG ? CT_FLOAT64 : CT_FLOAT32;

static void functions_keep_their_bounds(void **state) {
    (void)state;
    for (ct_dtype dtype = CT_FLOAT32; dtype <= widest; dtype++) {
        for (int f = 0; f < CTI_COUNT(functions); f++) {
            program p;
            begin_opcode(&p, functions[f].opcode, dtype, samples(dtype, 0, 1), NULL);
            for (int64_t i = 0; i < SAMPLES; i++) {
                wide x = value_at(p.inputs[0], i);
                exact[i] = functions[f].reference(x);
            }
            check_results(&p, functions[f].ulps);
        }
    }
}

static void slopes_keep_their_bounds(void **state) {
    (void)state;
    static const struct {
        wide (*reference)(wide);
        cti_opcode opcode;
    } slopes[] = {
        {silu_slope, CTI_SILU_BACKWARD},           {gelu_slope, CTI_GELU_BACKWARD},
        {gelu_tanh_slope, CTI_GELU_TANH_BACKWARD}, {tanh_slope, CTI_TANH_BACKWARD},
        {sigmoid_slope, CTI_SIGMOID_BACKWARD},
    };
    for (ct_dtype dtype = CT_FLOAT32; dtype <= widest; dtype++) {
        for (int f = 0; f < CTI_COUNT(slopes); f++) {
            program p;
            begin_opcode(&p, slopes[f].opcode, dtype, cti_weak_float(-1), samples(dtype, 0, 1));
            for (int64_t i = 0; i < SAMPLES; i++) {
                wide x = value_at(p.inputs[1], i);
                exact[i] = -slopes[f].reference(x);
                slack[i] = fabsl(x) < 3 ? 2 * ulp_of(1, dtype) : ulp_of(0, dtype);
            }
            check_results(&p, 8);
        }
    }
}

static void functions_of_two_keep_their_bounds(void **state) {
    (void)state;
    for (ct_dtype dtype = CT_FLOAT32; dtype <= widest; dtype++) {
        for (int is_power = 0; is_power < 2; is_power++) {
            program p;
            begin_opcode(&p, is_power ? CTI_POW : CTI_ATAN2, dtype, samples(dtype, 0, 2),
                         samples(dtype, 1, 2));
            for (int64_t i = 0; i < p.shape[0]; i++)
                exact[i] =
                    (is_power ? powl : atan2l)(value_at(p.inputs[0], i), value_at(p.inputs[1], i));
            check_results(&p, is_power ? 1 : 4);
        }
    }
}

static void powers_with_one_exponent(void **state) {
    (void)state;
    static const struct {
        double exponent, ulps;
    } cases[] = {{0, 0}, {1, 0},    {2, 0.5}, {-1, 0.5}, {0.5, 0.5},
                 {3, 2}, {-0.5, 2}, {-2, 2},  {-7, 1},   {1.25, 1}};
    for (ct_dtype dtype = CT_FLOAT32; dtype <= widest; dtype++) {
        for (int c = 0; c < CTI_COUNT(cases); c++) {
            program p;
            begin_opcode(&p, CTI_POW, dtype, samples(dtype, 0, 1),
                         cti_weak_float(cases[c].exponent));
            for (int64_t i = 0; i < SAMPLES; i++)
                exact[i] = powl(value_at(p.inputs[0], i), cases[c].exponent);
            check_results(&p, cases[c].ulps);
        }
    }
}

/* The expected values are Python's, and IEEE's where Python raises an error. */
static void divisions_follow_python(void **state) {
    (void)state;
    static const cti_opcode opcodes[] = {CTI_FLOOR_DIV, CTI_REMAINDER, CTI_TRUNC_DIV};
    static const struct {
        double a, b, results[3];
    } cases[] = {
        {7, 2, {3, 1, 3}},
        {-7, 2, {-4, 1, -3}},
        {7, -2, {-4, -1, -3}},
        {-7, -2, {3, -1, 3}},
        {6, -2, {-3, -0.0, -3}},
        {-6, 2, {-3, 0, -3}},
        {-0.0, 2, {-0.0, 0, -0.0}},
        {5.5, 0.75, {7, 0.25, 7}},
        {1, INFINITY, {0, 1, 0}},
        {-1, INFINITY, {-1, INFINITY, -0.0}},
        {1, 0, {INFINITY, NAN, INFINITY}},
        {-1, 0, {-INFINITY, NAN, -INFINITY}},
        {INFINITY, 2, {NAN, NAN, INFINITY}},
        {0, 0, {NAN, NAN, NAN}},
    };
    int64_t count = CTI_COUNT(cases);
    for (ct_dtype dtype = CT_FLOAT32; dtype <= CT_FLOAT64; dtype++) {
        for (int o = 0; o < CTI_COUNT(opcodes); o++) {
            program p;
            begin_opcode(&p, opcodes[o], dtype, cti_tensor_empty(dtype, 1, &count),
                         cti_tensor_empty(dtype, 1, &count));
            for (int64_t i = 0; i < count; i++) {
                cti_store_float(element_at(p.inputs[0], i), dtype, cases[i].a);
                cti_store_float(element_at(p.inputs[1], i), dtype, cases[i].b);
                exact[i] = cases[i].results[o];
            }
            check_results(&p, 0);
        }
    }
}

/* The nearest float to 0.1 is a little more, so it goes into 1 only nine times. */
static void floor_division_ignores_the_rounding_of_the_quotient(void **state) {
    (void)state;
    for (ct_dtype dtype = CT_FLOAT32; dtype <= CT_FLOAT64; dtype++) {
        program p;
        begin_opcode(&p, CTI_FLOOR_DIV, dtype, random_tensor(dtype, 1, (int64_t[]){1}, 1, 1, false),
                     cti_weak_float(0.1));
        exact[0] = 9;
        check_results(&p, 0);
    }
}

static void muladd_rounds_at_most_twice(void **state) {
    (void)state;
    int64_t count = 203;
    for (ct_dtype dtype = CT_FLOAT32; dtype <= widest; dtype++) {
        program p;
        begin_program(&p, 1, &count, 0);
        for (int operand = 0; operand < 3; operand++)
            emit_load(&p, random_tensor(dtype, 1, &count, 1, 9, false), dtype);
        new_output(&p, dtype, emit(&p, CTI_MULADD, dtype, 0, 1, 2), CTI_STORE, false);
        for (int64_t i = 0; i < count; i++)
            exact[i] = value_at(p.inputs[0], i) +
                       (wide)value_at(p.inputs[1], i) * value_at(p.inputs[2], i);
        check_results(&p, 1);
    }
}

static void a_lane_ignores_its_neighbours(void **state) {
    (void)state;
    for (int round = 0; round < 2 * CTI_COUNT(functions); round++) {
        ct_dtype dtype = round % 2 ? CT_FLOAT64 : CT_FLOAT32;
        program all, one;
        cti_opcode opcode = functions[round / 2].opcode;
        begin_opcode(&all, opcode, dtype, samples(dtype, 0, 1), NULL);
        begin_opcode(&one, opcode, dtype, cti_tensor_empty(dtype, 1, (int64_t[]){1}), NULL);
        FOR_EACH_ISA {
            assert_ok(run_program(&all));
            for (int64_t i = 0; i < 1000; i++) {
                memcpy(cti_data(one.inputs[0]), element_at(all.inputs[0], i), cti_itemsize(dtype));
                assert_ok(run_program(&one));
                assert_near(value_at(one.outputs[0], 0), value_at(all.outputs[0], i), 0);
            }
        }
        end_program(&all);
        end_program(&one);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_keep_their_bounds),
        cmocka_unit_test(slopes_keep_their_bounds),
        cmocka_unit_test(functions_of_two_keep_their_bounds),
        cmocka_unit_test(powers_with_one_exponent),
        cmocka_unit_test(divisions_follow_python),
        cmocka_unit_test(floor_division_ignores_the_rounding_of_the_quotient),
        cmocka_unit_test(muladd_rounds_at_most_twice),
        cmocka_unit_test(a_lane_ignores_its_neighbours),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
