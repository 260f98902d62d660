/* Convolutions and matmuls through oneDNN.
 *
 * oneDNN is given a core step: float32 throughout, and with a channels-last result. The interpreter
 * bridges whatever else the real step has, through the workspace: it copies operands before the
 * call, and afterwards applies the epilogue while it stores the result. */
#ifndef NB_TARGETS_CPU_ONEDNN_TACTIC_H
#define NB_TARGETS_CPU_ONEDNN_TACTIC_H

#include "targets/cpu/onednn/onednn.h"

/* The bridges, in the order in which they run. */
enum { NB_COPY_W, NB_COPY_X, NB_COPY_BIAS, NB_COPY_RESIDUAL, NB_FINISH, NB_BRIDGE_COUNT };

/* The core step numbers a bridge's buffer with this and the bridge, past any real slot. */
enum { NB_BRIDGE_SLOT = NB_MAX_SLOTS - NB_BRIDGE_COUNT };

typedef struct {
    bool shuns_blas, as_convolution;
    bool pads;     /* copy the image with its padding, since kernels take only so much of that */
    bool unfolds;  /* copy each window into a row, and multiply those by a 1x1 convolution */
    bool finishes; /* leave the bias and the residual to the interpreter too */
    bool copies;   /* make the operands dense even if they are float32 */
} nb_route;

typedef struct {
    nb_region region;
    nb_interpreter *interpreter; /* NULL if there is no need of it */
    nb_expr elements;            /* of its buffer */
} nb_bridge;

typedef struct {
    nb_tactic base;
    nb_onednn *onednn;
    nb_route route;
    nb_step core;
    nb_bridge bridges[NB_BRIDGE_COUNT];
    bool clamps;               /* the result in place, which is then all that NB_FINISH would do */
    nb_onednn_method *typical; /* at the sizes that the route was chosen for */
    bool packs;                /* the weights are read in the layout that a method likes */
    nb_packing *packing;       /* of fixed weights, in the layout of `typical` */
} nb_onednn_tactic;

static inline bool nb_onednn_is_named(const nb_onednn_method *method, const char *part) {
    return strstr(nb_onednn_method_name(method), part) != NULL;
}

/* As nb_onednn_select, but declines what the generated form beats: a reference kernel, or a matrix
 * product for each single channel. */
nb_status nb_onednn_select_quick(const nb_onednn_tactic *self, const nb_onednn_call *call,
                                 bool packs, const nb_onednn_method *model,
                                 nb_onednn_method **method);

/* Widens the workspace to what these sizes need, if they can run within its limit. */
nb_status nb_onednn_make_room(nb_onednn_tactic *self, const nb_sizes *sizes);

void nb_onednn_destroy_tactic(nb_tactic *tactic);
extern const nb_tactic_methods nb_onednn_methods;

#endif
