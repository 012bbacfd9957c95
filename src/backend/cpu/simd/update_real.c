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
    vec grad_sign, weight_decay, shrink, minus_rate, eps, gain1, gain2, unbias2, of_grad, of_mean;
    decay first, second;
    vec idle_moment, idle_square; /* below these, one has no effect */
    bool decays_weight, nesterov, first_step, unscaled, careful;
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
        .of_grad = vec_splat((real)rule->of_grad),
        .of_mean = vec_splat((real)rule->of_mean),
        .first = decay_by(rule->beta1),
        .second = decay_by(rule->beta2),
        .idle_moment = subnormal_limit(fabs(rule->rate) < MODEST_FACTOR * least_divisor),
        .idle_square = subnormal_limit(rule->unbias2 < 0x1p37 * rule->eps),
        .decays_weight = rule->weight_decay != 0,
        .nesterov = rule->nesterov,
        .first_step = rule->first_step,
        .unscaled = rule->unscaled,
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

/* Adds `value` to a running mean of squares, and returns that. */
VEC_INLINE vec add_square(const factors *with, void *squares, cursor at, vec value) {
    vec square = decayed(take(squares, at), with->second, with) + value * with->gain2 * value;
    put(squares, at, square);
    return square;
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
    vec square = add_square(with, state[1], at, grad);
    put(state[0], at, average);
    if (state[2]) {
        square = vec_maximum(take(state[2], at), square);
        put(state[2], at, square);
    }
    if (with->careful)
        square = (vec)((ivec)square & ~(square < with->idle_square));
    vec divisor = with->unscaled ? with->eps : vec_fma(vec_sqrt(square), with->unbias2, with->eps);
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

VEC_INLINE vec nadam_step(const factors *with, void *const *state, cursor at, vec param, vec grad) {
    vec average = decayed(take(state[0], at), with->first, with) + grad * with->gain1;
    put(state[0], at, average);
    vec divisor = vec_fma(vec_sqrt(add_square(with, state[1], at, grad)), with->unbias2, with->eps);
    vec blend = vec_fma(average, with->of_mean, grad * with->of_grad);
    return vec_fma(blend / divisor, with->minus_rate, param);
}

VEC_INLINE vec rmsprop_step(const factors *with, void *const *state, cursor at, vec param,
                            vec grad) {
    vec spread = add_square(with, state[0], at, grad);
    if (state[2]) {
        vec average = take(state[2], at);
        average = vec_fma(grad - average, with->gain2, average);
        put(state[2], at, average);
        /* Under a steady gradient, rounding can take the variance below 0. */
        spread = vec_maximum(spread - average * average, vec_splat(0));
    }
    vec direction = grad / (vec_sqrt(spread) + with->eps);
    if (state[1]) {
        direction = vec_fma(take(state[1], at), with->first.factor, direction);
        put(state[1], at, direction);
    }
    return vec_fma(direction, with->minus_rate, param);
}

VEC_INLINE vec adadelta_step(const factors *with, void *const *state, cursor at, vec param,
                             vec grad) {
    vec root = vec_sqrt(add_square(with, state[0], at, grad) + with->eps);
    vec delta = vec_sqrt(take(state[1], at) + with->eps) / root * grad;
    add_square(with, state[1], at, delta);
    return vec_fma(delta, with->minus_rate, param);
}

VEC_INLINE vec adagrad_step(const factors *with, void *const *state, cursor at, vec param,
                            vec grad) {
    vec sum = vec_fma(grad, grad, take(state[0], at));
    put(state[0], at, sum);
    return vec_fma(grad / (vec_sqrt(sum) + with->eps), with->minus_rate, param);
}

VEC_INLINE void update_vector(cti_update_kind optimizer, const factors *with,
                              const cti_update_arrays *arrays, cursor at) {
    vec param = take(arrays->param, at) * with->shrink;
    vec grad = take(arrays->grad, at) * with->grad_sign;
    if (with->decays_weight)
        grad = vec_fma(param, with->weight_decay, grad);
    put(arrays->param, at,
        optimizer == CTI_SGD        ? sgd_step(with, arrays->state, at, param, grad)
        : optimizer == CTI_ADAM     ? adam_step(with, arrays->state, at, param, grad)
        : optimizer == CTI_ADAMAX   ? adamax_step(with, arrays->state, at, param, grad)
        : optimizer == CTI_NADAM    ? nadam_step(with, arrays->state, at, param, grad)
        : optimizer == CTI_RMSPROP  ? rmsprop_step(with, arrays->state, at, param, grad)
        : optimizer == CTI_ADADELTA ? adadelta_step(with, arrays->state, at, param, grad)
                                    : adagrad_step(with, arrays->state, at, param, grad));
}

VEC_INLINE bool has_subnormal(vec moment) {
    return vec_any((vec_abs(moment) < LEAST_NORMAL_REAL) & (moment != 0));
}

VEC_INLINE void update(cti_update_kind optimizer, const cti_update_rule *rule,
                       cti_update_arrays arrays, int64_t count) {
    factors plain = factors_of(rule, optimizer == CTI_SGD ? 1 : rule->eps), careful = plain;
    careful.careful = true;
    cursor at = {.lanes = VEC_LANES};
    bool has_careful_route =
        optimizer == CTI_SGD || optimizer == CTI_ADAM || optimizer == CTI_ADAMAX;
    if (has_careful_route && rule->avoid_subnormals && arrays.state[0]) {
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

#define DEFINE_UPDATE(name, optimizer)                                                             \
    static void name(const cti_update_rule *rule, const cti_update_arrays *arrays,                 \
                     int64_t count) {                                                              \
        update(optimizer, rule, *arrays, count);                                                   \
    }

DEFINE_UPDATE(sgd, CTI_SGD)
DEFINE_UPDATE(adam, CTI_ADAM)
DEFINE_UPDATE(adamax, CTI_ADAMAX)
DEFINE_UPDATE(nadam, CTI_NADAM)
DEFINE_UPDATE(rmsprop, CTI_RMSPROP)
DEFINE_UPDATE(adadelta, CTI_ADADELTA)
DEFINE_UPDATE(adagrad, CTI_ADAGRAD)

/* RAdam is Adam with other numbers in its rule. */
const cti_update_code CTI_PER_REAL(cti_updates) = {{[CTI_SGD] = sgd,
                                                    [CTI_ADAM] = adam,
                                                    [CTI_ADAMAX] = adamax,
                                                    [CTI_NADAM] = nadam,
                                                    [CTI_RADAM] = adam,
                                                    [CTI_RMSPROP] = rmsprop,
                                                    [CTI_ADADELTA] = adadelta,
                                                    [CTI_ADAGRAD] = adagrad}};
