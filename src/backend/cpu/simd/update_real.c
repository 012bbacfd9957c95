/* The optimizers' updates.
 *
 * Under a gradient that stays 0, a moment decays until rounding holds it at a subnormal value, for
 * good. Some CPUs take a hundred cycles to multiply or divide one. There, vectors with such a
 * moment take a *careful* route that keeps it from those instructions, and gives the same bits. */
#include "backend/cpu/simd/cursor.h"
#include "backend/cpu/simd/vec_math.h"
#include "backend/cpu/update.h"

/* A subnormal times at most the first is lost when it is added to at least the second. */
#define MODEST_FACTOR 0x1p50
#define MODEST_VALUE ((real)0x1p-40)

typedef struct decay {
    vec factor;
    vec limit; /* below which values take the other route */
} decay;

typedef struct factors {
    vec grad_sign, weight_decay, shrink, minus_rate, eps, gain1, gain2, unbias2;
    decay first, second;
    vec idle_moment, idle_square; /* below these, one has no effect */
    bool decays_weight, nesterov, first_step, careful;
} factors;

VEC_INLINE vec subnormal_limit(bool wanted) {
    return vec_splat(wanted ? LEAST_NORMAL_REAL : 0);
}

VEC_INLINE decay decay_by(double factor) {
    return (decay){vec_splat((real)factor),
                   subnormal_limit(VEC_HAS_FMA && factor >= 0 && factor <= 1)};
}

VEC_INLINE factors factors_of(const cti_update_rule *rule, double least_divisor) {
    return (factors){
        .grad_sign = vec_splat((real)rule->grad_sign),
        .weight_decay = vec_splat((real)rule->weight_decay),
        .shrink = vec_splat((real)rule->shrink),
        .minus_rate = vec_splat((real)-rule->rate),
        .eps = vec_splat((real)rule->eps),
        .gain1 = vec_splat((real)rule->gain1),
        .gain2 = vec_splat((real)rule->gain2),
        .unbias2 = vec_splat((real)rule->unbias2),
        .first = decay_by(rule->beta1),
        .second = decay_by(rule->beta2),
        .idle_moment = subnormal_limit(fabs(rule->rate) < MODEST_FACTOR * least_divisor),
        .idle_square = subnormal_limit(rule->unbias2 < 0x1p37 * rule->eps),
        .decays_weight = rule->weight_decay != 0,
        .nesterov = rule->nesterov,
        .first_step = rule->first_step,
    };
}

/* moment * factor. A subnormal is a whole number of the least steps, so that number is multiplied
 * instead, and rounded by adding a value whose last bit is worth 1. */
VEC_INLINE vec decayed(vec moment, decay by, const factors *with) {
    if (!with->careful)
        return moment * by.factor;
    ivec subnormal = vec_abs(moment) < by.limit;
    ivec exponent = subnormal & (ivec)vec_splat(FIRST_COARSE_REAL);
    vec rounder =
        vec_select(subnormal, (vec)(exponent | vec_sign_bit(moment)), vec_splat(-(real)0));
    vec steps = vec_select(subnormal, (vec)((ivec)moment | exponent) - rounder, moment);
    return (vec)((ivec)vec_fma(steps, by.factor, rounder) ^ exponent);
}

/* `moment`, or 0 where it is too small to move the parameter. */
VEC_INLINE vec effective(vec moment, vec param, const factors *with) {
    if (!with->careful)
        return moment;
    return (vec)((ivec)moment &
                 ~((vec_abs(moment) < with->idle_moment) & (vec_abs(param) > MODEST_VALUE)));
}

/* These return the new parameter. */

VEC_INLINE vec sgd_step(const factors *with, void *const *state, cursor at, vec param, vec grad) {
    if (state[0]) {
        vec buffer = with->first_step
                         ? grad
                         : decayed(take(state[0], at), with->first, with) + grad * with->gain1;
        put(state[0], at, buffer);
        grad = effective(with->nesterov ? grad + decayed(buffer, with->first, with) : buffer, param,
                         with);
    }
    return vec_fma(grad, with->minus_rate, param);
}

VEC_INLINE vec adam_step(const factors *with, void *const *state, cursor at, vec param, vec grad) {
    vec average = decayed(take(state[0], at), with->first, with) + grad * with->gain1;
    vec square = decayed(take(state[1], at), with->second, with) + grad * with->gain2 * grad;
    put(state[0], at, average);
    put(state[1], at, square);
    if (state[2]) {
        square = vec_maximum(take(state[2], at), square);
        put(state[2], at, square);
    }
    if (with->careful)
        square = (vec)((ivec)square & ~(square < with->idle_square));
    vec divisor = vec_fma(vec_sqrt(square), with->unbias2, with->eps);
    return vec_fma(effective(average, param, with) / divisor, with->minus_rate, param);
}

VEC_INLINE vec adamax_step(const factors *with, void *const *state, cursor at, vec param,
                           vec grad) {
    vec average = decayed(take(state[0], at), with->first, with) + grad * with->gain1;
    vec peak = vec_maximum(take(state[1], at) * with->second.factor, vec_abs(grad) + with->eps);
    put(state[0], at, average);
    put(state[1], at, peak);
    return vec_fma(effective(average, param, with) / peak, with->minus_rate, param);
}

VEC_INLINE void update_vector(cti_update_kind optimizer, const factors *with,
                              const cti_update_arrays *arrays, cursor at) {
    vec param = take(arrays->param, at) * with->shrink;
    vec grad = take(arrays->grad, at) * with->grad_sign;
    if (with->decays_weight)
        grad = vec_fma(param, with->weight_decay, grad);
    put(arrays->param, at,
        optimizer == CTI_SGD    ? sgd_step(with, arrays->state, at, param, grad)
        : optimizer == CTI_ADAM ? adam_step(with, arrays->state, at, param, grad)
                                : adamax_step(with, arrays->state, at, param, grad));
}

VEC_INLINE bool has_subnormal(vec moment) {
    return vec_any((vec_abs(moment) < LEAST_NORMAL_REAL) & (moment != 0));
}

VEC_INLINE void update(cti_update_kind optimizer, const cti_update_rule *rule,
                       cti_update_arrays arrays, int64_t count) {
    factors plain = factors_of(rule, optimizer == CTI_SGD ? 1 : rule->eps), careful = plain;
    careful.careful = true;
    cursor at = {.lanes = VEC_LANES};
    if (rule->avoid_subnormals && (optimizer != CTI_SGD || arrays.state[0])) {
        for (; at.offset + VEC_LANES <= count; at.offset += VEC_LANES) {
            if (has_subnormal(take(arrays.state[0], at)))
                update_vector(optimizer, &careful, &arrays, at);
            else
                update_vector(optimizer, &plain, &arrays, at);
        }
    }
    for (; at.offset + VEC_LANES <= count; at.offset += VEC_LANES)
        update_vector(optimizer, &plain, &arrays, at);
    at.lanes = (int)count & (VEC_LANES - 1);
    if (at.lanes > 0)
        update_vector(optimizer, &plain, &arrays, at);
}

static void sgd(const cti_update_rule *rule, const cti_update_arrays *arrays, int64_t count) {
    update(CTI_SGD, rule, *arrays, count);
}

static void adam(const cti_update_rule *rule, const cti_update_arrays *arrays, int64_t count) {
    update(CTI_ADAM, rule, *arrays, count);
}

static void adamax(const cti_update_rule *rule, const cti_update_arrays *arrays, int64_t count) {
    update(CTI_ADAMAX, rule, *arrays, count);
}

const cti_update_code CTI_PER_REAL(cti_updates) = {
    {[CTI_SGD] = sgd, [CTI_ADAM] = adam, [CTI_ADAMAX] = adamax}};
