package ptdump

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/trace/report"
)

// A callStack turns one thread's blocks into entries to functions and exits from them.
//
// A branch takes effect when the next address shows where it led. Thunks, such as retpolines, are
// not frames: the branch that entered one stays pending until the thread comes out.
type callStack struct {
	frames []frame
	writer callWriter
	now    perfdata.Stamp

	image    *image     // of the last block
	function arch.Range // in which the innermost frame runs, if that is known
	pending  branch
	next     arch.Addr // after the last instruction that ran
	// interrupted says that tracing was off, or an interrupt came, since that instruction.
	interrupted bool
}

// A branch is one whose target is yet to be seen.
type branch struct {
	flow    x86.Flow
	end     arch.Addr // after the instruction
	inThunk bool
}

type frame struct {
	place
	// runsIn is the function that it has come to. Assembly can run on from one symbol into the next.
	runsIn   string
	kernel   bool
	returnTo arch.Addr // 0 if the call was not seen
	// suspended is what was pending when an interrupt made this frame.
	suspended branch
}

// maxSearch bounds how many frames one return or jump may leave.
const maxSearch = 1 << 12

func (s *callStack) top() *frame { return &s.frames[len(s.frames)-1] }

// report writes that the innermost frame is entered or left.
func (s *callStack) report(phase report.Phase) {
	top := s.top()
	e := eventAt(s.now, kindCall, top.name)
	if !top.isFunction {
		e.Name = top.String()
	}
	e.Phase, e.Depth = phase, len(s.frames)-1
	s.writer.Write(e)
}

// push enters a function. One that is entered in its middle was running already.
func (s *callStack) push(addr arch.Addr, at place, returnTo arch.Addr, suspended branch) {
	s.frames = append(s.frames, frame{place: at, kernel: addr.InKernel(), returnTo: returnTo, suspended: suspended})
	s.report(report.Enter)
	s.runIn(at)
}

// runIn moves the innermost frame to a function, with no event.
func (s *callStack) runIn(at place) { s.top().runsIn, s.function = at.wholeName(), at.function }

func (s *callStack) popTo(depth int) {
	for len(s.frames) > depth {
		s.report(report.Exit)
		s.frames, s.function = s.frames[:len(s.frames)-1], arch.Range{}
	}
}

// popKernel leaves the kernel, and makes next the address from which it was entered.
func (s *callStack) popKernel() {
	for len(s.frames) > 0 && s.top().kernel {
		s.next = s.top().returnTo
		s.popTo(len(s.frames) - 1)
	}
}

// innermost returns the depth of the last frame that matches, or -1.
func (s *callStack) innermost(matches func(*frame) bool) int {
	for depth := len(s.frames) - 1; depth >= max(len(s.frames)-maxSearch, 0); depth-- {
		if matches(&s.frames[depth]) {
			return depth
		}
	}
	return -1
}

// step takes the thread's next block or event.
func (s *callStack) step(step pt.Step) {
	switch b, e := step.Block, step.Event; {
	case b != nil:
		s.run(b)
	case e.Lost():
		s.popTo(0)
		s.pending, s.interrupted = branch{}, false
	case e.Kind == pt.Disabled:
		s.leaveTrace()
	case e.Kind == pt.Enabled && e.To.InKernel() && e.To != s.next:
		s.resumeInScheduler()
	case (e.Kind == pt.Interrupted || e.Kind == pt.Diverted) && len(s.frames) > 0:
		s.arrive(e.At)
		s.next, s.interrupted = e.At, true
	}
}

func (s *callStack) run(b *pt.Block) {
	s.image = b.Image.(*image)
	s.arrive(b.Start)
	s.next = b.End
	if s.pending.inThunk {
		return
	}
	s.pending = branch{flow: b.Flow, end: b.End}
	if s.function.Len() > 0 && !s.function.Contains(b.Last) {
		s.runIn(s.image.knownPlace(b.Last))
	}
}

// leaveTrace applies a branch to code that is not traced. A call there is expected to come back.
func (s *callStack) leaveTrace() {
	switch s.pending.flow {
	case x86.Return:
		s.popTo(max(len(s.frames)-1, 0))
	case x86.Far:
		s.popKernel()
	}
	s.pending, s.interrupted = branch{}, true
}

// resumeInScheduler is for a thread's own trace, which the scheduler stops deep in one chain of
// calls and starts again deep in another. Only __schedule is in both.
func (s *callStack) resumeInScheduler() {
	if depth := s.innermost(func(f *frame) bool { return f.kernel && f.runsIn == "__schedule" }); depth >= 0 {
		s.popTo(depth + 1)
		s.next = 0
	}
}

// arrive applies the pending branch, or the interruption, which led to an address.
func (s *callStack) arrive(addr arch.Addr) {
	by, interrupted := s.pending, s.interrupted
	s.interrupted = false
	if interrupted && addr == s.next && len(s.frames) > 0 {
		return
	}
	s.pending = branch{}
	if !interrupted && by.flow <= x86.Loop && s.function.Contains(addr) { // by far the most common case
		return
	}
	at := s.image.knownPlace(addr)
	mayReturn := interrupted || by.flow == x86.Far || by.flow == x86.Return && at.thunk == noThunk
	switch {
	case mayReturn && s.returnTo(addr, at):
	case at.thunk != noThunk:
		s.enterThunk(by, at.thunk)
	case interrupted:
		s.interrupt(addr, at, by)
	case by.flow == x86.Far && !addr.InKernel() && len(s.frames) > 0 && s.top().kernel:
		s.popKernel() // to a signal's handler, a restarted call or a new program
		s.interrupt(addr, at, branch{})
	case len(s.frames) == 0:
		s.push(addr, at, 0, branch{})
	case s.isCall(by, addr, at):
		s.push(addr, at, by.end, branch{})
	case addr == by.end && by.flow != x86.Jump: // it ran on
		s.runIn(at)
	default:
		s.jump(addr, at)
	}
}

// returnTo leaves the frames up to one that was to return to an address, and reports whether there is one.
func (s *callStack) returnTo(addr arch.Addr, at place) bool {
	depth := s.innermost(func(f *frame) bool { return f.returnTo == addr })
	if depth < 0 {
		return false
	}
	s.pending = s.frames[depth].suspended
	s.popTo(depth)
	switch {
	case at.thunk != noThunk:
		s.pending.inThunk = true
	case len(s.frames) == 0:
		s.push(addr, at, 0, branch{})
	default:
		s.runIn(at)
	}
	return true
}

// enterThunk keeps a branch pending. A jump to a return thunk stands for a return, unless a
// retpoline makes it, whose own return is what goes to the target.
func (s *callStack) enterThunk(by branch, kind thunkKind) {
	if kind == returnThunk && !by.inThunk {
		by.flow = x86.Return
	}
	by.inThunk = true
	s.pending = by
}

// interrupt enters a handler, or any function that runs when tracing comes on again.
func (s *callStack) interrupt(addr arch.Addr, at place, suspended branch) {
	if len(s.frames) > 0 && at.isInside(s.top()) {
		s.runIn(at)
		return
	}
	s.push(addr, at, s.next, suspended)
}

// isCall leaves out a call over a few bytes of its own function. That only fills the processor's
// return predictor, as the kernel does at a context switch, and is never returned from.
func (s *callStack) isCall(by branch, addr arch.Addr, at place) bool {
	const trapBytes = 16
	if by.flow == x86.Call && addr-by.end <= trapBytes && at.isInside(s.top()) {
		return false
	}
	return by.flow == x86.Call || by.flow == x86.IndirectCall || by.flow == x86.Syscall || by.flow == x86.Interrupt
}

// jump applies any other branch. A longjmp or an exception lands inside a caller, and the rest are tail calls.
func (s *callStack) jump(addr arch.Addr, at place) {
	top := *s.top()
	if top.runsIn == at.wholeName() || top.kernelEntry {
		s.runIn(at)
	} else if depth := s.innermost(at.isInside); depth >= 0 {
		s.popTo(depth + 1)
		s.runIn(at)
	} else {
		s.popTo(len(s.frames) - 1)
		s.push(addr, at, top.returnTo, top.suspended)
	}
}
