package target

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// pastProc stands in for the /proc directory of a process whose past is shown. It has only what the history knows.
type pastProc struct{ table *processTable }

// past returns nil unless the process is shown as it was, by a history that can describe it.
func (p *program) past() recorder.Surroundings {
	if surroundings, can := p.Engine.(recorder.Surroundings); can && !p.atPresent() {
		return surroundings
	}
	return nil
}

var procPath = regexp.MustCompile(`^/proc/(\d+)/(?:task/(\d+)/)?(([^/]+).*)$`)

// timeless are the entries that the present has as the past did, or that are the user's settings.
var timeless = []string{"root", "ns", "auxv", "coredump_filter"}

// StandIn implements gdbstub.StandIns.
func (f pastProc) StandIn(name string) (gdbstub.StandIn, bool) {
	if contents := f.table.copyNamed(name); contents != nil {
		return gdbstub.StandIn{Contents: contents}, true
	}
	match := procPath.FindStringSubmatch(path.Clean(name))
	if match == nil || slices.Contains(timeless, match[4]) {
		return gdbstub.StandIn{}, false
	}
	pid, _ := strconv.ParseInt(match[1], 10, 32) // one that is too large is not found
	p, err := f.table.find(gdbstub.ID(pid))
	if err != nil || p.past() == nil {
		return gdbstub.StandIn{}, false
	}
	tid := p.Engine.PID()
	if id, err := strconv.ParseInt(match[2], 10, 32); err == nil {
		tid = p.alias.swap(ptrace.TID(id))
	}
	switch {
	case tid == p.Engine.PID() || slices.Contains(p.Engine.Threads(), tid):
	case match[2] == match[1]: // the client's pid is that of the part that it first saw
		tid = p.Engine.PID()
	default:
		return gdbstub.StandIn{}, true
	}
	return pastEntry(p, tid, match[3]), true
}

func pastEntry(p *process, tid ptrace.TID, name string) (entry gdbstub.StandIn) {
	past := p.past()
	switch name {
	case "exe":
		entry.Link = p.executable
	case "cwd":
		entry.Link = past.Directory()
	case "cmdline":
		entry.Contents = past.CommandLine()
	case "maps":
		entry.Contents = formatMaps(past.Layout(), func(procfs.Mapping) bool { return true })
	case "smaps":
		entry.Contents = formatMaps(past.Layout(), func(m procfs.Mapping) bool { return past.Knows(m.Range) })
	case "comm":
		entry.Contents = fmt.Appendln(nil, past.ThreadName(tid))
	case "stat":
		entry.Contents = fmt.Appendf(nil, "%d (%s) t", tid, past.ThreadName(tid))
	case "status":
		entry.Contents = fmt.Appendf(nil, "Name:\t%s\nState:\tt (tracing stop)\nTgid:\t%d\nPid:\t%d\nThreads:\t%d\n",
			escapeNewlines(past.ThreadName(tid)), p.Engine.PID(), tid, len(p.Engine.Threads()))
	}
	return entry
}

// formatMaps writes what /proc/PID/maps had. A mapping that is not known gets the lines of smaps that keep
// it out of a core file, which would have zeros for it.
func formatMaps(mappings []procfs.Mapping, known func(procfs.Mapping) bool) (text []byte) {
	for _, m := range mappings {
		text = fmt.Appendf(text, "%08x-%08x %s %08x 00:00 %d %s\n", uint64(m.Start), uint64(m.End), m.Modes(), m.Offset, m.Inode, escapeNewlines(m.Path))
		if !known(m) {
			text = append(text, "Anonymous: 0 kB\nVmFlags: io\n"...)
		}
	}
	return text
}

func escapeNewlines(text string) string { return strings.ReplaceAll(text, "\n", `\012`) }
