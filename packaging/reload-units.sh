#!/bin/sh
# The unit is never enabled or started here: it opens a port, and needs a token first.
set -e
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
fi
