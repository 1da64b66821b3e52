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
#define LOG_REG(n, field) MOVQ REG(n), AX; MOVQ AX, field(DX)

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
	SHRL   $8, AX \
	CMPB   const_checksFromShared(BX)(AX*1), $0 \
	JNE    refuse

#define ACCESS(field) (shared_Access+field)(BX)
#define SLOT(field, n) (const_slotsFromShared+field+n*copySlot__size)(BX)(DI*1)

// FIND_SLOT gives DI the offset of the slot of the address in SI, as copyIndex does. It uses DX.
#define FIND_SLOT \
	MOVQ  SI, DI \
	SHRQ  $12, DI \
	MOVQ  DI, DX \
	SHRQ  $13, DX \
	IMULQ $const_copySpread, DX \
	ADDL  DX, DI \
	ANDL  $(const_copyCount-1), DI \
	SHLL  $4, DI

// OBSERVED goes on if the nth slot from DI has the page in DX, and a recent observation of it.
#define OBSERVED(n, otherwise) \
	CMPQ DX, SLOT(copySlot_Page, n) \
	JNE  otherwise \
	MOVQ SLOT(copySlot_Observed, n), AX \
	CMPQ AX, ACCESS(accessState_Heard) \
	JCS  otherwise \
	ADDQ R11, AX \
	ADDQ $const_observationLife, AX \
	CMPQ AX, saved_TickBase(BX) \
	JLS  otherwise

// ASK_FOR makes the page of an address recent, and sets its bit in R13.
#define ASK_FOR(field) \
	MOVQ ACCESS(field), AX \
	ANDQ $-const_pageSize, AX \
	MOVL AX, CX \
	SHRL $12, CX \
	ANDL $(const_recentPages-1), CX \
	MOVQ AX, (shared_Access+accessState_Recent)(BX)(CX*8) \
	BTSL CX, R13

#define DIFFER(n) MOVQ (8*n)(SI), AX; XORQ (8*n)(R8), AX; ORQ AX, DX
#define TAKE(n) MOVQ (8*n)(SI), AX; MOVQ AX, (8*n)(R8); MOVQ AX, (const_headerSize+8*n)(R12)(BP*1)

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
	CMPB shared_CallKind(BX), $const_loadEvent
	JEQ  observe
	CMPQ shared_Mode(BX), $const_CallsRecorded
	JEQ  record
	JMP  refuse

record:
	CMPB  shared_CallKind(BX), $const_instructionEvent
	JEQ   instruction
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
	CMPB  rule_SetsMask(R13), $0
	JEQ   maskAllowed
	CMPB  shared_KeepsMask(BX), $0
	JNE   refuse
	MOVQ  ARG(1), SI
	TESTQ SI, SI
	JEQ   maskAllowed
	MOVQ  (SI), AX
	MOVQ  AX, shared_SignalSet(BX)
	TESTQ $const_stubSignals, AX
	JNE   refuse

maskAllowed:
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
	CMPB rule_SetsMask(R13), $0
	JEQ  gate
	TESTQ SI, SI
	JEQ  gate
	LEAQ shared_SignalSet(BX), SI

gate:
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
	LEAQ 1(R15), AX
	MOVQ AX, ACCESS(accessState_Heard)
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
	CMPB AX, $const_instructionEvent
	JNE  simple
	MOVL $(const_instructionEvent+const_atExitFlag), AX

simple:
	CMPB AX, $const_loadEvent
	JNE  flagged
	MOVL $(const_loadEvent+const_simpleFlag), AX

flagged:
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

	// This runs a cpuid or an xsavec, and logs it. DI is where the next effect goes.
instruction:
	LEAQ (const_headerSize+2*const_effectHeaderSize+const_savedSize+registers__size)(R12), AX
	CMPQ AX, shared_Limit(BX)
	JHI  refuse
	LEAQ const_headerSize(R12), DI
	MOVL REG(0), AX
	CMPQ shared_CallNr(BX), $const_cpuidLength
	JEQ  identify
	MOVL REG(2), DX
	CMPB shared_FaultsHarm(BX), $0
	JNE  refuse
	MOVL AX, CX
	ANDL $~const_savedComponents, CX
	ORL  DX, CX
	JNE  refuse
	MOVQ shared_Extra(BX), SI
	LOCK; ORB $0, (const_savedSize-1)(SI) // all that is logged must be writable
	LOCK; ORB $0, (SI)
	XSAVEC64 (SI)
	MOVQ SI, (DI)
	MOVL $const_savedSize, CX
	MOVQ CX, 8(DI)
	ADDQ $const_effectHeaderSize, DI
	REP; MOVSB
	JMP  outcome

identify:
	MOVL REG(1), CX
	MOVQ BX, SI
	CPUID
	XCHGQ BX, SI
	CMPL REG(0), $const_ExtendedFeatures
	JNE  identified
	CMPL REG(1), $0
	JNE  identified
	ANDL $~const_HiddenFeatures, SI

identified:
	MOVQ AX, REG(0)
	MOVQ CX, REG(1)
	MOVQ DX, REG(2)
	MOVQ SI, REG(3)

outcome:
	MOVQ shared_Thread(BX), AX
	MOVQ AX, (DI)
	MOVL $registers__size, CX
	MOVL CX, 8(DI)
	MOVL $const_registersEffect, 12(DI)
	LEAQ const_effectHeaderSize(DI), DX
	MOVQ DX, DI
	LEAQ shared_Template(BX), SI
	REP; MOVSB
	LOG_REG(0, registers_Rax); LOG_REG(1, registers_Rcx); LOG_REG(2, registers_Rdx); LOG_REG(3, registers_Rbx)
	LOG_REG(4, registers_Rsp); LOG_REG(5, registers_Rbp); LOG_REG(6, registers_Rsi); LOG_REG(7, registers_Rdi)
	LOG_REG(8, registers_R8); LOG_REG(9, registers_R9); LOG_REG(10, registers_R10); LOG_REG(11, registers_R11)
	LOG_REG(12, registers_R12); LOG_REG(13, registers_R13); LOG_REG(14, registers_R14); LOG_REG(15, registers_R15)
	MOVQ saved_Flags(BX), AX
	MOVQ AX, registers_Eflags(DX)
	MOVQ shared_Site(BX), AX
	MOVQ -const_sitePC(AX), AX
	ADDQ shared_CallNr(BX), AX
	MOVQ AX, registers_Rip(DX)
	LEAQ -const_headerSize(DI), BP
	SUBQ R12, BP
	XORL AX, AX
	MOVQ AX, shared_CallNr(BX)
	MOVQ AX, shared_Result(BX)
	MOVQ AX, shared_Extra(BX)
	LEAQ 1(R15), AX
	MOVQ AX, ACCESS(accessState_Heard)
	JMP  stamped

	// This logs how the pages of an access differ from their copies, and if they do, the other recent ones too.
	// R13 has a bit for each page that is still to do, and R9 for each that may take another's slot.
	// R11 has 1 if any has differed, and 2 if the others have been asked for. BP is the size of the effects so far.
observe:
	CMPB ACCESS(accessState_Enabled), $0
	JEQ  refuse
	LEAQ (const_headerSize+const_recentPages*const_pageRoom)(R12), AX
	CMPQ AX, shared_Limit(BX)
	JHI  refuse
	XORL BP, BP
	XORL R11, R11
	XORL R13, R13
	MOVQ BP, shared_Result(BX)
	MOVQ BP, shared_Extra(BX)
	ASK_FOR(accessState_Addr)
	ASK_FOR(accessState_Last)
	MOVL R13, R9

	// SI goes through the page, and R8 through its copy. R10 is 1 if that is new. DI is the effect that a line can join.
nextPage:
	BSFL  R13, CX
	JEQ   pagesDone
	BTRL  CX, R13
	MOVQ  (shared_Access+accessState_Recent)(BX)(CX*8), SI
	TESTQ SI, SI
	JEQ   nextPage
	FIND_SLOT
	XORL  R10, R10
	CMPQ  SI, SLOT(copySlot_Page, 0)
	JEQ   held
	BTL   CX, R9
	JCC   nextPage
	MOVQ  SI, SLOT(copySlot_Page, 0)
	INCL  R10

held:
	LEAQ 1(R15), AX
	MOVQ AX, SLOT(copySlot_Observed, 0)
	SHLL $8, DI
	LEAQ const_copiesFromShared(BX)(DI*1), R8
	XORL DI, DI

line:
	MOVL  R10, DX
	DIFFER(0); DIFFER(1); DIFFER(2); DIFFER(3); DIFFER(4); DIFFER(5); DIFFER(6); DIFFER(7)
	JNE   differs
	XORL  DI, DI

nextLine:
	ADDQ  $64, SI
	ADDQ  $64, R8
	TESTL $(const_pageSize-1), SI
	JNE   line
	SUBQ  $const_pageSize, SI
	MOVQ  SI, const_headerSize(R12)(BP*1)
	MOVL  $8, (const_headerSize+8)(R12)(BP*1)
	MOVL  $const_observedNote, (const_headerSize+12)(R12)(BP*1)
	MOVQ  $const_pageSize, (const_headerSize+const_effectHeaderSize)(R12)(BP*1)
	ADDQ  $(const_effectHeaderSize+8), BP
	JMP   nextPage

differs:
	TESTQ DI, DI
	JNE   join
	LEAQ  const_headerSize(R12)(BP*1), DI
	MOVQ  SI, (DI)
	MOVQ  $0, 8(DI)
	ADDQ  $const_effectHeaderSize, BP
	ORL   $1, R11

join:
	TAKE(0); TAKE(1); TAKE(2); TAKE(3); TAKE(4); TAKE(5); TAKE(6); TAKE(7)
	ADDQ $64, BP
	ADDL $64, 8(DI)
	JMP  nextLine

pagesDone:
	CMPL R11, $1
	JNE  stamped
	LEAQ 1(R15), AX
	MOVQ AX, ACCESS(accessState_Heard)
	CMPB shared_FaultsHarm(BX), $0 // a file may have been cut short
	JNE  stamped
	MOVL $((1<<const_recentPages)-1), R13
	XORL R9, R13
	XORL R9, R9
	ORL  $2, R11
	JMP  nextPage

handOver:
	BYTE $0xcc

refuse:
	XORL AX, AX
	RET
	END_MARKER

// accessBody chooses the continuation for an access at Addr, and leaves that in CX. AX has the flags.
TEXT accessBody<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ    AX, ACCESS(accessState_Flags)
	MOVQ    ACCESS(accessState_Addr), SI
	MOVBLZX -const_kindBefore(CX), AX
	DECL    AX
	CMPL    AX, $const_atomicKind
	JAE     uncopied
	FIND_SLOT
	MOVBLZX -const_sizeBefore(CX), AX
	LEAQ    -1(SI)(AX*1), AX
	MOVQ    AX, ACCESS(accessState_Last)
	MOVQ    SI, DX
	ANDQ    $-const_pageSize, DX
	OBSERVED(0, stale)
	ADDQ    $const_pageSize, DX
	CMPQ    DX, ACCESS(accessState_Last)
	JHI     observed
	OBSERVED(1, stale)

	// DI becomes the distance to the copy.
observed:
	SHLL $8, DI
	LEAQ (const_copiesFromShared+const_pageSize)(BX)(DI*1), DI
	SUBQ DX, DI
	LEAQ (SI)(DI*1), AX
	MOVQ AX, ACCESS(accessState_Copy)
	MOVQ ACCESS(accessState_Last), DX
	ANDQ $-8, SI
	CMPL ACCESS(accessState_Tries), $0
	JEQ  compare

	// The page has just been read. That does for a store, and for one word. More have to be seen twice, lest they be torn.
	CMPB -const_kindBefore(CX), $const_atomicKind
	JEQ  compare
	CMPB -const_kindBefore(CX), $const_storeKind
	JEQ  copied
	LEAQ 8(SI), AX
	CMPQ AX, DX
	JHI  copied

compare:
	MOVQ (SI), AX
	CMPQ AX, (SI)(DI*1)
	JNE  stale
	ADDQ $8, SI
	CMPQ SI, DX
	JLS  compare

copied:
	INCQ ACCESS(accessState_Count)
	MOVQ ACCESS(accessState_Copy), AX
	MOVQ (AX), AX
	MOVQ AX, ACCESS(accessState_Old)
	ADDQ $const_whenCopied, CX
	JMP  chosen

stale:
	INCL ACCESS(accessState_Tries)
	CMPL ACCESS(accessState_Tries), $const_maxTries
	JHI  chosen
	MOVQ ACCESS(accessState_Addr), SI
	MOVQ ACCESS(accessState_Last), DX
	INCQ DX
	JMP  search

uncopied:
	MOVBLZX -const_sizeBefore(CX), DX
	CMPB    -const_kindBefore(CX), $const_threadKind
	JHI     repeated
	JNE     forwards
	ADDQ    saved_FsBase(BX), SI
	JMP     forwards

repeated:
	MOVQ  REG(1), DI
	MOVQ  DI, AX
	SHRQ  $40, AX
	JNE   chosen
	IMULQ DX, DI
	MOVQ  BX, SI
	LODSB        // shows the direction flag
	CMPQ  SI, BX
	MOVQ  ACCESS(accessState_Addr), SI
	XCHGQ DX, DI
	JHI   forwards
	ADDQ  DI, SI
	SUBQ  DX, SI
	JCS   chosen

forwards:
	ADDQ SI, DX

	// The bytes from SI to DX are looked for in the list.
search:
	LEAQ (shared_Access+accessState_List-const_listedSize)(BX), DI
	MOVQ ACCESS(accessState_Listed), AX
	ADDQ DI, AX

nextRange:
	CMPQ DI, AX
	JAE  unchecked
	ADDQ $const_listedSize, DI
	CMPQ SI, listedRange_End(DI)
	JAE  nextRange
	CMPQ DX, listedRange_Start(DI)
	JLS  nextRange
	CMPB listedRange_Logged(DI), $0
	JEQ  chosen
	CMPQ SI, listedRange_Start(DI)
	JCS  chosen
	CMPQ DX, listedRange_End(DI)
	JHI  chosen
	MOVBLZX -const_kindBefore(CX), AX
	DECL AX
	CMPL AX, $const_atomicKind
	JAE  chosen
	ADDQ $(const_whenStale-const_whenUnchecked), CX

unchecked:
	ADDQ $const_whenUnchecked, CX

chosen:
	END_MARKER

#define BY_SIZE(byte, word, long) \
	CMPB -const_sizeBefore(CX), $2 \
	JCS  byte \
	JEQ  word \
	CMPB -const_sizeBefore(CX), $4 \
	JEQ  long

// updateBody writes to Addr what an instruction has made of the copy. If that was atomic and Addr
// has changed meanwhile, it takes back the copy and the flags instead. AX has the flags.
TEXT updateBody<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ AX, ACCESS(accessState_Scratch)
	MOVQ ACCESS(accessState_Addr), SI
	MOVQ ACCESS(accessState_Copy), DI
	MOVQ ACCESS(accessState_Old), AX
	MOVQ (DI), DX
	MOVQ AX, (DI) // in case of a fault
	CMPB -const_kindBefore(CX), $const_atomicKind
	JEQ  atomic
	BY_SIZE(plain1, plain2, plain4)
	MOVQ DX, (SI)
	JMP  written

plain1:
	MOVB DX, (SI)
	JMP  written

plain2:
	MOVW DX, (SI)
	JMP  written

plain4:
	MOVL DX, (SI)
	JMP  written

atomic:
	BY_SIZE(atomic1, atomic2, atomic4)
	LOCK; CMPXCHGQ DX, (SI)
	JMP exchanged

atomic1:
	LOCK; CMPXCHGB DX, (SI)
	JMP exchanged

atomic2:
	LOCK; CMPXCHGW DX, (SI)
	JMP exchanged

atomic4:
	LOCK; CMPXCHGL DX, (SI)

exchanged:
	JNE chosen

written:
	MOVQ DX, (DI)
	MOVQ ACCESS(accessState_Scratch), AX
	MOVQ AX, ACCESS(accessState_Flags)
	ADDQ $const_whenUpdated, CX

chosen:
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

// func accessBodyStart() *byte
TEXT ·accessBodyStart(SB), NOSPLIT, $0-8
	LEAQ accessBody<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET

// func updateBodyStart() *byte
TEXT ·updateBodyStart(SB), NOSPLIT, $0-8
	LEAQ updateBody<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET
