/* --inputIOFormats and --outputIOFormats, which go by position rather than by name. */
#include "cli/trtexec/trtexec.h"
#include <string.h>
#include <strings.h>

/* Of the layouts that a + joins, any may be used. */
static cli_status parse_layouts(char *list, const char **layout) {
    static const char *const layouts[][2] = {{"chw", "nchw"}, {"hwc", "nhwc"}, {"dhwc", "nhwc"}};
    const char *given = cli_format("%s", list);
    while (list) {
        const char *word = strsep(&list, "+");
        for (size_t i = 0; i < CLI_COUNT(layouts); i++)
            if (strcasecmp(word, layouts[i][0]) == 0) {
                *layout = layouts[i][1];
                return CLI_OK;
            }
    }
    return CLI_FAIL("the layout \"%s\" is not supported: a buffer is chw, hwc or dhwc, as in "
                    "fp16:chw, with no padding of its channels",
                    given);
}

/* TYPE:LAYOUT or LAYOUT, as an item of netbuild's own list that stands for every name. */
static cli_status parse_format(char *text, cli_spec **spec) {
    char *colon = strchr(text, ':');
    const char *layout;
    CLI_TRY(parse_layouts(colon ? colon + 1 : text, &layout));
    return cli_parse_formats(
        cli_format("*:%.*s%s", colon ? (int)(colon + 1 - text) : 0, text, layout), spec);
}

static cli_status set_format(nb_network *network, const char *name, const nb_tensor *tensor,
                             const cli_spec *spec, cli_spec **named) {
    nb_type type = nb_tensor_type(tensor);
    nb_layout layout = NB_LAYOUT_LINEAR;
    if (spec->type == NB_INT8 && type != NB_INT8)
        return CLI_FAIL("\"%s\" is %s, and an int8 buffer for it would need a scale; begin or end "
                        "the model with an int8 tensor instead",
                        name, nb_type_name(type));
    cli_apply_format(spec, name, nb_tensor_shape(tensor).rank, &type, &layout);
    if ((spec->type && type != spec->type) || layout != spec->layout)
        cli_say("note: the one format for all does not suit \"%s\", which is %s:%s", name,
                nb_type_name(type), layout == NB_LAYOUT_LINEAR ? "chw" : "hwc");
    cli_append_spec(named,
                    (cli_spec){.name = cli_format("%s", name), .type = type, .layout = layout});
    return cli_check(nb_network_set_io_format(network, name, type, layout));
}

static cli_status set_formats(nb_network *network, char *list, bool of_inputs, cli_spec **named) {
    int32_t count = of_inputs ? nb_network_input_count(network) : nb_network_output_count(network);
    int32_t given = 1;
    for (const char *c = list; *c; c++)
        given += *c == ',';
    if (given != 1 && given != count)
        return CLI_FAIL("it has %d formats, but the model has %s; give one, or one for each", given,
                        cli_counted(count, of_inputs ? "input" : "output"));
    cli_spec *spec = NULL;
    for (int32_t i = 0; i < count; i++) {
        const char *name =
            of_inputs ? nb_network_input_name(network, i) : nb_network_output_name(network, i);
        if (i < given) {
            spec = NULL;
            CLI_TRY(parse_format(strsep(&list, ","), &spec));
        }
        spec->name = given == count ? name : "*";
        CLI_TRY(set_format(network, name,
                           of_inputs ? nb_network_input(network, i) : nb_network_output(network, i),
                           spec, named));
    }
    return CLI_OK;
}

cli_status trt_set_formats(nb_network *network, const char *list, bool of_inputs,
                           cli_spec **named) {
    cli_status status =
        list ? set_formats(network, cli_format("%s", list), of_inputs, named) : CLI_OK;
    if (status != CLI_OK)
        cli_set_error("--%sIOFormats: %s", of_inputs ? "input" : "output", cli_error());
    return status;
}
