/* The host must fetch the guest's pages, or free memory for them. */
#include "src/diagnose/cause.h"

#define MEMORY_STALL 0.10
#define FETCHES_PER_S 50
#define CGROUPS "/sys/fs/cgroup"
#define MAX_PARENTS 8

static double fetch_rate(const KpDiagnosis *vm)
{
    return kp_rate(MAX(vm->totals->sum.load.major_faults, vm->totals->sum.async_faults),
                   vm->duration_ns);
}

bool kp_fetches_pages(const KpDiagnosis *vm)
{
    return fetch_rate(vm) >= FETCHES_PER_S;
}

static KpFinding detect(const KpDiagnosis *vm)
{
    double stall = kp_time_share(vm, vm->memory_stall_ns);

    if (stall < MEMORY_STALL && !kp_fetches_pages(vm))
        return (KpFinding){0};

    double symptoms = kp_loss_to_symptoms(vm, &kp_cause_paging);
    double loss = MAX(MAX(stall, MEMORY_STALL), symptoms);
    return (KpFinding){loss, loss};
}

/* Prints each limit that is set in the VM's cgroup, below it or above it. */
static const char *show_limits(const KpDiagnosis *vm)
{
    const char *own = kp_say(vm, CGROUPS "%s", vm->settings->cgroup);
    const char *command = kp_say(vm, "grep -rsvx max --include=memory.max --include=memory.high %s",
                                 kp_quote(vm, own));
    g_autofree char *above = g_strdup(own);
    char *end;

    for (int i = 0; i < MAX_PARENTS && (end = strrchr(above + strlen(CGROUPS "/"), '/')); i++) {
        *end = '\0';
        command = kp_say(vm, "%s %s/memory.*", command, kp_quote(vm, above));
    }
    return command;
}

/* A move would not help a VM that pages on a host with room, since its limit moves with it. */
static void advise(KpDiagnosis *vm)
{
    const KpHostMemory *host = vm->host->totals->memory;
    bool has_room =
        host && kp_share(host->available_bytes, vm->totals->memory.configured_bytes) >= 1;

    if (has_room && vm->settings && strlen(vm->settings->cgroup) > 1 &&
        !vm->host->totals->settings->cgroup_v1) {
        kp_advise(vm, show_limits(vm), NULL,
                  kp_say(vm,
                         "The host has %s available. See whether %s has a memory limit, and raise "
                         "that. If this prints none, the paging ends once its pages are back.",
                         kp_say_bytes(vm, host->available_bytes), vm->name));
        return;
    }
    kp_advise(vm, "free -h; ps -eo pid,rss,comm --sort=-rss | head", NULL,
              "See what holds the host's memory, and end or shrink what can be spared.");
    kp_advise_migration(
        vm, vm,
        kp_say(vm, "Else raise the memory limit of %s if it has one, or move it.", vm->name));
}

static const char *explain(KpDiagnosis *vm)
{
    uint64_t swapped_bytes = vm->totals->memory.swapped_bytes;
    const char *stalled = kp_say_time(vm, vm->memory_stall_ns);

    if (swapped_bytes && swapped_bytes != KP_UNKNOWN)
        kp_add_evidence(vm, "%s of %s is in swap. The host swapped in %.0f pages a second.",
                        kp_say_bytes(vm, swapped_bytes), vm->name,
                        kp_rate(vm->host->totals->sum.swapped_in_pages, vm->host->duration_ns));
    if (kp_time_share(vm, vm->memory_stall_ns) >= 0.01)
        kp_add_evidence(vm, "Its threads stalled on memory %s of the time.", stalled);
    if (vm->totals->sum.async_faults)
        kp_add_evidence(vm,
                        "KVM fetched %.0f pages a second in the background, while the guest idled "
                        "or ran other tasks.",
                        kp_rate(vm->totals->sum.async_faults, vm->duration_ns));
    advise(vm);
    if (fetch_rate(vm) < 1)
        return kp_say(vm, "%s waited for the host to free memory %s of the time.", vm->name,
                      stalled);
    return kp_say(vm, "%s waits for its memory: the host had to fetch %.0f of its pages a second.",
                  vm->name, fetch_rate(vm));
}

const KpCause kp_cause_paging = {
    "memory",
    "host_paging",
    "host",
    KP_HELD_UP,
    detect,
    explain,
    .symptoms = {&kp_cause_disk, &kp_cause_exits, &kp_cause_halt_polling}};
