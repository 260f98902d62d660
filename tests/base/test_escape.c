/* Making any bytes fit to be shown. */
#include "support/test.h"

#define BAD "\uFFFD"

static void each_kind_escapes_what_it_has_to(void **state) {
    static const char *const rows[][4] = {
        /* given, then as text, as UTF-8 and as JSON */
        {"a\\x1b \u00e9\u4e2d\U0001F600\uFFFF", NULL, NULL, NULL},
        {"\x1b[0m\n", "\\x1b[0m\\x0a", NULL, NULL},
        {"\x7F", "\\x7f", NULL, "\\u007f"},
        {"\xC2\x9B", "\\xc2\\x9b", NULL, "\\u009b"},
        {"\u2028", "\\xe2\\x80\\xa8", NULL, "\\u2028"},
        {"\u2069", "\\xe2\\x81\\xa9", NULL, "\\u2069"},
        {"\xE9t\xE9", "\\xe9t\\xe9", BAD "t" BAD, BAD "t" BAD},
        {"\xC0\x9B", "\\xc0\\x9b", BAD BAD, BAD BAD},                  /* overlong */
        {"\xED\xA0\x80", "\\xed\\xa0\\x80", BAD BAD BAD, BAD BAD BAD}, /* a surrogate */
        {"\xF4\x90\x80\x80", "\\xf4\\x90\\x80\\x80", BAD BAD BAD BAD,
         BAD BAD BAD BAD},                                              /* too high */
        {"\xF0\x9F\x98", "\\xf0\\x9f\\x98", BAD BAD BAD, BAD BAD BAD}}; /* cut short */
    (void)state;
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        for (int kind = NB_ESCAPE_TEXT; kind <= NB_ESCAPE_JSON; kind++) {
            const char *expected = rows[i][1 + kind] ? rows[i][1 + kind] : rows[i][0];
            char once[64], twice[64];
            assert_int_equal(nb_escape(rows[i][0], kind, once, sizeof once), strlen(expected));
            assert_string_equal(once, expected);
            nb_escape(once, kind, twice, sizeof twice);
            assert_string_equal(twice, expected);
        }
}

static void a_short_buffer_gets_whole_characters(void **state) {
    static const char *const expected[] = {"",
                                           "a",
                                           "ab",
                                           "ab",
                                           "ab\u00e9",
                                           "ab\u00e9",
                                           "ab\u00e9",
                                           "ab\u00e9",
                                           "ab\u00e9\\x0a",
                                           "ab\u00e9\\x0ac"};
    (void)state;
    char result[COUNT_OF(expected)];
    for (size_t room = 1; room <= sizeof result; room++) {
        assert_int_equal(nb_escape("ab\u00e9\nc", NB_ESCAPE_TEXT, result, room), 9);
        assert_string_equal(result, expected[room - 1]);
    }
    assert_int_equal(nb_escape("\n", NB_ESCAPE_TEXT, NULL, 0), 4);
    assert_int_equal(nb_escape(NULL, NB_ESCAPE_TEXT, result, sizeof result), 0);
    assert_string_equal(result, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_escapes_what_it_has_to),
        cmocka_unit_test(a_short_buffer_gets_whole_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
