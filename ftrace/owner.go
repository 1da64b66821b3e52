package ftrace

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

const ownerPattern = "backstep_%d_%d_"

var serial atomic.Int32

// newName returns a name that holds this process's id and start time.
func newName() string {
	return fmt.Sprintf(ownerPattern+"%d", os.Getpid(), startTime(os.Getpid()), serial.Add(1))
}

// startTime tells apart processes that had the same id. It is 0 for a dead one.
func startTime(pid int) uint64 {
	if stat, err := procfs.ReadStat(ptrace.TID(pid)); err == nil && stat.State != 'Z' {
		return stat.Started
	}
	return 0
}

func abandoned(name string) bool {
	var pid int
	var started uint64
	_, err := fmt.Sscanf(name, ownerPattern, &pid, &started)
	return err == nil && startTime(pid) != started
}

// sweep ignores failures: another process may be sweeping too, and the kernel refuses
// to remove what is in use.
func (fs *FS) sweep() {
	if !inInitialPIDNamespace() {
		return // every owner would look dead
	}
	instances, _ := os.ReadDir(fs.top.path("instances"))
	for _, entry := range instances {
		if abandoned(entry.Name()) {
			_ = fs.remove(entry.Name())
		}
	}
	for _, list := range []string{uprobes, kprobes} {
		probes, _ := fs.firstWords(list)
		for _, probe := range probes {
			if name := strings.TrimPrefix(probe, "p:"); abandoned(name) {
				_ = fs.top.add(list, "-:"+name)
			}
		}
	}
}

// inInitialPIDNamespace reports whether this process knows threads by the same ids as tracefs.
func inInitialPIDNamespace() bool {
	const initial = "pid:[4026531836]" // PROC_PID_INIT_INO
	namespace, err := os.Readlink("/proc/self/ns/pid")
	return err != nil || namespace == initial
}
