#include "base/sudden-end.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/output-file.h"

#define MAX_STEPS 4

static KpLastStep *steps[MAX_STEPS];
static pid_t owner; /* A child that fails before its exec must leave its parent's things alone. */

static void replace(KpLastStep *old, KpLastStep *new)
{
    for (size_t i = 0; i < MAX_STEPS; i++)
        if (g_atomic_pointer_compare_and_exchange(&steps[i], old, new))
            return;
}

void kp_last_step_add(KpLastStep *step)
{
    g_atomic_int_set(&owner, getpid());
    replace(NULL, step);
}

void kp_last_step_remove(KpLastStep *step)
{
    replace(step, NULL);
}

static void show(const char *text)
{
    if (text && kp_write_all(STDERR_FILENO, text, strlen(text)))
        kp_write_all(STDERR_FILENO, "\n", 1);
}

void kp_end_suddenly(const char *message)
{
    const char *lines[MAX_STEPS] = {0};

    for (size_t i = 0; i < MAX_STEPS && getpid() == g_atomic_int_get(&owner); i++) {
        KpLastStep *step = g_atomic_pointer_get(&steps[i]);

        if (step && g_atomic_pointer_compare_and_exchange(&steps[i], step, NULL))
            lines[i] = step->run(step);
    }
    kp_write_all(STDERR_FILENO, "kvmprof: ", strlen("kvmprof: "));
    show(message);
    for (size_t i = 0; i < MAX_STEPS; i++)
        show(lines[i]);
    _Exit(EXIT_FAILURE);
}
