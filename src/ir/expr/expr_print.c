/* Expressions as text. */
#include "ir/expr/expr.h"
#include <inttypes.h>
#include <string.h>

static void print(const nb_expr_pool *pool, nb_expr e, bool nested, nb_label *label) {
    static const char *const separators[NB_EXPR_KIND_COUNT] = {[NB_EXPR_PRODUCT] = "*",
                                                               [NB_EXPR_DIVIDE] = "/",
                                                               [NB_EXPR_MODULO] = "%",
                                                               [NB_EXPR_LESS] = "<",
                                                               [NB_EXPR_EQUAL] = "=="};
    static const char *const functions[NB_EXPR_KIND_COUNT] = {[NB_EXPR_MIN] = "min",
                                                              [NB_EXPR_MAX] = "max",
                                                              [NB_EXPR_SCALE] = "scale",
                                                              [NB_EXPR_REAL_SUM] = "fadd",
                                                              [NB_EXPR_REAL_PRODUCT] = "fmul",
                                                              [NB_EXPR_REAL_QUOTIENT] = "fdiv",
                                                              [NB_EXPR_TO_REAL] = "float",
                                                              [NB_EXPR_REAL_FLOOR] = "floor",
                                                              [NB_EXPR_REAL_ROOT] = "sqrt",
                                                              [NB_EXPR_REAL_ROUND] = "round",
                                                              [NB_EXPR_REAL_HALF] = "float16",
                                                              [NB_EXPR_REAL_BFLOAT] = "bfloat16",
                                                              [NB_EXPR_DOUBLE_SUM] = "dadd",
                                                              [NB_EXPR_DOUBLE_PRODUCT] = "dmul",
                                                              [NB_EXPR_DOUBLE_QUOTIENT] = "ddiv",
                                                              [NB_EXPR_TO_DOUBLE] = "double",
                                                              [NB_EXPR_DOUBLE_FLOOR] = "floor",
                                                              [NB_EXPR_DOUBLE_ROOT] = "sqrt",
                                                              [NB_EXPR_DOUBLE_ROUND] = "round",
                                                              [NB_EXPR_REAL_TO_DOUBLE] = "double",
                                                              [NB_EXPR_DOUBLE_TO_REAL] = "float",
                                                              [NB_EXPR_SELECT] = "select"};
    const nb_expr_node *node = nb_expr_at(pool, e);
    if (strlen(label->text) + 1 == sizeof label->text)
        return;
    if (node->kind == NB_EXPR_SYMBOL) {
        nb_label_append(label, "%s", pool->symbols.items[node->number].name);
        return;
    }
    if (node->kind == NB_EXPR_NUMBER || node->kind == NB_EXPR_VARIABLE) {
        nb_label_append(label, "%s%" PRId64, node->count ? "i" : "", node->number);
        return;
    }
    const char *function = functions[node->kind];
    nb_label_append(label, "%s%s", function ? function : "", function || nested ? "(" : "");
    for (int i = 0; i < node->count; i++) {
        int64_t factor = node->terms[i].factor;
        if (node->kind != NB_EXPR_SUM)
            nb_label_append(label, "%s", !i ? "" : function ? "," : separators[node->kind]);
        else if (factor == 1 || factor == -1)
            nb_label_append(label, "%s", factor < 0 ? "-" : i ? "+" : "");
        else
            nb_label_append(label, "%s%" PRId64 "*", i && factor > 0 ? "+" : "", factor);
        print(pool, node->terms[i].expr, !function, label);
    }
    if (node->number)
        nb_label_append(label, "%+" PRId64, node->number);
    nb_label_append(label, "%s", function || nested ? ")" : "");
}

nb_label nb_expr_label(const nb_expr_pool *pool, nb_expr e) {
    nb_label label = {""};
    print(pool, e, false, &label);
    return label;
}
