#include "src/files/salvage.h"

#include "base/notes.h"
#include "base/units.h"
#include "base/vm-state.h"

/* The unknown VM's index leaves this much room for the VMs and threads that are yet to come. */
#define SPARE_INDEXES 65536

static bool is_known(const GArray *known, uint32_t index)
{
    return index < known->len && g_array_index(known, bool, index);
}

static void set_known(GArray *known, uint32_t index, bool value)
{
    if (index >= known->len)
        g_array_set_size(known, index + 1);
    g_array_index(known, bool, index) = value;
}

/* False for a record that would give the unknown VM's samples to a real VM. */
static bool keep_track(KpSalvage *salvage, const KpRecord *record)
{
    if (record->kind_case == KP_RECORD__KIND_CLOCK) {
        salvage->has_ended = record->clock->last;
    } else if (record->kind_case == KP_RECORD__KIND_VM) {
        if (salvage->stand_in && record->vm->vm == salvage->stand_in)
            return false;
        set_known(salvage->known_vms, record->vm->vm, true);
    } else if (record->kind_case == KP_RECORD__KIND_THREAD) {
        if (salvage->stand_in && record->thread->thread == salvage->stand_in)
            return false;
        set_known(salvage->known_threads, record->thread->thread,
                  is_known(salvage->known_vms, record->thread->vm));
    }
    return true;
}

static void on_record(KpSink *sink, const KpRecord *record)
{
    KpSalvage *salvage = (KpSalvage *)sink;
    bool is_run = record->kind_case == KP_RECORD__KIND_RUN;

    if (is_run == salvage->has_run || !keep_track(salvage, record))
        return;
    salvage->has_run = true;
    kp_sink_record(salvage->next, record);
}

/* False if the recording has left no index for it. */
static bool send_unknown_vm(KpSalvage *salvage)
{
    uint32_t n_used = MAX(salvage->known_vms->len, salvage->known_threads->len);
    KpVmRecord vm = KP_VM_RECORD__INIT;
    KpThreadRecord thread = KP_THREAD_RECORD__INIT;

    if (n_used == KP_MAX_INDEX)
        return false;
    salvage->stand_in = MIN(n_used + SPARE_INDEXES, KP_MAX_INDEX - 1);
    vm.vm = thread.vm = thread.thread = salvage->stand_in;
    vm.name = thread.comm = KP_UNKNOWN_VM_NAME;
    vm.selected = true;
    /* A role that has no name is shown as unknown. */
    thread.role = KP_UNKNOWN_ROLE;
    KP_SINK_SEND(salvage->next, VM, vm, &vm);
    KP_SINK_SEND(salvage->next, THREAD, thread, &thread);
    return true;
}

static void send_checked(KpSalvage *salvage, const KpSample *samples, size_t n_samples)
{
    KpBatch batch;

    batch.sink = salvage->next;
    batch.n_samples = 0;
    for (const KpSample *sample = samples; sample < samples + n_samples; sample++) {
        bool has_vm = is_known(salvage->known_threads, sample->thread);
        KpSample *copy = kp_batch_next(&batch);

        if (!has_vm && !salvage->stand_in && !send_unknown_vm(salvage)) {
            salvage->n_dropped++;
            continue;
        }
        *copy = *sample;
        copy->thread = has_vm ? sample->thread : salvage->stand_in;
        salvage->n_without_vm += !has_vm;
        kp_batch_commit(&batch);
    }
    kp_batch_flush(&batch);
}

static void on_samples(KpSink *sink, const KpSample *samples, size_t n_samples)
{
    KpSalvage *salvage = (KpSalvage *)sink;

    if (!salvage->has_run)
        salvage->n_dropped += n_samples;
    else if (salvage->lacks_records)
        send_checked(salvage, samples, n_samples);
    else
        kp_sink_samples(salvage->next, samples, n_samples);
}

void kp_salvage_init(KpSalvage *salvage, KpSink *next)
{
    *salvage = (KpSalvage){
        .sink = {on_record, on_samples},
        .next = next,
        .known_vms = g_array_new(FALSE, TRUE, sizeof(bool)),
        .known_threads = g_array_new(FALSE, TRUE, sizeof(bool)),
    };
}

void kp_salvage_note(const KpSalvage *salvage)
{
    if (salvage->n_without_vm)
        KP_NOTE(salvage->next, KP_NO_VM, SAMPLES_OF_UNKNOWN_VM, KP_DECIMAL(salvage->n_without_vm));
    if (salvage->n_dropped)
        KP_NOTE(salvage->next, KP_NO_VM, SAMPLES_OF_NO_THREAD, KP_DECIMAL(salvage->n_dropped));
}

void kp_salvage_clear(KpSalvage *salvage)
{
    g_array_unref(salvage->known_vms);
    g_array_unref(salvage->known_threads);
}

static void preview_record(KpSink *sink, const KpRecord *record)
{
    KpPreview *preview = (KpPreview *)sink;

    preview->has_entries = true;
    if (record->kind_case == KP_RECORD__KIND_RUN)
        kp_record_index_add(preview->repeated, record);
    if (record->kind_case == KP_RECORD__KIND_CONTEXT)
        preview->has_tasks |= *record->context->guest_comm != '\0';
    if (record->kind_case == KP_RECORD__KIND_INTERVAL)
        preview->start_ns = MIN(preview->start_ns, record->interval->start_ns);
    if (record->kind_case == KP_RECORD__KIND_CLOCK)
        preview->start_ns = MIN(preview->start_ns, record->clock->time_ns);
    if (record->kind_case == KP_RECORD__KIND_VM && !preview->has_repeats)
        g_hash_table_add(preview->changed_vms, GUINT_TO_POINTER(record->vm->vm));
    if (record->kind_case == KP_RECORD__KIND_THREAD && !preview->has_repeats)
        g_hash_table_add(preview->changed_threads, GUINT_TO_POINTER(record->thread->thread));
    preview->has_run |= record->kind_case == KP_RECORD__KIND_RUN;
}

static void preview_samples(KpSink *sink, const KpSample *samples, size_t n_samples)
{
    KpPreview *preview = (KpPreview *)sink;

    preview->has_entries = true;
    for (const KpSample *sample = samples; sample < samples + n_samples; sample++) {
        preview->start_ns = MIN(preview->start_ns, sample->time_ns);
        preview->n_events = MAX(preview->n_events, sample->event + 1U);
        preview->has_stacks |= sample->n_kernel_callers || sample->n_user_callers;
    }
}

static void preview_repeat(KpSink *sink, const KpRecord *record)
{
    KpPreview *preview = (KpPreview *)((char *)sink - offsetof(KpPreview, repeats));

    preview->has_repeats = true;
    preview->has_run |= record->kind_case == KP_RECORD__KIND_RUN;
    kp_record_index_add(preview->repeated, record);
}

void kp_preview_init(KpPreview *preview)
{
    *preview = (KpPreview){
        .sink = {preview_record, preview_samples},
        .repeats = {preview_repeat},
        .repeated = kp_record_index_new(),
        .changed_vms = g_hash_table_new(NULL, NULL),
        .changed_threads = g_hash_table_new(NULL, NULL),
        .start_ns = KP_UNKNOWN,
        .n_events = 1,
    };
}

void kp_preview_clear(KpPreview *preview)
{
    kp_record_index_free(preview->repeated);
    g_hash_table_unref(preview->changed_vms);
    g_hash_table_unref(preview->changed_threads);
}

/* It starts with the first thing that was kept. */
static void send_unknown_run(KpSalvage *salvage, const KpPreview *preview)
{
    g_autoptr(GPtrArray) events = g_ptr_array_new_with_free_func(g_free);
    KpRunRecord run = KP_RUN_RECORD__INIT;

    for (unsigned i = 0; i < preview->n_events; i++)
        g_ptr_array_add(events, i ? g_strdup_printf("[unknown-%u]", i + 1) : g_strdup("[unknown]"));
    run.events = (char **)events->pdata;
    run.n_events = events->len;
    run.start_ns = preview->start_ns == KP_UNKNOWN ? 0 : preview->start_ns;
    run.has_stacks = preview->has_stacks;
    run.has_tasks = preview->has_tasks;
    KP_SINK_SEND(&salvage->sink, RUN, run, &run);
}

static int by_vm(const void *a, const void *b)
{
    return KP_COMPARE((*(KpThreadRecord *const *)a)->vm, (*(KpThreadRecord *const *)b)->vm);
}

static void send_vm(KpSalvage *salvage, const KpPreview *preview, uint32_t index)
{
    KpVmRecord vm = *kp_record_index_vm(preview->repeated, index);

    /* It has yet to end, at the record that the preview saw. */
    if (kp_vm_state_is_gone(vm.state) &&
        g_hash_table_contains(preview->changed_vms, GUINT_TO_POINTER(index)))
        vm.state = "running";
    KP_SINK_SEND(&salvage->sink, VM, vm, &vm);
}

void kp_salvage_take(KpSalvage *salvage, const KpPreview *preview)
{
    g_autoptr(GPtrArray) threads = g_ptr_array_new();

    if (preview->has_run)
        KP_SINK_SEND(&salvage->sink, RUN, run, preview->repeated->run);
    else if (preview->has_entries)
        send_unknown_run(salvage, preview);
    /* An index that has a plain record on the way may be another thread's until then. */
    KP_EACH_POINTER (KpThreadRecord, thread, preview->repeated->threads)
        if (thread && !is_known(salvage->known_threads, thread->thread) &&
            !g_hash_table_contains(preview->changed_threads, GUINT_TO_POINTER(thread->thread)))
            g_ptr_array_add(threads, thread);
    /* A process's threads must come before the record of its VM's next process. */
    g_ptr_array_sort(threads, by_vm);
    KP_EACH_POINTER (KpThreadRecord, thread, threads) {
        if (!is_known(salvage->known_vms, thread->vm))
            send_vm(salvage, preview, thread->vm);
        KP_SINK_SEND(&salvage->sink, THREAD, thread, thread);
    }
}
