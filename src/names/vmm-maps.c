#include "src/names/vmm-maps.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "symbols/debug-files.h"

static bool take_number(char **text, unsigned base, const char *ends, uint64_t *number)
{
    char *end = NULL;

    *number = g_ascii_strtoull(*text, &end, base);
    if (end == *text || !*end || !strchr(ends, *end))
        return false;
    *text = end + 1;
    return true;
}

/* "START-END r-xp OFFSET MAJOR:MINOR INODE   PATH" */
static bool parse_line(char *text, KpVmmMapping *mapping)
{
    uint64_t end = 0;
    uint64_t major = 0;
    uint64_t minor = 0;

    if (!take_number(&text, 16, "-", &mapping->start) || !take_number(&text, 16, " ", &end) ||
        end <= mapping->start || strlen(text) < 5 || text[2] != 'x')
        return false;
    text += 5;
    if (!take_number(&text, 16, " ", &mapping->file_offset) ||
        !take_number(&text, 16, ":", &major) || !take_number(&text, 16, " ", &minor) ||
        !take_number(&text, 10, " \n", &mapping->inode))
        return false;
    text += strspn(text, " ");
    text[strcspn(text, "\n")] = '\0';
    mapping->size_bytes = end - mapping->start;
    mapping->device = makedev((unsigned)major, (unsigned)minor);
    mapping->path = g_strdup(*text ? text : "[anon]");
    return true;
}

static void clear_mapping(void *data)
{
    g_free(((KpVmmMapping *)data)->path);
}

GArray *kp_vmm_maps_read(FILE *maps)
{
    GArray *mappings = g_array_new(false, false, sizeof(KpVmmMapping));
    char *line = NULL;
    size_t capacity = 0;

    g_array_set_clear_func(mappings, clear_mapping);
    while (mappings->len < KP_MAX_VMM_MAPPINGS && getline(&line, &capacity, maps) > 0) {
        KpVmmMapping mapping;

        if (parse_line(line, &mapping))
            g_array_append_val(mappings, mapping);
    }
    free(line);
    return mappings;
}

/* Every process of one kind has the same vDSO, so ours stands for the VMM's. */
static int copy_own_vdso(void)
{
    const Elf64_Ehdr *image = GSIZE_TO_POINTER(getauxval(AT_SYSINFO_EHDR));
    int fd = image ? memfd_create("vdso", MFD_CLOEXEC) : -1;

    if (fd >= 0 && write(fd, image, image->e_shoff + image->e_shnum * sizeof(Elf64_Shdr)) < 0) {
        close(fd);
        return -1;
    }
    return fd;
}

/* overlayfs and btrfs show another device in the maps than in stat(), so only the inode counts. */
static int if_mapped(int fd, const KpVmmMapping *mapping)
{
    struct stat status;

    if (fd < 0 || (fstat(fd, &status) == 0 && status.st_ino == mapping->inode))
        return fd;
    close(fd);
    return -1;
}

/* Following map_files takes CAP_SYS_ADMIN. Without that, only the program survives an upgrade. */
static int open_mapped_file(int proc_fd, const KpVmmMapping *mapping)
{
    g_autofree char *link = g_strdup_printf("map_files/%" PRIx64 "-%" PRIx64, mapping->start,
                                            mapping->start + mapping->size_bytes);
    int fd = kp_open_regular(openat(proc_fd, link, O_PATH | O_CLOEXEC));

    if (fd >= 0)
        return fd;
    if (g_str_has_suffix(mapping->path, KP_DELETED_SUFFIX))
        return if_mapped(kp_open_regular(openat(proc_fd, "exe", O_PATH | O_CLOEXEC)), mapping);

    int root_fd = openat(proc_fd, "root", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root_fd < 0)
        return -1;
    fd = if_mapped(kp_open_within(root_fd, mapping->path), mapping);
    close(root_fd);
    return fd;
}

KpElf *kp_vmm_mapping_open(int proc_fd, const KpVmmMapping *mapping)
{
    if (mapping->inode)
        return kp_elf_from_fd(open_mapped_file(proc_fd, mapping));
    return g_str_equal(mapping->path, "[vdso]") ? kp_elf_from_fd(copy_own_vdso()) : NULL;
}
