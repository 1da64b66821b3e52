//go:build amd64

package codecache

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// maxInlined is the most warm instructions that an inlined function has, with those that it calls.
const maxInlined = 120

// inliner decides which calls have the function in their trace, so that its return needs no lookup.
type inliner struct {
	*traceWriter
	sizes map[arch.Addr]int
}

// wants allows less at each depth, which also bounds recursion.
func (in inliner) wants(site node, function arch.Addr) bool {
	const maxDepth = 3
	depth := 0
	for caller := site.returnTo; caller != nil; caller = caller.returnTo {
		depth++
	}
	return in.heat(site.pc) == hot && depth < maxDepth && in.size(function) <= maxInlined>>depth
}

// size follows each warm way through a function until that returns, or loses track of the caller. If none returns, it is above maxInlined.
func (in inliner) size(function arch.Addr) int {
	if size, known := in.sizes[function]; known {
		return size
	}
	in.sizes[function] = maxInlined + 1 // for recursion
	size, seen, returns := 0, map[arch.Addr]bool{}, false
	for todo := []arch.Addr{function}; len(todo) > 0 && size <= maxInlined; size++ {
		pc := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		var i Instruction
		if !in.fetch(&i, pc) {
			continue
		}
		returns = returns || i.Flow == x86.Return
		successors, called := in.successors(&i)
		size += called
		for _, next := range successors {
			if !seen[next] && (i.Flow == x86.Next || in.heat(next) != cold) {
				seen[next], todo = true, append(todo, next)
			}
		}
	}
	if returns {
		in.sizes[function] = size
	}
	return in.sizes[function]
}

// successors returns where a function goes on after an instruction, and the size of what that calls.
func (in inliner) successors(i *Instruction) (_ []arch.Addr, called int) {
	target, known := i.Target(i.PC), i.Flow.Direct()
	if i.Flow == x86.IndirectJump || i.Flow == x86.IndirectCall {
		target, known = in.expectedTarget(i, node{})
	}
	switch {
	case i.Flow == x86.Next:
		return []arch.Addr{i.End()}, 0
	case i.Flow == x86.Return:
		return nil, 0
	case !known:
		return nil, 0
	case i.Flow == x86.Branch:
		return []arch.Addr{i.End(), target}, 0
	case i.Flow == x86.Jump || i.Flow == x86.IndirectJump:
		return []arch.Addr{target}, 0
	case in.size(target) > maxInlined/2:
		return nil, 0
	}
	return []arch.Addr{i.End()}, in.size(target)
}
