// Package output writes what backstep makes without harm to the user's files or processes.
//
// A File is an output that the user has named. It never overwrites an input, and can leave an older
// file in place until the new one is whole. A Spool stands between a writer and a reader that may
// stall, and a Log is a stream of messages that may be lost rather than waited for.
package output

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// Standard is the name of standard output.
const Standard = "-"

// Options say what an output must leave alone.
type Options struct {
	Inputs Inputs
	// Whole is for data that is no use in part, or mixed with other output. It is private to the user,
	// and is written beside an older file until it is complete.
	Whole bool
	// StdoutInUse says that something else will write to our standard output.
	StdoutInUse bool
	// Attached says that an attached process waits while Write does. A stall then makes the output fail.
	Attached bool
	Ending   Ending
}

// File is an output. Open checks it, Begin precedes the first Write, and Close or Discard ends it.
type File struct {
	file *os.File // nil until Begin, for a regular file that is written in place
	// name is what the user called it, and path where its symbolic links lead.
	name, path string
	// partial is where the data is until it can have its path.
	partial string
	// Stream marks a pipe, a device or an inherited descriptor, where nothing can be taken back.
	Stream bool
	spool  *Spool // or nil
	// early is how many more bytes are sent to the disk as soon as they are written.
	early int
}

// A rename over an older file waits until the new one is on its way to the disk, which is much of a short run. So that
// begins early, but only for so many bytes, or a slow disk would hold up a long run.
const mostEarly = 64 << 20

// Open changes no file that exists. For a FIFO it waits until there is a reader, or backstep is to end.
func Open(name string, options Options) (*File, error) {
	path, isDescriptor := resolve(name)
	f := &File{name: name, path: path}
	existing, err := os.Stat(path)
	if name == Standard {
		f.path = ""
		existing, err = os.Stdout.Stat()
	}
	if err == nil {
		err = f.openExisting(existing, isDescriptor, options)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err == nil && options.Whole && !f.Stream {
		err = f.createPartial()
		if existing != nil {
			f.early = mostEarly
		}
	}
	if err != nil {
		return nil, f.explain(err)
	}
	if options.Attached {
		f.spool = NewSpool(writerFunc(f.write), Attached(f.Stream, options.Ending))
	} else if f.Stream {
		f.spool = NewSpool(writerFunc(f.write), SpoolOptions{Ending: options.Ending})
	}
	return f, nil
}

// resolve follows symbolic links, even to nothing, but for the kind in /proc that stands for a descriptor.
func resolve(name string) (path string, isDescriptor bool) {
	const mostLinks = 40
	path = name
	for range mostLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		dir, _ := filepath.Split(path)
		var system unix.Statfs_t
		if unix.Statfs(dir+".", &system) == nil && system.Type == unix.PROC_SUPER_MAGIC {
			return path, true
		}
		path = target
		if !filepath.IsAbs(target) {
			path = dir + target // Join would take out a .. that follows a link
		}
	}
	return path, false
}

func (f *File) openExisting(existing fs.FileInfo, isDescriptor bool, options Options) (err error) {
	standard := standardStream(existing)
	isDescriptor = isDescriptor || standard != nil
	if what := options.Inputs.find(f.path, existing, isDescriptor); what != "" {
		return fmt.Errorf("that would overwrite %s: name another file", what)
	}
	if options.Whole {
		if err := checkUnshared(existing, options.StdoutInUse); err != nil {
			return err
		}
	}
	f.Stream = isDescriptor || !existing.Mode().IsRegular()
	switch {
	case standard != nil:
		f.file, err = duplicate(standard)
	case existing.Mode()&fs.ModeNamedPipe != 0:
		f.file, err = awaitReader(f.path, options.Ending)
	case f.Stream:
		f.file, err = os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|unix.O_NOCTTY, 0)
	}
	return err
}

func is(info fs.FileInfo, file *os.File) bool {
	other, err := file.Stat()
	return err == nil && os.SameFile(info, other)
}

func isNull(info fs.FileInfo) bool { return isAt(info, os.DevNull) }

func isAt(info fs.FileInfo, path string) bool {
	other, err := os.Stat(path)
	return err == nil && os.SameFile(info, other)
}

// standardStream returns the one that leads to a file, or nil. Opening it again would lose its position, or fail.
func standardStream(info fs.FileInfo) *os.File {
	for _, stream := range []*os.File{os.Stdout, os.Stderr} {
		if is(info, stream) {
			return stream
		}
	}
	return nil
}

func checkUnshared(info fs.FileInfo, stdoutInUse bool) error {
	switch {
	case isNull(info):
	case is(info, os.Stderr):
		return errors.New("messages go there too, and would be mixed in: name a file, or redirect standard error")
	case is(info, os.Stdout) && stdoutInUse:
		return errors.New("the program's output goes there too, and would be mixed in: name a file, or another pipe such as >(COMMAND)")
	}
	return nil
}

func duplicate(stream *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(stream.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), stream.Name()), nil
}

func awaitReader(path string, ending Ending) (*os.File, error) {
	var file *os.File
	opened := make(chan error, 1)
	go func() {
		var err error
		file, err = os.OpenFile(path, os.O_WRONLY, 0)
		opened <- err
	}()
	for !ending.asked() {
		select {
		case err := <-opened:
			return file, err
		case <-time.After(pollInterval):
		}
	}
	return nil, errors.New("interrupted while it had no reader")
}

// createPartial takes the first free name of PATH.part, PATH.2.part and so on.
func (f *File) createPartial() (err error) {
	const longestStem = unix.NAME_MAX - len(".1000000.part")
	dir, stem := filepath.Split(f.path)
	stem = dir + stem[:min(len(stem), longestStem)]
	f.partial = stem + ".part"
	for n := 2; ; n++ {
		f.file, err = os.OpenFile(f.partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if !errors.Is(err, fs.ErrExist) {
			return err
		}
		f.partial = fmt.Sprintf("%s.%d.part", stem, n)
	}
}

func (f *File) explain(err error) error {
	return fmt.Errorf("cannot create %s: %w", f.name, cause(err))
}

// cause drops the name from an error, which may not be the one that the user gave.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// Begin says that the output is wanted. A Whole one takes its path now only if that costs no older file,
// and may be written before.
func (f *File) Begin() (err error) {
	if f.file == nil {
		f.file, err = os.Create(f.path)
		if err != nil {
			return f.explain(err)
		}
	}
	if older, err := os.Stat(f.path); err != nil || older.Size() == 0 {
		_ = f.rename() // Close tries again, and reports
	}
	return nil
}

func (f *File) rename() error {
	if f.partial == "" {
		return nil
	}
	if err := unix.Rename(f.partial, f.path); err != nil {
		return fmt.Errorf("cannot replace %s, so the new one is %s: %w", f.name, f.partial, err)
	}
	f.partial = ""
	return nil
}

func (f *File) Write(data []byte) (int, error) {
	if f.spool != nil {
		return f.spool.Write(data)
	}
	return f.write(data)
}

// Flush waits until all is written, and returns the first failure that Write has not seen.
func (f *File) Flush() error {
	if f.spool == nil {
		return nil
	}
	return f.spool.Flush()
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(data []byte) (int, error) { return w(data) }

// write leaves the last of a disk to the program, whose own writes must not fail because of ours.
func (f *File) write(data []byte) (int, error) {
	const mostReserved, reservedShare = 64 << 20, 32
	var disk unix.Statfs_t
	if !f.Stream && unix.Fstatfs(int(f.file.Fd()), &disk) == nil && disk.Blocks > 0 {
		if unit := uint64(disk.Bsize); disk.Bavail*unit < uint64(len(data))+min(mostReserved, disk.Blocks*unit/reservedShare) {
			return 0, fmt.Errorf("the disk is all but full (%w)", unix.ENOSPC)
		}
	}
	n, err := f.file.Write(data)
	const worthSending = 256 << 10
	if f.early > 0 && n >= worthSending {
		f.early -= n
		_ = unix.SyncFileRange(int(f.file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE) // else the rename does it
	}
	return n, cause(err)
}

// Close lets a complete, flushed output replace the older file. An incomplete one stays beside it, unless it is empty.
func (f *File) Close(complete bool) error {
	if f.file == nil {
		return nil
	}
	if info, err := f.file.Stat(); !complete && err == nil && info.Size() == 0 {
		return f.Discard()
	}
	if err := f.file.Close(); err != nil || !complete {
		return cause(err)
	}
	return f.rename()
}

// Discard ends an output that is not wanted, and removes it unless it has its path.
func (f *File) Discard() error {
	err := cause(f.file.Close())
	if f.partial != "" {
		err = errors.Join(err, os.Remove(f.partial))
	}
	return err
}

// Log returns a log that writes to a file that has begun.
func (f *File) Log() *Log { return NewLog(f.file) }

// Name is where the data is: what the user asked for, or the file beside that.
func (f *File) Name() string {
	if f.partial != "" {
		return f.partial
	}
	return f.name
}

// WriteFile writes a Whole output at once, or else leaves no part of it.
func WriteFile(name string, data []byte, options Options) error {
	options.Whole = true
	f, err := Open(name, options)
	if err != nil {
		return err
	}
	if _, err := f.Write(data); err != nil {
		return errors.Join(fmt.Errorf("cannot write %s: %w", name, err), f.Discard())
	}
	return f.Close(true)
}
