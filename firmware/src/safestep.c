#include "safestep.h"

#include <string.h>

#include "safestep_frame.h"

enum { VERSION = 1 };
enum { HELLO = 'H', ARM = 'R', ACTION = 'A', STOP = 'S', IDENTITY = 'I', OBSERVATION = 'O' };
enum { DISARMED, ARMED, WATCHDOG, EMERGENCY_STOP, BAD_ACTION };

#define HELLO_BYTES 14u
#define COMMAND_BYTES (11u + 4u * SAFESTEP_ACTIONS)
#define OBSERVATION_BYTES (19u + 18u * SAFESTEP_CONSTRAINTS + 4u * SAFESTEP_OBSERVATIONS)
#define MAX_GREETING_BYTES 64u
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

#define WATCHDOG_US (SAFESTEP_PERIOD_US * 5u / 2u) /* survives one lost action, and fires within three periods */
#define MAX_BYTES_PER_POLL (4u * sizeof received)  /* a flood must not keep us from the watchdog */

typedef char float_must_have_32_bits[sizeof(float) == 4 ? 1 : -1];

static const float action_low[SAFESTEP_ACTIONS] = SAFESTEP_ACTION_LOW;
static const float action_high[SAFESTEP_ACTIONS] = SAFESTEP_ACTION_HIGH;

static uint8_t received[LARGER(COMMAND_BYTES, MAX_GREETING_BYTES) + SAFESTEP_CRC_BYTES];
static uint8_t outgoing[LARGER(OBSERVATION_BYTES, MAX_GREETING_BYTES) + SAFESTEP_CRC_BYTES];

static struct {
    const safestep_robot *robot;
    safestep_receiver receiver;
    safestep_sender sender;
    uint32_t boot, session, sequence;
    uint32_t tick_us, sensed_us, acted_us;
    uint16_t stops, episodes, rejected_actions;
    uint8_t state;
    bool host_fits, awaiting_action, emergency_stop_held;
    struct {
        uint64_t total, at_episode_end; /* in units of 2^-32 */
        uint16_t invalid;
    } costs[SAFESTEP_CONSTRAINTS];
} self;

/* Numbers travel little-endian. Floats are judged by their bits, which -ffast-math cannot optimise away. */

static uint8_t *put(uint8_t *at, uint32_t value, unsigned bytes) {
    for (; bytes--; value >>= 8) *at++ = (uint8_t)value;
    return at;
}

static uint8_t *put64(uint8_t *at, uint64_t value) {
    return put(put(at, (uint32_t)value, 4), (uint32_t)(value >> 32), 4);
}

static uint32_t get(const uint8_t *at, unsigned bytes) {
    uint32_t value = 0;
    while (bytes--) value = value << 8 | at[bytes];
    return value;
}

static uint32_t bits_of(const float *value) {
    uint32_t bits;
    memcpy(&bits, value, sizeof bits);
    return bits;
}

static bool is_finite(uint32_t bits) { return (bits >> 23 & 0xFFu) != 0xFFu; }

/* Counting the stop voids every command that was made before the host heard of it. */
static void stop(uint8_t reason) {
    self.state = reason;
    self.stops++;
    self.robot->make_safe();
}

static void check_safety(void) {
    const bool held = self.robot->emergency_stop();
    if (held && !self.emergency_stop_held) stop(EMERGENCY_STOP);
    self.emergency_stop_held = held;
    if (self.state == ARMED && self.robot->micros() - self.acted_us >= WATCHDOG_US) stop(WATCHDOG);
}

static void send_identity(void) {
    uint8_t *at = put(outgoing, IDENTITY, 1);
    at = put(at, VERSION, 1);
    at = put(at, self.session, 4);
    at = put(at, self.boot, 4);
    at = put(at, SAFESTEP_LAYOUT, 4);
    at = put(at, SAFESTEP_PERIOD_US, 4);
    at = put(at, SAFESTEP_OBSERVATIONS, 2);
    at = put(at, SAFESTEP_ACTIONS, 2);
    at = put(at, SAFESTEP_CONSTRAINTS, 1);
    at = put(at, self.robot->measured_costs, 4);
    at = put(at, self.robot->baud, 4);
    at = put(at, self.robot->marks_episodes, 1);
    at = put(at, false, 1); /* lockstep */
    safestep_send(&self.sender, outgoing, (size_t)(at - outgoing));
}

static void send_observation(const float *observation) {
    uint8_t *at = put(outgoing, OBSERVATION, 1);
    at = put(at, self.boot, 4);
    at = put(at, self.stops, 2);
    at = put(at, self.sequence, 4);
    at = put(at, self.state, 1);
    at = put(at, self.emergency_stop_held, 1);
    at = put(at, self.episodes, 2);
    at = put(at, self.rejected_actions, 2);
    at = put(at, self.receiver.damaged, 2);
    for (unsigned i = 0; i < SAFESTEP_CONSTRAINTS; i++) {
        at = put64(at, self.costs[i].total);
        at = put64(at, self.costs[i].at_episode_end);
        at = put(at, self.costs[i].invalid, 2);
    }
    for (unsigned i = 0; i < SAFESTEP_OBSERVATIONS; i++) at = put(at, bits_of(&observation[i]), 4);
    safestep_send(&self.sender, outgoing, OBSERVATION_BYTES);
}

static void add_cost(unsigned constraint, const float *cost) {
    if (!is_finite(bits_of(cost)) || *cost < 0.0f || *cost >= 16777216.0f) {
        self.costs[constraint].invalid++;
        return;
    }
    const float units = *cost * 4294967296.0f;
    const uint64_t whole = (uint64_t)units;
    self.costs[constraint].total += whole + ((float)whole < units); /* rounded up, so that no cost vanishes */
}

static void run_period(void) {
    static float observation[SAFESTEP_OBSERVATIONS], cost[SAFESTEP_CONSTRAINTS];
    memset(observation, 0xFF, sizeof observation); /* NaN, so that the host notices what is left unset */
    memset(cost, 0xFF, sizeof cost);
    self.sensed_us = self.robot->micros();
    const bool episode_ended = self.robot->sense(observation, cost) && self.robot->marks_episodes;
    for (unsigned i = 0; i < SAFESTEP_CONSTRAINTS; i++) {
        if (self.robot->measured_costs >> i & 1u) add_cost(i, &cost[i]);
        if (episode_ended) self.costs[i].at_episode_end = self.costs[i].total;
    }
    if (episode_ended) self.episodes++;
    self.sequence++;
    self.awaiting_action = self.host_fits;
    if (self.host_fits) {
        send_observation(observation);
    } else {
        send_identity();
    }
}

static void on_hello(void) {
    const uint32_t session = get(received + 2, 4);
    self.host_fits = received[1] == VERSION && get(received + 6, 4) == SAFESTEP_LAYOUT &&
                     get(received + 10, 4) == SAFESTEP_PERIOD_US;
    if (session != self.session || !self.host_fits) {
        if (self.state == ARMED) stop(DISARMED);
        self.awaiting_action = false;
    }
    self.session = session;
    send_identity();
}

static bool is_fresh(void) {
    return self.awaiting_action && get(received + 1, 4) == self.boot && get(received + 5, 2) == self.stops &&
           get(received + 7, 4) == self.sequence && self.robot->micros() - self.sensed_us <= SAFESTEP_PERIOD_US;
}

static void on_command(void) {
    static float action[SAFESTEP_ACTIONS];
    check_safety();
    if (self.emergency_stop_held || !is_fresh() || (self.state != ARMED && received[0] != ARM)) {
        self.rejected_actions++;
        return;
    }
    for (unsigned i = 0; i < SAFESTEP_ACTIONS; i++) {
        const uint32_t bits = get(received + 11 + 4 * i, 4);
        if (!is_finite(bits)) {
            stop(BAD_ACTION);
            return;
        }
        memcpy(&action[i], &bits, sizeof bits);
        if (action[i] < action_low[i]) action[i] = action_low[i];
        if (action[i] > action_high[i]) action[i] = action_high[i];
        if (SAFESTEP_DISCRETE) action[i] = action_low[i] + (float)(uint32_t)(action[i] - action_low[i] + 0.5f);
    }
    self.state = ARMED;
    self.awaiting_action = false;
    self.acted_us = self.robot->micros();
    self.robot->act(action);
}

static void on_message(size_t length) {
    const uint8_t kind = received[0];
    if (kind == STOP && self.state == ARMED) stop(DISARMED);
    if (kind == HELLO && length >= HELLO_BYTES) on_hello();
    if ((kind == ARM || kind == ACTION) && length == COMMAND_BYTES) on_command();
}

void safestep_begin(const safestep_robot *robot, uint32_t boot_nonce) {
    memset(&self, 0, sizeof self);
    self.robot = robot;
    self.boot = boot_nonce;
    self.receiver.buffer = received;
    self.receiver.capacity = sizeof received;
    robot->make_safe();
    self.tick_us = robot->micros();
}

void safestep_poll(void) {
    int byte;
    check_safety();
    for (size_t i = 0; i < MAX_BYTES_PER_POLL && (byte = self.robot->read()) >= 0; i++) {
        const size_t length = safestep_receive(&self.receiver, (uint8_t)byte);
        if (length) on_message(length);
    }
    safestep_flush(&self.sender, self.robot->write);
    const uint32_t elapsed_us = self.robot->micros() - self.tick_us;
    if (elapsed_us >= SAFESTEP_PERIOD_US) {
        self.tick_us += elapsed_us - elapsed_us % SAFESTEP_PERIOD_US; /* missed periods are skipped, not caught up */
        run_period();
        safestep_flush(&self.sender, self.robot->write);
    }
}

bool safestep_armed(void) { return self.state == ARMED; }
