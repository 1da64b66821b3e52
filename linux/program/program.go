// Package program tells, from a running program's file, what it may do and what rights its exec
// should have given it. Any goroutine may call it.
package program

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
)

// Traits are what the names in a program's symbol tables suggest. They know nothing of what it loads later.
type Traits struct {
	// Traces says that it calls ptrace or process_vm_writev, or has a leak checker that does.
	Traces bool
	// RawCalls says that it may make system calls that its names do not tell of.
	RawCalls bool
	// NeverTraces says that it is a program of the system whose names tell all that it does, as a shell's do.
	NeverTraces bool
	// Leaf says that it has no way to run another program.
	Leaf bool
	// Cancels says that it cancels threads, and has destructors or cleanups that run only if their stacks can be unwound.
	Cancels bool
}

var (
	tracingNames = []string{"ptrace\x00", "process_vm_writev\x00", "__asan_init", "__hwasan_init", "__lsan_", "libasan.so", "liblsan.so"}
	// spawningNames are prefixes. The libraries in leafLibraries import none of them for their callers' use.
	spawningNames = []string{
		"exec", "fexecve", "fork", "Fork", "vfork", "clone", "posix_spawn", "system", "popen", "wordexp", "daemon", "dlopen", "dlmopen", "syscall",
	}
	leafLibraries = []string{
		"ld-linux", "libc.", "libm.", "libdl.", "libpthread.", "librt.", "libacl.", "libattr.", "libselinux.", "libpcre", "libgmp.", "libmpfr.",
		"libmpc.", "libisl.", "libz.", "libzstd.", "liblzma.", "libbz2.", "libtinfo.",
	}
)

type fileVersion struct {
	device, inode uint64
	changed       unix.Timespec
}

var known sync.Map // of Traits, by fileVersion

func procPath(tid ptrace.TID, name string) string { return fmt.Sprintf("/proc/%d/%s", tid, name) }

// TraitsOf returns those of the program that a thread runs. Each file is read once.
func TraitsOf(tid ptrace.TID) Traits {
	var stat unix.Stat_t
	if unix.Stat(procPath(tid, "exe"), &stat) != nil {
		return Traits{RawCalls: true}
	}
	version := fileVersion{stat.Dev, stat.Ino, stat.Ctim}
	found, ok := known.Load(version)
	if !ok {
		found = readTraits(procPath(tid, "exe"))
		known.Store(version, found)
	}
	traits := found.(Traits)
	environment, _ := os.ReadFile(procPath(tid, "environ")) // fails only if it has been killed
	if _, rest, found := bytes.Cut(environment, []byte("LD_PRELOAD=")); found {
		preloaded, _, _ := bytes.Cut(rest, []byte{0})
		traits.Traces = traits.Traces || containsAny(preloaded, "asan", "lsan")
		traits.NeverTraces = false
	}
	return traits
}

func readTraits(path string) (traits Traits) {
	traits.RawCalls = true
	defer func() { _ = recover() }() // debug/elf may panic on sections that the kernel never looked at
	file, err := elf.Open(path)
	if err != nil {
		return traits
	}
	defer func() { _ = file.Close() }()
	imported := stringTable(file, ".dynstr")
	libraries, _ := file.ImportedLibraries() // without any, it counts as static
	linked := stringTable(file, ".strtab")
	names := func(parts ...string) bool { return containsAny(imported, parts...) || containsAny(linked, parts...) }
	traits.Traces = names(tracingNames...)
	traits.Cancels = names("pthread_cancel\x00") && names("_Unwind_Resume\x00", "__cxa_end_cleanup\x00")
	traits.RawCalls = len(libraries) == 0 || containsAny(imported, "syscall\x00") || file.Section(".go.buildinfo") != nil
	if traits.Traces || traits.RawCalls || slices.ContainsFunc(libraries, func(name string) bool { return !startsWithAny(name, leafLibraries) }) {
		return traits
	}
	name, _ := os.Readlink(path) // fails only if it has been killed
	traits.NeverTraces = startsWithAny(name, []string{"/usr/bin/", "/bin/"})
	symbols, err := file.DynamicSymbols()
	traits.Leaf = err == nil && !slices.ContainsFunc(symbols, func(s elf.Symbol) bool {
		return s.Section == elf.SHN_UNDEF && startsWithAny(strings.TrimLeft(s.Name, "_"), spawningNames)
	})
	return traits
}

// stringTable returns nothing for one that would delay the program's start.
func stringTable(file *elf.File, name string) []byte {
	const largest = 8 << 20
	section := file.Section(name)
	if section == nil || section.Size > largest {
		return nil
	}
	data, _ := section.Data() // as much as there is
	return data
}

func containsAny(text []byte, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return bytes.Contains(text, []byte(part)) })
}

func startsWithAny(name string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
