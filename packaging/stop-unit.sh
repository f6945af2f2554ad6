#!/bin/sh
# On removal, which dpkg calls "remove" and rpm "0". An upgrade leaves the server, and any run on it, alone.
set -e
if { [ "$1" = remove ] || [ "$1" = 0 ]; } && command -v systemctl >/dev/null; then
  systemctl --quiet --no-reload disable rdmabench.service || true
  if [ -d /run/systemd/system ]; then
    systemctl stop rdmabench.service || true
  fi
fi
