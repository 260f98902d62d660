/* The values of trtexec's flags, where they differ from those of netbuild's own. */
#include "cli/trtexec/trtexec.h"
#include <stdlib.h>
#include <string.h>
#include <strings.h>

cli_status trt_check_switch(const char *name, const char *value) {
    static const char *const yes[] = {"", "1", "true", "yes", "on"};
    for (size_t i = 0; i < CLI_COUNT(yes); i++)
        if (!value || strcasecmp(value, yes[i]) == 0)
            return CLI_OK;
    return CLI_MISUSE("%s=%s is ambiguous, since trtexec turns a switch on whatever its value; "
                      "give %s alone, or leave it out",
                      name, value, name);
}

bool trt_is_minus_one(const char *text) {
    char *end;
    return strtod(text, &end) == -1 && !*end;
}

const char *trt_expand_home(const char *path) {
    const char *home = getenv("HOME");
    return home && strncmp(path, "~/", 2) == 0 ? cli_join(home, "", path + 1) : path;
}

cli_status trt_parse_pools(const char *text, const char **workspace) {
    static const char *const pools[] = {"workspace",     "dlaSRAM",    "dlaLocalDRAM",
                                        "dlaGlobalDRAM", "tacticDRAM", "tacticSharedMem"};
    *workspace = NULL;
    for (char *list = cli_format("%s", text); list;) {
        char *size = strsep(&list, ","), *name = strsep(&size, ":");
        size_t pool, bytes;
        if (!size)
            return CLI_MISUSE("\"%s\" needs a pool and a size, as in workspace:512M", name);
        CLI_TRY(cli_parse_word(name, pools, CLI_COUNT(pools), &pool));
        CLI_TRY(cli_parse_size(size, &bytes));
        if (pool == 0)
            *workspace = size;
        else
            cli_say("note: --memPoolSize's %s is ignored: the workspace is the only pool", name);
    }
    return CLI_OK;
}

cli_status trt_parse_percentiles(const char *text, trt_options *options) {
    double *values = CLI_NEW(double, strlen(text) + 1);
    options->percentiles = values;
    options->percentile_count = 0;
    for (char *list = cli_format("%s", text); list; options->percentile_count++, values++) {
        const char *item = strsep(&list, ",");
        if (cli_parse_number(item, values) != CLI_OK || *values > 100)
            return CLI_MISUSE("\"%s\" is not a number from 0 to 100", item);
    }
    return CLI_OK;
}

cli_status trt_parse_verbosity(const char *text, trt_options *options) {
    /* The last two are the older names of the first two. */
    static const char *const words[] = {"layer_names_only", "detailed", "none", "default",
                                        "verbose"};
    size_t index;
    CLI_TRY(cli_parse_word(text, words, CLI_COUNT(words), &index));
    options->verbosity = (trt_verbosity)(index % 3);
    return CLI_OK;
}

cli_status trt_parse_tactic_sources(const char *text, const char **excluded) {
    static const char *const sources[] = {"CUDNN", "CUBLAS_LT", "CUBLAS", "EDGE_MASK_CONVOLUTIONS",
                                          "JIT_CONVOLUTIONS"};
    static const char *const families[] = {"cudnn", "cublaslt"}; /* of the first sources */
    char signs[CLI_COUNT(sources)] = {0};
    for (char *list = cli_format("%s", text); list;) {
        const char *item = strsep(&list, ",");
        size_t source;
        item += strspn(item, " ");
        if (item[0] != '+' && item[0] != '-')
            return CLI_MISUSE("\"%s\" needs a + or a - in front, as in -CUDNN", item);
        CLI_TRY(cli_parse_word(item + 1, sources, CLI_COUNT(sources), &source));
        if (signs[source] && signs[source] != item[0])
            return CLI_MISUSE("%s is both added and removed", sources[source]);
        signs[source] = item[0];
        if (source >= CLI_COUNT(families))
            cli_say("note: --tacticSources' %s is ignored: netbuild has no such source",
                    sources[source]);
        else if (item[0] == '-')
            *excluded = *excluded ? cli_join(*excluded, ",", families[source]) : families[source];
    }
    return CLI_OK;
}
