/* Opens XRC domains. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "kernel/object.h"
#include "kernel/verbs.h"

static bool is_open_elsewhere(const struct object *xrcd)
{
    for (u32 handle = 1; handle <= fabric->highest; handle++) {
        const struct object *other = find(handle, XRCD);
        if (other && other != xrcd && same_domain(other, xrcd) && is_alive(owner(other))) return true;
    }
    return false;
}

static int attach_file(struct object *xrcd, int file, u32 flags)
{
    struct stat status;
    char path[64];
    if (fstat(file, &status)) return EBADF;
    sprintf(path, "/proc/self/fd/%d", file);
    xrcd->xrcd_file = (struct xrcd){status.st_dev, status.st_ino, raw_open(path, O_PATH)};
    if (is_open_elsewhere(xrcd)) return flags & O_EXCL ? EINVAL : 0;
    return flags & O_CREAT ? 0 : EAGAIN;
}

int open_xrcd(int fd, const struct ib_uverbs_open_xrcd *in, struct ib_uverbs_open_xrcd_resp *out)
{
    struct object *xrcd = object_create(fd, XRCD, NULL);
    if (!xrcd) return ENOMEM;
    out->xrcd_handle = handle_of(xrcd);
    xrcd->xrcd_file = (struct xrcd){.filesystem = UINT64_MAX, .inode = handle_of(xrcd), .file = -1};
    const int error = (int)in->fd == -1 ? 0 : attach_file(xrcd, in->fd, in->oflags);
    if (error) object_destroy(fd, handle_of(xrcd), XRCD, NULL);
    return error;
}
