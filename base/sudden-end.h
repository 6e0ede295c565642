/* base/sudden-end.h: what must still be done if the program has to end where it stands. */
#pragma once

/* It may run in a signal handler, on any thread. It returns a line for the user, or NULL. */
typedef struct KpLastStep KpLastStep;
struct KpLastStep {
    const char *(*run)(KpLastStep *step);
};

/* A command has a terminal and a recording at most. Steps past a few are not kept. */
void kp_last_step_add(KpLastStep *step);
/* Does nothing for a step that was not added. */
void kp_last_step_remove(KpLastStep *step);

/* Runs the steps, shows the lines of `message` and then theirs, and exits. It allocates nothing. */
_Noreturn void kp_end_suddenly(const char *message);
