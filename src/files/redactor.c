#include "src/files/redactor.h"

#include "base/hash.h"
#include "base/notes.h"
#include "base/record-index.h"
#include "base/text.h"
#include "src/files/message.h"

/* A word that stands alone, as an alias does in an error, and not within a file's name. */
#define LISTED_WORD "(?<=['( ])[a-z0-9-]+(?=[',)]| \\(|\\.$)"

typedef enum {
    NAME,
    VM,
    UUID,
    HOST,
    PROJECT,
    TASK,
    THREAD,
    FILE_NAME,
    CGROUP,
    FUNCTION,
    N_ALIAS_KINDS,
    KEEP = N_ALIAS_KINDS,
    SOURCE,
    BASE_NAME,
    LOG_LINE,
    PROBLEM,
} Rule;

/* A text field that is not listed is replaced, so a new one cannot give a name away. */
static const struct {
    const char *field;
    Rule rule;
} rules[] = {
    {"KpRunRecord.host_name", HOST},
    {"KpRunRecord.host_release", KEEP},
    {"KpRunRecord.machine", KEEP},
    {"KpRunRecord.events", KEEP},
    {"KpVmRecord.name", VM},
    {"KpVmRecord.uuid", UUID},
    {"KpVmRecord.state", KEEP},
    {"KpVmRecord.state_reason", KEEP},
    {"KpVmRecord.platform", KEEP},
    {"KpVmRecord.display_name", VM},
    {"KpVmRecord.project", PROJECT},
    {"KpVmRecord.platform_id", VM},
    {"KpThreadRecord.comm", THREAD},
    {"KpKernelRecord.release", KEEP},
    {"KpKernelRecord.anchor_symbol", KEEP},
    {"KpKernelRecord.source", SOURCE},
    {"KpSymbolRecord.name", KEEP},
    {"KpSymbolRecord.module", KEEP},
    {"KpMappingRecord.path", BASE_NAME},
    {"KpContextRecord.guest_comm", TASK},
    {"KpContextRecord.guest_file", FILE_NAME},
    {"KpContextRecord.exit_reason", KEEP},
    {"KpExitReason.name", KEEP},
    {"KpExitSite.reason", KEEP},
    {"KpExitSite.device", KEEP},
    {"KpKvmCounter.name", KEEP},
    {"KpInterfaceSettings.kind", KEEP},
    {"KpFlowSettings.qdisc", KEEP},
    {"KpVmInterfaces.problem", KEEP},
    {"KpJob.disk", KEEP},
    {"KpVmJobs.problem", KEEP},
    {"KpPlacement.cpus", KEEP},
    {"KpPlacement.quota_cgroup", CGROUP},
    {"KpVmSettings.cgroup", CGROUP},
    {"KpHostTask.comm", TASK},
    {"KpHostTask.cgroup", CGROUP},
    {"KpHostTask.cpus", KEEP},
    {"KpDiskLoad.name", KEEP},
    {"KpDiskLimit.cgroup", CGROUP},
    {"KpDiskSettings.name", KEEP},
    {"KpDiskSettings.driver", KEEP},
    {"KpDiskSettings.source", FILE_NAME},
    {"KpDiskSettings.error", KEEP},
    {"KpVmDisks.problem", KEEP},
    {"KpHostSettings.no_blame", KEEP},
    {"KpHostMemory.huge_pages", KEEP},
    {"KpHostMemory.huge_page_defrag", KEEP},
    {"KpCacheUse.group", CGROUP},
    {"KpVmHardware.cpu_model", KEEP},
    {"KpVmHardware.emulated_disk", KEEP},
    {"KpVmHardware.emulated_interface", KEEP},
    {"KpVmHardware.flushing_cache", KEEP},
    {"KpCpuSpeed.governor", KEEP},
    {"KpVitalsRecord.problem", PROBLEM},
    {"KpVitalsRecord.release", KEEP},
    {"KpVitalsRecord.clock_source", KEEP},
    {"KpGuestDisk.name", KEEP},
    {"KpGuestCgroup.path", CGROUP},
    {"KpGuestProcess.name", TASK},
    {"KpGuestProcess.state", KEEP},
    {"KpGuestProcess.cgroup", CGROUP},
    {"KpGuestBlockedTask.name", TASK},
    {"KpGuestBlockedTask.functions", KEEP},
    {"KpGuestTasks.problem", PROBLEM},
    {"KpGuestLog.problem", PROBLEM},
    {"KpGuestLogLine.text", LOG_LINE},
};

struct KpRedactor {
    KpSink sink;
    KpSink *next;
    GHashTable *aliases[N_ALIAS_KINDS]; /* By real name. */
    GHashTable *rules;                  /* ProtobufCFieldDescriptor to Rule + 1. */
    GPtrArray *vm_words;
};

static const char *alias_of(KpRedactor *redactor, Rule kind, const char *name)
{
    static const char *const prefixes[N_ALIAS_KINDS] = {
        "name", "vm", NULL, "host", "project", "task", "thread", "file", "cgroup", "function"};
    GHashTable *aliases = redactor->aliases[kind];
    char *alias = g_hash_table_lookup(aliases, name);

    if (g_str_equal(name, KP_UNKNOWN_VM_NAME))
        return KP_UNKNOWN_VM_NAME;
    if (!alias) {
        guint number = g_hash_table_size(aliases) + 1;

        alias = kind == UUID ? g_strdup_printf("00000000-0000-0000-0000-%012u", number)
                             : g_strdup_printf("%s-%u", prefixes[kind], number);
        g_hash_table_insert(aliases, g_strdup(name), alias);
    }
    return alias;
}

static const char *vm_alias(void *redactor, const char *name)
{
    return alias_of(redactor, VM, name);
}

static Rule rule_of(KpRedactor *redactor, const ProtobufCMessage *message,
                    const ProtobufCFieldDescriptor *field)
{
    guint known = GPOINTER_TO_UINT(g_hash_table_lookup(redactor->rules, field));

    if (!known) {
        g_autofree char *name = g_strconcat(message->descriptor->name, ".", field->name, NULL);

        known = NAME + 1;
        for (size_t i = 0; i < G_N_ELEMENTS(rules); i++)
            if (g_str_equal(name, rules[i].field))
                known = rules[i].rule + 1;
        g_hash_table_insert(redactor->rules, (void *)field, GUINT_TO_POINTER(known));
    }
    /* The names of the kernel's own threads are no secret, and advice depends on them. */
    if (known - 1 == TASK && message->descriptor == &kp_host_task__descriptor &&
        ((const KpHostTask *)message)->kernel_thread)
        return KEEP;
    return known - 1;
}

/* Takes `text`. GLib and protobuf-c both allocate with malloc(). */
static void replace(char **field, char *text)
{
    if (*field != protobuf_c_empty_string)
        free(*field);
    *field = text;
}

static void redact_text(KpRedactor *redactor, Rule rule, char **text)
{
    static const char *const sources[] = {KP_SOURCE_GUEST_MEMORY, KP_SOURCE_HOST_KALLSYMS,
                                          KP_SOURCE_NONE, KP_SOURCE_UNSURE, NULL};

    if (rule == KEEP || !**text || (rule == SOURCE && g_strv_contains(sources, *text)))
        return;
    replace(text, rule == SOURCE      ? g_strdup("FILE")
                  : rule == LOG_LINE  ? g_strdup("(left out)")
                  : rule == PROBLEM   ? g_strdup("it could not be read, for a reason that is left "
                                                   "out\nSee the report without --redact.")
                  : rule == BASE_NAME ? g_path_get_basename(*text)
                                      : g_strdup(alias_of(redactor, rule, *text)));
}

static void redact_message(KpRedactor *redactor, ProtobufCMessage *message)
{
    for (unsigned i = 0; message && i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        size_t n_values = 0;

        if (field->type != PROTOBUF_C_TYPE_STRING && field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        void **values = kp_message_values(message, field, &n_values);
        for (size_t j = 0; j < n_values; j++) {
            if (field->type == PROTOBUF_C_TYPE_MESSAGE)
                redact_message(redactor, values[j]);
            else
                redact_text(redactor, rule_of(redactor, message, field), (char **)&values[j]);
        }
    }
}

/*
 * Options must still select the VM, so it takes the aliases of the words by which the user asked
 * for it. A word that fits only its display name becomes a display name, so that it ranks the same.
 */
static void name_vm(KpRedactor *redactor, const KpVmRecord *real, KpVmRecord *shared)
{
    KpVmRecord own = *real;
    bool is_renamed = false;

    own.display_name = "";
    replace(&shared->display_name, g_strdup(""));
    replace(&shared->platform_id, g_strdup(shared->name));
    KP_EACH_POINTER (const char, word, redactor->vm_words) {
        const char *alias = alias_of(redactor, VM, word);

        if (kp_vm_record_matches(&own, word) || g_str_equal(word, kp_format("%d", real->pid))) {
            if (!is_renamed)
                replace(&shared->name, g_strdup(alias));
            replace(&shared->platform_id, g_strdup(alias));
            is_renamed = true;
        } else if (kp_vm_record_matches(real, word)) {
            replace(&shared->display_name, g_strdup(alias));
        }
    }
}

/* A guest's program would give itself away by its functions or its build id, as by its name. */
static void redact_program(KpRedactor *redactor, KpRecord *record)
{
    if (record->kind_case == KP_RECORD__KIND_SYMBOL && record->symbol->mode == KP_MODE_GUEST_USER)
        redact_text(redactor, FUNCTION, &record->symbol->name);
    if (record->kind_case == KP_RECORD__KIND_MAPPING &&
        record->mapping->mode == KP_MODE_GUEST_USER) {
        redact_text(redactor, FILE_NAME, &record->mapping->path);
        record->mapping->build_id.len = 0;
    }
}

static void take_record(KpSink *sink, const KpRecord *record)
{
    KpRedactor *redactor = (KpRedactor *)sink;

    if (record->kind_case == KP_RECORD__KIND_NOTE) {
        kp_sink_note_take(redactor->next, kp_note_vm(record->note),
                          kp_note_redact(record->note, vm_alias, redactor));
        return;
    }

    KpRecord *shared = kp_message_copy(record);
    redact_message(redactor, &shared->base);
    redact_program(redactor, shared);
    if (record->kind_case == KP_RECORD__KIND_VM)
        name_vm(redactor, record->vm, shared->vm);
    kp_sink_record(redactor->next, shared);
    kp_message_free(shared);
}

static void take_samples(KpSink *sink, const KpSample *samples, size_t n_samples)
{
    kp_sink_samples(((KpRedactor *)sink)->next, samples, n_samples);
}

KpRedactor *kp_redactor_new(void)
{
    KpRedactor *redactor = g_new0(KpRedactor, 1);

    redactor->sink = (KpSink){take_record, take_samples};
    for (size_t kind = 0; kind < N_ALIAS_KINDS; kind++)
        redactor->aliases[kind] = g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, g_free);
    redactor->rules = g_hash_table_new(NULL, NULL);
    redactor->vm_words = g_ptr_array_new_with_free_func(g_free);
    return redactor;
}

KpSink *kp_redactor_sink(KpRedactor *redactor, KpSink *next)
{
    redactor->next = next;
    return &redactor->sink;
}

const char *kp_redactor_vm_word(KpRedactor *redactor, const char *word)
{
    if (!g_ptr_array_find_with_equal_func(redactor->vm_words, word, g_str_equal, NULL))
        g_ptr_array_add(redactor->vm_words, g_strdup(word));
    return alias_of(redactor, VM, word);
}

static gboolean append_real_name(const GMatchInfo *match, GString *text, void *data)
{
    g_autofree char *word = g_match_info_fetch(match, 0);
    const char *name = word;
    GHashTableIter names;

    for (Rule kind = VM; kind <= PROJECT; kind++) {
        g_hash_table_iter_init(&names, ((const KpRedactor *)data)->aliases[kind]);
        for (char *real, *alias; g_hash_table_iter_next(&names, (void **)&real, (void **)&alias);)
            if (g_str_equal(alias, word))
                name = real;
    }
    g_string_append(text, kp_shown(name));
    return false;
}

void kp_redactor_reveal(KpRedactor *redactor, GError *error)
{
    g_autoptr(GRegex) words = g_regex_new(LISTED_WORD, G_REGEX_RAW, 0, NULL);
    char *real =
        g_regex_replace_eval(words, error->message, -1, 0, 0, append_real_name, redactor, NULL);

    if (real)
        replace(&error->message, real);
}

void kp_redactor_free(KpRedactor *redactor)
{
    for (size_t kind = 0; kind < N_ALIAS_KINDS; kind++)
        g_hash_table_unref(redactor->aliases[kind]);
    g_hash_table_unref(redactor->rules);
    g_ptr_array_unref(redactor->vm_words);
    g_free(redactor);
}
