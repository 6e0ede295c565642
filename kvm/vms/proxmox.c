#include "kvm/vms/proxmox.h"

#include "kvm/procfs.h"
#include "kvm/vms/vms.h"

#define FILES_PER_REFRESH 16
#define MAX_CONFIG_BYTES (64 << 10)

typedef struct {
    uint32_t vm;
    char *path;
    char *text; /* NULL if it cannot be read. */
} File;

char *kp_proxmox_value(const char *config, const char *key)
{
    for (const char *line = config; line && *line; line += *line == '\n') {
        const char *end = strchrnul(line, '\n');

        if (g_str_has_prefix(line, key) && line[strlen(key)] == ':') {
            const char *value = line + strlen(key) + 1;

            return g_strstrip(g_strndup(value, end - value));
        }
        line = end;
    }
    return NULL;
}

static void file_clear(void *file)
{
    g_free(((File *)file)->path);
    g_free(((File *)file)->text);
}

static void read_files(void *files)
{
    g_autofree char *text = g_malloc(MAX_CONFIG_BYTES);

    KP_EACH (File, file, (GArray *)files) {
        if (!kp_read_path(text, MAX_CONFIG_BYTES, "%s", file->path))
            continue;
        /* Sections follow for snapshots, and for changes that wait for a restart. */
        const char *section = strstr(text, "\n[");
        file->text = g_strndup(text, section ? (size_t)(section - text) : strlen(text));
    }
}

static void take_files(KpProxmoxFiles *files, GPtrArray *vms, uint64_t wait_ns)
{
    g_autoptr(GArray) read = kp_background_read_take(&files->read, wait_ns);

    KP_EACH (File, file, read)
        KP_EACH_POINTER (KpVm, vm, vms)
            if (vm->record.vm == file->vm && g_strcmp0(vm->proxmox_config, file->text) != 0) {
                g_free(vm->proxmox_config);
                vm->proxmox_config = g_steal_pointer(&file->text);
                vm->xml_version++;
            }
}

void kp_proxmox_files_refresh(KpProxmoxFiles *files, GPtrArray *vms, uint64_t wait_ns)
{
    take_files(files, vms, 0);
    if (files->read)
        return;

    g_autoptr(GArray) due = kp_array_new(sizeof(File), file_clear);
    for (size_t i = 0; i < vms->len; i++) {
        const KpVm *vm = vms->pdata[(files->next + i) % vms->len];

        if ((i < FILES_PER_REFRESH || !vm->proxmox_config) &&
            g_str_equal(vm->record.platform, "proxmox"))
            KP_APPEND(due, (File){vm->record.vm,
                                  g_strdup_printf("%s/etc/pve/qemu-server/%s.conf",
                                                  files->root ?: "", vm->record.platform_id)});
    }
    files->next += FILES_PER_REFRESH;
    if (!due->len)
        return;
    files->read =
        kp_background_read_start(read_files, g_steal_pointer(&due), (GDestroyNotify)g_array_unref);
    take_files(files, vms, wait_ns);
}

void kp_proxmox_files_clear(KpProxmoxFiles *files)
{
    g_clear_pointer(&files->read, kp_background_read_abandon);
}
