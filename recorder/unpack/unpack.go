// Package unpack gives gdb the sources and debug files that a recording has kept.
//
// gdb fetches a file that a debug link names from the stub. The rest it reads only from its own machine, so they are
// written to a private directory, with a script that points gdb there. No name in a recording leads out of that
// directory, and nothing in it is trusted for auto-loading.
package unpack

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/recorder"
)

// Files is the companions of one part, ready for gdb.
type Files struct {
	binaries []recorder.Binary
	// patched has, by Inode, the binaries that gdb is to see otherwise than they were.
	patched map[uint64]*io.SectionReader
	// displaced are the names of the binaries that gdb is to know by others.
	displaced []string
	root      *os.Root // nil until something is written
	room      int64
	script    []string
	splits    int
}

// Unpack writes what gdb would not find, or would find changed, and says which sources differ.
// The Files can be used, and must be closed, even after an error.
func Unpack(binaries []recorder.Binary, say func(string)) (*Files, error) {
	f := &Files{binaries: binaries, patched: map[uint64]*io.SectionReader{}, room: recorder.MaxDebugFile + recorder.MaxAllSources}
	err := errors.Join(f.unpackSources(say), f.unpackDebugFiles())
	if len(f.script) > 0 {
		err = errors.Join(err, f.root.WriteFile(scriptName, []byte(strings.Join(f.script, "\n")+"\n"), 0o600))
	}
	return f, err
}

const scriptName = "setup.gdb"

// Script returns the path of the commands that gdb is to run before it connects, or "" if it needs none.
func (f *Files) Script() string {
	if len(f.script) == 0 {
		return ""
	}
	return path.Join(f.root.Name(), scriptName)
}

// Close removes the directory.
func (f *Files) Close() error {
	if f.root == nil {
		return nil
	}
	return errors.Join(f.root.Close(), os.RemoveAll(f.root.Name()))
}

// makeDirectory makes one under the private directory, and that too at first.
func (f *Files) makeDirectory(name string) error {
	if f.root == nil {
		dir, err := os.MkdirTemp("", "backstep-files-")
		if err != nil {
			return err
		}
		if !path.IsAbs(dir) || strings.ContainsAny(dir, ":\n") {
			return errors.Join(fmt.Errorf("gdb cannot search %q: set TMPDIR to a plain, absolute path", dir), os.Remove(dir))
		}
		f.root, err = os.OpenRoot(dir)
		if err != nil {
			return errors.Join(err, os.Remove(dir))
		}
	}
	return f.root.MkdirAll(name, 0o700)
}

// within returns where a name lies under dir, which no ".." in it can leave.
func within(dir, name string) string { return dir + path.Clean("/"+name) }

// write passes over a name that is taken. It leaves no part of a file.
func (f *Files) write(name string, contents *io.SectionReader) error {
	if contents.Size() > f.room {
		return errors.New("they are larger than any recording has")
	}
	if err := f.makeDirectory(path.Dir(name)); err != nil {
		return err
	}
	file, err := f.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
	if errors.Is(err, os.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	f.room -= contents.Size()
	_, err = io.Copy(file, io.NewSectionReader(contents, 0, contents.Size()))
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, f.root.Remove(name))
	}
	return nil
}

// state is how a file on this machine compares with a recording's.
type state uint8

const (
	same state = iota
	changed
	missing
)

func compare(c recorder.Companion, path string) state {
	file := symbols.OpenRegular(path)
	if file == nil {
		return missing
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil || info.Size() != c.Size || c.Size == 0 {
		return changed
	}
	hash := sha256.New()
	if _, err := io.CopyN(hash, file, c.Size); err != nil || !bytes.Equal(hash.Sum(nil), c.Hash[:]) {
		return changed
	}
	return same
}
