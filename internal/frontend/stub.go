package frontend

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/backstep-dev/backstep/internal/gdbserver"
)

// Stub is a stub in this process, for one gdb that has loaded editors.GDBScript.
type Stub struct {
	Socket string
	// Sysroot is where gdb finds the process's files: without asking the stub for them, if that can be.
	Sysroot string
	// Program is the executable for gdb to read, or empty if gdb is to ask the stub.
	Program string

	cancel context.CancelFunc
	served chan error
}

// Serve returns once the stub has its process, and listens in the private directory dir.
func Serve(ctx context.Context, config gdbserver.Config, dir string) (*Stub, error) {
	s := &Stub{Socket: filepath.Join(dir, "stub"), Sysroot: sysroot(config), Program: config.Server.Program.Path, served: make(chan error, 1)}
	ready := make(chan struct{})
	config.Comm, config.Once, config.Log, config.Ready = "unix:"+s.Socket, true, io.Discard, func() { close(ready) }
	config.Target.Foreground, config.Target.ClientFlushes, config.Target.Attached = false, true, true
	ctx, s.cancel = context.WithCancel(ctx)
	go func() { s.served <- gdbserver.Run(ctx, config) }()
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
	root := fmt.Sprintf("/proc/%d/root", stub.Attach)
	theirs, err := os.Stat(root)
	if ours, _ := os.Stat("/"); err != nil || os.SameFile(ours, theirs) {
		return "/"
	}
	return root
}
