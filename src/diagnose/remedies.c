#include "src/diagnose/remedies.h"

#include "base/cpu-list.h"
#include "base/hash.h"
#include "base/vm-state.h"
#include "src/diagnose/placement.h"

#define PLAIN_CHARACTERS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_-.,/:@+="
/* Threads are moved only to CPUs that they would load no more than this. */
#define MOST_LOAD 1.25

const char *kp_quote(const KpDiagnosis *vm, const char *raw)
{
    if (*raw && !raw[strspn(raw, PLAIN_CHARACTERS)])
        return raw;
    return kp_keep(vm, g_shell_quote(kp_say_name(vm, raw)));
}

/* virsh reads such a name as an option or a domain id, or else it cannot be printed and pasted. */
static bool is_unusable(const KpDiagnosis *vm, const char *name)
{
    return !vm->platform->has_numeric_ids && (*name == '-' || !name[strspn(name, G_CSET_DIGITS)] ||
                                              !g_str_equal(name, kp_say_name(vm, name)));
}

static const char *value_of(const KpDiagnosis *vm, const char *key, const char *const *pairs)
{
    const KpVmRecord *record = vm->record;
    const char *id = *record->platform_id ? record->platform_id : record->name;

    if (g_str_equal(key, "id"))
        return kp_quote(vm, *record->uuid && is_unusable(vm, id) ? record->uuid : id);
    if (g_str_equal(key, "project"))
        return kp_quote(vm, record->project);
    if (g_str_equal(key, "pid"))
        return kp_say(vm, "%d", record->pid);
    if (g_str_equal(key, "host"))
        return kp_quote(vm, *vm->host->run->host_name ? vm->host->run->host_name : "THIS-HOST");
    while (*pairs && !g_str_equal(*pairs, key))
        pairs += 2;
    g_assert(*pairs);
    return pairs[1];
}

const char *kp_fill_command(const KpDiagnosis *vm, const char *const *template_and_pairs)
{
    if (!*template_and_pairs)
        return NULL;

    /* Every second piece is a placeholder. Values are never searched, so braces in names stay. */
    g_auto(GStrv) pieces = g_strsplit_set(*template_and_pairs, "{}", -1);
    GString *command = g_string_new(NULL);
    for (size_t i = 0; pieces[i]; i++)
        g_string_append(command,
                        i % 2 ? value_of(vm, pieces[i], template_and_pairs + 1) : pieces[i]);
    return kp_keep(vm, g_string_free(command, FALSE));
}

void kp_advise(KpDiagnosis *vm, const char *command, const char *undo, const char *text)
{
    KpAdvice advice = {text, command, undo, command ? kp_platform_blank_in(command) : NULL};

    if (advice.fill_in)
        advice.text = kp_say(vm, "%s Fill in %s.", text, advice.fill_in);
    g_array_append_val(vm->advice, advice);
}

void kp_advise_kvmprof(KpDiagnosis *vm, const char *command, const char *text)
{
    const char *id = vm->record->platform_id;

    kp_advise(vm,
              *id && !is_unusable(vm, id)
                  ? kp_say(vm, "kvmprof %s --domain %s", command, kp_quote(vm, id))
                  : kp_say(vm, "kvmprof %s --pid %d", command, vm->record->pid),
              NULL, text);
}

void kp_advise_migration(KpDiagnosis *vm, const KpDiagnosis *moved, const char *text)
{
    const char *command = kp_command(moved, moved->platform->migrate);

    kp_advise(vm, command, kp_command(moved, moved->platform->migrate_back),
              kp_say(vm, "%s%s",
                     text ?: kp_say(vm, "Move %s to a host with more room.", moved->name),
                     command ? " This migrates it live." : ""));
}

bool kp_is_pinned_as_a_whole(const KpDiagnosis *vm)
{
    const KpVmSettings *settings = vm->settings;

    for (size_t i = 1; settings && i < settings->n_threads; i++)
        if (!g_str_equal(settings->threads[i]->cpus, settings->threads[0]->cpus))
            return false;
    return vm->platform->pin_vm != NULL;
}

static const char *pin_thread(const KpDiagnosis *vm, const KpThreadRecord *thread, const char *cpus)
{
    const char *io_name = thread->role == KP_ROLE__IO ? strstr(thread->comm, "iothread") : NULL;
    const char *template = thread->role == KP_ROLE__VCPU ? vm->platform->pin_vcpu
                           : io_name                     ? vm->platform->pin_io_thread
                                                         : vm->platform->pin_emulator;
    const char *number =
        io_name ? kp_quote(vm, io_name + strlen("iothread")) : kp_say(vm, "%u", thread->vcpu);

    return kp_command(vm, template, "number", number, "cpus", cpus)
               ?: kp_say(vm, "taskset -pc %s %d", cpus, thread->tid);
}

/* With NULL for `cpus`, each thread goes back to where it may run now. */
static const char *pin_threads(const KpDiagnosis *vm, const GPtrArray *threads, const char *cpus)
{
    const KpThreadDiagnosis *first = threads->pdata[0];

    if (kp_is_pinned_as_a_whole(vm))
        return kp_command(vm,
                          cpus || kp_thread_is_pinned(first, vm->host) ? vm->platform->pin_vm
                                                                       : vm->platform->unpin_vm,
                          "cpus", cpus ?: kp_quote(vm, first->placement->cpus));

    g_autoptr(GHashTable) given = g_hash_table_new(kp_text_hash, g_str_equal);
    GString *commands = g_string_new(NULL);
    for (guint i = 0; i < threads->len; i++) {
        const KpThreadDiagnosis *thread = threads->pdata[i];
        const char *command =
            pin_thread(vm, thread->record, cpus ?: kp_quote(vm, thread->placement->cpus));

        if (g_hash_table_add(given, (char *)command))
            g_string_append_printf(commands, "%s%s", i ? "; " : "", command);
    }
    return kp_keep(vm, g_string_free(commands, FALSE));
}

bool kp_try_moving(KpDiagnosis *vm, const KpDiagnosis *owner, const GPtrArray *threads,
                   const KpThreadDiagnosis *victim)
{
    /* A victim that may run anywhere would have found the free CPUs by itself. */
    if (!threads->len || owner->platform->owns_limits || !kp_thread_is_pinned(victim, vm->host))
        return false;

    const KpThreadDiagnosis *first = threads->pdata[0];
    g_autoptr(GArray) cpus = kp_free_cpus(vm->host, victim, first->cpu);
    if (!cpus->len || !(kp_threads_load(owner, threads) <= MOST_LOAD * cpus->len))
        return false;
    kp_advise(vm, pin_threads(owner, threads, kp_keep(vm, kp_cpu_list_text(cpus))),
              pin_threads(owner, threads, NULL),
              kp_say(vm, "Move %s to %s.", kp_say_threads(owner, threads), kp_say_cpus(vm, cpus)));
    return true;
}

bool kp_try_moving_worst(KpDiagnosis *vm)
{
    g_autoptr(GPtrArray) threads = g_ptr_array_new();

    g_ptr_array_add(threads, (void *)vm->worst);
    return kp_try_moving(vm, vm, threads, vm->worst);
}

const char *kp_unit_of(const KpDiagnosis *vm, const char *cgroup)
{
    bool is_unit = g_str_has_suffix(cgroup, ".scope") || g_str_has_suffix(cgroup, ".service") ||
                   g_str_has_suffix(cgroup, ".slice");
    const char *slash = strrchr(cgroup, '/');

    /* A unit below a service belongs to a user's own systemd, which root's systemctl misses. */
    return is_unit && slash && !strstr(cgroup, ".service/") ? kp_quote(vm, slash + 1) : NULL;
}

const char *kp_cgroup_file(const KpDiagnosis *vm, const char *cgroup, const char *v2_file,
                           const char *v1_file)
{
    bool v1 = vm->host->totals->settings->cgroup_v1;

    return kp_quote(
        vm, kp_say(vm, "/sys/fs/cgroup%s%s/%s", v1 ? "/cpu" : "", cgroup, v1 ? v1_file : v2_file));
}

const char *kp_weigh_cgroup(const KpDiagnosis *vm, const char *cgroup, uint32_t weight)
{
    const char *unit = kp_unit_of(vm, cgroup);

    if (unit)
        return kp_say(vm, "systemctl set-property --runtime %s %s=%u", unit,
                      vm->host->totals->settings->cgroup_v1 ? "CPUShares" : "CPUWeight", weight);
    return kp_say(vm, "echo %u >%s", weight,
                  kp_cgroup_file(vm, cgroup, "cpu.weight", "cpu.shares"));
}

bool kp_is_a_login(const char *cgroup)
{
    return g_str_has_prefix(cgroup, "/user.slice") || strstr(cgroup, "/ssh") ||
           strstr(cgroup, "getty");
}

bool kp_can_be_limited(const KpDiagnosis *vm)
{
    if (vm->platform->owns_limits || !vm->settings || strlen(vm->settings->cgroup) < 2 ||
        kp_vm_state_is_gone(vm->record->state))
        return false;
    /* libvirt gives each VM a cgroup of its own, whatever is above that. */
    if (!vm->platform->set_weight && kp_is_a_login(vm->settings->cgroup))
        return false;
    /* VMs that were started from one shell share a cgroup. */
    KP_EACH_POINTER (const KpDiagnosis, other, vm->host->vms)
        if (other != vm && other->settings &&
            g_str_equal(other->settings->cgroup, vm->settings->cgroup))
            return false;
    return true;
}
