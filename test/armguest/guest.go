package armguest

import (
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

// Guest runs programs of one kind for tests, which may use it in parallel.
type Guest struct {
	Kind
	*shared
}

// shared is a machine that the tests of a process share.
type shared struct {
	boot     sync.Once
	vm       *VM
	err      error
	owned    bool
	nextPort atomic.Uint32

	copying  sync.Mutex
	mu       sync.Mutex
	backstep string
}

var machines sync.Map // of Machine to *shared

// Main is the TestMain of a package that uses guests. It powers them off at the end.
func Main(m *testing.M) {
	testenv.Patience = patience
	status := m.Run()
	for _, value := range machines.Range {
		if machine := value.(*shared); machine.owned {
			machine.vm.PowerOff()
		}
	}
	os.Exit(status)
}

// Guest returns the kind's guest, which it boots if need be.
func (k Kind) Guest(t testing.TB) Guest {
	t.Helper()
	File(t)
	testenv.Tool(t, k.Machine.emulator, "qemu-system-arm")
	value, _ := machines.LoadOrStore(k.Machine, new(shared))
	machine := value.(*shared)
	machine.boot.Do(func() {
		machine.vm, machine.err = k.Machine.Kept()
		if machine.err != nil {
			machine.vm, machine.err = k.Machine.Boot()
			machine.owned = machine.err == nil
		}
	})
	testenv.Must(t, machine.err)
	return Guest{k, machine}
}

// Each runs a parallel subtest in a guest of each kind.
func Each(t *testing.T, kinds []Kind, test func(*testing.T, Guest)) {
	t.Helper()
	for _, kind := range kinds {
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			test(t, kind.Guest(t))
		})
	}
}

// Put copies a file into the guest, under the same absolute path, which it returns.
func (g Guest) Put(t testing.TB, path string) string {
	t.Helper()
	g.copying.Lock() // two tests may want one file
	defer g.copying.Unlock()
	path, err := g.vm.Put(path)
	testenv.Must(t, err)
	return path
}

// Backstep returns the path in the guest of backstep, built from this tree for the kernel's architecture.
func (g Guest) Backstep(t testing.TB) string {
	t.Helper()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.backstep == "" {
		g.backstep = g.Put(t, g.Machine.Go(t, "backstep", "build", "github.com/backstep-dev/backstep/cmd/backstep"))
	}
	return g.backstep
}

// Run runs a busybox script in /tmp, and returns its status and all its output.
func (g Guest) Run(t testing.TB, script string) (int, string) {
	t.Helper()
	status, output, err := g.vm.Run(script)
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return status, output
}

// Must is Run, for a script that must succeed.
func (g Guest) Must(t testing.TB, script string) string {
	t.Helper()
	status, output := g.Run(t, script)
	if status != 0 {
		t.Fatalf("%s: status %d\n%s", script, status, output)
	}
	return output
}

// Start starts a script that the test talks to. Its output ends with the line "[exit STATUS]".
// Its process group is killed with the test.
func (g Guest) Start(t testing.TB, script string) *testenv.Process {
	t.Helper()
	job, err := g.vm.newJob(script)
	testenv.Must(t, err)
	process := testenv.Start(t, testenv.Tool(t, "busybox", "busybox-static"), "nc", "127.0.0.1", strconv.Itoa(g.vm.Ports[0]))
	process.Send(job)
	t.Cleanup(func() { g.Run(t, fmt.Sprintf("kill -KILL -$(cat /run/%s)", job)) })
	return process
}

// Port returns a port for a server in the guest, which the host reaches at 127.0.0.1. They are handed out in turn.
// QEMU accepts connections before the server does, so wait for what that prints.
func (g Guest) Port() int {
	ports := g.vm.Ports[1:]
	return ports[int(g.nextPort.Add(1))%len(ports)]
}
