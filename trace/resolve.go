package trace

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
)

// spot is an instruction that a location stands for.
type spot struct {
	image symbols.Image
	scope *symbols.Scope
	// match is the function or the USDT probe that a wildcard stands for here.
	match string
	// returning is the function, for %return. With viaCaller the spot is its entry, and the
	// hit comes at the address that it returns to.
	returning *symbols.Scope
	viaCaller bool
	static    *symbols.StaticProbe // or nil
	// resolver, unless nil, is the IFUNC whose resolver returns here. The spot only waits for its choice.
	resolver *symbols.Symbol
}

func (s *spot) addr() arch.Addr { return s.scope.PC + s.image.Bias }

// findings are what a probe stands for in one file, wherever that is loaded.
type findings struct {
	spots  []spot
	ifuncs []symbols.Symbol
	err    error
}

// finder keeps the findings, since a search can take seconds and every process would repeat it.
type finder struct {
	found   map[search]*findings
	matched map[search][]symbols.Symbol
	// chosen has what each resolver has picked in the file of its own, for processes that cannot be asked.
	chosen map[resolverID]arch.Addr
}

type search struct {
	probe            *probe
	file             *symbols.File
	pattern          *symbols.Pattern
	loose, isProgram bool
}

func newFinder() finder {
	return finder{map[search]*findings{}, map[search][]symbols.Symbol{}, map[resolverID]arch.Addr{}}
}

func (f *finder) forget(file *symbols.File) {
	maps.DeleteFunc(f.found, func(s search, _ *findings) bool { return s.file == file })
	maps.DeleteFunc(f.matched, func(s search, _ []symbols.Symbol) bool { return s.file == file })
	maps.DeleteFunc(f.chosen, func(r resolverID, _ arch.Addr) bool { return r.file == file })
}

func (f *finder) matching(pattern *symbols.Pattern, file *symbols.File) []symbols.Symbol {
	key := search{file: file, pattern: pattern}
	if _, known := f.matched[key]; !known {
		f.matched[key] = file.Matching(pattern)
	}
	return f.matched[key]
}

// resolve finds a probe's instructions in some of a process's images.
func (p *process) resolve(pr *probe, images []symbols.Image) (spots []spot, err error) {
	if err := p.checkMatches(pr, images); err != nil {
		return nil, err
	}
	for _, image := range images {
		more, err := p.spotsIn(pr, image)
		if err != nil {
			return nil, fmt.Errorf("%v: %w", pr, err)
		}
		spots = append(spots, more...)
	}
	// The loader has private copies of many functions of the C library.
	inLoader := func(s spot) bool { return s.image == p.loader && s.static == nil }
	pr.outsideLoader = pr.outsideLoader || slices.ContainsFunc(spots, func(s spot) bool { return !inLoader(s) })
	seen := map[arch.Addr]bool{}
	return slices.DeleteFunc(spots, func(s spot) bool {
		repeated := seen[s.addr()]
		seen[s.addr()] = true
		return repeated || pr.outsideLoader && inLoader(s)
	}), nil
}

// checkMatches refuses a wildcard before any of its functions has been looked at.
func (p *process) checkMatches(pr *probe, images []symbols.Image) error {
	if pr.pattern == nil {
		return nil
	}
	count := 0
	for _, image := range images {
		if pr.isIn(image.Path) {
			count += len(p.matches(pr, image))
		}
	}
	if count > maxMatches {
		return fmt.Errorf("%v: it matches %d functions, and the limit is %d; narrow it, or name a file as in -b '%s:%s'. --list shows them",
			pr, count, maxMatches, path.Base(p.space.Images[0].Path), pr.function)
	}
	return nil
}

func (p *process) matches(pr *probe, image symbols.Image) []symbols.Symbol {
	return pr.keepInSource(image, p.session.finder.matching(pr.pattern, image.File))
}

// keepInSource picks the functions that are defined in the probe's source file, if it names one.
func (pr *probe) keepInSource(image symbols.Image, functions []symbols.Symbol) []symbols.Symbol {
	if pr.source == "" {
		return functions
	}
	source := symbols.NewSourceQuery(pr.source)
	return slices.DeleteFunc(slices.Clone(functions), func(f symbols.Symbol) bool { return !image.ScopeAt(f.Start).IsIn(source) })
}

func (p *process) spotsIn(pr *probe, image symbols.Image) ([]spot, error) {
	if pr.function == "" && pr.line == 0 && pr.usdt == "" {
		starts, err := p.addressIn(pr, image)
		if err != nil {
			return nil, err
		}
		return pr.expandAll(image, starts)
	}
	key := search{pr, image.File, pr.pattern, pr.loose, image == p.space.Images[0]}
	found := p.session.finder.found[key]
	if found == nil {
		found = p.find(pr, image)
		p.session.finder.found[key] = found
	}
	spots := slices.Clone(found.spots)
	for i := range spots {
		spots[i].image = image
	}
	for i := range found.ifuncs {
		more, err := p.ifuncSpots(pr, image, &found.ifuncs[i])
		if err != nil {
			return nil, err
		}
		spots = append(spots, more...)
	}
	return spots, found.err
}

// addressIn takes an address as loaded, or else as linked.
func (p *process) addressIn(pr *probe, image symbols.Image) ([]*symbols.Scope, error) {
	holder, loaded := p.space.ImageAt(pr.offset)
	switch _, linked := image.Offset(pr.offset); {
	case !pr.isIn(image.Path):
	case linked && (pr.object != "" || !loaded && image == p.space.Images[0]):
		return scopeAtAddress(image, pr.offset)
	case holder == image:
		return scopeAtAddress(image, pr.offset-image.Bias)
	}
	return nil, nil
}

func (p *process) find(pr *probe, image symbols.Image) (found *findings) {
	found = &findings{}
	isProgram := image == p.space.Images[0]
	switch {
	case !pr.isIn(image.Path):
		found.spots, found.err = pr.expandAll(image, pr.labels(image, isProgram))
	case pr.usdt != "":
		found.spots = pr.staticSpots(image)
	case pr.line > 0:
		starts, _ := image.Line(p.sourceOf(pr), pr.line)
		found.spots, found.err = pr.expandAll(image, starts)
	case pr.pattern != nil:
		found.err = found.add(pr, image, p.matches(pr, image))
	default:
		query := symbols.NewQuery(pr.function, pr.loose)
		functions := pr.keepInSource(image, image.Functions(query))
		if strings.HasSuffix(pr.function, "@plt") {
			functions = slices.DeleteFunc(image.PLTStubs(), func(stub symbols.Symbol) bool { return stub.Name != pr.function })
		}
		found.err = found.add(pr, image, functions)
		if found.err == nil && !pr.exact && (isProgram || len(functions) > 0 || pr.object != "" || image.HasOwnDebugInfo()) {
			found.spots = append(found.spots, p.inlinedSpots(pr, image, query)...)
		}
	}
	return found
}

func (p *process) sourceOf(pr *probe) string {
	if pr.source != mainSource {
		return pr.source
	}
	for _, name := range []string{"main.main", "main"} {
		if main := p.space.Images[0].Symbol(name); main != nil {
			return cmp.Or(p.space.Images[0].ScopeAt(main.Start).Place().File, "main's")
		}
	}
	return "main's"
}

// labels reads what looks like OBJECT:FUNCTION as FUNCTION:LABEL.
func (pr *probe) labels(image symbols.Image, isProgram bool) (scopes []*symbols.Scope) {
	if pr.function == "" || pr.pattern != nil || pr.atReturn || !isProgram && !image.HasOwnDebugInfo() {
		return nil
	}
	for _, function := range pr.keepInSource(image, image.Functions(symbols.NewQuery(pr.object, true))) {
		if scope := image.ScopeAt(function.Start).Label(pr.function); scope != nil {
			scopes = append(scopes, scope)
		}
	}
	return scopes
}

func (f *findings) add(pr *probe, image symbols.Image, functions []symbols.Symbol) error {
	for _, function := range functions {
		if function.Type == elf.STT_GNU_IFUNC {
			f.ifuncs = append(f.ifuncs, function)
			continue
		}
		if max(pr.offset+1, pr.end) > arch.Addr(function.Len()) && function.Len() > 0 {
			return fmt.Errorf("%s has only %d bytes", pr.function, function.Len())
		}
		spots, err := pr.functionSpots(image, &function, function.Start)
		if err != nil {
			return err
		}
		f.spots = append(f.spots, spots...)
	}
	return nil
}

// functionSpots is expand for a named function, whose code begins at start.
func (pr *probe) functionSpots(image symbols.Image, named *symbols.Symbol, start arch.Addr) ([]spot, error) {
	scope := image.ScopeAt(start + pr.offset)
	if scope.IsGo() && !pr.exact && !pr.atReturn {
		scope = scope.Body() // its entry runs again whenever the stack has to grow
	}
	spots, err := pr.expand(image, scope)
	for i := 0; i < len(spots) && pr.pattern != nil; i++ {
		spots[i].match = named.PlainName()
	}
	return spots, err
}

func (p *process) inlinedSpots(pr *probe, image symbols.Image, query symbols.Query) (spots []spot) {
	source := symbols.NewSourceQuery(pr.source)
	for _, scope := range image.Inlined(query) {
		if pr.source == "" || scope.IsIn(source) {
			spots = append(spots, spot{image: image, scope: scope})
		}
	}
	if len(spots) > 0 && (pr.atReturn || pr.times != nil) {
		p.session.warn("%v: %d inlined copies in %s have no return, and are not traced", pr, len(spots), path.Base(image.Path))
		return nil
	}
	return spots
}

func (pr *probe) expandAll(image symbols.Image, starts []*symbols.Scope) (spots []spot, err error) {
	for _, start := range starts {
		more, err := pr.expand(image, start)
		if err != nil {
			return nil, err
		}
		spots = append(spots, more...)
	}
	return spots, nil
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
		if pr.times != nil && image.ABI.ModeBit != 0 && !start.IsGo() {
			function = nil // ARM's returns pop, so their stack pointer is not the call's
		}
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

func disassemble(image symbols.Image, addr arch.Addr) string {
	return image.ABI.Disassemble(image.Code(arch.Span(addr, uint64(image.ABI.MaxLen))), image.CodeAddress(addr)+image.Bias)
}
