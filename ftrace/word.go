package ftrace

import (
	"regexp"
	"sync"

	"golang.org/x/sys/unix"
)

// wordSize is that of the kernel's long. A 64-bit kernel calls itself armv8l to 32-bit programs.
var wordSize = sync.OnceValue(func() int {
	var name unix.Utsname
	if unix.Uname(&name) == nil && regexp.MustCompile(`^armv[4-7]`).Match(name.Machine[:]) {
		return 4
	}
	return 8
})

// Is64Bit reports whether the kernel is.
func Is64Bit() bool { return wordSize() == 8 }
