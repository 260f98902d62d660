/* Convolutions and matmuls through oneDNN.
 *
 * oneDNN is given a core step, which is float32 throughout, and the start of the epilogue as its
 * bias and post-ops. The interpreter bridges whatever else the real step has: it copies operands
 * to the workspace before the call, and afterwards does the rest of the epilogue. */
#ifndef NB_TARGETS_CPU_ONEDNN_TACTIC_H
#define NB_TARGETS_CPU_ONEDNN_TACTIC_H

#include "targets/cpu/finishing.h"
#include "targets/cpu/onednn/onednn.h"

/* The bridges, in the order in which they run. */
enum { NB_COPY_W, NB_COPY_X, NB_COPY_BIAS, NB_COPY_RESIDUAL, NB_FINISH, NB_BRIDGE_COUNT };

typedef struct {
    bool shuns_blas, as_convolution;
    bool pitches;  /* have a matmul write a result that has gaps where it lies */
    bool pads;     /* copy the image with its padding, since kernels take only so much of that */
    bool unfolds;  /* copy each window into a row, and multiply those by a 1x1 convolution */
    bool finishes; /* leave the whole epilogue to the interpreter */
    bool copies;   /* make the operands dense even if they are float32 */
} nb_route;

typedef struct {
    nb_region region;
    nb_interpreter *interpreter; /* NULL if there is no need of it */
} nb_bridge;

typedef struct {
    nb_tactic base;
    nb_onednn *onednn;
    nb_route route;
    nb_step core;
    nb_view result; /* that oneDNN writes */
    nb_post_ops post_ops;
    nb_bridge bridges[NB_BRIDGE_COUNT];
    /* The floats that the bridges keep in NB_WORKSPACE_SLOT, and that NB_COPY_W writes to
     * NB_PACKED_SLOT. Once weights are packed, that one needs no memory. */
    nb_expr buffered, copied;
    bool clamps; /* the result in place, which is then all that NB_FINISH would do */
    float low, high;
    /* Each run first looks at the factors and the bias. If no sum can be a NaN, it has oneDNN clip
     * them, and saves the clamp. */
    bool screens;
    nb_onednn_method *typical; /* at the sizes that the route was chosen for */
    bool packs;                /* the weights are read in the layout that a method likes */
    nb_packing *packing;       /* of fixed weights, in the layout of `typical` */
} nb_onednn_tactic;

/* ---- Bridges. They follow the tactic's route. ---- */

/* Gives the core step its factors. */
nb_status nb_bridge_factors(nb_onednn_tactic *self);

/* A dense float32 view in the workspace. */
nb_view nb_bridge_buffer(nb_onednn_tactic *self, nb_shape shape, nb_order order);

/* Adds all else that the post-ops need and leave. The tactic's result is the view of store
 * `direct`, unless that is -1. */
nb_status nb_bridge_epilogue(nb_onednn_tactic *self, int direct);

/* Whether that would take the interpreter, after so many post-ops. */
bool nb_needs_finishing(const nb_onednn_tactic *self, int direct, int post_ops);

/* ---- Methods ---- */

static inline bool nb_onednn_is_named(const nb_onednn_method *method, const char *part) {
    return strstr(nb_onednn_method_name(method), part) != NULL;
}

static inline bool nb_onednn_is_same_kernel(const nb_onednn_method *a, const nb_onednn_method *b) {
    return strcmp(nb_onednn_method_name(a), nb_onednn_method_name(b)) == 0;
}

/* As nb_onednn_select, but declines what the generated form beats: a reference kernel, or a matrix
 * product for each single channel. */
nb_status nb_onednn_select_quick(const nb_onednn_tactic *self, const nb_onednn_call *call,
                                 bool packs, const nb_onednn_method *model,
                                 nb_onednn_method **method);

/* The call at these sizes, with its post-ops. */
nb_status nb_onednn_call_of(const nb_onednn_tactic *self, const nb_sizes *sizes,
                            nb_onednn_call *call);

/* Widens the workspace to what these sizes need, if they can run within its limit. */
nb_status nb_onednn_make_room(nb_onednn_tactic *self, const nb_sizes *sizes);

void nb_onednn_destroy_tactic(nb_tactic *tactic);
extern const nb_tactic_methods nb_onednn_methods;

#endif
