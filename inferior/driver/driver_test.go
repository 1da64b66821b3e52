//go:build amd64

package driver_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/driver"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/inferiortest"
	"github.com/backstep-dev/backstep/test/testenv"
)

// tree is a driver that has launched testdata/tree.c.
type tree struct {
	*inferiortest.Driver
	driver  *driver.Driver
	first   *driver.Process
	mark    arch.Addr
	removed []*driver.Process
}

func launch(t *testing.T, config driver.Config, args []string, body func(*tree)) {
	program := testenv.Compile(t, "testdata/tree.c", "-no-pie")
	symbols, err := testenv.Symbols(program)
	testenv.Must(t, err)
	inferiortest.Drive(t, func(d *inferiortest.Driver) {
		tr := &tree{Driver: d, mark: symbols["mark"].Start}
		config.Warn = func(_ *driver.Process, text string) { t.Errorf("warning: %s", text) }
		config.Removed = func(p *driver.Process) { tr.removed = append(tr.removed, p) }
		tr.driver = driver.New(d.Tracer, config)
		tr.first, err = tr.driver.Launch(ptrace.Command{Path: program, Args: args})
		d.Must(err)
		d.KillAfter(time.Minute, tr.first.PID)
		body(tr)
	})
}

func (tr *tree) next() *driver.Stop {
	for {
		stop, err := tr.driver.Next(time.Time{})
		tr.Must(err)
		if stop != nil {
			return stop
		}
	}
}

func (tr *tree) expect(reason inferior.Reason) *driver.Stop {
	stop := tr.next()
	tr.Require(stop.Reason == reason, "got %+v, want reason %d", stop.Stop, reason)
	return stop
}

// runFor serves a program that is to have no stop but its end.
func (tr *tree) runFor(duration time.Duration) {
	for until := time.Now().Add(duration); tr.first.End == nil && time.Now().Before(until); {
		_, err := tr.driver.Next(until)
		tr.Must(err)
	}
}

var passAll = inferior.Settings{PassSignals: ^ptrace.SignalSet(0)}

func TestFollowsAForkAndAnExec(t *testing.T) {
	launch(t, driver.Config{Settings: passAll}, nil, func(tr *tree) {
		tr.Must(tr.first.ResumeAll())
		fork := tr.expect(inferior.Forked)
		child := fork.Adopted
		tr.Require(child.Paused() && !child.Attached, "the child is %+v", child)
		tr.Require(slices.Equal(tr.driver.Processes(), []*driver.Process{child, tr.first}), "children do not come first")
		tr.Require(tr.driver.Owner(child.PID) == child && tr.driver.Owner(tr.first.PID) == tr.first, "a thread has the wrong owner")

		// The next program runs this address too, and must not stop there.
		tr.Must(child.Points.SetBreakpoint(inferior.Breakpoint{Addr: tr.mark}))
		tr.Must(errors.Join(child.ResumeAll(), fork.Continue()))
		exec := tr.expect(inferior.Execed)
		_, kept := child.Points.Breakpoint(tr.mark, false)
		tr.Require(exec.Process == child && !kept, "the exec is of process %d, and the breakpoint is kept: %v", exec.Process.PID, kept)
		tr.Must(exec.Continue())
		tr.expect(inferior.Exited)
		tr.expect(inferior.Exited)
		tr.Require(child.End.Status() == 3 && tr.first.End.Status() == 4, "they ended with %+v and %+v", child.End, tr.first.End)
		tr.Require(len(tr.removed) == 2 && len(tr.driver.Processes()) == 0 && tr.driver.Owner(child.PID) == nil, "%d were removed", len(tr.removed))
	})
}

func TestDetachedChildIsReaped(t *testing.T) {
	for name, c := range map[string]struct {
		drop   []unix.Signal
		status int
	}{"passing its signal": {nil, 128 + int(unix.SIGUSR1)}, "dropping it": {[]unix.Signal{unix.SIGUSR1}, 3}} {
		t.Run(name, func(t *testing.T) {
			launch(t, driver.Config{}, []string{"signal"}, func(tr *tree) {
				tr.Must(tr.first.ResumeAll())
				tr.expect(inferior.Signalled)
				tr.Must(tr.driver.Detach(tr.first, c.drop))
				for tr.driver.HasDetachedChildren() {
					tr.Must(tr.driver.Advance(time.Time{}))
				}
				tr.Require(tr.first.End.Status() == c.status, "it ended with %+v", tr.first.End)
			})
		})
	}
}

func TestPointsOutliveARefusingEngine(t *testing.T) {
	launch(t, driver.Config{}, []string{"child"}, func(tr *tree) {
		tr.Must(tr.first.Points.SetBreakpoint(inferior.Breakpoint{Addr: tr.mark}))
		before, refusal := tr.first.Engine, errors.New("no")
		err := tr.driver.ChangeEngine(tr.first, func(*ptrace.Tracer, inferior.Handover) (inferior.Process, error) { return nil, refusal })
		tr.Require(errors.Is(err, refusal) && tr.first.Engine != before, "the change gave %v", err)
		tr.Must(tr.first.ResumeAll())
		tr.expect(inferior.HitBreakpoint)

		tr.Must(tr.driver.Strip(tr.first, nil))
		tr.Must(tr.first.ResumeAll())
		tr.expect(inferior.Exited)
	})
}

func TestJobControlHoldsAStoppedProgram(t *testing.T) {
	var changes []unix.Signal
	note := func(_ *driver.Process, signal unix.Signal) { changes = append(changes, signal) }
	launch(t, driver.Config{Settings: passAll, JobControl: true, JobChanged: note}, []string{"stop"}, func(tr *tree) {
		tr.Must(tr.first.ResumeAll())
		for tr.first.StoppedBy() == 0 && tr.first.End == nil {
			tr.runFor(time.Millisecond)
		}
		tr.Must(tr.driver.RunNatively(tr.first))
		tr.runFor(100 * time.Millisecond)
		tr.Require(tr.first.End == nil, "a stopped program went on to %+v", tr.first.End)
		tr.Must(unix.Kill(int(tr.first.PID), unix.SIGCONT))
		tr.expect(inferior.Exited)
		tr.Require(slices.Equal(changes, []unix.Signal{unix.SIGSTOP, 0}), "the client heard of %v", changes)
	})
}

// timer is an engine that only has a deadline.
type timer struct {
	inferior.Process
	due   time.Time
	woken bool
}

func (*timer) PID() ptrace.TID             { return 0 }
func (*timer) Configure(inferior.Settings) {}
func (e *timer) Deadline() time.Time       { return e.due }
func (e *timer) Handle(ptrace.Event) error { e.woken = true; return nil }

func TestEarliestDeadlineIsServed(t *testing.T) {
	inferiortest.Drive(t, func(d *inferiortest.Driver) {
		tree := driver.New(d.Tracer, driver.Config{})
		never := time.Now().Add(time.Hour)
		engines := []*timer{{due: never}, {due: time.Now().Add(time.Millisecond)}, {due: never}}
		for _, engine := range engines {
			tree.Add(engine)
		}
		for !engines[1].woken {
			d.Must(tree.Advance(time.Time{}))
		}
		d.Require(!engines[0].woken && !engines[2].woken, "an engine was served before its time")
	})
}
