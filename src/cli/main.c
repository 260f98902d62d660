/* The netbuild command. docs/command.md describes it. */
#include "cli/commands/commands.h"
#include "cli/output/output.h"
#include <cjson/cJSON.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    FROM_MODEL = CLI_SHAPING | CLI_RANGING | CLI_BUILDING | CLI_GENERAL,
    RUNNING = FROM_MODEL | CLI_FEEDING | CLI_LOADING
};

static const cli_command commands[] = {
    {"build", "MODEL|ENGINE -o FILE", "Build an engine from an ONNX model, or tune one again",
     "A dynamic input needs --shapes, or --min-shapes, --opt-shapes and --max-shapes.\n", 1, 1,
     FROM_MODEL | CLI_SAVING | CLI_EMBEDDING | CLI_TRACING, cli_build},
    {"refit", "ENGINE [WEIGHTS ... -o FILE]", "Give a refittable engine other weights",
     "WEIGHTS is an ONNX model, NAME=FILE, NAME.npy, or a folder of those.\n"
     "With none, lists the engine's weights.\n",
     1, SIZE_MAX, CLI_SAVING | CLI_SHAPING | CLI_GENERAL, cli_refit},
    {"run", "MODEL|ENGINE", "Run one inference, and print or write its outputs",
     "Files go to the inputs in order unless named; other inputs are generated.\n"
     "A model is built for these very inputs.\n",
     1, 1, RUNNING | CLI_WRITING, cli_run},
    {"bench", "MODEL|ENGINE", "Measure latency and throughput",
     "Times single inferences, with inputs and outputs in the target's memory.\n", 1, 1,
     RUNNING | CLI_TIMING | CLI_JSON, cli_bench},
    {"verify", "CASE_DIR|ENGINE ...", "Check models, or engines, against their expected outputs",
     "A case holds model.onnx and test_data_set_N/{input,output}_K.pb.\n"
     "Any other folder is searched for cases. An engine runs its self-test.\n",
     1, SIZE_MAX, CLI_BUILDING | CLI_LOADING | CLI_GENERAL | CLI_COMPARING, cli_verify},
    {"compare", "MODEL|ENGINE [REFERENCE]",
     "Tabulate the error against a reference, tensor by tensor",
     "The flags build the first file. The reference is the second, or else the same one:\n"
     "a model in strict FP32, or an engine on the CPU. Both get the same inputs.\n",
     1, 2, RUNNING | CLI_REFERENCE | CLI_JSON, cli_compare},
    {"inspect", "MODEL|ENGINE", "Show a model's layers, or an engine's steps and memory",
     "An engine is read without a GPU.\n", 1, 1, FROM_MODEL | CLI_SHOWING | CLI_JSON, cli_inspect},
    {"devices", "", "List the targets, their devices and libraries",
     "With --target, fails if that one is unavailable.\n", 0, 0, CLI_GENERAL | CLI_JSON,
     cli_devices},
    {.name = "trtexec", .summary = "Take trtexec's flags; the word itself may be left out"},
};

static void print_help(FILE *stream) {
    fputs("Usage: netbuild COMMAND [flags]\n\n"
          "Turns ONNX models into inference engines for CUDA or the CPU, and runs them.\n\n"
          "Commands:\n",
          stream);
    for (size_t i = 0; i < CLI_COUNT(commands); i++)
        fprintf(stream, "  %-9s%s\n", commands[i].name, commands[i].summary);
    fputs("\nExample:\n"
          "  netbuild build model.onnx -o model.engine --fp16 --shapes input:1x3x224x224\n"
          "  netbuild run model.engine --input image.npy --output-dir results\n"
          "  netbuild bench model.engine\n"
          "  netbuild --onnx=model.onnx --saveEngine=model.engine --fp16\n\n"
          "`netbuild COMMAND --help` lists a command's flags; --version gives the version.\n"
          "The exit status is 1 for a refusal or a failed comparison, 2 for wrong usage.\n",
          stream);
}

static cli_status find_command(const char *name, const cli_command **command) {
    const char *names[CLI_COUNT(commands)];
    for (size_t i = 0; i < CLI_COUNT(commands); i++) {
        names[i] = commands[i].name;
        if (strcmp(name, names[i]) == 0) {
            *command = &commands[i];
            return CLI_OK;
        }
    }
    if (strchr(name, '.') && access(name, F_OK) == 0)
        return CLI_MISUSE("a command comes before the file, as in `netbuild inspect %s`",
                          cli_shell_word(name));
    return CLI_MISUSE("\"%s\" is not a command%s", name,
                      cli_hint(name, names, CLI_COUNT(names), "the commands are"));
}

cli_status cli_start(const cli_options *options) {
    cli_start_logging(options->is_verbose);
    for (size_t i = 0; i < options->plugin_count; i++)
        CLI_CALL(nb_load_plugins(options->plugins[i]));
    return CLI_OK;
}

/* Flags with no command before them are trtexec's. */
static cli_status start_with_flags(char *const *words, size_t count, const cli_command **command) {
    bool has_file = false;
    for (size_t i = 0; i < count; i++)
        has_file |= !strncmp(words[i], "--onnx", 6) || !strncmp(words[i], "--loadEngine", 12);
    for (size_t i = 0; i < count && !has_file; i++)
        if (find_command(words[i], command) == CLI_OK)
            return CLI_MISUSE("the command comes first, as in `netbuild %s %s`", words[i],
                              words[0]);
    CLI_TRY(find_command("trtexec", command));
    return cli_trtexec(words, count);
}

static cli_status dispatch(char *const *words, size_t count, const cli_command **command) {
    bool wants_help =
        !strcmp(words[0], "--help") || !strcmp(words[0], "-h") || !strcmp(words[0], "help");
    if (!strcmp(words[0], "--version") || !strcmp(words[0], "version")) {
        printf("netbuild %s\n", nb_version());
        return CLI_OK;
    }
    if (wants_help && count == 1) {
        print_help(stdout);
        return CLI_OK;
    }
    if (!wants_help && words[0][0] == '-')
        return start_with_flags(words, count, command);
    cli_options options = {.wants_help = true};
    CLI_TRY(find_command(words[wants_help], command));
    if (!(*command)->run)
        return wants_help ? cli_trtexec((char *[]){"--help"}, 1)
                          : cli_trtexec(words + 1, count - 1);
    if (!wants_help)
        CLI_TRY(cli_parse_options(*command, words + 1, count - 1, &options));
    if (options.wants_help) {
        cli_print_command_help(*command);
        return CLI_OK;
    }
    CLI_TRY(cli_check_results(&options, NULL, 0));
    CLI_TRY(cli_start(&options));
    return (*command)->run(&options);
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_help(stderr);
        return CLI_USAGE;
    }
    cJSON_InitHooks(&(cJSON_Hooks){cli_malloc, free}); /* so no use of cJSON needs a check */
    const cli_command *command = NULL;
    cli_status status = dispatch(argv + 1, (size_t)argc - 1, &command);
    if (status == CLI_OK && (fflush(stdout) != 0 || ferror(stdout)))
        status = CLI_FAIL("cannot write to standard output: %s", strerror(errno));
    if (status != CLI_OK)
        cli_say("%s", cli_error());
    if (status == CLI_USAGE)
        fprintf(stderr, "See `netbuild %s`.\n",
                cli_join(command ? command->name : "", " ", "--help"));
    return (int)status;
}
