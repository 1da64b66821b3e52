//go:build !amd64

package arch

// Registers stands in for the kernel's layout on a host that cannot debug yet, so that the rest compiles.
// No thread ever fills one there: see hostarch.Check. registers_amd64.go says what the methods do.
type Registers struct{ pc, sp, thread, argument uint64 }

const (
	FrameRegisters = 33
	PerfMask       = 0
	SyscallLen     = 4
)

func (r *Registers) PC() Addr                               { return Addr(r.pc) }
func (r *Registers) SP() Addr                               { return Addr(r.sp) }
func (r *Registers) SetPC(pc Addr)                          { r.pc = uint64(pc) }
func (r *Registers) Flags() uint64                          { return 0 }
func (r *Registers) ThreadPointer() Addr                    { return Addr(r.thread) }
func (r *Registers) ThreadRegister() *uint64                { return &r.thread }
func (r *Registers) ByDWARF() (all [FrameRegisters]*uint64) { return all }
func (r *Registers) ByPerf() []*uint64                      { return nil }
func (r *Registers) Is32Bit() bool                          { return false }
func (r *Registers) SyscallArg(int) *uint64                 { return &r.argument }
func (r *Registers) SyscallNumber() int                     { return -1 }
func (r *Registers) NextSyscallNumber() int                 { return -1 }
func (r *Registers) SyscallResult() int64                   { return 0 }
func (r *Registers) SetSyscallResult(int64)                 {}
func (r *Registers) PrepareSyscall(Addr, int)               {}
func (r *Registers) UndoSyscallEntry()                      {}
func (r *Registers) RearmBreakpoint()                       {}
