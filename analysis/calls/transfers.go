package calls

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// ErrOutside says that bytes came from a file, a terminal, or a process that is not recorded.
var ErrOutside = errors.New("no recorded process wrote these bytes")

// Sender is the write that a byte came from.
type Sender struct {
	// Moment is just before the call.
	Moment   recorder.Moment
	PID, TID ptrace.TID
	Call     string
	FD       int
	// Addr is where the byte was, or 0 if the call took it from another descriptor.
	Addr arch.Addr
	// Len counts the bytes from there on that lie together, both there and where they were read to.
	Len uint64
}

// Transfers follows bytes back through pipes and sockets.
type Transfers struct {
	all         []History
	connections *connections // nil until it is needed
	// channel is that of the last endpoint that was asked about.
	endpoint *endpoint
	channel  *channel
}

// NewTransfers reads nothing yet. A live history must not grow while the result is in use.
func NewTransfers(all []History) *Transfers {
	all = slices.Clone(all)
	for n := range all {
		all[n].Open = sync.OnceValues(all[n].Open)
	}
	return &Transfers{all: all}
}

// receipt is a byte that a call has read.
type receipt struct {
	moment recorder.Moment
	route  route
	// offset is in the call's data, and run counts the bytes from there to the end of its buffer.
	offset, run uint64
}

// Sender returns the write of the byte that the call at a moment has read to addr. If addr is 0, it is the call's first byte.
// An error other than ErrOutside says why that cannot be known.
func (t *Transfers) Sender(ctx context.Context, read recorder.Moment, addr arch.Addr) (Sender, error) {
	got, failure := receipt{moment: read}, ErrOutside
	err := t.follow(ctx, read.Part, func(descriptors table, e *recorder.Event) bool {
		if p, moves := payloadOf(e); moves && e.Position == read.Position {
			got.route = descriptors.routeFrom(p)
			if got.route != (route{}) {
				got.offset, got.run, failure = offsetOf(p, addr)
			}
		}
		return e.Before(read.Position)
	})
	if err != nil || failure != nil {
		return Sender{}, cmp.Or(err, failure)
	}
	return t.find(ctx, got)
}

// SenderBefore is Sender for the first byte of a thread's last read before a moment, or at it.
func (t *Transfers) SenderBefore(ctx context.Context, now recorder.Moment, tid ptrace.TID) (Sender, error) {
	var last *recorder.Position
	err := t.follow(ctx, now.Part, func(_ table, e *recorder.Event) bool {
		if p, moves := payloadOf(e); moves && p.from != absent && e.Result > 0 && e.TID == tid && !now.Before(e.Position) {
			last = new(e.Position)
		}
		return e.Before(now.Position)
	})
	if err != nil || last == nil {
		return Sender{}, cmp.Or(err, fmt.Errorf("thread %d has read nothing before here", tid))
	}
	return t.Sender(ctx, recorder.Moment{Part: now.Part, Position: *last}, 0)
}

func (t *Transfers) history(part int) (*History, error) {
	if i := slices.IndexFunc(t.all, func(h History) bool { return h.Part.Part == part }); i >= 0 {
		return &t.all[i], nil
	}
	return nil, fmt.Errorf("there is no part %d", part)
}

// follow visits a part's events, each with its thread's descriptors.
func (t *Transfers) follow(ctx context.Context, part int, visit func(table, *recorder.Event) bool) error {
	h, err := t.history(part)
	if err != nil {
		return err
	}
	d := newDescriptors(&h.Part, nil)
	return h.events(ctx, 0, func(e *recorder.Event) bool {
		d.follow(e)
		return visit(d.of(e.TID), e)
	})
}

func offsetOf(p payload, addr arch.Addr) (offset, run uint64, _ error) {
	buffers, known := p.buffers()
	switch {
	case addr == 0 && len(buffers) == 0:
		return 0, p.Result, nil
	case addr == 0:
		return 0, buffers[0].Len(), nil
	case !known:
		return 0, 0, fmt.Errorf("the buffers of that %s are not known", nameOf(p.Event))
	}
	failure, passed := ErrOutside, uint64(0) // it may be an address or a length, which the kernel made
	for _, b := range buffers {
		if b.Contains(addr) {
			offset, run, failure = passed+uint64(addr-b.Start), uint64(b.End-addr), nil
		}
		passed += b.Len()
	}
	return offset, run, failure
}

func (t *Transfers) find(ctx context.Context, got receipt) (_ Sender, err error) {
	if t.connections == nil {
		if t.connections, err = findConnections(ctx, t.all); err != nil {
			return Sender{}, err
		}
	}
	end := t.connections.source(got.route)
	if end == nil {
		return Sender{}, ErrOutside
	}
	if end != t.endpoint {
		t.endpoint = nil
		if t.channel, err = t.gather(ctx, end); err != nil {
			return Sender{}, err
		}
		t.endpoint = end
	}
	write, offset, run, err := t.locate(ctx, end, got)
	if err != nil && !errors.Is(err, ErrOutside) && ctx.Err() == nil {
		err = fmt.Errorf("the bytes came through %s, but %w", end.Name, err)
	}
	if err != nil {
		return Sender{}, err
	}
	return t.describe(ctx, write, offset, run)
}

// locate returns the write, the offset in its call's data, and how many bytes from there on went to the same buffer.
func (t *Transfers) locate(ctx context.Context, end *endpoint, got receipt) (write operation, offset, run uint64, _ error) {
	holds := func(o operation) bool { return o.moment == got.moment && got.offset-o.start < o.size }
	c := *t.channel
	i := slices.IndexFunc(c.reads, holds)
	if i < 0 {
		return write, 0, 0, ErrOutside // as urgent data, or an error
	}
	read := c.reads[i]
	if !slices.ContainsFunc(c.writes, func(w operation) bool { return w.since <= read.until.Add(clockSlack) }) {
		if end.peer == nil && end.PeerInode == 0 && !end.hasMessages() && t.connections.parts[end.PeerPID] != nil {
			return write, 0, 0, errors.New("its other end is not known")
		}
		return write, 0, 0, ErrOutside
	}
	c.writes, c.reads = slices.Clone(c.writes), slices.DeleteFunc(slices.Clone(c.reads), func(r operation) bool { return r.peeks })
	balances := c.balances()
	if !balances && !end.isPrivate(read.until, 0) {
		return write, 0, 0, errUnseenUse
	}
	if read.peeks { // it stands for all the reads that follow
		c.reads = append(slices.DeleteFunc(c.reads, func(r operation) bool { return r.since >= read.until }), read)
	}
	if err := cmp.Or(arrange(c.writes), arrange(c.reads)); err != nil {
		return write, 0, 0, err
	}
	found, err := c.trace(ctx, place{slices.IndexFunc(c.reads, holds), got.offset - read.start})
	if err != nil {
		return write, 0, 0, err
	}
	write = c.writes[found.operation]
	if !balances && !end.isPrivate(read.until, write.until) {
		return write, 0, 0, errUnseenUse
	}
	return write, write.start + found.offset, min(got.run, write.size-found.offset), nil
}

var errUnseenUse = errors.New("a process that is not recorded, or a call that never returned, may have used it too")

// isPrivate reports whether all its reads until one time, and all writes to it until another, were recorded.
// A thread's unrecorded write comes after its last recorded one, so those two may have one time.
func (e *endpoint) isPrivate(read, written clock.Time) bool {
	from := e
	if e.Mode&unix.S_IFMT == unix.S_IFSOCK {
		from = e.peer
	}
	return e.made && read.Add(clockSlack) < e.readUnseen && from != nil && from.made && written <= from.writtenUnseen
}

// balances reports whether as much was read as was written, and no more was there, which leaves no room for another's bytes.
func (c *channel) balances() bool {
	late := func(o operation) bool { return o.since >= c.emptied }
	if !c.messages && (slices.ContainsFunc(c.writes, late) || slices.ContainsFunc(c.reads, late)) {
		return false
	}
	total := func(all []operation) (sum uint64) {
		for _, o := range all {
			sum += o.size
		}
		return sum
	}
	return total(c.writes) == total(c.reads) && (!c.messages || len(c.writes) == len(c.reads))
}

// gather lists what was written to an endpoint, and read from it.
func (t *Transfers) gather(ctx context.Context, end *endpoint) (*channel, error) {
	g := gathering{channel: channel{messages: end.hasMessages()}, room: 128 << 20}
	for _, n := range t.connections.users(end) {
		h := &t.all[n]
		err := t.follow(ctx, h.Part.Part, func(descriptors table, e *recorder.Event) bool {
			p, moves := payloadOf(e)
			reads := p.mover != (mover{}) && !p.hasFlag(unix.MSG_ERRQUEUE) && t.connections.source(descriptors.routeFrom(p)) == end
			if reads && p.empties() {
				g.emptied = max(g.emptied, e.Time)
			}
			if moves && reads {
				g.reads = g.add(g.reads, h, p, p.source())
			}
			if moves && t.connections.destination(descriptors.routeTo(p)) == end {
				g.writes = g.add(g.writes, h, p, p.destination())
			}
			return true
		})
		if err != nil {
			return nil, err
		}
	}
	if g.urgent {
		return nil, fmt.Errorf("%s has carried urgent data, which is not followed", end.Name)
	}
	return &g.channel, nil
}

type gathering struct {
	channel
	// room is how many more bytes of contents may be kept.
	room   int
	urgent bool
}

func (g *gathering) add(all []operation, h *History, p payload, fd int) []operation {
	const atomic = 4096 // PIPE_BUF
	g.urgent = g.urgent || p.hasFlag(unix.MSG_OOB)
	known := p.logged()
	known = slices.Clone(known[:min(len(known), max(g.room, 0))])
	g.room -= len(known)
	o := operation{
		moment: h.moment(p.Position), pid: h.Part.PID, tid: p.TID, call: nameOf(p.Event), fd: fd, since: p.Since, until: p.Time,
		known: known, peeks: p.hasFlag(unix.MSG_PEEK) && p.to == absent,
	}
	for _, o.size = range p.sizes() {
		o.divisible = o.size > atomic && p.to != absent || p.hasFlag(unix.MSG_WAITALL)
		if o.size > 0 || g.messages {
			all = append(all, o)
		}
		o.start += o.size
	}
	return all
}

// describe finds where a write had a byte of its data.
func (t *Transfers) describe(ctx context.Context, write operation, offset, run uint64) (Sender, error) {
	sender := Sender{Moment: write.moment, PID: write.pid, TID: write.tid, Call: write.call, FD: write.fd, Len: run}
	h, err := t.history(write.moment.Part)
	if err != nil || movers[write.call].shape == inKernel {
		return sender, err
	}
	var buffers []arch.Range
	err = h.events(ctx, write.moment.Tick, func(e *recorder.Event) bool {
		if p, moves := payloadOf(e); moves {
			buffers, _ = p.buffers()
		}
		return false
	})
	for _, b := range buffers {
		if offset < b.Len() {
			sender.Addr, sender.Len = b.Start+arch.Addr(offset), min(run, b.Len()-offset)
			return sender, err
		}
		offset -= b.Len()
	}
	return Sender{}, cmp.Or(err, fmt.Errorf("the buffers of the %s at %v are not known", write.call, write.moment))
}
