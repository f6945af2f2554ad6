# shellcheck shell=bash
# In a lab guest, as process 1 of new namespaces: boots the systemd of a read-only tree, with the guest's devices and network.
#
#   boot-systemd.sh TREE UNIT
set -e
mkdir -p /run/tree
mount --bind "$1" /run/tree
cd /run/tree
for folder in run tmp var/tmp var/log; do mount -t tmpfs tmpfs "$folder"; done
mount --rbind /dev dev
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
pivot_root . mnt
exec /usr/bin/env -i container=lab /lib/systemd/systemd --unit="$2"
