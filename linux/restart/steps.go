package restart

import (
	"encoding/binary"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/sandbox"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// Room is the most memory that steps need for their arguments.
const Room = 144

// redZone is the part of the stack below its pointer that a function may be using.
const redZone = 128

// StackRoom returns memory for steps that is free, as it would be for a signal's frame.
func StackRoom(regs *arch.Registers) arch.Addr { return (regs.SP() - redZone - Room) &^ 7 }

// Step is a system call that does a part of another.
type Step struct {
	Number int
	Args   syscalls.Args

	polls   bool
	hurries bool  // it does not wait, though the call does
	count   int64 // the result if it does all of its part and more is to come, or 0
}

// Load gives a thread the step's arguments.
func (s Step) Load(regs *arch.Registers) {
	for n, arg := range s.Args {
		*regs.SyscallArg(n) = arg
	}
}

// Next returns the step that an unfinished call is to make now. It may write Room bytes at room; if
// that fails, the call is finished.
func (c *Call) Next(caller Caller, room arch.Addr) Step {
	p := planner{Call: c, thread: c.thread(caller), room: room}
	switch {
	case c.least > 0 && c.ready:
		c.last = p.part(c.done, c.queued)
	case c.least > 0:
		c.last = p.poll()
		c.last.Args[2] = milliseconds(lowWaterPoll)
	case c.pollsFirst(caller.TID) && !c.ready:
		c.last = p.poll()
	default:
		c.last = p.rest(c.done)
	}
	c.last.hurries = c.ready && c.done > 0 && c.file.timeout != 0 && c.row.Flags != 0
	if c.last.hurries { // it would have the whole timeout again
		c.last.Args[c.row.Flags] |= unix.MSG_DONTWAIT
	}
	c.stepped = true
	if err := caller.Memory.Write(room, p.data); err != nil {
		c.finish(-int64(unix.EINTR))
	}
	return c.last
}

// pollsFirst reports whether the call waits by poll. What is spliced may have run out, and then
// there is nothing to wait for.
func (c *Call) pollsFirst(tid ptrace.TID) bool {
	if c.least > 0 { // only as it leaves, and a terminal with no timer is not readable until it has the whole count
		return c.file.gap != 0 || c.file.timeout != 0
	}
	waitsForRest := c.done > 0 && (c.file.isSocket() || c.file.isPipe() || c.file.isTerminal())
	if !waitsForRest && c.file.timeout == 0 || c.file.opaque || c.done > 0 && c.row.Data == syscalls.Spliced {
		return false
	}
	return c.mayPoll(tid)
}

// mayPoll is false under a seccomp filter of the program's own, which may forbid the poll.
func (c *Call) mayPoll(tid ptrace.TID) bool { return !sandbox.HasOwnPolicy(tid) }

// onlyPpoll is true of 64-bit ARM, which has no poll.
func (c *Call) onlyPpoll() bool { return syscalls.Host(c.is32Bit) == syscalls.ARM64 }

func (c *Call) pollNumber() int {
	if c.onlyPpoll() {
		return syscalls.ARM64.Number("ppoll")
	}
	return syscalls.Host(c.is32Bit).Number("poll")
}

// total returns the result of a call that moves all that it waits for.
func (c *Call) total(t thread) int64 {
	const maxBytes, maxMessages = math.MaxInt32 &^ 4095, 1024
	count := t.Args[c.row.Count]
	switch c.row.Data {
	case syscalls.Vector, syscalls.Message:
		_, words := t.iovecs(c.row)
		count = 0
		for i := 1; i < len(words); i += 2 {
			count += min(words[i], maxBytes)
		}
	case syscalls.Events:
		count = t.Args[c.row.Count-1]
	case syscalls.Messages:
		count = uint64(uint32(count))
		if c.row.Waits == syscalls.ToSend {
			count = min(count, maxMessages)
		}
	}
	return int64(min(count, maxBytes))
}

// planner makes steps, and the data that they need at room.
type planner struct {
	*Call
	thread thread
	room   arch.Addr
	data   []byte
}

// put adds words of a size to the data, and returns their address.
func (p *planner) put(size uint64, words ...uint64) uint64 {
	addr := uint64(p.room) + uint64(len(p.data))
	p.data = appendWords(p.data, size, words...)
	return addr
}

func appendWords(data []byte, size uint64, words ...uint64) []byte {
	for _, word := range words {
		data = append(data, binary.LittleEndian.AppendUint64(nil, word)[:size]...)
	}
	return data
}

func milliseconds(d time.Duration) uint64 {
	return uint64(min((d+time.Millisecond-1)/time.Millisecond, math.MaxInt32))
}

func (p *planner) poll() Step {
	events, timeout := uint64(unix.POLLOUT), uint64(math.MaxUint32)
	if p.row.Waits == syscalls.ToReceive {
		events = unix.POLLIN
	}
	if p.file.timeout != 0 {
		timeout = milliseconds(p.left(p.file.timeout))
	}
	if p.least > 0 && p.file.gap != 0 {
		timeout = milliseconds(p.left(p.file.gap))
	}
	if p.onlyPpoll() {
		timespec := p.put(8, timeout/1000, timeout%1000*uint64(time.Millisecond))
		if timeout == math.MaxUint32 {
			timespec = 0
		}
		timeout = timespec
	}
	pollfd := p.put(4, p.thread.Args[p.row.FD], events)
	return Step{Number: p.pollNumber(), Args: syscalls.Args{pollfd, 1, timeout}, polls: true, count: 1}
}

// rest returns the step that goes on after so much is done.
func (p *planner) rest(done int64) Step {
	if p.least > 0 {
		return p.part(done, p.least-done)
	}
	return p.part(done, p.total(p.thread)-done)
}

// part returns a step that moves up to count more.
func (p *planner) part(done, count int64) Step {
	step := Step{Number: p.number, Args: p.thread.Args}
	p.shortenTimeout(&step.Args)
	if done == 0 {
		return step
	}
	const eventSize, mmsghdrWords = 32, 8
	args, row, moved := &step.Args, p.row, uint64(done)
	left := uint64(count)
	switch row.Data {
	case syscalls.Bytes:
		args[row.Pointer] += moved
		args[row.Count] = left
	case syscalls.Messages:
		args[row.Pointer] += moved * mmsghdrWords * p.thread.word
		args[row.Count] = left
	case syscalls.Events:
		args[row.Pointer] += moved * eventSize
		args[row.Count-1], args[row.Count] = left, args[row.Count]-moved
	case syscalls.Spliced:
		args[row.Count] = left
		args[row.Count+1] |= row.NoWait
	default:
		p.advanceIovecs(&step, moved, left)
	}
	if row.Flags != 0 && row.Waits == syscalls.ToSend {
		args[row.Flags] = args[row.Flags]&^unix.MSG_FASTOPEN | unix.MSG_NOSIGNAL
	}
	if row.Flags != 0 && row.Data == syscalls.Bytes { // the address has been dealt with
		args[4], args[5] = 0, 0
	}
	return step
}

// advanceIovecs leaves the program's array as it is. So an iovec that is partly done has a step to itself.
func (p *planner) advanceIovecs(step *Step, moved, left uint64) {
	addr, words := p.thread.iovecs(p.row)
	for len(words) > 0 && words[1] <= moved {
		moved -= words[1]
		addr, words = addr+2*p.thread.word, words[2:]
	}
	count := uint64(len(words) / 2)
	if (moved > 0 || p.least > 0) && count > 0 {
		size := min(words[1]-moved, left)
		addr, count = p.put(p.thread.word, words[0]+moved, size), 1
		if size < left {
			step.count = int64(size)
		}
	}
	if p.row.Data == syscalls.Vector {
		step.Args[p.row.Pointer], step.Args[p.row.Count] = addr, count
		return
	}
	header := [msghdrWords]uint64{iovecsWord: addr, iovecCountWord: count}
	step.Args[p.row.Pointer] = p.put(p.thread.word, header[:]...)
}

func (p *planner) shortenTimeout(args *syscalls.Args) {
	timeout, timed := p.thread.timeout(p.row)
	if !timed {
		return
	}
	left, size := p.left(timeout), p.thread.word
	switch p.row.Timeout.Form {
	case syscalls.Milliseconds:
		args[p.row.Timeout.Arg] = milliseconds(left)
		return
	case syscalls.Timespec64:
		size = 8
	}
	args[p.row.Timeout.Arg] = p.put(size, uint64(left/time.Second), uint64(left%time.Second))
}
