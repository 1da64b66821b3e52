#!/busybox sh
# The first process of the guest whose kernel is stepped.
set -e
/busybox mkdir -p /bin /proc /sys /dev
/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mount -t tracefs nodev /sys/kernel/tracing
insmod /*.brd.ko rd_nr=1
echo 1 >/sys/kernel/tracing/events/sched/sched_switch/enable # flips a static key, and patches a static call
echo -1 >/proc/sys/kernel/sched_rt_runtime_us
/guest
