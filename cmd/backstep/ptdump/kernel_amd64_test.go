package ptdump

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/test/pttest"
)

// A scope says which steps of the guest a trace has.
type scope struct {
	perCPU bool
	traced func(i int) bool
}

func scopesOf(run *pttest.GuestRun) map[string]scope {
	// The kernel stops and starts a thread's PT event where it does this software one.
	ours, on := make([]bool, len(run.Steps)), true
	for i := range run.Steps {
		if name, entry := run.Name(i); entry && (name == "perf_swevent_del" || name == "perf_swevent_add") {
			on = name == "perf_swevent_add"
		}
		ours[i] = on
	}
	inKernel := func(i int) bool { return run.Steps[i].Addr.InKernel() }
	return map[string]scope{
		"CPU":         {true, func(int) bool { return true }},
		"kernel only": {true, inKernel},
		"thread":      {false, func(i int) bool { return ours[i] }},
		"user only":   {false, func(i int) bool { return ours[i] && !inKernel(i) }},
	}
}

// guestFile returns the perf.data of a trace, with the kernel's code and names in it.
func guestFile(run *pttest.GuestRun, trace []byte, perCPU bool) *perfdata.File {
	file := (&pttest.Run{Image: run.Image}).File(trace)
	file.Clock.Mult, file.Kallsyms = 1, run.Kallsyms
	if !perCPU {
		return file
	}
	file.Streams[0] = perfdata.Stream{PID: perfdata.Any, TID: perfdata.Any, Pieces: [][]byte{trace}}
	file.Switches = []perfdata.Switch{{Stamp: perfdata.Stamp{Time: 1, PID: pttest.PID, TID: pttest.PID}}}
	recorded := 0 // the step at which the kernel last wrote a switch record
	for i := 1; i < len(run.Steps); i++ {
		if name, entry := run.Name(i); entry && name == "perf_event_switch_output" {
			recorded = i
		}
		if task := run.Steps[i].Task; task != run.Steps[i-1].Task {
			file.Switches = append(file.Switches, perfdata.Switch{Stamp: perfdata.Stamp{Time: run.Time(recorded), PID: task, TID: task}})
			file.Tasks = append(file.Tasks, perfdata.Task{Stamp: perfdata.Stamp{Time: 2, PID: task, TID: task}, Parent: pttest.PID})
		}
	}
	return file
}

// A call is a line of --calls.
type call struct {
	tid  perfdata.ID
	path []string // its callers, and then itself
}

func (c call) String() string { return strings.Join(c.path, " ") }

func parseCalls(text string) (calls []call) {
	paths := map[perfdata.ID][]string{}
	for _, line := range regexp.MustCompile(`(?m)^ *[\d.]+ +(\d+) +\S+  ( *)(\S+)$`).FindAllStringSubmatch(text, -1) {
		tid := perfdata.ID(pttest.Must(strconv.Atoi(line[1])))
		paths[tid] = append(slices.Clip(paths[tid][:len(line[2])/2]), line[3])
		calls = append(calls, call{tid, paths[tid]})
	}
	return calls
}

var notAFrame = regexp.MustCompile(`^__x86_indirect_|_return_thunk$|^__SCT__|\.cold$`)

// systemCallsByStackPointer lists the functions that the program's system calls entered, as paths from
// do_syscall_64, without interrupts. It does not follow returns: a frame ends when its return address is popped.
func systemCallsByStackPointer(run *pttest.GuestRun) (paths []string) {
	const stackSize = 16 << 10
	var names []string
	var entrySPs []arch.Addr
	var resume *pttest.GuestStep
	for i, step := range run.Steps {
		if step.Task != pttest.PID || resume != nil && (step.Addr != resume.Addr || step.SP != resume.SP) {
			continue
		}
		resume = nil
		if step.Interrupted {
			resume = &step
			continue
		}
		name, entry := run.Name(i)
		entry = entry && !run.RanOn(i) && !notAFrame.MatchString(name)
		for n := len(names); n > 0 && step.SP/stackSize == entrySPs[n-1]/stackSize; n-- {
			if step.SP < entrySPs[n-1] || step.SP == entrySPs[n-1] && !entry {
				break
			}
			names, entrySPs = names[:n-1], entrySPs[:n-1]
		}
		if entry && (len(names) > 0 || name == "do_syscall_64") {
			names, entrySPs = append(names, name), append(entrySPs, step.SP)
			paths = append(paths, strings.Join(names, " "))
		}
	}
	return paths
}

func systemCallsOf(calls []call) (paths []string) {
	isHandler := func(name string) bool { return strings.HasPrefix(name, "asm_") || name == "irq_entries_start" }
	for _, c := range calls {
		if root := slices.Index(c.path, "do_syscall_64"); c.tid == pttest.PID && root >= 0 && !slices.ContainsFunc(c.path[root:], isHandler) {
			paths = append(paths, strings.Join(c.path[root:], " "))
		}
	}
	return paths
}

func wantCall(t *testing.T, calls []call, pattern string) call {
	t.Helper()
	matches := regexp.MustCompile("^" + pattern + "$").MatchString
	i := slices.IndexFunc(calls, func(c call) bool { return matches(c.String()) })
	if i < 0 {
		t.Fatalf("no call has the path %s", pattern)
	}
	return calls[i]
}

func callsFrom(calls []call, caller string) (names []string) {
	for _, c := range calls {
		if last := len(c.path) - 1; strings.Join(c.path[:last], " ") == caller {
			names = append(names, c.path[last])
		}
	}
	return names
}

func TestRealKernel(t *testing.T) {
	libipt := pttest.NewLibipt(t)
	run := pttest.StepGuest(t)
	kcore := run.Image.Kcore()
	listings, calls := map[string]string{}, map[string][]call{}
	for name, scope := range scopesOf(run) {
		trace, stepped := run.Encode(&pt.Encoder{PSBPeriod: 256}, scope.traced)
		t.Logf("%s: %d instructions in %d bytes", name, len(stepped), len(trace))
		path := saveWithKcore(t, guestFile(run, trace, scope.perCPU), kcore, run.Kallsyms)
		listings[name] = showAs(Instructions, Options{Path: path})
		calls[name] = parseCalls(showAs(Calls, Options{Path: path}))
		pttest.SameAddrs(t, name, addresses(listings[name]), stepped)
		// libipt binds SYSRET's TIP.PGD to the MOV CR3 before it, though that has had its PIP, and so ends too soon.
		if name != "kernel only" {
			pttest.SameAddrs(t, name+", by libipt", pttest.AtMost(len(stepped)+1, libipt.Addrs(trace, run.Image)), stepped)
		}

		trace, _ = run.Encode(&pt.Encoder{KeepCalls: true, DeferTIPs: true, LongTNTs: true}, scope.traced)
		path = pttest.Save(t, guestFile(run, trace, scope.perCPU))
		pttest.SameAddrs(t, name+", most compressed", addresses(showAs(Instructions, Options{Path: path})), stepped)
	}

	t.Run("the path has what the kernel patches", func(t *testing.T) {
		for what, pattern := range map[string]string{
			"a retpoline": ` __x86_indirect_thunk_r\w+\+`, "a return thunk": `_return_thunk `, "an alternative": ` stac\n`,
			"a static key": ` trace_event_raw_event_sched_switch `, "a static call": ` __SCT__|__cond_resched `, "a module": ` brd_submit_bio `,
			"a switch of page tables": `PIP cr3=`, "an interrupt in a retpoline": ` __x86_indirect_thunk.*\n#.* diverted `,
		} {
			if !regexp.MustCompile(pattern).MatchString(listings["CPU"]) {
				t.Errorf("the listing lacks %s", what)
			}
		}
	})
	t.Run("one tree from the program into the kernel", func(t *testing.T) {
		const write = `main work write entry_SYSCALL_64 do_syscall_64 .*vfs_write `
		for _, name := range []string{"CPU", "thread"} {
			wantCall(t, calls[name], `main work asm_exc_page_fault exc_page_fault .*handle_mm_fault`)
			wantCall(t, calls[name], write+`.*submit_bio.* brd_submit_bio`)
			wantCall(t, calls[name], write+`pipe_write .*asm_exc_page_fault .*handle_mm_fault`)
			wantCall(t, calls[name], `main work read entry_SYSCALL_64 do_syscall_64 .*pipe_read schedule __schedule finish_task_switch\S*`)
			wantCall(t, calls[name], `main work kill on_signal`)
			if got := fmt.Sprint(callsFrom(calls[name], "main work")); got != "[asm_exc_page_fault write check write check read check kill check]" {
				t.Errorf("%s: work calls %s", name, got)
			}
			if i := slices.IndexFunc(calls[name], func(c call) bool { return notAFrame.MatchString(c.path[len(c.path)-1]) }); i >= 0 {
				t.Errorf("%s: the tree has %v", name, calls[name][i])
			}
		}
		if child := wantCall(t, calls["CPU"], `echo write entry_SYSCALL_64 do_syscall_64 .*pipe_write`); child.tid == pttest.PID {
			t.Error("the child's calls are given to its parent")
		}
		wantCall(t, calls["kernel only"], `entry_SYSCALL_64 do_syscall_64 \S+ (\S+ )?vfs_read pipe_read schedule`)
		if got := fmt.Sprint(callsFrom(calls["user only"], "main work")); got != "[write check write check read check kill check]" {
			t.Errorf("user only: work calls %s", got)
		}
	})
	t.Run("every call is where the stack pointer has it", func(t *testing.T) {
		want := systemCallsByStackPointer(run)
		for _, name := range []string{"CPU", "kernel only"} {
			got := systemCallsOf(calls[name])
			for i := range min(len(got), len(want)) {
				if got[i] != want[i] {
					t.Fatalf("%s: call %d is\n%s, want\n%s", name, i, got[i], want[i])
				}
			}
			t.Logf("%s: %d calls", name, len(got))
			if len(got) != len(want) || len(want) == 0 {
				t.Errorf("want %d", len(want))
			}
		}
	})
}
