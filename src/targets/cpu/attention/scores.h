/* From products to scores, for the vectors of vectors.h. */
#ifndef NB_TARGETS_CPU_ATTENTION_SCORES_H
#define NB_TARGETS_CPU_ATTENTION_SCORES_H

#include "targets/cpu/attention/block.h"
#include "targets/cpu/attention/vectors.h"

/* Applies the soft cap, if there is one. Gives the scale that is left to apply. */
VECTOR_INLINE vector cap_products(const nb_attention_run *run, float *products, int count) {
    float scale = run->scale;
    if (run->cap == 0)
        return splat(scale);
    for (int i = 0; i < count; i++)
        products[i] = nb_tanh_float(products[i] * scale);
    return splat(run->cap);
}

/* A mask of -3.4e38 absorbs the product, as it does in the model's own graph. */
VECTOR_INLINE vector masked_score(vector product, vector mask, vector scale, vector fill,
                                  vector limit) {
    return PICK(mask < limit, larger(mask, fill), multiply_add(product, scale, mask));
}

/* What to subtract from a row's scores, so that -inf gives a weight of 0 rather than NaN. */
VECTOR_INLINE vector finite_peak(vector peak) {
    return PICK(peak == splat(-INFINITY), splat(0), peak);
}

#endif
