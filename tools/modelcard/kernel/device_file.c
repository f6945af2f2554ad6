#include "kernel/device_file.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static char path[2 * PATH_MAX];
static const char *first_text;
static struct stat last_read;

char *device_file_read(void)
{
    enum { MOST_BYTES = 1 << 16 };
    const int fd = raw_open(path, O_RDONLY);
    if (fd < 0) return NULL;
    syscall(SYS_fstat, fd, &last_read);
    char *text = calloc(1, MOST_BYTES + 1);
    if (!text) die("out of memory");
    for (long length = 0, some; (some = read(fd, text + length, MOST_BYTES - length)) > 0;) length += some;
    raw_close(fd);
    for (char *comment = text; (comment = strchr(comment, '#'));) memset(comment, ' ', strcspn(comment, "\n"));
    return text;
}

/* A file that is missing is taken to be on its way back. */
bool device_file_has_changed(void)
{
    struct stat file;
    if (syscall(SYS_stat, path, &file)) return false;
    return file.st_ino != last_read.st_ino || file.st_size != last_read.st_size ||
           memcmp(&file.st_ctim, &last_read.st_ctim, sizeof file.st_ctim);
}

static void read_first_text(void)
{
    char folder[PATH_MAX] = "";
    first_text = setting("MODELCARD_DEVICES", "ib");
    if (*first_text != '@') return;
    /* The program may change its folder. */
    if (first_text[1] != '/' && getcwd(folder, sizeof folder - 1)) strcat(folder, "/");
    snprintf(path, sizeof path, "%s%s", folder, first_text + 1);
    first_text = device_file_read();
    if (!first_text) die("cannot read %s: %m", path);
}

const char *device_list_text(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_first_text);
    return first_text;
}

/* Under --count, looking at the file would be charged to the messages. */
const char *device_file(void)
{
    device_list_text();
    return S_ISREG(last_read.st_mode) && !setting("MODELCARD_DUMPS", NULL) ? path : NULL;
}
