package trace

import (
	"debug/elf"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/suggest"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/cexpr"
)

// spot is an instruction that a location stands for.
type spot struct {
	image symbols.Image
	scope *symbols.Scope
	// returning is the function, for %return. With viaCaller the spot is its entry, and the
	// hit comes at the address that it returns to.
	returning *symbols.Scope
	viaCaller bool
}

// resolve finds a probe's instructions in some of a process's images.
func (p *process) resolve(pr *probe, images []symbols.Image) (spots []spot, err error) {
	for _, image := range images {
		if !pr.isIn(image.Path) {
			continue
		}
		starts, err := p.starts(pr, image)
		for _, scope := range starts {
			var more []spot
			more, err = pr.expand(image, scope)
			if err != nil {
				break
			}
			spots = append(spots, more...)
		}
		if err != nil {
			return nil, fmt.Errorf("%v: %w", pr, err)
		}
	}
	// The loader has private copies of many functions of the C library.
	if others := slices.DeleteFunc(slices.Clone(spots), func(s spot) bool { return s.image == p.loader }); len(others) > 0 {
		return others, nil
	}
	return spots, nil
}

func (p *process) starts(pr *probe, image symbols.Image) (scopes []*symbols.Scope, err error) {
	isExecutable := image == p.space.Images[0]
	switch {
	case pr.source != "":
		scopes, _ = image.Line(pr.source, pr.line)
		return scopes, nil
	case pr.function == "":
		// An address is as loaded, or else as linked.
		holder, loaded := p.space.ImageAt(pr.offset)
		if _, linked := image.Offset(pr.offset); linked && (pr.object != "" || !loaded && isExecutable) {
			return scopeAtAddress(image, pr.offset)
		}
		if holder == image {
			return scopeAtAddress(image, pr.offset-image.Bias)
		}
		return nil, nil
	}
	query := symbols.NewQuery(pr.function, pr.loose)
	functions := image.Functions(query)
	for _, function := range functions {
		start := function.Start
		if function.Type == elf.STT_GNU_IFUNC {
			start, err = p.chosenBy(image, function)
			if err != nil {
				return nil, err
			}
		} else if max(pr.offset+1, pr.end) > arch.Addr(function.Len()) && function.Len() > 0 {
			return nil, fmt.Errorf("%s has only %d bytes", pr.function, function.Len())
		}
		scope := image.ScopeAt(start + pr.offset)
		if scope.IsGo() && !pr.exact && !pr.atReturn {
			scope = scope.Body() // its entry runs again whenever the stack has to grow
		}
		scopes = append(scopes, scope)
	}
	if !pr.exact && (isExecutable || len(functions) > 0 || pr.object != "" || image.HasOwnDebugInfo()) {
		inlined := image.Inlined(query)
		if !pr.atReturn {
			scopes = append(scopes, inlined...)
		} else if len(inlined) > 0 {
			p.session.warn("%v: %d inlined copies in %s have no return, and are not traced", pr, len(inlined), path.Base(image.Path))
		}
	}
	return slices.CompactFunc(scopes, func(a, b *symbols.Scope) bool { return a.PC == b.PC }), nil
}

// scopeAtAddress takes an odd address to mean Thumb code, as ARM's function pointers do.
func scopeAtAddress(image symbols.Image, addr arch.Addr) ([]*symbols.Scope, error) {
	if addr&image.ABI.ModeBit != 0 {
		addr = image.NoteCode(addr)
	}
	if _, certain := image.IsThumb(addr); !certain {
		return nil, errors.New("no symbol says whether that is ARM or Thumb code; if it is Thumb, add 1 to the address")
	}
	return []*symbols.Scope{image.ScopeAt(addr)}, nil
}

// chosenBy returns the function that an IFUNC's resolver picked for this processor.
func (p *process) chosenBy(image symbols.Image, resolver symbols.Symbol) (arch.Addr, error) {
	if slot, ok := image.IndirectSlot(resolver.Start); ok {
		word := make([]byte, image.ABI.WordSize)
		_, _ = p.Engine.ReadMemory(slot+image.Bias, word) // zero is in no image
		chosen := arch.Addr(cexpr.LoadInt(word, false).Bits)
		if holder, _ := p.space.ImageAt(chosen); holder == image {
			return image.NoteCode(chosen - image.Bias), nil
		}
	}
	return 0, fmt.Errorf("%s is chosen at run time (an IFUNC); name the version that runs%s", resolver.Name,
		suggest.Hint("__"+resolver.Name+"_", slices.Values(image.Names(true))))
}

// expand turns the start of a location into its instructions.
func (pr *probe) expand(image symbols.Image, start *symbols.Scope) (spots []spot, err error) {
	function := image.FunctionAt(start.PC)
	if pr.exact && function != nil {
		if err := checkBoundary(image, function, start.PC); err != nil {
			return nil, err
		}
	}
	if image.ABI.Machine == elf.EM_AARCH64 && start.PC%4 != 0 {
		return nil, errors.New("that is inside an instruction; each starts at a multiple of 4")
	}
	if image.ABI.ModeBit != 0 && pr.isRange() && function == nil {
		return nil, errors.New("a range of ARM code must lie in a function that has a symbol, to tell its instructions from its data")
	}
	if pr.atReturn {
		return returns(image, function, start), nil
	}
	if !pr.isRange() {
		return []spot{{image: image, scope: start}}, nil
	}
	span := arch.Span(start.PC, uint64(pr.end-pr.offset))
	if pr.count > 0 {
		span = arch.Span(start.PC, uint64(pr.count*image.ABI.MaxLen))
		if function != nil && function.Len() > 0 {
			span.End = min(span.End, function.End)
		}
	}
	for addr := range image.Instructions(span) {
		if len(spots) == maxSites && pr.count == 0 {
			return nil, fmt.Errorf("a range has at most %d instructions", maxSites)
		}
		spots = append(spots, spot{image: image, scope: image.ScopeAt(addr)})
		if len(spots) == pr.count {
			break
		}
	}
	return spots, nil
}

// checkBoundary keeps a breakpoint from being written into the middle of an instruction.
func checkBoundary(image symbols.Image, function *symbols.Symbol, pc arch.Addr) error {
	for addr, inst := range image.Instructions(arch.Range{Start: function.Start, End: pc}) {
		if next := addr + arch.Addr(inst.Len); next > pc {
			return fmt.Errorf("that is inside an instruction; the nearest start at %s and %s", offsetName(function, addr), offsetName(function, next))
		}
	}
	if !image.IsInstruction(pc)(pc) {
		return errors.New("that is data among the code, or is not known to be an instruction")
	}
	return nil
}

func offsetName(function *symbols.Symbol, addr arch.Addr) string {
	return fmt.Sprintf("%s+%d", symbols.Demangle(function.Name), addr-function.Start)
}

// returns finds a function's return instructions, unless it may also leave by a jump.
func returns(image symbols.Image, function *symbols.Symbol, entry *symbols.Scope) (spots []spot) {
	viaCaller := []spot{{image: image, scope: entry, returning: entry, viaCaller: true}}
	if function == nil || function.Len() == 0 {
		return viaCaller
	}
	for addr, inst := range image.Instructions(function.Range) {
		leaves := inst.Flow == arch.IndirectJump || (inst.Flow == arch.Jump || inst.Flow == arch.Branch) && !function.Contains(inst.Target)
		if leaves && !entry.IsGo() { // Go moves stacks, so its calls cannot be matched by stack pointer
			return viaCaller
		}
		if inst.Flow == arch.Return {
			spots = append(spots, spot{image: image, scope: image.ScopeAt(addr).Outermost(), returning: entry})
		}
	}
	if len(spots) == 0 {
		return viaCaller // it never returns
	}
	return spots
}

func disassemble(image symbols.Image, addr arch.Addr) string {
	return image.ABI.Disassemble(image.Code(arch.Span(addr, uint64(image.ABI.MaxLen))), image.CodeAddress(addr)+image.Bias)
}

// A name shorter than this may well be one slip from a library's by chance.
const distinctLength = 5

// whyMissing explains a location that is in none of the images, and says whether a library that
// is loaded later may hold it.
func (p *process) whyMissing(pr *probe) (mayCome bool, reason error) {
	executable := p.space.Images[0]
	images := slices.DeleteFunc(slices.Clone(p.space.Images), func(i symbols.Image) bool { return !pr.isIn(i.Path) })
	switch {
	case len(images) == 0:
		return true, fmt.Errorf("%v: no file named %s is loaded", pr, pr.object)
	case pr.function == "" && pr.source == "":
		return false, fmt.Errorf("%v: that address is not in the program's code", pr)
	}
	wanted, what := pr.function, "function"
	list := func(image symbols.Image) []string { return image.Names(true) }
	if pr.source != "" {
		wanted, what, list = path.Base(pr.source), "source file", symbols.Image.Sources
	}
	var names []string
	for _, image := range images {
		if pr.source != "" {
			if _, known := image.Line(pr.source, pr.line); known {
				return false, fmt.Errorf("%v: %s has no code at line %d or after it", pr, pr.source, pr.line)
			}
		}
		names = append(names, list(image)...)
	}
	hint := suggest.Hint(wanted, slices.Values(names))
	if !executable.HasDebugInfo() && (pr.source != "" || executable.Symbol("main") == nil) {
		hint += fmt.Sprintf(" (%s has no debug information: build it with -g, or install its debug package)", executable.Path)
	}
	if len(wanted) < distinctLength {
		names = list(executable)
	}
	isSlip := slices.ContainsFunc(names, func(name string) bool { return suggest.IsSlip(name, wanted) })
	loads := slices.ContainsFunc(p.space.Images, func(i symbols.Image) bool { return i.Imports("dlopen") || i.Imports("dlmopen") })
	mayCome = pr.object == "*" || pr.object == "" && loads && !isSlip
	if !mayCome && pr.object == "" {
		hint += fmt.Sprintf("\nIf it is in a library or program that is loaded later, write -b 'FILE:%s' or -b '*:%[1]s'.", pr.What)
	}
	return mayCome, fmt.Errorf("%v: there is no %s %s%s", pr, what, wanted, hint)
}
