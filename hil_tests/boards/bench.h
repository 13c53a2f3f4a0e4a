/* A robot with no body, for any policy: its sensors read 0, it has no cost, and it says on a console when it starts
 * and stops moving. A platform gives it these four functions, calls bench_begin, and then polls. */
#include "safestep.h"

uint32_t platform_micros(void);
int platform_read(void);
size_t platform_write(const uint8_t *bytes, size_t count);
void platform_print(const char *line);

void bench_begin(uint32_t boot_nonce);
