/* src/cmd/monitor.c: metrics for Prometheus, and recordings of what happens at night. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/hash.h"
#include "base/units.h"
#include "kvm/privileges.h"
#include "src/cmd/ticker.h"
#include "src/monitor/http.h"
#include "src/output/metrics.h"
#include "src/output/table.h"

#define DEFAULT_EVENTS "{cycles,instructions}"
#define DEFAULT_INTERVAL_NS (10 * KP_NS_PER_S)

static char *address;
static char *certificate_path;
static char *key_path;
static char *authorities_path;
static char *textfile;
static gboolean no_counters;
static gboolean no_exit_reasons;
static gboolean guest_vitals;
static char *capture_directory;
static double threshold_percent;
static char *capture_duration;
static int budget_mib = 256;

typedef struct {
    KpMonitor *monitor;
    KpHttp *http; /* Or NULL. */
    int64_t interval_us;
    int64_t read_us;
    int64_t scraped_us; /* When a scrape last read the host. */
    int n_spared_ticks; /* That read stands in for this many more. */
    bool has_page;
    bool has_written;
    bool is_failing;
} Run;

static GBytes *make_page(const Run *run)
{
    GBytes *page = kp_metrics_page(kp_monitor_status(run->monitor));

    if (run->http)
        kp_http_publish(run->http, page, run->read_us);
    return page;
}

static void read_host(Run *run, bool last)
{
    kp_monitor_refresh(run->monitor, last);
    run->read_us = g_get_monotonic_time();
}

static void renew(void *data)
{
    Run *run = data;

    if (g_get_monotonic_time() - run->read_us > KP_HTTP_FRESH_US) {
        read_host(run, false);
        /* A tick between two frequent scrapes would leave the second a short, noisy interval. */
        run->n_spared_ticks =
            run->scraped_us && run->read_us - run->scraped_us < 2 * run->interval_us ? 2 : 1;
        run->scraped_us = run->read_us;
    }
    g_bytes_unref(make_page(run));
}

/* A wrong path ends the run. A disk that fills up later does not. */
static bool write_textfile(Run *run, GBytes *page, GError **error)
{
    g_autoptr(GError) problem = NULL;

    if (!run->has_written)
        return run->has_written = kp_metrics_write_file(textfile, page, error);
    if (!kp_metrics_write_file(textfile, page, &problem) && !run->is_failing)
        kp_warn(problem->message);
    run->is_failing = problem != NULL;
    return true;
}

static bool tick(void *data, bool last, GError **error)
{
    Run *run = data;

    /* A file or a capture needs each tick. */
    if (!run->n_spared_ticks || textfile || capture_directory)
        read_host(run, last);
    else
        run->n_spared_ticks--;
    /* Each scrape has a page made. Only a capture can hold that up, and needs a recent one ready.
     */
    if (!textfile && run->has_page && !capture_directory)
        return true;

    g_autoptr(GBytes) page = make_page(run);
    run->has_page = true;
    return !textfile || write_textfile(run, page, error);
}

static bool read_capture_options(KpMonitorOptions *options, GError **error)
{
    options->capture_directory = capture_directory;
    options->capture_threshold = threshold_percent / 100;
    options->capture_budget_bytes = (uint64_t)budget_mib << 20;
    if (!(threshold_percent >= 0 && threshold_percent < 100))
        return kp_fail(error, KP_ERROR_USAGE,
                       "--capture-threshold is out of range\nGive a percentage between 0 and 100.");
    if (budget_mib < 1)
        return kp_fail(error, KP_ERROR_USAGE,
                       "--capture-budget is too small\nGive 1 (MiB) or more.");
    return kp_duration_parse(capture_duration ? capture_duration : "10",
                             &options->capture_duration_ns, error);
}

static bool check_labels(const GArray *events, GError **error)
{
    g_autoptr(GHashTable) named = g_hash_table_new(kp_text_hash, g_str_equal);

    KP_EACH (KpEvent, event, events) {
        const KpEvent *namesake = g_hash_table_lookup(named, event->name);

        if (namesake && namesake->written != event->written)
            return kp_fail(error, KP_ERROR_USAGE,
                           "two events have the same name, and would be one series\n"
                           "Give each once, or label them with name=.");
        g_hash_table_insert(named, event->name, event);
    }
    return true;
}

/* Without -e, a host that has no PMU is not asked for counters. */
static bool choose_events(char **texts, GArray **events, GError **error)
{
    const char *defaults[] = {DEFAULT_EVENTS, NULL};

    if (no_counters)
        return !texts ||
               kp_fail(error, KP_ERROR_USAGE, "--no-counters rules out -e\nGive one of them.");
    g_autoptr(GArray) parsed =
        kp_events_parse_all(texts ? (const char **)texts : defaults, &(KpEventContext){0}, error);
    if (!parsed || !check_labels(parsed, error))
        return false;

    if (texts || g_array_index(parsed, KpEvent, 0).pmu)
        *events = kp_events_to_open(parsed, KP_SIDE_BOTH, NULL);
    return true;
}

static bool is_foreign(const char *directory)
{
    struct stat status;

    return directory && stat(directory, &status) == 0 && status.st_uid != geteuid();
}

static KpNeeds lasting_needs(const KpMonitorOptions *options)
{
    g_autofree char *text_directory = textfile ? g_path_get_dirname(textfile) : NULL;

    return (options->live.counted_events || options->live.exit_flags ? KP_NEED_EVENTS : 0) |
           (capture_directory || guest_vitals ? KP_NEED_PROFILING : 0) |
           (is_foreign(text_directory) || is_foreign(capture_directory) ? KP_NEED_OTHERS_DIRS : 0);
}

static bool load_tls(KpTls **tls, GError **error)
{
    if (!certificate_path && !key_path && !authorities_path)
        return true;
    if (!certificate_path || !key_path)
        return kp_fail(error, KP_ERROR_USAGE,
                       "TLS needs the server's certificate and its key\n"
                       "Give both --tls-cert and --tls-key.");
    if (textfile && !address)
        return kp_fail(error, KP_ERROR_USAGE,
                       "--textfile alone serves nothing over TLS\nAdd --listen.");
    *tls = kp_tls_load(certificate_path, key_path, authorities_path, error);
    return *tls != NULL;
}

static bool watch(const KpOptions *options, const KpMonitorOptions *setup, GError **error)
{
    g_autoptr(KpTls) tls = NULL;
    g_autoptr(KpHttp) http = NULL;
    KpNeeds needs = lasting_needs(setup);
    uint64_t interval_ns = options->interval_ns
                               ?: capture_directory ? KP_NS_PER_S
                                                    : DEFAULT_INTERVAL_NS;

    if (!load_tls(&tls, error))
        return false;
    if (address || !textfile) {
        http = kp_http_listen(address ? address : KP_HTTP_DEFAULT_ADDRESS, tls, error);
        if (!http)
            return false;
    }
    if (!kp_privileges_keep(needs | KP_NEED_LOADING, error))
        return false;

    g_autoptr(KpMonitor) monitor = kp_monitor_new(setup, error);
    Run run = {monitor, http, (int64_t)(interval_ns / KP_NS_PER_US)};
    if (!monitor || !kp_privileges_keep(needs, error) || !tick(&run, false, error) ||
        (http && !kp_http_serve(http, renew, &run, error)))
        return false;
    if (http)
        fprintf(stderr, "Serving %s\n", kp_http_url(http));
    return kp_ticker_run(
        &(KpTicker){interval_ns, options->duration_ns, options->iterations, NULL, tick, &run},
        error);
}

static bool run_monitor(const KpOptions *options, GError **error)
{
    g_autoptr(GArray) events = NULL;
    KpMonitorOptions setup = {options->live, guest_vitals, .log = kp_warn};

    if (guest_vitals && options->live.no_guest_memory)
        return kp_fail(error, KP_ERROR_USAGE,
                       "--guest-vitals reads guest memory, which --no-guest-memory forbids\n"
                       "Give one of them.");
    if (!read_capture_options(&setup, error) ||
        !choose_events(options->live.sampling.events, &events, error))
        return false;
    /* The events of -e are counted, and captures sample the default one. */
    setup.live.sampling.events = NULL;
    setup.live.counted_events = events;
    setup.live.exit_flags = no_exit_reasons ? 0 : KP_EXITS_REASONS;
    return watch(options, &setup, error);
}

const KpCommand kp_cmd_monitor = {
    .name = "monitor",
    .summary = "Serve metrics to Prometheus, and record VMs that are held up",
    .examples = "  kvmprof monitor --listen 0.0.0.0:9773\n"
                "  kvmprof monitor --textfile /var/lib/prometheus/node-exporter/kvmprof.prom\n"
                "  kvmprof monitor --capture /var/lib/kvmprof\n",
    .option_sets =
        KP_OPT_TARGET | KP_OPT_DURATION | KP_OPT_INTERVAL | KP_OPT_EVENTS | KP_OPT_GUEST_MEMORY,
    .entries =
        (const GOptionEntry[]){
            {"listen", 0, 0, G_OPTION_ARG_FILENAME, &address,
             "Where to serve /metrics (default: " KP_HTTP_DEFAULT_ADDRESS ")", "ADDR:PORT"},
            {"tls-cert", 0, 0, G_OPTION_ARG_FILENAME, &certificate_path,
             "Serve over TLS, with this certificate", "FILE"},
            {"tls-key", 0, 0, G_OPTION_ARG_FILENAME, &key_path, "Its private key", "FILE"},
            {"tls-client-ca", 0, 0, G_OPTION_ARG_FILENAME, &authorities_path,
             "Answer only clients that these authorities certify", "FILE"},
            {"textfile", 0, 0, G_OPTION_ARG_FILENAME, &textfile,
             "Write the metrics there, for node_exporter", "FILE"},
            {"no-counters", 0, 0, G_OPTION_ARG_NONE, &no_counters, "Leave the PMU alone", NULL},
            {"no-exit-reasons", 0, 0, G_OPTION_ARG_NONE, &no_exit_reasons,
             "Only count exits, which costs the VMs nothing", NULL},
            {"guest-vitals", 0, 0, G_OPTION_ARG_NONE, &guest_vitals,
             "Also export what Linux guests count themselves", NULL},
            {"capture", 0, 0, G_OPTION_ARG_FILENAME, &capture_directory,
             "Record VMs that are held up, into this directory", "DIR"},
            {"capture-threshold", 0, 0, G_OPTION_ARG_DOUBLE, &threshold_percent,
             "How much time a VM must lose (default: any bad verdict)", "PERCENT"},
            {"capture-duration", 0, 0, G_OPTION_ARG_FILENAME, &capture_duration,
             "How long to sample it (default: 10)", "TIME"},
            {"capture-budget", 0, 0, G_OPTION_ARG_INT, &budget_mib,
             "The most that all captures take (default: 256)", "MIB"},
            {NULL},
        },
    .run = run_monitor,
};
