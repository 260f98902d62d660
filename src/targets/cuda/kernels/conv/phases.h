/* A transposed convolution as ordinary ones, which multiply no zeros between the input's pixels.
 *
 * Along an axis, input p and tap t meet in output p * stride + t * dilation - padding. Taps that
 * are `period` = stride / gcd(stride, dilation) apart reach the same outputs: those are a phase,
 * which its first tap names. A phase's outputs are an ordinary convolution of the input with its
 * taps. Phases with equally many taps share their windows, so together they are one convolution,
 * with that many times the output channels. Its epilogue interleaves them.
 *
 * So there is one product if the period divides the window, and else at most two for each axis. */
#ifndef NB_TARGETS_CUDA_KERNELS_CONV_PHASES_H
#define NB_TARGETS_CUDA_KERNELS_CONV_PHASES_H

#include "ir/step/step.h"

enum { NB_MAX_PHASE_SETS = 1 << NB_MAX_SPATIAL };

/* What a set's convolution reads in place of the transposed one's weights and their scales. */
enum { NB_PHASE_WEIGHTS, NB_PHASE_SCALES, NB_PHASE_OPERANDS };

/* The phases that have equal windows. */
typedef struct nb_phase_set {
    struct nb_phase_axis {
        int64_t first, count; /* of the phases */
        int64_t taps;         /* of each */
    } axes[NB_MAX_SPATIAL];
    /* It has no generated form. Its operands are the transposed step's, and then `own_count` more.
     */
    nb_step step;
    int own_count;
} nb_phase_set;

/* For a transposed convolution with a window of a fixed size. Fills in the axes of each set, the
 * one with the most taps first, and returns how many there are. */
int nb_list_phase_sets(const nb_step *transposed, nb_phase_set sets[NB_MAX_PHASE_SETS]);

/* Whether some outputs belong to no phase, since no tap reaches them. */
bool nb_phases_leave_gaps(const nb_step *transposed);

/* Makes a set's step, which nb_step_release frees. */
nb_status nb_phase_set_describe(const nb_step *transposed, nb_phase_set *set);

/* The region of the transposed step that writes one of the set's own operands to `to`. */
nb_status nb_phase_set_reorder(const nb_step *transposed, const nb_phase_set *set, int operand,
                               const nb_view *to, nb_region *region);

#endif
