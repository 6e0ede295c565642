/* kvm/bpf/memory-slots.h: what the iterator writes for each of a VM's memory slots. */
#pragma once

#include <linux/types.h>

#define KP_MAX_MEMORY_SLOTS 512

struct kp_memory_slot {
    __u64 first_page;
    __u64 n_pages;
    __u64 vmm_address;
    __u64 flags;
};
