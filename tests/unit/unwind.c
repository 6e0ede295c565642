#include "tests/unit/stack-scene.h"
#include "tests/unit/test.h"

#define BODY 128 /* Where in a function the samples fall. */
#define FP scene->snapshot.header.registers[KP_REGISTER_FP]
#define LR scene->snapshot.header.registers[KP_REGISTER_LR]

/* The callers are these, outermost first, after a "?" unless the stack is complete. */
#define expect(scene, ip, sp, want) expect_at(scene, ip, sp, want, __LINE__)
static void expect_at(Scene *scene, uint64_t ip, uint64_t sp, const char *want, int line)
{
    KpCallers callers;

    scene_unwind(scene, ip, sp, &callers);
    g_autoptr(GString) got = g_string_new(callers.is_complete ? "" : "?");
    for (uint32_t i = callers.n_addresses; i-- > 0;) {
        KpSymbol function = {.name = "(none)"};

        if (!kp_symtab_lookup(scene->kernel.symbols, callers.addresses[i] - 1, &function))
            kp_symtab_lookup(scene->loaded.symbols, callers.addresses[i] - 1, &function);
        g_string_append_printf(got, "%s;", function.name);
    }
    cr_expect_str_eq(got->str, want, "line %d, format %d: got %s", line, scene->format, got->str);
}

#define FOR_EACH_FORMAT(format) for (SceneFormat format = 0; (format) < NO_ORC; (format)++)

/* A system call, through `outer` to `copy`. */
static void call_copy(Scene *scene, const SceneKernel *k, uint64_t outer, uint64_t gap_bytes)
{
    scene_enter(scene, k, gap_bytes);
    scene_push(scene, scene_call(scene, k->dispatch + 32, 0), outer == k->read ? 32 : 64);
    scene_push(scene, scene_call(scene, outer + 32, k->copy), 16);
}

Test(orc, follows_a_system_call_in_each_format)
{
    FOR_EACH_FORMAT(format)
    {
        g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, format);
        SceneKernel k = scene_add_kernel(scene);

        scene_finish(scene);
        call_copy(scene, &k, k.read, 48);
        expect(scene, k.copy + BODY, scene->sp, "entry_SYSCALL_64;dispatch;read;");
        expect(scene, k.copy + BODY, 0, "entry_SYSCALL_64;dispatch;read;");
        expect(scene, k.copy, scene->sp + 8, "entry_SYSCALL_64;dispatch;read;");
        expect(scene, k.entry + 8, 0x7ffc0000, "");
    }
}

/* An interrupt at a function's first byte must not be taken for a return to the one before. */
Test(orc, crosses_an_interrupt_and_its_stack_in_each_format)
{
    const char *chain = "entry_SYSCALL_64;dispatch;read;copy;asm_sysvec;sysvec;";

    FOR_EACH_FORMAT(format)
    {
        g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, format);
        SceneKernel k = scene_add_kernel(scene);

        scene_finish(scene);
        call_copy(scene, &k, k.read, 0);
        scene->sp += 8;
        scene_interrupt(scene, &k, k.copy);
        expect(scene, k.handler + BODY, scene->sp, chain);
        expect(scene, k.handler + BODY, 0, chain);
    }
}

Test(orc, leaves_a_bare_interrupt_frame)
{
    FOR_EACH_FORMAT(format)
    {
        g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, format);
        SceneKernel k = scene_add_kernel(scene);

        scene_finish(scene);
        call_copy(scene, &k, k.write, 0);
        uint64_t pt_regs = scene_push_registers(scene, k.copy + BODY, 0);
        expect(scene, k.interrupt + 8, pt_regs + 120, "entry_SYSCALL_64;dispatch;write;copy;");
    }
}

Test(orc, crosses_modules_and_bpf_programs)
{
    FOR_EACH_FORMAT(format)
    {
        g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, format);
        SceneKernel k = scene_add_kernel(scene);

        scene_finish(scene);
        scene_enter(scene, &k, 0);
        scene_push(scene, scene_call(scene, k.dispatch + 32, 0), 40);
        scene_push(scene, scene_call(scene, k.module + 32, 0), 8);
        FP = scene_push(scene, FP, 72);
        scene_push(scene, scene_call(scene, k.bpf + 64, k.copy), 16);
        expect(scene, k.copy + BODY, scene->sp, "entry_SYSCALL_64;dispatch;in_module;bpf_prog;");
        expect(scene, k.bpf + 1, scene->sp, "?");
    }
}

Test(orc, follows_a_realigned_stack_and_other_registers)
{
    FOR_EACH_FORMAT(format)
    {
        g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, format);
        SceneKernel k = scene_add_kernel(scene);
        uint64_t aligned = scene_function(scene, "aligned", 0);

        scene_rule(scene, aligned + 16, AS_CALL, BY_DI, 0, 0);
        scene_rule(scene, aligned + 32, AS_CALL, BY_BP_INDIRECT, -8, 0);
        scene_finish(scene);
        uint64_t frame_end = scene_push(scene, scene_call(scene, k.entry + 32, aligned), 64) + 8;
        scene->snapshot.header.registers[KP_REGISTER_DI] = frame_end;
        FP = scene_push(scene, frame_end, 32) + 8;
        expect(scene, aligned + 16, scene->sp, "entry_SYSCALL_64;");
        expect(scene, aligned + BODY, 0, "entry_SYSCALL_64;");
    }
}

Test(orc, is_complete_only_at_an_entry_point)
{
    FOR_EACH_FORMAT(format)
    {
        g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, format);
        SceneKernel k = scene_add_kernel(scene);
        uint64_t fork = scene_function(scene, "ret_from_fork", 0);
        scene_rule(scene, fork + 8, AS_END, BY_NOTHING, 0, 0);
        uint64_t thunk = scene_function(scene, "thunk", 0);
        scene_rule(scene, thunk + 8, AS_END, BY_NOTHING, 0, 0);

        scene_finish(scene);
        scene_push(scene, scene_call(scene, fork + 32, 0), 16);
        expect(scene, k.copy + BODY, scene->sp, "ret_from_fork;");
        expect(scene, thunk + BODY, scene->sp, "?");
    }
}

Test(orc, stops_at_what_follows_no_call)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    scene_push(scene, k.write + BODY, 32);
    scene_push(scene, scene_call(scene, k.read + 32, k.copy), 16);
    expect(scene, k.copy + BODY, scene->sp, "?read;");
    expect(scene, SCENE_DATA, scene->sp, "?");
}

Test(orc, stops_at_a_stack_that_loops)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    uint64_t pt_regs = scene_push_registers(scene, k.interrupt + BODY, 0);
    scene_store(scene, pt_regs + 152, pt_regs);
    expect(scene, k.interrupt + BODY, pt_regs, "?asm_sysvec;");
}

/* A system call in which `dispatch` calls `copy` through a pointer, or `write`, which does so. */
static void call_copy_by_pointers(Scene *scene, const SceneKernel *k, bool by_way_of_write)
{
    scene_enter(scene, k, 0);
    if (by_way_of_write)
        scene_push(scene, scene_call(scene, k->dispatch + 32, 0), 64);
    scene_push(scene, scene_call(scene, (by_way_of_write ? k->write : k->dispatch) + 32, 0), 16);
}

Test(search, gives_nothing_where_two_chains_fit)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    call_copy(scene, &k, k.write, 512);
    call_copy(scene, &k, k.read, 0);
    expect(scene, k.copy + BODY, scene->sp, "entry_SYSCALL_64;dispatch;read;");
    expect(scene, k.copy + BODY, 0, "?");
}

Test(search, accepts_the_remains_of_the_same_chain)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    call_copy(scene, &k, k.read, 512);
    call_copy(scene, &k, k.read, 0);
    expect(scene, k.copy + BODY, 0, "entry_SYSCALL_64;dispatch;read;");
}

/* ORC alone accepts both, since the frame of `write` still ends at a live return address. */
Test(search, rules_out_remains_by_the_call_instruction)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    call_copy(scene, &k, k.write, 0);
    scene_enter(scene, &k, 0);
    scene_push(scene, scene_call(scene, k.dispatch + 64, k.read), 32);
    scene_push(scene, scene_call(scene, k.read + 32, k.copy), 16);
    expect(scene, k.copy + BODY, 0, "entry_SYSCALL_64;dispatch;read;");
}

Test(search, follows_tail_calls)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);
    uint64_t wrapper = scene_function(scene, "wrapper", 0);

    scene_finish(scene);
    scene_write(scene, wrapper, 0xe9 | (k.copy - wrapper - 5) << 8, 5);
    scene_enter(scene, &k, 0);
    scene_push(scene, scene_call(scene, k.dispatch + 32, wrapper), 16);
    expect(scene, k.copy + BODY, 0, "entry_SYSCALL_64;dispatch;");
}

/* `dispatch` calls through a pointer, so only the call by name speaks for the longer chain. */
Test(search, prefers_a_call_by_name_to_a_pointer_never_seen_to_lead_there)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    call_copy(scene, &k, k.write, 0);
    expect(scene, k.copy + BODY, 0, "entry_SYSCALL_64;dispatch;write;");
    expect(scene, k.write + BODY, 0, "entry_SYSCALL_64;dispatch;");
}

Test(search, gives_nothing_once_the_pointer_has_been_seen_to_lead_there)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    call_copy_by_pointers(scene, &k, false);
    expect(scene, k.copy + BODY, 0, "entry_SYSCALL_64;dispatch;");
    call_copy(scene, &k, k.write, 0);
    expect(scene, k.copy + BODY, 0, "?");
}

/* Both `dispatch` and `write` call through a pointer. */
Test(search, chooses_between_pointers_by_what_a_stack_has_shown)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    call_copy_by_pointers(scene, &k, true);
    expect(scene, k.copy + BODY, 0, "?");

    uint64_t place = scene_push(scene, scene_call(scene, k.copy + 32, k.handler), 24);
    expect(scene, k.handler + BODY, 0, "entry_SYSCALL_64;dispatch;write;copy;");
    scene_store(scene, place, 0);
    expect(scene, k.copy + BODY, 0, "entry_SYSCALL_64;dispatch;write;");
}

Test(search, gives_nothing_where_a_wrapper_may_have_passed_on_a_call_through_a_pointer)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    call_copy_by_pointers(scene, &k, false);
    expect(scene, k.copy + BODY, 0, "entry_SYSCALL_64;dispatch;");
    call_copy_by_pointers(scene, &k, true);
    expect(scene, k.copy + BODY, 0, "?");
}

/* `outer` pushes RBX, calls `leaf` from its 32nd byte, and later pops RBX and jumps to `leaf`. */
static uint64_t call_leaf_that_is_also_jumped_to(Scene *scene, const SceneKernel *k)
{
    uint64_t outer = scene_function(scene, "outer", 16);
    scene_rule(scene, outer + 64, AS_CALL, BY_SP, 8, 0);
    uint64_t leaf = scene_function(scene, "leaf", 0);

    scene_finish(scene);
    scene_write(scene, outer + 15, 0x53, 1);
    scene_write(scene, outer + 40, 0x74, 1); /* je */
    scene_write(scene, outer + 96, 0xe9 | (leaf - outer - 96 - 5) << 8, 5);
    scene_enter(scene, k, 0);
    scene_push(scene, scene_call(scene, k->dispatch + 32, outer), 8);
    scene_push(scene, 1234, 8);
    scene_push(scene, scene_call(scene, outer + 32, leaf), 8);
    return leaf;
}

Test(search, tells_a_call_from_a_tail_call_by_the_saved_registers)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);
    uint64_t leaf = call_leaf_that_is_also_jumped_to(scene, &k);

    expect(scene, leaf + BODY, 0, "entry_SYSCALL_64;dispatch;outer;");
    scene->snapshot.header.registers[KP_REGISTER_BX] = 1234;
    expect(scene, leaf + BODY, 0, "?");
}

Test(search, knows_that_no_tail_call_follows_a_call_that_ends_in_a_return)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);
    uint64_t leaf = call_leaf_that_is_also_jumped_to(scene, &k);
    uint64_t outer = leaf - SCENE_FUNCTION_BYTES;

    scene->snapshot.header.registers[KP_REGISTER_BX] = 1234;
    scene_write(scene, outer + 64, 0xc3, 1);
    expect(scene, leaf + BODY, 0, "?");
    scene_write(scene, outer + 40, UINT64_C(0x74050348), 7); /* add 0x74(%rip), %rax */
    expect(scene, leaf + BODY, 0, "entry_SYSCALL_64;dispatch;outer;");
}

Test(search, rules_out_a_chain_that_a_register_points_below)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    call_copy(scene, &k, k.read, 0);
    call_copy(scene, &k, k.write, 512);
    expect(scene, k.copy + BODY, 0, "?");
    scene->snapshot.header.registers[KP_REGISTER_R12] = scene->sp + 32;
    expect(scene, k.copy + BODY, 0, "entry_SYSCALL_64;dispatch;write;");
}

Test(search, takes_no_recursion_through_an_unknown_pointer)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    call_copy(scene, &k, k.read, 0);
    scene_push(scene, scene_call(scene, k.copy + 32, 0), 64);
    scene_push(scene, scene_call(scene, k.write + 32, k.copy), 16);
    expect(scene, k.copy + BODY, 0, "entry_SYSCALL_64;dispatch;read;");
}

/* The guest says that it is on its interrupt stack a few instructions before it is. */
Test(search, takes_no_old_call_on_the_interrupt_stack_for_the_function_that_moves_there)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    call_copy(scene, &k, k.read, 0);
    scene_interrupt(scene, &k, k.copy + BODY);
    scene_store(scene, SCENE_IRQ_TOP - 16, scene_call(scene, k.sysvec + 112, 0));
    expect(scene, k.sysvec + 48, 0, "?");
}

Test(search, lets_an_epilogue_keep_a_pointer_to_its_freed_locals)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    scene_write(scene, k.copy + 15, 0x53, 1); /* push %rbx */
    call_copy(scene, &k, k.read, 0);
    scene->snapshot.header.registers[KP_REGISTER_BX] = scene->sp - 64;
    expect(scene, k.copy + BODY, 0, "entry_SYSCALL_64;dispatch;read;");
}

Test(search, gives_entry_code_the_latest_exception)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    expect(scene, k.interrupt + BODY, 0, "");
    call_copy(scene, &k, k.read, 0);
    scene_push_registers(scene, k.copy + BODY, FP);
    expect(scene, k.interrupt + BODY, 0, "entry_SYSCALL_64;dispatch;read;copy;");
}

Test(search, trusts_no_interrupt_on_the_way_back_to_user_mode)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);
    uint64_t leave = scene_function(scene, "syscall_exit_to_user_mode", 16);

    scene_finish(scene);
    scene_enter(scene, &k, 0);
    scene_push(scene, scene_call(scene, k.dispatch + 32, leave), 16);
    scene_push_registers(scene, leave + BODY, FP);
    FP = 0;
    expect(scene, k.interrupt + BODY, 0, "?");
}

Test(search, takes_no_old_chain_where_a_tracer_hides_the_caller)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);
    uint64_t hook = scene_function(scene, "return_to_handler", 0);

    scene_finish(scene);
    call_copy(scene, &k, k.write, 512);
    call_copy(scene, &k, k.read, 0);
    scene_store(scene, scene->sp + 8, hook);
    expect(scene, k.copy + BODY, 0, "?");
}

Test(search, follows_a_short_conditional_jump_to_the_next_routine)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);
    uint64_t first = scene_function(scene, "copy_long", 0);
    uint64_t second = scene_function(scene, "copy_short", 0);

    scene_finish(scene);
    scene_write(scene, second - 32, 0x72 | 30 << 8, 2); /* jb */
    scene_enter(scene, &k, 0);
    scene_push(scene, scene_call(scene, k.dispatch + 32, first), 8);
    expect(scene, second + BODY, 0, "entry_SYSCALL_64;dispatch;");
}

Test(search, goes_on_from_a_ret_from_fork_that_is_written_in_c)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    scene_add_kernel(scene);
    uint64_t outer = scene_function(scene, "ret_from_fork_asm", 0);
    scene_rule(scene, outer + 8, AS_END, BY_NOTHING, 0, 0);
    uint64_t inner = scene_function(scene, "ret_from_fork", 32);

    scene_finish(scene);
    scene_push(scene, scene_call(scene, outer + 32, inner), 32);
    expect(scene, inner + BODY, 0, "ret_from_fork_asm;");
}

Test(search, follows_a_routine_into_its_label)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);
    uint64_t routine = scene_function(scene, "put_user", 0);

    scene_symbol(scene, "put_user_nocheck", routine + 19, 'T');
    scene_finish(scene);
    scene_enter(scene, &k, 0);
    scene_push(scene, scene_call(scene, k.dispatch + 32, routine), 8);
    expect(scene, routine + BODY, 0, "entry_SYSCALL_64;dispatch;");
}

Test(search, needs_the_next_tasks_stack_while_tasks_are_switched)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);
    uint64_t switcher = scene_function(scene, "__switch_to_asm", 0);

    scene_finish(scene);
    call_copy(scene, &k, k.read, 0);
    scene_push(scene, scene_call(scene, k.write + 32, switcher), 56);
    expect(scene, k.copy + BODY, 0, "?");

    /* The scene's first window stands in for the old task's stack, and its second for the new. */
    scene->snapshot.header.flags = KP_SNAPSHOT_HAS_CHOSEN_STACK;
    scene->sp = SCENE_IRQ_TOP;
    scene_push(scene, scene_call(scene, k.write + 32, switcher), 56);
    expect(scene, k.copy + BODY, 0, "entry_SYSCALL_64;dispatch;read;");
}

Test(orc, ends_where_the_boot_code_was_freed)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_4_14);
    SceneKernel k = scene_add_kernel(scene);
    uint64_t rest_init = scene_function(scene, "rest_init", 16);

    scene_finish(scene);
    scene_push(scene, scene_call(scene, rest_init + 32, k.copy), 16);
    expect(scene, k.copy + BODY, scene->sp, "rest_init;");
    expect(scene, k.copy + BODY, 0, "rest_init;");
}

/* From user mode it runs on the entry stack, so what the task's stack holds of it is old. */
Test(search, gives_nothing_for_code_that_may_be_on_another_stack)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);
    uint64_t sync_regs = scene_function(scene, "sync_regs", 0);

    scene_finish(scene);
    scene_push(scene, scene_call(scene, k.interrupt + 32, sync_regs), 8);
    expect(scene, sync_regs + BODY, scene->sp, "asm_sysvec;");
    expect(scene, sync_regs + BODY, 0, "?");
}

Test(search, takes_only_a_call_by_name_for_a_routine_of_entry_code)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, ORC_6_4);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    uint64_t place = scene_push(scene, scene_call(scene, k.entry + 32, 0), 8);
    expect(scene, k.interrupt, 0, "?");
    scene_store(scene, place, scene_call(scene, k.entry + 64, k.interrupt));
    expect(scene, k.interrupt, 0, "entry_SYSCALL_64;");
}

Test(search, is_never_wrong_on_random_histories)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(6);
    unsigned n_recovered = 0;

    for (unsigned round = 0; round < 200; round++) {
        g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, round % NO_ORC);
        SceneKernel k = scene_add_kernel(scene);
        const uint64_t functions[] = {k.read, k.write, k.copy, k.handler};
        const uint64_t frame_bytes[] = {32, 64, 16, 24};
        uint64_t current = 0;
        KpCallers truth;
        KpCallers found;

        scene_finish(scene);
        for (unsigned call = 0; call < 4; call++) {
            scene_enter(scene, &k, 16 * (uint64_t)g_rand_int_range(random, 0, 3));
            current = k.dispatch;
            for (int next = g_rand_int_range(random, 0, 3); next < 4;
                 next += g_rand_int_range(random, 1, 4)) {
                uint64_t site = current + 32 + 16 * (uint64_t)next;

                scene_push(scene, scene_call(scene, site, next ? functions[next] : 0),
                           frame_bytes[next]);
                current = functions[next];
            }
        }
        scene_unwind(scene, current + BODY, scene->sp, &truth);
        scene_unwind(scene, current + BODY, 0, &found);
        cr_assert(truth.is_complete);
        cr_assert_eq(found.n_addresses, found.is_complete ? truth.n_addresses : 0, "round %u",
                     round);
        for (uint32_t i = 0; i < found.n_addresses; i++)
            cr_assert_eq(found.addresses[i] / SCENE_FUNCTION_BYTES,
                         truth.addresses[i] / SCENE_FUNCTION_BYTES, "round %u", round);
        n_recovered += found.is_complete;
    }
    cr_assert_gt(n_recovered, 50);
}

/* push %rbp; mov %rsp,%rbp */
static void x86_frame(Scene *scene, uint64_t site, uint64_t callee)
{
    scene_write(scene, callee, 0xe5894855, 4);
    scene_push(scene, scene_call(scene, site, callee), 8);
    FP = scene_push(scene, FP, 24);
}

Test(x86_frames, follow_a_system_call_and_an_interrupt)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, NO_ORC);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    x86_frame(scene, k.entry + 32, k.dispatch);
    x86_frame(scene, k.dispatch + 32, k.read);
    FP = scene_push_registers(scene, k.read + BODY, FP) + 1;
    x86_frame(scene, k.interrupt + 32, k.sysvec);
    scene->sp = SCENE_IRQ_TOP;
    x86_frame(scene, k.sysvec + 32, k.handler);
    expect(scene, k.handler + BODY, scene->sp, "entry_SYSCALL_64;dispatch;read;asm_sysvec;sysvec;");
    expect(scene, k.handler + BODY, 0, "entry_SYSCALL_64;dispatch;read;asm_sysvec;sysvec;");
}

Test(x86_frames, leave_the_first_instruction_of_a_handler)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, NO_ORC);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    x86_frame(scene, k.entry + 32, k.dispatch);
    scene->sp &= ~UINT64_C(15);
    uint64_t frame = scene_push_registers(scene, k.dispatch + BODY, FP) + 128;
    expect(scene, k.interrupt, frame, "entry_SYSCALL_64;dispatch;");
    expect(scene, k.interrupt, frame - 8, "entry_SYSCALL_64;dispatch;");
    expect(scene, k.interrupt + 8, frame, "?");
}

Test(x86_frames, give_nothing_while_tasks_are_switched)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, NO_ORC);
    SceneKernel k = scene_add_kernel(scene);
    uint64_t switcher = scene_function(scene, "__switch_to_asm", 0);

    scene_finish(scene);
    x86_frame(scene, k.entry + 32, k.dispatch);
    scene_push(scene, scene_call(scene, k.dispatch + 32, switcher), 56);
    expect(scene, switcher + BODY, 0, "?");
}

Test(x86_frames, keep_the_caller_of_a_function_without_one)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, NO_ORC);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    x86_frame(scene, k.entry + 32, k.dispatch);
    x86_frame(scene, k.dispatch + 32, k.read);
    scene_push(scene, scene_call(scene, k.read + 32, k.copy), 8);
    expect(scene, k.copy + BODY, scene->sp, "entry_SYSCALL_64;dispatch;read;");
    expect(scene, k.copy + BODY, 0, "entry_SYSCALL_64;dispatch;read;");
    expect(scene, k.handler + BODY, 0, "?");
}

/* `dispatch` calls `read` through a pointer. */
static void x86_indirect_frame(Scene *scene, const SceneKernel *k)
{
    x86_frame(scene, k->entry + 32, k->dispatch);
    scene_write(scene, k->read, 0xe5894855, 4);
    scene_push(scene, scene_call(scene, k->dispatch + 32, 0), 8);
    FP = scene_push(scene, FP, 24);
}

Test(x86_frames, take_no_stale_caller_without_the_stack_pointer)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, NO_ORC);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    x86_indirect_frame(scene, &k);
    scene->sp -= 64;
    scene_push(scene, scene_call(scene, k.read + 32, k.copy), 8);
    /* Until a sample shows that the pointer leads to `read`, it may have led to `copy`. */
    expect(scene, k.copy + BODY, 0, "?");
    expect(scene, k.read + BODY, 0, "entry_SYSCALL_64;dispatch;");
    expect(scene, k.copy + BODY, 0, "entry_SYSCALL_64;dispatch;read;");

    scene_store(scene, FP - 16, scene_call(scene, k.write + 32, k.copy));
    expect(scene, k.copy + BODY, 0, "?");
    expect(scene, k.copy + BODY, scene->sp, "entry_SYSCALL_64;dispatch;read;");
}

Test(x86_frames, keep_the_caller_in_an_epilogue)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, NO_ORC);
    SceneKernel k = scene_add_kernel(scene);
    uint64_t thunk = scene_function(scene, "__x86_return_thunk", 0);
    uint64_t ip = k.copy + BODY;
    const uint64_t epilogues[] = {0xc3, 0xc3c03145d231, 0xe9 | (thunk - ip - 5) << 8};

    scene_finish(scene);
    x86_indirect_frame(scene, &k);
    scene_write(scene, k.copy, 0xe5894855, 4);
    scene_push(scene, scene_call(scene, k.read + 32, k.copy), 8);
    for (size_t i = 0; i < G_N_ELEMENTS(epilogues); i++) {
        scene_write(scene, ip, epilogues[i], 8);
        expect(scene, ip, scene->sp, "entry_SYSCALL_64;dispatch;read;");
    }
}

static uint64_t sign(uint64_t address)
{
    return address ^ UINT64_C(0x5a2b) << 48;
}

static void arm64_frame(Scene *scene, uint64_t site, uint64_t callee)
{
    LR = sign(scene_call(scene, site, callee));
    scene_push(scene, LR, 8);
    FP = scene_push(scene, FP, 8);
}

/* Its record is at byte 304. With `is_typed`, that is empty and followed by its kind. */
static void arm64_exception(Scene *scene, uint64_t pc, bool is_typed)
{
    uint64_t pt_regs = scene->sp -= 336;

    scene_store(scene, pt_regs + 232, FP);
    scene_store(scene, pt_regs + 240, LR);
    scene_store(scene, pt_regs + 256, pc ? pc : 0x401000);
    scene_store(scene, pt_regs + 304, pc && !is_typed ? FP : 0);
    scene_store(scene, pt_regs + 312, is_typed ? 0 : pc);
    scene_store(scene, pt_regs + 320, !is_typed ? 0 : pc ? 2 : 1);
    FP = pt_regs + 304;
}

Test(arm64_frames, follow_signed_addresses_leaves_and_exceptions)
{
    for (int is_typed = 0; is_typed < 2; is_typed++) {
        g_autoptr(Scene) scene = scene_new(KP_MACHINE_ARM64, NO_ORC);
        SceneKernel k = scene_add_kernel(scene);

        scene_finish(scene);
        arm64_exception(scene, 0, is_typed);
        arm64_frame(scene, k.interrupt + 32, k.dispatch);
        arm64_frame(scene, k.dispatch + 32, k.read);
        expect(scene, k.read + BODY, 0, "asm_sysvec;dispatch;");

        LR = scene_call(scene, k.read + 32, 0);
        expect(scene, k.copy + BODY, 0, "asm_sysvec;dispatch;read;");
        expect(scene, k.read + BODY, 0, "asm_sysvec;dispatch;");

        arm64_exception(scene, k.copy, is_typed);
        arm64_frame(scene, k.interrupt + 64, k.sysvec);
        scene->sp = SCENE_IRQ_TOP;
        arm64_frame(scene, k.sysvec + 32, k.handler);
        expect(scene, k.handler + BODY, 0, "asm_sysvec;dispatch;read;copy;asm_sysvec;sysvec;");
    }
}

Test(arm64_frames, are_complete_in_the_vectors_of_user_mode)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_ARM64, NO_ORC);
    uint64_t vectors = scene_function(scene, "vectors", 0);

    scene->next_function = vectors + 0x800;
    scene_finish(scene);
    expect(scene, vectors + 0x280, 0, "?");
    expect(scene, vectors + 0x400, 0, "");
}

Test(arm64_frames, stop_at_a_record_that_loops)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_ARM64, NO_ORC);
    SceneKernel k = scene_add_kernel(scene);

    scene_finish(scene);
    arm64_frame(scene, k.dispatch + 32, k.read);
    scene_store(scene, FP, FP);
    expect(scene, k.read + BODY, 0, "?dispatch;");
}

Test(x86_frames, are_not_trusted_in_a_kernel_with_unreadable_orc)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, NO_ORC);
    SceneKernel k = scene_add_kernel(scene);

    scene_function(scene, "unwind_module_init", 0);
    scene_finish(scene);
    x86_frame(scene, k.entry + 32, k.dispatch);
    expect(scene, k.dispatch + BODY, scene->sp, "?");
}
