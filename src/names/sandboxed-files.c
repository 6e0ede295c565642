#include "src/names/sandboxed-files.h"

#include <string.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/hash.h"
#include "base/units.h"
#include "src/sandbox/elf-server.h"
#include "src/sandbox/worker.h"

#define MAX_CPU_S 300
#define MAX_ANSWER_NS (60 * KP_NS_PER_S)
#define MAX_NAMES_BYTES ((size_t)16 << 20)
#define FIELDS_PER_LINE 3
#define MAX_FIELDS (1 + FIELDS_PER_LINE * KP_MAX_INLINE_DEPTH)

struct KpSandboxedFiles {
    KpWorker *worker; /* NULL before the first file, and after a failure. */
    bool failed;
    GPtrArray *files;
    GHashTable *names; /* All that the worker has had interned, as a set. */
    size_t names_bytes;
};

typedef struct {
    uint64_t start;
    uint64_t size_bytes;
    const char *name;
} Function;

struct KpSandboxedFile {
    KpSandboxedFiles *files;
    uint32_t number;
    GTree *functions; /* Those that the worker has told so far. */
};

typedef struct {
    GBytes *bytes;
    size_t n_fields;
    const char *fields[MAX_FIELDS];
} Reply;

static void clear_reply(Reply *reply)
{
    g_bytes_unref(reply->bytes);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Reply, clear_reply)

static void free_file(void *data)
{
    KpSandboxedFile *file = data;

    g_tree_unref(file->functions);
    g_free(file);
}

KpSandboxedFiles *kp_sandboxed_files_new(void)
{
    return KP_NEW((KpSandboxedFiles){.files = g_ptr_array_new_with_free_func(free_file),
                                     .names = g_hash_table_new(kp_text_hash, g_str_equal)});
}

static bool split(Reply *reply)
{
    size_t size_bytes;
    const char *text = g_bytes_get_data(reply->bytes, &size_bytes);

    for (size_t at = 0; at < size_bytes; at += strlen(text + at) + 1) {
        if (reply->n_fields == MAX_FIELDS ||
            !memchr(text + at, '\0', MIN(size_bytes - at, KP_MAX_ELF_FIELD_BYTES)))
            return false;
        reply->fields[reply->n_fields++] = text + at;
    }
    return true;
}

static void give_up(KpSandboxedFiles *files)
{
    files->failed = true;
    g_clear_pointer(&files->worker, kp_worker_free);
}

/* Interned text is never freed, so a worker that gives too much is ended. NULL from then on. */
static const char *intern(KpSandboxedFiles *files, const char *text)
{
    const char *name = g_hash_table_lookup(files->names, text);

    if (name || !*text)
        return name;
    files->names_bytes += strlen(text) + 1;
    if (files->names_bytes > MAX_NAMES_BYTES) {
        give_up(files);
        return NULL;
    }
    name = kp_intern(text);
    g_hash_table_add(files->names, (void *)name);
    return name;
}

/* The reply has no fields if the worker fails. */
static void receive(KpSandboxedFiles *files, bool was_sent, Reply *reply)
{
    if (was_sent) {
        kp_worker_wait(files->worker, MAX_ANSWER_NS);
        reply->bytes = kp_worker_receive(files->worker, NULL);
    }
    if (reply->bytes && split(reply))
        return;
    reply->n_fields = 0;
    give_up(files);
}

static int by_start(const void *a, const void *b, G_GNUC_UNUSED void *data)
{
    return kp_compare_u64(a, b);
}

KpSandboxedFile *kp_sandboxed_files_open(KpSandboxedFiles *files, int fd, GBytes *build_id)
{
    if (fd < 0)
        return NULL;

    g_autoptr(GByteArray) request = g_byte_array_new();
    g_auto(Reply) reply = {0};
    g_byte_array_append(request, (uint8_t *)&(KpElfRequest){KP_ELF_OPEN}, sizeof(KpElfRequest));
    g_byte_array_append(request, g_bytes_get_data(build_id, NULL),
                        (guint)g_bytes_get_size(build_id));
    if (!files->worker && !files->failed)
        files->worker = kp_worker_start(NULL, KP_ELF_JOB, MAX_CPU_S, NULL);
    receive(files,
            files->worker && kp_worker_send(files->worker, request->data, request->len) &&
                kp_worker_send_file(files->worker, fd),
            &reply);
    close(fd);
    if (!reply.n_fields)
        return NULL;

    KpSandboxedFile *file = KP_NEW(
        (KpSandboxedFile){files, files->files->len, g_tree_new_full(by_start, NULL, g_free, NULL)});
    g_ptr_array_add(files->files, file);
    return file;
}

bool kp_sandboxed_files_failed(const KpSandboxedFiles *files)
{
    return files && files->failed;
}

void kp_sandboxed_files_free(KpSandboxedFiles *files)
{
    if (!files)
        return;
    kp_worker_free(files->worker);
    g_ptr_array_unref(files->files);
    g_hash_table_unref(files->names);
    g_free(files);
}

static void ask(const KpSandboxedFile *file, KpElfQuestion question, uint64_t address, Reply *reply)
{
    KpElfRequest request = {question, file->number, address};
    KpWorker *worker = file->files->worker;

    receive(file->files, worker && kp_worker_send(worker, &request, sizeof(request)), reply);
}

static uint64_t number_in(const char *field)
{
    return g_ascii_strtoull(field, NULL, 16);
}

static int locate(const void *key, const void *wanted)
{
    const Function *function = key;
    uint64_t address = *(const uint64_t *)wanted;

    return address < function->start ? -1 : address - function->start >= function->size_bytes;
}

static const Function *learn_function(KpSandboxedFile *file, uint64_t address)
{
    g_auto(Reply) reply = {0};

    ask(file, KP_ELF_FUNCTION, address, &reply);
    if (reply.n_fields != 3)
        return NULL;

    Function told = {number_in(reply.fields[0]), number_in(reply.fields[1]),
                     intern(file->files, reply.fields[2])};
    if (locate(&told, &address) != 0 || !told.name)
        return NULL;

    Function *function = KP_NEW(told);
    g_tree_replace(file->functions, function, function);
    return function;
}

bool kp_sandboxed_file_function(KpSandboxedFile *file, uint64_t address, KpName *name)
{
    const Function *function =
        g_tree_search(file->functions, locate, &address) ?: learn_function(file, address);

    if (function)
        *name = (KpName){function->name, NULL, function->start};
    return function != NULL;
}

bool kp_sandboxed_file_lines(KpSandboxedFile *file, uint64_t address,
                             KpSourceLine lines[KP_MAX_INLINE_DEPTH], size_t *n_lines)
{
    g_auto(Reply) reply = {0};

    ask(file, KP_ELF_LINES, address, &reply);
    *n_lines = 0;
    for (size_t i = 1; i + FIELDS_PER_LINE <= reply.n_fields; i += FIELDS_PER_LINE)
        lines[(*n_lines)++] = (KpSourceLine){intern(file->files, reply.fields[i + 1]),
                                             intern(file->files, reply.fields[i + 2]),
                                             (uint32_t)number_in(reply.fields[i])};
    if (file->files->failed)
        *n_lines = 0;
    return reply.n_fields > 0;
}
