#include <arpa/inet.h>
#include <unistd.h>

#include "src/monitor/http.h"
#include "tests/unit/limit.h"

static void publish(KpHttp *http, const char *text)
{
    g_autoptr(GBytes) page = g_bytes_new(text, strlen(text));

    kp_http_publish(http, page, g_get_monotonic_time());
}

static void renew(void *http)
{
    publish(http, "new");
}

static int connect_to(const KpHttp *http)
{
    struct sockaddr_in server = {AF_INET,
                                 htons(strtol(strrchr(kp_http_url(http), ':') + 1, NULL, 10)),
                                 {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    cr_assert_eq(connect(fd, (struct sockaddr *)&server, sizeof(server)), 0);
    return fd;
}

static void expect_page(const KpHttp *http, const char *want)
{
    static const char request[] = "GET /metrics HTTP/1.0\r\n\r\n";
    int fd = connect_to(http);
    char answer[1024] = "";

    cr_assert_gt(write(fd, request, strlen(request)), 0);
    cr_assert_gt(recv(fd, answer, sizeof(answer) - 1, MSG_WAITALL), 0);
    cr_expect(g_str_has_suffix(answer, want), "got: %s", answer);
    close(fd);
}

Test(http, answers_while_the_main_loop_is_held_up)
{
    g_autoptr(KpHttp) http = kp_http_listen("0", NULL, NULL);

    publish(http, "old");
    cr_assert(kp_http_serve(http, renew, http, NULL));
    g_usleep(G_USEC_PER_SEC * 11 / 10);
    expect_page(http, "\r\n\r\nold");
    cr_assert(g_main_context_iteration(NULL, FALSE), "it asked for no new page");
    expect_page(http, "\r\n\r\nnew");
}

/* It asks on a connection that stays open. The page is a $, which no header has. */
static bool is_answered(int fd)
{
    static const char request[] = "GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n";
    char byte = 0;

    send(fd, request, strlen(request), MSG_NOSIGNAL);
    while (byte != '$' && read(fd, &byte, 1) == 1)
        continue;
    return byte == '$';
}

Limit(http, clients_of_the_monitor)
{
    g_autoptr(KpHttp) http = kp_http_listen("0", NULL, NULL);
    int clients[17];

    publish(http, "$");
    cr_assert(kp_http_serve(http, renew, http, NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(clients); i++)
        cr_assert(is_answered(clients[i] = connect_to(http)) && is_answered(clients[0]));
    for (size_t i = 0; i < G_N_ELEMENTS(clients); i++) {
        cr_assert_eq(is_answered(clients[i]), i != 1, "client %zu", i);
        close(clients[i]);
    }
}
