package pt

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// journey is one command's way through the history.
type journey struct {
	began     time.Time
	backwards bool
	// actions has the threads that can end the journey, unless everyone can.
	actions  map[ptrace.TID]inferior.Action
	everyone bool
	// addrs has those of the breakpoints in order, and reaches says which segments run any of them.
	addrs   []arch.Addr
	reaches map[*segment]bool
}

var errWatching = errors.New("a PT history does not show what memory was accessed: disable the watchpoints, or use --record=full")

// Reverse implements inferior.Recorded.
func (p *Process) Reverse(tid ptrace.TID, step, alone bool) error {
	if len(p.watchpoints) > 0 {
		return errWatching
	}
	h, err := p.indexed()
	if err != nil {
		return err
	}
	if t := h.thread(tid); step && (t == nil || t.done(p.position()) == 0 && (h.lastGap == "" || p.past != nil || t.count == 0)) {
		p.stops = append(p.stops, inferior.Stop{Reason: inferior.HistoryBegin, TID: tid})
		return nil
	}
	return p.embark(&journey{backwards: true, actions: map[ptrace.TID]inferior.Action{tid: {Step: step}}, everyone: !alone})
}

func (p *Process) goForward(actions map[ptrace.TID]inferior.Action) error {
	if len(p.watchpoints) > 0 {
		p.stops = append(p.stops, inferior.Stop{Reason: inferior.HistoryEnd, TID: p.Current(), Message: errWatching.Error()})
		return nil
	}
	// A thread that is yet to be born runs unless the client has picked out some to run.
	return p.embark(&journey{actions: actions, everyone: len(actions) >= len(p.Threads())})
}

func (p *Process) embark(j *journey) error {
	j.began, j.reaches = time.Now(), map[*segment]bool{}
	for key := range p.breakpoints {
		j.addrs = append(j.addrs, key.addr)
	}
	slices.Sort(j.addrs)
	p.journey = j
	return p.travel()
}

func (p *Process) position() position {
	if p.past == nil {
		return p.history.end
	}
	return p.past.at
}

func (p *Process) moveTo(at position) {
	if p.past = nil; at < p.history.end {
		p.past, p.forgotten = p.history.momentAt(at), true
	}
}

// travel goes on with the journey for a short while, so that it can be interrupted.
func (p *Process) travel() error {
	const slice = 20 * time.Millisecond
	j := p.journey
	for start := time.Now(); time.Since(start) < slice; {
		leg := p.legForward
		if j.backwards {
			leg = p.legBack
		}
		stop := leg(j)
		switch {
		case p.past == nil && !j.backwards && stop == nil:
			p.journey = nil
			return p.resumeLive(j.carryOver(p.Threads()))
		case stop == nil:
			continue
		case !slices.Contains(p.Threads(), stop.TID):
			stop.TID = p.Current()
		}
		if p.journey = nil; p.past != nil || !p.retell() {
			p.stops = append(p.stops, *stop)
		}
		break
	}
	return nil
}

// carryOver turns actions for the past into those for the present. Signals named there were the past's.
func (j *journey) carryOver(threads []ptrace.TID) map[ptrace.TID]inferior.Action {
	live := maps.Clone(j.actions)
	maps.DeleteFunc(live, func(tid ptrace.TID, _ inferior.Action) bool { return !slices.Contains(threads, tid) })
	everyone := j.everyone || len(live) == 0
	for _, tid := range threads {
		if action, named := live[tid]; named || everyone {
			action.Signal = 0
			live[tid] = action
		}
	}
	return live
}

// gapBefore says why instructions are missing just before a position, if they are.
func (h *history) gapBefore(at position) string {
	if at == h.end {
		return h.lastGap
	}
	if r := h.runAt(at); r.start == at {
		return r.gap
	}
	return ""
}

func (p *Process) gapStop(reason inferior.Reason, why string) *inferior.Stop {
	return &inferior.Stop{Reason: reason, TID: p.Current(), Message: fmt.Sprintf("passed a gap in the history (%s); you can go on from here", why)}
}

// legBack goes back within one run.
func (p *Process) legBack(j *journey) *inferior.Stop {
	from := p.position()
	if from == 0 {
		return &inferior.Stop{Reason: inferior.HistoryBegin, TID: p.Current()}
	}
	r := p.history.runAt(from - 1)
	if why := p.history.gapBefore(from); why != "" {
		p.moveTo(from - 1)
		return p.gapStop(inferior.HistoryBegin, why)
	}
	if j.actions[r.thread.tid].Step {
		p.moveTo(from - 1)
		return &inferior.Stop{Reason: inferior.Stepped, TID: r.thread.tid}
	}
	return p.search(j, r, from-1, r.start, -1)
}

// legForward goes forwards within one run, or onto the start of the next.
func (p *Process) legForward(j *journey) *inferior.Stop {
	h, from, r := p.history, p.past.at, p.past.run
	stepping := j.actions[r.thread.tid].Step
	if !stepping && from+1 < r.end() {
		return p.search(j, r, from+1, r.end()-1, 1)
	}
	p.moveTo(from + 1)
	switch why := h.gapBefore(from + 1); {
	case why != "":
		return p.gapStop(inferior.HistoryEnd, why)
	case stepping:
		return &inferior.Stop{Reason: inferior.Stepped, TID: r.thread.tid}
	case p.past == nil || j.actions[p.Current()].Step:
		return nil
	}
	return p.search(j, p.past.run, from+1, from+1, 1)
}

// search moves through a run from first towards last, and returns the stop at a breakpoint.
// It ends early at one whose condition fails, since those take time.
func (p *Process) search(j *journey, r *run, first, last, direction position) *inferior.Stop {
	if _, named := j.actions[r.thread.tid]; (named || j.everyone) && j.mayHit(p.history, r) {
		for at := first; at != last+direction; at += direction {
			pc := p.history.step(r.thread, r.first+int64(at-r.start)).pc
			if _, found := slices.BinarySearch(j.addrs, pc); found {
				p.moveTo(at)
				return p.hit(r.thread.tid, pc)
			}
		}
	}
	p.moveTo(last)
	return nil
}

func (j *journey) mayHit(h *history, r *run) bool {
	reaches, known := j.reaches[r.segment]
	if known || len(j.addrs) == 0 {
		return reaches
	}
	for step := range h.decode(r.segment) {
		if b := step.Block; b != nil {
			i, _ := slices.BinarySearch(j.addrs, b.Start)
			if reaches = i < len(j.addrs) && j.addrs[i] < b.End; reaches {
				break
			}
		}
	}
	j.reaches[r.segment] = reaches
	return reaches
}

func (p *Process) hit(tid ptrace.TID, pc arch.Addr) (stop *inferior.Stop) {
	for _, hardware := range []bool{true, false} {
		if b, ok := p.breakpoints[breakpointKey{pc, hardware}]; ok && b.Stops(tid, true) {
			stop = &inferior.Stop{Reason: inferior.HitBreakpoint, TID: tid, Hardware: hardware}
		}
	}
	return stop
}
