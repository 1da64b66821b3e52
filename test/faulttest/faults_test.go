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
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/shutdown"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

var (
	faultCount = flag.Uint64("faults", 20, "inject this many faults")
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
	r.must(unix.Prlimit(r.backstep.Pid, resource, &unix.Rlimit{Cur: value, Max: value}, nil))
}

func capDescriptors(r *run) { r.leaveDescriptors(r.random.IntN(4)) }

func (r *run) leaveDescriptors(count int) {
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", r.backstep.Pid))
	r.must(err)
	r.limit(unix.RLIMIT_NOFILE, uint64(len(open)+count))
}

// capMemory waits until a recorder has its cache: a limit that is lowered between the check and the mapping cannot be met.
func capMemory(r *run) {
	r.eventually("backstep has mapped its cache", func() bool {
		return r.traits&records == 0 || r.traits&hasClient != 0 || strings.Contains(procText(ptrace.TID(r.backstep.Pid), "maps"), "memfd:")
	})
	r.leaveMemory(128 + r.random.Uint64N(128))
}

func (r *run) leaveMemory(mebibytes uint64) {
	size, err := strconv.ParseUint(regexp.MustCompile(`VmSize:\s*(\d+)`).FindStringSubmatch(procText(ptrace.TID(r.backstep.Pid), "status"))[1], 10, 64)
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
			f.inject(r)
			r.finish(f.outcome)
			r.judge(f.outcome)
		})
	}
}

func (u use) checkAllowed(t *testing.T) {
	for trait, row := range map[traits]string{usesTracefs: "uprobes", plantsNothing: "perf"} {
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
		if o == backstepKilled {
			r.judgeOrphan()
		} else {
			r.expectUnharmed()
		}
	}
	if r.gdb != nil {
		_ = r.gdb.Kill() // it may have ended
	}
	r.expectNothingLeft()
	if r.traits&usesTracefs != 0 {
		if o == backstepKilled {
			r.start(r.binary, "doctor").Expect("tracefs")
		}
		r.eventually("tracefs is clear", func() bool { return len(testenv.InTracefs(r, r.backstep.Pid)) == 0 })
	}
}

// judgeOrphan checks an attached program against what the manual says of SIGKILL: it is well, lacks one signal, or dies at once.
func (r *run) judgeOrphan() {
	_, _ = fmt.Fprintln(r.attached.Stdin) // it may have ended
	r.eventually("the program answers or ends", func() bool { return r.attached.Ended() || strings.Contains(r.attached.Output(), "well") })
	if strings.Contains(r.attached.Output(), "handled == SIGALRM") {
		r.Log("the program has lost the signal that backstep was passing on")
		r.attached = nil
		return
	}
	if r.traits&plantsNothing != 0 {
		r.attached.Expect("well")
		r.expectUnharmed()
		return
	}
	_ = r.attached.Stdin.Close()
	r.eventually("the program ends", r.attached.Ended)
	status := r.attached.State().Sys().(syscall.WaitStatus)
	r.Log("the program:", r.attached.State())
	if status != 0 && !slices.Contains([]syscall.Signal{unix.SIGTRAP, unix.SIGSEGV}, status.Signal()) && (r.traits&records == 0 || status.Signal() != unix.SIGKILL) {
		r.Errorf("the program ended with %v", r.attached.State())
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
