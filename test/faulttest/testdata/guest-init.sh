#!/busybox sh
# The first process of the QEMU guest. As an ordinary user it serves two sessions on the second serial port.
# Before those, Yama lets backstep attach only because the process is its own child.
/busybox mkdir -p /bin /etc /proc /sys /dev /tmp
/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
echo "user:x:1000:1000::/:/bin/sh" >/etc/passwd
chmod 777 / /tmp /dev/ttyS1
echo 1 >/proc/sys/kernel/yama/ptrace_scope
su user -c 'sleep 1000 & exec /backstep --once --attach - $!' </dev/null
echo 0 >/proc/sys/kernel/yama/ptrace_scope
su user -c '
	uname -r
	cd /tmp && mkfifo in out
	/busy <in >out &
	exec 3>in 4<out
	read -r line <&4
	/backstep --record=full --once --attach /dev/ttyS1 $!
	echo >&3
	read -r line <&4
	exec 3>&-
	wait $!
	echo "it is $line, and ends with $?"
	/backstep --record=full --once /dev/ttyS1 /busy
'
poweroff -f
