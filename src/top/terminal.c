#include "src/top/terminal.h"

#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <glib-unix.h>
#include <sys/ioctl.h>

#include "base/containers.h"
#include "base/sources.h"
#include "base/sudden-end.h"

#define ESCAPE_WAIT_MS 50
#define CONTROL_L 12
#define DELETE 127

static const int fatal_signals[] = {SIGQUIT, SIGABRT, SIGSEGV, SIGBUS,  SIGFPE, SIGILL,
                                    SIGTRAP, SIGXCPU, SIGALRM, SIGUSR1, SIGUSR2};

struct KpTerminal {
    SCREEN *screen;
    KpKeyFunc on_key;
    void *data;
    GSource *key_watch;
    GSource *size_watch;
    struct sigaction earlier[G_N_ELEMENTS(fatal_signals)];
};

static pid_t owner;

static void on_fatal_signal(int number)
{
    /* endwin() is not safe in a signal handler, but the process is ending anyway, and a terminal
     * left in raw mode is worse. */
    if (getpid() == owner)
        endwin();
    raise(number);
}

static const char *on_sudden_end(G_GNUC_UNUSED KpLastStep *step)
{
    endwin();
    return NULL;
}

static KpLastStep restoring = {on_sudden_end};

static gunichar special_key(wint_t code)
{
    static const struct {
        wint_t code;
        gunichar key;
    } keys[] = {
        {KEY_UP, KP_KEY_UP},         {KEY_DOWN, KP_KEY_DOWN},
        {KEY_LEFT, KP_KEY_LEFT},     {KEY_RIGHT, KP_KEY_RIGHT},
        {KEY_PPAGE, KP_KEY_PAGE_UP}, {KEY_NPAGE, KP_KEY_PAGE_DOWN},
        {KEY_HOME, KP_KEY_HOME},     {KEY_END, KP_KEY_END},
        {KEY_BTAB, KP_KEY_BACK_TAB}, {KEY_BACKSPACE, KP_KEY_BACKSPACE},
        {KEY_F(1), KP_KEY_HELP},     {KEY_F(10), KP_KEY_QUIT},
        {KEY_ENTER, '\n'},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        if (keys[i].code == code)
            return keys[i].key;
    return KP_KEY_REDRAW;
}

static gunichar plain_key(wint_t code)
{
    if (code == CONTROL_L) {
        clearok(curscr, TRUE);
        return KP_KEY_REDRAW;
    }
    return code == DELETE || code == '\b' ? KP_KEY_BACKSPACE : code;
}

static gboolean on_input(G_GNUC_UNUSED int fd, GIOCondition condition, void *data)
{
    KpTerminal *terminal = data;
    wint_t code = 0;

    if (condition & (G_IO_HUP | G_IO_ERR)) {
        terminal->on_key(KP_KEY_QUIT, terminal->data);
        return G_SOURCE_REMOVE;
    }
    for (int kind; (kind = get_wch(&code)) != ERR;)
        terminal->on_key(kind == KEY_CODE_YES ? special_key(code) : plain_key(code),
                         terminal->data);
    return G_SOURCE_CONTINUE;
}

static gboolean on_resize(void *data)
{
    KpTerminal *terminal = data;
    struct winsize size;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col)
        resize_term(size.ws_row, size.ws_col);
    clearok(curscr, TRUE);
    terminal->on_key(KP_KEY_REDRAW, terminal->data);
    return G_SOURCE_CONTINUE;
}

static SCREEN *open_screen(void)
{
    SCREEN *screen = isatty(STDOUT_FILENO) ? newterm(NULL, stdout, stdin) : NULL;

    if (screen && !tigetstr("cup")) {
        endwin();
        delscreen(screen);
        return NULL;
    }
    return screen;
}

KpTerminal *kp_terminal_open(KpKeyFunc on_key, void *data)
{
    SCREEN *screen = open_screen();
    const char *no_color = getenv("NO_COLOR");
    struct sigaction fatal = {.sa_handler = on_fatal_signal, .sa_flags = SA_RESETHAND};

    if (!screen)
        return NULL;
    KpTerminal *terminal = KP_NEW((KpTerminal){screen, on_key, data});
    owner = getpid();
    kp_last_step_add(&restoring);
    for (size_t i = 0; i < G_N_ELEMENTS(fatal_signals); i++)
        sigaction(fatal_signals[i], &fatal, &terminal->earlier[i]);

    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, TRUE);
    nodelay(stdscr, TRUE);
    set_escdelay(ESCAPE_WAIT_MS);
    if ((!no_color || !*no_color) && start_color() == OK)
        use_default_colors();
    if (isatty(STDIN_FILENO))
        terminal->key_watch =
            kp_source_start(g_unix_fd_source_new(STDIN_FILENO, G_IO_IN | G_IO_HUP | G_IO_ERR),
                            G_SOURCE_FUNC(on_input), terminal);
    terminal->size_watch = kp_source_start(g_unix_signal_source_new(SIGWINCH), on_resize, terminal);
    return terminal;
}

void kp_terminal_restore_on_stop(void)
{
    struct sigaction fatal = {.sa_handler = on_fatal_signal, .sa_flags = SA_RESETHAND};

    sigaction(SIGINT, &fatal, NULL);
    sigaction(SIGTERM, &fatal, NULL);
}

char *kp_terminal_text(void)
{
    GString *text = g_string_new(NULL);
    g_autofree wchar_t *cells = g_new(wchar_t, COLS * CCHARW_MAX + 1);

    for (int row = 0; row < LINES; row++) {
        g_autofree char *line = mvinnwstr(row, 0, cells, COLS * CCHARW_MAX) == ERR
                                    ? g_strdup("")
                                    : g_strdup_printf("%ls", cells);

        if (line && *g_strchomp(line))
            g_string_append_printf(text, "%s\n", line);
    }
    return g_string_free(text, FALSE);
}

void kp_terminal_close(KpTerminal *terminal)
{
    g_clear_pointer(&terminal->key_watch, kp_source_stop);
    kp_source_stop(terminal->size_watch);
    endwin();
    kp_last_step_remove(&restoring);
    owner = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(fatal_signals); i++)
        sigaction(fatal_signals[i], &terminal->earlier[i], NULL);
    delscreen(terminal->screen);
    g_free(terminal);
}
