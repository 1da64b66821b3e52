package procfs

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
)

// Landmarks are the addresses by which the kernel tells a process's command line, heap and stack.
type Landmarks struct {
	Arguments arch.Range
	// Heap is where brk began, and Stack how far down the first thread's has grown.
	Heap, Stack arch.Addr
}

// ReadLandmarks returns those of a thread's process.
func ReadLandmarks(tid ptrace.TID) (marks Landmarks, err error) {
	const firstAfterName, startBrk, argStart, argEnd = 3, 47, 48, 49 // as proc(5) numbers them
	text, err := ReadFile(path(tid, "stat"))
	if err != nil {
		return marks, err
	}
	fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
	if len(fields) <= argEnd-firstAfterName {
		return marks, fmt.Errorf("the stat of thread %d is too short", tid)
	}
	addr := func(field int) arch.Addr {
		value, _ := strconv.ParseUint(fields[field-firstAfterName], 10, 64) // the kernel wrote it
		return arch.Addr(value)
	}
	marks = Landmarks{Arguments: arch.Range{Start: addr(argStart), End: addr(argEnd)}, Heap: addr(startBrk).PageUp()}
	maps, err := Maps(tid)
	for _, m := range maps {
		if m.Path == "[stack]" {
			marks.Stack = m.Start
		}
	}
	return marks, err
}
