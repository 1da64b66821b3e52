package transparencytest

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/test/testenv"
)

// isolate has the run made in a sandbox.
func (r *run) isolate() {
	r.sandbox = testenv.NewSandbox(r, r.dir, r.path("cwd"))
	r.backstep, r.executable = r.sandbox.CopyIn(r.backstep), r.sandbox.CopyIn(r.executable)
}

// dialAsOwner connects as the user who runs the stub, because inside its namespace root is a stranger.
func (r *run) dialAsOwner(socket, features string) *testenv.Client {
	if r.sandbox.Wrapper != nil && os.Geteuid() == 0 {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		r.setThreadUser(testenv.Nobody)
		defer r.setThreadUser(0)
	}
	return testenv.Dial(r, "unix", socket, features)
}

func (r *run) setThreadUser(effective uintptr) {
	const unchanged = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, effective, unchanged); errno != 0 {
		r.Fatal(errno)
	}
}
