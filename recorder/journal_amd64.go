package recorder

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

// CallAt returns the system call that a thread stands at. The ABI is nil if it stands at another instruction.
func CallAt(memory syscalls.Reader, r *arch.Registers) (abi *syscalls.ABI, number uint64, args syscalls.Args) {
	var code [arch.SyscallLen]byte
	_, _ = memory.Read(r.PC(), code[:]) // then it is no call
	switch string(code[:]) {
	case "\x0f\x05":
		return syscalls.AMD64, uint64(uint32(r.Rax)), syscalls.Args{r.Rdi, r.Rsi, r.Rdx, r.R10, r.R8, r.R9}
	case "\xcd\x80":
		return syscalls.I386, uint64(uint32(r.Rax)), syscalls.Args{r.Rbx, r.Rcx, r.Rdx, r.Rsi, r.Rdi, r.Rbp}
	}
	return nil, 0, args
}
