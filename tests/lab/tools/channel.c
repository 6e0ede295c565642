/* Runs shell commands in a machine, over a serial port that costs nothing while idle.
 *
 *   channel serve PORT                          in the machine
 *   channel call FIFO SECONDS COMMAND [INPUT]   outside; QEMU holds FIFO.in and FIFO.out
 *
 * A caller can be killed at any point. So a reply carries its caller's random tag, by which
 * the next caller skips it, and a new request ends the command before it. */
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    EXIT_TIMED_OUT = 124,
    EXIT_BROKEN = 125
};

typedef enum {
    FRAME_BEGIN,
    FRAME_STDOUT,
    FRAME_STDERR,
    FRAME_INPUT,
    FRAME_COMMAND,
    FRAME_STATUS
} FrameKind;

typedef struct {
    uint64_t tag;
    uint32_t kind;
    uint32_t size_bytes;
} Header;

/* A request fits one atomic write to a pipe, so that it never arrives in part. */
#define REQUEST_BYTES (PIPE_BUF - sizeof(Header))
#define REPLY_BYTES 30000

typedef struct {
    Header header;
    char data[REPLY_BYTES + 1];
} Frame;

static void write_all(int fd, const void *data, size_t size_bytes)
{
    for (size_t done = 0; done < size_bytes;) {
        ssize_t count = write(fd, (const char *)data + done, size_bytes - done);
        if (count < 0)
            err(EXIT_BROKEN, "write");
        done += count;
    }
}

static void read_all(FILE *from, void *data, size_t size_bytes)
{
    if (fread(data, 1, size_bytes, from) != size_bytes)
        errx(EXIT_BROKEN, "the machine is gone");
}

static void send_frame(int fd, uint64_t tag, FrameKind kind, const void *data, size_t size_bytes)
{
    Frame frame;
    frame.header = (Header){tag, kind, size_bytes};
    memcpy(frame.data, data, size_bytes);
    write_all(fd, &frame, sizeof(Header) + size_bytes);
}

/* Reads what follows a frame's tag. */
static void read_body(FILE *from, Frame *frame)
{
    read_all(from, &frame->header.kind, sizeof(Header) - sizeof(frame->header.tag));
    if (frame->header.size_bytes > REPLY_BYTES)
        errx(EXIT_BROKEN, "damaged frame");
    read_all(from, frame->data, frame->header.size_bytes);
    frame->data[frame->header.size_bytes] = '\0';
}

static pid_t spawn(const char *command, int input, int outputs[2])
{
    int out[2], error[2];
    if (pipe2(out, O_CLOEXEC) || pipe2(error, O_CLOEXEC))
        err(EXIT_BROKEN, "pipe");
    pid_t pid = fork();
    if (pid < 0)
        err(EXIT_BROKEN, "fork");
    if (pid == 0) {
        setsid();
        lseek(input, 0, SEEK_SET);
        dup2(input, STDIN_FILENO);
        dup2(out[1], STDOUT_FILENO);
        dup2(error[1], STDERR_FILENO);
        execl("/bin/sh", "sh", "-c", command, NULL);
        _exit(EXIT_BROKEN);
    }
    close(out[1]);
    close(error[1]);
    outputs[0] = out[0];
    outputs[1] = error[0];
    return pid;
}

static void relay(int port, uint64_t tag, FrameKind kind, struct pollfd *output)
{
    char data[REPLY_BYTES];
    ssize_t count = read(output->fd, data, sizeof(data));
    if (count > 0)
        send_frame(port, tag, kind, data, count);
    else
        output->fd = -1;
}

/* Ends with the shell, not with its output: what it left in the background may hold that open. */
static void run(int port, const Frame *request, int input)
{
    int outputs[2];
    pid_t pid = spawn(request->data, input, outputs);
    int ended = (int)syscall(SYS_pidfd_open, pid, 0);
    struct pollfd fds[] = {
        {outputs[0], POLLIN, 0}, {outputs[1], POLLIN, 0}, {ended, POLLIN, 0}, {port, POLLIN, 0}};
    while (poll(fds, 4, -1) > 0) {
        if (fds[3].revents) {
            kill(-pid, SIGKILL);
            break;
        }
        if (fds[0].revents)
            relay(port, request->header.tag, FRAME_STDOUT, &fds[0]);
        if (fds[1].revents)
            relay(port, request->header.tag, FRAME_STDERR, &fds[1]);
        if (!fds[0].revents && !fds[1].revents)
            break;
    }
    int status = 0;
    waitpid(pid, &status, 0);
    uint8_t code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    send_frame(port, request->header.tag, FRAME_STATUS, &code, 1);
    close(outputs[0]);
    close(outputs[1]);
    close(ended);
}

static void serve(const char *path)
{
    int port = open(path, O_RDWR | O_CLOEXEC);
    if (port < 0)
        err(EXIT_BROKEN, "%s", path);
    /* With no buffer, poll() on the port tells whether a request waits. */
    FILE *requests = fdopen(port, "r");
    setbuf(requests, NULL);
    for (int input = -1;;) {
        Frame frame;
        read_all(requests, &frame.header.tag, sizeof(frame.header.tag));
        read_body(requests, &frame);
        if (frame.header.kind == FRAME_BEGIN) {
            close(input);
            input = memfd_create("input", MFD_CLOEXEC);
        } else if (frame.header.kind == FRAME_INPUT) {
            write_all(input, frame.data, frame.header.size_bytes);
        } else {
            run(port, &frame, input);
        }
    }
}

/* Does not wait for the other end, which is absent once the machine has stopped. */
static int open_fifo(const char *base, const char *suffix, int flags)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s.%s", base, suffix);
    int fd = open(path, flags | O_NONBLOCK);
    if (fd < 0)
        errx(EXIT_BROKEN, "no machine runs at %s", base);
    fcntl(fd, F_SETFL, flags);
    return fd;
}

static void send_request(int fd, uint64_t tag, const char *command, int input)
{
    char data[REQUEST_BYTES];
    send_frame(fd, tag, FRAME_BEGIN, "", 0);
    for (ssize_t count; input >= 0 && (count = read(input, data, sizeof(data))) > 0;)
        send_frame(fd, tag, FRAME_INPUT, data, count);
    send_frame(fd, tag, FRAME_COMMAND, command, strlen(command));
}

static int receive_reply(FILE *from, uint64_t tag)
{
    for (;;) {
        Frame frame;
        char seen[sizeof(tag)];
        read_all(from, seen, sizeof(seen));
        while (memcmp(seen, &tag, sizeof(tag)) != 0) {
            memmove(seen, seen + 1, sizeof(seen) - 1);
            read_all(from, seen + sizeof(seen) - 1, 1);
        }
        read_body(from, &frame);
        if (frame.header.kind == FRAME_STATUS)
            return (uint8_t)frame.data[0];
        write_all(frame.header.kind == FRAME_STDOUT ? STDOUT_FILENO : STDERR_FILENO, frame.data,
                  frame.header.size_bytes);
    }
}

static void time_out(int number)
{
    (void)number;
    _exit(EXIT_TIMED_OUT);
}

static int call(const char *fifo, unsigned limit_s, const char *command, const char *input_path)
{
    if (strlen(command) > REQUEST_BYTES)
        errx(EXIT_BROKEN, "the command is over %zu bytes: copy it in as a file", REQUEST_BYTES);
    int input = input_path ? open(input_path, O_RDONLY) : -1;
    if (input_path && input < 0)
        err(EXIT_BROKEN, "%s", input_path);
    signal(SIGALRM, time_out);
    alarm(limit_s);

    int requests = open_fifo(fifo, "in", O_WRONLY);
    int replies = open_fifo(fifo, "out", O_RDONLY);
    flock(replies, LOCK_EX);
    uint64_t tag = 0;
    if (getrandom(&tag, sizeof(tag), GRND_INSECURE) < 0)
        err(EXIT_BROKEN, "getrandom");

    /* The server may be stuck on a reply that nobody read, so read while sending. */
    if (fork() == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(replies);
        send_request(requests, tag, command, input);
        _exit(0);
    }
    return receive_reply(fdopen(replies, "r"), tag);
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "serve") == 0)
        serve(argv[2]);
    if ((argc == 5 || argc == 6) && strcmp(argv[1], "call") == 0)
        return call(argv[2], strtoul(argv[3], NULL, 10), argv[4], argv[5]);
    errx(EXIT_BROKEN, "usage: channel serve PORT | channel call FIFO SECONDS COMMAND [INPUT]");
}
