#include "src/doctor/doctor.h"

#include <sys/capability.h>
#include <unistd.h>

#include "kvm/procfs.h"
#include "kvm/vms/libvirt.h"
#include "src/live/live.h"

/* A search takes tens of milliseconds, and a few show whether this host allows them. */
#define MAX_SEARCHED_VMS 8

static bool has_capability(cap_value_t capability)
{
    cap_t held = cap_get_proc();
    cap_flag_value_t value = CAP_CLEAR;

    cap_get_flag(held, capability, CAP_EFFECTIVE, &value);
    cap_free(held);
    return value == CAP_SET;
}

static void check_permissions(GArray *checks)
{
    /* Debian's level 3 lets only CAP_SYS_ADMIN through. */
    int64_t paranoid = 0;
    bool strict = kp_read_number(&paranoid, "/proc/sys/kernel/perf_event_paranoid") && paranoid > 2;
    const struct {
        cap_value_t capability;
        const char *text;
    } wanted[] = {
        {CAP_PERFMON, strict ? "CAP_PERFMON (blame, exit times)"
                             : "CAP_PERFMON (samples, counters, blame, exit times)"},
        {CAP_BPF, "CAP_BPF (blame, exit times)"},
        {CAP_SYS_ADMIN, strict ? "CAP_SYS_ADMIN (samples, counters, exit times, guest stacks)"
                               : "CAP_SYS_ADMIN (guest stacks)"},
        {CAP_SYS_PTRACE, "CAP_SYS_PTRACE (guest and VMM names)"},
        {CAP_DAC_READ_SEARCH, "CAP_DAC_READ_SEARCH (the same, and KVM's statistics)"},
        {CAP_SYSLOG, "CAP_SYSLOG (host kernel names)"},
    };
    g_autoptr(GString) missing = g_string_new(NULL);

    for (size_t i = 0; i < G_N_ELEMENTS(wanted); i++) {
        cap_value_t capability = wanted[i].capability;
        /* Linux 5.8 split these two off CAP_SYS_ADMIN, which still covers them. */
        bool is_split = capability == CAP_PERFMON || capability == CAP_BPF;

        if (!has_capability(capability) && !(is_split && has_capability(CAP_SYS_ADMIN)))
            g_string_append_printf(missing, "%s%s", missing->len ? ", " : "", wanted[i].text);
    }
    if (missing->len)
        kp_check_add(checks, "permissions", KP_CHECK_LIMITED,
                     "uid %u lacks capabilities\nRun as root, or add %s.", geteuid(), missing->str);
    else
        kp_check_add(checks, "permissions", KP_CHECK_OK,
                     "uid %u has every capability that kvmprof uses", geteuid());
}

static void check_kvm(GArray *checks)
{
    if (access("/sys/class/misc/kvm", F_OK) == 0)
        kp_check_add(checks, "kvm", KP_CHECK_OK, "the host's kernel runs KVM");
    else
        kp_check_add(checks, "kvm", KP_CHECK_FAILED,
                     "the host's kernel does not run KVM\n"
                     "Run kvmprof on the hypervisor, or load kvm_intel or kvm_amd.");
}

static void check_libvirt(GArray *checks, const char *uri)
{
    g_autoptr(GError) error = NULL;
    KpDriver driver = {0};

    if (kp_driver_resolve(&driver, uri, &error) && driver.has_daemon) {
        g_autoptr(KpLibvirt) libvirt = kp_libvirt_start(&driver, false);

        kp_libvirt_wait(libvirt, &error);
    }
    if (error)
        kp_check_add(checks, "libvirt", KP_CHECK_LIMITED, "%s VMs are found without it too.",
                     error->message);
    else
        kp_check_add(checks, "libvirt", KP_CHECK_OK, "%s %s", driver.uri,
                     driver.has_daemon ? "answers" : "has no daemon to ask");
    kp_driver_clear(&driver);
}

static void check_vms(GArray *checks, const KpVms *vms)
{
    g_autoptr(GError) error = NULL;
    guint n_vms = kp_vms_list(vms)->len;

    if (kp_vms_problem(vms))
        kp_check_add(checks, "vms", KP_CHECK_LIMITED, "%s", kp_vms_problem(vms));
    else if (n_vms == 0)
        kp_check_add(checks, "vms", KP_CHECK_LIMITED,
                     "no VM is running\nStart one, and ask again.");
    else if (!kp_vms_require_kvm(vms, &error))
        kp_check_add(checks, "vms", KP_CHECK_LIMITED, "%s", error->message);
    else
        kp_check_add(checks, "vms", KP_CHECK_OK, "%u running", n_vms);
}

static void check_lockdown(GArray *checks)
{
    char modes[128];

    if (!kp_read_path(modes, sizeof(modes), "/sys/kernel/security/lockdown"))
        kp_check_add(checks, "lockdown", KP_CHECK_OK, "the kernel shows none");
    else if (strstr(modes, "[confidentiality]"))
        kp_check_add(checks, "lockdown", KP_CHECK_LIMITED,
                     "confidentiality: BPF cannot read the kernel, and debugfs is closed\n"
                     "Boot with lockdown=integrity, or with none.");
    else if (strstr(modes, "[integrity]"))
        kp_check_add(checks, "lockdown", KP_CHECK_OK, "integrity: it closes only debugfs");
    else
        kp_check_add(checks, "lockdown", KP_CHECK_OK, "none");
}

GArray *kp_doctor_run(const KpTarget *target, bool no_guest_memory, GError **error)
{
    KpLiveOptions options = {
        .target = *target,
        .interval_flags = KP_INTERVAL_WITH_BLAME | KP_INTERVAL_ONLY_CHECK,
        .exit_flags = KP_EXITS_REASONS | KP_EXITS_TARGETS | KP_EXITS_COUNTERS,
        .no_guest_memory = no_guest_memory,
        .awaits_vms = true,
    };

    options.target.may_be_empty = !target->domains && !target->n_pids;
    options.max_named_guests = options.target.may_be_empty ? MAX_SEARCHED_VMS : 0;
    g_autoptr(KpLive) live = kp_live_start(&options, NULL, error);
    if (!live)
        return NULL;

    GArray *checks = g_array_new(FALSE, FALSE, sizeof(KpCheck));
    check_permissions(checks);
    check_kvm(checks);
    check_lockdown(checks);
    check_libvirt(checks, target->connect_uri);
    check_vms(checks, live->vms);
    kp_live_check(live, checks);
    return checks;
}
