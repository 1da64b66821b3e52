//go:build amd64

package tracefile

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/fips140"
	"crypto/rand"
	"slices"
	"sync"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// chunkSize is the unit in which like contents are recognised.
const chunkSize = 64 << 10

var zeroChunk [chunkSize]byte

// Store writes the contents of files and of memory. A chunk is written only the first time that
// its hash is seen, in whichever file or part, and never if it is all zeros. Any goroutine may use a
// Store, which leaves the hashing to the Writer's.
type Store struct {
	out     *recfile.Writer
	adding  sync.Mutex // guards open and last
	open    *bundle    // or nil
	last    recfile.Stream
	buffers sync.Pool
	copies  map[space.CopyID]stored

	hasher cipher.AEAD
	mu     sync.Mutex
	known  map[chunkHash]extent
}

// chunkHash is a GMAC under a key that never leaves the process, so that no contents can be made to collide.
// It is several times as fast as SHA-256.
type chunkHash [16]byte

func newHasher() cipher.AEAD {
	key := make([]byte, aes.BlockSize)
	_, _ = rand.Read(key)          // it never fails
	block, _ := aes.NewCipher(key) // nor do these, with such a key
	var hasher cipher.AEAD
	fips140.WithoutEnforcement(func() { hasher, _ = cipher.NewGCM(block) }) // it protects no secret
	return hasher
}

func (s *Store) hash(chunk []byte) chunkHash {
	return chunkHash(s.hasher.Seal(nil, zeroChunk[:s.hasher.NonceSize()], nil, chunk))
}

// bundle is the chunks that may go into one Content section.
type bundle struct {
	stream recfile.Stream
	data   *[]byte
	// chunks have only their sizes until placed is closed.
	chunks []extent
	placed chan struct{}
}

// stored is contents that have been given to a Store.
type stored []chunkRef

type chunkRef struct {
	bundle *bundle
	index  int
}

// NewStore returns that of a file.
func NewStore(out *recfile.Writer) *Store {
	s := &Store{out: out, hasher: newHasher(), known: map[chunkHash]extent{}, copies: map[space.CopyID]stored{}}
	s.buffers.New = func() any { return new(make([]byte, 0, SectionSize)) }
	return s
}

// add appends a copy of data to contents.
func (s *Store) add(contents stored, data []byte) stored {
	s.adding.Lock()
	defer s.adding.Unlock()
	for len(data) > 0 {
		size := min(len(data), chunkSize)
		if s.open != nil && len(*s.open.data)+size > SectionSize {
			s.queueOpen()
		}
		if s.open == nil {
			s.last++
			s.open = &bundle{stream: s.last, data: s.buffers.Get().(*[]byte), placed: make(chan struct{})}
		}
		b := s.open
		contents = append(contents, chunkRef{b, len(b.chunks)})
		b.chunks = append(b.chunks, extent{size: int64(size)})
		*b.data = append(*b.data, data[:size]...)
		data = data[size:]
	}
	return contents
}

// flush must come before any section that names what has been added.
func (s *Store) flush() {
	s.adding.Lock()
	defer s.adding.Unlock()
	s.queueOpen()
}

func (s *Store) queueOpen() {
	if b := s.open; b != nil {
		s.open = nil
		s.out.Add(recfile.Content, b.stream, func(e *recfile.Encoder) {
			s.encodeBundle(e, b, *b.data)
			*b.data = (*b.data)[:0]
			s.buffers.Put(b.data)
			b.data = nil
		})
	}
}

// addLoan appends a section's worth to contents, without reading it yet.
func (s *Store) addLoan(contents stored, loan space.Loan) stored {
	s.adding.Lock()
	defer s.adding.Unlock()
	s.queueOpen()
	s.last++
	b := &bundle{stream: s.last, placed: make(chan struct{})}
	for left := loan.Size(); left > 0; left -= chunkSize {
		contents = append(contents, chunkRef{b, len(b.chunks)})
		b.chunks = append(b.chunks, extent{size: int64(min(left, chunkSize))})
	}
	s.out.Add(recfile.Content, b.stream, func(e *recfile.Encoder) {
		loan.Read(func(data []byte, err error) {
			if err != nil {
				s.out.Fail(err)
			}
			s.encodeBundle(e, b, data)
		})
	})
	return contents
}

func (s *Store) encodeBundle(e *recfile.Encoder, b *bundle, rest []byte) {
	*e = slices.Grow(*e, len(rest))
	for i, c := range b.chunks {
		chunk := rest[:c.size]
		rest = rest[c.size:]
		if bytes.Equal(chunk, zeroChunk[:c.size]) {
			continue
		}
		here := extent{stream: b.stream, offset: int64(len(*e)), size: c.size}
		b.chunks[i] = s.place(s.hash(chunk), here)
		if b.chunks[i] == here {
			*e = append(*e, chunk...)
		}
	}
	close(b.placed)
}

// place returns where a chunk is, which is here unless that has it already or an earlier section does.
// Sections are encoded in parallel, and a file that is cut short may lack the later ones.
func (s *Store) place(hash chunkHash, here extent) extent {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known, ok := s.known[hash]; ok && known.stream <= here.stream {
		return known
	}
	s.known[hash] = here
	return here
}

// encode waits for bundles that were queued before its own section, and so are being encoded already.
func (contents stored) encode(e *recfile.Encoder) {
	var extents []extent
	for _, ref := range contents {
		<-ref.bundle.placed
		next := ref.bundle.chunks[ref.index]
		if last := len(extents) - 1; last >= 0 && extents[last].continuesAs(next) {
			extents[last].size += next.size
		} else {
			extents = append(extents, next)
		}
	}
	e.Number(uint64(len(extents)))
	for _, x := range extents {
		e.Number(uint64(x.stream), uint64(x.offset), uint64(x.size))
	}
}

// Has reports whether the contents of a file have been written. Only WriteFile's goroutine may call it.
func (s *Store) Has(file *space.File) bool {
	_, known := s.copies[file.CopyID()]
	return known
}

// addFile reads a file, unless it has had the same copy of it before.
func (s *Store) addFile(file *space.File) (stored, error) {
	contents, known := s.copies[file.CopyID()]
	if known {
		return contents, nil
	}
	for _, loan := range file.Lend(SectionSize) {
		contents = s.addLoan(contents, loan)
	}
	err := s.out.Err()
	if contents == nil {
		err = file.Contents(0, file.Size(), func(_ uint64, data []byte) error {
			contents = s.add(contents, data)
			return s.out.Err()
		})
	}
	s.flush()
	if err == nil && file.CopyID() != 0 {
		s.copies[file.CopyID()] = contents
	}
	return contents, err
}

// WriteFile writes a part's FileName section. Only one goroutine may call it.
func (s *Store) WriteFile(part recfile.Stream, file *space.File, companions recfile.Stream) error {
	contents, err := s.addFile(file)
	if err != nil {
		return err
	}
	id, name := file.ID, file.Name
	s.out.Add(recfile.FileName, part, func(e *recfile.Encoder) {
		e.Number(uint64(id))
		e.Text(name)
		contents.encode(e)
		e.Number(uint64(companions))
	})
	return nil
}

// WriteLargeEvent writes an Events section with one event, whose bytes are never all copied at once.
// batch has no Records.
func (s *Store) WriteLargeEvent(part recfile.Stream, batch Batch, event eventlog.Record) {
	const leastStored = 512
	small := eventlog.New(*event.Header())
	for effect := range event.Effects() {
		if effect.Tag == eventlog.Memory && len(effect.Data) >= leastStored {
			batch.stored = append(batch.stored, s.add(nil, effect.Data))
			effect.Tag, effect.Data = storedMemory, nil
		}
		small = small.With(effect.Tag, effect.Addr, effect.Data)
	}
	s.flush()
	batch.Records = small
	s.out.Add(recfile.Events, part, batch.Encode)
}

// ImageWriter writes a part's Pages sections, or the SnapshotPages of one snapshot.
type ImageWriter struct {
	store *Store
	part  recfile.Stream
	// snapshot is its tick, or 0.
	snapshot recorder.Tick
	// run is the pages from start on that the store has yet to get. It lies within one aligned chunk, so that a fork's runs are its parent's.
	start arch.Addr
	run   []byte
	runs  []storedRun
}

type storedRun struct {
	start    arch.Addr
	contents stored
}

// NewImage starts the memory of a part's beginning.
func (s *Store) NewImage(part recfile.Stream) *ImageWriter { return &ImageWriter{store: s, part: part} }

// Add takes a copy of a page.
func (w *ImageWriter) Add(addr arch.Addr, page []byte) {
	const runsInSection = 4096
	if addr != w.start+arch.Addr(len(w.run)) || addr%chunkSize == 0 {
		w.endRun()
		w.start = addr
	}
	if len(w.runs) == runsInSection {
		w.Flush()
	}
	w.run = append(w.run, page...)
}

func (w *ImageWriter) endRun() {
	if len(w.run) > 0 {
		w.runs = append(w.runs, storedRun{w.start, w.store.add(nil, w.run)})
		w.start, w.run = w.start+arch.Addr(len(w.run)), w.run[:0]
	}
}

// Flush writes the pages that have been added.
func (w *ImageWriter) Flush() {
	w.endRun()
	w.store.flush()
	runs := w.runs
	w.runs = nil
	kind := recfile.Pages
	if w.snapshot != 0 {
		kind = recfile.SnapshotPages
	}
	w.store.out.Add(kind, w.part, func(e *recfile.Encoder) {
		if kind == recfile.SnapshotPages {
			e.Number(uint64(w.snapshot))
		}
		for _, run := range runs {
			e.Number(uint64(run.start))
			run.contents.encode(e)
		}
	})
}
