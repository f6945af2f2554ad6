#!/bin/sh
# On removal, which dpkg calls "remove" and rpm "0". An upgrade leaves the services, and any run on them, alone.
set -e
if { [ "$1" = remove ] || [ "$1" = 0 ]; } && command -v systemctl >/dev/null; then
  for unit in rdmabench.service rdmabench-monitor.service; do
    systemctl --quiet --no-reload disable "$unit" || true
    if [ -d /run/systemd/system ]; then
      systemctl stop "$unit" || true
    fi
  done
fi
