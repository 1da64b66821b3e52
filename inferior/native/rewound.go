package native

import (
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/restart"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// Before a signal's stop or an interrupt's, an ARM kernel rewinds a sleeping thread to its system call instruction.
// If the thread goes on from there, the kernel makes restart_syscall in place of its call, and a seccomp filter may
// kill it for that. Filters are asked after the entry stop, so the engine puts the right number back there.

// recoverSleep turns the registers of a rewound thread, whose filter may forbid restart_syscall, into those after its call.
func (t *thread) recoverSleep(s *space) {
	left := t.regs
	number, args := left.NextSyscallNumber(), restart.Args(&left)
	if !syscalls.Host(left.Is32Bit()).RestartsFromBlock(uint64(number), args) || !s.atSyscall(t) {
		return
	}
	left.SetPC(left.PC() + left.CodePC() - left.SyscallGate())
	t.tid.RecoverCall(&left)
	if restart.Args(&left) != args { // the kernel tells of an earlier call, so this one has yet to begin
		return
	}
	left.SetSyscallResult(-int64(syscalls.RestartFromBlock))
	if t.unfinishedCall(&left, clock.Now, t.woken) != nil {
		t.regs, t.regsDirty, t.hidden.rewound = left, true, true
		t.noteRegisters(&t.regs)
	}
}

// insistOnStep follows the entry to a step of a retry.
func (t *thread) insistOnStep() {
	if !ptrace.ShowsCalls && t.regs.SyscallNumber() != t.retry.stepNumber {
		t.regs.ReplaceSyscall(t.retry.stepNumber)
		t.regsDirty = true
	}
}

// reenter has a stopped thread that was rewound begin its next step, and leave it. The kernel then has no restart in
// mind, and the thread can be handed over or detached.
func (h *halter) reenter(t *thread) error {
	for t.hidden.rewound && t.state == stopped && !t.signalDue() {
		if err := t.continueRetry(h.events.image.space); err != nil || !t.retry.inStep {
			return err
		}
		if err := t.start(toSyscall, 0); err != nil {
			return err
		}
		if err := h.await(t, func(*thread) bool { return t.state == running }); err != nil {
			return err
		}
	}
	return nil
}
