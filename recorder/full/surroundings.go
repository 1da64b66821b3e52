//go:build amd64

package full

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

var _ recorder.Surroundings = (*Process)(nil)

// ThreadName implements recorder.Surroundings.
func (q queries) ThreadName(tid ptrace.TID) string {
	t, err := q.shown.machine().Thread(tid)
	if err != nil {
		return ""
	}
	return t.Name
}

// Directory implements recorder.Surroundings.
func (q queries) Directory() string { return q.shown.machine().Directory }

// CommandLine implements recorder.Surroundings.
func (q queries) CommandLine() []byte {
	const longest = 16 << 20
	r := q.shown.machine().Landmarks.Arguments
	text := make([]byte, min(r.Len(), longest))
	if _, err := q.shown.ReadMemory(r.Start, text); err != nil || len(text) == 0 {
		return nil
	}
	return text
}

// Knows implements recorder.Surroundings.
func (q queries) Knows(r arch.Range) bool {
	return q.shown.machine().KnownPrefix(q.source.History(), r) == r
}

// Layout implements recorder.Surroundings.
func (q queries) Layout() (layout []procfs.Mapping) {
	machine := q.shown.machine()
	marks := machine.Landmarks
	for _, shown := range q.Mappings() {
		switch m, _ := machine.Space.At(shown.Start); {
		case shown.Inode != 0:
		case m.Has(space.GrowsDown):
			shown = q.usedStack(shown)
		case m.Has(space.Shared):
			shown.Path = "/dev/zero (deleted)"
		case m.Flags == space.Unknown:
			shown.Path = "[vvar]"
		case shown.Contains(marks.Heap):
			below := shown
			below.End, shown.Start, shown.Path = marks.Heap, marks.Heap, "[heap]"
			if below.Len() > 0 {
				layout = append(layout, below)
			}
		}
		layout = append(layout, shown)
	}
	return layout
}

// usedStack cuts a stack, of which the model has all the room, to how far it has grown.
func (q queries) usedStack(stack procfs.Mapping) procfs.Mapping {
	machine := q.shown.machine()
	bottom := stack.End - amd64.PageSize
	if first := machine.Landmarks.Stack; stack.Contains(first) {
		bottom = first
	} else if first != 0 {
		stack.Path = ""
	}
	used, _ := pages.Find(machine.Task.TID, []arch.Range{{Start: stack.Start, End: bottom}}, pages.Anonymous) // else the replay has been killed
	if len(used) > 0 {
		bottom = used[0].Start
	}
	stack.Start = bottom
	return stack
}
