package pttest

import (
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// PID is the process that runs are said to be of.
const PID = 1234

// Run is the instructions that a thread ran, in order.
type Run struct {
	Addrs []arch.Addr
	Mode  x86.Mode
	Image Image
}

// Step single-steps a program, to its end or, unless limit is 0, for about that many instructions.
func Step(t testing.TB, limit int, path string, args ...string) *Run {
	t.Helper()
	run := &Run{}
	null := Must(os.OpenFile(os.DevNull, os.O_RDWR, 0))
	defer func() { _ = null.Close() }()
	err := ptrace.Run(func(tracer *ptrace.Tracer) error {
		tid, err := tracer.Launch(ptrace.Command{Path: path, Args: args, Stdin: null, Stdout: null})
		if err != nil {
			return err
		}
		for {
			regs := Must(tid.Registers())
			if regs.Is32Bit() {
				run.Mode = x86.Mode32
			}
			if n := len(run.Addrs); n == 0 || run.Addrs[n-1] != regs.PC() || run.inst(regs.PC()).Flow != x86.Next { // rep stops many times
				if _, err := run.Image.ReadCode(regs.PC(), nil); err != nil {
					run.Image = append(run.Image, mappingAt(tid, regs.PC()))
				}
				run.Addrs = append(run.Addrs, regs.PC())
			}
			if limit > 0 && len(run.Addrs) >= limit && run.inst(regs.PC()).Flow == x86.Next { // a last branch would have no outcome
				return tracer.Kill(tid)
			}
			if err := tid.Step(0); err != nil {
				return err
			}
			if Must(tracer.WaitFor(tid)).Gone() {
				return nil
			}
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	return run
}

func mappingAt(tid ptrace.TID, addr arch.Addr) (found perfdata.Mapping) {
	memory := Must(ptrace.OpenMemory(tid))
	defer memory.Close()
	for _, m := range Must(procfs.Maps(tid)) {
		if m.Contains(addr) && m.Prot&unix.PROT_EXEC != 0 {
			found = perfdata.Mapping{Stamp: perfdata.Stamp{PID: PID}, Range: m.Range, Offset: m.Offset, Path: m.Path, Code: make([]byte, m.Len())}
			Must(memory.Read(m.Start, found.Code))
		}
	}
	return found
}

func (r *Run) inst(addr arch.Addr) x86.Inst {
	var code [x86.MaxLen]byte
	return Must(x86.Decode(code[:Must(r.Image.ReadCode(addr, code[:]))], r.Mode))
}

// Encode returns the run's packets. before, unless nil, is called ahead of each instruction.
// A system call leaves the trace, unless the run goes on in the kernel.
func (r *Run) Encode(e *pt.Encoder, before func(i int)) []byte {
	e.SetMode(r.Mode)
	on := false
	for i, addr := range r.Addrs {
		if !on {
			e.Enable(addr)
		}
		on = true
		if before != nil {
			before(i)
		}
		inst, last := r.inst(addr), i+1 == len(r.Addrs)
		switch {
		case inst.Flow == x86.Interrupt && (last || !r.Addrs[i+1].InKernel()):
			e.Interrupt(addr)
			on = false
		case inst.Flow == x86.Interrupt:
			e.Divert(addr, r.Addrs[i+1])
		case inst.Flow == x86.Syscall && (last || !r.Addrs[i+1].InKernel()),
			last && inst.Flow != x86.Next && inst.Flow != x86.Jump && inst.Flow != x86.Call:
			e.Disable()
			on = false
		case last && inst.Flow == x86.Next:
			e.Interrupt(addr + arch.Addr(inst.Len))
		case last:
			e.Interrupt(inst.Target(addr))
		default:
			e.Executed(&inst, addr, r.Addrs[i+1])
		}
	}
	return e.Take()
}

// Listed returns what a decoder lists of the run. The packets show `int N` as an interrupt before that instruction.
func (r *Run) Listed() []arch.Addr {
	return slices.DeleteFunc(slices.Clone(r.Addrs), func(addr arch.Addr) bool { return r.inst(addr).Flow == x86.Interrupt })
}

// File returns a recording of one thread, whose code is to be found in the files that are mapped.
func (r *Run) File(trace []byte) *perfdata.File {
	file := &perfdata.File{Streams: []perfdata.Stream{{PID: PID, TID: PID, CPU: perfdata.Any, Pieces: [][]byte{trace}}}}
	for _, m := range r.Image {
		if _, err := os.Stat(m.Path); err == nil {
			m.Code = nil
		}
		file.Mappings = append(file.Mappings, m)
	}
	return file
}
