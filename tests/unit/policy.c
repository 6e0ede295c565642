#include "kvm/guest/policy.h"

#include "base/text.h"
#include "tests/unit/directory.h"
#include "tests/unit/test.h"

TestSuite(policy, .init = kp_test_enter_directory, .fini = kp_test_leave_directory);

static bool allows(const char *text, KpReadPurpose purposes, GError **error)
{
    kp_test_write("kvmprof.conf", text);
    return kp_policy_allows("kvmprof.conf", purposes, error);
}

Test(policy, allows_everything_without_a_file_or_a_setting)
{
    cr_assert(kp_policy_allows("/nonexistent/kvmprof.conf", KP_READ_TASKS, NULL));
    cr_assert(allows("", KP_READ_TASKS, NULL));
    cr_assert(allows("[guest-memory]\n# allow = none\n", KP_READ_TASKS, NULL));
    cr_assert(allows("[guest-memory]\nallow = all\n", KP_READ_TASKS, NULL));
}

Test(policy, reads_a_file_however_it_was_saved)
{
    static const char *const texts[] = {
        "[guest-memory]\nallow = names, stacks\n",
        "\xef\xbb\xbf[guest-memory]\r\n\r\nallow=stacks;names\r\n",
        "\n  [Guest-Memory] \n\tALLOW = Names Stacks ",
        "# ours\r[guest-memory]\rallow = names, stacks\r",
        "[guest-memory] # all hosts\nallow = \"names, stacks\" # not tasks\n",
    };

    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autoptr(GError) error = NULL;

        cr_assert(allows(texts[i], KP_READ_NAMES | KP_READ_STACKS, NULL), "%zu", i);
        cr_assert_not(allows(texts[i], KP_READ_NAMES | KP_READ_TASKS, &error));
        kp_assert_error(error, KP_ERROR_PERMISSION, "forbids reading guest memory for tasks");
    }
    cr_assert_not(allows("[guest-memory]\nallow = none\n", KP_READ_NAMES, NULL));
}

Test(policy, allows_nothing_where_it_is_not_understood)
{
    static const char *const cases[][2] = {
        {"allow = none\n", "line 1 of"},
        {"\n[guest_memory]\nallow = none\n", "line 2 of"},
        {"[guest-memory]\r\n\r\nalow = none\r\n", "line 3 of"},
        {"# ours\r[guest-memory]\r\rallow = no", "line 4 of"},
        {"[guest-memory]\nallow = none, names\n", "line 2 of"},
        {"[guest-memory]\nallow\n", "line 2 of"},
        {"[guest-memory]\nallow = none\nallow = all\n", "line 3 of"},
        {"[guest-memory]\nguest-tasks = always\n", "line 2 of"},
        {"[guest-memory]\nguest-tasks = no\nguest-tasks = yes\n", "line 3 of"},
        {"guest-tasks = yes\n", "line 1 of"},
        {"$ cat /etc/kvmprof.conf\n[guest-memory]\nallow = all\n", "line 1 of"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;

        cr_assert_not(allows(cases[i][0], KP_READ_NAMES, &error), "%s", cases[i][0]);
        kp_assert_error(error, KP_ERROR_PERMISSION, cases[i][1]);
        cr_assert_not(kp_policy_has_tasks_by_default("kvmprof.conf"));
    }
    cr_assert(g_file_set_contents("hidden", "\0[guest-memory]\nallow = none\n", 29, NULL));
    cr_assert_not(kp_policy_allows("hidden", KP_READ_NAMES, NULL));
    cr_assert_not(kp_policy_allows("/", KP_READ_NAMES, NULL));
}

Test(policy, allows_each_kind_of_read_only_by_its_own_word)
{
    static const struct {
        const char *text;
        KpReadPurpose purpose;
    } cases[] = {
        {"[guest-memory]\nallow = vitals", KP_READ_VITALS},
        {"[guest-memory]\nallow = processes", KP_READ_PROCESSES},
        {"[guest-memory]\nallow = log", KP_READ_LOG},
        {"[guest-memory]\nallow = programs", KP_READ_PROGRAMS},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        for (unsigned purpose = 1; purpose & KP_READ_ALL; purpose <<= 1)
            cr_assert(allows(cases[i].text, purpose, NULL) == (purpose == cases[i].purpose));
        cr_assert_not(
            allows("[guest-memory]\nallow = names, stacks, tasks", cases[i].purpose, NULL));
    }
}

Test(policy, can_make_tasks_the_default_without_allowing_them)
{
    cr_assert_not(kp_policy_has_tasks_by_default("/nonexistent/kvmprof.conf"));
    cr_assert(allows("[guest-memory]\nguest-tasks = no\n", KP_READ_ALL, NULL));
    cr_assert_not(kp_policy_has_tasks_by_default("kvmprof.conf"));
    cr_assert_not(allows("[guest-memory]\nGuest-Tasks=Yes\nallow = names\n", KP_READ_TASKS, NULL));
    cr_assert(kp_policy_has_tasks_by_default("kvmprof.conf"));
}

Test(policy, tells_which_part_of_a_run_must_go_so_that_the_rest_can_stay)
{
    static const struct {
        const char *allowed;
        KpReadPurpose forbidden;
        const char *refusal;
    } cases[] = {
        {"names, tasks, programs", KP_READ_STACKS, "guest memory for stacks\n"},
        {"names, stacks, programs", KP_READ_TASKS, "guest memory for tasks\n"},
        {"names, stacks, tasks"},
        {"names, programs"},
        {"names, tasks, program"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) refusal = NULL;

        kp_test_write("kvmprof.conf", kp_format("[guest-memory]\nallow = %s", cases[i].allowed));
        cr_assert_eq(
            kp_policy_forbidden_part("kvmprof.conf", KP_READ_STACKS | KP_READ_TASKS, &refusal),
            cases[i].forbidden, "%s", cases[i].allowed);
        cr_assert(cases[i].refusal ? strstr(refusal->message, cases[i].refusal) != NULL : !refusal);
    }
}
