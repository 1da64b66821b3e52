package procfs

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
)

// Stat is part of a process's or a thread's stat file.
type Stat struct {
	Name        string
	State       byte // as in Status
	Parent      ptrace.TID
	Group       ptrace.TID
	MinorFaults uint64
	// CPUTicks is its processor time, in clock ticks.
	CPUTicks uint64
	// Started, in clock ticks since boot, tells apart processes that had the same id.
	Started uint64
	// Core is the one on which it last ran.
	Core    int
	Threads int
	// ExitStatus is a zombie's. It is 0 unless MayInspect.
	ExitStatus unix.WaitStatus
}

// ReadStat returns a process's stat, whose counts are those of all its threads.
func ReadStat(pid ptrace.TID) (Stat, error) { return readStat(path(pid, "stat")) }

// ReadThreadStat returns a thread's stat.
func ReadThreadStat(pid, tid ptrace.TID) (Stat, error) { return readStat(ThreadStatPath(pid, tid)) }

// ThreadStatPath is for a caller that keeps the file open, and gives its text to ParseStat.
func ThreadStatPath(pid, tid ptrace.TID) string { return path(pid, fmt.Sprintf("task/%d/stat", tid)) }

func readStat(path string) (Stat, error) {
	text, err := ReadFile(path)
	if err != nil {
		return Stat{}, err
	}
	return ParseStat(string(text))
}

// ParseStat parses a stat file. The name in it may hold spaces and brackets.
func ParseStat(text string) (Stat, error) {
	const state, parent, group, minorFaults, userTime, systemTime, threads, started, core, exitCode = 3, 4, 5, 10, 14, 15, 20, 22, 39, 52 // as proc(5) numbers the fields
	open, end := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	fields := strings.Fields(text[end+1:])
	if open < 0 || end < open || len(fields) <= exitCode-state {
		return Stat{}, errors.New("a stat file of /proc is cut short")
	}
	number := func(field int) uint64 {
		n, _ := strconv.ParseUint(fields[field-state], 10, 64) // the kernel wrote it
		return n
	}
	return Stat{
		Name: text[open+1 : end], State: fields[0][0], Parent: ptrace.TID(number(parent)), Group: ptrace.TID(number(group)),
		MinorFaults: number(minorFaults), CPUTicks: number(userTime) + number(systemTime), Started: number(started), Core: int(number(core)),
		Threads: int(number(threads)), ExitStatus: unix.WaitStatus(number(exitCode)),
	}, nil
}

// MayInspect reports whether /proc tells us of a process what it tells only to one who may trace it.
func MayInspect(pid ptrace.TID) bool {
	_, err := os.Readlink(path(pid, "ns/pid"))
	return err == nil
}
