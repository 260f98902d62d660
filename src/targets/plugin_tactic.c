/* Running a plugin node, on either target.
 *
 * The plugin infers its shapes again, for the plan's ranges. That gives its workspace and the
 * outputs that nothing reads, which go after the workspace, and shows whether the plugin that is
 * registered now agrees with the one that the engine was built with. */
#include "ir/graph/measures.h"
#include "ir/graph/plugin.h"
#include "targets/target.h"

enum { ALIGNMENT = 256 };
static const int64_t max_scratch = (int64_t)1 << 44;

typedef struct {
    nb_tactic base;
    const nb_plugin *plugin;
    nb_bump bump;
    nb_plugin_record record;
    nb_plugin_shapes outputs;
    int slots[NB_MAX_PLUGIN_TENSORS];      /* of each output, or -1 */
    size_t offsets[NB_MAX_PLUGIN_TENSORS]; /* in the workspace, of those with no slot */
    void *state;
    bool has_state;
} plugin_tactic;

typedef struct {
    nb_plugin_tensor inputs[NB_MAX_PLUGIN_TENSORS], outputs[NB_MAX_PLUGIN_TENSORS];
} tensors;

static nb_status check_outputs(const plugin_tactic *self, const nb_sizes *sizes) {
    const nb_step *step = self->base.problem.step;
    bool agrees = self->plugin->synchronizes <= step->synchronizes;
    for (int slot = 0; slot < step->operand_count; slot++)
        agrees &= !nb_step_writes(step, slot) ||
                  nb_step_result_number(step, slot) < self->record.output_count;
    for (int i = 0; i < self->record.output_count; i++) {
        const nb_operand *slot = self->slots[i] < 0 ? NULL : &step->operands[self->slots[i]];
        int64_t count = nb_dims_volume(nb_shape_evaluate(sizes, &self->outputs.shapes[i]));
        agrees &= !slot || (slot->view.type == self->outputs.types[i] &&
                            nb_evaluate(sizes, slot->elements) == count);
    }
    return agrees ? NB_OK
                  : NB_INVALID("plugin \"%s\" differs from the one that the engine was built with; "
                               "build the engine again",
                               self->record.name);
}

static nb_plugin_tensor tensor_of(const nb_sizes *sizes, nb_type type, const nb_shape *shape) {
    nb_dims dims = nb_shape_evaluate(sizes, shape);
    return (nb_plugin_tensor){type, dims, NULL, nb_type_bytes(type, (size_t)nb_dims_volume(dims))};
}

static nb_status bind(const nb_tactic *tactic, const nb_sizes *sizes, void **binding) {
    const plugin_tactic *self = (const plugin_tactic *)tactic;
    nb_value node = tactic->problem.step->node;
    NB_TRY(check_outputs(self, sizes));
    tensors *bound = *binding = NB_NEW(tensors, 1);
    if (!bound)
        return NB_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < node->input_count; i++)
        bound->inputs[i] = tensor_of(sizes, node->inputs[i]->type, &node->inputs[i]->shape);
    for (int i = 0; i < self->record.output_count; i++)
        bound->outputs[i] = tensor_of(sizes, self->outputs.types[i], &self->outputs.shapes[i]);
    return NB_OK;
}

static void unbind(const nb_tactic *tactic, void *binding) {
    (void)tactic;
    nb_free(binding);
}

static nb_status launch(const nb_tactic *tactic, const nb_launch *run) {
    const plugin_tactic *self = (const plugin_tactic *)tactic;
    const nb_plugin *plugin = self->plugin;
    tensors given = *(const tensors *)run->binding;
    nb_plugin_call call = {.user = plugin->user,
                           .state = self->state,
                           .parameters = self->record.parameters,
                           .input_count = tactic->problem.step->node->input_count,
                           .output_count = self->record.output_count,
                           .inputs = given.inputs,
                           .outputs = given.outputs,
                           .workspace = run->workspace};
    for (int i = 0; i < call.input_count; i++)
        given.inputs[i].data = run->slots[1 + i];
    for (int i = 0; i < call.output_count; i++)
        given.outputs[i].data = self->slots[i] < 0 ? (char *)run->workspace + self->offsets[i]
                                                   : run->slots[self->slots[i]];
    if (tactic->device->backend->uses_host_memory)
        return nb_plugin_outcome(plugin, plugin->compute(&call), NB_ERROR_INVALID_ARGUMENT);
    return nb_plugin_outcome(plugin, plugin->enqueue(&call, run->stream), NB_ERROR_DEVICE);
}

static void destroy(nb_tactic *tactic) {
    plugin_tactic *self = (plugin_tactic *)tactic;
    if (self->has_state && self->plugin->destroy)
        self->plugin->destroy(self->plugin->user, self->state);
    nb_bump_release(&self->bump);
    nb_free(self);
}

static nb_status reserve(plugin_tactic *self, nb_expr count, size_t each) {
    int64_t most = nb_larger(nb_expr_high(self->base.problem.step->pool, count), 0);
    if (most > max_scratch)
        return NB_INVALID("plugin \"%s\" can need too much memory; %s", self->record.name,
                          nb_advice_on_bound(self->base.problem.step->pool, count));
    self->base.workspace += nb_round_up((size_t)most * each, ALIGNMENT);
    return NB_OK;
}

static nb_status lay_out(plugin_tactic *self) {
    const nb_step *step = self->base.problem.step;
    NB_TRY(
        nb_plugin_infer(self->plugin, &self->record, step->node, step->pool, NULL, &self->outputs));
    NB_TRY(reserve(self, self->outputs.workspace, 1));
    for (int i = 0; i < self->record.output_count; i++) {
        self->slots[i] = nb_step_result_slot(step, i);
        self->offsets[i] = self->base.workspace;
        if (self->slots[i] < 0)
            NB_TRY(reserve(self, nb_shape_volume(step->pool, &self->outputs.shapes[i]),
                           nb_type_size(self->outputs.types[i])));
    }
    if (self->base.workspace > self->base.problem.workspace_limit)
        return NB_INVALID("plugin \"%s\" needs %zu bytes of workspace, but the limit is %zu",
                          self->record.name, self->base.workspace,
                          self->base.problem.workspace_limit);
    return check_outputs(self, self->base.problem.opt);
}

static nb_status set_up(plugin_tactic *self) {
    const nb_device *device = self->base.device;
    const nb_plugin_record *record = &self->record;
    NB_TRY(nb_plugin_record_unpack(nb_node_read(self->base.problem.step->node), &self->bump,
                                   &self->record));
    const nb_plugin *plugin = self->plugin = nb_find_plugin(record->name, record->version);
    if (!plugin || plugin->version != record->version)
        return device->offline /* describing an engine needs none of its plugins */
                   ? NB_OK
                   : NB_FAIL_WITH(NB_ERROR_UNAVAILABLE, NB_DETAIL_MISSING_PLUGIN,
                                  "the engine needs version %d of plugin \"%s\", which is not "
                                  "registered; register it, or load its library, first",
                                  record->version, record->name);
    if (device->backend->uses_host_memory ? !plugin->compute : !plugin->enqueue)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "plugin \"%s\" has no form for the %s target",
                       record->name, device->backend->name);
    NB_TRY(lay_out(self));
    if (!plugin->create || device->offline)
        return NB_OK;
    const char *failure =
        plugin->create(plugin->user, record->parameters, device->backend->target, &self->state);
    self->has_state = !failure;
    return nb_plugin_outcome(plugin, failure, NB_ERROR_INVALID_ARGUMENT);
}

nb_status nb_plugin_make_tactic(nb_device *device, const nb_problem *problem, nb_tactic **tactic) {
    static const nb_tactic_methods methods = {
        .bind = bind, .unbind = unbind, .launch = launch, .destroy = destroy};
    plugin_tactic *self = nb_tactic_create(sizeof *self, &methods, device, problem, "plugin");
    if (!self)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_status status = set_up(self);
    if (status == NB_OK)
        *tactic = &self->base;
    else
        destroy(&self->base);
    return status;
}
