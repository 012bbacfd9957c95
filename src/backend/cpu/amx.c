/* Decides which products run on AMX. */
#include "backend/cpu/amx.h"

#include "base/platform.h"
#include <stdlib.h>
#include <string.h>

enum { MIN_BFLOAT_SIZE = 8, MIN_DEPTH = 256, MIN_USES = 256 };
enum { UNKNOWN, USABLE, UNUSABLE };

static bool has_amx(void) {
    static atomic_int known;
    if (known == UNKNOWN) {
        const char *setting = getenv("COTAN_AMX");
        known = !(setting && strcmp(setting, "0") == 0) && cti_request_amx() ? USABLE : UNUSABLE;
    }
    return known == USABLE;
}

/* The six products are not added symmetrically, and users count on x @ x.T being symmetric. */
static bool is_gram_matrix(const cti_gemm *product) {
    return product->a.data == product->b.data && product->m == product->n &&
           product->a.row_stride == product->b.column_stride &&
           product->a.column_stride == product->b.row_stride;
}

/* Each element of a float32 operand is split, however little it is then used. And another thread on
 * the same core slows AMX more than it does vector code, so a small lead would not last. */
static bool pays(ct_dtype dtype, const cti_gemm *product) {
    int64_t m = product->m, n = product->n, k = product->k;
    if (dtype == CT_BFLOAT16)
        return m >= MIN_BFLOAT_SIZE && n >= MIN_BFLOAT_SIZE && k >= MIN_BFLOAT_SIZE;
    return dtype == CT_FLOAT32 && k >= MIN_DEPTH && m * n >= MIN_USES * (m + n) &&
           !is_gram_matrix(product);
}

bool cti_suits_amx(ct_dtype dtype, const cti_gemm *product) {
    return pays(dtype, product) && CTI_PICK_ISA(cti_amx_products)->run && !product->row_bias &&
           cti_has_unit_stride(&product->a) && cti_has_unit_stride(&product->b) && has_amx();
}
