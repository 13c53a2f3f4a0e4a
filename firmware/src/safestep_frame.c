#include "safestep_frame.h"

enum { FLAG = 0x7E, ESCAPE = 0x7D, ESCAPE_MASK = 0x20 };

#define CRC_POLYNOMIAL UINT32_C(0xEDB88320)
#define CRC_OF_INTACT_FRAME UINT32_C(0x2144DF1C) /* of any message followed by its own CRC-32 */

/* Four bits at a time: a 64-byte table suits a board with 2 KiB of RAM. */
#define CRC_BIT(x) (((x) >> 1) ^ ((x) & 1u ? CRC_POLYNOMIAL : 0u))
#define CRC_NIBBLE(x) CRC_BIT(CRC_BIT(CRC_BIT(CRC_BIT((uint32_t)(x)))))
#define CRC_ROW(x) CRC_NIBBLE(x), CRC_NIBBLE(x + 1), CRC_NIBBLE(x + 2), CRC_NIBBLE(x + 3)
static const uint32_t crc_table[16] = {CRC_ROW(0), CRC_ROW(4), CRC_ROW(8), CRC_ROW(12)};

uint32_t safestep_crc32(const uint8_t *bytes, size_t count) {
    uint32_t crc = UINT32_MAX;
    while (count--) {
        crc ^= *bytes++;
        crc = (crc >> 4) ^ crc_table[crc & 15u];
        crc = (crc >> 4) ^ crc_table[crc & 15u];
    }
    return ~crc;
}

static size_t end_frame(safestep_receiver *receiver) {
    const size_t length = receiver->length;
    const bool spoilt = receiver->spoilt || receiver->escaping;
    receiver->length = 0;
    receiver->spoilt = receiver->escaping = false;
    if (!spoilt && length > SAFESTEP_CRC_BYTES && safestep_crc32(receiver->buffer, length) == CRC_OF_INTACT_FRAME) {
        return length - SAFESTEP_CRC_BYTES;
    }
    if (spoilt || length) receiver->damaged++;
    return 0;
}

size_t safestep_receive(safestep_receiver *receiver, uint8_t byte) {
    if (byte == FLAG) return end_frame(receiver);
    if (receiver->escaping) {
        receiver->escaping = false;
        byte ^= ESCAPE_MASK;
        if (byte != FLAG && byte != ESCAPE) receiver->spoilt = true;
    } else if (byte == ESCAPE) {
        receiver->escaping = true;
        return 0;
    }
    if (receiver->length < receiver->capacity) {
        receiver->buffer[receiver->length++] = byte;
    } else {
        receiver->spoilt = true;
    }
    return 0;
}

void safestep_send(safestep_sender *sender, uint8_t *message, size_t length) {
    uint32_t crc = safestep_crc32(message, length);
    for (unsigned i = 0; i < SAFESTEP_CRC_BYTES; i++, crc >>= 8) message[length++] = (uint8_t)crc;
    sender->next = message;
    sender->end = message + length;
    sender->opening = sender->closing = true;
    sender->staged_from = sender->staged_to = 0;
}

/* Escaping a few bytes at a time saves a second buffer of twice the frame's size. */
static void stage(safestep_sender *sender) {
    uint8_t count = 0;
    if (sender->opening) sender->staged[count++] = FLAG;
    sender->opening = false;
    while (sender->next < sender->end && count + 3u <= sizeof sender->staged) { /* an escaped byte and a flag */
        uint8_t byte = *sender->next++;
        if (byte == FLAG || byte == ESCAPE) {
            sender->staged[count++] = ESCAPE;
            byte ^= ESCAPE_MASK;
        }
        sender->staged[count++] = byte;
    }
    if (sender->next == sender->end) {
        sender->staged[count++] = FLAG;
        sender->closing = false;
    }
    sender->staged_from = 0;
    sender->staged_to = count;
}

void safestep_flush(safestep_sender *sender, size_t (*write)(const uint8_t *, size_t)) {
    for (;;) {
        const size_t waiting = (size_t)(sender->staged_to - sender->staged_from);
        if (waiting) {
            const size_t taken = write(sender->staged + sender->staged_from, waiting);
            if (taken > waiting) return; /* an error code, such as -1 */
            sender->staged_from = (uint8_t)(sender->staged_from + taken);
            if (taken < waiting) return;
        }
        if (!sender->closing) return;
        stage(sender);
    }
}
