//go:build amd64

package tracefile

import (
	"crypto/sha256"
	"errors"
	"io"
	"math"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// The flags of a companion.
const (
	hasContents = 1 << iota
	isNewer
)

// CompanionWriter writes a Companions section. It may have a goroutine of its own.
type CompanionWriter struct {
	store   *Store
	stream  recfile.Stream
	entries []storedCompanion
}

type storedCompanion struct {
	recorder.Companion
	contents stored // or nil
}

// NewCompanions starts the section that has a stream.
func (s *Store) NewCompanions(stream recfile.Stream) *CompanionWriter {
	return &CompanionWriter{store: s, stream: stream}
}

// Add reads a companion, and fills in its size and hash. It has at most one section
// in the Writer's queue, so that a recorded program's events do not wait behind it.
func (w *CompanionWriter) Add(c recorder.Companion, from io.Reader, embed bool) error {
	entry, hash, buffer := storedCompanion{Companion: c}, sha256.New(), make([]byte, chunkSize)
	for {
		n, err := io.ReadFull(from, buffer)
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		if n == 0 {
			break
		}
		hash.Write(buffer[:n])
		entry.Size += int64(n)
		if !embed {
			continue
		}
		entry.contents = w.store.add(entry.contents, buffer[:n])
		if last := len(entry.contents) - 1; last > 0 && entry.contents[last-1].bundle != entry.contents[last].bundle && w.store.out.Err() == nil {
			<-entry.contents[last-1].bundle.placed
		}
	}
	hash.Sum(entry.Hash[:0])
	w.entries = append(w.entries, entry)
	return w.store.out.Err()
}

// AddName adds a companion that has no file.
func (w *CompanionWriter) AddName(c symbols.Companion) {
	w.entries = append(w.entries, storedCompanion{Companion: recorder.Companion{Companion: c}})
}

// Close writes the section.
func (w *CompanionWriter) Close() {
	if len(w.entries) == 0 {
		return
	}
	w.store.flush()
	w.store.out.Add(recfile.Companions, w.stream, func(e *recfile.Encoder) {
		for _, c := range w.entries {
			c.encode(e)
		}
	})
}

func (c *storedCompanion) encode(e *recfile.Encoder) {
	flags := uint64(0)
	if c.contents != nil {
		flags |= hasContents
	}
	if c.Newer {
		flags |= isNewer
	}
	e.Number(uint64(c.Kind), flags, uint64(c.Size))
	e.Text(c.Name)
	e.Text(c.Path)
	e.Bytes(c.BuildID)
	e.Bytes(c.Hash[:])
	c.contents.encode(e)
}

// Companions returns what has been kept for a mapped file. A recording that was cut short may have none.
func (f *File) Companions() (all []recorder.Companion, err error) {
	section, found := f.recording.companions[f.companions]
	if !found {
		return nil, nil
	}
	err = f.recording.file.Decode(section, maxDescription, func(d *recfile.Decoder) {
		for d.More() && d.Err() == nil {
			all = append(all, f.recording.decodeCompanion(d))
		}
	})
	return all, err
}

func (r *Recording) decodeCompanion(d *recfile.Decoder) (c recorder.Companion) {
	c.Kind = symbols.CompanionKind(d.AtMost(math.MaxUint8, "the kind of a companion"))
	flags := d.Number()
	c.Newer, c.Size = flags&isNewer != 0, int64(d.AtMost(recorder.MaxDebugFile, "a companion's size"))
	c.Name, c.Path, c.BuildID = d.Text(), d.Text(), []byte(d.Text())
	copy(c.Hash[:], d.Bytes())
	contents, whole := r.decodeContents(d, c.Size)
	if flags&hasContents == 0 {
		return c
	}
	if !whole || contents.Size != c.Size {
		d.Fail("the contents of %q are missing", c.Name)
	}
	c.Contents = io.NewSectionReader(&contents, 0, c.Size)
	return c
}
