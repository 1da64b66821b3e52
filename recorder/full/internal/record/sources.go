//go:build amd64

package record

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// sourceKeeper copies the sources and debug files of the user's own programs and libraries into a recording.
// It takes one at a time, on other goroutines, so that no program waits.
type sourceKeeper struct {
	store  *tracefile.Store
	mode   recorder.Sources
	notify func(string)
	known  map[space.Stamp]recfile.Stream
	// last is closed when all so far are done.
	last chan struct{}
	// finishing is closed when the programs have ended, and abandoned when the recording is not wanted.
	finishing chan struct{}
	abandoned context.Context
	abandon   context.CancelFunc
}

func newSourceKeeper(store *tracefile.Store, mode recorder.Sources, notify func(string)) *sourceKeeper {
	k := &sourceKeeper{
		store: store, mode: mode, notify: notify, known: map[space.Stamp]recfile.Stream{},
		last: make(chan struct{}), finishing: make(chan struct{}),
	}
	k.abandoned, k.abandon = context.WithCancel(context.Background())
	close(k.last)
	return k
}

// of returns the stream of the Companions section that a process's mapped file is to get, or 0.
func (k *sourceKeeper) of(pid ptrace.TID, file *space.File) recfile.Stream {
	if stream, ok := k.known[file.Stamp()]; ok || space.IsSystemProgram(file.Name) || !isELF(file) {
		return stream
	}
	contents, release := file.Detach()
	if contents == nil {
		return 0
	}
	stream, before, done := recfile.Stream(len(k.known)+1), k.last, make(chan struct{})
	k.known[file.Stamp()], k.last = stream, done
	program := binaryFile{name: file.Name, stamp: file.Stamp(), contents: contents, root: foreignRoot(pid)}
	go func() {
		defer close(done)
		defer release()
		defer func() { _ = program.root.Close() }()
		<-before
		k.keep(stream, program)
	}()
	return stream
}

func isELF(file *space.File) (is bool) {
	_ = file.Contents(0, uint64(len(elf.ELFMAG)), func(_ uint64, data []byte) error { // one that cannot be read is not
		is = bytes.Equal(data, []byte(elf.ELFMAG))
		return nil
	})
	return is
}

// foreignRoot returns a process's root directory, or nil if that is ours.
func foreignRoot(pid ptrace.TID) *os.File {
	path := fmt.Sprintf("/proc/%d/root", pid)
	theirs, err := os.Stat(path)
	if ours, _ := os.Stat("/"); err != nil || os.SameFile(ours, theirs) {
		return nil
	}
	root, _ := os.Open(path) // then only ours is searched
	return root
}

// binaryFile is a mapped ELF file that any goroutine can read.
type binaryFile struct {
	name     string
	stamp    space.Stamp
	contents io.ReaderAt
	root     *os.File // or nil
}

// open looks in a container's root first. Its sources are as often outside.
func (b binaryFile) open(path string) *os.File {
	if b.root != nil {
		if file := symbols.OpenRegular(fmt.Sprintf("/proc/self/fd/%d/%s", b.root.Fd(), path)); file != nil {
			return file
		}
	}
	return symbols.OpenRegular(path)
}

func (k *sourceKeeper) keep(stream recfile.Stream, program binaryFile) {
	// Translation needs the spare core most while a program starts.
	const quickToRead, startUp = 8 << 20, 200 * time.Millisecond
	if program.stamp.Size > quickToRead {
		select {
		case <-k.finishing:
		case <-time.After(startUp):
		}
	}
	parsed, err := symbols.NewFile(program.name, program.contents)
	if err != nil || k.abandoned.Err() != nil {
		return
	}
	out, room := k.store.NewCompanions(stream), int64(recorder.MaxAllSources)
	defer out.Close()
	for found, file := range parsed.Companions(program.open) {
		if found.Kind == symbols.Directory {
			out.AddName(found)
			continue
		}
		info, err := file.Stat()
		isSource, limit := found.Kind == symbols.Source, int64(recorder.MaxDebugFile)
		if k.abandoned.Err() != nil {
			return
		}
		if err != nil || isSource && space.IsSystemProgram(found.Path) {
			continue
		}
		if isSource {
			limit = min(recorder.MaxSource, room)
		}
		if info.Size() > limit {
			k.notify(fmt.Sprintf("%s is too large to keep in the recording", found.Path))
			continue
		}
		c := recorder.Companion{Companion: found, Newer: isSource && info.ModTime().After(program.stamp.Modified())}
		if out.Add(c, io.NewSectionReader(file, 0, info.Size()), !isSource || k.mode != recorder.HashSources) == nil && isSource {
			room -= info.Size()
		}
	}
}

func (k *sourceKeeper) finish(wanted bool) {
	const patience = 2 * time.Second
	defer k.abandon()
	if !wanted {
		k.abandon()
	}
	close(k.finishing)
	select {
	case <-k.last:
	case <-time.After(patience):
		k.notify("still copying sources and debug information into the recording")
		<-k.last
	}
}
