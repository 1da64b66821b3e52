//go:build amd64

package record

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// auditor logs what other processes write to the program's private memory, by process_vm_writev
// or /proc/PID/mem. Linux tells nobody of such a write. So once there is a sign that one may come,
// the program is compared with a replay of its log on either side of each call that waits.
type auditor struct {
	*addressSpace
	log  *eventWriter
	past Past

	hasForked bool
	// opens tells when /proc/PID/mem is opened, which the program's children are the most likely to do.
	opens   *space.Watch
	notices space.Notices
	// clean is the latest moment up to which the log is known to have every write.
	clean     look
	afterCall bool
	// spentUntil is when the time that audits have taken will have been earned.
	spentUntil time.Time
}

const (
	// Audits take one part in auditShare of the run, after a first auditBurst.
	auditShare = 10
	auditBurst = 2 * time.Second
	// maxUnlogged is the most ranges that are watched one by one.
	maxUnlogged = 64
)

const errReadForeignWrite historyBreak = "may have read what another process wrote to its memory, at a moment that is not known"

// expect begins the audits.
func (a *auditor) expect() {
	a.expectsWrites = true
	a.close()
}

func (a *auditor) close() {
	a.opens.Close()
	a.opens = nil
}

// noteCall follows each call that the stub has logged.
func (a *auditor) noteCall(c *call) {
	a.listen()
	a.afterCall = a.expectsWrites && c.mayHearOfWrite()
	switch {
	case a.expectsWrites:
	case c.number == unix.SYS_PRCTL && uint32(c.args[0]) == unix.PR_SET_PTRACER && c.args[1] != 0 && c.result == 0:
		a.expect()
	case c.birth.child != 0 && !c.birth.has(unix.CLONE_THREAD) && !a.hasForked:
		a.hasForked = true
		a.opens = a.notices.WatchOpens(fmt.Sprintf("/proc/%d/mem", a.pid))
		if a.namesForeignWrite() {
			a.expect()
		}
	}
}

// listen looks for a sign of writes to come.
func (a *auditor) listen() {
	switch {
	case a.opens != nil && len(a.notices.Collect()) > 0:
		a.expect()
	case !a.expectsWrites:
		a.clean = a.now()
	}
}

// mayHearOfWrite reports whether the program may learn by the call that another process has written.
func (c *call) mayHearOfWrite() bool {
	return c.Blocks && c.DescriptorUse().Effect != syscalls.WritesAtPosition && c.number != unix.SYS_CLOSE
}

// namesForeignWrite reports whether the program's own code, which its children have too, calls process_vm_writev.
func (a *auditor) namesForeignWrite() bool {
	const searched = 4 << 20
	errFound := errors.New("found")
	for _, file := range a.mapped.all() {
		if file.System && !space.IsSystemFile(file.Name) && errors.Is(file.Contents(0, searched, func(_ uint64, data []byte) error {
			if bytes.Contains(data, []byte("process_vm_writev")) {
				return errFound
			}
			return nil
		}), errFound) {
			return true
		}
	}
	return false
}

// begins reports whether an audit is wanted, and there is time for it.
func (a *auditor) begins() bool {
	a.afterCall = false
	return a.expectsWrites && time.Until(a.spentUntil) < auditShare*auditBurst && len(a.history.Checkpoints) > 0
}

// audit logs what has been written since the last one. Its error may be a historyBreak.
func (a *auditor) audit() error {
	began := time.Now()
	defer func() {
		if a.spentUntil.Before(began) {
			a.spentUntil = began
		}
		a.spentUntil = a.spentUntil.Add(auditShare * time.Since(began))
	}()
	written, arrived, err := a.past.Unlogged(&a.Machine, pages.Join(a.unsettled()))
	if err != nil { // the checks of replay will find what this could not
		return nil //nolint:nilerr // recording goes on
	}
	since := a.sinceGap(a.clean)
	a.clean = a.now()
	from := since.at.Position
	if begin := a.history.Begin(); from.Before(begin) {
		from = begin
	}
	written = coarsen(written)
	if !arrived || len(written) > 0 && since.runs != a.runs && !a.past.Untouched(from, a.Position(), written) {
		return brokenSince(since.at, errReadForeignWrite)
	}
	record := a.log.edit()
	for _, r := range written {
		record = a.log.withDoubt(a.log.withForcedWrite(record, r), r, since.at.Tick)
	}
	err = a.log.commitEdit(record)
	a.clean = a.now()
	return err
}

// coarsen joins ranges within a page of each other, as closely as leaves few.
func coarsen(ranges pages.Runs) pages.Runs {
	for gap := arch.Addr(8); len(ranges) > maxUnlogged && gap <= arch.PageSize; gap *= 2 {
		joined := ranges[:1]
		for _, r := range ranges[1:] {
			if last := &joined[len(joined)-1]; r.Start-last.End < gap {
				last.End = r.End
			} else {
				joined = append(joined, r)
			}
		}
		ranges = joined
	}
	return ranges
}

// LogWrites follows another process's write to at most these ranges of the paused process.
func (s *Session) LogWrites(ranges []arch.Range) {
	a, log := s.space, s.loop.log
	if a.status != Recording || !a.current().isStopped() {
		return
	}
	record := log.edit()
	for _, r := range ranges {
		if r.Start < r.End {
			record = log.withForcedWrite(record, a.Space.MappedPrefix(r))
		}
	}
	s.loop.survive(log.commitEdit(record))
}
