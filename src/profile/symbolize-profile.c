/* src/profile/symbolize-profile.c: turns a profile's sums by address into stacks of named frames.
 */
#include "src/profile/profile.h"

#include <malloc.h>

#include "base/error.h"
#include "base/hash.h"
#include "base/program-address.h"
#include "base/units.h"
#include "src/profile/complete-stacks.h"
#include "src/profile/processes.h"
#include "src/profile/unnamed-programs.h"

#define UNWANTED UINT32_MAX
#define RECENT_BITS 10
#define NAMED_AT_ONCE 65536
#define FRAMES_IN_BLOCK 256
#define MANY_TRUNKS 10000
#define VM_GROUPS 2048
#define ORIGINS_FREED_AT_ONCE 16384

/* What all addresses of one origin share. */
typedef struct {
    uint32_t trunk; /* UNWANTED if the filter rules it out. */
    KpSpace space;
    uint32_t address_high;
    const char *guest_file;
} Branch;

/* All of a stack but its last frame. As a key, it ends with the word that has its last caller. */
typedef union {
    struct {
        uint32_t thread;
        uint32_t context;
        uint8_t mode;
        bool complete;
        uint16_t n_frames;
        uint32_t frames[2 * KP_MAX_CALLERS + 3];
    };
    uint64_t words[KP_MAX_CALLERS + 3];
} Trunk;

typedef struct {
    KpProfile *profile;
    KpNamedProfile *named;
    KpInterner frames;
    KpInterner trunks;
    KpWeightTable stacks; /* By trunk and last frame. */
    KpWeightTable parts;  /* The same for each step, whose bits are as in the profile's weights. */
    Branch *branches;     /* By origin. */
    const KpFrame *recent[1 << RECENT_BITS];
} Naming;

static uint64_t space_word(KpSpace space)
{
    return (uint64_t)space.vm << 32 | (uint64_t)space.boot << 16 | space.mode;
}

static void keep_frame(GPtrArray *frames, KpFrame frame)
{
    KpFrame *place = frames->len % FRAMES_IN_BLOCK ? (KpFrame *)frames->pdata[frames->len - 1] + 1
                                                   : g_new(KpFrame, FRAMES_IN_BLOCK);

    *place = frame;
    g_ptr_array_add(frames, place);
}

static uint32_t frame_index(Naming *naming, KpFrame frame)
{
    uint64_t key[] = {space_word(frame.space) | frame.kind << 8, frame.address,
                      (uintptr_t)frame.name.symbol, (uintptr_t)frame.name.module};
    /* An exact address implies its name, unless a context gave the file. There can be millions. */
    bool is_implied = naming->profile->detail & KP_DETAIL_ADDRESSES &&
                      frame.kind == KP_FRAME_CODE && frame.space.mode != KP_MODE_GUEST_USER;

    frame.index = kp_interner_add(&naming->frames, key, is_implied ? 2 : G_N_ELEMENTS(key));
    if (frame.index == naming->named->frames->len)
        keep_frame(naming->named->frames, frame);
    return frame.index;
}

static uint32_t code_frame(Naming *naming, KpSpace space, uint64_t address, const char *guest_file)
{
    KpFrame frame = {.space = space};

    /* Older recordings have a guest's user code as its process had it, and the file in the context.
     */
    if (space.mode == KP_MODE_GUEST_USER && !kp_is_program_address(address))
        frame.name.module = guest_file;
    else if (address && space.mode != KP_MODE_UNKNOWN)
        frame.name = kp_resolver_lookup(naming->profile->resolver, space, address);
    if (naming->profile->detail & KP_DETAIL_ADDRESSES)
        frame.address = address;
    else if (frame.name.symbol)
        frame.address = frame.name.start;

    /* The addresses of one function come close together. */
    const KpFrame **recent =
        &naming->recent[kp_hash_mix(frame.address, space.vm) >> (64 - RECENT_BITS)];
    if (!*recent || (*recent)->address != frame.address ||
        (*recent)->name.symbol != frame.name.symbol ||
        (*recent)->name.module != frame.name.module ||
        space_word((*recent)->space) != space_word(space)) {
        uint32_t index = frame_index(naming, frame);

        *recent = naming->named->frames->pdata[index];
    }
    return (*recent)->index;
}

const char *kp_named_intern(const KpNamedProfile *named, const char *text)
{
    return *text ? kp_text_set_add(named->strings, text) : NULL;
}

static KpSpace space_of(uint32_t vm, uint16_t boot, KpMode mode)
{
    return (KpSpace){vm, mode == KP_MODE_GUEST_KERNEL ? boot : 0, mode};
}

static size_t add_exit_frames(Naming *naming, KpSpace space, const KpContextRecord *context,
                              uint32_t *frames)
{
    KpSpace guest = space_of(space.vm, space.boot, kp_guest_mode(context->exit_address, true));
    size_t n_frames = 0;

    if (context->exit_address)
        frames[n_frames++] = code_frame(naming, guest, context->exit_address,
                                        kp_named_intern(naming->named, context->guest_file));
    frames[n_frames++] =
        frame_index(naming, (KpFrame){
                                .name = {kp_named_intern(naming->named, context->exit_reason)},
                                .space = {space.vm, 0, KP_MODE_HOST_KERNEL},
                                .kind = KP_FRAME_EXIT,
                            });
    return n_frames;
}

static uint64_t kernel_caller(KpOrigin origin, const uint64_t *words, size_t i)
{
    if (!origin.is_narrow)
        return words[i];
    return (uint64_t)origin.address_high << 32 | (uint32_t)(words[i / 2] >> i % 2 * 32);
}

static uint32_t name_trunk(Naming *naming, uint32_t vm, const uint64_t *key, size_t n_words)
{
    Trunk trunk;
    KpOrigin origin = {.words = {key[0], key[1]}};
    const KpContextRecord *context =
        kp_record_index_context(naming->profile->record_index, origin.context);
    bool in_guest = kp_mode_is_guest(origin.mode);
    KpSpace kernel =
        space_of(vm, origin.boot, in_guest ? KP_MODE_GUEST_KERNEL : KP_MODE_HOST_KERNEL);
    KpSpace user = space_of(vm, origin.boot, in_guest ? KP_MODE_GUEST_USER : KP_MODE_HOST_USER);
    size_t length = 0;

    if (naming->profile->detail & KP_DETAIL_STACKS && !in_guest && context && *context->exit_reason)
        length = add_exit_frames(naming, (KpSpace){vm, origin.boot}, context, trunk.frames);
    for (size_t i = n_words; i-- > KP_ORIGIN_WORDS + kp_origin_kernel_words(origin);)
        trunk.frames[length++] = code_frame(naming, user, kp_caller_site(key[i]), NULL);
    for (size_t i = origin.n_kernel_callers; i-- > 0;)
        trunk.frames[length++] = code_frame(
            naming, kernel, kp_caller_site(kernel_caller(origin, key + KP_ORIGIN_WORDS, i)), NULL);
    trunk.thread = origin.thread;
    trunk.context = origin.context;
    trunk.mode = origin.mode;
    trunk.complete = origin.complete;
    trunk.n_frames = length;
    /* This fills the last word, if the frames end in its middle. */
    trunk.frames[length] = 0;
    return kp_interner_add(&naming->trunks, trunk.words,
                           (offsetof(Trunk, frames) + (length + 1) * sizeof(uint32_t)) /
                               sizeof(uint64_t));
}

static void get_trunk(const Naming *naming, uint32_t id, Trunk *trunk)
{
    size_t n_words = 0;
    const uint64_t *words = kp_interner_get(&naming->trunks, id, &n_words);

    memcpy(trunk->words, words, n_words * sizeof(*words));
}

static KpOrigin origin_of(const KpInterner *interner, uint32_t id)
{
    size_t n_words = 0;
    const uint64_t *key = kp_interner_get(interner, id, &n_words);

    return (KpOrigin){.words = {key[0], key[1]}};
}

static void find_branches(Naming *naming)
{
    KpProfile *profile = naming->profile;

    for (uint32_t id = 0; id < profile->origins.count; id++) {
        KpOrigin origin = origin_of(&profile->origins, id);
        const KpThreadRecord *thread = kp_record_index_thread(profile->record_index, origin.thread);
        const KpContextRecord *context =
            kp_record_index_context(profile->record_index, origin.context);
        bool wanted =
            kp_vcpus_include(profile->filter.vcpus, thread) &&
            kp_profile_wants_vm(profile, kp_record_index_vm(profile->record_index, thread->vm));

        naming->branches[id] = (Branch){
            .trunk = wanted ? 0 : UNWANTED,
            .space = space_of(thread->vm, origin.boot, origin.mode),
            .address_high = origin.address_high,
            .guest_file = context ? kp_named_intern(naming->named, context->guest_file) : NULL,
        };
    }
}

static uint64_t address_of(const Branch *branch, const KpWeightEntry *entry)
{
    return (uint64_t)branch->address_high << 32 | entry->key;
}

/* Enough to find a KASLR offset, or to see that a file is from another boot. */
#define MAX_EVIDENCE 65536

typedef struct {
    KpSpace space;
    GArray *addresses; /* NULL if none is wanted. */
} Evidence;

static void weigh_evidence(Naming *naming)
{
    KpProfile *profile = naming->profile;
    g_auto(KpInterner) spaces = {0};
    g_autoptr(GArray) evidence = g_array_new(FALSE, FALSE, sizeof(Evidence));
    g_autofree GArray **by_origin = g_new0(GArray *, profile->origins.count + 1);
    size_t room = 0;

    for (uint32_t id = 0; id < profile->origins.count; id++) {
        Evidence found = {naming->branches[id].space};

        if (found.space.mode != KP_MODE_GUEST_KERNEL || naming->branches[id].trunk == UNWANTED)
            continue;
        uint32_t index = kp_interner_add(&spaces, (uint64_t[]){space_word(found.space)}, 1);
        if (index == evidence->len) {
            if (kp_resolver_needs_samples(profile->resolver, found.space))
                found.addresses = g_array_new(FALSE, FALSE, sizeof(uint64_t));
            room += found.addresses ? MAX_EVIDENCE : 0;
            g_array_append_val(evidence, found);
        }
        by_origin[id] = g_array_index(evidence, Evidence, index).addresses;
    }

    g_auto(KpInterner) seen = {0};
    KpWeightCursor cursor = {0};
    for (const KpWeightEntry *entry;
         room && (entry = kp_weights_next(&profile->weights, &cursor));) {
        uint32_t origin = entry->group >> profile->step_bits;
        GArray *addresses = by_origin[origin];
        uint64_t address = address_of(&naming->branches[origin], entry);
        uint32_t n_seen = seen.count;

        if (addresses && addresses->len < MAX_EVIDENCE && address &&
            kp_interner_add(&seen, (uint64_t[]){(uintptr_t)addresses, address}, 2) == n_seen) {
            g_array_append_val(addresses, address);
            room--;
        }
    }
    KP_EACH (Evidence, each, evidence) {
        g_autoptr(GArray) addresses = each->addresses;

        if (addresses)
            kp_resolver_fit_to_samples(profile->resolver, each->space, (uint64_t *)addresses->data,
                                       addresses->len);
    }
}

/* It goes backwards, so that the origins can shrink while the trunks grow. */
static void name_trunks(Naming *naming, bool keeps_origins)
{
    KpProfile *profile = naming->profile;

    for (uint32_t id = profile->origins.count; id-- > 0;) {
        Branch *branch = &naming->branches[id];
        size_t n_words = 0;
        const uint64_t *key = kp_interner_get(&profile->origins, id, &n_words);

        if (branch->trunk != UNWANTED)
            branch->trunk = name_trunk(naming, branch->space.vm, key, n_words);
        if (!keeps_origins && id % ORIGINS_FREED_AT_ONCE == 0)
            kp_interner_truncate(&profile->origins, id);
    }
}

static void name_entry(Naming *naming, KpWeightEntry *entry)
{
    unsigned step_bits = naming->profile->step_bits;
    const Branch *branch = &naming->branches[entry->group >> step_bits];

    entry->key = code_frame(naming, branch->space, address_of(branch, entry), branch->guest_file);
    entry->group = branch->trunk << step_bits | (entry->group & ((1U << step_bits) - 1));
}

/* It sorts them by VM, so that names stay in the CPU's cache. `entries` has room for a copy. */
static void name_entries(Naming *naming, KpWeightEntry *entries, const uint32_t *vms, size_t count)
{
    uint32_t next[VM_GROUPS + 1] = {0};
    KpWeightEntry *sorted = entries + count;

    for (size_t i = 0; i < count; i++)
        next[vms[i] % VM_GROUPS + 1]++;
    for (size_t i = 1; i < VM_GROUPS; i++)
        next[i] += next[i - 1];
    for (size_t i = 0; i < count; i++)
        sorted[next[vms[i] % VM_GROUPS]++] = entries[i];
    for (size_t i = 0; i < count; i++)
        name_entry(naming, &sorted[i]);
    kp_weights_add(naming->profile->step_bits ? &naming->parts : &naming->stacks, sorted, count);
}

static void sum_by_name(Naming *naming, bool keeps_weights)
{
    KpProfile *profile = naming->profile;
    unsigned step_bits = profile->step_bits;
    g_autofree KpWeightEntry *entries = g_new(KpWeightEntry, 2 * NAMED_AT_ONCE);
    g_autofree uint32_t *vms = g_new(uint32_t, NAMED_AT_ONCE);
    const KpWeightEntry *entry = NULL;
    size_t count = 0;

    for (KpWeightCursor cursor = {.frees = !keeps_weights};
         (entry = kp_weights_next(&profile->weights, &cursor));) {
        const Branch *branch = &naming->branches[entry->group >> step_bits];

        entries[count] = *entry;
        vms[count] = branch->space.vm;
        count += branch->trunk != UNWANTED;
        if (count == NAMED_AT_ONCE) {
            name_entries(naming, entries, vms, count);
            count = 0;
        }
    }
    name_entries(naming, entries, vms, count);
}

static void sum_steps(Naming *naming)
{
    unsigned step_bits = naming->profile->step_bits;
    const KpWeightEntry *entry = NULL;

    for (KpWeightCursor cursor = {0}; (entry = kp_weights_next(&naming->parts, &cursor));) {
        KpWeightEntry whole = {entry->key, entry->group >> step_bits, entry->samples,
                               entry->weight};

        kp_weights_add(&naming->stacks, &whole, 1);
    }
}

static KpStack make_stack(const Naming *naming, const KpWeightEntry *entry, const uint32_t *places,
                          size_t *frames_at)
{
    const KpRecordIndex *record_index = naming->profile->record_index;
    Trunk trunk;

    get_trunk(naming, entry->group, &trunk);

    uint32_t vm = kp_record_index_thread(record_index, trunk.thread)->vm;
    uint32_t *frames = naming->named->stack_frames + frames_at[places[vm]];
    frames_at[places[vm]] += trunk.n_frames + 1U;
    memcpy(frames, trunk.frames, trunk.n_frames * sizeof(*frames));
    frames[trunk.n_frames] = entry->key;
    return (KpStack){
        .vm = vm,
        .thread = trunk.thread,
        .context = kp_record_index_context(record_index, trunk.context),
        .mode = trunk.mode,
        .complete = trunk.complete,
        .frames = frames,
        .n_frames = trunk.n_frames + 1,
        .samples = entry->samples,
        .weight = entry->weight,
    };
}

static uint32_t stack_number(KpInterner *numbers, uint32_t trunk, uint32_t leaf)
{
    return kp_interner_add(numbers, (uint64_t[]){(uint64_t)trunk << 32 | leaf}, 1);
}

/* `stored` has each KpStack by its stack_number(). */
static void store_parts(Naming *naming, const uint32_t *places, KpInterner *numbers,
                        const GPtrArray *stored)
{
    unsigned step_bits = naming->profile->step_bits;
    KpWeightCursor cursor = {0};

    for (const KpWeightEntry *entry; (entry = kp_weights_next(&naming->parts, &cursor));) {
        const KpStack *stack =
            stored->pdata[stack_number(numbers, entry->group >> step_bits, entry->key)];
        KpVmProfile *vm = &g_array_index(naming->named->vms, KpVmProfile, places[stack->vm]);
        uint32_t step = entry->group & ((1U << step_bits) - 1);

        if (!vm->steps)
            vm->steps = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
        while (vm->steps->len <= step)
            g_ptr_array_add(vm->steps, g_array_new(FALSE, FALSE, sizeof(KpStackPart)));
        GArray *parts = vm->steps->pdata[step];
        KP_APPEND(parts, (KpStackPart){stack - vm->stacks, entry->samples, entry->weight});
    }
}

/* Lays the stacks out VM by VM. `places` has each VM's place in the list, by its index. */
static void store_stacks(Naming *naming, const uint32_t *places)
{
    KpVmProfile *vms = (KpVmProfile *)naming->named->vms->data;
    KpNamedProfile *named = naming->named;
    g_auto(KpInterner) numbers = {0};
    g_autoptr(GPtrArray) stored = g_ptr_array_new();
    /* Each VM's count of frames, and then where its next one goes. */
    g_autofree size_t *frames_at = g_new0(size_t, named->vms->len + 1);
    const KpWeightEntry *entry = NULL;
    size_t n_stacks = 0;
    size_t n_frames = 0;

    for (KpWeightCursor cursor = {0}; (entry = kp_weights_next(&naming->stacks, &cursor));) {
        Trunk trunk;

        get_trunk(naming, entry->group, &trunk);
        uint32_t place = places[kp_record_index_thread(named->record_index, trunk.thread)->vm];
        vms[place].n_stacks++;
        frames_at[place] += trunk.n_frames + 1U;
        n_stacks++;
    }
    KpStack *next = named->stacks = g_new(KpStack, n_stacks + 1);
    for (uint32_t i = 0; i < named->vms->len; i++) {
        vms[i].stacks = next;
        next += vms[i].n_stacks;
        vms[i].n_stacks = 0;
        n_frames += frames_at[i];
        frames_at[i] = n_frames - frames_at[i];
    }
    named->stack_frames = g_new(uint32_t, n_frames + 1);
    for (KpWeightCursor cursor = {0}; (entry = kp_weights_next(&naming->stacks, &cursor));) {
        KpStack stack = make_stack(naming, entry, places, frames_at);
        KpVmProfile *vm = &vms[places[stack.vm]];
        KpStack *place = &named->stacks[vm->stacks - named->stacks + vm->n_stacks++];

        *place = stack;
        vm->samples[stack.mode] += stack.samples;
        vm->weights[stack.mode] += stack.weight;
        vm->weight += stack.weight;
        if (naming->profile->step_bits) {
            stack_number(&numbers, entry->group, entry->key);
            g_ptr_array_add(stored, place);
        }
    }
    kp_interner_clear(&naming->trunks);
    kp_weights_clear(&naming->stacks);
    store_parts(naming, places, &numbers, stored);
    kp_weights_clear(&naming->parts);
}

static void add_notes_about(const KpProfile *profile, uint32_t vm, KpNotes *notes)
{
    for (size_t i = 0; i < profile->notes->count; i++) {
        const KpNoteRecord *note = profile->notes->all[i];

        if (kp_note_vm(note) == vm && !kp_resolver_is_outdated(profile->resolver, note))
            kp_notes_add(notes, note);
    }
}

static void clear_vm_profile(void *vm)
{
    kp_notes_free(((KpVmProfile *)vm)->notes);
    g_clear_pointer(&((KpVmProfile *)vm)->steps, g_ptr_array_unref);
}

static int heaviest_first(const void *left, const void *right)
{
    const KpVmProfile *a = left;
    const KpVmProfile *b = right;

    return KP_COMPARE(b->weight, a->weight) ?: strcmp(a->record->name, b->record->name);
}

/*
 * `latest` has one more than the place of the last VM with each UUID, or else with each name.
 * `joined` has the same for each KpVmTotals.
 */
static uint32_t place_vm(Naming *naming, GHashTable *latest, GHashTable *joined,
                         const KpVmRecord *record)
{
    GArray *vms = naming->named->vms;
    char *key = kp_vm_identity(record);
    KpVmTotals *totals = kp_totals_vm(naming->profile->totals, record->vm);
    uint32_t found = totals ? GPOINTER_TO_UINT(g_hash_table_lookup(joined, totals)) : 0;
    uint32_t last = GPOINTER_TO_UINT(g_hash_table_lookup(latest, key));
    const KpVmRecord *earlier = last ? g_array_index(vms, KpVmProfile, last - 1).record : NULL;

    /* The totals lack a process that started after the range of time. */
    if (!found && earlier &&
        (totals ? naming->profile->filter.joins_overlaps && kp_vm_is_twin(earlier, record)
                : kp_vm_is_restart(earlier, record)))
        found = last;
    if (!found) {
        g_array_append_vals(vms, &(KpVmProfile){record, .notes = kp_notes_new(NULL)}, 1);
        g_hash_table_insert(latest, key, GUINT_TO_POINTER(found = vms->len));
    }
    if (totals) {
        g_array_index(vms, KpVmProfile, found - 1).record = totals->record;
        g_hash_table_insert(joined, totals, GUINT_TO_POINTER(found));
    }
    return found - 1;
}

static void list_vms(Naming *naming)
{
    KpProfile *profile = naming->profile;
    uint32_t n_vms = profile->record_index->vms->len;
    g_autofree uint32_t *places = g_new0(uint32_t, n_vms + 1);
    g_autoptr(GHashTable) latest = g_hash_table_new(kp_text_hash, g_str_equal);
    g_autoptr(GHashTable) joined = g_hash_table_new(NULL, NULL);

    for (uint32_t i = 0; i < n_vms; i++) {
        const KpVmRecord *record = kp_record_index_vm(profile->record_index, i);

        if (!record || !kp_profile_wants_vm(profile, record))
            continue;
        places[i] = place_vm(naming, latest, joined, record);

        KpNotes *notes = g_array_index(naming->named->vms, KpVmProfile, places[i]).notes;
        add_notes_about(profile, i, notes);
        kp_resolver_explain(profile->resolver, i, &notes->sink);
    }
    kp_sum_processes(profile, naming->named, places);
    store_stacks(naming, places);
    g_array_sort(naming->named->vms, heaviest_first);
}

static KpNamedProfile *describe_run(const KpProfile *profile)
{
    const KpRunRecord *run = profile->record_index->run;
    KpTimeRange span = kp_totals_span(profile->totals);
    KpNamedProfile *named = KP_NEW((KpNamedProfile){
        .record_index = profile->record_index,
        .resolver = profile->resolver,
        .event = profile->event < run->n_events ? run->events[profile->event] : NULL,
        .duration_ns = span.to_ns > span.from_ns ? span.to_ns - span.from_ns : KP_UNKNOWN,
        .lost_samples = profile->has_gap ? KP_UNKNOWN : profile->totals->sum.lost_samples,
        .had_samples = profile->had_samples,
        .notes = kp_notes_new(NULL),
        .vms = kp_array_new(sizeof(KpVmProfile), clear_vm_profile),
        .frames = g_ptr_array_new(),
        .totals = profile->totals,
        .vcpus = profile->filter.vcpus,
        .strings = kp_text_set_new(),
    });

    add_notes_about(profile, KP_NO_VM, named->notes);
    memcpy(named->event_samples, profile->event_samples, sizeof(named->event_samples));
    for (size_t i = 0; i < MIN(run->n_events, UINT8_MAX + 1) && !profile->filter.event; i++)
        if (i != profile->event && profile->event_samples[i])
            KP_NOTE(&named->notes->sink, KP_NO_VM, SAMPLES_OF_OTHER_EVENT,
                    KP_DECIMAL(profile->event_samples[i]), run->events[i]);
    if (profile->n_strays)
        KP_NOTE(&named->notes->sink, KP_NO_VM, SAMPLES_OF_NO_THREAD, KP_DECIMAL(profile->n_strays));
    return named;
}

static KpNamedProfile *name_profile(KpProfile *profile, bool keeps_sums, GError **error)
{
    if (!kp_pass_on(profile->error, error) || !kp_profile_finish(profile, error) ||
        !kp_resolver_check(profile->resolver, error) || !kp_profile_check_domains(profile, error))
        return NULL;

    Naming naming = {profile, describe_run(profile),
                     .branches = g_new(Branch, profile->origins.count + 1)};

    find_branches(&naming);
    weigh_evidence(&naming);
    name_trunks(&naming, keeps_sums);
    kp_interner_truncate(&naming.trunks, naming.trunks.count);
    if (!keeps_sums)
        kp_interner_clear(&profile->origins);
    sum_by_name(&naming, keeps_sums);
    g_free(naming.branches);
    kp_interner_clear(&naming.frames);
    if (!keeps_sums) {
        kp_weights_clear(&profile->weights);
        /* The heap keeps what small blocks leave, and many stacks are too large to reuse that. */
        if (naming.trunks.count > MANY_TRUNKS)
            malloc_trim(0);
    }
    sum_steps(&naming);
    list_vms(&naming);
    kp_note_unnamed_programs(naming.named);
    kp_note_short_user_stacks(naming.named);
    kp_resolver_explain(profile->resolver, KP_NO_VM, &naming.named->notes->sink);
    return naming.named;
}

KpNamedProfile *kp_profile_name(KpProfile *profile, GError **error)
{
    return name_profile(profile, true, error);
}

KpNamedProfile *kp_profile_name_once(KpProfile *profile, GError **error)
{
    return name_profile(profile, false, error);
}

void kp_named_profile_free(KpNamedProfile *named)
{
    kp_notes_free(named->notes);
    g_array_unref(named->vms);
    for (guint i = 0; i < named->frames->len; i += FRAMES_IN_BLOCK)
        g_free(named->frames->pdata[i]);
    g_ptr_array_unref(named->frames);
    g_free(named->stacks);
    g_free(named->stack_frames);
    kp_text_set_free(named->strings);
    g_free(named);
}
