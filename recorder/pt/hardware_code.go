//go:build amd64

package pt

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"slices"
	"sort"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// codeLog is what code a process has had over time.
//
// The kernel tells of each range that becomes executable, but not of its bytes. They are the
// file's only in pages that were never written to. So an entry is settled at the next stop, when
// such pages are copied. What has been replaced by then cannot be vouched for, and is a gap.
type codeLog struct {
	host    host
	entries []*codeEntry // in order of time
	files   map[fileVersion]*codeFile
	copied  uint64 // bytes
	// unsettled says that some entry is, and incomplete that a thread's mappings are not being told.
	unsettled, incomplete bool
}

// codeEntry is one range from one time on.
type codeEntry struct {
	procfs.Mapping
	time clock.Time
	// atStop says that the process was not running, so that no packet's time can lag across it.
	atStop, settled, unstable bool
	file                      *codeFile // or nil
	// pages has those that are not as in the file, with nil for one that is not known.
	pages map[arch.Addr][]byte
}

type codeFile struct {
	*os.File
	version fileVersion
	buildID []byte
}

// A fileVersion changes when a file is written to.
type fileVersion struct {
	device, inode  uint64
	size, modified int64
}

const (
	maxCopiedCode = 256 << 20
	// unknownCode is the Path of a mapping that stands for any whose record was lost.
	unknownCode = "[the kernel lost the record of this mapping]"
)

func (v fileVersion) of(file *os.File) fileVersion {
	if info, err := file.Stat(); err == nil {
		v.size, v.modified = info.Size(), info.ModTime().UnixNano()
	}
	return v
}

// open returns a mapping's file, which stays open, or nil.
func (l *codeLog) open(tid ptrace.TID, m *procfs.Mapping) *codeFile {
	if !isFile(m.Path) {
		return nil
	}
	opened := l.host.openMapped(tid, m)
	if opened == nil {
		return nil
	}
	version := fileVersion{device: m.Device, inode: m.Inode}.of(opened)
	if known := l.files[version]; known != nil {
		_ = opened.Close() // it was not read
		return known
	}
	file := &codeFile{File: opened, version: version}
	if parsed, err := symbols.NewFile(m.Path, opened); err == nil {
		file.buildID = parsed.BuildID()
	}
	l.files[version] = file
	return file
}

func (l *codeLog) close() {
	for _, file := range l.files {
		_ = file.Close() // it was only read
	}
	clear(l.files)
}

// add notes an executable mapping. One that is shared, or of a memfd, can be written through another.
func (l *codeLog) add(tid ptrace.TID, m procfs.Mapping, time clock.Time, atStop bool) *codeEntry {
	e := &codeEntry{Mapping: m, time: time, atStop: atStop, file: l.open(tid, &m), pages: map[arch.Addr][]byte{}}
	e.unstable = m.Prot&unix.PROT_WRITE != 0 || m.Shared || strings.HasPrefix(m.Path, "/memfd:")
	at := len(l.entries)
	for at > 0 && l.entries[at-1].time > time {
		at--
	}
	l.entries, l.unsettled = slices.Insert(l.entries, at, e), true
	return e
}

// addPresent notes the code that is now within a range.
func (l *codeLog) addPresent(tid ptrace.TID, within arch.Range, time clock.Time, atStop bool) error {
	maps, err := l.host.maps(tid)
	if err != nil {
		return fmt.Errorf("read the mappings of %d: %w", tid, err)
	}
	for _, m := range maps {
		if m.Prot&unix.PROT_EXEC != 0 && m.Overlaps(within) {
			part := m.Intersect(within)
			m.Range, m.Offset = part, m.Offset+uint64(part.Start-m.Start)
			l.add(tid, m, time, atStop)
		}
	}
	return nil
}

var userSpace = arch.Span(0, 1<<56)

// addLoss follows a loss of records: any code may have been replaced between two times.
func (l *codeLog) addLoss(tid ptrace.TID, since, now clock.Time) {
	l.add(tid, procfs.Mapping{Range: userSpace, Path: unknownCode}, since, false).unstable = true
	_ = l.addPresent(tid, userSpace, now, false) // if the thread is gone, the code stays unknown
}

// mayHold reports whether any entry overlaps a range.
func (l *codeLog) mayHold(r arch.Range) bool {
	return slices.ContainsFunc(l.entries, func(e *codeEntry) bool { return e.Overlaps(r) })
}

// settle compares new entries with the stopped process. With all it does so for the older ones
// too, to find writes that nobody has told of, such as those through /proc/PID/mem.
func (l *codeLog) settle(tid ptrace.TID, read func(arch.Addr, []byte) (int, error), all bool) {
	if !l.unsettled && !all {
		return
	}
	maps, _ := l.host.maps(tid) // without them, nothing is still mapped
	var later rangeSet
	for _, e := range slices.Backward(l.entries) {
		aliased := slices.ContainsFunc(maps, func(m procfs.Mapping) bool {
			return m.Shared && m.Prot&unix.PROT_WRITE != 0 && m.Inode == e.Inode && m.Device == e.Device
		})
		e.unstable = e.unstable || aliased
		if !e.unstable && (!e.settled || all && !later.covers(e.Range)) {
			l.settleEntry(e, l.host.written(tid, e.Range), maps, later, read)
		}
		e.settled = true
		later.add(e.Range)
	}
	l.unsettled = false
}

func (l *codeLog) settleEntry(e *codeEntry, written []bool, maps []procfs.Mapping, later rangeSet, read func(arch.Addr, []byte) (int, error)) {
	for i, isWritten := range written {
		page := e.Start + arch.Addr(i)*amd64.PageSize
		replaced, remains := later.covers(arch.Span(page, amd64.PageSize)), e.isAt(mappingAt(maps, page))
		_, differs := e.pages[page]
		switch {
		case e.settled && (replaced || !remains && !l.incomplete):
		case replaced || !remains:
			e.pages[page] = nil
		case isWritten || differs || e.file == nil && e.Path != "":
			l.copyPage(e, page, read)
		}
	}
}

// isAt reports whether a mapping of the present, which may be nil, is still the entry's.
func (e *codeEntry) isAt(now *procfs.Mapping) bool {
	return now != nil && now.Prot&(unix.PROT_EXEC|unix.PROT_WRITE) == unix.PROT_EXEC && now.Inode == e.Inode &&
		(e.Inode == 0 || now.Offset-uint64(now.Start) == e.Offset-uint64(e.Start))
}

// copyPage keeps a page that is not as expected. If the entry is settled, nobody knows since when that is so.
func (l *codeLog) copyPage(e *codeEntry, page arch.Addr, read func(arch.Addr, []byte) (int, error)) {
	expected, differs := e.pages[page]
	if !differs && e.file != nil {
		expected = make([]byte, amd64.PageSize)
		_, _ = e.file.ReadAt(expected, int64(e.Offset)+int64(page-e.Start)) // zeros follow the end of a file
	}
	now := make([]byte, amd64.PageSize)
	switch _, err := read(page, now); {
	case err == nil && bytes.Equal(now, expected):
	case err != nil || e.settled || l.copied >= maxCopiedCode:
		e.pages[page] = nil
	default:
		e.pages[page] = now
		l.copied += amd64.PageSize
	}
}

// mappings returns the settled log, in order of time.
func (l *codeLog) mappings(timing *Timing) (all []Mapping) {
	var earlier rangeSet
	for i, e := range l.entries {
		if !e.atStop && earlier.overlaps(e.Range) {
			all = append(all, e.changeover(l.entries[:i], timing)...)
		}
		all = append(all, e.pieces()...)
		earlier.add(e.Range)
	}
	slices.SortStableFunc(all, func(x, y Mapping) int { return cmp.Compare(x.Time, y.Time) })
	return all
}

// changeover makes a gap of the time just before an entry replaces other code, since packets that
// seem to be of that time may be later.
func (e *codeEntry) changeover(earlier []*codeEntry, timing *Timing) (gaps []Mapping) {
	lag, bounded := timing.lag()
	for _, old := range slices.Backward(earlier) {
		if !old.Overlaps(e.Range) {
			continue
		}
		same := e.file != nil && old.file == e.file && e.isAt(&old.Mapping) && len(old.pages)+len(e.pages) == 0 && !e.unstable
		if !same && !old.unstable {
			gap := Mapping{Range: old.Intersect(e.Range), Time: old.time, Path: old.Path, Unstable: true}
			if bounded {
				gap.Time = max(old.time, e.time.Add(-lag))
			}
			gaps = append(gaps, gap)
		}
		if old.Intersect(e.Range) == e.Range {
			break
		}
	}
	return gaps
}

// pieces splits an entry into what is in its file, what has been copied, and what is not known.
func (e *codeEntry) pieces() (pieces []Mapping) {
	whole := Mapping{Range: e.Range, Time: e.time, Offset: e.Offset, Path: e.Path, Unstable: e.unstable || e.file == nil}
	if e.file != nil && e.file.version.of(e.file.File) != e.file.version {
		whole.Path, whole.Unstable = e.Path+" (since changed)", true
	} else if e.file != nil {
		whole.File, whole.BuildID = e.file.File, e.file.buildID
	}
	if e.unstable || len(e.pages) == 0 {
		return []Mapping{whole}
	}
	for page := e.Start; page < e.End; page += amd64.PageSize {
		piece := whole
		piece.Range, piece.Offset = arch.Span(page, amd64.PageSize), e.Offset+uint64(page-e.Start)
		if code, differs := e.pages[page]; differs {
			piece.Code, piece.Unstable = slices.Clip(code), code == nil
		}
		if n := len(pieces) - 1; n >= 0 && pieces[n].Unstable == piece.Unstable && (pieces[n].Code == nil) == (piece.Code == nil) {
			pieces[n].End, pieces[n].Code = piece.End, append(pieces[n].Code, piece.Code...)
		} else {
			pieces = append(pieces, piece)
		}
	}
	return pieces
}

// rangeSet is ranges in order, none of which touches another.
type rangeSet []arch.Range

// from returns the ranges that end after addr.
func (s rangeSet) from(addr arch.Addr) rangeSet {
	return s[sort.Search(len(s), func(i int) bool { return s[i].End > addr }):]
}

func (s rangeSet) overlaps(r arch.Range) bool {
	rest := s.from(r.Start)
	return len(rest) > 0 && rest[0].Start < r.End
}

func (s rangeSet) covers(r arch.Range) bool {
	rest := s.from(r.Start)
	return len(rest) > 0 && rest[0].Start <= r.Start && r.End <= rest[0].End
}

func (s *rangeSet) add(r arch.Range) {
	first := sort.Search(len(*s), func(i int) bool { return (*s)[i].End >= r.Start })
	last := first
	for ; last < len(*s) && (*s)[last].Start <= r.End; last++ {
		r = arch.Range{Start: min(r.Start, (*s)[last].Start), End: max(r.End, (*s)[last].End)}
	}
	*s = slices.Replace(*s, first, last, r)
}
