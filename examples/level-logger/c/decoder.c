/* A decoder for an invented water-level logger, which sends batches in a binary payload. It is big-endian:
 *
 *   2 bytes    0xF5 0x4C
 *   4 bytes    The time of the first sample, in Unix seconds
 *   2 bytes    The seconds between samples
 *   4 each     A sample: level in millimetres, then temperature in signed hundredths of a degree
 *   1 byte     The sum of the bytes before it
 *
 * A level of 0xFFFF means that the probe is dry. */

#include "weir_decoder.h"

enum { HEADER_BYTES = 8, SAMPLE_BYTES = 4, DRY = 0xFFFF };
static const int64_t NANOS_PER_SECOND = 1000000000;

static uint16_t read_u16(const uint8_t *bytes) {
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

static weir_row read_row(const uint8_t *sample, int64_t seconds) {
    uint16_t millimetres = read_u16(sample);
    weir_value level = millimetres == DRY ? (weir_value){.kind = WEIR_ABSENT} : weir_decimal(millimetres, -3);
    weir_field *fields = weir_alloc(2 * sizeof *fields);
    fields[0] = (weir_field){WEIR_TEXT("level"), level};
    fields[1] = (weir_field){WEIR_TEXT("temperature"), weir_decimal((int16_t)read_u16(sample + 2), -2)};
    int64_t time = seconds > INT64_MAX / NANOS_PER_SECOND ? INT64_MAX : seconds * NANOS_PER_SECOND;
    return (weir_row){.has_time = true, .time = time, .fields = fields, .field_count = 2};
}

static weir_result decode(weir_message message, weir_bytes state) {
    (void)state;
    const uint8_t *payload = message.payload.start;
    size_t length = message.payload.length;
    if (length < 2 || read_u16(payload) != 0xF54C) {
        return weir_reject(WEIR_TEXT("the payload is not the logger's"));
    }
    if (length < HEADER_BYTES + 1) {
        return weir_reject(WEIR_TEXT("the logger's payload is cut short"));
    }
    if ((length - HEADER_BYTES - 1) % SAMPLE_BYTES != 0) {
        return weir_reject(WEIR_TEXT("the logger's last sample is cut short"));
    }
    uint8_t sum = 0;
    for (size_t at = 0; at < length - 1; at++) {
        sum = (uint8_t)(sum + payload[at]);
    }
    if (sum != payload[length - 1]) {
        return weir_reject(WEIR_TEXT("the logger's checksum is wrong"));
    }

    int64_t first = (int64_t)read_u16(payload + 2) << 16 | read_u16(payload + 4);
    int64_t interval = read_u16(payload + 6);
    size_t count = (length - HEADER_BYTES - 1) / SAMPLE_BYTES;
    weir_row *rows = weir_alloc(count * sizeof *rows);
    for (size_t index = 0; index < count; index++) {
        rows[index] = read_row(payload + HEADER_BYTES + index * SAMPLE_BYTES, first + (int64_t)index * interval);
    }
    return (weir_result){.as.output = {.rows = rows, .row_count = count}};
}
