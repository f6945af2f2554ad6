/* Decodes an x86-64 store that has faulted on a doorbell page. */
#pragma once
#include "common/util.h"

/* The length of an instruction that stores a register or a constant, or 0 for any other. */
int store_length(const u8 *code);

/* What a store of 32 bits would have written. `registers` is in the order in which instructions number them. */
u32 store_value(const u8 *code, const u64 registers[16]);
