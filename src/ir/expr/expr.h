/* Integer expressions: extents over symbols, and coordinates over loop variables.
 *
 * A pool holds each expression once, in a canonical form, so equal handles mean equal values. The
 * reverse does not always hold; nb_expr_same tries harder. Every expression has an interval, which
 * the constructors use to simplify. A condition is an expression that is 0 or 1.
 *
 * Division rounds down, and its remainder has the divisor's sign. Dividing by zero gives an
 * unspecified number. Running out of memory sticks to the pool, and gives NB_ZERO. */
#ifndef NB_IR_EXPR_EXPR_H
#define NB_IR_EXPR_EXPR_H

#include "base/table.h"
#include "base/text.h"

typedef int32_t nb_expr;
enum { NB_ZERO = 0, NB_ONE = 1 };

/* Engine files hold these numbers. */
typedef enum nb_expr_kind {
    NB_EXPR_NUMBER = 0,
    NB_EXPR_SYMBOL = 1,   /* known once the input shapes are */
    NB_EXPR_VARIABLE = 2, /* runs from 0 to below its one operand */
    NB_EXPR_SUM = 3,      /* number + the operands times their factors */
    NB_EXPR_PRODUCT = 4,
    NB_EXPR_DIVIDE = 5,
    NB_EXPR_MODULO = 6,
    NB_EXPR_MIN = 7,
    NB_EXPR_MAX = 8,
    NB_EXPR_LESS = 9,
    NB_EXPR_EQUAL = 10,
    NB_EXPR_SELECT = 11,
    NB_EXPR_SCALE = 12, /* see nb_expr_scale; the second operand is the float's bits */
    /* float32 arithmetic: see nb_expr_real. From 16 on they ignore their second operand. */
    NB_EXPR_REAL_SUM = 13,
    NB_EXPR_REAL_PRODUCT = 14,
    NB_EXPR_REAL_QUOTIENT = 15,
    NB_EXPR_TO_REAL = 16,
    NB_EXPR_REAL_FLOOR = 17, /* an ordinary integer */
    NB_EXPR_REAL_ROOT = 18,
    NB_EXPR_REAL_ROUND = 19,  /* to a whole number, and from halfway to the even one */
    NB_EXPR_REAL_HALF = 20,   /* to the nearest float16 */
    NB_EXPR_REAL_BFLOAT = 21, /* to the nearest bfloat16 */
    /* The same in float64. From 25 on they ignore their second operand. */
    NB_EXPR_DOUBLE_SUM = 22,
    NB_EXPR_DOUBLE_PRODUCT = 23,
    NB_EXPR_DOUBLE_QUOTIENT = 24,
    NB_EXPR_TO_DOUBLE = 25,
    NB_EXPR_DOUBLE_FLOOR = 26,
    NB_EXPR_DOUBLE_ROOT = 27,
    NB_EXPR_DOUBLE_ROUND = 28,
    NB_EXPR_REAL_TO_DOUBLE = 29,
    NB_EXPR_DOUBLE_TO_REAL = 30,
    NB_EXPR_KIND_COUNT
} nb_expr_kind;

/* Variables below NB_MAX_AXES are the axes of a tensor or a region. Variable NB_MAX_AXES + i is the
 * value of a region's instruction i, and has the bit NB_DATA_VARIABLES. */
enum { NB_MAX_AXES = 16, NB_DATA_VARIABLES = 1 << NB_MAX_AXES };

typedef struct nb_term {
    int64_t factor; /* 1, but in a sum */
    nb_expr expr;
} nb_term;

typedef struct nb_expr_node {
    nb_expr_kind kind;
    nb_expr id;         /* above those of its operands */
    int64_t number;     /* a number's value, a sum's constant, a symbol's or variable's index */
    int64_t low, high;  /* inclusive; INT64_MIN and INT64_MAX stand for no bound */
    uint32_t variables; /* a bit for each that it depends on */
    bool symbolic;      /* it depends on a symbol, if only through a variable's extent */
    bool is_unwrapped;  /* nb_without_wrapping has found nothing to change in it */
    int32_t stage;      /* 1 + the last measured symbol that it depends on, or 0 */
    uint32_t size;      /* as a tree whose leaves are the parts without variables; saturates */
    uint64_t hash;      /* of its structure, whatever the pool */
    nb_expr recombined; /* 1 + what nb_expr_recombine gave for it, or 0 */
    int count;
    nb_term terms[];
} nb_expr_node;

typedef struct nb_symbol {
    const char *name;
    int64_t low, high;
    bool is_measured; /* data decides it during a run */
} nb_symbol;

typedef struct nb_interval {
    int64_t low, high;
} nb_interval;

typedef struct nb_expr_pool {
    NB_VECTOR(nb_expr_node *) nodes;
    NB_VECTOR(nb_symbol) symbols;
    nb_table index;
    nb_table divisions; /* those that were worked out: nested ones meet the same again and again */
    nb_bump bump;
    bool failed;
} nb_expr_pool;

nb_status nb_expr_pool_init(nb_expr_pool *pool);
void nb_expr_pool_release(nb_expr_pool *pool);

/* Adds a symbol, copying its name. Gives a number if its range has one value. */
nb_expr nb_expr_pool_add(nb_expr_pool *pool, nb_symbol symbol);

static inline nb_expr nb_expr_pool_add_symbol(nb_expr_pool *pool, const char *name, int64_t low,
                                              int64_t high) {
    return nb_expr_pool_add(pool, (nb_symbol){name, low, high, false});
}

static inline const nb_expr_node *nb_expr_at(const nb_expr_pool *pool, nb_expr e) {
    return pool->nodes.items[e];
}

static inline bool nb_expr_is_number(const nb_expr_pool *pool, nb_expr e) {
    return nb_expr_at(pool, e)->kind == NB_EXPR_NUMBER;
}

static inline int64_t nb_expr_low(const nb_expr_pool *pool, nb_expr e) {
    return nb_expr_at(pool, e)->low;
}

static inline int64_t nb_expr_high(const nb_expr_pool *pool, nb_expr e) {
    return nb_expr_at(pool, e)->high;
}

static inline uint32_t nb_expr_variables(const nb_expr_pool *pool, nb_expr e) {
    return nb_expr_at(pool, e)->variables;
}

/* Where data decides a count, no memory is planned for a bound as high as the first, since data
 * seldom comes near one. The second is no bound at all. */
#define NB_LEAST_UNBOUNDED ((int64_t)1 << 31)
#define NB_NO_BOUND ((int64_t)1 << 40)

/* Whether data decides it, and it has no bound that memory could be planned for. */
static inline bool nb_expr_is_unbounded(const nb_expr_pool *pool, nb_expr e) {
    return nb_expr_at(pool, e)->stage && nb_expr_high(pool, e) >= NB_LEAST_UNBOUNDED;
}

/* A run fails rather than store more elements in a tensor with no bound. So 32 bits index it, with
 * room for a kernel to look past its end. */
enum { NB_MOST_UNBOUNDED = INT32_MAX - (1 << 24) };

/* The most that a count can be which never exceeds the elements of some operand. */
static inline int64_t nb_expr_most(const nb_expr_pool *pool, nb_expr e) {
    return nb_expr_is_unbounded(pool, e) ? NB_MOST_UNBOUNDED : nb_expr_high(pool, e);
}

/* ---- Constructors ---- */

nb_expr nb_expr_number(nb_expr_pool *pool, int64_t value);
nb_expr nb_expr_symbol(nb_expr_pool *pool, size_t index);
nb_expr nb_expr_variable(nb_expr_pool *pool, int index, nb_expr extent);
nb_expr nb_expr_add(nb_expr_pool *pool, nb_expr a, nb_expr b);
nb_expr nb_expr_sub(nb_expr_pool *pool, nb_expr a, nb_expr b);
nb_expr nb_expr_mul(nb_expr_pool *pool, nb_expr a, nb_expr b);
nb_expr nb_expr_plus(nb_expr_pool *pool, nb_expr a, int64_t number);
nb_expr nb_expr_times(nb_expr_pool *pool, nb_expr a, int64_t number);
nb_expr nb_expr_div(nb_expr_pool *pool, nb_expr a, nb_expr b);
nb_expr nb_expr_div_up(nb_expr_pool *pool, nb_expr a, nb_expr b); /* b > 0 */
nb_expr nb_expr_mod(nb_expr_pool *pool, nb_expr a, nb_expr b);
nb_expr nb_expr_min(nb_expr_pool *pool, nb_expr a, nb_expr b); /* of conditions: and */
nb_expr nb_expr_max(nb_expr_pool *pool, nb_expr a, nb_expr b); /* of conditions: or */
nb_expr nb_expr_less(nb_expr_pool *pool, nb_expr a, nb_expr b);
nb_expr nb_expr_less_equal(nb_expr_pool *pool, nb_expr a, nb_expr b);
nb_expr nb_expr_equal(nb_expr_pool *pool, nb_expr a, nb_expr b);
nb_expr nb_expr_not(nb_expr_pool *pool, nb_expr condition);
nb_expr nb_expr_within(nb_expr_pool *pool, nb_expr index, nb_expr extent); /* 0 <= index < extent */
nb_expr nb_expr_select(nb_expr_pool *pool, nb_expr condition, nb_expr yes, nb_expr no);

/* floor((float)a * factor), rounded as float32 arithmetic rounds. `a` has no variables, so only the
 * host computes this. */
nb_expr nb_expr_scale(nb_expr_pool *pool, nb_expr a, float factor);

/* An operation on float32 or float64 values, each held as its bits without the sign, negated if it
 * is negative. Those integers are in the values' order, so min, max and negation are the usual
 * ones. A NaN becomes 0. The operands have no variables, so only the host computes this. */
nb_expr nb_expr_real(nb_expr_pool *pool, nb_expr_kind kind, nb_expr a, nb_expr b);
nb_expr nb_expr_real_number(nb_expr_pool *pool, float value);
nb_expr nb_expr_double_number(nb_expr_pool *pool, double value);
float nb_expr_real_value(const nb_expr_pool *pool, nb_expr number);

/* The expression of this kind, with the operands that nb_expr_arity allows (-1: any number). */
nb_expr nb_expr_make(nb_expr_pool *pool, nb_expr_kind kind, int64_t number, const nb_term *terms,
                     int count);
int nb_expr_arity(nb_expr_kind kind);

/* ---- Reasoning. False means "not proved". ---- */

bool nb_expr_same(nb_expr_pool *pool, nb_expr a, nb_expr b);
bool nb_expr_never_negative(nb_expr_pool *pool, nb_expr e);
bool nb_expr_is_multiple(nb_expr_pool *pool, nb_expr e, int64_t divisor);

/* A node's interval, given its operands' in `known`, by handle; their own if that is NULL. */
nb_interval nb_expr_interval(const nb_expr_pool *pool, const nb_expr_node *node,
                             const nb_interval *known);

/* Replaces each axis variable i that has its bit in `axes` with replacements[i]. */
nb_expr nb_expr_substitute(nb_expr_pool *pool, nb_expr e, uint32_t axes,
                           const nb_expr *replacements);

/* Turns x / n * n + x % n back into x, as where an address follows a reshape. */
nb_expr nb_expr_recombine(nb_expr_pool *pool, nb_expr e);

/* Whether `e` grows by one `stride` with each step of an axis variable; the stride does not depend
 * on that variable. */
bool nb_expr_stride(nb_expr_pool *pool, nb_expr e, int axis, nb_expr extent, nb_expr *stride);

/* "2*batch+1", cut short if it is long. */
nb_label nb_expr_label(const nb_expr_pool *pool, nb_expr e);

/* ---- Evaluation ---- */

/* The values that a pool's expressions have for one choice of its symbols. */
typedef struct nb_sizes {
    const nb_expr_pool *pool;
    int64_t *symbols;
    int64_t *values; /* of the expressions that existed at the time and have no variables */
    size_t count;
} nb_sizes;

nb_status nb_sizes_init(nb_sizes *sizes, const nb_expr_pool *pool, const int64_t *symbols);
/* Other values for the symbols. `extents` lists in order all expressions that follow from those. */
void nb_sizes_update(nb_sizes *sizes, const int64_t *symbols, const nb_expr *extents, size_t count);
void nb_sizes_release(nb_sizes *sizes);
bool nb_sizes_equal(const nb_sizes *a, const nb_sizes *b); /* of one pool */

/* `variables` is indexed by variable, and may be NULL if `e` has none. */
int64_t nb_evaluate_at(const nb_sizes *sizes, nb_expr e, const int64_t *variables);

static inline int64_t nb_evaluate(const nb_sizes *sizes, nb_expr e) {
    return nb_evaluate_at(sizes, e, NULL);
}

/* Applies a kind that takes two operands. Arithmetic wraps, and dividing by zero gives zero. */
int64_t nb_expr_apply(nb_expr_kind kind, int64_t a, int64_t b);

int64_t nb_common_divisor(int64_t a, int64_t b); /* the greatest */

#endif
