/* The libc functions that the preloaded library replaces. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/netlink.h>
#include <linux/sockios.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/witness.h"
#include "kernel/device.h"
#include "kernel/doze.h"
#include "kernel/efa.h"
#include "kernel/file.h"
#include "kernel/gpu.h"
#include "kernel/mlx5.h"
#include "kernel/netdev.h"
#include "kernel/object.h"
#include "kernel/process.h"
#include "kernel/sysfs.h"
#include "kernel/uverbs.h"

/* libc's own function of that name. */
#define NEXT(name) ({ static __typeof__(name) *next; next ? next : (next = dlsym(RTLD_NEXT, #name)); })

#define REDIRECT(path) sysfs_redirect(path, (char[PATH_MAX]){0})

/* The optional argument that follows `last`. */
#define OPTIONAL(last, type) \
    ({ va_list args; va_start(args, last); type value = va_arg(args, type); va_end(args); value; })

static int fail(int error)
{
    errno = error;
    return -1;
}

static int open_path(int folder, const char *path, int flags, mode_t mode)
{
    const int error = wedged_device_error(path);
    if (error) return fail(error);
    sysfs_refresh(path);
    const int fd = NEXT(openat)(folder, REDIRECT(path), flags, mode);
    const int device = uverbs_device(path);
    if (fd < 0 || device < 0) return fd;
    file_add_uverbs(fd, device);
    witness(getpid(), "open", "\"device\":\"%s\"", ports[device].name);
    return fd;
}

EXPORT int open(const char *path, int flags, ...) { return open_path(AT_FDCWD, path, flags, OPTIONAL(flags, mode_t)); }
EXPORT int open64(const char *path, int flags, ...) __attribute__((alias("open")));

EXPORT int openat(int folder, const char *path, int flags, ...)
{
    return open_path(folder, path, flags, OPTIONAL(flags, mode_t));
}
EXPORT int openat64(int folder, const char *path, int flags, ...) __attribute__((alias("openat")));

EXPORT FILE *fopen(const char *path, const char *mode)
{
    sysfs_refresh(path);
    return NEXT(fopen)(REDIRECT(path), mode);
}
EXPORT FILE *fopen64(const char *path, const char *mode) { return fopen(path, mode); }

EXPORT int access(const char *path, int mode) { return NEXT(access)(REDIRECT(path), mode); }
EXPORT int stat(const char *path, struct stat *out) { return NEXT(stat)(REDIRECT(path), out); }
EXPORT int stat64(const char *path, struct stat64 *out) { return NEXT(stat64)(REDIRECT(path), out); }
EXPORT int lstat(const char *path, struct stat *out) { return NEXT(lstat)(REDIRECT(path), out); }
EXPORT int lstat64(const char *path, struct stat64 *out) { return NEXT(lstat64)(REDIRECT(path), out); }

/* A library that was built against a glibc before 2.33 calls this for stat. */
EXPORT int __xstat(int version, const char *path, struct stat *out)
{
    (void)version;
    return syscall(SYS_stat, REDIRECT(path), out);
}

EXPORT int statx(int folder, const char *path, int flags, unsigned mask, struct statx *out)
{
    return NEXT(statx)(folder, REDIRECT(path), flags, mask, out);
}

EXPORT ssize_t readlink(const char *path, char *out, size_t room) { return NEXT(readlink)(REDIRECT(path), out, room); }

/* dlsym may give libc's oldest realpath, which needs a buffer. */
EXPORT char *realpath(const char *path, char *out)
{
    char resolved[PATH_MAX];
    const bool is_device = uverbs_device(path) >= 0;
    const char *redirected = is_device ? path : REDIRECT(path);
    if (!NEXT(realpath)(redirected, out ? out : resolved)) return NULL;
    if (redirected != path) sysfs_restore(out ? out : resolved);
    return out ? out : strdup(resolved);
}

/* A kernel lists its devices in order, and programs take the first. A folder's order is arbitrary. */
static __thread DIR *device_list;
static __thread int devices_listed;

EXPORT DIR *opendir(const char *path)
{
    DIR *folder = NEXT(opendir)(REDIRECT(path));
    if (!strcmp(path, "/sys/class/infiniband_verbs")) {
        device_list = folder;
        devices_listed = 0;
    } else if (folder == device_list) {
        device_list = NULL;
    }
    return folder;
}

EXPORT struct dirent *readdir(DIR *folder)
{
    static __thread struct dirent entry = {.d_ino = 1, .d_type = DT_DIR};
    if (folder != device_list) return NEXT(readdir)(folder);
    if (devices_listed == port_count) {
        device_list = NULL;
        return NULL;
    }
    sprintf(entry.d_name, "uverbs%d", devices_listed++);
    return &entry;
}

/* Without RDMA netlink, libibverbs finds its devices in sysfs. */
EXPORT int socket(int family, int type, int protocol)
{
    if (family == AF_NETLINK && protocol == NETLINK_RDMA) return fail(EPROTONOSUPPORT);
    const int fd = NEXT(socket)(family, type, protocol);
    if (fd >= 0 && family == AF_NETLINK) file_add_netlink(fd, protocol);
    return fd;
}

EXPORT ssize_t sendto(int fd, const void *bytes, size_t length, int flags, __CONST_SOCKADDR_ARG to, socklen_t to_length)
{
    return netlink_take(fd, bytes, length) ? (ssize_t)length : NEXT(sendto)(fd, bytes, length, flags, to, to_length);
}

EXPORT ssize_t send(int fd, const void *bytes, size_t length, int flags)
{
    return netlink_take(fd, bytes, length) ? (ssize_t)length : NEXT(send)(fd, bytes, length, flags);
}

EXPORT ssize_t recv(int fd, void *room, size_t length, int flags)
{
    const ssize_t answered = netlink_answer(fd, room, length, flags);
    return answered ? answered : NEXT(recv)(fd, room, length, flags);
}

EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    const struct iovec *room = message->msg_iov;
    const ssize_t answered = message->msg_iovlen ? netlink_answer(fd, room->iov_base, room->iov_len, flags) : 0;
    if (!answered) return NEXT(recvmsg)(fd, message, flags);
    if (message->msg_name) *(struct sockaddr_nl *)message->msg_name = (struct sockaddr_nl){.nl_family = AF_NETLINK};
    message->msg_flags = 0;
    return answered;
}

EXPORT ssize_t write(int fd, const void *bytes, size_t length)
{
    if (!file_get(fd, UVERBS_FILE)) return NEXT(write)(fd, bytes, length);
    command_begin();
    const int error = uverbs_write(fd, bytes);
    command_end();
    return error ? fail(error) : (ssize_t)length;
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    void *argument = OPTIONAL(request, void *);
    const struct ifreq *interface = argument;
    const int device = (u32)request == SIOCETHTOOL ? netdev_device(interface->ifr_name) : -1;
    if (device >= 0) {
        const int error = netdev_ethtool(device, interface->ifr_data);
        return error ? fail(error) : 0;
    }
    if (!file_get(fd, UVERBS_FILE) || (u32)request != UVERBS_IOCTL) return NEXT(ioctl)(fd, request, argument);
    command_begin();
    const int error = uverbs_ioctl(fd, argument);
    command_end();
    return error ? fail(error) : 0;
}

/* Not NEXT(mmap): dlsym may allocate, and an allocator may map. */
EXPORT void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    const struct file *file = flags & MAP_ANONYMOUS ? NULL : file_get(fd, UVERBS_FILE);
    if (!file && !(flags & MAP_ANONYMOUS) && gpu_dmabuf_read(fd, &(struct gpu_dmabuf){0})) return PTR(fail(EINVAL));
    if (!file) return raw_mmap(address, length, protection, flags, fd, offset);
    command_begin();
    void *memory = ports[file->device].efa ? efa_mmap(fd, length, offset) : mlx5_mmap(file->device, length, offset);
    command_end();
    return memory;
}

EXPORT void *mmap64(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    return mmap(address, length, protection, flags, fd, offset);
}

EXPORT int munmap(void *address, size_t length)
{
    return doze_unmap_uar(address) ? 0 : syscall(SYS_munmap, address, length);
}

/* The provider frees its queues' doorbell records on its own, so a closed device must take its objects with it. */
EXPORT int close(int fd)
{
    if (me && file_get(fd, UVERBS_FILE)) {
        command_begin();
        objects_destroy_all(fd);
        mlx5_free_all_uars(fd);
        file_forget(fd); /* Under the lock, so that no port's event is on its way to it. */
        command_end();
    }
    file_forget(fd);
    return NEXT(close)(fd);
}
