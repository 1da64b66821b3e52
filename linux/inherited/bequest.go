package inherited

import (
	"encoding/json"

	"golang.org/x/sys/unix"
)

// bequest is the state that does not reach a child by a fork and an exec from Go.
type bequest struct {
	Ignored uint64
	Timers  map[unix.ItimerWhich]unix.Itimerval
}

// Bequeath takes that state for another backstep, which is to launch programs in our place. Usually there is none.
func Bequeath() string {
	if Ignored == 0 && len(TakeTimers()) == 0 {
		return ""
	}
	text, _ := json.Marshal(bequest{Ignored, TakeTimers()}) // it has only numbers
	return string(text)
}

// Assume makes what Bequeath returned the state that this process was started in.
func Assume(text string) {
	var b bequest
	if json.Unmarshal([]byte(text), &b) == nil {
		Ignored, TakeTimers = b.Ignored, func() map[unix.ItimerWhich]unix.Itimerval { return b.Timers }
	}
}
