package symbols

import (
	"debug/dwarf"
	"regexp"
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/backstep-dev/backstep/arch"
)

// Demangle returns a C++ or Rust symbol as in the source, without parameters.
func Demangle(name string) string { return demangled(name, demangle.NoParams) }

var (
	// A clone is a whole function, specialized. A .part or a .cold is only a piece of one.
	cloneSuffix  = regexp.MustCompile(`(\.(constprop|isra|lto_priv|llvm)\.\d+)+$`)
	pieceSuffix  = regexp.MustCompile(`\.(part\.\d+|cold)`)
	decorations  = regexp.MustCompile(`<[^<>]*>|\[[^\[\]]*\]`)
	lastWord     = regexp.MustCompile(`(\w*)$`)
	withoutSpace = strings.NewReplacer(" ", "")
)

// undecorated drops template arguments and ABI tags.
func undecorated(name string) string {
	for {
		shorter := decorations.ReplaceAllString(name, "")
		if shorter == name {
			return name
		}
		name = shorter
	}
}

// withoutScopeArguments is undecorated for all but the parameters.
func withoutScopeArguments(name string) string {
	if scope, parameters, ok := strings.Cut(name, "("); ok {
		return undecorated(scope) + "(" + parameters
	}
	return name
}

// Query is a name as the user wrote it.
type Query struct {
	name, word string
	// bare is the name without its parameters, for a function that has no mangled name.
	bare  string
	loose bool
}

// NewQuery prepares a search. A loose one also finds the name inside any namespace, class or package.
func NewQuery(name string, loose bool) Query {
	name, qualified := strings.CutPrefix(name, "::")
	bare, _, _ := strings.Cut(undecorated(name), "(")
	bare = strings.TrimSpace(bare)
	word := lastWord.FindString(bare)
	if strings.Contains(bare, "operator") {
		word = ""
	}
	if word != bare || !strings.HasSuffix(name, ")") {
		bare = ""
	}
	return Query{respell(name), word, bare, loose && !qualified}
}

func (q Query) matchesSymbol(symbol string) bool {
	if !strings.Contains(symbol, q.word) {
		return false
	}
	if named := symbol == q.name || symbol == q.bare; named || pieceSuffix.MatchString(symbol) {
		return named
	}
	return slices.ContainsFunc(spellings(cloneSuffix.ReplaceAllString(symbol, "")), q.matches)
}

func (q Query) matches(name string) bool {
	return slices.ContainsFunc([]string{name, abiTags.ReplaceAllString(name, ""), undecorated(name), withoutScopeArguments(name)}, func(form string) bool {
		form = withoutSpace.Replace(form)
		return form == q.name || q.loose && (strings.HasSuffix(form, "::"+q.name) || strings.HasSuffix(form, "."+q.name))
	})
}

// Functions returns the functions that a query names, one for each address.
func (st *symbolTable) Functions(q Query) (found []Symbol) {
	for _, s := range st.symbols() {
		if s.isCode() && q.matchesSymbol(s.Name) && (found == nil || found[len(found)-1].Start != s.Start) {
			found = append(found, s)
		}
	}
	return found
}

// Inlined returns a scope at the start of each inlined copy of the functions that a query names.
func (src *sourceInfo) Inlined(q Query) (scopes []*Scope) {
	d := src.debug()
	if d == nil {
		return nil
	}
	for _, function := range d.named(q.word, dwarf.TagSubprogram) {
		linkage, _ := function.inherited(dwarf.AttrLinkageName).(string)
		if !q.matches(function.qualifiedName()) && (linkage == "" || !q.matchesSymbol(linkage)) {
			continue
		}
		for _, entry := range d.index().inlined[function.Entry] {
			if instance := d.at(entry); instance != nil && !instance.isRejoinedPart() {
				if start := instance.entry(); src.code.segment(start) != nil {
					scopes = append(scopes, &Scope{source: src, PC: start, innermost: instance})
				}
			}
		}
	}
	return scopes
}

// isRejoinedPart recognizes the tail of a function that gcc split off and then inlined again.
// It claims to be called from the line that declares it.
func (n *node) isRejoinedPart() bool {
	caller := n.parent.enclosing(isFunction)
	return caller != nil && caller.name() == n.name() && n.Val(dwarf.AttrCallLine) == n.inherited(dwarf.AttrDeclLine)
}

// Names lists the file's functions or its variables, demangled.
func (st *symbolTable) Names(code bool) (names []string) {
	for _, s := range st.symbols() {
		if s.isCode() == code && !pieceSuffix.MatchString(s.Name) {
			names = append(names, Demangle(cloneSuffix.ReplaceAllString(s.Name, "")))
		}
	}
	return names
}

// Place is a function and a source line. Either may be unknown.
type Place struct {
	Function, File string
	Line           int
	Inlined        bool
}

// PrepareToDescribe reads now what Places would have to read for any address.
func (s *Space) PrepareToDescribe() {
	for _, image := range s.Images {
		image.symbols()
		image.debug()
	}
}

// Places describes an instruction: the functions inlined there, innermost first, then the one that holds them.
func (src *sourceInfo) Places(addr arch.Addr) []Place {
	if cached, known := src.places.Load(addr); known {
		return cached.([]Place)
	}
	places := src.debugPlaces(addr)
	if places == nil {
		places = []Place{{}}
	}
	if last, s := &places[len(places)-1], src.table.FunctionAt(addr); last.Function == "" && s != nil {
		last.Function = Demangle(s.Name)
	}
	src.places.Store(addr, places)
	return places
}

func (src *sourceInfo) debugPlaces(addr arch.Addr) (places []Place) {
	scope := src.ScopeAt(addr)
	if scope.innermost == nil {
		return nil
	}
	lines := scope.innermost.unit.lines()
	callSite := func(n *node) Place {
		return Place{File: lines.fileName(n.number(dwarf.AttrCallFile)), Line: int(n.number(dwarf.AttrCallLine))}
	}
	place := lines.placeAt(addr)
	if scope.notEntered != nil {
		place = callSite(scope.notEntered)
	}
	for n := scope.innermost.enclosing(isFunction); n != nil; n = n.parent.enclosing(isFunction) {
		place.Function, place.Inlined = n.functionName(), n.Tag == dwarf.TagInlinedSubroutine
		places = append(places, place)
		if !place.Inlined {
			return places
		}
		place = callSite(n)
	}
	return append(places, place)
}

func (n *node) functionName() string {
	if linkage, ok := n.inherited(dwarf.AttrLinkageName).(string); ok {
		return Demangle(linkage)
	}
	return n.qualifiedName()
}
