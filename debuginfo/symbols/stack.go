package symbols

import (
	"cmp"
	"debug/dwarf"
	"errors"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/unwind"
)

// maxFrames is the depth at which a stack is cut.
const maxFrames = 1024

// Frame is a function on a stack.
type Frame struct {
	PC arch.Addr
	Place
	// Guessed says that no table vouches for the frame, or for one that it called.
	Guessed bool
	Kernel  bool
	// Object is the path of the file that holds a frame with no name, and Offset is the PC as that was linked.
	Object string
	Offset arch.Addr
}

// Backtrace is a stack that has been unwound, which is quick, but not yet named, which can be slow.
type Backtrace struct {
	space    *Space
	steps    []step
	complete bool
}

type step struct {
	pc arch.Addr
	// called says that pc follows a call, which may be the last instruction of its function.
	called, signal bool
	guessed        bool
}

func (s step) instruction() arch.Addr {
	if s.called {
		return s.pc - 1
	}
	return s.pc
}

// PrepareToUnwind reads now what Unwind would have to read.
func (s *Space) PrepareToUnwind() {
	for _, image := range s.Images {
		image.frames()
		if unwind.HasLinkRegister(image.ABI) {
			image.symbols()
		}
	}
}

// Unwind follows the calls that led to a frame.
func (s *Space) Unwind(frame unwind.Frame) *Backtrace {
	t := &Backtrace{space: s, steps: make([]step, 0, 8)}
	if unwind.HasLinkRegister(frame.ABI) {
		t.followLinks(&frame)
		return t
	}
	for interrupted := true; len(t.steps) < maxFrames; {
		at := step{pc: frame.PC(), called: !interrupted && !s.isSignalReturn(frame.PC())}
		var row *unwind.Row
		if image, known := s.ImageAt(at.instruction()); known {
			row = image.Row(at.instruction() - image.Bias)
		}
		if row == nil {
			row = unwind.FramePointerRow(frame.ABI)
		}
		at.signal, interrupted = row.Signal, row.Signal
		t.steps = append(t.steps, at)
		if err := row.Step(&frame); err != nil {
			t.complete = errors.Is(err, unwind.ErrOutermost)
			break
		}
	}
	return t
}

// Frames lists a stack innermost first, as gdb's backtrace does: with inlined functions and
// provable tail calls, and no further than main. complete is false if it ends early.
// One goroutine may call it while another uses the rest of this package.
func (t *Backtrace) Frames() (frames []Frame, complete bool) {
	frames = make([]Frame, 0, len(t.steps))
	var callee Image
	var calleePC arch.Addr
	for _, at := range t.steps {
		image, known := t.space.ImageAt(at.instruction())
		places := []Place{{}}
		if at.signal {
			image, places = Image{}, []Place{{Function: "<signal handler called>"}}
		} else if known {
			places = image.Places(at.instruction() - image.Bias)
			if at.called && callee.File != nil && !at.guessed {
				frames = append(frames, t.space.tailCalls(image, at.pc, callee, calleePC)...)
			}
		}
		for _, place := range places {
			frame := Frame{PC: at.pc, Place: place, Guessed: at.guessed}
			if place.Function == "" && known {
				frame.Object, frame.Offset = image.Path, at.pc-image.Bias
			}
			frames = append(frames, frame)
		}
		if name := places[len(places)-1].Function; name == "main" || name == "main.main" || name == "runtime.goexit" {
			return frames, true
		}
		callee, calleePC = image, at.instruction()
	}
	return frames, t.complete
}

// isSignalReturn recognizes a trampoline even if its table, unlike glibc's, does not start a byte early.
func (s *Space) isSignalReturn(pc arch.Addr) bool {
	image, known := s.ImageAt(pc)
	if !known {
		return false
	}
	row := image.Row(pc - image.Bias)
	return row != nil && row.Signal
}

type callKey struct {
	caller, callee     Image
	returnPC, calleePC arch.Addr
}

// tailCalls returns the functions that ran between a call and the function now in its frame,
// where the compiler's list of call sites allows only one way from one to the other.
func (s *Space) tailCalls(caller Image, returnPC arch.Addr, callee Image, calleePC arch.Addr) []Frame {
	key := callKey{caller, callee, returnPC, calleePC}
	frames, known := s.chains[key]
	if known {
		return frames
	}
	function, goal := caller.ScopeAt(returnPC-1-caller.Bias).function(), callee.ScopeAt(calleePC-callee.Bias).function()
	for _, site := range function.callSites() {
		if site.returnPC()+caller.Bias == returnPC && goal != nil {
			if chains := s.chainsFrom(caller, site, goal, nil); len(chains) == 1 {
				frames = chains[0]
			}
		}
	}
	if s.chains == nil {
		s.chains = map[callKey][]Frame{}
	}
	s.chains[key] = frames
	return frames
}

// chainsFrom returns the ways by which a call site leads to goal, stopping at the second.
func (s *Space) chainsFrom(image Image, site, goal *node, outer []Frame) (chains [][]Frame) {
	const longest = 6
	image, target := s.callTarget(image, site)
	if target == goal {
		return [][]Frame{outer}
	}
	for _, next := range target.callSites() {
		if next.isTailCall() && len(outer) < longest && len(chains) < 2 {
			frame := Frame{PC: next.returnPC() + image.Bias, Place: image.Places(next.returnPC() - 1)[0]}
			chains = append(chains, s.chainsFrom(image, next, goal, append([]Frame{frame}, outer...))...)
		}
	}
	return chains
}

// callTarget returns the function that a call site calls, or nil.
func (s *Space) callTarget(image Image, site *node) (Image, *node) {
	origin := cmp.Or(site.follow(site.Val(dwarf.AttrCallOrigin)), site.follow(site.Val(dwarf.AttrAbstractOrigin)))
	if origin == nil || origin.entry() != 0 {
		return image, origin
	}
	linkage, _ := origin.inherited(dwarf.AttrLinkageName).(string)
	name := cmp.Or(linkage, origin.name())
	for _, other := range append([]Image{image}, s.Images...) {
		if symbol := other.Symbol(name); symbol != nil {
			return other, other.ScopeAt(symbol.Start).function()
		}
	}
	return image, nil
}

// Before DWARF 5, call sites were an extension.
const tagGNUCallSite, attrGNUTailCall = dwarf.Tag(0x4109), dwarf.Attr(0x2115)

func (n *node) callSites() (sites []*node) {
	if n == nil {
		return nil
	}
	for _, child := range n.children {
		if child.Tag == dwarf.TagCallSite || child.Tag == tagGNUCallSite {
			sites = append(sites, child)
		}
		sites = append(sites, child.callSites()...)
	}
	return sites
}

func (n *node) returnPC() arch.Addr {
	addr, ok := n.Val(dwarf.AttrCallReturnPC).(uint64)
	if !ok {
		addr, _ = n.Val(dwarf.AttrLowpc).(uint64)
	}
	return arch.Addr(addr)
}
