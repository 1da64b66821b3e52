package job

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// wakerName is the argv[0] that makes this executable a waker: a process that continues its stopped
// parent when a tracee needs that. The kernel wakes no tracer for a tracee's SIGCONT.
const wakerName = "(job waker)"

func init() {
	if len(os.Args) > 1 && os.Args[0] == wakerName {
		runWaker(os.Args[1:])
	}
}

// startWaker watches for the program to be continued or killed, and for any of the others to wait for its tracer.
func startWaker(program ptrace.TID, others []ptrace.TID) (*exec.Cmd, error) {
	waker := &exec.Cmd{Path: "/proc/self/exe", Args: []string{wakerName}, SysProcAttr: &unix.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL}}
	for _, pid := range append([]ptrace.TID{program}, others...) {
		waker.Args = append(waker.Args, strconv.Itoa(int(pid)))
	}
	return waker, waker.Start()
}

func runWaker(args []string) {
	const interval = 50 * time.Millisecond
	var pids []ptrace.TID
	for _, arg := range args {
		pid, _ := strconv.Atoi(arg) // startWaker wrote it
		pids = append(pids, ptrace.TID(pid))
	}
	parent := os.Getppid()
	for range time.Tick(interval) {
		if !isStopped(pids[0]) || slices.ContainsFunc(pids[1:], waitsForTracer) {
			_ = unix.Kill(parent, unix.SIGCONT) // again and again, since it may not have stopped yet
		}
	}
}

// isStopped reports whether a process is stopped, and has not been sent SIGCONT since.
func isStopped(pid ptrace.TID) bool {
	return anyThread(pid, func(status procfs.Status) bool {
		return (status.State == 'T' || status.State == 't') && !status.SharedPending.Has(unix.SIGCONT)
	})
}

func waitsForTracer(pid ptrace.TID) bool {
	return anyThread(pid, func(status procfs.Status) bool { return status.State == 't' || status.Dead() })
}

func anyThread(pid ptrace.TID, holds func(procfs.Status) bool) bool {
	threads, _ := procfs.Threads(pid) // a process that has gone has none
	return slices.ContainsFunc(threads, func(tid ptrace.TID) bool {
		status, err := procfs.ReadStatus(tid)
		return err == nil && holds(status)
	})
}
