/* Event strings on each kind of host, and the text of a PMU's format and alias files. */
#include <stdlib.h>

#include "kvm/events/event-terms.h"
#include "kvm/events/event.h"

static void check_groups(const GArray *events)
{
    for (guint i = 0; i < events->len; i++) {
        const KpEvent *event = &g_array_index(events, KpEvent, i);

        if (event->leader > i || (event->leader < i && event->attr.pinned) ||
            (event->attr.exclude_host && event->attr.exclude_guest))
            abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const hosts[] = {"intel", "intel-hybrid", "amd", "arm64", "no-pmu"};
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    g_autofree char *here = g_path_get_dirname(__FILE__);
    g_autofree char *sysroot =
        g_build_filename(here, "../cli/hosts", hosts[size % G_N_ELEMENTS(hosts)], NULL);
    g_autoptr(GPtrArray) pmus = kp_pmus_read(sysroot);
    g_autoptr(GError) error = NULL;
    g_autoptr(GArray) parsed = kp_events_parse(text, &(KpEventContext){sysroot}, &error);
    KpPmuField field;

    if (!pmus->len)
        abort();
    kp_pmu_field_parse(text, &field);
    kp_event_apply_alias(&(KpEventDraft){pmus->pdata[0]}, (KpWord){"a", "a"}, text, NULL);
    if (!parsed) {
        const char *fix = strchr(error->message, '\n');

        if (!fix || strchr(fix + 1, '\n'))
            abort();
        return 0;
    }
    g_autoptr(GArray) opened = kp_events_to_open(parsed, KP_SIDE_BOTH, NULL);
    check_groups(parsed);
    check_groups(opened);
    return 0;
}
