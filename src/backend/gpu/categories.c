/* Picking categories by their weights, with the tree of sums that backend/cpu/categories.c has. */
#include "backend/gpu/kernels/categories.h"

#include "backend/gpu/elements.h"

extern const char cti_gpu_source_categories[];

CTI_GPU_CODE(grow_trees, categories);
CTI_GPU_CODE(pick_from_trees, categories);

static ct_status pick_categories(const cti_arg *args, ct_tensor *const *outputs) {
    enum { MOST_LEVELS = 5 };
    ct_tensor *weights = args[0].tensor;
    category_parameters p = {.rows = weights->layout.shape[0],
                             .categories = weights->layout.shape[1],
                             .picks = outputs[0]->layout.shape[1],
                             .leaves = 1,
                             .replaces = args[2].integer != 0};
    int height = 0;
    for (; p.leaves * LEAF_WEIGHTS < p.categories; p.leaves *= 2)
        height++;
    CTI_GPU_HOLD(held);
    const void *buffers[] = {cti_gpu_data_or_null(cti_gpu_hold_copy(&held, weights, CT_FLOAT64)),
                             cti_gpu_hold_words(&held, p.rows * 2 * p.leaves),
                             cti_gpu_hold_packed(&held, args[1].tensor), cti_data(outputs[0])};
    CTI_TRY(held.status);
    for (p.levels = 1; p.levels > 0; height -= p.levels) {
        p.tasks = cti_divisor_of((int64_t)1 << height);
        CTI_TRY(CTI_GPU_LAUNCH(cti_gpu_find_plain(&grow_trees_code),
                               cti_gpu_groups(p.rows * p.tasks.size), buffers, &p));
        p.levels = height < MOST_LEVELS ? height : MOST_LEVELS;
    }
    p.tasks = cti_divisor_of(p.replaces ? p.picks : 1);
    CTI_TRY(CTI_GPU_LAUNCH(cti_gpu_find_plain(&pick_from_trees_code),
                           cti_gpu_groups(p.rows * p.tasks.size), buffers, &p));
    return cti_gpu_check_fault();
}

const cti_kernel cti_gpu_categories_kernels[] = {
    {"pick_categories", cti_gpu_has_float64, pick_categories},
    {0},
};
