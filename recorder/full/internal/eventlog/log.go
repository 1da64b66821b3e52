//go:build amd64

package eventlog

import (
	"fmt"
	"runtime"
	"sort"
	"sync"

	"golang.org/x/sys/unix"
)

// Cursor counts the bytes that were logged before a record.
type Cursor uint64

// After returns the cursor that follows a run of records at c.
func (c Cursor) After(records []byte) Cursor { return c + Cursor(len(records)) }

// MaxRecord is the size of the largest record.
const MaxRecord = 1<<32 - 8

const segmentSize = 2 << 20

// MaxSpare is the most memory that a Log keeps to use again.
const MaxSpare = 64 << 20

// Log keeps records outside Go's heap, so that what it drops is given back at once.
// The slices that it returns are valid until DropBefore passes them.
type Log struct {
	// Reuses keeps some of what is dropped, since new memory has to be cleared by the kernel.
	Reuses   bool
	spare    [][]byte
	segments []segment
	end      Cursor
	size     uint64
	// prepared is the size of the spare segment that prepareSpare has made, if any. Once preparing is done, that can be unmapped.
	prepared  uint64
	preparing sync.WaitGroup
}

type segment struct {
	start Cursor
	data  []byte
}

// End returns the cursor that the next record will have.
func (l *Log) End() Cursor { return l.end }

// Size returns the memory in use.
func (l *Log) Size() uint64 { return l.size + l.prepared }

// Append adds a run of whole records.
func (l *Log) Append(records []byte) error {
	if len(records) > MaxRecord {
		return fmt.Errorf("one event changed %d bytes, and the log's limit is %d", len(records), MaxRecord)
	}
	last := len(l.segments) - 1
	if last < 0 || cap(l.segments[last].data)-len(l.segments[last].data) < len(records) {
		size := max(len(records), segmentSize)
		data, err := l.allocate(size)
		if err != nil {
			return fmt.Errorf("allocate memory for the log: %w", err)
		}
		l.segments = append(l.segments, segment{l.end, data[:0]})
		l.size += uint64(size)
		last++
		l.prepareSpare()
	}
	l.segments[last].data = append(l.segments[last].data, records...)
	l.end += Cursor(len(records))
	return nil
}

// prepareSpare has another core fault in the next segment of a log that keeps growing, so that the program need not wait for that.
func (l *Log) prepareSpare() {
	if len(l.spare) > 0 || l.end < segmentSize/2 || runtime.NumCPU() == 1 {
		return
	}
	if data, err := l.allocate(segmentSize); err == nil { // else Append fails in its turn
		l.spare, l.prepared = append(l.spare, data), segmentSize
		l.preparing.Go(func() { _ = unix.Madvise(data, unix.MADV_POPULATE_WRITE) }) // since Linux 5.14
	}
}

func (l *Log) allocate(size int) ([]byte, error) {
	if last := len(l.spare) - 1; last >= 0 && size == segmentSize {
		data := l.spare[last]
		l.spare, l.prepared = l.spare[:last], 0
		return data, nil
	}
	data, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err == nil && l.end > 0 { // most processes of a tree log a few pages in all
		_ = unix.Madvise(data, unix.MADV_HUGEPAGE) // only saves page faults
	}
	return data, err
}

// From returns a run of whole records that starts at cursor. It is empty only at the End.
func (l *Log) From(cursor Cursor) []byte {
	if cursor >= l.end {
		return nil
	}
	s := l.segments[sort.Search(len(l.segments), func(i int) bool { return l.segments[i].start > cursor })-1]
	return s.data[cursor-s.start:]
}

// DropBefore frees what it can of the records before cursor.
func (l *Log) DropBefore(cursor Cursor) {
	for len(l.segments) > 0 && l.segments[0].start+Cursor(len(l.segments[0].data)) <= cursor {
		data := l.segments[0].data
		l.size -= uint64(cap(data))
		l.spare, l.segments = append(l.spare, data[:cap(data)]), l.segments[1:]
	}
	kept := l.spare[:0]
	for _, data := range l.spare {
		if l.Reuses && len(data) == segmentSize && len(kept) < MaxSpare/segmentSize {
			kept = append(kept, data)
		} else {
			l.preparing.Wait()
			_ = unix.Munmap(data) // cannot fail for a whole mapping
		}
	}
	l.spare, l.prepared = kept, 0
}
