package record

import (
	"path"
	"slices"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/program"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full"
)

// treatment is what is done with a process.
type treatment uint8

const (
	recordIt treatment = iota
	followIt           // natively, for the programs that it may run
	leaveIt
)

// policy decides which processes of a tree are recorded.
type policy struct {
	children Children
	// named are the words of the command line, without their directories.
	named []string
	// own is the program that the first process is recorded in. It is the user's, wherever it is installed.
	own string
}

func newPolicy(o *Options) *policy {
	p := &policy{children: o.Children, named: []string{path.Base(o.Program.Path)}}
	for _, arg := range o.Program.Args {
		p.named = append(p.named, path.Base(arg))
	}
	return p
}

// atStart is for the program that was launched or attached to.
func (p *policy) atStart(pid ptrace.TID, executable string) treatment {
	if p.children == OwnChildren && roleOf(executable) == buildTool && isRunner(procfs.Arguments(pid)) {
		return followIt
	}
	p.own = executable
	return recordIt
}

// afterFirstExec is for each later program of the first process. A tool that the user has named is wanted.
func (p *policy) afterFirstExec(pid ptrace.TID, executable string) treatment {
	role, args := roleOf(executable), procfs.Arguments(pid)
	named := len(args) > 0 && slices.Contains(p.named, path.Base(args[0]))
	if p.children == OwnChildren && (role == compiler || role == buildTool) && !named {
		return followIt
	}
	return p.atStart(pid, executable)
}

// afterExec is for the program of any other process.
func (p *policy) afterExec(pid ptrace.TID, executable string) treatment {
	switch role := roleOf(executable); {
	case p.children == AllChildren:
		return recordIt
	case p.children == NoChildren, role == compiler:
		return leaveIt
	case role != ordinary:
		return followIt
	case executable == p.own || !full.IsSystemProgram(executable):
		return recordIt
	case program.TraitsOf(pid).Leaf:
		return leaveIt
	}
	return followIt
}

// afterFork is for a child that still runs its parent's program. That of a shell or a tool is only on its way to an exec.
func (p *policy) afterFork(pid ptrace.TID, executable string, parentRecorded bool) treatment {
	switch {
	case p.children == NoChildren && program.TraitsOf(pid).Traces: // until its exec, in case it attaches to its parent
		return followIt
	case p.children == NoChildren:
		return leaveIt
	case p.children == AllChildren, parentRecorded && roleOf(executable) == ordinary:
		return recordIt
	}
	return followIt
}
