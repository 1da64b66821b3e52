package recfile

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
)

// Writer encodes, compresses and writes sections on goroutines of its own, in the order in
// which they were added. Any goroutine may add one. After a failure it drops the rest.
type Writer struct {
	out     io.Writer
	offset  int64
	failure atomic.Pointer[error]

	compressor *zstd.Encoder
	mu         sync.Mutex // keeps the two queues in the same order
	sections   int
	toPack     chan *job
	toWrite    chan *job
	spare      chan []byte // for blocks
	workers    sync.WaitGroup
}

// job is a section on its way to the file.
type job struct {
	kind   Kind
	stream Stream
	encode func(*Encoder)
	blocks []byte // whose headers lack their last checksum
	packed chan struct{}
}

// backlog is how many sections may wait before Add does.
const backlog = 24

// NewWriter starts a file.
func NewWriter(out io.Writer) *Writer {
	packers := min(max(runtime.GOMAXPROCS(0)-1, 1), 4)
	w := &Writer{out: out, toPack: make(chan *job, backlog), toWrite: make(chan *job, backlog), spare: make(chan []byte, backlog)}
	w.compressor = newCompressor(packers)
	w.write(binary.LittleEndian.AppendUint32([]byte(magic), Version))
	for range packers {
		w.workers.Go(w.packAll)
	}
	w.workers.Go(w.writeAll)
	return w
}

// Add queues a section. encode is called later, on another goroutine, once those of earlier sections have begun.
func (w *Writer) Add(kind Kind, stream Stream, encode func(*Encoder)) {
	if w.Err() != nil {
		return
	}
	j := &job{kind: kind, stream: stream, encode: encode, packed: make(chan struct{}, 1)}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sections++
	if w.sections > MaxSections {
		w.Fail(fmt.Errorf("a recording can have no more than %d sections", MaxSections))
	}
	w.toWrite <- j
	w.toPack <- j
}

// Err returns why nothing more is being written.
func (w *Writer) Err() error {
	if failure := w.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Fail stops the writing, and leaves the file cut short.
func (w *Writer) Fail(cause error) { w.failure.CompareAndSwap(nil, &cause) }

// Close marks the file as whole, and waits until all is written.
func (w *Writer) Close() error {
	w.Add(Close, 0, func(*Encoder) {})
	close(w.toPack)
	close(w.toWrite)
	w.workers.Wait()
	return w.Err()
}

func (w *Writer) packAll() {
	var raw Encoder
	for j := range w.toPack {
		select {
		case j.blocks = <-w.spare:
		default:
		}
		if cap(raw) > 2*MaxBlock {
			raw = nil
		}
		raw = raw[:0]
		j.encode(&raw)
		for rest := []byte(raw); len(rest) > 0 || len(j.blocks) == 0; {
			data := rest[:min(len(rest), MaxBlock)]
			rest = rest[len(data):]
			w.pack(j, data, len(rest) > 0)
		}
		j.packed <- struct{}{}
	}
}

func (w *Writer) pack(j *job, data []byte, more bool) {
	header := blockHeader{Kind: j.kind, Stream: j.stream, Size: uint32(len(data))}
	start := len(j.blocks) + blockHeaderSize
	j.blocks, header.Flags = compress(append(j.blocks, make([]byte, blockHeaderSize)...), data, w.compressor, len(w.toPack))
	if more {
		header.Flags |= continued
	}
	header.Stored, header.Sum = uint32(len(j.blocks)-start), crc32.Checksum(j.blocks[start:], castagnoli)
	_, _ = binary.Encode(j.blocks[start-blockHeaderSize:], binary.LittleEndian, header) // there is room
}

func (w *Writer) writeAll() {
	for j := range w.toWrite {
		<-j.packed
		for at := 0; at < len(j.blocks); {
			fields := j.blocks[at:][:blockHeaderSize-4]
			binary.LittleEndian.PutUint32(j.blocks[at+len(fields):], headerSum(fields, w.offset+int64(at)))
			at += blockHeaderSize + int(decodeHeader(fields).Stored)
		}
		w.write(j.blocks)
		if cap(j.blocks) <= 2*MaxBlock && len(w.spare) < cap(w.spare) {
			w.spare <- j.blocks[:0]
		}
	}
}

func (w *Writer) write(data []byte) {
	if w.Err() != nil {
		return
	}
	if _, err := w.out.Write(data); err != nil {
		w.Fail(err)
	}
	w.offset += int64(len(data))
}
