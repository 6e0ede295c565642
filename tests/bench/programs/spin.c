/* Calls a function for two seconds, and prints how often it did so in each millisecond of the last.
 * The first second lets a profiler start. */
#include <stdio.h>
#include <time.h>

static __attribute__((noinline)) void work(void)
{
    /* Database servers typically use this much stack. */
    volatile char frame[8192];

    for (int i = 0; i < 20000; i++)
        frame[i % sizeof(frame)] = (char)i;
}

static double now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static double calls_per_ms(void)
{
    double start_ms = now_ms();
    unsigned n_calls = 0;

    for (; now_ms() - start_ms < 1000; n_calls++)
        work();
    return n_calls / (now_ms() - start_ms);
}

int main(void)
{
    calls_per_ms();
    printf("%.4f\n", calls_per_ms());
    return 0;
}
