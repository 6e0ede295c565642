/* src/profile/paths.h: each VM's stacks by name, side by side with a baseline's. */
#pragma once

#include "src/profile/labels.h"

/* Matching VMs takes time by the square of their number. */
#define KP_MAX_PATH_VMS 5000
/* Both kinds of callers, the function, and what kp_labels_add_stack() puts around them. */
#define KP_MAX_PATH_LABELS (2 * KP_MAX_CALLERS + 16)

typedef struct {
    uint64_t samples;
    double weight;
    double baseline; /* The baseline's weight, scaled to be comparable. */
} KpAmount;

static inline void kp_amount_add(KpAmount *sum, KpAmount amount)
{
    sum->samples += amount.samples;
    sum->weight += amount.weight;
    sum->baseline += amount.baseline;
}

typedef struct {
    const uint32_t *labels; /* Outermost first. */
    uint32_t n_labels;
    KpAmount amount;
} KpPath;

typedef struct {
    const KpVmRecord *record;
    const KpVmProfile *profile;  /* NULL for a VM that only the baseline has. */
    const KpVmProfile *baseline; /* NULL for one that it has not. */
    char *title;                 /* Its name, and its pid if another VM has that name too. */
    bool is_step;
    const GArray *parts; /* That step's KpStackPart, or NULL. */
    KpAmount amount;
    double baseline_period; /* What one of the baseline's samples weighs, on average. */
} KpVmPaths;

/* The largest difference between its weight and its baseline that chance in sampling explains. */
double kp_amount_noise(const KpVmPaths *vm, KpAmount amount);

typedef struct {
    const KpNamedProfile *profile;
    const KpNamedProfile *baseline; /* NULL without one. */
    /*
     * Each VM of the baseline is scaled to the time for which the profile sampled it. Where rates
     * cannot be compared, this is set, and each is scaled to the same total instead.
     */
    bool compares_shares;
    KpLabels *labels;
    GArray *vms; /* KpVmPaths */
    struct KpOpenVm *open;
    uint32_t *by_label; /* Room for one calculation at a time, which leaves it all zeros. */
} KpPaths;

/* The profiles must outlive it. `by_text` is as for kp_labels_new(). */
KpPaths *kp_paths_new(const KpNamedProfile *profile, const KpNamedProfile *baseline, bool by_text);
/*
 * KpPath. Those of a whole VM are distinct, and in the order of their texts. Only one VM's are in
 * memory, so they last until the next call.
 */
const GArray *kp_paths_of(const KpPaths *paths, const KpVmPaths *vm);
/* The VM in one step, without the baseline. Its profile must have steps. */
KpVmPaths kp_vm_in_step(const KpVmPaths *vm, size_t step);
void kp_paths_free(KpPaths *paths);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpPaths, kp_paths_free)

/* Whether the event's weights are nanoseconds of CPU time. */
bool kp_event_is_clock(const char *event);
