/* The file is read from the process's memory, so it takes the lock that timed-reads.h describes. */
#include "kvm/vms/command-line.h"

#include "base/containers.h"
#include "base/units.h"
#include "kvm/background-read.h"
#include "kvm/procfs.h"

#define MAX_COMMAND_BYTES (128 << 10)
/* It is long, since a busy host must not make a VM lose its name. */
#define PATIENCE_NS KP_NS_PER_S

typedef struct {
    pid_t pid;
    char text[MAX_COMMAND_BYTES + 2]; /* The remaining zeros end the list of words. */
} CommandLine;

G_LOCK_DEFINE_STATIC(stuck);
static GHashTable *stuck; /* KpBackgroundRead by pid */

static void read_command_line(void *data)
{
    CommandLine *line = data;

    kp_read_path(line->text, MAX_COMMAND_BYTES, "/proc/%d/cmdline", line->pid);
}

static bool is_still_stuck(pid_t pid)
{
    G_LOCK(stuck);
    KpBackgroundRead *read = stuck ? g_hash_table_lookup(stuck, GINT_TO_POINTER(pid)) : NULL;
    g_autofree CommandLine *late = kp_background_read_take(&read, 0);
    if (late)
        g_hash_table_steal(stuck, GINT_TO_POINTER(pid));
    G_UNLOCK(stuck);
    return read != NULL;
}

/* NULL if the process is stuck. */
static CommandLine *take_command_line(pid_t pid)
{
    if (is_still_stuck(pid))
        return NULL;

    CommandLine *line = g_new0(CommandLine, 1);
    line->pid = pid;
    KpBackgroundRead *read = kp_background_read_start(read_command_line, line, g_free);
    line = kp_background_read_take(&read, PATIENCE_NS);
    if (read) {
        G_LOCK(stuck);
        stuck = stuck
                    ?: g_hash_table_new_full(NULL, NULL, NULL,
                                             (GDestroyNotify)kp_background_read_abandon);
        g_hash_table_insert(stuck, GINT_TO_POINTER(pid), read);
        G_UNLOCK(stuck);
    }
    return line;
}

char **kp_process_arguments_unless_stuck(pid_t pid)
{
    g_autofree CommandLine *line = take_command_line(pid);
    if (!line)
        return NULL;

    GPtrArray *words = g_ptr_array_new();
    for (char *word = line->text; word[0] || word[1]; word += strlen(word) + 1)
        g_ptr_array_add(words, g_strdup(word));
    g_ptr_array_add(words, NULL);
    return (char **)g_ptr_array_free(words, FALSE);
}

char **kp_process_arguments(pid_t pid)
{
    return kp_process_arguments_unless_stuck(pid) ?: g_new0(char *, 1);
}
