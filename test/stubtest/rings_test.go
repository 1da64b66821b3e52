package stubtest

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

const ringSource = "testdata/own_ring.c"

// forEachRing runs a test for each way to hold an io_uring that no mapping shows.
func forEachRing(t *testing.T, test func(f fixture, program, holder string)) {
	for _, holder := range []string{"descriptor", "registered"} {
		t.Run(holder, func(t *testing.T) {
			f := plain(t)
			test(f, f.compile(ringSource), holder)
		})
	}
}

func (f fixture) awaitRing(running *testenv.Process) {
	f.Helper()
	if running.Expect("ready|unavailable")[0] != "ready" {
		f.Skip("this kernel gives no io_uring with IORING_SETUP_NO_MMAP")
	}
}

func TestProcessWithARingInItsOwnMemoryIsNotRecorded(t *testing.T) {
	testenv.AttachToAny(t)
	forEachRing(t, func(f fixture, program, holder string) {
		running := testenv.Start(f, program, holder)
		f.awaitRing(running)
		recorder := testenv.Start(f, testenv.Backstep(f), "record", "-o", filepath.Join(f.TempDir(), "run.rec"), "-p", fmt.Sprint(running.Pid))
		recorder.Expect("uses asynchronous I/O")
		running.Send("hi")
		running.Expect("read 3")
		running.ExpectExit(0)
	})
}

func TestLargeWatchpointSparesARingThatWasThere(t *testing.T) {
	testenv.AttachToAny(t)
	forEachRing(t, func(f fixture, program, holder string) {
		running := testenv.Start(f, program, holder)
		f.awaitRing(running)
		gdb := f.connect(f.stub("--once --attach", fmt.Sprint(running.Pid)), program)
		gdb.Script(`
			watch *(char (*)[64])buffer => Hardware watchpoint
			tbreak pause_briefly
			continue => Temporary breakpoint`)
		running.Send("hi")
		gdb.Script(`
			continue => New value = "hi
			detach`)
		running.Expect("read 3")
	})
}

func TestLargeWatchpointSparesARingThatComesLater(t *testing.T) {
	forEachRing(t, func(f fixture, program, holder string) {
		stub := f.stub("--once", program, holder)
		gdb := f.connect(stub, program)
		gdb.Script(`
			watch *(char (*)[64])buffer => Hardware watchpoint
			tbreak pause_briefly
			continue`)
		f.awaitRing(stub.Process)
		stub.Send("hi")
		gdb.Script(`
			continue => New value = "hi
			delete
			continue => exited normally`)
		stub.Expect("read 3")
	})
}
