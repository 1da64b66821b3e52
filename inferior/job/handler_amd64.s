#include "go_asm.h"
#include "textflag.h"

#define SYS_write 1
#define SIGINFO_SIZE 128
#define SI_CODE 8
#define SI_PID 16
#define SI_KERNEL 0x80
#define SI_TIMER -2

DATA ·handlerAddress(SB)/8, $handler<>(SB)
GLOBL ·handlerAddress(SB), NOPTR, $8

// handler is called by the kernel, with the signal in DI, its siginfo at SI and the context at DX.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	LEAQ ·state(SB), R8
	MOVL SI_CODE(SI), AX
	CMPL AX, $SI_KERNEL
	JEQ  kernel
	CMPL AX, $SI_TIMER
	JEQ  ours
	CMPL AX, $0
	JGT  ours            // a fault, or news of a child
	MOVL SI_PID(SI), AX
	CMPQ AX, handlerState_pid(R8)
	JEQ  ours

outside:
	MOVQ handlerState_pipe(R8), DI
	MOVQ $SIGINFO_SIZE, DX
	MOVQ $SYS_write, AX
	SYSCALL
	RET

kernel:
	LEAL -1(DI), CX
	MOVQ handlerState_fromKernel(R8), AX
	BTQ  CX, AX
	JCS  outside

ours:
	MOVL  DI, CX
	MOVQ  handlerState_previous(R8)(CX*8), AX
	TESTQ AX, AX
	JEQ   done
	JMP   AX

done:
	RET
