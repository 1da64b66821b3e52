package target

import (
	"fmt"
	"log"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior/driver"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
)

// processTable is the processes that the client knows of, and the stops of theirs that come from no engine.
type processTable struct {
	driver    *driver.Driver
	processes []*process // oldest first
	queued    []gdbstub.Stop
	log       *log.Logger
}

func newProcessTable(tracer *ptrace.Tracer, logger *log.Logger) *processTable {
	t := &processTable{log: logger}
	t.driver = driver.New(tracer, driver.Config{
		Removed:     t.remove,
		KeepsOthers: true,
		Warn: func(p *driver.Process, text string) {
			logger.Print(text) // the process may be gone before the next stop
			t.remark(p, text)
		},
	})
	return t
}

// add takes in a process of the driver's, with the program that it runs.
func (t *processTable) add(running *program) *process {
	p := &process{tree: newLiveTree(running.PID), stoppedAt: clock.Now(), pastSignals: map[ptrace.TID]unix.Signal{}}
	p.setProgram(running)
	t.processes = append(t.processes, p)
	return p
}

func (t *processTable) remove(gone *driver.Process) {
	p, err := t.find(gdbstub.ID(gone.PID))
	if err != nil {
		return
	}
	if p.branches != nil {
		if err := p.branches.Close(); err != nil {
			t.log.Print(err)
		}
	}
	p.libraries.replace(nil)
	t.closeTree(p.tree)
	t.processes = slices.DeleteFunc(t.processes, func(other *process) bool { return other == p })
	t.queued = slices.DeleteFunc(t.queued, func(stop gdbstub.Stop) bool { return stop.Thread.PID == gdbstub.ID(p.PID) })
}

func (t *processTable) find(pid gdbstub.ID) (*process, error) {
	for _, p := range t.processes {
		if gdbstub.ID(p.PID) == pid {
			return p, nil
		}
	}
	return nil, fmt.Errorf("process %d is not being debugged", pid)
}

// with calls do for a process, if there is one.
func (t *processTable) with(pid gdbstub.ID, do func(*process) error) error {
	p, err := t.find(pid)
	if err != nil {
		return err
	}
	return do(p)
}

// ask is with, for a result.
func ask[T any](t *processTable, pid gdbstub.ID, do func(*process) (T, error)) (answer T, err error) {
	p, err := t.find(pid)
	if err != nil {
		return answer, err
	}
	return do(p)
}

func thread(p *driver.Process, tid ptrace.TID) gdbstub.Thread {
	return gdbstub.Thread{PID: gdbstub.ID(p.PID), TID: gdbstub.ID(tid)}
}

// remark tells the user something, ahead of the next stop.
func (t *processTable) remark(p *driver.Process, text string) {
	t.queued = append(t.queued, gdbstub.Stop{Reason: gdbstub.Remark, Thread: thread(p, p.PID), Message: "backstep: " + text})
}
