package perf

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// Tasks tells of the threads, children, execs and code of processes that nothing stops.
// Its rings are its own, so that samples cannot crowd these records out.
type Tasks struct {
	sampler *Sampler
	events  []*Event
	unread  []Change
	// swaps says that the kernel may exchange the events of a process and its child: see Follow.
	swaps bool
}

// ChangeKind says what a thread did.
type ChangeKind uint8

// The kinds.
const (
	Born   ChangeKind = iota // by a fork, or as a thread
	Ended                    // the thread, not always its process
	Execed                   // before any of the new program is Mapped
	Mapped                   // code
	Missed                   // any number of changes were lost
)

// Change is one record of Tasks.
type Change struct {
	Kind             ChangeKind
	Time             clock.Time
	PID, TID, Parent ptrace.TID
	Mapping          procfs.Mapping
}

// NewTasks follows no process yet.
func NewTasks() (*Tasks, error) {
	const ringBytes = 4 << 20
	sampler, err := NewSampler(ringBytes)
	if err != nil {
		return nil, err
	}
	return &Tasks{sampler: sampler}, nil
}

func dummy(bits uint64) unix.PerfEventAttr {
	return unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Bits: bits | unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv}
}

// Follow adds a running process, with all that it goes on to create.
//
// At a switch between tasks with like events the kernel swaps those, and then the exit of one
// would take the uprobes out of the other. From Linux 6.12, PERF_SAMPLE_READ prevents that.
func (t *Tasks) Follow(threads func() []ptrace.TID) error {
	attr := dummy(unix.PerfBitInherit | unix.PerfBitSampleIDAll | unix.PerfBitTask |
		unix.PerfBitMmap | unix.PerfBitMmap2 | unix.PerfBitComm | unix.PerfBitCommExec)
	attr.Sample_type = unix.PERF_SAMPLE_TID | unix.PERF_SAMPLE_TIME
	if !t.swaps {
		attr.Sample_type |= unix.PERF_SAMPLE_READ
	}
	event := &Event{}
	err := t.sampler.addToAll(event, &attr, "", threads)
	if errors.Is(err, unix.EINVAL) && !t.swaps {
		t.swaps = true
		return t.Follow(threads)
	}
	t.events = append(t.events, event)
	return err
}

// setApart makes a new task's events unlike its parent's, as adding one does for good.
func setApart(tid ptrace.TID) {
	if fd, err := open(new(dummy(unix.PerfBitDisabled)), tid, -1); err == nil {
		_ = unix.Close(fd)
	}
}

// Wait returns when there is much to read, or after the timeout.
func (t *Tasks) Wait(timeout time.Duration) { t.sampler.Wait(timeout) }

// Read returns, in order, the changes up to a time that is past.
func (t *Tasks) Read(until clock.Time) []Change {
	for _, r := range t.sampler.rings {
		for !r.read(Forever, t.take) {
		}
	}
	slices.SortStableFunc(t.unread, func(a, b Change) int { return cmp.Compare(a.Time, b.Time) })
	count := slices.IndexFunc(t.unread, func(c Change) bool { return c.Time > until })
	if count < 0 {
		count = len(t.unread)
	}
	due := t.unread[:count]
	t.unread = slices.Clone(t.unread[count:])
	return due
}

func (t *Tasks) take(kind uint32, record []byte) {
	id := func(n int) ptrace.TID { return ptrace.TID(order.Uint32(record[HeaderSize+4*n:])) }
	c := Change{Time: clock.Time(order.Uint64(record[len(record)-8:])), PID: id(0), TID: id(1)}
	switch misc := order.Uint16(record[4:]); {
	case kind == unix.PERF_RECORD_FORK:
		c.Kind, c.Parent, c.TID = Born, id(1), id(2)
		if t.swaps && c.PID != c.Parent {
			setApart(c.TID)
		}
	case kind == unix.PERF_RECORD_EXIT:
		c.Kind, c.TID = Ended, id(2)
	case kind == unix.PERF_RECORD_COMM && misc&unix.PERF_RECORD_MISC_COMM_EXEC != 0:
		c.Kind = Execed
	case kind == unix.PERF_RECORD_MMAP2:
		c.Kind, c.Mapping = Mapped, mappingIn(record)
	case kind == unix.PERF_RECORD_LOST:
		c = Change{Kind: Missed, Time: c.Time}
	default:
		return
	}
	t.unread = append(t.unread, c)
}

func mappingIn(record []byte) procfs.Mapping {
	const startAt, lengthAt, offsetAt, protectionAt, pathAt = 16, 24, 32, 64, 72
	m := procfs.Mapping{
		Range:  arch.Span(arch.Addr(order.Uint64(record[startAt:])), order.Uint64(record[lengthAt:])),
		Offset: order.Uint64(record[offsetAt:]), Prot: int(order.Uint32(record[protectionAt:])), Path: arch.CString(record[pathAt:]),
	}
	m.Device, m.Inode, m.Shared = MappedFile(record)
	return m
}

// Close ends the following.
func (t *Tasks) Close() {
	for _, event := range t.events {
		t.sampler.Stop(event)
	}
	t.sampler.Close()
}
