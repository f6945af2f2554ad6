/* The model's part of /sys and /dev, kept as ordinary files in MODELCARD_DIR. */
#pragma once

/* The path to use in place of `path`, which may be NULL. `buffer` has room for PATH_MAX bytes. */
const char *sysfs_redirect(const char *path, char *buffer);

/* Turns a resolved path in the model's folder back into the one under /sys. */
void sysfs_restore(char *resolved);

/* If `path` is a port's counter, brings its file up to date. */
void sysfs_refresh(const char *path);

/* Brings up to date the files of a port that has changed. */
void sysfs_rewrite_port(int device);

/* The device whose node in /dev is `path`, or -1. */
int uverbs_device(const char *path);

/* 0, or the error with which opening `path` fails after a long wait, if it needs a device that is wedged. */
int wedged_device_error(const char *path);
