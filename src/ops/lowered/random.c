/* Philox4x32-10 on int64 tensors, and the rules of backend/cpu/random.c. */
#include "ops/floats.h"
#include "ops/lowered/lowered.h"

static ct_tensor *times(ct_tensor *x, uint64_t factor) {
    return ct_mul(x, ct_scalar_int((int64_t)factor));
}

static ct_tensor *shifted_down(ct_tensor *x, int bits) {
    return ct_bitwise_right_shift(x, ct_scalar_int(bits));
}

static ct_tensor *low_word(ct_tensor *x) {
    return ct_bitwise_and(x, ct_scalar_int(UINT32_MAX));
}

static ct_tensor *high_word(ct_tensor *x) {
    return low_word(shifted_down(x, 32));
}

ct_tensor *cti_lower_next_key(cti_lowering *call) {
    ct_tensor *state = call->args[0].tensor, *key = ct_clone(state);
    return key && ct_add_(ct_select(state, 0, 1), ct_scalar_int(1)) == CT_OK ? key : NULL;
}

static int64_t count_of(const cti_lowering *call) {
    return cti_product(call->result->shape, call->result->rank);
}

static ct_tensor *mixed(ct_tensor *product, ct_tensor *word, ct_tensor *key, uint64_t increment) {
    key = ct_add(key, ct_scalar_int((int64_t)increment));
    return low_word(ct_bitwise_xor(ct_bitwise_xor(shifted_down(product, 32), word), key));
}

/* [count, each]: the first words of the key's stream. */
static ct_tensor *words(ct_tensor *key, int64_t count, int each) {
    enum { ROUNDS = 10 };
    ct_tensor *seed = ct_select(key, 0, 0), *draw = ct_select(key, 0, 1);
    int64_t block_count = cti_ceil_div(count * each, 4);
    ct_tensor *blocks = cti_iota(block_count), *held = NULL;
    ct_tensor *state[] = {low_word(blocks), high_word(blocks), low_word(draw), high_word(draw)};
    for (uint64_t round = 0; round < ROUNDS; round++) {
        cti_scope_enter();
        for (int i = 0; i < 4 && round > 0; i++)
            state[i] = ct_select(held, 1, i);
        ct_tensor *first = times(state[0], 0xD2511F53), *second = times(state[2], 0xCD9E8D57);
        ct_tensor *next[] = {
            mixed(second, state[1], seed, round * 0x9E3779B9),
            ct_expand(low_word(second), 1, &block_count),
            mixed(first, state[3], shifted_down(seed, 32), round * 0xBB67AE85),
            low_word(first),
        };
        ct_tensor *stacked = cti_scope_leave(ct_stack(next, 4, 1));
        cti_unref(held);
        held = stacked;
        if (!held)
            return NULL;
    }
    ct_tensor *stream = ct_narrow(ct_flatten(cti_scoped(held), 0, 1), 0, 0, count * each);
    return ct_view(stream, 2, (int64_t[]){count, each});
}

/* Words `first` and `first + 1` as one number, less its last `dropped` bits. */
static ct_tensor *joined(ct_tensor *words, int first, int dropped) {
    return ct_bitwise_or(shifted_down(ct_select(words, 1, first), dropped),
                         times(ct_select(words, 1, first + 1), (uint64_t)1 << (32 - dropped)));
}

ct_tensor *cti_lower_random_mask(cti_lowering *call) {
    return ct_lt(words(call->args[0].tensor, count_of(call), 1),
                 ct_scalar_int((int64_t)(call->args[2].real * 0x1p32 + 0.5)));
}

ct_tensor *cti_lower_random_uniform(cti_lowering *call) {
    bool is_wide = call->result->dtype == CT_FLOAT64;
    ct_tensor *w = words(call->args[0].tensor, count_of(call), 1 + is_wide);
    return cti_times(ct_to(is_wide ? joined(w, 0, 11) : shifted_down(w, 8), call->result->dtype),
                     is_wide ? 0x1p-53 : 0x1p-24);
}

ct_tensor *cti_lower_random_normal(cti_lowering *call) {
    ct_dtype dtype = call->result->dtype;
    bool is_wide = dtype == CT_FLOAT64;
    double unit = is_wide ? 0x1p-63 : 0x1p-31;
    ct_tensor *w = words(call->args[0].tensor, cti_ceil_div(count_of(call), 2), is_wide ? 4 : 2);
    ct_tensor *share =
        ct_to(is_wide ? joined(w, 0, 1) : shifted_down(ct_select(w, 1, 0), 1), dtype);
    ct_tensor *radius = ct_sqrt(cti_times(ct_log(cti_times(cti_plus(share, 0.5), unit)), -2));
    ct_tensor *angle =
        cti_times(ct_to(is_wide ? joined(w, 2, 0) : ct_select(w, 1, 1), CT_FLOAT64), M_PI * unit);
    ct_tensor *pairs[] = {ct_mul(radius, ct_cos(angle)), ct_mul(radius, ct_sin(angle))};
    return ct_narrow(ct_flatten(ct_stack(pairs, 2, 1), 0, 1), 0, 0, count_of(call));
}

/* The top 64 bits of `range` times the number in two words. */
static ct_tensor *high_product(uint64_t range, ct_tensor *words, int first) {
    ct_tensor *low = ct_select(words, 1, first), *high = ct_select(words, 1, first + 1);
    ct_tensor *middle = ct_add(times(low, range >> 32), high_word(times(low, (uint32_t)range)));
    ct_tensor *carry = high_word(ct_add(times(high, (uint32_t)range), low_word(middle)));
    return ct_add(ct_add(times(high, range >> 32), high_word(middle)), carry);
}

ct_tensor *cti_lower_random_integers(cti_lowering *call) {
    uint64_t range = (uint64_t)call->args[3].integer - (uint64_t)call->args[2].integer;
    ct_tensor *w = words(call->args[0].tensor, count_of(call), 4);
    /* With the top bit turned over, signed numbers compare as unsigned ones. */
    ct_tensor *fine = ct_bitwise_xor(high_product(range, w, 0), ct_scalar_int(INT64_MIN));
    ct_tensor *carry = ct_lt(ct_add(fine, times(joined(w, 2, 0), range)), fine);
    return ct_add(ct_add(high_product(range, w, 2), carry), ct_scalar_int(call->args[2].integer));
}
