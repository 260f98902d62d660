#include "cli/output/report.h"
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static _Thread_local const char *error = "";
static _Thread_local nb_detail detail;
static const char *(*spell_flag)(const char *name);
static atomic_bool has_bar; /* the library may log from a thread of its own */

/* Where the text that `format` gives has the line break that is at `end` in the format. */
static size_t place_of_break(const char *format, const char *end, va_list arguments) {
    va_list copy;
    va_copy(copy, arguments);
    size_t place = strlen(cli_format_list(cli_format("%.*s", (int)(end - format), format), copy));
    va_end(copy);
    return place;
}

/* Only the format, and the last error, break lines. Any other break is part of a name. */
static char *format_message(const char *format, va_list arguments) {
    va_list copy;
    va_copy(copy, arguments);
    const char *text = cli_format_list(format, copy), *earlier = strstr(text, error);
    va_end(copy);
    char *message = CLI_NEW(char, 4 * strlen(text) + 1), *end = message;
    const char *own = strchr(format, '\n');
    for (const char *at = text; *at; at++) {
        bool is_own = *at == '\n' && own && text + place_of_break(format, own, arguments) == at;
        own = is_own ? strchr(own + 1, '\n') : own;
        if (*at != '\n' || is_own || (earlier && at >= earlier && at < earlier + strlen(error)))
            *end++ = *at;
        else
            end = stpcpy(end, "\\x0a");
    }
    return message;
}

void cli_set_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error = format_message(format, arguments);
    detail = NB_DETAIL_NONE;
    va_end(arguments);
}

const char *cli_error(void) {
    return error;
}

static const char *advice_for(nb_detail found) {
    switch (found) {
    case NB_DETAIL_MISSING_PLUGIN:
        return cli_format("Give its library with %s.", cli_flag("--plugin"));
    case NB_DETAIL_NEEDS_FROZEN_INPUT:
        return "--values NAME:VALUES freezes an input, and --shapes NAME:SHAPE fixes its shape.";
    case NB_DETAIL_NEEDS_SAMPLES: return "Give samples with --samples DIR.";
    case NB_DETAIL_NO_DEVICE: return cli_format("For the CPU, give %s cpu.", cli_flag("--target"));
    case NB_DETAIL_NOT_REFITTABLE:
        return cli_format("Build it from its model with %s.", cli_flag("--refittable"));
    case NB_DETAIL_NO_SELF_TEST: return "Build it with --self-test.";
    default: return NULL;
    }
}

void cli_take_error(const char *place) {
    nb_detail found = nb_last_detail();
    const char *message = cli_join(place ? place : "", ": ", nb_last_error());
    const char *advice = advice_for(found);
    if (advice)
        cli_set_error("%s\n%s", message, advice);
    else
        cli_set_error("%s", message);
    detail = found;
}

nb_detail cli_error_detail(void) {
    return detail;
}

void cli_say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_message(format, arguments);
    va_end(arguments);
    cli_clear_progress();
    fflush(stdout);
    fputs("netbuild: ", stderr);
    while (text)
        fprintf(stderr, "%s\n", cli_printable(strsep(&text, "\n")));
}

const char *cli_flag(const char *name) {
    return spell_flag ? spell_flag(name) : name;
}

void cli_spell_flags(const char *(*spell)(const char *name)) {
    spell_flag = spell;
}

/* One command may build or load several times over, and meet the same lack each time. */
static bool is_repeated(const char *warning) {
    static const char *shown[32];
    for (size_t i = 0; i < CLI_COUNT(shown); i++) {
        if (!shown[i]) {
            shown[i] = cli_format("%s", warning);
            return false;
        }
        if (strcmp(shown[i], warning) == 0)
            return true;
    }
    return false;
}

static void show_message(void *user, nb_severity severity, const char *message) {
    (void)user;
    if (severity == NB_LOG_WARNING && is_repeated(message))
        return;
    cli_say("%s%s", severity == NB_LOG_WARNING ? "warning: " : "", message);
}

void cli_start_logging(bool is_verbose) {
    nb_set_logger(show_message, NULL, is_verbose ? NB_LOG_VERBOSE : NB_LOG_WARNING);
}

bool cli_show_progress(void *user, const char *phase, int64_t done, int64_t total) {
    static const char full[] = "##############################";
    const int width = sizeof full - 1;
    const char *terminal = getenv("TERM");
    (void)user;
    if (!isatty(STDERR_FILENO) || (terminal && strcmp(terminal, "dumb") == 0))
        return true;
    int filled = total > 0 ? (int)(done * width / total) : 0;
    fprintf(stderr, "\r%-18s [%-*.*s] %" PRId64 "/%" PRId64 "\033[K", phase, width, filled, full,
            done, total);
    has_bar = true;
    return true;
}

void cli_clear_progress(void) {
    if (atomic_exchange(&has_bar, false))
        fputs("\r\033[K", stderr);
}

double cli_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
