#include "symbols/guest/linux/layout.h"

#define MAX_CPUS 8192
#define ENTRY_INSTRUCTIONS 96
#define X86_ADDRESS_MASK UINT64_C(0x000ffffffffff000)
#define ARM64_ADDRESS_MASK UINT64_C(0x0000fffffffff000)
/* Where the processor's task state segment keeps sp1, which was the top of the task's stack. */
#define TSS_SP1_OFFSET 12

static uint64_t symbol(const KpLinux *kernel, const char *name)
{
    uint64_t address;

    return kp_symtab_find(kernel->symbols, name, &address) ? address : KP_NO_OFFSET;
}

static uint64_t member(const KpLinux *kernel, const char *path)
{
    KpMember found;

    return kp_btf_member(kernel->btf, path, &found) ? found.offset_bytes : KP_NO_OFFSET;
}

static uint64_t add(uint64_t a, uint64_t b)
{
    return a == KP_NO_OFFSET || b == KP_NO_OFFSET ? KP_NO_OFFSET : a + b;
}

/* From Linux 6.2 to 6.14, x86's busiest per-CPU variables are members of one. */
static uint64_t hot_variable(const KpLinux *kernel, const char *name, const char *path)
{
    uint64_t address = symbol(kernel, name);

    return address != KP_NO_OFFSET ? address
                                   : add(symbol(kernel, "pcpu_hot"), member(kernel, path));
}

static void read_x86_variables(KpGuestLayout *layout, const KpLinux *kernel)
{
    layout->per_cpu.current_task = hot_variable(kernel, "current_task", "pcpu_hot.current_task");
    layout->per_cpu.preempt_count =
        hot_variable(kernel, "__preempt_count", "pcpu_hot.preempt_count");
    layout->per_cpu.top_of_stack =
        hot_variable(kernel, "cpu_current_top_of_stack", "pcpu_hot.top_of_stack");
    layout->per_cpu.irq_stack =
        hot_variable(kernel, "hardirq_stack_ptr", "pcpu_hot.hardirq_stack_ptr");
    layout->per_cpu.irq_stack_in_use =
        hot_variable(kernel, "hardirq_stack_inuse", "pcpu_hot.hardirq_stack_inuse");
    layout->per_cpu.chosen_task = add(symbol(kernel, "runqueues"), member(kernel, "rq.curr"));
    layout->per_cpu.tick_count = symbol(kernel, "perf_throttled_seq");
    layout->per_cpu.irq_registers = symbol(kernel, "__irq_regs");
    layout->task.saved_sp = member(kernel, "task_struct.thread.sp");

    /* Older kernels have other names, most of them until Linux 5.12. */
    if (layout->per_cpu.irq_registers == KP_NO_OFFSET)
        layout->per_cpu.irq_registers = symbol(kernel, "irq_regs");
    if (layout->per_cpu.top_of_stack == KP_NO_OFFSET && symbol(kernel, "pcpu_hot") == KP_NO_OFFSET)
        layout->per_cpu.top_of_stack = add(symbol(kernel, "cpu_tss_rw"), TSS_SP1_OFFSET);
    if (layout->per_cpu.irq_stack == KP_NO_OFFSET)
        layout->per_cpu.irq_stack = symbol(kernel, "irq_stack_ptr");
    layout->irq_stack_is_counted = layout->per_cpu.irq_stack_in_use == KP_NO_OFFSET;
    if (layout->irq_stack_is_counted)
        layout->per_cpu.irq_stack_in_use = symbol(kernel, "irq_count");
}

static bool read_at(const KpLinux *kernel, uint64_t base, uint64_t offset, void *value, size_t size)
{
    return base != KP_NO_OFFSET && kp_linux_read(kernel, (KpGuestVirt){base + offset}, value, size);
}

/* The guest numbers its CPUs itself, and KVM by their APIC ids. */
static void read_x86_cpus(KpGuestLayout *layout, const KpLinux *kernel)
{
    uint64_t apic_ids = symbol(kernel, "x86_cpu_to_apicid");
    uint64_t bases = symbol(kernel, "__per_cpu_offset");
    uint32_t n_cpus = 0;

    if (!read_at(kernel, symbol(kernel, "nr_cpu_ids"), 0, &n_cpus, sizeof(n_cpus)))
        return;
    for (uint32_t cpu = 0; cpu < MIN(n_cpus, MAX_CPUS); cpu++) {
        uint64_t base;
        uint16_t id;

        if (read_at(kernel, bases, cpu * sizeof(base), &base, sizeof(base)) &&
            read_at(kernel, apic_ids, base, &id, sizeof(id)) && id < KP_MAX_VCPU_ID &&
            !layout->per_cpu_bases[id])
            layout->per_cpu_bases[id] = base;
    }
}

/*
 * arm64 kernels often name no variables. But the first thing that one does on entry from user mode
 * is to load the task into x28: adrp x28, PAGE; add x28, x28, OFFSET; and the CPU's base on top.
 */
static uint64_t find_arm64_entry_task(const KpLinux *kernel)
{
    uint64_t entry = symbol(kernel, "el0t_64_sync");
    uint32_t code[ENTRY_INSTRUCTIONS];

    if (entry == KP_NO_OFFSET)
        entry = symbol(kernel, "el0_sync");
    if (!read_at(kernel, entry, 0, code, sizeof(code)))
        return KP_NO_OFFSET;
    for (size_t i = 0; i + 1 < ENTRY_INSTRUCTIONS; i++) {
        if ((code[i] & 0x9f00001f) != 0x9000001c || (code[i + 1] & 0xffc003ff) != 0x9100039c)
            continue;
        uint64_t pages = (code[i] >> 5 & 0x7ffff) << 2 | (code[i] >> 29 & 3);
        uint64_t page = (entry + i * sizeof(*code)) / KP_PAGE_BYTES + (pages ^ 1 << 20) - (1 << 20);
        return page * KP_PAGE_BYTES + (code[i + 1] >> 10 & 0xfff);
    }
    return KP_NO_OFFSET;
}

void kp_guest_layout_read(KpGuestLayout *layout, const KpLinux *kernel)
{
    bool is_x86 = kernel->memory->machine == KP_MACHINE_X86_64;
    KpMember registers = {0};

    kp_btf_member(kernel->btf, "pt_regs", &registers);
    *layout = (KpGuestLayout){
        .paging = {.root = kernel->paging.root.gpa,
                   .address_mask = is_x86 ? X86_ADDRESS_MASK : ARM64_ADDRESS_MASK,
                   .levels = kernel->paging.levels,
                   .page_shift = kernel->paging.page_shift,
                   .address_bits = kernel->paging.va_bits},
        .task.stack = member(kernel, "task_struct.stack"),
        .task.mm = member(kernel, "task_struct.mm"),
        .task.tgid = member(kernel, "task_struct.tgid"),
        .task.group_leader = member(kernel, "task_struct.group_leader"),
        .task.comm = member(kernel, "task_struct.comm"),
        .mm.page_tables = member(kernel, "mm_struct.pgd"),
        .mm.stack_start = member(kernel, "mm_struct.start_stack"),
        .saved_registers_bytes = registers.size_bytes,
    };
    if (is_x86) {
        read_x86_variables(layout, kernel);
        read_x86_cpus(layout, kernel);
    } else {
        layout->per_cpu.current_task = find_arm64_entry_task(kernel);
    }
}
