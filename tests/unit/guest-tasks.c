#include "base/notes.h"
#include "src/guest/contexts.h"
#include "symbols/guest/linux/layout.h"
#include "tests/unit/limit.h"
#include "tests/unit/stack-scene.h"

Limit(guest_layout, apic_ids_by_which_cpus_are_found)
{
    g_autoptr(Scene) scene = scene_new(KP_MACHINE_X86_64, NO_ORC);
    static const uint64_t apic_ids[] = {0, 4, 1023, 1024, 0xffff};
    KpGuestLayout layout;

    scene_symbol(scene, "nr_cpu_ids", SCENE_DATA, 'D');
    scene_symbol(scene, "__per_cpu_offset", SCENE_DATA + 8, 'D');
    scene_symbol(scene, "x86_cpu_to_apicid", 0x10, 'A');
    scene_symbol(scene, "pcpu_hot", 0x40, 'A');
    made_up_struct(scene->types, "pcpu_hot",
                   "current_task preempt_count top_of_stack hardirq_stack_inuse");
    scene_finish(scene);
    scene_write(scene, SCENE_DATA, G_N_ELEMENTS(apic_ids), 4);
    for (uint64_t cpu = 0; cpu < G_N_ELEMENTS(apic_ids); cpu++) {
        scene_write(scene, SCENE_DATA + 8 + cpu * 8, SCENE_DATA + 0x100 * (cpu + 1), 8);
        scene_write(scene, SCENE_DATA + 0x100 * (cpu + 1) + 0x10, apic_ids[cpu], 2);
    }

    kp_guest_layout_read(&layout, &scene->kernel);
    cr_assert_eq(layout.per_cpu_bases[0], SCENE_DATA + 0x100);
    cr_assert_eq(layout.per_cpu_bases[1], 0);
    cr_assert_eq(layout.per_cpu_bases[4], SCENE_DATA + 0x200);
    cr_assert_eq(layout.per_cpu_bases[1023], SCENE_DATA + 0x300);
    cr_assert_eq(layout.per_cpu.top_of_stack, 0x50);
    cr_assert_eq(layout.per_cpu.irq_stack, KP_NO_OFFSET);
    cr_assert(kp_guest_layout_has_cpus(&layout));
    cr_assert_not(kp_guest_layout_has_tasks(&layout));
}

typedef struct {
    KpSink sink;
    unsigned n_contexts;
    unsigned n_notes;
    uint32_t noted_vm;
} Counter;

static void count_record(KpSink *sink, const KpRecord *record)
{
    Counter *counter = (Counter *)sink;

    counter->n_contexts += record->kind_case == KP_RECORD__KIND_CONTEXT;
    counter->n_notes += record->kind_case == KP_RECORD__KIND_NOTE;
    if (record->kind_case == KP_RECORD__KIND_NOTE)
        counter->noted_vm = kp_note_vm(record->note);
}

Limit(contexts, guest_tasks_and_exits_each_sent_once_for_each_vm_apart)
{
    Counter counter = {{count_record}};
    g_autoptr(KpContexts) contexts = kp_contexts_new(&counter.sink);
    KpContextRecord record = KP_CONTEXT_RECORD__INIT;

    cr_assert_eq(kp_contexts_number(contexts, 3, &record), 0);
    record.guest_comm = "postgres";
    cr_assert_eq(kp_contexts_number(contexts, 3, &record), 1);
    cr_assert_eq(kp_contexts_number(contexts, 3, &record), 1);
    cr_assert_eq(counter.n_contexts, 1);

    while (counter.n_notes == 0 && record.guest_pid++ < (int32_t)KP_MAX_INDEX)
        kp_contexts_number(contexts, 3, &record);
    cr_assert_eq(counter.n_contexts, 524288);
    cr_assert_eq(kp_contexts_number(contexts, 3, &record), 0);
    cr_assert(counter.n_notes == 1 && counter.noted_vm == 3);

    KpContextRecord exit = record;
    exit.exit_reason = "hlt";
    cr_assert_eq(kp_contexts_number(contexts, 3, &exit), 524289);
    exit.guest_pid++;
    cr_assert_eq(kp_contexts_number(contexts, 3, &exit), 524289);
    cr_assert_eq(kp_contexts_number(contexts, 4, &exit), 524290);
    cr_assert_eq(kp_contexts_number(contexts, 4, &record), 524291);
    record.has_user_stack = true;
    cr_assert_eq(kp_contexts_number(contexts, 4, &record), 524292);
    record.user_stack_is_short = true;
    cr_assert_eq(kp_contexts_number(contexts, 4, &record), 524293);
    record.has_user_stack = record.user_stack_is_short = false;
    cr_assert_eq(counter.n_notes, 1);
    record.guest_pid = 0;
    cr_assert_eq(kp_contexts_number(contexts, 3, &record), 1);
}

Limit(contexts, guest_tasks_of_all_vms_together)
{
    Counter counter = {{count_record}};
    g_autoptr(KpContexts) contexts = kp_contexts_new(&counter.sink);
    KpContextRecord record = KP_CONTEXT_RECORD__INIT;

    record.guest_comm = "postgres";
    for (; record.guest_pid < 2097152 + 10000; record.guest_pid++)
        kp_contexts_number(contexts, record.guest_pid / 524288, &record);
    cr_assert_eq(counter.n_contexts, 2097152 + 4096);
    cr_assert(counter.n_notes == 1 && counter.noted_vm == 4);
}
