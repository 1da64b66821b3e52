#include "go_asm.h"
#include "textflag.h"

#define SYS_write 4
#define SIGINFO_SIZE 128
#define SI_CODE 8
#define SI_PID 12
#define SI_KERNEL 0x80
#define SI_TIMER -2

DATA ·handlerAddress(SB)/4, $handler<>(SB)
GLOBL ·handlerAddress(SB), NOPTR, $4

// handler is called by the kernel, with the signal in R0, its siginfo at R1 and the context at R2.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVW $·state(SB), R3
	MOVW SI_CODE(R1), R4
	CMP  $SI_KERNEL, R4
	BEQ  kernel
	CMP  $SI_TIMER, R4
	BEQ  ours
	CMP  $0, R4
	BGT  ours                     // a fault, or news of a child
	MOVW SI_PID(R1), R4
	MOVW handlerState_pid(R3), R5
	CMP  R4, R5
	BEQ  ours

outside:
	MOVW handlerState_pipe(R3), R0
	MOVW $SIGINFO_SIZE, R2
	MOVW $SYS_write, R7
	SWI  $0
	RET

kernel:
	// The set's low word has every signal that the kernel sends so.
	SUB  $1, R0, R4
	MOVW handlerState_fromKernel(R3), R5
	MOVW R5>>R4, R5
	TST  $1, R5
	BNE  outside

ours:
	ADD    R0<<2, R3
	MOVW   handlerState_previous(R3), R4
	CMP    $0, R4
	RET.EQ
	B      (R4)
