package faulttest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/front"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

// run is one use of backstep, with the processes that it involves.
type run struct {
	*testing.T
	random  *rand.Rand
	program string
	traits
	// binary is backstep, and wrapper what every process is started through.
	binary  string
	wrapper []string
	// dir is for files that are wanted, and temporary is backstep's TMPDIR.
	dir, temporary string
	// mark is a value of RLIMIT_LOCKS, which Linux ignores and every descendant inherits.
	mark uint64

	backstep *testenv.Process
	tracer   ptrace.TID       // backstep, or the process behind it
	gdb      *testenv.Process // or nil
	attached *testenv.Process // nil if backstep launches the program
	pid      ptrace.TID       // of the program
	before   string           // how the attached program looked
}

var marks atomic.Uint64

func newRun(t *testing.T, program string, seed uint64) *run {
	r := &run{
		T: t, random: rand.New(rand.NewPCG(seed, 0)), program: program, binary: testenv.Backstep(t),
		mark: uint64(os.Getpid())<<32 | marks.Add(1),
	}
	r.makeDirectories(t.TempDir())
	t.Cleanup(func() { r.kill(r.processes()...) })
	return r
}

func compileBusy(t *testing.T, flags ...string) string {
	return testenv.Compile(t, "testdata/busy.c", append(flags, "-pthread", "-O1", "-fno-inline")...)
}

func (r *run) makeDirectories(parent string) {
	r.dir, r.temporary = parent+"/work", parent+"/tmp"
	for _, dir := range []string{r.dir, r.temporary} {
		r.must(os.MkdirAll(dir, 0o755))
		r.must(os.Chmod(dir, 0o777)) // for another user
	}
}

// useSmallDisk moves the directories to a tmpfs that is mounted nowhere, and so goes with the test.
func (r *run) useSmallDisk() {
	context, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	testenv.Need(r, err)
	defer func() { r.must(unix.Close(context)) }()
	r.must(errors.Join(unix.FsconfigSetString(context, "size", "32M"), unix.FsconfigCreate(context)))
	root, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, 0)
	r.must(err)
	r.Cleanup(func() { r.must(unix.Close(root)) })
	r.makeDirectories(fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), root))
}

func (r *run) must(err error) {
	r.Helper()
	testenv.Must(r, err)
}

func pick[T any](r *run, choices ...T) T { return choices[r.random.IntN(len(choices))] }

func (r *run) start(argv ...string) *testenv.Process {
	r.Helper()
	limits := []string{"--core=0", fmt.Sprint("--locks=", r.mark), "--"}
	command := exec.Command(testenv.Tool(r, "prlimit", "util-linux"), slices.Concat(limits, r.wrapper, argv)...)
	command.Dir, command.Env = r.dir, append(os.Environ(), "TMPDIR="+r.temporary)
	command.SysProcAttr = &unix.SysProcAttr{Setpgid: true}
	return testenv.StartCommand(r, command)
}

// processes lists those that the run has started, and their descendants, but for the dead.
func (r *run) processes() (pids []ptrace.TID) {
	entries, err := os.ReadDir("/proc")
	r.must(err)
	for _, entry := range entries {
		var limit unix.Rlimit
		pid, err := strconv.Atoi(entry.Name())
		if err == nil && unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil && limit.Cur == r.mark && alive(ptrace.TID(pid)) {
			pids = append(pids, ptrace.TID(pid))
		}
	}
	return pids
}

// alive allows for a leader that has ended before its threads.
func alive(pid ptrace.TID) bool {
	threads, _ := procfs.Threads(pid)
	return slices.ContainsFunc(threads, func(tid ptrace.TID) bool {
		status, err := procfs.ReadStatus(tid)
		return err == nil && !status.Dead()
	})
}

func procText(pid ptrace.TID, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name)) // empty once it has gone
	return string(text)
}

// eventually says what each process is waiting for if the condition never holds.
func (r *run) eventually(what string, holds func() bool) {
	r.Helper()
	defer func() {
		if r.Failed() {
			for _, pid := range r.processes() {
				threads, _ := procfs.Threads(pid)
				for _, tid := range threads {
					r.Logf("%.30s in %s", procText(tid, "stat"), procText(tid, "wchan"))
				}
			}
		}
	}()
	testenv.Eventually(r, what, holds)
}

func (r *run) named(name string) []ptrace.TID {
	return slices.DeleteFunc(r.processes(), func(pid ptrace.TID) bool { return procText(pid, "comm") != name+"\n" })
}

// target returns the arguments that name the program, after starting it if it is to be attached to.
func (r *run) target(attach bool, attachFlag ...string) []string {
	if !attach {
		return []string{r.program}
	}
	r.attached = r.start(r.program)
	r.attached.Expect("ready")
	r.pid = ptrace.TID(r.attached.Pid)
	r.before = r.looks()
	return append(attachFlag, fmt.Sprint(r.pid))
}

func (r *run) findTracer() {
	r.tracer = ptrace.TID(r.backstep.Pid)
	for _, pid := range r.named(front.TracerName) {
		r.tracer = pid
	}
}

// findLaunched waits until a launched program has its threads.
func (r *run) findLaunched() {
	if r.attached != nil || r.traits&replays != 0 {
		return
	}
	r.eventually("the program has started", func() bool {
		for _, pid := range r.named(filepath.Base(r.program)) {
			if threads, _ := procfs.Threads(pid); len(threads) > 3 {
				r.pid = pid
			}
		}
		return r.pid != 0
	})
}

var (
	lastingStatus = regexp.MustCompile(`(?m)^(TracerPid|SigIgn|SigCgt|Threads):.*`)
	foreignMemory = regexp.MustCompile(`memfd:.*`)
)

// looks describes what debugging must not change in the program.
func (r *run) looks() string {
	descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", r.pid))
	return fmt.Sprint(lastingStatus.FindAllString(procText(r.pid, "status"), -1), len(descriptors), foreignMemory.FindString(procText(r.pid, "maps")))
}

// expectUnharmed checks an attached program once backstep has gone, and ends it.
func (r *run) expectUnharmed() {
	r.Helper()
	if r.attached.Ended() {
		r.Fatalf("the program has ended: %v", r.attached.State())
	}
	r.attached.Send("")
	r.attached.Expect("well")
	if now := r.looks(); now != r.before {
		r.Errorf("the program was %s, and is %s", r.before, now)
	}
	r.must(r.attached.Stdin.Close())
	r.attached.ExpectExit(0)
}

// listen starts a stub, and returns its address.
func (r *run) listen(operands []string, options ...string) string {
	r.backstep = r.start(slices.Concat([]string{r.binary}, options, []string{"--once", "127.0.0.1:0"}, operands)...)
	return "127.0.0.1:" + r.backstep.Expect(`Listening on port (\d+)\n`)[1]
}

func (r *run) expectNothingLeft() {
	r.Helper()
	r.eventually("every process has gone", func() bool { return len(r.processes()) == 0 })
	if left, _ := os.ReadDir(r.temporary); len(left) > 0 {
		r.Errorf("%s is left among the temporary files", left[0].Name())
	}
	for _, p := range []*testenv.Process{r.backstep, r.attached} {
		if p != nil && slices.ContainsFunc([]string{"amiss", "goroutine ", "internal error: "}, func(text string) bool { return strings.Contains(p.Output(), text) }) {
			r.Error("the program or backstep has crashed")
		}
	}
}
