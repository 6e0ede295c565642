#include "kvm/events/event.h"
#include "tests/unit/limit.h"

static GArray *parse(const char *host, const char *text, GError **error)
{
    g_autofree char *sysroot = g_build_filename(KP_SOURCE_DIR, "tests/cli/hosts", host, NULL);

    return kp_events_parse(text, &(KpEventContext){sysroot}, error);
}

/* Writes each event as "TYPE/CONFIG[/CONFIG1][-EXCLUDED][+FLAGS][@PERIOD]". A ";" starts a group,
 * or an event that is in none. */
static char *describe(const GArray *events)
{
    GString *text = g_string_new(NULL);

    for (guint i = 0; i < events->len; i++) {
        const KpEvent *event = &g_array_index(events, KpEvent, i);
        const struct perf_event_attr *attr = &event->attr;
        const bool flags[] = {attr->exclude_user,  attr->exclude_kernel, attr->exclude_hv,
                              attr->exclude_guest, attr->exclude_host,   attr->exclude_idle,
                              attr->pinned,        attr->exclusive};
        static const char *const names[] = {"-u", "-k", "-h", "-G", "-H", "-I", "+D", "+e"};

        g_string_append_printf(text, "%s%u/%llx",
                               !i                   ? ""
                               : event->leader == i ? "; "
                                                    : " ",
                               attr->type, attr->config);
        if (attr->config1)
            g_string_append_printf(text, "/%llx", attr->config1);
        for (size_t flag = 0; flag < G_N_ELEMENTS(flags); flag++)
            g_string_append(text, flags[flag] ? names[flag] : "");
        if (attr->sample_period)
            g_string_append_printf(text, "@%llu%s", attr->sample_period, attr->freq ? "Hz" : "");
    }
    return g_string_free(text, FALSE);
}

Test(events, reads_the_language)
{
    static const char *const cases[][3] = {
        {"intel", "cycles ,\tinstructions:Gk", "0/0; 0/1-u-h-H"},
        {"intel", "cycles:GH,cycles:HI", "0/0; 0/0-G-I"},
        {"intel", "cgroup-switches,dummy,faults", "1/b; 1/9; 1/2"},
        {"intel", "branch,bpu-miss,l1-d-write-ops,L1-icache-speculative-load",
         "3/5; 3/10005; 3/100; 3/201"},
        {"intel", "rffffffffffffffff", "4/ffffffffffffffff"},
        {"intel", "cycles/freq=99/,cs/freq=9,period=0x10/u,cycles//", "0/0@99Hz; 1/3-k-h@16; 0/0"},
        {"intel", "MEM-loads,tsc", "4/1cd/3; 11/0"},
        {"intel", "cpu/event=mem-loads , ldlat=010/", "4/1cd/a"},
        {"intel", "cpu/umask=0xff,r3c,inv/,cpu/inv,inv=0/", "4/80003c; 4/0"},
        {"intel", "cpu/event=cycles/,cpu/LLC-loads,period=5/,cpu/branches/", "4/3c; 3/2@5; 0/4"},
        {"intel", "kvm:kvm_e*:k,s?hed:*", "2/66-u-h; 2/65-u-h; 2/12c"},
        {"intel", "{cs:D,kvm:kvm_exit}:e", "1/3+D+e 2/65"},
        {"intel", "{cycles:ukh,cs}:k", "0/0 1/3-u-h"},
        {"amd", "cpu/event=0xfff,event=0x28f/,kvm:kvm_exit", "4/20000008f; 2/4d"},
        {"arm64", "cycles,r11,cpu_cycles", "0/0; 4/11; 7/11"},
        {"arm64", "armv8_pmuv3/cycles/,armv8_pmuv3/cpu_cycles,long/", "0/0; 7/11/1"},
        {"intel-hybrid", "cycles/period=3/,r3c,slots",
         "0/400000000@3; 0/800000000@3; 4/3c; 8/3c; 4/400"},
        {"intel-hybrid", "{cs,cpu_atom/cycles/,slots}:D", "1/3+D 4/400; 1/3+D 8/3c"},
        {"intel-hybrid", "{cpu_atom/r1/D,r2}", "4/2; 8/1+D 8/2"},
        {"intel-hybrid", "{cs,faults}", "1/3 1/2"},
        {"no-pmu", "{cycles,LLC,r1}", "0/0 3/2 4/1"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(GArray) events = parse(cases[i][0], cases[i][1], &error);

        cr_assert(events, "%s", error ? error->message : "");
        g_autofree char *got = describe(events);
        cr_expect_str_eq(got, cases[i][2], "%s gave %s", cases[i][1], got);
    }
}

Test(events, refuses_with_the_place_and_the_cause)
{
    static const char *const cases[][3] = {
        {"intel", "", "expected an event, at character 1"},
        {"intel", "cs,cylces:G", "at character 4: cs,>>cylces<<:G\nDid you mean cycles?"},
        {"intel", "CYCLES", "Did you mean cycles?"},
        {"intel", "cyc*", "no event is named"},
        {"intel", " cycles", "only beside a comma"},
        {"intel", "{cycles,cs", "closing }"},
        {"intel", "{}", "expected an event"},
        {"intel", "name{cycles}", "expected a comma"},
        {"intel", "cycles:", "expected modifiers"},
        {"intel", "cycles:Gx", "not a set of modifiers"},
        {"intel", "cycles:kS", "cycles:k>>S<<"},
        {"intel", "cycles:ppp", "precise"},
        {"intel", "{cycles}:P", "precise"},
        {"intel", "{cycles}:GG", "twice"},
        {"intel", "cycles:u:k", "expected a comma"},
        {"intel", "cpu/r1/:u", "expected a comma"},
        {"intel", "{kvm:*:D}", "only a group's leader"},
        {"intel", "L2-loads", "no event is named"},
        {"intel", "LLC-misses-loads", "no event is named"},
        {"intel", "L1-icache-stores", "no such operation"},
        {"intel", "cpu/branch-prefetches/", "no such operation"},
        {"intel", "r0x1a8", "no event is named"},
        {"intel", "r10000000000000000", "no event is named"},
        {"intel", "mem:0x1000", "breakpoint"},
        {"intel", "mem-loads.scale", "no event is named"},
        {"intel", "needs-value", "cannot be used as they are"},
        {"intel", "energy-pkg", "shared by many CPUs"},
        {"intel", "kvm:kvm_exot", "Did you mean kvm:kvm_exit?"},
        {"intel", "..:events", "no tracepoint"},
        {"intel", "cp*/r1/", "no PMU or event"},
        {"intel", "cycles/cmask=1/", "only name, period and freq"},
        {"intel", "cpu/umsk=1/", "Did you mean umask?"},
        {"intel", "cpu/config3=1/", "no field"},
        {"intel", "cpu/config=18446744073709551616/", "within 64 bits"},
        {"intel", "cpu/config=0x0x1/", "needs a number"},
        {"intel", "cpu/config=-1/", "needs a number"},
        {"intel", "cpu/config='1'/", "needs a number"},
        {"intel", "cpu/period/", "needs a value"},
        {"intel", "cpu/inv=2/", "too wide"},
        {"intel", "cpu/name='a/", "closing quote"},
        {"intel", "cpu/r1,/", "expected a term"},
        {"intel", "cpu/cs/", "no field or event"},
        {"intel", "cpu/event=LLC-loads/", "no event"},
        {"intel", "cpu/cmask=1,branches/", "generic event"},
        {"intel", "cpu/mem-loads,LLC/", "two events"},
        {"intel", "msr/cycles/", "not a core PMU"},
        {"intel", "cycles\n\033[2J", "cycles>>\\x0a<<\\x1b"},
        {"intel-hybrid", "cpu/cycles/", "cpu_core, cpu_atom"},
        {"intel-hybrid", "{cpu_core/r1/,cpu_atom/r1/D}", "only a group's leader"},
        {"amd", "inst_retired.any_p", "no event is named"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(GArray) events = parse(cases[i][0], cases[i][1], &error);

        cr_assert_null(events, "took %s", cases[i][1]);
        kp_assert_error(error, KP_ERROR_USAGE, cases[i][2]);
    }
}

Limit(events, an_event_string)
{
    static const struct {
        const char *part;
        unsigned times;
        const char *cause;
    } cases[] = {
        {"c", 254, "word is too long"}, {" ", 32767, "too long"}, {"cs,", 4096, "too many"}};

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GString) text = g_string_new("cs");
        g_autoptr(GError) error = NULL;

        for (unsigned n = 0; n < cases[i].times; n++)
            g_string_prepend(text, cases[i].part);
        cr_assert_null(parse("no-pmu", text->str, &error));
        kp_assert_error(error, KP_ERROR_USAGE, cases[i].cause);
    }
}

Test(events, opens_a_pair_for_each_side)
{
    static const struct {
        const char *host;
        const char *text;
        KpSide only;
        const char *want;
    } cases[] = {
        {"intel", "cycles,cycles:GH,cycles:H", KP_SIDE_BOTH, "0/0-H; 0/0-G; 0/0; 0/0-G"},
        {"intel", "cycles,cycles:GH,cs", KP_SIDE_GUEST, "0/0-H; 0/0-H; 1/3"},
        {"intel", "{cycles,instructions}", KP_SIDE_HOST, "0/0-G 0/1-G"},
        {"intel", "cpu-clock:G,tsc:H", KP_SIDE_BOTH, "1/0; 11/0"},
        {"intel", "{cs,cycles,r1:H,r2:G}:D", KP_SIDE_BOTH, "1/3+D 0/0-H 4/2-H; 0/0-G+D 4/1-G"},
        {"intel", "{cycles:G,cycles:H}", KP_SIDE_BOTH, "0/0-H 0/0-G"},
        {"intel", "{cycles,r1}:e", KP_SIDE_BOTH, "0/0-H+e 4/1-H 0/0-G 4/1-G"},
        {"intel-hybrid", "{r1,r2}", KP_SIDE_BOTH,
         "4/1-H 4/2-H; 4/1-G 4/2-G; 8/1-H 8/2-H; 8/1-G 8/2-G"},
        {"intel", "cycles:H", KP_SIDE_GUEST, NULL},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(GArray) parsed = parse(cases[i].host, cases[i].text, NULL);
        g_autoptr(GArray) opened = kp_events_to_open(parsed, cases[i].only, &error);
        g_autofree char *got = opened ? describe(opened) : NULL;

        if (cases[i].want)
            cr_expect_str_eq(got, cases[i].want, "%s gave %s", cases[i].text, got);
        else
            kp_assert_error(error, KP_ERROR_USAGE, "--guest-only leaves nothing of cycles:H");
    }
}

Test(events, takes_vendor_names_for_the_running_cpu)
{
#ifndef __x86_64__
    cr_skip_test("libpfm4 has no Intel tables here");
#endif
    if (g_file_test("/sys/devices/cpu_atom", G_FILE_TEST_EXISTS))
        cr_skip_test("a hybrid host takes only the names of its own cores");
    g_setenv("LIBPFM_FORCE_PMU", "skl", TRUE);
    g_autoptr(GArray) events = kp_events_parse("Inst_Retired.ANY_P:G", &(KpEventContext){0}, NULL);

    cr_assert_not_null(events);
    cr_assert_eq(g_array_index(events, KpEvent, 0).attr.config & 0xffff, 0xc0);
    cr_assert(g_array_index(events, KpEvent, 0).attr.exclude_host);

    g_autoptr(GError) error = NULL;
    cr_assert_null(kp_events_parse("inst_retired.any_p.i", &(KpEventContext){0}, &error));
    kp_assert_error(error, KP_ERROR_USAGE, "Did you mean inst_retired.any_p?");
}

Test(events, a_field_keeps_the_last_value_it_was_given)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);

    for (int i = 0; i < 300; i++) {
        uint64_t event = g_rand_int_range(random, 0, 0x1000);
        uint64_t umask = g_rand_int_range(random, 0, 0x100);
        g_autofree char *text =
            g_strdup_printf("cpu/event=%d,umask=0x%x,cycles,event=%d/",
                            g_rand_int_range(random, 0, 0x1000), (unsigned)umask, (int)event);
        g_autoptr(GArray) events = parse("amd", text, NULL);

        cr_assert_eq(g_array_index(events, KpEvent, 0).attr.config,
                     (event & 0xff) | umask << 8 | (event >> 8) << 32, "%s", text);
    }
}

Test(events, modifiers_mean_the_same_in_any_order_and_place)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(2);

    for (int i = 0; i < 300; i++) {
        char letters[] = "ukhGHIDe";
        int length = g_rand_int_range(random, 2, 9);
        int cut = g_rand_int_range(random, 1, length);

        for (int j = 7; j > 0; j--) {
            int other = g_rand_int_range(random, 0, j + 1);
            char swapped = letters[j];

            letters[j] = letters[other];
            letters[other] = swapped;
        }
        letters[length] = '\0';
        g_autofree char *plain = g_strconcat("cycles:", letters, NULL);
        g_autofree char *split = g_strdup_printf("{cycles:%s}:%.*s", letters + cut, cut, letters);
        g_autoptr(GArray) first = parse("intel-hybrid", plain, NULL);
        g_autoptr(GArray) second = parse("intel-hybrid", split, NULL);
        g_autofree char *want = describe(first);
        g_autofree char *got = describe(second);

        cr_assert_str_eq(got, want, "%s is not %s", split, plain);
    }
}

Test(events, any_string_gives_sound_groups_or_two_lines)
{
    static const char *const parts[] = {
        "cycles", "cs", "r1", "slots", "cpu_atom/", "cpu_core/r2/", "/", ",",
        ",",      "{",  "}",  ":G",    ":D",        "name=",        "'"};
    g_autoptr(GRand) random = g_rand_new_with_seed(3);
    unsigned n_taken = 0;

    for (int i = 0; i < 3000; i++) {
        g_autoptr(GString) text = g_string_new(NULL);
        g_autoptr(GError) error = NULL;

        for (int n = g_rand_int_range(random, 1, 7); n > 0; n--)
            g_string_append(text, parts[g_rand_int_range(random, 0, G_N_ELEMENTS(parts))]);
        g_autoptr(GArray) events = parse("intel-hybrid", text->str, &error);
        if (!events) {
            kp_assert_error(error, KP_ERROR_USAGE, ">>");
            continue;
        }
        n_taken++;
        for (guint j = 0; j < events->len; j++) {
            const KpEvent *event = &g_array_index(events, KpEvent, j);
            const KpEvent *leader = &g_array_index(events, KpEvent, event->leader);

            cr_assert(event->leader <= j && leader->leader == event->leader, "%s", text->str);
            cr_assert(event == leader || !event->attr.pinned, "%s", text->str);
        }
    }
    cr_assert_gt(n_taken, 100);
}
