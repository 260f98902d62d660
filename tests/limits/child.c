#include "child.h"
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

typedef struct {
    nb_status (*job)(const void *argument);
    const void *argument;
} call;

static outcome *shared;
static double start;

static double processor_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void stop_measuring(void) {
    if (shared->seconds == 0)
        shared->seconds = processor_seconds() - start;
}

static void *do_job(void *state) {
    const call *c = state;
    start = processor_seconds();
    shared->status = c->job(c->argument);
    stop_measuring();
    snprintf(shared->message, sizeof shared->message, "%s", shared->status ? nb_last_error() : "");
    return NULL;
}

static bool set_cap(int resource, rlim_t most) {
    return !most || setrlimit(resource, &(struct rlimit){most, most}) == 0;
}

static _Noreturn void be_child(call c, caps limits) {
    static const int caught_by_cmocka[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
    for (size_t i = 0; i < COUNT_OF(caught_by_cmocka); i++)
        signal(caught_by_cmocka[i], SIG_DFL);
    pthread_attr_t attributes;
    pthread_t thread;
    bool ok = set_cap(RLIMIT_AS, limits.address_space) &&
              set_cap(RLIMIT_CPU, (rlim_t)limits.seconds) && pthread_attr_init(&attributes) == 0;
    if (ok && !limits.stack)
        do_job(&c);
    else
        ok = ok && pthread_attr_setstacksize(&attributes, limits.stack) == 0 &&
             pthread_create(&thread, &attributes, do_job, &c) == 0 &&
             pthread_join(thread, NULL) == 0;
    fflush(NULL);
    _exit(!ok);
}

outcome run_child(nb_status (*job)(const void *argument), const void *argument, caps limits) {
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(shared != MAP_FAILED);
    fflush(NULL);
    pid_t child = fork();
    if (child == 0)
        be_child((call){job, argument}, limits);
    int ending = 0;
    struct rusage usage;
    require(child > 0 && wait4(child, &ending, 0, &usage) == child);
    outcome result = *shared;
    munmap(shared, sizeof *shared);
    if (WIFSIGNALED(ending))
        fail_msg("the job was ended by a signal: %s", strsignal(WTERMSIG(ending)));
    assert_int_equal(WEXITSTATUS(ending), 0);
    result.peak = 1024.0 * (double)usage.ru_maxrss;
    return result;
}
