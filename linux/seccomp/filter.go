// Package seccomp runs seccomp filters as the kernel would, and lets a tracer's own calls past them.
//
// A Policy is what restricts one thread. An Exemption is how the calls that we inject into that
// thread escape it. The package makes no system call of its own.
package seccomp

import (
	"encoding/binary"
	"math"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

// Call is the kernel's struct seccomp_data.
type Call struct {
	Number uint32
	Arch   uint32    // an AUDIT_ARCH_ value
	PC     arch.Addr // after the instruction
	Args   [6]uint64
}

// Offsets in a Call.
const (
	argsAt   = 16
	callSize = 64
)

// Action is a SECCOMP_RET_ value without its data. Of two, the kernel takes the lesser.
type Action int32

// The actions that need telling apart. Any other fails the call, or traps.
const (
	KillProcess Action = math.MinInt32
	KillThread  Action = unix.SECCOMP_RET_KILL_THREAD
	Notify      Action = unix.SECCOMP_RET_USER_NOTIF
	Allow       Action = unix.SECCOMP_RET_ALLOW
	// Deny stands for SECCOMP_RET_ERRNO, TRAP and TRACE, none of which lets the call run here.
	Deny Action = unix.SECCOMP_RET_ERRNO
)

func simplify(action Action) Action {
	switch action {
	case KillThread, Notify, Allow:
		return action
	case unix.SECCOMP_RET_LOG:
		return Allow
	case unix.SECCOMP_RET_ERRNO, unix.SECCOMP_RET_TRAP, unix.SECCOMP_RET_TRACE:
		return Deny
	}
	return KillProcess
}

// Filter is a classic BPF program that the kernel has accepted.
type Filter []unix.SockFilter

// Policy is all that restricts a thread. The zero Policy allows everything.
type Policy struct {
	Strict  bool
	Filters []Filter // never changed in place
}

// Restricts reports whether there is anything to the policy.
func (p Policy) Restricts() bool { return p.Strict || len(p.Filters) > 0 }

// Judge returns what the kernel does about a call.
func (p Policy) Judge(call Call) Action {
	data, _ := binary.Append(nil, binary.NativeEndian, &call) // of a fixed size
	return p.judge(call.Number, data)
}

// AlwaysAllows reports whether a call is allowed whatever its arguments, and wherever it is made.
func (p Policy) AlwaysAllows(number, auditArch uint32) bool {
	data, _ := binary.Append(nil, binary.NativeEndian, []uint32{number, auditArch}) // of a fixed size
	return p.judge(number, data) == Allow
}

var strictCalls = map[uint32]bool{unix.SYS_READ: true, unix.SYS_WRITE: true, unix.SYS_EXIT: true, unix.SYS_RT_SIGRETURN: true}

func (p Policy) judge(number uint32, data []byte) Action {
	if p.Strict && !strictCalls[number] {
		return KillThread
	}
	action := Allow
	for _, filter := range p.Filters {
		action = min(action, Action(filter.run(data)&unix.SECCOMP_RET_ACTION_FULL))
	}
	return simplify(action)
}

// run returns the filter's result, or 0 if that needs more of a Call than data has.
func (f Filter) run(data []byte) uint32 {
	const classBits, operationBits, modeBits = 0x07, 0xf0, 0xe0
	var a, x uint32
	var memory [unix.BPF_MEMWORDS]uint32
	for pc := 0; ; pc++ {
		inst, operand := f[pc], f[pc].K
		if inst.Code&unix.BPF_X != 0 {
			operand = x
		}
		switch class := inst.Code & classBits; class {
		case unix.BPF_LD, unix.BPF_LDX:
			value, known := load(inst.Code&modeBits, inst.K, data, memory[:])
			switch {
			case !known:
				return 0
			case class == unix.BPF_LD:
				a = value
			default:
				x = value
			}
		case unix.BPF_ST:
			memory[inst.K] = a
		case unix.BPF_STX:
			memory[inst.K] = x
		case unix.BPF_ALU:
			if inst.Code&operationBits == unix.BPF_DIV && operand == 0 {
				return 0
			}
			a = operations[inst.Code&operationBits](a, operand)
		case unix.BPF_JMP:
			pc += jump(inst, inst.Code&operationBits, a, operand)
		case unix.BPF_RET:
			if inst.Code&unix.BPF_A != 0 {
				return a
			}
			return inst.K
		case unix.BPF_MISC:
			if inst.Code&unix.BPF_TXA != 0 {
				a = x
			}
			x = a
		}
	}
}

func load(mode uint16, k uint32, data []byte, memory []uint32) (value uint32, known bool) {
	switch {
	case mode == unix.BPF_IMM:
		return k, true
	case mode == unix.BPF_MEM:
		return memory[k], true
	case mode == unix.BPF_LEN:
		return callSize, true
	case int(k) >= len(data):
		return 0, false
	}
	return binary.NativeEndian.Uint32(data[k:]), true
}

var operations = map[uint16]func(a, b uint32) uint32{
	unix.BPF_ADD: func(a, b uint32) uint32 { return a + b },
	unix.BPF_SUB: func(a, b uint32) uint32 { return a - b },
	unix.BPF_MUL: func(a, b uint32) uint32 { return a * b },
	unix.BPF_DIV: func(a, b uint32) uint32 { return a / b },
	unix.BPF_OR:  func(a, b uint32) uint32 { return a | b },
	unix.BPF_AND: func(a, b uint32) uint32 { return a & b },
	unix.BPF_XOR: func(a, b uint32) uint32 { return a ^ b },
	unix.BPF_LSH: func(a, b uint32) uint32 { return a << (b & 31) },
	unix.BPF_RSH: func(a, b uint32) uint32 { return a >> (b & 31) },
	unix.BPF_NEG: func(a, _ uint32) uint32 { return -a },
}

// jump returns how many instructions to skip.
func jump(inst unix.SockFilter, condition uint16, a, b uint32) int {
	switch {
	case condition == unix.BPF_JA:
		return int(inst.K)
	case condition == unix.BPF_JEQ && a == b, condition == unix.BPF_JGT && a > b,
		condition == unix.BPF_JGE && a >= b, condition == unix.BPF_JSET && a&b != 0:
		return int(inst.Jt)
	}
	return int(inst.Jf)
}
