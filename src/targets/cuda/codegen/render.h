/* Writing a region as CUDA C++. Names are numbered in the order of writing, so that equal regions
 * give equal texts. */
#ifndef NB_TARGETS_CUDA_CODEGEN_RENDER_H
#define NB_TARGETS_CUDA_CODEGEN_RENDER_H

#include "targets/cuda/codegen/schedule.h"

typedef struct nb_renderer {
    nb_kernel_source *source;
    const nb_step *step;
    const nb_region *region;
    nb_region_schedule schedule;
    NB_VECTOR(nb_expr) named; /* expression named[k] is the variable e<k>, in the open scopes */
    bool *done; /* in a region's own kernel, for each instruction: its value is in scope */
} nb_renderer;

#define NB_EMIT(renderer, ...) nb_text_append(&(renderer)->source->text, __VA_ARGS__)

static inline const nb_instruction *nb_render_at(const nb_renderer *r, int instruction) {
    return &r->region->instructions.items[instruction];
}

/* The lanes in which an instruction has a value of its own. */
static inline int nb_render_lanes(const nb_renderer *r, int instruction) {
    return nb_render_at(r, instruction)->axes >> r->schedule.vector_axis & 1 ? r->schedule.lanes
                                                                             : 1;
}

/* Whether it keeps a value for each of the thread's inner steps. */
static inline bool nb_render_is_kept(const nb_renderer *r, int instruction) {
    return r->schedule.trips &&
           nb_render_at(r, instruction)->axes & nb_region_inner_axes(r->region);
}

/* The kernel of a region of `step`, with this schedule. */
nb_status nb_render_region(nb_cuda_device *device, const nb_step *step, const nb_region *region,
                           const nb_region_schedule *schedule, nb_kernel_call *call);

/* Its body, where the schedule has tiles. `needed` is false for each instruction. Gives the bytes
 * of shared memory. */
size_t nb_render_tiles(nb_renderer *r, bool *needed, nb_expr *blocks);

/* ---- render_index.c ---- */

/* The text for an instruction's value in one lane. */
nb_label nb_render_value(const nb_renderer *r, int instruction, int lane);

/* `e` for one lane: the vector axis's variable then counts vectors. */
nb_expr nb_render_lane_of(nb_renderer *r, nb_expr e, int lane);

/* Writes what is needed to compute a result of nb_render_lane_of, and gives its text. */
nb_label nb_render_index(nb_renderer *r, nb_expr e, int lane);

/* Whether a lane lies within the vector axis, given that the first does; for nb_render_index. */
nb_expr nb_render_lane_exists(nb_renderer *r, int lane);

/* The most lanes, a power of two, that can move as one: they are neighbours in memory that start at
 * a multiple of their number, they exist together, and they have one guard. */
int nb_render_width(nb_renderer *r, nb_expr index, nb_expr guard);

/* "int" if that holds all values of `e`, with room to spare; else "long long". */
const char *nb_render_index_type(const nb_expr_pool *pool, nb_expr e);

/* ---- render_instruction.c. The axes have to be in scope, as i0, i1 and so on. ---- */

/* "float", "bool": how a kernel spells the values of an instruction of this type. */
const char *nb_render_value_type(nb_type type);

/* Whether it is a load of weights, which may come before the wait for a kernel's inputs. */
bool nb_render_loads_constant(const nb_renderer *r, int instruction);

/* Declares an instruction's value, which all that follows expects to be there. */
void nb_render_declaration(nb_renderer *r, int instruction);

/* Any but a reduction. An NB_ACCUMULATOR is taken from an array `accumulators`. */
void nb_render_instruction(nb_renderer *r, int instruction);

/* The elements that each access of a load moves. */
int nb_render_load_width(nb_renderer *r, int instruction);

/* Only starts a load, into the Packed of epilogue.cuh that `packed` names. */
void nb_render_fetch(nb_renderer *r, int instruction, const char *packed);

/* A reduction: its declaration, one inner step, and the exchange between the threads of an item. */
void nb_render_reduction_start(nb_renderer *r, int instruction);
void nb_render_accumulation(nb_renderer *r, int instruction);
void nb_render_reduction_end(nb_renderer *r, int instruction);

/* The instruction whose value a store has to convert to its type. */
int nb_render_stored_value(const nb_renderer *r, const nb_store *store);

/* All of them, where the text `condition` holds. */
void nb_render_stores(nb_renderer *r, const char *condition);

#endif
