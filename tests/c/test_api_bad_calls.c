/* Every public function, on arguments that are drawn by their types: NULLs, numbers that are no
 * enum, negative counts, extreme sizes and options of a wrong size. Arrays are always as long as
 * their counts say. COTAN_FUZZ_SECONDS makes it go on, and COTAN_FUZZ_LOG names each call. */
#include "api_support.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { LIST = 32, POOL = 24, MOST_POOLED = 256, TEXT = 256, MOST_HELD = 4 << 20 };

#define ONE_OF(array) (array)[random_below(COUNT(array))]

static bool is_all_zeros, gave_null, wants_output, logs;
static ct_tensor *pool[POOL];

static struct {
    ct_generator *generator;
    ct_module *module;
    ct_optimizer *optimizer;
    ct_lbfgs *lbfgs;
    ct_compiled *compiled;
    ct_program *program;
    ct_file *file;
    ct_profile *profile;
} made;

/* ---- Drawing arguments ---- */

static bool one_in(int count) {
    return random_below(count) == 0;
}

static int64_t any_integer(void) {
    static const int64_t extremes[] = {INT64_MIN, INT64_MIN + 1, INT64_MAX,     INT64_MAX - 1,
                                       1LL << 62, -(1LL << 62),  1LL << 40,     1LL << 32,
                                       INT_MAX,   INT_MIN,       1LL + INT_MAX, 17};
    return one_in(6) ? ONE_OF(extremes) : one_in(4) ? -random_below(4) : random_below(5);
}

static double any_real(void) {
    static const double reals[] = {0,    1,     -1,  0.5,      0.25,      2,     3,
                                   1e30, -1e30, NAN, INFINITY, -INFINITY, 1e308, 5e-324};
    return ONE_OF(reals);
}

static ct_tensor *any_tensor(void) {
    static ct_tensor **latest = pool; /* an op often wants two that are alike */
    latest = one_in(3) ? latest : &ONE_OF(pool);
    bool is_null = one_in(100);
    gave_null |= is_null;
    return is_null ? NULL : one_in(30) ? ct_none() : *latest;
}

static ct_status give_first(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    (void)context, (void)args;
    if (wants_output)
        outputs[0] = ct_retain(any_tensor());
    gave_null = true; /* for any other output */
    return CT_OK;
}

static ct_status multiply(void *context, ct_tensor *const *args, ct_tensor **outputs) {
    (void)context;
    outputs[0] = ct_mul(args[0], args[1]);
    return outputs[0] ? CT_OK : ct_error_status();
}

/* Room for the arrays of one call. */
typedef union room {
    int64_t integers[LIST];
    const void *pointers[LIST];
    ct_subscript subscripts[LIST];
    char text[TEXT];
    size_t size;
} room;

static room *next_room(void) {
    static room rooms[16];
    static unsigned used;
    return memset(&rooms[used++ % COUNT(rooms)], 0, sizeof *rooms);
}

/* A type that has no _init function is left as zeros, and so has a wrong size. */
static void fill_options(const char *type, room *options) {
#define CALL(type, name, call)
#define OPTIONS(name)                                                                              \
    if (strstr(type, #name " *"))                                                                  \
        name##_init((name *)options, sizeof(name));
#include "public_calls.h"
#undef CALL
#undef OPTIONS
    if (strstr(type, "ct_optimizer_options *"))
        ct_optimizer_options_init((ct_optimizer_options *)options, sizeof(ct_optimizer_options),
                                  CT_ADAM);
    size_t sizes[] = {0, 1, sizeof(size_t), options->size + 1, SIZE_MAX};
    options->size = one_in(4) ? ONE_OF(sizes) : options->size;
}

static const void *any_array(const char *type) {
    static const char *const texts[] = {"", "a", "a.b", ".", "step", "{}", "{", "ij,jk", "\xff"};
    room *r = next_room();
    bool has_tensors =
        strcmp(type, "ct_tensor *const *") == 0 || strstr(type, "ct_recurrent_state");
    for (int i = 0; i < LIST; i++)
        if (has_tensors)
            r->pointers[i] = any_tensor();
        else if (strstr(type, "const char *"))
            r->pointers[i] = ONE_OF(texts);
        else if (strstr(type, "const int64_t *"))
            r->integers[i] = one_in(2) ? 1 + random_below(3) : any_integer();
        else if (strstr(type, "ct_subscript"))
            r->subscripts[i] =
                (ct_subscript){(ct_subscript_kind)(random_below(7) - 1), any_integer(),
                               any_integer(), any_integer(), any_tensor()};
    if (strstr(type, "_options") || strstr(type, "_rule") || strstr(type, "_names") ||
        strstr(type, "_usage"))
        fill_options(type, r);
    return strcmp(type, "const char *") == 0 ? r->pointers[0] : r;
}

static const void *any_pointer(const char *type, const char *name) {
    static int64_t data[MOST_HELD / sizeof(int64_t)];
    static int64_t zeros[MOST_HELD / sizeof(int64_t)];
    const struct {
        const char *type;
        const void *object;
    } objects[] = {
        {"ct_generator *", made.generator},
        {"ct_module *", made.module},
        {"ct_optimizer *", made.optimizer},
        {"ct_lbfgs *", made.lbfgs},
        {"ct_compiled *", made.compiled},
        {"ct_program *", made.program},
        {"ct_file *", made.file},
        {"ct_profile *", made.profile},
        {"ct_device *", ct_get_default_device()},
        {"ct_function *", (const void *)give_first},
        {"const void *", zeros},
        {"void *", data},
        {"ct_process_group *", NULL},
        {"ct_data_parallel *", NULL},
        {"ct_work *", NULL},
        {"ct_pullback *", NULL},
        {"ct_hook *", NULL},
        {"_hook *", NULL},
        {"ct_closure *", NULL},
        {"ct_print_sink *", NULL},
    };
    if (strcmp(type, "ct_tensor *") == 0 || strcmp(type, "const ct_tensor *") == 0)
        return any_tensor();
    if (one_in(12))
        return NULL;
    if (strcmp(name, "path") == 0)
        return one_in(2) ? "" : FILES "no such folder/file";
    for (int i = 0; i < COUNT(objects); i++)
        if (strstr(type, objects[i].type))
            return objects[i].object;
    return any_array(type);
}

/* Gives a place that holds a value of this type. */
static void *draw(const char *type, const char *name) {
    static const int counts[] = {0,  1,      1, 2, 2, 2, 3, 3, 4, CT_MAX_RANK, CT_MAX_RANK + 1,
                                 -1, INT_MIN};
    static const int outside[] = {-1, 10, 255, 256, INT_MAX, INT_MIN};
    room *r = next_room();
    if (is_all_zeros)
        return r;
    if (strchr(type, '*')) {
        r->pointers[0] = any_pointer(type, name);
        gave_null |= !r->pointers[0];
    } else if (strstr(type, "int64_t")) {
        r->integers[0] = any_integer();
    } else if (strcmp(type, "double") == 0) {
        memcpy(r, &(double){any_real()}, sizeof(double));
    } else if (strcmp(type, "size_t") == 0) {
        r->size = (size_t)random_below(one_in(2) ? 3 : TEXT);
    } else if (strcmp(type, "bool") == 0) {
        r->text[0] = (char)one_in(2);
    } else {
        int members = strcmp(type, "ct_dtype") == 0 ? CT_FLOAT64 + 1 : 5;
        int number = strcmp(type, "int") == 0 ? ONE_OF(counts)
                     : one_in(8)              ? ONE_OF(outside)
                                              : (int)random_below(members);
        memcpy(r, &number, sizeof number);
        if (strcmp(name, "output_count") == 0 || strcmp(name, "count") == 0)
            wants_output = number > 0;
    }
    if (logs)
        (void)fprintf(stderr, " %s=%lld", name, (long long)r->integers[0]);
    return r;
}

/* ---- Taking results ---- */

static int refusals;

static void take_status(const char *name, ct_status status) {
    refusals += status != CT_OK;
    if (status != CT_OK && !gave_null &&
        (status != ct_error_status() || strcmp(ct_error(), "stale") == 0))
        fail_msg("%s fails with no message", name);
}

static void take_tensor(const char *name, ct_tensor *tensor) {
    take_status(name, tensor ? CT_OK : ct_error_status());
    if (tensor && !ct_is_none(tensor) && ct_numel(tensor) <= MOST_POOLED && one_in(2))
        ONE_OF(pool) = ct_retain(tensor);
}

static void take(const char *name, const char *type, const void *result) {
    void *object = NULL;
    if (strchr(type, '*'))
        memcpy((void *)&object, result, sizeof object);
    if (strcmp(type, "ct_tensor *") == 0)
        take_tensor(name, object);
    else if (strcmp(type, "ct_status") == 0 && strcmp(name, "ct_error_status") != 0)
        take_status(name, *(const ct_status *)result);
    else if (strcmp(name, "ct_generator_new") == 0)
        ct_generator_free(object);
    else if (strcmp(name, "ct_module_new") == 0)
        ct_module_free(object);
    else if (strcmp(name, "ct_optimizer_new") == 0 || strcmp(name, "ct_module_optimizer") == 0)
        ct_optimizer_free(object);
    else if (strcmp(name, "ct_lbfgs_new") == 0)
        ct_lbfgs_free(object);
    else if (strcmp(name, "ct_compile") == 0)
        ct_compiled_free(object);
    else if (strcmp(name, "ct_profile_start") == 0)
        ct_profile_free(object);
}

#define ANY(type, name) *(type *)draw(#type, #name) /* NOLINT(bugprone-macro-parentheses) */
#define OPTIONS(name)
#define CALL(type, name, call)                                                                     \
    static void call_##name(void) {                                                                \
        __auto_type result = call;                                                                 \
        take(#name, #type, (const void *)&result);                                                 \
    }
#include "public_calls.h"
#undef CALL

static const struct {
    const char *name;
    void (*call)(void);
} functions[] = {
#define CALL(type, name, call) {#name, call_##name},
#include "public_calls.h"
};

/* ---- The tests ---- */

static bool has_any(const char *name, const char *const *parts) {
    for (; *parts; parts++)
        if (strstr(name, *parts))
            return true;
    return false;
}

static void call(int number) {
    if (logs)
        (void)fprintf(stderr, "\n%s", functions[number].name);
    gave_null = is_all_zeros;
    ct_set_error(CT_ERROR_CALLBACK, "stale");
    functions[number].call();
}

static void make_objects(void) {
    static const int64_t shapes[][4] = {{3}, {2, 3}, {3, 3}, {2, 3, 3}, {1, 2, 3, 3}, {0, 3}, {1}};
    static const int ranks[] = {1, 2, 2, 3, 4, 2, 0};
    static const ct_dtype dtypes[] = {CT_FLOAT32, CT_FLOAT32, CT_FLOAT32, CT_FLOAT32, CT_INT64,
                                      CT_INT64,   CT_FLOAT64, CT_BOOL,    CT_FLOAT16, CT_INT8};
    ct_manual_seed(random_bits());
    for (int i = 0; i < POOL; i++) {
        int kind = i % COUNT(ranks);
        ct_tensor *x = ct_randint(0, 3, ranks[kind], shapes[kind], NULL);
        pool[i] = ct_to(x, i < 2 ? CT_FLOAT32 : ONE_OF(dtypes));
        if (i < 2 || (ct_tensor_dtype(pool[i]) >= CT_FLOAT16 && one_in(2)))
            leaf(pool[i]);
    }
    made.generator = ct_generator_new(1);
    made.module = ct_module_new();
    made.optimizer = ct_optimizer_new((ct_optimizer_kind)random_below(9), pool, 2, NULL);
    made.lbfgs = ct_lbfgs_new(pool, 2, NULL);
    made.compiled = ct_compile(multiply, NULL, 2, 1, NULL);
}

static void free_objects(void) {
    ct_generator_free(made.generator);
    ct_module_free(made.module);
    ct_optimizer_free(made.optimizer);
    ct_lbfgs_free(made.lbfgs);
    ct_compiled_free(made.compiled);
}

TEST(test_random_calls) {
    /* These end what the test holds, or change the process. */
    static const char *const left_out[] = {"_free",    "_close",      "ct_release", "ct_keep",
                                           "ct_scope", "ct_set_",     "_wrap",      "ct_print",
                                           "_plugin",  "profile_end", NULL};
    const char *seconds = getenv("COTAN_FUZZ_SECONDS");
    time_t end = time(NULL) + (seconds ? strtol(seconds, NULL, 10) : 0);
    made.program = ct_program_load(FILES "step-v1.safetensors");
    made.file = ct_file_open(FILES "step-v1.safetensors");
    made.profile = ct_profile_start(NULL);
    assert_true(made.program && made.file && ct_profile_stop(made.profile) == CT_OK);
    int64_t calls = 0;
    for (int round = 0; round < TRIALS(400) || time(NULL) < end; round++) {
        ct_scope_begin();
        make_objects();
        for (int i = 0; i < 100; i++) {
            int number = (int)random_below(COUNT(functions));
            if (!has_any(functions[number].name, left_out))
                call(number), calls++;
        }
        free_objects();
        ct_scope_end();
    }
    ct_program_free(made.program);
    ct_file_close(made.file);
    ct_profile_free(made.profile);
    print_message("%lld calls, of which %d were refused\n", (long long)calls, refusals);
    assert_in_range(refusals, calls / 5, calls * 4 / 5);
}

TEST(test_nulls_and_zeros) {
    static const char *const left_out[] = {"ct_scope", NULL};
    is_all_zeros = true;
    for (int i = 0; i < COUNT(functions); i++)
        if (!has_any(functions[i].name, left_out))
            call(i);
    assert_in_range(COUNT(functions), 500, INT_MAX);
}

static ct_allocator usual;

/* What asks for more fails at once, whatever the machine has. */
static void *allocate(void *context, size_t bytes, size_t alignment) {
    return bytes > MOST_HELD ? NULL : usual.allocate(context, bytes, alignment);
}

int main(void) {
    ct_allocator_init(&usual, sizeof usual);
    ct_allocator capped = usual;
    capped.allocate = allocate;
    logs = getenv("COTAN_FUZZ_LOG") != NULL;
    const struct CMUnitTest tests[] = {SCOPED(test_random_calls), SCOPED(test_nulls_and_zeros)};
    return ct_set_allocator(&capped) != CT_OK || cmocka_run_group_tests(tests, NULL, NULL);
}
