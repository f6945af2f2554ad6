#!/bin/busybox sh
# shellcheck shell=dash
# A lab guest's first process: loads the modules, mounts the host's files and hands over to lab-guest.sh.
set -e
/bin/busybox --install -s /bin
while read -r module options; do
  insmod "/modules/$module" ${options:+"$options"} || echo "could not load $module"
done </modules/order

share=trans=virtio,version=9p2000.L,msize=512000
# Cached, or every program start would cross to the host for each page. The two writable shares are not.
mount -t 9p -o "$share,ro,cache=loose" host /host
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t devtmpfs dev /host/dev
mount -t tmpfs run /host/run
mkdir /host/dev/shm /host/dev/pts /host/run/job /host/run/out
mount -t tmpfs shm /host/dev/shm
mount -t devpts -o ptmxmode=666 pts /host/dev/pts
mount -t 9p -o "$share" job /host/run/job
mount -t 9p -o "$share" out /host/run/out
ln -s /proc/self/fd /host/dev/fd
ln -s fd/0 /host/dev/stdin
ln -s fd/1 /host/dev/stdout
ln -s fd/2 /host/dev/stderr
exec switch_root /host /bin/bash /run/job/guest.sh
