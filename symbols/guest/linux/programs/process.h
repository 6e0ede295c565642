/* symbols/guest/linux/programs/process.h: a guest's process as its kernel has it now. */
#pragma once

#include "base/snapshot.h"
#include "symbols/guest/linux/fields.h"

#define KP_GUEST_FILE_BYTES 256

/* A range of a process's addresses: a vm_area_struct. */
typedef struct {
    uint64_t start;
    uint64_t end;
    uint64_t file; /* Its struct file; or 0. */
    uint64_t file_offset;
    bool is_code;
    bool is_vdso;
    bool has_private_pages; /* Some of its pages may be the process's own copies. */
} KpArea;

/* False unless the address is mapped. */
bool kp_process_find_area(KpKernelData *data, uint64_t mm, uint64_t address, KpArea *area);
/* An address in the code of the mapped file with this base name; or 0. */
uint64_t kp_process_find_library(KpKernelData *data, uint64_t mm, const char *name);
/* Returns a task of the snapshot's process; or 0 once that has ended, or has called exec. */
uint64_t kp_process_find_thread(KpKernelData *data, const KpSnapshot *snapshot);
/* The page tables of its user mode. */
bool kp_process_paging(KpKernelData *data, uint64_t mm, KpPaging *paging);
/* The struct file of the first of a task's open files whose name matches the pattern; or 0. */
uint64_t kp_process_find_open_file(KpKernelData *data, uint64_t task, const char *pattern);
/* Gets the base name of a struct file or of a dentry. */
bool kp_file_name(KpKernelData *data, uint64_t file, char name[KP_GUEST_FILE_BYTES]);
bool kp_dentry_name(KpKernelData *data, uint64_t dentry, char name[KP_GUEST_FILE_BYTES]);
