/* The values of flags: numbers, sizes, words, and lists such as a:1x3,'b:0':scalar. */
#ifndef CLI_SPECS_H
#define CLI_SPECS_H

#include "cli/output/report.h"

/* One item of a list. Which fields count depends on the flag. */
typedef struct cli_spec {
    const char *name; /* each `*` stands for any text */
    int32_t profile;
    nb_dims shape;
    const int64_t *values;
    const double *reals; /* in place of `values`, if any is not written as an integer */
    size_t value_count;
    nb_type type;
    nb_layout layout;
    nb_precision precision;
    const char *path;
    struct cli_spec *next;
} cli_spec;

/* Each appends to `list`, which is NULL when empty. An item with no name stands for `*`. */
cli_status cli_parse_shapes(const char *text, int32_t profile, cli_spec **list);
cli_status cli_parse_values(const char *text, int32_t profile, cli_spec **list);
cli_status cli_parse_formats(const char *text, cli_spec **list);
cli_status cli_parse_precisions(const char *text, cli_spec **list);
cli_status cli_parse_paths(const char *text, cli_spec **list);
cli_status cli_parse_states(const char *text, cli_spec **list); /* `path` is the input's name */

/* Whether `word` is more of a list of shapes, which was typed with spaces and no quotes. */
bool cli_continues_shapes(const char *text, const char *word);

void cli_append_spec(cli_spec **list, cli_spec item);
void cli_add_name(cli_spec **list, const char *name); /* unless it is there */

/* Takes the items with this very name out of a list, and appends them to `to` unless it is NULL. */
void cli_move_specs(cli_spec **list, const char *name, cli_spec **to);

/* The last item of a profile with this very name, or else the last whose pattern matches. */
const cli_spec *cli_find_spec(const cli_spec *list, int32_t profile, const char *name);

/* Refuses an item that matches none of `names`, which are those of each `noun`. */
cli_status cli_check_names(const cli_spec *list, const char *const *names, size_t count,
                           const char *noun);

/* A name as a list has to spell it. */
const char *cli_spec_name(const char *name);

cli_status cli_parse_integer(const char *text, int32_t least, int32_t most, int32_t *value);
cli_status cli_parse_number(const char *text, double *value); /* finite, and not negative */
cli_status cli_parse_capability(const char *text, int32_t *capability); /* "8.9" gives 89 */
cli_status cli_parse_precision(const char *value, nb_precision *precision);
cli_status cli_parse_seed(const char *text, uint64_t *seed);
cli_status cli_parse_size(const char *text, size_t *bytes);

/* Finds `text`, in any letter case, among `words`. */
cli_status cli_parse_word(const char *text, const char *const *words, size_t count, size_t *index);

typedef struct cli_metadata {
    const char *key, *value; /* NULL to leave the key out */
} cli_metadata;

/* KEY=VALUE, of which only the value may be empty or hold an =. */
cli_status cli_parse_metadata(const char *text, cli_metadata *entry);

#endif
