#include "src/names/guest-files.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "symbols/elf/debug-files.h"
#include "symbols/elf/demangle.h"
#include "symbols/table/kallsyms.h"

typedef enum {
    KIND_KALLSYMS,
    KIND_MODULES,
    KIND_VMLINUX,
    N_KINDS
} Kind;

static const char *const options[N_KINDS] = {"--guestkallsyms", "--guestmodules", "--guestvmlinux"};

typedef struct {
    KpParsedFile *kallsyms;
    KpParsedFile *modules;
    KpNoteRecord *problem;
} Mounted;

struct KpGuestFiles {
    const KpRecordIndex *vms;
    GPtrArray *given[N_KINDS];
    bool mounts_only_programs;
    bool may_lack_vms;
    char *mount;
    GHashTable *mounted; /* By the VM's index. */
};

static void clear_file(void *data)
{
    KpParsedFile *file = data;

    g_free(file->path);
    g_free(file->vm);
    kp_symtab_free(file->symtab);
    kp_elf_free(file->elf);
    g_free(file->names);
}

void kp_parsed_file_unref(KpParsedFile *file)
{
    if (file)
        g_atomic_rc_box_release_full(file, clear_file);
}

KpParsedFile *kp_parsed_file_new(KpSymtab *symtab, const char *path)
{
    if (!symtab)
        return NULL;

    KpParsedFile *file = g_atomic_rc_box_new(KpParsedFile);
    *file = (KpParsedFile){g_strdup(path), .symtab = symtab};
    return file;
}

bool kp_parsed_file_lookup(KpParsedFile *file, uint64_t offset, uint64_t address, KpName *name)
{
    uint32_t function = file ? kp_symtab_locate(file->symtab, address - offset) : KP_NO_FUNCTION;

    if (function == KP_NO_FUNCTION)
        return false;
    if (!file->names)
        file->names = g_new0(KpName, kp_symtab_n_functions(file->symtab));

    KpName *known = &file->names[function];
    if (!known->module) {
        KpSymbol symbol = kp_symtab_function(file->symtab, function);

        *known =
            (KpName){kp_intern_demangled(symbol.name),
                     kp_intern(symbol.module ? symbol.module : KP_KERNEL_MODULE), symbol.address};
    }
    *name = (KpName){known->symbol, known->module, known->start + offset};
    return true;
}

static KpParsedFile *file_or_error(const char *path, KpSymtab *symtab, GError **error)
{
    if (!symtab)
        g_prefix_error(error, "%s: ", kp_shown(path));
    return kp_parsed_file_new(symtab, path);
}

KpParsedFile *kp_parsed_file_from_elf(KpElf *elf, const char *path, GError **error)
{
    KpParsedFile *file = elf ? file_or_error(path, kp_elf_kernel_symbols(elf, error), error) : NULL;

    if (file)
        file->elf = elf;
    else
        kp_elf_free(elf);
    return file;
}

/* Takes over `fd`, which may be -1 with errno set. */
static KpParsedFile *read_text(Kind kind, int fd, const char *path, GError **error)
{
    FILE *stream = fd < 0 ? NULL : fdopen(fd, "r");

    if (!stream)
        return kp_fail_file_as(NULL, error, "open", path);

    KpSymtab *symtab =
        kind == KIND_MODULES ? kp_modules_read(stream, error) : kp_kallsyms_read(stream, error);
    (void)fclose(stream);
    return file_or_error(path, symtab, error);
}

static KpParsedFile *read_given(Kind kind, const char *value, GError **error)
{
    const char *equals = strchr(value, '=');
    bool for_one = equals && equals > value && !memchr(value, '/', (size_t)(equals - value)) &&
                   !g_file_test(value, G_FILE_TEST_EXISTS);
    const char *path = for_one ? equals + 1 : value;
    KpParsedFile *file = kind == KIND_VMLINUX
                             ? kp_parsed_file_from_elf(kp_elf_open(path, error), path, error)
                             : read_text(kind, open(path, O_RDONLY | O_CLOEXEC), path, error);

    if (file && for_one)
        file->vm = g_strndup(value, (size_t)(equals - value));
    return file;
}

/* A pipe can be read only once, and a large file takes a while. */
static KpParsedFile *read_once(GHashTable *parsed, Kind kind, const char *value, GError **error)
{
    g_autofree char *key = g_strconcat(options[kind], " ", value, NULL);
    KpParsedFile *file = parsed ? g_hash_table_lookup(parsed, key) : NULL;

    if (file)
        return g_atomic_rc_box_acquire(file);
    file = read_given(kind, value, error);
    if (file && parsed)
        g_hash_table_insert(parsed, g_steal_pointer(&key), g_atomic_rc_box_acquire(file));
    return file;
}

void kp_symbol_files_init(KpSymbolFiles *files)
{
    files->parsed = g_hash_table_new_full(kp_text_hash, g_str_equal, g_free,
                                          (GDestroyNotify)kp_parsed_file_unref);
}

void kp_symbol_files_clear(KpSymbolFiles *files)
{
    g_strfreev(files->kallsyms);
    g_strfreev(files->modules);
    g_strfreev(files->vmlinux);
    g_free(files->mount);
    g_strfreev(files->debug_dirs);
    g_clear_pointer(&files->parsed, g_hash_table_unref);
}

/* A VM has one file of each kind, except that a System.map may join a kallsyms. */
static bool check_unambiguous(const GPtrArray *given, Kind kind, GError **error)
{
    const KpParsedFile *last = given->pdata[given->len - 1];

    for (unsigned i = 0; i + 1 < given->len; i++) {
        const KpParsedFile *other = given->pdata[i];

        if (g_strcmp0(other->vm, last->vm) == 0 &&
            (kind != KIND_KALLSYMS ||
             kp_kaslr_is_randomized(other->symtab) == kp_kaslr_is_randomized(last->symtab)))
            return kp_fail(
                error, KP_ERROR_USAGE,
                "%s gives two files to the same VM\nSay whose each is, as in %s vm1=FILE.",
                options[kind], options[kind]);
    }
    return true;
}

static void free_mounted(void *data)
{
    Mounted *mounted = data;

    kp_parsed_file_unref(mounted->kallsyms);
    kp_parsed_file_unref(mounted->modules);
    kp_message_free(mounted->problem);
    g_free(mounted);
}

KpGuestFiles *kp_guest_files_new(const KpSymbolFiles *given, const KpRecordIndex *vms,
                                 GError **error)
{
    g_autoptr(KpGuestFiles) files = g_new0(KpGuestFiles, 1);

    files->vms = vms;
    files->mounted = g_hash_table_new_full(NULL, NULL, NULL, free_mounted);
    for (Kind kind = 0; kind < N_KINDS; kind++)
        files->given[kind] = g_ptr_array_new_with_free_func((GDestroyNotify)kp_parsed_file_unref);
    if (!given)
        return g_steal_pointer(&files);

    char **lists[N_KINDS] = {given->kallsyms, given->modules, given->vmlinux};
    for (Kind kind = 0; kind < N_KINDS; kind++) {
        for (char **value = lists[kind]; value && *value; value++) {
            KpParsedFile *file = read_once(given->parsed, kind, *value, error);

            if (!file)
                return NULL;
            g_ptr_array_add(files->given[kind], file);
            if (!check_unambiguous(files->given[kind], kind, error))
                return NULL;
        }
    }
    if (given->mount && !g_file_test(given->mount, G_FILE_TEST_IS_DIR))
        return kp_fail_as(
            NULL, error, KP_ERROR_NOT_FOUND,
            "%s is not a directory\nGive --guestmount the one that holds a directory for "
            "each guest, named by its VMM's pid or its VM's name.",
            kp_shown(given->mount));
    files->may_lack_vms = given->may_lack_vms;
    files->mounts_only_programs = given->mounts_only_programs;
    files->mount = g_strdup(given->mount);
    return g_steal_pointer(&files);
}

static bool is_for(const KpParsedFile *file, const KpRecordIndex *vms, uint32_t vm)
{
    return file->vm &&
           kp_record_index_means(vms, file->vm, KP_WORD_NAME_OR_PID, kp_record_index_vm(vms, vm));
}

bool kp_guest_files_check(const KpGuestFiles *files, GError **error)
{
    const KpRecordIndex *vms = files->vms;

    for (Kind kind = 0; kind < N_KINDS; kind++) {
        KP_EACH_POINTER (const KpParsedFile, file, files->given[kind]) {
            bool used = !file->vm || files->may_lack_vms;

            if (file->vm && !kp_record_index_check_word(vms, file->vm, KP_WORD_NAME_OR_PID, error))
                return false;
            for (uint32_t vm = 0; vm < vms->vms->len && !used; vm++)
                used = is_for(file, vms, vm);
            if (used)
                continue;
            return kp_fail(error, KP_ERROR_NOT_FOUND,
                           "%s has a file for '%s', which is none of the VMs\n"
                           "Write VM=FILE with a VM's name, UUID, id or pid.",
                           options[kind], kp_shown(file->vm));
        }
    }
    return true;
}

/* The VM's directory under --guestmount, or NULL. */
static char *mount_root_of(const KpGuestFiles *files, const KpVmRecord *vm)
{
    if (!files->mount || !vm)
        return NULL;

    const char *names[] = {kp_format("%d", vm->pid), vm->name};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *root = g_build_filename(files->mount, names[i], NULL);

        if (*names[i] && *names[i] != '.' && !strchr(names[i], '/') &&
            g_file_test(root, G_FILE_TEST_IS_DIR))
            return g_steal_pointer(&root);
    }
    return NULL;
}

static KpParsedFile *read_mounted(const char *root, const char *name, Kind kind, GError **error)
{
    g_autofree char *path = g_build_filename(root, name, NULL);
    int root_fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    KpParsedFile *file =
        read_text(kind, root_fd < 0 ? -1 : kp_open_within(root_fd, name), path, error);

    if (root_fd >= 0)
        close(root_fd);
    if (file)
        file->vm = g_strdup(root);
    return file;
}

static const Mounted *mounted_files(KpGuestFiles *files, const KpVmRecord *vm)
{
    Mounted *mounted = g_hash_table_lookup(files->mounted, GUINT_TO_POINTER(vm->vm));
    if (mounted)
        return mounted;

    g_autofree char *root = mount_root_of(files, vm);
    mounted = g_new0(Mounted, 1);
    g_hash_table_insert(files->mounted, GUINT_TO_POINTER(vm->vm), mounted);
    if (!root) {
        mounted->problem =
            KP_NOTE_NEW(NOT_MOUNTED, files->mount, files->mount, KP_DECIMAL(vm->pid));
        return mounted;
    }

    g_autoptr(GError) error = NULL;
    mounted->kallsyms = read_mounted(root, "proc/kallsyms", KIND_KALLSYMS, &error);
    mounted->modules = read_mounted(root, "proc/modules", KIND_MODULES, NULL);
    if (error)
        mounted->problem = KP_NOTE_NEW(PRIVATE_ERROR, error->message);
    return mounted;
}

int kp_guest_files_open_root(const KpGuestFiles *files, uint32_t vm)
{
    g_autofree char *root = mount_root_of(files, kp_record_index_vm(files->vms, vm));

    return root ? open(root, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
}

void kp_guest_files_forget_mount(KpGuestFiles *files, uint32_t vm)
{
    g_hash_table_remove(files->mounted, GUINT_TO_POINTER(vm));
}

/* The VM's own file, or else the file for all VMs, but never `except`. */
static KpParsedFile *choose(const GPtrArray *given, const KpRecordIndex *vms, uint32_t vm,
                            const KpParsedFile *except)
{
    KpParsedFile *for_all = NULL;

    KP_EACH_POINTER (KpParsedFile, file, given) {
        if (file != except && is_for(file, vms, vm))
            return file;
        if (file != except && !file->vm)
            for_all = file;
    }
    return for_all;
}

bool kp_guest_files_has(const KpGuestFiles *files, uint32_t vm)
{
    for (Kind kind = 0; kind < N_KINDS; kind++)
        if (choose(files->given[kind], files->vms, vm, NULL))
            return true;
    return files->mount && !files->mounts_only_programs;
}

static bool is_low(const KpParsedFile *file)
{
    return kp_symtab_function(file->symtab, 0).address >> 63 == 0;
}

bool kp_guest_files_have_low_kernel(const KpGuestFiles *files)
{
    bool found = false;

    KP_EACH_POINTER (const KpParsedFile, file, files->given[KIND_VMLINUX])
        found |= is_low(file);
    KP_EACH_POINTER (const KpParsedFile, file, files->given[KIND_KALLSYMS])
        found |= is_low(file);
    return found;
}

bool kp_guest_files_cover(const KpGuestFiles *files, uint32_t vm, uint64_t address)
{
    const KpParsedFile *file = choose(files->given[KIND_VMLINUX], files->vms, vm, NULL)
                                   ?: choose(files->given[KIND_KALLSYMS], files->vms, vm, NULL);

    return file && kp_symtab_locate(file->symtab, address) != KP_NO_FUNCTION;
}

static bool has_several_vms(const KpRecordIndex *vms)
{
    unsigned n_selected = 0;

    for (uint32_t vm = 0; vm < vms->vms->len && n_selected < 2; vm++)
        n_selected += kp_record_index_vm(vms, vm) && kp_record_index_vm(vms, vm)->selected;
    return n_selected > 1;
}

static void choose_texts(const GPtrArray *given, const KpRecordIndex *vms, uint32_t vm,
                         KpFileChoice *choice)
{
    KpParsedFile *first = choose(given, vms, vm, NULL);
    KpParsedFile *second = choose(given, vms, vm, first);

    choice->kallsyms = first;
    if (!second || kp_kaslr_is_randomized(first->symtab) == kp_kaslr_is_randomized(second->symtab))
        return;
    if (kp_kaslr_is_randomized(first->symtab)) {
        choice->map = second;
    } else if (!first->vm == !second->vm) {
        choice->kallsyms = second;
        choice->map = first;
    }
}

bool kp_guest_files_fit(KpGuestFiles *files, uint32_t index, const KpBootFacts *facts,
                        KpFileFit *fit)
{
    if (!kp_guest_files_has(files, index))
        return false;

    const KpRecordIndex *vms = files->vms;
    const KpVmRecord *vm = kp_record_index_vm(vms, index);
    const KpNoteRecord *mount_problem = NULL;
    KpFileChoice choice = {
        .vmlinux = choose(files->given[KIND_VMLINUX], vms, index, NULL),
        .modules = choose(files->given[KIND_MODULES], vms, index, NULL),
        .among_several = has_several_vms(vms),
    };

    choose_texts(files->given[KIND_KALLSYMS], vms, index, &choice);
    if (files->mount && vm && (!choice.kallsyms || !choice.kallsyms->vm)) {
        const Mounted *mounted = mounted_files(files, vm);

        mount_problem = mounted->problem;
        if (mounted->kallsyms) {
            choice.kallsyms = mounted->kallsyms;
            choice.modules = mounted->modules;
        }
    }

    kp_file_choice_fit(choice, facts, fit);
    if (mount_problem && !fit->kernel && !fit->problem)
        fit->problem = kp_message_copy(mount_problem);
    return true;
}

void kp_guest_files_free(KpGuestFiles *files)
{
    if (!files)
        return;
    for (Kind kind = 0; kind < N_KINDS; kind++)
        g_ptr_array_unref(files->given[kind]);
    g_hash_table_unref(files->mounted);
    g_free(files->mount);
    g_free(files);
}
