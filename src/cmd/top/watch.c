#include "src/cmd/top/watch.h"

static KpWatch *start(const KpLiveOptions *options, KpResolver *resolver, KpDetail detail,
                      GError **error)
{
    g_autoptr(KpWatch) watch =
        KP_NEW((KpWatch){NULL, resolver, kp_profile_new(&(KpProfileFilter){0}, detail, resolver),
                         kp_steady_verdicts_new()});

    watch->live = kp_live_start(options, &watch->profile->sink, error);
    return watch->live ? g_steal_pointer(&watch) : NULL;
}

KpWatch *kp_watch_overview(const KpTarget *target, bool with_vitals, GError **error)
{
    KpLiveOptions options = kp_live_with_diagnosis((KpLiveOptions){*target, KP_COLLECT_COUNTERS});

    options.target.may_be_empty = true;
    options.collect |= with_vitals ? KP_COLLECT_VITALS : 0;
    options.awaits_vitals = with_vitals;
    return start(&options, NULL, 0, error);
}

KpWatch *kp_watch_samples(KpLiveOptions options, KpDetail detail, GError **error)
{
    /* The live source sends the names from the user's files, except those of guests' programs. */
    KpSymbolFiles files = {.mount = options.symbol_files.mount,
                           .debug_dirs = options.symbol_files.debug_dirs,
                           .mounts_only_programs = true};
    KpResolver *resolver = kp_resolver_new(&files, error);

    options.collect |= KP_COLLECT_PROFILE;
    options.sampling.call_graph = detail & KP_DETAIL_STACKS
                                      ? MAX(options.sampling.call_graph, KP_CALL_GRAPH_DEFAULT)
                                      : KP_CALL_GRAPH_NONE;
    return resolver ? start(&options, resolver, detail, error) : NULL;
}

static void follow_vitals(KpWatch *watch)
{
    KpVitalsChoice wanted = watch->wanted_vitals;

    if (wanted.is_on == watch->vitals.is_on && wanted.vm == watch->vitals.vm &&
        wanted.with_tasks == watch->vitals.with_tasks)
        return;
    watch->vitals = wanted;
    kp_live_remove(watch->live, KP_COLLECT_VITALS);
    KP_EACH_POINTER (KpVmTotals, vm, watch->profile->totals->list)
        g_clear_pointer(&vm->vitals, kp_vitals_totals_free);
    watch->live->options.guest_tasks = wanted.with_tasks;
    if (wanted.is_on)
        kp_live_add(watch->live, KP_COLLECT_VITALS, wanted.vm, NULL);
}

KpHostDiagnosis *kp_watch_diagnose(KpWatch *watch)
{
    kp_profile_reset(watch->profile);
    follow_vitals(watch);
    kp_live_tick(watch->live, false);

    KpHostDiagnosis *host = kp_diagnose(watch->profile->totals, NULL);
    kp_steady_verdicts_update(watch->verdicts, host);
    return host;
}

void kp_watch_free(KpWatch *watch)
{
    g_clear_pointer(&watch->live, kp_live_free);
    kp_profile_free(watch->profile);
    g_clear_pointer(&watch->resolver, kp_resolver_free);
    kp_steady_verdicts_free(watch->verdicts);
    g_free(watch);
}
