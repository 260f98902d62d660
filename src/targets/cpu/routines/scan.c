/* Running totals, and the positions at which a running count rises. */
#include "targets/cpu/routines/job.h"

enum { COLUMNS_AT_ONCE = 256 };

#define SCANS(name, Stored, Running)                                                               \
    static void name##_of_row(const nb_cpu_job *j, int64_t start, bool adds) {                     \
        Running total = 0;                                                                         \
        for (int64_t i = start; i < start + j->shape.d[1]; i++) {                                  \
            Running x = ((const Stored *)j->inputs[0])[i];                                         \
            total = i == start ? x : adds ? total + x : total * x;                                 \
            ((Stored *)j->result)[i] = (Stored)total;                                              \
        }                                                                                          \
    }                                                                                              \
    static void name##_of_columns(const nb_cpu_job *j, int64_t start, int64_t count, bool adds) {  \
        Running totals[COLUMNS_AT_ONCE];                                                           \
        for (int64_t row = 0; row < j->shape.d[1]; row++, start += j->shape.d[2])                  \
            for (int64_t i = 0; i < count; i++) {                                                  \
                Running x = ((const Stored *)j->inputs[0])[start + i];                             \
                totals[i] = row == 0 ? x : adds ? totals[i] + x : totals[i] * x;                   \
                ((Stored *)j->result)[start + i] = (Stored)totals[i];                              \
            }                                                                                      \
    }
SCANS(floats, float, double)
SCANS(doubles, double, double)
SCANS(integers, uint64_t, uint64_t)

static void scan_row(const nb_cpu_job *j, int64_t row, void *scratch) {
    (void)scratch;
    nb_type type = j->node->type;
    (type == NB_FLOAT32 ? floats_of_row
     : type == NB_FLOAT64
         ? doubles_of_row
         : integers_of_row)(j, row * j->shape.d[1], j->node->attributes.code == NB_ADD);
}

static void scan_columns(const nb_cpu_job *j, int64_t item, void *scratch) {
    (void)scratch;
    nb_type type = j->node->type;
    int64_t width = j->shape.d[2], parts = nb_divide_up(width, COLUMNS_AT_ONCE);
    int64_t first = item % parts * COLUMNS_AT_ONCE;
    (type == NB_FLOAT32   ? floats_of_columns
     : type == NB_FLOAT64 ? doubles_of_columns
                          : integers_of_columns)(j, item / parts * j->shape.d[1] * width + first,
                                                 nb_smaller(width - first, COLUMNS_AT_ONCE),
                                                 j->node->attributes.code == NB_ADD);
}

void nb_cpu_scan(const nb_cpu_job *j) {
    if (j->shape.rank == 2 || j->shape.d[2] == 1)
        nb_cpu_for_each(j, j->shape.d[0], scan_row);
    else
        nb_cpu_for_each(j, j->shape.d[0] * nb_divide_up(j->shape.d[2], COLUMNS_AT_ONCE),
                        scan_columns);
}

void nb_cpu_compact(const nb_cpu_job *j) {
    const int64_t *running = j->inputs[0];
    for (int64_t i = 0; i < j->first.d[0]; i++)
        if (running[i] != (i ? running[i - 1] : 0) && running[i] > 0 && running[i] <= j->shape.d[0])
            ((int64_t *)j->result)[running[i] - 1] = i;
}
