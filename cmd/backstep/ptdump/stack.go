package ptdump

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/trace/report"
)

// A callStack turns one thread's blocks into entries to functions and exits from them.
type callStack struct {
	frames []frame
	writer callWriter
	now    perfdata.Stamp

	image       *image // of the last block
	flow        x86.Flow
	next        arch.Addr // after the last instruction that ran
	interrupted bool      // tracing was off, or an interrupt came, since then
}

type frame struct {
	place
	returnTo arch.Addr // 0 if the call was not seen
}

// maxSearch bounds how many frames one return or jump may leave.
const maxSearch = 1 << 12

// report writes that the innermost frame is entered or left.
func (s *callStack) report(phase report.Phase) {
	top := &s.frames[len(s.frames)-1]
	e := eventAt(s.now, kindCall, top.name)
	if !top.isFunction {
		e.Name = top.String()
	}
	e.Phase, e.Depth = phase, len(s.frames)-1
	s.writer.Write(e)
}

func (s *callStack) push(f frame) {
	s.frames = append(s.frames, f)
	s.report(report.Enter)
}

func (s *callStack) popTo(depth int) {
	for len(s.frames) > depth {
		s.report(report.Exit)
		s.frames = s.frames[:len(s.frames)-1]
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
		s.image = b.Image.(*image)
		s.arrive(b.Start)
		s.flow, s.next = b.Flow, b.End
	case e.Lost():
		s.popTo(0)
	case e.Kind == pt.Disabled:
		s.flow, s.interrupted = x86.Next, true
	case (e.Kind == pt.Interrupted || e.Kind == pt.Diverted) && len(s.frames) > 0:
		s.arrive(e.At)
		s.interrupted = true
	}
}

// arrive applies the last branch, which led to an address.
func (s *callStack) arrive(addr arch.Addr) {
	at := s.image.knownPlace(addr)
	flow, from, interrupted := s.flow, s.next, s.interrupted
	s.flow, s.next, s.interrupted = x86.Next, addr, false
	if len(s.frames) == 0 {
		s.push(frame{place: at})
		return
	}
	if interrupted && addr == from {
		return
	}
	if flow == x86.Return || flow == x86.Far || interrupted {
		if depth := s.innermost(func(f *frame) bool { return f.returnTo == addr }); depth >= 0 {
			s.popTo(depth)
			flow, interrupted = x86.Jump, false
		}
	}
	if interrupted || flow == x86.Call || flow == x86.IndirectCall || flow == x86.Syscall || flow == x86.Interrupt || len(s.frames) == 0 {
		s.push(frame{at, from})
		return
	}
	top := s.frames[len(s.frames)-1]
	if top.name == at.name {
		return
	}
	// A longjmp or an exception lands inside a caller. Any other jump is a tail call.
	if depth := s.innermost(func(f *frame) bool { return f.name == at.name }); depth >= 0 && at.isFunction && at.offset != 0 {
		s.popTo(depth + 1)
		return
	}
	s.popTo(len(s.frames) - 1)
	s.push(frame{at, top.returnTo})
}
