#include "kvm/jobs/jobs.h"

#include "base/units.h"
#include "kvm/jobs/job-list.h"
#include "kvm/qemu/readers.h"

struct KpJobs {
    KpQemuReaders *readers;
    uint64_t start_ns;
};

typedef struct {
    bool may_have_jobs;
    uint32_t xml_version, threads_version; /* Of the VM, when that was decided. */
    KpQemuJobs qemu;
} Reading;

static void *create(G_GNUC_UNUSED const KpVm *vm)
{
    return g_new0(Reading, 1);
}

static bool prepare(void *state, const KpVm *vm)
{
    Reading *reading = state;

    if (reading->may_have_jobs || reading->xml_version != vm->xml_version ||
        reading->threads_version != vm->threads_version)
        *reading = (Reading){kp_may_have_jobs(vm), vm->xml_version, vm->threads_version};
    return reading->may_have_jobs;
}

static bool read_qemu(void *state, KpQemu *qemu, G_GNUC_UNUSED GError **error)
{
    ((Reading *)state)->qemu = kp_qemu_jobs_read(qemu);
    return true;
}

static void take(void *list, const KpVm *vm, void *state, G_GNUC_UNUSED const GError *error)
{
    const Reading *reading = state ?: &(Reading){.may_have_jobs = true};
    KpVmJobs *jobs = reading->may_have_jobs ? kp_jobs_of(vm, &reading->qemu) : NULL;

    if (jobs)
        g_ptr_array_add(list, jobs);
}

KpJobs *kp_jobs_new(const KpVms *vms)
{
    return KP_NEW(
        (KpJobs){kp_qemu_readers_new(vms, &(KpQemuReader){create, prepare, read_qemu, g_free})});
}

void kp_jobs_read(KpJobs *jobs, KpSink *sink)
{
    g_autoptr(GPtrArray) list = g_ptr_array_new_with_free_func(kp_message_free);
    KpJobsRecord record = KP_JOBS_RECORD__INIT;

    record.start_ns = jobs->start_ns;
    record.end_ns = jobs->start_ns = kp_now_ns();
    if (!sink)
        return;
    kp_qemu_readers_run(jobs->readers, take, list);
    record.n_vms = list->len;
    record.vms = (KpVmJobs **)list->pdata;
    KP_SINK_SEND(sink, JOBS, jobs, &record);
}

void kp_jobs_free(KpJobs *jobs)
{
    kp_qemu_readers_free(jobs->readers);
    g_free(jobs);
}
