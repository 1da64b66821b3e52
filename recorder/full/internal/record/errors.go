//go:build amd64

package record

import "fmt"

// unrecordable is a reason, which completes "the program ...", to let it run natively.
type unrecordable string

func (u unrecordable) Error() string { return "the program " + string(u) }

// historyBreak is a reason, which completes "the program ...", why the past cannot be replayed truly.
type historyBreak string

func (b historyBreak) Error() string { return "the program " + string(b) }

const errOverstayed historyBreak = "waited long in a system call whose effects cannot be kept apart from its other threads' work"

func changedWhileMapped(name string) historyBreak {
	return historyBreak(fmt.Sprintf("may have read %q while another process changed it", name))
}

func stoppedBecause(err error) string { return fmt.Sprintf("recording has stopped: %v", err) }
