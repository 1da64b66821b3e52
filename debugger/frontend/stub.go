package frontend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/backstep-dev/backstep/debugger/gdbserver"
)

// Stub is a stub in this process, for one gdb that has loaded editors.GDBScript.
type Stub struct {
	Socket string
	// Sysroot is where gdb finds the process's files: without asking the stub for them, if that can be.
	Sysroot string
	// Program is the executable for gdb to read, or empty if gdb is to ask the stub.
	Program string
	// Script, unless it is empty, has commands for gdb to run before it connects.
	Script string

	cancel context.CancelFunc
	served chan error
}

// Serve returns once the stub has its process, and listens in a private directory. That and the
// directory of gdb's scripts go as soon as gdb has connected, so that not even SIGKILL leaves them.
func Serve(ctx context.Context, config gdbserver.Config, scripts string) (*Stub, error) {
	dir, err := os.MkdirTemp("", "backstep-")
	if err != nil {
		return nil, err
	}
	config.Connected = func() { _, _ = os.RemoveAll(dir), os.RemoveAll(scripts) } // nothing more can be done
	s := &Stub{Socket: filepath.Join(dir, "stub"), Sysroot: sysroot(config), Program: config.Server.Program.Path, served: make(chan error, 1)}
	config.Unpacked = func(script string) { s.Script = script }
	if strings.HasPrefix(s.Sysroot, "/proc/") { // after a chroot, the executable's path has the root in it already
		s.Program = fmt.Sprintf("/proc/%d/exe", config.Attach)
	}
	ready := make(chan struct{})
	config.Ready = func() { close(ready) }
	config.Comm, config.Once, config.Log = "unix:"+s.Socket, true, io.Discard
	config.Target.Foreground, config.Target.ClientFlushes, config.Target.Attached = false, true, true
	config.Target.AvoidShell = true
	ctx, s.cancel = context.WithCancel(ctx)
	go func() { s.served <- errors.Join(gdbserver.Run(ctx, config), os.RemoveAll(dir)) }()
	select {
	case err := <-s.served:
		defer s.cancel()
		return nil, cmp.Or(err, context.Canceled)
	case <-ready:
		return s, nil
	}
}

// Close kills what the stub launched, and detaches from what it attached to. Call it once.
func (s *Stub) Close() error {
	s.cancel()
	return <-s.served
}

func sysroot(stub gdbserver.Config) string {
	if stub.Replay != "" { // the files are in the recording
		return "target:"
	}
	// Under /proc/PID/root, a container's absolute symbolic links would lead to this machine's files.
	mounts, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", stub.Attach))
	if ours, _ := os.Readlink("/proc/self/ns/mnt"); err == nil && mounts != ours {
		return "target:"
	}
	root := fmt.Sprintf("/proc/%d/root", stub.Attach)
	theirs, err := os.Stat(root)
	if ours, _ := os.Stat("/"); err != nil || os.SameFile(ours, theirs) {
		return "/"
	}
	return root
}
