#include "src/profile/profile.h"

#include "base/error.h"
#include "base/program-address.h"
#include "base/text.h"

#define MAX_GIB 4

bool kp_profile_wants_vm(const KpProfile *profile, const KpVmRecord *vm)
{
    return profile->filter.domains
               ? kp_record_index_any_means(profile->record_index, profile->filter.domains, vm)
               : vm->selected;
}

bool kp_vcpus_include(const GArray *vcpus, const KpThreadRecord *thread)
{
    for (unsigned i = 0; vcpus && thread->role == KP_ROLE__VCPU && i < vcpus->len; i++)
        if (g_array_index(vcpus, uint32_t, i) == thread->vcpu)
            return true;
    return !vcpus;
}

static inline bool wants_moment(const KpProfile *profile, const KpSample *sample)
{
    bool in_host = sample->mode == KP_MODE_HOST_KERNEL || sample->mode == KP_MODE_HOST_USER;

    return sample->time_ns >= profile->totals->range.from_ns &&
           sample->time_ns < profile->totals->range.to_ns &&
           (!profile->filter.guest_only || kp_mode_is_guest(sample->mode)) &&
           (!profile->filter.host_only || in_host);
}

bool kp_profile_accepts(const KpProfile *profile, const KpSample *sample)
{
    const KpThreadRecord *thread = kp_record_index_thread(profile->record_index, sample->thread);

    return thread && sample->event == profile->event && wants_moment(profile, sample) &&
           kp_vcpus_include(profile->filter.vcpus, thread) &&
           kp_profile_wants_vm(profile, kp_record_index_vm(profile->record_index, thread->vm));
}

#define MAX_KEY_WORDS (KP_ORIGIN_WORDS + 2 * KP_MAX_CALLERS)

/* Samples on their way into the tables, which are fastest with many at a time. */
typedef struct {
    KpWeightEntry entries[256];
    uint8_t steps[256]; /* By entry. */
    size_t n_entries;
    KpInternRequest requests[KP_INTERN_AT_ONCE];
    size_t n_requests;
    uint64_t keys[KP_INTERN_AT_ONCE * MAX_KEY_WORDS];
    size_t n_key_words;
} Pending;

static void intern_pending(KpProfile *profile, Pending *pending)
{
    kp_interner_add_all(&profile->origins, pending->requests, pending->n_requests);
    pending->n_requests = pending->n_key_words = 0;
}

static void add_pending(KpProfile *profile, Pending *pending)
{
    intern_pending(profile, pending);
    for (size_t i = 0; profile->step_bits && i < pending->n_entries; i++)
        pending->entries[i].group =
            pending->entries[i].group << profile->step_bits | pending->steps[i];
    kp_weights_add(&profile->weights, pending->entries, pending->n_entries);
    pending->n_entries = 0;
}

/* Puts the lower halves of the callers into `words`. False if an upper half is not `high`. */
static bool narrow(const uint64_t *callers, size_t n_callers, uint32_t high, uint64_t *words)
{
    uint64_t base = (uint64_t)high << 32, strays = 0;

    for (size_t i = 0; i < n_callers; i += 2) {
        uint64_t first = callers[i] ^ base, second = i + 1 < n_callers ? callers[i + 1] ^ base : 0;

        strays |= first | second;
        words[i / 2] = first | second << 32;
    }
    return n_callers && !(strays >> 32);
}

/* The origin's number reaches the entry before that is added. */
static void request_origin(KpProfile *profile, Pending *pending, KpOrigin origin,
                           const KpSample *sample, KpWeightEntry *entry)
{
    uint64_t *key = pending->keys + pending->n_key_words;
    size_t n_kernel = profile->filter.no_kernel_callers ? 0 : sample->n_kernel_callers;
    size_t n_user = profile->filter.no_user_callers ? 0 : sample->n_user_callers;

    origin.n_kernel_callers = n_kernel;
    origin.is_narrow =
        narrow(sample->kernel_callers, n_kernel, origin.address_high, key + KP_ORIGIN_WORDS);
    memcpy(key, origin.words, sizeof(origin));
    if (n_kernel && !origin.is_narrow)
        memcpy(key + KP_ORIGIN_WORDS, sample->kernel_callers, n_kernel * sizeof(*key));

    size_t n_words = KP_ORIGIN_WORDS + kp_origin_kernel_words(origin) + n_user;
    if (n_user)
        memcpy(key + n_words - n_user, sample->user_callers, n_user * sizeof(*key));
    pending->n_key_words += n_words;
    pending->requests[pending->n_requests++] = (KpInternRequest){key, n_words, &entry->group};
    if (pending->n_requests == KP_INTERN_AT_ONCE)
        intern_pending(profile, pending);
}

static inline bool is_counted(KpProfile *profile, const KpSample *sample)
{
    if (!wants_moment(profile, sample))
        return false;
    if (sample->thread >= profile->counted_as->len ||
        !g_array_index(profile->counted_as, uint32_t, sample->thread)) {
        profile->n_strays++;
        return false;
    }
    profile->event_samples[sample->event]++;
    return sample->event == profile->event;
}

static bool has_room(KpProfile *profile, size_t n_samples)
{
    size_t size_bytes = profile->origins.n_words * sizeof(uint64_t) + profile->weights.size_bytes;
    uint32_t max_origins = UINT32_MAX >> profile->step_bits;

    if (profile->origins.count + n_samples > max_origins)
        return kp_fail(&profile->error, KP_ERROR_LIMIT,
                       "there are over %u distinct stacks\nReport a part at a time, with --time.",
                       max_origins);
    return size_bytes <= profile->max_bytes ||
           kp_fail(&profile->error, KP_ERROR_LIMIT,
                   "the distinct stacks and addresses take over %d GiB\n"
                   "Report a part at a time, with --time.",
                   MAX_GIB);
}

/* Whether they differ only in time, period, callers and the lower half of the address. */
static inline bool are_alike(const KpSample *a, const KpSample *b)
{
    return memcmp(&a->thread, &b->thread,
                  offsetof(KpSample, stack_complete) + 1 - offsetof(KpSample, thread)) == 0 &&
           (a->address ^ b->address) >> 32 == 0;
}

/* Adds the samples after `first` that are counted as it was, and returns their number. */
static size_t add_alike(KpProfile *profile, Pending *pending, const KpSample *first,
                        const KpSample *end, uint32_t address_mask)
{
    const KpTimeRange range = profile->totals->range;
    KpWeightEntry *entries = &pending->entries[pending->n_entries - 1];
    size_t most =
        MIN((size_t)(end - first) - 1, G_N_ELEMENTS(pending->entries) - pending->n_entries);
    size_t count = 0;

    for (const KpSample *next = first + 1;
         count < most && are_alike(first, next) && next->time_ns >= range.from_ns &&
         next->time_ns < range.to_ns;
         next++)
        entries[++count] =
            (KpWeightEntry){next->address & address_mask, entries->group, 1, next->period};
    pending->n_entries += count;
    profile->event_samples[first->event] += count;
    return count;
}

static void on_samples(KpSink *sink, const KpSample *samples, size_t n_samples)
{
    KpProfile *profile = (KpProfile *)sink;
    Pending pending;
    /* Most samples without callers have the origin of the one before. */
    KpOrigin last = {.mode = KP_N_MODES};
    uint32_t last_id = 0;

    if (profile->error || !has_room(profile, n_samples))
        return;
    profile->had_samples = true;
    pending.n_entries = pending.n_requests = pending.n_key_words = 0;
    for (const KpSample *sample = samples; sample < samples + n_samples; sample++) {
        if (!is_counted(profile, sample))
            continue;

        /* Nothing names an address of a guest's process, which would only fill the table. */
        uint64_t mask =
            sample->mode == KP_MODE_GUEST_USER && !kp_is_program_address(sample->address)
                ? 0
                : UINT64_MAX;
        uint64_t address = sample->address & mask;
        uint32_t thread = g_array_index(profile->counted_as, uint32_t, sample->thread) - 1;
        KpOrigin origin = {{thread, sample->context, false, sample->stack_complete, address >> 32,
                            sample->boot, sample->mode}};
        uint64_t first_ns = sample->time_ns;

        if (profile->step_bits)
            pending.steps[pending.n_entries] =
                kp_step_at(profile->filter.step_bounds, sample->time_ns);
        KpWeightEntry *entry = &pending.entries[pending.n_entries++];

        *entry = (KpWeightEntry){(uint32_t)address, last_id, 1, sample->period};
        if (profile->detail & KP_DETAIL_STACKS &&
            (sample->n_kernel_callers | sample->n_user_callers)) {
            request_origin(profile, &pending, origin, sample, entry);
        } else {
            if (origin.words[0] != last.words[0] || origin.words[1] != last.words[1]) {
                last = origin;
                entry->group = last_id =
                    kp_interner_add(&profile->origins, last.words, KP_ORIGIN_WORDS);
            }
            if (!profile->step_bits)
                sample += add_alike(profile, &pending, sample, samples + n_samples, (uint32_t)mask);
        }
        kp_time_range_widen(&g_array_index(profile->sampled, KpTimeRange, thread),
                            (KpTimeRange){first_ns, sample->time_ns + 1});
        if (pending.n_entries == G_N_ELEMENTS(pending.entries))
            add_pending(profile, &pending);
    }
    add_pending(profile, &pending);
}

static bool choose_event(KpProfile *profile, const KpRunRecord *run, GError **error)
{
    const char *wanted = profile->filter.event;
    g_autoptr(GString) known = g_string_new(NULL);

    /* perf's dummy event only tracks processes. */
    profile->event = profile->filter.default_event;
    while (profile->event + 1U < MIN(run->n_events, UINT8_MAX + 1) &&
           g_str_has_prefix(run->events[profile->event], "dummy"))
        profile->event++;
    for (size_t i = 0; wanted && i < MIN(run->n_events, UINT8_MAX + 1); i++) {
        g_auto(GStrv) halves = g_strsplit(run->events[i], " + ", -1);

        profile->event = i;
        if (g_str_equal(run->events[i], wanted) || g_strv_contains((const char **)halves, wanted))
            return true;
        g_string_append_printf(known, "%s%s", i ? ", " : "", run->events[i]);
    }
    if (!wanted)
        return true;
    return kp_fail(error, KP_ERROR_NOT_FOUND, "event '%s' was not recorded\nGive one of: %s.",
                   kp_shown(wanted), kp_shown(known->str));
}

static void add_thread(KpProfile *profile, const KpThreadRecord *thread)
{
    void *role = GSIZE_TO_POINTER((uint64_t)thread->vm << 32 | (uint32_t)thread->role);
    uint32_t counted_as = thread->thread + 1;

    if (!kp_record_index_thread(profile->record_index, thread->thread))
        return;
    if (!(profile->detail & KP_DETAIL_THREADS)) {
        uint32_t first = GPOINTER_TO_UINT(g_hash_table_lookup(profile->first_of_role, role));

        /* In a perf.data file, a thread can turn out to be a vCPU after all. */
        if (first && kp_record_index_thread(profile->record_index, first - 1)->role == thread->role)
            counted_as = first;
        g_hash_table_insert(profile->first_of_role, role, GUINT_TO_POINTER(counted_as));
    }
    if (thread->thread >= profile->counted_as->len)
        g_array_set_size(profile->counted_as, thread->thread + 1);
    g_array_set_size(profile->sampled, profile->counted_as->len);
    g_array_index(profile->counted_as, uint32_t, thread->thread) = counted_as;
}

static void on_record(KpSink *sink, const KpRecord *record)
{
    KpProfile *profile = (KpProfile *)sink;

    kp_record_index_add(profile->record_index, record);
    kp_sink_record(&profile->totals->sink, record);
    if (profile->resolver)
        kp_resolver_add(profile->resolver, record);
    switch (record->kind_case) {
    case KP_RECORD__KIND_RUN:
        g_clear_error(&profile->error);
        choose_event(profile, record->run, &profile->error);
        break;
    case KP_RECORD__KIND_THREAD:
        add_thread(profile, record->thread);
        break;
    case KP_RECORD__KIND_LOSS:
        profile->has_gap |= record->loss->has_gap;
        break;
    case KP_RECORD__KIND_NOTE:
        kp_notes_add(profile->notes, record->note);
        break;
    default:
        break;
    }
}

static guint hash_role(const void *role)
{
    return (guint)kp_hash_mix(GPOINTER_TO_SIZE(role), 0);
}

KpProfile *kp_profile_new(const KpProfileFilter *filter, KpDetail detail, KpResolver *resolver)
{
    KpTotalsOptions totals = filter->totals;

    totals.domains = filter->domains;
    return KP_NEW((KpProfile){
        .sink = {on_record, filter->no_samples ? NULL : on_samples},
        .filter = *filter,
        .detail = detail | (filter->vcpus ? KP_DETAIL_THREADS : 0),
        .resolver = resolver,
        .record_index = kp_record_index_new(),
        .totals = kp_totals_new(totals),
        .max_bytes = (size_t)MAX_GIB << 30,
        .step_bits = detail & KP_DETAIL_STEPS ? g_bit_storage(filter->step_bounds->len | 1) : 0,
        .counted_as = g_array_new(FALSE, TRUE, sizeof(uint32_t)),
        .first_of_role = g_hash_table_new(hash_role, NULL),
        .sampled = g_array_new(FALSE, TRUE, sizeof(KpTimeRange)),
        .notes = kp_notes_new(NULL),
    });
}

void kp_profile_reset(KpProfile *profile)
{
    kp_interner_clear(&profile->origins);
    kp_weights_clear(&profile->weights);
    kp_totals_reset(profile->totals);
    profile->n_strays = 0;
    memset(profile->event_samples, 0, sizeof(profile->event_samples));
}

void kp_profile_free(KpProfile *profile)
{
    kp_profile_reset(profile);
    kp_record_index_free(profile->record_index);
    g_clear_error(&profile->error);
    g_array_unref(profile->counted_as);
    g_array_unref(profile->sampled);
    g_hash_table_unref(profile->first_of_role);
    kp_notes_free(profile->notes);
    kp_totals_free(profile->totals);
    g_free(profile);
}

static bool check_domain(const KpRecordIndex *record_index, const char *domain, GError **error)
{
    g_autoptr(GString) known = g_string_new(NULL);

    KP_EACH_POINTER (const KpVmRecord, vm, record_index->vms) {

        if (vm && kp_vm_record_matches(vm, domain))
            return kp_record_index_check_word(record_index, domain, KP_WORD_NAME, error);
        if (vm && vm->selected && known->len < 200)
            g_string_append_printf(known, "%s%s", known->len ? ", " : "", vm->name);
    }

    const char *nearest = kp_record_index_suggest(record_index, domain);
    if (nearest)
        return kp_fail(error, KP_ERROR_NOT_FOUND, "no VM '%s' was recorded\nDid you mean '%s'?",
                       kp_shown(domain), kp_shown(nearest));
    return kp_fail(error, KP_ERROR_NOT_FOUND, "no VM '%s' was recorded\nGive one that was: %s.",
                   kp_shown(domain), kp_shown(known->str));
}

bool kp_profile_check_domains(const KpProfile *profile, GError **error)
{
    for (char **domain = profile->filter.domains; domain && *domain; domain++)
        if (!check_domain(profile->record_index, *domain, error))
            return false;
    return true;
}
