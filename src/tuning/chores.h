/* What the tuner does on a device besides running tactics: making inputs, and comparing results. */
#ifndef NB_TUNING_CHORES_H
#define NB_TUNING_CHORES_H

#include "targets/target.h"

typedef enum { NB_CHORE_RANDOMIZE, NB_CHORE_COMPARE, NB_CHORE_COUNT } nb_chore;
enum { NB_CHORE_TYPE_COUNT = 6 };

/* Device memory that grows as problems need it. */
typedef struct nb_scratch {
    void *address;
    size_t size;
} nb_scratch;

/* All chores go to the own stream of its queue. */
typedef struct nb_chores {
    nb_device *device;
    nb_queue *queue;
    nb_expr_pool pool;
    nb_sizes typical;
    struct nb_chore_kernel {
        nb_step step;
        nb_tactic *tactic;
    } kernels[NB_CHORE_COUNT][NB_CHORE_TYPE_COUNT];
    nb_scratch summary;
} nb_chores;

/* `chores` is zeroed. Release it after a failure too, and before any scratch: that waits. */
nb_status nb_chores_init(nb_chores *chores, nb_device *device);
void nb_chores_release(nb_chores *chores);

nb_stream nb_chores_stream(const nb_chores *chores);
nb_status nb_chores_reserve(nb_chores *chores, nb_scratch *memory, size_t size);

/* What the chores take one unit of a quantized type for. Random values then stand for -1 to 1. */
static inline double nb_chore_scale(nb_type quantized) {
    return quantized == NB_INT8 ? 0x1p-7 : 0x1p-5;
}

/* Values within 1 of `centre`, over `divisor`. */
typedef struct nb_spread {
    int64_t centre, divisor;
    bool is_coarse; /* only whole numbers are divided */
} nb_spread;

nb_status nb_chores_randomize(nb_chores *chores, void *memory, nb_type type, int64_t count,
                              int64_t seed, nb_spread spread);

typedef struct nb_comparison {
    /* The largest; infinite if only one of two elements is finite. Between float8 values, one step
     * counts as none. */
    double difference;
    double magnitude; /* the largest of the finite elements of `wanted`; negative if it has none */
} nb_comparison;

nb_status nb_chores_compare(nb_chores *chores, void *got, void *wanted, nb_type type, int64_t count,
                            nb_comparison *found);

#endif
