/* Which input each file of --input is for. A shell sorts `*.npy` by name, so order counts only
 * where the names say nothing. */
#include "cli/job/job.h"
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NONE SIZE_MAX

typedef struct {
    const char *path;
    const char *stem;  /* the path without its extension */
    const char *words; /* of the last part of that */
    size_t number;     /* K of input_K, or NONE */
    size_t state;      /* K of state_K, or NONE */
    size_t input;      /* or NONE */
} file;

typedef struct {
    const cli_job *job;
    const char **paths; /* for each input */
    const char **words; /* of each input's name */
    file *files;        /* those with no NAME= */
    size_t count;
} placing;

static cli_status ambiguous(const char *reason) {
    return CLI_FAIL("%s; give each file as NAME=FILE", reason);
}

/* ---- Names ---- */

/* "_serving_ids_0_" for "serving/IDs:0", since file names spell such marks in many ways. */
static const char *words_of(const char *name) {
    char *words = cli_format("_%s_", name), *end = words + 1;
    for (const unsigned char *c = (const unsigned char *)end; *c; c++)
        if (isalnum(*c) || *c > 127)
            *end++ = (char)tolower(*c);
        else if (end[-1] != '_')
            *end++ = '_';
    *end = '\0';
    return words;
}

/* "inputids", since a file's name may have no marks at all. */
static const char *letters_of(const char *words) {
    char *letters = cli_format("%s", words), *end = letters;
    for (; *words; words++)
        if (*words != '_')
            *end++ = *words;
    *end = '\0';
    return letters;
}

/* K of a name that is `prefix` and then K, or NONE. */
static size_t number_after(const char *name, const char *prefix) {
    const char *digits = strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : "";
    return digits[0] && !digits[strspn(digits, "0123456789")] ? strtoul(digits, NULL, 10) : NONE;
}

static file describe_file(const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *dot = strrchr(name, '.');
    file f = {path, dot ? cli_format("%.*s", (int)(dot - path), path) : path, .input = NONE};
    name = f.stem + (name - path);
    f.words = words_of(name);
    f.number = number_after(name, "input_");
    f.state = number_after(name, "state_");
    return f;
}

/* How well a file's name spells an input's; 0 if it does not. */
static size_t likeness(const placing *p, const file *f, size_t input) {
    const char *name = p->job->inputs[input].name, *words = p->words[input];
    size_t length = strlen(name), whole = strlen(f->stem);
    if (length <= whole && !strcmp(f->stem + whole - length, name) &&
        (length == whole || f->stem[whole - length - 1] == '/'))
        return 4 + length; /* a slash in the name may have made a folder */
    if (!f->words[1])
        return 0;
    if (!strcmp(f->words, words))
        return 3;
    if (!strcmp(letters_of(f->words), letters_of(words)))
        return 2;
    bool is_from_tensorflow = length > 2 && !strcmp(name + length - 2, ":0");
    return is_from_tensorflow && strlen(words) == strlen(f->words) + 2 &&
           !strncmp(words, f->words, strlen(f->words));
}

static cli_status match_file_name(const placing *p, file *f) {
    size_t best = 0, rival = NONE;
    for (size_t i = 0; i < p->job->input_count; i++) {
        size_t like = likeness(p, f, i);
        if (like > best)
            f->input = i;
        if (like && like >= best)
            rival = like == best ? i : NONE;
        best = like > best ? like : best;
    }
    return rival == NONE
               ? CLI_OK
               : ambiguous(cli_format("%s may be for input \"%s\" or \"%s\"", f->path,
                                      p->job->inputs[f->input].name, p->job->inputs[rival].name));
}

/* A file that cannot be read is explained when it is loaded. */
static cli_status match_stored_name(const placing *p, file *f) {
    char *name = NULL;
    size_t input = NONE;
    if (nb_array_file_name(f->path, &name) == NB_OK && name)
        for (size_t i = 0; i < p->job->input_count; i++)
            input = strcmp(p->job->inputs[i].name, name) == 0 ? i : input;
    nb_free(name);
    if (input == NONE)
        return CLI_OK;
    if (f->input != NONE && f->input != input && f->number == NONE)
        return ambiguous(cli_format("%s is named for input \"%s\", but its tensor is named \"%s\"",
                                    f->path, p->job->inputs[f->input].name,
                                    p->job->inputs[input].name));
    f->input = input;
    f->number = NONE;
    return CLI_OK;
}

/* ONNX's test data counts from input_0, and Keras names inputs from input_1. So numbers are places
 * once one of them is no name. */
static void match_numbers(placing *p) {
    bool are_names = true, are_places = true;
    for (const file *f = p->files; f < p->files + p->count; f++) {
        are_names &= f->number == NONE || f->input != NONE;
        are_places &= f->number == NONE || f->number < p->job->input_count;
    }
    for (file *f = p->files; !are_names && f < p->files + p->count; f++)
        if (f->number != NONE)
            f->input = are_places ? f->number : NONE;
}

/* `run` writes all states as state_K. As with input_K, numbers are places once one is no name. */
static cli_status match_states(placing *p) {
    size_t *states = CLI_NEW(size_t, p->job->input_count), count = 0, given = 0;
    bool are_names = true, are_places = true;
    for (size_t i = 0; i < p->job->input_count; i++)
        if (cli_may_be_state(p->job, &p->job->inputs[i]))
            states[count++] = i;
    for (const file *f = p->files; f < p->files + p->count; f++) {
        given += f->state != NONE;
        are_names &= f->state == NONE || f->input != NONE;
        are_places &= f->state == NONE || f->state < count;
    }
    if (count == 0 || are_names)
        return CLI_OK;
    if (given != count || !are_places)
        return ambiguous(cli_format("%s has %s, which the files state_K do not match one to one",
                                    p->job->path, cli_counted((int64_t)count, "state")));
    for (file *f = p->files; f < p->files + p->count; f++)
        if (f->state != NONE)
            f->input = states[f->state];
    return CLI_OK;
}

/* ---- Order ---- */

static bool hints_at(const placing *p, const file *f, size_t input) {
    enum { TELLING = 3 }; /* letters, as "box" has of "boxes" */
    const char *words = p->words[input], *own = letters_of(f->words), *other = letters_of(words);
    return (own[0] && other[0] && (strstr(words, f->words) || strstr(f->words, words))) ||
           (strlen(own) >= TELLING && strlen(other) >= TELLING &&
            (strstr(own, other) || strstr(other, own)));
}

/* As mask.npy does at attention_mask. */
static cli_status check_hints(const placing *p, const file *f, const bool *is_open) {
    for (size_t i = 0; !hints_at(p, f, f->input) && i < p->job->input_count; i++)
        if (is_open[i] && hints_at(p, f, i))
            return ambiguous(cli_format("%s would go to input \"%s\" by its place, but its name is "
                                        "like that of \"%s\"",
                                        f->path, p->job->inputs[f->input].name,
                                        p->job->inputs[i].name));
    return CLI_OK;
}

static cli_status check_numbering(const placing *p) {
    const file *previous = NULL, *early = NULL, *late = NULL;
    for (const file *f = p->files; f < p->files + p->count; f++) {
        if (f->input != NONE)
            continue;
        if (previous && strverscmp(previous->path, f->path) > 0) {
            const char *a = previous->path, *b = f->path;
            size_t same = 0;
            while (a[same] == b[same] && !isdigit((unsigned char)a[same]))
                same++;
            /* Only sorting as text puts 10 before 2. */
            if (isdigit((unsigned char)b[same]) &&
                strspn(a + same, "0123456789") > strspn(b + same, "0123456789") &&
                a[same] <= b[same]) {
                early = previous;
                late = f;
            }
        }
        previous = f;
    }
    return early ? ambiguous(cli_format("%s comes before %s, as a shell sorts them", early->path,
                                        late->path))
                 : CLI_OK;
}

/* The files that name no input take the others in order, unless a named file shows that the order
 * is not the model's and there is a choice. */
static cli_status place_the_rest(placing *p, const file *misplaced) {
    size_t inputs = p->job->input_count, open = 0, next = 0;
    bool *is_open = CLI_NEW(bool, inputs);
    for (size_t i = 0; i < inputs; i++)
        open += is_open[i] = !p->paths[i];
    CLI_TRY(check_numbering(p));
    for (file *f = p->files; f < p->files + p->count; f++) {
        if (f->input != NONE)
            continue;
        if (misplaced && open > 1)
            return ambiguous(cli_format("%s names no input, and %s is not in the model's order",
                                        f->path, misplaced->path));
        while (p->paths[next])
            next++;
        p->paths[f->input = next] = f->path;
        CLI_TRY(check_hints(p, f, is_open));
    }
    return CLI_OK;
}

static cli_status place_unnamed(placing *p) {
    for (file *f = p->files; f < p->files + p->count; f++) {
        CLI_TRY(match_file_name(p, f));
        CLI_TRY(match_stored_name(p, f));
    }
    match_numbers(p);
    CLI_TRY(match_states(p));
    const file *misplaced = NULL;
    size_t place = 0;
    for (const file *f = p->files; f < p->files + p->count; f++, place++) {
        while (p->paths[place])
            place++;
        misplaced = !misplaced && f->input != NONE && f->input != place ? f : misplaced;
    }
    for (const file *f = p->files; f < p->files + p->count; f++) {
        if (f->input != NONE && p->paths[f->input])
            return ambiguous(cli_format("%s and %s are both for input \"%s\"", p->paths[f->input],
                                        f->path, p->job->inputs[f->input].name));
        if (f->input != NONE)
            p->paths[f->input] = f->path;
    }
    return place_the_rest(p, misplaced);
}

/* ---- NAME=FILE ---- */

/* The input that it names, or NONE. Either part may hold an = too. */
static size_t named_in(const cli_job *job, const char *argument) {
    size_t found = NONE;
    for (size_t i = 0; i < job->input_count; i++) {
        size_t length = strlen(job->inputs[i].name);
        if (!strncmp(argument, job->inputs[i].name, length) && argument[length] == '=' &&
            (found == NONE || length > strlen(job->inputs[found].name)))
            found = i;
    }
    return found;
}

static cli_status take_argument(placing *p, const char *argument) {
    const cli_job *job = p->job;
    size_t input = named_in(job, argument);
    const char *equals = strchr(argument, '=');
    if (input != NONE && p->paths[input])
        return CLI_MISUSE("--input names \"%s\" twice", job->inputs[input].name);
    if (input == NONE && equals && access(argument, F_OK) != 0) {
        const char *name = cli_format("%.*s", (int)(equals - argument), argument);
        return CLI_FAIL("--input %s: there is no such file, and no input is named \"%s\"%s",
                        argument, name,
                        cli_hint(name, cli_input_names(job), job->input_count, "the inputs are"));
    }
    if (input != NONE)
        p->paths[input] = argument + strlen(job->inputs[input].name) + 1;
    else
        p->files[p->count++] = describe_file(argument);
    return CLI_OK;
}

cli_status cli_place_files(const cli_job *job, const char **paths) {
    const cli_options *options = job->options;
    placing p = {job, paths, CLI_NEW(const char *, job->input_count),
                 CLI_NEW(file, options->input_count), 0};
    for (size_t i = 0; !options->inputs_are_in_order && i < options->input_count; i++)
        CLI_TRY(take_argument(&p, options->inputs[i]));
    if (options->input_count > job->input_count)
        return CLI_FAIL("%s has %s, but %s were given", job->path,
                        cli_counted((int64_t)job->input_count, "input"),
                        cli_counted((int64_t)options->input_count, "file"));
    for (size_t i = 0; options->inputs_are_in_order && i < options->input_count; i++)
        paths[i] = options->inputs[i];
    for (size_t i = 0; p.count && i < job->input_count; i++)
        p.words[i] = words_of(job->inputs[i].name);
    return place_unnamed(&p);
}
