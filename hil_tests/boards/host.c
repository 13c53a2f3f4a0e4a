/* The bench as a Linux process. Arguments: PORT BOOT_NONCE. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "bench.h"

static int port;

uint32_t platform_micros(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint32_t)now.tv_sec * 1000000u + (uint32_t)now.tv_nsec / 1000u;
}

int platform_read(void) {
    uint8_t byte;
    return read(port, &byte, 1) == 1 ? byte : -1;
}

size_t platform_write(const uint8_t *bytes, size_t count) { return (size_t)write(port, bytes, count); }

void platform_print(const char *line) {
    fputs(line, stdout);
    fflush(stdout);
}

int main(int argc, char **argv) {
    if (argc != 3 || (port = open(argv[1], O_RDWR | O_NOCTTY | O_NONBLOCK)) < 0) return 2;
    bench_begin((uint32_t)atoll(argv[2]));
    struct pollfd line = {.fd = port, .events = POLLIN};
    while (poll(&line, 1, 2) >= 0 && !(line.revents & POLLHUP)) safestep_poll();
    return 0;
}
