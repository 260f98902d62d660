/* What the importer does not read, it refuses: an attribute or an input that a parser has passed
 * over may change what the model means. The exceptions are listed here, each with its reason. */
#include "onnx_import/node.h"

/* A parser reads each of these wherever it has an effect. */
static const struct {
    const char *name;
    nb_onnx_kind kind;
    const char *operators; /* NULL for all */
} idle_attributes[] = {
    /* Hints: that buffers may be reused, and how many tokens to take at a time. */
    {"consumed_inputs", NB_ONNX_INTS, NULL},
    {"chunk_size", NB_ONNX_INT, "LinearAttention"},
    /* Permissions: to broadcast, to give any order, and to round a softmax to another type. */
    {"broadcast", NB_ONNX_INT, "Add And Div Equal Gemm Greater Less Mul Or Pow Sub Xor"},
    {"sorted", NB_ONNX_INT, "TopK"},
    {"softmax_precision", NB_ONNX_INT, "Attention"},
    /* They act in training only. */
    {"momentum", NB_ONNX_FLOAT, "BatchNormalization"},
    {"ratio", NB_ONNX_FLOAT, "Dropout"},
    {"seed", NB_ONNX_INT, "Dropout"},
    {"training_mode", NB_ONNX_INT, "com.microsoft.MatMulBnb4"},
    {"multi_class", NB_ONNX_INT, "ai.onnx.ml.LinearClassifier"},
    /* Hints at how often a tree's node is reached. */
    {"nodes_hitrates", NB_ONNX_FLOATS,
     "ai.onnx.ml.TreeEnsembleClassifier ai.onnx.ml.TreeEnsembleRegressor"},
    {"nodes_hitrates_as_tensor", NB_ONNX_TENSOR,
     "ai.onnx.ml.TreeEnsembleClassifier ai.onnx.ml.TreeEnsembleRegressor"},
    {"nodes_hitrates", NB_ONNX_TENSOR, "ai.onnx.ml.TreeEnsemble"},
    /* They repeat what the operands' shapes or types say. */
    {"num_heads", NB_ONNX_INT, "RotaryEmbedding"},
    {"hidden_size", NB_ONNX_INT, "GRU LSTM RNN com.microsoft.DynamicQuantizeLSTM"},
    {"dtype", NB_ONNX_INT, "SequenceEmpty"},
    {"type", NB_ONNX_TYPE, "Optional"},
    {"mask_index_type", NB_ONNX_INT, "com.microsoft.EmbedLayerNormalization"},
    /* They belong to a branch, a mode, an input or an output that the node does not use. */
    {"then_branch", NB_ONNX_GRAPH, "If"},
    {"else_branch", NB_ONNX_GRAPH, "If"},
    {"activation_alpha", NB_ONNX_FLOATS, "GRU LSTM RNN com.microsoft.DynamicQuantizeLSTM"},
    {"activation_beta", NB_ONNX_FLOATS, "GRU LSTM RNN com.microsoft.DynamicQuantizeLSTM"},
    {"activation_params", NB_ONNX_FLOATS, "com.microsoft.FusedConv"},
    {"default_string", NB_ONNX_STRING, "ai.onnx.ml.LabelEncoder"},
    {"keep_aspect_ratio_policy", NB_ONNX_STRING, "Resize"},
    {"keepdims", NB_ONNX_INT, "SplitToSequence"},
    {"mask_filter_value", NB_ONNX_FLOAT,
     "com.microsoft.Attention com.microsoft.MultiHeadAttention com.microsoft.QAttention"},
    {"rotary_embedding_dim", NB_ONNX_INT, "com.microsoft.Attention"},
    {"rotary_interleaved", NB_ONNX_INT, "com.microsoft.GroupQueryAttention"},
    {"qk_norm_epsilon", NB_ONNX_FLOAT, "com.microsoft.GroupQueryAttention"},
    {"kv_cache_bit_width", NB_ONNX_INT, "com.microsoft.GroupQueryAttention"},
    {"scan_output_axes", NB_ONNX_INTS, "Scan"},
    {"scan_output_directions", NB_ONNX_INTS, "Scan"},
    {"storage_order", NB_ONNX_INT, "MaxPool"},
    /* auto_pad overrules it. */
    {"pads", NB_ONNX_INTS,
     "AveragePool Conv ConvInteger ConvTranspose LpPool MaxPool QLinearConv "
     "com.microsoft.FusedConv com.microsoft.NhwcMaxPool com.microsoft.QLinearAveragePool "
     "com.microsoft.QLinearConv"},
};

static const struct {
    const char *name;
    int position;
} idle_inputs[] = {
    {"Dropout", 1},                           /* the ratio, outside training */
    {"Gemm", 2},                              /* C, if beta is 0 */
    {"com.microsoft.FusedGemm", 2},           /* likewise */
    {"Resize", 1},                            /* roi, outside tf_crop_and_resize */
    {"com.microsoft.Attention", 6},           /* the length of a shared buffer, if there is none */
    {"com.microsoft.MultiHeadAttention", 8},  /* likewise */
    {"com.microsoft.GroupQueryAttention", 7}, /* tables and positions, without do_rotary */
    {"com.microsoft.GroupQueryAttention", 8},
    {"com.microsoft.GroupQueryAttention", 9},
};

static bool has_word(const char *words, const char *word) {
    size_t length = strlen(word);
    for (const char *at = strstr(words, word); at; at = strstr(at + 1, word))
        if ((at == words || at[-1] == ' ') && (at[length] == ' ' || !at[length]))
            return true;
    return false;
}

/* Reading it checks its kind. */
static void read_if_idle(nb_onnx_node *node, const nb_onnx_operator *row, const char *name) {
    for (size_t i = 0; i < NB_COUNT(idle_attributes); i++)
        if (strcmp(idle_attributes[i].name, name) == 0 &&
            (!idle_attributes[i].operators || has_word(idle_attributes[i].operators, row->name)))
            nb_onnx_read(node, name, idle_attributes[i].kind);
}

/* A function's body is all of its meaning, so it may leave one of its own attributes unused. */
static bool declares(const Nbonnx__Function *function, const char *name) {
    bool found = false;
    for (size_t i = 0; !found && i < function->n_parameters; i++)
        found = strcmp(function->parameters[i], name) == 0;
    for (size_t i = 0; !found && i < function->n_defaults; i++)
        found = strcmp(nb_onnx_text(function->defaults[i]->name), name) == 0;
    return found;
}

static nb_status check_attribute(nb_onnx_node *node, size_t index, const nb_onnx_operator *row,
                                 const Nbonnx__Function *function) {
    const char *name = nb_onnx_text(node->proto->attributes[index]->name);
    if (node->was_read[index] || strncmp(name, "__", 2) == 0) /* ONNX leaves those to tools */
        return NB_OK;
    for (size_t i = 0; i < index; i++)
        if (strcmp(nb_onnx_text(node->proto->attributes[i]->name), name) == 0)
            return NB_DAMAGED("the attribute \"%.200s\" is given twice", name);
    /* It may stand for an attribute that a function's caller left out. */
    if (!nb_onnx_attribute(node, name) || (function && declares(function, name)))
        return NB_OK;
    if (row)
        read_if_idle(node, row, name);
    NB_TRY(nb_network_status(node->network));
    if (node->was_read[index])
        return NB_OK;
    if (function)
        return NB_DAMAGED("its function has no attribute \"%.200s\"", name);
    return NB_FAIL(NB_ERROR_UNSUPPORTED,
                   "the attribute \"%.200s\" is not supported on this node in opset %d; remove it "
                   "if it has no effect",
                   name, node->opset);
}

static nb_status check_input(const nb_onnx_node *node, int position, const nb_onnx_operator *row) {
    const nb_tensor *tensor = node->values[position].tensor;
    /* Exporters also leave an input out by giving an empty tensor. */
    if (!tensor || nb_tensor_use_count(tensor) != node->use_counts[position] ||
        nb_dims_volume(nb_tensor_shape(tensor)) == 0)
        return NB_OK;
    for (size_t i = 0; i < NB_COUNT(idle_inputs); i++)
        if (idle_inputs[i].position == position && strcmp(idle_inputs[i].name, row->name) == 0)
            return NB_OK;
    return NB_FAIL(NB_ERROR_UNSUPPORTED,
                   "its input %d, \"%.200s\", is not supported on this node in opset %d", position,
                   node->proto->inputs[position], node->opset);
}

nb_status nb_onnx_check_unread(nb_onnx_node *node, const nb_onnx_operator *row,
                               const Nbonnx__Function *function) {
    for (size_t i = 0; i < node->proto->n_attributes; i++)
        NB_TRY(check_attribute(node, i, row, function));
    /* Functions and the operators of sequences hand inputs on with no layer, as Identity does. */
    if (!row || row->traits & NB_ONNX_TAKES_SEQUENCES)
        return NB_OK;
    for (int i = row->least_inputs; i < node->input_count; i++)
        NB_TRY(check_input(node, i, row));
    return NB_OK;
}
