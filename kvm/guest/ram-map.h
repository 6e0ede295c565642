/* kvm/guest/ram-map.h: where a guest's RAM lies in its VMM, found without asking the VMM. */
#pragma once

#include "kvm/vms/vms.h"

#include "base/address.h"

/* QEMU takes up to 256 DIMMs beside its main memory. */
#define KP_MAX_RAM_SLOTS 320

typedef struct {
    KpGuestPhys start;
    uint64_t size_bytes;
    uint64_t vmm_address;
} KpRamSlot;

typedef struct {
    bool is_arm64;
    bool is_complete; /* False if it rests on an assumption, or may lack hot-plugged memory. */
    bool is_cut;      /* The guest has more ranges than fit. */
    uint32_t n_slots;
    KpRamSlot slots[KP_MAX_RAM_SLOTS]; /* Ascending by `start`. Never device memory. */
} KpRamMap;

/* `argv` holds the VMM's arguments. */
bool kp_ram_map_find(KpRamMap *map, const KpVm *vm, char **argv, GError **error);
/* The same from those and the text of its /proc/PID/maps. */
bool kp_ram_map_infer(KpRamMap *map, char **argv, const char *maps, GError **error);
/* The same from KVM's memory slots, of which it keeps those that are RAM. */
void kp_ram_map_from_slots(KpRamMap *map, const KpRamSlot *slots, size_t n_slots, const char *maps);
