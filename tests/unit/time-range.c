#include "tests/unit/test.h"

#include <time.h>

#include "base/time-range.h"
#include "base/units.h"

/* It starts at 23:50:00 on 31 January 2027. */
static KpRunRecord late_run(void)
{
    KpRunRecord run = KP_RUN_RECORD__INIT;

    g_setenv("TZ", "UTC", TRUE);
    run.start_ns = 1000 * KP_NS_PER_S;
    run.start_unix_ns = 1801439400 * (int64_t)KP_NS_PER_S;
    return run;
}

Test(time_range, reads_offsets_and_times_of_day)
{
    static const struct {
        const char *text;
        uint64_t from_s, to_s; /* On the run's clock; 0 for an open end. */
    } cases[] = {
        {"10,1m", 1010, 1060},
        {",5", 0, 1005},
        {"2m,", 1120, 0},
        {"23:51,23:52:30", 1060, 1150},
        {"02:10 to 02:15", 9400, 9700},
        {"23:55 TO 0:05", 1300, 1900},
        {"23:00,23:51", 1000, 1060},
        {"00:10,", 2200, 0},
        {"2027-02-02 00:00,00:01", 88000, 88060},
    };
    KpRunRecord run = late_run();

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        KpTimeRange range = {0};

        cr_assert(kp_time_range_parse(cases[i].text, &run, &range, NULL), "%s", cases[i].text);
        cr_assert_eq(range.from_ns, cases[i].from_s * KP_NS_PER_S, "%s", cases[i].text);
        cr_assert_eq(range.to_ns, cases[i].to_s ? cases[i].to_s * KP_NS_PER_S : UINT64_MAX, "%s",
                     cases[i].text);
    }
}

Test(time_range, may_start_before_a_run_that_began_after_midnight)
{
    KpRunRecord run = late_run();
    KpTimeRange range = {0};

    run.start_unix_ns += 720 * (int64_t)KP_NS_PER_S;
    cr_assert(kp_time_range_parse("23:55,00:05", &run, &range, NULL));
    cr_assert(range.from_ns == 0 && range.to_ns == 1180 * KP_NS_PER_S);
}

Test(time_range, refuses_junk)
{
    static const char *const cases[][2] = {
        {"", "not a range"},
        {"10", "not a range"},
        {"1,2,3", "not a range"},
        {"25:00,26:00", "neither"},
        {"soon,", "neither"},
        {"20,10", "ends before"},
        {",2027-01-01 00:00", "ends before"},
    };
    KpRunRecord run = late_run();

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        KpTimeRange range = {0};

        cr_assert_not(kp_time_range_parse(cases[i][0], &run, &range, &error), "%s", cases[i][0]);
        kp_assert_error(error, KP_ERROR_USAGE, cases[i][1]);
    }
}
