package faulttest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/test/testenv"
)

// thereAndBack checks past values. It starts with the program stopped anywhere.
const thereAndBack = `
	break milestone if round % 4 == 3
	continue => Breakpoint 1, milestone
	continue => Breakpoint 1, milestone
	set $first = round
	continue => Breakpoint 1, milestone
	print round - $first => = 4\n` + watchingBack + `
	reverse-continue => Breakpoint 1, milestone
	print round - $first => = 0\n
	print wide[round % 16] == round => = 0\n
	print mix(0) => = 1\n
	reverse-stepi => in work
	continue
	continue
	continue => Breakpoint 1, milestone
	print round - $first => = 8\n
	delete`

const watchingBack = `
	watch progress
	reverse-continue => Old value = \d+\s+New value
	print round - $first => = 3\n
	delete 2`

// eachRestriction runs a test as an ordinary user, and as in containers, whose policies refuse calls in two ways.
func eachRestriction(t *testing.T, program string, test func(r *run, contained bool)) {
	if os.Geteuid() != 0 {
		testenv.Unavailable(t, "only root can become another user")
	}
	shared, err := os.MkdirTemp("", "restricted") // t.TempDir is closed to others
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, os.RemoveAll(shared)) })
	testenv.Must(t, os.Chmod(shared, 0o755))
	testenv.Must(t, exec.Command("cp", testenv.Backstep(t), program, testenv.Compile(t, "testdata/contained.c"), shared).Run())
	setpriv, policy := testenv.Tool(t, "setpriv", "util-linux"), filepath.Join(shared, "contained")
	user := []string{setpriv, "--reuid=65534", "--regid=65534", "--clear-groups"}
	for name, wrapper := range map[string][]string{
		"user":              user,
		"root in container": {setpriv, "--bounding-set=-all,+dac_override,+kill,+setuid", policy, fmt.Sprint(int(unix.EPERM))},
		"user in container": append(slices.Clone(user), policy, fmt.Sprint(int(unix.ENOSYS))),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRun(t, filepath.Join(shared, filepath.Base(program)), 0)
			r.binary, r.wrapper = filepath.Join(shared, "backstep"), wrapper
			r.makeDirectories(filepath.Join(shared, name))
			test(r, slices.Contains(wrapper, policy))
		})
	}
}

func (r *run) connect(address string) *testenv.Debugger {
	gdb := testenv.StartGDB(r, testenv.GDB(r), r.program)
	gdb.Do("target remote "+address, "Remote debugging using")
	return gdb
}

func TestLaunchAndGoBackWhenRestricted(t *testing.T) {
	eachRestriction(t, compileBusy(t), func(r *run, contained bool) {
		gdb := r.connect(r.listen(r.target(false)))
		if contained != strings.Contains(r.backstep.Output(), "cannot disable address space randomization") {
			r.Error("the warning about randomization is wrong")
		}
		gdb.Script(thereAndBack + "\nkill")
		r.backstep.ExpectExit(0)
		r.expectNothingLeft()
	})
}

func TestAttachAndGoBackWhenRestricted(t *testing.T) {
	eachRestriction(t, compileBusy(t), func(r *run, _ bool) {
		r.connect(r.listen(r.target(true, "--attach"), "--record=full")).Script(thereAndBack + "\ndetach")
		r.backstep.ExpectExit(0)
		r.expectUnharmed()
		r.expectNothingLeft()
	})
}

func TestTraceWhenRestricted(t *testing.T) {
	eachRestriction(t, compileBusy(t), func(r *run, contained bool) {
		doctor := r.start(r.binary, "doctor")
		if doctor.Expect(`ptrace +yes`); contained {
			doctor.Expect(`perf +no .*\n?.*seccomp`)
		}
		r.backstep = r.start(append([]string{r.binary, "trace", "-b", "milestone", "--print", "round"}, r.target(true, "-p")...)...)
		if contained {
			r.backstep.Expect("engine ptrace")
		}
		r.backstep.Expect(`milestone.*round ?= ?\d+`)
		r.must(r.backstep.Signal(unix.SIGINT))
		r.eventually("backstep ends", r.backstep.Ended)
		r.expectUnharmed()
		r.expectNothingLeft()
	})
}

func TestRecordAndReplayWhenRestricted(t *testing.T) {
	eachRestriction(t, compileBusy(t), func(r *run, _ bool) {
		r.recordForAWhile()
		r.connect(r.listen([]string{"output"}, "replay")).Script(thereAndBack + "\nkill")
		r.backstep.ExpectExit(0)
		r.expectNothingLeft()
	})
}

func TestProgramThatClosesItsMemory(t *testing.T) {
	eachRestriction(t, testenv.Compile(t, "testdata/secretive.c"), func(r *run, _ bool) {
		r.connect(r.listen(r.target(false))).Script(`
			break milestone
			continue => recording has stopped.*CAP_SYS_PTRACE.*Breakpoint 1
			monitor record start => not dumpable
			print status => = 0
			continue => exited normally`)
	})
}

func TestGoBackOnDebiansKernel(t *testing.T) {
	t.Parallel()
	r := newRun(t, compileBusy(t, "-static", "-DWORDS=64"), 0)
	port := filepath.Join(t.TempDir(), "port")
	guest := testenv.StartCommand(t, testenv.Guest(t, "testdata/guest-init.sh", "unix:"+port+",server=on,wait=off", r.program))
	// For a step that meets a watchpoint, QEMU 7.2 raises a second trap inside the kernel's handler, which never gets out.
	script := strings.Replace(thereAndBack, watchingBack, "", 1)
	guest.Expect("(?s)Attached.*Detaching")
	guest.Expect("(?s)Attached.*Remote debugging using")
	r.connect(port).Script(script + "\ndetach")
	guest.Expect("(?s)it is well, and ends with 0.*Remote debugging using")
	r.connect(port).Script(script)
}

// Since Linux 7.1, read-only memory can be written only through a thread that lives.
func TestCodeIsWrittenAfterTheLeaderHasGone(t *testing.T) {
	program := testenv.Compile(t, "testdata/headless.c", "-pthread")
	for _, mode := range []string{"--record=off", "--record=full"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			r := newRun(t, program, 0)
			gdb := r.connect(r.listen(r.target(false), mode))
			gdb.Script(`
				break early
				continue => Breakpoint 1, early
				break late
				continue => Breakpoint 2, late
				print *(int *)&constant = 7 => = 7
				print *(int *)8 = 0 => Cannot access memory`)
			// On a kernel that forces every write, only that last refusal makes the stub look for another thread.
			survivor := gdb.Print("survivor_id")
			r.findTracer()
			held, _ := exec.Command("ls", "-l", fmt.Sprintf("/proc/%d/fd", r.tracer)).Output() // the next check fails
			if !strings.Contains(string(held), "/proc/"+survivor+"/mem") {
				t.Errorf("thread %s is not among %s", survivor, held)
			}
			gdb.Do("continue", "exited with code 07")
		})
	}
}
