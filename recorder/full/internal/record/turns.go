//go:build amd64

package record

import (
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
)

// This file has what a group's turns do to one member's history. While they last, all of the memory is known.

func (m *membership) groupInTurns() bool { return m.group != nil && m.group.inTurns }

// behindGroup reports whether the history needs an event before the next instruction.
func (m *membership) behindGroup() bool { return m.inTurns != m.groupInTurns() || m.inTurns && m.stale }

// withTurn adds that turns have begun or ended, and what the others have written in theirs.
func (w *eventWriter) withTurn(record eventlog.Record) eventlog.Record {
	m := &w.member
	if !m.behindGroup() {
		return record
	}
	record = record.WithFound()
	if m.inTurns != m.groupInTurns() {
		m.inTurns = m.groupInTurns()
		for _, o := range w.objects.byInode {
			o.inTurns = m.inTurns && o.closed
			record = w.withFlags(record, o)
		}
		w.CheckLevel = codecache.CheckNothing
		w.updateChecks()
	}
	m.stale = false
	if m.inTurns {
		record = w.withViews(record, cpu.Everything)
	}
	return record
}

// settleStores gives the shadow what the program has stored in its turn. Replay makes those stores too.
func (a *addressSpace) settleStores() {
	if !a.member.unsettled {
		return
	}
	a.member.unsettled = false
	for m := range a.Space.External() {
		if !a.objects.of(m.Inode).inTurns {
			continue
		}
		pages.Read(a.Memory, a.keptPart(m), a.shadow.storeCopy)
	}
}
