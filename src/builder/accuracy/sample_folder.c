/* Which of a folder's files is which input of which sample. */
#include "builder/accuracy/samples.h"
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

typedef struct {
    const char *path;
    const char *sample; /* the path less the input's name, which the files of a sample share */
    size_t input;       /* in the lister's `names` */
} sample_file;

typedef struct {
    nb_bump *bump;
    const char *root;
    const char **names;
    size_t name_count;
    NB_VECTOR(sample_file) files;
} lister;

/* "folder/name", with only the first `length` characters of the name. */
static char *join(const lister *l, const char *folder, const char *name, size_t length) {
    size_t start = strlen(folder) + 1;
    char *path = nb_bump_allocate(l->bump, start + length + 1);
    if (path) {
        memcpy(path, folder, start);
        path[start - 1] = '/';
        memcpy(path + start, name, length);
    }
    return path;
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_separator(char c) {
    return c == '_' || c == '-' || c == '.';
}

/* Whether `stem` is `name`, alone or with a separator and a `rest` on either side. */
static bool has_name(nb_bytes stem, const char *name, nb_bytes *rest) {
    const char *text = stem.data;
    size_t length = strlen(name), left = stem.size - length;
    if (length > stem.size)
        return false;
    bool leads = starts_with(text, name) && (left == 0 || is_separator(text[length]));
    *rest = (nb_bytes){leads ? text + length + 1 : text, left ? left - 1 : 0};
    return leads ||
           (left > 0 && !strncmp(text + left, name, length) && is_separator(text[left - 1]));
}

/* The input whose name, or whose input_K, is the longest in `stem`; else `name_count`. */
static size_t find_input(const lister *l, nb_bytes stem, nb_bytes *rest) {
    size_t found = l->name_count;
    for (size_t i = 0; i < 2 * l->name_count; i++) {
        nb_label numbered = {""};
        nb_label_append(&numbered, "input_%zu", i - l->name_count);
        nb_bytes other;
        if (has_name(stem, i < l->name_count ? l->names[i] : numbered.text, &other) &&
            (found == l->name_count || other.size < rest->size)) {
            found = i < l->name_count ? i : i - l->name_count;
            *rest = other;
        }
    }
    return found;
}

static size_t input_of_folder(const lister *l, const char *folder) {
    size_t input = 0;
    while (input < l->name_count &&
           (folder == l->root || strcmp(strrchr(folder, '/') + 1, l->names[input]) != 0))
        input++;
    return input;
}

static nb_status add_file(lister *l, const char *folder, const char *name, const char *path) {
    const char *dot = strrchr(name, '.');
    if (!dot || (strcasecmp(dot, ".npy") != 0 && strcasecmp(dot, ".pb") != 0))
        return NB_OK;
    nb_bytes stem = {name, (size_t)(dot - name)}, rest = stem;
    sample_file file = {path, path, input_of_folder(l, folder)};
    if (file.input < l->name_count)
        folder = l->root;
    else
        file.input = find_input(l, stem, &rest);
    if (starts_with(name, "output_") &&
        (file.input == l->name_count || !starts_with(l->names[file.input], "output")))
        return NB_OK;
    if (l->name_count == 1)
        file.input = 0;
    else if (file.input < l->name_count)
        file.sample = join(l, folder, rest.data, rest.size);
    else
        return NB_INVALID("%s: the name does not say which of the %zu inputs it is; give each "
                          "sample a folder, with a file NAME.npy or input_K.npy for each input",
                          path, l->name_count);
    return file.sample && NB_APPEND(&l->files, file) ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

static nb_status list(lister *l, const char *folder);

static nb_status add_entry(lister *l, const char *folder, const char *name) {
    const char *path = join(l, folder, name, strlen(name));
    struct stat facts;
    if (!path)
        return NB_ERROR_OUT_OF_MEMORY;
    if (stat(path, &facts) != 0 || !S_ISDIR(facts.st_mode))
        return add_file(l, folder, name, path);
    if (folder != l->root)
        return NB_OK;
    size_t before = l->files.count;
    NB_TRY(list(l, path));
    if (l->files.count == before && starts_with(name, "test_data_set_"))
        return NB_FAIL(NB_ERROR_IO, "%s/input_0.pb is missing", path);
    return NB_OK;
}

static nb_status list(lister *l, const char *folder) {
    DIR *entries = opendir(folder);
    if (!entries)
        return NB_FAIL(NB_ERROR_IO, "%s: cannot list the samples: %s", folder, strerror(errno));
    nb_status status = NB_OK;
    for (const struct dirent *entry; status == NB_OK && (entry = readdir(entries));)
        if (entry->d_name[0] != '.')
            status = add_entry(l, folder, entry->d_name);
    closedir(entries);
    return status;
}

static int by_sample(const void *left, const void *right) {
    const sample_file *a = left, *b = right;
    int order = strverscmp(a->sample, b->sample);
    return order ? order : strcmp(a->path, b->path);
}

/* The one file of an input among those from `first` to below `end`. */
static nb_status file_of(const lister *l, const sample_file *first, const sample_file *end,
                         const char *input, const char **path) {
    size_t number = 0;
    while (number < l->name_count && strcmp(l->names[number], input) != 0)
        number++;
    if (number == l->name_count)
        return NB_INVALID("the names for the folder of samples lack input \"%s\"", input);
    for (const sample_file *file = first; file < end; file++) {
        if (file->input != number)
            continue;
        if (*path)
            return NB_INVALID("%s and %s are both input \"%s\" of one sample", *path, file->path,
                              input);
        *path = file->path;
    }
    return *path ? NB_OK
                 : NB_FAIL(NB_ERROR_IO,
                           "the sample of %s has no file for input \"%s\": input_%zu.pb or %s.npy "
                           "is missing",
                           first->path, input, number, input);
}

static nb_status gather(lister *l, nb_samples *samples) {
    const nb_graph *graph = samples->engine->graph;
    NB_TRY(list(l, l->root));
    if (l->files.count == 0)
        return NB_FAIL(NB_ERROR_IO,
                       "%s holds no samples: neither .npy files nor test_data_set_0/input_0.pb",
                       l->root);
    qsort(l->files.items, l->files.count, sizeof *l->files.items, by_sample);
    const char **path = samples->paths = NB_NEW(const char *, l->files.count * graph->inputs.count);
    if (!path)
        return NB_ERROR_OUT_OF_MEMORY;
    const sample_file *end = l->files.count ? l->files.items + l->files.count : l->files.items;
    for (const sample_file *first = l->files.items, *next = first; first < end; first = next) {
        while (next < end && strcmp(next->sample, first->sample) == 0)
            next++;
        for (size_t i = 0; i < graph->inputs.count; i++)
            NB_TRY(file_of(l, first, next, graph->inputs.items[i].name, path++));
        samples->count++;
    }
    return NB_OK;
}

nb_status nb_samples_list_folder(nb_samples *samples) {
    const nb_sample_source *source = &samples->builder->accuracy.samples;
    const nb_graph *graph = samples->engine->graph;
    lister l = {&samples->bump, source->folder, source->names, source->name_count, {0}};
    if (l.name_count == 0) {
        l.name_count = graph->inputs.count;
        l.names = nb_bump_allocate(l.bump, (l.name_count + 1) * sizeof *l.names);
        if (!l.names)
            return NB_ERROR_OUT_OF_MEMORY;
        for (size_t i = 0; i < l.name_count; i++)
            l.names[i] = graph->inputs.items[i].name;
    }
    nb_status status = gather(&l, samples);
    nb_free(l.files.items);
    return status;
}
