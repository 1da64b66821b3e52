// Package ftrace collects Linux trace events and function calls through a private tracefs instance.
//
// Records are read as binary ring pages and decoded by the kernel's own format files. They are
// stamped with CLOCK_MONOTONIC_RAW. All that the package creates in tracefs is named after
// the process that made it, so that Open can remove what a killed process left.
package ftrace

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/privilege"
)

// directory is a directory of tracefs.
type directory string

func (d directory) path(name string) string { return string(d) + "/" + name }

func (d directory) read(name string) (string, error) {
	data, err := os.ReadFile(d.path(name))
	return strings.TrimSpace(string(data)), describe("read", name, err)
}

// set replaces a file's setting, and add adds to its list.
func (d directory) set(name, value string) error { return d.write(name, value, os.O_TRUNC) }
func (d directory) add(name, value string) error { return d.write(name, value, os.O_APPEND) }

func (d directory) write(name, value string, flag int) error {
	file, err := os.OpenFile(d.path(name), os.O_WRONLY|flag, 0)
	if err == nil {
		if value != "" {
			_, err = file.WriteString(value + "\n")
		}
		err = errors.Join(err, file.Close())
	}
	return describe("write", name, err)
}

// describe names a file by its place in tracefs, whose mount point means nothing to the user.
func describe(action, name string, err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return fmt.Errorf("%s tracefs's %s: %w", action, name, pathErr.Err)
	}
	return err
}

// FS is the kernel's tracefs.
type FS struct {
	top directory
	fd  int
}

// Open finds tracefs, or mounts it where no other process can see it. It removes the
// instances and probes of dead processes, and restores the settings that they changed.
func Open() (*FS, error) {
	fd, err := findOrMount()
	if err != nil {
		return nil, err
	}
	fs := &FS{directory(fmt.Sprintf("/proc/self/fd/%d", fd)), fd}
	if err := unix.Faccessat(fd, "instances", unix.W_OK, unix.AT_EACCESS); err != nil {
		fs.Close()
		return nil, needsRoot(err)
	}
	fs.sweep()
	return fs, nil
}

// Close unmounts what Open mounted. Instances and probes must be closed first.
func (fs *FS) Close() { _ = unix.Close(fs.fd) }

func needsRoot(err error) error {
	switch {
	case privilege.LockedDown():
		return fmt.Errorf("tracefs: %w; %s", err, privilege.LockdownAdvice)
	case !privilege.HasGlobally(unix.CAP_SYS_ADMIN):
		return fmt.Errorf("tracefs: %w; %s, or get write access to /sys/kernel/tracing", err, privilege.Lack("SYS_ADMIN"))
	case privilege.Filtered(unix.SYS_FSOPEN, 0, unix.EFAULT):
		return fmt.Errorf("tracefs: %w; it is not mounted, and %s", err, privilege.FilterAdvice("fsopen"))
	}
	return fmt.Errorf("tracefs: %w; %s", err, privilege.ModuleAdvice)
}

func findOrMount() (int, error) {
	for _, path := range []string{"/sys/kernel/tracing", "/sys/kernel/debug/tracing"} {
		var stat unix.Statfs_t
		if unix.Statfs(path, &stat) == nil && stat.Type == unix.TRACEFS_MAGIC && stat.Flags&unix.ST_RDONLY == 0 {
			return unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
		}
	}
	context, err := unix.Fsopen("tracefs", unix.FSOPEN_CLOEXEC)
	switch {
	case errors.Is(err, unix.ENODEV):
		return -1, fmt.Errorf("tracefs: %w: the kernel was built without CONFIG_FTRACE", errors.ErrUnsupported)
	case errors.Is(err, unix.ENOSYS):
		return -1, fmt.Errorf("tracefs: %w; run: mount -t tracefs nodev /sys/kernel/tracing", err)
	case err != nil:
		return -1, needsRoot(err)
	}
	defer func() { _ = unix.Close(context) }()
	if err := unix.FsconfigCreate(context); err != nil {
		return -1, needsRoot(err)
	}
	return unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, 0)
}

// Events lists the trace events, each as SYSTEM:NAME.
func (fs *FS) Events() ([]string, error) { return fs.firstWords("available_events") }

// Functions lists the kernel functions that can be traced.
func (fs *FS) Functions() ([]string, error) { return fs.firstWords("available_filter_functions") }

func (fs *FS) firstWords(name string) ([]string, error) {
	text, err := fs.top.read(name)
	var words []string
	for line := range strings.Lines(text) {
		word, _, _ := strings.Cut(strings.TrimSpace(line), " ")
		words = append(words, word)
	}
	return words, err
}

// Format reads the layout of an event, named as SYSTEM:NAME.
func (fs *FS) Format(event string) (*Format, error) {
	text, err := fs.top.read(eventFile(event, "format"))
	if err != nil {
		return nil, err
	}
	system, _, _ := strings.Cut(event, ":")
	return ParseFormat(system, text)
}

func eventFile(event, name string) string {
	return "events/" + strings.Replace(event, ":", "/", 1) + "/" + name
}
