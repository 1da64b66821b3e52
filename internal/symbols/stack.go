package symbols

import (
	"debug/dwarf"
	"errors"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/unwind"
)

// MaxFrames is the depth at which a stack is cut.
const MaxFrames = 1024

// Frame is a function on a stack.
type Frame struct {
	PC arch.Addr
	Place
}

// Stack lists the calls that led to a frame, innermost first, as gdb's backtrace does: with
// inlined functions and provable tail calls, and no further than main. complete is false if it ends early.
func (s *Space) Stack(frame unwind.Frame) (frames []Frame, complete bool) {
	frames = make([]Frame, 0, 8)
	var callee Image
	var calleePC arch.Addr
	for interrupted := true; len(frames) < MaxFrames; {
		pc, lookup := frame.PC(), frame.PC()
		if !interrupted && !s.isSignalReturn(pc) {
			lookup-- // a call may be the last instruction of its function
		}
		image, known := s.ImageAt(lookup)
		var row *unwind.Row
		places := []Place{{}}
		if known {
			row, places = image.Row(lookup-image.Bias), image.Places(lookup-image.Bias)
			if !interrupted && callee.File != nil {
				frames = append(frames, s.tailCalls(image, pc, callee, calleePC)...)
			}
		}
		if row == nil {
			row = unwind.FramePointerRow(frame.ABI)
		}
		if callee, calleePC = image, lookup; row.Signal {
			places, callee = []Place{{Function: "<signal handler called>"}}, Image{}
		}
		for _, place := range places {
			frames = append(frames, Frame{pc, place})
		}
		if name := places[len(places)-1].Function; name == "main" || name == "main.main" || name == "runtime.goexit" {
			return frames, true
		}
		if err := row.Step(&frame); err != nil {
			return frames, errors.Is(err, unwind.ErrOutermost)
		}
		interrupted = row.Signal
	}
	return frames, false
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
		if (next.Val(dwarf.AttrCallTailCall) != nil || next.Val(attrGNUTailCall) != nil) && len(outer) < longest && len(chains) < 2 {
			frame := Frame{next.returnPC() + image.Bias, image.Places(next.returnPC() - 1)[0]}
			chains = append(chains, s.chainsFrom(image, next, goal, append([]Frame{frame}, outer...))...)
		}
	}
	return chains
}

// callTarget returns the function that a call site calls, or nil.
func (s *Space) callTarget(image Image, site *node) (Image, *node) {
	origin := site.follow(site.Val(dwarf.AttrCallOrigin))
	if origin == nil {
		origin = site.follow(site.Val(dwarf.AttrAbstractOrigin))
	}
	if origin == nil || origin.entry() != 0 {
		return image, origin
	}
	name, ok := origin.inherited(dwarf.AttrLinkageName).(string)
	if !ok {
		name = origin.name()
	}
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
