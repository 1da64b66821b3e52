//go:build !cgo

#include "go_asm.h"
#include "textflag.h"

#define SYS_fcntl64 221
#define SYS_rt_sigaction 174
#define SYS_rt_sigprocmask 175
#define F_GETFD 1
#define SIGSET_SIZE 8

// The runtime's entry point calls _cgo_init, if that is set, before it does anything else.
// Only runtime/cgo would set it otherwise.
DATA _cgo_init(SB)/4, $beforeRuntime<>(SB)
GLOBL _cgo_init(SB), NOPTR, $4

// beforeRuntime fills atEntry. Its caller keeps nothing in R0 to R7.
TEXT beforeRuntime<>(SB), NOSPLIT|NOFRAME, $0
	MOVW $·atEntry(SB), R4
	MOVW $2, R5

descriptor:
	MOVW  R5, R0
	MOVW  $F_GETFD, R1
	MOVW  $SYS_fcntl64, R7
	SWI   $0
	MOVW  R0>>31, R0
	ADD   R5, R4, R6
	MOVB  R0, entryState_closed(R6)
	SUB.S $1, R5
	BGE   descriptor

	MOVW $0, R0
	MOVW $0, R1
	ADD  $entryState_mask, R4, R2
	MOVW $SIGSET_SIZE, R3
	MOVW $SYS_rt_sigprocmask, R7
	SWI  $0

	ADD  $entryState_actions, R4, R2
	MOVW $1, R5

signal:
	MOVW R5, R0
	MOVW $SYS_rt_sigaction, R7
	SWI  $0
	ADD  $sigaction__size, R2
	ADD  $1, R5
	CMP  $const_lastSignal, R5
	BLE  signal
	RET
