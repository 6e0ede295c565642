#include "src/names/host-kernel.h"

#include "base/error.h"
#include "symbols/elf.h"
#include "symbols/kallsyms.h"

static KpSymtab *read_path(const char *path, KpSymtab *(*read)(FILE *, GError **), GError **error)
{
    FILE *file = fopen(path, "re");

    if (!file) {
        kp_fail_file(error, "open", path);
        return NULL;
    }

    KpSymtab *symtab = read(file, error);
    (void)fclose(file);
    return symtab;
}

KpSymtab *kp_host_kernel_symbols(GError **error)
{
    return read_path("/proc/kallsyms", kp_kallsyms_read, error);
}

KpSymtab *kp_host_kernel_modules(void)
{
    return read_path("/proc/modules", kp_modules_read, NULL);
}

GBytes *kp_host_kernel_build_id(void)
{
    g_autofree char *notes = NULL;
    size_t size_bytes = 0;

    if (!g_file_get_contents("/sys/kernel/notes", &notes, &size_bytes, NULL))
        return NULL;
    return kp_build_id_from_notes(notes, size_bytes);
}
