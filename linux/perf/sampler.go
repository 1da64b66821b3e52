package perf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

var order = binary.LittleEndian

// Sampler owns the rings. Only Wait may be called concurrently with its other methods.
type Sampler struct {
	rings  []*ring
	events map[uint64]*Event
	sample Sample

	// From Linux 6.0 each event counts what it dropped, even if no later record can say so.
	countsLoss        bool
	dropped, reported uint64
}

// NewSampler maps rings of up to totalBytes together, or what the free memory and RLIMIT_MEMLOCK allow.
func NewSampler(totalBytes int) (*Sampler, error) {
	const smallest = 128 << 10
	cpus, err := onlineCPUs()
	if err != nil {
		return nil, err
	}
	s := &Sampler{events: map[uint64]*Event{}, countsLoss: true}
	each := max(4*smallest, procfs.Affordable(totalBytes)/len(cpus))
	for size := 1 << (bits.Len(uint(each)) - 1); ; {
		if err = s.mapRings(cpus, size); err == nil {
			return s, nil
		}
		s.Close()
		switch {
		case errors.Is(err, errTooLarge) && size > smallest:
			size /= 2
		case errors.Is(err, unix.EINVAL) && s.countsLoss:
			s.countsLoss = false
		case errors.Is(err, unix.EINVAL):
			return nil, fmt.Errorf("perf events that follow threads: %w before Linux 5.13", errors.ErrUnsupported)
		default:
			return nil, err
		}
	}
}

func onlineCPUs() (cpus []int, err error) {
	text, err := os.ReadFile("/sys/devices/system/cpu/online")
	if err != nil {
		return nil, fmt.Errorf("list the CPUs: %w", err)
	}
	for span := range strings.SplitSeq(string(text), ",") {
		var first, last int
		_, _ = fmt.Sscanf(span, "%d-%d", &first, &last) // a single CPU has no last
		for cpu := first; cpu <= max(first, last); cpu++ {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}

var errTooLarge = errors.New("raise ulimit -l or kernel.perf_event_mlock_kb")

// mapRings hangs each ring on an event of our own that never fires, so that it outlasts any target.
func (s *Sampler) mapRings(cpus []int, size int) error {
	for _, cpu := range cpus {
		attr := unix.PerfEventAttr{
			Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Wakeup: uint32(size / 4),
			Bits: unix.PerfBitDisabled | unix.PerfBitExcludeKernel | unix.PerfBitWatermark | removeOnExec,
		}
		if s.countsLoss {
			attr.Read_format = unix.PERF_FORMAT_LOST
		}
		fd, err := open(&attr, ptrace.TID(os.Getpid()), cpu)
		if err != nil {
			return err
		}
		r := &ring{cpu: cpu, fd: fd}
		s.rings = append(s.rings, r)
		r.mapping, err = unix.Mmap(fd, 0, pageSize+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			return fmt.Errorf("map a perf ring: %w; %w", err, errTooLarge)
		}
	}
	return nil
}

// Close unmaps the rings.
func (s *Sampler) Close() {
	for _, r := range s.rings {
		_ = unix.Munmap(r.mapping)
		_ = unix.Close(r.fd)
	}
	s.rings = nil
}

// Wait returns when a ring is a quarter full, or after the timeout.
func (s *Sampler) Wait(timeout time.Duration) {
	var fds []unix.PollFd
	for _, r := range s.rings {
		fds = append(fds, unix.PollFd{Fd: int32(r.fd), Events: unix.POLLIN})
	}
	_, _ = unix.Poll(fds, int(timeout.Milliseconds())) // an early return does no harm
}

// Sample is a thread at a trigger, or the news that samples were lost.
type Sample struct {
	// Event is nil if Lost samples were dropped from a full ring.
	Event    *Event
	Lost     uint64
	Time     clock.Time
	PID, TID ptrace.TID
	CPU      int
	Raw      []byte
	// Callchain is the kernel's stack, innermost first. It is the caller's to keep.
	Callchain []arch.Addr

	regs  arch.Registers
	stack []byte
}

// Read passes on the samples that have arrived, CPU by CPU. Each is valid only during its call.
// It returns the time before which it has left none unread.
func (s *Sampler) Read(visit func(*Sample)) clock.Time { return s.ReadUntil(Forever, visit) }

// Forever is later than any sample.
const Forever clock.Time = math.MaxInt64

// ReadUntil is Read, but leaves the samples that were taken after a time.
func (s *Sampler) ReadUntil(until clock.Time, visit func(*Sample)) clock.Time {
	complete := min(clock.Now(), until)
	for i, r := range s.rings {
		finished := r.read(until, func(kind uint32, record []byte) {
			switch body := record[HeaderSize:]; kind {
			case unix.PERF_RECORD_SAMPLE:
				if s.sample.parse(body, s.events) && !s.sample.Event.isRepeat(i, sampleOrigin{s.sample.TID, order.Uint64(body)}) {
					s.sample.CPU, r.latest = r.cpu, s.sample.Time
					visit(&s.sample)
				}
			case unix.PERF_RECORD_LOST:
				lost := order.Uint64(body[8:])
				s.reported += lost
				visit(&Sample{Lost: lost, Time: r.latest, CPU: r.cpu})
			}
		})
		if !finished {
			complete = min(complete, r.latest)
		}
	}
	return complete
}

// Unreported returns the count of samples that stopped events lost at their very end, which Read cannot tell of.
func (s *Sampler) Unreported() uint64 { return s.dropped - min(s.dropped, s.reported) }

func (s *Sample) parse(body []byte, events map[uint64]*Event) bool {
	take := func(n int) []byte {
		taken := body[:n]
		body = body[n:]
		return taken
	}
	word := func() uint64 { return order.Uint64(take(8)) }
	s.Event, s.Raw, s.stack = events[word()], nil, nil
	if s.Event == nil {
		return false
	}
	ids := word()
	s.PID, s.TID, s.Time = ptrace.TID(ids), ptrace.TID(ids>>32), clock.Time(word())
	s.Callchain = nil
	if s.Event.contents.Callchain {
		for range word() {
			if pc := word(); int64(pc) >= 0 || int64(pc) < unix.PERF_CONTEXT_MAX { // not a context's marker
				s.Callchain = append(s.Callchain, arch.Addr(pc))
			}
		}
	}
	if s.Event.contents.Raw {
		s.Raw = take(int(order.Uint32(take(4))))
	}
	s.regs = (arch.Registers{})
	abi := uint64(unix.PERF_SAMPLE_REGS_ABI_NONE)
	if s.Event.contents.Registers {
		abi = word()
	}
	if abi != unix.PERF_SAMPLE_REGS_ABI_NONE {
		for _, register := range s.regs.ByPerf() {
			*register = word()
		}
		s.regs.FinishSample(abi == unix.PERF_SAMPLE_REGS_ABI_32)
	}
	if s.Event.contents.StackBytes > 0 {
		if room := take(int(word())); len(room) > 0 {
			s.stack = room[:word()]
		}
	}
	return true
}

var errNotSampled = errors.New("not in the sample")

// Registers returns the thread's registers in user mode.
func (s *Sample) Registers() *arch.Registers { return &s.regs }

// ExtraRegisters fails, since samples lack vector registers.
func (s *Sample) ExtraRegisters() (arch.ExtraRegisters, error) { return nil, errNotSampled }

// Read reads the sample's copy of the top of the stack.
func (s *Sample) Read(addr arch.Addr, buffer []byte) error {
	offset := uint64(addr - s.regs.SP())
	if offset > uint64(len(s.stack)) || copy(buffer, s.stack[offset:]) < len(buffer) {
		return errNotSampled
	}
	return nil
}
