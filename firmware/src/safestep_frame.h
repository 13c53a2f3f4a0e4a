/* Frames on a byte stream: flags and escapes as in RFC 1662, and a CRC-32. Internal to the library. */
#ifndef SAFESTEP_FRAME_H
#define SAFESTEP_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SAFESTEP_CRC_BYTES 4u

typedef struct {
    uint8_t *buffer;
    size_t capacity, length;
    bool escaping, spoilt;
    uint16_t damaged;
} safestep_receiver;

typedef struct {
    const uint8_t *next, *end;
    bool opening, closing;
    uint8_t staged[32], staged_from, staged_to;
} safestep_sender;

uint32_t safestep_crc32(const uint8_t *bytes, size_t count);

/* The length of the intact message in the buffer, if `byte` completes one; else 0. */
size_t safestep_receive(safestep_receiver *receiver, uint8_t byte);

/* Start on a message, in place of any still under way. Its buffer needs room for the CRC after it. */
void safestep_send(safestep_sender *sender, uint8_t *message, size_t length);

/* Pass on as much of the frame as `write` will take. */
void safestep_flush(safestep_sender *sender, size_t (*write)(const uint8_t *, size_t));

#endif
