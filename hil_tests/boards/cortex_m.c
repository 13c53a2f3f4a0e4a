/* The bench on Arm's MPS2 board with a Cortex-M3 (AN385), as QEMU models it. UART 0 is the link, UART 1 the console. */
#include <string.h>

#include "bench.h"

typedef volatile struct { uint32_t data, state, control, interrupts, baud_divider; } uart;
typedef volatile struct { uint32_t control, value, reload, interrupts; } timer;

#define LINK ((uart *)0x40004000)
#define CONSOLE ((uart *)0x40005000)
#define CLOCK ((timer *)0x40000000)
#define ALARM ((timer *)0x40001000)
#define NVIC_ENABLE (*(volatile uint32_t *)0xE000E100)
#define NVIC_CLEAR_PENDING (*(volatile uint32_t *)0xE000E280)
#define BOOT_NONCE (*(volatile uint32_t *)0x20300000) /* QEMU's loader puts it there */

enum { TX_FULL = 1, RX_FULL = 2 };
enum { ENABLE = 1, RX_ENABLE = 2, INTERRUPT_ENABLE = 8 };
enum { WAKE_UPS = 1 << 0 | 1 << 9 }; /* the interrupts of LINK's receiver and of ALARM */
enum { TICKS_PER_US = 25, ALARM_US = 2000 };

extern uint8_t bss_start[], bss_end[], stack_top[];

uint32_t platform_micros(void) {
    static uint32_t counted_ticks, micros;
    const uint32_t new_micros = (~CLOCK->value - counted_ticks) / TICKS_PER_US;
    counted_ticks += new_micros * TICKS_PER_US;
    return micros += new_micros;
}

int platform_read(void) { return LINK->state & RX_FULL ? (int)LINK->data : -1; }

size_t platform_write(const uint8_t *bytes, size_t count) {
    size_t sent = 0;
    while (sent < count && !(LINK->state & TX_FULL)) LINK->data = bytes[sent++];
    return sent;
}

void platform_print(const char *line) {
    while (*line) {
        if (!(CONSOLE->state & TX_FULL)) CONSOLE->data = (uint8_t)*line++;
    }
}

void reset(void) {
    __asm__ volatile("cpsid i"); /* interrupts end a wfi, but need no handlers */
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    LINK->baud_divider = CONSOLE->baud_divider = 25;
    LINK->control = ENABLE | RX_ENABLE | INTERRUPT_ENABLE;
    CONSOLE->control = ENABLE;
    CLOCK->reload = UINT32_MAX;
    CLOCK->control = ENABLE;
    ALARM->reload = ALARM_US * TICKS_PER_US;
    ALARM->control = ENABLE | INTERRUPT_ENABLE;
    NVIC_ENABLE = WAKE_UPS;
    bench_begin(BOOT_NONCE);
    for (;;) {
        LINK->interrupts = RX_FULL;
        ALARM->interrupts = 1;
        NVIC_CLEAR_PENDING = WAKE_UPS;
        safestep_poll();
        __asm__ volatile("wfi");
    }
}

__attribute__((section(".vectors"), used)) static const struct {
    uint8_t *stack;
    void (*reset)(void);
} vectors = {stack_top, reset};
