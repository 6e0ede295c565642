/* src/cmd/ticker.h: the loop of every live command. */
#pragma once

#include "src/cmd/command.h"

/* `last` is set on the final call, whose interval may be short. False ends the run. */
typedef bool (*KpTickFunc)(void *data, bool last, GError **error);

typedef struct {
    uint64_t interval_ns;
    uint64_t duration_ns; /* 0 for no end. */
    uint64_t iterations;  /* 0 for no end. */
    char **command;       /* Run for as long as this does; NULL or empty for none. */
    KpTickFunc tick;
    void *data;
    uint64_t first_interval_ns; /* 0 for `interval_ns`. */
} KpTicker;

/*
 * Runs this thread's main context and ticks each interval, until an end above, SIGINT, SIGTERM,
 * SIGHUP or kp_ticker_stop(). A command that is still running then gets SIGTERM. Fails if a tick
 * does, or if the command cannot start; a command that fails by itself sets the exit status.
 */
bool kp_ticker_run(const KpTicker *ticker, GError **error);
/* Whether a run has begun. Any thread may ask. */
bool kp_ticker_has_begun(void);
/* Ends the run, after one last tick. */
void kp_ticker_stop(void);
