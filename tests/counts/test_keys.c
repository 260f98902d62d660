/* test_counts_keys PAGE FIXTURES
 * The keys that the manual lists are those that descriptions have, no more and no fewer. */
#include "base/text.h"
#include "engine/fixtures.h"
#include "support/description.h"
#include "support/runner.h"
#include "support/scratch.h"
#include <glob.h>

enum { KEY_LIMIT = 256 };

static const char *page_path, *fixtures;
static struct {
    nb_label path;
    bool is_seen;
} keys[KEY_LIMIT];
static size_t key_count;

/* What leads to the objects that a heading's table describes. */
static const struct {
    const char *heading, *prefix;
} sections[] = {{"### The engine\n", ""},
                {"### An input or output\n", "ports[]."},
                {"### A profile\n", "profiles[]."},
                {"### A step\n", "profiles[].steps[]."}};

static void read_row(const char *row, const char *prefix) {
    const char *end = strchr(row + 1, '|');
    for (const char *at = strchr(row, '`'); at && at < end;
         at = strchr(strchr(at + 1, '`') + 1, '`')) {
        require(key_count < KEY_LIMIT);
        nb_label_append(&keys[key_count++].path, "%s%.*s", prefix, (int)strcspn(at + 1, "`"),
                        at + 1);
    }
}

static void read_keys(void) {
    static char page[1 << 16];
    read_file(page_path, page, sizeof page);
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        const char *line = strstr(page, sections[i].heading);
        require(line);
        while ((line = strchr(line, '\n')) && *++line && *line != '#')
            if (*line == '|')
                read_row(line, sections[i].prefix);
    }
}

static void see(const cJSON *object, const char *prefix) {
    for (const cJSON *item = object->child; item; item = item->next) {
        nb_label path = {""};
        nb_label_append(&path, "%s%s", prefix, item->string);
        size_t i = 0;
        while (i < key_count && strcmp(keys[i].path.text, path.text) != 0)
            i++;
        if (i == key_count)
            fail_msg("the manual lacks the key %s", path.text);
        keys[i].is_seen = true;
        bool is_port = !strcmp(path.text, "inputs") || !strcmp(path.text, "outputs");
        /* Another page has the keys of the first, and those of the second are the user's. */
        if (!strcmp(path.text, "accuracy") || !strcmp(path.text, "metadata"))
            continue;
        nb_label_append(&path, cJSON_IsArray(item) ? "[]." : ".");
        if (cJSON_IsObject(item))
            see(item, path.text);
        for (const cJSON *entry = cJSON_IsArray(item) ? item->child : NULL; entry;
             entry = entry->next)
            see(entry, is_port ? "ports[]." : path.text);
    }
}

#ifdef NB_WITH_CUDA
static const nb_target target = NB_TARGET_CUDA;
static const char *const never_seen[] = {"profiles[].steps[].microseconds"};
#else
static const nb_target target = NB_TARGET_CPU;
static const char *const never_seen[] = {"profiles[].steps[].microseconds", "compute_capability",
                                         "processors"};
#endif

/* No step is timed here; the tests of the tuner read `microseconds`. */
static void the_manual_has_each_key_and_no_other(void **state) {
    (void)state;
    read_keys();
    glob_t found;
    assert_int_equal(chdir(fixtures), 0);
    assert_int_equal(glob("*/model.engine", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        nb_engine *engine;
        assert_ok(nb_engine_load(found.gl_pathv[i],
                                 &(nb_load_options){.target = target, .inspect_only = true},
                                 &engine));
        see(describe(keep_engine(engine)), "");
        assert_int_equal(number_in(describe(engine), "version"), 1);
    }
    globfree(&found);
    for (size_t i = 0; i < key_count; i++) {
        for (size_t k = 0; k < COUNT_OF(never_seen); k++)
            keys[i].is_seen |= !strcmp(keys[i].path.text, never_seen[k]);
        if (!keys[i].is_seen)
            fail_msg("no description has the key %s", keys[i].path.text);
    }
}

int main(int argc, char **argv) {
    if (argc != 3 || nb_register_plugin(&split_plugin) != NB_OK)
        return 2;
    page_path = argv[1];
    fixtures = argv[2];
    const struct CMUnitTest tests[] = {TEST(the_manual_has_each_key_and_no_other)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
