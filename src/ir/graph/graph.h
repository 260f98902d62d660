/* The primitive graph: what layers lower to, passes rewrite, and an engine file holds.
 *
 * A node is its one result. Nodes are added through nb_graph_add (or ops.h), which verifies and
 * simplifies. A failure sticks to the graph and gives NULL, and so does any later addition, so
 * a chain of them is checked once. */
#ifndef NB_IR_GRAPH_GRAPH_H
#define NB_IR_GRAPH_GRAPH_H

#include "base/blob.h"
#include "ir/expr/shape.h"
#include "ir/opcode.h"

/* Engine files hold these numbers. Coordinates are expressions over the node's own axes. */
typedef enum nb_primitive {
    NB_INPUT = 1,    /* the graph's input `port` */
    NB_CONSTANT = 2, /* `contents`, row-major */
    NB_IOTA = 3,     /* each element is `value` at its coordinates: ranges, masks, shape tensors */
    NB_MAP = 4,      /* `code` of inputs that have the node's very shape */
    NB_REINDEX = 5,  /* the input at `coordinates` where `mask` holds, and `fill` elsewhere */
    /* Input 0 at `coordinates`, but along each of `axes` at the value of one further input, which
     * is int64 and has the node's shape. An index outside its axis gives `fill`. */
    NB_GATHER = 6,
    NB_CONCAT = 7, /* the inputs one after another along `axis` */
    NB_REDUCE = 8, /* `code` over `axes`, whose extents become 1 */
    NB_MATMUL = 9, /* [batch..., M, K] by [batch..., K, N] */
    /* [N, C, spatial...] with [maps, C / groups, window...]: output position p takes the input at
     * p * stride + tap * dilation - padding, or 0 outside it. If `transposed`, input position p
     * adds to the output there instead. */
    NB_CONV = 10,
    NB_RESULT = 11, /* further result `port`, from 1 on, of its input, which is a routine */
    /* Loops and branches, which control.h explains. A scope and a loop have no value. */
    NB_SCOPE = 12, /* opens body `port`, inside its input if any, for at most `value` iterations */
    NB_ENTER = 13, /* input 0, inside the scope that is input 1 */
    NB_CARRIED = 14, /* in the scope that is input 1: input 0 at first, then its last NB_NEXT */
    NB_NEXT = 15,    /* input 0 is the next value of input 1; input 2 is the link before it */
    NB_STACK = 16,   /* [iterations, padded row]: each iteration's input 0; input 1 is the link */
    NB_LOOP = 17, /* ends a body after link 0; it repeats while a carried input 1, if any, holds */
    NB_EXIT = 18, /* input 0, carried or stacked, once the loop that is input 1 has ended */
    /* Its int64 input 0, which has to lie in the range that `code` and the highest `value` give;
     * see check.h. An element outside is reported, and becomes `value` + 1. Input 1 may be a scope.
     */
    NB_CHECK = 19,
    /* From here to NB_PLUGIN are routines: each target has code of its own for them, and nothing is
     * fused into them. A target says in abilities.h how their operands are stored. */
    NB_FIRST_ROUTINE = 20,
    NB_SCAN = NB_FIRST_ROUTINE, /* running `code` along axis 1, of two or three */
    /* For each row of a matrix, the positions of its least (`code` NB_MIN) or greatest elements, in
     * that order. Equal ones keep theirs, and a NaN is the greatest. */
    NB_SORT = 21,
    /* Input 0 [rows, width], after each row of input 2 [n, width] in turn has replaced, or was
     * combined by `code` with, the row that input 1 [n] names, if there is such a row. */
    NB_SCATTER = 22,
    NB_COMPACT = 23, /* the positions at which a running count rises */
    /* Which candidates are kept, for boxes [batch, n, 4] as lower and upper corners, candidates
     * [batch, classes, n] that name them (or none) in the order of choice, the most overlap that is
     * allowed, and the most to keep for each class. Only files of format 1 have it. */
    NB_NMS = 24,
    NB_MEASURE =
        25, /* sets symbol `port`, which is at most `value`, as `code` says; see measures.h */
    /* [boxes, C, rows, columns] from images [N, C, H, W], boxes [boxes, 4] as x, y, width and
     * height in pixels, and their int64 images. Along each side a bin has `value` samples, or if
     * that is 0 ceil(its length), and gives their mean (`code` NB_ADD) or their greatest weighted
     * corner (NB_MAX). It gives NaN if a length is NaN, and else 0 if it has no samples or there is
     * no such image. */
    NB_ROI_ALIGN = 26,
    /* Non-maximum suppression of boxes [batch, n, 1 or classes, 4], as lower and upper corners, by
     * scores [batch, lists, n, classes]. The scalar inputs are the most overlap that is allowed,
     * the most to keep of a list, and if there is a `code` what a score has to be above (NB_LESS)
     * or to reach (NB_LESS_EQUAL). Each list takes its `value` best scores in NB_SORT's order, and
     * keeps those whose box overlaps no kept one; if `groups` is 1, none of its own class.
     *
     * The result is [1 or batch, 1 + room], and the lists of a row each keep at most an equal share
     * of that room. A row has the count of their kept scores, and then the positions of those among
     * all of theirs, list after list. The rest of it may be anything. */
    NB_SUPPRESS = 27,
    /* The first bins [rows, bins, 2] of the Fourier transforms of [rows, n, 1 or 2], whose last
     * axes hold a real and an imaginary part. A target runs only those that have a `variant`; see
     * routines.h. */
    NB_DFT = 28,
    NB_PLUGIN = 40, /* the caller's code: `contents` is its record, and `code` whether it waits */
    /* Weights [N, K] that are stored as codes of `port` bits, in blocks of `groups` along K; see
     * nb_weight_codes. The inputs are constants: the bytes [N, pitch], the scales [N, blocks], and
     * perhaps zero points like those or a table [16]. With neither, `fill` is the zero point. */
    NB_DECODE = 80,
    /* uint64 [2]: the context's seed, and how many runs have drawn from it. A plan has it as a
     * state that has no input; see state.h. */
    NB_SEED = 81,
    /* What input 0, a carried value or a stack that varies, holds once the loop that is input 1 has
     * ended. It has a first extent of its own; see control.h. */
    NB_REMAINS = 82,
    /* The compiler makes the rest, and no file holds them. */
    NB_COPY = 100, /* the input, stored as `place` says */
    /* softmax(scores) v, as [batch, rows, heads, width], for q [batch, heads, rows, depth],
     * k [batch, groups, keys, depth], v [batch, groups, keys, width] and perhaps a float32 mask
     * [batch, heads, rows, keys]. Each group serves heads / groups heads in a row. A score is
     * `scale` * q k + mask, but `fill` if `causal` and key > row + `value`. If `code` is NB_SELECT,
     * a mask below NB_ABSORBING replaces the score, even a NaN, and -inf there stands for `fill`. A
     * row whose scores are all -inf has weights of NaN, unless it is among the `zeroed_rows`.
     *
     * With a `cap`, the score before the mask is cap * tanh(`scale` * q k). If it `has_bounds`, the
     * next input is int32 [batch, heads, rows, 2]: each row's first key, and the one past its last.
     * They take the place of `causal`, and keys outside all rows' ranges, taken together, are not
     * read; `fill` is then -inf, or else absorbing with no mask. If it `has_sinks`, the last input
     * is float32 [batch, heads, rows, 1]: a further score for each row, whose value is 0. */
    NB_ATTENTION = 101,
    /* In the scope that is input 1: row i of the matrix that is input 0, in iteration i. There is
     * such a row, and it starts at a multiple of NB_ROW_ALIGNMENT bytes. */
    NB_ROW = 102,
    /* The buffer of the state whose input is `port`, with the shape of its capacity; see state.h.
     */
    NB_STATE = 103,
    /* That buffer, once input 1 is written into it from `coordinates` on. Input 0 is what last held
     * it, under any shape. With NB_AT_THE_END, that waits for all steps that read a state. */
    NB_INSERT = 104
} nb_primitive;

/* The `variant` of an NB_INSERT, and of an NB_SCATTER in the buffer of a state. */
enum { NB_AT_THE_END = 1, NB_IN_STATE = 1 };

/* The rows for which an NB_ATTENTION gives zeros. */
typedef enum nb_zeroed_rows {
    NB_NO_ROWS,
    NB_NAN_ROWS,   /* whose weights are NaN, for any reason */
    NB_MASKED_ROWS /* whose every score is a `fill` of -inf */
} nb_zeroed_rows;

/* In float32, adding an attention's score to a number below this changes nothing. */
#define NB_ABSORBING (-1e30)

enum { NB_MAX_SPATIAL = 3, NB_MAX_CONCAT = 16, NB_SEED_WORDS = 2 };

/* How a factor of a convolution or matmul is quantized; see nb_quantization. The compiler fills
 * this in. After x and w, the inputs are x's scales and zero points and then w's, where there are
 * such. */
typedef struct nb_quantized_factor {
    int64_t type; /* NB_INT8, NB_FLOAT8_E4M3FN, NB_UINT8 for codes, or 0 if it is not quantized */
    int64_t has_zero_points, block_axis, block; /* a table of codes counts as zero points */
    int64_t bits, zero_point;                   /* of codes; see nb_weight_codes */
} nb_quantized_factor;

enum { NB_MAX_CALL_INPUTS = 6 };

/* Zero wherever a primitive has no use for a field. There is no padding: these compare as bytes. */
typedef struct nb_attributes {
    int64_t port, code, axis, axes; /* `axes` has a bit for each */
    nb_scalar fill;
    int64_t groups, transposed, stride[NB_MAX_SPATIAL], dilation[NB_MAX_SPATIAL];
    nb_quantized_factor quantized[2];
    int64_t in_float32; /* a product whose factors must not be rounded, whatever the precision */
    double scale, cap;
    int64_t has_bounds, has_sinks;
    int64_t causal, zeroed_rows; /* the second is an nb_zeroed_rows */
    int64_t variant; /* tells apart copies that are stored differently; see NB_DFT too */
    nb_expr coordinates[NB_MAX_RANK], mask, value, padding[NB_MAX_SPATIAL], unused;
} nb_attributes;

enum { NB_ATTRIBUTE_EXPRS = NB_MAX_RANK + 2 + NB_MAX_SPATIAL };

/* All expressions of the attributes, as one array. */
static inline nb_expr *nb_attribute_exprs(nb_attributes *attributes) {
    return (nb_expr *)((char *)attributes + offsetof(nb_attributes, coordinates));
}

/* The layers that a node came from, in ascending order. NULL is none. */
typedef struct nb_origin {
    int count;
    int32_t layers[];
} nb_origin;

/* Where the compiler keeps a node's value. */
typedef struct nb_place {
    bool stored; /* in a buffer; else computed inside the kernels that use it */
    nb_type type;
    nb_order order;
    int output; /* 1 + the output port whose buffer it is, or 0 */
    /* Of a value in the fixed part of an epilogue, the product; of that, the last such value. */
    struct nb_node *product, *epilogue_end;
    /* If not NULL, it has no buffer of its own. It lies where that value does, which it is a part
     * of or which updates it, and these count from the start of their buffer. */
    struct nb_node *whole;
    nb_expr offset, strides[NB_MAX_RANK];
} nb_place;

typedef struct nb_node *nb_value;

typedef struct nb_node {
    nb_primitive primitive;
    nb_type type;
    nb_shape shape;
    nb_attributes attributes;
    struct nb_contents *contents; /* of a constant or a plugin; see nb_node_read */
    int32_t weights; /* not 0 for a constant that a refit may replace; see nb_weights_policy */
    int input_count;
    nb_value *inputs;

    /* nb_graph_add works these out. */
    size_t id;        /* its position in the graph, after its inputs' */
    uint32_t varying; /* a bit for each axis along which values may differ */
    bool constant;    /* its values depend on no input or symbol; only unvarying extents may */
    const nb_origin *origin; /* names it for people, and decides nothing */
    nb_precision pin;        /* a network's nodes get theirs as it is copied */
    nb_value scope;          /* the NB_SCOPE of the innermost body that it belongs to, or NULL */

    const char *name; /* of a tensor of the network that has its value, or NULL */
    struct {
        const char *name;
        nb_shape shape;
    } reshaped; /* likewise, of one that is a reshape of it; a copy of the graph has none */

    bool was_read; /* of `weights`: their values have decided what else the graph holds */
    int uses;      /* by nodes and outputs, as of the last sweep */
    nb_place place;
} nb_node;

/* A branch that is taken when a bool input has this value. */
typedef struct nb_branch {
    size_t chooser; /* 1 + the position of that input, or 0 for no branch */
    bool value;
} nb_branch;

typedef struct nb_port {
    const char *name;
    nb_value value; /* of an output; NULL for an input, whose node may be gone */
    nb_type type;
    nb_layout layout;
    nb_shape shape;                      /* an input's are numbers or symbols; see nb_port_shape */
    const char *axis_names[NB_MAX_RANK]; /* the ones that the user gave */
    nb_branch branch;                    /* the only one that reads an input, or its shape */
    bool chooses_branch; /* a bool that `decides_shape`, but may have an address too */
    bool decides_shape;  /* its values are the symbols from `first_symbol` on */
    size_t first_symbol;
    size_t
        partner; /* of a state: 1 + the number of the input that it feeds, or that of its output */
} nb_port;

/* A condition that could not be proved, checked when shapes are set. */
typedef struct nb_guard {
    nb_expr condition, left, right; /* the last two are the numbers that the message shows */
    const char *text;
    int32_t layer;
    int32_t scope; /* if not 0, it is checked only when data chooses the branch of this number */
    bool is_of_values; /* of an index or a divisor; a plan is sound though it fails at `opt` */
} nb_guard;

typedef struct nb_layer_info {
    const char *name, *kind;
    nb_precision pin;
} nb_layer_info;

/* What a graph does with the caller's constants, whose values a refit may change. */
typedef enum nb_weights_policy {
    NB_WEIGHTS_PLAIN,   /* they are like any others: folded, and merged when they are equal */
    NB_WEIGHTS_WATCHED, /* a network's: read only where they may decide a shape, and then marked */
    NB_WEIGHTS_HIDDEN   /* never read, so the graph is right for any values */
} nb_weights_policy;

typedef struct nb_graph {
    nb_expr_pool pool;
    NB_VECTOR(nb_value) nodes;
    NB_VECTOR(nb_port) inputs, outputs; /* nb_graph_add_port adds to these */
    NB_VECTOR(nb_guard) guards;
    NB_VECTOR(nb_value) measures;      /* in the order of their symbols */
    NB_VECTOR(nb_value) symbol_scopes; /* those of their measures, as far as any is in a body */
    NB_VECTOR(nb_layer_info) layers;
    nb_precision precision;
    bool is_to_be_calibrated; /* the builder will quantize it, and needs its weights as floats */

    const nb_origin *origin; /* given to the nodes that are added */
    nb_precision pin;        /* likewise; copying and rewriting set it, and passes need not */
    bool merges;             /* adding a node that exists gives the existing one */
    nb_weights_policy weights_policy;
    nb_table index, port_names;
    nb_bump bump; /* names and origins */
    nb_sticky error;
} nb_graph;

nb_status nb_graph_create(nb_graph **graph);
void nb_graph_destroy(nb_graph *graph);

/* The failure that has stuck, with its message, or NB_OK. */
nb_status nb_graph_status(nb_graph *graph);

/* Whether any node is of this primitive, or of a 16-bit float type. */
bool nb_graph_has(const nb_graph *graph, nb_primitive primitive);
bool nb_graph_has_halves(const nb_graph *graph);

/* Sticks a failure to the graph, and returns NULL. */
nb_value nb_graph_fail(nb_graph *graph, nb_status status, const char *format, ...) NB_PRINTF(3);

/* Returns `ok`. If that is false, the failure to allocate sticks to the graph. */
static inline bool nb_graph_allocated(nb_graph *graph, bool ok) {
    if (!ok)
        nb_sticky_keep(&graph->error, NB_NO_MEMORY);
    return ok;
}

/* A copy that lives as long as the graph; "" once a failure has stuck. */
const char *nb_graph_keep_string(nb_graph *graph, const char *text);

/* Appends an output, or an input if it has no value. Returns false if memory has run out. */
bool nb_graph_add_port(nb_graph *graph, nb_port port);

/* The port of this name, or NULL. */
nb_port *nb_graph_port(const nb_graph *graph, const char *name);

/* A value equal to what the fields of `draft` up to `inputs` describe, with its type and shape. */
nb_value nb_graph_add(nb_graph *graph, const nb_node *draft);

/* Likewise, for a node that is copied or loaded: it keeps the draft's own pin. */
nb_value nb_graph_add_pinned(nb_graph *graph, const nb_node *draft);

/* Refuses `condition` if it can never hold, and leaves a guard if it may not. The message is
 * "<text>: <left> and <right>". Returns whether the graph is still free of failures. */
bool nb_graph_require(nb_graph *graph, nb_expr condition, nb_expr left, nb_expr right,
                      const char *text);

/* Likewise, but leaves a guard even if it can never hold. */
void nb_graph_guard(nb_graph *graph, nb_expr condition, nb_expr left, nb_expr right,
                    const char *text);

/* Fails with the first guard of this stage (see nb_expr_node) that these sizes break. */
nb_status nb_graph_check_guards(const nb_graph *graph, const nb_sizes *sizes, int32_t stage);

/* The first guard of one `scope` that these sizes break, or NULL; and the failure that it is. */
const nb_guard *nb_graph_broken_guard(const nb_graph *graph, const nb_sizes *sizes, int32_t scope);
nb_status nb_guard_failure(const nb_graph *graph, const nb_guard *guard, const nb_sizes *sizes);

/* ---- Contents ----
 *
 * A refit may replace the bytes of a constant that has `weights`, unless they have decided what
 * else the graph holds. So a node has its blob under a type that nothing can look into, and these
 * are the only ways to it. */

/* For a draft. nb_graph_add retains the blob. */
static inline struct nb_contents *nb_as_contents(nb_blob *blob) {
    return (struct nb_contents *)(void *)blob;
}

/* Its blob or NULL, to look at. The node counts as read from then on. */
nb_blob *nb_node_read(const nb_node *node);

/* Likewise, only to be saved, or carried on as the same weights; it does not count as read. */
nb_blob *nb_node_carry(const nb_node *node);

size_t nb_node_size(const nb_node *node); /* of its blob, or 0 */

/* Whether the values of an NB_CONSTANT may decide what is added. */
bool nb_constant_may_be_read(const nb_graph *graph, nb_value constant);

/* ---- Origins and pins ---- */

const nb_origin *nb_origin_of_layers(nb_graph *graph, const int32_t *layers, int count);
const nb_origin *nb_origin_union(nb_graph *graph, const nb_origin *a, const nb_origin *b);

/* The name of its first layer; "" for NULL. */
static inline const char *nb_origin_name(const nb_graph *graph, const nb_origin *origin) {
    return origin ? graph->layers.items[origin->layers[0]].name : "";
}

/* Puts that layer, if there is one, in front of the thread's message. */
static inline void nb_prefix_layer(const nb_graph *graph, const nb_origin *origin) {
    if (origin)
        nb_prefix_error("layer \"%s\"", nb_origin_name(graph, origin));
}

/* The nodes that are added next come from `value`'s layers too, and have its pin, since they take
 * its place. */
void nb_graph_absorb(nb_graph *graph, nb_value value);

/* NB_PRECISION_DEFAULT is no pin. */
static inline nb_precision nb_wider_pin(nb_precision a, nb_precision b) {
    return a && (!b || a < b) ? a : b;
}

/* The widest pin among a node's layers. */
nb_precision nb_pin_of_layers(const nb_graph *graph, nb_value node);

/* Gives each node that pin too, after some layers have got one. */
void nb_graph_pin_layers(nb_graph *graph);

/* A node's pin, else the graph's precision. */
nb_precision nb_node_precision(const nb_graph *graph, nb_value node);

/* ---- Whole graphs ---- */

typedef NB_VECTOR(nb_value) nb_values;

/* Lists what `root` depends on, each node after its inputs, in an order that only the structure
 * decides. The rest of the graph costs nothing. */
nb_status nb_graph_walk(nb_value root, nb_values *order);

/* The same, from the graph's measures and outputs. */
nb_status nb_graph_walk_outputs(const nb_graph *graph, nb_values *order);

/* Frees what no output needs, puts the rest in walking order, and counts uses. */
nb_status nb_graph_sweep(nb_graph *graph);

/* Returns what is to replace `node`, with its type and shape; `node` itself to keep it. */
typedef nb_value (*nb_rewriter)(nb_graph *graph, nb_value node, void *state);

/* Shows each node of a swept graph to `rewriter`, after its inputs were replaced, then sweeps. A
 * replacement inherits the node's uses and origin, and what it computes the node's pin. */
nb_status nb_graph_rewrite(nb_graph *graph, nb_rewriter rewriter, void *state);

/* A swept copy that merges equal nodes. With `low` and `high`, symbols get those ranges, and
 * everything is simplified anew. */
nb_status nb_graph_clone(const nb_graph *graph, const int64_t *low, const int64_t *high,
                         nb_graph **clone);

/* Likewise, with NB_WEIGHTS_HIDDEN. A constant's `weights` become numbers[weights]. */
nb_status nb_graph_clone_hiding(const nb_graph *graph, const int32_t *numbers, nb_graph **clone);

/* A swept graph whose one output is a copy of the constant `value`. Its weights count as read. */
nb_status nb_graph_extract(const nb_graph *graph, nb_value value, nb_graph **part);

/* Checks that a draft is well formed. */
nb_status nb_node_verify(const nb_graph *graph, const nb_node *draft);

/* Whether two nodes differ at most in which inputs they have. Two named weights that it finds equal
 * count as read. */
bool nb_node_is_like(const nb_node *a, const nb_node *b);

/* "conv", "reduce", or a map's opcode. */
const char *nb_node_name(const nb_node *node);

static inline bool nb_node_is_product(const nb_node *node) {
    return node->primitive == NB_CONV || node->primitive == NB_MATMUL;
}

/* The input of a product that has the scales of factor 0 or 1. For 2, the number of its inputs. */
static inline int nb_scales_input(const nb_node *node, int factor) {
    int input = 2;
    for (const nb_quantized_factor *own = node->attributes.quantized; factor-- > 0; own++)
        input += (own->type != 0) + (int)own->has_zero_points;
    return input;
}

static inline bool nb_node_is_library(const nb_node *node) {
    return node->primitive == NB_CONV || node->primitive == NB_MATMUL ||
           node->primitive == NB_ATTENTION;
}

static inline bool nb_node_is_routine(const nb_node *node) {
    return node->primitive >= NB_FIRST_ROUTINE && node->primitive < NB_DECODE;
}

/* Whether a routine writes its result over its first input. */
static inline bool nb_routine_updates(const nb_node *node) {
    return node->primitive == NB_SCATTER;
}

/* Whether a node of a plan's graph lies in the buffer of a state, and is all of that. */
static inline bool nb_node_holds_state(const nb_node *node) {
    return node->primitive == NB_STATE || node->primitive == NB_INSERT ||
           (node->primitive == NB_SCATTER && node->attributes.variant == NB_IN_STATE);
}

/* Whether the host has to wait for a routine's inputs to run it. */
bool nb_routine_synchronizes(const nb_node *node);

/* Whether a routine of constants is a constant. One that may have further results is not. */
bool nb_routine_folds(const nb_node *node);

static inline bool nb_node_is_map(const nb_node *node, nb_opcode code) {
    return node->primitive == NB_MAP && node->attributes.code == code;
}

#endif
