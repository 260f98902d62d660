/* Writing a region as CUDA C++. Names are numbered in the order of writing, so that equal regions
 * give equal texts. */
#ifndef NB_TARGETS_CUDA_CODEGEN_RENDER_H
#define NB_TARGETS_CUDA_CODEGEN_RENDER_H

#include "targets/cuda/codegen/schedule.h"

typedef struct nb_renderer {
    nb_kernel_source source;
    const nb_step *step;
    const nb_region *region;
    nb_region_schedule schedule;
    NB_VECTOR(nb_expr) named; /* expression named[k] is the variable e<k>, in the open scopes */
    bool *done;               /* for each instruction: its value is in scope */
} nb_renderer;

#define NB_EMIT(renderer, ...) nb_text_append(&(renderer)->source.text, __VA_ARGS__)

/* The lanes in which an instruction has a value of its own. */
static inline int nb_render_lanes(const nb_renderer *r, int instruction) {
    return r->region->instructions.items[instruction].axes >> r->schedule.vector_axis & 1
               ? r->schedule.lanes
               : 1;
}

/* Whether it keeps a value for each of the thread's inner steps. */
static inline bool nb_render_is_kept(const nb_renderer *r, int instruction) {
    return r->schedule.trips &&
           r->region->instructions.items[instruction].axes & nb_region_inner_axes(r->region);
}

/* The text for an instruction's value in one lane. */
nb_label nb_render_value(const nb_renderer *r, int instruction, int lane);

/* `e` for one lane: the vector axis's variable then counts vectors. */
nb_expr nb_render_lane_of(nb_renderer *r, nb_expr e, int lane);

/* Writes what is needed to compute a result of nb_render_lane_of, and gives its text. */
nb_label nb_render_index(nb_renderer *r, nb_expr e, int lane);

/* Whether the lanes of `index` are neighbours that start at a multiple of their number. */
bool nb_render_is_vector(nb_renderer *r, nb_expr index);

/* Whether `e` is the same in all lanes. */
bool nb_render_is_uniform(nb_renderer *r, nb_expr e);

/* "int" if that holds all values of `e`, with room to spare; else "long long". */
const char *nb_render_index_type(const nb_expr_pool *pool, nb_expr e);

#endif
