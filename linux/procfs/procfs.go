// Package procfs reads what /proc says of a process. Any goroutine may call it.
//
// It does not use prometheus/procfs, which joins runs of spaces in a mapping's path, leaves the
// tracer and the signal sets out of a status, and takes 0.3 ms to initialise.
package procfs

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/ptrace"
)

func path(tid ptrace.TID, name string) string { return fmt.Sprintf("/proc/%d/%s", tid, name) }

// Threads lists a process's threads, oldest first. A leader that has exited is among them.
func Threads(pid ptrace.TID) ([]ptrace.TID, error) {
	dir, err := os.Open(path(pid, "task"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	names, err := dir.Readdirnames(0)
	tids := make([]ptrace.TID, len(names))
	for i, name := range names {
		tids[i] = parseTID(name)
	}
	return tids, err
}

func parseTID(text string) ptrace.TID {
	n, _ := strconv.ParseInt(text, 10, 32) // the kernel wrote it
	return ptrace.TID(n)
}

// Executable returns the path of the program that a thread runs.
func Executable(tid ptrace.TID) (string, error) { return os.Readlink(path(tid, "exe")) }

// Status is part of /proc/TID/status.
type Status struct {
	State   byte       // R, S, D, T, t, Z or X
	Process ptrace.TID // the thread's leader
	Tracer  ptrace.TID // the tracing thread, or 0
	// NamespaceInit marks the first process of a PID namespace.
	NamespaceInit bool

	Seccomp        bool
	SeccompFilters int
	DescriptorRoom uint64 // the size of its table of descriptors
	Sleeps         uint64 // how often it has left the processor of its own accord

	Pending, SharedPending, Blocked, Ignored, Caught ptrace.SignalSet
}

// Dead reports whether the thread has exited.
func (s Status) Dead() bool { return s.State == 'Z' || s.State == 'X' }

// ReadStatus returns a thread's status.
func ReadStatus(tid ptrace.TID) (Status, error) {
	text, err := ReadFile(path(tid, "status"))
	if err != nil {
		return Status{}, err
	}
	fields := namedFields(text)
	number := func(name string) uint64 {
		value, _ := strconv.ParseUint(fields[name], 10, 64) // 0 if this kernel lacks it
		return value
	}
	signals := func(name string) ptrace.SignalSet {
		set, _ := strconv.ParseUint(fields[name], 16, 64) // the kernel wrote it
		return ptrace.SignalSet(set)
	}
	return Status{
		State:         (fields["State"] + "?")[0],
		Process:       parseTID(fields["Tgid"]),
		Tracer:        parseTID(fields["TracerPid"]),
		NamespaceInit: strings.HasSuffix("\t"+fields["NStgid"], "\t1"),
		Seccomp:       number("Seccomp") != 0, SeccompFilters: int(number("Seccomp_filters")),
		DescriptorRoom: number("FDSize"), Sleeps: number("voluntary_ctxt_switches"),
		Pending: signals("SigPnd"), SharedPending: signals("ShdPnd"),
		Blocked: signals("SigBlk"), Ignored: signals("SigIgn"), Caught: signals("SigCgt"),
	}, nil
}

// IsRandomized reports whether a thread's addresses may differ from run to run.
func IsRandomized(tid ptrace.TID) bool {
	const noRandomize = 0x40000
	text, _ := ReadFile(path(tid, "personality")) // then they may
	personality, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 16, 32)
	return personality&noRandomize == 0
}

// InOurPIDNamespace reports whether the ids that a thread's system calls return are those that we use.
func InOurPIDNamespace(tid ptrace.TID) bool {
	ours, _ := os.Readlink("/proc/self/ns/pid") // both are empty on a kernel without namespaces
	theirs, _ := os.Readlink(path(tid, "ns/pid"))
	return ours == theirs
}

// Auxv returns the auxiliary vector that a thread's program started with, by AT_ type.
func Auxv(tid ptrace.TID, is32Bit bool) (map[uint64]uint64, error) {
	data, err := ReadFile(path(tid, "auxv"))
	return ParseAuxv(data, is32Bit), err
}

// ParseAuxv is Auxv for the contents of the file.
func ParseAuxv(data []byte, is32Bit bool) map[uint64]uint64 {
	size := hostarch.Arch(is32Bit).WordSize
	auxv := map[uint64]uint64{}
	for ; len(data) >= 2*size && arch.Word(data[:size]) != 0; data = data[2*size:] {
		auxv[arch.Word(data[:size])] = arch.Word(data[size : 2*size])
	}
	return auxv
}

// MayInspectAny reports whether we have CAP_SYS_PTRACE. Without it, /proc closes the memory and the
// mappings of a process that changes its user or stops being dumpable, even to its tracer.
var MayInspectAny = sync.OnceValue(func() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_PTRACE) != 0
})
