#include "ops/registry.h"

#include "base/numbers.h"

#define FAMILIES(FAMILY)                                                                           \
    FAMILY(create)                                                                                 \
    FAMILY(random)                                                                                 \
    FAMILY(arithmetic)                                                                             \
    FAMILY(math)                                                                                   \
    FAMILY(activation)                                                                             \
    FAMILY(compare)                                                                                \
    FAMILY(view)                                                                                   \
    FAMILY(strided)                                                                                \
    FAMILY(rearrange)                                                                              \
    FAMILY(index)                                                                                  \
    FAMILY(reduce)                                                                                 \
    FAMILY(search)                                                                                 \
    FAMILY(softmax)                                                                                \
    FAMILY(norm)                                                                                   \
    FAMILY(layer_norm)                                                                             \
    FAMILY(matmul)                                                                                 \
    FAMILY(convolution)                                                                            \
    FAMILY(pool)                                                                                   \
    FAMILY(loss)                                                                                   \
    FAMILY(update)

#define DECLARE_FAMILY(name) extern cti_op *const cti_##name##_ops[];
#define LIST_FAMILY(name) cti_##name##_ops,

FAMILIES(DECLARE_FAMILY)

cti_op *cti_op_at(int index) {
    static cti_op *const *const families[] = {FAMILIES(LIST_FAMILY)};
    for (int family = 0; family < CTI_COUNT(families); family++)
        for (cti_op *const *op = families[family]; *op; op++)
            if (index-- == 0)
                return *op;
    return NULL;
}
