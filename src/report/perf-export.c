#include "src/report/perf-export.h"

#include "base/hash.h"
#include "base/interner.h"
#include "base/program-address.h"
#include "base/units.h"
#include "src/files/perf-writer.h"
#include "src/profile/paths.h"
#include "symbols/elf/elf.h"

#define HOST_PID (-1)
#define RECENT_BITS 15

/* perf knows one kernel for each guest, so the export names only the first that was sampled. */
typedef struct {
    bool sampled;
    bool has_boot;
    bool rebooted;
    uint16_t boot;
} Guest;

typedef union {
    struct {
        uint64_t vm;
        uint64_t address;
    };
    uint64_t words[2];
} Place;

struct KpPerfExport {
    KpSink sink;
    const KpProfile *profile;
    KpProfileFilter filter;
    KpRecordIndex *record_index;
    GArray *guests;                   /* Guest, by VM */
    GPtrArray *kernels;               /* KpKernelRecord */
    GPtrArray *mappings;              /* KpMappingRecord */
    KpInterner addresses;             /* Place: a VM, and an address in its kernel. */
    Place pending[KP_INTERN_AT_ONCE]; /* On their way there. */
    size_t n_pending;
    Place *recent_callers; /* Nearly all callers have been seen before. */
    KpPerfWriter *writer;
    bool has_samples;
    bool several_guests;
};

static Guest *guest_of(KpPerfExport *export, uint32_t vm)
{
    if (vm >= export->guests->len)
        g_array_set_size(export->guests, vm + 1);
    return &g_array_index(export->guests, Guest, vm);
}

/* The address that tells where a boot's kernel lies; 0 if it is unknown. */
static uint64_t anchor_of(const KpPerfExport *export, uint32_t vm, uint16_t boot)
{
    for (guint i = export->kernels->len; i-- > 0;) {
        const KpKernelRecord *kernel = export->kernels->pdata[i];

        if (kernel->mode == KP_MODE_GUEST_KERNEL && kernel->vm == vm && kernel->boot == boot)
            return kernel->anchor_address;
    }
    return 0;
}

/* The boot's number also changes at a mere suspicion, so the kernels' addresses are compared. */
static bool is_of_another_kernel(KpPerfExport *export, uint32_t vm, const KpSample *sample)
{
    Guest *guest = guest_of(export, vm);

    if (sample->mode != KP_MODE_GUEST_KERNEL)
        return false;
    if (!guest->has_boot)
        guest->boot = sample->boot;
    guest->has_boot = true;
    if (sample->boot == guest->boot)
        return false;
    uint64_t anchor = anchor_of(export, vm, sample->boot);
    bool other = !anchor || anchor != anchor_of(export, vm, guest->boot);

    guest->rebooted |= other;
    return other;
}

static void intern_pending(KpPerfExport *export)
{
    KpInternRequest requests[KP_INTERN_AT_ONCE];
    uint32_t unused = 0;

    for (size_t i = 0; i < export->n_pending; i++)
        requests[i] = (KpInternRequest){export->pending[i].words, 2, &unused};
    kp_interner_add_all(&export->addresses, requests, export->n_pending);
    export->n_pending = 0;
}

static void keep_place(KpPerfExport *export, Place place)
{
    export->pending[export->n_pending++] = place;
    if (export->n_pending == KP_INTERN_AT_ONCE)
        intern_pending(export);
}

static void keep_addresses(KpPerfExport *export, uint32_t vm, const KpSample *sample)
{
    keep_place(export, (Place){{vm, sample->address}});
    for (size_t i = 0; i < sample->n_kernel_callers; i++) {
        uint64_t caller = sample->kernel_callers[i];
        Place *recent = &export->recent_callers[kp_hash_mix(caller, vm) >> (64 - RECENT_BITS)];

        if (recent->address != caller || recent->vm != vm || !caller)
            keep_place(export, *recent = (Place){{vm, caller}});
    }
}

static void take_sample(KpPerfExport *export, const KpSample *sample)
{
    const KpThreadRecord *thread = kp_record_index_thread(export->record_index, sample->thread);

    if (!thread || !kp_profile_accepts(export->profile, sample))
        return;

    KpSample out = *sample;
    export->has_samples = guest_of(export, thread->vm)->sampled = true;
    if (is_of_another_kernel(export, thread->vm, sample))
        out.address = out.n_kernel_callers = 0;
    else if (sample->mode == KP_MODE_GUEST_KERNEL)
        keep_addresses(export, thread->vm, sample);
    if (export->filter.no_kernel_callers)
        out.n_kernel_callers = 0;
    if (export->filter.no_user_callers)
        out.n_user_callers = 0;
    kp_perf_write_sample(export->writer, &out,
                         kp_record_index_vm(export->record_index, thread->vm)->pid, thread->tid,
                         export->record_index->run->has_stacks);
}

static void take_samples(KpSink *sink, const KpSample *samples, size_t n_samples)
{
    for (size_t i = 0; i < n_samples; i++)
        take_sample((KpPerfExport *)sink, &samples[i]);
}

static void take_record(KpSink *sink, const KpRecord *record)
{
    KpPerfExport *export = (KpPerfExport *)sink;

    /* A second run record would change the layout of samples half way. */
    if (record->kind_case != KP_RECORD__KIND_RUN || !export->has_samples)
        kp_record_index_add(export->record_index, record);
    if (record->kind_case == KP_RECORD__KIND_KERNEL)
        g_ptr_array_add(export->kernels, kp_message_copy(record->kernel));
    if (record->kind_case == KP_RECORD__KIND_MAPPING)
        g_ptr_array_add(export->mappings, kp_message_copy(record->mapping));
}

KpPerfExport *kp_perf_export_new(const KpProfile *profile, const KpProfileFilter *filter,
                                 GError **error)
{
    KpPerfWriter *writer = kp_perf_writer_new(error);
    if (!writer)
        return NULL;

    return KP_NEW((KpPerfExport){
        .sink = {take_record, take_samples},
        .profile = profile,
        .filter = *filter,
        .record_index = kp_record_index_new(),
        .guests = g_array_new(FALSE, TRUE, sizeof(Guest)),
        .kernels = g_ptr_array_new_with_free_func(kp_message_free),
        .mappings = g_ptr_array_new_with_free_func(kp_message_free),
        .recent_callers = g_new0(Place, 1 << RECENT_BITS),
        .writer = writer,
    });
}

KpSink *kp_perf_export_sink(KpPerfExport *export)
{
    return &export->sink;
}

/* False if the space gets no maps. perf applies --guestkallsyms to the guest with pid 0. */
static bool machine_of(KpPerfExport *export, KpSpace space, int32_t *pid)
{
    const KpVmRecord *vm = kp_record_index_vm(export->record_index, space.vm);

    *pid = HOST_PID;
    if (space.mode == KP_MODE_HOST_KERNEL)
        return true;
    if (!vm || !guest_of(export, space.vm)->sampled)
        return false;
    *pid = kp_mode_is_user(space.mode) ? vm->pid : 0;
    return kp_mode_is_user(space.mode) ||
           (space.mode == KP_MODE_GUEST_KERNEL && !export->several_guests &&
            guest_of(export, space.vm)->boot == space.boot);
}

static void describe_kernel(KpPerfExport *export, const KpKernelRecord *kernel)
{
    KpSpace space = {kernel->vm, kernel->boot, kernel->mode};
    int32_t pid = 0;

    if (!*kernel->anchor_symbol || !machine_of(export, space, &pid))
        return;
    const char *image = pid == HOST_PID ? "[kernel.kallsyms]" : "[guest.kernel.kallsyms]";
    g_autofree char *name = g_strconcat(image, kernel->anchor_symbol, NULL);
    uint64_t start = kernel->anchor_address;

    kp_perf_write_mmap(export->writer, space.mode, pid,
                       (uint64_t[]){start, kernel->text_size ?: ~start, start}, name);
    if (pid == HOST_PID && kernel->build_id.len)
        kp_perf_write_build_id(export->writer, space.mode, pid, kernel->build_id, image);
}

/* A runtime's code, such as that in "[jit]", has no file that perf could look for. */
static bool is_guest_file(const KpMappingRecord *mapping)
{
    return mapping->mode == KP_MODE_GUEST_USER && kp_is_program_address(mapping->start) &&
           (mapping->build_id.len || *mapping->path != '[');
}

/* What tells a guest's file from others of its name: its build id, or else its number. */
static char *identity_of(const KpMappingRecord *mapping)
{
    g_autoptr(GBytes) id = g_bytes_new(mapping->build_id.data, mapping->build_id.len);

    return mapping->build_id.len ? kp_build_id_text(id)
                                 : g_strdup_printf("%u", kp_program_file_number(mapping->start));
}

static char *vm_and_name(const KpMappingRecord *mapping)
{
    return g_strdup_printf("%u/%s", mapping->vm, mapping->path);
}

/* The mapping that keeps each name in each VM: the first with a build id, or else the first. */
static GHashTable *find_owners(const KpPerfExport *export)
{
    GHashTable *owners = g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, NULL);

    KP_EACH_POINTER (KpMappingRecord, mapping, export->mappings) {
        g_autofree char *key = vm_and_name(mapping);
        const KpMappingRecord *owner = g_hash_table_lookup(owners, key);

        if (is_guest_file(mapping) && (!owner || (!owner->build_id.len && mapping->build_id.len)))
            g_hash_table_insert(owners, g_steal_pointer(&key), mapping);
    }
    return owners;
}

/* perf takes files with one name for one file, so a guest's other ones become NAME@IDENTITY. */
static char *name_for_perf(GHashTable *owners, const KpMappingRecord *mapping)
{
    if (!kp_mode_is_user(mapping->mode) && !strchr("/[", mapping->path[0]))
        return g_strdup_printf("[%s]", mapping->path);
    if (!is_guest_file(mapping))
        return g_strdup(mapping->path);

    g_autofree char *key = vm_and_name(mapping);
    g_autofree char *identity = identity_of(mapping);
    g_autofree char *of_owner = identity_of(g_hash_table_lookup(owners, key));
    return g_str_equal(identity, of_owner) ? g_strdup(mapping->path)
                                           : g_strconcat(mapping->path, "@", identity, NULL);
}

static void describe_mapping(KpPerfExport *export, GHashTable *owners,
                             const KpMappingRecord *mapping)
{
    KpSpace space = {mapping->vm, mapping->boot, mapping->mode};
    g_autofree char *name = name_for_perf(owners, mapping);
    int32_t pid = 0;

    if (!machine_of(export, space, &pid))
        return;
    kp_perf_write_mmap(export->writer, space.mode, pid,
                       (uint64_t[]){mapping->start, mapping->size, mapping->file_offset}, name);
    if (kp_mode_is_user(space.mode) && mapping->build_id.len)
        kp_perf_write_build_id(export->writer, space.mode,
                               kp_mode_is_guest(space.mode) ? pid : HOST_PID, mapping->build_id,
                               name);
}

static void describe_threads(KpPerfExport *export)
{
    KP_EACH_POINTER (const KpThreadRecord, thread, export->record_index->threads)
        if (thread && guest_of(export, thread->vm)->sampled)
            kp_perf_write_thread(export->writer,
                                 kp_record_index_vm(export->record_index, thread->vm), thread);
}

static int last_place_first(const void *left, const void *right)
{
    const Place *a = left, *b = right;

    return KP_COMPARE(a->vm, b->vm) ?: KP_COMPARE(b->address, a->address);
}

/*
 * perf takes one kallsyms file, and names the kernel maps of any further guest from the host's own.
 * So several guests get no maps, but a record for each function, up to its last sampled address.
 */
static void describe_functions(KpPerfExport *export, KpResolver *resolver)
{
    g_autoptr(GArray) places = g_array_new(FALSE, FALSE, sizeof(Place));
    Place described = {.vm = UINT64_MAX};
    size_t n_words = 0;

    intern_pending(export);
    for (uint32_t i = 0; i < export->addresses.count; i++)
        g_array_append_vals(places, kp_interner_get(&export->addresses, i, &n_words), 1);
    g_array_sort(places, last_place_first);
    for (guint i = 0; i < places->len; i++) {
        Place place = g_array_index(places, Place, i);
        KpSpace space = {place.vm, guest_of(export, place.vm)->boot, KP_MODE_GUEST_KERNEL};
        int32_t pid = kp_record_index_vm(export->record_index, place.vm)->pid;

        if (place.vm == described.vm && place.address >= described.address)
            continue;
        KpName name = kp_resolver_lookup(resolver, space, place.address);
        if (!name.symbol)
            continue;
        kp_perf_write_guest_function(export->writer, pid, name.start,
                                     place.address - name.start + 1, name.symbol);
        described = (Place){{place.vm, name.start}};
    }
}

/* A build id is what makes perf keep a guest apart from the others. */
static void describe_guests(KpPerfExport *export)
{
    for (uint32_t vm = 0; vm < export->guests->len; vm++)
        if (guest_of(export, vm)->sampled)
            kp_perf_write_build_id(export->writer, KP_MODE_GUEST_KERNEL,
                                   kp_record_index_vm(export->record_index, vm)->pid,
                                   (ProtobufCBinaryData){0}, "[guest.kernel.kallsyms]");
}

bool kp_perf_export_write(KpPerfExport *export, const KpNamedProfile *named, FILE *out,
                          GError **error)
{
    g_autoptr(GHashTable) owners = find_owners(export);
    size_t n_guests = 0;

    for (uint32_t vm = 0; vm < export->guests->len; vm++) {
        n_guests += guest_of(export, vm)->sampled;
        if (guest_of(export, vm)->rebooted)
            KP_NOTE(&named->notes->sink, KP_NO_VM, EXPORT_SPANS_BOOTS,
                    kp_record_index_vm(export->record_index, vm)->name);
    }
    export->several_guests = n_guests > 1;
    if (export->several_guests) {
        describe_guests(export);
        describe_functions(export, named->resolver);
    }
    for (guint i = 0; i < export->kernels->len; i++)
        describe_kernel(export, export->kernels->pdata[i]);
    describe_threads(export);
    for (guint i = 0; i < export->mappings->len; i++)
        describe_mapping(export, owners, export->mappings->pdata[i]);
    return kp_perf_writer_finish(export->writer, export->record_index->run, named->event,
                                 kp_event_is_clock(named->event), out, error);
}

void kp_perf_export_free(KpPerfExport *export)
{
    kp_record_index_free(export->record_index);
    g_array_unref(export->guests);
    g_ptr_array_unref(export->kernels);
    g_ptr_array_unref(export->mappings);
    kp_interner_clear(&export->addresses);
    g_free(export->recent_callers);
    kp_perf_writer_free(export->writer);
    g_free(export);
}
