package full

import (
	"slices"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/record"
	"github.com/backstep-dev/backstep/recorder/full/internal/replay"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// liveSource is a live process's history as a replay.Source.
type liveSource struct{ *record.Session }

func (s liveSource) Records(cursor eventlog.Cursor) ([]byte, error) {
	return s.History().Log.From(cursor), nil
}

func (s liveSource) End() tracefile.Mark {
	m := s.Machine()
	return tracefile.Mark{Position: m.Position(), Check: eventlog.Checksum(&m.Guest.Regs)}
}

func (s liveSource) Clock() replay.Clock { return s.Session.Clock() }

func (s liveSource) File() *replay.File { return nil }

// present is the end of a live history. It implements historyEnd.
type present struct {
	session *record.Session
	view    *view
	// resumed says that the client has run in the past, and so has forgotten the present's signals.
	resumed bool
}

func (p *present) show() { p.view.showPresent(p.session.State(), p.session.Machine()) }

func (p *present) leave(resumed bool) {
	if !p.view.inPast() {
		p.session.LeavePresent()
	}
	p.resumed = p.resumed || resumed
	p.view.showPast()
}

func (p *present) enter(stop *inferior.Stop) error {
	if p.resumed {
		p.session.ReofferSignals(stop)
	}
	p.resumed = false
	p.show()
	return nil
}

// pass turns actions for the past into those for the present. Signals named there were the past's.
func (p *present) pass(_ *replay.Navigation, actions map[ptrace.TID]inferior.Action, everyone bool) *inferior.Stop {
	_ = p.enter(nil) // cannot fail
	threads := p.view.present.ThreadIDs()
	anyNamed := slices.ContainsFunc(threads, func(tid ptrace.TID) bool {
		_, named := actions[tid]
		return named
	})
	carried := map[ptrace.TID]inferior.Action{}
	for _, tid := range threads {
		if action, named := actions[tid]; named || everyone || !anyNamed {
			action.Signal = 0
			carried[tid] = action
		}
	}
	p.session.Resume(carried)
	return nil
}
