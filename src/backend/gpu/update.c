/* The optimizers' updates: one pass over all of the parameters. */
#include "backend/gpu/kernels/update.h"
#include "backend/gpu/many.h"
#include "backend/updates.h"

extern const char cti_gpu_source_lanes[], cti_gpu_source_opcodes_real[], cti_gpu_source_update[];

enum { CHUNK = 2048, MOST_STATE = CTI_MAX_UPDATE_STATE };

static bool accepts(cti_update_kind optimizer, const cti_arg *args) {
    for (int i = 0; i < args[CTI_UPDATE_PARAMS].count; i++) {
        const ct_tensor *param = args[CTI_UPDATE_PARAMS].tensors[i];
        if ((param->layout.dtype == CT_FLOAT64 && !cti_gpu_limits_now()->has_float64) ||
            !args[CTI_UPDATE_SETTINGS].tensors[i]->contiguous)
            return false;
    }
    return cti_update_layouts_agree(optimizer, args);
}

static ct_status begin_steps(cti_update_kind optimizer, const cti_arg *args, const char *rules) {
    static const cti_gpu_many_code code = {{"begin_step", {0}},
                                           {cti_gpu_source_lanes, cti_gpu_source_update}};
    bool has_product = optimizer == CTI_NADAM;
    cti_gpu_many many;
    cti_gpu_many_begin(&many, &code, rules, 2 + has_product, CHUNK, "OPTIMIZER=%d", optimizer);
    for (int i = 0; i < args[CTI_UPDATE_PARAMS].count; i++) {
        const ct_tensor *last =
            args[has_product ? CTI_UPDATE_STATE + cti_update_state_counts[optimizer]
                             : CTI_UPDATE_STEPS]
                .tensors[i];
        const void *arrays[] = {cti_data(args[CTI_UPDATE_STEPS].tensors[i]),
                                cti_data(args[CTI_UPDATE_SETTINGS].tensors[i]), cti_data(last)};
        CTI_TRY(cti_gpu_many_add(&many, arrays, (int64_t)cti_itemsize(last->layout.dtype), i));
    }
    return cti_gpu_many_flush(&many);
}

/* Parameters with one dtype and the same state share a kernel, and have the same variant. */
static int variant_of(cti_update_kind optimizer, const cti_arg *args, int i) {
    int variant = (int)(args[CTI_UPDATE_PARAMS].tensors[i]->layout.dtype - CT_FLOAT16)
                  << MOST_STATE;
    for (int n = 0; n < cti_update_state_counts[optimizer]; n++)
        variant |= (args[CTI_UPDATE_STATE + n].tensors[i]->numel > 0) << n;
    return variant;
}

static void begin_variant(cti_gpu_many *many, cti_update_kind optimizer, int variant,
                          const char *rules) {
    static const cti_gpu_many_code code = {
        {"update", {0}},
        {cti_gpu_source_lanes, cti_gpu_source_opcodes_real, cti_gpu_source_update}};
    ct_dtype dtype = (ct_dtype)(CT_FLOAT16 + (variant >> MOST_STATE));
    unsigned states = (unsigned)variant & ((1U << MOST_STATE) - 1);
    cti_gpu_many_begin(many, &code, rules, 2 + __builtin_popcount(states), CHUNK,
                       "OPTIMIZER=%d T=%s R=%s STATES=%u", optimizer, cti_gpu_type(dtype),
                       cti_gpu_type(cti_compute_dtype(dtype)), states);
}

static ct_status update_variant(cti_update_kind optimizer, const cti_arg *args, int variant,
                                const char *rules) {
    cti_gpu_many many;
    begin_variant(&many, optimizer, variant, rules);
    for (int i = 0; i < args[CTI_UPDATE_PARAMS].count; i++) {
        const ct_tensor *param = args[CTI_UPDATE_PARAMS].tensors[i];
        if (param->numel == 0 || variant_of(optimizer, args, i) != variant)
            continue;
        const void *arrays[2 + MOST_STATE] = {cti_data(param),
                                              cti_data(args[CTI_UPDATE_GRADS].tensors[i])};
        for (int n = 0, count = 2; n < MOST_STATE; n++)
            if (variant >> n & 1)
                arrays[count++] = cti_data(args[CTI_UPDATE_STATE + n].tensors[i]);
        CTI_TRY(cti_gpu_many_add(&many, arrays, param->numel, i));
    }
    return cti_gpu_many_flush(&many);
}

/* Whatever can fail comes before the first write. */
static ct_status update(cti_update_kind optimizer, const cti_arg *args) {
    int count = args[CTI_UPDATE_PARAMS].count;
    uint32_t variants = 0;
    for (int i = 0; i < count; i++)
        if (args[CTI_UPDATE_PARAMS].tensors[i]->numel > 0)
            variants |= 1U << variant_of(optimizer, args, i);
    for (uint32_t left = variants; left; left &= left - 1) {
        cti_gpu_many many;
        begin_variant(&many, optimizer, __builtin_ctz(left), NULL);
        if (!cti_gpu_many_function(&many))
            return cti_failed();
    }
    char *rules = cti_gpu_alloc((size_t)count * CTI_RULE_COUNT * sizeof(cti_gpu_real));
    ct_status status = rules ? begin_steps(optimizer, args, rules) : cti_failed();
    for (uint32_t left = variants; left && status == CT_OK; left &= left - 1)
        status = update_variant(optimizer, args, __builtin_ctz(left), rules);
    cti_gpu_free(rules);
    return status;
}

CTI_DEFINE_UPDATES(accepts, update)

const cti_kernel cti_gpu_update_kernels[] = CTI_UPDATE_TABLE;
