package faulttest

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/shutdown"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

var (
	faultCount = flag.Uint64("faults", 20, "inject this many faults")
	killCount  = flag.Uint64("kills", 6, "kill a backstep that is attached this many times")
	firstSeed  = flag.Uint64("seed", 0, "the seed of the first fault")
)

// outcome is what a fault means for the run.
type outcome uint8

const (
	goesOn outcome = iota // perhaps with less than before
	backstepEnds
	backstepKilled
	programKilled
)

type fault struct {
	name  string
	needs traits
	outcome
	inject func(*run)
}

const fullDisk = "fill the disk"

var faults = []fault{
	{"kill backstep", 0, backstepKilled, func(r *run) { r.must(r.backstep.Kill()) }},
	{"signal backstep", 0, backstepEnds, signalToEnd},
	{"pester backstep", 0, goesOn, pester},
	{"kill the client", hasClient, backstepEnds, func(r *run) { r.kill(r.named("gdb")...) }},
	{"kill the program", 0, programKilled, killProgram},
	{"kill checkpoints", records, goesOn, killCheckpoints},
	{fullDisk, writesFile, goesOn, fillDisk},
	{"cap file size", writesFile, goesOn, func(r *run) { r.limit(unix.RLIMIT_FSIZE, r.random.Uint64N(5000)) }},
	{"cap descriptors", 0, goesOn, capDescriptors},
	{"cap memory", 0, goesOn, capMemory},
}

func (r *run) kill(pids ...ptrace.TID) {
	for _, pid := range pids {
		_ = unix.Kill(int(pid), unix.SIGKILL) // it may have ended
	}
}

func killProgram(r *run) {
	if r.traits&replays != 0 {
		r.kill(r.named("backstep-past")...)
	} else {
		r.kill(r.pid)
	}
}

func signalToEnd(r *run) {
	signal := pick(r, shutdown.Signals...)
	if r.traits&wrapsGDB != 0 {
		signal = pick(r, shutdown.Others...)
	}
	r.Log(signal)
	r.must(r.backstep.Signal(signal))
}

// pester sends signals that are to change nothing.
func pester(r *run) {
	for range 20 {
		r.must(r.backstep.Signal(pick(r, unix.SIGSTOP, unix.SIGUSR1, unix.SIGALRM, unix.SIGCHLD, unix.SIGWINCH, unix.SIGURG, unix.SIGIO, 40, 62)))
		time.Sleep(time.Millisecond)
		r.must(r.backstep.Signal(unix.SIGCONT))
	}
}

func killCheckpoints(r *run) {
	all := r.random.IntN(2) == 0
	for range 10 {
		r.kill(slices.DeleteFunc(r.named("backstep-past"), func(ptrace.TID) bool { return !all && r.random.IntN(3) > 0 })...)
		r.dawdle()
	}
}

func fillDisk(r *run) {
	if err := os.WriteFile(r.dir+"/filler", make([]byte, 33<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		r.Fatalf("the disk is not full: %v", err)
	}
}

func (r *run) limit(resource int, value uint64) {
	r.Log("limit", value)
	r.must(unix.Prlimit(int(r.tracer), resource, &unix.Rlimit{Cur: value, Max: value}, nil))
}

func capDescriptors(r *run) { r.leaveDescriptors(r.random.IntN(4)) }

func (r *run) leaveDescriptors(count int) {
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", r.tracer))
	r.must(err)
	r.limit(unix.RLIMIT_NOFILE, uint64(len(open)+count))
}

// capMemory waits until a recorder has its cache: a limit that is lowered between the check and the mapping cannot be met.
func capMemory(r *run) {
	r.eventually("backstep has mapped its cache", func() bool {
		return r.traits&records == 0 || r.traits&hasClient != 0 || strings.Contains(procText(r.tracer, "maps"), "memfd:")
	})
	r.leaveMemory(128 + r.random.Uint64N(128))
}

func (r *run) leaveMemory(mebibytes uint64) {
	size, err := strconv.ParseUint(regexp.MustCompile(`VmSize:\s*(\d+)`).FindStringSubmatch(procText(r.tracer, "status"))[1], 10, 64)
	r.must(err)
	r.limit(unix.RLIMIT_AS, size<<10+mebibytes<<20)
}

func TestFaults(t *testing.T) {
	program := compileBusy(t)
	for seed := *firstSeed; seed < *firstSeed+*faultCount; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			r, f := newRun(t, program, seed), faults[seed%uint64(len(faults))]
			u := pick(r, slices.DeleteFunc(slices.Clone(uses), func(u use) bool { return u.traits&f.needs != f.needs })...)
			attach := r.random.IntN(3) > 0
			t.Logf("%s, %s, attached %v", f.name, u.name, attach)
			u.checkAllowed(t)
			if r.traits = u.traits; f.name == fullDisk {
				r.useSmallDisk()
			}
			u.start(r, attach)
			r.findTracer()
			f.inject(r)
			r.finish(f.outcome)
			r.judge(f.outcome)
		})
	}
}

// Each use that can attach takes its turn. The moment, and whether the whole process group is killed, are random.
func TestAttachedProgramOutlivesSIGKILL(t *testing.T) {
	program := compileBusy(t)
	attaching := slices.DeleteFunc(slices.Clone(uses), func(u use) bool { return u.traits&replays != 0 })
	for seed := *firstSeed; seed < *firstSeed+*killCount; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			const stride = 11 // prime to their number, so that a short run has some of each kind
			r, u := newRun(t, program, seed), attaching[seed*stride%uint64(len(attaching))]
			sign := pick(r, 1, -1)
			t.Logf("%s, whole group %v", u.name, sign < 0)
			u.checkAllowed(t)
			r.traits = u.traits
			u.start(r, true)
			r.findTracer()
			r.must(unix.Kill(sign*r.backstep.Pid, unix.SIGKILL))
			r.finish(backstepKilled)
			r.judge(backstepKilled)
			if slices.Contains([]string{"record", "starting a file"}, u.name) {
				r.expectWholeRecording()
			}
		})
	}
}

func (r *run) expectWholeRecording() {
	list := r.start(r.binary, "replay", "--list", "output")
	list.ExpectExit(0)
	if strings.Contains(list.Output(), "cut short") {
		r.Error("the recording was not closed")
	}
}

func (u use) checkAllowed(t *testing.T) {
	for trait, row := range map[traits]string{usesTracefs: "uprobes", usesPerf: "perf"} {
		if u.traits&trait == 0 {
			continue
		}
		if report, _ := exec.Command(testenv.Backstep(t), "doctor").Output(); !regexp.MustCompile(`(?m)^` + row + ` +yes`).Match(report) {
			testenv.Unavailable(t, "backstep doctor says that this machine does not allow %s", row)
		}
	}
}

// finish ends what a fault has left running, as a user would.
func (r *run) finish(o outcome) {
	client := r.gdb
	if r.traits&wrapsGDB != 0 {
		client = r.backstep
	}
	switch {
	case client != nil && (o == goesOn || o == programKilled):
		r.eventually("the session ends", func() bool { return client.Ended() || strings.Contains(client.Output(), "<end>") })
		_ = client.Stdin.Close() // it may have ended
	case o == goesOn || o == programKilled && r.traits&waitsForClient != 0:
		r.dawdle()
		_ = r.backstep.Signal(unix.SIGTERM) // likewise
	}
	r.eventually("backstep ends", r.backstep.Ended)
	if client != nil {
		_ = client.Stdin.Close()
	}
}

func (r *run) judge(o outcome) {
	if r.attached != nil && o != programKilled {
		r.eventually("the tracer ends", func() bool { return !alive(r.tracer) })
		r.expectUnharmed()
	}
	if r.gdb != nil {
		_ = r.gdb.Kill() // it may have ended
	}
	r.expectNothingLeft()
	if r.traits&usesTracefs != 0 {
		if o == backstepKilled && r.attached == nil {
			r.start(r.binary, "doctor").Expect("tracefs")
		}
		r.eventually("tracefs is clear", func() bool { return len(testenv.InTracefs(r, int(r.tracer))) == 0 })
	}
}

// The history of a large process starts with a fork, so nothing of it is left. gdb finds out while it steps over a breakpoint.
func TestEveryCheckpointKilledInThePast(t *testing.T) {
	t.Parallel()
	r := newRun(t, compileBusy(t, "-DBALLAST=20000000"), 0)
	gdb := r.connect(r.listen(r.target(true, "--attach"), "--record=full"))
	gdb.Script("break milestone\ncontinue\ncontinue\ncontinue\nreverse-continue => Breakpoint 1")
	r.kill(r.named("backstep-past")...)
	r.eventually("they have died", func() bool { return len(r.named("backstep-past")) == 0 })
	gdb.Script(`
		continue => history is gone.*back at the present
		reverse-stepi => history is gone
		continue => Breakpoint 1
		detach`)
	r.backstep.ExpectExit(0)
	r.expectUnharmed()
}

func TestRecordingBeginsWithLittleLeft(t *testing.T) {
	program := compileBusy(t)
	caps := map[string]func(*run){"memory": func(r *run) { r.leaveMemory(230) }}
	for count := range 4 {
		caps[fmt.Sprint(count, " descriptors")] = func(r *run) { r.leaveDescriptors(count) }
	}
	for name, impose := range caps {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRun(t, program, 0)
			gdb := r.connect(r.listen(r.target(true, "--attach")))
			r.findTracer()
			impose(r)
			gdb.Script("monitor record start => Recording from|too many open files|ulimit -v\ntbreak milestone\ncontinue => milestone\ndetach")
			r.backstep.ExpectExit(0)
			r.expectUnharmed()
			r.expectNothingLeft()
		})
	}
}

// The pages of a deleted watchpoint are opened by the first thread that runs, here a leader that is already dying.
func TestProgramKilledWithPagesProtected(t *testing.T) {
	t.Parallel()
	r := newRun(t, compileBusy(t), 0)
	gdb := r.connect(r.listen(r.target(true, "--attach"), "--record=off"))
	gdb.Script("watch wide\ncontinue => New value\ndelete\nthread 1\nset scheduler-locking on")
	r.kill(r.pid)
	r.eventually("it has woken and stopped again", func() bool { return strings.Contains(procText(r.pid, "stat"), ") t ") })
	gdb.Do("continue", "SIGKILL")
}
