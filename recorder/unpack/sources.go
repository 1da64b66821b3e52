package unpack

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/recorder"
)

const sourceTree = "sources"

type source struct {
	recorder.Companion
	state state
}

// sources lists each once.
func (f *Files) sources() (all []source) {
	seen := map[string]bool{}
	for _, binary := range f.binaries {
		for _, c := range binary.Companions {
			if c.Kind == symbols.Source && c.Size <= recorder.MaxSource && !seen[c.Name] {
				seen[c.Name] = true
				all = append(all, source{c, compare(c, c.Name)})
			}
		}
	}
	return all
}

// remarks are what the user is told, each of the sources that it is about.
var remarks = []struct {
	about  func(source) bool
	format string
}{
	{func(s source) bool { return s.Contents != nil && s.state == changed }, "changed since the recording was made, so gdb shows the recording's copy: %s"},
	{func(s source) bool { return s.Contents == nil && s.state == changed }, "warning: changed since the recording was made, which kept only hashes, so the lines shown may differ from those that ran: %s"},
	{func(s source) bool { return s.Contents == nil && s.state == missing }, "warning: missing, and the recording kept only hashes: %s"},
	{func(s source) bool { return s.Newer }, "warning: newer than the program even when it was recorded, so the lines shown may differ from those that ran: %s"},
}

func remark(all []source, say func(string)) {
	const mostNamed = 5
	for _, r := range remarks {
		var names []string
		for _, s := range all {
			if r.about(s) {
				names = append(names, s.Name)
			}
		}
		if n := len(names); n > mostNamed {
			names = append(names[:mostNamed], fmt.Sprintf("and %d more", n-mostNamed))
		}
		if len(names) > 0 {
			say(fmt.Sprintf(r.format, strings.Join(names, ", ")))
		}
	}
}

// unpackSources mirrors all sources if any is not as it was, since gdb can only be sent elsewhere by whole directories.
// Those that are unchanged become links, so that an IDE still shows the user's own files and can break in them.
func (f *Files) unpackSources(say func(string)) (failure error) {
	all := f.sources()
	remark(all, say)
	all = slices.DeleteFunc(all, func(s source) bool { return s.Contents == nil })
	if !slices.ContainsFunc(all, func(s source) bool { return s.state != same }) {
		return nil
	}
	if err := f.makeDirectory(sourceTree); err != nil {
		return err
	}
	for _, binary := range f.binaries {
		for _, c := range binary.Companions {
			if c.Kind == symbols.Directory {
				failure = cmp.Or(failure, f.makeDirectory(within(sourceTree, c.Name)))
			}
		}
	}
	tops := map[string]bool{}
	for _, s := range all {
		failure = cmp.Or(failure, f.mirror(s))
		if top := topDirectory.FindString(path.Clean(s.Name)); top != "" && !strings.ContainsFunc(top, unicode.IsControl) {
			tops[top] = true
		}
	}
	tree := path.Join(f.root.Name(), sourceTree)
	// gdb takes the first rule that fits, and applies the rules to their own results too.
	f.script = append(f.script, "directory "+quote(tree), "set substitute-path "+quote(tree)+" "+quote(tree))
	for _, top := range slices.Sorted(maps.Keys(tops)) {
		f.script = append(f.script, "set substitute-path "+quote(top)+" "+quote(tree+top))
	}
	return failure
}

// topDirectory is wide enough for any ".." in the compiler's names, and leaves out the system's headers.
var topDirectory = regexp.MustCompile(`^(/usr/local|/usr|/var)?/[^/]+`)

func (f *Files) mirror(s source) error {
	name := within(sourceTree, s.Name)
	if s.state != same || !path.IsAbs(s.Name) {
		return f.write(name, s.Contents)
	}
	if err := f.makeDirectory(path.Dir(name)); err != nil {
		return err
	}
	if err := f.root.Symlink(s.Name, name); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

// quote makes one of gdb's arguments.
func quote(word string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(word) + `"`
}
