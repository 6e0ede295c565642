#include "kvm/interval/vm-settings.h"

#include <stdlib.h>

#include "kvm/procfs.h"
#include "kvm/sched/affinity.h"

static KpQuotaScope scope_of(const char *quota_cgroup, const char *vm_cgroup)
{
    if (!g_str_has_prefix(quota_cgroup, vm_cgroup))
        return KP_QUOTA_SCOPE__SHARED;

    const char *below = quota_cgroup + strlen(vm_cgroup);
    return !*below || g_str_equal(below, "/libvirt") ? KP_QUOTA_SCOPE__WHOLE_VM
                                                     : KP_QUOTA_SCOPE__THREAD;
}

static void place(const KpTrackedThread *thread, const char *vm_cgroup, KpPlacement *placement)
{
    const KpQuota *quota = kp_quotas_binding(thread->quotas);

    kp_placement__init(placement);
    placement->thread = thread->index;
    placement->cpus = thread->cpus;
    if (quota) {
        placement->quota_scope = scope_of(quota->cgroup, vm_cgroup);
        placement->quota_us = quota->quota_us;
        placement->period_us = quota->period_us;
        placement->quota_cgroup = quota->cgroup;
    }
}

static bool keep_if_changed(KpTrackedVm *vm, const KpVmSettings *settings)
{
    KpVmSettings *earlier = vm->settings;

    if (earlier && kp_messages_equal(earlier, settings))
        return false;
    vm->settings = kp_message_copy(settings);
    kp_message_free(earlier);
    return true;
}

bool kp_vm_settings_read(KpTrackedVm *vm, KpQuotas *quotas, const KpCgroupMounts *mounts,
                         bool many_nodes, uint64_t now_ns)
{
    bool is_due = !vm->settings_ns;
    g_autofree char *main_cgroup =
        is_due ? kp_cgroup_of(vm->pid, vm->pid, mounts->cpu_is_v1) : NULL;
    g_autofree char *vm_cgroup = kp_cgroup_of_vm(main_cgroup);
    g_autofree KpPlacement *placements = g_new(KpPlacement, vm->threads->len);
    g_autofree KpPlacement **list = g_new(KpPlacement *, vm->threads->len);
    KpVmSettings settings = is_due ? (KpVmSettings)KP_VM_SETTINGS__INIT : *vm->settings;

    if (is_due) {
        settings.vm = vm->index;
        settings.cgroup = vm_cgroup ?: "";
        settings.cpu_weight = kp_cgroup_weight(mounts, settings.cgroup);
        settings.hardware = vm->hardware;
        if (vm->reader)
            kp_vm_reader_settings(vm->reader, many_nodes, &settings);
        vm->settings_ns = now_ns;
    }
    settings.threads = list;
    settings.n_threads = 0;
    KP_EACH_POINTER (KpTrackedThread, thread, vm->threads) {
        if (is_due || thread->needs_placement) {
            g_autofree char *cgroup =
                is_due && thread->tid == vm->pid
                    ? g_strdup(main_cgroup)
                    : kp_cgroup_of(thread->tgid, thread->tid, mounts->cpu_is_v1);

            kp_quotas_find(quotas, cgroup, now_ns, thread->quotas);
            g_free(thread->cpus);
            thread->cpus = kp_allowed_cpus(thread->tid);
            thread->needs_placement = false;
        }
        if (thread->cpus) {
            list[settings.n_threads] = &placements[settings.n_threads];
            place(thread, settings.cgroup, list[settings.n_threads++]);
        }
    }
    vm->has_unplaced_threads = false;
    kp_tracked_vm_wake(vm);
    return keep_if_changed(vm, &settings);
}

static bool is_other_program(pid_t pid, pid_t vmm_pid)
{
    char text[1024];
    KpTaskStat stat;

    return pid != vmm_pid && kp_read_path(text, sizeof(text), "/proc/%d/stat", pid) &&
           kp_task_stat_parse(text, &stat) && !(stat.flags & KP_PF_KTHREAD);
}

/* A VM that was started from a shell shares its cgroup, whose pressure then says nothing of it. */
char *kp_vm_cgroup_directory(const KpCgroupMounts *mounts, pid_t vmm_pid)
{
    g_autofree char *main_thread_cgroup = kp_cgroup_of(vmm_pid, vmm_pid, false);
    g_autofree char *cgroup = kp_cgroup_of_vm(main_thread_cgroup);
    char text[4096];

    if (!mounts->unified || !cgroup || g_str_equal(cgroup, "/"))
        return NULL;

    /* libvirt puts a VM's helpers in its cgroup, and Proxmox and KubeVirt theirs. */
    bool is_made_for_it = !g_str_equal(cgroup, main_thread_cgroup) ||
                          strstr(cgroup, "/qemu.slice/") || strstr(cgroup, "kubepods");
    if (!is_made_for_it) {
        kp_read_path(text, sizeof(text), "%s%s/cgroup.procs", mounts->unified, cgroup);
        char *at = text;
        for (pid_t pid; (pid = (pid_t)strtol(at, &at, 10));)
            if (is_other_program(pid, vmm_pid))
                return NULL;
    }
    return g_strconcat(mounts->unified, cgroup, NULL);
}
