#include "src/output/top.h"

#include <math.h>

#define FAINT KP_STYLE_FAINT
#define PLAIN KP_STYLE_PLAIN
#define CLOCK_COLUMNS 9
#define METER_COLUMNS 12

typedef struct {
    const char *keys;
    const char *text;
} Hint;

KpPen kp_top_scrolled(KpTop *top, const KpPen *pen)
{
    KpPen scrolled = *pen;

    top->page_rows = MAX(pen->bottom - pen->row - 1, 1);
    scrolled.top = pen->row;
    scrolled.row -= top->scroll;
    return scrolled;
}

void kp_top_limit_scroll(KpTop *top, const KpPen *scrolled)
{
    top->scroll = MAX(0, top->scroll - MAX(0, scrolled->bottom - scrolled->row));
}

void kp_top_draw_note(const char *note, bool briefly, KpPen *pen)
{
    g_auto(GStrv) lines = g_strsplit(note, "\n", -1);

    for (char **line = lines; *line && (!briefly || line == lines); line++)
        kp_pen_paragraph(pen, line == lines ? (KpStyle)KP_PART_EXITS : FAINT, *line, briefly);
}

KpStyle kp_top_verdict_style(const KpDiagnosis *diagnosis)
{
    if (diagnosis->verdict == KP_VERDICT_GUEST)
        return KP_STYLE_GOOD;
    return diagnosis->loss > 0 || diagnosis->verdict == KP_VERDICT_PAUSED ? KP_STYLE_BAD : FAINT;
}

void kp_top_draw_history(const KpTop *top, uint32_t vm, int width, KpPen *pen)
{
    const KpTopHistory *history = g_hash_table_lookup(top->histories, GUINT_TO_POINTER(vm));

    for (int i = KP_TOP_HISTORY - MIN(width, KP_TOP_HISTORY); history && i < KP_TOP_HISTORY; i++) {
        KpPart part = history->waiting[i] >= KP_TOP_BAD_WAITING ? KP_PART_WAITING
                      : history->used[i] < 0.05F                ? KP_PART_IDLE
                                                                : KP_PART_GUEST;

        kp_pen_spark(pen, (KpStyle)part, history->used[i]);
    }
}

static void draw_host_load(const KpTop *top, KpPen *pen)
{
    const GArray *cpus = top->host->cpus;
    double busy = 0, steal = 0;

    for (guint i = 0; i < cpus->len; i++) {
        busy += g_array_index(cpus, KpCpuDiagnosis, i).busy / cpus->len;
        steal += g_array_index(cpus, KpCpuDiagnosis, i).steal / cpus->len;
    }
    kp_pen_printf(pen, PLAIN, "  %u VM%s  ", top->rows->len, top->rows->len == 1 ? "" : "s");
    if (!cpus->len || isnan(busy))
        return;
    kp_pen_printf(pen, PLAIN, "%u CPU%s ", cpus->len, cpus->len == 1 ? "" : "s");
    kp_pen_meter(pen, busy > 0.9 ? KP_STYLE_BAD : KP_STYLE_GOOD, busy, METER_COLUMNS);
    kp_pen_printf(pen, PLAIN, " %.0f%%", 100 * busy);
    if (steal >= 0.01)
        kp_pen_printf(pen, KP_STYLE_BAD, "  steal %.0f%%", 100 * steal);
}

static void draw_header(const KpTop *top, KpPen *pen)
{
    g_autofree char *clock = g_date_time_format(top->time, "%H:%M:%S");
    KpPen left = *pen;

    left.width -= CLOCK_COLUMNS;
    kp_pen_text(&left, KP_STYLE_KEY, "kvmprof ");
    kp_pen_printf(&left, KP_STYLE_BOLD, "%.*s", (int)strcspn(g_get_host_name(), "."),
                  g_get_host_name());
    if (top->host)
        draw_host_load(top, &left);
    pen->column = MAX(left.width, 0);
    kp_pen_cell(pen, top->paused ? KP_STYLE_BAD : FAINT, -CLOCK_COLUMNS,
                top->paused ? "PAUSED" : clock);
    kp_pen_end_row(pen, PLAIN);
}

static void draw_hints(const Hint *hints, size_t n_hints, KpPen *pen)
{
    for (const Hint *hint = hints; hint < hints + n_hints; hint++) {
        if (!hint->text)
            continue;
        kp_pen_text(pen, KP_STYLE_KEY, hint->keys);
        kp_pen_printf(pen, FAINT, " %s  ", hint->text);
    }
}

static void draw_footer(const KpTop *top, KpPen *pen)
{
    const Hint typing[] = {{"Enter", "keep"}, {"Esc", "clear"}};
    const Hint hints[] = {
        {"q", "quit"},
        {"?", "help"},
        {"Enter", top->view == KP_VIEW_VMS ? "open" : NULL},
        {"Esc", top->filter->len           ? "clear"
                : top->view != KP_VIEW_VMS ? "back"
                                           : NULL},
        {"Tab", top->view == KP_VIEW_VM ? "next" : NULL},
        {"s", top->view == KP_VIEW_VMS ? "sort" : NULL},
        {"/", "filter"},
        {"c", top->view != KP_VIEW_CPUS ? "CPUs" : NULL},
        {"p", top->paused ? "resume" : "pause"},
        {"r", top->recording ? "stop" : "record"},
    };

    if (top->typing || top->filter->len) {
        kp_pen_printf(pen, KP_STYLE_CHOSEN, " Filter: %s%s ", top->filter->str,
                      top->typing ? "_" : "");
        pen->column += 2;
    }
    if (top->typing)
        draw_hints(typing, G_N_ELEMENTS(typing), pen);
    else
        draw_hints(hints, G_N_ELEMENTS(hints), pen);
    if (*top->place) {
        int width = 1 + (int)strlen(top->place);

        pen->column = MAX(pen->width - width, 0);
        kp_pen_cell(pen, PLAIN, -width, top->place);
    }
}

static void draw_help(KpPen *pen)
{
    static const Hint lines[] = {
        {"Up Down", "move or scroll; also j, k, PgUp, PgDn, Home and End"},
        {"Enter Esc", "open a VM, which starts to sample it; go back"},
        {"Tab 1-6", "in a VM: summary, functions, vCPUs, exits, guest tasks, why"},
        {"t", "in a VM: name the guest's processes, by reading its memory"},
        {"c", "the host's CPUs by NUMA node, and who shares each"},
        {"s S I", "sort by the next or the previous column; invert the order"},
        {"/", "show only the rows that have this text"},
        {"p Space", "pause the screen"},
        {"r", "record the VMs on screen, until r again; -o names the file"},
        {"q", "quit"},
        {"", ""},
        {"CPU", "all of a VM's threads; 100% is one host CPU"},
        {"BUDGET", "where its vCPUs' time went:"},
        {"", NULL},
        {"WAIT", "the part that was waiting, throttled or blocked"},
        {"WAITS FOR", "the VM or host task that most often had the CPU meanwhile"},
        {"DISK NET", "bytes a second, both ways together"},
        {"HISTORY", "how much its vCPUs ran, newest last; red where WAIT was 10% or more"},
        {"!", "a VM that something holds back;  - is not known on this host"},
    };

    kp_pen_text(pen, KP_STYLE_HEADING, " Help: any key goes back");
    kp_pen_end_row(pen, KP_STYLE_HEADING);
    for (const Hint *line = lines; line < lines + G_N_ELEMENTS(lines); line++) {
        if (!line->text) {
            pen->column = 1;
            kp_pen_legend(pen, NULL);
            continue;
        }
        kp_pen_cell(pen, KP_STYLE_KEY, -10, line->keys);
        pen->column += 2;
        kp_pen_paragraph(pen, PLAIN, line->text, 0);
    }
}

static void draw_status(const char *status, KpPen *pen)
{
    g_auto(GStrv) lines = g_strsplit(status, "\n", 2);

    pen->bottom -= (int)g_strv_length(lines);
    KpPen row = {.width = pen->width, .row = pen->bottom, .bottom = pen->bottom + 2};
    for (char **line = lines; *line; line++)
        kp_pen_paragraph(&row, KP_STYLE_BOLD, *line, 1);
}

static void draw_frame(KpTop *top)
{
    KpPen pen = kp_pen_begin(), footer = pen;

    footer.row = --pen.bottom;
    *top->place = '\0';
    if (top->status)
        draw_status(top->status, &pen);
    draw_header(top, &pen);
    if (top->helping)
        draw_help(&pen);
    else if (!top->host)
        kp_pen_text(&pen, FAINT, "Measuring...");
    else if (top->view == KP_VIEW_VMS)
        kp_top_draw_vms(top, &pen);
    else if (top->view == KP_VIEW_VM)
        kp_top_draw_vm(top, &pen);
    else
        kp_top_draw_cpus(top, &pen);
    if (!top->quitting)
        draw_footer(top, &footer);
}

void kp_top_draw(KpTop *top)
{
    int scroll = top->scroll;

    draw_frame(top);
    /* Only drawing shows how far there is to scroll. */
    if (top->scroll != scroll)
        draw_frame(top);
    kp_pen_show();
}
