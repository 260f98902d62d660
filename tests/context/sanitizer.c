/* What ThreadSanitizer has to be told of code that it does not see. No report is suppressed. This
 * file is not instrumented itself. */
#include <sanitizer/tsan_interface.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void __real_GOMP_parallel(void (*body)(void *), void *data, unsigned threads, unsigned flags);
void __wrap_GOMP_parallel(void (*body)(void *), void *data, unsigned threads, unsigned flags);
const char *__tsan_default_suppressions(void);

typedef struct team {
    void (*body)(void *);
    void *data;
    char fork, join;
} team;

static void run_body(void *state) {
    team *own = state;
    __tsan_acquire(&own->fork);
    own->body(own->data);
    __tsan_release(&own->join);
}

/* libgomp forks and joins by futexes. These are the two orders that a parallel region promises, so
 * a race between the threads of one region still shows. */
void __wrap_GOMP_parallel(void (*body)(void *), void *data, unsigned threads, unsigned flags) {
    team own = {.body = body, .data = data};
    __tsan_release(&own.fork);
    __real_GOMP_parallel(run_body, &own, threads, flags);
    __tsan_acquire(&own.join);
}

/* This leaves out only the calls that oneDNN itself makes to the C library: its memcpy, which its
 * unseen atomics order, and its locks, which would order our own threads by accident. */
const char *__tsan_default_suppressions(void) {
    return "called_from_lib:libdnnl.so\n";
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
