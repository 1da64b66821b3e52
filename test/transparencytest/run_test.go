package transparencytest

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

// outcome is all that a run may be told by.
type outcome struct {
	status        int // as a shell gives it
	output, files string
}

// run is one run of a program.
type run struct {
	*testing.T
	backstep, executable string
	env                  []string
	// sandbox is zero, and so adds nothing to a command, unless the run is isolated.
	sandbox  testenv.Sandbox
	patience time.Duration
	// dir has backstep's files, and the program's directory "cwd".
	dir string
	// stdin is nil, or the socket on which the program asks to be attached to.
	stdin *os.File
}

func newRun(t *testing.T, executable, variant string) *run {
	dir, err := os.MkdirTemp("", "run") // t.TempDir's names are too long for a socket
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, os.RemoveAll(dir)) })
	r := &run{T: t, backstep: testenv.Backstep(t), executable: executable, dir: dir, patience: testenv.Patience}
	r.env = []string{"PATH=" + os.Getenv("PATH"), "VARIANT=" + variant}
	testenv.Must(t, os.Mkdir(r.path("cwd"), 0o755))
	return r
}

func (r *run) path(name string) string { return filepath.Join(r.dir, name) }

func (r *run) in(m mode) outcome {
	var status int
	if m.attach != nil {
		status = r.attachOnRequest(m.attach)
	} else {
		status = m.launch(r)
	}
	if m.writesRecording {
		r.verify()
	}
	return outcome{status, r.read("output"), r.describeFiles()}
}

func (r *run) read(name string) string {
	text, err := os.ReadFile(r.path(name))
	testenv.Must(r, err)
	return string(text)
}

func (r *run) lastOutput() string {
	output := r.read("output")
	return output[max(0, len(output)-4000):]
}

// process is the program, or a backstep that has launched it.
type process struct {
	pid   int
	ended chan *os.ProcessState
}

// start runs a command in a session of its own, in the program's surroundings.
func (r *run) start(argv ...string) process {
	output, err := os.OpenFile(r.path("output"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	testenv.Must(r, err)
	messages, err := os.Create(r.path("messages"))
	testenv.Must(r, err)
	argv = slices.Concat(r.sandbox.Wrapper, argv)
	command := exec.Command(argv[0], argv[1:]...)
	command.Dir, command.Env = r.path("cwd"), r.env
	command.Stdout, command.Stderr = output, messages
	if r.stdin != nil {
		command.Stdin = r.stdin
	}
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	testenv.Must(r, command.Start())
	_, _ = output.Close(), messages.Close()
	p := process{command.Process.Pid, make(chan *os.ProcessState, 1)}
	go func() {
		_ = command.Wait() // the state says it all
		p.ended <- command.ProcessState
	}()
	r.Cleanup(func() {
		if len(p.ended) == 0 {
			_ = unix.Kill(-p.pid, unix.SIGKILL) // it may just have ended
			r.Logf("the output so far:\n%s", r.lastOutput())
		}
		if said := r.read("messages"); said != "" {
			r.Logf("backstep said:\n%s", said)
		}
	})
	return p
}

// wait returns the status, as a shell gives it.
func (r *run) wait(p process) int {
	var state *os.ProcessState
	select {
	case state = <-p.ended:
		p.ended <- state
	case <-time.After(r.patience):
		r.Fatal("gave up waiting until the program ends")
	}
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

// attachOnRequest starts the program by itself, and serves its attach_now and detach_now.
func (r *run) attachOnRequest(attach attacher) int {
	testenv.AttachToAny(r)
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	testenv.Must(r, err)
	testenv.Must(r, unix.SetsockoptTimeval(ends[0], unix.SOL_SOCKET, unix.SO_RCVTIMEO, new(unix.NsecToTimeval(int64(testenv.Patience)))))
	requests := os.NewFile(uintptr(ends[0]), "requests")
	defer func() { _ = requests.Close() }()
	r.stdin = os.NewFile(uintptr(ends[1]), "stdin")
	r.env = append(r.env, "ATTACHES=yes")
	p := r.start(r.executable)
	testenv.Must(r, r.stdin.Close())

	var detach func()
	for request := make([]byte, 1); ; {
		_, err := requests.Read(request)
		if err == io.EOF {
			return r.wait(p)
		}
		testenv.Must(r, err)
		testenv.Eventually(r, "the main thread sleeps", func() bool {
			status, err := procfs.ReadStatus(ptrace.TID(p.pid))
			return err != nil || !strings.ContainsRune("RDt", rune(status.State))
		})
		if request[0] == 'a' {
			detach = attach(r, p.pid)
		} else {
			detach()
		}
		_, err = requests.Write(request)
		testenv.Must(r, err)
	}
}

// describeFiles has a line for each file in the program's directory.
func (r *run) describeFiles() string {
	var lines strings.Builder
	root := os.DirFS(r.path("cwd"))
	testenv.Must(r, fs.WalkDir(root, ".", func(name string, _ fs.DirEntry, err error) error {
		testenv.Must(r, err)
		info, err := fs.Lstat(root, name)
		testenv.Must(r, err)
		target, _ := fs.ReadLink(root, name) // empty unless it is a link
		var data []byte
		if info.Mode().IsRegular() {
			data, err = fs.ReadFile(root, name)
		}
		fmt.Fprintf(&lines, "%s %v %s %d %.8x\n", name, info.Mode(), target, len(data), sha256.Sum256(data))
		return err
	}))
	return lines.String()
}
