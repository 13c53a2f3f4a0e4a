#include "bench.h"

static bool moving;

static bool never_pressed(void) { return false; }

static bool sense(float *observation, float *cost) {
    for (int i = 0; i < SAFESTEP_OBSERVATIONS; i++) observation[i] = 0;
    for (int i = 0; i < SAFESTEP_CONSTRAINTS; i++) cost[i] = 0;
    return false;
}

static void act(const float *action) {
    (void)action;
    if (!moving) platform_print("armed\n");
    moving = true;
}

static void make_safe(void) {
    if (moving) platform_print("safe state\n");
    moving = false;
}

void bench_begin(uint32_t boot_nonce) {
    static const safestep_robot robot = {
        .micros = platform_micros,
        .read = platform_read,
        .write = platform_write,
        .emergency_stop = never_pressed,
        .sense = sense,
        .act = act,
        .make_safe = make_safe,
        .measured_costs = UINT32_MAX,
    };
    safestep_begin(&robot, boot_nonce);
}
