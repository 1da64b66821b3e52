//go:build !cgo

#include "go_asm.h"
#include "textflag.h"

#define SYS_fcntl 25
#define SYS_rt_sigaction 134
#define SYS_rt_sigprocmask 135
#define F_GETFD 1
#define SIGSET_SIZE 8

// The runtime's entry point calls _cgo_init, if that is set, before it does anything else.
// Only runtime/cgo would set it otherwise.
DATA _cgo_init(SB)/8, $beforeRuntime<>(SB)
GLOBL _cgo_init(SB), NOPTR, $8

// beforeRuntime fills atEntry. It has C's calling convention.
TEXT beforeRuntime<>(SB), NOSPLIT|NOFRAME, $0
	MOVD $·atEntry(SB), R9
	MOVD $2, R10

descriptor:
	MOVD R10, R0
	MOVD $F_GETFD, R1
	MOVD $SYS_fcntl, R8
	SVC
	LSR  $63, R0
	ADD  R10, R9, R11
	MOVB R0, entryState_closed(R11)
	SUBS $1, R10
	BGE  descriptor

	MOVD $0, R0
	MOVD $0, R1
	ADD  $entryState_mask, R9, R2
	MOVD $SIGSET_SIZE, R3
	MOVD $SYS_rt_sigprocmask, R8
	SVC

	ADD  $entryState_actions, R9, R2
	MOVD $1, R10

signal:
	MOVD R10, R0
	MOVD $SYS_rt_sigaction, R8
	SVC
	ADD  $sigaction__size, R2
	ADD  $1, R10
	CMP  $const_lastSignal, R10
	BLE  signal
	RET
