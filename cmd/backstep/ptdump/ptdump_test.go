package ptdump

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/linux/progress"
	"github.com/backstep-dev/backstep/test/pttest"
	"github.com/backstep-dev/backstep/test/testenv"
)

func show(options Options) (string, error) {
	var out bytes.Buffer
	options.Out, options.Messages = &out, os.Stderr
	err := Run(options)
	return out.String(), err
}

func addresses(listing string) (addrs []arch.Addr) {
	for line := range strings.Lines(listing) {
		if line[0] != '#' {
			addrs = append(addrs, arch.Addr(pttest.Must(strconv.ParseUint(strings.Fields(line)[0], 0, 64))))
		}
	}
	return addrs
}

// tree leaves only the names of --calls, with their indentation.
func tree(calls string) string {
	return regexp.MustCompile(`(?m)^#.*\n|^ *\S+ +\S+ +\S+  `).ReplaceAllString(calls, "")
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text[max(len(text)-1500, 0):])
		}
	}
}

// saveWithKcore saves a file as perf record --kcore does.
func saveWithKcore(t *testing.T, file *perfdata.File, kcore, kallsyms []byte) string {
	directory := t.TempDir()
	file.Mappings, file.Kallsyms = slices.DeleteFunc(file.Mappings, func(m perfdata.Mapping) bool { return m.Start.InKernel() }), nil
	testenv.Must(t, os.Mkdir(filepath.Join(directory, "kcore_dir"), 0o700))
	testenv.Must(t, os.Rename(pttest.Save(t, file), filepath.Join(directory, "data")))
	testenv.Must(t, os.WriteFile(filepath.Join(directory, "kcore_dir/kcore"), kcore, 0o600))
	testenv.Must(t, os.WriteFile(filepath.Join(directory, "kcore_dir/kallsyms"), kallsyms, 0o600))
	return directory
}

func TestEveryFormOfInput(t *testing.T) {
	program := pttest.Branches(t)
	run := pttest.Step(t, 0, program)
	trace := run.Encode(&pt.Encoder{PSBPeriod: 100}, nil)
	raw, saved := pttest.WriteFile(t, trace), pttest.Save(t, run.File(trace))
	pipe := pttest.Must(pttest.Perf(t, "inject", "-i", saved, "-o", "-").Output())
	for _, args := range [][]string{
		{saved}, {"-"}, {raw, "--filter", "none", "--code", program},
		{raw, "--filter", "none", "--code", fmt.Sprint(pttest.WriteFile(t, run.Image[0].Code), "@", run.Image[0].Start)},
	} {
		command := exec.Command(testenv.Backstep(t), append([]string{"decode", "--instructions"}, args...)...)
		command.Stdin, command.Stderr = bytes.NewReader(pipe), os.Stderr
		pttest.SameAddrs(t, fmt.Sprint(args), addresses(string(pttest.Must(command.Output()))), run.Addrs)
	}
	wantText(t, pttest.Must(show(Options{Path: raw})), "0x00000000 PSB\n0x00000010 PSBEND\n", fmt.Sprintf(" TIP.PGE ip=%v\n", run.Addrs[0]))
}

func TestCallTree(t *testing.T) {
	for _, flags := range [][]string{nil, {"-m32", "-fno-pie"}, {"-mindirect-branch=thunk", "-mfunction-return=thunk"}} {
		run := pttest.Step(t, 0, pttest.Branches(t, flags...))
		var e pt.Encoder
		trace := run.Encode(&e, func(i int) {
			if i%7 == 0 { // interrupts change nothing
				e.Interrupt(run.Addrs[i])
				e.Enable(run.Addrs[i])
			}
		})
		calls := tree(pttest.Must(show(Options{Path: pttest.Save(t, run.File(trace)), View: Calls})))
		wantText(t, calls, "_start\n  choose\n  choose\n  choose\n    leaf\n  choose\n", "  enter_kernel\n    system_call\n  descend\n    descend\n",
			"[101] descend\n  try_escape\n    escape\n  leaf\n  system_call\n")
		if got := strings.Count(calls, "choose"); got != 200 {
			t.Errorf("%d calls of choose, want 200", got)
		}
	}
}

func TestKernelAsLibiptHasIt(t *testing.T) {
	run := pttest.Step(t, 0, pttest.Branches(t)).ThroughKernel()
	trace := run.Encode(&pt.Encoder{}, nil)
	file := run.File(trace)
	file.Mappings[1].Code = nil
	saved := pttest.Save(t, file)
	directory := saveWithKcore(t, file, pttest.Kcore(), []byte(pttest.Kallsyms))
	listing := pttest.Must(show(Options{Path: directory, View: Instructions}))
	pttest.SameAddrs(t, "libipt", slices.Collect(pttest.NewLibipt(t).Addrs(trace, run.Image)), addresses(listing))
	pttest.SameAddrs(t, "ours", addresses(listing), run.Addrs)
	wantText(t, listing, "0xffffffff81000000  entry_SYSCALL_64  ", "0xffffffff81000015  do_syscall_64+0x4  ", "swapgs")
	wantText(t, tree(pttest.Must(show(Options{Path: directory, View: Calls}))),
		"    system_call\n      entry_SYSCALL_64\n        do_syscall_64\n          __x64_sys_getpid\n  descend\n")
	_, err := show(Options{Path: saved, View: Calls})
	wantText(t, fmt.Sprint(err), "give --kcore")
}

func TestPerfettoHasCallsAndKernelEventsOnOneClock(t *testing.T) {
	run := pttest.Step(t, 0, pttest.Branches(t))
	var e pt.Encoder
	e.SetTime(1000)
	file := run.File(run.Encode(&e, func(i int) { e.Time(1000 + 30*uint64(i)) }))
	file.Clock = perfdata.ClockThrough(1000, 5e9, 4000, 5e9+1000)
	syscall := slices.Index(run.ThroughKernel().Addrs, pttest.KernelStart)
	file.Samples = []perfdata.Sample{{Stamp: perfdata.Stamp{Time: 5e9 + 10*uint64(syscall), PID: pttest.PID, TID: pttest.PID}, Name: "getpid"}}
	var timeline struct {
		TraceEvents []struct {
			Name, Ph string
			TS       float64
		}
	}
	if err := json.Unmarshal([]byte(pttest.Must(show(Options{Path: pttest.Save(t, file), View: Perfetto}))), &timeline); err != nil {
		t.Fatal(err)
	}
	times, open := map[string]float64{}, []string{}
	for _, e := range timeline.TraceEvents {
		if times[e.Ph+" "+e.Name] = e.TS; e.Ph == "B" {
			open = append(open, e.Name)
		} else if e.Ph == "E" && open[len(open)-1] == e.Name {
			open = open[:len(open)-1]
		}
	}
	if at := times["i getpid"]; len(open) > 0 || times["B enter_kernel"] > at || at > times["E enter_kernel"] || at == 0 {
		t.Errorf("still open: %v; times: %v", open, times)
	}
}

// Two processes take turns on two CPUs, with different code at one address; and one replaces its code.
func TestCodeOfEachProcessAtEachTime(t *testing.T) {
	const syscall = "\x0f\x05"
	file := &perfdata.File{Clock: perfdata.Clock{Mult: 1}, Sideband: perfdata.Sideband{Tasks: []perfdata.Task{{Stamp: perfdata.Stamp{Time: 2, PID: 2, TID: 2}, Parent: 1}}}}
	for _, m := range []struct {
		time uint64
		pid  perfdata.ID
		name string
		code string
	}{{1, 1, "inherited", "\x90" + syscall}, {3, 1, "second", "\x90\x90" + syscall}, {250, 1, "third", syscall}} {
		stamp := perfdata.Stamp{Time: m.time, PID: m.pid}
		file.Mappings = append(file.Mappings, perfdata.Mapping{Stamp: stamp, Range: arch.Span(0x10, 8), Path: m.name, Code: []byte(m.code)})
	}
	for cpu, pids := range [][]perfdata.ID{{1, 2, 1}, {2}} {
		var e pt.Encoder
		for turn, pid := range pids {
			time := uint64(100*turn + 100 + 50*cpu)
			file.Switches = append(file.Switches, perfdata.Switch{Stamp: perfdata.Stamp{Time: time, PID: pid, TID: pid, CPU: cpu}})
			e.SetTime(time)
			e.Sync(0)
			e.Enable(0x10)
			e.Disable()
		}
		file.Streams = append(file.Streams, perfdata.Stream{PID: perfdata.Any, TID: perfdata.Any, CPU: cpu, Pieces: [][]byte{e.Take()}})
	}
	path := pttest.Save(t, file)
	listing := pttest.Must(show(Options{Path: path, View: Instructions}))
	pttest.SameAddrs(t, "ours", addresses(listing), []arch.Addr{0x10, 0x11, 0x12, 0x10, 0x11, 0x10, 0x10, 0x11})
	calls := strings.Join(strings.Fields(pttest.Must(show(Options{Path: path, View: Calls}))), " ")
	wantText(t, calls, "0.000000100 1 0 second+0x0 0.000000150 2 1 inherited+0x0 0.000000200 2 0 inherited+0x0 0.000000300 1 0 third+0x0")

	file.Clock, file.Streams[0].PID, file.Streams[0].TID, file.Streams[0].CPU = perfdata.Clock{}, 1, 1, perfdata.Any
	_, err := show(Options{Path: pttest.Save(t, file), View: Instructions})
	wantText(t, fmt.Sprint(err), "no time to tell when")
}

func TestKernelPatchesApplyFromTheirTime(t *testing.T) {
	var e pt.Encoder
	for _, time := range []uint64{100, 300} {
		e.SetTime(time)
		e.Sync(0)
		e.Enable(pttest.KernelStart)
		e.Interrupt(pttest.KernelStart + 3)
	}
	patch := perfdata.Mapping{Stamp: perfdata.Stamp{Time: 200}, Range: arch.Span(pttest.KernelStart, 3), Replaced: []byte("\x90\x66\x90"), Code: []byte("\x0f\x01\xf8")}
	file := (&pttest.Run{Image: pttest.Image{patch}}).File(e.Take())
	file.Clock.Mult = 1
	listing := pttest.Must(show(Options{Path: pttest.Save(t, file), View: Instructions, Kcore: pttest.WriteFile(t, pttest.Kcore())}))
	pttest.SameAddrs(t, "ours", addresses(listing), []arch.Addr{pttest.KernelStart, pttest.KernelStart + 1, pttest.KernelStart})
}

// By SKL014, a direct call out of the filter ends tracing as a system call would.
func TestAddressFilters(t *testing.T) {
	const code = "" +
		"\xe8\x03\x00\x00\x00" + // 1000 call 1008
		"\x90\xc3\x90" + //         1005 nop; ret; nop
		"\x0f\x05\xc3" //           1008 syscall; ret
	var e pt.Encoder
	e.Enable(0x1000)
	e.Disable()
	e.Enable(0x1005)
	e.Leave(0x2000)
	trace, program := e.Take(), pttest.WriteFile(t, []byte(code))
	file := (&pttest.Run{Image: pttest.Image{{Stamp: perfdata.Stamp{PID: pttest.PID}, Range: arch.Span(0x1000, 11), Path: program}}}).File(trace)
	unfiltered, raw := pttest.Save(t, file), pttest.WriteFile(t, trace)
	file.Filters = perfdata.Filters{{Path: program, Size: 8}}
	saved := pttest.Save(t, file)
	for _, args := range [][]string{
		{saved}, {saved, "--code", pttest.WriteFile(t, []byte(code)) + "@0x1000"}, {unfiltered, "--filter", "0/8@" + program},
		{raw, "--code", program + "@0x1000", "--filter", "0x1000/8"}, {raw, "--code", program + "@0x1000", "--filter", "stop 8/3@" + program},
	} {
		command := exec.Command(testenv.Backstep(t), append([]string{"decode", "--instructions"}, args...)...)
		command.Stderr = os.Stderr
		pttest.SameAddrs(t, fmt.Sprint(args), addresses(string(pttest.Must(command.Output()))), []arch.Addr{0x1000, 0x1005, 0x1006})
	}
	listing, err := show(Options{Path: unfiltered, View: Instructions})
	pttest.SameAddrs(t, "without the filters", addresses(listing), []arch.Addr{0x1005, 0x1006})
	wantText(t, fmt.Sprint(err), "give them with --filter")
	_, err = show(Options{Path: saved, View: Instructions, Filters: perfdata.Filters{{Path: "/other", Size: 8}}})
	wantText(t, fmt.Sprint(err), "/other is not mapped")

	e = pt.Encoder{}
	e.Enable(0x1000)
	e.Disable() // nothing that follows tells where
	e.Enable(0x1006)
	e.Leave(0x2000)
	listing, err = show(Options{Path: pttest.WriteFile(t, e.Take()), View: Instructions, Code: []string{program + "@0x1000"}})
	pttest.SameAddrs(t, "with filters that only a later packet shows", addresses(listing), []arch.Addr{0x1006})
	wantText(t, fmt.Sprint(err), "give them with --filter")
}

func TestRawPacketsMayHaveHadFilters(t *testing.T) {
	program := pttest.Branches(t)
	run := pttest.Step(t, 0, program)
	listing, err := show(Options{Path: pttest.WriteFile(t, run.Encode(&pt.Encoder{}, nil)), View: Instructions, Code: []string{program}})
	// Of its two system calls, only the exit lacks a later packet to show that the call before it stayed in the trace.
	wantText(t, fmt.Sprint(err), "1 gap(s)", "--filter none")
	listed := addresses(listing)
	pttest.SameAddrs(t, "ours", listed, run.Addrs[:max(len(listed), len(run.Addrs)-30)])
}

func TestCallsOfAFilteredFunctionDoNotNest(t *testing.T) {
	var e pt.Encoder
	for range 3 {
		e.Enable(0x1000)
		e.Leave(0x2000)
	}
	code := pttest.WriteFile(t, []byte("\x90\xc3"))
	calls := pttest.Must(show(Options{Path: pttest.WriteFile(t, e.Take()), View: Calls, Code: []string{code + "@0x1000"}}))
	if got := tree(calls); got != strings.Repeat("file+0x0\n", 3) {
		t.Errorf("the tree is:\n%s", got)
	}
}

func TestWritableCodeIsNotTakenFromItsFile(t *testing.T) {
	program := pttest.Branches(t)
	run := pttest.Step(t, 100, program)
	file := run.File(run.Encode(&pt.Encoder{}, nil))
	file.Mappings[0].Writable = true
	options := Options{Path: pttest.Save(t, file), View: Instructions}
	listing, err := show(options)
	wantText(t, fmt.Sprint(err), "was writable")
	if addrs := addresses(listing); len(addrs) > 0 {
		t.Errorf("it lists %v", addrs)
	}
	options.Code = []string{program}
	pttest.SameAddrs(t, "with --code", addresses(pttest.Must(show(options))), run.Addrs)
}

func TestBadInput(t *testing.T) {
	program := pttest.Branches(t)
	run := pttest.Step(t, 0, program)
	trace := run.Encode(&pt.Encoder{PSBPeriod: 100}, nil)
	second := pt.Index(trace, pt.Config{})[1]
	mapped := func(path, buildID string) string {
		file := run.File(trace)
		file.Mappings[0].Path, file.Mappings[0].BuildID = path, []byte(buildID)
		return pttest.Save(t, file)
	}
	whole := pttest.Must(os.ReadFile(mapped(program, "")))
	damaged := pttest.WriteFile(t, slices.Concat(trace[:second.Start], []byte{2, 0xff}, trace[second.Start:]))
	for _, c := range []struct {
		Options
		err, output string
	}{
		{Options{Path: pttest.WriteFile(t, nil)}, "no PSB packet", ""},
		{Options{Path: program}, "not Intel PT", ""},
		{Options{Path: "/dev/zero"}, "is a device", ""},
		{Options{Path: pttest.WriteFile(t, whole[:50])}, "header is damaged", ""},
		{Options{Path: pttest.WriteFile(t, whole[:len(whole)-500]), View: Calls}, "cut short", "choose"},
		{Options{Path: damaged}, fmt.Sprintf("offset %#x: not a valid packet", second.Start), fmt.Sprintf("packet\n0x%08x PSB\n", second.Start+2)},
		{Options{Path: damaged, View: Calls, Code: []string{program}, Unfiltered: true}, "1 gap(s)", "try_escape"},
		{Options{Path: damaged, View: Calls}, "name one with --code", "# gap"},
		{Options{Path: damaged, View: Calls, Code: []string{damaged}}, "needs an address", ""},
		{Options{Path: damaged, View: Calls, Kcore: damaged}, "not a kcore", ""},
		{Options{Path: mapped("/no/such\x1bfile", ""), View: Instructions}, `/no/such\x1bfile`, `/no/such\x1bfile`},
		{Options{Path: mapped("/dev/null", ""), View: Instructions}, "not a regular file", ""},
		{Options{Path: mapped(program, "other"), View: Instructions}, program + " has changed", "# thread"},
	} {
		output, err := show(c.Options)
		wantText(t, fmt.Sprint(err), c.err)
		wantText(t, output, c.output)
	}
	buildID := pttest.Must(symbols.NewFile(program, bytes.NewReader(pttest.Must(os.ReadFile(program))))).BuildID()
	pttest.SameAddrs(t, "perf, with a build id", slices.Collect(pttest.PerfAddrs(t, mapped(program, string(buildID)))), run.Addrs)
	moved := Options{Path: mapped("/"+filepath.Base(program), string(buildID)), View: Instructions, Sysroot: filepath.Dir(program)}
	pttest.SameAddrs(t, "with a sysroot", addresses(pttest.Must(show(moved))), run.Addrs)
}

func TestProgress(t *testing.T) {
	terminal := pttest.Must(os.Create(filepath.Join(t.TempDir(), "terminal")))
	defer func() { _ = terminal.Close() }()
	if newProgress(&Options{Messages: terminal}) != nil {
		t.Error("a file gets a bar")
	}
	p := &byteProgress{bar: &progress.Bar{Terminal: terminal, Label: "decoding"}}
	p.begin(&perfdata.File{Streams: []perfdata.Stream{{Pieces: [][]byte{make([]byte, 128)}}}}, 0.5)
	p.add(64)
	p.end()
	wantText(t, string(pttest.Must(os.ReadFile(terminal.Name()))), "\rdecoding [========== ", "]  25%\r\x1b[K")
}

func TestDamagedRecordingsNeverPanic(t *testing.T) {
	run := pttest.Step(t, 300, pttest.Branches(t))
	var e pt.Encoder
	e.SetTime(1000)
	file := run.File(run.Encode(&e, nil))
	file.Clock.Mult, file.Streams[0].CPU = 1, 0
	stamp := perfdata.Stamp{Time: 5, PID: pttest.PID, TID: pttest.PID}
	file.Switches, file.Samples = []perfdata.Switch{{Stamp: stamp}}, []perfdata.Sample{{Stamp: stamp, Name: "event"}}
	path := pttest.Save(t, file)
	whole, random, refused := pttest.Must(os.ReadFile(path)), rand.New(rand.NewPCG(7, 8)), 0
	for round := range 800 {
		data := slices.Clone(whole)
		for range 1 + random.IntN(6) {
			data[random.IntN(len(data))] = []byte{0, 0xff, byte(random.Uint32())}[random.IntN(3)]
		}
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		if output, err := show(Options{Path: path, View: View(round % 4)}); err != nil {
			refused++
		} else if output == "" {
			t.Fatalf("round %d gives neither output nor an error", round)
		}
	}
	if refused == 0 {
		t.Error("no damage was noticed")
	}
}
