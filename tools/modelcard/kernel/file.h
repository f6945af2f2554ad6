/* The descriptors that stand for the kernel's files: open devices, and event channels. */
#pragma once
#include "common/util.h"

enum file_kind { OTHER_FILE, UVERBS_FILE, EVENT_FILE, NETLINK_FILE };

struct file {
    enum file_kind kind;
    u8 device;      /* UVERBS_FILE: which device, */
    int async_file; /* and its EVENT_FILE for asynchronous events. */
    int writer;     /* EVENT_FILE: the other end of the pipe. */
    int protocol;   /* NETLINK_FILE. */
};

/* NULL unless `fd` is of that kind. */
struct file *file_get(int fd, enum file_kind kind);

void file_add_uverbs(int fd, int device);
void file_add_netlink(int fd, int protocol);

/* Returns the reading end of a new event pipe, or -1 and errno. */
int file_open_events(void);

/* Takes an object's unread events out of a pipe, and says how many there were. Each starts with its user handle. */
u32 file_withdraw_events(int writer, u64 user_handle, int event_size);

/* Writes an asynchronous event to each context that has the device open. */
void file_tell_contexts(int device, const void *event, size_t length);

void file_forget(int fd);
