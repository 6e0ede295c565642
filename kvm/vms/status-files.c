#include "kvm/vms/status-files.h"

#include <errno.h>
#include <sys/stat.h>

#include "base/units.h"
#include "kvm/vms/xml.h"

/* File times advance in ticks, so for this long a second change may leave the time unchanged. */
#define SETTLE_NS (100 * KP_NS_PER_MS)

KpStatusFiles *kp_status_files_new(const char *directory)
{
    return KP_NEW((KpStatusFiles){
        .directory = g_strdup(directory),
        .versions = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)});
}

static uint64_t version_of(const struct stat *file)
{
    return file->st_ctim.tv_sec * KP_NS_PER_S + file->st_ctim.tv_nsec + (file->st_ino << 20) +
           file->st_size;
}

/* libvirt replaces a file by renaming, so the directory's own time shows every change. */
static bool may_have_changed(KpStatusFiles *files)
{
    struct stat directory = {0};

    if (stat(files->directory, &directory) != 0 && errno == EACCES)
        files->denied = true;
    if (version_of(&directory) != files->version) {
        files->version = version_of(&directory);
        files->changed_ns = kp_now_ns();
        files->settled = false;
    }
    if (files->settled)
        return false;
    files->settled = kp_now_ns() - files->changed_ns > SETTLE_NS;
    return true;
}

/* A failure such as too many open files is tried again. */
static void note_failure(KpStatusFiles *files, const GError *error)
{
    if (error->code == G_FILE_ERROR_ACCES)
        files->denied = true;
    else if (error->code != G_FILE_ERROR_NOENT)
        files->settled = false;
}

/* The list of what QEMU can do comes before the domain, and is most of the work of parsing. */
static size_t drop_capabilities(char *text, size_t size_bytes)
{
    char *start = strstr(text, "<qemuCaps>");
    const char *end = start ? strstr(start, "</qemuCaps>") : NULL;

    if (!end)
        return size_bytes;
    start += strlen("<qemuCaps>");
    memmove(start, end, text + size_bytes - end);
    return size_bytes - (end - start);
}

static void read_file(KpStatusFiles *files, const char *name, GHashTable *versions,
                      GPtrArray *changed)
{
    g_autofree char *path = g_build_filename(files->directory, name, NULL);
    g_autofree char *text = NULL;
    g_autoptr(GError) error = NULL;
    const uint64_t *known = g_hash_table_lookup(files->versions, name);
    size_t size_bytes = 0;
    struct stat file;

    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size > KP_MAX_XML_BYTES)
        return;
    if (!known || *known != version_of(&file)) {
        if (!g_file_get_contents(path, &text, &size_bytes, &error)) {
            note_failure(files, error);
            return;
        }
        KpDescription *description =
            kp_description_from_xml(text, drop_capabilities(text, size_bytes));
        if (description)
            g_ptr_array_add(changed, description);
    }
    g_hash_table_insert(versions, g_strdup(name), KP_NEW((uint64_t){version_of(&file)}));
}

GPtrArray *kp_status_files_read(KpStatusFiles *files)
{
    GPtrArray *changed = g_ptr_array_new_with_free_func((GDestroyNotify)kp_description_unref);
    if (!may_have_changed(files))
        return changed;

    g_autoptr(GError) error = NULL;
    g_autoptr(GDir) directory = g_dir_open(files->directory, 0, &error);
    if (!directory) {
        note_failure(files, error);
        return changed;
    }
    GHashTable *versions = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    for (const char *name; (name = g_dir_read_name(directory));)
        if (g_str_has_suffix(name, ".xml"))
            read_file(files, name, versions, changed);
    g_hash_table_unref(files->versions);
    files->versions = versions;
    return changed;
}

void kp_status_files_free(KpStatusFiles *files)
{
    g_free(files->directory);
    g_hash_table_unref(files->versions);
    g_free(files);
}
