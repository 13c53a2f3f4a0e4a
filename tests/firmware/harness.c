/* Runs the library on a clock of the test's own. Arguments: BOOT CLOCK_US MEASURED_COSTS MARKS_EPISODES BAUD.
 *
 * Each line of input sets the scene and polls:  ELAPSED_US EMERGENCY_STOP ROOM EPISODE_ENDS SENSED RECEIVED
 * (the last two in hex, or "-"). Each callback prints a line, and "." ends the answer. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "safestep.h"

static char line[1 << 20];
static uint8_t sensed[4 * (SAFESTEP_OBSERVATIONS + SAFESTEP_CONSTRAINTS)], received[sizeof line / 2];
static size_t sensed_count, received_count, read_count;
static uint32_t clock_us;
static long room;
static bool pressed, episode_ends;

static void print(const char *event, const void *bytes, size_t count) {
    printf("%s ", event);
    for (size_t i = 0; i < count; i++) printf("%02x", ((const uint8_t *)bytes)[i]);
    puts("");
}

static size_t next_hex(uint8_t *bytes) {
    size_t count = 0;
    for (const char *at = strtok(NULL, " \n"); *at && *at != '-'; at += 2) {
        bytes[count++] = (uint8_t)strtoul((char[]){at[0], at[1], 0}, NULL, 16);
    }
    return count;
}

static uint32_t micros(void) { return clock_us; }
static int read_byte(void) { return read_count < received_count ? received[read_count++] : -1; }
static bool emergency_stop(void) { return pressed; }
static void act(const float *action) { print("act", action, 4 * SAFESTEP_ACTIONS); }
static void make_safe(void) { print("safe", "", 0); }

static size_t write_bytes(const uint8_t *bytes, size_t count) {
    if (room < 0) return (size_t)-1;
    if (count > (size_t)room) count = (size_t)room;
    room -= (long)count;
    print("sent", bytes, count);
    return count;
}

static bool sense(float *observation, float *cost) {
    if (sensed_count) {
        memcpy(observation, sensed, 4 * SAFESTEP_OBSERVATIONS);
        memcpy(cost, sensed + 4 * SAFESTEP_OBSERVATIONS, 4 * SAFESTEP_CONSTRAINTS);
    }
    return episode_ends;
}

int main(int argc, char **argv) {
    if (argc != 6) return 2;
    clock_us = (uint32_t)atoll(argv[2]);
    const safestep_robot robot = {
        micros, read_byte, write_bytes, emergency_stop, sense, act, make_safe,
        (uint32_t)atoll(argv[3]), atoi(argv[4]), (uint32_t)atoll(argv[5]),
    };
    safestep_begin(&robot, (uint32_t)atoll(argv[1]));
    for (;;) {
        puts(safestep_armed() ? ". armed" : ".");
        fflush(stdout);
        if (!fgets(line, sizeof line, stdin)) return 0;
        clock_us += (uint32_t)atoll(strtok(line, " "));
        pressed = atoi(strtok(NULL, " "));
        room = atol(strtok(NULL, " "));
        episode_ends = atoi(strtok(NULL, " "));
        sensed_count = next_hex(sensed);
        received_count = next_hex(received);
        read_count = 0;
        do safestep_poll();
        while (read_count < received_count);
    }
}
