/* The optimizers' updates, for the OPTIMIZER. One kernel counts each parameter's step and works out
 * its rule, so that the host reads nothing. The other makes one pass over the parameters. */

#define IS(name) (OPTIMIZER == CTI_##name)

#ifdef ENTRY_begin_step

#define SETTING(name) setting_from(0, arrays[1], CTI_SETTING_##name)
#define REST_OF(name) -setting_from(1, arrays[1], CTI_SETTING_##name)
#if HAS_F64
#define SET(name, value)                                                                           \
    rule[CTI_RULE_##name].wide = F64_BITS(value), rule[CTI_RULE_##name].narrow = (float)(value)
#else
#define SET(name, value) rule[CTI_RULE_##name].narrow = value
#endif

/* A setting less `origin`. Without float64, it is read in two parts, so that 1 - beta is accurate. */
FUNCTION WIDEST setting_from(float origin, GLOBAL const char *settings, int which) {
    u64 bits = ((GLOBAL const u64 *)settings)[which];
#if HAS_F64
    return F64_FROM_BITS(bits) - origin;
#else
    int exponent = (int)(bits >> 52 & 0x7ff) - 1023;
    float high = ldexp((float)(bits >> 29 & 0x7fffff | 0x800000), exponent - 23);
    float low = ldexp((float)(bits & 0x1fffffff), exponent - 52);
    return bits >> 63 ? -high - origin - low : high - origin + low;
#endif
}

/* 1 - (1 - rest)^step */
FUNCTION WIDEST correction(WIDEST rest, WIDEST step) {
    return -expm1(step * log1p(-rest));
}

/* The arrays are the step, the settings and NAdam's product, of which `size` is the bytes. */
KERNEL(begin_step, many_parameters, BUFFER(rules), ARRAYS) {
    BEGIN;
    if (THREAD != 0)
        return;
    FIND_CHUNK
    GLOBAL cti_gpu_real *rule = POINTER(cti_gpu_real, rules) + slot * (i64)CTI_RULE_COUNT;
    WIDEST step = *(GLOBAL float *)arrays[0] += 1;
    WIDEST rate = SETTING(LR), beta1 = SETTING(BETA1), unbias2 = 1;
    WIDEST rest1 = REST_OF(BETA1), rest2 = REST_OF(BETA2);
    int is_early = IS(SGD) && step == 1;
    if (IS(ADAM) || IS(ADAMAX) || IS(RADAM))
        rate /= correction(rest1, step);
    if (IS(ADAM) || IS(NADAM))
        unbias2 = 1 / sqrt(correction(rest2, step));
    if (IS(ADAGRAD))
        rate /= 1 + (step - 1) * SETTING(STEP_DECAY);
    if (IS(RADAM)) {
        WIDEST filled = correction(rest2, step), limit = 2 / rest2 - 1;
        WIDEST span = limit - 2 * step * (1 - filled) / filled;
        is_early = !(span > CTI_RADAM_LEAST_LENGTH);
        if (!is_early)
            rate *= sqrt((span - 4) * (span - 2) / span / ((limit - 4) * (limit - 2) / limit) *
                         filled);
    }
    if (IS(NADAM)) {
        WIDEST base = CTI_NADAM_BASE, decay = SETTING(STEP_DECAY);
        WIDEST now = beta1 * (1 - pow(base, step * decay) / 2);
        WIDEST next = beta1 * (1 - pow(base, (step + 1) * decay) / 2);
        GLOBAL char *product = arrays[ARRAY_COUNT - 1];
        WIDEST so_far = length == 8 ? (*(GLOBAL WIDEST *)product *= now)
                                    : (*(GLOBAL float *)product *= now);
        SET(OF_GRAD, (1 - now) / (1 - so_far));
        SET(OF_MEAN, next / (1 - so_far * next));
    }
    SET(GRAD_SIGN, SETTING(GRAD_SIGN));
    SET(WEIGHT_DECAY, SETTING(WEIGHT_DECAY));
    SET(SHRINK, 1 - SETTING(LR) * SETTING(DECOUPLED_DECAY));
    SET(MINUS_RATE, -rate);
    SET(BETA1, beta1);
    SET(BETA2, SETTING(BETA2));
    SET(EPS, SETTING(EPS));
    SET(GAIN1, IS(SGD) ? rest2 : rest1);
    SET(GAIN2, rest2);
    SET(UNBIAS2, unbias2);
    SET(NESTEROV, SETTING(NESTEROV));
    SET(IS_EARLY, (WIDEST)is_early);
}

#else

#define RULE(name) rule[CTI_RULE_##name]
#define HAS(n) (STATES >> (n) & 1)
#define FIRST_MOMENT(moment) (moment = moment * RULE(BETA1) + grad * RULE(GAIN1))
#define MEAN_SQUARE(mean, value) (mean = mean * RULE(BETA2) + value * RULE(GAIN2) * value)

/* What the rate multiplies. Bit n of STATES says whether state[n] is kept. */
FUNCTION R direction(const R *rule, R *state, R grad) {
    if (IS(SGD)) {
        if (!HAS(0) || RULE(BETA1) == 0)
            return grad;
        FIRST_MOMENT(state[0]);
        state[0] = RULE(IS_EARLY) != 0 ? grad : state[0];
        return RULE(NESTEROV) != 0 ? grad + state[0] * RULE(BETA1) : state[0];
    }
    if (IS(ADAMAX)) {
        state[1] = OF(maximum)(state[1] * RULE(BETA2), fabs(grad) + RULE(EPS));
        return FIRST_MOMENT(state[0]) / state[1];
    }
    if (IS(ADAGRAD)) {
        state[0] = fma(grad, grad, state[0]);
        return grad / (sqrt(state[0]) + RULE(EPS));
    }
    if (IS(ADADELTA)) {
        R root = sqrt(MEAN_SQUARE(state[0], grad) + RULE(EPS));
        R delta = sqrt(state[1] + RULE(EPS)) / root * grad;
        MEAN_SQUARE(state[1], delta);
        return delta;
    }
    if (IS(RMSPROP)) {
        R spread = MEAN_SQUARE(state[0], grad);
        if (HAS(2)) {
            state[2] = fma(grad - state[2], RULE(GAIN2), state[2]);
            /* Under a steady gradient, rounding can take the variance below 0. */
            spread = OF(maximum)(spread - state[2] * state[2], 0);
        }
        R scaled = grad / (sqrt(spread) + RULE(EPS));
        return HAS(1) ? (state[1] = fma(state[1], RULE(BETA1), scaled)) : scaled;
    }
    R mean = FIRST_MOMENT(state[0]), square = MEAN_SQUARE(state[1], grad);
    if (HAS(2))
        square = state[2] = OF(maximum)(state[2], square);
    if (IS(NADAM))
        mean = fma(mean, RULE(OF_MEAN), grad * RULE(OF_GRAD));
    if (IS(RADAM) && RULE(IS_EARLY) != 0)
        return mean;
    return mean / fma(sqrt(square), RULE(UNBIAS2), RULE(EPS));
}

#define WIDTH ((int)(16 / sizeof(R)))
#define EACH_LANE UNROLL_ON_GPU for (int lane = 0; lane < WIDTH; lane++)
#define EACH_STATE UNROLL for (int n = 0; n < 3; n++) if (HAS(n))
#define ARRAY(type, n) ((GLOBAL type *)arrays[n] + offset + at)
#define STATE(n) ARRAY(R, 2 + (n > 0 && HAS(0)) + (n > 1 && HAS(1)))

/* The arrays are the parameter, the gradient and the state that is kept. */
KERNEL(update, many_parameters, BUFFER(rules), ARRAYS) {
    BEGIN;
    FIND_CHUNK
    R rule[CTI_RULE_COUNT];
    UNROLL for (int i = 0; i < CTI_RULE_COUNT; i++)
        rule[i] = REAL(T, POINTER(const cti_gpu_real, rules)[slot * (i64)CTI_RULE_COUNT + i]);
    size_t addresses = 0;
    UNROLL for (int n = 0; n < ARRAY_COUNT; n++) addresses |= (size_t)arrays[n];
    const int count = (int)length, packed = addresses % 16 == 0 && count % WIDTH == 0;

    NO_UNROLL for (int at = packed ? THREAD * WIDTH : THREAD; at < count; at += THREADS * WIDTH) {
        LANES(T, WIDTH) params, grads;
        LANES(R, WIDTH) states[3];
        if (packed) {
            READ_LANES(params, ARRAY(T, 0));
            READ_LANES(grads, ARRAY(T, 1));
            EACH_STATE READ_LANES(states[n], STATE(n));
        } else {
            EACH_LANE {
                int step = at + lane * THREADS < count ? lane * THREADS : 0;
                params.at[lane] = ARRAY(T, 0)[step];
                grads.at[lane] = ARRAY(T, 1)[step];
                EACH_STATE states[n].at[lane] = STATE(n)[step];
            }
        }
        EACH_LANE {
            R param = WIDEN(T, params.at[lane]) * RULE(SHRINK), state[3];
            R grad = WIDEN(T, grads.at[lane]) * RULE(GRAD_SIGN);
            if (RULE(WEIGHT_DECAY) != 0)
                grad = fma(param, RULE(WEIGHT_DECAY), grad);
            EACH_STATE state[n] = states[n].at[lane];
            params.at[lane] = NARROW(T, fma(direction(rule, state, grad), RULE(MINUS_RATE), param));
            EACH_STATE states[n].at[lane] = state[n];
        }
        if (packed) {
            WRITE_LANES(ARRAY(T, 0), params);
            EACH_STATE WRITE_LANES(STATE(n), states[n]);
        } else {
            EACH_LANE if (at + lane * THREADS < count) {
                ARRAY(T, 0)[lane * THREADS] = params.at[lane];
                EACH_STATE STATE(n)[lane * THREADS] = states[n].at[lane];
            }
        }
    }
}

#endif
