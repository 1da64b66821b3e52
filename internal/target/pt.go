package target

import (
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/recorder"
)

func (t *Target) enablePT() {
	t.abilities.Monitor = append(t.abilities.Monitor, gdbstub.MonitorCommand{
		Name: "save-pt", Usage: "FILE", Help: "write the history's control flow as a perf.data with Intel PT", Run: t.forProcess(t.monitorSavePT),
	})
}

// softwareReach is how far back packets are made in software: by default, about 250 million instructions.
func (t *Target) softwareReach() recorder.Tick { return recorder.Tick(t.config.History / 64) }
