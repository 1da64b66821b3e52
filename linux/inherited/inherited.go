// Package inherited knows the state that this process was started in, so that a program which it
// launches can be started in the same. Go's runtime changes some of that before any Go code runs:
// it handles and unblocks signals, and opens /dev/null on closed standard descriptors.
//
// The limit on open files is not here, since package syscall gives a child the original.
package inherited

import (
	"os"
	"strings"
)

// Environ returns the environment as it came. os.Environ drops empty entries and repeated names.
func Environ() []string {
	block, err := os.ReadFile("/proc/self/environ")
	if err != nil {
		return os.Environ()
	}
	entries := strings.Split(string(block), "\x00")
	return entries[:len(entries)-1]
}
