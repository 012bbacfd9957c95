/* float32 erfinv, in the form of Giles, "Approximating the erfinv function" (2010): y times a
 * polynomial in w = -log(1 - y^2), or from w = 5 on in its root. The terms are least-squares fits
 * at Chebyshev nodes, with a relative error under 7e-9. */
#include "backend/cpu/simd/map.h"
#include "backend/cpu/simd/vec_math.h"
#include "backend/cpu/special_functions.h"

VEC_INLINE vec inverse_erf(vec y) {
    static const real middle[] = {
        1.50140936F,      0.246640278F,     -0.00417738847F, -0.00125272523F, 0.000218345887F,
        -4.97306967e-06F, -3.46309307e-06F, 4.68266974e-07F, 2.32648001e-08F, -8.9414141e-09F};
    static const real tail[] = {2.83297679F,     1.00167509F,     0.0094458209F,  -0.00763948628F,
                                0.00568204909F,  -0.00358626702F, 0.00149881632F, -7.87915232e-05F,
                                -0.00032117199F, 0.000130970294F};
    vec w = -vec_log((1 - y) * (1 + y));
    vec ratio = vec_horner(w - 2.5F, middle, CTI_COUNT(middle));
    if (vec_any(w >= 5))
        ratio = vec_select(w >= 5, vec_horner(vec_sqrt(w) - 3, tail, CTI_COUNT(tail)), ratio);
    return ratio * y;
}

UNARY_MAP(map_inverse_erf, real, inverse_erf(a))

const cti_float32_specials CTI_PER_ISA(cti_float32_special_maps) = {map_inverse_erf};
