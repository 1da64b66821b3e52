package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
)

// Nobody is the user that a Sandbox has if the tests run as root.
const Nobody = 65534

// Sandbox runs commands as an unprivileged user, who is root in namespaces that end with each.
// Its network is a loopback device of its own.
type Sandbox struct {
	// Wrapper goes before a command.
	Wrapper []string
	t       testing.TB
	dir     string
}

// NewSandbox gives the directories, which any user must be able to reach, to the sandbox's user.
func NewSandbox(t testing.TB, dirs ...string) Sandbox {
	t.Helper()
	s := Sandbox{t: t, dir: dirs[0]}
	Tool(t, "unshare", "util-linux")
	busybox := Tool(t, "busybox", "busybox-static")
	if os.Geteuid() == 0 {
		id := strconv.Itoa(Nobody)
		s.Wrapper = []string{Tool(t, "setpriv", "util-linux"), "--reuid", id, "--regid", id, "--clear-groups"}
		for _, dir := range dirs {
			Must(t, os.Chown(dir, Nobody, Nobody))
		}
	}
	// The shell stays, because a namespace's first process is special.
	s.Wrapper = append(s.Wrapper, "unshare", "--map-root-user", "--net", "--ipc", "--uts", "--pid", "--kill-child", "--mount-proc",
		"sh", "-c", `"$0" ip link set lo up && "$@"; exit $?`, busybox)
	if output, err := exec.Command(s.Wrapper[0], slices.Concat(s.Wrapper[1:], []string{"true"})...).CombinedOutput(); err != nil {
		Unavailable(t, "cannot make namespaces: %v: %s", err, output)
	}
	return s
}

// CopyIn returns a path by which the sandbox's user can run a program. A copy goes in the first directory.
func (s Sandbox) CopyIn(program string) string {
	if os.Geteuid() != 0 || filepath.Dir(program) == "/usr/bin" {
		return program
	}
	code, err := os.ReadFile(program)
	Must(s.t, err)
	path := filepath.Join(s.dir, filepath.Base(program))
	// A fork in the meantime would keep the file open for writing, and so from being run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	Must(s.t, os.WriteFile(path, code, 0o755))
	return path
}
