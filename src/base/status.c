#include "base/status.h"
#include "base/fork.h"
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[NB_MESSAGE_SIZE];
static _Thread_local nb_detail last_detail;

static struct {
    pthread_mutex_t lock;
    nb_logger callback;
    void *user;
    nb_severity level;
} logging = {.lock = PTHREAD_MUTEX_INITIALIZER};

#define QUOTED(number) #number
#define VERSION(major, minor, patch) QUOTED(major) "." QUOTED(minor) "." QUOTED(patch)

const char *nb_version(void) {
    return VERSION(NB_VERSION_MAJOR, NB_VERSION_MINOR, NB_VERSION_PATCH);
}

const char *nb_status_name(nb_status status) {
    static const char *const names[] = {
        "ok",           "invalid argument", "unsupported",  "out of memory", "input/output error",
        "invalid file", "unavailable",      "device error", "cancelled",     "internal error",
        "wrong result"};
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown";
}

const char *nb_last_error(void) {
    return last_error;
}

nb_detail nb_last_detail(void) {
    return last_detail;
}

void nb_set_detail(nb_detail detail) {
    last_detail = detail;
}

void nb_set_error_list(const char *format, va_list arguments) {
    char message[NB_MESSAGE_SIZE];
    vsnprintf(message, sizeof message, format, arguments);
    nb_escape(message, NB_ESCAPE_TEXT, last_error, sizeof last_error);
    last_detail = NB_DETAIL_NONE;
}

void nb_set_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    nb_set_error_list(format, arguments);
    va_end(arguments);
}

void nb_prefix_error(const char *format, ...) {
    char prefix[NB_MESSAGE_SIZE / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    nb_detail detail = last_detail;
    nb_set_error("%s: %s", prefix, last_error);
    last_detail = detail;
}

void nb_restate_error(const char *message) {
    bool is_own = (uintptr_t)message - (uintptr_t)last_error < sizeof last_error;
    nb_detail detail = is_own ? last_detail : NB_DETAIL_NONE;
    nb_set_error("%s", message);
    last_detail = detail;
}

nb_status nb_check_reserved(const uint64_t *reserved, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof *reserved; i++)
        if (reserved[i])
            return NB_INVALID("the options' reserved space is not zero; initialize the struct with "
                              "zeros, or use a release of netbuild as new as the header");
    return NB_OK;
}

void nb_sticky_keep(nb_sticky *sticky, nb_status status) {
    if (status == NB_OK || sticky->status != NB_OK)
        return;
    sticky->status = status;
    sticky->detail = last_detail;
    memcpy(sticky->message, last_error, sizeof last_error);
}

nb_status nb_sticky_status(const nb_sticky *sticky) {
    return sticky->status == NB_OK
               ? NB_OK
               : NB_FAIL_WITH(sticky->status, sticky->detail, "%s", sticky->message);
}

/* A fork cannot wait for the logger, which may itself fork, or wait for the thread that does. */
static void free_logger(void) {
    pthread_mutex_init(&logging.lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, free_logger);
}

void nb_set_logger(nb_logger logger, void *user, nb_severity level) {
    pthread_mutex_lock(&logging.lock);
    nb_fork_hold();
    logging.callback = logger;
    logging.user = user;
    logging.level = level;
    nb_fork_allow();
    pthread_mutex_unlock(&logging.lock);
}

void nb_log(nb_severity severity, const char *format, ...) {
    pthread_mutex_lock(&logging.lock);
    if (logging.callback && severity <= logging.level) {
        char message[NB_MESSAGE_SIZE], escaped[NB_MESSAGE_SIZE];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(message, sizeof message, format, arguments);
        va_end(arguments);
        nb_escape(message, NB_ESCAPE_TEXT, escaped, sizeof escaped);
        logging.callback(logging.user, severity, escaped);
    }
    pthread_mutex_unlock(&logging.lock);
}
