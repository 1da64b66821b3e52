package output

import (
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// Inputs are what a command reads, besides what it has open already. Any may be empty.
type Inputs struct {
	// Program is to be launched with Args, which may name its own inputs.
	Program string
	Args    []string
	// Process is running already.
	Process           ptrace.TID
	Script, Recording string
	// Processes are more like Process.
	Processes []ptrace.TID
	// Others are read too.
	Others []string
}

// CheckStdout refuses a standard output that has been redirected to one of the inputs.
func (in Inputs) CheckStdout() error {
	info, err := os.Stdout.Stat()
	if err != nil {
		return nil // writing will show it
	}
	if what := in.find("", info, true); what != "" {
		return fmt.Errorf("standard output would overwrite %s: redirect it to another file", what)
	}
	return nil
}

// find says which input an existing file is, by whatever path or link, or returns "". A file
// that we were given a descriptor for is meant to be shared with the processes that have it open.
func (in Inputs) find(path string, file fs.FileInfo, isDescriptor bool) string {
	if !file.Mode().IsRegular() || file.Size() == 0 {
		return ""
	}
	matches := func(path string) bool { return isAt(file, path) }
	program, _ := exec.LookPath(in.Program) // launching it will show what is wrong
	switch {
	case matches(program), matches(in.Program):
		return "the program"
	case matches(in.Script):
		return "the script"
	case matches(in.Recording):
		return "the recording"
	case slices.ContainsFunc(in.Others, matches), is(file, os.Stdin):
		return "an input"
	case isELF(path):
		return "a program or a library"
	case isDescriptor:
		return ""
	case slices.ContainsFunc(argumentFiles(in.Args), matches):
		return "a file that the program is given"
	case slices.ContainsFunc(filesOf(ptrace.TID(os.Getpid())), matches):
		return "an input"
	}
	for _, pid := range append([]ptrace.TID{in.Process}, in.Processes...) {
		if pid != 0 && slices.ContainsFunc(filesOf(pid), matches) {
			return fmt.Sprintf("a file that process %d is using", pid)
		}
	}
	return ""
}

// isELF stands in for the libraries, interpreters and debug files that are not yet known to be inputs.
func isELF(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	magic := make([]byte, len(elf.ELFMAG))
	_, err = file.Read(magic)
	return err == nil && string(magic) == elf.ELFMAG
}

// argumentFiles returns what may be paths, the FILE of --option=FILE among them.
func argumentFiles(args []string) (paths []string) {
	for _, arg := range args {
		_, value, _ := strings.Cut(arg, "=")
		paths = append(paths, arg, value)
	}
	return paths
}

// filesOf returns the paths of what a process has open or mapped, as far as we may see.
func filesOf(pid ptrace.TID) []string {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	maps, _ := procfs.Maps(pid)
	for _, m := range maps {
		if m.Inode != 0 {
			paths = append(paths, fmt.Sprintf("/proc/%d/root%s", pid, m.Path))
		}
	}
	return paths
}
