// Package target joins the engines that run processes into the Target that gdbstub serves.
//
// Everything but Wake runs on the tracer's thread. Threads, registers and memory come only
// from a process's engine and are never kept, since an engine may be showing the past.
package target

import (
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/linux/tty"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/trace/kernel"
)

// Config is how processes are started and recorded.
type Config struct {
	Recording
	// Wrapper, Stdin, Stdout, Stderr and Foreground are those of ptrace.Command.
	Wrapper               []string
	Stdin, Stdout, Stderr *os.File
	Foreground            bool
	// Terminal, unless nil, is the program's while it runs.
	Terminal *tty.Shared
	// Log takes a line whenever a process comes or goes.
	Log io.Writer
}

// Target is the processes that one tracer controls.
type Target struct {
	tracer    *ptrace.Tracer
	config    Config
	abilities gdbstub.Abilities
	freezer   *freezer
	policy    gdbstub.EventPolicy

	processes []*process
	turn      int            // the process that is asked for a stop first
	queued    []gdbstub.Stop // stops that come from no engine
	woken     atomic.Bool
	// released are the launched processes that were detached, and have not ended yet.
	released map[ptrace.TID]bool
	journal  *kernel.Journal // nil unless KernelEvents are being collected
	saver    *full.Saver     // nil unless histories go to a file
}

// New returns a target with no process.
func New(tracer *ptrace.Tracer, config Config) *Target {
	if config.Log == nil {
		config.Log = io.Discard
	}
	t := &Target{tracer: tracer, config: config, released: map[ptrace.TID]bool{}}
	t.abilities = gdbstub.Abilities{
		Breakpoints: t, Events: t, NonStop: t, Processes: t, Inspector: t, Locals: t, Host: host{t}, BeforeCall: t.BeforeCall,
	}
	t.enableHistory()
	t.abilities.Monitor = append(t.abilities.Monitor, t.kernelCommands()...)
	return t
}

// Abilities says what the target can do.
func (t *Target) Abilities() *gdbstub.Abilities { return &t.abilities }

func (t *Target) logf(format string, args ...any) {
	_, _ = fmt.Fprintf(t.config.Log, format+"\n", args...) // there is nowhere else to say so
}

func (t *Target) process(pid gdbstub.ID) (*process, error) {
	for _, p := range t.processes {
		if p.pid == pid {
			return p, nil
		}
	}
	return nil, fmt.Errorf("process %d is not being debugged", pid)
}

// with calls do for a process, if there is one.
func (t *Target) with(pid gdbstub.ID, do func(*process) error) error {
	p, err := t.process(pid)
	if err != nil {
		return err
	}
	return do(p)
}

// ask is with, for a result.
func ask[T any](t *Target, pid gdbstub.ID, do func(*process) (T, error)) (answer T, err error) {
	p, err := t.process(pid)
	if err != nil {
		return answer, err
	}
	return do(p)
}

// Threads lists the living threads.
func (t *Target) Threads() (threads []gdbstub.Thread) {
	for _, p := range t.processes {
		for _, tid := range p.engine.Threads() {
			threads = append(threads, p.thread(tid))
		}
	}
	return threads
}

// Description describes the registers of a process, or of a 64-bit one if there is no such process.
func (t *Target) Description(pid gdbstub.ID) *arch.Description {
	p, err := t.process(pid)
	return hostarch.Arch(err == nil && p.image.is32Bit).Describe()
}

// ReadRegisters returns the values of the numbered registers.
func (t *Target) ReadRegisters(thread gdbstub.Thread, numbers []int) ([]byte, error) {
	return ask(t, thread.PID, func(p *process) ([]byte, error) {
		if traced := p.traced(); traced != nil && traced.InPast() {
			return p.pastRegisters(ptrace.TID(thread.TID), numbers)
		}
		regs, state, err := p.registers(ptrace.TID(thread.TID), numbers)
		if err != nil {
			return nil, err
		}
		return p.description().Read(numbers, &regs, state)
	})
}

// WriteRegisters sets the numbered registers.
func (t *Target) WriteRegisters(thread gdbstub.Thread, numbers []int, values []byte) error {
	return t.with(thread.PID, func(p *process) error { return p.writeRegisters(ptrace.TID(thread.TID), numbers, values) })
}

// ReadMemory reads a process's memory.
func (t *Target) ReadMemory(pid gdbstub.ID, addr arch.Addr, buffer []byte) (int, error) {
	return ask(t, pid, func(p *process) (int, error) { return p.engine.ReadMemory(addr, buffer) })
}

// WriteMemory writes a process's memory.
func (t *Target) WriteMemory(pid gdbstub.ID, addr arch.Addr, data []byte) error {
	return t.with(pid, func(p *process) error { return p.writeMemory(addr, data) })
}
