package program

import (
	"encoding/binary"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// LostRights is for a traced process that has just execed. If Linux has withheld rights because
// its tracer lacks CAP_SYS_PTRACE, or may have, it says what kind of program that is. Else it returns "".
func LostRights(pid ptrace.TID) string {
	if procfs.MayInspectAny() {
		return ""
	}
	path := procPath(pid, "exe")
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	closed := errors.Is(err, unix.EACCES)
	if !closed && (err != nil || stat.Mode&(unix.S_ISUID|unix.S_ISGID) == 0 && fileCapabilities(path) == 0) {
		return ""
	}
	status := readStatus(pid)
	switch {
	case status.number("NoNewPrivs", 0, 10) != 0:
		return ""
	case closed && status.number("Uid", 0, 10) == uint64(os.Getuid()):
		return "an unreadable program, which may be set-id"
	case closed: // it is another user's, and all that can be seen is the name that it was called by
		path, _ = exec.LookPath(append(Arguments(pid), "")[0])
	}
	return withheld(path, status)
}

func withheld(path string, status status) string {
	const setGID = unix.S_ISGID | unix.S_IXGRP
	var stat unix.Stat_t
	var mount unix.Statfs_t
	switch {
	case unix.Stat(path, &stat) != nil || unix.Statfs(path, &mount) != nil || mount.Flags&unix.ST_NOSUID != 0:
	case stat.Mode&unix.S_ISUID != 0 && uint64(stat.Uid) != status.number("Uid", 1, 10):
		return "a set-user-ID program"
	case stat.Mode&setGID == setGID && uint64(stat.Gid) != status.number("Gid", 1, 10):
		return "a set-group-ID program"
	case fileCapabilities(path)&(status.number("CapBnd", 0, 16)|status.number("CapInh", 0, 16))&^status.number("CapPrm", 0, 16) != 0:
		return "a program with file capabilities"
	}
	return ""
}

// fileCapabilities returns those that a file permits or lets be inherited: see struct vfs_cap_data.
func fileCapabilities(path string) uint64 {
	var data [24]byte
	if _, err := unix.Getxattr(path, "security.capability", data[:]); err != nil {
		return 0
	}
	word := func(n int) uint64 { return uint64(binary.LittleEndian.Uint32(data[4*n:])) }
	return word(1) | word(2) | (word(3)|word(4))<<32
}

// Arguments returns a process's, which anyone may read.
func Arguments(pid ptrace.TID) []string {
	text, _ := os.ReadFile(procPath(pid, "cmdline")) // fails only if it has been killed
	arguments := strings.Split(string(text), "\x00")
	return arguments[:len(arguments)-1]
}

// status is the text of /proc/PID/status.
type status string

func readStatus(pid ptrace.TID) status {
	text, _ := os.ReadFile(procPath(pid, "status")) // fails only if it has been killed
	return status(text)
}

// number returns a column of a line, or 0.
func (s status) number(name string, column, base int) uint64 {
	_, rest, _ := strings.Cut(string(s), "\n"+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	columns := strings.Fields(line)
	if column >= len(columns) {
		return 0
	}
	n, _ := strconv.ParseUint(columns[column], base, 64) // the kernel wrote it
	return n
}
