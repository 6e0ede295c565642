#include "kvm/maps.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/sysmacros.h>

bool kp_maps_line_parse(const char *text, KpMapsLine *line)
{
    unsigned major = 0;
    unsigned minor = 0;
    int path_start = 0;

    *line = (KpMapsLine){0};
    /* NOLINTNEXTLINE(cert-err34-c) */
    sscanf(text, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 " %n", &line->start,
           &line->end, line->access, &line->file_offset, &major, &minor, &line->inode, &path_start);
    line->device = makedev(major, minor);
    line->path = text + path_start;
    return path_start && line->start < line->end;
}
