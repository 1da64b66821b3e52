//go:build amd64

package pages

import (
	"fmt"
	"math"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// Usage is a process's memory, in bytes.
type Usage struct {
	Anonymous uint64
	// Private is what no other process shares, and so what its death frees.
	Private uint64
}

// Measure walks a process's page tables. It gives zeros for one that is gone.
func Measure(tid ptrace.TID) Usage {
	text := readText(fmt.Sprintf("/proc/%d/smaps_rollup", tid))
	return Usage{Number(text, "Anonymous:") << 10, Number(text, "Private_Dirty:") << 10}
}

// Tables returns the size of a process's page tables.
func Tables(tid ptrace.TID) uint64 {
	return Number(readText(fmt.Sprintf("/proc/%d/status", tid)), "VmPTE:") << 10
}

// Faults counts a process's minor page faults, which bound the pages that it has copied.
func Faults(pid ptrace.TID) uint64 {
	stat, _ := procfs.ReadStat(pid) // zero if it has gone
	return stat.MinorFaults
}

// Available returns the memory that is still free for a process, on the machine and in its cgroup.
func Available(tid ptrace.TID) uint64 {
	available := uint64(math.MaxUint64)
	if free := Number(readText("/proc/meminfo"), "MemAvailable:"); free > 0 {
		available = free << 10
	}
	_, group, _ := strings.Cut("\n"+readText(fmt.Sprintf("/proc/%d/cgroup", tid)), "\n0::")
	for group, _, _ = strings.Cut(group, "\n"); strings.HasPrefix(group, "/"); group = path.Dir(group) {
		dir := path.Join("/sys/fs/cgroup", group)
		if limit := Number(readText(dir+"/memory.max"), ""); limit > 0 {
			used := Number(readText(dir+"/memory.current"), "")
			used -= min(used, Number(readText(dir+"/memory.stat"), "\ninactive_file "))
			available = min(available, limit-min(used, limit))
		}
		if group == "/" {
			break
		}
	}
	return available
}

// OwnRoom returns how much more this process may map. Go cannot survive reaching that limit.
func OwnRoom() uint64 {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_AS, &limit) != nil || limit.Cur == unix.RLIM_INFINITY {
		return math.MaxInt64
	}
	return limit.Cur - min(limit.Cur, Number(readText("/proc/self/status"), "VmSize:")<<10)
}

// Advice returns the two-letter VmFlags of a process's mappings, by their start.
func Advice(tid ptrace.TID) map[arch.Addr][]string {
	advice := map[arch.Addr][]string{}
	var start uint64
	for line := range strings.Lines(readText(fmt.Sprintf("/proc/%d/smaps", tid))) {
		if flags, ok := strings.CutPrefix(line, "VmFlags:"); ok {
			advice[arch.Addr(start)] = strings.Fields(flags)
		} else if word, _, ok := strings.Cut(line, "-"); ok {
			if addr, err := strconv.ParseUint(word, 16, 64); err == nil {
				start = addr
			}
		}
	}
	return advice
}

// SizeAt returns the size of the pages that a process has at addr.
func SizeAt(tid ptrace.TID, addr arch.Addr) arch.Addr {
	var r arch.Range
	for line := range strings.Lines(readText(fmt.Sprintf("/proc/%d/smaps", tid))) {
		if size := Number(line, "KernelPageSize:"); size != 0 && r.Contains(addr) {
			return arch.Addr(size << 10)
		}
		var start, end uint64
		if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err == nil {
			r = arch.Range{Start: arch.Addr(start), End: arch.Addr(end)}
		}
	}
	return arch.PageSize
}

func readText(name string) string {
	data, _ := procfs.ReadFile(name) // what is missing counts as empty
	return string(data)
}

// Number returns the decimal number that follows label in text, or 0.
func Number(text, label string) uint64 {
	_, rest, _ := strings.Cut(text, label)
	line, _, _ := strings.Cut(strings.TrimLeft(rest, " \t"), "\n")
	word, _, _ := strings.Cut(line, " ")
	number, _ := strconv.ParseUint(word, 10, 64)
	return number
}
