//go:build amd64

package target_test

import (
	"encoding/binary"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debugger/target"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/inferiortest"
	"github.com/backstep-dev/backstep/test/testenv"
)

// gdb's numbers for x86-64 registers.
const rax, rsp, rip = 0, 7, 16

// client does to a target, with testdata/counter.c in it, what gdbstub would.
type client struct {
	*inferiortest.Driver
	target  *target.Target
	thread  gdbstub.Thread
	symbols map[string]arch.Range
}

func debug(t *testing.T, mode target.RecordMode, body func(*client)) {
	program := testenv.Compile(t, "testdata/counter.c", "-no-pie")
	symbols, err := testenv.Symbols(program)
	testenv.Must(t, err)
	inferiortest.Drive(t, func(d *inferiortest.Driver) {
		var config target.Config
		config.Mode, config.History = mode, 64<<20
		c := &client{Driver: d, symbols: symbols}
		c.target, err = target.Open(d.Tracer, config)
		d.Must(err)
		defer func() { d.Must(c.target.Close()) }()
		d.Must(c.target.Abilities().Events.SetEventPolicy(gdbstub.EventPolicy{Pass: []unix.Signal{unix.SIGCHLD}}))
		pid, err := c.target.Launch(gdbstub.Program{Path: program})
		d.Must(err)
		d.KillAfter(time.Minute, ptrace.TID(pid))
		c.thread = gdbstub.Thread{PID: pid, TID: pid}
		body(c)
	})
}

func inBothModes(t *testing.T, body func(*client)) {
	for _, mode := range []target.RecordMode{target.RecordOff, target.RecordFull} {
		t.Run(string(mode), func(t *testing.T) { debug(t, mode, body) })
	}
}

func (c *client) addr(name string) arch.Addr { return c.symbols[name].Start }

func (c *client) wait(want gdbstub.Reason) gdbstub.Stop {
	for {
		stop, ok, err := c.target.Wait()
		c.Must(err)
		if ok && stop.Reason != gdbstub.Remark {
			c.Require(stop.Reason == want, "got %+v, want reason %d", stop, want)
			c.Must(c.target.Pause())
			return stop
		}
	}
}

func (c *client) resume(want gdbstub.Reason) gdbstub.Stop {
	c.Must(c.target.Resume(map[gdbstub.Thread]gdbstub.Action{c.thread: {}}))
	return c.wait(want)
}

func (c *client) setBreakpoint(addr arch.Addr) {
	c.Must(c.target.Abilities().Breakpoints.SetBreakpoint(c.thread.PID, gdbstub.Breakpoint{Addr: addr}))
}

func (c *client) clearBreakpoint(addr arch.Addr) {
	c.Must(c.target.Abilities().Breakpoints.ClearBreakpoint(c.thread.PID, addr, false))
}

func (c *client) runTo(addr arch.Addr) {
	c.setBreakpoint(addr)
	c.resume(gdbstub.HitBreakpoint)
	c.clearBreakpoint(addr)
}

func (c *client) backTo(addr arch.Addr) {
	c.setBreakpoint(addr)
	c.Must(c.target.Reverse(c.thread, false, false))
	c.wait(gdbstub.HitBreakpoint)
	c.clearBreakpoint(addr)
}

func bytesOf(word arch.Addr) []byte { return binary.LittleEndian.AppendUint64(nil, uint64(word)) }

func (c *client) word(addr arch.Addr) uint64 {
	data := make([]byte, 8)
	_, err := c.target.ReadMemory(c.thread.PID, addr, data)
	c.Must(err)
	return arch.Word(data)
}

func (c *client) expectCount(want uint64) {
	c.T.Helper()
	got := c.word(c.addr("count"))
	c.Require(got == want, "count is %d, want %d", got, want)
}

func (c *client) register(number int) arch.Addr {
	value, err := c.target.ReadRegisters(c.thread, []int{number})
	c.Must(err)
	return arch.Addr(arch.Word(value))
}

func (c *client) monitor(name string, args ...string) (string, error) {
	commands := c.target.Abilities().Monitor
	i := slices.IndexFunc(commands, func(m gdbstub.MonitorCommand) bool { return m.Name == name })
	c.Require(i >= 0, "there is no monitor command %q", name)
	var out strings.Builder
	err := commands[i].Run(&out, c.thread, args)
	return out.String(), err
}

func (c *client) expectMonitor(pattern, name string, args ...string) {
	c.T.Helper()
	text, err := c.monitor(name, args...)
	c.Require(err == nil && regexp.MustCompile(pattern).MatchString(text), "monitor %s gave %q, %v; want %s", name, text, err, pattern)
}

// startCall sets up a call as gdb does. It returns where that returns to, and the function that restores the thread.
func (c *client) startCall(function string) (back arch.Addr, restore func()) {
	all := c.target.Description(c.thread.PID).All
	saved, err := c.target.ReadRegisters(c.thread, all)
	c.Must(err)
	const redZone = 128
	back = (c.register(rsp)-redZone)&^15 - 1
	slot := back - 23
	c.Must(c.target.WriteMemory(c.thread.PID, back, []byte{0xcc}))
	c.Must(c.target.WriteMemory(c.thread.PID, slot, bytesOf(back)))
	c.Must(c.target.WriteRegisters(c.thread, []int{rsp, rip}, slices.Concat(bytesOf(slot), bytesOf(c.addr(function)))))
	return back, func() { c.Must(c.target.WriteRegisters(c.thread, all, saved)) }
}

func TestIgnoredHitsPass(t *testing.T) {
	inBothModes(t, func(c *client) {
		c.setBreakpoint(c.addr("bump"))
		c.expectMonitor("next 6 hits", "ignore", "6", c.addr("bump").String())
		c.resume(gdbstub.HitBreakpoint)
		c.expectCount(6)
		c.expectMonitor("No hits", "ignore")
	})
}

func TestBreakpointsOutliveAChangeOfEngine(t *testing.T) {
	debug(t, target.RecordFull, func(c *client) {
		c.setBreakpoint(c.addr("done"))
		c.expectMonitor("history is gone", "record stop")
		_, err := c.monitor("history")
		c.Require(err != nil, "there is a history after `record stop`")
		c.runTo(c.addr("bump"))
		c.expectMonitor("from here on", "record start")
		c.resume(gdbstub.HitBreakpoint)
		c.expectCount(10)
		c.expectMonitor("position", "goto", "begin")
		c.expectCount(0)
	})
}

func TestBookmarks(t *testing.T) {
	debug(t, target.RecordFull, func(c *client) {
		c.runTo(c.addr("done"))
		c.backTo(c.addr("bump"))
		c.expectMonitor("bookmark last at", "bookmark", "last")
		c.expectMonitor(`\(the present\)`, "goto", "end")
		c.expectCount(10)
		c.expectMonitor("time .* to ", "goto", "last")
		c.expectCount(9)
		_, err := c.monitor("bookmark", "end")
		c.Require(err != nil, "a bookmark can be named `end`")
	})
}

func TestCallInThePastLeavesNoTrace(t *testing.T) {
	debug(t, target.RecordFull, func(c *client) {
		c.runTo(c.addr("done"))
		c.backTo(c.addr("bump"))
		back, restore := c.startCall("bump")
		c.runTo(back)
		c.expectCount(10)
		restore()
		c.expectCount(9)
	})
}

func TestPastIsReadOnlyOutsideACall(t *testing.T) {
	debug(t, target.RecordFull, func(c *client) {
		c.runTo(c.addr("done"))
		c.backTo(c.addr("bump"))
		_, err := c.target.Abilities().Inspector.Siginfo(c.thread) // as for `print $_siginfo`
		c.Must(err)
		c.Require(c.target.WriteRegisters(c.thread, []int{rax}, bytesOf(12345)) != nil, "a register of the past was changed")
		c.Require(c.target.WriteMemory(c.thread.PID, c.register(rsp)-512, bytesOf(1)) != nil, "memory of the past was changed")
		c.Require(c.target.WriteMemory(c.thread.PID, c.register(rsp)-1, []byte{0xcc}) != nil, "a local in the red zone was changed")
	})
}

func TestCallInThePastEndsWithItsClient(t *testing.T) {
	debug(t, target.RecordFull, func(c *client) {
		c.runTo(c.addr("done"))
		c.backTo(c.addr("bump"))
		back, _ := c.startCall("bump")
		c.runTo(back)
		c.target.ClientLeft()
		c.expectCount(9)
		c.Require(c.register(rip) == c.addr("bump"), "the thread is at %v", c.register(rip))
	})
}

// lldb restores the registers that it saved, even if it could not start the call.
func TestCallInThePastThatNeverRanLeavesNoTrace(t *testing.T) {
	debug(t, target.RecordFull, func(c *client) {
		c.runTo(c.addr("done"))
		c.backTo(c.addr("bump"))
		all := c.target.Description(c.thread.PID).All
		saved, err := c.target.ReadRegisters(c.thread, all)
		c.Must(err)
		c.target.Abilities().BeforeCall(c.thread)
		c.Must(c.target.WriteRegisters(c.thread, []int{rax}, bytesOf(12345)))
		c.Must(c.target.WriteMemory(c.thread.PID, c.addr("count"), bytesOf(77)))
		c.Must(c.target.WriteRegisters(c.thread, all, saved))
		c.expectCount(9)
	})
}

func TestGoingBackPassesOverACall(t *testing.T) {
	debug(t, target.RecordFull, func(c *client) {
		c.runTo(c.addr("done"))
		back, restore := c.startCall("bump")
		c.runTo(back)
		restore()
		c.expectCount(11)
		c.backTo(c.addr("bump"))
		c.expectCount(9)
	})
}

func TestCallThatWasNeverStartedIsUndone(t *testing.T) {
	inBothModes(t, func(c *client) {
		c.runTo(c.addr("done"))
		c.startCall("bump")
		c.target.ClientLeft()
		c.Require(c.register(rip) == c.addr("done"), "the thread is at %v", c.register(rip))
	})
}

func TestChildInheritsCatchpoints(t *testing.T) {
	inBothModes(t, func(c *client) {
		c.Must(c.target.Abilities().Events.CatchSyscalls(c.thread.PID, func(n int) bool { return n == unix.SYS_GETPPID }))
		parent := c.thread
		c.thread = c.resume(gdbstub.Forked).Child
		c.Require(slices.Equal(c.target.Processes(), []gdbstub.ID{c.thread.PID, parent.PID}), "the processes are %v", c.target.Processes())
		c.Require(c.resume(gdbstub.SyscallEntry).Syscall == unix.SYS_GETPPID, "the child stopped at another call")
		c.Must(c.target.Detach(c.thread.PID))
		c.thread = parent
		c.Require(c.resume(gdbstub.Exited).Code == 10, "the parent ended with another status")
	})
}

func TestLibrariesAndThreadLocals(t *testing.T) {
	inBothModes(t, func(c *client) {
		c.runTo(c.addr("done"))
		namespaces, err := c.target.Abilities().Inspector.Libraries(c.thread.PID)
		c.Must(err)
		isLibc := func(l gdbstub.Library) bool { return strings.HasSuffix(l.Name, "/libc.so.6") }
		c.Require(len(namespaces) == 1 && slices.ContainsFunc(namespaces[0].Libraries, isLibc), "the libraries are %+v", namespaces)
		block, err := c.target.Abilities().Locals.LocalStorage(c.thread, 0)
		c.Must(err)
		c.Require(c.word(block) == 7, "the thread-local variable holds %d", c.word(block))
	})
}

// In non-stop mode, a pause that nothing reports would leave the other threads stopped for good.
func TestGoingBackWithNoHistoryStopsNothing(t *testing.T) {
	debug(t, target.RecordOff, func(c *client) {
		c.Must(c.target.Resume(map[gdbstub.Thread]gdbstub.Action{c.thread: {}}))
		c.Must(c.target.Reverse(c.thread, true, true))
		stop, _, err := c.target.Poll()
		c.Require(err == nil && stop.Reason == gdbstub.HistoryBegin, "got %+v, %v", stop, err)
		c.Require(c.target.Running(c.thread), "the process was paused")
	})
}
