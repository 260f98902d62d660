/* Plugin nodes: what they record, and asking the plugin for their shapes. */
#ifndef NB_IR_GRAPH_PLUGIN_H
#define NB_IR_GRAPH_PLUGIN_H

#include "base/plugins.h"
#include "ir/graph/graph.h"
#include "netbuild/plugin.h"

/* What an NB_PLUGIN node's blob says. */
typedef struct nb_plugin_record {
    const char *name;
    int32_t version, output_count;
    nb_parameters parameters;
} nb_plugin_record;

nb_status nb_plugin_record_pack(const nb_plugin_record *record, nb_blob **blob);

/* What the record points to is in `heap`. */
nb_status nb_plugin_record_unpack(const nb_blob *blob, nb_bump *bump, nb_plugin_record *record);

typedef struct nb_plugin_shapes {
    nb_type types[NB_MAX_PLUGIN_TENSORS];
    nb_shape shapes[NB_MAX_PLUGIN_TENSORS];
    nb_expr workspace;
} nb_plugin_shapes;

/* Infers the outputs for `node`'s inputs. What the plugin expects of them becomes guards of
 * `graph`, which owns `pool`, or is NULL if it has those guards already. */
nb_status nb_plugin_infer(const nb_plugin *plugin, const nb_plugin_record *record,
                          const nb_node *node, nb_expr_pool *pool, nb_graph *graph,
                          nb_plugin_shapes *result);

#endif
