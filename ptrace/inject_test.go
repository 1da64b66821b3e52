package ptrace_test

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

// inject makes a call that works and one that fails, and checks that the thread is as before.
func inject(tracer *ptrace.Tracer, pid ptrace.TID) error {
	before, err := pid.Registers()
	maps, mapsErr := procfs.Maps(pid)
	memory, memoryErr := ptrace.OpenMemory(pid)
	if err := errors.Join(err, mapsErr, memoryErr); err != nil {
		return err
	}
	defer memory.Close()
	gate, err := procfs.FindSyscall(maps, memory, before.Is32Bit())
	if err != nil {
		return err
	}
	getpid, closeCall := unix.SYS_GETPID, unix.SYS_CLOSE
	if before.Is32Bit() {
		getpid, closeCall = 20, 6
	}
	if got, err := tracer.Syscall(pid, gate, getpid); err != nil || got != uint64(pid) {
		return fmt.Errorf("getpid gave %d, %v", got, err)
	}
	if _, err := tracer.Syscall(pid, gate, closeCall, 999); !errors.Is(err, unix.EBADF) {
		return fmt.Errorf("close gave %v", err)
	}
	if _, err := tracer.Syscall(pid, 0, getpid); err == nil {
		return errors.New("a call at address 0 succeeded")
	}
	if after, _ := pid.Registers(); after != before {
		return fmt.Errorf("the registers went from %+v to %+v", before, after)
	}
	return nil
}

func TestSyscallLosesNeitherASignalNorABlockedCall(t *testing.T) {
	for _, width := range []string{"-m64", "-m32"} {
		t.Run(width, func(t *testing.T) {
			program := testenv.Compile(t, "testdata/reader.c", width)
			stdin, input, err := os.Pipe()
			if err != nil {
				t.Fatal(err)
			}
			err = ptrace.Run(func(tracer *ptrace.Tracer) error {
				pid, err := tracer.Launch(ptrace.Command{Path: program, Stdin: stdin})
				if err := errors.Join(err, inject(tracer, pid), pid.Continue(0)); err != nil {
					return err
				}
				if event, err := tracer.WaitFor(pid); event.Signal != unix.SIGUSR1 {
					return fmt.Errorf("got %v, %v", event, err)
				}
				if err := errors.Join(inject(tracer, pid), pid.Continue(unix.SIGUSR1)); err != nil {
					return err
				}
				for status := (procfs.Status{}); status.State != 'S' && !status.Dead(); time.Sleep(time.Millisecond) {
					status, _ = procfs.ReadStatus(pid)
				}
				err = pid.Interrupt()
				_, waitErr := tracer.WaitFor(pid)
				_, writeErr := input.WriteString("x")
				if err := errors.Join(err, waitErr, writeErr, inject(tracer, pid), pid.Continue(0)); err != nil {
					return err
				}
				if event, err := tracer.WaitFor(pid); event.Kind != ptrace.Exited || event.Code != 0 {
					return fmt.Errorf("got %v, %v", event, err)
				}
				return nil
			})
			if err != nil {
				t.Fatal(err)
			}
		})
	}
}

// Signals that an instruction can raise are not blocked for a call, so one that was sent gets in its way.
func TestInjectionKeepsSentSignalsAndAnIgnoredTrap(t *testing.T) {
	testenv.Must(t, ptrace.Run(func(tracer *ptrace.Tracer) error {
		pid, err := tracer.Launch(ptrace.Command{Path: "/bin/sh", Args: []string{"-c", `trap "" TRAP; kill -USR1 $$`}})
		if err := errors.Join(err, pid.Continue(0)); err != nil {
			return err
		}
		_, err = tracer.WaitFor(pid)
		maps, mapsErr := procfs.Maps(pid)
		memory, memoryErr := ptrace.OpenMemory(pid)
		if err := errors.Join(err, mapsErr, memoryErr); err != nil {
			return err
		}
		defer memory.Close()
		gate, err := procfs.FindSyscall(maps, memory, false)
		if err := errors.Join(err, unix.Kill(int(pid), unix.SIGSEGV), unix.Kill(int(pid), unix.SIGSTOP)); err != nil {
			return err
		}

		var intruders []unix.Signal
		done, err := tracer.Inject(pid, ptrace.Injection{
			Gate: gate, Number: unix.SYS_GETPID, NoTrap: true,
			Intruded: func(info ptrace.Siginfo) { intruders = append(intruders, info.Signal()) },
		})
		if done.Result != uint64(pid) || len(intruders) != 1 || intruders[0] != unix.SIGSTOP {
			t.Errorf("getpid gave %d, %v, and was interrupted by %v", done.Result, err, intruders)
		}
		if status, err := procfs.ReadStatus(pid); !status.Ignored.Has(unix.SIGTRAP) {
			t.Errorf("SIGTRAP is no longer ignored (%v)", err)
		}
		err = pid.Continue(0)
		_, waitErr := tracer.WaitFor(pid)
		info, infoErr := pid.Siginfo()
		const sentByKill = 0
		if info.Signal() != unix.SIGSEGV || info.Code() != sentByKill {
			t.Errorf("the next signal is %v, with code %d", info.Signal(), info.Code())
		}

		// A step cannot be had with SIGTRAP blocked, so one that was sent is taken, and has to be put back.
		testenv.Must(t, unix.Kill(int(pid), unix.SIGTRAP))
		_, callErr := tracer.Syscall(pid, gate, unix.SYS_GETPID)
		testenv.Must(t, errors.Join(callErr, pid.Continue(0)))
		_, _ = tracer.WaitFor(pid) // a failure shows below
		if info, err := pid.Siginfo(); info.Signal() != unix.SIGTRAP || info.Code() != sentByKill {
			t.Errorf("the signal after that is %v, with code %d (%v)", info.Signal(), info.Code(), err)
		}
		return errors.Join(err, waitErr, infoErr, tracer.Kill(pid))
	}))
}
