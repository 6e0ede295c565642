/* src/output/overview.h: a row for each VM, from a diagnosis alone. */
#pragma once

#include "src/diagnose/diagnosis.h"
#include "src/output/table.h"

/* It points into the diagnosis. Rates are per second, and unknown as in a KpColumn. */
typedef struct {
    KpDiagnosis *diagnosis;
    const char *name; /* As its admin knows it. */
    const char *real_name;
    const char *display_name;
    const char *project;
    const char *uuid;
    uint64_t pid;
    const char *state;
    uint64_t n_vcpus;
    double cpu;   /* All its threads; 1 is one host CPU. */
    double guest; /* Shares of its vCPUs' time. */
    double host;
    double waiting; /* Also throttled and blocked. */
    uint64_t exits;
    uint64_t disk_bytes;
    uint64_t network_bytes;
    const char *waits_for; /* NULL unless it waited for a noticeable time. */
    const char *real_waits_for;
    const char *verdict;
    uint64_t unix_time_s; /* When the row was made. */
} KpOverviewRow;

/* The first of the KpHolder, if the wait for it was a noticeable part of the budget. Else NULL. */
const char *kp_overview_waits_for(const GArray *holders, const KpBudget *budget);
/* KpOverviewRow for the selected VMs, worst first. */
GArray *kp_overview_new(const KpHostDiagnosis *host);
KpTable kp_overview_table(GArray *rows);
/* A report's JSON, with no samples, and with each row's budget and blame. */
json_object *kp_overview_json(const KpHostDiagnosis *host, GArray *rows);
