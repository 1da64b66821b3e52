package ftrace

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
)

const ownerPattern = "backstep_%d_%d_"

var serial atomic.Int32

// newName returns a name that holds this process's id and start time.
func newName() string {
	return fmt.Sprintf(ownerPattern+"%d", os.Getpid(), startTime(os.Getpid()), serial.Add(1))
}

// startTime tells apart processes that had the same id. It is 0 for a dead one.
func startTime(pid int) (ticks uint64) {
	const stateField, startField = 0, 19 // after the command's name
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) > startField && fields[stateField] != "Z" {
		_, _ = fmt.Sscan(fields[startField], &ticks)
	}
	return ticks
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
