# Needs clang and lld. With bulk memory, the compiler copies structs without a C library.
CFLAGS := --target=wasm32 -std=c11 -Os -mbulk-memory -nostdlib -Wall -Wextra -Wconversion -Werror

level-logger.wasm: decoder.c weir_decoder.h
	clang $(CFLAGS) -Wl,--no-entry,--strip-all,--stack-first -o $@ $<
