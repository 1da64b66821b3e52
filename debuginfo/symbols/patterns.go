package symbols

import (
	"debug/dwarf"
	"regexp"
	"strings"

	"github.com/backstep-dev/backstep/arch"
)

// Pattern is a function's name in which * stands for any text, and ? for any character.
type Pattern struct {
	whole *regexp.Regexp
	// word is in every symbol that can match, mangled or not.
	word string
}

var (
	// In these a star is part of the name: parameters, Go's receivers, template arguments and operators.
	literalParts = regexp.MustCompile(`\(.*\)|<.*>|operator\s*(\*=?|->\*|\w[\w\s:]*\*+)\s*(\(.*)?$`)
	words        = regexp.MustCompile(`\w+`)
	// These are spelled otherwise in a mangled name.
	abbreviated = regexp.MustCompile(`std|operator|[<(]|^\W*\d`)
)

// NewPattern returns nil for a name that has no wildcard.
func NewPattern(name string) *Pattern {
	name = strings.TrimSpace(name)
	wild := strings.NewReplacer(`\*`, `.*`, `\?`, `.`)
	var source string
	next := 0
	for _, part := range literalParts.FindAllStringIndex(name, -1) {
		source += wild.Replace(regexp.QuoteMeta(name[next:part[0]])) + regexp.QuoteMeta(name[part[0]:part[1]])
		next = part[1]
	}
	source += wild.Replace(regexp.QuoteMeta(name[next:]))
	if source == regexp.QuoteMeta(name) {
		return nil
	}
	whole, err := regexp.Compile("^" + source + "$")
	if err != nil {
		return nil // it is not UTF-8, and so names nothing
	}
	p := &Pattern{whole: whole}
	if strings.Contains(name, "::") && !abbreviated.MatchString(name) {
		p.word = words.FindString(name)
	}
	return p
}

// Matching returns the functions that a pattern names, one for each address, each by the name that matched.
// It leaves out labels and the pieces of functions, which are not called.
func (st *symbolTable) Matching(p *Pattern) (found []Symbol) {
	for _, s := range st.symbols() {
		if !s.isCode() || s.Len() == 0 || found != nil && found[len(found)-1].Start == s.Start || !strings.Contains(s.Name, p.word) {
			continue
		}
		name := s.Name
		if strings.Contains(name, ".") {
			if pieceSuffix.MatchString(name) {
				continue
			}
			name = cloneSuffix.ReplaceAllString(name, "")
		}
		if p.whole.MatchString(Demangle(name)) || p.whole.MatchString(name) && strings.HasPrefix(p.whole.String(), "^_Z") {
			found = append(found, s)
		}
	}
	return found
}

// PlainName returns the symbol's name as in the source.
func (s *Symbol) PlainName() string { return Demangle(cloneSuffix.ReplaceAllString(s.Name, "")) }

// Label returns the scope at a label of the scope's function, or nil.
func (s *Scope) Label(name string) *Scope {
	if function := s.innermost.enclosing(isFunction); function != nil {
		if label := function.label(name); label != nil {
			addr, _ := label.Val(dwarf.AttrLowpc).(uint64)
			return s.source.ScopeAt(arch.Addr(addr))
		}
	}
	return nil
}

func (n *node) label(name string) *node {
	for _, child := range n.children {
		if child.Tag == dwarf.TagLabel && child.name() == name && child.Val(dwarf.AttrLowpc) != nil {
			return child
		}
		if found := child.label(name); found != nil && !isFunction(child) {
			return found
		}
	}
	return nil
}
