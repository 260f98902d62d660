/* Saving an engine or a timing cache leaves the earlier file whole, whatever happens meanwhile.
 * The linker sends the library's writes, and its requests for unnamed files, through this file. */
#include "support/networks.h"
#include "support/scratch.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */

static struct {
    int writes_left; /* before the fault, which is a kill or else a full disk; -1 for none */
    bool kills, lacks_unnamed_files, lacks_links;
} faults;

ssize_t __real_write(int file, const void *data, size_t size);
ssize_t __wrap_write(int file, const void *data, size_t size) {
    if (faults.writes_left != 0) {
        faults.writes_left -= faults.writes_left > 0;
        return __real_write(file, data, faults.writes_left < 0 ? size : (size + 1) / 2);
    }
    if (faults.kills)
        (void)raise(SIGKILL);
    errno = ENOSPC;
    return -1;
}

int __real_openat(int folder, const char *path, int flags, mode_t mode);
int __wrap_openat(int folder, const char *path, int flags, mode_t mode) {
    errno = EOPNOTSUPP;
    return faults.lacks_unnamed_files && (flags & O_TMPFILE) == O_TMPFILE
               ? -1
               : __real_openat(folder, path, flags, mode);
}

int __real_linkat(int from, const char *old, int to, const char *name, int flags);
int __wrap_linkat(int from, const char *old, int to, const char *name, int flags) {
    errno = EPERM;
    return faults.lacks_links ? -1 : __real_linkat(from, old, to, name, flags);
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static nb_engine *engine;
static nb_builder *builder;

static nb_status save_engine(const char *path) {
    return nb_engine_save(engine, path);
}

static nb_status save_timings(const char *path) {
    return nb_builder_save_timing_cache(builder, path);
}

static nb_status (*const savers[])(const char *path) = {save_engine, save_timings};

static int set_up(void **state) {
    memset(&faults, 0, sizeof faults);
    faults.writes_left = -1;
    builder = make_builder(&small_network);
    engine = build(&small_network);
    int result = enter_scratch(state);
    write_file("file", "earlier", 7);
    return result;
}

static int tear_down(void **state) {
    faults.writes_left = -1;
    test_clean_up(NULL);
    return leave_scratch(state);
}

static int count_entries(void) {
    DIR *folder = opendir(".");
    require(folder);
    int count = -2;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void assert_earlier_file_is_whole(void) {
    char text[16];
    read_file("file", text, sizeof text);
    assert_string_equal(text, "earlier");
}

static void assert_is_the_engine(const char *path) {
    nb_engine *loaded = NULL;
    assert_ok(nb_engine_load(path, NULL, &loaded));
    nb_engine_destroy(loaded);
}

static void a_full_disk_loses_and_leaves_nothing(void **state) {
    (void)state;
    for (size_t i = 0; i < 4 * COUNT_OF(savers); i++) {
        faults.lacks_unnamed_files = i & 1;
        faults.writes_left = 2;
        assert_fails(savers[i / 4](i & 2 ? "new" : "file"), NB_ERROR_IO, "No space left");
        faults.writes_left = -1;
        assert_earlier_file_is_whole();
        assert_int_equal(count_entries(), 1);
    }
}

static void a_limit_on_file_sizes_is_an_error_and_no_signal(void **state) {
    (void)state;
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    for (size_t i = 0; i < COUNT_OF(savers); i++) {
        assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){20, before.rlim_max}), 0);
        nb_status status = savers[i]("file");
        assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
        assert_fails(status, NB_ERROR_IO, "file: cannot write: File too large");
        assert_earlier_file_is_whole();
        assert_int_equal(count_entries(), 1);
    }
}

static void a_kill_in_mid_save_loses_and_leaves_nothing(void **state) {
    (void)state;
    int unnamed = open(".", O_TMPFILE | O_WRONLY, 0600);
    if (unnamed >= 0)
        close(unnamed);
    else
        print_message("this file system has no unnamed files, so a kill leaves a draft\n");
    for (size_t i = 0; i < COUNT_OF(savers); i++) {
        pid_t child = fork();
        if (child == 0) {
            faults.writes_left = 2;
            faults.kills = true;
            _exit((int)savers[i]("file"));
        }
        int status = 0;
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
        assert_earlier_file_is_whole();
        assert_int_equal(count_entries(), unnamed >= 0 ? 1 : 2 + i);
    }
}

static void plain_file_systems_and_long_names_work(void **state) {
    (void)state;
    char name[NAME_MAX + 1] = "";
    memset(name, 'n', NAME_MAX);
    for (int i = 0; i < 3; i++) {
        faults.lacks_unnamed_files = i == 1;
        faults.lacks_links = i == 2;
        assert_ok(save_engine(name));
        assert_is_the_engine(name);
        assert_int_equal(count_entries(), 2);
        assert_int_equal(unlink(name), 0);
    }
}

static struct stat facts_of(const char *path) {
    struct stat facts;
    assert_int_equal(lstat(path, &facts), 0);
    return facts;
}

static void a_file_keeps_its_mode_and_owner_and_a_new_one_follows_the_umask(void **state) {
    (void)state;
    mode_t before = umask(027);
    assert_int_equal(chmod("file", 0604), 0);
    uid_t owner = chown("file", 12345, 12345) == 0 ? 12345 : geteuid();
    assert_ok(save_engine("file"));
    assert_ok(save_engine("new"));
    umask(before);
    assert_int_equal(facts_of("file").st_mode & 0777, 0604);
    assert_int_equal(facts_of("file").st_uid, owner);
    assert_int_equal(facts_of("new").st_mode & 0777, 0640);
}

static void a_read_only_file_is_refused(void **state) {
    (void)state;
    assert_int_equal(chmod("file", 0444) | chmod(".", 0777), 0);
    uid_t own = geteuid();
    if (own == 0 && seteuid(12345) != 0) {
        print_message("this user may write to any file, and cannot become another\n");
        skip();
    }
    nb_status status = save_engine("file");
    assert_int_equal(seteuid(own), 0);
    assert_fails(status, NB_ERROR_IO, "Permission denied");
    assert_earlier_file_is_whole();
}

static void links_are_followed_and_stay(void **state) {
    (void)state;
    assert_int_equal(mkdir("sub", 0777) | symlink("../file", "sub/near") |
                         symlink("sub/near", "far") | symlink("absent", "sub/dangling") |
                         symlink("loop", "loop"),
                     0);
    assert_ok(save_engine("far"));
    assert_ok(save_engine("sub/dangling"));
    assert_is_the_engine("file");
    assert_is_the_engine("sub/absent");
    assert_true(S_ISLNK(facts_of("far").st_mode) && S_ISLNK(facts_of("sub/near").st_mode) &&
                S_ISLNK(facts_of("sub/dangling").st_mode));
    assert_fails(save_engine("loop"), NB_ERROR_IO, "symbolic links");
    assert_fails(save_engine("sub"), NB_ERROR_IO, "directory");
    assert_fails(save_engine("absent/"), NB_ERROR_IO, "No such");
    assert_fails(save_engine(""), NB_ERROR_IO, "cannot write");
}

static const char *path_of(int descriptor) {
    static char path[32];
    (void)snprintf(path, sizeof path, "/dev/fd/%d", descriptor);
    return path;
}

static void descriptors_and_pipes_are_written_to(void **state) {
    (void)state;
    char text[256] = "";
    int appended = open("file", O_WRONLY | O_APPEND), ends[2];
    assert_ok(save_timings(path_of(appended)));
    close(appended);
    read_file("file", text, sizeof text);
    assert_memory_equal(text, "earlier{", 8);

    assert_int_equal(mkfifo("fifo", 0666), 0);
    int reader = open("fifo", O_RDONLY | O_NONBLOCK);
    assert_ok(save_timings("fifo"));
    assert_true(read(reader, text, sizeof text) > 0 && text[0] == '{');
    close(reader);
    assert_true(S_ISFIFO(facts_of("fifo").st_mode));

    assert_int_equal(pipe(ends), 0);
    close(ends[0]);
    assert_fails(save_engine(path_of(ends[1])), NB_ERROR_IO, "Broken pipe");
    close(ends[1]);
}

#define SAVING(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void) {
    faults.writes_left = -1;
    const struct CMUnitTest tests[] = {
        SAVING(a_full_disk_loses_and_leaves_nothing),
        SAVING(a_limit_on_file_sizes_is_an_error_and_no_signal),
        SAVING(a_kill_in_mid_save_loses_and_leaves_nothing),
        SAVING(plain_file_systems_and_long_names_work),
        SAVING(a_file_keeps_its_mode_and_owner_and_a_new_one_follows_the_umask),
        SAVING(a_read_only_file_is_refused),
        SAVING(links_are_followed_and_stay),
        SAVING(descriptors_and_pipes_are_written_to)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
