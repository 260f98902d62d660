#include "cli/flags/specs.h"
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

/* ---- Single values ---- */

cli_status cli_parse_integer(const char *text, int32_t least, int32_t most, int32_t *value) {
    char *end;
    long long number = strtoll(text, &end, 10);
    if (end == text || *end || number < least || number > most)
        return CLI_MISUSE("\"%s\" is not a whole number from %d to %d", text, least, most);
    *value = (int32_t)number;
    return CLI_OK;
}

cli_status cli_parse_seed(const char *text, uint64_t *seed) {
    char *end;
    errno = 0;
    *seed = strtoull(text, &end, 10);
    return isdigit((unsigned char)text[0]) && !*end && !errno
               ? CLI_OK
               : CLI_MISUSE("\"%s\" is not a whole number from 0 to 2^64 - 1", text);
}

cli_status cli_parse_capability(const char *text, int32_t *capability) {
    size_t digits = strspn(text, "0123456789");
    const char *minor = text + digits + 1;
    if (digits < 1 || digits > 2 || text[0] == '0' || text[digits] != '.' ||
        !isdigit((unsigned char)minor[0]) || minor[1])
        return CLI_FAIL("\"%s\" is not a compute capability such as 8.9", text);
    *capability = 10 * (int32_t)strtol(text, NULL, 10) + (minor[0] - '0');
    return CLI_OK;
}

cli_status cli_parse_number(const char *text, double *value) {
    char *end;
    *value = strtod(text, &end);
    if (end == text || *end || !isfinite(*value) || *value < 0)
        return CLI_MISUSE("\"%s\" is not a number of 0 or more", text);
    return CLI_OK;
}

cli_status cli_parse_size(const char *text, size_t *bytes) {
    static const char *const units[][3] = {
        {"B", "B", "B"}, {"K", "KB", "KiB"}, {"M", "MB", "MiB"}, {"G", "GB", "GiB"}};
    char *end;
    double number = strtod(text, &end), size = *end ? -1 : ldexp(number, 20);
    for (int power = 0; power < (int)CLI_COUNT(units); power++)
        for (size_t spelling = 0; spelling < CLI_COUNT(units[0]); spelling++)
            if (strcasecmp(end + strspn(end, " "), units[power][spelling]) == 0)
                size = ldexp(number, 10 * power);
    if (end == text || !(size >= 0 && size < 0x1p62))
        return CLI_MISUSE("\"%s\" is not a size such as 512M or 1.5G", text);
    *bytes = (size_t)size;
    return CLI_OK;
}

cli_status cli_parse_word(const char *text, const char *const *words, size_t count, size_t *index) {
    for (*index = 0; *index < count; ++*index)
        if (strcasecmp(text, words[*index]) == 0)
            return CLI_OK;
    return CLI_MISUSE("\"%s\" is not known%s", text, cli_hint(text, words, count, "choose from"));
}

/* ---- Lists ---- */

typedef enum { WORD, WORDS_WITH_COLONS, INTEGERS } value_kind;

static char *trimmed(const char *start, const char *end) {
    while (start < end && isspace((unsigned char)*start))
        start++;
    while (start < end && isspace((unsigned char)end[-1]))
        end--;
    return cli_format("%.*s", (int)(end - start), start);
}

/* Splits the next NAME:VALUE off `*text`, and leaves that at a comma or at its end. A name with no
 * quotes ends at the last colon, or at the first if the value may have colons. */
static cli_status split_item(const char **text, value_kind kind, cli_spec *spec, char **value) {
    const char *start = *text + strspn(*text, " "), *colon = NULL;
    if (*start == '\'' || *start == '"') {
        const char *close = strstr(start + 1, (char[]){*start, ':', '\0'});
        if (!close)
            return CLI_MISUSE("in %s, the name needs a closing quote and then a colon", start);
        spec->name = cli_format("%.*s", (int)(close - start - 1), start + 1);
        colon = close + 1;
        *text = strchrnul(colon, ',');
    } else {
        *text = strchrnul(start, ',');
        size_t length = (size_t)(*text - start);
        colon =
            kind == WORDS_WITH_COLONS ? memchr(start, ':', length) : memrchr(start, ':', length);
        if (!colon && kind == INTEGERS)
            colon = memrchr(start, '=', length);
        spec->name = colon ? trimmed(start, colon) : "*";
    }
    *value = trimmed(colon ? colon + 1 : start, *text);
    return CLI_OK;
}

#define DIGITS "0123456789"

/* Adds to a lone extent those that follow it behind commas, as in a:1,3,224,224. */
static char *take_extents(const char **text, char *value) {
    if (!value[0] || value[strspn(value, DIGITS "[(+-.eE ")])
        return value;
    while (**text == ',') {
        const char *next = *text + 1, *end = next + strspn(next, DIGITS "])+-.eE ");
        if (end == next || (*end && *end != ','))
            break;
        value = cli_format("%s%.*s", value, (int)(end - *text), *text);
        *text = end;
    }
    return value;
}

typedef cli_status (*value_parser)(char *value, cli_spec *spec);

static cli_status parse_list(const char *text, value_parser parse, value_kind kind, int32_t profile,
                             cli_spec **list) {
    while (*list)
        list = &(*list)->next;
    do {
        cli_spec *spec = CLI_NEW(cli_spec, 1);
        char *value = NULL;
        spec->profile = profile;
        CLI_TRY(split_item(&text, kind, spec, &value));
        CLI_TRY(parse(kind == INTEGERS ? take_extents(&text, value) : value, spec));
        *list = spec;
        list = &spec->next;
    } while (*text++ == ',');
    return CLI_OK;
}

/* Only decimal digits count, since 0x2 is two numbers. */
static bool read_real(const char *text, char **end, double *value) {
    char *digits = cli_format("%.*s", (int)strspn(text, DIGITS "+-.eE \t"), text), *last;
    *value = strtod(digits, &last);
    *end = (char *)text + (last - digits);
    return last != digits && isfinite(*value);
}

/* Reads numbers as people join them: by x, X, *, the sign of multiplication, commas or spaces, and
 * perhaps in brackets. */
static bool read_numbers(const char *text, bool are_real, cli_spec *spec) {
    static const char times[] = "\u00D7";
    const char *ending = *text == '[' ? "]" : *text == '(' ? ")" : "";
    int64_t *values = CLI_NEW(int64_t, strlen(text) + 1);
    double *reals = are_real ? CLI_NEW(double, strlen(text) + 1) : NULL;
    spec->values = values;
    spec->reals = reals;
    spec->value_count = 0;
    for (text += strlen(ending);;) {
        char *end;
        errno = 0;
        values[spec->value_count] = strtoll(text, &end, 10);
        if (reals ? !read_real(text, &end, &reals[spec->value_count]) : end == text || errno)
            return false;
        spec->value_count++;
        text = end + strspn(end, " \t");
        if (strcmp(text, ending) == 0)
            return true;
        if (strncmp(text, times, sizeof times - 1) == 0)
            text += sizeof times - 1;
        else if (*text && strchr("xX*,", *text))
            text++;
        else if (text == end)
            return false;
    }
}

static cli_status parse_shape(char *value, cli_spec *spec) {
    bool is_named = strcmp(spec->name, "*") != 0;
    if (!strcasecmp(value, "scalar") || !strcmp(value, "[]") || (is_named && !value[0]))
        return CLI_OK;
    if (!read_numbers(value, false, spec))
        return CLI_MISUSE("\"%s\" is not a shape; write one as in input:1x3x224x224,b:scalar",
                          value);
    if (spec->value_count > NB_MAX_RANK)
        return CLI_MISUSE("the shape %s has more than %d axes", value, NB_MAX_RANK);
    for (size_t axis = 0; axis < spec->value_count; axis++) {
        if (spec->values[axis] < 0)
            return CLI_MISUSE("the shape %s has a negative extent; for a range, give %s and %s",
                              value, cli_flag("--min-shapes"), cli_flag("--max-shapes"));
        spec->shape.d[spec->shape.rank++] = spec->values[axis];
    }
    return CLI_OK;
}

static cli_status parse_values(char *value, cli_spec *spec) {
    if (!read_numbers(value, false, spec) &&
        !(strpbrk(value, ".eE") && read_numbers(value, true, spec)))
        return CLI_MISUSE("\"%s\" is no list of numbers; write one as in size:2x-1x64,scale:1x0.5",
                          value);
    return CLI_OK;
}

static const struct format_word {
    const char *word;
    nb_type type; /* NB_TYPE_NONE for a layout */
    nb_layout layout;
} format_words[] = {{"fp32", .type = NB_FLOAT32},
                    {"fp16", .type = NB_FLOAT16},
                    {"bf16", .type = NB_BFLOAT16},
                    {"fp64", .type = NB_FLOAT64},
                    {"nchw", .layout = NB_LAYOUT_LINEAR},
                    {"nhwc", .layout = NB_LAYOUT_CHANNELS_LAST},
                    {"linear", .layout = NB_LAYOUT_LINEAR},
                    {"channels_last", .layout = NB_LAYOUT_CHANNELS_LAST},
                    {"float32", .type = NB_FLOAT32},
                    {"float16", .type = NB_FLOAT16},
                    {"bfloat16", .type = NB_BFLOAT16},
                    {"float64", .type = NB_FLOAT64},
                    {"int8", .type = NB_INT8},
                    {"uint8", .type = NB_UINT8},
                    {"int16", .type = NB_INT16},
                    {"uint16", .type = NB_UINT16},
                    {"int32", .type = NB_INT32},
                    {"uint32", .type = NB_UINT32},
                    {"int64", .type = NB_INT64},
                    {"uint64", .type = NB_UINT64},
                    {"float8e4m3fn", .type = NB_FLOAT8_E4M3FN},
                    {"float8e4m3fnuz", .type = NB_FLOAT8_E4M3FNUZ},
                    {"float8e5m2", .type = NB_FLOAT8_E5M2},
                    {"float8e5m2fnuz", .type = NB_FLOAT8_E5M2FNUZ},
                    {"float8e8m0", .type = NB_FLOAT8_E8M0},
                    {"float6e2m3", .type = NB_FLOAT6_E2M3},
                    {"float6e3m2", .type = NB_FLOAT6_E3M2},
                    {"float4e2m1", .type = NB_FLOAT4_E2M1},
                    {"uint4", .type = NB_UINT4},
                    {"int4", .type = NB_INT4},
                    {"uint2", .type = NB_UINT2},
                    {"int2", .type = NB_INT2},
                    {"bool", .type = NB_BOOL}};

static cli_status parse_format(char *value, cli_spec *spec) {
    const char *words[CLI_COUNT(format_words)];
    for (size_t i = 0; i < CLI_COUNT(words); i++)
        words[i] = format_words[i].word;
    while (value) {
        size_t index;
        CLI_TRY(cli_parse_word(strsep(&value, ":"), words, CLI_COUNT(words), &index));
        if (format_words[index].type)
            spec->type = format_words[index].type;
        else
            spec->layout = format_words[index].layout;
    }
    return CLI_OK;
}

cli_status cli_parse_precision(const char *value, nb_precision *precision) {
    static const char *const words[] = {"fp32", "tf32", "fp16", "bf16"};
    size_t index;
    CLI_TRY(cli_parse_word(value, words, CLI_COUNT(words), &index));
    *precision = (nb_precision)(NB_PRECISION_FP32 + index);
    return CLI_OK;
}

static cli_status parse_precision(char *value, cli_spec *spec) {
    return cli_parse_precision(value, &spec->precision);
}

cli_status cli_parse_shapes(const char *text, int32_t profile, cli_spec **list) {
    return parse_list(text, parse_shape, INTEGERS, profile, list);
}

cli_status cli_parse_values(const char *text, int32_t profile, cli_spec **list) {
    return parse_list(text, parse_values, INTEGERS, profile, list);
}

cli_status cli_parse_formats(const char *text, cli_spec **list) {
    return parse_list(text, parse_format, WORDS_WITH_COLONS, 0, list);
}

cli_status cli_parse_precisions(const char *text, cli_spec **list) {
    return parse_list(text, parse_precision, WORD, 0, list);
}

static cli_status parse_path(char *value, cli_spec *spec) {
    spec->path = value;
    return value[0] ? CLI_OK : CLI_MISUSE("a file is missing; write them as in a:a.raw,b:b.npy");
}

cli_status cli_parse_paths(const char *text, cli_spec **list) {
    return parse_list(text, parse_path, WORD, 0, list);
}

/* With no quotes, the colon in the middle parts the names, as in out:0:in:0. */
static const char *end_of_output(const char *start, const char *end) {
    size_t count = 0;
    for (const char *c = start; c < end; c++)
        count += *c == ':';
    for (size_t before = count / 2; count % 2 && (*start != ':' || before-- > 0);)
        start++;
    return count % 2 ? start : NULL;
}

/* The text between the quotes at `*text`, which then moves past them; NULL if it has none. */
static const char *take_quoted(const char **text) {
    const char *start = *text,
               *close = *start == '\'' || *start == '"' ? strchr(start + 1, *start) : NULL;
    *text = close ? close + 1 + strspn(close + 1, " ") : start;
    return close ? cli_format("%.*s", (int)(close - start - 1), start + 1) : NULL;
}

/* Leaves `*text` at a comma or at its end. */
static bool read_pair(const char **text, cli_spec *pair) {
    const char *start = *text += strspn(*text, " ");
    pair->name = take_quoted(text);
    const char *quote = start + strcspn(start, ",'\"");
    const char *colon = pair->name                ? *text
                        : *quote && *quote != ',' ? memrchr(start, ':', (size_t)(quote - start))
                                                  : end_of_output(start, quote);
    if (!colon || *colon != ':')
        return false;
    pair->name = pair->name ? pair->name : trimmed(start, colon);
    *text = colon + 1 + strspn(colon + 1, " ");
    if (!(pair->path = take_quoted(text)))
        pair->path = trimmed(colon + 1, *text = strchrnul(*text, ','));
    return pair->name[0] && pair->path[0] && (!**text || **text == ',');
}

cli_status cli_parse_states(const char *text, cli_spec **list) {
    do {
        const char *start = text;
        cli_spec pair = {0};
        if (!read_pair(&text, &pair))
            return CLI_MISUSE("\"%s\" is not an output and an input; write them as in "
                              "present.*:past.*,'h:0':'in:0'",
                              start);
        cli_append_spec(list, pair);
    } while (*text++ == ',');
    return CLI_OK;
}

bool cli_continues_shapes(const char *text, const char *word) {
    if (!word[0] || (word[0] == '-' && !isdigit((unsigned char)word[1])) || !access(word, F_OK))
        return false;
    char after = word[strspn(word, DIGITS "xX\u00D7[]()- ")];
    return text[strlen(text) - 1] == ',' || after == ',' || after == '\0';
}

/* ---- Names ---- */

void cli_append_spec(cli_spec **list, cli_spec item) {
    while (*list)
        list = &(*list)->next;
    *list = CLI_NEW(cli_spec, 1);
    item.next = NULL;
    **list = item;
}

void cli_add_name(cli_spec **list, const char *name) {
    if (!cli_find_spec(*list, 0, name))
        cli_append_spec(list, (cli_spec){.name = name});
}

void cli_move_specs(cli_spec **list, const char *name, cli_spec **to) {
    while (*list) {
        cli_spec *item = *list;
        if (strcmp(item->name, name) != 0) {
            list = &item->next;
            continue;
        }
        *list = item->next;
        if (to)
            cli_append_spec(to, *item);
    }
}

/* After a mismatch, the latest `*` takes one more character. */
static bool matches(const char *pattern, const char *name) {
    const char *after_star = NULL, *taken = NULL;
    while (*name || *pattern == '*') {
        if (*pattern == '*') {
            after_star = ++pattern;
            taken = name;
        } else if (*pattern == *name) {
            pattern++;
            name++;
        } else if (after_star) {
            pattern = after_star;
            name = ++taken;
        } else {
            return false;
        }
    }
    return !*pattern;
}

const cli_spec *cli_find_spec(const cli_spec *list, int32_t profile, const char *name) {
    const cli_spec *exact = NULL, *matching = NULL;
    for (; list; list = list->next) {
        if (list->profile == profile && strcmp(list->name, name) == 0)
            exact = list;
        else if (list->profile == profile && matches(list->name, name))
            matching = list;
    }
    return exact ? exact : matching;
}

cli_status cli_check_names(const cli_spec *list, const char *const *names, size_t count,
                           const char *noun) {
    for (; list; list = list->next) {
        bool found = strcmp(list->name, "*") == 0;
        for (size_t i = 0; i < count; i++)
            found |= matches(list->name, names[i]);
        if (!found)
            return CLI_FAIL("no %s is named \"%s\"%s", noun, list->name,
                            cli_hint(list->name, names, count, cli_format("the %ss are", noun)));
    }
    return CLI_OK;
}

const char *cli_spec_name(const char *name) {
    return strpbrk(name, ":, ") ? cli_format("'%s'", name) : name;
}

cli_status cli_parse_metadata(const char *text, cli_metadata *entry) {
    const char *equals = strchr(text, '=');
    if (!equals || equals == text)
        return CLI_MISUSE("write KEY=VALUE, not \"%s\"", text);
    *entry = (cli_metadata){cli_format("%.*s", (int)(equals - text), text), equals + 1};
    return CLI_OK;
}
