#!/busybox sh
# Records a program that takes every huge page that there is.
/busybox mkdir -p /proc /tmp /dev
/busybox mount -t proc proc /proc
/busybox mount -t devtmpfs dev /dev
echo 2 >/proc/sys/vm/nr_hugepages
/backstep record -o /tmp/run.rec -- /unusual huge_pages
echo "status $?"
/backstep verify /tmp/run.rec
echo "all done"
/busybox poweroff -f
