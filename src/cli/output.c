#include "output.h"
#include "description.h"
#include <errno.h>
#include <libgen.h>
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
