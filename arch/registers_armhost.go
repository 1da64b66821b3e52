//go:build arm || arm64

package arch

// Registers is the general registers of a 64-bit or a 32-bit ARM thread. The kernel spreads them over
// several sets, which package ptrace gathers. registers_amd64.go says what the methods do.
type Registers struct {
	// X has r0 to r12 and r14 of a 32-bit thread.
	X              [31]uint64
	Sp, Pc, Pstate uint64
	TLS            uint64
	// DataMask and CodeMask are the bits of a pointer that hold its authentication code, if there is one.
	DataMask, CodeMask uint64
	Narrow             bool
	// Marked says that the kernel has hidden the MarkRegister, as it does in a system call stop.
	Marked bool
	Call   SyscallState
}

// SyscallState is the call that a thread is in. The zero value is none.
type SyscallState struct {
	Entering, Entered bool
	Number            int
	// FirstArg is what the result has replaced, once it is Entered.
	FirstArg uint64
}

// FrameRegisters is the most general registers that an ABI of this host has.
const FrameRegisters = 33

// Bits of Pstate.
const (
	thumbFlag  = 1 << 5
	itState    = 0x3f<<10 | 3<<25
	branchType = 3 << 10
)

func (r *Registers) PC() Addr                { return Addr(r.Pc) }
func (r *Registers) SP() Addr                { return Addr(r.Sp) }
func (r *Registers) SetPC(pc Addr)           { r.Pc = uint64(pc) }
func (r *Registers) Flags() uint64           { return r.Pstate }
func (r *Registers) ThreadPointer() Addr     { return Addr(r.TLS) }
func (r *Registers) ThreadRegister() *uint64 { return &r.TLS }
func (r *Registers) Is32Bit() bool           { return r.Narrow }
func (r *Registers) Conditional() bool       { return r.Narrow && r.Pstate&itState != 0 }
func (r *Registers) HidesRegister() bool     { return r.Marked }
func (r *Registers) RearmBreakpoint()        {}

func (r *Registers) modeBit() Addr {
	if r.Narrow && r.Pstate&thumbFlag != 0 {
		return 1
	}
	return 0
}

func (r *Registers) CodePC() Addr { return r.PC() | r.modeBit() }

// SetCodePC makes the thread go on at a code address, as after a direct branch.
func (r *Registers) SetCodePC(pc Addr) {
	if r.Narrow {
		r.Pc, r.Pstate = uint64(pc&^1), r.Pstate&^(itState|thumbFlag)|uint64(pc&1)*thumbFlag
	} else {
		r.Pc, r.Pstate = uint64(pc), r.Pstate&^branchType
	}
}

func (r *Registers) ByDWARF() (all [FrameRegisters]*uint64) {
	sp, pc := 31, 32
	if r.Narrow {
		sp, pc = 13, 15
	}
	for n := range min(pc, len(r.X)) {
		all[n] = &r.X[n]
	}
	all[sp], all[pc] = &r.Sp, &r.Pc
	return all
}

// PerfMask selects all the registers of a perf sample: 16 on a 32-bit kernel, and 33 on a 64-bit one.
const PerfMask = 1<<perfRegisters - 1

const perfRegisters = 16 + 17*(^uint(0)>>63)

// ByPerf returns those of PerfMask, in the order that a sample has them. None has Pstate.
func (r *Registers) ByPerf() []*uint64 {
	if perfRegisters == 16 {
		r.Narrow = true
		all := r.ByDWARF()
		return all[:16]
	}
	all := make([]*uint64, 0, perfRegisters)
	for n := range r.X {
		all = append(all, &r.X[n])
	}
	return append(all, &r.Sp, &r.Pc)
}

func (r *Registers) FinishSample(is32Bit bool) { r.Narrow = is32Bit }

// MarkRegister returns the register in which a system call stop shows whether it is an entry or an exit.
func (r *Registers) MarkRegister() *uint64 {
	if r.Narrow {
		return &r.X[12]
	}
	return &r.X[7]
}

func (r *Registers) numberRegister() *uint64 {
	if r.Narrow {
		return &r.X[7]
	}
	return &r.X[8]
}

func (r *Registers) SyscallArg(n int) *uint64 {
	if n == 0 && r.Call.Entered {
		return &r.Call.FirstArg
	}
	return &r.X[n]
}

func (r *Registers) SyscallGate() Addr { return r.CodePC() - 4>>r.modeBit() }

func (r *Registers) SyscallNumber() int {
	if !r.Call.Entering && !r.Call.Entered {
		return -1
	}
	return r.Call.Number
}

func (r *Registers) NextSyscallNumber() int { return int(int32(*r.numberRegister())) }

func (r *Registers) SyscallResult() int64 {
	const notYet = -38 // ENOSYS
	switch {
	case r.Call.Entering:
		return notYet
	case r.Narrow:
		return int64(int32(r.X[0]))
	}
	return int64(r.X[0])
}

// SetSyscallResult gives EINTR for ERESTARTNOHAND, which the kernel would no longer heed at a signal's stop.
func (r *Registers) SetSyscallResult(result int64) {
	const restartUnlessHandled, interrupted = -514, -4
	if result == restartUnlessHandled {
		result = interrupted
	}
	r.X[0] = uint64(result)
	if r.Narrow {
		r.X[0] = uint64(uint32(result))
	}
}

func (r *Registers) PrepareSyscall(gate Addr, number int) {
	r.SetCodePC(gate)
	*r.numberRegister(), r.Call = uint64(number), SyscallState{}
}

func (r *Registers) NoteSyscall(number int, firstArg uint64) {
	r.Call = SyscallState{Entered: true, Number: number, FirstArg: firstArg}
}

func (r *Registers) ReplaceSyscall(number int) {
	r.Call.Number, *r.numberRegister() = number, uint64(number)
}

func (r *Registers) UndoSyscallEntry() { r.RepeatSyscall(r.Call.Number) }

// RepeatSyscall moves a thread back to the instruction that made its call, to make one with the same arguments.
func (r *Registers) RepeatSyscall(number int) {
	r.X[0], r.Pc = *r.SyscallArg(0), uint64(r.SyscallGate()&^1)
	*r.numberRegister(), r.Call = uint64(number), SyscallState{}
}
