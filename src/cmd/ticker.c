#include "src/cmd/ticker.h"

#include <glib-unix.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/error.h"
#include "base/sources.h"
#include "base/text.h"
#include "base/units.h"

#define CHILD_GRACE_NS (2 * KP_NS_PER_S)

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};
static bool stopping;
static gboolean has_begun;

bool kp_ticker_has_begun(void)
{
    return g_atomic_int_get(&has_begun);
}

void kp_ticker_stop(void)
{
    stopping = true;
}

static gboolean on_signal(G_GNUC_UNUSED void *data)
{
    kp_ticker_stop();
    return G_SOURCE_CONTINUE;
}

static gboolean on_deadline(G_GNUC_UNUSED void *data)
{
    return G_SOURCE_CONTINUE;
}

/* Serves the main context until the time has come or the flag is set. */
static void wait_until(uint64_t deadline_ns, const bool *done)
{
    for (uint64_t now_ns; !*done && (now_ns = kp_now_ns()) < deadline_ns;) {
        uint64_t wait_ms = (deadline_ns - now_ns + KP_NS_PER_MS - 1) / KP_NS_PER_MS;
        GSource *alarm =
            kp_source_start(g_timeout_source_new(MIN(wait_ms, G_MAXINT32)), on_deadline, NULL);

        g_main_context_iteration(g_main_context_get_thread_default(), TRUE);
        kp_source_stop(alarm);
    }
}

typedef struct {
    GPid pid;
    bool ended;
} Child;

/* A signal that ends a run cleanly often goes to the command too, and may reach it first. */
static bool has_failed(int status)
{
    for (size_t i = 0; i < G_N_ELEMENTS(stop_signals); i++)
        if (WIFSIGNALED(status) && WTERMSIG(status) == stop_signals[i])
            return false;
    return status != 0;
}

static void on_child_end(G_GNUC_UNUSED GPid pid, int status, void *data)
{
    ((Child *)data)->ended = true;
    if (!stopping && has_failed(status))
        kp_exit_status = EXIT_FAILURE;
    kp_ticker_stop();
}

static void in_child(G_GNUC_UNUSED void *data)
{
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    signal(SIGXFSZ, SIG_DFL);
}

static bool start_child(char **command, Child *child, GError **error)
{
    g_autoptr(GError) cause = NULL;

    if (!g_spawn_async(NULL, command, NULL,
                       G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD |
                           G_SPAWN_CHILD_INHERITS_STDIN,
                       in_child, NULL, &child->pid, &cause))
        return kp_fail(error, KP_ERROR_FAILED,
                       "%s\nCheck the command after --. To name a VM, use --domain.",
                       kp_shown(cause->message));
    g_source_unref(
        kp_source_start(g_child_watch_source_new(child->pid), G_SOURCE_FUNC(on_child_end), child));
    return true;
}

static void end_child(Child *child)
{
    static const int signals[] = {SIGTERM, SIGKILL};

    for (size_t i = 0; i < G_N_ELEMENTS(signals) && child->pid && !child->ended; i++) {
        kill(child->pid, signals[i]);
        wait_until(kp_now_ns() + CHILD_GRACE_NS, &child->ended);
    }
}

static bool tick_until_end(const KpTicker *ticker, GError **error)
{
    uint64_t next_ns = kp_now_ns();
    uint64_t end_ns = ticker->duration_ns ? next_ns + ticker->duration_ns : UINT64_MAX;

    for (uint64_t ticks = 1;; ticks++) {
        uint64_t interval_ns = ticks == 1 && ticker->first_interval_ns ? ticker->first_interval_ns
                                                                       : ticker->interval_ns;

        /* After a stall, skip the ticks that were missed. */
        next_ns = MAX(next_ns + interval_ns, kp_now_ns() + interval_ns / 2);
        wait_until(MIN(next_ns, end_ns), &stopping);

        bool last = stopping || next_ns >= end_ns || ticks == ticker->iterations;
        if (!ticker->tick(ticker->data, last, error))
            return false;
        fflush(stdout);
        if (last || ferror(stdout))
            return true;
    }
}

bool kp_ticker_run(const KpTicker *ticker, GError **error)
{
    GSource *watches[G_N_ELEMENTS(stop_signals)] = {0};
    Child child = {0};

    stopping = false;
    g_atomic_int_set(&has_begun, TRUE);
    for (size_t i = 0; i < G_N_ELEMENTS(stop_signals); i++) {
        struct sigaction current;

        /* Under nohup, a closed terminal must not end the run. */
        sigaction(stop_signals[i], NULL, &current);
        if (stop_signals[i] != SIGHUP || current.sa_handler != SIG_IGN)
            watches[i] =
                kp_source_start(g_unix_signal_source_new(stop_signals[i]), on_signal, NULL);
    }

    bool has_command = ticker->command && ticker->command[0];
    bool ok = (!has_command || start_child(ticker->command, &child, error)) &&
              tick_until_end(ticker, error);

    stopping = true;
    end_child(&child);
    for (size_t i = 0; i < G_N_ELEMENTS(stop_signals); i++)
        g_clear_pointer(&watches[i], kp_source_stop);
    return ok;
}
