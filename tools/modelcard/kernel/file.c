#include "kernel/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct file files[1 << 16];

struct file *file_get(int fd, enum file_kind kind)
{
    return (unsigned)fd < LEN(files) && files[fd].kind == kind ? &files[fd] : NULL;
}

static void add(int fd, struct file file)
{
    if ((unsigned)fd >= LEN(files)) die("too many open files");
    files[fd] = file;
}

void file_add_uverbs(int fd, int device) { add(fd, (struct file){.kind = UVERBS_FILE, .device = device}); }

void file_add_netlink(int fd, int protocol) { add(fd, (struct file){.kind = NETLINK_FILE, .protocol = protocol}); }

int file_open_events(void)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) return -1;
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
    add(ends[0], (struct file){.kind = EVENT_FILE, .writer = ends[1]});
    return ends[0];
}

u32 file_withdraw_events(int writer, u64 user_handle, int event_size)
{
    int waiting = 0;
    syscall(SYS_ioctl, writer, FIONREAD, &waiting);
    if (!waiting) return 0;
    /* A reader of our own, since the program's may block. */
    char path[64];
    sprintf(path, "/proc/self/fd/%d", writer);
    const int reader = raw_open(path, O_RDONLY | O_NONBLOCK);
    u32 found = 0;
    for (u64 event[2]; waiting > 0 && read(reader, event, event_size) == event_size; waiting -= event_size) {
        if (event[0] == user_handle) found++;
        else raw_write(writer, event, event_size);
    }
    raw_close(reader);
    return found;
}

void file_tell_contexts(int device, const void *event, size_t length)
{
    for (const struct file *file = files; file < files + LEN(files); file++) {
        if (file->kind != UVERBS_FILE || file->device != device) continue;
        const struct file *events = file_get(file->async_file, EVENT_FILE);
        if (events) raw_write(events->writer, event, length);
    }
}

void file_forget(int fd)
{
    if ((unsigned)fd >= LEN(files) || files[fd].kind == OTHER_FILE) return;
    if (files[fd].kind == EVENT_FILE) raw_close(files[fd].writer);
    files[fd] = (struct file){0};
}
