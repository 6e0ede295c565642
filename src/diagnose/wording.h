/* src/diagnose/wording.h: the phrases that sentences, evidence and advice are made of. */
#pragma once

#include "src/diagnose/verdict.h"

/* One explanation under way. It owns the phrases below, which are printable. */
typedef struct {
    KpDiagnosis *vm;
    const KpHostDiagnosis *host;
    const char *name; /* The VM's. */
    GPtrArray *phrases;
} KpCase;

/* Takes a text that is to be freed with the case. */
const char *kp_keep(KpCase *c, char *text);
#define kp_say(c, ...) kp_keep(c, g_strdup_printf(__VA_ARGS__))
const char *kp_say_name(KpCase *c, const char *raw);
/* "41%" */
const char *kp_say_share(KpCase *c, double share);
/* "12.0 MiB", and "12.0 MiB/s" */
const char *kp_say_bytes(KpCase *c, uint64_t bytes);
const char *kp_say_byte_rate(KpCase *c, uint64_t bytes, uint64_t duration_ns);
/* "CPU 4" or "CPUs 4-5" */
const char *kp_say_cpus(KpCase *c, const GArray *cpus);
/* "vCPUs 0-1", "vhost thread", "vCPU 0 and emulator thread" of an array of KpThreadDiagnosis. */
const char *kp_say_threads(KpCase *c, const GPtrArray *threads);
const char *kp_say_thread(KpCase *c, const KpThreadRecord *thread);
/* "a, b and c" */
const char *kp_say_list(KpCase *c, const GPtrArray *items);

/* The steps of kp_diagnosis_explain(). */
char *kp_write_sentence(KpCase *c);
void kp_gather_evidence(KpCase *c);
void kp_give_advice(KpCase *c);

/* The vCPU with the most time beside another VM on its core, and that VM. False if it is little. */
bool kp_find_sibling(const KpDiagnosis *vm, const KpThreadDiagnosis **vcpu, KpHolder *sibling);
