/* The robot's end of safestep's serial link: C99, with no allocation and no dependencies.
 *
 * Fill in a safestep_robot, call safestep_begin once, then safestep_poll at least twice a control period.
 * Callbacks run only inside those two calls, and none may block: the watchdog runs there too. */
#ifndef SAFESTEP_H
#define SAFESTEP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "safestep_policy.h" /* written by `safestep firmware` */

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    /* A clock that counts microseconds, and wraps around at 2^32. */
    uint32_t (*micros)(void);
    /* The next byte from the host, or -1 if none is waiting. */
    int (*read)(void);
    /* Send as many of these bytes as there is room for, and return how many that was. */
    size_t (*write)(const uint8_t *bytes, size_t count);
    /* Whether the emergency stop is pressed. */
    bool (*emergency_stop)(void);
    /* Once a period: set every observation, and this period's cost under each measured constraint. One left unset is
     * a fault. Return true if the period ended an episode; the observation is then the first of the next. */
    bool (*sense)(float observation[SAFESTEP_OBSERVATIONS], float cost[SAFESTEP_CONSTRAINTS]);
    /* Drive the actuators. The action is fresh, finite and inside its bounds. */
    void (*act)(const float action[SAFESTEP_ACTIONS]);
    /* Put the robot in its safe state, and keep it there until the next `act`. */
    void (*make_safe)(void);

    uint32_t measured_costs; /* bit i: `sense` sets cost[i]. The host needs a rule for each of the others. */
    bool marks_episodes;     /* if not, the host keeps budgets over a sliding window */
    uint32_t baud;           /* of the UART on the way to the host, so that it can refuse a slow one; else 0 */
} safestep_robot;

/* Makes the robot safe. `robot` must outlive the link, and `boot_nonce` must differ from one boot to the next. */
void safestep_begin(const safestep_robot *robot, uint32_t boot_nonce);

void safestep_poll(void);

bool safestep_armed(void);

#ifdef __cplusplus
}
#endif
#endif
