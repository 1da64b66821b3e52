package symbols

import (
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

// respellings turn a parameter list as people write it into the demangler's, in this order.
var respellings = []struct {
	from *regexp.Regexp
	to   string
}{
	{regexp.MustCompile(`\b(struct|class|enum|union) `), ""},
	{regexp.MustCompile(`\(\s*void\s*\)`), "()"},
	{regexp.MustCompile(`\b(std::)?size_t\b`), "unsigned long"},
	{regexp.MustCompile(`\bstd::string\b`), "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >"},
	{regexp.MustCompile(`\b((?:long )*long|short) (?:signed|(unsigned))\b`), "$2 $1"},
	{regexp.MustCompile(`\bsigned (int|long|short)\b`), "$1"},
	{regexp.MustCompile(`\b(long|short) int\b`), "$1"},
	{regexp.MustCompile(`\bunsigned\s*([,)*&>]|const\b)`), "unsigned int $1"},
	{regexp.MustCompile(`\bsigned\s*([,)*&>]|const\b)`), "int $1"},
	{regexp.MustCompile(`([(,<])\s*const\s+([\w:\s]+(?:<(?:[^<>]|<[^<>]*>)*>)?)`), "$1$2 const"},
	{regexp.MustCompile(`([\w>*])\s*\bconst\s*(\)|,[^<>]*\))`), "$1$2"}, // a parameter's own const is no part of the function's type
}

func respell(name string) string {
	if strings.ContainsAny(name, "(<") {
		for _, r := range respellings {
			name = r.from.ReplaceAllString(name, r.to)
		}
	}
	return withoutSpace.Replace(name)
}

var (
	abiTags    = regexp.MustCompile(`\[abi:\w+\]`)
	qualifiers = regexp.MustCompile(`\)( const| volatile| &&?)+$`)
)

// spellings returns the ways to name a C++ function: with or without its parameters, their qualifiers, and its result.
func spellings(symbol string) []string {
	name, whole := Demangle(symbol), demangled(symbol)
	start := strings.Index(whole, name+"(")
	if start < 0 {
		return []string{name, whole}
	}
	return []string{name, whole, whole[start:], qualifiers.ReplaceAllString(whole[start:], ")")}
}

// SourceQuery is the name of a source file as the user wrote it.
type SourceQuery struct {
	// tail is the name without what leads to it, and real the file that it names here, if any.
	tail, real string
	known      map[string]bool
}

// NewSourceQuery takes an absolute path, one from the current directory, or the end of one.
func NewSourceQuery(name string) *SourceQuery {
	q := &SourceQuery{tail: path.Clean(name), real: realPath(name), known: map[string]bool{}}
	for strings.HasPrefix(q.tail, "../") && q.real == "" {
		q.tail = q.tail[len("../"):]
	}
	return q
}

func realPath(name string) string {
	if !path.IsAbs(name) {
		here, _ := filepath.EvalSymlinks("/proc/self/cwd")
		name = here + "/" + name // not cleaned, since .. may follow a link
	}
	resolved, _ := filepath.EvalSymlinks(name) // it is empty if there is no such file
	return resolved
}

// matches reports whether the query names a file that the compiler knew by this name, when in that directory.
func (q *SourceQuery) matches(name, directory string) bool {
	if base := path.Base(name); base != path.Base(q.tail) && base != path.Base(q.real) {
		return false
	}
	if !path.IsAbs(name) && directory != "" {
		if path.Clean(name) == q.tail {
			return true
		}
		name = directory + "/" + name
	}
	matches, known := q.known[name]
	if !known {
		matches = strings.HasSuffix("/"+path.Clean(name), "/"+strings.TrimPrefix(q.tail, "/")) && (!path.IsAbs(q.tail) || path.Clean(name) == q.tail) ||
			q.real != "" && realPath(name) == q.real
		q.known[name] = matches
	}
	return matches
}

// IsIn reports whether the scope's own line is in a source file.
func (s *Scope) IsIn(q *SourceQuery) bool {
	return s.innermost != nil && q.matches(s.Place().File, s.innermost.unit.directory())
}
