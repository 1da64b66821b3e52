package stubtest

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/test/testenv"
)

// The programs of these scenarios exit with a status of 50 or more if they find themselves harmed.
var scripts = map[string]struct{ program, script string }{
	"BreakAfterVfork": {"vforks", `
		break mark
		continue => Detaching after vfork.*Breakpoint 1, mark
		print hits => = 1\b
		continue => exited normally`},
	"NextOverVfork": {"vforks", `
		tbreak vforks
		continue => vfork\(\)
		next => child == 0
		next => reap\(child\)
		continue => exited normally`},
	"FollowChild": {"forks", `
		set follow-fork-mode child
		break mark
		continue => Attaching after.*Breakpoint 1(\.\d)?, mark
		continue => Inferior 2 .* exited normally`},
	"KeepBoth": {"forks", `
		set detach-on-fork off
		set schedule-multiple on
		break mark
		continue => Thread 2.1 .*Breakpoint 1(\.\d)?, mark
		continue => Inferior 2 .* exited normally
		inferior 1
		continue => Thread 1(\.1)? .*Breakpoint 1(\.\d)?, mark
		continue => Inferior 1 .* exited normally`},
	"RangeStepWhileOthersFork": {"fork_while_busy", `
		tbreak busy thread 1
		continue => busy \(\)
		next => busy_then_done|done \(\)|main|in_threads
		continue => exited normally`},
	"LeaderExitsFirst": {"leader_exits", `
		break mark
		continue => Breakpoint 1, mark
		info threads => ^[^\n]*\n[^\n]*mark[^\n]*\n$
		continue => exited with code 011`},
	"ThreadExecs": {"thread_execs", `
		break done
		continue => is executing new program.*Breakpoint 1, done
		info threads => ^[^\n]*\n[^\n]*done[^\n]*\n$
		continue => exited normally`},
	"StepOverExit": {"threads_exit", `
		break *raw_call
		continue => Breakpoint 1,
		delete
		set scheduler-locking on
		stepi => No unwaited-for children left|Command aborted, thread exited
		thread 1
		set scheduler-locking off
		continue => exited normally`},
	"StepOverClone": {"clones", `
		break *raw_call
		continue => Breakpoint 1,
		continue => exited normally`},
	"ExitAmongHits": {"exit_among_hits", `
		break mark if hits < 0
		continue => exited with code 07`},
	"DetachAfterManyStops": {"threads_mark", `
		break mark
		continue => Breakpoint 1, mark
		continue => Breakpoint 1, mark
		print hits >= 0 => = 1
		detach => detached`},
	"VectorRegister": {"marks", `
		break mark
		continue => Breakpoint 1, mark
		set $xmm7.v4_int32 = {1, 2, 3, 4}
		stepi
		print $xmm7.v4_int32 => = \{1, 2, 3, 4\}`},
	"NoWatchSlotLeaks": {"stores", `
		tbreak mark
		continue => mark
		awatch -l *(int *)&cells[0]
		awatch -l *(int *)&cells[2]
		awatch -l *(int *)&cells[4]
		awatch -l *(int *)&cells[6]
		awatch counter
		continue => Could not insert|watchpoint 2
		delete 2-4
		continue => watchpoint 5
		continue => watchpoint 6: counter.*New value = 1`},
	"WatchBeyondTheRegisters": {"kernel_writes", `
		tbreak mark
		continue => mark
		watch -l *(char (*)[64])&buffer[4096]
		continue => Hardware watchpoint 2.*New value = "\\000\\002
		continue => New value = "\\000\\002x`},
	"CodeRewritten": {"jit", `
		tbreak mark
		continue => mark
		set breakpoint always-inserted on
		break *where
		continue => Breakpoint 2,
		continue => Breakpoint 2,
		ignore 2 1
		tbreak done
		continue => done
		delete
		continue => exited normally`},
	"CatchSyscall": {"asks_parent", `
		tbreak mark
		continue => mark
		catch syscall
		continue => call to syscall (getppid|110)
		continue => returned from syscall (getppid|110)
		delete
		continue => exited normally`},
}

func (f fixture) scenario(name string, settings ...string) (*testenv.Stub, *testenv.Debugger) {
	f.Helper()
	program := f.compile(scenariosSource)
	stub := f.stub("--once", program, name)
	return stub, f.connect(stub, program, settings...)
}

func TestScripts(t *testing.T) {
	for name, s := range scripts {
		t.Run(name, func(t *testing.T) {
			inEachSetup(t, func(f fixture) {
				stub, gdb := f.scenario(s.program)
				gdb.Script(s.script)
				gdb.Send("quit")
				stub.ExpectExit(0)
			})
		})
	}
}

func TestInterruptIsUnseen(t *testing.T) {
	inEachSetup(t, func(f fixture) {
		stub, gdb := f.scenario("blocks_interrupt")
		gdb.Script("tbreak done\ncontinue => done")
		gdb.Send("continue")
		f.awaitStatus(f.launched(stub), "blocks SIGINT", func(s procfs.Status) bool { return s.Blocked.Has(unix.SIGINT) })
		f.must(gdb.Signal(os.Interrupt))
		gdb.Expect("received signal SIGINT")
		gdb.Reply()
		gdb.Script("set var finish = 1\ncontinue => exited normally")
	})
}

func TestEpollGoesOnWaiting(t *testing.T) {
	inEachSetup(t, func(f fixture) {
		stub, gdb := f.scenario("polls")
		gdb.Script("tbreak epoll_wait\ncontinue => epoll_wait")
		for range 2 {
			gdb.Send("continue")
			f.awaitStatus(f.launched(stub), "waits", asleep)
			f.must(gdb.Signal(os.Interrupt))
			gdb.Expect("received signal SIGINT")
			gdb.Reply()
		}
		stub.Send("")
		gdb.Do("continue", "exited normally")
	})
}

func TestSignalDuringStep(t *testing.T) {
	inEachSetup(t, func(f fixture) {
		stub, gdb := f.scenario("threads_signal")
		gdb.Script(`
			tbreak signal_self
			continue => signal_self
			set scheduler-locking on
			continue => received signal SIGUSR1
			stepi => count_atomically
			set scheduler-locking off
			handle SIGUSR1 nostop noprint
			continue => exited normally`)
		stub.Expect("exited with status 0")
	})
}

func TestNonStop(t *testing.T) {
	inEachSetup(t, func(f fixture) {
		_, gdb := f.scenario("threads_spin", "set non-stop on", "set print thread-events off")
		gdb.Script("tbreak nothing\ncontinue => nothing")
		gdb.Do("info threads", `(\(running\).*){4}`)
		before := gdb.Print("hits")
		testenv.Eventually(f, "the others make progress", func() bool { return gdb.Print("hits") != before })
		gdb.Do("interrupt -a")
		testenv.Eventually(f, "all have stopped", func() bool { return !strings.Contains(gdb.Do("info threads"), "running") })
		gdb.Script("set var finish = 1")
		gdb.Send("continue -a")
		gdb.Expect("exited normally")
	})
}

// gdb 13 gives up such a step, with any server.
func TestOthersResumeAfterAStepOverExit(t *testing.T) {
	f := plain(t)
	f.gdb = testenv.GDB18
	_, gdb := f.scenario("threads_exit")
	gdb.Script("break *raw_call\nignore 1 10\ncontinue => exited normally\ninfo breakpoints => hit 4 times")
}

// Stepping off the breakpoint happens in a scratch pad, and the new thread must not start there.
func TestDisplacedStepOverClone(t *testing.T) {
	f := plain(t)
	f.gdb = testenv.GDB18
	_, gdb := f.scenario("clones", "set non-stop on")
	gdb.Script("break *raw_call\ncontinue => Breakpoint 1,")
	gdb.Send("continue")
	gdb.Expect("exited normally")
}

var stoppedThread = regexp.MustCompile(`thread:p([0-9a-f]+)\.([0-9a-f]+);`)

func TestDetachOneOfTwoWithStopsQueued(t *testing.T) {
	f := plain(t)
	program := f.compile(scenariosSource)
	client := f.dial(f.stub("--once --multi"), "multiprocess+;swbreak+")
	mark := f.address(program, "mark")
	var pids [2]string
	for i := range pids {
		pids[i] = client.Expect(fmt.Sprintf("vRun;%x;%x", program, "threads_mark"), ".*"+stoppedThread.String())[1]
		client.OK("Z0," + mark + ",1")
	}
	client.OK("QNonStop:1")
	client.OK("vCont;c")
	seen := map[string]bool{}
	note := func(stop string) {
		if match := stoppedThread.FindStringSubmatch(stop); match[1] == pids[1] {
			seen[match[2]] = true
		}
	}
	note(client.Notification())
	client.OK("D;" + pids[0])
	for {
		for reply := client.Ask("vStopped"); reply != "OK"; reply = client.Ask("vStopped") {
			note(reply)
		}
		if len(seen) == 4 {
			break
		}
		note(client.Notification())
	}
	client.OK("Hgp" + pids[1] + ".0")
	client.OK("z0," + mark + ",1")
	client.OK("vCont;c")
	if got, want := client.Notification(), "Stop:W00;process:"+pids[1]; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
