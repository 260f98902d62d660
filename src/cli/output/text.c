#include "cli/output/text.h"
#include <ctype.h>
#include <inttypes.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The blocks stay linked, so that a leak checker reports only what the library loses. */
static struct block {
    struct block *next;
    alignas(max_align_t) char bytes[];
} * _Atomic blocks;

void *cli_malloc(size_t size) {
    void *memory = size < PTRDIFF_MAX ? calloc(1, size) : NULL;
    if (!memory) {
        fputs("netbuild: out of host memory\n", stderr);
        exit(EXIT_FAILURE);
    }
    return memory;
}

void *cli_allocate(size_t count, size_t size) {
    struct block *block =
        cli_malloc(count < PTRDIFF_MAX / size ? sizeof *block + count * size : SIZE_MAX);
    block->next = atomic_exchange(&blocks, block);
    return block->bytes;
}

char *cli_format_list(const char *format, va_list arguments) {
    va_list copy;
    va_copy(copy, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, copy) + 1;
    va_end(copy);
    char *text = CLI_NEW(char, size + 1);
    vsnprintf(text, size, format, arguments);
    return text;
}

char *cli_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = cli_format_list(format, arguments);
    va_end(arguments);
    return text;
}

const char *cli_join(const char *list, const char *separator, const char *item) {
    return cli_format("%s%s%s", list, list[0] ? separator : "", item);
}

static const char *escaped(const char *text, nb_escaping escaping) {
    size_t size = nb_escape(text, escaping, NULL, 0) + 1;
    char *result = CLI_NEW(char, size);
    nb_escape(text, escaping, result, size);
    return result;
}

const char *cli_printable(const char *text) {
    return escaped(text, NB_ESCAPE_TEXT);
}

const char *cli_safe_json(const char *text) {
    return escaped(text, NB_ESCAPE_JSON);
}

const char *cli_dims_text(nb_dims dims, const char *const *axis_names) {
    const char *list = "";
    for (int axis = 0; axis < dims.rank; axis++) {
        const char *name = axis_names && axis_names[axis] ? axis_names[axis] : "?";
        list = cli_join(list, ",", dims.d[axis] < 0 ? name : cli_format("%" PRId64, dims.d[axis]));
    }
    return cli_format("[%s]", dims.rank < 0 ? "..." : list);
}

const char *cli_extents_text(nb_dims dims) {
    const char *list = dims.rank == 0 ? "scalar" : "";
    for (int axis = 0; axis < dims.rank; axis++)
        list = cli_join(list, "x", cli_format("%" PRId64, dims.d[axis]));
    return list;
}

const char *cli_shell_word(const char *text) {
    bool is_plain = true;
    const char *quoted = "";
    for (const char *c = text; *c; c++) {
        is_plain &= isalnum((unsigned char)*c) || strchr("_-.,:/=+", *c);
        quoted = cli_format("%s%s%c", quoted, strchr("\"$`\\", *c) ? "\\" : "", *c);
    }
    return is_plain ? text : cli_format("\"%s\"", quoted);
}

const char *cli_bytes_text(double bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < CLI_COUNT(units); unit++)
        bytes /= 1024;
    return cli_format("%.*f %s", unit > 0, bytes, units[unit]);
}

const char *cli_counted(int64_t count, const char *noun) {
    return cli_format("%" PRId64 " %s%s", count, noun, count == 1 ? "" : "s");
}

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

static bool same_letter(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* The letters to insert, delete, replace or swap with a neighbour. Letter case is free. */
static size_t edit_distance(const char *a, const char *b) {
    size_t height = strlen(a) + 1, width = strlen(b) + 1, *rows = CLI_NEW(size_t, 3 * width);
    for (size_t i = 0; i < height; i++) {
        size_t *row = rows + i % 3 * width;
        const size_t *last = rows + (i + 2) % 3 * width, *older = rows + (i + 1) % 3 * width;
        for (size_t k = 0; k < width; k++) {
            row[k] = i + k;
            if (i > 0 && k > 0)
                row[k] = smaller(last[k - 1] + !same_letter(a[i - 1], b[k - 1]),
                                 smaller(last[k], row[k - 1]) + 1);
            if (i > 1 && k > 1 && same_letter(a[i - 1], b[k - 2]) &&
                same_letter(a[i - 2], b[k - 1]))
                row[k] = smaller(row[k], older[k - 2] + 1);
        }
    }
    return rows[(height - 1) % 3 * width + width - 1];
}

const char *cli_nearest(const char *word, const char *const *candidates, size_t count) {
    const char *nearest = NULL;
    size_t length = strlen(word), least = length < 4 ? 2 : length / 4 + 2;
    for (size_t i = 0; i < count; i++) {
        size_t distance = edit_distance(word, candidates[i]);
        if (length > 3 && strncmp(word, candidates[i], length) == 0)
            distance = smaller(distance, 1);
        if (distance < least) {
            least = distance;
            nearest = candidates[i];
        }
    }
    return nearest;
}

const char *cli_hint(const char *word, const char *const *candidates, size_t count,
                     const char *lead) {
    enum { MOST_LISTED = 16 };
    const char *nearest = cli_nearest(word, candidates, count), *list = "";
    if (nearest)
        return cli_format("; did you mean \"%s\"?", nearest);
    for (size_t i = 0; i < smaller(count, MOST_LISTED + 1); i++)
        list = cli_join(list, ", ", i < MOST_LISTED ? cli_format("\"%s\"", candidates[i]) : "...");
    return count ? cli_format("; %s %s", lead, list) : "";
}
