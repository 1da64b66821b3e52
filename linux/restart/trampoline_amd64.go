package restart

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

var trampolines = map[bool]trampoline{
	false: {returns: 12, code: "" +
		"\x58\x5f\x5e\x5a\x41\x5a\x41\x58\x41\x59" + // next: pop rax, rdi, rsi, rdx, r10, r8, r9
		"\x0f\x05\x59\x5e\x5a\x5f" + // syscall; pop rcx, rsi, rdx, rdi
		"\x66\x85\x57\xfe\x75\x14" + // test [rdi-2], dx; jnz base
		"\x48\x39\xc8\x74\xe5" + // cmp rax, rcx; je next
		"\x48\x85\xc0\x78\x05" + // test rax, rax; js failed
		"\x48\x01\xc6\xeb\x05" + // add rsi, rax; jmp base
		"\x48\x85\xf6\x7e\x03" + // failed: test rsi, rsi; jle out
		"\x48\x89\xf0" + // base: mov rax, rsi
		"\x48\x89\xfc\x5f\x5e\x5a\x41\x5a\x41\x58\x41\x59" + // out: mov rsp, rdi; pop rdi, rsi, rdx, r10, r8, r9
		"\x4c\x8b\x1c\x24\x9d\x59" + // mov r11, [rsp]; popf; pop rcx
		"\x48\x8d\xa4\x24\x80\x00\x00\x00\xff\xe1"}, // lea rsp, [rsp+128]; jmp rcx
	true: {returns: 9, code: "" +
		"\x58\x5b\x59\x5a\x5e\x5f\x5d" + // next: pop eax, ebx, ecx, edx, esi, edi, ebp
		"\xcd\x80\x59\x5e\x5a\x5f" + // int 0x80; pop ecx, esi, edx, edi
		"\x66\x85\x57\xfe\x75\x10" + // test [edi-2], dx; jnz base
		"\x39\xc8\x74\xe9" + // cmp eax, ecx; je next
		"\x85\xc0\x78\x04" + // test eax, eax; js failed
		"\x01\xc6\xeb\x04" + // add esi, eax; jmp base
		"\x85\xf6\x7e\x02" + // failed: test esi, esi; jle out
		"\x89\xf0" + // base: mov eax, esi
		"\x89\xfc\x5b\x59\x5a\x5e\x5f\x5d" + // out: mov esp, edi; pop ebx, ecx, edx, esi, edi, ebp
		"\x9d\xc2\x80\x00"}, // popf; ret 128
}

// hosts are the mappings that may take a trampoline, and padding is what their unused ends repeat.
var hosts, padding = []string{"[vdso]"}, []string{"\x00"}

const pollDataSize = 8

// savedWords are the arguments, the flags and the pc. They lie just below the red zone.
const savedWords = 8

// saveRegisters returns the saved registers and their address.
func saveRegisters(_ ptrace.TID, regs *arch.Registers) (arch.Addr, []byte) {
	args := Args(regs)
	saved := appendWords(nil, wordSize(regs.Is32Bit()), append(args[:], regs.Flags(), uint64(regs.PC()))...)
	return regs.SP() - redZone - arch.Addr(len(saved)), saved
}

// enter sets a thread to run the trampoline at start.
func enter(regs *arch.Registers, start, steps arch.Addr) {
	regs.PrepareSyscall(start, 0)
	regs.Rsp = uint64(steps)
}

// repeat has a thread make its call again, which the kernel does by itself.
func repeat(*arch.Registers) {}

// waitingStep returns where the words after the arguments are of the step that a thread has not finished, if the trampoline is at start.
func waitingStep(regs *arch.Registers) (start arch.Addr, rest uint64, waits bool) {
	return regs.PC() - trampolines[regs.Is32Bit()].returns, regs.Rsp, interruptedCall(regs)
}

// restoreRegisters undoes saveRegisters.
func restoreRegisters(t thread, savedAt uint64, number int, regs *arch.Registers) {
	saved := t.words(savedAt, savedWords)
	Step{Args: syscalls.Args(saved)}.Load(regs)
	regs.Eflags, regs.Rip, regs.Rsp, regs.OrigRax = saved[6], saved[7], savedAt+savedWords*t.word+redZone, uint64(number)
	if !regs.Is32Bit() {
		regs.Rcx, regs.R11 = regs.Rip, regs.Eflags
	}
}
