package armtest

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/armguest"
	"github.com/backstep-dev/backstep/test/testenv"
)

func (e *traceEvent) functions() string {
	var names []string
	for _, frame := range e.Stack {
		names = append(names, frame.Function)
	}
	return strings.Join(names, " ")
}

func (e *traceEvent) addresses() (all []uint64) {
	for _, frame := range e.Stack {
		all = append(all, frame.PC)
	}
	return all
}

func (e *traceEvent) hasGuess() bool {
	return slices.ContainsFunc(e.Stack, func(f tracedFrame) bool { return f.Guessed })
}

func expectStack(t *testing.T, e traceEvent, pattern string) {
	t.Helper()
	if !regexp.MustCompile("^"+pattern+"$").MatchString(e.functions()) || e.Truncated {
		t.Errorf("the stack at %s is %q (truncated: %v), want %q", e.Name, e.functions(), e.Truncated, pattern)
	}
}

func TestStackOfStrippedCat(t *testing.T) {
	armguest.Each(t, armguest.Kinds, func(t *testing.T, guest armguest.Guest) {
		events := mustTrace(t, guest, 0, "-k sys_enter_write --stack "+guest.Bin+"/cat /etc/hosts")
		expectEvents(t, events, "fd count", "syscalls:sys_enter_write 1 20")
		expectStack(t, events[0], `(\S+\+0x\w+ )?write( \S+\+0x\w+){4} __libc_start_main \S+\+0x\w+`)
		if events[0].hasGuess() != guest.Is32Bit() || events[0].Stack[0].Guessed {
			t.Errorf("only 32-bit cat's frames are guesses, but got %+v", events[0].Stack)
		}
	})
}

const (
	inLibc         = `( (\S+\+0x\w+|raise|gsignal|pthread_kill|qsort|qsort_r))+ `
	throughSignals = `on_second <signal handler called>` + inLibc + `on_first <signal handler called>` + inLibc + `compare` + inLibc + `sort main`
)

func TestStacksThroughSignals(t *testing.T) {
	builds := map[string][]string{
		"arm64":  cases(1, "-O2 -mbranch-protection=standard", "-O0 -mbranch-protection=pac-ret+leaf+b-key", "-O2 -g0 -fno-asynchronous-unwind-tables -fno-unwind-tables"),
		"compat": cases(1, "-O2"),
		"armhf":  cases(1, "-O2 -g0 -funwind-tables", "-O2 -marm", "-O0 -g0"),
	}
	armguest.Each(t, tracedKinds, func(t *testing.T, guest armguest.Guest) {
		for _, flags := range builds[guest.Name] {
			t.Run(flags, func(t *testing.T) {
				events := mustTrace(t, guest, 0, "-b leaf -k sys_enter_getppid --stack "+buildFor(t, guest, "stacks.c", flags))
				expectEvents(t, events, "", "leaf", "syscalls:sys_enter_getppid", "syscalls:sys_enter_getppid")
				if !t.Failed() {
					expectStack(t, events[0], "leaf "+throughSignals)
					expectStack(t, events[1], "getppid "+throughSignals)
					expectStack(t, events[2], `getppid worker \S+\+0x\w+ \S+\+0x\w+`)
				}
			})
		}
	})
}

// Without symbols or tables, the frames must be those that .debug_frame gives for the same code.
func TestStrippedStacksMatch(t *testing.T) {
	guest := armguest.ARMHF.Guest(t)
	t.Parallel()
	for _, flags := range cases(1, "-O2", "-O2 -marm -static") {
		t.Run(flags, func(t *testing.T) {
			whole := guest.Compile(t, "testdata/stacks.c", strings.Fields(flags)...)
			testenv.Must(t, exec.Command(guest.Tool(t, "strip"), "-o", whole+"-stripped", whole).Run())
			want := mustTrace(t, guest, 0, "-k sys_enter_getppid --stack "+guest.Put(t, whole))
			got := mustTrace(t, guest, 0, "-k sys_enter_getppid --stack "+guest.Put(t, whole+"-stripped"))
			for i := range want {
				all, upToMain := got[i].addresses(), want[i].addresses()
				if !slices.Equal(all[:min(len(all), len(upToMain))], upToMain) || got[i].Truncated || want[i].Truncated || !got[i].hasGuess() {
					t.Errorf("got  %+v\nwant %+v", got[i], want[i])
				}
			}
		})
	}
}

func TestGoStacks(t *testing.T) {
	armguest.Each(t, cases(0, armguest.ARM64, armguest.ARMHF), func(t *testing.T, guest armguest.Guest) {
		program := guest.Put(t, guest.Machine.Go(t, "gopher", "build", "./testdata/gopher"))
		events := mustTrace(t, guest, 0, "-b main.inner -k sys_enter_getppid --stack "+program)
		expectEvents(t, events, "", "main.inner", "syscalls:sys_enter_getppid")
		expectStack(t, events[0], "main.inner main.outer main.main")
		expectStack(t, events[len(events)-1], `.*syscall.Getppid main.inner main.outer main.main`)
	})
}
