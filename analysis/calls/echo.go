package calls

import (
	"context"
	"fmt"
	"sort"
	"sync"

	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder"
)

// MaxEcho is how many bytes of output one move shows.
const MaxEcho = 1 << 20

// Echo shows a history's output again as a replay passes it. It implements recorder.Witness.
type Echo struct {
	history     *History
	descriptors *descriptors
	// known is the tick before which all calls have been followed.
	known recorder.Tick
	// changes has the streams that each descriptor has had, and present those that have one at known.
	changes map[int][]streamChange
	present map[int]int

	lines lineSplitter
	// pending is what is yet to be shown, and room how many more bytes this move may show.
	pending []string
	room    int64
	show    func(lines []string)
}

type streamChange struct {
	from   recorder.Tick
	stream int
}

// NewEcho returns one that gives printable lines to show. The owners are as for Output.
func NewEcho(h *History, owners []*recorder.Part, show func(lines []string)) *Echo {
	e := &Echo{
		history: h, descriptors: newDescriptors(&h.Part, streamsOf(owners...)), show: show,
		changes: map[int][]streamChange{}, present: map[int]int{},
	}
	e.lines = lineSplitter{history: h, visit: e.add}
	for fd := range e.descriptors.shared {
		e.noteStream(fd, 0)
	}
	return e
}

// Begin must precede a move from a tick.
func (e *Echo) Begin(from recorder.Tick) error {
	e.room = MaxEcho
	if from <= e.known {
		return nil
	}
	err := e.history.events(context.Background(), e.known, func(event *recorder.Event) bool {
		if event.Tick < from {
			e.follow(event)
		}
		return event.Tick < from
	})
	e.known = from
	return err
}

func (e *Echo) follow(event *recorder.Event) {
	if event.Kind != recorder.SystemCall || event.Tick < e.known || descriptorChanges[nameOf(event)] == nil {
		return
	}
	e.known = event.Tick + 1
	e.descriptors.follow(event)
	e.noteStream(int(event.Result), e.known)
	for fd := range e.present {
		e.noteStream(fd, e.known)
	}
}

func (e *Echo) noteStream(fd int, from recorder.Tick) {
	stream := e.descriptors.shared.stream(fd)
	if stream == e.present[fd] {
		return
	}
	e.changes[fd] = append(e.changes[fd], streamChange{from, stream})
	e.present[fd] = stream
	if stream == 0 {
		delete(e.present, fd)
	}
}

// streamOf returns 0 unless a call writes to standard output or error.
func (e *Echo) streamOf(p payload) int {
	changes := e.changes[p.destination()]
	later := sort.Search(len(changes), func(i int) bool { return changes[i].from > p.Tick })
	if later == 0 {
		return 0
	}
	return changes[later-1].stream
}

var echoed = sync.OnceValue(func() (numbers [syscalls.MaxCalls]bool) {
	for number := range numbers {
		name := syscalls.AMD64.Name(uint64(number))
		m, moves := movers[name]
		numbers[number] = moves && m.to != absent || descriptorChanges[name] != nil
	}
	return numbers
})

// Minds implements recorder.Witness.
func (*Echo) Minds(number uint64) bool { return number < syscalls.MaxCalls && echoed()[number] }

// Wants implements recorder.Witness. The replay stops where a descriptor may become a stream, so that the writes after that can be judged.
func (e *Echo) Wants(event *recorder.Event) bool {
	if p, moves := payloadOf(event); moves {
		return e.room > 0 && e.streamOf(p) != 0 && p.needsState()
	}
	if event.ABI == nil {
		return true
	}
	return event.Tick >= e.known && (len(event.Files) > 0 || isDuplication(event))
}

// Saw implements recorder.Witness.
func (e *Echo) Saw(event *recorder.Event) {
	e.follow(event)
	if p, moves := payloadOf(event); moves && e.room > 0 {
		e.lines.take(p, e.streamOf(p))
		e.showPending()
	}
}

// Stopped implements recorder.Witness.
func (e *Echo) Stopped(at recorder.Tick) {
	e.known = max(e.known, at)
	e.lines.flush()
	e.showPending()
}

func (e *Echo) add(line *Line) bool {
	if e.room <= 0 {
		return true
	}
	e.pending = append(e.pending, line.Printable())
	e.room -= int64(len(line.Text)) + 1
	if e.room <= 0 {
		e.pending = append(e.pending, fmt.Sprintf("[one move shows %d MiB of output; `output` lists the rest]", MaxEcho>>20))
	}
	return true
}

func (e *Echo) showPending() {
	if len(e.pending) > 0 {
		e.show(e.pending)
	}
	e.pending = nil
}
