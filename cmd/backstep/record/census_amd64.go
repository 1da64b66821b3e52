package record

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/driver"
	"github.com/backstep-dev/backstep/recorder"
)

// The most processes of a tree that are recorded. Each takes descriptors and some MiB while it lasts, and a part of the file.
const (
	mostAtOnce = 512
	mostInAll  = 16_384
)

// member is a traced process of the tree.
type member struct {
	executable string
	// recorded says that it is being recorded, and counted that it ever was.
	recorded, counted bool
	// declined says that the recorder was told not to take the program that it has just execed.
	declined treatment
}

// death is a child's end by a signal.
type death struct {
	who      string
	signal   unix.Signal
	recorded bool
}

// census keeps count of a tree's processes, and of what its recording leaves out.
type census struct {
	members       map[*driver.Process]*member
	atOnce, inAll int
	// beyond counts the processes that came past a limit.
	beyond int
	// tools and system are the names of the programs that ran unrecorded.
	tools, system []string
	// deaths are the first few of each gravity, and died counts them all.
	deaths []death
	died   int
	// left are the processes that outlive the recording.
	left []string
}

const mostNamed = 5

func (c *census) member(p *driver.Process) *member {
	if c.members == nil {
		c.members = map[*driver.Process]*member{}
	}
	if c.members[p] == nil {
		c.members[p] = new(member)
	}
	return c.members[p]
}

// limit returns the one that recording a process would pass, or nothing.
func (c *census) limit(p *driver.Process) string {
	switch m := c.member(p); {
	case !m.recorded && c.atOnce >= mostAtOnce:
		return fmt.Sprintf("%d processes at once", mostAtOnce)
	case !m.counted && c.inAll >= mostInAll:
		return fmt.Sprintf("%d processes in all", mostInAll)
	}
	return ""
}

func (c *census) setRecorded(p *driver.Process, recorded bool) {
	m := c.member(p)
	switch {
	case recorded && !m.recorded:
		c.atOnce++
	case !recorded && m.recorded:
		c.atOnce--
	}
	if recorded && !m.counted {
		c.inAll++
	}
	m.recorded, m.counted = recorded, m.counted || recorded
}

func (c *census) describe(p *driver.Process) string {
	return fmt.Sprintf("%d (%s)", p.PID, path.Base(c.member(p).executable))
}

func (c *census) remove(p *driver.Process) {
	c.setRecorded(p, false)
	delete(c.members, p)
}

func (c *census) noteUnrecorded(executable string) {
	list := &c.system
	if role := roleOf(executable); role == compiler || role == buildTool {
		list = &c.tools
	}
	if name := path.Base(executable); !slices.Contains(*list, name) {
		*list = append(*list, name)
	}
}

// noteEnd passes over the signals that end children as a matter of course, unless the recording may open at one.
func (c *census) noteEnd(p *driver.Process) {
	if p.End == nil || p.End.Reason != inferior.Killed || p.End.Signal == inferior.UnknownSignal {
		return
	}
	d := death{c.describe(p), p.End.Signal, c.member(p).recorded}
	if d.signal == unix.SIGPIPE && !d.recorded {
		return
	}
	c.died++
	c.deaths = append(c.deaths, d)
	slices.SortStableFunc(c.deaths, func(a, b death) int { return cmp.Compare(b.gravity(), a.gravity()) })
	c.deaths = c.deaths[:min(len(c.deaths), mostNamed)]
}

func (d death) gravity() int {
	if recorder.IsCrash(d.signal) {
		return 1
	}
	return 0
}

func signalName(signal unix.Signal) string { return cmp.Or(unix.SignalName(signal), signal.String()) }

func abridge(names []string) string {
	text := strings.Join(names[:min(len(names), mostNamed)], ", ")
	if len(names) > mostNamed {
		text += fmt.Sprintf(" and %d more", len(names)-mostNamed)
	}
	return text
}

// summary returns a line for each thing that the user should know of the tree.
func (c *census) summary() (lines []string) {
	if len(c.tools) > 0 {
		lines = append(lines, "compilers and build tools ran, which only --children=all records: "+abridge(c.tools))
	}
	if len(c.system) > 0 {
		lines = append(lines, "children ran programs of the system, which only --children=all records: "+abridge(c.system))
	}
	if c.beyond > 0 {
		lines = append(lines, fmt.Sprintf("processes that ran unrecorded, past the limit of %d at once or %d in all: %d", mostAtOnce, mostInAll, c.beyond))
	}
	for _, d := range c.deaths {
		line := fmt.Sprintf("process %s was ended by %s", d.who, signalName(d.signal))
		if !d.recorded {
			line += ", and is not in the recording"
		}
		lines = append(lines, line)
	}
	if more := c.died - len(c.deaths); more > 0 {
		lines = append(lines, fmt.Sprintf("signals ended %d more; `backstep replay --list` shows them", more))
	}
	if len(c.left) > 0 {
		lines = append(lines, "children run on in the background, unrecorded from here; --wait records until they end: "+abridge(c.left))
	}
	return lines
}
