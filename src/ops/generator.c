/* Generators, and the keys that draws take from them. */
#include "base/memory.h"
#include "base/platform.h"
#include "dispatch/trace/hooks.h"
#include "ops/draw_log.h"
#include "ops/family.h"
#include "ops/lowered/lowered.h"
#include "ops/random.h"
#include "ops/registry.h"
#include <pthread.h>
#include <unistd.h>

enum { SEED, DRAWS, STATE_WORDS };

/* The state is a tensor, so that a draw is an ordinary op that writes it. */
struct ct_generator {
    ct_tensor *state;
};

/* Static, so that seeding cannot fail. */
static _Atomic uint64_t default_words[STATE_WORDS];
static cti_storage default_storage = {
    .refs = 1, .data = (char *)default_words, .bytes = sizeof default_words};
static ct_tensor default_state = {
    .refs = 1,
    .contiguous = true,
    .placeless = true,
    .numel = STATE_WORDS,
    .storage = &default_storage,
    .layout = {.dtype = CT_INT64, .rank = 1, .shape = {STATE_WORDS}, .strides = {1}},
};

static void seed_arbitrarily(void) {
    default_words[SEED] = (uint64_t)cti_monotonic_nanoseconds() ^ (uint64_t)getpid() << 40;
}

ct_tensor *cti_generator_state(ct_generator *generator) {
    static pthread_once_t seeded = PTHREAD_ONCE_INIT;
    if (generator)
        return generator->state;
    pthread_once(&seeded, seed_arbitrarily);
    return &default_state;
}

ct_generator *ct_generator_new(uint64_t seed) {
    ct_generator *generator = cti_alloc(sizeof *generator);
    ct_tensor *state = generator ? cti_tensor_empty(CT_INT64, 1, &(int64_t){STATE_WORDS}) : NULL;
    if (!state) {
        cti_free(generator, sizeof *generator);
        cti_name_error("generator_new");
        return NULL;
    }
    state->placeless = true;
    generator->state = state;
    ct_generator_set_state(generator, seed, 0);
    return generator;
}

void ct_generator_free(ct_generator *generator) {
    if (generator)
        cti_unref(generator->state);
    cti_free(generator, sizeof *generator);
}

void ct_generator_get_state(ct_generator *generator, uint64_t *seed, uint64_t *draws) {
    if (cti_tracing())
        cti_trace_outcome(cti_fail(CT_ERROR_COMPILE,
                                   "a generator's state is not known while "
                                   "tracing; read it outside the compiled function"));
    if (!generator)
        cti_log_gap();
    _Atomic uint64_t *words = cti_data(cti_generator_state(generator));
    if (seed)
        *seed = words[SEED];
    if (draws)
        *draws = words[DRAWS];
}

void ct_generator_set_state(ct_generator *generator, uint64_t seed, uint64_t draws) {
    if (cti_tracing()) {
        cti_scope_enter();
        int outer = cti_enter_device(CTI_CPU);
        ct_tensor *words =
            ct_tensor_from((uint64_t[]){seed, draws}, CT_INT64, 1, &(int64_t){STATE_WORDS});
        cti_enter_device(outer);
        cti_trace_outcome(
            cti_return_status("manual_seed", ct_copy_(cti_generator_state(generator), words)));
        return;
    }
    if (!generator)
        cti_log_gap();
    _Atomic uint64_t *words = cti_data(cti_generator_state(generator));
    words[SEED] = seed;
    words[DRAWS] = draws;
}

void ct_manual_seed(uint64_t seed) {
    ct_generator_set_state(NULL, seed, 0);
}

ct_status cti_check_key(const ct_tensor *key) {
    CTI_TRY(cti_require_dtype("the key", key, CT_INT64));
    return cti_require_shape("the key", key, 1, &(int64_t){STATE_WORDS});
}

static ct_status infer_next_key(const cti_arg *args, cti_layout *output) {
    CTI_TRY(cti_check_key(args[0].tensor));
    return cti_layout_init(output, CT_INT64, CTI_SHAPE_OF(args[0].tensor));
}

static cti_op op_next_key = {
    .name = "next_key",
    .signature = "Tensor state",
    .doc = "A copy of a generator's state, whose count of draws then goes up by one.",
    .writes = CTI_SAVE(0),
    .infer = infer_next_key,
    .lower = cti_lower_next_key,
};

static ct_tensor *next_default_key(void) {
    cti_key words;
    ct_tensor *key = cti_replayed_key(&words)
                         ? ct_tensor_from(&words, CT_INT64, 1, &(int64_t){STATE_WORDS})
                         : CTI_CALL(op_next_key, CTI_TENSOR(&default_state));
    return key && cti_log_key(*(const cti_key *)cti_data(key)) == CT_OK ? key : NULL;
}

cti_arg cti_next_key(const cti_arg *generator) {
    ct_tensor *state = cti_present(generator) ? generator->tensor : cti_generator_state(NULL);
    int outer = cti_enter_device(CTI_CPU);
    ct_tensor *key = state == &default_state && !cti_tracing()
                         ? next_default_key()
                         : CTI_CALL(op_next_key, CTI_TENSOR(state));
    cti_enter_device(outer);
    if (key)
        key->placeless = true;
    return CTI_TENSOR(key);
}

cti_arg cti_generator_arg(ct_generator *generator) {
    return CTI_TENSOR(cti_generator_state(generator));
}

cti_op *const cti_generator_ops[] = {&op_next_key, NULL};
