#include "tests/unit/test.h"

#include "base/text.h"
#include "base/units.h"

Test(duration, reads_units)
{
    static const struct {
        const char *text;
        uint64_t want_ns;
    } cases[] = {{"10", 10000000000},  {"500ms", 500000000}, {"5m", 300000000000},
                 {"1.5S", 1500000000}, {"200us", 200000},    {"2h", 7200000000000}};

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        uint64_t got_ns = 0;

        cr_assert(kp_duration_parse(cases[i].text, &got_ns, NULL), "refused %s", cases[i].text);
        cr_assert_eq(got_ns, cases[i].want_ns, "misread %s", cases[i].text);
    }
}

Test(duration, refuses_junk)
{
    static const char *const cases[] = {"", "-1", "5x", "1e3", "nan", ".", "1.2.3", "99999999999h"};

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        uint64_t got_ns = 0;

        cr_assert(!kp_duration_parse(cases[i], &got_ns, &error), "took %s", cases[i]);
        kp_assert_error(error, KP_ERROR_USAGE, "not a length of time");
    }
}

Test(text, escapes_what_a_terminal_would_obey)
{
    static const char *const cases[][2] = {
        {"db1", "db1"},
        {"données 日本", "données 日本"},
        {"a\033[2Jb\n", "a\\x1b[2Jb\\x0a"},
        {"\xff\xc3", "\\xff\\xc3"},
        {"\xc2\x9b!", "\\u009b!"},
        {"\xe2\x80\x8f!", "\\u200f!"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *shown = kp_printable(cases[i][0]);

        cr_assert_str_eq(shown, cases[i][1]);
    }
}
