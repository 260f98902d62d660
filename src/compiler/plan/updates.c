/* An output that scatters into an input starts as a copy of it. If no other step reads that input,
 * the two may have one address, and the copy is then left out. */
#include "compiler/passes.h"

/* Whether it stores each element of all of its one source at the same place in its result. */
static bool is_plain_copy(const nb_step *step) {
    const nb_region *region = &step->region;
    const nb_instruction *load = region->instructions.items;
    return step->kind == NB_STEP_REGION && step->operand_count == 2 && region->store_count == 1 &&
           region->instructions.count == 1 && load->kind == NB_LOAD && load->guard == NB_ONE &&
           load->type == region->stores[0].type && load->index == region->stores[0].index &&
           step->operands[0].start == NB_ZERO && step->operands[1].start == NB_ZERO;
}

static bool are_alike(nb_expr_pool *pool, const nb_port *input, const nb_port *output) {
    const nb_shape *shape = nb_port_shape(output);
    bool ok = input->type == output->type && input->layout == output->layout &&
              input->shape.rank == shape->rank;
    for (int axis = 0; ok && axis < shape->rank; axis++)
        ok = nb_expr_same(pool, input->shape.d[axis], shape->d[axis]);
    return ok;
}

static void try_step(nb_plan *plan, nb_step *step, const size_t *readers) {
    nb_graph *graph = plan->graph;
    if (!nb_routine_updates(step->node) || !is_plain_copy(step))
        return;
    const nb_buffer *to = &plan->buffers.items[step->operands[0].buffer];
    const nb_buffer *from = &plan->buffers.items[step->operands[1].buffer];
    step->only_copies =
        to->kind == NB_BUFFER_OUTPUT && from->kind == NB_BUFFER_INPUT &&
        readers[step->operands[1].buffer] == 1 &&
        are_alike(&graph->pool, &graph->inputs.items[from->port],
                  &graph->outputs.items[to->port]) &&
        nb_expr_same(&graph->pool, nb_shape_volume(&graph->pool, &step->operands[0].view.shape),
                     nb_shape_volume(&graph->pool, &to->node->shape));
    if (step->only_copies)
        plan->updates[to->port] = (nb_update){NB_SCATTERS, from->port};
}

nb_status nb_find_updates(nb_plan *plan) {
    size_t *readers = NB_NEW(size_t, plan->buffers.count);
    if (!readers)
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < plan->steps.count; i++)
        for (int slot = 0; slot < plan->steps.items[i].operand_count; slot++)
            readers[plan->steps.items[i].operands[slot].buffer]++;
    for (size_t i = 0; plan->updates && i < plan->steps.count; i++)
        try_step(plan, &plan->steps.items[i], readers);
    nb_free(readers);
    return nb_graph_status(plan->graph);
}
