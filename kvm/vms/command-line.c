/* The file is read from the process's memory, so it takes the lock that timed-reads.h describes. */
#include "kvm/vms/command-line.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/text.h"
#include "base/units.h"
#include "kvm/background-read.h"

#define MAX_COMMAND_BYTES (128 << 10)
/* It is long, since a busy host must not make a VM lose its name. */
#define PATIENCE_NS KP_NS_PER_S

typedef struct {
    pid_t pid;
    char **words;
} CommandLine;

G_LOCK_DEFINE_STATIC(stuck);
static GHashTable *stuck; /* KpBackgroundRead by pid */

char **kp_process_read_arguments(pid_t pid)
{
    g_autofree char *text = g_malloc(MAX_COMMAND_BYTES);
    int fd = open(kp_format("/proc/%d/cmdline", pid), O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, MAX_COMMAND_BYTES - 1);
    GPtrArray *words = g_ptr_array_new();

    if (fd >= 0)
        close(fd);
    text[MAX(length, 0)] = '\0';
    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(text + at) + 1)
        g_ptr_array_add(words, g_strdup(text + at));
    g_ptr_array_add(words, NULL);
    return (char **)g_ptr_array_free(words, FALSE);
}

static void read_line(void *data)
{
    CommandLine *line = data;

    line->words = kp_process_read_arguments(line->pid);
}

static void free_line(void *line)
{
    g_strfreev(((CommandLine *)line)->words);
    g_free(line);
}

static bool is_still_stuck(pid_t pid)
{
    G_LOCK(stuck);
    KpBackgroundRead *read = stuck ? g_hash_table_lookup(stuck, GINT_TO_POINTER(pid)) : NULL;
    CommandLine *late = kp_background_read_take(&read, 0);
    if (late) {
        g_hash_table_steal(stuck, GINT_TO_POINTER(pid));
        free_line(late);
    }
    G_UNLOCK(stuck);
    return read != NULL;
}

char **kp_process_arguments_unless_stuck(pid_t pid)
{
    if (is_still_stuck(pid))
        return NULL;

    KpBackgroundRead *read =
        kp_background_read_start(read_line, KP_NEW((CommandLine){pid}), free_line);
    g_autofree CommandLine *line = kp_background_read_take(&read, PATIENCE_NS);
    if (read) {
        G_LOCK(stuck);
        stuck = stuck
                    ?: g_hash_table_new_full(NULL, NULL, NULL,
                                             (GDestroyNotify)kp_background_read_abandon);
        g_hash_table_insert(stuck, GINT_TO_POINTER(pid), read);
        G_UNLOCK(stuck);
    }
    return line ? line->words : NULL;
}

char **kp_process_arguments(pid_t pid)
{
    return kp_process_arguments_unless_stuck(pid) ?: g_new0(char *, 1);
}
