#include "kernel/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

char tree_root[PATH_MAX / 2];

__thread bool tree_replaces;

/* Works upwards, since most of the folders are usually there. */
static void make_parents(char *path)
{
    char *slash = strrchr(path, '/');
    if (!slash || slash == path) return;
    *slash = 0;
    if (mkdir(path, 0700) && errno == ENOENT) {
        make_parents(path);
        mkdir(path, 0700);
    }
    *slash = '/';
}

void put_bytes(const char *folder, const char *name, const void *bytes, size_t length)
{
    char path[PATH_MAX], draft[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/%s", tree_root, folder, name);
    if (tree_replaces) snprintf(draft, sizeof draft, "%s/draft-%d", tree_root, gettid());
    int fd = tree_replaces ? raw_open(draft, O_WRONLY | O_CREAT | O_TRUNC) : raw_open(path, O_WRONLY | O_CREAT);
    if (fd < 0) {
        make_parents(path);
        fd = raw_open(path, O_WRONLY | O_CREAT);
    }
    if (fd < 0) die("cannot make %s: %m", path);
    raw_write(fd, bytes, length);
    raw_close(fd);
    if (tree_replaces && rename(draft, path)) die("cannot replace %s: %m", path);
}

void put(const char *folder, const char *name, const char *format, ...)
{
    char text[256];
    va_list args;
    va_start(args, format);
    int length = vsnprintf(text, sizeof text - 1, format, args);
    va_end(args);
    text[length] = '\n';
    put_bytes(folder, name, text, length + 1);
}

void put_link(const char *folder, const char *name, const char *target)
{
    char path[PATH_MAX], relative[256], *end = relative;
    snprintf(path, sizeof path, "%s/%s/%s", tree_root, folder, name);
    for (const char *slash = path + strlen(tree_root); (slash = strchr(slash + 1, '/'));) end = stpcpy(end, "../");
    strcpy(end, target);
    make_parents(path);
    if (symlink(relative, path) && errno != EEXIST) die("cannot make %s: %m", path);
}
