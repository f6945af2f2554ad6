#include "common/store.h"

#include <string.h>

/* The bytes of a two-byte opcode's escape, or of a VEX or EVEX prefix. */
static int escape_length(u8 byte)
{
    return byte == 0x0f ? 1 : byte == 0xc5 ? 2 : byte == 0xc4 ? 3 : byte == 0x62 ? 4 : 0;
}

int store_length(const u8 *code)
{
    static const char plain_stores[] = "\x88\x89\xc6\xc7";
    static const char escaped_stores[] = "\x11\x13\x17\x29\x2b\x7e\x7f\xc3\xd6\xe7";
    const u8 *next = code;
    bool operand16 = false;
    for (; *next == 0x66 || *next == 0xf2 || *next == 0xf3; next++) operand16 |= *next == 0x66;
    if ((*next & 0xf0) == 0x40) next++; /* REX */
    const int escape = escape_length(*next);
    next += escape;
    const u8 opcode = *next++;
    if (!opcode || !strchr(escape ? escaped_stores : plain_stores, opcode)) return 0;
    const u8 modrm = *next++;
    const u8 mode = modrm >> 6;
    const u8 base = (modrm & 7) == 4 ? *next++ & 7 : modrm & 7; /* 4 means that a SIB byte follows. */
    const int displacement = mode == 1 ? 1 : mode == 2 || base == 5 ? 4 : 0;
    const int immediate = escape || opcode < 0xc6 ? 0 : opcode == 0xc6 ? 1 : operand16 ? 2 : 4;
    return next - code + displacement + immediate;
}

u32 store_value(const u8 *code, const u64 registers[16])
{
    const u8 rex = (*code & 0xf8) == 0x40 ? *code : 0;
    const u8 *opcode = code + !!rex;
    if (*opcode == 0x89) return registers[(rex & 4) << 1 | (opcode[1] >> 3 & 7)];
    if (*opcode != 0xc7) die("a doorbell was rung with something other than a store of 32 bits");
    u32 constant;
    memcpy(&constant, code + store_length(code) - sizeof constant, sizeof constant);
    return constant;
}
