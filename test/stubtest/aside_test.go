package stubtest

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/test/testenv"
)

func TestAttachedProcessIsReleasedToAnotherTracer(t *testing.T) {
	testenv.AttachToAny(t)
	for _, options := range []string{"--record=off", "--record=full"} {
		for _, ending := range []string{"exit", "detach"} {
			t.Run(options+" "+ending, func(t *testing.T) {
				f := plain(t)
				program := f.compile("testdata/asks_for_tracer.c")
				running := testenv.Start(f, program)
				running.Expect("ready")
				gdb := f.connect(f.stub(options+" --once --attach", fmt.Sprint(running.Pid)), program)
				gdb.Send("continue")
				running.Send("")
				running.Expect("status is 0")
				gdb.Expect("runs on without backstep")
				if ending == "detach" {
					f.must(gdb.Signal(unix.SIGINT))
					gdb.Reply()
					gdb.Do("detach", "detached")
				}
				running.Send("")
				running.ExpectExit(7)
				if ending == "exit" {
					gdb.Expect("exited with code 07|only its parent was told")
				}
			})
		}
	}
}
