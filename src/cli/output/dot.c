/* A network's layers or an engine's steps as a graph for Graphviz. A node ends with what it gives,
 * so edges need no labels, which would cross them. */
#include "cli/output/description.h"
#include <stdio.h>
#include <string.h>

enum { SHOWN_LAYERS = 6, LINE_WIDTH = 52, LONGEST_LINE = 160, LONGEST_TIP = 2000, TIP_LAYERS = 32 };

#define PORT_STYLE "fillcolor=\"#d9ead3\", penwidth=2"
#define HEAVY_STYLE "fillcolor=\"#cfe2f3\""
#define LIGHT_STYLE "fillcolor=\"#f3f3f3\""

typedef enum { TITLE, TACTIC, SOURCE, TENSOR } line_kind;

/* ---- Labels ---- */

/* `text` is printable. Graphviz reads a backslash as an escape even in an HTML label. */
static void print_escaped(const char *text, size_t length, size_t most) {
    for (size_t i = 0; i < length; i++) {
        if (i >= most && (text[i] & 0xC0) != 0x80) {
            fputs("...", stdout);
            return;
        }
        if (strchr("&<>\"", text[i]))
            printf("&#%d;", text[i]);
        else
            printf("%s%c", text[i] == '\\' ? "\\" : "", text[i]);
    }
}

/* Long text is broken at spaces. */
static void print_line(line_kind kind, const char *text) {
    static const char *const tags[][2] = {
        [TITLE] = {"<B>", "</B>"},
        [TACTIC] = {"<FONT COLOR=\"#9c3d00\">", "</FONT>"},
        [SOURCE] = {"<FONT COLOR=\"#555555\" POINT-SIZE=\"9\">", "</FONT>"},
        [TENSOR] = {"<FONT COLOR=\"#0b5394\">", "</FONT>"}};
    while (*text) {
        size_t length = strlen(text);
        if (length > LINE_WIDTH) {
            const char *space = memrchr(text + 1, ' ', LINE_WIDTH);
            length = (size_t)((space ? space : strchrnul(text + 1, ' ')) - text);
        }
        fputs(tags[kind][0], stdout);
        print_escaped(text, length, LONGEST_LINE);
        printf("%s<BR/>", tags[kind][1]);
        text += length + (text[length] == ' ');
    }
}

/* A label shortens the layers' names, and the tooltip has them whole. */
static void begin_node(const char *id, const char *style, const char *title, const char *names) {
    printf("  %s [%s, tooltip=\"", id, style);
    print_escaped(names, strlen(names), LONGEST_TIP);
    fputs("\", label=<", stdout);
    print_line(TITLE, title[0] ? title : " ");
}

static void end_node(const char *result) {
    print_line(TENSOR, result);
    puts(">];");
}

static void draw_edge(const char *from, const char *to) {
    printf("  %s -> %s;\n", from, to);
}

/* It is strict, so that a tensor that is read twice has one edge. */
static void begin_graph(void) {
    puts("strict digraph netbuild {\n"
         "  graph [fontname=Helvetica, labelloc=t, ranksep=0.3];\n"
         "  node [shape=box, style=\"rounded,filled\", fontname=Helvetica, fontsize=11];\n"
         "  edge [fontname=Helvetica, fontsize=9, arrowsize=0.7];");
}

static bool is_kind(const cJSON *item, const char *kind) {
    return strcmp(cli_text_of(item, "kind"), kind) == 0;
}

static const char *style_of(const cJSON *item) {
    static const char *const heavy[] = {"conv", "matmul", "matrix", "attention"};
    for (size_t i = 0; i < CLI_COUNT(heavy); i++)
        if (strstr(cli_text_of(item, "kind"), heavy[i]))
            return HEAVY_STYLE;
    return LIGHT_STYLE;
}

/* An input or output, with the type and shape that the caller sees. */
static void draw_port(const char *id, const cJSON *description, const char *key, const char *name) {
    begin_node(id, PORT_STYLE, name, name);
    const char *tensor = "";
    CLI_EACH (port, description, key)
        if (strcmp(cli_text_of(port, "name"), name) == 0)
            tensor =
                cli_format("%s%s", cli_tensor_text(port),
                           strcmp(cli_text_of(port, "layout"), "linear") ? ", channels last" : "");
    end_node(tensor);
}

/* ---- Networks ---- */

/* Constants, and the arithmetic that exporters do on shapes, would be most of the nodes and all of
 * the tangle. Each such layer is just a line in those that read it. */
typedef enum { DRAWN, CONSTANT, FROM_SHAPES } layer_role;

static const char *results_of(const cJSON *layer) {
    const char *results = "";
    CLI_EACH (output, layer, "outputs")
        results = cli_join(results, ", ", cli_tensor_text(output));
    return results;
}

static bool may_compute_shape(const cJSON *layer) {
    static const char *const kinds[] = {
        "gather",      "squeeze", "unsqueeze", "concatenation", "shuffle", "slice", "cast",
        "elementwise", "select",  "fill",      "unary",         "reduce",  "expand"};
    const char *results = results_of(layer);
    bool is_list = !strchr(results, ',') && (strstr(results, "int") || strstr(results, "bool"));
    for (size_t i = 0; is_list && i < CLI_COUNT(kinds); i++)
        if (is_kind(layer, kinds[i]))
            return true;
    return is_kind(layer, "identity");
}

static layer_role role_of(const cJSON *layer, const layer_role *roles) {
    if (cli_count_of(layer, "marked_as") > 0)
        return DRAWN;
    if (is_kind(layer, "constant") || is_kind(layer, "shape"))
        return is_kind(layer, "shape") ? FROM_SHAPES : CONSTANT;
    layer_role role = may_compute_shape(layer) ? CONSTANT : DRAWN;
    CLI_EACH (read, layer, "reads")
        if (role != DRAWN && roles[read->valueint] != CONSTANT)
            role = roles[read->valueint];
    return role;
}

static void draw_layer(const cJSON *network, const cJSON *const *layers, const layer_role *roles,
                       int index) {
    const cJSON *layer = layers[index];
    const char *id = cli_format("layer%d", index), *name = cli_text_of(layer, "name");
    if (is_kind(layer, "input")) {
        draw_port(id, network, "inputs", name);
    } else {
        const char *slash = strrchr(name, '/'), *leaf = slash ? slash + 1 : name;
        begin_node(id, style_of(layer), cli_join(cli_text_of(layer, "kind"), ": ", leaf), name);
        if (slash && slash > name)
            print_line(SOURCE, cli_format("in %.*s", (int)(slash - name), name));
        CLI_EACH (read, layer, "reads")
            if (roles[read->valueint] != DRAWN)
                print_line(SOURCE,
                           cli_join(roles[read->valueint] == CONSTANT ? "constant" : "from shapes:",
                                    " ", results_of(layers[read->valueint])));
        if (cli_member(layer, "precision"))
            print_line(TACTIC, cli_join("pinned to", " ", cli_text_of(layer, "precision")));
        end_node(results_of(layer));
    }
    CLI_EACH (read, layer, "reads")
        if (roles[read->valueint] == DRAWN)
            draw_edge(cli_format("layer%d", read->valueint), id);
    int outputs = 0;
    CLI_EACH (output, layer, "marked_as") {
        const char *port = cli_format("%s_output%d", id, outputs++);
        draw_port(port, network, "outputs", cli_printable(output->valuestring));
        draw_edge(id, port);
    }
}

void cli_draw_network(const cJSON *network) {
    const cJSON **layers = cli_index(network, "layers");
    int count = cli_count_of(network, "layers");
    layer_role *roles = CLI_NEW(layer_role, (size_t)count);
    for (int i = 0; i < count; i++)
        roles[i] = role_of(layers[i], roles);
    begin_graph();
    for (int i = 0; i < count; i++)
        if (roles[i] == DRAWN)
            draw_layer(network, layers, roles, i);
    puts("}");
}

/* ---- Engines ---- */

typedef struct {
    int number;
    const cJSON **buffers;
    const char **writers; /* for each buffer, the node that last wrote it; NULL for weights */
} drawn_profile;

/* The length of the part, up to a slash, that the names share. */
static size_t shared_scope(const cJSON *step, const char **scope) {
    size_t length = 0;
    *scope = NULL;
    CLI_EACH (layer, step, "layers") {
        const char *name = layer->valuestring;
        if (!strchr(name, '/'))
            continue;
        if (!*scope)
            length = strlen(*scope = name);
        while (length > 0 && ((*scope)[length - 1] != '/' || strncmp(*scope, name, length) != 0))
            length--;
    }
    return length > 1 ? length : 0;
}

static void print_sources(const cJSON *step) {
    const char *scope, *list = "";
    size_t length = shared_scope(step, &scope);
    if (length)
        print_line(SOURCE, cli_printable(cli_format("in %.*s", (int)length - 1, scope)));
    int count = 0;
    CLI_EACH (layer, step, "layers") {
        const char *name = layer->valuestring;
        if (++count <= SHOWN_LAYERS)
            list = cli_join(list, ", ", cli_printable(name + (strchr(name, '/') ? length : 0)));
    }
    print_line(SOURCE, count > SHOWN_LAYERS
                           ? cli_format("%s and %d more", list, count - SHOWN_LAYERS)
                           : list);
}

static void draw_step(drawn_profile *profile, const cJSON *step, int index) {
    const char *id = cli_format("profile%d_step%d", profile->number, index);
    const cJSON *tactic = cJSON_GetArrayItem(cli_array_of(step, "tactics"), 0);
    const char *how = tactic ? cli_printable(tactic->valuestring) : "";
    int written = (int)cli_number_of(step, "writes");
    if (cli_member(step, "microseconds"))
        how = cli_join(how, ", ", cli_format("%.1f us", cli_number_of(step, "microseconds")));
    begin_node(id, style_of(step), cli_format("%d: %s", index, cli_text_of(step, "operation")),
               cli_list_of(step, "layers", ", ", TIP_LAYERS));
    print_line(TACTIC, how);
    if (cli_is_true(step, "waits"))
        print_line(TACTIC, "the host waits here");
    print_sources(step);
    end_node(cli_tensor_text(profile->buffers[written]));
    CLI_EACH (read, step, "reads") {
        const char **writer = &profile->writers[read->valueint];
        if (*writer && *writer != id)
            draw_edge(*writer, id);
        else if (!is_kind(profile->buffers[read->valueint], "weights"))
            *writer = id; /* a further result of the step */
    }
    /* Several steps can fill one buffer, as for a concatenation. */
    if (profile->writers[written] && profile->writers[written] != id)
        printf("  %s -> %s [style=dashed, label=\" same buffer\"];\n", profile->writers[written],
               id);
    profile->writers[written] = id;
}

static const char *draw_buffer(const cJSON *engine, const drawn_profile *profile, int buffer,
                               const char *key) {
    const char *id = cli_format("profile%d_buffer%d", profile->number, buffer);
    draw_port(id, engine, key, cli_text_of(profile->buffers[buffer], "name"));
    return id;
}

/* A box round the steps of a body, which have been drawn. Gives the next body that lies outside it.
 */
static const cJSON *draw_body(const cJSON *body, int profile) {
    int first = (int)cli_number_of(body, "first_step"),
        count = (int)cli_number_of(body, "step_count");
    const cJSON *next = body->next;
    if (count == 0)
        return next;
    int number = 0;
    for (const cJSON *later = next; later; later = later->next)
        number++;
    printf("  subgraph cluster_%d_body%d {\n  style=dashed;\n  label=<", profile, number);
    print_line(TACTIC, cli_body_text(body));
    puts(">;");
    for (int step = first; step < first + count; step++)
        printf("  profile%d_step%d;\n", profile, step);
    while (next && cli_body_holds(body, (int)cli_number_of(next, "first_step")))
        next = draw_body(next, profile);
    puts("  }");
    return next;
}

static void draw_profile(const cJSON *engine, const cJSON *description, int number) {
    int buffer_count = cli_count_of(description, "buffers"), steps = 0;
    drawn_profile profile = {number, cli_index(description, "buffers"),
                             CLI_NEW(const char *, (size_t)buffer_count)};
    printf("subgraph cluster_%d {\n  color=gray;\n  fontsize=11;\n  label=<", number);
    print_line(TITLE, cli_format("profile %d: %s", number, cli_mode_text(engine)));
    CLI_EACH (range, description, "ranges")
        print_line(SOURCE, cli_range_text(range));
    puts(">;");
    for (int i = 0; i < buffer_count; i++)
        if (is_kind(profile.buffers[i], "input"))
            profile.writers[i] = draw_buffer(engine, &profile, i, "inputs");
    CLI_EACH (step, description, "steps")
        draw_step(&profile, step, steps++);
    for (const cJSON *body = cJSON_GetArrayItem(cli_array_of(description, "bodies"), 0); body;)
        body = draw_body(body, number);
    for (int i = 0; i < buffer_count; i++)
        if (is_kind(profile.buffers[i], "output") && profile.writers[i])
            draw_edge(profile.writers[i], draw_buffer(engine, &profile, i, "outputs"));
    puts("}");
}

void cli_draw_engine(const cJSON *engine) {
    int number = 0;
    begin_graph();
    CLI_EACH (profile, engine, "profiles")
        draw_profile(engine, profile, number++);
    puts("}");
}
