/* What the tactics for an attention step share. attention_common.cuh explains matrices, rows and
 * parts. */
#ifndef NB_TARGETS_CUDA_KERNELS_ATTENTION_ATTENTION_H
#define NB_TARGETS_CUDA_KERNELS_ATTENTION_ATTENTION_H

#include "targets/cuda/codegen/kernel.h"

/* The axes of q, k and v. */
enum { NB_BATCH_AXIS, NB_HEAD_AXIS, NB_ROW_AXIS, NB_DEPTH_AXIS };

/* Fewer keys than this are never split: a second launch would cost more than it saves. */
enum { NB_LEAST_SPLIT_KEYS = 513 };

/* The target's answer; see abilities.h. */
bool nb_cuda_fuses_attention(const nb_device *device, const nb_attention_sizes *sizes);

/* ---- Texts and grids: attention_source.c ---- */

/* The most bytes, up to 16, that each row of q, k or v is whole, aligned pieces of. */
int64_t nb_attention_piece(const nb_step *step, const nb_view *view);

/* Whether that is 16 for all three. */
bool nb_attention_is_aligned(const nb_step *step);

nb_expr nb_attention_matrices(const nb_step *step);
nb_expr nb_attention_rows(const nb_step *step); /* of one matrix */

/* How many parts the keys have in each run, and the most bytes that their records take. */
typedef struct nb_key_split {
    nb_expr parts;
    size_t workspace;
} nb_key_split;

/* For a kernel with `blocks` for each part, of which `resident` fit a multiprocessor. */
nb_key_split nb_split_keys(const nb_cuda_device *device, const nb_problem *problem, nb_expr blocks,
                           int64_t resident);

/* The blocks along x, if each takes this many rows. */
nb_expr nb_attention_blocks(const nb_step *step, int64_t rows);

/* Starts a text with attention_common.cuh, and sets the call's threads. */
nb_kernel_source nb_attention_source(const nb_step *step, int64_t warps, nb_expr parts,
                                     nb_kernel_call *call);

/* Appends attention_tiles.cuh, whose parameters these are. */
typedef struct nb_attention_tiles {
    int64_t rows, each_warp, keys, stages, resident, columns;
} nb_attention_tiles;

void nb_attention_define_tiles(nb_kernel_source *source, const nb_step *step,
                               nb_attention_tiles tiles);

/* attention_plain.cu, which with one part is the generated form of an attention step. */
int64_t nb_plain_attention_rows(const nb_step *step); /* of a block */
nb_status nb_plain_attention_call(nb_cuda_device *device, const nb_step *step, nb_expr parts,
                                  nb_kernel_call *call);

/* attention_combine.cu. It has no blocks in a run with one part. */
nb_status nb_attention_combine_call(nb_cuda_device *device, const nb_step *step, nb_expr parts,
                                    nb_kernel_call *call);

/* Of the records of one row's part. */
static inline int64_t nb_attention_record_bytes(const nb_step *step) {
    return (nb_fixed_extent(step, step->v.shape.d[NB_DEPTH_AXIS]) + 2) * (int64_t)sizeof(float);
}

/* ---- Runs in which a matrix has few rows: few_rows.c ---- */

enum { NB_FEW_ROWS_TILINGS = 6 };

/* The condition that a run is such. */
nb_expr nb_attention_has_few_rows(const nb_step *step);

/* Gives the ends of specs that name a kernel for those runs, likeliest first, and returns how many.
 * There are none if the step would gain nothing. The card has matrix units for it. */
int nb_few_rows_specs(const nb_cuda_device *device, const nb_problem *problem,
                      nb_label endings[NB_FEW_ROWS_TILINGS]);

bool nb_spec_has_few_rows(const char *spec);

/* It has no blocks in other runs. `split` is of the parts that it leaves records for. */
nb_status nb_few_rows_call(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                           nb_key_split *split, nb_kernel_call *call);

#endif
