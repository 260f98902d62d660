/* NB_SCATTER, in place. */
#include "targets/cpu/routines/job.h"

#define NEVER(x) false
#define COMBINE_ROW(name, Ordered, Wrapping, is_nan)                                               \
    static void name(nb_opcode code, void *to, const void *from, int64_t width) {                  \
        for (int64_t i = 0; i < width; i++) {                                                      \
            Ordered a = ((Ordered *)to)[i], b = ((const Ordered *)from)[i];                        \
            bool stays = is_nan(a) || (code == NB_MIN ? a < b : a > b);                            \
            ((Ordered *)to)[i] = code == NB_ADD   ? (Ordered)((Wrapping)a + (Wrapping)b)           \
                                 : code == NB_MUL ? (Ordered)((Wrapping)a * (Wrapping)b)           \
                                 : stays          ? a                                              \
                                                  : b;                                                      \
        }                                                                                          \
    }
COMBINE_ROW(combine_floats, float, float, isnan)
COMBINE_ROW(combine_doubles, double, double, isnan)
COMBINE_ROW(combine_signed, int64_t, uint64_t, NEVER)
COMBINE_ROW(combine_unsigned, uint64_t, uint64_t, NEVER)

void nb_cpu_scatter(const nb_cpu_job *j) {
    nb_type type = j->node->type;
    nb_opcode code = (nb_opcode)j->node->attributes.code;
    void (*combine)(nb_opcode, void *, const void *, int64_t) =
        type == NB_FLOAT32   ? combine_floats
        : type == NB_FLOAT64 ? combine_doubles
        : type == NB_INT64   ? combine_signed
                             : combine_unsigned;
    int64_t rows = j->shape.d[0], count = nb_evaluate(j->sizes, j->node->inputs[1]->shape.d[0]);
    size_t row_bytes = (size_t)j->shape.d[1] * nb_type_size(type);
    const int64_t *targets = j->inputs[1];
    for (int64_t i = 0; i < count; i++) {
        if (targets[i] < 0 || targets[i] >= rows)
            continue;
        char *to = (char *)j->result + (size_t)targets[i] * row_bytes;
        const char *from = (const char *)j->inputs[2] + (size_t)i * row_bytes;
        if (code)
            combine(code, to, from, j->shape.d[1]);
        else
            memcpy(to, from, row_bytes);
    }
}
