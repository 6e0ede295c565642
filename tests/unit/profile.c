#include "tests/unit/limit.h"

#include "base/cpu-list.h"
#include "base/units.h"
#include "src/output/report.h"
#include "src/profile/profile.h"
#include "tests/unit/streams.h"

#define READ UINT64_C(0xffffffff81001000)
#define CHACHA UINT64_C(0xffffffff81002000)
#define RUN UINT64_C(0xffffffffc0003000)

typedef struct {
    KpResolver *names;
    KpProfile *profile;
    KpNamedProfile *named;
    GError *error;
} Fixture;

static void fixture_clear(Fixture *fixture)
{
    g_clear_pointer(&fixture->named, kp_named_profile_free);
    kp_profile_free(fixture->profile);
    kp_resolver_free(fixture->names);
    g_clear_error(&fixture->error);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Fixture, fixture_clear)

static void send_symbol(KpSink *sink, KpMode mode, uint64_t start, const char *name)
{
    KpSymbolRecord symbol = KP_SYMBOL_RECORD__INIT;

    symbol.mode = mode;
    symbol.start = start;
    symbol.size = 0x100;
    symbol.name = (char *)name;
    KP_SINK_SEND(sink, SYMBOL, symbol, &symbol);
}

static Fixture profile_of(KpProfileFilter filter, KpDetail detail)
{
    /* The call is the last instruction of vfs_read. */
    static const uint64_t callers[] = {READ + 0x100};
    const uint64_t at = KP_TEST_START_NS;
    const KpSample samples[] = {
        {at + 1 * KP_NS_PER_S, 100, CHACHA + 1, callers, .n_kernel_callers = 1},
        {at + 2 * KP_NS_PER_S, 100, CHACHA + 2, callers, .thread = 1, .n_kernel_callers = 1},
        {at + 3 * KP_NS_PER_S, 100, CHACHA + 2},
        {at + 4 * KP_NS_PER_S, 600, RUN, .context = 1, .mode = KP_MODE_HOST_KERNEL},
        {at + 5 * KP_NS_PER_S, 100, 0x401000, .mode = KP_MODE_GUEST_USER},
        {at + 6 * KP_NS_PER_S, 100, CHACHA, .thread = 3},
        {at + 7 * KP_NS_PER_S, 100, READ, .event = 1},
    };
    KpContextRecord context = KP_CONTEXT_RECORD__INIT;
    Fixture fixture = {kp_resolver_new(&(KpSymbolFiles){0}, NULL)};

    fixture.profile = kp_profile_new(&filter, detail, fixture.names);
    KpSink *sink = &fixture.profile->sink;
    kp_send_test_run(sink);
    context.context = 1;
    context.exit_reason = "cpuid";
    context.exit_address = READ;
    KP_SINK_SEND(sink, CONTEXT, context, &context);
    kp_sink_samples(sink, samples, G_N_ELEMENTS(samples));
    send_symbol(sink, KP_MODE_GUEST_KERNEL, READ, "vfs_read");
    send_symbol(sink, KP_MODE_GUEST_KERNEL, CHACHA, "=chacha,\"x\"");
    send_symbol(sink, KP_MODE_HOST_KERNEL, RUN, "vcpu_run");
    kp_send_clock(sink, at + 10 * KP_NS_PER_S, true);
    fixture.named = kp_profile_name(fixture.profile, &fixture.error);
    return fixture;
}

static void assert_csv(KpProfileFilter filter, const char *sort, const char *want)
{
    KpRowQuery query = {0};

    cr_assert(kp_sort_keys_parse(sort, &query.keys, NULL));
    g_auto(Fixture) fixture = profile_of(filter, kp_sort_keys_detail(query.keys));
    g_autofree char *got = TEXT_OF(kp_report_write_csv(fixture.named, &query, false, out));
    cr_assert_str_eq(got, want);
}

Test(profile, shares_follow_periods_and_names_stay_with_their_vm)
{
    assert_csv((KpProfileFilter){0}, NULL,
               "vm0,vcpu_run,kernel,host_kernel,1,0.6,600\n"
               "vm0,\"'=chacha,\"\"x\"\"\",kernel,guest_kernel,3,0.3,300\n"
               "vm0,,,guest_user,1,0.1,100\n"
               "vm1,,,guest_kernel,1,1.0,100\n");
}

Test(profile, filters)
{
    g_autoptr(GArray) vcpus = kp_cpu_list_parse("1");

    assert_csv((KpProfileFilter){.domains = (char *[]){"vm1", NULL}}, "vm", "vm1,1,1.0,100\n");
    assert_csv((KpProfileFilter){.vcpus = vcpus}, "vcpu", "vm0,vcpu,1,101,1,1.0,100\n");
    assert_csv((KpProfileFilter){.host_only = true}, "mode", "vm0,host_kernel,1,1.0,600\n");
    assert_csv((KpProfileFilter){.guest_only = true, .totals = {"3,6"}}, "mode",
               "vm0,guest_kernel,1,0.5,100\nvm0,guest_user,1,0.5,100\n");
    assert_csv((KpProfileFilter){.event = "instructions"}, NULL,
               "vm0,vfs_read,kernel,guest_kernel,1,1.0,100\n");
}

Test(profile, a_filter_that_fits_nothing_says_what_there_is)
{
    g_auto(Fixture) no_vm = profile_of((KpProfileFilter){.domains = (char *[]){"db", NULL}}, 0);
    g_auto(Fixture) no_event = profile_of((KpProfileFilter){.event = "cs"}, 0);

    kp_assert_error(no_vm.error, KP_ERROR_NOT_FOUND, "vm0, vm1");
    kp_assert_error(no_event.error, KP_ERROR_NOT_FOUND, "cycles, instructions");
}

Test(profile, stacks_go_from_the_guest_through_the_exit_to_the_host)
{
    g_auto(Fixture) fixture = profile_of((KpProfileFilter){0}, KP_DETAIL_STACKS);
    const KpVmProfile *vm = &g_array_index(fixture.named->vms, KpVmProfile, 0);
    g_autoptr(GString) got = g_string_new("\n");

    for (const KpStack *stack = vm->stacks; stack < vm->stacks + vm->n_stacks; stack++) {
        for (uint32_t i = 0; i < stack->n_frames; i++)
            g_string_append_printf(got, "%.7s ",
                                   kp_stack_frame(fixture.named, stack, i)->name.symbol ?: "?");
        g_string_append_printf(got, "%d\n", (int)stack->samples);
    }
    cr_assert_eq(vm->n_stacks, 4);
    cr_assert(strstr(got->str, "\nvfs_rea =chacha 2\n") && strstr(got->str, "\n=chacha 1\n") &&
                  strstr(got->str, "\nvfs_rea cpuid vcpu_ru 1\n"),
              "%s", got->str);
}

Test(profile, callers_keep_their_whole_addresses)
{
    static const uint64_t callers[] = {READ + 1, CHACHA + 1, RUN + 1, 0xffff800081001001, READ + 2};
    static const uint64_t user_callers[] = {0x401001};

    for (size_t n = 1; n <= G_N_ELEMENTS(callers); n++) {
        g_auto(Fixture) fixture =
            profile_of((KpProfileFilter){0}, KP_DETAIL_STACKS | KP_DETAIL_ADDRESSES);

        g_clear_pointer(&fixture.named, kp_named_profile_free);
        kp_profile_reset(fixture.profile);
        kp_sink_samples(&fixture.profile->sink,
                        &(KpSample){KP_TEST_START_NS, 1, CHACHA, callers, user_callers,
                                    .n_kernel_callers = n, .n_user_callers = 1},
                        1);
        fixture.named = kp_profile_name(fixture.profile, NULL);

        const KpStack *stack = g_array_index(fixture.named->vms, KpVmProfile, 0).stacks;
        cr_assert_eq(stack->n_frames, n + 2);
        cr_assert_eq(kp_stack_frame(fixture.named, stack, 0)->address, 0x401000);
        for (size_t i = 0; i < n; i++)
            cr_assert_eq(kp_stack_frame(fixture.named, stack, n - i)->address, callers[i] - 1);
    }
}

Test(weight_table, agrees_with_a_plain_array)
{
    enum {
        N_KEYS = 30000,
        N_GROUPS = 3,
        N_ENTRIES = 200000
    };
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autofree uint64_t *want = g_new0(uint64_t, N_KEYS * N_GROUPS);
    g_autofree KpWeightEntry *entries = g_new(KpWeightEntry, N_ENTRIES);
    g_auto(KpWeightTable) table = {0};
    KpWeightCursor cursor = {.frees = true};
    size_t n_samples = 0;
    size_t n_wrong = 0;

    for (size_t i = 0; i < N_ENTRIES; i++) {
        entries[i] = (KpWeightEntry){g_rand_int_range(random, 0, N_KEYS),
                                     g_rand_int_range(random, 0, N_GROUPS), 1,
                                     (uint64_t)g_rand_int(random) << i % 16};
        want[entries[i].key * N_GROUPS + entries[i].group] += entries[i].weight;
    }
    kp_weights_add(&table, entries, N_ENTRIES);
    for (const KpWeightEntry *entry; (entry = kp_weights_next(&table, &cursor));) {
        n_wrong += entry->weight != want[entry->key * N_GROUPS + entry->group];
        n_samples += entry->samples;
    }
    cr_assert_eq(n_wrong, 0);
    cr_assert_eq(n_samples, N_ENTRIES);
}

Test(interner, tells_a_sequence_from_its_prefixes)
{
    static const uint64_t zeros[500];
    g_auto(KpInterner) interner = {0};

    for (size_t i = 0; i < 2 * G_N_ELEMENTS(zeros); i++)
        cr_assert_eq(kp_interner_add(&interner, zeros, i % G_N_ELEMENTS(zeros)),
                     i % G_N_ELEMENTS(zeros));
}

Limit(profile, bytes_of_distinct_stacks)
{
    g_auto(Fixture) fixture = profile_of((KpProfileFilter){0}, KP_DETAIL_STACKS);
    KpProfile *profile = fixture.profile;

    g_clear_pointer(&fixture.named, kp_named_profile_free);
    cr_assert_eq(profile->max_bytes, UINT64_C(4) << 30);
    profile->max_bytes = 1 << 20;
    for (uint64_t caller = READ; caller < READ + 100000; caller++)
        kp_sink_samples(&profile->sink,
                        &(KpSample){KP_TEST_START_NS, 1, CHACHA, &caller, .n_kernel_callers = 1},
                        1);
    cr_assert_lt(profile->origins.n_words * sizeof(uint64_t), profile->max_bytes + 64);
    cr_assert_null(kp_profile_name(profile, &fixture.error));
    cr_assert_not_null(strstr(fixture.error->message, "--time"));
}

/* The steps of a timeline take bits from a stack's number. HTML's take 7, and these many more. */
Limit(profile, the_count_of_stacks_with_steps)
{
    g_autoptr(GArray) bounds = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_auto(Fixture) fixture =
        profile_of((KpProfileFilter){.step_bounds = bounds}, KP_DETAIL_STACKS);

    g_clear_pointer(&fixture.named, kp_named_profile_free);
    fixture.profile->step_bits = 22;
    for (uint64_t caller = READ; caller < READ + 2000; caller++)
        kp_sink_samples(&fixture.profile->sink,
                        &(KpSample){KP_TEST_START_NS, 1, CHACHA, &caller, .n_kernel_callers = 1},
                        1);
    cr_assert_null(kp_profile_name(fixture.profile, &fixture.error));
    kp_assert_error(fixture.error, KP_ERROR_LIMIT, "over 1023 distinct stacks");
}
