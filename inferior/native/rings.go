package native

import (
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/linux/aio"
	"github.com/backstep-dev/backstep/linux/procfs"
)

// ringSearch is what is known of a process's rings that are not mappings. A search costs a call in each
// thread, so it is made when protection begins, and again only after a call that can add a ring.
type ringSearch struct{ done, found bool }

// noteReturn follows a thread's return from a system call.
func (s *ringSearch) noteReturn(t *thread) {
	if s.done && !s.found && strings.HasPrefix(currentCall(&t.regs).Name, "io_uring_") {
		s.done = false
	}
}

// hasRing reports whether the kernel may write to the process's memory outside any system call.
func (r *protector) hasRing(t *thread, mappings []procfs.Mapping) (bool, error) {
	search := &r.image.guards.rings
	if slices.ContainsFunc(mappings, aio.IsRing) {
		return true, nil
	}
	if search.done {
		return search.found, nil
	}
	found := aio.HasOpenRing(t.tid)
	for _, other := range r.group.living {
		if found {
			break
		}
		var err error
		found, err = r.hasRegisteredRing(other)
		if err := other.tolerateDeath(err); err != nil {
			return false, err
		}
	}
	*search = ringSearch{done: true, found: found}
	return found, nil
}

// hasRegisteredRing asks a thread, unless a call of ours could harm it.
func (r *protector) hasRegisteredRing(t *thread) (bool, error) {
	if t.state != stopped || t.phase != outsideCall {
		return false, nil
	}
	if _, err := t.registers(); err != nil {
		return false, err
	}
	status, err := procfs.ReadStatus(t.tid)
	if err != nil || status.Seccomp || t.signalDue() || t.mayBeSuspended(r.image.space) {
		return false, nil //nolint:nilerr // a thread that has gone has none
	}
	return aio.HasRegisteredRing(func(args ...uint64) error { return r.call(t, r.gate, true, "io_uring_enter", args...) })
}
