package armtest

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/armguest"
)

const conventionsStatus = 7

func TestTraceEngines(t *testing.T) {
	// What each engine says if it refuses. QEMU's 32-bit processors cannot step past a perf breakpoint.
	refusals := map[string]string{
		"compat -mthumb uprobe": "no uprobes for 32-bit", "armhf -mthumb uprobe": "Thumb code, which a uprobe would corrupt",
		"armhf -mthumb hwbp": "saw 1 of 3 hits", "armhf -marm hwbp": "saw 1 of 3 hits",
	}
	builds := map[string][]string{"arm64": {"-mbranch-protection=standard"}, "compat": {"-mthumb"}, "armhf": {"-mthumb", "-marm"}}
	engines := map[string][]string{
		"-mbranch-protection=standard": {"uprobe", "hwbp", "ptrace"},
		"-mthumb":                      cases(2, "uprobe", "hwbp", "ptrace"),
		"-marm":                        cases(1, "uprobe", "hwbp", "ptrace"),
	}
	const getppid = "syscalls:sys_enter_getppid"
	armguest.Each(t, tracedKinds, func(t *testing.T, guest armguest.Guest) {
		for _, flag := range builds[guest.Name] {
			program := buildFor(t, guest, "conventions.c", "-O2 "+flag)
			for _, engine := range engines[flag] {
				t.Run(flag+" "+engine, func(t *testing.T) {
					status, events, messages := traceIn(t, guest, "--engine "+engine+" -b add -b add%return --if 'b == 10' -k sys_enter_getppid --stack"+printOptions("a $retval")+" "+program)
					if refusal := refusals[guest.Name+" "+flag+" "+engine]; refusal != "" {
						if status != 1 || !strings.Contains(messages, refusal) {
							t.Errorf("got status %d and %q, want %q", status, messages, refusal)
						}
						return
					}
					if status != conventionsStatus || len(events) == 0 || events[0].Engine != engine {
						t.Fatalf("got status %d and %+v\n%s", status, events, messages)
					}
					expectStack(t, events[0], "add main")
					expectEvents(t, events, "$retval", "add", "add%return 10", getppid, "add", "add%return 11", getppid, "add", "add%return 12", getppid)
				})
			}
		}
	})
}

func TestCallingConventions(t *testing.T) {
	const values = "a b c d e f g h v q a5 a9 last $retval"
	var locations string
	for function := range strings.FieldsSeq("wide mixed halve variadic extended many") {
		locations += " -b " + function
	}
	var returns string
	for function := range strings.FieldsSeq("wide mixed halve variadic extended many forward either") {
		returns += " -b " + function + "%return"
	}
	builds := map[string][]string{"arm64": cases(1, "-O2", "-O0"), "compat": cases(0, "-O2"), "armhf": cases(1, "-O0", "-O2 -marm")}
	armguest.Each(t, tracedKinds, func(t *testing.T, guest armguest.Guest) {
		for _, flags := range builds[guest.Name] {
			t.Run(flags, func(t *testing.T) {
				program := buildFor(t, guest, "conventions.c", flags)
				events := mustTrace(t, guest, conventionsStatus, locations+returns+printOptions(values+" per_thread $arg9")+" "+program)
				isReturn := func(e traceEvent) bool { return strings.HasSuffix(e.Name, "%return") }
				calls := slices.DeleteFunc(slices.Clone(events), isReturn)
				expectEvents(t, calls, values, "wide 1 5000000000 -3 -7000000000", "mixed 0.5 1.25 2", "halve 5", "variadic 1.5", "extended -1.5", "many 5 9 10")
				expectEvents(t, calls[len(calls)-1:], "per_thread", "many 41")
				expectEvents(t, slices.DeleteFunc(events, func(e traceEvent) bool { return !isReturn(e) }), "$retval",
					"wide%return -2000000002", "mixed%return 3.75", "halve%return 2.5", "variadic%return 3", "extended%return -4.5", "many%return 25",
					"forward%return 21", "either%return 305419897")
			})
		}
	})
}

func TestResultsByValue(t *testing.T) {
	const inMemory = `"<returned in memory, at an address that ARM does not hand back>"`
	armguest.Each(t, []armguest.Kind{armguest.ARM64, armguest.ARMHF}, func(t *testing.T, guest armguest.Guest) {
		ints, mixed := `{"a":1,"b":2,"c":3}`, `{"x":1.5,"n":1}`
		if guest.Name != "arm64" {
			ints, mixed = inMemory, inMemory
		}
		locations, want := "--print '$retval' --print errno", []string{}
		for _, row := range [][2]string{
			{"tiny", `{"a":1,"b":2}`}, {"ints", ints}, {"mixed", mixed}, {"floats", `{"u":1,"v":[2.5,3.5]}`}, {"doubles", `{"u":1,"v":2,"w":3,"x":4}`},
			{"wide", `{"x":1.25}`}, {"either", `{"f":0,"n":0}`}, {"big", inMemory}, {"complex_float", `{"real":1,"imag":2}`}, {"vector", "[1,2,3,4]"},
		} {
			name := "give_" + row[0] + "%return"
			locations, want = locations+" -b "+name, append(want, name+" "+row[1]+" 0")
		}
		program := buildFor(t, guest, "../../../trace/testdata/results.c", "-O2")
		expectEvents(t, mustTrace(t, guest, 0, locations+" "+program), "$retval errno", want...)
	})
}

// A breakpoint on a literal would change the result, and one of the wrong instruction set would crash.
func TestRangesPassOverData(t *testing.T) {
	guest := armguest.ARMHF.Guest(t)
	t.Parallel()
	for _, flags := range cases(1, "-O2 -s -rdynamic", "-O2 -mcpu=arm1176jzf-s -mfpu=vfp -marm") {
		t.Run(flags, func(t *testing.T) {
			program := buildFor(t, guest, "conventions.c", flags)
			events := mustTrace(t, guest, conventionsStatus, "-b either/100 -b many -b main/1000 -b strlen -k sys_enter_pread64"+printOptions("$arg5 $arg9")+" "+program)
			expectEvents(t, slices.DeleteFunc(slices.Clone(events), func(e traceEvent) bool { return e.Name != "many" }), "$arg5 $arg9", "many 5 9")
			expectEvents(t, slices.DeleteFunc(events, func(e traceEvent) bool { return e.Fields == nil }), "count", "syscalls:sys_enter_pread64 7")
		})
	}
}

// A trap between an exclusive load and its store makes the store fail, every time.
func TestTraceInAtomicSequence(t *testing.T) {
	armguest.Each(t, cases(1, armguest.ARMHF, armguest.A72), func(t *testing.T, guest armguest.Guest) {
		flags := map[bool]string{false: "-O2 -mno-outline-atomics", true: "-O2 -marm"}[guest.Is32Bit()]
		events := mustTrace(t, guest, conventionsStatus, "-b increment/100 -b increment%return --print '$retval' "+buildFor(t, guest, "conventions.c", flags))
		expectEvents(t, slices.DeleteFunc(events, func(e traceEvent) bool { return e.Name != "increment%return" }), "$retval", "increment%return 1", "increment%return 2")
	})
}

// So does a perf watchpoint on what the sequence stores.
func TestSampledWatchOfAtomic(t *testing.T) {
	armguest.Each(t, cases(1, armguest.A72, armguest.Compat), func(t *testing.T, guest armguest.Guest) {
		flags := map[bool]string{false: "-O2 -mno-outline-atomics", true: "-O2"}[guest.Is32Bit()]
		events := mustTrace(t, guest, conventionsStatus, "--engine hwbp -w counter -w shared -b increment "+buildFor(t, guest, "conventions.c", flags))
		expectEvents(t, events, "shared", "counter", "counter", "counter", "increment", "shared 1", "increment", "shared 2")
		if first, last := events[0].Engine, events[len(events)-1].Engine; first != "hwbp" || last != "ptrace" {
			t.Errorf("the engine went from %s to %s", first, last)
		}
	})
}

func TestTraceWatches(t *testing.T) {
	armguest.Each(t, cases(1, armguest.ARMHF, armguest.ARM64, armguest.Compat), func(t *testing.T, guest armguest.Guest) {
		events := mustTrace(t, guest, conventionsStatus, "-w counter "+buildFor(t, guest, "conventions.c", "-O2"))
		expectEvents(t, events, "counter", "counter 10", "counter 11", "counter 12")
		if events[0].Function != "main" {
			t.Errorf("written in %q", events[0].Function)
		}
	})
}

func TestKernelEvents(t *testing.T) {
	armguest.Each(t, cases(2, armguest.Compat, armguest.ARMHF, armguest.ARM64), func(t *testing.T, guest armguest.Guest) {
		program := buildFor(t, guest, "conventions.c", "-O2")
		events := mustTrace(t, guest, conventionsStatus, "-k 'sys_enter_pread64 if count == 7' -k 'sys_enter_getppid if __syscall_nr < 0' -k sys_exit_pread64 -k sched_process_exit "+program)
		position := "5000000000"
		if guest.Kind == armguest.ARMHF { // whose kernel records the unused register before the pair
			position = `"<unavailable>"`
		}
		expectEvents(t, events, "count pos ret", "syscalls:sys_enter_pread64 7 "+position, "syscalls:sys_exit_pread64 -9", "sched:sched_process_exit")
		if text := events[len(events)-1].Text; !regexp.MustCompile(`^comm=conventions pid=\d+ prio=120$`).MatchString(text) {
			t.Errorf("the exit reads %q", text)
		}
	})
}

// The function tracers patch the kernel, which takes an emulator some seconds.
func TestKernelFunctions(t *testing.T) {
	armguest.Each(t, cases(0, armguest.A72, armguest.ARMHF), func(t *testing.T, guest armguest.Guest) {
		function := map[bool]string{false: "ksys_pread64", true: "sys_pread64"}[guest.Is32Bit()]
		events := mustTrace(t, guest, conventionsStatus, "-b halve -k function:"+function+" -k function:force_sig_fault "+buildFor(t, guest, "conventions.c", "-O2"))
		expectEvents(t, events, "", "halve", function)
	})
}

func TestKernelGraph(t *testing.T) {
	armguest.Each(t, cases(0, armguest.A72, armguest.ARMHF), func(t *testing.T, guest armguest.Guest) {
		events := mustTrace(t, guest, 0, "-b write -b write%return --graph vfs_write /bin/cat /etc/hosts")
		if len(events) < 6 {
			t.Fatalf("got %+v, want the calls below vfs_write too", events)
		}
		expectEvents(t, slices.Concat(events[:2], events[len(events)-2:]), "", "write", "vfs_write", "vfs_write", "write%return")
	})
}

// The process is attached to in a read, which must go on, as it must after the trace.
func TestTraceAttaches(t *testing.T) {
	armguest.Each(t, cases(1, armguest.ARMHF, armguest.A72, armguest.Compat), func(t *testing.T, guest armguest.Guest) {
		cat := guest.Start(t, `sh -c 'echo pid $$; exec `+guest.Bin+`/cat'`)
		pid := cat.Expect(`pid (\d+)\n`)[1]
		cat.Send("before")
		cat.Expect("before")
		trace := guest.Start(t, guest.Backstep(t)+" trace -p "+pid+" -b write --print '$arg3' -k sys_enter_write --stack")
		trace.Expect("engine")
		cat.Send("traced")
		cat.Expect("traced")
		trace.Expect(`(?s) write +\$arg3=7\n.*__libc_start_main.*sys_enter_write .*count=7\n.*__libc_start_main`)
		guest.Must(t, "kill -INT $(sed -n 's/TracerPid://p' /proc/"+pid+"/status)")
		trace.Expect(`\[exit 0\]`)
		cat.Send("after")
		cat.Expect("after")
	})
}

func TestDoctor(t *testing.T) {
	armguest.Each(t, cases(1, armguest.ARMHF, armguest.ARM64), func(t *testing.T, guest armguest.Guest) {
		var lacking []string
		for _, match := range regexp.MustCompile(`(?m)^(\S.*?) +no +for`).FindAllStringSubmatch(guest.Must(t, guest.Backstep(t)+" doctor"), -1) {
			lacking = append(lacking, match[1])
		}
		want := map[string][]string{"arm64": {"Intel PT"}, "armhf": {"perf", "Intel PT"}}[guest.Name]
		if !slices.Equal(lacking, want) {
			t.Errorf("doctor finds no %q, want %q", lacking, want)
		}
	})
}
