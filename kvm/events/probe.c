#include "kvm/events/probe.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/error.h"
#include "kvm/counter-growth.h"
#include "kvm/events/perf-open.h"
#include "kvm/events/ring.h"

struct KpProbe {
    KpProbeContext *context;
    KpRing ring;
    int ring_fd;     /* Of the event that the ring is mapped from. */
    uint64_t n_lost; /* By the records in the ring. */
    unsigned n_events;
    struct {
        int fd;
        uint64_t id;
    } events[]; /* As in the plan. */
};

static bool give_ring(KpProbe *probe, int fd, void *owner, GError **error)
{
    KpProbeContext *context = probe->context;
    struct epoll_event watch = {EPOLLIN, {.ptr = owner}};
    bool ok = false;

    if (probe->ring.control)
        ok = ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, probe->ring_fd) == 0;
    else if (kp_ring_map(&probe->ring, probe->ring_fd = fd, &context->ring_bytes,
                         kp_sampling_plan_min_ring_bytes(context->plan), error))
        ok = epoll_ctl(context->epoll_fd, EPOLL_CTL_ADD, fd, &watch) == 0;
    else
        return false;
    return ok || kp_fail(error, KP_ERROR_FAILED,
                         "cannot read an event's ring: %s\nTry fewer events.", g_strerror(errno));
}

KpProbe *kp_probe_open(KpProbeContext *context, const KpThread *thread, int cpu, void *owner,
                       GError **error)
{
    const KpPlannedEvent *planned = (const KpPlannedEvent *)context->plan->events->data;
    unsigned n_events = context->plan->events->len;
    bool runs_guests = !thread || thread->record.role == KP_ROLE__VCPU;
    g_autoptr(KpProbe) probe = g_malloc(sizeof(KpProbe) + n_events * sizeof(probe->events[0]));

    *probe = (KpProbe){context, .n_events = n_events};
    for (unsigned i = 0; i < n_events; i++)
        probe->events[i].fd = -1;
    for (unsigned i = 0; i < n_events; i++) {
        if (planned[i].only_on_vcpus && !runs_guests)
            continue;
        int fd = kp_perf_open(&planned[i].attr, planned[i].name, thread ? thread->record.tid : -1,
                              cpu, probe->events[planned[i].leader].fd, error);

        if (fd < 0 && errno == ENOENT && !thread && planned[i].only_on_some_cores) {
            g_clear_error(error);
            continue;
        }
        probe->events[i].fd = fd;
        if (fd < 0 || !give_ring(probe, fd, owner, error))
            return NULL;
        ioctl(fd, PERF_EVENT_IOC_ID, &probe->events[i].id);
        KP_EACH (const KpSampleHooks, hooks, context->hooks)
            if (hooks->opened && runs_guests)
                hooks->opened(hooks->data, fd, &planned[i].attr);
    }
    return g_steal_pointer(&probe);
}

/* A group's leader comes last, so that its members start with it. */
void kp_probe_switch(const KpProbe *probe, bool on)
{
    for (unsigned i = probe->n_events; i-- > 0;)
        if (probe->events[i].fd >= 0)
            ioctl(probe->events[i].fd, on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

void kp_probe_set_rate(const KpProbe *probe, unsigned factor)
{
    const KpPlannedEvent *planned = (const KpPlannedEvent *)probe->context->plan->events->data;

    for (unsigned i = 0; i < probe->n_events; i++)
        if (probe->events[i].fd >= 0)
            ioctl(probe->events[i].fd, PERF_EVENT_IOC_PERIOD,
                  &(uint64_t){planned[i].attr.sample_period / factor});
}

bool kp_probe_is_filling(const KpProbe *probe)
{
    return kp_ring_is_filling(&probe->ring);
}

typedef struct {
    KpProbe *probe;
    KpProbeFunc each;
    void *data;
} Reading;

static void on_record(void *data, const struct perf_event_header *record)
{
    const Reading *reading = data;
    KpProbe *probe = reading->probe;
    const uint64_t *body = (const uint64_t *)(record + 1);

    if (record->type == PERF_RECORD_LOST) {
        probe->context->loss.lost_samples += body[1];
        probe->n_lost += body[1];
    }
    if (record->type == PERF_RECORD_THROTTLE)
        probe->context->loss.throttles++;
    for (unsigned i = 0; record->type == PERF_RECORD_SAMPLE && i < probe->n_events; i++)
        if (probe->events[i].fd >= 0 && probe->events[i].id == body[0])
            reading->each(reading->data, i, record);
}

void kp_probe_read(KpProbe *probe, KpProbeFunc each, void *data)
{
    const KpPlannedEvent *first = (const KpPlannedEvent *)probe->context->plan->events->data;
    Reading reading = {probe, each, data};

    if (probe->ring.control && kp_ring_read(&probe->ring, on_record, &reading))
        probe->context->hides_loss |= !(first->attr.read_format & PERF_FORMAT_LOST);
}

static void add_last_counts(const KpProbe *probe)
{
    KpProbeContext *context = probe->context;
    uint64_t n_lost = 0;

    for (unsigned i = 0; i < probe->n_events; i++) {
        const KpPlannedEvent *event = &g_array_index(context->plan->events, KpPlannedEvent, i);
        struct {
            uint64_t count, enabled_ns, running_ns, n_lost;
        } last = {0};

        if (probe->events[i].fd < 0 || read(probe->events[i].fd, &last, sizeof(last)) <= 0)
            continue;
        n_lost += last.n_lost;
        /* Software events need no counter, and one for a kind of core rests while a thread is
         * elsewhere. */
        if (event->attr.type == PERF_TYPE_SOFTWARE ||
            (event->only_on_some_cores && !context->plan->on_cpus))
            continue;
        context->enabled_ns += last.enabled_ns;
        context->running_ns += last.running_ns;
    }
    /* A ring tells of a loss only along with its next sample, which may never come. */
    context->loss.lost_samples += kp_growth(probe->n_lost, n_lost);
}

void kp_probe_free(KpProbe *probe)
{
    add_last_counts(probe);
    /* Closing is not enough while a child that was just started holds a copy of the file. */
    if (probe->ring.control)
        epoll_ctl(probe->context->epoll_fd, EPOLL_CTL_DEL, probe->ring_fd, NULL);
    kp_ring_unmap(&probe->ring);
    for (unsigned i = probe->n_events; i-- > 0;)
        if (probe->events[i].fd >= 0)
            close(probe->events[i].fd);
    g_free(probe);
}
