/* kvm/vms/proxmox.h: Proxmox's file of settings for each VM. */
#pragma once

#include "kvm/background-read.h"

/* The value of a line "KEY: VALUE", to be freed with g_free(). NULL if there is none, or no text.
 */
char *kp_proxmox_value(const char *config, const char *key);

/* Zeroed, it has read nothing yet. */
typedef struct {
    KpBackgroundRead *read;
    size_t next;
    const char *root; /* Only tests set it. */
} KpProxmoxFiles;

/*
 * Keeps `proxmox_config` of each KpVm up to date. The files are on the cluster's file system, which
 * can hang, so they are read in the background: those of new VMs at once, and the others in turn.
 */
void kp_proxmox_files_refresh(KpProxmoxFiles *files, GPtrArray *vms, uint64_t wait_ns);
void kp_proxmox_files_clear(KpProxmoxFiles *files);
