package armtest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/armguest"
	"github.com/backstep-dev/backstep/test/testenv"
)

func buildDebugged(t *testing.T, g armguest.Guest) string {
	flags := []string{"-pthread"}
	if !g.Is32Bit() {
		flags = append(flags, "-mbranch-protection=standard")
	}
	return g.Put(t, g.Compile(t, "testdata/debugged.c", flags...))
}

// serve starts a stub for a command line, and returns it with its port. The guest's network reaches only the host's loopback address.
func serve(t testing.TB, g armguest.Guest, server, commandLine string) (*testenv.Process, int) {
	port := g.Port()
	stub := g.Start(t, fmt.Sprintf("%s 0.0.0.0:%d %s", server, port, commandLine))
	stub.Expect("Listening on port")
	return stub, port
}

func connect(t *testing.T, g armguest.Guest, program string, port int, settings ...string) *testenv.Debugger {
	gdb := testenv.StartGDB(t, testenv.Tool(t, "gdb-multiarch", "gdb-multiarch"), "-iex", "set auto-connect-native-target off", program)
	for _, setting := range append(settings, "sysroot "+g.Root(t), fmt.Sprint("remotetimeout ", int(testenv.Patience.Seconds()))) {
		gdb.Do("set " + setting)
	}
	gdb.Do(fmt.Sprintf("target remote 127.0.0.1:%d", port), "Remote debugging")
	return gdb
}

// registerChecks are for the start of scale(1.5, 3).
var registerChecks = map[string]string{
	armguest.ARM64.Name: `
		p $z0.d.f[0] => = 1.5
		p $vg => = 8
		p/x $pauth_cmask => = 0x7.0{12}
		set $z9.d.u[7] = 77
		set $p3[1] = 5
		stepi
		p $z9.d.u[7] + $p3[1] => = 82`,
	armguest.A72.Name:    `p $v0.d.f[0] => = 1.5`,
	armguest.Compat.Name: `p $d0 => 1.5`,
	armguest.ARMHF.Name:  `p $d0 => 1.5`,
}

func TestGDB(t *testing.T) {
	armguest.Each(t, armguest.Kinds, func(t *testing.T, g armguest.Guest) {
		program := buildDebugged(t, g)
		stub, port := serve(t, g, g.Backstep(t)+" --once", program)
		gdb := connect(t, g, program, port)
		gdb.Script(`
			break visit if i == 40
			continue => Breakpoint 1, visit \(i=40\)
			delete
			hbreak visit if i == 50
			continue => Breakpoint 2, visit \(i=50\)
			delete
			trace visit
			tstart
			break stores
			continue => watched = 1
			tstatus => Collected (49|50) trace frames
			tstop
			delete
			watch watched
			continue => Old value = 0\s+New value = 1\s.*watched = 2;
			continue => Old value = 1\s+New value = 2\s.*seen = watched;
			delete
			rwatch watched
			continue => Value = 2\s.*seen = watched;
			delete
			watch large
			continue => New value = .*__sync_fetch_and_add
			delete
			next => return seen
			p watched => = 7
			finish => Value returned is \$\d+ = 42
			next => product = scale
			step => scale \(x=1.5, by=3\)
			backtrace => #1 .* in main`)
		gdb.Script(registerChecks[g.Name])
		gdb.Script(`
			p scale(2.5, 4) => = 10
			finish => Value returned is \$\d+ = 4.5
			break begin
			continue => Thread 2 .* hit Breakpoint \d+, begin
			info threads => 1 +Thread .*\* 2 +Thread
			p own => = 9
			thread 1
			p own => = 7
			continue => received signal SIGUSR1
			p $_siginfo.si_signo => = 10
			stepi => on_signal
			reverse-stepi => does not support
			monitor record start => need an x86-64 machine
			continue => exited normally`)
		stub.Expect(`42 4.5 10 4950`)
		if count := strings.Count(stub.Output(), "Not recording: the recorders need an x86-64 machine.\n"); count != 1 {
			t.Errorf("it said %d times that it does not record:\n%s", count, stub.Output())
		}
	})
}

func TestNonStop(t *testing.T) {
	armguest.Each(t, cases(1, armguest.ARMHF, armguest.A72), func(t *testing.T, g armguest.Guest) {
		program := buildDebugged(t, g)
		stub, port := serve(t, g, g.Backstep(t)+" --once", program)
		connect(t, g, program, port, "non-stop on").Script(`
			break stores
			continue => watched = 1
			watch watched
			continue => New value = 1\s.*watched = 2;
			continue => New value = 2\s.*seen = watched;
			continue => New value = 7
			delete
			detach => detached`)
		stub.Expect(`42 4.5 10 4950`)
	})
}

// A client that dies in a function that it has called must not leave the thread to return to the program's entry.
func TestCallOutlivesClient(t *testing.T) {
	armguest.Each(t, cases(1, armguest.A72, armguest.ARMHF), func(t *testing.T, g armguest.Guest) {
		program := buildDebugged(t, g)
		stub, port := serve(t, g, g.Backstep(t), program)
		connect(t, g, program, port).Script(`
			break stores
			continue => watched = 1
			break scale
			p scale(2, 2) => stopped while in a function
			disconnect => Ending remote`)
		connect(t, g, program, port).Script(`
			handle SIGUSR1 nostop noprint pass
			continue => stores
			continue => exited normally`)
		stub.Expect(`42 4.5 10 4950`)
	})
}

func TestRecordingIsRefused(t *testing.T) {
	armguest.Each(t, []armguest.Kind{armguest.A72, armguest.ARMHF}, func(t *testing.T, g armguest.Guest) {
		status, output := g.Run(t, g.Backstep(t)+" --record=full - true </dev/null")
		if status != 1 || !strings.Contains(output, "cannot record: the recorders need an x86-64 machine; --record=off") {
			t.Errorf("got %d and %q", status, output)
		}
	})
}

func TestIgnoredSignalsAreInherited(t *testing.T) {
	armguest.Each(t, []armguest.Kind{armguest.ARM64, armguest.ARMHF}, func(t *testing.T, g armguest.Guest) {
		const ignore, cat = "trap '' USR2 PIPE 40; ", "/bin/cat /proc/self/status"
		_, want, _ := strings.Cut(g.Must(t, ignore+cat+" | grep SigIgn"), ":")
		stub, port := serve(t, g, ignore+g.Backstep(t)+" --once", cat)
		testenv.Dial(t, "tcp", fmt.Sprint("127.0.0.1:", port), "").Expect("c", "W00.*")
		stub.Expect(`SigIgn:\s+` + strings.TrimSpace(want))
	})
}
