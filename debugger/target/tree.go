package target

import (
	"fmt"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// A client has one inferior for a whole tree, in which it is shown one part at a time. The inferior keeps
// its pid, since the protocol cannot change that. Where the program changes, the client is told of an exec.

// part is one history of a tree.
type part struct {
	recorder.Part
	// image is the same for the parts that have one program at the same addresses: those that only forks and gaps divide.
	image int
	// edge is where it leaves its origin, once that has been looked up.
	edge recorder.Position
	// stored is its share of a recording, once that has been read.
	stored *Replay
	// engine and the rest are nil unless it is open. They are as it was last shown.
	engine  recorder.History
	program *program
	calls   *inferiorCalls
	steps   *displacedSteps
}

func (p *part) number() int { return p.Landmarks.Part }

func (p *part) isOpen() bool { return p.engine != nil }

// leaves returns the position of its fork, or else of its origin's end, in the origin's history.
func (p *part) leaves(origin recorder.Linked) recorder.Position {
	if p.edge == (recorder.Position{}) {
		p.edge = origin.EventSince(p.Origin.Tick)
	}
	return p.edge
}

// tree is the histories that a client's process can show.
type tree struct {
	// parts are in the order of their numbers. A live tree may lack some.
	parts []*part
	shown *part
	// present is the live process's own. It is nil for a recording, whose parts open gives an engine.
	present *part
	open    func(*part) error
	// kept says that the program which the present has just left by an exec is among the parts.
	kept bool
	// idle are the other parts that have an engine, the one that was left last at the end.
	idle []*part
	// next has, for each part that the user has come back into, the part to go forwards into again.
	next map[*part]*part

	// warned is an edge that the client has just stopped at, and that the next move passes.
	warned *recorder.Moment
	// writer is the last store that a watchpoint has come to from another part.
	writer recorder.Moment
	// execDue says that the client has yet to hear that the program is another. arrival is what its next move does.
	execDue bool
	arrival arrival
	anchor  anchor
}

// anchor keeps a round of switches among parts from drifting in time.
type anchor struct {
	time   clock.Time
	places map[*part]recorder.Position
}

func (t *tree) find(number int) *part {
	i, found := slices.BinarySearchFunc(t.parts, number, func(p *part, n int) int { return p.number() - n })
	if !found {
		return nil
	}
	return t.parts[i]
}

func (t *tree) joinImages(old, image int) {
	for _, p := range t.parts {
		if p.image == old {
			p.image = image
		}
	}
}

// origin returns the part that one came from, or nil.
func (t *tree) origin(p *part) *part {
	if from := t.find(p.Origin.Part); from != nil && from.Replayable {
		return from
	}
	return nil
}

// successor returns the next part of the same process, or nil.
func (t *tree) successor(p *part) *part {
	for _, later := range t.parts {
		if later.Origin.Part == p.number() && later.PID == p.PID && later.Replayable {
			return later
		}
	}
	return nil
}

// threadAlias lets the client go on calling a thread by its id when it moves into another process, as
// it must in the midst of a command. The two ids change places, so no other thread's can be the same.
type threadAlias struct{ shown, own ptrace.TID }

func (a threadAlias) swap(tid ptrace.TID) ptrace.TID {
	switch tid {
	case a.shown:
		return a.own
	case a.own:
		return a.shown
	}
	return tid
}

// threadName tells the ids of a thread that the client knows by others.
func (p *program) threadName(name string, tid ptrace.TID) string {
	if pid := p.Engine.PID(); pid != p.PID || p.alias.swap(tid) != tid {
		return fmt.Sprintf("%s [%d.%d]", name, pid, tid)
	}
	return name
}

// switcher changes which part of its tree a process shows.
type switcher struct {
	table  *processTable
	events *events
}

// show moves a process to a place in a part, which locate finds and goes to. After an error it is where it was.
func (s switcher) show(p *process, to *part, locate func(recorder.History) error) error {
	t, from := p.tree, p.tree.shown
	if to == from {
		return locate(p.history())
	}
	if to.image != from.image && !s.events.policy.Execs {
		return fmt.Errorf("part %d runs %s, and this client cannot load another program: open that part with --part", to.number(), to.Executable)
	}
	if err := p.Pause(); err != nil {
		return err
	}
	if err := s.prepare(p, to, locate); err != nil {
		return err
	}
	current := p.thread(p.history().Current()).TID
	s.put(p, to)
	p.alias = threadAlias{ptrace.TID(current), to.engine.Current()}
	t.execDue = t.execDue || to.image != from.image
	s.closeIdle(t)
	return nil
}

func (s switcher) prepare(p *process, to *part, locate func(recorder.History) error) error {
	t := p.tree
	if to == t.present && len(to.engine.Threads()) == 0 {
		return nil // it has been killed meanwhile, which is its next stop
	}
	if !to.isOpen() {
		if err := t.open(to); err != nil {
			return fmt.Errorf("part %d: %w", to.number(), err)
		}
		s.table.driver.Park(to.engine)
		t.idle = append(t.idle, to)
	}
	if err := locate(to.engine); err != nil {
		s.closeIdle(t)
		return err
	}
	return nil
}

// put shows an open part as it stands.
func (s switcher) put(p *process, to *part) {
	t, from := p.tree, p.tree.shown
	from.engine, from.program, from.calls, from.steps, from.Bookmarks = p.history(), p.program, p.calls, p.steps, p.recording.bookmarks
	if from == t.present {
		from.Executable = p.executable
	}
	sameProgram := to.image == from.image
	s.table.driver.Show(p.Process, to.engine, sameProgram)
	to.program.Process, to.program.alias = p.Process, threadAlias{}
	if sameProgram {
		to.program.symbols, to.program.ignored = maps.Clone(p.symbols), p.ignored
	}
	p.program, p.calls, p.steps, p.recording.bookmarks = to.program, to.calls, to.steps, to.Bookmarks
	if to != t.present {
		p.setProgram(to.program)
	}
	t.idle = append(slices.DeleteFunc(t.idle, func(other *part) bool { return other == to }), from)
	t.shown, t.warned, t.arrival = to, nil, noArrival
}

// closeIdle keeps a few of a recording's parts open, for their checkpoints, in a quarter of the bound.
func (s switcher) closeIdle(t *tree) {
	const mostIdle, share = 3, 4
	if t.present != nil {
		return
	}
	var taken uint64
	for i, idle := range slices.Backward(slices.Clone(t.idle)) {
		extent := idle.engine.Extent()
		taken += extent.Bytes
		if len(t.idle)-i > mostIdle || taken > extent.Bound/share {
			s.table.closePart(t, idle)
		}
	}
}

// goHome shows the live process again, before something is done to that.
func (s switcher) goHome(p *process) {
	if t := p.tree; t.present != nil && t.shown != t.present {
		_ = p.Pause() // a history cannot refuse
		s.put(p, t.present)
	}
}

// closePart frees the engine of a part that is not shown.
func (t *processTable) closePart(owner *tree, idle *part) {
	t.driver.Unpark(idle.engine)
	_ = idle.engine.Kill() // a history cannot refuse
	idle.engine, idle.program, idle.calls, idle.steps = nil, nil, nil, nil
	owner.idle = slices.DeleteFunc(owner.idle, func(other *part) bool { return other == idle })
}

// closeTree frees what a process does not show.
func (t *processTable) closeTree(owner *tree) {
	for _, idle := range slices.Clone(owner.idle) {
		t.closePart(owner, idle)
	}
}
