package origin

import (
	"fmt"
	"path"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/unwind"
	"github.com/backstep-dev/backstep/decode/x86"
)

// frame is one on a cursor's stack, with all that is inlined there. It implements expr.Thread.
type frame struct {
	*cursor
	// regs has zeros for those that a call does not preserve.
	regs arch.Registers
	// pc is in the frame's current instruction, and image has no File if no file has that.
	pc    arch.Addr
	image symbols.Image
	// called says that it waits for a call to return, and signal that it is the kernel's, for a handler.
	called, signal bool
}

func (f *frame) Registers() *arch.Registers { return &f.regs }

// places are innermost first. There is always one.
func (f *frame) places() []symbols.Place {
	if f.image.File == nil {
		return []symbols.Place{{}}
	}
	return f.image.Places(f.pc - f.image.Bias)
}

// symbol names the frame's function without reading any DWARF, or else its address.
func (f *frame) symbol() string {
	if f.image.File == nil {
		return f.pc.String()
	}
	if s := f.image.FunctionAt(f.pc - f.image.Bias); s != nil {
		return symbols.Demangle(s.Name)
	}
	return fmt.Sprintf("%s+%v", path.Base(f.image.Path), f.regs.PC()-f.image.Bias)
}

// preserved are the DWARF registers that a call does not change: rbx, rbp, rsp, r12 to r15 and rip.
var preserved = []int{3, 6, 7, 12, 13, 14, 15, 16}

// stack lists the frames, innermost first.
func (c *cursor) stack() (frames []*frame) {
	const deepest = 128
	program, state := c.program(), unwind.Innermost(&c.regs, c)
	for f := (&frame{cursor: c, regs: c.regs}); len(frames) < deepest; {
		f.pc = f.regs.PC()
		if f.called {
			f.pc--
		}
		f.image, _ = program.ImageAt(f.pc)
		frames = append(frames, f)
		row := unwind.FramePointerRow(state.ABI)
		if f.image.File != nil && f.image.Row(f.pc-f.image.Bias) != nil {
			row = f.image.Row(f.pc - f.image.Bias)
		}
		f.signal = row.Signal
		if row.Step(&state) != nil {
			break
		}
		f = &frame{cursor: c, regs: c.regs, called: !row.Signal}
		for n, register := range f.regs.ByDWARF() {
			if value, err := state.Register(n); err == nil && (!f.called || slices.Contains(preserved, n)) {
				*register = value
			} else if register != nil {
				*register = 0
			}
		}
	}
	return frames
}

// scope is a function, perhaps inlined, in a frame.
type scope struct {
	*frame
	symbols.Place
	// depth counts the functions that are inlined in it.
	depth int
}

func (s scope) environment() expr.Env {
	env := expr.Env{Space: s.program().Space, Image: s.image}
	if s.image.File == nil {
		return env
	}
	env.Scope = s.image.ScopeAt(s.pc - s.image.Bias)
	for range s.depth {
		if caller := env.Scope.Caller(); caller != nil {
			env.Scope = caller
		}
	}
	return env
}

func (s scope) source() string {
	file := s.File
	if !path.IsAbs(file) {
		file = s.environment().Scope.SourcePath(file)
	}
	return s.sources.line(s.image.Path, file, s.Line)
}

// ownScopes lists those that the user has written, innermost first.
func (c *cursor) ownScopes(frames []*frame) (own []scope) {
	program := c.program()
	for _, f := range frames {
		if !program.isOwn(f.image) {
			continue
		}
		for depth, place := range f.places() {
			if isOwnSource(place) {
				own = append(own, scope{f, place, depth})
			}
		}
	}
	return own
}

// site says where in the source a cursor is.
func (c *cursor) site() Site { return c.siteIn(c.stack()) }

func (c *cursor) siteIn(frames []*frame) Site {
	site := Site{Moment: c.place().Moment, PID: c.PID, TID: c.tid}
	if own := c.ownScopes(frames); len(own) > 0 {
		s := c.tailCaller(own[0], frames)
		site.Function, site.File, site.Line, site.Source = s.Function, s.File, s.Line, s.source()
		return site
	}
	program := c.program()
	i := slices.IndexFunc(frames, func(f *frame) bool {
		return program.isOwn(f.image) && program.slotOf(f.pc) == 0 && f.symbol() != "_start"
	})
	site.Function = frames[max(i, 0)].symbol()
	return site
}

// tailCaller returns the function that s has called, if that has jumped to a library and so left the stack. Otherwise it returns s.
func (c *cursor) tailCaller(s scope, frames []*frame) scope {
	const callLen = 5
	program, i := c.program(), slices.Index(frames, s.frame)
	call, _, err := c.decode(s.regs.PC() - callLen)
	if !s.called || s.depth > 0 || err != nil || call.Flow != x86.Call || call.Len != callLen {
		return s
	}
	target, below := call.Target(s.regs.PC()-callLen), frames[i-1].pc
	callee := program.functionAt(target)
	if program.slotOf(target) != 0 || len(callee.ranges) == 0 || callee.ranges[0].Contains(below) {
		return s
	}
	var jumpers []scope
	for _, jump := range c.jumpsTo(callee, below) {
		own := c.ownScopes([]*frame{{cursor: c, pc: jump.addr, image: s.image}})
		jumpers = append(jumpers, own[:min(len(own), 1)]...)
	}
	if len(jumpers) == 0 || slices.ContainsFunc(jumpers, func(other scope) bool { return other.Place != jumpers[0].Place }) {
		return s
	}
	return jumpers[0]
}

// jumpsTo lists the tail calls by which a function can have come to an address.
func (c *cursor) jumpsTo(f *function, pc arch.Addr) []located {
	program, jumps := c.program(), slices.Clone(f.instructions)
	if _, entered := program.extent(pc); f.contains(pc) { // it is in the same file, as a template's code is
		return slices.DeleteFunc(jumps, func(jump located) bool {
			return jump.Flow != x86.Jump && jump.Flow != x86.Branch || entered.Contains(jump.addr) || !entered.Contains(jump.Target(jump.addr))
		})
	}
	jumps = slices.DeleteFunc(jumps, func(jump located) bool { return !jump.leaves })
	if len(jumps) > 1 {
		jumps = slices.DeleteFunc(jumps, func(jump located) bool { return !program.functionAt(c.destination(jump)).contains(pc) })
	}
	return jumps
}

// destination is where a jump that leaves its file goes.
func (c *cursor) destination(jump located) arch.Addr {
	if jump.Flow == x86.IndirectJump {
		return c.word(c.program().slotOf(jump.addr))
	}
	return c.word(c.program().slotOf(jump.Target(jump.addr)))
}
