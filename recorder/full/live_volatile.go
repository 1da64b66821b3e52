package full

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Memory that can change behind the program's back is volatile. Each instruction that
// accesses it exits to the stub, and is logged with its outcome, so replay never depends on
// its contents. Those are kept only for the user to look at: as last accessed, and as they
// were at each checkpoint and stop.

// maxKeptVolatile is the size of the largest volatile mapping whose contents are kept.
const maxKeptVolatile = 16 << 20

func volatileFlags(m space.Mapping) space.Flags {
	if m.Len() > maxKeptVolatile && !m.Executable() {
		return space.ExternallyWritable | space.Unknown
	}
	return space.ExternallyWritable
}

// updateGuards has translated code check for volatile memory, and for words that the kernel may write at any time.
func (l *live) updateGuards() {
	l.Checked = l.Checked[:0]
	for _, m := range l.Space.All() {
		if m.Has(space.ExternallyWritable) {
			l.Checked = append(l.Checked, m.Range)
			l.CheckLevel = max(l.CheckLevel, codecache.CheckData)
		}
	}
	for _, t := range l.order {
		if t.call == nil || t.call.exclusive {
			continue
		}
		for _, b := range t.call.buffers {
			if b.Fill == syscalls.Shared && len(l.order) > 1 {
				l.guardWord(b.Range)
			}
		}
	}
}

func (l *live) guardWord(word arch.Range) {
	l.Checked, l.CheckLevel = append(l.Checked, word), codecache.CheckAll
}

// withChangedPages adds the volatile pages in r that differ from what a replay would have.
func (l *live) withChangedPages(record eventlog.Record, r arch.Range) eventlog.Record {
	for m := range l.Space.Within(r) {
		if !m.Has(space.ExternallyWritable) || m.Has(space.Unknown) && !m.Executable() {
			continue
		}
		pages.Read(l.Memory, m.Range, func(addr arch.Addr, contents []byte) {
			if !l.shadow.Holds(addr, contents) {
				l.shadow.Store(addr, contents)
				record = record.With(eventlog.Memory, addr, contents)
			}
		})
	}
	return record
}

// syncVolatile logs what others have written to volatile memory.
func (l *live) syncVolatile() error {
	if len(l.Checked) == 0 {
		return nil
	}
	return l.commitEdit(l.withChangedPages(l.event(eventlog.Edit, 0), cpu.Everything))
}
