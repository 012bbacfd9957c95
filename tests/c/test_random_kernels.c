#include "backend/cpu/random.h"
#include "kernel_support.h"

static void philox(const uint32_t counter[4], const uint32_t key[2], uint32_t block[4]) {
    memcpy(block, counter, 4 * sizeof *block);
    for (uint32_t round = 0; round < 10; round++) {
        uint64_t a = block[0] * UINT64_C(0xD2511F53), b = block[2] * UINT64_C(0xCD9E8D57);
        block[0] = (uint32_t)(b >> 32) ^ block[1] ^ (key[0] + round * 0x9E3779B9);
        block[1] = (uint32_t)b;
        block[2] = (uint32_t)(a >> 32) ^ block[3] ^ (key[1] + round * 0xBB67AE85);
        block[3] = (uint32_t)a;
    }
}

static const uint64_t seed = 0x8123456789abcdefU, draw = 0x0000000500000007U;

/* `count` words of the stream, from word `first`, as one number. */
static uint64_t stream(int64_t first, int count) {
    uint32_t block[4];
    philox((uint32_t[]){(uint32_t)(first / 4), 0, (uint32_t)draw, (uint32_t)(draw >> 32)},
           (uint32_t[]){(uint32_t)seed, (uint32_t)(seed >> 32)}, block);
    return block[first % 4] | (count == 2 ? (uint64_t)block[first % 4 + 1] << 32 : 0);
}

static ct_tensor *drawn(const char *op, ct_dtype dtype, int64_t count, cti_arg first,
                        cti_arg second) {
    ct_tensor *key = random_tensor(CT_INT64, 1, (int64_t[]){2}, 0, 0, true);
    *(uint64_t *)element_at(key, 0) = seed;
    *(uint64_t *)element_at(key, 1) = draw;
    ct_tensor *output = blank_tensor(dtype, 1, &count);
    run_kernel_on_threads(op, (cti_arg[]){CTI_TENSOR(key), CTI_INTS(&count, 1), first, second},
                          &output, 1);
    cti_unref(key);
    return output;
}

static const int64_t counts[] = {1, 3, 17, 1025, 40001};

/* The known answers that were published with the generator. */
static void philox_gives_the_known_answers(void **state) {
    (void)state;
    static const struct {
        uint32_t counter[4], key[2], block[4];
    } known[] = {
        {{0, 0, 0, 0}, {0, 0}, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
        {{0xffffffff, 0xffffffff, 0xffffffff, 0xffffffff},
         {0xffffffff, 0xffffffff},
         {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
        {{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344},
         {0xa4093822, 0x299f31d0},
         {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}},
    };
    for (int i = 0; i < CTI_COUNT(known); i++) {
        const uint32_t *counter = known[i].counter, *key = known[i].key;
        uint32_t words[4 * CTI_PHILOX_BATCH];
        philox(counter, key, words);
        assert_memory_equal(words, known[i].block, sizeof known[i].block);
        FOR_EACH_ISA {
            memset(words, 0, sizeof words);
            CTI_PICK_ISA(cti_philox)
                ->fill(words, key[0] | (uint64_t)key[1] << 32,
                       counter[2] | (uint64_t)counter[3] << 32,
                       counter[0] | (uint64_t)counter[1] << 32, CTI_PHILOX_BATCH);
            assert_memory_equal(words, known[i].block, sizeof known[i].block);
        }
    }
}

static void check_floats(ct_dtype dtype, int64_t count) {
    int words = dtype == CT_FLOAT64 ? 2 : 1, bits = 32 * words, kept = words == 2 ? 53 : 24;
    ct_tensor *uniform = drawn("random_uniform", dtype, count, CTI_INT(dtype), CTI_ABSENT);
    ct_tensor *normal = drawn("random_normal", dtype, count, CTI_INT(dtype), CTI_ABSENT);
    for (int64_t i = 0; i < count; i++) {
        assert_near(value_at(uniform, i),
                    ldexp((double)(stream(i * words, words) >> (bits - kept)), -kept), 0);
        uint64_t whole = stream(i / 2 * 2 * words, words) / 2;
        double share = words == 2 ? (double)whole + 0.5 : (float)whole + 0.5F;
        double radius = sqrt(-2 * log(ldexp(share, 1 - bits)));
        double angle = 2 * M_PI * ldexp((double)stream((i | 1) * words, words), -bits);
        assert_near(value_at(normal, i), radius * (i % 2 ? sin(angle) : cos(angle)),
                    radius * (words == 2 ? 2e-15 : 4e-7));
    }
    cti_unref(uniform);
    cti_unref(normal);
}

static void floats_follow_the_stream(void **state) {
    (void)state;
    FOR_EACH_ISA for (int i = 0; i < CTI_COUNT(counts); i++) {
        check_floats(CT_FLOAT32, counts[i]);
        check_floats(CT_FLOAT64, counts[i]);
    }
}

static void normals_have_the_right_moments(void **state) {
    (void)state;
    const int64_t count = 400000;
    ct_tensor *normal = drawn("random_normal", CT_FLOAT32, count, CTI_INT(CT_FLOAT32), CTI_ABSENT);
    const float *values = cti_data(normal);
    double mean = 0, square = 0, fourth = 0, neighbours = 0;
    for (int64_t i = 0; i < count; i++) {
        double x = values[i];
        mean += x;
        square += x * x;
        fourth += x * x * x * x;
        neighbours += x * values[i ^ 1];
    }
    double four_errors = 4 / sqrt((double)count);
    assert_near(mean / count, 0, four_errors);
    assert_near(square / count, 1, four_errors * sqrt(2));
    assert_near(fourth / count, 3, four_errors * sqrt(96));
    assert_near(neighbours / count, 0, four_errors * sqrt(2));
    cti_unref(normal);
}

static void masks_follow_the_stream(void **state) {
    (void)state;
    static const double chances[] = {0, 1e-12, 0.125, 0.9375, 1};
    FOR_EACH_ISA for (int i = 0; i < CTI_COUNT(counts) * CTI_COUNT(chances); i++) {
        double p = chances[i % CTI_COUNT(chances)];
        ct_tensor *mask =
            drawn("random_mask", CT_BOOL, counts[i / CTI_COUNT(chances)], CTI_FLOAT(p), CTI_ABSENT);
        for (int64_t at = 0; at < mask->numel; at++)
            assert_int_equal(((uint8_t *)cti_data(mask))[at],
                             (double)stream(at, 1) < round(p * 0x1p32));
        cti_unref(mask);
    }
}

/* With a range of three quarters of all, a remainder would fill the first third twice as often. */
static void integers_are_even_over_any_range(void **state) {
    (void)state;
    static const int64_t ranges[][2] = {{-1, 2}, {0, 3 << 29}, {INT64_MIN, INT64_C(1) << 62}};
    const int64_t count = 30000;
    FOR_EACH_ISA for (int i = 0; i < CTI_COUNT(ranges); i++) {
        int64_t low = ranges[i][0], high = ranges[i][1], thirds[3] = {0};
        uint64_t range = (uint64_t)high - (uint64_t)low;
        ct_tensor *output = drawn("random_integers", CT_INT64, count, CTI_INT(low), CTI_INT(high));
        for (int64_t at = 0; at < count; at++) {
            int64_t value = ((int64_t *)cti_data(output))[at];
            assert_true(value >= low && value < high);
            uint64_t above = (uint64_t)value - (uint64_t)low;
            assert_in_range(above - (uint64_t)((__uint128_t)range * stream(4 * at + 2, 2) >> 64), 0,
                            1);
            thirds[above / (range / 3)]++;
        }
        for (int third = 0; third < 3; third++)
            assert_near((double)thirds[third], count / 3.0, 4 * sqrt(count * 2 / 9.0));
        cti_unref(output);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(philox_gives_the_known_answers),
        cmocka_unit_test(floats_follow_the_stream),
        cmocka_unit_test(normals_have_the_right_moments),
        cmocka_unit_test(masks_follow_the_stream),
        cmocka_unit_test(integers_are_even_over_any_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
