package record

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/driver"
	"github.com/backstep-dev/backstep/linux/front"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
)

var errUnwanted = errors.New("the program is not one to record")

func isRecorded(p *driver.Process) bool {
	_, recorded := p.Engine.(*full.Process)
	return recorded
}

// follow does what a stop asks for, and lets its process go on.
func (r *run) follow(stop *driver.Stop) (err error) {
	p := stop.Process
	if stop.Message != "" && (stop.Gone() || r.census.member(p).declined == recordIt) {
		r.say("%s", strings.TrimPrefix(stop.Message, "backstep: "))
	}
	switch {
	case stop.Gone():
		return nil
	case stop.Adopted != nil:
		err = r.followChild(stop)
	case stop.Reason == inferior.Execed && r.followExec(stop) == leaveIt:
		return r.driver.Detach(p, nil)
	}
	r.census.setRecorded(p, isRecorded(p))
	err = errors.Join(err, r.beginOutput(), stop.Continue())
	if errors.Is(err, unix.ESRCH) { // its death is still to come
		return nil
	}
	return err
}

func (r *run) followChild(fork *driver.Stop) error {
	parent, child := fork.Process, fork.Adopted
	if r.journal != nil {
		r.journal.AddChild(child.PID)
	}
	executable := r.census.member(parent).executable
	r.census.member(child).executable = executable
	wanted := r.policy.afterFork(child.PID, executable, isRecorded(parent))
	if wanted == recordIt && fork.Child.SharesMemory { // it gets its chance at its exec
		wanted = followIt
	}
	switch r.withinLimits(child, wanted) {
	case leaveIt:
		return r.driver.Detach(child, nil)
	case recordIt:
		r.tryRecorder(child)
	}
	return child.ResumeAll()
}

// withinLimits leaves alone a process that there is no room for.
func (r *run) withinLimits(p *driver.Process, wanted treatment) treatment {
	limit := r.census.limit(p)
	if wanted != recordIt || limit == "" || p == r.first {
		return wanted
	}
	if r.census.beyond == 0 {
		r.say("the limit is %s, so process %d and others past it run unrecorded", limit, p.PID)
	}
	r.census.beyond++
	return leaveIt
}

// judge decides on the program that a process has just execed.
func (r *run) judge(p *driver.Process, executable string) (wanted treatment) {
	if p == r.first {
		wanted = r.policy.afterFirstExec(p.PID, executable)
	} else {
		wanted = r.policy.afterExec(p.PID, executable)
	}
	if wanted != recordIt && r.Children == OwnChildren {
		r.census.noteUnrecorded(executable)
	}
	return r.withinLimits(p, wanted)
}

// admit is asked by the recorder of a process, which would go on into the next program.
func (r *run) admit(p *driver.Process, executable string) error {
	m := r.census.member(p)
	m.declined = r.judge(p, executable)
	if m.declined != recordIt {
		return errUnwanted
	}
	return nil
}

// followExec records the new program if that is wanted.
func (r *run) followExec(stop *driver.Stop) treatment {
	p := stop.Process
	m := r.census.member(p)
	wanted := m.declined
	m.executable, m.declined = stop.Path, recordIt
	if isRecorded(p) || stop.Message != "" { // the recorder has asked already
		return wanted
	}
	wanted = r.judge(p, stop.Path)
	if wanted == recordIt {
		r.tryRecorder(p)
	}
	return wanted
}

// tryRecorder leaves a process that cannot be recorded to run natively.
func (r *run) tryRecorder(p *driver.Process) {
	if err := r.startRecorder(p); err != nil && !errors.Is(err, recorder.ErrInVfork) && !errors.Is(err, unix.ESRCH) {
		r.say("not recording process %s: %v", r.census.describe(p), err)
	}
}

// attachDescendants takes in the children that the first process has already, and theirs. It leaves
// them paused, and returns those to record. Each is listed only once its parent can fork no more.
func (r *run) attachDescendants() (wanted []*driver.Process) {
	if r.Children == NoChildren {
		return nil
	}
	recorded := map[*driver.Process]bool{r.first: r.policy.own != ""}
	for parents := []*driver.Process{r.first}; len(parents) > 0; parents = parents[1:] {
		for _, pid := range procfs.Children(parents[0].PID) {
			child, record := r.attachChild(pid, r.census.member(parents[0]).executable, recorded[parents[0]])
			if child == nil {
				continue
			}
			parents, recorded[child] = append(parents, child), record
			if record {
				wanted = append(wanted, child)
			}
		}
	}
	return wanted
}

// attachChild returns nil for one that is left alone.
func (r *run) attachChild(pid ptrace.TID, parents string, parentRecorded bool) (child *driver.Process, record bool) {
	if int(pid) == os.Getpid() || int(pid) == front.PID {
		return nil, false
	}
	if status, err := procfs.ReadStatus(pid); err != nil || status.Dead() {
		return nil, false
	}
	executable, _ := procfs.Executable(pid) // attaching says why not
	wanted := r.policy.afterFork(pid, executable, parentRecorded)
	if executable != parents {
		wanted = r.policy.afterExec(pid, executable)
	}
	if wanted != recordIt && executable != parents {
		r.census.noteUnrecorded(executable)
	}
	if wanted == recordIt && r.driver.Len() >= mostAtOnce {
		r.census.beyond++
		return nil, false
	}
	if wanted == leaveIt {
		return nil, false
	}
	child, err := r.driver.Attach(pid)
	if err != nil {
		r.say("not recording the child %d: %v", pid, err)
		return nil, false
	}
	r.census.member(child).executable = executable
	return child, wanted == recordIt
}
