#include "go_asm.h"
#include "textflag.h"

#define SYS_write 64
#define SIGINFO_SIZE 128
#define SI_CODE 8
#define SI_PID 16
#define SI_KERNEL 0x80
#define SI_TIMER -2

DATA ·handlerAddress(SB)/8, $handler<>(SB)
GLOBL ·handlerAddress(SB), NOPTR, $8

// handler is called by the kernel, with the signal in R0, its siginfo at R1 and the context at R2.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVD  $·state(SB), R3
	MOVWU R0, R0
	MOVW  SI_CODE(R1), R4
	CMP   $SI_KERNEL, R4
	BEQ   kernel
	CMP   $SI_TIMER, R4
	BEQ   ours
	CMP   $0, R4
	BGT   ours                     // a fault, or news of a child
	MOVWU SI_PID(R1), R4
	MOVD  handlerState_pid(R3), R5
	CMP   R4, R5
	BEQ   ours

outside:
	MOVD handlerState_pipe(R3), R0
	MOVD $SIGINFO_SIZE, R2
	MOVD $SYS_write, R8
	SVC
	RET

kernel:
	SUB  $1, R0, R4
	MOVD handlerState_fromKernel(R3), R5
	LSR  R4, R5
	TBNZ $0, R5, outside

ours:
	ADD  R0<<3, R3
	MOVD handlerState_previous(R3), R4
	CBZ  R4, done
	JMP  (R4)

done:
	RET
