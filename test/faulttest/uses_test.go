package faulttest

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/test/testenv"
)

// traits say which faults make sense in a use.
type traits uint8

const (
	hasClient traits = 1 << iota
	// wrapsGDB means that backstep runs a gdb of its own, which has the keyboard.
	wrapsGDB
	// waitsForClient means that backstep goes on when the program has gone.
	waitsForClient
	records
	// replays means that the program ended before the fault.
	replays
	writesFile
	usesTracefs
	usesPerf
)

// use is a way to run backstep. Its start returns in the midst of the work.
type use struct {
	name string
	traits
	start func(r *run, attach bool)
}

var uses = []use{
	{"plain", hasClient, serve("", forwards, "--record=off")},
	{"non-stop", hasClient, serve("set non-stop on", nonStop, "--record=off")},
	{"recorded", hasClient | records, serve("", bothWays, "--record=full")},
	{"small history", hasClient | records, serve("", bothWays, "--record=full", "--history=16M", "--chaos=1")},
	{"kernel events", hasClient | records | usesTracefs, serve("", bothWays, "--record=full", "--kernel-events=sys_enter_write")},
	{"pt-soft", hasClient | records | writesFile, serve("", throughPT, "--record=pt-soft")},
	{"debug", hasClient | records | wrapsGDB, debug},
	{"dap", hasClient | waitsForClient | records, adapt},
	{"record", records | writesFile, record},
	{"replay", hasClient | records | replays, replay},
	{"attaching", waitsForClient, starting("--record=off", "127.0.0.1:0", "--attach")},
	{"starting to record", waitsForClient | records, starting("--record=full", "127.0.0.1:0", "--attach")},
	{"starting a file", records, starting("record", "-o", "output", "-p")},
	{"starting to trace", 0, starting("trace", "-o", "output", "--engine=ptrace", "-b", "count", "-p")},
	{"extended", hasClient | records, extended("--multi")},
	{"attaching after a launch", hasClient | records, extended("true")},
	{"trace by ptrace", writesFile, trace("--engine=ptrace", "-b", "count", "--stack", "-w", "wide")},
	{"trace by hwbp", writesFile | usesPerf, trace("--engine=hwbp", "-b", "count", "--print", "self")},
	{"trace by uprobe", writesFile | usesTracefs | usesPerf, trace("--engine=uprobe", "-b", "count", "-k", "sched_switch")},
}

// Each of these is a few gdb commands, which end by themselves and leave nothing set.
var (
	anyMode = []string{
		"tbreak milestone;continue",
		"tbreak milestone if round % 16 == 0;continue",
		"break count if self > 5;tbreak milestone if round % 4 == 0;continue;delete",
		"break milestone;continue;continue;next;stepi;delete",
		"tbreak milestone;continue;print count(0);print mix(5)",
		"info threads;backtrace",
	}
	forwards = append([]string{
		"watch progress;continue;delete",
		"watch wide;continue;delete",
		"catch syscall write;continue;continue;delete",
	}, anyMode...)
	nonStop  = anyMode
	bothWays = append([]string{
		"break milestone;reverse-continue;reverse-continue;print mix(3);delete",
		"reverse-stepi 20",
		"watch progress;reverse-continue;delete",
		"reverse-continue",
		"monitor record stop;tbreak milestone;continue;monitor record start",
	}, forwards...)
	throughPT = append([]string{
		"break milestone;reverse-continue;backtrace;delete",
		"reverse-stepi 5",
		"monitor save-pt output",
	}, anyMode[:3]...)
)

var gdbOptions = []string{
	"-nx", "-q", "-iex", "set confirm off", "-iex", "set pagination off", "-iex", "set sysroot", "-iex", "set debug-file-directory",
	"-iex", "set debuginfod enabled off", "-iex", "set auto-load off", "-iex", "set remotetimeout 60",
}

// converse types a whole session ahead, and returns somewhere in it. The session goes on.
func (r *run) converse(gdb *testenv.Process, moves []string) {
	const length = 8
	script := "tbreak milestone\ncontinue\nthread 2\n"
	for n := range length {
		script += fmt.Sprintf("echo <%d>\\n\n%s\n", n, strings.ReplaceAll(pick(r, moves...), ";", "\n"))
	}
	gdb.Send(script + `echo <end>\n`)
	gdb.Expect(fmt.Sprintf("<%d>", r.random.IntN(length-2)))
	r.findLaunched()
	r.dawdle()
}

func (r *run) dawdle() { time.Sleep(time.Duration(r.random.Int64N(1 << (17 + r.random.IntN(10))))) }

func serve(setting string, moves []string, options ...string) func(*run, bool) {
	return func(r *run, attach bool) {
		r.startGDB(r.listen(r.target(attach, "--attach"), options...), setting)
		if setting != "" {
			r.gdb.Send("continue &\ntbreak milestone")
			r.gdb.Expect("hit Temporary breakpoint")
			r.gdb.Send("thread 2")
		}
		r.converse(r.gdb, moves)
	}
}

// extended has the client do the attaching.
// extended has gdb attach through a stub that was started with --multi, or with another program.
func extended(first string) func(*run, bool) {
	return func(r *run, _ bool) {
		r.target(true)
		operands, options := []string{first}, []string{"--record=full"}
		if first == "--multi" {
			operands, options = nil, append(options, first)
		}
		connect := []string{"-ex", "target extended-remote " + r.listen(operands, options...), "-ex", "kill", "-ex", fmt.Sprint("attach ", r.pid), r.program}
		r.gdb = r.start(slices.Concat([]string{testenv.GDB(r)}, gdbOptions, connect)...)
		r.converse(r.gdb, bothWays)
	}
}

func (r *run) startGDB(address, setting string) {
	r.gdb = r.start(slices.Concat([]string{testenv.GDB(r)}, gdbOptions, []string{"-iex", setting, "-ex", "target remote " + address, r.program})...)
}

// starting returns while backstep is taking hold of the program.
func starting(options ...string) func(*run, bool) {
	return func(r *run, _ bool) {
		r.backstep = r.start(slices.Concat([]string{r.binary}, options, r.target(true))...)
		for status := (procfs.Status{}); status.Tracer == 0 && !r.backstep.Ended(); {
			status, _ = procfs.ReadStatus(r.pid) // the next steps find out if it has gone
		}
		time.Sleep(time.Duration(r.random.Int64N(int64(3 * time.Millisecond))))
	}
}

// adapt plays an IDE, and returns with the program running, or going backwards.
func adapt(r *run, _ bool) {
	r.target(true)
	r.backstep = r.start(r.binary, "dap", "--gdb", testenv.GDB18(r), "--gdb-arg=-nx", "--gdb-arg=-iex=set debuginfod enabled off")
	seq := 0
	ask := func(command, arguments, event string) {
		seq++
		body := fmt.Sprintf(`{"seq": %d, "type": "request", "command": %q, "arguments": {%s}}`, seq, command, arguments)
		_, err := fmt.Fprintf(r.backstep.Stdin, "Content-Length: %d\r\n\r\n%s", len(body), body)
		r.must(err)
		r.backstep.Expect(event)
	}
	ask("initialize", `"adapterID": "backstep"`, `"initialized"`)
	ask("attach", fmt.Sprint(`"pid": `, r.pid), "")
	ask("setFunctionBreakpoints", `"breakpoints": [{"name": "milestone"}]`, "")
	ask("configurationDone", "", `"stopped"`)
	ask("continue", `"threadId": 1`, `"stopped"`)
	ask("setFunctionBreakpoints", `"breakpoints": [{"name": "milestone", "condition": "round < 0"}]`, "setFunctionBreakpoints")
	ask(pick(r, "continue", "reverseContinue"), `"threadId": 1`, "")
	r.dawdle()
}

func debug(r *run, attach bool) {
	argv := []string{r.binary, "debug"}
	for _, option := range gdbOptions {
		argv = append(argv, "--gdb-arg="+option)
	}
	// The program and gdb would share their input.
	r.backstep = r.start(append(argv, r.target(true, "-p")...)...)
	r.converse(r.backstep, bothWays)
}

func trace(options ...string) func(*run, bool) {
	return func(r *run, attach bool) {
		r.backstep = r.start(slices.Concat([]string{r.binary, "trace", "-o", "output"}, options, r.target(attach, "-p"))...)
		r.backstep.Expect("engine ")
		r.findLaunched()
		r.dawdle()
	}
}

func record(r *run, attach bool) {
	r.backstep = r.start(append([]string{r.binary, "record", "-o", "output"}, r.target(attach, "-p")...)...)
	r.eventually("the recording has begun", func() bool {
		files, _ := os.ReadDir(r.dir)
		return len(files) > 0 && (!attach || strings.Contains(procText(r.pid, "maps"), "memfd:"))
	})
	r.findLaunched()
	r.dawdle()
}

// recordForAWhile leaves a whole recording, long enough for any session here.
func (r *run) recordForAWhile() {
	recorder := r.start(r.binary, "record", "-o", "output", r.program)
	for range 20 {
		recorder.Send("")
	}
	r.must(recorder.Stdin.Close())
	recorder.ExpectExit(0)
}

func replay(r *run, _ bool) {
	r.recordForAWhile()
	r.startGDB(r.listen([]string{"output"}, "replay"), "")
	r.converse(r.gdb, slices.Concat(bothWays[:4], anyMode[:1]))
}
