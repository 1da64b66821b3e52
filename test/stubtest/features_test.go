package stubtest

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

func (f fixture) values(wrapper string, settings ...string) (*testenv.Stub, *testenv.Debugger) {
	f.Helper()
	program := f.compile(valuesSource)
	stub := f.stub("--once --wrapper env "+wrapper+" --", program)
	gdb := f.connect(stub, program, settings...)
	gdb.Script("tbreak ready\ncontinue => ready")
	return stub, gdb
}

func TestThreadLocals(t *testing.T) {
	inEachSetup(t, func(f fixture) {
		_, gdb := f.values("PLUGIN=" + f.compile("testdata/plugin.c", "-shared", "-fPIC"))
		gdb.Script(`
			break in_worker
			continue => in_worker
			print own => = 6\b
			print plugin_own[0] => (?i)cannot find thread-local|not yet allocated
			continue => in_worker
			print plugin_own[0] => = 8\b
			thread 1
			print own => = 5\b`)
	})
}

func TestConditionsAndDprintfRunInTheStub(t *testing.T) {
	inEachSetup(t, func(f fixture) {
		stub, gdb := f.values("", "set dprintf-style agent")
		gdb.Script(`
			set breakpoint condition-evaluation target
			break add if n == 40 && total > 0
			continue => add \(n=40\)
			delete
			dprintf add, "%s %03d %#x\n", greeting, n, total
			continue => exited with code 03`)
		stub.Expect("hello 041 0x334\n(?s:.*)hello 099 0x12f3\n")
	})
}

func TestTracepoints(t *testing.T) {
	inEachSetup(t, func(f fixture) {
		_, gdb := f.values("")
		gdb.Script("tvariable $sum = 1000\ntrace add if n % 10 == 0")
		gdb.Do("actions\ncollect n, total, $sum = $sum + n\nwhile-stepping 2\ncollect $regs\nend\nend")
		file := filepath.Join(f.TempDir(), "frames")
		const inspect = `
			tfind 6 => Found trace frame 6
			print n => = 20\b
			print total => = 190\b
			print greeting => <unavailable>|Cannot access
			print $sum => = 1030\b
			tfind => Found trace frame 7
			print $pc > add && $sp != 0 => = 1`
		gdb.Script(`
			tstart
			break ready
			continue => ready
			tstop
			tstatus => Collected 30 trace frames` + inspect + `
			tsave ` + file + `
			tfind none
			target tfile ` + file + inspect)
	})
}

func TestTracingGoesOnWithoutTheClient(t *testing.T) {
	f := plain(t)
	program := f.compile(serviceSource)
	stub := f.stub("", program)
	gdb := f.connect(stub, program)
	gdb.Script("tbreak main\ncontinue => main\nset disconnected-tracing on\ntrace serve")
	gdb.Do("actions\ncollect served\nend")
	gdb.Script("tstart\ndetach")
	stub.Send("while the client is still connected")
	stub.Expect("served 1")
	gdb.Script("disconnect")
	stub.Expect("Listening on port")
	stub.Send("two\nthree")
	stub.Expect("served 3")
	f.connect(stub, program).Script(`
		tstatus => running.*Collected 3 trace frames
		info tracepoints => collect served
		tstop
		tfind 2
		print served => = 2\b`)
}

func TestSiginfoAndCore(t *testing.T) {
	inEachSetup(t, func(f fixture) {
		_, gdb := f.values("CRASH=1")
		core := filepath.Join(f.TempDir(), "core")
		gdb.Script(`
			continue => SIGSEGV
			print $_siginfo._sifields._sigfault.si_addr => 0x1230
			info proc mappings => \[stack\]
			info auxv => AT_PAGESZ.*4096
			compare-sections -r => \.text, range[^\n]*matched
			find /w &total, +4, 4950 => 1 pattern found
			gcore ` + core + ` => Saved corefile
			continue => terminated with signal SIGSEGV
			core-file ` + core + ` => SIGSEGV
			print total => = 4950\b`)
	})
}

func TestRunSetsArgumentsEnvironmentAndDirectory(t *testing.T) {
	inEachSetup(t, func(f fixture) {
		program, dir := f.compile(valuesSource), f.TempDir()
		stub := f.stub("--once --multi")
		gdb := f.connect(stub, program, "set remote exec-file "+program)
		gdb.Script(`
			set environment PROBE=a $b
			set cwd ` + dir + `
			run 'one two' '$HOME' '' => exited with code 03
			unset environment PROBE
			run again => exited with code 03
			set remote exec-file /no/such/program
			run => /no/such/program`)
		stub.Expect(`arg <one two>\narg <\$HOME>\narg <>\nPROBE <a \$b> in <` + dir + `>`)
		stub.Expect(`arg <again>\nPROBE <> in`)
		gdb.Script("monitor exit")
		stub.ExpectExit(0)
	})
}

func TestHostFilesAndTables(t *testing.T) {
	f := plain(t)
	_, gdb := f.values("")
	dir := t.TempDir()
	data := bytes.Repeat([]byte("$#}*\x00\xff\x03plain"), 30000)
	f.must(os.WriteFile(dir+"/a", data, 0o600))
	gdb.Script(strings.ReplaceAll(`
		remote put DIR/a DIR/b
		remote get DIR/b DIR/c
		remote delete DIR/b
		remote get DIR/b DIR/d => No such file
		info proc exe => exe = '[^']*/values'
		info os => processes.*sockets
		info os processes => /values
		info os threads => values
		info os procgroups => /values
		info os files => pipe:
		info os sockets => 127.0.0.1 +\d+ +127.0.0.1 +\d+ +ESTABLISHED
		info os cpus => vendor_id
		info os nonsense => Wrong osdata type
		monitor help => set debug
		monitor nonsense => Unknown monitor command`, "DIR", dir))
	if got, _ := os.ReadFile(dir + "/c"); !bytes.Equal(got, data) {
		t.Errorf("%d bytes went out and back, and %d different ones arrived", len(data), len(got))
	}
}

func TestLLDB(t *testing.T) {
	inEachSetup(t, func(f fixture) {
		program := f.compile(valuesSource)
		stub := f.stub("--once", program)
		args := []string{"--no-lldbinit", "--batch", program}
		for _, command := range []string{
			"gdb-remote " + stub.Address, "breakpoint set -n add -c 'n == 7'", "continue", "breakpoint delete -f", "print total",
			"next", "print total", "print (int)getpid() > 0", "bt", "watchpoint set variable total", "continue", "watchpoint delete -f",
			"breakpoint set -n in_worker -o true", "continue", "continue",
		} {
			args = append(args, "-o", command)
		}
		lldb := testenv.Start(f, testenv.LLDB(f), args...)
		for _, want := range []string{
			`add\(n=7\)`, `\(int\) (\$\d+ = )?21\n`, "step over", `\(int\) (\$\d+ = )?28\n`, "true", "libc.so.6", "new value: 36",
			`thread #2.*breakpoint`, "exited with status = 3",
		} {
			lldb.Expect(want)
		}
		stub.ExpectExit(0)
	})
}
