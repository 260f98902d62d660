/* The distinct bytes that some loads and stores touch, at one set of sizes.
 *
 * A byte that is both read and written counts twice. The count is exact, but for an index that data
 * decides, or that is too irregular to follow quickly. That counts as if no two of its points met,
 * up to the size of its slot. Nothing here adds to the step's pool. */
#ifndef NB_IR_STEP_FOOTPRINT_H
#define NB_IR_STEP_FOOTPRINT_H

#include "ir/step/step.h"

/* The most points that one count visits. */
enum { NB_MOST_VISITED = 1 << 17 };

/* `count` offsets, ascending from 0: those of the list, or else multiples of `gap`. */
typedef struct nb_offsets {
    int64_t count, gap; /* no two are nearer than `gap` */
    const int64_t *list;
} nb_offsets;

/* The elements of a slot at `first` + one offset of each of the axes. */
typedef struct nb_touch {
    int slot;
    bool writes;
    nb_type type;
    int64_t first;
    int axis_count;
    nb_offsets axes[NB_MAX_AXES];
    double elements; /* at most; starts as 1 */
    bool is_vague;   /* only `elements` is known */
} nb_touch;

/* Start with the first two, and always finish with nb_footprint_end. */
typedef struct nb_footprint {
    const nb_step *step;
    const nb_sizes *sizes;
    NB_VECTOR(nb_touch) accesses;
    nb_bump bump; /* for lists */
    bool failed;
} nb_footprint;

/* Adds an axis of `count` offsets that are `stride` apart. */
void nb_touch_stride(nb_touch *access, int64_t count, int64_t stride);

/* Adds an axis of any offsets. It puts the list in order, and keeps it. */
void nb_touch_list(nb_touch *access, int64_t count, int64_t *offsets);

/* Room for such a list, or NULL. */
int64_t *nb_footprint_list(nb_footprint *footprint, int64_t count);

void nb_footprint_add(nb_footprint *footprint, const nb_touch *access);

/* Adds `index` at each point of the region where `guard` holds. The two depend on `axes`. `access`
 * gives the slot, the type and the direction. */
void nb_footprint_add_index(nb_footprint *footprint, nb_touch access, const nb_region *region,
                            nb_expr index, nb_expr guard, uint32_t axes);

nb_status nb_footprint_end(nb_footprint *footprint, double *bytes);

#endif
