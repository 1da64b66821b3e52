package stubtest

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

// setup is one way to run a test.
type setup struct {
	name     string
	options  []string // for the stub
	gdb      func(testing.TB) string
	compiler []string
}

var live = []string{"--record=off"}

// setups are the ways in which every scenario runs.
var setups = []setup{
	{"gdb", live, testenv.GDB, nil},
	{"gdb18", live, testenv.GDB18, nil},
	{"recorded", nil, testenv.GDB, nil},
	{"recorded18", nil, testenv.GDB18, nil},
	{"i386", live, testenv.GDB, []string{"-m32"}},
}

// fixture is a test that runs in one setup.
type fixture struct {
	*testing.T
	setup
}

func inEachSetup(t *testing.T, test func(fixture)) {
	for _, s := range setups {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			test(fixture{t, s})
		})
	}
}

// plain is for tests that no setup would change.
func plain(t *testing.T) fixture {
	t.Parallel()
	return fixture{t, setups[0]}
}

const (
	scenariosSource = "../inferiortest/testdata/scenarios.c"
	valuesSource    = "testdata/values.c"
	serviceSource   = "testdata/service.c"
)

// programs holds what the tests have compiled, since many use the same.
var programs struct {
	sync.Mutex
	dir   string
	paths map[string]string
}

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "stubtest")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	programs.dir, programs.paths = dir, map[string]string{}
	m.Run()
}

func (f fixture) compile(source string, flags ...string) string {
	f.Helper()
	flags = slices.Concat([]string{"-pthread", "-no-pie", "-fno-pie"}, f.compiler, flags)
	key := fmt.Sprint(source, flags)
	programs.Lock()
	defer programs.Unlock()
	if programs.paths[key] == "" {
		built, kept := testenv.Compile(f, source, flags...), filepath.Join(programs.dir, fmt.Sprint(len(programs.paths)))
		f.must(os.Rename(filepath.Dir(built), kept))
		programs.paths[key] = filepath.Join(kept, filepath.Base(built))
	}
	return programs.paths[key]
}

func (f fixture) stub(options string, operands ...string) *testenv.Stub {
	f.Helper()
	return testenv.StartStub(f, slices.Concat(f.options, strings.Fields(options)), operands...)
}

// connect starts gdb and runs the settings before connecting.
func (f fixture) connect(stub *testenv.Stub, program string, settings ...string) *testenv.Debugger {
	f.Helper()
	gdb := testenv.StartGDB(f, f.gdb(f), program)
	for _, setting := range settings {
		gdb.Script(setting)
	}
	gdb.Do("target extended-remote "+stub.Address, "Remote debugging using")
	return gdb
}

func (f fixture) dial(stub *testenv.Stub, features string) *testenv.Client {
	f.Helper()
	return testenv.Dial(f, "tcp", stub.Address, features)
}

func (f fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// address returns a symbol's address, in hexadecimal.
func (f fixture) address(program, name string) string {
	f.Helper()
	symbols, err := testenv.Symbols(program)
	f.must(err)
	symbol, found := symbols[name]
	if !found {
		f.Fatalf("%s has no %s", program, name)
	}
	return fmt.Sprintf("%x", uint64(symbol.Start))
}

// launched returns the first process that a stub has started.
func (f fixture) launched(stub *testenv.Stub) ptrace.TID {
	f.Helper()
	_, rest, _ := strings.Cut(stub.Output(), "created; pid = ")
	pid, err := strconv.Atoi(strings.Fields(rest + " none")[0])
	f.must(err)
	return ptrace.TID(pid)
}

func (f fixture) awaitStatus(pid ptrace.TID, what string, holds func(procfs.Status) bool) {
	f.Helper()
	testenv.Eventually(f, fmt.Sprint("process ", pid, " ", what), func() bool {
		status, err := procfs.ReadStatus(pid)
		if err != nil {
			status.State = 'X'
		}
		return holds(status)
	})
}

func untraced(status procfs.Status) bool { return status.Tracer == 0 }
func asleep(status procfs.Status) bool   { return status.State == 'S' }
