package target

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// points sets the client's breakpoints and watchpoints.
type points struct {
	table   *processTable
	freezer *freezer
}

// SetBreakpoint inserts or replaces a breakpoint.
func (ps *points) SetBreakpoint(pid gdbstub.ID, wanted gdbstub.Breakpoint) error {
	return ps.table.with(pid, func(p *process) error {
		if p.tree.execDue { // it is for the program that the client still takes this for
			return nil
		}
		thumb, err := p.isThumb(wanted)
		if err != nil {
			return err
		}
		breakpoint := inferior.Breakpoint{Addr: wanted.Addr, Hardware: wanted.Hardware, Thumb: thumb}
		if wanted.Hit == nil {
			return ps.set(p, breakpoint)
		}
		// Only the client knows whether to skip a trap of the program's own, so it hears of every hit.
		permanent := holdsTrap(p.program, breakpoint.CodeAddr())
		breakpoint.Probe = wanted.Probe
		breakpoint.Hit = func(tid ptrace.TID, replaying bool) bool {
			hitter := p.thread(tid)
			if owner := ps.table.driver.Owner(tid); owner != nil && !p.replayed && owner != p.Process { // the child of a vfork
				hitter = thread(owner, tid)
			}
			return wanted.Hit(hitter, replaying) || permanent
		}
		if wanted.Sampled != nil {
			breakpoint.Sampled = func(tid ptrace.TID, replaying bool, sample *agent.Sample) {
				wanted.Sampled(p.thread(tid), replaying, sample)
			}
		}
		return ps.set(p, breakpoint)
	})
}

// holdsTrap reports whether the program has a breakpoint instruction of its own at a code address.
func holdsTrap(p *program, pc arch.Addr) bool {
	trap, code := p.arch().Trap.Bytes, make([]byte, len(p.arch().Trap.Bytes))
	_, _ = p.Engine.ReadMemory(pc&^p.arch().ModeBit, code) // then it has none
	inst, _ := p.arch().Decode(code, pc)
	return inst.Traps || bytes.Equal(code, trap)
}

// isThumb reports whether a breakpoint is in Thumb code. Of a tracepoint the client does not say, so the symbols must.
func (p *program) isThumb(b gdbstub.Breakpoint) (bool, error) {
	const narrow, wide = 2, 3
	if p.arch().ModeBit == 0 || b.Kind != 0 {
		return p.arch().ModeBit != 0 && (b.Kind == narrow || b.Kind == wide), nil
	}
	var library symbols.Library
	defer library.Close()
	space, err := library.Read(p.AnyThread(), p.reader())
	if err != nil {
		return false, err
	}
	if image, found := space.ImageAt(b.Addr); found {
		if thumb, certain := image.IsThumb(b.Addr - image.Bias); certain {
			return thumb, nil
		}
	}
	return false, fmt.Errorf("no symbol says whether the code at %v is ARM or Thumb: set a breakpoint there too", b.Addr)
}

func (ps *points) set(p *process, b inferior.Breakpoint) error {
	ps.freezer.beforeBreakpointChange(p, b.Addr, b.Hardware)
	b.Ignore = p.ignored[b.Addr]
	return p.Points.SetBreakpoint(b)
}

// ClearBreakpoint removes a breakpoint, if it is there.
func (ps *points) ClearBreakpoint(pid gdbstub.ID, addr arch.Addr, hardware bool) error {
	return ps.table.with(pid, func(p *process) error {
		ps.freezer.beforeBreakpointChange(p, addr, hardware)
		return p.Points.ClearBreakpoint(addr, hardware)
	})
}

func engineWatchpoint(watchpoint gdbstub.Watchpoint) inferior.Watchpoint {
	return inferior.Watchpoint{Range: watchpoint.Range, Access: inferior.Access(watchpoint.Access)}
}

// SetWatchpoint inserts a watchpoint.
func (ps *points) SetWatchpoint(pid gdbstub.ID, wanted gdbstub.Watchpoint) error {
	return ps.table.with(pid, func(p *process) error { return p.Points.SetWatchpoint(engineWatchpoint(wanted)) })
}

// ClearWatchpoint removes a watchpoint, if it is there.
func (ps *points) ClearWatchpoint(pid gdbstub.ID, unwanted gdbstub.Watchpoint) error {
	return ps.table.with(pid, func(p *process) error { return p.Points.ClearWatchpoint(engineWatchpoint(unwanted)) })
}

// commands has `ignore`, which stands in for gdb's ignore counts: the protocol has no packet for them.
func (ps *points) commands() []gdbstub.MonitorCommand {
	return []gdbstub.MonitorCommand{{
		Name: "ignore", Usage: "[COUNT ADDRESS...]", Run: forProcess(ps.table, ps.ignore),
		Help: "pass the next hits of the breakpoints there, or show how many are left",
	}}
}

func (ps *points) ignore(p *process, args []string) (text string, err error) {
	if len(args) == 0 {
		return describeIgnored(p.ignored), nil
	}
	numbers := make([]uint64, len(args))
	for i, arg := range args {
		numbers[i], err = strconv.ParseUint(arg, 0, 64)
		if err != nil || len(args) == 1 {
			return "", errors.New("expected a count and addresses, as in `monitor ignore 1000 0x401136`")
		}
	}
	count := &inferior.Count{Left: numbers[0]}
	for _, addr := range numbers[1:] {
		p.ignored[arch.Addr(addr)] = count
	}
	for b := range p.Points.Breakpoints() {
		if p.ignored[b.Addr] == count {
			err = errors.Join(err, ps.set(p, b))
		}
	}
	return fmt.Sprintf("Will ignore the next %d hits.", count.Left), err
}

func describeIgnored(ignored map[arch.Addr]*inferior.Count) string {
	var lines []string
	for _, addr := range slices.Sorted(maps.Keys(ignored)) {
		if left := ignored[addr].Left; left > 0 {
			lines = append(lines, fmt.Sprintf("%v: %d more hits are ignored", addr, left))
		}
	}
	return cmp.Or(strings.Join(lines, "\n"), "No hits are ignored.")
}
