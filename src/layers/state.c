/* Pairing outputs with the inputs that they feed. */
#include "netbuild/state.h"
#include "ir/graph/state.h"
#include "layers/network.h"

/* A name in which a `*` may stand for any text. */
typedef struct {
    const char *text, *tail; /* the second follows the `*`, or is NULL */
    size_t head;             /* the characters before it */
} pattern;

static nb_status parse(const char *text, pattern *p) {
    const char *star = strchr(text, '*');
    *p = (pattern){text, star ? star + 1 : NULL, star ? (size_t)(star - text) : 0};
    return star && strchr(star + 1, '*') ? NB_INVALID("\"%s\" has more than one *", text) : NB_OK;
}

/* Gives the length of what the `*` stands for. */
static bool matches(const pattern *p, const char *name, size_t *length) {
    *length = 0;
    if (!p->tail)
        return strcmp(p->text, name) == 0;
    size_t all = strlen(name), tail = strlen(p->tail);
    *length = all - p->head - tail;
    return all >= p->head + tail && strncmp(name, p->text, p->head) == 0 &&
           strcmp(name + all - tail, p->tail) == 0;
}

static nb_status find_input(nb_graph *graph, const nb_port *output, const pattern *p,
                            const char *middle, size_t length, nb_port **input) {
    nb_text name = {0};
    if (p->tail)
        nb_text_append(&name, "%.*s%.*s%s", (int)p->head, p->text, (int)length, middle, p->tail);
    else
        nb_text_append(&name, "%s", p->text);
    *input = nb_graph_port(graph, nb_text_string(&name));
    nb_status status = name.failed ? NB_NO_MEMORY : NB_OK;
    if (status == NB_OK && (!*input || (*input)->value))
        status = NB_INVALID("there is no input \"%s\" for output \"%s\" to feed",
                            nb_text_string(&name), output->name);
    nb_text_release(&name);
    return status;
}

static nb_status check_unpaired(const nb_graph *graph, const nb_port *output,
                                const nb_port *input) {
    if (output->partner && &graph->inputs.items[output->partner - 1] != input)
        return NB_INVALID("output \"%s\" feeds input \"%s\" already", output->name,
                          graph->inputs.items[output->partner - 1].name);
    if (input->partner && &graph->outputs.items[input->partner - 1] != output)
        return NB_INVALID("input \"%s\" is fed by output \"%s\" already", input->name,
                          graph->outputs.items[input->partner - 1].name);
    return NB_OK;
}

static nb_status refuse_unmatched(const nb_graph *graph, const char *text) {
    nb_label names = {""};
    for (size_t i = 0; i < graph->outputs.count && i < sizeof names.text; i++)
        nb_label_append(&names, "%s\"%s\"", i ? ", " : "", graph->outputs.items[i].name);
    return NB_INVALID("no output matches \"%s\"; the outputs are %s", text,
                      graph->outputs.count ? names.text : "not marked yet");
}

/* `fed` gets the input of each output that matches. */
static nb_status find_pairs(nb_graph *graph, const pattern *from, const pattern *to,
                            nb_port **fed) {
    bool found = false;
    for (size_t i = 0, length; i < graph->outputs.count; i++) {
        const nb_port *output = &graph->outputs.items[i];
        if (!matches(from, output->name, &length))
            continue;
        NB_TRY(find_input(graph, output, to, output->name + from->head, length, &fed[i]));
        NB_TRY(check_unpaired(graph, output, fed[i]));
        NB_TRY(nb_check_state_pair(graph, output, fed[i]));
        found = true;
    }
    return found ? NB_OK : refuse_unmatched(graph, from->text);
}

nb_status nb_network_declare_state(nb_network *network, const char *output, const char *input) {
    NB_TRY(nb_network_status(network));
    NB_REQUIRE(output);
    NB_REQUIRE(input);
    pattern from, to;
    NB_TRY(parse(output, &from));
    NB_TRY(parse(input, &to));
    if (!from.tail != !to.tail)
        return NB_INVALID("only one of \"%s\" and \"%s\" has a *", output, input);
    nb_graph *graph = network->graph;
    nb_port **fed = NB_NEW(nb_port *, graph->outputs.count);
    nb_status status = fed ? find_pairs(graph, &from, &to, fed) : NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; status == NB_OK && i < graph->outputs.count; i++)
        if (fed[i]) {
            fed[i]->partner = i + 1;
            graph->outputs.items[i].partner = (size_t)(fed[i] - graph->inputs.items) + 1;
        }
    nb_free((void *)fed);
    return status;
}
