//go:build arm || arm64

package restart

import (
	"encoding/binary"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
)

func words(code ...uint32) string {
	data, _ := binary.Append(nil, binary.LittleEndian, code) // of a fixed size
	return string(data)
}

// The steps are reached through x19 or r8. 64-bit code cannot jump without spoiling a register, so its saved
// registers are a signal frame. Those of 32-bit code are the first argument, cpsr, r1 to r12, lr and the pc.
var trampolines = map[bool]trampoline{
	false: {returns: 20, code: words(
		0xf9400268, 0xa9408660, 0xa9418e62, 0xa9429664, // next: ldr x8, [x19]; ldp x0 to x5, after that
		0xd4000001, 0xa9438a61, 0xa9449263, 0x91016273, // svc #0; ldp x1 to x4, after those; add x19, x19, #88
		0x785fe085, 0x6a0300bf, 0x54000101, // ldurh w5, [x4, #-2]; tst w5, w3; b.ne base
		0xeb01001f, 0x54fffe80, // cmp x0, x1; b.eq next
		0xb7f80060, 0x8b000042, 0x14000003, // tbnz x0, #63, failed; add x2, x2, x0; b base
		0xf100005f, 0x5400004d, // failed: cmp x2, #0; b.le out
		0xaa0203e0,                                     // base: mov x0, x2
		0x9100009f, 0xf9009fe0, 0xd2801168, 0xd4000001, // out: mov sp, x4; str x0, [sp, #312]; rt_sigreturn
	)},
	true: {returns: 12, code: words(
		0xe5987000, 0xe998003f, 0xef000000, // next: ldr r7, [r8]; ldmib r8, {r0-r5}; svc #0
		0xe288801c, 0xe8b8001e, // add r8, #28; ldm r8!, {r1-r4}
		0xe15450b2, 0xe1150003, 0x1a000006, // ldrh r5, [r4, #-2]; tst r5, r3; bne base
		0xe1500001, 0x0afffff5, // cmp r0, r1; beq next
		0xe3500000, 0xa0822000, 0xaa000001, // cmp r0, #0; addge r2, r2, r0; bge base
		0xe3520000, 0xda000000, // cmp r2, #0; ble out
		0xe1a00002,                                     // base: mov r0, r2
		0xe1a0d004, 0xe8bd0006, 0xe12cf002, 0xe8bddffe, // out: mov sp, r4; pop {r1, r2}; msr APSR, r2; pop {r1-r12, lr, pc}
	)},
}

// hosts are the mappings that may take a trampoline, and padding is what their unused ends repeat.
var hosts, padding = []string{"[vdso]", "[sigpage]"}, []string{"\x00\x00\x00\x00", words(0xe7fddef1)}

const (
	pollDataSize = 24
	narrowWords  = 16
	// Offsets in a 64-bit rt_sigframe.
	stackFlagsAt, maskAt, registersAt, recordsAt = 152, 168, 312, 592
	// recordsRoom must be within the address space, used or not.
	recordsRoom = 4096
)

func cursor(regs *arch.Registers) *uint64 {
	if regs.Narrow {
		return &regs.X[8]
	}
	return &regs.X[19]
}

// saveRegisters returns the saved registers and their address, or nothing if the trampoline could not restore them.
func saveRegisters(tid ptrace.TID, regs *arch.Registers) (arch.Addr, []byte) {
	if regs.Conditional() || tid.HasShadowStack() {
		return 0, nil
	}
	if regs.Narrow {
		saved := slices.Concat([]uint64{*regs.SyscallArg(0), regs.Pstate}, regs.X[1:13], []uint64{regs.X[14], uint64(regs.CodePC())})
		return regs.SP() - 4*narrowWords, appendWords(nil, 4, saved...)
	}
	const vectorsSize, fpsimdRecord, noStack = 512, 528<<32 | 0x46508001, 0x7f // invalid flags leave the alternate stack as it is
	vectors, err := tid.ExtraRegisters()
	mask, maskErr := tid.SignalMask()
	if err != nil || maskErr != nil {
		return 0, nil
	}
	frame := make([]byte, recordsAt)
	frame[stackFlagsAt] = noStack
	binary.LittleEndian.PutUint64(frame[maskAt:], uint64(mask))
	copy(frame[registersAt:], appendWords(nil, 8, slices.Concat([]uint64{*regs.SyscallArg(0)}, regs.X[1:], []uint64{regs.Sp, regs.Pc, regs.Pstate})...))
	frame = slices.Concat(frame, appendWords(nil, 8, fpsimdRecord), vectors[vectorsSize:][:8], vectors[:vectorsSize], make([]byte, 16))
	return (regs.SP() - recordsAt - recordsRoom) &^ 15, frame
}

// enter sets a thread to run the trampoline at start.
func enter(regs *arch.Registers, start, steps arch.Addr) {
	regs.PrepareSyscall(start, 0)
	*cursor(regs), regs.Sp = uint64(steps), uint64(steps)&^15
}

// repeat has a thread make its call again, which an ARM kernel would no longer do.
func repeat(regs *arch.Registers) { regs.RepeatSyscall(regs.SyscallNumber()) }

// waitingStep returns where the words after the arguments are of the step that a thread has not finished, if the trampoline is at start.
func waitingStep(regs *arch.Registers) (start arch.Addr, rest uint64, waits bool) {
	const wordsBefore = 7
	start, rest = regs.PC()-trampolines[regs.Narrow].returns, *cursor(regs)+wordsBefore*wordSize(regs.Narrow)
	if regs.SyscallNumber() < 0 { // the kernel has moved it back, if it waits
		return start + 4, rest, true
	}
	return start, rest, interruptedCall(regs)
}

// restoreRegisters undoes saveRegisters.
func restoreRegisters(t thread, savedAt uint64, number int, regs *arch.Registers) {
	if regs.Narrow {
		saved := t.words(savedAt, narrowWords)
		copy(regs.X[1:13], saved[2:])
		regs.Pstate, regs.X[14], regs.Sp = saved[1], saved[14], savedAt+4*narrowWords
		regs.SetCodePC(arch.Addr(saved[15]))
		regs.NoteSyscall(number, saved[0])
		return
	}
	saved := t.words(savedAt+registersAt, 34)
	regs.X, regs.Sp, regs.Pc, regs.Pstate = [31]uint64(saved), saved[31], saved[32], saved[33]
	regs.NoteSyscall(number, saved[0])
}
