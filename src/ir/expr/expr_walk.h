/* Visiting the parts of an expression. An extent can be as deep as its graph, so this takes the
 * place of recursion wherever parts without variables are followed. */
#ifndef NB_IR_EXPR_EXPR_WALK_H
#define NB_IR_EXPR_EXPR_WALK_H

#include "ir/expr/expr.h"

typedef struct nb_expr_visitor {
    bool (*is_done)(void *state, nb_expr e);
    /* Makes a node done, whose operands are. Returns false if memory has run out. */
    bool (*visit)(void *state, const nb_expr_node *node);
} nb_expr_visitor;

/* Visits `e` and those of its parts that are not done. Returns false if memory has run out. */
bool nb_expr_walk(const nb_expr_pool *pool, nb_expr e, const nb_expr_visitor *visitor, void *state);

/* Finds whether `part` is `e`, or one of its parts. */
nb_status nb_expr_mentions(const nb_expr_pool *pool, nb_expr e, nb_expr part, bool *mentions);

#endif
