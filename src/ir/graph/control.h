/* Loops and branches, as nodes of the one graph.
 *
 * An NB_SCOPE opens a body, and whatever depends on it belongs to that body, up to the NB_LOOP that
 * closes it. So passes need no notion of a body, and what a loop does not change is computed ahead
 * of it. A branch is a loop that runs once or not at all; it reads outer values through NB_ENTER,
 * so that its work stays inside it. The graph has no cycle: an NB_NEXT names the NB_CARRIED that it
 * feeds, and a body's NB_NEXT and NB_STACK nodes form a chain from its scope to its loop. A node
 * that mentions a symbol belongs to the body in which that is measured, too; see measures.h. */
#ifndef NB_IR_GRAPH_CONTROL_H
#define NB_IR_GRAPH_CONTROL_H

#include "ir/graph/graph.h"

/* The rows of an NB_STACK start at multiples of this many bytes. */
enum { NB_ROW_ALIGNMENT = 16, NB_MAX_NESTING = 32 };

/* The trips of a loop with no count. None gets this far, and arithmetic on it cannot overflow. */
#define NB_ENDLESS ((int64_t)1 << 60)

/* The `code` of an NB_CARRIED and its NB_NEXT, or of an NB_STACK. Only an NB_REMAINS takes one that
 * varies out of its loop. */
typedef enum nb_holding {
    NB_KEEPS_SHAPE,
    /* A carried vector takes all elements of its initial and next values, whatever their shapes. A
     * stack has the shape of one row, and as many as there are iterations. */
    NB_VARIES,
    NB_GROWS /* likewise, and the next value goes after the carried elements, which stay */
} nb_holding;

static inline bool nb_node_is_control(const nb_node *node) {
    return (node->primitive >= NB_SCOPE && node->primitive <= NB_EXIT) ||
           node->primitive == NB_REMAINS;
}

/* Whether it has the value of its first input, and only says where that may be read. */
static inline bool nb_node_is_passage(const nb_node *node) {
    return node->primitive == NB_ENTER || node->primitive == NB_EXIT;
}

/* Whether it lies in a loop's own memory. */
static inline bool nb_node_is_loop_state(const nb_node *node) {
    return node->primitive == NB_CARRIED || node->primitive == NB_NEXT ||
           node->primitive == NB_STACK || node->primitive == NB_REMAINS;
}

/* The NB_CARRIED or NB_STACK in whose memory such a node lies. Any other is returned as it is. */
static inline nb_value nb_holder_of(nb_value node) {
    return node->primitive == NB_NEXT      ? node->inputs[1]
           : node->primitive == NB_REMAINS ? node->inputs[0]
                                           : node;
}

static inline nb_value nb_scope_parent(nb_value scope) {
    return scope->input_count ? scope->inputs[0] : NULL;
}

/* Whether `outer` is `inner` or lies around it. NULL is the graph itself. */
bool nb_scope_holds(nb_value outer, nb_value inner);

static inline nb_value nb_inner_scope(nb_value a, nb_value b) {
    return nb_scope_holds(a, b) ? b : a;
}

static inline nb_value nb_scope_of_loop(nb_value loop) {
    return loop->inputs[0]->scope;
}

/* The body that a node belongs to, given its inputs and the symbols that it mentions. */
nb_value nb_find_scope(const nb_graph *graph, nb_value node);

/* Refuses a draft that reads from two bodies of which neither lies around the other. */
nb_status nb_check_scopes(const nb_graph *graph, const nb_node *draft);

const char *nb_control_name(nb_primitive primitive);
bool nb_control_is_sound(const nb_graph *graph, const nb_node *draft);

/* ---- Adding. `link` is the body's latest NB_NEXT or NB_STACK, or else its scope. ---- */

/* `number` is positive, and no other scope has it. */
nb_value nb_scope(nb_graph *graph, nb_value parent, int64_t number, nb_expr trips);
nb_value nb_enter(nb_graph *graph, nb_value x, nb_value scope);
nb_value nb_carried(nb_graph *graph, nb_value initial, nb_value scope, int64_t number);
nb_value nb_next(nb_graph *graph, nb_value x, nb_value carried, nb_value link);
nb_value nb_stack(nb_graph *graph, nb_value x, nb_value link);
nb_value nb_close_scope(nb_graph *graph, nb_value link, nb_value condition); /* which may be NULL */
nb_value nb_exit(nb_graph *graph, nb_value held, nb_value loop);

/* Likewise, of those that vary. `length` counts a vector's elements, or a stack's rows. */
nb_value nb_carried_vector(nb_graph *graph, nb_value initial, nb_value scope, int64_t number,
                           nb_holding holding, nb_expr length);
nb_value nb_endless_stack(nb_graph *graph, nb_value x, nb_value link);
nb_value nb_remains(nb_graph *graph, nb_value held, nb_value loop, nb_expr length);

/* What an NB_STACK holds once its loop has ended, as [rows, the shape of its value...]. */
nb_value nb_stacked_result(nb_graph *graph, nb_value stack, nb_value loop, nb_expr rows);

/* A simpler value that is equal to an NB_ENTER, or NULL. */
nb_value nb_simplify_enter(nb_graph *graph, const nb_node *draft);

#endif
