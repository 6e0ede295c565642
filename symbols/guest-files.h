/* symbols/guest-files.h: the file that a guest's process has mapped at an address. */
#pragma once

#include "base/snapshot.h"
#include "symbols/linux.h"

#define KP_GUEST_FILE_BYTES 256

typedef struct KpGuestFiles KpGuestFiles;

/* NULL unless the kernel's BTF tells the way from a task to a file's name. */
KpGuestFiles *kp_guest_files_new(const KpLinux *kernel);
/*
 * The last part of the path at the snapshot's `ip`. This reads the guest as it is now, so it is
 * false once the process has ended or run another program, and for memory that maps no file.
 */
bool kp_guest_files_find(const KpGuestFiles *files, const KpSnapshot *snapshot,
                         char name[KP_GUEST_FILE_BYTES]);
void kp_guest_files_free(KpGuestFiles *files);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KpGuestFiles, kp_guest_files_free)
