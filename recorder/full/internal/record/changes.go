//go:build amd64

package record

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// changeFinder notices when a file that the history keeps changes, or is about to. It is an object from then on.
type changeFinder struct {
	*addressSpace
	log         *eventWriter
	sink        *sink
	budget      *budget
	descriptors *descriptorTable
	past        Past
	// data are the files that are looked at in turn, at system calls.
	data []*mappedFile
	// exits is how many frequent calls may go by the stub just so that it can look around, as of exitsAt.
	exits   int64
	exitsAt time.Time
}

// fileScope says which files to check, and how.
type fileScope uint8

const (
	dataFiles fileScope = iota // a few that are not the system's
	allFiles
	everyByte
)

const (
	filesPerCall = 4
	// Up to this size, a file or all objects together are compared at each call.
	cheapToCompare = 64 << 10
	// Even on a busy machine an exit takes a small part of exitInterval.
	exitInterval = 20 * time.Millisecond
	maxExits     = 256
)

// noteRun precedes running instructions, which may read any mapped file.
func (f *changeFinder) noteRun() { f.runs++ }

// follow takes a file that is about to be mapped.
func (f *changeFinder) follow(file *space.File) {
	if f.mapped.find(file.Inode, file.ID) == nil {
		mapped := &mappedFile{File: file, checked: f.now(), compared: f.now(), mappedAt: f.now()}
		f.mapped.add(mapped)
		f.data = append(f.data, mapped)
	}
}

// sweepIfCheap follows each call that the stub has logged. It finds a process that had an object mapped before the program did.
func (f *changeFinder) sweepIfCheap() error {
	if f.objects.files == 0 || f.objects.keptBytes > cheapToCompare || len(f.objects.byInode) > filesPerCall {
		return nil
	}
	return f.log.logExternalWrites()
}

// wantsCalls reports whether frequent calls are to exit too. It is by a call that a program learns
// that another process has written, so a look after each finds the write before the program reads it.
func (f *changeFinder) wantsCalls(audits *auditor) bool {
	for len(f.data) > 0 && !f.data[len(f.data)-1].isData() {
		f.data = f.data[:len(f.data)-1]
	}
	if len(f.data) == 0 && f.objects.hidden+f.objects.watched == 0 && !f.expectsWrites && audits.opens == nil {
		return false
	}
	if earned := int64(time.Since(f.exitsAt) / exitInterval); earned > 0 {
		f.exits, f.exitsAt = min(f.exits+earned, maxExits), time.Now()
	}
	return f.exits > 0
}

// noteCall follows each exit for a call.
func (f *changeFinder) noteCall() { f.exits = max(f.exits-1, 0) }

func (file *mappedFile) isData() bool { return !file.System && file.Held() && !file.Changed() }

// inTurn returns the next few data files.
func (f *changeFinder) inTurn() (files []*mappedFile) {
	for len(f.data) > 0 && len(files) < filesPerCall {
		if f.data[0].isData() {
			files = append(files, f.data[0])
		}
		f.data = f.data[1:]
	}
	f.data = append(f.data, files...)
	return files
}

// check looks for mapped files that have changed. The error is a historyBreak if the history is not true for that.
func (f *changeFinder) check(scope fileScope) error {
	if scope == dataFiles {
		return f.checkEach(f.inTurn(), scope)
	}
	return f.checkEach(f.mapped.all(), scope)
}

// checkWithin is check of every byte of the files that are to lose their last mappings with r.
func (f *changeFinder) checkWithin(r arch.Range) error {
	within := map[*mappedFile]int64{}
	var last []*mappedFile
	for m := range f.Space.Within(r) {
		if file := f.mapped.find(m.Inode, m.File); file != nil {
			within[file] += int64(m.Len())
		}
	}
	for file, bytes := range within {
		if bytes >= file.bytes || file.Differs() {
			last = append(last, file)
		}
	}
	return f.checkEach(last, everyByte)
}

func (f *changeFinder) checkEach(files []*mappedFile, scope fileScope) (broken error) {
	for _, file := range files {
		since := file.checked
		compares := scope == everyByte && file.compared.runs != f.runs || scope == dataFiles && file.Size() <= cheapToCompare
		if compares && !file.Differs() {
			since = file.compared
		}
		since, file.checked = f.sinceGap(since), f.now()
		if compares {
			file.compared = f.now()
		}
		if !file.Check(compares) {
			continue
		}
		record := f.log.edit()
		var changed, doubted []arch.Range
		if since.runs != f.runs {
			changed = f.changedIn(file)
			doubted = f.doubtedIn(file, changed)
		}
		if err := f.judge(file, changed, since); err != nil {
			broken = earlierBreak(broken, err)
		}
		for _, r := range doubted {
			record = f.log.withDoubt(record, r, since.at.Tick)
		}
		if err := f.log.commitEdit(f.withObject(record, file.Inode)); err != nil {
			return err
		}
	}
	return broken
}

// earlierBreak returns that of two dated breaks which leaves less of the history. The first may be nil.
func earlierBreak(first, second error) error {
	if dated, ok := errors.AsType[datedBreak](first); ok {
		return brokenSince(dated.sound, second)
	}
	return second
}

// changedIn returns the memory that shows what has changed in a file.
func (a *addressSpace) changedIn(file *mappedFile) (changed []arch.Range) {
	from, to := file.Difference()
	for _, m := range a.fixedViews(file.Inode) {
		if r := viewed(m, from, to-from); m.File == file.ID && r.Len() > 0 {
			changed = append(changed, r)
		}
	}
	return changed
}

// doubtedIn returns the memory that may have been otherwise for a while. Whoever has changed
// a data file may have changed any of it, and put that back.
func (a *addressSpace) doubtedIn(file *mappedFile, changed []arch.Range) (doubted []arch.Range) {
	if file.System || !file.Changed() {
		return changed
	}
	for _, m := range a.fixedViews(file.Inode) {
		doubted = append(doubted, m.Range)
	}
	return doubted
}

// judge returns a historyBreak if the history is untrue because memory has changed with a file.
func (f *changeFinder) judge(file *mappedFile, changed []arch.Range, since look) error {
	isCode := func(r arch.Range) bool { return f.Space.Any(r, space.Mapping.Executable) }
	switch {
	case file.Lost() && !f.sink.begun():
		return brokenSince(file.mappedAt.at, historyBreak(fmt.Sprintf("mapped %q, which has changed and was too large to keep", file.Name)))
	case len(changed) > 0 && (slices.ContainsFunc(changed, isCode) || !f.past.Untouched(since.at.Position, f.Position(), changed)):
		return brokenSince(since.at, changedWhileMapped(file.Name))
	case !file.Kept(): // the last checkpoint is of no more use
		f.budget.interval = 0
	}
	return nil
}

// fixedViews returns the mappings of a file that are not externally writable.
func (a *addressSpace) fixedViews(inode space.Inode) (views []space.Mapping) {
	if len(a.mapped.byInode[inode]) == 0 {
		return nil
	}
	for m := range a.Space.Within(cpu.Everything) {
		if m.Inode == inode && m.File != space.NoFile && !m.Has(space.ExternallyWritable) {
			views = append(views, m)
		}
	}
	return views
}

// withObject has accesses to a file's mappings logged from here on.
func (f *changeFinder) withObject(record eventlog.Record, inode space.Inode) eventlog.Record {
	views := f.fixedViews(inode)
	i := slices.IndexFunc(f.mapped.byInode[inode], (*mappedFile).Held)
	if len(views) == 0 || i < 0 {
		return record
	}
	path := f.mapped.byInode[inode][i].Path()
	stat := unix.Stat_t{Dev: inode.Device, Ino: inode.Number}
	_ = unix.Stat(path, &stat) // if it cannot be examined, it shows nothing
	o := f.objectOf(path, &stat, !f.descriptors.isPrivate(inode))
	_, writes := f.descriptors.writers[inode]
	o.writable = o.writable || writes
	for _, m := range views {
		record = f.log.withChange(record, space.FlagChange(space.Flag, m.Range, o.flags(m)))
	}
	return f.log.withFlags(record, o)
}

// objectOf returns the object of the file at path.
func (f *changeFinder) objectOf(path string, stat *unix.Stat_t, exposed bool) *object {
	inode := space.InodeOf(stat)
	o := f.objects.byInode[inode]
	if o == nil {
		o = &object{inode: inode, isFile: true, exposed: exposed}
		if !exposed && stat.Nlink > 0 { // without a name, others have only /proc to find it by
			o.watch = f.objects.notices.Watch(path, inode)
			name, _ := os.Readlink(path) // without it, the device has to match
			o.exposed = o.watch == nil || f.hasOutsider(stat, name, f.descriptors.isPrivate(inode))
		}
		f.objects.insert(o)
		f.Cache.Calls.InterceptAll(true)
	}
	o.size = uint64(stat.Size)
	return o
}
