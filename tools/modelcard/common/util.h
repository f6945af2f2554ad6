/* Small helpers that every part of the model uses. */
#pragma once
#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

#define LEN(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define PTR(address) ((void *)(uintptr_t)(address))
#define PRINTF(format_at) __attribute__((format(printf, format_at, format_at + 1)))
#define EXPORT __attribute__((visibility("default")))

enum { PAGE = 4096 };
static inline u64 page_up(u64 bytes) { return (bytes + PAGE - 1) & -PAGE; }

/* Exits with 125, which tells a failure of the model from one of the program. */
PRINTF(1) _Noreturn void die(const char *format, ...);

/* While a thread has this set, `die` jumps there after its message, and does not exit. */
extern __thread jmp_buf *instead_of_exit;

/* An environment variable. An empty one counts as unset. */
const char *setting(const char *name, const char *otherwise);

u64 clock_ns(clockid_t clock);
static inline u64 now(void) { return clock_ns(CLOCK_MONOTONIC); }

/* System calls that do not pass through the model's own interposers. */
int raw_open(const char *path, int flags);
void raw_close(int fd);
bool raw_exists(const char *path);
long raw_write(int fd, const void *bytes, size_t length);
void *raw_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset);
