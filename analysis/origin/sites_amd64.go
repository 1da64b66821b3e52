package origin

import (
	"cmp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/unwind"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/parts"
)

// namer says where in the source a cursor is.
type namer struct {
	at        *cursor
	recording *parts.Recording
	library   symbols.Library
	mappings  []procfs.Mapping
	known     *symbols.Space
}

func (n *namer) space() *symbols.Space {
	if mappings := n.at.history.Mappings(); n.known == nil || !slices.Equal(mappings, n.mappings) {
		space, _ := n.library.ReadStored(mappings, n.recording.Run.Executable(), n.at, n.recording.Run)
		n.mappings, n.known = mappings, cmp.Or(space, new(symbols.Space)) // without it there are only addresses
	}
	return n.known
}

// systemSources begin the names of the headers and of Rust's library, whose code is inlined in the user's.
var systemSources = []string{"/usr/include/", "/usr/lib/gcc/", "/usr/lib/llvm", "/rustc/", "/usr/src/rustc"}

func (n *namer) inOwnFile(pc arch.Addr) bool {
	image, found := n.space().ImageAt(pc)
	return found && (image.Path == n.recording.Run.Executable() || strings.HasPrefix(image.Path, "/") && !full.IsSystemProgram(image.Path))
}

func (n *namer) isOwn(frame symbols.Frame) bool {
	return n.inOwnFile(frame.PC) && frame.Function != "" &&
		!slices.ContainsFunc(systemSources, func(prefix string) bool { return strings.HasPrefix(frame.File, prefix) })
}

func (n *namer) site() Site {
	site := Site{
		Moment: recorder.Moment{Part: n.recording.Part.Part, Position: n.at.history.Position()},
		PID:    n.recording.Part.PID, TID: n.at.tid, Function: n.at.regs.PC().String(),
	}
	frames, _ := n.space().Unwind(unwind.Innermost(&n.at.regs, n.at)).Frames()
	if len(frames) > 0 {
		frame := frames[max(slices.IndexFunc(frames, n.isOwn), 0)]
		site.Function, site.File, site.Line = cmp.Or(frame.Function, site.Function), frame.File, frame.Line
	}
	return site
}

func (n *namer) environment() expr.Env {
	env := expr.Env{Space: n.space()}
	if image, found := env.Space.ImageAt(n.at.regs.PC()); found {
		env.Image, env.Scope = image, image.ScopeAt(n.at.regs.PC()-image.Bias)
	} else if len(env.Space.Images) > 0 {
		env.Image = env.Space.Images[0]
	}
	return env
}

// variableAt names the local variable that holds an address, if one does.
func (n *namer) variableAt(addr arch.Addr) string {
	env := n.environment()
	if env.Scope == nil {
		return ""
	}
	for _, name := range env.Scope.LocalNames() {
		variable, err := expr.Compile(name, env)
		if err != nil {
			continue
		}
		if extent, err := variable.Extent(n.at); err == nil && extent.Contains(addr) {
			return name
		}
	}
	return ""
}
