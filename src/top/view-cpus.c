#include "src/top/views.h"

static int by_node_and_core(const void *left, const void *right)
{
    const KpCpuDiagnosis *a = *(KpCpuDiagnosis *const *)left, *b = *(KpCpuDiagnosis *const *)right;

    return (int)a->node - (int)b->node ?: (int)a->core - (int)b->core;
}

static bool is_listed(const KpCpuDiagnosis *cpu, const char *filter)
{
    KP_EACH (const KpHolder, holder, cpu->users)
        if (kp_filter_matches(filter, holder->label))
            return true;
    return !*filter;
}

static void draw_users(const KpTop *top, const KpCpuDiagnosis *cpu, KpCanvas *canvas)
{
    KP_EACH (const KpHolder, user, cpu->users) {
        const KpDiagnosis *vm = kp_host_diagnosis_find(top->host, user->vm->vm);

        kp_canvas_printf(
            canvas, vm && kp_top_verdict_style(vm) == KP_STYLE_BAD ? KP_STYLE_BAD : KP_STYLE_BOLD,
            "  %s", user->label);
        if (user->share > 0)
            kp_canvas_printf(canvas, KP_STYLE_PLAIN, " %.0f%%", 100 * user->share);
    }
}

static void draw_cpu(const KpTop *top, const KpCpuDiagnosis *cpu, int meter_width, KpCanvas *canvas)
{
    kp_canvas_printf(canvas, KP_STYLE_BOLD, "%5u", cpu->cpu);
    kp_canvas_printf(canvas, KP_STYLE_FAINT, "%5u ", cpu->core);
    kp_canvas_meter(canvas, cpu->busy > 0.9 ? KP_STYLE_BAD : KP_STYLE_GOOD, cpu->busy, meter_width);
    kp_canvas_printf(canvas, KP_STYLE_PLAIN, "%4.0f%%", 100 * cpu->busy);
    kp_canvas_printf(canvas, cpu->interrupts < 0.1 ? KP_STYLE_FAINT : KP_STYLE_BAD, "%4.0f%%",
                     100 * cpu->interrupts);
    kp_canvas_printf(canvas, cpu->steal < 0.1 ? KP_STYLE_FAINT : KP_STYLE_BAD, "%5.0f%%",
                     100 * cpu->steal);
    draw_users(top, cpu, canvas);
    kp_canvas_end_row(canvas, KP_STYLE_PLAIN);
}

static void draw_node(const GArray *cpus, uint32_t node, KpCanvas *canvas)
{
    double busy = 0;
    unsigned count = 0;

    KP_EACH (const KpCpuDiagnosis, cpu, cpus) {
        if (cpu->node == node) {
            busy += cpu->busy;
            count++;
        }
    }
    kp_canvas_printf(canvas, KP_STYLE_KEY, "NUMA node %u", node);
    kp_canvas_printf(canvas, KP_STYLE_FAINT, "  %.1f of %s busy", busy, kp_counted(count, "CPU"));
    kp_canvas_end_row(canvas, KP_STYLE_PLAIN);
}

void kp_top_draw_cpus(KpTop *top, KpCanvas *canvas)
{
    g_autoptr(GPtrArray) cpus = g_ptr_array_new();
    int meter_width = CLAMP(canvas->width / 5, 5, 30);

    for (guint i = 0; i < top->host->cpus->len; i++)
        if (is_listed(&g_array_index(top->host->cpus, KpCpuDiagnosis, i), top->filter->str))
            g_ptr_array_add(cpus, &g_array_index(top->host->cpus, KpCpuDiagnosis, i));
    g_ptr_array_sort(cpus, by_node_and_core);

    kp_top_draw_worst(top, canvas);
    kp_top_draw_pages(top, canvas);
    kp_canvas_printf(canvas, KP_STYLE_HEADING, "  CPU CORE %*s BUSY  IRQ STEAL  SHARED BY",
                     meter_width, "");
    kp_canvas_end_row(canvas, KP_STYLE_HEADING);
    KpCanvas list = kp_top_scrolled(top, canvas);
    for (guint i = 0; i < cpus->len; i++) {
        const KpCpuDiagnosis *cpu = cpus->pdata[i];

        if (i == 0 || cpu->node != ((const KpCpuDiagnosis *)cpus->pdata[i - 1])->node)
            draw_node(top->host->cpus, cpu->node, &list);
        draw_cpu(top, cpu, meter_width, &list);
    }
    kp_top_limit_scroll(top, &list);
}
