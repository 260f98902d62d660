#include "output.h"
#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static cli_status cannot_write(const char *path) {
    return CLI_FAIL("%s: cannot write: %s", path, strerror(errno));
}

cli_status cli_check_destination(const char *path, const char *source) {
    struct stat file, read;
    if (stat(path, &file) != 0)
        return access(dirname(cli_format("%s", path)), W_OK) == 0 ? CLI_OK : cannot_write(path);
    if (S_ISDIR(file.st_mode))
        return CLI_FAIL("%s is a folder; give the name of a file to write", path);
    if (stat(source, &read) == 0 && read.st_dev == file.st_dev && read.st_ino == file.st_ino)
        return CLI_FAIL("%s is the model itself; give another name to write to", path);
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
    fprintf(file, "%s\n", cli_valid_utf8(text));
    cJSON_free(text);
    return cli_close_file(path, file);
}
