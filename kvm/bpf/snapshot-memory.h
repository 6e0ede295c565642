/* kvm/bpf/snapshot-memory.h: reads a guest's memory, by its own page tables. */
#pragma once

#include "kvm/bpf/snapshot-maps.h"

#define PAGE_BYTES 4096ULL
#define MAX_PAGE_LEVELS 5
#define N_KEPT_PAGES 8
#define N_KEPT_ENTRIES 16

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, __u32);
    __type(value, KpSnapshotGuest);
} guests SEC(".maps");

typedef struct {
    __u64 page;
    __u64 physical_page;
    __u64 vmm_page;
} Translation;

/* What one snapshot has learnt of the guest's memory. Each read of it is a costly helper call. */
typedef struct {
    Translation pages[N_KEPT_PAGES];
    KpSnapshotSlot slot; /* The one that was used last. */
    struct {
        __u64 address; /* Physical. */
        __u64 value;
    } entries[N_KEPT_ENTRIES]; /* Of page tables. */
} MemoryCache;

typedef struct {
    MemoryCache cache;
    KpGuestPaging paging;   /* This copy spares each translation a lookup of the guest. */
    __u64 user_page_tables; /* Physical. While it is 0, no user address can be read. */
    bool is_in_tick;        /* Only the first scratch space has this. */
    KpSampleSchedule schedules[KP_SNAPSHOT_EVENTS]; /* Of the events on this CPU. */
    KpListWalk walk;                                /* The task's, while its list is followed. */
    __u64 next_node;
    KpSnapshot snapshot;
    __u8 stack[KP_SNAPSHOT_STACK_BYTES];
} Scratch;

/* A sample can interrupt the program for ticks, so each has a scratch space of its own. */
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 2);
    __type(key, __u32);
    __type(value, Scratch);
} scratches SEC(".maps");

static __always_inline Scratch *scratch_at(__u32 index)
{
    return bpf_map_lookup_elem(&scratches, &index);
}

static __always_inline Scratch *get_scratch(void)
{
    Scratch *first = scratch_at(0);

    return first && first->is_in_tick ? scratch_at(1) : first;
}

static __always_inline void reset_scratch(Scratch *scratch)
{
    __builtin_memset(&scratch->cache, 0, sizeof(scratch->cache));
    scratch->user_page_tables = 0;
    __builtin_memset(&scratch->snapshot, 0, sizeof(scratch->snapshot));
}

/*
 * These functions are global so that the verifier checks each of them only once. In Linux 5.10 a
 * global function cannot take a pointer, so they look up the guest and the scratch space again.
 */

static __always_inline bool is_in_slot(const KpSnapshotSlot *slot, __u64 physical)
{
    return physical - slot->start < slot->size_bytes;
}

/* Puts the slot of a physical address in the cache. */
__noinline bool find_slot(__u32 vm, __u64 physical)
{
    const KpSnapshotGuest *guest = bpf_map_lookup_elem(&guests, &vm);
    Scratch *scratch = get_scratch();

    for (int i = 0; guest && scratch && i < KP_SNAPSHOT_MAX_SLOTS && i < guest->n_slots; i++) {
        if (is_in_slot(&guest->slots[i], physical)) {
            scratch->cache.slot = guest->slots[i];
            return true;
        }
    }
    return false;
}

static __always_inline __u64 physical_to_vmm(__u32 vm, const MemoryCache *cache, __u64 physical)
{
    return is_in_slot(&cache->slot, physical) || find_slot(vm, physical)
               ? cache->slot.vmm_address + (physical - cache->slot.start)
               : 0;
}

/* Returns 0 on failure. */
static __always_inline __u64 read_entry(__u32 vm, MemoryCache *cache, __u64 physical)
{
    __u64 index = (physical / sizeof(__u64) ^ physical / PAGE_BYTES);

    barrier_var(index);
    index %= N_KEPT_ENTRIES;
    if (cache->entries[index].address != physical) {
        __u64 source = physical_to_vmm(vm, cache, physical);

        if (!source)
            return 0;
        cache->entries[index].address = physical;
        /* The helper clears its buffer if it fails. */
        bpf_probe_read_user(&cache->entries[index].value, sizeof(__u64), (void *)source);
    }
    return cache->entries[index].value;
}

static __always_inline bool maps_a_block(__u64 entry)
{
#ifdef __TARGET_ARCH_x86
    return entry & 1 << 7;
#else
    return !(entry & 1 << 1);
#endif
}

static __always_inline Translation *place_of(MemoryCache *cache, __u64 address)
{
    __u64 index = address / PAGE_BYTES;

    barrier_var(index);
    return &cache->pages[index % N_KEPT_PAGES];
}

/* The VMM's address of a guest's virtual address, or 0. These reads never fault a page in. */
__noinline __u64 virtual_to_vmm(__u32 vm, __u64 address)
{
    Scratch *scratch = get_scratch();
    __u64 page = address & -PAGE_BYTES;

    if (!scratch || !page)
        return 0;

    MemoryCache *cache = &scratch->cache;
    Translation *kept = place_of(cache, page);
    if (page == kept->page)
        return kept->vmm_page + (address - page);

    const KpGuestPaging *paging = &scratch->paging;
    __u64 index_bits = paging->page_shift - 3;
    __u64 shift = paging->page_shift + index_bits * paging->levels;
    __u64 rest = page & ((1ULL << paging->address_bits) - 1);
    __u64 next = (__s64)address < 0 ? paging->root : scratch->user_page_tables;
    if (!next)
        return 0;
    for (int i = 0; i < MAX_PAGE_LEVELS && shift > paging->page_shift; i++) {
        shift -= index_bits;

        __u64 entry =
            read_entry(vm, cache, (next + (rest >> shift) * sizeof(entry)) & -sizeof(entry));
        if (!(entry & 1))
            return 0;
        rest &= (1ULL << shift) - 1;
        next = entry & paging->address_mask;
        if (maps_a_block(entry))
            break;
    }

    __u64 physical_page = ((next >> shift << shift) + rest) & -PAGE_BYTES;
    __u64 vmm_page = physical_to_vmm(vm, cache, physical_page);
    if (!vmm_page)
        return 0;
    *kept = (Translation){page, physical_page, vmm_page};
    return vmm_page + (address - page);
}

/* Returns 0 on failure. */
__noinline __u64 virtual_to_physical(__u32 vm, __u64 address)
{
    Scratch *scratch = get_scratch();

    return scratch && virtual_to_vmm(vm, address)
               ? place_of(&scratch->cache, address)->physical_page + address % PAGE_BYTES
               : 0;
}

/* Reads a word at any alignment, but not past the end of its page. Returns 0 on failure. */
__noinline __u64 read_word(__u32 vm, __u64 base, __u64 offset)
{
    __u64 address = base + offset;
    __u64 word = 0;
    __u64 excess = address % PAGE_BYTES > PAGE_BYTES - sizeof(word) ? address % sizeof(word) : 0;

    if (!base || offset == KP_NO_OFFSET)
        return 0;
    __u64 source = virtual_to_vmm(vm, address - excess);
    if (source)
        bpf_probe_read_user(&word, sizeof(word), (void *)source);
    return word >> excess * 8;
}

/* Appends the page, up to `end`, to the `used_bytes` of the copy. Returns the bytes added. */
__noinline __u64 copy_page(__u32 vm, __u64 address, __u64 end, __u64 used_bytes)
{
    Scratch *scratch = get_scratch();
    __u64 source = virtual_to_vmm(vm, address);
    __u64 size_bytes = PAGE_BYTES - address % PAGE_BYTES;

    if (end - address < size_bytes)
        size_bytes = end - address;
    barrier_var(size_bytes);
    if (!scratch || !source || size_bytes > PAGE_BYTES ||
        used_bytes > KP_SNAPSHOT_STACK_BYTES - PAGE_BYTES)
        return 0;
    if (bpf_probe_read_user(scratch->stack + used_bytes, size_bytes, (void *)source))
        return 0;
    return size_bytes;
}

/* Stops at `end`, or at the guard page above a stack. Returns the bytes copied. */
__noinline __u64 copy_stack(__u32 vm, __u64 start, __u64 end, __u64 used_bytes)
{
    __u64 size_bytes = 0;

    for (int i = 0; i < KP_GUEST_STACK_BYTES / PAGE_BYTES && start + size_bytes != end; i++) {
        __u64 copied = copy_page(vm, start + size_bytes, end, used_bytes + size_bytes);

        if (!copied)
            break;
        size_bytes += copied;
    }
    return size_bytes;
}

/* What is needed to read the guest kernel's variables for one of its CPUs. */
typedef struct {
    __u32 vm;
    const KpGuestLayout *layout;
    __u64 per_cpu_base;
} Cpu;

#define READ_PER_CPU(cpu, variable)                                                                \
    read_word((cpu)->vm, (cpu)->per_cpu_base, (cpu)->layout->per_cpu.variable)
#define READ_TASK(cpu, address, member) read_word((cpu)->vm, address, (cpu)->layout->task.member)
