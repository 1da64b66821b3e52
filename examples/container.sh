#!/bin/sh
# Runs a command as the first process of a small container, with bubblewrap. The container has
# this machine's /usr, the folder ./app as /app, backstep as /backstep, and no network.
exec bwrap --unshare-all --as-pid-1 --die-with-parent --proc /proc --dev /dev \
	--ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 \
	--ro-bind "$(command -v backstep)" /backstep --bind app /app --chdir /app "$@"
