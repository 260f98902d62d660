/* Reporting failures and logging. */
#ifndef NB_BASE_STATUS_H
#define NB_BASE_STATUS_H

#include "netbuild/base.h"
#include <stdarg.h>

#define NB_PRINTF(at) __attribute__((format(printf, at, (at) + 1)))

enum { NB_MESSAGE_SIZE = 4096 };

/* Sets this thread's message, with no detail. The arguments may include nb_last_error(). */
void nb_set_error(const char *format, ...) NB_PRINTF(1);
void nb_set_error_list(const char *format, va_list arguments);

/* Puts "<text>: " in front of this thread's message, which keeps its detail. */
void nb_prefix_error(const char *format, ...) NB_PRINTF(1);

/* Gives a detail to the message that was just set. */
void nb_set_detail(nb_detail detail);

/* Sets a message that may be, or lie inside, this thread's own. It then keeps the detail. */
void nb_restate_error(const char *message);

/* Macros, so that an analyzer sees which status comes back. */
#define NB_FAIL(status, ...) (nb_set_error(__VA_ARGS__), (status))
#define NB_FAIL_WITH(status, detail, ...)                                                          \
    (nb_set_error(__VA_ARGS__), nb_set_detail(detail), (status))
#define NB_INVALID(...) NB_FAIL(NB_ERROR_INVALID_ARGUMENT, __VA_ARGS__)
#define NB_NO_MEMORY NB_FAIL(NB_ERROR_OUT_OF_MEMORY, "out of host memory")

#define NB_TRY(call)                                                                               \
    do {                                                                                           \
        nb_status tried = (call);                                                                  \
        if (tried != NB_OK)                                                                        \
            return tried;                                                                          \
    } while (0)

/* Refuses a NULL argument of a public function. */
#define NB_REQUIRE(argument)                                                                       \
    do {                                                                                           \
        if (!(argument))                                                                           \
            return NB_INVALID("%s: `%s` is NULL", __func__, #argument);                            \
    } while (0)

/* Refuses options that were not initialized, or that a later release's header filled in. */
nb_status nb_check_reserved(const uint64_t *reserved, size_t bytes);
#define NB_CHECK_RESERVED(options)                                                                 \
    nb_check_reserved((options)->reserved, sizeof((options)->reserved))

/* The first failure of a chain of calls that is checked once, at its end. */
typedef struct nb_sticky {
    nb_status status;
    nb_detail detail;
    char message[NB_MESSAGE_SIZE];
} nb_sticky;

/* Keeps `status` and this thread's message, unless it is NB_OK or a failure has stuck already. */
void nb_sticky_keep(nb_sticky *sticky, nb_status status);

/* Returns what has stuck, and restores its message and detail. */
nb_status nb_sticky_status(const nb_sticky *sticky);

void nb_log(nb_severity severity, const char *format, ...) NB_PRINTF(2);

#endif
