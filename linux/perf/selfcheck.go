package perf

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/hwbp"
)

// CheckBreakpoints tries whether a Breakpoint sees every hit. On ARM the kernel must step past
// each, and where the processor or an emulator lacks the means it sees only the first.
var CheckBreakpoints = sync.OnceValue(func() error {
	const calls = 3
	if runtime.GOARCH == "amd64" {
		return nil
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	entry := arch.Addr(reflect.ValueOf(probed).Pointer())
	attr := Breakpoint(hwbp.Slot{Range: arch.Span(entry, 1), Kind: hwbp.Execute}).attr
	fd, err := open(&attr, 0, -1)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	for range calls {
		probed()
	}
	var count [8]byte
	if _, err := unix.Read(fd, count[:]); err != nil {
		return fmt.Errorf("read a perf event: %w", err)
	}
	if seen := order.Uint64(count[:]); seen != calls {
		return fmt.Errorf("%w: perf's breakpoints saw %d of %d hits in a trial on this processor or emulator", errors.ErrUnsupported, seen, calls)
	}
	return nil
})

// probed has no check of its stack, which could run its entry twice.
//
//go:noinline
//go:nosplit
func probed() {}
