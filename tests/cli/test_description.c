/* Reading the library's JSON. */
#include "cli/output/description.h"
#include "support/test.h"
#include <math.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static const char document[] =
    "{\"text\": \"a\\n\", \"number\": 2, \"truth\": false, \"list\": [1, 2], \"null\": null}";

static void what_is_there_is_read(void **state) {
    (void)state;
    cJSON *json = cJSON_Parse(document);
    assert_string_equal(cli_text_of(json, "text"), "a\\x0a");
    assert_true(cli_number_of(json, "number") == 2 && !cli_is_true(json, "truth"));
    assert_string_equal(cli_list_of(json, "list", "x", 2), "1x2");
    assert_true(isnan(cli_number_of(json, "null")) && !cli_text_of(json, "null")[0]);
    assert_null(cli_member(json, "absent"));
    cJSON_Delete(json);
}

enum { TEXT, NUMBER, TRUTH, LIST, READERS };

static void assert_stops(int reader, const char *key) {
    int ends[2], status;
    assert_int_equal(pipe(ends), 0);
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        static cJSON *json;
        json = cJSON_Parse(document);
        dup2(ends[1], STDERR_FILENO);
        switch (reader) {
        case TEXT: cli_text_of(json, key); break;
        case NUMBER: cli_number_of(json, key); break;
        case TRUTH: cli_is_true(json, key); break;
        default: cli_list_of(json, key, ",", 1);
        }
        _exit(0);
    }
    char said[512] = "";
    close(ends[1]);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(read(ends[0], said, sizeof said - 1) > 0);
    close(ends[0]);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) == CLI_FAILED);
    assert_non_null(strstr(said, cli_format("\"%s\"", key)));
}

static void an_absent_key_or_another_type_stops_the_command(void **state) {
    (void)state;
    for (int reader = 0; reader < READERS; reader++) {
        assert_stops(reader, "absent");
        assert_stops(reader, reader == TEXT ? "number" : "text");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_there_is_read),
        cmocka_unit_test(an_absent_key_or_another_type_stops_the_command),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
