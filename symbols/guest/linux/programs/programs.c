#include "symbols/guest/linux/programs/programs.h"

#include "symbols/guest/linux/programs/tick-stacks.h"

struct KpPrograms {
    KpProgramsOptions options;
    KpKernelData data;
    KpPageCache pages;
    KpProgramRecords records;
    KpAddressSpaces *spaces;
    KpFrameFinder *finder; /* NULL unless it unwinds. */
    KpTickStacks *ticks;
    KpWalkPlan plan;
};

static void start_afresh(KpPrograms *programs)
{
    g_clear_pointer(&programs->spaces, kp_address_spaces_free);
    g_hash_table_remove_all(programs->records.sent);
    programs->spaces = kp_address_spaces_new(
        &programs->data, programs->options.reads_files ? &programs->pages : NULL,
        &programs->records);
}

KpPrograms *kp_programs_new(const KpLinux *kernel, const KpProgramsOptions *options)
{
    KpPrograms *programs = KP_NEW((KpPrograms){*options, kp_kernel_data(kernel)});

    programs->pages = (KpPageCache){&programs->data, options->uncached};
    kp_program_records_init(&programs->records, options->sink, options->first_file);
    kp_walk_plan_init(&programs->plan);
    programs->finder = options->reads_files && options->unwinds ? kp_frame_finder_new() : NULL;
    programs->ticks = kp_tick_stacks_new();
    start_afresh(programs);
    return programs;
}

void kp_programs_start_batch(KpPrograms *programs)
{
    if (kp_address_spaces_size_bytes(programs->spaces) > KP_MAX_TABLES_BYTES)
        start_afresh(programs);
    kp_address_spaces_start_batch(programs->spaces);
    kp_walk_plan_start_batch(&programs->plan);
    if (programs->finder)
        kp_frame_finder_start_batch(programs->finder);
}

uint64_t kp_programs_name(KpPrograms *programs, const KpSnapshot *snapshot, KpUserCallers *callers)
{
    /* Where the BPF program cannot see the address, it takes the sample for one of the kernel. */
    bool has_state =
        !(snapshot->flags & KP_SNAPSHOT_USER_IS_SAVED) && snapshot->user.ip == snapshot->ip;
    KpUserState user = has_state ? snapshot->user : (KpUserState){snapshot->ip};
    KpAddressSpace *space;
    KpCode code;

    kp_user_callers_clear(callers);
    if (!kp_address_spaces_find(programs->spaces, snapshot, &user, &code, &space))
        return 0;
    if (!programs->finder || !(snapshot->flags & KP_SNAPSHOT_IN_GUEST))
        return code.program_address;
    if (!user.sp)
        kp_tick_stacks_find(programs->ticks, snapshot,
                            kp_frame_finder_identify(programs->finder, &code), callers);
    else if (space)
        kp_user_unwind(programs->finder, &programs->plan, space, snapshot, code, callers);
    if (snapshot->flags & KP_SNAPSHOT_AT_TICK)
        kp_tick_stacks_add(programs->ticks, snapshot,
                           kp_frame_finder_identify(programs->finder, &code), callers);
    return code.program_address;
}

void kp_programs_unwind_entry(KpPrograms *programs, const KpSnapshot *snapshot,
                              KpUserCallers *callers)
{
    KpAddressSpace *space;
    KpCode code;

    kp_user_callers_clear(callers);
    /* During exec the saved registers are the old program's, and the new one maps neither. */
    if (!programs->finder || !(snapshot->flags & KP_SNAPSHOT_USER_IS_SAVED) ||
        (!snapshot->user.physical_ip && !snapshot->user.stack.size_bytes) ||
        !kp_address_spaces_find(programs->spaces, snapshot, &snapshot->user, &code, &space))
        return;
    kp_user_callers_add(callers, code.program_address);
    if (space)
        kp_user_unwind(programs->finder, &programs->plan, space, snapshot, code, callers);
}

const KpListWalks *kp_programs_take_walks(KpPrograms *programs)
{
    return kp_walk_plan_take(&programs->plan);
}

void kp_programs_free(KpPrograms *programs)
{
    if (!programs)
        return;
    kp_walk_plan_clear(&programs->plan);
    kp_tick_stacks_free(programs->ticks);
    kp_frame_finder_free(programs->finder);
    kp_address_spaces_free(programs->spaces);
    kp_program_records_clear(&programs->records);
    kp_kernel_data_clear(&programs->data);
    g_free(programs);
}
