package origin

import (
	"bytes"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/recorder/full"
)

// code is what a process has mapped at one time, as functions and their instructions.
type code struct {
	*symbols.Space
	executable string
	functions  map[arch.Addr]*function // by their starts
	allocator  *allocator              // nil until it is needed
}

// function includes the code that it jumps to: its cold half, and what it tail-calls directly.
type function struct {
	ranges       []arch.Range
	instructions []located
}

type located struct {
	x86.Inst
	addr arch.Addr
	code []byte
	// leaves marks a tail call through the linker's tables.
	leaves bool
}

func (i *located) next() arch.Addr { return i.addr + arch.Addr(i.Len) }

func (f *function) contains(pc arch.Addr) bool {
	return slices.ContainsFunc(f.ranges, func(r arch.Range) bool { return r.Contains(pc) })
}

// extent is empty if no table says where the function at pc begins and ends.
func (c *code) extent(pc arch.Addr) (symbols.Image, arch.Range) {
	image, found := c.ImageAt(pc)
	var linked arch.Range
	if !found {
		return image, linked
	}
	if row := image.Row(pc - image.Bias); row != nil {
		linked = row.Function
	} else if symbol := image.FunctionAt(pc - image.Bias); symbol != nil {
		linked = symbol.Range
	}
	return image, arch.Span(linked.Start+image.Bias, linked.Len())
}

// functionAt returns one with no instructions if it cannot tell.
func (c *code) functionAt(pc arch.Addr) *function {
	const mostRanges = 32
	_, first := c.extent(pc)
	if known := c.functions[first.Start]; known != nil {
		return known
	}
	f := &function{}
	c.functions[first.Start] = f
	for pending := []arch.Addr{pc}; len(pending) > 0 && len(f.ranges) < mostRanges; pending = pending[1:] {
		if !f.contains(pending[0]) {
			pending = append(pending, c.extend(f, pending[0])...)
		}
	}
	return f
}

// extend adds the code around pc to a function, and returns where that jumps out to.
func (c *code) extend(f *function, pc arch.Addr) (targets []arch.Addr) {
	image, extent := c.extent(pc)
	if extent.Len() == 0 {
		return nil
	}
	f.ranges = append(f.ranges, extent)
	text := image.Code(arch.Span(extent.Start-image.Bias, extent.Len()))
	for addr := extent.Start; len(text) > 0; {
		inst, err := x86.Decode(text, x86.Mode64)
		if err != nil {
			break
		}
		each := located{Inst: inst, addr: addr, code: text[:inst.Len], leaves: inst.Flow == x86.IndirectJump && inst.RIPRelative()}
		if target := inst.Target(addr); (inst.Flow == x86.Jump || inst.Flow == x86.Branch) && !extent.Contains(target) {
			each.leaves = c.slotOf(target) != 0
			if !each.leaves {
				targets = append(targets, target)
			}
		}
		f.instructions = append(f.instructions, each)
		addr, text = each.next(), text[inst.Len:]
	}
	return targets
}

// slotOf returns where a stub of the linker's finds its target, or 0 if there is no stub at pc.
func (c *code) slotOf(pc arch.Addr) arch.Addr {
	const endbr64 = "\xf3\x0f\x1e\xfa"
	image, found := c.ImageAt(pc)
	if !found {
		return 0
	}
	text := image.Code(arch.Span(pc-image.Bias, 2*x86.MaxLen))
	if bytes.HasPrefix(text, []byte(endbr64)) {
		pc, text = pc+arch.Addr(len(endbr64)), text[len(endbr64):]
	}
	inst, err := x86.Decode(text, x86.Mode64)
	if err != nil || inst.Flow != x86.IndirectJump || !inst.RIPRelative() {
		return 0
	}
	return inst.Address(&arch.Registers{Rip: uint64(pc)})
}

// isOwn tells the program and the user's libraries from the system's.
func (c *code) isOwn(image symbols.Image) bool {
	return image.File != nil && (image.Path == c.executable || strings.HasPrefix(image.Path, "/") && !full.IsSystemProgram(image.Path))
}

// systemSources are in the names of the headers and of Rust's library, whose code is compiled into the user's.
var systemSources = []string{"/usr/include/", "/usr/lib/", "/include/c++/", "/lib/gcc/", "/lib/clang/", "/rustc/", "/rust/deps/", "/rustlib/src/", "/usr/src/rustc"}

func isOwnSource(place symbols.Place) bool {
	return place.File != "" && !slices.ContainsFunc(systemSources, func(folder string) bool { return strings.Contains(place.File, folder) })
}
