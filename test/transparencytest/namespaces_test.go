package transparencytest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/test/testenv"
)

const nobody = 65534

// isolate has the run made by an unprivileged user, who is root in namespaces that end with it.
// Its network is a loopback device of its own.
func (r *run) isolate() {
	testenv.Tool(r, "unshare", "util-linux")
	busybox := testenv.Tool(r, "busybox", "busybox-static")
	if os.Geteuid() == 0 {
		id := strconv.Itoa(nobody)
		r.wrapper = []string{testenv.Tool(r, "setpriv", "util-linux"), "--reuid", id, "--regid", id, "--clear-groups"}
		testenv.Must(r, os.Chown(r.dir, nobody, nobody))
		testenv.Must(r, os.Chown(r.path("cwd"), nobody, nobody))
		r.backstep, r.executable = r.copyIn(r.backstep), r.copyIn(r.executable)
	}
	// The shell stays, because a namespace's first process is special.
	r.wrapper = append(r.wrapper, "unshare", "--map-root-user", "--net", "--ipc", "--uts", "--pid", "--kill-child", "--mount-proc",
		"sh", "-c", `"$0" ip link set lo up && "$@"; exit $?`, busybox)
	if output, err := exec.Command(r.wrapper[0], slices.Concat(r.wrapper[1:], []string{"true"})...).CombinedOutput(); err != nil {
		testenv.Unavailable(r, "cannot make namespaces: %v: %s", err, output)
	}
}

// dialAsOwner connects as the user who runs the stub, because inside its namespace root is a stranger.
func (r *run) dialAsOwner(socket, features string) *testenv.Client {
	if r.wrapper != nil && os.Geteuid() == 0 {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		r.setThreadUser(nobody)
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

// copyIn returns a path by which any user can run a program.
func (r *run) copyIn(program string) string {
	if filepath.Dir(program) == "/usr/bin" {
		return program
	}
	code, err := os.ReadFile(program)
	testenv.Must(r, err)
	path := r.path(filepath.Base(program))
	// A fork in the meantime would keep the file open for writing, and so from being run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	testenv.Must(r, os.WriteFile(path, code, 0o755))
	return path
}
