#include "src/sandbox/unwind-server.h"

#include <string.h>

#include "src/sandbox/channel.h"
#include "symbols/guest/linux/layout.h"
#include "symbols/guest/linux/programs/programs.h"
#include "symbols/guest/linux/unwind/unwind.h"

typedef struct {
    KpSink sink; /* It packs records into `records`. */
    GByteArray *records;
    KpGuestMemory *uncached;
    KpLinux *kernel;
    KpLoadedCode loaded;
    KpUnwinder *unwinder;
    KpPrograms *programs;
} Job;

static void pack_record(KpSink *sink, const KpRecord *record)
{
    GByteArray *records = ((Job *)sink)->records;
    uint64_t size_bytes = kp_record__get_packed_size(record);
    size_t n_words = (size_bytes + sizeof(uint64_t) - 1) / sizeof(uint64_t);
    g_autofree uint64_t *words = g_new0(uint64_t, 1 + n_words);

    words[0] = size_bytes;
    kp_record__pack(record, (uint8_t *)(words + 1));
    g_byte_array_append(records, (const uint8_t *)words, (guint)((1 + n_words) * sizeof(*words)));
}

static void load(Job *job, const KpStacksSetup *setup, GByteArray *reply)
{
    KpGuestLayout layout;

    if (!job->programs)
        job->programs = kp_programs_new(
            job->kernel, &(KpProgramsOptions){setup->reads_programs, setup->unwinds,
                                              setup->first_file, job->uncached, &job->sink});
    kp_loaded_code_clear(&job->loaded);
    kp_loaded_code_read(&job->loaded, job->kernel);
    if (job->unwinder)
        kp_unwinder_reload(job->unwinder);
    else
        job->unwinder = kp_unwinder_new(job->kernel, &job->loaded);
    kp_guest_layout_read(&layout, job->kernel);
    g_byte_array_append(reply, (const uint8_t *)&(uint64_t){KP_STACKS_LOAD}, sizeof(uint64_t));
    g_byte_array_append(reply, (const uint8_t *)&layout, sizeof(layout));
}

static void answer(Job *job, const KpSnapshot *snapshot, GByteArray *reply)
{
    KpUnwound unwound = {0};
    KpCallers kernel;
    KpUserCallers user;

    kp_user_callers_clear(&user);
    if ((int64_t)snapshot->ip > 0) {
        unwound.program_address = kp_programs_name(job->programs, snapshot, &user);
    } else {
        kp_unwind(job->unwinder, snapshot, &kernel);
        unwound.n_kernel_callers = (uint8_t)kernel.n_addresses;
        unwound.kernel_is_complete = kernel.is_complete;
        if (snapshot->flags & KP_SNAPSHOT_USER_IS_SAVED &&
            kp_unwound_past_entry(job->unwinder, snapshot, &kernel))
            kp_programs_unwind_entry(job->programs, snapshot, &user);
    }
    if (snapshot->flags & KP_SNAPSHOT_AT_TICK)
        return;
    unwound.n_user_callers = (uint8_t)user.n_addresses;
    unwound.user_is_complete = user.is_complete;
    g_byte_array_append(reply, (const uint8_t *)&unwound, sizeof(unwound));
    g_byte_array_append(reply, (const uint8_t *)kernel.addresses,
                        unwound.n_kernel_callers * sizeof(uint64_t));
    g_byte_array_append(reply, (const uint8_t *)user.addresses,
                        unwound.n_user_callers * sizeof(uint64_t));
}

static void answer_all(Job *job, const uint8_t *snapshots, size_t size_bytes, GByteArray *reply)
{
    kp_programs_start_batch(job->programs);
    for (size_t done = 0; done < size_bytes;) {
        const KpSnapshot *snapshot = (const KpSnapshot *)(snapshots + done);

        answer(job, snapshot, reply);
        done += kp_snapshot_bytes(snapshot);
    }
    g_byte_array_append(reply, job->records->data, job->records->len);
    g_byte_array_set_size(job->records, 0);

    const KpListWalks *walks = kp_programs_take_walks(job->programs);
    uint64_t kind = walks ? KP_STACKS_UNWIND_WITH_WALKS : KP_STACKS_UNWIND;
    if (walks)
        g_byte_array_prepend(reply, (const uint8_t *)walks, sizeof(*walks));
    g_byte_array_prepend(reply, (const uint8_t *)&kind, sizeof(kind));
}

static bool serve(Job *job, GBytes *request)
{
    size_t size_bytes;
    const uint8_t *bytes = g_bytes_get_data(request, &size_bytes);
    uint64_t kind = *(const uint64_t *)bytes;
    g_autoptr(GByteArray) reply = g_byte_array_new();

    /* This empties the cache of guest pages, which are out of date since the last request. */
    job->kernel->memory->wait(job->kernel->memory, 0);
    if (kind == KP_STACKS_LOAD)
        load(job, (const KpStacksSetup *)(bytes + sizeof(kind)), reply);
    else
        answer_all(job, bytes + sizeof(kind), size_bytes - sizeof(kind), reply);
    return kp_job_send(reply->data, reply->len);
}

void kp_unwind_server(KpGuestMemory *memory)
{
    g_autofree KpGuestMemory *cached = kp_memory_cache_new(memory);
    g_autoptr(KpLinux) kernel = kp_linux_find(cached, NULL);
    g_autoptr(GByteArray) records = g_byte_array_new();
    Job job = {{pack_record}, records, memory, kernel};

    for (bool is_open = kernel != NULL; is_open;) {
        g_autoptr(GBytes) request = kp_job_receive();

        is_open = request && serve(&job, request);
    }
    kp_programs_free(job.programs);
    kp_unwinder_free(job.unwinder);
    kp_loaded_code_clear(&job.loaded);
}
