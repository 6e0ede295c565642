#include "symbols/guest/linux/programs/user-unwind.h"

#include "symbols/guest/linux/programs/hotspot-frames.h"
#include "symbols/guest/linux/programs/python-frames.h"

/* A frame of a JVM's interpreter is named after its method. False if that is not known. */
static bool name_interpreted(const KpUserWalk *walk, KpUserCallers *callers)
{
    uint64_t method = kp_hotspot_method(kp_address_space_jvm(walk->space),
                                        kp_java_interpreted_method(&walk->frame, &walk->stack));

    if (!method)
        return false;
    callers->n_addresses -= !walk->frame.interrupted;
    return kp_user_callers_add(callers, method);
}

static bool is_go(const KpCode *code)
{
    return code->file && code->file->go.n_functions;
}

/* Go's runtime runs some of its work on another stack, and only frame pointers lead back. */
static void follow_frame_chain(KpUserWalk *walk, const KpSnapshot *snapshot, KpUserCallers *callers)
{
    const KpListNode *link = kp_snapshot_links(snapshot), *end = link + snapshot->user.n_links;
    KpCode *code = &walk->code;
    KpFrameRules rules;
    uint64_t target;
    bool has_frame;

    if (walk->frame.interrupted || !is_go(code) ||
        !kp_go_table_switches(&code->file->go, code->file->image, code->address, &has_frame))
        return;
    /* A C function that was called through cgo may have left the frame pointer as it was. */
    if (walk->frame.known >> KP_CFI_FP & 1) {
        while (link < end && link->node != walk->frame.registers[KP_CFI_FP])
            link++;
    } else {
        while (link < end && link++->item != walk->frame.pc)
            continue;
    }
    /* Before Go 1.21 the switch has no frame, so the chain leaves out its caller. */
    if (link == end || (!has_frame && !kp_user_callers_add(callers, KP_UNKNOWN_PROGRAM_ADDRESS)))
        return;
    while (!callers->is_complete && link < end &&
           kp_address_space_find(walk->space, kp_caller_site(link++->item), code) && is_go(code) &&
           kp_go_table_rules(&code->file->go, code->file->image, code->address, &rules) &&
           (rules.is_outermost || kp_code_ends_call(code, &target)) &&
           kp_user_callers_add(callers, code->program_address))
        callers->is_complete = rules.is_outermost;
}

static uint64_t function_in_process(const KpUserWalk *walk)
{
    const KpCode *code = &walk->code;

    return code->function.size_bytes
               ? walk->frame.pc - !walk->frame.interrupted - (code->address - code->function.start)
               : 0;
}

/* Moves to the caller, and appends it after the Python functions that the frame runs. */
static bool leave_frame(KpUserWalk *walk, KpFrameRules rules, KpPythonFrames *frames,
                        KpUserCallers *callers)
{
    const KpPython *python = kp_address_space_python(walk->space);
    KpNativeFrame native = {walk->frame.registers[KP_CFI_SP], 0, function_in_process(walk)};

    if (!kp_user_walk_step(walk, rules))
        return false;
    /* Where arm64 has lost the stack pointer, the caller's frame starts at its frame pointer. */
    native.top = walk->frame.registers[walk->frame.known >> KP_CFI_SP & 1 ? KP_CFI_SP : KP_CFI_FP];
    return (!python || kp_python_frames_merge(frames, python, &walk->stack, native, callers)) &&
           kp_user_callers_add(callers, walk->code.program_address);
}

/* A program stays for its process's life, and so does glibc, which can be run as one. */
static bool can_be_unloaded(const KpProgramFile *file)
{
    return file && file->image && file->image->header.e_type == ET_DYN &&
           !kp_elf_image_segment(file->image, PT_INTERP);
}

static void append_callers(KpUserWalk *walk, const KpSnapshot *snapshot, KpPythonFrames *frames,
                           KpUserCallers *callers)
{
    const KpProgramFile *sampled = walk->code.file, *file = sampled;
    uint32_t n_before_file = 0;
    KpFrameRules rules;

    while ((walk->code.java.kind != KP_JAVA_INTERPRETER || name_interpreted(walk, callers)) &&
           kp_user_walk_rules(walk, &rules)) {
        callers->is_complete = rules.is_outermost;
        if (callers->is_complete)
            return;
        if (rules.cfa.kind == KP_RULE_LOST) {
            follow_frame_chain(walk, snapshot, callers);
            return;
        }
        if (!leave_frame(walk, rules, frames, callers))
            break;
        if (walk->code.file != file)
            n_before_file = callers->n_addresses - 1;
        file = walk->code.file;
    }
    /* A library that does not fit the stack may have taken another's place since the sample. Two of
     * its frames can fit by chance, but hardly more. */
    if (walk->is_refuted && file != sampled && can_be_unloaded(file) &&
        callers->n_addresses - n_before_file <= 2)
        callers->n_addresses = n_before_file;
}

void kp_user_unwind(KpFrameFinder *finder, KpWalkPlan *plan, KpAddressSpace *space,
                    const KpSnapshot *snapshot, KpCode code, KpUserCallers *callers)
{
    const KpUserState *user = &snapshot->user;
    const uint8_t *copy = (const uint8_t *)(kp_snapshot_links(snapshot) + user->n_links);
    KpUserWalk walk = {
        finder, space, {user->stack.address, copy, user->stack.size_bytes}, .code = code};
    KpPythonFrames frames = kp_python_frames(snapshot);

    walk.frame.registers[KP_CFI_SP] = user->sp;
    walk.frame.registers[KP_CFI_FP] = user->fp;
    walk.frame.registers[KP_CFI_RETURN] = user->lr;
    walk.frame.known =
        1U << KP_CFI_SP | 1U << KP_CFI_FP | (uint32_t)(user->lr != 0) << KP_CFI_RETURN;
    walk.frame.pc = user->ip;
    walk.frame.interrupted = true;
    append_callers(&walk, snapshot, &frames, callers);

    const KpPython *python = kp_address_space_python(space);
    if (python && !frames.has_merged)
        kp_walk_plan_add_python(plan, snapshot, python);
    else if (is_go(&code) || is_go(&walk.code))
        kp_walk_plan_add_frame_chain(plan, snapshot);
}
