// These routines never run in the stub. Their bytes are copied into the target, so they
// refer to nothing outside themselves.

#include "go_asm.h"
#include "textflag.h"

#define END_MARKER QUAD $0x0b0f0b0f0b0f0b0f
#define REG(n) (saved_Regs+8*n)(BX)
#define ARG(n) (shared_Args+8*n)(BX)
#define SUM(n) ROLQ $const_checksumRotation, R14; ADDQ REG(n), R14
#define TAKE_ARG(n, reg) MOVQ REG(reg), AX; MOVQ AX, ARG(n)
#define LOG_ARG(n) MOVQ ARG(n), AX; MOVQ AX, (const_headerArgs+8*n)(R12)

#define REQUIRE(n, unmet, met) \
	MOVQ (rule_Conditions+n*condition__size+condition_Arg)(R13), AX \
	MOVQ shared_Args(BX)(AX*8), AX \
	ANDQ (rule_Conditions+n*condition__size+condition_Mask)(R13), AX \
	CMPQ AX, $64 \
	JAE  unmet \
	MOVQ (rule_Conditions+n*condition__size+condition_Refused)(R13), CX \
	BTQ  AX, CX \
	JCC  met \
unmet: \
	MOVQ (rule_Conditions+n*condition__size+condition_IfArg)(R13), AX \
	MOVQ shared_Args(BX)(AX*8), AX \
	ANDQ (rule_Conditions+n*condition__size+condition_IfMask)(R13), AX \
	CMPQ AX, (rule_Conditions+n*condition__size+condition_IfValue)(R13) \
	JEQ  refuse \
met:

// IN_TARGET goes on if the bytes from SI to AX lie in one of the Targets.
#define IN_TARGET(next, otherwise) \
	MOVL $(16*const_MaxTargets), CX \
next: \
	SUBL $16, CX \
	JCS  otherwise \
	CMPQ SI, shared_Targets(BX)(CX*1) \
	JCS  next \
	CMPQ AX, (shared_Targets+8)(BX)(CX*1) \
	JHI  next

// UNCHECKED refuses a call if the address in AX is in the table of checked memory.
#define UNCHECKED \
	MOVB   $0, AL \
	BSWAPL AX \
	CMPB   const_checksFromShared(BX)(AX*1), $0 \
	JNE    refuse

// callBody records or replays one call, and returns 1 in AX; or does nothing and returns 0.
//
// BX is the shared state, which starts with the saved one, R12 the record, R13 the Rule, R14 the checksum, R15 the tick and
// BP the room of the output, in bytes.
TEXT callBody<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ $0, shared_Performed(BX)
	MOVQ saved_TickBase(BX), R15
	SUBQ saved_Counter(BX), R15
	MOVQ shared_Cursor(BX), R12
	MOVQ REG(0), R14
	SUM(1); SUM(2); SUM(3); SUM(4); SUM(5); SUM(6); SUM(7); SUM(8)
	SUM(9); SUM(10); SUM(11); SUM(12); SUM(13); SUM(14); SUM(15)
	CMPQ shared_Mode(BX), $const_CallsReplayed
	JEQ  replay
	CMPQ shared_Mode(BX), $const_CallsRecorded
	JEQ  record
	JMP  refuse

record:
	MOVQ  shared_CallNr(BX), R13
	CMPQ  R13, $const_ruleCount
	JAE   refuse
	IMULQ $rule__size, R13
	LEAQ  shared_Rules(BX)(R13*1), R13
	CMPB  rule_Enabled(R13), $0
	JEQ   refuse
	TAKE_ARG(0, 7); TAKE_ARG(1, 6); TAKE_ARG(2, 2); TAKE_ARG(3, 10); TAKE_ARG(4, 8); TAKE_ARG(5, 9)
	REQUIRE(0, firstUnmet, firstMet)
	REQUIRE(1, secondUnmet, secondMet)
	CMPB  rule_OnFile(R13), $0
	JEQ   permitted
	MOVL  ARG(0), AX
	ANDL  $(const_descriptorClasses-1), AX
	CMPB  shared_Diverted(BX)(AX*1), $0
	JNE   refuse

permitted:
	CMPB    rule_OfDescriptor(R13), $0
	JEQ     allowed
	MOVL    ARG(0), AX
	MOVL    $const_lastDescriptor, CX
	CMPL    AX, CX
	CMOVLHI CX, AX
	MOVL    AX, CX
	SHRL    $6, CX
	MOVQ    shared_Intercepted(BX)(CX*8), CX
	BTQ     AX, CX
	JCS     refuse

allowed:
	MOVBLZX rule_Arg(R13), DX
	MOVQ    shared_Args(BX)(DX*8), SI
	XORL    BP, BP
	TESTQ   SI, SI
	JEQ     sized
	MOVQ    rule_Size(R13), BP
	CMPB    rule_Counted(R13), $0
	JEQ     sized
	MOVBLZX rule_CountArg(R13), AX
	MOVQ    shared_Args(BX)(AX*8), AX
	CMPQ    AX, $const_recordsSize
	JAE     refuse
	IMULQ   AX, BP

sized:
	MOVQ  shared_Checking(BX), AX
	IMULQ BP, AX
	TESTQ AX, AX
	JEQ   unchecked
	MOVL  SI, AX
	UNCHECKED
	LEAL  -1(SI)(BP*1), AX
	UNCHECKED

unchecked:
	LEAQ (const_headerSize+const_effectHeaderSize+8+const_inputsRoom)(R12)(BP*1), AX
	CMPQ AX, shared_Limit(BX)
	JHI  refuse
	MOVQ SI, const_headerSize(R12)
	CMPB shared_CallKind(BX), $const_vdsoCall
	JHI  timestamp
	LOG_ARG(0); LOG_ARG(1); LOG_ARG(2); LOG_ARG(3); LOG_ARG(4); LOG_ARG(5)
	CMPB rule_Blocks(R13), $0
	JEQ  perform
	CMPQ shared_Gate(BX), $0
	JEQ  refuse
	MOVQ DX, CX
	RDTSC
	MOVL AX, shared_Entered(BX)
	MOVL DX, (shared_Entered+4)(BX)
	MOVQ CX, DX
	MOVQ shared_Buffer(BX), DI
	TESTQ DI, DI
	JEQ  perform
	TESTQ BP, BP
	JEQ  perform
	CMPQ BP, $const_slotBufferSize
	JHI  refuse
	MOVQ SI, AX
	ADDQ BP, AX
	JCS  refuse
	IN_TARGET(target, refuse)
	MOVQ DI, shared_Args(BX)(DX*8)
	CMPB rule_ByResult(R13), $0
	JNE  perform
	MOVQ BP, CX
	REP; MOVSB

perform:
	MOVQ shared_CallNr(BX), AX
	MOVQ ARG(0), DI
	MOVQ ARG(1), SI
	MOVQ ARG(2), DX
	MOVQ ARG(3), R10
	MOVQ ARG(4), R8
	MOVQ ARG(5), R9
	CMPB rule_Blocks(R13), $0
	JEQ  direct
	MOVQ shared_Gate(BX), CX
	CALL CX
	JMP  performed

direct:
	SYSCALL

performed:
	MOVQ  AX, shared_Result(BX)
	MOVQ  $1, shared_Performed(BX)
	CMPQ  AX, $-4095
	JCS   succeeded
	NEGL  AX
	MOVBLZX AX, AX
	CMPB  shared_LateErrors(BX)(AX*1), $0
	JNE   handOver
	XORL  BP, BP
	JMP   stamp

succeeded:
	CMPB    rule_ByResult(R13), $0
	JEQ     measured
	IMULQ   rule_Size(R13), AX
	CMPQ    AX, BP
	JAE     measured
	XCHGQ   AX, BP
	TESTQ   BP, BP
	JEQ     stamp

	// A result can also be short because a fault has cut off the next piece, of which a part is then written.
	MOVBLZX rule_Arg(R13), DX
	MOVQ    const_headerSize(R12), SI
	CMPQ    SI, shared_Args(BX)(DX*8)
	JNE     measured
	LEAQ    -1(SI)(AX*1), CX
	XORQ    SI, CX
	SHRQ    $12, CX
	JEQ     measured
	ADDQ    SI, AX
	IN_TARGET(shortTarget, handOver)

measured:
	TESTQ   BP, BP
	JEQ     stamp
	MOVBLZX rule_Arg(R13), DX
	MOVQ    shared_Args(BX)(DX*8), DX
	MOVQ    const_headerSize(R12), DI
	CMPQ    DX, DI
	JEQ     log
	MOVQ    DX, SI
	MOVQ    BP, CX
	REP; MOVSB

log:
	MOVQ BP, (const_headerSize+8)(R12)
	MOVQ DX, SI
	LEAQ (const_headerSize+const_effectHeaderSize)(R12), DI
	MOVQ BP, CX
	REP; MOVSB
	ADDQ $(const_effectHeaderSize+7), BP
	ANDQ $-8, BP

stamp:
	CMPB shared_CallKind(BX), $const_systemCall
	JNE  stamped
	MOVQ saved_Flags(BX), AX
	MOVQ AX, shared_Extra(BX)
	LEAQ rule_Inputs(R13), R10

	// Each Input, at R10, is copied from SI to DI. R9 is the result, and BP the size of the effects so far.
input:
	MOVBLZX input_Kind(R10), R11
	TESTL   R11, R11
	JEQ     stamped
	MOVBLZX input_Arg(R10), DX
	MOVQ    const_headerArgs(R12)(DX*8), SI
	TESTQ   SI, SI
	JEQ     nextInput
	LEAQ    (const_headerSize+const_effectHeaderSize)(R12)(BP*1), DI
	MOVQ    shared_Result(BX), R9
	CMPL    R11, $const_pathInput
	JNE     sent
	MOVL    $const_maxPath, CX
	CMPB    shared_FaultsHarm(BX), $0
	JEQ     mayRead
	TESTQ   R9, R9 // only success shows that the kernel could read it
	JMI     nextInput

mayRead:
	TESTQ   BP, BP
	JEQ     path
	CMPL    (const_headerSize+12)(R12), $0
	JNE     path
	MOVQ    SI, AX // the output may have overwritten it
	SUBQ    const_headerSize(R12), AX
	CMPQ    AX, (const_headerSize+8)(R12)
	JCS     nextInput
	NEGQ    AX
	CMPQ    AX, CX
	CMOVQCS AX, CX

path:
	MOVBLZX (SI), AX
	TESTL   AX, AX
	JEQ     note
	MOVB    AX, (DI)
	INCQ    SI
	INCQ    DI
	DECL    CX
	JNE     path
	JMP     nextInput

sent:
	CMPB  shared_FaultsHarm(BX), $0 // a write to /dev/null succeeds with any address
	JNE   nextInput
	TESTQ R9, R9
	JLE   nextInput
	CMPQ  R9, $const_maxSent
	JLS   kept
	MOVL  $const_sentPrefix, R9

kept:
	CMPL R11, $const_bytesInput
	JEQ  bytes
	MOVQ SI, R8
	CMPL R11, $const_messageInput
	JNE  iovec
	MOVQ 16(SI), R8

iovec:
	MOVQ    (R8), SI
	MOVQ    8(R8), CX
	CMPQ    CX, R9
	CMOVQHI R9, CX
	ADDQ    $16, R8
	SUBQ    CX, R9
	REP; MOVSB
	JNE     iovec
	JMP     note

bytes:
	MOVBLZX (SI), AX // REP MOVSB is slow to start, and most are short
	MOVB    AX, (DI)
	INCQ    SI
	INCQ    DI
	DECL    R9
	JNE     bytes

note:
	LEAQ const_headerSize(R12)(BP*1), SI
	LEAQ -const_effectHeaderSize(DI), AX
	SUBQ SI, AX
	MOVQ DX, (SI)
	MOVL AX, 8(SI)
	MOVL $const_inputNote, 12(SI)
	LEAQ (const_effectHeaderSize+7)(BP)(AX*1), BP
	ANDQ $-8, BP

nextInput:
	ADDQ $input__size, R10
	JMP  input

stamped:
	RDTSC
	SHLQ $32, DX
	ORQ  DX, AX
	JMP  commit

timestamp:
	CMPQ shared_CallNr(BX), $const_numberRdtscp
	JEQ  withAux
	RDTSC
	JMP  timed

withAux:
	RDTSCP
	MOVQ CX, shared_Extra(BX)

timed:
	SHLQ $32, DX
	ORQ  DX, AX
	MOVQ AX, shared_Result(BX)

commit:
	MOVQ AX, const_headerTSC(R12)
	ADDQ $const_headerSize, BP
	MOVL BP, (R12)
	MOVQ shared_CallKind(BX), AX
	ORQ  $const_simpleAtExit, AX
	MOVW AX, const_headerKind(R12)
	MOVQ shared_CallNr(BX), AX
	MOVW AX, const_headerNumber(R12)
	MOVQ R15, const_headerTick(R12)
	MOVQ shared_Site(BX), AX
	MOVQ -const_sitePC(AX), AX
	MOVQ AX, const_headerPC(R12)
	MOVQ R14, const_headerCheck(R12)
	MOVQ shared_Result(BX), AX
	MOVQ AX, const_headerResult(R12)
	MOVQ shared_Extra(BX), AX
	MOVQ AX, const_headerExtra(R12)
	ADDQ R12, BP

done:
	MOVQ BP, shared_Cursor(BX)
	MOVQ const_headerTSC(R12), AX
	MOVQ AX, shared_LastTSC(BX)
	MOVL $1, AX
	RET

replay:
	CMPQ R12, shared_Limit(BX)
	JAE  refuse
	CMPQ R15, const_headerTick(R12)
	JNE  refuse
	CMPQ R14, const_headerCheck(R12)
	JNE  refuse
	MOVQ shared_Site(BX), AX
	MOVQ -const_sitePC(AX), AX
	CMPQ AX, const_headerPC(R12)
	JNE  refuse
	MOVQ const_headerResult(R12), AX
	MOVQ AX, shared_Result(BX)
	MOVQ const_headerExtra(R12), AX
	MOVBLZX shared_CallKind(BX), CX
	ORQ  AX, CX // 0 for a system call without its r11
	CMOVQEQ saved_Flags(BX), AX
	MOVQ AX, shared_Extra(BX)
	MOVL (R12), BP
	ADDQ R12, BP
	LEAQ const_headerSize(R12), SI

effect:
	CMPQ SI, BP
	JAE  done
	MOVQ (SI), DI
	MOVL 8(SI), CX
	ADDQ $const_effectHeaderSize, SI
	CMPL -4(SI), $0
	JNE  passOver // a note
	REP; MOVSB

passOver:
	ADDQ CX, SI
	ADDQ $7, SI
	ANDQ $-8, SI
	JMP  effect

handOver:
	BYTE $0xcc

refuse:
	XORL AX, AX
	RET
	END_MARKER

// batch makes the SI Requests at DI, and runs on into the int3 that follows it.
TEXT batch<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ DI, BX
	MOVQ SI, R12

next:
	MOVQ Request_Number(BX), AX
	MOVQ (Request_Args+0)(BX), DI
	MOVQ (Request_Args+8)(BX), SI
	MOVQ (Request_Args+16)(BX), DX
	MOVQ (Request_Args+24)(BX), R10
	MOVQ (Request_Args+32)(BX), R8
	MOVQ (Request_Args+40)(BX), R9
	SYSCALL
	MOVQ AX, Request_Result(BX)
	ADDQ $Request__size, BX
	DECQ R12
	JNE  next
	END_MARKER

// func callBodyStart() *byte
TEXT ·callBodyStart(SB), NOSPLIT, $0-8
	LEAQ callBody<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET

// func batchStart() *byte
TEXT ·batchStart(SB), NOSPLIT, $0-8
	LEAQ batch<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET
