/* A network's layers or an engine's steps as a graph for Graphviz. */
#include "description.h"
#include <stdio.h>
#include <string.h>

enum { SHOWN_LAYERS = 4 };

#define PORT_STYLE "shape=ellipse, fillcolor=\"#d9ead3\""
#define HEAVY_STYLE "fillcolor=\"#cfe2f3\""
#define LIGHT_STYLE "fillcolor=\"#f3f3f3\""

/* `text` is printable, so the only control character in it is our own line break. */
static void print_label(const char *text) {
    fputs("label=\"", stdout);
    for (; *text; text++) {
        const char *escape = *text == '\n'   ? "\\n"
                             : *text == '"'  ? "\\\""
                             : *text == '\\' ? "\\\\"
                             : *text == '&'  ? "&amp;"
                                             : NULL;
        if (escape)
            fputs(escape, stdout);
        else
            putchar(*text);
    }
    putchar('"');
}

static void draw_node(const char *id, const char *label, const char *style) {
    printf("  %s [", id);
    print_label(label);
    printf(", %s];\n", style);
}

static void draw_edge(const char *from, const char *to, const char *label) {
    printf("  %s -> %s [", from, to);
    print_label(cli_format(" %s", label));
    puts("];");
}

static void begin_graph(void) {
    puts("digraph netbuild {\n"
         "  graph [fontname=Helvetica];\n"
         "  node [shape=box, style=\"rounded,filled\", fontname=Helvetica, fontsize=11];\n"
         "  edge [fontname=Helvetica, fontsize=9];");
}

static bool is_kind(const cJSON *item, const char *kind) {
    return strcmp(cli_text_of(item, "kind"), kind) == 0;
}

static const char *style_of(const cJSON *item) {
    static const char *const heavy[] = {"conv", "matmul", "matrix", "attention"};
    for (size_t i = 0; i < CLI_COUNT(heavy); i++)
        if (strstr(cli_text_of(item, "kind"), heavy[i]))
            return HEAVY_STYLE;
    return is_kind(item, "input") ? PORT_STYLE : LIGHT_STYLE;
}

/* ---- Networks ---- */

static const char *result_of(const cJSON *layer) {
    const cJSON *outputs = cli_member(layer, "outputs");
    return cJSON_GetArraySize(outputs) == 1 ? cli_tensor_text(outputs->child) : "";
}

/* Constants would double the nodes, so each shows as a line in the layers that read it. */
static void draw_layer(const cJSON *const *layers, int index) {
    const cJSON *layer = layers[index];
    const char *id = cli_format("layer%d", index);
    const char *label = cli_join(cli_text_of(layer, "kind"), "\n", cli_text_of(layer, "name"));
    CLI_EACH (read, layer, "reads") {
        const cJSON *source = layers[read->valueint];
        if (is_kind(source, "constant"))
            label = cli_join(label, "\nconstant ", result_of(source));
        else
            draw_edge(cli_format("layer%d", read->valueint), id, result_of(source));
    }
    int outputs = 0;
    CLI_EACH (name, layer, "marked_as") {
        const char *output = cli_format("%s_output%d", id, outputs++);
        draw_node(output, cli_printable(name->valuestring), PORT_STYLE);
        draw_edge(id, output, result_of(layer));
    }
    if (outputs || !is_kind(layer, "constant"))
        draw_node(id, label, style_of(layer));
}

void cli_draw_network(const cJSON *network) {
    const cJSON **layers = cli_index(network, "layers");
    begin_graph();
    for (int i = 0, count = cJSON_GetArraySize(cli_member(network, "layers")); i < count; i++)
        draw_layer(layers, i);
    puts("}");
}

/* ---- Engines ---- */

typedef struct {
    int number;
    const cJSON **buffers;
    const char **writers; /* for each buffer, the node that last wrote it; NULL for weights */
} drawn_profile;

static const char *draw_port(const drawn_profile *profile, int buffer) {
    const char *id = cli_format("profile%d_buffer%d", profile->number, buffer);
    draw_node(id, cli_text_of(profile->buffers[buffer], "name"), PORT_STYLE);
    return id;
}

static void draw_step(drawn_profile *profile, const cJSON *step, int index) {
    const char *id = cli_format("profile%d_step%d", profile->number, index);
    const cJSON *tactic = cJSON_GetArrayItem(cli_member(step, "tactics"), 0);
    const char *label = cli_format("%d: %s", index, cli_text_of(step, "operation"));
    const char *layers = cli_list_of(step, "layers", "\n", SHOWN_LAYERS);
    if (tactic)
        label = cli_format("%s\n[%s]", label, cli_printable(tactic->valuestring));
    if (cli_member(step, "microseconds"))
        label = cli_format("%s\n%.1f us", label, cli_number_of(step, "microseconds"));
    draw_node(id, layers[0] ? cli_join(label, "\n", layers) : label, style_of(step));
    CLI_EACH (read, step, "reads")
        if (profile->writers[read->valueint])
            draw_edge(profile->writers[read->valueint], id,
                      cli_tensor_text(profile->buffers[read->valueint]));
    int written = (int)cli_number_of(step, "writes");
    if (profile->writers[written]) /* several steps fill one buffer, as for a concatenation */
        draw_edge(profile->writers[written], id, "same buffer");
    profile->writers[written] = id;
}

static void draw_profile(const cJSON *description, int number) {
    int buffer_count = cJSON_GetArraySize(cli_member(description, "buffers")), steps = 0;
    drawn_profile profile = {number, cli_index(description, "buffers"),
                             CLI_NEW(const char *, (size_t)buffer_count)};
    for (int i = 0; i < buffer_count; i++)
        if (is_kind(profile.buffers[i], "input"))
            profile.writers[i] = draw_port(&profile, i);
    CLI_EACH (step, description, "steps")
        draw_step(&profile, step, steps++);
    for (int i = 0; i < buffer_count; i++)
        if (is_kind(profile.buffers[i], "output") && profile.writers[i])
            draw_edge(profile.writers[i], draw_port(&profile, i),
                      cli_tensor_text(profile.buffers[i]));
}

void cli_draw_engine(const cJSON *engine) {
    int number = 0;
    begin_graph();
    CLI_EACH (profile, engine, "profiles") {
        printf("subgraph cluster_%d {\n  label=\"profile %d\";\n", number, number);
        draw_profile(profile, number++);
        puts("}");
    }
    puts("}");
}
