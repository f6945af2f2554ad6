#include "common/util.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

__thread jmp_buf *instead_of_exit;

void die(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fputs("modelcard: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    if (instead_of_exit) longjmp(*instead_of_exit, 1);
    _exit(125);
}

const char *setting(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

u64 clock_ns(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

int raw_open(const char *path, int flags) { return syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0600); }
void raw_close(int fd) { syscall(SYS_close, fd); }
bool raw_exists(const char *path) { return !syscall(SYS_faccessat, AT_FDCWD, path, F_OK); }
long raw_write(int fd, const void *bytes, size_t length) { return syscall(SYS_write, fd, bytes, length); }

void *raw_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    return PTR(syscall(SYS_mmap, address, length, protection, flags, fd, offset));
}
