package full

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// describeFile completes the mapping of the file that path leads to.
func (l *live) describeFile(m *space.Mapping, path string, written func() []space.Inode) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return fmt.Errorf("examine a mapped file: %w", err)
	}
	name, err := os.Readlink(path)
	if err != nil {
		name = strings.TrimPrefix(path, fmt.Sprintf("/proc/%d/root", l.Current))
	}
	const devZero = 1<<8 | 5
	regular, system := stat.Mode&unix.S_IFMT == unix.S_IFREG, space.IsSystemFile(name)
	switch {
	case !regular && stat.Rdev != devZero:
		return unrecordable(fmt.Sprintf("maps %q, which is not an ordinary file", name))
	case !regular && !m.Has(space.Shared):
		return nil
	case m.Has(space.Shared) && (!system || m.Writable()), !system && isWritten(path, &stat, written):
		m.Flags |= volatileFlags(*m)
		return nil
	}
	file, err := l.history.Files.Add(path, name)
	if err != nil {
		return fmt.Errorf("keep the mapped file %q: %w", name, err)
	}
	m.File, file.LastUse = file.ID, l.Guest.Tick+1
	file.System = file.System || system || m.Executable()
	return nil
}

// isWritten asks the kernel whether anyone can write to a file, or else whether the program can.
func isWritten(path string, stat *unix.Stat_t, written func() []space.Inode) bool {
	if file, err := os.Open(path); err == nil {
		open, known := space.OpenForWriting(file)
		if _ = file.Close(); known {
			return open
		}
	}
	return slices.Contains(written(), space.InodeOf(stat))
}

// writtenFiles lists the files that the program has open for writing.
func (l *live) writtenFiles() []space.Inode {
	dir := fmt.Sprintf("/proc/%d/fd/", l.Current)
	entries, _ := os.ReadDir(dir) // checkFiles notices what is missed here
	var inodes []space.Inode
	for _, entry := range entries {
		var stat unix.Stat_t
		// The link's own mode tells how the descriptor was opened.
		if unix.Lstat(dir+entry.Name(), &stat) == nil && stat.Mode&unix.S_IWUSR != 0 && unix.Stat(dir+entry.Name(), &stat) == nil {
			inodes = append(inodes, space.InodeOf(&stat))
		}
	}
	return inodes
}

func (l *live) markFilesUsed(mappings ...space.Mapping) {
	for _, m := range mappings {
		if file := l.history.Files.Get(m.File); file != nil {
			file.LastUse = l.Guest.Tick + 1
		}
	}
}

// opened follows a call that gave the program a way to write to a file.
func (l *live) opened(c *call) error {
	path := fmt.Sprintf("/proc/%d/fd/%d", l.Current, c.result)
	var stat unix.Stat_t
	if c.number != unix.SYS_TRUNCATE && unix.Stat(path, &stat) == nil {
		if name, _ := os.Readlink(path); strings.HasPrefix(name, fmt.Sprintf("/proc/%d/", l.pid)) && strings.HasSuffix(name, "/mem") {
			return unrecordable("writes to its own memory through /proc")
		}
		for file := range l.history.Files.All() {
			if file.Inode == space.InodeOf(&stat) {
				if _, err := l.makeVolatile(file); err != nil {
					return err
				}
			}
		}
	}
	return l.checkFiles(false)
}

// checkFiles looks for mapped files that have changed: those of the system too, or only the
// others. If instructions have run since the last look, nobody knows what they read.
func (l *live) checkFiles(systemToo bool) error {
	var reason string
	for file := range l.history.Files.All() {
		system := file.System
		if system && !systemToo || !file.Check() {
			continue
		}
		mapped, err := l.makeVolatile(file)
		switch {
		case err != nil:
			return err
		case file.Lost():
			reason = fmt.Sprintf("mapped %q, which has changed and was too large to keep", file.Name)
		case mapped && (system && l.uncheckedSystem || !system && l.uncheckedData) && !file.Intact():
			reason = fmt.Sprintf("may have read %q while another process changed it", file.Name)
		}
	}
	l.uncheckedData, l.uncheckedSystem = false, l.uncheckedSystem && !systemToo
	if reason != "" {
		return l.restartHistory(reason)
	}
	return nil
}

// loadMappings builds the model from what the kernel says. It reports whether files and
// written pages tell all of the memory, as an image needs.
func (l *live) loadMappings() (complete bool, err error) {
	maps, err := procfs.Maps(l.Current)
	if err != nil {
		return false, err
	}
	advice, written, old := pages.Advice(l.Current), sync.OnceValue(l.writtenFiles), l.Space
	l.Space, l.shadow, complete = &space.Space{Code: l.NextVersion()}, pages.Set{}, true
	below := arch.Addr(0)
	for _, found := range maps {
		if found.Overlaps(l.Cache.Range()) || found.Path == "[vsyscall]" {
			continue
		}
		m := space.Mapping{Range: found.Range, Offset: found.Offset, Prot: uint16(found.Prot), Flags: space.Dirtyable}
		for _, word := range advice[found.Start] {
			m.Flags |= adviceFlags[word]
		}
		if m.Has(space.GrowsDown) {
			m.Start = l.stackBottom(m.Range, below)
		}
		known, err := l.describeMapping(&m, found, written)
		if err != nil {
			return false, err
		}
		if was, _ := old.At(m.Start); was.Has(space.ExternallyWritable) && found.Inode != 0 {
			m.Flags |= volatileFlags(m)
		}
		below, complete = m.End, complete && known
		l.Space.Apply(space.Change{Op: space.Map, Mapping: m}, l.NextVersion())
	}
	l.updateGuards()
	l.heap, err = l.readBreak()
	return complete, err
}

var adviceFlags = map[string]space.Flags{"dc": space.DontFork, "wf": space.WipeOnFork, "gd": space.GrowsDown}

func (l *live) readBreak() (arch.Addr, error) {
	end, err := l.Task.Syscall(l.Cache.SyscallAddr(), unix.SYS_BRK, 0)
	return arch.Addr(end), err
}

// stackBottom returns how far down a stack can grow.
func (l *live) stackBottom(stack arch.Range, below arch.Addr) arch.Addr {
	const roomiest, guardGap = 1 << 30, 1 << 20
	limit := unix.Rlimit{Max: roomiest}
	_ = unix.Prlimit(int(l.pid), unix.RLIMIT_STACK, nil, &limit) // else the roomiest
	return min(stack.Start, max(stack.End-min(stack.End, arch.Addr(min(limit.Max, roomiest)).PageDown()), below+guardGap))
}

// describeMapping completes a mapping that was there before recording, and reports whether its file is known.
func (l *live) describeMapping(m *space.Mapping, found procfs.Mapping, written func() []space.Inode) (bool, error) {
	if found.Shared {
		m.Flags |= space.Shared
	}
	switch {
	case found.Path == "[vdso]":
		m.Flags |= space.VDSO
	case strings.HasPrefix(found.Path, "[vvar"): // only the vDSO reads it
		m.Flags = space.Unknown
	case strings.Contains(found.Path, "[io_uring]"), strings.HasPrefix(found.Path, "/[aio]"):
		return false, unrecordable("uses asynchronous I/O")
	case found.Inode != 0:
		for _, path := range []string{
			fmt.Sprintf("/proc/%d/map_files/%x-%x", l.Current, uint64(found.Start), uint64(found.End)),
			fmt.Sprintf("/proc/%d/root%s", l.Current, found.Path),
			fmt.Sprintf("/proc/%d/exe", l.Current),
		} {
			var stat unix.Stat_t
			if unix.Stat(path, &stat) == nil && stat.Ino == found.Inode {
				if err := l.describeFile(m, path, written); err == nil || errors.As(err, new(unrecordable)) {
					return true, err
				}
			}
		}
		if found.Shared && !space.IsSystemFile(found.Path) {
			m.Flags |= volatileFlags(*m)
		}
		return m.Has(space.ExternallyWritable), nil
	}
	return true, nil
}

// makeVolatile has accesses to a file's mappings logged from here on, and reports whether it has any.
func (l *live) makeVolatile(file *space.File) (bool, error) {
	record := l.event(eventlog.Edit, 0)
	for _, m := range slices.Clone(l.Space.All()) {
		if m.File == file.ID && !m.Has(space.ExternallyWritable) {
			record = l.withChange(record, space.FlagChange(space.Flag, m.Range, volatileFlags(m)))
		}
	}
	return record.HasEffects(), l.commitEdit(record)
}
