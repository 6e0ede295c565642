#include <glib/gstdio.h>
#include <unistd.h>

#include "base/units.h"
#include "src/monitor/history.h"
#include "src/monitor/spool.h"
#include "src/monitor/trigger.h"
#include "src/output/metrics.h"
#include "tests/unit/limit.h"
#include "tests/unit/made-up-vitals.h"

#define N_VMS 3

/* VMs of one vCPU, whose thread has the VM's index. */
static KpVmRecord vms[N_VMS];
static KpThreadRecord vcpus[N_VMS];
static KpAccounts *accounts;
static uint64_t now_ns;
static MadeUpVitals *guest; /* Of VM 0; NULL without --guest-vitals. */
static uint64_t polling_us; /* 0 stands for not known. */
static uint64_t lost_blame_us;

static void set_up(void)
{
    static char *const names[N_VMS] = {"a", "b", "c"};

    for (uint32_t i = 0; i < N_VMS; i++) {
        kp_vm_record__init(&vms[i]);
        kp_thread_record__init(&vcpus[i]);
        vms[i].vm = vcpus[i].vm = vcpus[i].thread = i;
        vms[i].name = vms[i].uuid = names[i];
        vms[i].pid = 100 + (int)i;
        vms[i].selected = true;
    }
    accounts = kp_accounts_new();
}

static void tear_down(void)
{
    kp_accounts_free(accounts);
    g_free(guest);
}

TestSuite(monitor, .init = set_up, .fini = tear_down);

/* Starts a refresh of the monitor, and returns the sink for its records. */
static KpSink *send_vms(void)
{
    KpSink *sink = &accounts->totals->sink;

    kp_totals_reset(accounts->totals);
    for (size_t i = 0; i < N_VMS; i++) {
        KP_SINK_SEND(sink, VM, vm, &vms[i]);
        KP_SINK_SEND(sink, THREAD, thread, &vcpus[i]);
    }
    return sink;
}

/* A second in which VM 0 waits for VM 1, in waits of 3 ms, and runs for the rest. */
static void pass_second(uint64_t waiting_us)
{
    KpInterval interval = KP_INTERVAL__INIT;
    KpThreadTime time = KP_THREAD_TIME__INIT;
    KpBlame blame = KP_BLAME__INIT;

    blame.holder_case = KP_BLAME__HOLDER_VM;
    blame.vm = 1;
    blame.time_us = time.waiting_us = waiting_us;
    time.halt_polling_us = polling_us;
    time.guest_us = 1000000 - waiting_us - polling_us;
    time.first_wait_bucket = 11;
    time.waits = (uint32_t[]){waiting_us / 3000};
    time.blame = (KpBlame *[]){&blame};
    interval.threads = (KpThreadTime *[]){&time};
    time.n_waits = time.n_blame = interval.n_threads = 1;
    interval.start_ns = now_ns;
    interval.end_ns = now_ns += KP_NS_PER_S;
    interval.has_blame = true;
    interval.lost_blame_us = lost_blame_us;
    interval.no_halt_polling = !polling_us;
    KpSink *sink = send_vms();
    KpExitsRecord exits = KP_EXITS_RECORD__INIT;
    exits.start_ns = interval.start_ns;
    exits.end_ns = interval.end_ns;
    exits.vms = (KpVmExits *[]){&(KpVmExits)KP_VM_EXITS__INIT};
    exits.n_vms = 1;
    KP_SINK_SEND(sink, INTERVAL, interval, &interval);
    KP_SINK_SEND(sink, EXITS, exits, &exits);
    if (guest) {
        made_up_vitals_run(guest);
        made_up_vitals_send(guest, sink);
    }
    kp_accounts_add(accounts);
}

static void expect_text(const char *text, bool is_there)
{
    g_autoptr(GBytes) page = kp_metrics_page(&(KpMonitorStatus){accounts, .has_vitals = guest});
    const char *got = g_bytes_get_data(page, NULL);

    cr_expect_eq(strstr(got, text) != NULL, is_there, "%s in:\n%s", text, got);
}

Test(monitor, sums_the_budget_blame_and_waits)
{
    pass_second(300000);
    pass_second(6000);
    expect_text("\nkvmprof_vcpu_seconds_total{domain=\"a\",uuid=\"a\",part=\"guest\"} 1.694000\n",
                true);
    expect_text("kind=\"vm\",culprit=\"b\",culprit_uuid=\"b\"} 0.306000\n", true);
    expect_text("uuid=\"a\",le=\"0.001024\"} 0\n", true);
    expect_text("uuid=\"a\",le=\"0.004096\"} 102\n", true);
    expect_text("_count{domain=\"a\",uuid=\"a\"} 102\n", true);
    expect_text("halt_polling", false);

    vms[0].state = "gone";
    vms[2].selected = false;
    send_vms();
    kp_accounts_add(accounts);
    expect_text("domain=\"a\"", false);
    expect_text("domain=\"b\"", true);
    expect_text("domain=\"c\"", false);
}

Test(monitor, shows_polling_from_when_it_is_known)
{
    pass_second(0);
    polling_us = 5000;
    pass_second(0);
    expect_text("part=\"halt_polling\"} 0.005000\n", true);
    polling_us = 0;
    pass_second(0);
    expect_text("part=\"halt_polling\"} 0.005000\n", true);
}

Test(monitor, keeps_names_as_text_and_namesakes_apart)
{
    vms[0].name = vms[1].name = vms[2].name = "é\"\n\xff\\x0a\\";
    vms[1].uuid = "a";
    vms[2].uuid = "a";
    pass_second(0);
    expect_text("vm_vcpus{domain=\"é\\\"\\\\x0a\\\\xff\\\\x5cx0a\\\\\",uuid=\"a\"} 1\n", true);
    expect_text("uuid=\"pid-101\"} 1\n", true);
    expect_text("uuid=\"pid-102\"} 1\n", true);
}

Test(monitor, gives_the_next_process_of_a_vm_its_identity_and_new_counters)
{
    vms[0].state = "gone";
    vms[1].name = vms[1].uuid = "a";
    pass_second(0);
    vms[0].state = "running";
    pass_second(0);
    expect_text("{domain=\"a\",uuid=\"pid-100\",part=\"guest\"} 1.000000\n", true);

    vms[1].state = "gone";
    pass_second(250000);
    expect_text("{domain=\"a\",uuid=\"a\",part=\"guest\"} 0.750000\n", true);
    expect_text("pid-", false);
}

Test(monitor, knows_a_vm_without_a_uuid_by_its_name_through_restarts)
{
    vms[0].uuid = vms[1].uuid = "";
    pass_second(0);
    expect_text("vm_vcpus{domain=\"a\",uuid=\"name-a\"} 1\n", true);

    vms[0].state = "gone";
    vms[1].name = "a";
    pass_second(0);
    expect_text("vm_vcpus{domain=\"a\",uuid=\"name-a\"} 1\n", true);
    expect_text("pid-", false);
}

Test(monitor, counts_the_waiting_that_is_charged_to_nobody)
{
    lost_blame_us = 1500;
    pass_second(0);
    pass_second(0);
    expect_text("\nkvmprof_unblamed_seconds_total 0.003000\n", true);
}

Limit(monitor, exit_reasons_in_metrics)
{
    KpExitsRecord record = KP_EXITS_RECORD__INIT;
    KpVmExits vm = KP_VM_EXITS__INIT;
    KpExitReason reason = KP_EXIT_REASON__INIT;
    char name[8];

    reason.name = name;
    reason.count = 1;
    vm.reasons = (KpExitReason *[]){&reason};
    record.vms = (KpVmExits *[]){&vm};
    vm.n_reasons = record.n_vms = 1;

    for (int i = 0; i < 2 * (KP_MAX_EXIT_REASONS + 50); i++) {
        g_snprintf(name, sizeof(name), "%d", i / 2);
        KP_SINK_SEND(send_vms(), EXITS, exits, &record);
        kp_accounts_add(accounts);
    }
    expect_text("reason=\"0\"} 2\n", true);
    expect_text("reason=\"other\"} 100\n", true);
    expect_text("kvmprof_exit_seconds_total{", false);
}

Limit(monitor, culprits_which_never_go_back)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    uint64_t last_seen_ns[100] = {0};
    uint64_t charged_ns = 0;
    KpCulprits culprits;

    kp_culprits_init(&culprits);
    for (uint64_t second = 0; second < 3000; second++) {
        unsigned n_shown = 0;

        for (int i = 0; i < 12; i++) {
            g_autofree char *name = g_strdup_printf("%d", g_rand_int_range(random, 0, 100));
            uint64_t ns = g_rand_int_range(random, 1, 80) * KP_NS_PER_MS;

            kp_culprits_charge(&culprits, name, NULL, ns);
            charged_ns += ns;
        }
        kp_culprits_settle(&culprits, second * KP_NS_PER_S, (second + 1) * KP_NS_PER_S);

        uint64_t sum_ns = culprits.others_ns;
        KP_EACH_POINTER (const KpCulprit, culprit, culprits.known) {
            uint64_t *last_ns = &last_seen_ns[strtol(culprit->name, NULL, 10)];

            cr_assert_geq(culprit->ns, *last_ns);
            *last_ns = culprit->ns;
            sum_ns += culprit->ns;
            n_shown += culprit->shown;
        }
        cr_assert(sum_ns == charged_ns && n_shown <= KP_MAX_SHOWN_CULPRITS);
    }
    kp_culprits_clear(&culprits);
}

Test(monitor, a_heavy_culprit_is_named_after_many_light_ones)
{
    KpCulprits culprits;

    kp_culprits_init(&culprits);
    for (uint64_t second = 0; second <= 2000; second++) {
        g_autofree char *name = g_strdup_printf("job-%d", (int)second);

        kp_culprits_charge(&culprits, name, NULL, (second == 2000 ? 500 : 20) * KP_NS_PER_MS);
        kp_culprits_settle(&culprits, second * KP_NS_PER_S, (second + 1) * KP_NS_PER_S);
    }
    const KpCulprit *last = culprits.known->pdata[culprits.known->len - 1];
    cr_assert(last->shown && last->ns == 500 * KP_NS_PER_MS);
    cr_assert_leq(culprits.known->len, 128);
    kp_culprits_clear(&culprits);
}

Test(monitor, triggers_on_lasting_waits_and_then_keeps_quiet)
{
    g_autoptr(GString) fired = g_string_new(NULL);

    for (int second = 1; second <= 1000; second++) {
        pass_second(second == 3 ? 100000 : 300000);
        if (kp_trigger_check(accounts, 0.2, second == 6))
            g_string_append_printf(fired, "%d ", second);
    }
    cr_assert_str_eq(fired->str, "7 907 ");
}

/* The seconds at which a capture starts, with no threshold. */
static void expect_captures(int n_seconds, uint64_t waiting_us, const char *want)
{
    g_autoptr(GString) fired = g_string_new(NULL);

    for (int second = 1; second <= n_seconds; second++) {
        pass_second(waiting_us);
        if (kp_trigger_check(accounts, 0, false))
            g_string_append_printf(fired, "%d ", second);
    }
    cr_assert_str_eq(fired->str, want);
}

Test(monitor, triggers_on_any_bad_verdict_that_lasts)
{
    expect_captures(20, 0, "");
    expect_captures(2, 300000, "");
    expect_captures(20, 0, "");
    polling_us = 600000;
    expect_captures(20, 0, "3 ");
    expect_text("verdict=\"halt_polling\"", true);
}

Test(monitor, captures_a_full_disk_once_and_a_pause_on_request_never)
{
    vms[0].state = "paused";
    vms[0].state_reason = "user";
    expect_captures(20, 0, "");
    vms[0].state_reason = "ioerror";
    expect_captures(2000, 0, "3 ");
    expect_text("verdict=\"paused\",cause=\"disk_error\"", true);
}

Test(monitor, exports_the_steady_verdict)
{
    pass_second(300000);
    pass_second(0);
    expect_text("\nkvmprof_vm_verdict{domain=\"a\",uuid=\"a\",verdict=\"neighbour\","
                "cause=\"cpu_neighbour\",side=\"neighbour\",culprit=\"b\"} 1\n",
                true);
    expect_text("\nkvmprof_vm_loss_ratio{domain=\"a\",uuid=\"a\"} 0.300000\n", true);
    expect_text("\nkvmprof_vm_unchecked{domain=\"a\",uuid=\"a\",resource=\"network\"} 1\n", true);
    pass_second(0);
    pass_second(0);
    expect_text("uuid=\"a\",verdict=\"guest\"", true);
    expect_text("_loss_ratio{domain=\"a\",uuid=\"a\"} 0.000000\n", true);
}

Test(monitor, rests_between_captures_when_all_vms_starve)
{
    g_autoptr(GString) fired = g_string_new(NULL);

    for (int second = 1; second <= 300; second++) {
        pass_second(300000);
        for (guint i = 1; i < N_VMS; i++) {
            KpAccount *account = accounts->list->pdata[i];

            account->diagnosis = accounts->host->vms->pdata[0];
            account->worst_waiting = 0.3 + 0.1 * i;
        }

        const KpAccount *starved = kp_trigger_check(accounts, 0.2, false);
        if (starved)
            g_string_append_printf(fired, "%s%d ", starved->vm->record->name, second);
    }
    cr_assert_str_eq(fired->str, "c3 b63 a123 ");
}

static void send_clock(void *time_ns, KpSink *sink)
{
    KpClockRecord clock = KP_CLOCK_RECORD__INIT;

    clock.time_ns = *(uint64_t *)time_ns;
    KP_SINK_SEND(sink, CLOCK, clock, &clock);
}

static uint64_t next_replayed_ns;

static void expect_next_second(G_GNUC_UNUSED KpSink *sink, const KpRecord *record)
{
    cr_assert_eq(record->clock->time_ns, next_replayed_ns);
    next_replayed_ns += KP_NS_PER_S;
}

Test(monitor, history_holds_a_minute_and_little_more)
{
    g_autoptr(KpHistory) history = kp_history_new(send_clock, &now_ns, now_ns);

    while (now_ns < 200 * KP_NS_PER_S) {
        now_ns += KP_NS_PER_S;
        send_clock(&now_ns, &history->sink);
        kp_history_age(history, now_ns);

        next_replayed_ns = kp_history_start_ns(history);
        cr_assert_geq(now_ns - next_replayed_ns, MIN(now_ns, 60 * KP_NS_PER_S));
        cr_assert_lt(now_ns - next_replayed_ns, 75 * KP_NS_PER_S);
        kp_history_replay(history, &(KpSink){expect_next_second});
        cr_assert_eq(next_replayed_ns, now_ns + KP_NS_PER_S);
    }
}

Test(monitor, spool_removes_only_its_own_oldest_files)
{
    g_autofree char *directory = g_dir_make_tmp(NULL, NULL);
    g_autofree char *newest = kp_spool_path(directory, "../a b");
    const char *names[] = {"capture-20200101T000000Z-z.data", "capture-20210101T000000Z-a.data",
                           "notes.data", strrchr(newest, '/') + 1};

    cr_assert(g_str_has_suffix(newest, "Z-.._a_b.data"));
    cr_assert_eq(chdir(directory), 0);
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        cr_assert(g_file_set_contents(names[i], "0123456789", -1, NULL));
    cr_assert(kp_spool_trim(directory, 29, NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        cr_expect_eq(g_unlink(names[i]) == 0, i > 0, "%s", names[i]);
    g_rmdir(directory);
}

#define GUEST_SERIES(name, labels, value)                                                          \
    "\nkvmprof_guest_" name "{domain=\"a\",uuid=\"a\"" labels "} " value "\n"

Test(monitor, exports_a_guests_counters_only_if_asked_and_never_its_names)
{
    pass_second(0);
    expect_text("kvmprof_guest_", false);

    guest = made_up_vitals_new(0, 1, now_ns);
    made_up_vitals_add_tasks(guest, "postgres", "/postgres");
    made_up_vitals_log(guest, "postgres");
    guest->iowait_percent[0] = 40;
    guest->memory.swapped_in_bytes = 3 * 4096;
    guest->record.io_pressure = NULL;
    pass_second(0);
    pass_second(0);
    expect_text(GUEST_SERIES("up", "", "1"), true);
    expect_text("kvmprof_guest_up{domain=\"b\",uuid=\"b\"} 0\n", true);
    expect_text(GUEST_SERIES("load1", "", "1.250000"), true);
    expect_text(GUEST_SERIES("vmstat_pswpin_total", "", "3"), true);
    expect_text(GUEST_SERIES("cpu_seconds_total", ",mode=\"iowait\"", "0.800000"), true);
    expect_text("pressure_io_waiting_seconds_total{", false);
    expect_text("postgres", false);

    guest->iowait_percent[0] = 0;
    guest->cpus[0].iowait_ns -= KP_NS_PER_MS;
    pass_second(0);
    expect_text(GUEST_SERIES("cpu_seconds_total", ",mode=\"iowait\"", "0.800000"), true);
    guest->record.problem = "it is gone";
    pass_second(0);
    expect_text(GUEST_SERIES("up", "", "0"), true);
    expect_text("guest_load1{", false);
}

Limit(monitor, names_of_a_guests_disks_which_never_repeat)
{
    char name[16];

    guest = made_up_vitals_new(0, 1, now_ns);
    KpGuestDisk twin = guest->disk;
    twin.in_flight = 7;
    guest->record.disks = (KpGuestDisk *[]){&guest->disk, &twin};
    guest->record.n_disks = 2;
    guest->record.clock_source = "mine";
    pass_second(0);
    expect_text(GUEST_SERIES("disk_io_now", ",device=\"vda\"", "0"), true);
    expect_text("\"} 7\n", false);
    expect_text("clocksource=\"other\"", true);

    twin.name = name;
    for (int i = 1; i <= KP_MAX_GUEST_DISK_NAMES; i++) {
        g_snprintf(name, sizeof(name), "new%d", i);
        pass_second(0);
        expect_text(name, i < KP_MAX_GUEST_DISK_NAMES);
    }
}
