/* The two ways in which libibverbs sends a command to an open device. Each returns 0 or an errno. */
#pragma once

#define UVERBS_IOCTL 0xc0181b01u

int uverbs_write(int fd, const void *command);
int uverbs_ioctl(int fd, void *command);
