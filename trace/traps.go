package trace

import (
	"fmt"
	"os"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// trap is a ptrace breakpoint, and all that it is there for.
type trap struct {
	// rescued is the group whose watches are to move to ptrace at the next hit, or nil.
	rescued *group
	sites   []*site
	returnPoint
	isLoader bool
	// mode is the Thumb bit of its code address.
	mode arch.Addr
	probing
}

func (g *group) armTraps() error {
	p := g.process
	for _, s := range g.sites {
		if s.isWatch() {
			if err := p.Points.SetWatchpoint(p.watches.pointOf(s)); err != nil {
				return fmt.Errorf("%v: %w", s.probe, err)
			}
			p.watches.sites = append(p.watches.sites, s)
			continue
		}
		t, err := p.trapAt(s.image.CodeAddress(s.scope.PC) + s.image.Bias)
		if err != nil {
			return fmt.Errorf("%v: %w", s.probe, err)
		}
		t.sites = append(t.sites, s)
		if err := p.raiseSemaphore(s); err != nil {
			return fmt.Errorf("%v: %w", s.probe, err)
		}
	}
	return nil
}

func (p *process) trapAt(code arch.Addr) (*trap, error) {
	addr := p.plain(code)
	if p.traps[addr] == nil {
		t := &trap{mode: code - addr}
		if err := p.setTrap(addr, t); err != nil {
			return nil, err
		}
		p.traps[addr] = t
	}
	return p.traps[addr], nil
}

func (p *process) setTrap(addr arch.Addr, t *trap) error {
	return p.Points.SetBreakpoint(inferior.Breakpoint{
		Addr: addr, Thumb: t.mode != 0, Probe: t.probe,
		Hit: func(tid ptrace.TID, _ bool) bool {
			if r := p.session.recording; r != nil {
				p.session.countStop()
				return r.miss != nil || p.hit(t, addr, tid)
			}
			owner := p.session.processes[p.session.driver.Owner(tid)] // which may be the child of a vfork
			return owner != nil && owner.hit(t, addr, tid)
		},
		Sampled: func(tid ptrace.TID, _ bool, sample *agent.Sample) { p.sampled(t, tid, sample) },
	})
}

// removeTrap ignores failures, which mean that the code or the whole process has gone.
func (p *process) removeTrap(s *site) {
	isSite := func(other *site) bool { return other == s }
	if s.isWatch() {
		if slices.Contains(p.watches.sites, s) {
			_ = p.Points.ClearWatchpoint(p.watches.pointOf(s))
			p.watches.sites = slices.DeleteFunc(p.watches.sites, isSite)
		}
	} else if t := p.traps[s.addr()]; t != nil {
		t.sites = slices.DeleteFunc(t.sites, isSite)
		if len(t.sites) == 0 && !t.seesCalls() && !t.isLoader {
			p.clearTrap(s.addr())
		}
	}
}

func (p *process) clearTrap(addr arch.Addr) {
	_ = p.Points.ClearBreakpoint(addr, false)
	delete(p.traps, addr)
}

// hit serves a thread at a trap. It asks for a stop if there is more to do than a callback may.
func (p *process) hit(t *trap, addr arch.Addr, tid ptrace.TID) (stop bool) {
	if p.served[tid] == addr { // resumed after such a stop
		delete(p.served, tid)
		return false
	}
	c := p.session.collector
	c.lockWithRoom()
	defer c.mu.Unlock()
	thread, err := p.stopped(tid)
	if err != nil {
		return false // killed meanwhile
	}
	hit := t.endCalls(thread)
	for _, s := range t.sites {
		switch {
		case s.resolver != nil:
			p.awaitChoice(s, thread)
			stop = true
		case !s.viaCaller:
			hit = append(hit, s)
		case p.awaitReturn(s, thread):
			stop = true
		}
	}
	c.addHits(hit, thread, p, p.originOf(tid), nil)
	if t.isLoader && p.librariesSettled(thread) {
		p.chores, stop = append(p.chores, func() error { return p.update(thread) }), true
	}
	if t.rescued != nil {
		p.chores, stop = append(p.chores, func() error { return p.rescue(t, addr, tid) }), true
	}
	if t.learnStack(thread) {
		p.chores, stop = append(p.chores, func() error { return p.renewProbe(addr) }), true
	}
	if stop {
		p.served[tid] = addr
	}
	return stop
}

// originOf stamps a hit of a stopped thread: after all that it did before, and before all that it does next.
func (p *process) originOf(tid ptrace.TID) origin {
	o := origin{time: clock.Now(), tid: tid, cpu: -1, source: trapSource}
	if r := p.session.recording; r != nil {
		o.moment = recorder.Moment{Part: r.Part.Part, Position: r.engine.Position()}
		o.time = r.clock.At(o.moment.Tick)
		return o
	}
	if p.statOf != tid {
		p.closeStat()
		p.stat, _ = os.Open(procfs.ThreadStatPath(p.PID, tid))
		p.statOf = tid
	}
	var room [1024]byte
	n, _ := p.stat.ReadAt(room[:], 0)
	if stat, err := procfs.ParseStat(string(room[:n])); err == nil {
		o.cpu = stat.Core
	}
	return o
}

func (p *process) closeStat() {
	_ = p.stat.Close()
	p.stat, p.statOf = nil, 0
}

// stoppedThread reads a thread in a ptrace stop. It keeps the last block read, since unwinding reads many words of each.
type stoppedThread struct {
	state     threadState
	tid       ptrace.TID
	regs      arch.Registers
	block     [512]byte
	blockSpan arch.Range
	// stackRead is the end of the highest read that was not far above the stack pointer.
	stackRead arch.Addr
}

type threadState interface {
	ExtraRegisters(ptrace.TID) (arch.ExtraRegisters, error)
	ReadMemory(arch.Addr, []byte) (int, error)
}

func (p *process) stopped(tid ptrace.TID) (*stoppedThread, error) {
	regs, err := p.Engine.Registers(tid)
	return &stoppedThread{state: p.Engine, tid: tid, regs: regs}, err
}

func (t *stoppedThread) Registers() *arch.Registers { return &t.regs }
func (t *stoppedThread) ExtraRegisters() (arch.ExtraRegisters, error) {
	return t.state.ExtraRegisters(t.tid)
}

func (t *stoppedThread) Read(addr arch.Addr, buffer []byte) error {
	span := arch.Span(addr-addr%arch.Addr(len(t.block)), uint64(len(t.block)))
	var err error
	switch {
	case uint64(addr-span.Start)+uint64(len(buffer)) > span.Len():
		_, err = t.state.ReadMemory(addr, buffer)
	case span != t.blockSpan:
		t.blockSpan = arch.Range{}
		if _, err = t.state.ReadMemory(span.Start, t.block[:]); err != nil {
			break
		}
		t.blockSpan = span
		fallthrough
	default:
		copy(buffer, t.block[addr-span.Start:])
	}
	if err != nil {
		return expr.Unreadable(addr)
	}
	if end := addr + arch.Addr(len(buffer)); end-t.regs.SP() < maxStackSample {
		t.stackRead = max(t.stackRead, end)
	}
	return nil
}
