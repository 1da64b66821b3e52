package full

import (
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/replay"
)

// state is embedded under a name that is not exported.
type state = inferior.State

// view is what the user sees: the past, or the live process.
type view struct {
	state
	past    *replay.View
	present *history.Machine // nil while the past is shown
}

func (v *view) showPast() { v.state, v.present = v.past, nil }

func (v *view) showPresent(s inferior.State, m *history.Machine) { v.state, v.present = s, m }

func (v *view) inPast() bool { return v.present == nil }

func (v *view) machine() *history.Machine {
	if v.inPast() {
		return v.past.Machine()
	}
	return v.present
}

// Current implements inferior.Recorded.
func (v *view) Current() ptrace.TID { return v.machine().Current }
