#include "symbols/elf/debug-files.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/text.h"

#define MAX_WALKED_FILES 500000

/* Before Linux 5.6 there is no openat2(), so no link is followed at all. */
static int walk_without_links(int root_fd, const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    int fd = fcntl(root_fd, F_DUPFD_CLOEXEC, 0);

    for (char **name = names; *name && fd >= 0; name++) {
        if (!**name)
            continue;

        int next =
            openat(fd, g_str_equal(*name, "..") ? "" : *name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        close(fd);
        fd = next;
    }
    return fd;
}

int kp_open_regular(int path_fd)
{
    struct stat status;
    char path[64];
    int fd = -1;

    if (path_fd < 0)
        return -1;
    g_snprintf(path, sizeof path, "/proc/self/fd/%d", path_fd);
    errno = EINVAL;
    if (fstat(path_fd, &status) == 0 && S_ISREG(status.st_mode))
        fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    close(path_fd);
    return fd;
}

int kp_open_within(int root_fd, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int fd = (int)syscall(SYS_openat2, root_fd, path, &how, sizeof how);

    if (fd < 0 && (errno == ENOSYS || errno == EPERM))
        fd = walk_without_links(root_fd, path);
    return kp_open_regular(fd);
}

static char *const *or_default(char *const *dirs)
{
    static char *const defaults[] = {KP_SYSTEM_DEBUG_DIR, NULL};

    return dirs ? dirs : defaults;
}

KpElf *kp_elf_require_build_id(KpElf *elf, GBytes *build_id)
{
    if (elf && build_id && kp_elf_build_id(elf) && g_bytes_equal(kp_elf_build_id(elf), build_id))
        return elf;
    kp_elf_free(elf);
    return NULL;
}

static char *path_by_id(const char *dir, GBytes *build_id)
{
    g_autofree char *id = kp_build_id_text(build_id);

    return g_strdup_printf("%s/.build-id/%.2s/%s.debug", dir, id, id + MIN(strlen(id), 2));
}

KpElf *kp_debug_file_by_id(char *const *dirs, GBytes *build_id)
{
    KpElf *elf = NULL;

    for (dirs = or_default(dirs); build_id && *dirs && !elf; dirs++) {
        g_autofree char *path = path_by_id(*dirs, build_id);

        elf = kp_elf_require_build_id(kp_elf_open(path, NULL), build_id);
    }
    return elf;
}

int kp_debug_file_open_within(int root_fd, GBytes *build_id)
{
    g_autofree char *path = path_by_id(KP_SYSTEM_DEBUG_DIR, build_id);

    return kp_open_within(root_fd, path);
}

static char *debug_link(const KpElf *program)
{
    const Elf_Data *link = kp_elf_section(program, ".gnu_debuglink");
    char *name = link ? g_strndup(link->d_buf, MIN(link->d_size, NAME_MAX)) : NULL;

    if (name && strchr(name, '/'))
        g_clear_pointer(&name, g_free);
    return name;
}

KpElf *kp_debug_file_of(char *const *dirs, const KpElf *program, int root_fd, const char *path)
{
    GBytes *build_id = kp_elf_build_id(program);
    KpElf *elf = kp_debug_file_by_id(dirs, build_id);
    if (elf || !build_id)
        return elf;

    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *dir = g_path_get_dirname(path);
    g_autofree char *link = debug_link(program);
    elf = kp_elf_require_build_id(kp_elf_from_fd(kp_debug_file_open_within(root_fd, build_id)),
                                  build_id);
    if (link) {
        g_ptr_array_add(paths, g_build_filename(dir, link, NULL));
        g_ptr_array_add(paths, g_build_filename(dir, ".debug", link, NULL));
        g_ptr_array_add(paths, g_build_filename(KP_SYSTEM_DEBUG_DIR, dir, link, NULL));
    }
    for (unsigned i = 0; i < paths->len && !elf; i++)
        elf = kp_elf_require_build_id(kp_elf_from_fd(kp_open_within(root_fd, paths->pdata[i])),
                                      build_id);
    return elf;
}

KpNoteRecord *kp_build_id_mismatch(const char *path, GBytes *found, GBytes *wanted)
{
    g_autofree char *wanted_text = kp_build_id_text(wanted);

    return KP_NOTE_NEW(OTHER_BUILD_ID, path, kp_temporary(kp_build_id_text(found)), wanted_text);
}

/* The guest chooses its release string, so it must not lead into another directory. */
static bool is_file_name(const char *release)
{
    return release && *release && *release != '.' && !strchr(release, '/');
}

KpElf *kp_debug_vmlinux(char *const *dirs, GBytes *build_id, const char *release,
                        KpNoteRecord **refused)
{
    static const char *const places[][2] = {{"/boot/vmlinux-", ""},
                                            {"/lib/modules/", "/vmlinux"},
                                            {"/vmlinux-", ""},
                                            {"/vmlinux", NULL}};
    KpElf *elf = kp_debug_file_by_id(dirs, build_id);

    for (dirs = or_default(dirs); build_id && *dirs && !elf; dirs++) {
        for (size_t i = 0; i < G_N_ELEMENTS(places) && !elf; i++) {
            if (places[i][1] && !is_file_name(release))
                continue;

            g_autofree char *path =
                g_strconcat(*dirs, places[i][0], places[i][1] ? release : NULL, places[i][1], NULL);
            KpElf *found = kp_elf_open(path, NULL);
            g_autoptr(KpNoteRecord) reason =
                found ? kp_build_id_mismatch(path, kp_elf_build_id(found), build_id) : NULL;
            elf = kp_elf_require_build_id(found, build_id);
            if (!elf && !*refused)
                *refused = g_steal_pointer(&reason);
        }
    }
    return elf;
}

/* libdebuginfod is loaded only here, since loading its libcurl and TLS library takes longer than a
 * whole report. */
int kp_debug_file_fetch(GBytes *build_id)
{
    const char *urls = g_getenv("DEBUGINFOD_URLS");
    void *library = build_id && urls && *urls ? dlopen("libdebuginfod.so.1", RTLD_NOW) : NULL;
    if (!library)
        return -1;

    void *(*begin)(void) = dlsym(library, "debuginfod_begin");
    int (*find)(void *, const void *, int, char **) = dlsym(library, "debuginfod_find_debuginfo");
    void (*end)(void *) = dlsym(library, "debuginfod_end");
    void *client = begin && find && end ? begin() : NULL;
    if (!client)
        return -1;

    g_autofree char *id = kp_build_id_text(build_id);
    int fd = find(client, id, 0, NULL);
    end(client);
    /* The descriptor of a new download is open for writing too. */
    return kp_open_regular(fd);
}

KpElf *kp_debug_file_download(GBytes *build_id)
{
    return kp_elf_require_build_id(kp_elf_from_fd(kp_debug_file_fetch(build_id)), build_id);
}

char *kp_module_name_of(const char *path)
{
    static const char *const endings[] = {".ko", ".ko.xz", ".ko.zst", ".ko.gz", ".ko.debug"};
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;

    for (size_t i = 0; i < G_N_ELEMENTS(endings); i++)
        if (g_str_has_suffix(name, endings[i]))
            return g_strdelimit(g_strndup(name, strlen(name) - strlen(endings[i])), "-", '_');
    return NULL;
}

static void add_module_file(GHashTable *files, const char *path)
{
    char *name = kp_module_name_of(path);
    if (!name)
        return;

    GPtrArray *paths = g_hash_table_lookup(files, name);
    if (paths) {
        g_free(name);
    } else {
        paths = g_ptr_array_new_with_free_func(g_free);
        g_hash_table_insert(files, name, paths);
    }
    g_ptr_array_add(paths, g_strdup(path));
}

static void walk(GHashTable *files, char *top)
{
    FTS *tree = fts_open((char *[]){top, NULL},
                         FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_XDEV, NULL);
    FTSENT *entry = NULL;

    for (int n = 0; tree && n < MAX_WALKED_FILES && (entry = fts_read(tree)); n++) {
        /* A lib/modules directory further down holds other releases' modules. */
        if (entry->fts_info == FTS_D && entry->fts_level > 0 &&
            (entry->fts_name[0] == '.' || g_str_has_suffix(entry->fts_path, "/lib/modules")))
            fts_set(tree, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_F)
            add_module_file(files, entry->fts_path);
    }
    if (tree)
        fts_close(tree);
}

GHashTable *kp_module_files_new(char *const *dirs, const char *release)
{
    static const char *const places[] = {"lib/modules", "usr/lib/modules",
                                         "usr/lib/debug/lib/modules"};
    GHashTable *files =
        g_hash_table_new_full(kp_text_hash, g_str_equal, g_free, (GDestroyNotify)g_ptr_array_unref);

    for (dirs = or_default(dirs); *dirs; dirs++) {
        bool has_release = false;

        for (size_t i = 0; i < G_N_ELEMENTS(places) && is_file_name(release); i++) {
            g_autofree char *top = g_build_filename(*dirs, places[i], release, NULL);

            has_release |= g_file_test(top, G_FILE_TEST_IS_DIR);
            walk(files, top);
        }
        if (!has_release)
            walk(files, *dirs);
    }
    return files;
}

bool kp_module_matches_release(const KpElf *module, const char *release)
{
    const Elf_Data *info = kp_elf_section(module, ".modinfo");

    if (!info || !release || !*release ||
        !memmem(info->d_buf, info->d_size, "vermagic=", strlen("vermagic=")))
        return true;

    g_autofree char *wanted = g_strdup_printf("vermagic=%s ", release);
    return memmem(info->d_buf, info->d_size, wanted, strlen(wanted)) != NULL;
}
