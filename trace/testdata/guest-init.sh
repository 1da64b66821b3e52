#!/busybox sh
# The first process of the QEMU guest. It writes sections, each after a line "== NAME", to the second serial port.
/busybox mkdir -p /bin /etc /proc /sys /dev /tmp
/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
stty -F /dev/ttyS1 raw
exec >/dev/ttyS1 2>/dev/console
cd /tmp

echo "== text"
/backstep trace -b main/7 --graph vfs_write -- /write

mount -t tracefs nodev /sys/kernel/tracing
state() {
	(cd /sys/kernel/tracing && ls instances && grep . current_tracer trace_clock tracing_on buffer_size_kb set_ftrace_pid \
		set_graph_function options/function-fork options/overwrite uprobe_events kprobe_events)
}
echo "== narrowed"
echo 2 >/sys/kernel/tracing/max_graph_depth
/backstep trace --graph vfs_write -- /write 2>&1
echo 0 >/sys/kernel/tracing/max_graph_depth
echo 0 >/sys/kernel/tracing/options/overwrite
echo "== before"
state
echo "== function"
/backstep trace --format=json --engine=ptrace -b main -k 'function:vfs_write' -k 'function:ptrace_stop*' -k 'function:force_sig*' -- /write
echo "== kprobe"
/backstep trace -b 'kprobe:vfs_write if arg3 == 6' -- /write
echo "== freeze"
(printf '$QStartNoAckMode#b0+$c#63'; for _ in $(seq 60); do grep -qs 'W00' frozen || sleep 1; done) |
	/backstep --record=off --kernel-events=sys_enter_write --freeze-on=function:vfs_write - /write >frozen
cat frozen
echo
echo "== paranoid"
echo 3 >/proc/sys/kernel/perf_event_paranoid
echo "user:x:1000:1000::/:/bin/sh" >/etc/passwd
su user -c '/backstep trace -b main -- /write /dev/null' 2>&1

/backstep trace --format=json -o graph --engine=ptrace -b write:main/7 -b write:close \
	--graph vfs_write --graph 'force_sig*' --graph 'ptrace_stop*' -- sh -c '/write; sleep 1000' &
for _ in $(seq 120); do grep -qs write:close graph || sleep 1; done
echo "== graph"
cat graph
echo "== busy"
/backstep trace --graph vfs_read -- /write 2>&1
kill -KILL $!
wait
echo "== doctor"
/backstep doctor
echo "== after"
state
exec >/dev/console # waits for the port to drain
poweroff -f
