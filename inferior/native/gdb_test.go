package native_test

import (
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

func debug(t *testing.T, argv ...string) (*testenv.Stub, *testenv.Debugger) {
	stub := testenv.StartStub(t, []string{"--record=off", "--once"}, argv...)
	gdb := testenv.StartGDB(t, testenv.GDB(t), argv[0])
	gdb.Do("target remote " + stub.Address)
	return stub, gdb
}

func TestGDBWatchesBeyondTheRegisters(t *testing.T) {
	for _, width := range []string{"-m64", "-m32"} {
		t.Run(width, func(t *testing.T) {
			_, gdb := debug(t, testenv.Compile(t, "testdata/table.c", width))
			gdb.Script(`
				tbreak table.c:10
				continue => ready
				watch table.rows => Hardware watchpoint
				watch a + b + c + d + e + f
				watch -l local
				watch -l *shared
				continue => New value = .0 <repeats 700 times>, 7,
				continue => New value = .0 <repeats 1000 times>.*read|New value = .0 <repeats 1000 times>.*vsyscall
				continue => New value = 6
				continue => New value = .words = .0 <repeats 40 times>, 4,
				set breakpoint always-inserted on
				continue => New value = .words = .0, 5,
				stepi
				set var shared->words[2] = 9
				delete
				continue => exited normally`)
		})
	}
}

// The conditions are false and the watched bytes never change, but share pages with busy ones.
func TestStockProgramIsUnharmed(t *testing.T) {
	const script = `
import os, signal, subprocess, threading
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
sums = []
def work(n): sums.append(sum(len(str(list(range(i)))) for i in range(n)))
threads = [threading.Thread(target=work, args=(n,)) for n in (50, 60, 70)]
[t.start() for t in threads], [t.join() for t in threads]
said = subprocess.check_output(["echo", "child"])
signal.setitimer(signal.ITIMER_REAL, 0)
os.write(1, b"%d %s" % (sum(sums), said))
os._exit(0)`
	stub, gdb := debug(t, testenv.Tool(t, "/usr/bin/python3", "python3"), "-S", "-c", script)
	gdb.Script(`
		tbreak setitimer
		continue => Temporary breakpoint
		break malloc if $sp == 0
		break free if $sp == 0
		break pthread_mutex_lock if $sp == 0
		break read if $sp == 0
		watch *(char (*)[64]) &_IO_2_1_stdin_ => Hardware watchpoint
		watch *(char (*)[64]) *(char **) &environ => Hardware watchpoint
		continue => exited normally`)
	stub.Expect(`\d+ child`)
}
