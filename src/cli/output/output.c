#include "cli/output/output.h"
#include "cli/output/description.h"
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static cli_status cannot_write(const char *path) {
    return CLI_FAIL("%s: cannot write: %s", path, strerror(errno));
}

static bool are_one_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

cli_status cli_check_destination(const char *path, const char *source) {
    struct stat file, read;
    if (stat(path, &file) != 0)
        return access(dirname(cli_format("%s", path)), W_OK) == 0 ? CLI_OK : cannot_write(path);
    if (S_ISDIR(file.st_mode))
        return CLI_FAIL("%s is a folder; give the name of a file to write", path);
    if (source && stat(source, &read) == 0 && are_one_file(&read, &file))
        return CLI_FAIL("%s is the file that is being read; give another name to write to", path);
    return S_ISREG(file.st_mode) && access(path, W_OK) != 0 ? cannot_write(path) : CLI_OK;
}

/* Where a file is or would be, so that two spellings of its path compare equal. */
static const char *full_path(const char *path) {
    char real[PATH_MAX];
    if (realpath(path, real))
        return cli_format("%s", real);
    return realpath(dirname(cli_format("%s", path)), real)
               ? cli_format("%s/%s", real, basename(cli_format("%s", path)))
               : path;
}

/* No result is such a file, so it is a slip, as when -o comes before the wrong word. */
static bool holds_users_data(const char *path) {
    struct stat facts;
    nb_file_kind kind;
    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_size > 0 &&
           nb_identify_file(path, &kind) == NB_OK && kind != NB_FILE_OTHER &&
           kind != NB_FILE_ENGINE;
}

/* Each word is FILE or NAME=FILE. */
static cli_status check_against(const char *path, const char *const *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        for (const char *file = words[i]; file; file = strchr(file, '=')) {
            file += *file == '=';
            CLI_TRY(cli_check_destination(path, file));
        }
    return CLI_OK;
}

static cli_status check_result(const cli_options *options, const char *path) {
    size_t first = path == options->engine_path; /* an engine may replace the one it is made of */
    CLI_TRY(cli_check_destination(path, NULL));
    if (options->operand_count > first)
        CLI_TRY(check_against(path, options->operands + first, options->operand_count - first));
    CLI_TRY(check_against(path, options->inputs, options->input_count));
    CLI_TRY(check_against(path, options->plugins, options->plugin_count));
    return holds_users_data(path)
               ? CLI_FAIL("%s exists, and is named as a model, its weights or an array, or starts "
                          "like one; give another name to write to, or remove it",
                          path)
               : CLI_OK;
}

cli_status cli_check_results(const cli_options *options, const char *const *results, size_t count) {
    const char *own[] = {options->timing_cache, options->calibration_cache, options->engine_path,
                         options->trace_path};
    const size_t cache_count = 2; /* a file that is no cache is never replaced by one */
    const char **paths = CLI_NEW(const char *, CLI_COUNT(own) + count);
    for (size_t i = 0; i < CLI_COUNT(own) + count; i++) {
        const char *path = i < CLI_COUNT(own) ? own[i] : results[i - CLI_COUNT(own)];
        struct stat facts;
        if (path && i >= cache_count)
            CLI_TRY(check_result(options, path));
        if (!path || cli_is_standard_output(path) ||
            (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode)))
            continue;
        paths[i] = full_path(path);
        for (size_t k = 0; k < i; k++)
            if (paths[k] && !strcmp(paths[k], paths[i]))
                return CLI_MISUSE("two flags write %s", path);
    }
    return CLI_OK;
}

bool cli_is_new_file(const char *path) {
    struct stat facts;
    return stat(path, &facts) != 0 || facts.st_size == 0;
}

bool cli_is_standard_output(const char *path) {
    struct stat file, standard;
    return stat(path, &file) == 0 && fstat(STDOUT_FILENO, &standard) == 0 &&
           are_one_file(&file, &standard);
}

cli_status cli_save_engine(const nb_engine *engine, const char *path, const char *verb,
                           double start) {
    bool is_output = cli_is_standard_output(path); /* before a new file takes the name */
    const char *summary;
    CLI_CALL(nb_engine_save(engine, path));
    CLI_TRY(cli_summarize_engine(engine, &summary));
    fprintf(is_output ? stderr : stdout, "%s %s in %.1f s: %s\n", verb, cli_printable(path),
            cli_now() - start, summary);
    return CLI_OK;
}

cli_status cli_create_file(const char *path, FILE **file) {
    *file = fopen(path, "w");
    return *file ? CLI_OK : cannot_write(path);
}

cli_status cli_close_file(const char *path, FILE *file) {
    bool failed = ferror(file);
    return fclose(file) != 0 || failed ? cannot_write(path) : CLI_OK;
}

cli_status cli_save_json(const cJSON *document, const char *path) {
    FILE *file;
    CLI_TRY(cli_create_file(path, &file));
    char *text = cJSON_Print(document);
    fprintf(file, "%s\n", cli_safe_json(text));
    cJSON_free(text);
    return cli_close_file(path, file);
}
