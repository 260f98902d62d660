/* The expression functions that a plugin's `infer` is given, and checking what it makes of them. */
#include "ir/graph/plugin.h"

typedef struct {
    nb_inference shown;
    nb_expr_pool *pool;
    nb_graph *graph;
    const char *misuse;
} inference;

static nb_expr checked(inference *self, nb_expression e) {
    if ((size_t)e.id < self->pool->nodes.count && !nb_expr_variables(self->pool, e.id))
        return e.id;
    self->misuse = "it used an expression that is not from this call of `infer`";
    return NB_ZERO;
}

static nb_expression number(nb_inference *shown, int64_t value) {
    return (nb_expression){nb_expr_number(((inference *)shown)->pool, value)};
}

static bool is_number(nb_inference *shown, nb_expression expression, int64_t *value) {
    inference *self = (inference *)shown;
    nb_expr e = checked(self, expression);
    if (nb_expr_is_number(self->pool, e) && value)
        *value = nb_expr_low(self->pool, e);
    return nb_expr_is_number(self->pool, e);
}

static nb_expression apply(nb_inference *shown, nb_expression a, nb_expression_operation operation,
                           nb_expression b) {
    static nb_expr (*const operations[])(nb_expr_pool *, nb_expr, nb_expr) = {
        [NB_EXPRESSION_ADD] = nb_expr_add,
        [NB_EXPRESSION_SUB] = nb_expr_sub,
        [NB_EXPRESSION_MUL] = nb_expr_mul,
        [NB_EXPRESSION_FLOOR_DIV] = nb_expr_div,
        [NB_EXPRESSION_CEIL_DIV] = nb_expr_div_up,
        [NB_EXPRESSION_MOD] = nb_expr_mod,
        [NB_EXPRESSION_MIN] = nb_expr_min,
        [NB_EXPRESSION_MAX] = nb_expr_max,
        [NB_EXPRESSION_EQUAL] = nb_expr_equal,
        [NB_EXPRESSION_LESS] = nb_expr_less,
        [NB_EXPRESSION_LESS_EQUAL] = nb_expr_less_equal};
    inference *self = (inference *)shown;
    if ((size_t)operation >= NB_COUNT(operations)) {
        self->misuse = "it applied an operation that does not exist";
        return (nb_expression){NB_ZERO};
    }
    nb_expr left = checked(self, a), right = checked(self, b);
    if (self->graph && operation >= NB_EXPRESSION_FLOOR_DIV && operation <= NB_EXPRESSION_MOD)
        nb_graph_require(self->graph, nb_expr_less(self->pool, NB_ZERO, right), left, right,
                         "the plugin divides by a number that is not above 0");
    return (nb_expression){operations[operation](self->pool, left, right)};
}

static void expect(nb_inference *shown, nb_expression a, nb_expression_operation comparison,
                   nb_expression b, const char *message) {
    inference *self = (inference *)shown;
    nb_expression condition = apply(shown, a, comparison, b);
    if (comparison < NB_EXPRESSION_EQUAL || !message)
        self->misuse = "it called `expect` without a comparison or a message";
    if (self->graph && !self->misuse)
        nb_graph_require(self->graph, condition.id, a.id, b.id, message);
}

static void take_output(inference *self, const nb_symbolic_tensor *output, nb_type *type,
                        nb_shape *shape) {
    if (!nb_type_size(output->type) || (unsigned)output->rank > NB_MAX_RANK) {
        self->misuse = "it left an output without a valid type and rank";
        return;
    }
    *type = output->type;
    *shape = (nb_shape){.rank = output->rank};
    for (int axis = 0; axis < output->rank; axis++)
        shape->d[axis] = checked(self, output->d[axis]);
}

nb_status nb_plugin_infer(const nb_plugin *plugin, const nb_plugin_record *record,
                          const nb_node *node, nb_expr_pool *pool, nb_graph *graph,
                          nb_plugin_shapes *result) {
    nb_symbolic_tensor inputs[NB_MAX_PLUGIN_TENSORS] = {0}, outputs[NB_MAX_PLUGIN_TENSORS] = {0};
    for (int i = 0; i < node->input_count; i++) {
        inputs[i].type = node->inputs[i]->type;
        inputs[i].rank = node->inputs[i]->shape.rank;
        for (int axis = 0; axis < inputs[i].rank; axis++)
            inputs[i].d[axis].id = node->inputs[i]->shape.d[axis];
    }
    inference self = {.shown = {.user = plugin->user,
                                .parameters = record->parameters,
                                .input_count = node->input_count,
                                .output_count = record->output_count,
                                .inputs = inputs,
                                .outputs = outputs,
                                .number = number,
                                .apply = apply,
                                .is_number = is_number,
                                .expect = expect},
                      .pool = pool,
                      .graph = graph};
    NB_TRY(nb_plugin_outcome(plugin, plugin->infer(&self.shown), NB_ERROR_INVALID_ARGUMENT));
    for (int i = 0; i < record->output_count; i++)
        take_output(&self, &outputs[i], &result->types[i], &result->shapes[i]);
    result->workspace = checked(&self, self.shown.workspace);
    NB_TRY(nb_plugin_outcome(plugin, self.misuse, NB_ERROR_INVALID_ARGUMENT));
    return pool->failed ? NB_NO_MEMORY : NB_OK;
}
