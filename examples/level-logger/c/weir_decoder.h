/* The interface weir:decoder@1.0.0 for C, with no need of a C library. decoder.wit says what each part means.
 *
 * The structs have the layout that the WebAssembly component model gives the types of that file. Include this header in
 * one source file, which defines `decode`. Text is UTF-8, and has a length instead of a terminator. */

#ifndef WEIR_DECODER_H
#define WEIR_DECODER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct { const char *start; size_t length; } weir_text;
typedef struct { const uint8_t *start; size_t length; } weir_bytes;

/* Makes a weir_text of a string literal. */
#define WEIR_TEXT(literal) ((weir_text){"" literal, sizeof(literal) - 1})

typedef struct {
    weir_text topic;
    weir_bytes payload;
    int64_t arrival;
} weir_message;

enum { WEIR_DECIMAL, WEIR_SINGLE, WEIR_DOUBLE, WEIR_FLAG, WEIR_STRING, WEIR_ABSENT };

typedef struct {
    /* One of the constants above, which says which member of `as` is set. */
    uint8_t kind;
    union {
        struct { int64_t mantissa; int8_t exponent; } decimal;
        float single;
        double double_;
        bool flag;
        weir_text string;
    } as;
} weir_value;

typedef struct { weir_text name; weir_value value; } weir_field;
typedef struct { weir_text name; weir_text value; } weir_dimension;

typedef struct {
    bool has_time;
    int64_t time;
    const weir_dimension *dimensions;
    size_t dimension_count;
    const weir_field *fields;
    size_t field_count;
} weir_row;

typedef struct {
    const weir_row *rows;
    size_t row_count;
    bool has_id;
    weir_text id;
    bool has_state;
    weir_bytes state;
} weir_output;

typedef struct {
    bool is_rejected;
    union { weir_output output; weir_text reason; } as;
} weir_result;

/* Your decoder. What the result points to must be static or come from weir_alloc. */
static weir_result decode(weir_message message, weir_bytes state);

static inline weir_result weir_reject(weir_text reason) {
    return (weir_result){.is_rejected = true, .as.reason = reason};
}

static inline weir_value weir_decimal(int64_t mantissa, int8_t exponent) {
    return (weir_value){.kind = WEIR_DECIMAL, .as.decimal = {mantissa, exponent}};
}

/* Returns zeroed memory. Nothing is ever freed, because each message gets a new instance of the decoder. */
static void *weir_alloc(size_t bytes) {
    enum { ALIGNMENT = 8, PAGE_BYTES = 65536 };
    extern uint8_t __heap_base;
    static size_t used;
    size_t start = ((size_t)&__heap_base + used + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    size_t pages = (size_t)(((uint64_t)start + bytes + PAGE_BYTES - 1) / PAGE_BYTES);
    if (pages > __builtin_wasm_memory_size(0)) {
        /* The gateway stops a decoder that asks for more than its limit. */
        __builtin_wasm_memory_grow(0, pages - __builtin_wasm_memory_size(0));
    }
    used = start + bytes - (size_t)&__heap_base;
    return (void *)start;
}

/* The gateway calls this for room for the message and the state. It never resizes a block. */
__attribute__((export_name("cabi_realloc")))
void *weir_export_realloc(void *old, size_t old_bytes, size_t alignment, size_t bytes) {
    (void)old, (void)old_bytes, (void)alignment;
    return weir_alloc(bytes);
}

__attribute__((export_name("decode")))
const weir_result *weir_export_decode(const char *topic, size_t topic_length, const uint8_t *payload,
                                      size_t payload_length, int64_t arrival, const uint8_t *state,
                                      size_t state_length) {
    static weir_result result;
    weir_message message = {{topic, topic_length}, {payload, payload_length}, arrival};
    result = decode(message, (weir_bytes){state, state_length});
    return &result;
}

#endif
