/* src/profile/profile.h: a stream of records, summed by stack and then named. */
#pragma once

#include "base/record-index.h"

#include "base/interner.h"
#include "src/names/resolver.h"
#include "src/profile/weight-table.h"
#include "src/totals/totals.h"

/* What is kept apart. Less detail takes less memory and time. */
typedef enum {
    KP_DETAIL_THREADS = 1 << 0,   /* Else the threads of one role in a VM are one. */
    KP_DETAIL_STACKS = 1 << 1,    /* Else a stack is its innermost frame. */
    KP_DETAIL_ADDRESSES = 1 << 2, /* Else a frame's address is its function's. */
    KP_DETAIL_STEPS = 1 << 3,     /* Else a KpVmProfile has no steps. */
} KpDetail;

typedef struct {
    char **domains;            /* NULL for every selected VM. */
    const GArray *vcpus;       /* uint32_t; NULL for every thread. */
    KpTotalsOptions totals;    /* Its range of time holds for the samples too. */
    const GArray *step_bounds; /* For kp_step_at(). */
    bool guest_only;
    bool host_only;
    bool no_samples;     /* For a caller that wants only the totals. */
    bool joins_overlaps; /* Even processes that the totals keep apart share their VM's profile. */
    bool no_kernel_callers;
    bool no_user_callers;
    /* Events cannot be added up, so a profile has one: this, or else the one with that index. */
    const char *event;
    uint8_t default_event;
} KpProfileFilter;

typedef enum {
    KP_FRAME_CODE,
    KP_FRAME_EXIT, /* `name.symbol` is the exit's reason. */
} KpFrameKind;

/* Frames are shared between stacks: equal frames have one index. */
typedef struct {
    KpName name;
    uint64_t address; /* At run time; 0 for an unnamed frame without KP_DETAIL_ADDRESSES. */
    KpSpace space;
    KpFrameKind kind;
    uint32_t index; /* In KpNamedProfile.frames. */
} KpFrame;

typedef struct {
    uint32_t vm;
    uint32_t thread; /* Without KP_DETAIL_THREADS, the VM's first thread of the same role. */
    const KpContextRecord *context; /* NULL if there is none. */
    KpMode mode;
    bool complete;
    uint16_t n_frames;
    /*
     * Indexes in KpNamedProfile.frames, outermost first. A host sample in an exit has the guest
     * function that caused it, the exit, the VMM's frames and the host kernel's. The last one is
     * where the sample fell.
     */
    const uint32_t *frames;
    uint64_t samples;
    uint64_t weight; /* The sum of the periods. Shares come from this. */
} KpStack;

/* The part of a stack's samples that fell in one step. */
typedef struct {
    uint32_t stack; /* Its index in its VM's stacks. */
    uint64_t samples;
    uint64_t weight;
} KpStackPart;

typedef struct {
    const KpVmRecord *record;
    const KpStack *stacks; /* Distinct, in no particular order. */
    size_t n_stacks;
    uint64_t samples[KP_N_MODES];
    uint64_t weights[KP_N_MODES];
    uint64_t weight;
    uint64_t observed_ns; /* What its times cover; KP_UNKNOWN without intervals. */
    uint64_t sampled_ns;  /* What its samples cover; KP_UNKNOWN if they have no times. */
    bool is_partial;      /* It was observed for only a part of a file's time. */
    KpNotes *notes;
    /* A GArray of KpStackPart for each step up to its last sample, or NULL. */
    GPtrArray *steps;
} KpVmProfile;

/* It points into its KpProfile, and lasts until that takes another record or is reset. */
typedef struct {
    const KpRecordIndex *record_index;
    KpResolver *resolver;
    const char *event;
    uint64_t duration_ns;                  /* KP_UNKNOWN if the samples have no times. */
    uint64_t event_samples[UINT8_MAX + 1]; /* Of every event, by its index in the run. */
    uint64_t lost_samples;                 /* KP_UNKNOWN if damage to the file took some. */
    bool had_samples;                      /* Before the filters. */
    KpNotes *notes;
    GArray *vms;       /* KpVmProfile, heaviest first. */
    GPtrArray *frames; /* KpFrame */
    const KpTotals *totals;
    const GArray *vcpus; /* The filter's. */
    /* The memory behind the stacks and their names. */
    KpStack *stacks;
    uint32_t *stack_frames;
    struct KpTextSet *strings;
} KpNamedProfile;

/* The time by which a VM's weights become rates. `vm` may be NULL. */
static inline uint64_t kp_rate_time_ns(const KpNamedProfile *named, const KpVmProfile *vm)
{
    return vm && vm->sampled_ns ? vm->sampled_ns : named->duration_ns;
}

static inline const KpFrame *kp_stack_frame(const KpNamedProfile *named, const KpStack *stack,
                                            uint32_t depth)
{
    return named->frames->pdata[stack->frames[depth]];
}

/* Where its samples fell. */
static inline const KpFrame *kp_stack_leaf(const KpNamedProfile *named, const KpStack *stack)
{
    return kp_stack_frame(named, stack, stack->n_frames - 1);
}

/* Whether a filter's `vcpus` take in this thread. */
bool kp_vcpus_include(const GArray *vcpus, const KpThreadRecord *thread);

/*
 * All of a sample but its time and its address's lower half. As a key, it is followed by the
 * kernel's and the user callers.
 */
typedef union {
    struct {
        uint32_t thread;
        uint32_t context : 30;
        /* The kernel's callers all have `address_high` too, so each takes only half a word. */
        uint32_t is_narrow : 1;
        uint32_t complete : 1;
        uint32_t address_high;
        uint16_t boot;
        uint8_t mode;
        uint8_t n_kernel_callers;
    };
    uint64_t words[2];
} KpOrigin;

#define KP_ORIGIN_WORDS (sizeof(KpOrigin) / sizeof(uint64_t))

static inline size_t kp_origin_kernel_words(KpOrigin origin)
{
    return origin.is_narrow ? (origin.n_kernel_callers + 1U) / 2 : origin.n_kernel_callers;
}

typedef struct {
    KpSink sink;
    /* What it keeps of the stream beside the samples. */
    KpTotals *totals;
    KpRecordIndex *record_index;
    KpNotes *notes;

    /* The rest is for profile.c, which sums, symbolize-profile.c and processes.c. */
    KpProfileFilter filter;
    KpDetail detail;
    KpResolver *resolver;
    GError *error; /* The filter does not fit the run, or the sums are too large. */
    uint8_t event;
    GArray *counted_as; /* uint32_t by thread: the thread that its samples go to, plus one; or 0. */
    GHashTable *first_of_role;
    GArray *sampled; /* KpTimeRange by the thread that samples go to: when it had them. */

    KpInterner origins;
    KpWeightTable weights; /* By origin, step and address. */
    size_t max_bytes;      /* Of those two. */
    unsigned step_bits; /* A group of weights has the step in these bits, and the origin above. */

    bool has_gap;
    bool had_samples;
    uint64_t n_strays; /* Samples of threads that had no record. */
    uint64_t event_samples[UINT8_MAX + 1];
} KpProfile;

/* The filter's lists and `resolver` must outlive it. It gives `resolver` every record. */
KpProfile *kp_profile_new(const KpProfileFilter *filter, KpDetail detail, KpResolver *resolver);
/* Whether the filter lets it through, for another sink that is fed after this one. */
bool kp_profile_accepts(const KpProfile *profile, const KpSample *sample);
/* Whether the filter takes in this VM. */
bool kp_profile_wants_vm(const KpProfile *profile, const KpVmRecord *vm);
/* Fails if the filter names a VM that the stream did not have. */
bool kp_profile_check_domains(const KpProfile *profile, GError **error);
/* Fails if the filter names a VM or an event that the stream did not have. */
KpNamedProfile *kp_profile_name(KpProfile *profile, GError **error);
/* The same for a profile that has had its last record. It frees the sums by address on the way. */
KpNamedProfile *kp_profile_name_once(KpProfile *profile, GError **error);
/* Forgets samples and times, and keeps who is who, as between two screens. */
void kp_profile_reset(KpProfile *profile);
void kp_profile_free(KpProfile *profile);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpProfile, kp_profile_free)

/* A copy that lasts as long as `named`, the same for equal texts; NULL for an empty one. */
const char *kp_named_intern(const KpNamedProfile *named, const char *text);
void kp_named_profile_free(KpNamedProfile *named);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpNamedProfile, kp_named_profile_free)
