package pt

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
)

// sideband is what the kernel has said about a process's code and CPUs.
type sideband struct {
	mappings []Mapping
	versions []fileVersion // of each mapping
	switches []Switch
	lost     bool
}

const maxSwitches = 1 << 20

// unknownCode is the Path of a mapping that stands for any whose record was lost.
const unknownCode = "[the kernel lost the record of this mapping]"

func (b *sideband) readMaps(h host, tid ptrace.TID, time clock.Time) error {
	maps, err := h.maps(tid)
	if err != nil {
		return fmt.Errorf("read the mappings of %d: %w", tid, err)
	}
	for _, m := range maps {
		if m.Prot&unix.PROT_EXEC != 0 {
			b.addMapping(h, tid, Mapping{Range: m.Range, Time: time, Offset: m.Offset, Path: m.Path, Unstable: m.Prot&unix.PROT_WRITE != 0})
		}
	}
	return nil
}

func (b *sideband) addMapping(h host, tid ptrace.TID, m Mapping) {
	if m.Path == "[vdso]" {
		m.Code = h.memory(tid, m.Range)
	}
	version := h.version(m.Path)
	if version.size > 0 {
		m.BuildID = h.buildID(m.Path)
	}
	b.mappings, b.versions = append(b.mappings, m), append(b.versions, version)
}

func (h host) buildID(path string) []byte {
	opened, err := h.root.Open(path[1:])
	if err != nil {
		return nil
	}
	defer func() { _ = opened.Close() }()
	file, err := symbols.NewFile(path, opened.(io.ReaderAt))
	if err != nil {
		return nil
	}
	return file.BuildID()
}

// A fileVersion changes when a file is written or replaced. It is zero for what is not a file.
type fileVersion struct{ size, modified int64 }

func (h host) version(path string) fileVersion {
	if name, absolute := strings.CutPrefix(path, "/"); absolute {
		if info, err := fs.Stat(h.root, name); err == nil {
			return fileVersion{info.Size(), info.ModTime().UnixNano()}
		}
	}
	return fileVersion{}
}

func (b *sideband) add(h host, t *tracedThread, record []byte) {
	var told perfdata.Sideband
	told.Add(record)
	b.lost = b.lost || told.Lost > 0
	if b.lost { // takeLoss starts afresh
		return
	}
	for _, m := range told.Mappings {
		t.heard = clock.Time(m.Time)
		if m.Path == "//anon" {
			m.Path = ""
		}
		b.addMapping(h, t.tid, Mapping{Range: m.Range, Time: t.heard, Offset: m.Offset, Path: m.Path, Unstable: m.Writable})
	}
	for _, s := range told.Switches {
		t.heard = clock.Time(s.Time)
		if len(b.switches) == maxSwitches {
			b.switches = slices.Delete(b.switches, 0, maxSwitches/2)
		}
		b.switches = append(b.switches, Switch{t.heard, ptrace.TID(s.TID), s.CPU, s.Out})
	}
	for _, task := range told.Tasks {
		if task.Exec { // the thread has taken its leader's id
			t.tid = ptrace.TID(task.TID)
		}
	}
}

// takeLoss reports whether a thread's records were lost. If so, any code may have been replaced
// since the last that was heard, and none is trusted from then until now.
func (b *sideband) takeLoss(h host, t *tracedThread, now clock.Time) bool {
	if !b.lost {
		return false
	}
	const userEnd = 1 << 56
	b.lost = false
	b.addMapping(h, t.tid, Mapping{Range: arch.Span(0, userEnd), Time: t.heard, Path: unknownCode})
	_ = b.readMaps(h, t.tid, now) // if the thread is gone, the code stays unknown
	t.heard = now
	return true
}

// sorted returns copies in order of time. A file that has changed is renamed, since it is no longer what ran.
func (b *sideband) sorted(h host) ([]Mapping, []Switch) {
	mappings := slices.Clone(b.mappings)
	for i, m := range mappings {
		if h.version(m.Path) != b.versions[i] {
			mappings[i].Path += " (since changed)"
		}
	}
	slices.SortStableFunc(mappings, func(x, y Mapping) int { return cmp.Compare(x.Time, y.Time) })
	slices.SortStableFunc(b.switches, func(x, y Switch) int { return cmp.Compare(x.Time, y.Time) })
	return mappings, slices.Clone(b.switches)
}
