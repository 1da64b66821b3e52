//go:build !cgo

#include "go_asm.h"
#include "textflag.h"

#define SYS_rt_sigaction 13
#define SYS_rt_sigprocmask 14
#define SYS_fcntl 72
#define SYS_arch_prctl 158
#define F_GETFD 1
#define ARCH_SET_FS 0x1002
#define SIGSET_SIZE 8

// The runtime's entry point calls _cgo_init, if that is set, before it does anything else.
// Only runtime/cgo would set it otherwise.
DATA _cgo_init(SB)/8, $beforeRuntime<>(SB)
GLOBL _cgo_init(SB), NOPTR, $8

GLOBL threadStorage<>(SB), NOPTR, $128

// beforeRuntime fills atEntry. It has C's calling convention.
TEXT beforeRuntime<>(SB), NOSPLIT|NOFRAME, $0
	LEAQ ·atEntry(SB), R8
	MOVQ $2, DI

descriptor:
	MOVQ  $F_GETFD, SI
	MOVQ  $SYS_fcntl, AX
	SYSCALL
	TESTQ AX, AX
	SETMI entryState_closed(R8)(DI*1)
	DECQ  DI
	JGE   descriptor

	XORL DI, DI
	XORL SI, SI
	LEAQ entryState_mask(R8), DX
	MOVQ $SIGSET_SIZE, R10
	MOVQ $SYS_rt_sigprocmask, AX
	SYSCALL

	LEAQ entryState_actions(R8), DX

signal:
	INCQ DI
	MOVQ $SYS_rt_sigaction, AX
	SYSCALL
	ADDQ $sigaction__size, DX
	CMPQ DI, $const_lastSignal
	JLT  signal

	// The runtime now takes it that a C library has given the main thread its thread-local storage.
	MOVQ $ARCH_SET_FS, DI
	LEAQ threadStorage<>+64(SB), SI
	MOVQ SI, (SI)
	MOVQ $SYS_arch_prctl, AX
	SYSCALL
	RET
