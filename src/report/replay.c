#include "src/report/replay.h"

#include "base/error.h"
#include "base/record-kinds.h"
#include "src/diagnose/steady.h"
#include "src/files/input.h"
#include "src/profile/processes.h"

#define MAX_GIB 1

/* Each kept record is this, followed by its packed bytes. */
typedef struct {
    uint32_t size_bytes : 31;
    uint32_t is_passing : 1; /* No later interval needs it. */
} Header;

typedef struct {
    guint offset; /* Of its first record. */
    uint64_t start_ns;
} Frame;

struct KpReplay {
    KpSink sink;
    KpProfile *profile; /* It knows the range of time, and the VMs that were asked for. */
    KpNotes *notes;
    uint64_t frame_ns;
    GByteArray *records;
    bool is_too_large;
    guint changes_offset; /* Of the first record since the last interval that describes a VM. */
    GArray *frames;
    uint64_t end_ns; /* Of the last frame. */

    guint next;
    KpTotals *totals;
    KpSteadyVerdicts *verdicts;
};

static bool is_passing(const KpRecord *record)
{
    if (record->kind_case == KP_RECORD__KIND_INTERVAL)
        return !record->interval->host_settings && !record->interval->n_vm_settings;
    return record->kind_case == KP_RECORD__KIND_EXITS ||
           record->kind_case == KP_RECORD__KIND_CYCLES;
}

static void keep(KpReplay *replay, const KpRecord *record)
{
    size_t size_bytes = kp_record__get_packed_size(record);
    Header header = {size_bytes, is_passing(record)};

    replay->is_too_large |= replay->records->len + size_bytes > (size_t)MAX_GIB << 30;
    if (replay->is_too_large)
        return;
    g_byte_array_append(replay->records, (const guint8 *)&header, sizeof(header));
    g_byte_array_set_size(replay->records, replay->records->len + size_bytes);
    kp_record__pack(record, replay->records->data + replay->records->len - size_bytes);
}

/* A tick sends the changes of its VMs before its interval, so a frame starts with those. */
static void mark_frame(KpReplay *replay, const KpInterval *interval)
{
    const Frame *last =
        replay->frames->len ? &g_array_index(replay->frames, Frame, replay->frames->len - 1) : NULL;

    if (interval->end_ns > interval->start_ns &&
        kp_time_range_holds(replay->profile->totals->range, interval->start_ns, interval->end_ns)) {
        if (!last || !kp_time_range_holds((KpTimeRange){0, last->start_ns + replay->frame_ns},
                                          interval->start_ns, interval->end_ns))
            KP_APPEND(replay->frames, (Frame){MIN(replay->changes_offset, replay->records->len),
                                              interval->start_ns});
        replay->end_ns = interval->end_ns;
    }
    replay->changes_offset = G_MAXUINT;
}

/* The end of a run may leave too little to judge, which then belongs to the frame before it. */
static void join_last_scrap(KpReplay *replay)
{
    GArray *frames = replay->frames;

    if (frames->len > 1 && replay->end_ns - g_array_index(frames, Frame, frames->len - 1).start_ns <
                               MIN(replay->frame_ns, KP_NS_PER_S) / 4)
        g_array_set_size(frames, frames->len - 1);
}

static void take_record(KpSink *sink, const KpRecord *record)
{
    KpReplay *replay = (KpReplay *)sink;

    kp_sink_record(&replay->profile->sink, record);
    if (record->kind_case == KP_RECORD__KIND_NOTE)
        kp_notes_add(replay->notes, record->note);
    if (kp_record_is_for_samples(record) || replay->profile->totals->is_past_range)
        return;
    if (record->kind_case == KP_RECORD__KIND_VM || record->kind_case == KP_RECORD__KIND_THREAD)
        replay->changes_offset = MIN(replay->changes_offset, replay->records->len);
    if (record->kind_case == KP_RECORD__KIND_INTERVAL)
        mark_frame(replay, record->interval);
    keep(replay, record);
}

KpReplay *kp_replay_load(const char *path, const KpProfileFilter *filter, uint64_t frame_ns,
                         KpNotes *notes, GError **error)
{
    KpProfileFilter totals_only = *filter;

    totals_only.no_samples = true;
    g_autoptr(KpReplay) replay = KP_NEW((KpReplay){
        .sink = {take_record},
        .profile = kp_profile_new(&totals_only, 0, NULL),
        .notes = notes,
        .frame_ns = frame_ns,
        .records = g_byte_array_new(),
        .changes_offset = G_MAXUINT,
        .frames = g_array_new(FALSE, FALSE, sizeof(Frame)),
    });
    if (!kp_input_read(path, &replay->sink, error) || !kp_profile_finish(replay->profile, error) ||
        !kp_profile_check_domains(replay->profile, error))
        return NULL;
    kp_notes_drain(replay->profile->notes, &notes->sink);
    if (replay->is_too_large)
        return kp_fail_as(NULL, error, KP_ERROR_LIMIT,
                          "the file's figures take over %d GiB\n"
                          "Replay its start, with --time, or use kvmprof why -i FILE --watch.",
                          MAX_GIB);
    if (!replay->frames->len)
        return kp_fail_as(NULL, error, KP_ERROR_NOT_FOUND,
                          "the file has no time budget to replay\n"
                          "Widen any --time. For a perf.data file, use kvmprof report.");
    join_last_scrap(replay);
    kp_replay_seek(replay, 0);
    return g_steal_pointer(&replay);
}

guint kp_replay_length(const KpReplay *replay)
{
    return replay->frames->len;
}

guint kp_replay_frame_at(const KpReplay *replay, uint64_t time_ns)
{
    guint frame = replay->frames->len - 1;

    while (frame && g_array_index(replay->frames, Frame, frame).start_ns > time_ns)
        frame--;
    return frame;
}

static guint offset_of(const KpReplay *replay, guint frame)
{
    return frame < replay->frames->len ? g_array_index(replay->frames, Frame, frame).offset
                                       : replay->records->len;
}

static void play(KpReplay *replay, guint offset, guint end, bool skips_passing)
{
    while (offset < end) {
        Header header;

        memcpy(&header, replay->records->data + offset, sizeof(header));
        offset += sizeof(header) + header.size_bytes;
        if (skips_passing && header.is_passing)
            continue;

        KpRecord *record = kp_record__unpack(NULL, header.size_bytes,
                                             replay->records->data + offset - header.size_bytes);
        if (record->kind_case == KP_RECORD__KIND_VM)
            record->vm->selected = kp_profile_wants_vm(replay->profile, record->vm);
        kp_sink_record(&replay->totals->sink, record);
        kp_message_free(record);
    }
}

void kp_replay_seek(KpReplay *replay, guint frame)
{
    g_clear_pointer(&replay->totals, kp_totals_free);
    g_clear_pointer(&replay->verdicts, kp_steady_verdicts_free);
    replay->totals = kp_totals_new(
        (KpTotalsOptions){.joins_restarts = true, .domains = replay->profile->filter.domains});
    replay->verdicts = kp_steady_verdicts_new();
    replay->next = frame;
    play(replay, 0, offset_of(replay, frame), true);
}

KpHostDiagnosis *kp_replay_next(KpReplay *replay)
{
    if (replay->next >= replay->frames->len)
        return NULL;
    kp_totals_reset(replay->totals);
    play(replay, offset_of(replay, replay->next), offset_of(replay, replay->next + 1), false);
    replay->next++;

    KpHostDiagnosis *host = kp_diagnose(replay->totals, NULL);
    kp_steady_verdicts_update(replay->verdicts, host);
    return host;
}

void kp_replay_free(KpReplay *replay)
{
    g_clear_pointer(&replay->totals, kp_totals_free);
    g_clear_pointer(&replay->verdicts, kp_steady_verdicts_free);
    kp_profile_free(replay->profile);
    g_byte_array_unref(replay->records);
    g_array_unref(replay->frames);
    g_free(replay);
}
