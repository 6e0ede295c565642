#include "symbols/guest/linux/programs/walk-plan.h"

#include <string.h>

#define MAX_SEARCHES_PER_TASK 4
#define MAX_READS_PER_BATCH 100000

void kp_walk_plan_init(KpWalkPlan *plan)
{
    memset(plan, 0, sizeof(*plan));
    plan->n_searches = g_hash_table_new(NULL, NULL);
}

void kp_walk_plan_start_batch(KpWalkPlan *plan)
{
    g_hash_table_remove_all(plan->n_searches);
    plan->n_reads_left = MAX_READS_PER_BATCH;
}

static KpListWalk *choose_place(KpWalkPlan *plan, uint64_t task)
{
    KpListWalk *set = plan->table.sets[kp_list_walk_set(task)];

    for (size_t i = 0; i < KP_WALKS_PER_SET; i++)
        if (set[i].task == task || !set[i].task)
            return &set[i];
    return &set[plan->n_replaced++ % KP_WALKS_PER_SET];
}

static void add_walk(KpWalkPlan *plan, const KpSnapshot *snapshot, KpListWalk walk)
{
    KpListWalk *place = choose_place(plan, snapshot->task);

    walk.task = snapshot->task;
    walk.pid = snapshot->guest_pid;
    plan->has_changed |= memcmp(place, &walk, sizeof(walk)) != 0;
    *place = walk;
}

void kp_walk_plan_add_frame_chain(KpWalkPlan *plan, const KpSnapshot *snapshot)
{
    KpListWalk walk = {.first = -1, .next = 0, .item = sizeof(uint64_t), .tag = -1};

    memset(walk.checks, -1, sizeof(walk.checks));
    add_walk(plan, snapshot, walk);
}

void kp_walk_plan_add_python(KpWalkPlan *plan, const KpSnapshot *snapshot, const KpPython *python)
{
    void *task = GSIZE_TO_POINTER(snapshot->task);
    unsigned n_searches = GPOINTER_TO_UINT(g_hash_table_lookup(plan->n_searches, task));
    KpListWalk walk;

    if (n_searches == MAX_SEARCHES_PER_TASK)
        return;

    bool found = kp_python_find_thread(python, snapshot->user.stack, &plan->n_reads_left, &walk);
    g_hash_table_insert(plan->n_searches, task,
                        GUINT_TO_POINTER(found ? MAX_SEARCHES_PER_TASK : n_searches + 1));
    if (found)
        add_walk(plan, snapshot, walk);
}

const KpListWalks *kp_walk_plan_take(KpWalkPlan *plan)
{
    bool has_changed = plan->has_changed;

    plan->has_changed = false;
    return has_changed ? &plan->table : NULL;
}

void kp_walk_plan_clear(KpWalkPlan *plan)
{
    g_hash_table_unref(plan->n_searches);
}
